"""The user's smooth criterion."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError, IdentificationError
from wilks.linalg.matrices import InformationMatrix
from wilks.parallel.passes import split_rows
from wilks.problem import EqualityConstraint, Point, Units
from wilks.problems.custom.base import MAX_HESSIAN_ENTRIES, CustomProblem, PointWithUnits
from wilks.problems.custom.derivatives import FiniteDifferences, RowFunction
from wilks.problems.custom.higher_order import estimate_higher_order
from wilks.problems.custom.low_rank import compute_low_rank_hessians
from wilks.problems.custom.nested import compute_nested_optimism, find_owning_clusters
from wilks.problems.custom.path import InterpolatedProfile, InterpolatedUnits
from wilks.solvers import newton
from wilks.solvers.tangent import SolverStalledError
from wilks.units.matrices import MatrixUnits
from wilks.units.probed import ProbedUnits

RELATIVE_SECOND_DIFFERENCE = 1e-6
"""A step's second difference over Σ|m_i|. Rounding and truncation then cost about 1e-7."""

MAX_NEWTON_COEFFICIENTS = 12
"""With more coefficients than this, a Hessian costs too much to be found at every step."""

CENTRAL_STEP_FRACTION = 0.03
"""The fraction of a step that first differences use."""

FORWARD_STEP_FRACTION = 1e-3
"""The same for one-sided ones, which bias a maximum by under 0.001 standard errors."""

MIN_EIGENVALUE = 1e-4
"""The floor on the magnitudes of `compute_spectrum`, which bounds steps in flat directions."""


@dataclass(eq=False)
class CriterionProblem(CustomProblem):
    """Σm_i − |Gv|²/2, with each unit's observed Hessian as its information.

    Attributes
    ----------
    curvature_point : Point, optional
        A point whose curvature is used at every other, since a Hessian takes p²/2 calls.
    use_approximation : bool
        The gradients beside that curvature are one-sided, for half the calls.
    evaluation_budget : float
        The calls of `evaluate` that remain before a search is abandoned.
    """

    curvature_point: Point | None = None
    use_approximation: bool = False
    evaluation_budget: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        self._maximum: PointWithUnits | None = None
        self._owning_cluster: Indices = np.full(len(self.names), -1)
        self._paths: dict[bytes, InterpolatedProfile | None] = {}
        entries = len(self.names) * len(self.grouping.weight)
        is_large = len(self.names) > 2 * MAX_NEWTON_COEFFICIENTS and entries < MAX_HESSIAN_ENTRIES
        self._low_rank = is_large and self.derivatives.step_factor == 1
        self._recent: deque[PointWithUnits] = deque(maxlen=3)

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        if np.abs(coef).max() > 1e100:
            raise self.make_no_maximum_error(coef)
        self.evaluation_budget -= 1
        if self.evaluation_budget < 0:
            raise SolverStalledError("The search exceeded its limit on criterion evaluations.")
        reuse = reuse or self.curvature_point
        # The solver's tolerances are fractions of the scale, and must exceed the values' rounding.
        inflation = self.derivatives.step_factor**1.5
        if reuse is None:
            point = self.make_definite(self.evaluate_with_units(coef))
            return replace(point, scale=inflation * point.scale)
        values = self.function(coef)
        criterion, gradient = float(self.grouping.sum_rows(values)), np.zeros(len(coef))
        if np.isfinite(criterion):
            gradient = self._compute_gradient(coef, values, reuse.curvature)
        if not np.isfinite(criterion + gradient.sum()):
            return reuse.with_values(coef, -np.inf, np.zeros(len(coef)), reuse.scale)
        scale = inflation * self._compute_scale(values, coef, reuse.curvature)
        return reuse.with_values(coef, criterion, gradient, scale)

    def _compute_gradient(self, coef: Array, values: Array, curvature: InformationMatrix) -> Array:
        source = self.derivatives
        allows_forward = isinstance(source, FiniteDifferences) and source.step_factor == 1
        if self.use_approximation and self.bounds is None and allows_forward:
            steps = FORWARD_STEP_FRACTION * self.steps
            increments = source.differentiate_totals(coef, steps, self.grouping.weight, values)
            curvatures = (curvature.dot(steps) * steps).sum(axis=1)
            return self.inverse_steps @ (increments + curvatures / 2) / FORWARD_STEP_FRACTION
        totals = [self.grouping.sum_rows(slope) for slope in self._differentiate_rows(coef)]
        return self.inverse_steps @ totals / CENTRAL_STEP_FRACTION

    def _differentiate_rows(self, coef: Array) -> Iterator[Array]:
        return self.derivatives.differentiate(coef, CENTRAL_STEP_FRACTION * self.steps)

    def solve(self, start: Point, hold: EqualityConstraint | None = None) -> Point:
        self.check_unchanged()
        interpolated = None if hold is None else self._interpolate_constrained(hold)
        point = interpolated or self._solve_with_units(start, hold)
        # A profile keeps its points, but would fill the memory if each kept its units' Hessians.
        self._recent.append(point)
        return replace(point, units=None)

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        matches = (recent for recent in self._recent if recent.coef is point.coef)
        return super().map_units(statistic, next(matches, point))

    def refit(self, weights: Array, start: Point) -> Array:
        """Without the Hessian at each solution, which `solve` would give."""
        coefs = np.full((len(weights), len(start.coef)), np.nan)
        self.check_unchanged()
        for coef, unit_weights in zip(coefs, weights, strict=True):
            with suppress(ConvergenceError, IdentificationError):
                coef[:] = self.reweighted(unit_weights).find_constrained_maximum(start, None).coef
        return coefs

    def attach_units(self, point: Point) -> PointWithUnits:
        return self.evaluate_with_units(point.coef, precise=True)

    def _compute_hessians(self, coef: Array, precise: bool) -> tuple[Array, Array]:
        """The second derivatives along the steps: in total, and for each unit if there is room."""
        size, grouping, source = len(coef), self.grouping, self.derivatives
        unit_count = grouping.size if self.can_store_matrices(size) else 0
        unit_hessians = np.empty((size, size, unit_count))
        total = np.empty((size, size))
        sum_rows: RowFunction = grouping.sum_rows
        with np.errstate(all="ignore"):
            rows = None
            if self._low_rank and not precise and isinstance(source, FiniteDifferences):
                rows = compute_low_rank_hessians(source, coef, self.steps)
                self._low_rank = rows is not None
            if rows is None and not unit_hessians.size and isinstance(source, FiniteDifferences):
                source = replace(
                    source, function=lambda v: grouping.sum_rows(self.function(v))[None]
                )
                sum_rows = np.ravel
            rows = rows or source.differentiate_twice(coef, self.steps, precise)
            for j, mixed in enumerate(rows):
                total[j, : j + 1] = total[: j + 1, j] = sum_rows(mixed)
                if unit_hessians.size:
                    by_unit = grouping.sum_by_unit(mixed)
                    unit_hessians[j, : j + 1] = unit_hessians[: j + 1, j] = by_unit
        return total, unit_hessians

    def evaluate_with_units(self, coef: Array, *, precise: bool = False) -> PointWithUnits:
        """The point with its observed Hessian, which need not be definite."""
        if (coef < self.parameters.low).any() or (coef > self.parameters.high).any():
            raise SolverStalledError("The criterion cannot be evaluated beyond its bounds.")
        grouping, inverse_steps, values = self.grouping, self.inverse_steps, self.function(coef)
        # Differences are taken inside the bounds, so they are finite even where the value is not.
        if not np.isfinite(values).all():
            raise SolverStalledError(
                f"The criterion is not finite at {self.parameters.format_values(coef)}."
            )
        total, unit_hessians = self._compute_hessians(coef, precise)
        with np.errstate(all="ignore"):
            scores = self._compute_scores(coef)
            gradient = scores.sum(axis=1) if grouping.count is None else scores @ grouping.count
            curvature = InformationMatrix.from_dense(-inverse_steps @ total @ inverse_steps.T)
            finite = np.isfinite(curvature.get_core_block().sum() + gradient.sum())
        if not finite:
            raise SolverStalledError(
                "The criterion is NaN or infinite right beside a point that the search reached. "
                "Give `bounds` that keep the parameters where it is defined."
            )
        shared = grouping.sum_by_unit(values), scores, grouping.count
        units: MatrixUnits | ProbedUnits
        if unit_hessians.size:
            units = MatrixUnits(*shared, unit_hessians, -inverse_steps, inverse_steps.T)
        else:
            product = partial(self._apply_information, coef, scores)
            units = ProbedUnits(*shared, product, True, partial(self._compute_information, coef))
        if (self._owning_cluster >= 0).any():
            rows = inverse_steps / CENTRAL_STEP_FRACTION @ list(self._differentiate_rows(coef))
            owners, hessian = self._owning_cluster, curvature.to_dense()
            units.extra_optimism = compute_nested_optimism(self, owners, rows, hessian)
        fields = coef, float(grouping.sum_rows(values)), gradient, curvature, self.penalty
        scale = self._compute_scale(values, coef, curvature)
        return PointWithUnits(*fields, scale, units=units, grouping=grouping)

    def register_maximum(self, maximum: PointWithUnits) -> PointWithUnits:
        """The maximum, as the base of the shortcuts along its profiles."""
        units = maximum.units
        assert isinstance(units, MatrixUnits | ProbedUnits)
        if len(maximum.coef) < 0.01 * self.unit_count:
            units.higher_order = partial(
                estimate_higher_order, maximum, self.evaluate_with_units, self._compute_information
            )
        self._maximum, self._owning_cluster = maximum, find_owning_clusters(self, maximum.coef)
        return maximum

    def _interpolate_constrained(self, constraint: EqualityConstraint) -> PointWithUnits | None:
        """The constrained fit from an `InterpolatedProfile`, where Hessians are costly."""
        maximum, target = self._maximum, constraint.target
        if maximum is None or not target.linear or len(self.names) <= MAX_NEWTON_COEFFICIENTS:
            return None
        key = target.evaluate(maximum.coef)[1].tobytes()
        if key not in self._paths:
            self._paths[key] = InterpolatedProfile.from_maximum(
                maximum, target, partial(self._solve_with_units, use_approximation=True)
            )
        path = self._paths[key]
        if path is None or not path.values[0] <= constraint.value <= path.values[-1]:
            return None
        weights, grouping = path.compute_weights(constraint.value), self.grouping
        coef = self.parameters.clip_to_bounds(weights @ path.coefs)
        values, curvature = self.function(coef), np.tensordot(weights, path.curvatures, 1)
        if not np.isfinite(criterion := float(grouping.sum_rows(values))):
            return None
        optimism, expand = weights @ path.optimisms, partial(self.evaluate_with_units, coef)
        units = InterpolatedUnits(grouping.sum_by_unit(values), optimism, grouping.count, expand)
        fields = coef, criterion, weights @ path.gradients, InformationMatrix.from_dense(curvature)
        point = PointWithUnits(*fields, self.penalty, maximum.scale, units=units, grouping=grouping)
        return self.regularize_constrained(point, constraint)

    def _solve_with_units(
        self, start: Point, constraint: EqualityConstraint | None, use_approximation: bool = False
    ) -> PointWithUnits:
        coef = self.find_constrained_maximum(start, constraint, use_approximation).coef
        return self.regularize_constrained(self.evaluate_with_units(coef), constraint)

    def find_constrained_maximum(
        self, start: Point, constraint: EqualityConstraint | None, use_approximation: bool = False
    ) -> Point:
        # Far out on a profile, as at a scale near 0, the steps suit the criterion so poorly that
        # the gradient is mostly truncation error, and a search would oscillate until its limit.
        exact = replace(self, evaluation_budget=60 + 5 * len(start.coef))
        secant = replace(exact, curvature_point=start, use_approximation=use_approximation)
        try:
            return newton.maximize(secant, secant.evaluate(start.coef), constraint, exact=False)
        except SolverStalledError:
            return newton.maximize(exact, exact.evaluate(start.coef), constraint)

    def regularize_constrained(
        self, point: PointWithUnits, constraint: EqualityConstraint | None = None
    ) -> PointWithUnits:
        """The point made definite along what a constraint or a bound holds fixed, if need be.

        That changes nothing about the free directions. Raises if those are not at a maximum.
        """
        fixed = np.eye(len(point.coef))[self.parameters.is_at_bound(point.coef)]
        if constraint is not None:
            fixed = np.vstack([fixed, constraint.target.evaluate(point.coef)[1]])
        fixed = fixed / np.linalg.norm(fixed @ self.steps.T, axis=1)[:, None]
        constraint_penalty = RELATIVE_SECOND_DIFFERENCE * point.scale * fixed.T @ fixed
        for factor in (0, 1, 30, 1000):
            curvature = point.curvature.with_penalty(factor * constraint_penalty)
            trial = replace(point, curvature=curvature)
            if self.compute_spectrum(trial)[0][0] > 0:
                return trial
        raise IdentificationError("The criterion has no strict maximum here. Try another start.")

    def compute_spectrum(self, point: Point) -> tuple[Array, Array]:
        """The eigenvalues and vectors of F along the steps. Ideal steps give all ones."""
        information = self.steps @ (point.curvature.get_core_block() + self.penalty) @ self.steps.T
        return np.linalg.eigh(information / (RELATIVE_SECOND_DIFFERENCE * point.scale))

    def make_definite(self, point: Point) -> Point:
        """The point with a curvature from which Newton's step is an ascent direction."""
        values, vectors = self.compute_spectrum(point)
        if values[0] > 1e-6:
            return point
        values = np.maximum(np.abs(values), MIN_EIGENVALUE) * RELATIVE_SECOND_DIFFERENCE
        root = self.inverse_steps @ vectors * np.sqrt(values * point.scale)
        return replace(point, curvature=InformationMatrix.from_dense(root @ root.T - self.penalty))

    def _compute_scale(self, values: Array, coef: Array, curvature: InformationMatrix) -> float:
        """Σ|m_i|, kept above what the rounding of the coefficients leaves of an exact fit."""
        rounding = 1e-14 * np.abs(curvature.get_core_block().diagonal()) @ coef**2
        size = self.grouping.sum_rows(np.abs(values)) + rounding + coef @ self.penalty @ coef
        return float(size) or self.nobs

    def _compute_scores(self, coef: Array) -> Array:
        out = np.empty((len(coef), self.grouping.size))
        for j, slope in enumerate(self._differentiate_rows(coef)):
            out[j] = self.grouping.sum_by_unit(slope)
        for units in split_rows(out.shape[1], 2**15):
            out[:, units] = self.inverse_steps / CENTRAL_STEP_FRACTION @ out[:, units]
        return out

    def _apply_information(self, coef: Array, scores: Array, direction: Array) -> Array:
        """F_i a for each unit, from the units' scores at ``coef``."""
        length = np.linalg.norm(direction @ self.inverse_steps) / CENTRAL_STEP_FRACTION
        step = direction / length
        inside = self.bounds is None or (np.clip(coef + step, *self.bounds) == coef + step).all()
        sign = 1 if inside else -1
        return (scores - self._compute_scores(coef + sign * step)) * (sign * length)

    def _compute_information(self, coef: Array, direction: Array) -> Array:
        """aᵀF_i a for each unit."""
        length = np.linalg.norm(direction @ self.inverse_steps)
        (second,) = next(self.derivatives.differentiate_twice(coef, direction[None] / length, True))
        return self.grouping.sum_by_unit(second) * -(length**2)

    def make_no_maximum_error(self, coef: Array) -> ConvergenceError:
        reached = self.parameters.format_values(coef)
        return ConvergenceError(
            f"No maximum was found; the search ended at {reached}. Check the sign (a loss must be "
            "negated), that every parameter is used and has a finite best value, and the start. "
            "A criterion that is a step function has no regular maximum: see `max_score`."
        )
