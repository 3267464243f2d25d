"""Levenberg and Marquardt's method, for a singular, indefinite or inaccurate Hessian."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Mask
from wilks.errors import ConvergenceError, IdentificationError
from wilks.problem import EqualityConstraint, Point, Problem
from wilks.solvers.tangent import (
    FreeMetric,
    SolverStalledError,
    TangentSpace,
    compute_rounding_decrement,
    restore_feasibility,
)

MIN_DAMPING = 1e-14
"""Of the information's diagonal: enough to step past an unidentified direction."""

INITIAL_DAMPING, RETRY_DAMPING, MAX_DAMPING = 1e-4, 1e-12, 1e30
"""Likewise: at the first step, the least after a rejected step, and where the search stops."""

ACCEPTABLE_DECREMENT, NEGLIGIBLE_DECREMENT = 1e-6, 1e-10
"""Relative decrements: accepted when damped steps stall, and not worth a further step."""


class DampedResult(NamedTuple):
    """Where damped steps ended, and whether the Newton decrement there is negligible."""

    point: Point
    converged: bool
    is_nondifferentiable: bool = False
    """The maximum is at a nondifferentiable point, where the score does not vanish."""


def is_finite(point: Point) -> bool:
    """Whether the criterion and its derivatives could all be computed."""
    with np.errstate(all="ignore"):
        trace = point.curvature.get_core_block().trace()
        return bool(np.isfinite(point.value + point.gradient.sum() + trace))


@np.errstate(all="ignore")
def maximize_damped(
    problem: Problem,
    point: Point,
    constraint: EqualityConstraint | None = None,
    *,
    tolerance: float,
    steps: int,
    nonlinear: Mask | None = None,
) -> DampedResult:
    """Maximize until the Newton decrement is below ``tolerance`` times the criterion's scale.

    The information may be singular or indefinite on the way. With ``nonlinear``, only those
    coefficients are damped, and the others are solved for after every step: Golub and Pereyra's
    variable projection, with Kaufman's Jacobian.
    """
    search = _DampedSearch(problem, constraint, nonlinear)
    point, converged = search.run(point, tolerance, steps)
    return DampedResult(point, True) if converged else search.resolve_stall(point)


@np.errstate(all="ignore")
def find_supremum(
    problem: Problem, start: Point, constraint: EqualityConstraint, precision: float
) -> Point:
    """Maximize under ``constraint`` until a round of steps gains less than ``precision``.

    The supremum exists even if coefficients diverge or become unidentified, so the result's
    information may be singular. Weakly identified coefficients keep their starting values at first.
    """
    diagonal = _get_information_diagonal(start)
    metric = FreeMetric.from_point(start, ridge=1e-2 * diagonal + _compute_min_ridge(diagonal))
    coef = restore_feasibility(start, constraint, start.coef, problem.bounds, metric)
    point, search = problem.evaluate(coef), _DampedSearch(problem, constraint, is_local=True)
    # Short rounds keep some damping, without which rounding error would choose the steps.
    # The tolerance doubles in each round, for searches that converge slowly.
    for count in range(10):
        if not is_finite(point):
            break
        previous_value = point.value
        point, converged = search.run(point, 1e-9, 7)
        if converged or point.value - previous_value < precision * 2**count:
            return point
    raise SolverStalledError(
        f"No maximum was found with {constraint.target.name} = {constraint.value:g}."
    )


def solve_linear_coefficients(
    problem: Problem, point: Point, nonlinear: Mask, steps: int = 25
) -> Point:
    """Maximize over the coefficients outside ``nonlinear``, in which the predictor is linear.

    Under least squares the first step is exact, unless a bound or rounding is in its way.
    """
    for count in range(steps):
        if not is_finite(point):
            break
        ridge = _compute_min_ridge(_get_information_diagonal(point))
        try:
            tangent = TangentSpace.from_point(point, None, problem.bounds, ridge, nonlinear)
        except IdentificationError:
            break
        step = tangent.compute_step()
        if not step @ tangent.score > (1e-4 if count else NEGLIGIBLE_DECREMENT) * point.scale:
            break
        if (improved := _backtrack(problem, tangent, step)) is None:
            break
        point = improved
    return point


@dataclass
class _DampedSearch:
    """The options of `maximize_damped`. ``is_local`` rejects each `_is_nonlocal_step`."""

    problem: Problem
    constraint: EqualityConstraint | None
    nonlinear: Mask | None = None
    is_local: bool = False

    def run(self, point: Point, tolerance: float, steps: int) -> tuple[Point, bool]:
        damping, growth, diagonal = INITIAL_DAMPING, 2.0, _get_information_diagonal(point)
        for _ in range(steps):
            current_diagonal = _get_information_diagonal(point)
            if self._compute_decrement(point) <= tolerance * point.scale:
                return point, True
            # A column's past norm keeps its coefficient from diverging along a plateau.
            diagonal = np.maximum(current_diagonal, diagonal / 2)
            weights = diagonal if self.nonlinear is None else diagonal * self.nonlinear
            while True:
                ridge = damping * weights + _compute_min_ridge(current_diagonal)
                trial, predicted_gain = self._try_step(point, ridge)
                improves = trial is not None and trial.value > point.value
                if trial and improves and not (self.is_local and _is_nonlocal_step(point, trial)):
                    break
                damping, growth = max(damping * growth, RETRY_DAMPING), 2 * growth
                if damping > MAX_DAMPING or predicted_gain < 1e-15 * point.scale:
                    return point, False
            gain_ratio = min(2 * (trial.value - point.value) / predicted_gain, 1.0)
            damping *= max(0.1, 1 - (2 * gain_ratio - 1) ** 3)
            point, growth = trial, 2.0
        return point, False

    def resolve_stall(self, point: Point) -> DampedResult:
        """Classify a point that damped steps cannot improve, and follow any edge that it is on.

        At a kink, as of pmax(x - c, 0), the score is discontinuous. The shortest convex
        combination of the scores on its two sides points along the edge, and is zero at a maximum.
        """
        if self._compute_decrement(point) <= ACCEPTABLE_DECREMENT * point.scale:
            return DampedResult(point, True)
        with suppress(IdentificationError, ConvergenceError):
            for _ in range(30):
                tangent = TangentSpace.from_point(point, self.constraint, self.problem.bounds)
                step = tangent.compute_step()
                across = self.problem.evaluate(tangent.apply_step(1e-5 * step))
                jump = across.score - point.score
                step_change = tangent.solve(jump)
                fraction = np.clip(-(jump @ step) / (jump @ step_change), 0, 1)
                step = step + fraction * step_change
                if step @ (tangent.score + fraction * jump) <= NEGLIGIBLE_DECREMENT * point.scale:
                    return DampedResult(point, True, True)
                if (improved := _backtrack(self.problem, tangent, step)) is None:
                    break
                point = improved
        return DampedResult(point, False)

    def _try_step(self, point: Point, ridge: Array) -> tuple[Point | None, float]:
        """The point that a damped step reaches, if any, and the decrement along that step."""
        try:
            tangent = TangentSpace.from_point(point, self.constraint, self.problem.bounds, ridge)
            step = tangent.compute_step()
            trial = self.problem.evaluate(tangent.apply_step(step))
        except IdentificationError, ConvergenceError:
            return None, np.inf
        if self.nonlinear is not None:
            trial = solve_linear_coefficients(self.problem, trial, self.nonlinear, 4)
        return trial if is_finite(trial) else None, float(step @ tangent.score)

    def _compute_decrement(self, point: Point) -> float:
        ridge = _compute_min_ridge(_get_information_diagonal(point))
        try:
            tangent = TangentSpace.from_point(point, self.constraint, self.problem.bounds, ridge)
        except IdentificationError:
            return np.inf
        return float(tangent.compute_step() @ tangent.score) - compute_rounding_decrement(point)


def _is_nonlocal_step(point: Point, trial: Point) -> bool:
    """Whether a step is far longer in the metric of its end, as beside a pole."""
    squares = (trial.coef - point.coef) ** 2
    before, after = (_get_information_diagonal(end) @ squares for end in (point, trial))
    return bool(after > 16 * before)


def _backtrack(problem: Problem, tangent: TangentSpace, step: Array) -> Point | None:
    for length in 0.25 ** np.arange(10):
        trial = problem.evaluate(tangent.apply_step(length * step))
        if trial.value > tangent.point.value and is_finite(trial):
            return trial
    return None


def _get_information_diagonal(point: Point) -> Array:
    core = np.abs(point.curvature.get_core_block().diagonal()) + point.penalty.diagonal()
    return np.concatenate([core, point.curvature.get_diagonal()[len(core) :]])


def _compute_min_ridge(diagonal: Array) -> Array:
    return np.where(diagonal > 1e-280, MIN_DAMPING * diagonal, 1.0)
