"""Continuous responses with exact zeros: Poisson sums of gamma variables."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import digamma, gammaln

from wilks.arrays import Array
from wilks.errors import DataError, OptionError
from wilks.losses.family import Derivatives, Response
from wilks.losses.multiple import BoundaryFit, MultiPredictorFamily, stack_start
from wilks.losses.special import compute_expit, compute_trigamma

MIN_POWER, MAX_POWER = 1.01, 1.99
"""The range of an estimated power, as in mgcv. Nearer 1, the likelihood has many maxima."""

MAX_POWER_LOGIT = 14
"""Beyond this, the power's predictor has diverged to an end of that range."""

SERIES_HALF_WIDTH, SERIES_MARGIN, NODES_PER_SD = 8, 14, 3
"""The series is summed over this many standard deviations of its index to either side of the
largest term, and this many more terms above. Wide series are thinned, which the trapezoidal rule
allows without loss."""


def _compute_power(eta: Array) -> Array:
    return MIN_POWER + (MAX_POWER - MIN_POWER) * compute_expit(eta)


@dataclass(frozen=True)
class Tweedie(MultiPredictorFamily):
    """Tweedie regression with the log link. The variance is dispersion·μ^power.

    Parameters
    ----------
    power : float, optional
        Between 1 and 2. By default it is estimated.

    Examples
    --------
    >>> print(Tweedie(power=1.5))
    tweedie (log link, power 1.5)
    """

    power: float | None = None
    name = "tweedie"
    link = "log"
    constant_predictors = ("power",)
    natural_parameters = frozendict(dispersion=np.exp, power=_compute_power)
    reports_observed_information = False
    can_separate = True
    mean_range = (0.0, np.inf)

    def __post_init__(self) -> None:
        if self.power is not None and not (isinstance(self.power, Real) and 1 < self.power < 2):
            raise OptionError(
                f"Tweedie's power must lie strictly between 1 and 2, not {self.power!r}. For 1 use "
                "family='poisson', and for 2 family='gamma'."
            )

    @property
    def extra_predictors(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("dispersion", "power") if self.power is None else ("dispersion",)

    def __str__(self) -> str:
        return f"tweedie (log link{'' if self.power is None else f', power {self.power:g}'})"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        power = float(_compute_power(eta[2, :1])[0]) if self.power is None else self.power
        criterion, score, weight = _differentiate_exponent(y, eta[0], eta[1], power)
        if len(rows := np.flatnonzero(y)):
            series = _differentiate_series(np.log(y[rows]), eta[1, rows], power)
            criterion[rows] += series.criterion
            score[1:, rows] += series.residual
            weight[1:, 1:, rows] += series.weight
        rate = (power - MIN_POWER) * (MAX_POWER - power) / (MAX_POWER - MIN_POWER)
        score[2] *= rate
        weight[2] *= rate
        weight[:, 2] *= rate
        weight[2, 2] -= score[2] * (MIN_POWER + MAX_POWER - 2 * power) / (MAX_POWER - MIN_POWER)
        if not observed:
            # The mean is orthogonal to the rest, whose expected information has no closed form.
            weight[0, 0], weight[0, 1:], weight[1:, 0] = np.exp((2 - power) * eta[0] - eta[1]), 0, 0
            weight[1:, 1:] = score[1:, None] * score[1:]
        return Derivatives(criterion, score[: len(eta)], weight[: len(eta), : len(eta)])

    def mean(self, eta: Array) -> Array:
        return np.exp(eta[0])

    def start(self, y: Array) -> tuple[Array, Array]:
        power, mean = self.power or (MIN_POWER + MAX_POWER) / 2, y.mean()
        variation, smoothed = y.var() / mean**2, (y + mean) / 2
        location = np.log(smoothed) + y / smoothed - 1, (smoothed / mean) ** (2 - power) / variation
        pairs = location, (np.log(variation * mean ** (2 - power)), 0.5), (0, 0.1)
        return stack_start(len(y), *pairs[: 1 + len(self.extra_predictors)])

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        if self.power is not None or abs(eta[2, 0]) < MAX_POWER_LOGIT:
            return None
        power, limit = (MAX_POWER, "gamma") if eta[2, 0] > 0 else (MIN_POWER, "poisson")
        notice = (
            f"The Tweedie power is estimated at the end of its range, {power}, and is held there. "
            f"The fit is nearly that of family='{limit}'."
        )
        return BoundaryFit(Tweedie(power), notice)

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        self.validate_range(y < 0, y, label, "values of zero or more")
        if y.min() == y.max():
            raise DataError(f"The response '{label}' is the same in every row. Check its coding.")
        return Response(y)


def _differentiate_exponent(
    y: Array, log_mean: Array, log_dispersion: Array, power: float
) -> tuple[Array, Array, Array]:
    """The log density's part that holds the mean, in (log μ, log φ, power)."""
    criterion, score, weight = np.zeros(len(y)), np.zeros((3, len(y))), np.zeros((3, 3, len(y)))
    for factor, exponent in (y, 1 - power), (-1.0, 2 - power):
        term = factor * np.exp(exponent * log_mean - log_dispersion) / exponent
        log_slopes = np.array(np.broadcast_arrays(exponent, -1, 1 / exponent - log_mean))
        criterion += term
        score += term * log_slopes
        weight -= (term * log_slopes)[:, None] * log_slopes
        weight[[0, 2], [2, 0]] += term
        weight[2, 2] -= term / exponent**2
    return criterion, score, weight


def _differentiate_series(log_y: Array, log_dispersion: Array, power: float) -> Derivatives:
    """Dunn and Smyth's (2005) series over the number j of gamma summands, in (log φ, power)."""
    above, below = power - 1, 2 - power
    shape, shape_slope, shape_curvature = below / above, -(above**-2), 2 * above**-3
    log_ratio = log_y - np.log(above) - log_dispersion
    rate = shape * log_ratio - log_dispersion - np.log(below)
    rate_slope = shape_slope * log_ratio - shape / above + 1 / below
    rate_curvature = shape_curvature * (log_ratio + 1) + shape / above**2 + below**-2
    j, stride = _choose_nodes(np.exp(below * log_y - log_dispersion) / below, above)
    is_tabulated = j[-1].max() < j.size
    distinct = np.arange(1, j[-1].max() + 1) if is_tabulated else j
    indices = j.astype(np.intp) - 1 if is_tabulated else slice(None)
    first = distinct * digamma(distinct * shape)
    second = (distinct * shape_slope) ** 2 * compute_trigamma(distinct * shape)
    logs = j * rate - (gammaln(distinct + 1) + gammaln(distinct * shape))[indices]
    largest = logs.max(axis=0)
    terms = np.exp(logs - largest)
    total = terms.sum(axis=0)
    terms /= total
    slopes = np.array([j / -above, j * rate_slope - (shape_slope * first)[indices]])
    score = np.einsum("kji,ji->ki", slopes, terms)
    slopes -= score[:, None]
    weight, mean_index = -np.einsum("kji,lji->kli", slopes * terms, slopes), -above * score[0]
    weight[[0, 1], [1, 0]] += shape_slope * mean_index
    weight[1, 1] += np.einsum("ji,ji->i", (shape_curvature * first + second)[indices], terms)
    weight[1, 1] -= mean_index * rate_curvature
    return Derivatives(largest + np.log(total * stride) - log_y, score, weight)


def _choose_nodes(mode: Array, relative_variance: float) -> tuple[Array, Array]:
    """Return the indices of the terms that are summed, nodes by rows, and each row's stride."""
    mode = np.nan_to_num(mode).clip(1, 1e15)
    sd = np.sqrt(mode * relative_variance)
    stride = np.maximum(1, sd // NODES_PER_SD)
    low = np.maximum(1, np.floor(mode - SERIES_HALF_WIDTH * sd - 1))
    span = (mode + SERIES_HALF_WIDTH * sd + SERIES_MARGIN - low) / stride
    return low + np.arange(span.max() + 1)[:, None] * stride, stride
