"""The augmented inverse-probability-weighted estimate, and its influence function as a regression.

With the probability q of a row's own group, the mean of group k in the target population is
Σw[g·μ_k + a·1{group k}(y − μ_k)]/Σw·g, for the `EstimandWeights` a and g.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.causal.model import EFFECT
from wilks.causal.nuisance_models import Nuisance
from wilks.errors import DataError
from wilks.problem import Point, Problem, Target
from wilks.problems.regression.problem import RegressionProblem

LOG_EFFECT = "log_effect"


class EstimandWeights(NamedTuple):
    """a and g, with their derivatives in the propensity."""

    residual: Array
    population: Array
    residual_slope: Array
    population_slope: Array

    @classmethod
    def from_propensity(cls, estimand: str, is_treated: Mask, propensity: Array) -> EstimandWeights:
        own = np.where(is_treated, propensity, 1 - propensity)
        sign, zeros = np.where(is_treated, 1.0, -1.0), np.zeros(len(own))
        if estimand == "ato":
            return cls(1 - own, (1 - own) ** 2, -sign, -2 * sign * (1 - own))
        if estimand == "ate":
            return cls(1 / own, zeros + 1, -sign / own**2, zeros)
        own = np.where(is_treated, 1, own)
        return cls(1 / own - ~is_treated, zeros + is_treated, ~is_treated / own**2, zeros)


class InfluenceRegression(NamedTuple):
    """Columns whose least-squares slope is the estimate, and whose scores are its influences.

    The ``regressor`` is each row's modelled standard deviation of influence, so the calibrated
    interval sees how few rows carry the estimate. ``calibrated_response`` allows for leverage.
    """

    regressor: Array
    response: Array
    calibrated_response: Array


@dataclass(frozen=True)
class DoublyRobustEstimator:
    """``outcomes`` holds the models of the controls and of the treated, in that order."""

    y: Array
    is_treated: Mask
    weight: Array
    estimand_weights: EstimandWeights
    outcomes: Sequence[Nuisance]
    is_ratio: bool

    def compute_means(self) -> Array:
        """Return the target population's mean without treatment, and with it."""
        return self._list_contributions() @ self.weight / self._population_total

    def compute_effect(self) -> float:
        """Return the difference of `compute_means`, or the logarithm of their ratio."""
        means = self.compute_means()
        if self.is_ratio and not means.min() > 0:
            raise DataError(
                f"The estimated means are {means[1]:.4g} with treatment and {means[0]:.4g} "
                "without, and a ratio needs positive ones. Use scale='difference'."
            )
        return float(np.diff(np.log(means) if self.is_ratio else means)[0])

    def build_regression(
        self, propensity: Nuisance, cluster: Indices | None
    ) -> InfluenceRegression:
        """Return the influence function, with the terms of every estimated nuisance."""
        effect, means, weights = self.compute_effect(), self.compute_means(), self.estimand_weights
        contrast = np.array([-1, 1]) / (means if self.is_ratio else 1)
        predicted = np.array([outcome.mean for outcome in self.outcomes])
        group = self.is_treated.astype(int)
        residuals = self.y - np.where(self.is_treated, predicted[1], predicted[0])
        heterogeneity = contrast @ (predicted - means[:, None])
        derivative = weights.population_slope * heterogeneity
        derivative += weights.residual_slope * contrast[group] * residuals
        others = weights.population * heterogeneity
        others += propensity.compute_residual_weights(derivative) * (group - propensity.mean)
        multiplier, inflation, variance = np.zeros((3, len(self.y)))
        for k, outcome in enumerate(self.outcomes):
            is_member = group == k
            own = weights.residual * is_member
            own += outcome.compute_residual_weights(weights.population - own)
            multiplier += contrast[k] * own
            inflation += is_member * outcome.compute_inflation(own, cluster)
            variance += is_member * np.average(residuals**2, weights=self.weight * is_member)
        deviation = np.sqrt(multiplier**2 * variance + others**2)
        regressor = np.copysign(deviation / deviation.max() if deviation.any() else 1, multiplier)
        share = self.weight * regressor**2 / (self.weight @ regressor**2)
        # The calibrated interval divides by 1 − h, but this regression shrinks no residual.
        inflation *= np.sqrt(
            1 - (share if cluster is None else np.bincount(cluster, share)[cluster])
        )

        def build_response(influence: Array) -> Array:
            influence = influence - share / self.weight * (self.weight @ influence)
            scaled = influence * (self.weight @ regressor**2) / self._population_total
            return effect * regressor + scaled / np.where(
                np.abs(regressor) > TINY, regressor, np.inf
            )

        parts = multiplier * residuals, multiplier * residuals * inflation
        return InfluenceRegression(regressor, *(build_response(part + others) for part in parts))

    @property
    def _population_total(self) -> float:
        return float(self.weight @ self.estimand_weights.population)

    def _list_contributions(self) -> Array:
        residual, population = self.estimand_weights[:2]
        pairs = zip(self.outcomes, (~self.is_treated, self.is_treated), strict=True)
        return np.array([population * o.mean + residual * m * (self.y - o.mean) for o, m in pairs])


@dataclass(eq=False, kw_only=True)
class InfluenceProblem(RegressionProblem):
    """An `InfluenceRegression`. A named covariance is the estimator's conventional sandwich.

    If its coefficient is `LOG_EFFECT`, the reported `EFFECT` is the exponential.
    """

    calibrated_response: Array | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names = (EFFECT,)

    @property
    def all_names(self) -> Sequence[str]:
        return tuple(dict.fromkeys([EFFECT, *super().all_names]))

    def target(self, name: str) -> Target:
        if name != EFFECT or LOG_EFFECT not in self.all_names:
            return super().target(name)
        inner = super().target(LOG_EFFECT)

        def evaluate_ratio(coef: Array) -> tuple[float, Array]:
            value, gradient = inner.evaluate(coef)
            return float(np.exp(value)), np.exp(value) * gradient

        return Target(EFFECT, evaluate_ratio, linear=False, inner=(inner, np.exp))

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        if self.calibrated_response is None:
            return self, point
        sample = replace(self.sample, y=self.calibrated_response)
        problem = replace(self, sample=sample, calibrated_response=None)
        return problem, problem.solve(problem.evaluate(point.coef))
