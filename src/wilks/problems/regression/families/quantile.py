"""Quantile regression as a `Problem`: an exact criterion with a smoothed curvature."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError, UnsupportedError
from wilks.fitting import identification
from wilks.fitting.fit import fit_model
from wilks.fitting.index.start import list_index_terms
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.losses.quantile import Quantile
from wilks.objectives.location import QuantileObjective
from wilks.objectives.objective import LEAST_SQUARES
from wilks.problem import EqualityConstraint, NonsmoothProblem, Point, Target
from wilks.problems.regression.families.check_loss import (
    PROBE_ROWS,
    CheckLoss,
    CheckLossMinimum,
    ConstraintRow,
)
from wilks.problems.regression.families.location import LocationRegression, fit_location
from wilks.problems.regression.families.quantile_density import (
    compute_pooling_fraction,
    compute_window_fraction,
    estimate_local_density,
)
from wilks.problems.regression.problem import RegressionProblem
from wilks.solvers.quantile.program import compute_order_statistic, compute_robust_scale
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import MAX_COEFFICIENTS

MAX_TILT_DISTANCE = 1e4
"""A tilt that moves its target this many standard errors has no maximum."""

INTERPOLATION_TOLERANCE = 1e-6
"""A row lies on a fit if its residual is below this fraction of the residuals' scale."""

MIN_NONLINEAR_SCREENING_ROWS = 100_000
"""Rows of a nonlinear model are screened only above this count, since that is approximate."""

DEFAULT_RADIUS = 16
"""The standard errors from the solution within which a default table's fits nearly all lie."""


@dataclass(eq=False)
class QuantileRegression(LocationRegression, NonsmoothProblem):
    """Quantile regression, solved exactly as a linear or quadratic program."""

    objective: QuantileObjective

    def solve_with_scale(self, coef: Array) -> tuple[QuantileRegression, Point]:
        if self.objective.density is None:
            # Before any density is known, the scale of the residuals gives the penalty its units.
            scale = compute_robust_scale(self.compute_residuals(coef), self.sample.count)
            self = self.with_objective(divisor=0.3 / scale)
        minimum = self.loss.minimize(coef)
        gaussian = self.evaluate_least_squares(minimum.coef)
        leverages = self.design.compute_variances(minimum.coef, gaussian.inverse)
        leverages *= 1 if self.sample.weight is None else self.sample.weight
        problem = self._with_densities(minimum, gaussian.edf, leverages)
        return problem, problem.make_point(problem.loss, minimum)

    def solve_without_pooling(self) -> tuple[QuantileRegression, Point]:
        """`solve_with_scale` for many rows and no penalty, from the rows within the window."""
        minimum = self.loss.minimize(None)
        problem = self._with_densities(minimum, len(minimum.coef), None)
        density = problem.objective.density
        assert density is not None
        near = np.flatnonzero(density.densities > 0)
        rows = self.sample.take(near)
        rows = Sample(rows.y, density.densities[near], rows.weight, rows.count)
        gaussian = RegressionProblem(self.design.take(near), rows, LEAST_SQUARES, np.zeros(0))
        curvature = gaussian.evaluate(minimum.coef).curvature
        loss = minimum.objective / problem.objective.divisor
        gradient = np.zeros(len(minimum.coef))
        return problem, Point(minimum.coef, -loss, gradient, curvature, self.penalty, 2 * loss)

    def solve(
        self,
        start: Point,
        hold: EqualityConstraint | None = None,
        *,
        is_curvature_current: bool = True,
        approximate: bool = False,
    ) -> Point:
        if hold is None:
            return self.make_point(self.loss, self.loss.minimize(start.coef))
        target = hold.target
        value, direction, std_error = self._linearize_target(start, target)
        # This multiplier on the check loss moves the target by about one standard error.
        multiplier = self.estimate_dispersion(start) * self.objective.divisor / std_error
        multiplier = np.copysign(multiplier, hold.value - value)
        multiplier /= min(1, (1 - self.objective.family.level) / self.objective.family.level)
        guess = start.coef + direction * (hold.value - value)
        for factor in (20 + np.sqrt(self.nobs)) * np.array([1, 1e2, 1e4, 1e6]):
            constraint = ConstraintRow(target, hold.value, factor * multiplier)
            solution = self._solve_constrained(start, guess, constraint)
            violation = abs(target.evaluate(solution.coef)[0] - hold.value)
            if violation <= 1e-7 * std_error + 1e-10 * (abs(value) + abs(hold.value)):
                return solution
            start = start if self.design.predictor.linear else solution
        raise ConvergenceError(
            f"No coefficients were found that give {target.name} = {hold.value:g}."
        )

    def solve_approximately(self, point: Point, error: float, max_change: float = 0.02) -> Point:
        return self.solve(point)

    def solve_tilted(self, start: Point, target: Target, multiplier: float) -> Point | None:
        value, direction, std_error = self._linearize_target(start, target)
        max_distance = np.copysign(MAX_TILT_DISTANCE * std_error, multiplier)
        guess = start.coef + direction * multiplier * std_error**2 / self.estimate_dispersion(start)
        scaled_multiplier = multiplier * self.objective.divisor
        constraint = ConstraintRow(target, value + max_distance, scaled_multiplier)
        solution = self._solve_constrained(start, guess, constraint)
        is_unbounded = (target.evaluate(solution.coef)[0] - value) / max_distance > 0.99
        return None if is_unbounded else solution

    def compute_null_variances(self, point: Point, target: Target, root: float) -> Array | None:
        is_linear = self.design.predictor.linear and self.precision is None
        if not (is_linear and self.sampling_design.is_unclustered):
            return None
        gradient = target.evaluate(point.coef)[1]
        direction = point.inverse.solve(gradient)
        unit = float(np.sqrt(direction @ gradient))
        sample, level = self.sample, self.objective.family.level
        blocks = (
            self.design.evaluate_block(rows, point.coef) for rows in self.design.split_blocks()
        )
        weights = np.concatenate([block[0].dot(direction / unit) for block in blocks])
        weights *= (1 if sample.weight is None else sample.weight) / self.objective.divisor
        counts = np.ones(len(weights)) if sample.count is None else sample.count
        nominal = level * (1 - level) * float(weights**2 @ counts)
        tolerance = INTERPOLATION_TOLERANCE * compute_robust_scale(
            self.compute_residuals(point.coef)
        )

        def compute_variance(sign: int) -> float:
            tilted = self.solve_tilted(point, target, sign * root * np.sqrt(nominal) / unit)
            if tilted is None:
                return np.inf
            residuals = self.compute_residuals(tilted.coef)
            is_interpolated = np.abs(residuals) <= tolerance
            scores = weights * (level - (residuals < 0)) * ~is_interpolated
            # The interpolated rows supply the rest of the total, and each one's score is bounded.
            remainder = direction @ tilted.gradient / unit - scores @ counts
            bound = max(level, 1 - level) ** 2 * (weights**2 @ (counts * is_interpolated))
            return float(max(nominal, scores**2 @ counts + min(remainder**2, bound)))

        return np.array([compute_variance(-1), compute_variance(1), nominal])

    def complete_refit(self, point: Point) -> tuple[RegressionProblem, Point]:
        problem, point = self.marginalize(point)
        assert isinstance(problem, QuantileRegression)
        return problem.solve_with_scale(point.coef)

    def get_working_solution(self, point: Point) -> tuple[RegressionProblem, Point]:
        density = self.objective.density
        assert density is not None
        problem = self.with_objective(density=density._replace(densities=np.ones(self.design.size)))
        return problem, problem.evaluate(point.coef)

    def estimate_dispersion(self, point: Point) -> float:
        objective, level, weight = self.objective, self.objective.family.level, self.sample.weight
        mean = 1.0 if weight is None else np.average(weight, weights=self.sample.total_weight)
        return float(mean * level * (1 - level) / (objective.score_slope * objective.divisor))

    @cached_property
    def loss(self) -> CheckLoss:
        penalty = np.zeros(self.design.predictor.size)
        penalty[: len(self.penalty)] = self.penalty.diagonal() * self.objective.divisor
        if self.precision is not None:
            penalty += self.precision * self.objective.divisor
        sample, level = self.sample, self.objective.family.level
        return CheckLoss(self.design, sample.y, sample.total_weight, level, penalty)

    def _with_densities(
        self, minimum: CheckLossMinimum, parameters: float, leverages: Array | None
    ) -> QuantileRegression:
        """The problem with the densities that a solution's residuals give."""
        level = self.objective.family.level
        density = estimate_local_density(self.sample, minimum, level, parameters, leverages)
        rate = density.mean if np.isfinite(density.mean) else self.objective.divisor
        divisor = self.objective.divisor if len(self.smoothing_parameters) else rate
        return self.with_objective(density=density, score_slope=rate, divisor=divisor)

    @cached_property
    def _screened_losses(self) -> dict[tuple[bytes, int], CheckLoss]:
        return {}

    def _get_screened_loss(self, centre: Point, error_radius: int) -> CheckLoss:
        """The loss as it is up to ``error_radius`` standard errors from a point."""
        key = centre.coef.tobytes(), error_radius
        if key not in self._screened_losses:
            for stale in [other for other in self._screened_losses if other[0] != key[0]]:
                del self._screened_losses[stale]
            wider = self.loss
            if error_radius < DEFAULT_RADIUS:
                wider = self._get_screened_loss(centre, DEFAULT_RADIUS)
            radius = error_radius * np.sqrt(self.estimate_dispersion(centre))
            self._screened_losses[key] = wider.screen_rows(centre.coef, centre.inverse, radius)
        return self._screened_losses[key]

    def _solve_constrained(self, start: Point, guess: Array, constraint: ConstraintRow) -> Point:
        """The constrained minimum, if possible from only the rows near the fit at ``start``.

        ``guess`` is where the expansion about ``start`` puts it.
        """
        linear = self.design.predictor.linear
        min_rows = PROBE_ROWS if linear else MIN_NONLINEAR_SCREENING_ROWS
        if self.design.size > min_rows and self.bounds is None:
            distance = self._measure_in_std_errors(start, guess - start.coef)
            min_radius = 2 ** int(np.ceil(np.log2(1.2 * distance + 1)))
            for radius in (min_radius, 4 * min_radius):
                if (loss := self._get_screened_loss(start, radius)).screened is None:
                    break
                with suppress(ConvergenceError, IdentificationError):
                    minimum = loss.minimize(guess, constraint)
                    if solution := self._verify_screened(loss, minimum, start, radius):
                        return solution
        initial = guess if linear and constraint.target.linear else start.coef
        minimum = self.loss.minimize(initial, constraint)
        return self.make_point(self.loss, minimum, start if linear else None)

    def _verify_screened(
        self, loss: CheckLoss, minimum: CheckLossMinimum, start: Point, radius: float
    ) -> Point | None:
        """A screened loss's minimum, if it is that of all rows; if nonlinear, to 1% of its move."""
        if (distance := self._measure_in_std_errors(start, minimum.coef - start.coef)) > radius:
            return None
        if self.design.predictor.linear:
            return self.make_point(loss, minimum, start)
        full_point = self.evaluate(minimum.coef)
        point = self.make_point(loss, minimum, full_point)
        error = start.inverse.solve(full_point.gradient - point.gradient)
        is_accurate = self._measure_in_std_errors(start, error) < 0.01 * distance
        return replace(point, criterion=full_point.criterion) if is_accurate else None

    def _measure_in_std_errors(self, point: Point, step: Array) -> float:
        """A step's length in standard errors."""
        squared_length = point.curvature.with_penalty(point.penalty).dot(step) @ step
        return float(np.sqrt(squared_length / self.estimate_dispersion(point)))

    def make_point(
        self, loss: CheckLoss, minimum: CheckLossMinimum, reuse: Point | None = None
    ) -> Point:
        """A minimum of the loss as a point, with the curvature of ``reuse`` if that is given."""
        total, score_sum = loss.compute_totals(minimum)
        criterion, gradient = -total / self.objective.divisor, score_sum / self.objective.divisor
        if self.precision is not None:
            criterion -= float(self.precision @ minimum.coef**2) / 2
            gradient -= self.precision * minimum.coef
        point = reuse or self.evaluate(minimum.coef)
        return point.with_values(minimum.coef, criterion, gradient, point.scale)

    def _linearize_target(self, point: Point, target: Target) -> tuple[float, Array, float]:
        """A target's value, the shortest step that raises it by one, and its standard error."""
        value, gradient = target.evaluate(point.coef)
        direction = point.inverse.solve(gradient)
        variance = float(direction @ gradient)
        std_error = float(np.sqrt(variance * self.estimate_dispersion(point)))
        return value, direction / variance, std_error


def fit_quantile(family: Quantile, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    if design.predictor.size > MAX_COEFFICIENTS:
        raise UnsupportedError(
            f"A quantile fit cannot absorb a factor's levels, and {design.predictor.size:,} "
            f"coefficients pass the limit of {MAX_COEFFICIENTS:,}. Use family='huber', or leave "
            "the factor out and give it as `cluster`."
        )
    problem = QuantileRegression.from_objective(design, sample, QuantileObjective(family))
    if not design.predictor.penalty.is_diagonal:
        raise UnsupportedError("A quantile fit takes only diagonal penalties. Use family='huber'.")
    if _can_skip_pooling(design, sample, family):
        return RegressionSolution(*problem.solve_without_pooling())
    fitted = fit_location(problem)
    return _reassess_flat_links(fitted, family.level) if list_index_terms(design) else fitted


def _reassess_flat_links(fitted: RegressionSolution, level: float) -> RegressionSolution:
    """Judge each index's link again, by the signs of the residuals without the links.

    The fit's own judgement scales the link by a density, which in a tail can be far too high.
    """
    problem, coef = fitted.problem, fitted.point.coef.copy()
    design, sample = problem.design, problem.sample
    for term in list_index_terms(design):
        coef[design.predictor.get_coef_slice(term)] = 0
    residuals = sample.y - design.predict(coef)
    middle = compute_order_statistic(residuals, level, sample.total_weight)
    signs = replace(sample, y=np.sign(residuals - middle))
    with suppress(ConvergenceError, IdentificationError):
        without_offset = ModelMatrix(design.predictor, design.inputs, None, design.size)
        sign_fit = fit_model(RegressionProblem.from_objective(without_offset, signs, LEAST_SQUARES))
        if sign_fit.problem.unidentified > problem.unidentified:
            problem = replace(problem, unidentified=sign_fit.problem.unidentified)
            return RegressionSolution(problem, fitted.point, sign_fit.notices)
    return fitted


def _can_skip_pooling(design: ModelMatrix, sample: Sample, family: Quantile) -> bool:
    """Whether a subsample shows that no leverage is high enough to need a pooled density."""
    predictor = design.predictor
    if design.size < 4 * PROBE_ROWS or predictor.penalty_terms or not predictor.linear:
        return False
    rows = np.sort(np.random.default_rng(0).integers(design.size, size=PROBE_ROWS))
    subsample, zeros = design.take(rows), np.zeros(predictor.size)
    gaussian = RegressionProblem.from_objective(subsample, sample.take(rows), LEAST_SQUARES)
    point = gaussian.evaluate(zeros)
    if not identification.is_well_conditioned(predictor, point.curvature):
        return False
    jacobian = subsample.evaluate_block(slice(0, PROBE_ROWS), zeros)[0]
    leverages = jacobian.compute_variances(point.inverse)
    leverages *= PROBE_ROWS / design.size * (1 if sample.weight is None else sample.weight[rows])
    window = compute_window_fraction(family.level, sample.nobs)
    return bool(compute_pooling_fraction(leverages, window).max() < 1e-3)
