"""Huber's regression, whose scale is estimated beside the coefficients, as MASS's `rlm` does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.arrays import Array
from wilks.errors import DataError
from wilks.fitting.problem import MIN_RESIDUAL_DF, RegressionSolution
from wilks.fitting.sample import Sample
from wilks.losses.huber import Huber
from wilks.objectives.location import HuberObjective
from wilks.problem import Point
from wilks.problems.regression.families.location import (
    LocationRegression,
    compute_weighted_quantile,
    fit_location,
)
from wilks.problems.regression.families.root import find_decreasing_root
from wilks.solvers.quantile.program import compute_robust_scale
from wilks.terms.model_matrix import ModelMatrix

NORMAL_MAD = 0.6745
"""The median of |Z|, to the digits that MASS uses."""

WINSORIZING_LIMIT = 1e4
"""The response is clipped at this many scales from the fitted value."""


@dataclass(eq=False)
class HuberRegression(LocationRegression):
    """Huber's M-estimator, with the scale at the median absolute residual."""

    objective: HuberObjective

    def solve_with_scale(self, coef: Array) -> tuple[HuberRegression, Point]:
        fitted = self.design.predict(coef)
        rounding = 1e-13 * np.sqrt(np.mean((fitted * self._sqrt_precision) ** 2)) or 1e-100
        if self._compute_distances(fitted).max() <= 10 * rounding:
            exact = self.with_objective(scale=100 * rounding, is_exact=True)
            return exact, exact.solve(exact.evaluate(coef))
        initial_scale = self._estimate_mad_scale(coef)
        problem, point = self, None

        def compute_scale_excess(log_scale: float) -> float:
            nonlocal problem, point
            if np.exp(log_scale) <= max(rounding, 1e-9 * initial_scale):
                raise DataError(
                    "Half the rows or more lie exactly on Huber's fit, so the scale of its "
                    "residuals is zero. Use family='quantile', which needs no scale."
                )
            problem = self.with_objective(scale=float(np.exp(log_scale)), winsorized=None)
            point = problem.solve(problem.evaluate(coef if point is None else point.coef))
            return float(np.log(max(self._estimate_mad_scale(point.coef), rounding)) - log_scale)

        log_start = np.log(max(initial_scale, rounding))
        find_decreasing_root(compute_scale_excess, log_start, np.inf, slope=1.0)
        assert point is not None
        fitted, scale = self.design.predict(point.coef), problem.objective.scale
        clip_distance = WINSORIZING_LIMIT * scale / self._sqrt_precision
        is_inlier = self._compute_distances(fitted) <= self.objective.family.threshold * scale
        rate = float(np.average(is_inlier, weights=self.sample.population_weight))
        rate = max(rate, 1 / self.nobs)
        pooling = min(1.0, point.edf / (rate * self.nobs))
        response = self.sample.y.clip(fitted - clip_distance, fitted + clip_distance)
        problem = problem.with_objective(score_slope=rate, pooling=pooling, winsorized=response)
        return problem, problem.evaluate(point.coef)

    def get_working_solution(self, point: Point) -> tuple[HuberRegression, Point]:
        problem = self.with_objective(pooling=1.0)
        return problem, problem.with_expected_information(point)

    def estimate_dispersion(self, point: Point) -> float:
        """With Huber's correction for the number of parameters."""
        rows, edf = self.nobs, self.with_homoskedastic_information(point).edf
        if rows - edf < MIN_RESIDUAL_DF:
            return np.nan
        squares = self.compute_row_scores(point.coef) ** 2
        weight = self.sample.total_weight
        variance = (squares.sum() if weight is None else squares @ weight) / (rows - edf)
        score_slope = self.objective.score_slope
        correction = 1 + edf * (1 - score_slope) / (score_slope * (rows - 1))
        return float(variance * correction**2 / (score_slope * self.objective.divisor))

    @cached_property
    def magnitude(self) -> float:  # type: ignore[override]
        weight = self.sample.total_weight
        total = self.nobs if weight is None else weight.sum()
        return float(total * compute_robust_scale(self.sample.y) ** 2 / self.objective.divisor)

    @cached_property
    def _sqrt_precision(self) -> Array:
        """The factor that standardizes each residual."""
        return np.sqrt(1.0 if self.sample.precision is None else self.sample.precision)

    def _compute_distances(self, fitted: Array) -> Array:
        return np.abs(self.sample.y - fitted) * self._sqrt_precision

    def _estimate_mad_scale(self, coef: Array) -> float:
        distances = self._compute_distances(self.design.predict(coef))
        return compute_weighted_quantile(distances, self.sample.population_weight, 0.5) / NORMAL_MAD


def fit_huber(family: Huber, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    return fit_location(HuberRegression.from_objective(design, sample, HuberObjective(family)))
