"""The constrained fits of a profile, each continued from one that is known."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wilks.errors import ConvergenceError, IdentificationError
from wilks.problem import EqualityConstraint, Point, Problem, Target
from wilks.solvers.damped import find_supremum

FIT_ERRORS = ConvergenceError, IdentificationError

MIN_STEP_FRACTION = 1 / 16
"""The shortest stage, as a fraction of one standard error plus the distance from the maximizer."""

MAX_STAGES = 200
"""The most steps by which one value is approached."""

MAX_PREDICTION_ERROR = 4
"""How far a fit may lie from its prediction, in lengths of the stage or in standard errors."""

MAX_DECREASE_RATIO = 2
"""How far the criterion may fall in a stage, as a multiple of the predicted decrease."""

DECISIVE_ROOT = 6
"""Once the root has reached this many standard errors, all beyond is rejected in one step."""

MAX_SUPREMUM_DISTANCE = 20
"""In standard errors. Beyond it, rounding error ends a ridge, and also stops damped steps."""

SUPREMUM_TOLERANCE = 1e-4
"""The error allowed in a supremum of the criterion, relative to the variance factor."""


class ConstrainedFit(NamedTuple):
    """A constrained fit, and the last one on the way there whose information can be inverted."""

    point: Point
    regular: Point


class Continuation:
    """The fits with a target held at any value. ``scale`` is a rough standard error.

    A ``nonlinear`` problem or target can have several maxima under the constraint, and a long
    step may land on a poor one, as beyond a pole. So a step is cut until its fit lies where the
    last one predicted. Where none does, the ridge has ended or the nuisance has diverged,
    and damped steps find the value that the criterion tends to.
    """

    def __init__(
        self, problem: Problem, point: Point, target: Target, scale: float, *, nonlinear: bool
    ) -> None:
        self.problem, self.target, self.scale = problem, target, scale
        self.nonlinear = (nonlinear or not target.linear) and not problem.kinked
        self.origin = target.evaluate(point.coef)[0]
        self._error = scale * np.sqrt(self.compute_information(point))
        self._min_objective = point.value - (DECISIVE_ROOT * self._error) ** 2 / 2
        self._fits = {self.origin: ConstrainedFit(point, point)}

    def solve_at(self, value: float) -> ConstrainedFit:
        known = self._find_nearest_value(value)
        length = DECISIVE_ROOT / 2 * self.scale + 2 * abs(known - self.origin)
        step = np.copysign(length, value - known)
        for _ in range(MAX_STAGES * self.nonlinear):
            start = self._fits[known]
            trial = value if abs(value - known) < 1.25 * abs(step) else known + step
            # Far from zero, a step can be lost in rounding.
            if not start.point.value > self._min_objective or trial == known != value:
                break
            is_regular = start.point is start.regular
            fit = self._try_continuation(start.point, trial) if is_regular else None
            fraction = MIN_STEP_FRACTION if is_regular else 1
            min_step = fraction * (self.scale + abs(known - self.origin))
            if fit is None and abs(trial - known) > min_step:
                step = (trial - known) / 2
                continue
            self._fits[trial] = fit or self._fit_supremum(start, trial)
            if trial == value:
                return self._fits[trial]
            known, step = trial, 1.5 * (trial - known)
        return self._solve_in_stages(value, 2)

    def find_lowest_value(self, maximizer: float, value: float) -> float:
        """Where the criterion was least, among the known fits from the maximum to a known value."""
        between = (k for k in self._fits if k == value or (maximizer - k) * (value - k) < 0)
        return min(between, key=self.get_objective_value, default=value)

    def compute_information(self, point: Point) -> float:
        gradient = self.target.evaluate(point.coef)[1]
        return 1 / float(gradient @ point.inverse.solve(gradient))

    def clear_cache(self, maximizer: float) -> None:
        """Drop all fits but the one nearest the maximum; each holds matrices."""
        self.origin = min(self._fits, key=lambda known_value: abs(known_value - maximizer))
        self._fits = {self.origin: self._fits[self.origin]}

    def discard_beyond(self, value: float, sign: int) -> None:
        self._fits = {k: fit for k, fit in self._fits.items() if sign * (k - value) <= 0}

    def get_objective_value(self, value: float) -> float:
        """The criterion of the known fit that a step to this value would start from."""
        return self._fits[self._find_nearest_value(value)].point.value

    def _find_nearest_value(self, value: float) -> float:
        """A curved ridge is followed outwards only: it may fork, and lead back another way."""
        low, high = sorted((value, self.origin))
        usable = (known for known in self._fits if not self.nonlinear or low <= known <= high)
        return min(usable, key=lambda known: abs(known - value))

    def _solve_in_stages(self, value: float, splits: int) -> ConstrainedFit:
        nearest = self._find_nearest_value(value)
        constraint = EqualityConstraint(self.target, value)
        try:
            point = self.problem.solve(self._fits[nearest].point, constraint)
        except FIT_ERRORS:
            if not splits:
                raise
            self._solve_in_stages((nearest + value) / 2, splits - 1)
            return self._solve_in_stages(value, 0)
        self._fits[value] = ConstrainedFit(point, point)
        return self._fits[value]

    def _try_continuation(self, start: Point, value: float) -> ConstrainedFit | None:
        """The fit, unless it fails or departs from the quadratic expansion about the start."""
        with suppress(*FIT_ERRORS), np.errstate(all="ignore"):
            point = self.problem.solve(start, EqualityConstraint(self.target, value))
            start_value, gradient = self.target.evaluate(start.coef)
            direction = start.inverse.solve(gradient)
            step = direction * ((value - start_value) / (direction @ gradient))
            length = float(start.information.dot(step) @ step)
            predicted_decrease = max(length / 2 - start.score @ step, self._error**2 / 4)
            error, size = point.coef - start.coef - step, max(length, self._error**2)
            is_near_prediction = all(
                end.information.dot(error) @ error <= MAX_PREDICTION_ERROR**2 * size
                for end in (start, point)
            )
            decrease = start.value - point.value
            if is_near_prediction and decrease <= MAX_DECREASE_RATIO * predicted_decrease:
                return ConstrainedFit(point, point) if point.inverse else None
        return None

    def _fit_supremum(self, start: ConstrainedFit, value: float) -> ConstrainedFit:
        if abs(value - self.origin) > MAX_SUPREMUM_DISTANCE * self.scale:
            raise ConvergenceError(f"The fit with {self.target.name} = {value:g} did not converge.")
        constraint = EqualityConstraint(self.target, value)
        precision = SUPREMUM_TOLERANCE * self._error**2
        supremum = find_supremum(self.problem, start.point, constraint, precision)
        return ConstrainedFit(supremum, start.regular)
