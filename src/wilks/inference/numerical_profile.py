"""A profile found by constrained fits, for where no expansion is accurate."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError
from wilks.inference.continuation import FIT_ERRORS, Continuation
from wilks.inference.expansion import sum_optimism
from wilks.inference.leverage import is_costly
from wilks.parallel.partitioned_array import map_rows
from wilks.problem import Point, Problem, Target, Units

DIFFERENCE_STEP = 0.04
"""The spacing of the differences that give M′ and M″, in standard errors."""

DECISIVE_DISTANCE = 12
"""On large data, the root beyond twice this many standard errors is bounded by the one here."""

MAX_DISTANCE_RATIO = 1e4
"""A limit that is not reached within this many times its expected distance is infinite."""

ROOT_TOLERANCE = 3e-4
"""The relative error of the root at which a limit is accepted, after one more secant step."""

MAX_NEWTON_STEPS, MAX_SECANT_STEPS = 60, 80
"""In the search for the maximum, and in that for a limit."""


class ProfilePoint(NamedTuple):
    """M(θ), the last regular fit on the way to θ, and each unit's M_i(θ) if asked for."""

    objective_value: float
    point: Point
    contributions: Array | None = None


class ProfileMaximum(NamedTuple):
    """The maximum θ̃ of a profile, with c = −M″ and each unit's M_i′ there."""

    estimate: float
    curvature: float
    slopes: Array
    point: Point


def _compute_differences(values: list[Any], spacing: float) -> tuple[Any, Any]:
    """Return the slope and the negated second derivative from three evenly spaced ``values``."""
    below, centre, above = values
    return (above - below) / (2 * spacing), (2 * centre - below - above) / spacing**2


@dataclass
class _LimitSearch:
    """The bracket on the distance from the maximum at which the profile's root is ``root``."""

    root: float
    radius: float  # that distance if the profile were a parabola
    max_distance: float  # to the target's bound
    nonlinear: bool
    inside: float = 0.0
    inside_root: float = 0.0
    outside: float = np.inf
    failure: float = np.inf  # where a fit last failed
    expected: float = 0.0  # the last secant estimate
    last: tuple[float, float] = (0.0, 0.0)  # the last distance and its root

    def update_bracket(self, distance: float, root: float) -> float:
        """Record the ``root`` at ``distance``, and return the secant estimate."""
        if root < self.root:
            self.inside, self.inside_root = distance, root
        else:
            self.outside = distance
        rate = (root - self.last[1]) / (distance - self.last[0]) if distance != self.last[0] else 0
        return distance + (self.root - root) / rate if rate > 0 else np.inf

    def is_converged(self, root: float, guess: float, approximate: bool) -> bool:
        # The last step errs by its length times the profile's departure from a parabola.
        tolerance = approximate * 2e-3 / max(abs(guess / self.radius - 1), 0.07)
        is_close = abs(root - self.root) < max(tolerance, ROOT_TOLERANCE) * self.root
        return is_close and self.inside <= guess <= self.outside

    def has_levelled_off(self, distance: float, root: float) -> bool:
        """Whether a distant root rises too slowly in log θ to reach the critical value."""
        last, last_root = self.last
        if not (self.nonlinear and np.isinf(self.outside) and 10 * self.radius < last < distance):
            return False
        slope = (root - last_root) / np.log(distance / last)
        return bool(root + slope * np.log(MAX_DISTANCE_RATIO * self.radius / distance) < self.root)

    def has_jump(self) -> bool:
        is_narrow = self.outside - self.inside < 0.02 * self.inside
        return is_narrow and self.inside_root < 0.9 * self.root

    def is_exhausted(self) -> bool:
        inside, limit = self.inside, min(self.outside, self.failure)
        # Fits that fail are slow, so stop once the crossing seems to lie well beyond them.
        if np.isinf(self.outside) and self.failure < min(2 * inside, self.expected / 1.5):
            return True
        if inside >= self.max_distance or inside > MAX_DISTANCE_RATIO * self.radius:
            return True
        tolerance = 1e-2 if limit != self.outside else 1e-3 if self.nonlinear else 1e-6
        return limit - inside < tolerance * max(inside, 1e-3 * self.radius)

    def choose_distance(self, guess: float) -> float:
        """Return ``guess`` if it is within the bracket, and otherwise the midpoint."""
        guess, limit = min(guess, self.max_distance), min(self.outside, self.failure)
        midpoint = min((self.inside + limit) / 2, self.max_distance)
        return guess if self.inside < guess < limit else midpoint


class NumericalProfile:
    """The profile of one target; less ``adjusted`` times half of each unit's optimism.

    ``scale`` is a rough standard error, ``asymmetry`` a guess as in `CubicProfile`, and
    ``nonlinear`` is as in `Continuation`. Call `maximize` first unless ``point`` is the maximum.
    """

    def __init__(
        self,
        problem: Problem,
        point: Point,
        target: Target,
        scale: float,
        asymmetry: float = 0.0,
        *,
        adjusted: float,
        nonlinear: bool,
    ) -> None:
        self.problem, self.target, self.scale, self.adjusted = problem, target, scale, adjusted
        self.maximizer = target.evaluate(point.coef)[0]
        self.max_value, self.asymmetry = point.value, asymmetry
        self.fits = Continuation(problem, point, target, scale, nonlinear=nonlinear)
        self.curvature = self.fits.compute_information(point)
        self._use_approximation = adjusted > 0 and is_costly(problem, point)
        self._roots: dict[float, float] = {}

    def evaluate(self, value: float, *, contributions: bool = False) -> ProfilePoint:
        """Where the nuisance has diverged, the optimism is that of the last regular fit."""
        fit, point = self.fits.solve_at(value)
        if contributions and fit is not point:
            raise ConvergenceError(f"The profile of {self.target.name} has a nonsmooth maximum.")
        if not self.adjusted and not contributions:
            return ProfilePoint(fit.value, point)
        if self.adjusted and contributions and self._is_stale(point):
            point = self.problem.evaluate(point.coef)
        gradient = self.target.evaluate(point.coef)[1]
        if not contributions:
            total = self.adjusted * sum_optimism(self.problem, point, gradient)
            return ProfilePoint(fit.value - total / 2, point)
        direction = point.inverse.solve(gradient)
        direction = direction / np.sqrt(direction @ gradient)

        def compute_unit_values(units: Units) -> tuple[Array, Array]:
            if not self.adjusted:
                return units.criterion, np.zeros(1)
            optimism = self.adjusted * units.compute_optimism(point.inverse, direction)
            return units.criterion - optimism / 2, np.array([units.compute_total(optimism)])

        unit_results = self.problem.unit_values(compute_unit_values, point)
        total = float(map_rows(itemgetter(1), unit_results).sum()) if self.adjusted else 0.0
        return ProfilePoint(point.value - total / 2, point, map_rows(itemgetter(0), unit_results))

    def maximize(self, guess: float, step_tolerance: float = 0.0) -> ProfileMaximum:
        """Find the maximum by Newton's method on differences, kept within a bracket.

        A last step as long as ``step_tolerance`` is accepted without a further fit.
        """
        spacing, max_step = DIFFERENCE_STEP * self.scale, self.scale
        low, high = self.target.bounds
        spacing = min(spacing, (high - low) / 4)
        low, high = low + spacing, high - spacing
        value, step_tolerance = min(max(guess, low), high), max(step_tolerance, spacing / 16)
        for _ in range(MAX_NEWTON_STEPS):
            stencil = [self.evaluate(value + s * spacing, contributions=True) for s in (-1, 0, 1)]
            values = [point.objective_value for point in stencil]
            slope, curvature = _compute_differences(values, spacing)
            low, high = (value, high) if slope > 0 else (low, value)
            step = slope / curvature if curvature > 0 else np.copysign(np.inf, slope)
            if abs(step) < step_tolerance or high - low < spacing / 16:
                break
            if abs(step) > max_step:
                step, max_step = np.copysign(max_step, step), 2 * max_step
            value = value + step if low < value + step < high else (low + high) / 2
        else:
            raise ConvergenceError(f"The profile of {self.target.name} has no maximum.")
        slopes, curvatures = _compute_differences([p.contributions for p in stencil], spacing)
        # Differences across a kink, as of a broken stick, measure the kink and not the variance.
        unadjusted = _compute_differences([p.point.value for p in stencil], spacing)[1]
        centre = stencil[1].point
        is_smooth = max(unadjusted / 3, curvature / 30) < self.fits.compute_information(centre)
        if abs(step) < step_tolerance and is_smooth:
            slopes -= step * curvatures
            self.maximizer, self.max_value = value + step, values[1] + slope * step / 2
        else:
            # The maximum is on a bound, or on a kink where some leverage reaches its cap.
            active_bounds = [b for b in self.target.bounds if abs(b - value) < 1.5 * spacing]
            self.maximizer = active_bounds[0] if active_bounds else value
            self.max_value = max(values)
            curvature = curvature if active_bounds and curvature > 0 else self.curvature
        self.curvature = curvature
        self.fits.clear_cache(self.maximizer)
        return ProfileMaximum(self.maximizer, curvature, slopes, centre)

    def compute_root(self, value: float) -> float:
        """Where no fit is possible, the largest root on the way there; that never overstates."""
        low, high = self.target.bounds
        value = min(max(value, low), high)
        offset = value - self.maximizer
        ratio = abs(offset) / (DECISIVE_DISTANCE * self.scale)
        if self._use_approximation and ratio > 2 and not self.fits.nonlinear:
            # Fits so far out take many passes. A concave profile falls at least linearly.
            return self.compute_root(self.maximizer + offset / ratio) * ratio**0.5
        for fraction in (1, 0.9, 0.5, 0.1):
            root = self._compute_running_max_root(self.maximizer + fraction * offset)
            if root is not None:
                self.fits.clear_cache(self.maximizer)
                return root
        return np.nan

    def find_limit(self, sign: int, root: float) -> float:
        limit = self._find_crossing(sign, root)
        self.fits.clear_cache(self.maximizer)
        # A term can degenerate at zero, a barrier so narrow that a step passes it.
        is_blocked = sign * self.maximizer < 0 < sign * limit and self.compute_root(0.0) > root
        return 0.0 if is_blocked else limit

    def _find_crossing(self, sign: int, root: float) -> float:
        """Take secant steps on the root, which is nearly linear in θ, within a bracket."""
        bound, nonlinear = self.target.bounds[sign > 0], self.fits.nonlinear
        max_distance, radius = abs(bound - self.maximizer), root / np.sqrt(self.curvature)
        search = _LimitSearch(root, radius, max_distance, nonlinear)
        remaining_retries = 3 * nonlinear
        skew = np.clip(sign * self.asymmetry * radius / 2, -0.2, 0.2)
        distance = min(radius * (1 + skew), max_distance)
        for _ in range(MAX_SECANT_STEPS):
            trial_root = self._compute_running_max_root(self.maximizer + sign * distance)
            guess = np.inf
            if trial_root is None:
                search.failure = distance
            else:
                guess = search.update_bracket(distance, trial_root)
                if search.is_converged(trial_root, guess, self._use_approximation):
                    return self.maximizer + sign * guess
                if search.has_levelled_off(distance, trial_root):
                    break
                search.last, search.expected = (distance, trial_root), guess
            if remaining_retries and search.has_jump():
                # A long step may have landed on a lower ridge. Try a short one.
                self._discard_beyond(self.maximizer + sign * search.inside, sign)
                distance, search.outside = search.outside, np.inf
                remaining_retries -= 1
            elif search.is_exhausted():
                break
            else:
                distance = search.choose_distance(min(guess, 3 * distance))
        return self.maximizer + sign * search.outside if np.isfinite(search.outside) else bound

    def _discard_beyond(self, value: float, sign: int) -> None:
        self.fits.discard_beyond(value, sign)
        self._roots = {v: root for v, root in self._roots.items() if sign * (v - value) <= 0}

    def _is_stale(self, point: Point) -> bool:
        """Whether the solver's last step would show in second differences of the optimism."""
        if point.expansion_coef is None:
            return False
        move = point.coef - point.expansion_coef
        length = np.sqrt(abs(point.curvature.dot(move) @ move) / self.curvature)
        return bool(length > 1e-3 * DIFFERENCE_STEP**2 * self.scale)

    def _compute_running_max_root(self, value: float) -> float | None:
        """Return the largest known root from the maximum to ``value``, so no step hides a dip."""
        if self._compute_pointwise_root(value) is None:
            return None
        low, high = sorted((self.maximizer, value))
        if self.fits.nonlinear:
            self._compute_pointwise_root(self.fits.find_lowest_value(self.maximizer, value))
        return max(root for known_value, root in self._roots.items() if low <= known_value <= high)

    def _compute_pointwise_root(self, value: float) -> float | None:
        if value not in self._roots:
            try:
                with np.errstate(all="ignore"):
                    drop = self.max_value - self.evaluate(value).objective_value
            except FIT_ERRORS:
                return None
            if not np.isfinite(drop):
                return None  # Diverging parameters have overflowed.
            if self.fits.nonlinear and self.adjusted:
                # The optimism is erratic where the information is nearly singular. It may steepen
                # the profile, but not make it steep where the criterion is flat.
                get_value, offset = self.fits.get_objective_value, value - self.maximizer
                unadjusted_drop = get_value(self.fits.origin) - get_value(value)
                drop = min(drop, max(unadjusted_drop, 0) + self.curvature * offset**2)
            self._roots[value] = float(np.sqrt(2 * max(0, drop)))
        return self._roots[value]
