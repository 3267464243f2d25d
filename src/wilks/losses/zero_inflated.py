"""Counts with more zeros than their distribution gives."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from wilks.arrays import Array
from wilks.losses import counts
from wilks.losses.family import Derivatives, Family, Response
from wilks.losses.multiple import BoundaryFit, stack_start
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.losses.poisson import Poisson
from wilks.losses.special import compute_expit, compute_softplus

MIN_MIXING_VARIANCE = 1e-4
"""With Σπ(1 − π) below this, every row's probability of a structural zero is at 0 or 1."""


class ZeroInflated(counts.CountFamily):
    """A structural zero with probability π, and otherwise a count.

    The predictors are the log of the count's mean, logit(π), and any others of the count's.
    """

    mean_predictors = ("zero",)
    is_mixture = True

    count_family: Family
    """The family without zero inflation."""

    @abstractmethod
    def differentiate_count(self, y: Array, eta: Array, observed: bool) -> Derivatives:
        """Return the count's log probability, with its derivatives in its own predictors."""

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        size, log_odds = len(eta), eta[1]
        # The count's own predictors, as a view.
        own = slice(0, None, 2)
        count, inflation = self.differentiate_count(y, eta[own], observed), compute_expit(log_odds)
        is_zero, contrast = y == 0, log_odds - count.criterion
        posterior = compute_expit(contrast) * is_zero
        complement = np.where(is_zero, compute_expit(-contrast), 1)
        criterion = count.criterion + compute_softplus(contrast) * is_zero
        score, weight = np.empty((size, len(y))), np.zeros((size, size, len(y)))
        score[own], score[1] = complement * count.residual, posterior - inflation
        # Louis's identity: the complete data's information, less that in the unknown membership.
        count_probability, missing = complement, posterior * complement
        if not observed:
            count = count._replace(residual=(zero := self._differentiate_zero(eta[own])).residual)
            count_probability = compute_expit(-log_odds)
            missing = inflation * compute_expit(zero.criterion - log_odds)
        weight[own, own] = count_probability * count.weight
        weight[1, 1] = inflation * compute_expit(-log_odds)
        direction = np.insert(count.residual, 1, -1, axis=0)
        weight -= (missing * direction)[:, None] * direction
        return Derivatives(criterion - compute_softplus(log_odds), score, weight)

    def _differentiate_zero(self, eta: Array) -> Derivatives:
        return self.differentiate_count(np.zeros(eta.shape[1]), eta, True)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta[0]) * compute_expit(-eta[1])

    def start(self, y: Array) -> tuple[Array, Array]:
        mean, inflation = y + y.mean() / 4, max(np.mean(y == 0) / 2, 0.02)
        count = np.log(mean), np.where(y == 0, 0.25, 1) * mean / (1 + mean)
        pairs = count, (logit(inflation), inflation / 4), (0, 0.1)
        return stack_start(len(y), *pairs[: 1 + len(self.extra_predictors)])

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        inflation = compute_expit(eta[1])
        if inflation @ (1 - inflation) > MIN_MIXING_VARIANCE:
            return None
        # With covariates, π can also step to 1 in a few outlying zeros. Unless that gains more than
        # BIC charges for the step's two parameters, it is no evidence of zero inflation.
        is_zero = y == 0
        log_probability = self._differentiate_zero(eta[::2]).criterion
        if -log_probability @ (inflation * is_zero) > np.log(len(y)):
            return None
        notice = (
            "The data need no zero inflation: its probability is estimated at zero, so the fit is "
            f"that of family='{self.count_family.name}' and has no zero[...] parameters."
        )
        return BoundaryFit(self.count_family, notice)

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        self.validate_range(y != np.round(y), y, label, "whole counts")
        return Response(y)


@dataclass(frozen=True)
class ZeroInflatedPoisson(ZeroInflated):
    """Zero-inflated Poisson regression. ``formulas={"zero": ...}`` models logit(π).

    Examples
    --------
    >>> print(ZeroInflatedPoisson())
    zero_inflated_poisson (log link)
    """

    name = "zero_inflated_poisson"
    extra_predictors = ("zero",)
    count_family = Poisson()

    def differentiate_count(self, y: Array, eta: Array, observed: bool) -> Derivatives:
        return counts.differentiate_poisson(y, eta, observed)


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomial(ZeroInflated):
    """Zero-inflated negative binomial regression, with the predictors "zero" and "shape".

    Examples
    --------
    >>> print(ZeroInflatedNegativeBinomial())
    zero_inflated_negative_binomial (log link)
    """

    name = "zero_inflated_negative_binomial"
    extra_predictors = ("zero", "shape")
    natural_parameters = frozendict(shape=np.exp)
    count_family = NegativeBinomial()

    def differentiate_count(self, y: Array, eta: Array, observed: bool) -> Derivatives:
        return counts.differentiate_negative_binomial(y, eta, observed)

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        if counts.has_infinite_shape(eta[0], eta[2]):
            family = ZeroInflatedPoisson()
            return BoundaryFit(family, counts.POISSON_NOTICE.format(name=family.name))
        return super().find_boundary(y, eta)
