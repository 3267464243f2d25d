"""Responses that are one of several categories, ordered or not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import logit, ndtr, ndtri, softmax

from wilks.arrays import Array
from wilks.errors import DataError, OptionError
from wilks.losses.family import Derivatives, Response
from wilks.losses.multiple import LocalPredictors, MultiPredictorFamily, stack_start
from wilks.losses.special import compute_expit
from wilks.options import validate_choice
from wilks.problem import VarianceModel

UNBOUNDED = 700.0
"""Stands for the infinite threshold of an extreme category. Its exponential does not overflow."""


@dataclass(frozen=True, kw_only=True)
class CategoricalFamily(MultiPredictorFamily):
    """A response with ``levels``. Within a fit they are text, and ``y`` holds their indices."""

    levels: Sequence[object] | None = None
    canonical = True
    can_separate = True
    mean_range = (0.0, 1.0)
    variance_model = VarianceModel.FIXED

    max_levels: ClassVar[int]

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        is_list = isinstance(self.levels, Iterable) and not isinstance(self.levels, str | set)
        if not is_list or len({*map(str, levels := tuple(self.levels))}) < len(levels):
            raise OptionError(f"levels must be a list of distinct labels, not {self.levels!r}.")
        object.__setattr__(self, "levels", levels)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(str, self.levels or ()))

    def with_levels(self, levels: Sequence[str], label: str) -> Self:
        """Return the family of the response ``label``, whose rows have all of these ``levels``."""
        if not 2 <= len(levels) <= self.max_levels:
            raise DataError(
                f"The response '{label}' has {len(levels)} distinct values in the rows used, and "
                f"the {self.name} family takes from 2 to {self.max_levels}. Check its coding, "
                "merge categories, or choose another family."
            )
        return replace(self, levels=levels)

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        if trials is not None:
            raise OptionError(f"Trials need family='binomial', not '{self.name}'.")
        if levels is None:
            numbers = np.array(self.labels, float)
            order = np.argsort(numbers)
            return Response(order.astype(float)[np.searchsorted(numbers, values, sorter=order)])
        indices = np.array([*map(self.labels.index, levels)], float)
        return Response(indices.take(values.astype(np.intp)))

    def compute_frequencies(self, y: Array) -> Array:
        """Return each level's fraction of ``y``, which is above zero even in a subsample."""
        counts = np.bincount(y.astype(np.intp), minlength=len(self.labels)) + 0.5
        return counts / counts.sum()


@dataclass(frozen=True, kw_only=True)
class Multinomial(CategoricalFamily):
    """Multinomial logistic regression: a predictor for each level's log odds against the first.

    The slope of x for the level b is named ``b[x]``.

    Parameters
    ----------
    levels : list, optional
        The response's levels, baseline first. By default, in the order of a factor's.

    Examples
    --------
    >>> print(Multinomial(levels=["bus", "car", "train"]))
    multinomial (logit link, baseline bus)
    """

    name = "multinomial"
    link = "logit"
    max_levels = 25

    @property
    def extra_predictors(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.labels[2:]

    def __str__(self) -> str:
        return f"multinomial (logit link{f', baseline {self.labels[0]}' if self.levels else ''})"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        largest = eta.max(axis=0, initial=0)
        odds, indicators = np.exp(eta - largest), y == np.arange(1, len(eta) + 1)[:, None]
        total = odds.sum(axis=0) + np.exp(-largest)
        probability = np.divide(odds, total, out=odds)
        criterion = np.einsum("ki,ki->i", eta, indicators) - largest - np.log(total)
        weight = -probability[:, None] * probability
        for index, row in enumerate(probability):
            weight[index, index] += row
        return Derivatives(criterion, indicators - probability, weight)

    def mean(self, eta: Array) -> Array:
        return softmax(np.insert(np.atleast_2d(eta), 0, 0, axis=0), axis=0)

    def start(self, y: Array) -> tuple[Array, Array]:
        baseline, *others = self.compute_frequencies(y)
        return stack_start(len(y), *((np.log(p / baseline), p * (1 - p)) for p in others))


class CumulativeLink(NamedTuple):
    """A symmetric distribution function, its inverse, and its density with the slope of the log."""

    probability: Callable[[Array], Array]
    quantile: Callable[[Array], Array]
    differentiate: Callable[[Array, Array], tuple[Array, Array]]  # of z and its probability


CUMULATIVE_LINKS = {
    "logit": CumulativeLink(compute_expit, logit, lambda z, p: (p * (1 - p), 1 - 2 * p)),
    "probit": CumulativeLink(
        ndtr, ndtri, lambda z, p: (np.exp(z * z / -2) / np.sqrt(2 * np.pi), -z)
    ),
}


@dataclass(frozen=True)
class Ordinal(CategoricalFamily):
    """Cumulative link regression: P(y ≤ j) = F(threshold_j − η). Under "logit", proportional odds.

    Parameters
    ----------
    link : {"logit", "probit"}
    levels : list, optional
        The response's levels from lowest to highest. Text needs it, unless it is an ordered
        categorical.

    Examples
    --------
    >>> print(Ordinal(link="probit", levels=["low", "medium", "high"]))
    ordinal (probit link, low < medium < high)
    """

    link: str = "logit"
    name = "ordinal"
    max_levels = 100
    max_local_predictors = 2

    # The first predictor is η less the first threshold, so that it keeps its intercept. The others
    # are the distances of the later thresholds from the first.

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("link", self.link, CUMULATIVE_LINKS)

    @property
    def thresholds(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.labels))

    @property
    def extra_predictors(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.thresholds[1:]

    def __str__(self) -> str:
        labels = self.labels if len(self.labels) <= 8 else (self.labels[0], "…", self.labels[-1])
        return f"ordinal ({self.link} link{', ' * bool(labels)}{' < '.join(labels)})"

    @cached_property
    def _loadings(self) -> Array:
        """For each level, η less its upper (the top's: lower) threshold, and its width."""
        count = len(self.labels) - 1
        distances = np.diag(np.arange(count) > 0).astype(float)
        loadings = np.zeros((count + 1, 2, count))
        loadings[:, 0] = np.eye(count)[0] - np.r_[distances, distances[-1:]]
        loadings[1:-1, 1] = np.diff(distances, axis=0)
        return np.ascontiguousarray(loadings[:, :count])

    def select_local_predictors(self, y: Array, eta: Array) -> LocalPredictors:
        codes, (count, row_count) = y.astype(np.int32), eta.shape
        distances = np.concatenate([np.zeros((1, row_count)), eta[1:]]).ravel()
        upper, lower = np.minimum(codes, count - 1), np.maximum(codes - 1, 0)
        rows = np.arange(row_count)
        upper, lower = (distances.take(index * row_count + rows) for index in (upper, lower))
        values = np.array([eta[0] - upper, upper - lower])[:count]
        return LocalPredictors(values, self._loadings, codes)

    def compute_local_scales(self, eta: Array) -> Array:
        scales = np.ones_like(eta)
        scales[1:] = np.where(eta[1:] > 0, np.minimum(eta[1:], 1), 1)
        return scales

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        link, count = CUMULATIVE_LINKS[self.link], len(eta)
        ends = np.array([-eta[0], -eta.sum(axis=0)])
        np.copyto(ends[0], UNBOUNDED, where=y == len(self.labels) - 1)
        np.copyto(ends[1], -UNBOUNDED, where=y == 0)
        # An interval in the upper tail is reflected, where its probability does not cancel.
        sign = np.copysign(1, -ends.sum(axis=0))
        ends *= sign
        tails = link.probability(ends)
        probability = sign * (tails[0] - tails[1])
        density, log_slope = link.differentiate(ends, tails)
        upper, lower = density = density / probability
        upper_slope, lower_slope = log_slope * density * sign
        score = lower - upper
        cross = lower * score + lower_slope
        weight = np.array(
            [[score * score - upper_slope + lower_slope, cross], [cross, lower**2 + lower_slope]]
        )
        residual = np.array([score, lower])
        return Derivatives(np.log(probability), residual[:count], weight[:count, :count])

    def mean(self, eta: Array) -> Array:
        eta = np.atleast_2d(eta)
        thresholds = np.insert(eta[1:], 0, 0, axis=0) - eta[0]
        return np.diff(CUMULATIVE_LINKS[self.link].probability(thresholds), 1, 0, 0, 1)

    def start(self, y: Array) -> tuple[Array, Array]:
        cumulative = self.compute_frequencies(y).cumsum()[:-1]
        thresholds = CUMULATIVE_LINKS[self.link].quantile(cumulative)
        values = np.r_[-thresholds[0], thresholds[1:] - thresholds[0]]
        return stack_start(len(y), *zip(values, cumulative * (1 - cumulative), strict=True))
