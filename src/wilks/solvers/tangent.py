"""The directions in which a solver may move: along a constraint, and not through a bound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wilks.arrays import Array, Mask
from wilks.errors import ConvergenceError
from wilks.linalg.matrices import Factorization
from wilks.problem import EqualityConstraint, Point

type Bounds = tuple[Array, Array] | None


class SolverStalledError(ConvergenceError):
    """The solver did not converge. ``point`` is its best iterate."""

    def __init__(self, reason: str, point: Point | None = None) -> None:
        super().__init__(reason)
        self.point = point


@dataclass(frozen=True)
class FreeMetric:
    """A point's information plus a diagonal ``ridge``, inverted over the coefficients that move.

    Only core coefficients can be ``at_bound``, since no absorbed level has a bound.
    """

    inverse: Factorization
    at_bound: Mask | None = None

    @classmethod
    def from_point(
        cls, point: Point, at_bound: Mask | None = None, ridge: Array | None = None
    ) -> FreeMetric:
        if at_bound is not None and not at_bound.any():
            at_bound = None
        if at_bound is None and ridge is None:
            return cls(point.inverse)
        matrix = point.curvature.with_penalty(point.penalty)
        if ridge is not None:
            matrix = matrix.with_diagonal(ridge)
        if at_bound is not None:
            matrix = matrix.fix_coefficients(at_bound)
        return cls(matrix.factorize(), at_bound)

    def solve(self, vector: Array, scale: float | None = None) -> Array:
        """With the criterion's ``scale``, only as accurately as a step needs."""
        if self.at_bound is not None:
            vector = np.where(self.at_bound, 0.0, vector)
        if scale is None:
            return self.inverse.solve(vector)
        return self.inverse.solve_approximately(vector, scale)


@dataclass(frozen=True)
class TangentSpace:
    """A point's score and inverse information within its feasible directions."""

    point: Point
    constraint: EqualityConstraint | None
    bounds: Bounds
    metric: FreeMetric
    score: Array
    gradient: Array | None = None
    direction: Array | None = None

    @classmethod
    def from_point(
        cls,
        point: Point,
        constraint: EqualityConstraint | None,
        bounds: Bounds = None,
        ridge: Array | None = None,
        fixed: Mask | None = None,
    ) -> TangentSpace:
        """Exclude the ``fixed`` coefficients, and those whose bounds are active."""
        gradient = None if constraint is None else constraint.target.evaluate(point.coef)[1]

        def build_tangent(at_bound: Mask | None) -> TangentSpace:
            if fixed is not None:
                at_bound = fixed if at_bound is None else at_bound | fixed
            metric, score = FreeMetric.from_point(point, at_bound, ridge), point.score
            if gradient is None:
                return cls(point, constraint, bounds, metric, score)
            direction = metric.solve(gradient)
            direction /= direction @ gradient
            score = score - gradient * (direction @ score)
            return cls(point, constraint, bounds, metric, score, gradient, direction)

        if bounds is None:
            return build_tangent(None)
        outward = (point.coef >= bounds[1]).astype(float) - (point.coef <= bounds[0])
        if gradient is not None and outward[gradient != 0].all():
            # The constraint needs one coefficient to act on.
            outward[np.abs(gradient).argmax()] = 0
        if not outward.any():
            return build_tangent(None)
        score = point.score if constraint is None else build_tangent(outward != 0).score
        at_bound = outward * score > 0
        while True:
            tangent = build_tangent(at_bound)
            leaving = (outward * tangent.solve(tangent.score) > 0) & ~at_bound
            if not leaving.any():
                return tangent
            at_bound = at_bound | leaving

    def solve(self, vector: Array) -> Array:
        step = self.metric.solve(vector, self.point.scale)
        if self.direction is None or self.gradient is None:
            return step
        return step - self.direction * (self.gradient @ step)

    def compute_step(self, history: Sequence[tuple[Array, Array]] = ()) -> Array:
        """Newton's step, corrected as in L-BFGS by past steps and their changes in the score."""
        vector, alphas = self.score, []
        for move, change in reversed(history):
            alphas.append(move @ vector / (move @ change))
            vector = vector - alphas[-1] * change
        step = self.solve(vector)
        for (move, change), alpha in zip(history, reversed(alphas), strict=True):
            step = step + move * (alpha - change @ step / (move @ change))
        return step

    def apply_step(self, step: Array) -> Array:
        """Return the feasible coefficients that ``step`` leads to."""
        coef = self.point.coef + step
        return restore_feasibility(self.point, self.constraint, coef, self.bounds, self.metric)

    def has_same_active_set(self, other: TangentSpace) -> bool:
        """Whether both leave the same coefficients free."""
        first, second = self.metric.at_bound, other.metric.at_bound
        return first is second or np.array_equal(np.asarray(first), np.asarray(second))


def compute_rounding_decrement(point: Point) -> float:
    """The decrement left by rounding the coefficients, as for a location far from zero."""
    rounding = np.finfo(float).eps * point.coef[: len(point.penalty)]
    return float(np.abs(point.curvature.get_core_block().diagonal()) @ rounding**2)


def compute_max_step_fraction(coef: Array, step: Array, bounds: Bounds) -> float:
    """The fraction of ``step``, at most 1, that brings a coefficient just past its first bound."""
    if bounds is None:
        return 1.0
    distance_to_bound = np.where(step > 0, bounds[1], bounds[0]) - coef
    blocked = (np.abs(step) > np.abs(distance_to_bound)) & (distance_to_bound != 0)
    return float(np.min(distance_to_bound[blocked] / step[blocked] * (1 + 1e-9), initial=1.0))


@np.errstate(over="ignore", invalid="ignore")
def restore_feasibility(
    point: Point,
    constraint: EqualityConstraint | None,
    coef: Array,
    bounds: Bounds,
    metric: FreeMetric | None = None,
) -> Array:
    """Move ``coef`` within the bounds and onto the constraint, by the shortest step."""
    feasible = coef if bounds is None else np.clip(coef, *bounds)
    if constraint is None:
        return feasible
    metric = metric or FreeMetric.from_point(point)
    for _ in range(50):
        value, gradient = constraint.target.evaluate(feasible)
        if value == constraint.value:
            return feasible
        direction = metric.solve(gradient)
        variance = direction @ gradient
        if not 0 < variance < np.inf:
            break
        coef = feasible + (constraint.value - value) * (direction / variance)
        feasible = coef if bounds is None else np.clip(coef, *bounds)
        tolerance = 1e-9 * np.abs(gradient) @ np.abs(coef) + 1e-15 * abs(value)
        # At zero, as for a ratio's p-value, those terms vanish but the standard error does not.
        tolerance += 1e-15 * np.sqrt(variance * abs(point.scale))
        close = abs(constraint.value - value) <= tolerance
        if close or (constraint.target.linear and (bounds is None or (feasible == coef).all())):
            return feasible
        if bounds is not None and (clipped := feasible != coef).any():
            clipped = clipped if metric.at_bound is None else clipped | metric.at_bound
            # The constrained coefficient itself may pass its bound by a rounding error.
            if not clipped[gradient != 0].all():
                metric = FreeMetric.from_point(point, clipped)
    raise SolverStalledError(
        f"No coefficients were found that give {constraint.target.name} = {constraint.value:g}."
    )
