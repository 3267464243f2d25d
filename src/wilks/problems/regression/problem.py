"""A regression as inference sees it: its units, and the operations that refit it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wilks.arrays import Array, Indices
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.random.marginal import estimate_marginal_dispersion, integrate_random_effects
from wilks.fitting.random.sampling import apply_level_weights, check_group_weights
from wilks.fitting.smooths.shape_constraints import release_shapes
from wilks.fitting.smooths.undersmoothing import solve_undersmoothed, undersmooth_problem
from wilks.fitting.smooths.variance_limit import find_dominant_smooth, find_limited_parameters
from wilks.objectives.averaged import AveragedObjective
from wilks.problem import (
    PeriodSums,
    PlugInProblem,
    PlugInSensitivity,
    Point,
    Problem,
    SerialProblem,
    Subsampleable,
    TargetSolution,
    Undersmoothable,
    Units,
)
from wilks.problems.regression import periods, units
from wilks.problems.regression.random.marginal_profile import compute_variance_sensitivity
from wilks.problems.regression.refits import refit_batch
from wilks.sampling.independent import IndependentRows


class RegressionProblem(
    PenalizedProblem, Undersmoothable, PlugInProblem, SerialProblem, Subsampleable
):
    """A `PenalizedProblem` with the operations that are built on it."""

    @property
    def weight_imbalance(self) -> float:
        return self.sample.weight_imbalance

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        return units.map_units(self, statistic, point)

    def unit_values(self, values: Callable[[Units], tuple[Array, ...]], point: Point) -> Any:
        if self.partitions is None:
            return super().unit_values(values, point)
        return units.map_partition_values(self, values, point)

    def refit(self, weights: Array, start: Point) -> Array:
        predictor = self.design.predictor
        if self.firth or not predictor.linear or predictor.random_terms:
            return super().refit(weights, start)
        return refit_batch(self, weights, start)

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        problem, point = undersmooth_problem(self, point)
        return self.marginalize(point) if problem is self else problem.complete_refit(point)

    def limit_undersmoothing(
        self, point: Point, undersmoothed: TargetSolution, gradients: Array
    ) -> list[TargetSolution]:
        weak_problem, weak_point = undersmoothed[:2]
        assert isinstance(weak_problem, RegressionProblem)
        solutions = [undersmoothed] * len(gradients)
        if not self.has_criterion:
            return solutions
        free, point = release_shapes(self, point)
        for j, parameters, is_structured in find_limited_parameters(
            (free, point), (weak_problem, weak_point), gradients
        ):
            problem, limited = weak_problem, weak_point
            if parameters is not None:
                problem, start = free.with_smoothing_parameters(parameters, point)
                problem, limited = problem.complete_refit(solve_undersmoothed(problem, start))
            variances = [
                each.inverse.solve(gradients[j]) @ gradients[j] for each in (limited, weak_point)
            ]
            label = find_dominant_smooth(problem, limited, gradients[j])
            fraction = max(0.0, 1 - variances[0] / variances[1])
            solutions[j] = TargetSolution(problem, limited, label, fraction, is_structured)
        return solutions

    def complete_refit(self, point: Point) -> tuple[RegressionProblem, Point]:
        """Return the problem and solution for inference, from the maximizer under other λ."""
        return self.marginalize(point)

    def marginalize(self, point: Point) -> tuple[RegressionProblem, Point]:
        """The problem with its random effects integrated out, and its solution."""
        if self.precision is None or self.firth or self.is_exact(point):
            return self, point
        if (problem := apply_level_weights(self)) is not self:
            point = problem.solve(problem.evaluate(point.coef))
        elif self.family.quadratic:
            return self, point
        marginal, point = integrate_random_effects(problem, point, type(self).reestimate_scale)
        if problem is not self:
            check_group_weights(self, point)
        return marginal, point

    def reestimate_scale(self, point: Point) -> RegressionProblem:
        """With the family's scale or shape estimated anew, while effects are integrated out."""
        return replace(self, marginal_dispersion=estimate_marginal_dispersion(self, point))

    def leeway(self, point: Point) -> PlugInSensitivity | None:
        is_averaged = isinstance(self.objective, AveragedObjective)
        return compute_variance_sensitivity(self, point) if is_averaged else None

    @property
    def has_row_residuals(self) -> bool:
        return self.has_criterion and self.precision is None and self.design.predictor.count == 1

    def with_independent_rows(self) -> RegressionProblem:
        return replace(self, sample=replace(self.sample, sampling_design=IndependentRows()))

    def sum_periods(self, point: Point, directions: Array, period: Indices) -> PeriodSums:
        return periods.sum_periods(self, point, directions, period)

    def draw_subsample(self, row_count: int) -> RegressionProblem | None:
        factor = self.design.size // row_count
        is_supported = self.partitions is None and self.precision is None and not self.firth
        return self.thin_rows(factor) if is_supported and factor >= 4 else None
