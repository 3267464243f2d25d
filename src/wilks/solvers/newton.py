"""Newton's method with a line search, within bounds and optionally under one constraint."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from wilks.arrays import TINY, Array
from wilks.errors import ConvergenceError, IdentificationError
from wilks.problem import EqualityConstraint, Point, Problem
from wilks.solvers.damped import is_finite, maximize_damped
from wilks.solvers.tangent import (
    SolverStalledError,
    TangentSpace,
    compute_max_step_fraction,
    compute_rounding_decrement,
    restore_feasibility,
)

TOLERANCE = 1e-13
"""Of the Newton decrement over the criterion's scale. The last step is still applied."""

ROUNDING_FACTOR = 1e4
"""A decrement within this factor of the tolerance is accepted when no step improves on it."""

APPROXIMATE_TOLERANCE = 1e-3
"""The relative decrement below which the quadratic expansion is taken to reach the maximum."""

ARMIJO_FRACTION, VALUE_ROUNDING = 1e-4, 1e-11
"""A step must gain this fraction of its decrement, less this fraction of the criterion's scale."""

MAX_ITERATIONS = 200

MAX_SHORT_STEPS = 3
"""Damped steps replace an approximate Hessian after this many steps of length 1/16 or less."""

MAX_STAGNANT_STEPS = 10
"""A constrained fit stops after this many steps with a negligible decrement. Under a nonlinear
constraint it could oscillate along weakly identified directions for hundreds."""


def maximize(
    problem: Problem,
    point: Point,
    constraint: EqualityConstraint | None = None,
    *,
    exact: bool = True,
    reuse_curvature: bool = False,
    is_curvature_current: bool = True,
    approximate: bool = False,
) -> Point:
    """Maximize a problem's penalized criterion from a starting point, within its bounds.

    Parameters
    ----------
    exact : bool
        The curvature is the criterion's Hessian. If not, secant updates make up the difference,
        and damped steps take over where it is singular, indefinite or inaccurate.
    reuse_curvature : bool
        The curvature costs much more than the gradient, so keep it while progress is quick.
    is_curvature_current : bool
        The starting point's curvature was computed at that point.
    approximate : bool
        Stop at the first evaluated point from which the quadratic expansion reaches the maximum.
    """
    if constraint is not None:
        point = _project_start(problem, point, constraint)
        exact = exact and constraint.target.linear
    search = _NewtonSearch(problem, constraint, exact, reuse_curvature, approximate)
    if exact:
        return search.run(point, is_curvature_current, MAX_ITERATIONS)
    try:
        return search.run(point, is_curvature_current, MAX_SHORT_STEPS)
    except (SolverStalledError, IdentificationError) as failure:
        point = problem.evaluate((getattr(failure, "point", None) or point).coef)
        if not is_finite(point):
            raise
    point, _, is_nondifferentiable = maximize_damped(
        problem, point, constraint, tolerance=1e-8, steps=MAX_ITERATIONS // 2
    )
    return point if is_nondifferentiable else search.run(point, True, 4 * MAX_SHORT_STEPS)


@dataclass
class _NewtonSearch:
    """Undamped steps, with the options of `maximize`."""

    problem: Problem
    constraint: EqualityConstraint | None
    exact: bool
    reuse_curvature: bool
    approximate: bool

    @np.errstate(over="ignore", invalid="ignore")
    def run(self, point: Point, is_current: bool, remaining_backtracks: int) -> Point:
        """Iterate to convergence. ``is_current`` is whether the curvature is that of ``point``."""
        history: deque[tuple[Array, Array]] = deque(maxlen=10)
        current, last_decrement, stagnant_steps = self._build_tangent(point), np.inf, 0
        for count in range(MAX_ITERATIONS):
            point, step = current.point, current.compute_step(history)
            decrement, tolerance = float(step @ current.score), TOLERANCE * point.scale
            tolerance += 0.0 if self.exact else compute_rounding_decrement(point)
            is_negligible = decrement <= ROUNDING_FACTOR * tolerance
            stagnant_steps += self.constraint is not None and is_negligible
            if is_current and (end := self._find_end(current, step, decrement, tolerance, count)):
                return end
            if is_current and is_negligible and stagnant_steps > MAX_STAGNANT_STEPS:
                return point
            # Refresh the curvature if progress is slow, or if the next point should be the last.
            is_fast = decrement < min(0.05 * last_decrement, 0.01 * point.scale)
            predicted = decrement * (decrement / last_decrement if count else 1)
            keep_curvature = self.reuse_curvature and is_fast and predicted > tolerance
            reuse = point if self.problem.quadratic or keep_curvature else None
            candidate, halvings = self._search_line(current, step, decrement, reuse)
            # This near the maximum, a very short step gains only rounding error.
            if candidate is None or (halvings >= 8 and is_negligible):
                if history or not is_current:
                    history.clear()
                    current = self._build_tangent(self.problem.evaluate(point.coef))
                    is_current = True
                    continue
                if is_negligible:
                    return point
                raise SolverStalledError("The line search failed before a maximum.", point)
            remaining_backtracks -= halvings >= 4 and not is_negligible
            if not remaining_backtracks:
                reason = "The fit did not converge: the line search accepts only short steps."
                raise SolverStalledError(reason, candidate.point)
            is_current = self.problem.quadratic or not keep_curvature
            _update_history(history, current, candidate, is_exact=self.exact and is_current)
            current, last_decrement = candidate, max(decrement, TINY)
        reason = f"The fit did not converge in {MAX_ITERATIONS} steps."
        raise SolverStalledError(reason, current.point)

    def _build_tangent(self, point: Point) -> TangentSpace:
        return TangentSpace.from_point(point, self.constraint, self.problem.bounds)

    def _find_end(
        self, current: TangentSpace, step: Array, decrement: float, tolerance: float, count: int
    ) -> Point | None:
        """Return the result, if the search has converged after ``count`` steps."""
        point = current.point
        if self.approximate:
            is_close = count and decrement <= APPROXIMATE_TOLERANCE * point.scale
            return point if is_close or decrement <= tolerance else None
        if decrement <= tolerance and (count or not self.problem.quadratic):
            return point.extrapolate(current.apply_step(step) - point.coef)
        return None

    def _search_line(
        self, current: TangentSpace, step: Array, decrement: float, reuse: Point | None
    ) -> tuple[TangentSpace | None, int]:
        """Return the first acceptable point along ``step``, and the number of halvings."""
        point = current.point
        min_value = point.value - VALUE_ROUNDING * point.scale
        # Halving alone would never reach a bound, so one trial lands on it.
        max_step_fraction = compute_max_step_fraction(point.coef, step, current.bounds)
        for halvings in range(40):
            length = 0.5**halvings if halvings < 8 else 0.1 ** (halvings - 5)
            if halvings and max_step_fraction < 1:
                length *= 2 * max_step_fraction
            try:
                trial = self.problem.evaluate(current.apply_step(length * step), reuse)
                improves = trial.value >= min_value + ARMIJO_FRACTION * length * decrement
                if improves or (not halvings and self._is_rounding_error(trial, point, decrement)):
                    return self._build_tangent(trial), halvings
            except IdentificationError, ConvergenceError:
                if halvings > 12:
                    break
        return None, halvings

    def _is_rounding_error(self, trial: Point, point: Point, decrement: float) -> bool:
        """Whether a small decrease of the criterion is rounding, as a much smaller score shows.

        Residuals far smaller than the response leave the criterion fewer digits than the score.
        """
        if not max(decrement, point.value - trial.value) < 1e-6 * point.scale:
            return False
        candidate = self._build_tangent(trial)
        return bool(candidate.compute_step() @ candidate.score < decrement / 4)


def _update_history(
    history: deque[tuple[Array, Array]], old: TangentSpace, new: TangentSpace, *, is_exact: bool
) -> None:
    """Record a step for the secant update, or clear the steps that no longer apply."""
    move, change = new.point.coef - old.point.coef, old.score - new.score
    if is_exact or not new.has_same_active_set(old):
        history.clear()
    elif move @ change > 1e-3 * abs(move @ old.score) > 0:
        history.append((move, change))


def _project_start(problem: Problem, point: Point, constraint: EqualityConstraint) -> Point:
    """The point on the constraint that the expansion about ``point`` predicts to be best."""
    coef = restore_feasibility(point, constraint, point.coef, problem.bounds)
    feasible = problem.evaluate(coef, point if problem.quadratic else None)
    if not np.isfinite(feasible.value):
        raise SolverStalledError(
            f"The model cannot be evaluated at {constraint.target.name} = {constraint.value:g}."
        )
    return feasible
