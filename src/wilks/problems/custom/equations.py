"""The user's estimating equations Σψ_i = 0, and the search for their root."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wilks.arrays import TINY, Array
from wilks.errors import ConvergenceError, IdentificationError, UnsupportedError
from wilks.linalg.matrices import InformationMatrix
from wilks.problem import (
    EqualityConstraint,
    EstimatingEquations,
    Point,
    Problem,
    Undersmoothable,
    Units,
)
from wilks.problems.custom.base import CustomProblem, PointWithUnits
from wilks.problems.custom.derivatives import find_step_size, round_steps
from wilks.solvers.broyden import BroydenSolver, compute_left_inverse
from wilks.units.matrices import MatrixUnits, NonsymmetricUnits
from wilks.units.probed import ProbedUnits

RELATIVE_CHANGE = 1e-6
"""The fraction of their size by which a step changes the equations of a row."""

MIN_RELATIVE_STEP, RELATIVE_ROUNDING = 1e-13, 1e-11
"""Of a coefficient: the shortest step, and the change that counts as rounding error."""

ROOT_TOLERANCE = 1e-8
"""Of the squared length of Newton's step, in standard errors."""


@dataclass(frozen=True)
class EquationPoint(PointWithUnits):
    """A point with scores ``premultiplier``·ψ, and the ``jacobian`` of ψ along the steps."""

    premultiplier: Array | None = None
    jacobian: Array | None = None


@dataclass(eq=False)
class EquationsProblem(CustomProblem, EstimatingEquations, Undersmoothable):
    """Equations with the slope A = −Σ∂ψ_i/∂v, seen as scores g_i = FA⁻¹ψ_i.

    Any definite F gives the same sandwich. It is ±A if that is symmetric and definite, as for a
    likelihood's score, and otherwise the inverse of the sandwich.

    Attributes
    ----------
    whitener : array, optional
        With more equations than parameters, R in the weight matrix W = RᵀR.
    first_step : tuple, optional
        The problem and the coefficients at which W was estimated.
    weight_correction : array, optional
        What the equations add to the coefficients by way of W, beside A⁻¹.
    """

    whitener: Array | None = None
    first_step: tuple[EquationsProblem, Array] | None = None
    weight_correction: Array | None = None

    needs_adjustment = False
    textbook_cov_type = "HC0"
    allows_one_sided = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.whitener is not None:
            self.overidentification_count = len(self.whitener) - len(self.names)

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        if isinstance(reuse, EquationPoint) and reuse.premultiplier is not None:
            gradient = reuse.premultiplier @ self.grouping.sum_rows(self.function(coef))
            return replace(reuse, coef=coef, gradient=gradient, units=None)
        return self.evaluate_with_units(coef)

    def solve(self, start: Point, hold: EqualityConstraint | None = None) -> Point:
        if hold is not None:
            raise UnsupportedError("Estimating equations cannot be solved under a constraint.")
        self.check_unchanged()
        return self.solve_from(start)

    def solve_from(self, start: Point) -> Point:
        jacobian = start.jacobian if isinstance(start, EquationPoint) else None
        point = self.evaluate_with_units(self.search_root(start.coef, jacobian)[0])
        if not self.is_root(point):
            raise self.make_no_root_error(point.coef)
        return point

    def attach_units(self, point: Point) -> PointWithUnits:
        return self.evaluate_with_units(point.coef, point.curvature.to_dense() + self.penalty)

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        """For two-step GMM, the problem whose scores have Windmeijer's (2005) correction."""
        if self.first_step is None or self.whitener is None:
            return self, point
        (first, coef), grouping = self.first_step, self.grouping
        values = self.function(coef)
        units = grouping.sum_by_unit(values)
        count = 1.0 if grouping.count is None else grouping.count
        weighted_moments = self.whitener.T @ self.compute_totals(point.coef)
        changes = [
            change @ (count * (weighted_moments @ units))
            + units @ (count * (weighted_moments @ change))
            for change in map(grouping.sum_by_unit, first.differentiate_rows(coef))
        ]
        jacobian = self.compute_jacobian(point.coef)
        response = -self.invert_jacobian(jacobian) @ np.array(changes).T @ first.inverse_steps.T
        first_influence = first.invert_jacobian(first.compute_jacobian(coef, values))
        problem = replace(self, first_step=None, weight_correction=response @ first_influence)
        return problem, problem.evaluate_with_units(point.coef)

    def estimate_dispersion(self, point: Point) -> float:
        return self.compute_score_variance(point)

    def compute_model_covariance(self, point: Point, directions: Array, gradients: Array) -> Array:
        raise UnsupportedError(
            "cov_type='nonrobust' needs a model of the variance, which estimating equations do not "
            "give. Use cov_type='HC0' or the default, or pass a log likelihood to `maximize`."
        )

    def compute_totals(self, coef: Array) -> Array:
        """The sums that are to be zero."""
        return self.weight_totals(self.grouping.sum_rows(self.function(coef)), coef)

    def weight_totals(self, totals: Array, at: Array) -> Array:
        """Totals at a point, or their changes along each of some steps, as they are solved."""
        if self.whitener is not None:
            return self.whitener @ totals
        return totals - self.penalty @ at.T

    def differentiate_rows(self, coef: Array) -> Iterable[Array]:
        """The change of each row's equations along each step."""
        return self.derivatives.differentiate(coef, self.steps)

    def invert_jacobian(self, jacobian: Array) -> Array:
        """A⁻¹, which takes the equations to the coefficients."""
        if not np.isfinite(jacobian).all():
            raise ConvergenceError(
                "No root was found: the equations are NaN or infinite beside a point that the "
                "search reached. Check that they have one, and give `bounds` or another start."
            )
        inverse, null_direction = compute_left_inverse(jacobian)
        if null_direction is not None:
            scaled_direction = null_direction @ self.steps / np.linalg.norm(self.steps, axis=0)
            raise IdentificationError(
                "The equations do not change along "
                f"{self.parameters.format_dominant_names(scaled_direction)} or a "
                "combination of them, so they have no single root. Check that every parameter is "
                "used, that no equation or column repeats another, and the start."
            )
        inverse = -self.steps.T @ inverse
        return inverse if self.whitener is None else inverse @ self.whitener

    def compute_sandwich(self, influence: Array, units: Array, coef: Array) -> Array:
        """The covariance, kept definite where an equation is the same in every row."""
        covariance = influence @ self.grouping.compute_gram(units) @ influence.T
        variance = covariance.diagonal()
        floor = (variance <= 0) * (self.steps**2).sum(axis=0)
        return covariance + np.diag(1e-8 * variance + (RELATIVE_ROUNDING * coef) ** 2 + floor)

    def evaluate_with_units(self, coef: Array, information: Array | None = None) -> EquationPoint:
        """The point with its units, under ``information`` as F if that is given."""
        grouping, values = self.grouping, self.function(coef)
        store_matrices, inverse_steps = self.can_store_matrices(len(values)), self.inverse_steps.T
        unit_jacobians = np.empty((len(values), len(coef), grouping.size if store_matrices else 0))
        if store_matrices:
            changes = np.empty(unit_jacobians.shape[:2])
            for j, change in enumerate(self.differentiate_rows(coef)):
                changes[:, j] = grouping.sum_rows(change)
                unit_jacobians[:, j] = grouping.sum_by_unit(change)
            jacobian = self.weight_totals(changes, self.steps)
        else:
            jacobian = self.compute_jacobian(coef, values)
        jacobian = self.regularize_jacobian(jacobian)
        influence, units = self.invert_jacobian(jacobian), grouping.sum_by_unit(values)
        symmetric = self._find_symmetric_information(jacobian)
        information = symmetric if information is None else information
        if information is None:
            information = _invert_covariance(self.compute_sandwich(influence, units, coef))
        scoring = premultiplier = information @ influence
        if self.weight_correction is not None:
            scoring = premultiplier + information @ self.weight_correction
        shared = np.zeros(grouping.size), scoring @ units, grouping.count
        block: Units
        if store_matrices:
            kind = NonsymmetricUnits if symmetric is None else MatrixUnits
            block = kind(*shared, unit_jacobians, -premultiplier, inverse_steps)
        else:
            response = partial(self._apply_information, coef, values, premultiplier)
            block = ProbedUnits(*shared, response, symmetric is not None)
        curvature = InformationMatrix.from_dense(information - self.penalty)
        fields = coef, 0.0, premultiplier @ grouping.sum_rows(values), curvature, self.penalty
        point = EquationPoint(*fields, self.nobs, units=block, grouping=grouping)
        return replace(point, premultiplier=premultiplier, jacobian=jacobian)

    def regularize_jacobian(self, jacobian: Array) -> Array:
        return jacobian

    def _find_symmetric_information(self, jacobian: Array) -> Array | None:
        """±A if that is symmetric and definite."""
        if self.whitener is not None:
            return None
        matrix = self.steps @ jacobian
        matrix *= np.sign(matrix[0, 0])
        scale = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal())))
        if (np.abs(matrix - matrix.T) > 1e-5 * scale).any() or np.linalg.eigvalsh(matrix)[0] <= 0:
            return None
        return self.inverse_steps @ (matrix + matrix.T) @ self.inverse_steps.T / 2

    def compute_jacobian(self, coef: Array, values: Array | None = None) -> Array:
        """The change of `compute_totals` along each step, in columns. ``values`` saves a call."""
        weight, values = self.grouping.weight, self.function(coef) if values is None else values
        changes = self.derivatives.differentiate_totals(coef, self.steps, weight, values)
        return self.weight_totals(changes, self.steps)

    def _apply_information(
        self, coef: Array, values: Array, premultiplier: Array, direction: Array
    ) -> Array:
        """F_i a for each unit."""
        length = np.linalg.norm(direction @ self.inverse_steps)
        centre = values if self.allows_one_sided else None
        change = next(self.derivatives.differentiate(coef, direction[None] / length, centre))
        return -length * premultiplier @ self.grouping.sum_by_unit(change)

    def find_root(self, coef: Array) -> tuple[EquationsProblem, Point]:
        """Search from a cold start, in rounds that each suit the steps to the sandwich."""
        problem, jacobian = self._scale_steps(coef)
        for _ in range(4):
            coef, jacobian = problem.search_root(coef, jacobian)
            units = self.grouping.sum_by_unit(self.function(coef))
            try:
                influence = problem.invert_jacobian(jacobian)
            except IdentificationError:
                problem, jacobian = self._scale_steps(coef)
                influence = problem.invert_jacobian(jacobian)
            root = np.linalg.cholesky(problem.compute_sandwich(influence, units, coef) * self.nobs)
            # Central differences are best with longer steps than one-sided ones.
            steps = root.T * RELATIVE_CHANGE * (10 if self.can_store_matrices(len(units)) else 0.2)
            steps += np.diag(np.maximum(MIN_RELATIVE_STEP * np.abs(coef) - steps.diagonal(), 0))
            problem = replace(problem, steps=round_steps(coef, steps))
            point = problem.evaluate_with_units(coef)
            if problem.is_root(point):
                final_step = point.inverse.solve(point.score)
                return problem, replace(point, coef=coef + final_step, gradient=0 * final_step)
            problem, jacobian = self._scale_steps(coef)
        raise self.make_no_root_error(coef)

    def is_root(self, point: Point) -> bool:
        """Whether Newton's step is a negligible fraction of a standard error, or rounding error."""
        step = point.inverse.solve(point.score)
        # Equations that only decay, as an exponential does, underflow before they vanish.
        if not np.isfinite(step).all():
            return False
        rounding = RELATIVE_ROUNDING * np.abs(point.coef).max(initial=0, where=step != 0)
        small = step @ point.score <= ROOT_TOLERANCE * self.compute_score_variance(point)
        return bool(small or ((np.abs(step) <= rounding).all() and self.is_exact(point)))

    def search_root(self, coef: Array, jacobian: Array | None) -> tuple[Array, Array]:
        bounds = self.parameters.low, self.parameters.high
        solver = BroydenSolver(self.compute_totals, self.compute_jacobian, self.steps, bounds)
        return solver.find_root(coef, jacobian)

    def _scale_steps(self, coef: Array) -> tuple[EquationsProblem, Array]:
        """The problem with steps that change the rows by `RELATIVE_CHANGE`, and its Jacobian."""
        values = self.function(coef)
        totals = self.grouping.sum_rows(values)
        sampled_rows = slice(None, None, values.shape[1] // 1000 + 1)
        size = np.abs(values[:, sampled_rows]).mean(axis=1) + TINY
        # An equation that is the same in every row is zero at the root, so it has no size.
        varies = np.ptp(values[:, sampled_rows], axis=1) > 0
        inward = np.where(self.parameters.high - coef >= coef - self.parameters.low, 1, -1)
        slopes_by_step: dict[float, Array] = {}

        def measure_step(j: int, step: float) -> float:
            moved = coef.copy()
            moved[j] += inward[j] * step
            if not self.parameters.low[j] <= moved[j] <= self.parameters.high[j]:
                return np.nan
            moved_values = self.function(moved)
            with np.errstate(all="ignore"):
                change = self.grouping.sum_rows(moved_values) - totals
                slopes_by_step[step] = change / ((moved[j] - coef[j]) or 1)
                rows = np.abs(moved_values[:, sampled_rows] - values[:, sampled_rows]).mean(axis=1)
                fraction = np.maximum(rows, np.abs(change) / self.nobs) / size
            if not np.isfinite(change).all():
                return np.nan
            return fraction[varies].max(initial=0) or min(fraction.max(), RELATIVE_CHANGE)

        lengths, columns, goal = [], [], RELATIVE_CHANGE * self.derivatives.step_factor**1.5
        factor = 1000 * (RELATIVE_CHANGE / goal) ** 0.5
        for j, value in enumerate(coef):
            slopes_by_step.clear()
            initial = goal * (abs(value) or 1)
            step, fraction = find_step_size(partial(measure_step, j), initial, goal, factor)
            length = step * RELATIVE_CHANGE / (fraction or RELATIVE_CHANGE)
            lengths.append(max(length, MIN_RELATIVE_STEP * abs(value)))
            columns.append(np.nan_to_num(slopes_by_step.get(step, 0 * totals)) * lengths[-1])
        problem = replace(self, steps=np.diag(lengths))
        return problem, problem.weight_totals(np.array(columns).T, problem.steps)

    def make_no_root_error(self, coef: Array) -> ConvergenceError:
        return ConvergenceError(
            f"No root of the equations was found; the search ended at "
            f"{self.parameters.format_values(coef)}. They may have none, or none within the "
            "bounds. Check them, or try another start."
        )


def _invert_covariance(covariance: Array) -> Array:
    scale = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
    inverse = np.linalg.inv(covariance / scale) / scale
    return (inverse + inverse.T) / 2
