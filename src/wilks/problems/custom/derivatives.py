"""Derivatives of the user's function on each row: the interface, differences, and jumps.

A derivative is taken along a step, which is a vector in coefficient space. Its length is the
spacing of a finite difference, and for exact derivatives only a scale.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from wilks.arrays import TINY, Array
from wilks.problems.custom.parameters import ParameterLayout

type RowFunction = Callable[[Array], Array]

ONE_SIDED_STEP_FRACTION = 0.05
"""The fraction of a step at which one-sided second differences are as good as central ones."""

MIN_RELATIVE_JUMP = 0.05
"""A deviation from a line below this fraction of the mean absolute value is not a jump."""


class Differentiator(Protocol):
    @property
    def step_factor(self) -> float:
        """As in `CustomFunction`."""

    def differentiate(
        self, coef: Array, steps: Array, centre: Array | None = None
    ) -> Iterator[Array]:
        """The derivative along each step. Given the values at ``coef``, it may be one-sided."""

    def differentiate_twice(self, coef: Array, steps: Array, precise: bool) -> Iterator[Array]:
        """For each step j, the mixed derivatives with steps 0 to j."""

    def differentiate_totals(
        self, coef: Array, steps: Array, weight: Array, centre: Array
    ) -> Array:
        """The weighted sums over rows of `differentiate`, in columns, as cheaply as can be."""


@dataclass(frozen=True)
class FiniteDifferences:
    """Finite differences that never leave the parameters' bounds."""

    function: RowFunction
    parameters: ParameterLayout
    step_factor: float = 1.0

    def differentiate(
        self, coef: Array, steps: Array, centre: Array | None = None
    ) -> Iterator[Array]:
        if self.step_factor == 1:
            return self._take_differences(coef, steps, centre)
        changes = self._take_differences(coef, self.step_factor * steps, None)
        return (change / self.step_factor for change in changes)

    def _take_differences(self, coef: Array, steps: Array, centre: Array | None) -> Iterator[Array]:
        for step in steps:
            bounded = self.parameters.bounded
            if bounded and (shift := self.compute_inward_shift(coef, np.abs(step))).any():
                near, far = (self._take_difference(coef + k * shift, step) for k in (1, 2))
                yield 2 * near - far
            elif centre is None:
                yield self._take_difference(coef, step)
            else:
                yield self.function(coef + step) - centre

    def differentiate_twice(self, coef: Array, steps: Array, precise: bool) -> Iterator[Array]:
        shrink, signs = (0.2, (1, -1)) if precise else (ONE_SIDED_STEP_FRACTION, (1,))
        if self.step_factor > 1:
            # Profiles difference these again, so rounding costs more than truncation.
            precise, shrink, signs = True, 0.6 * self.step_factor, (1, -1)
        coef = coef + self.compute_inward_shift(coef, 2 * shrink * np.abs(steps).max(axis=0))
        centre = self.function(coef)
        sides = [(s, np.array([self.function(coef + step) for step in s]) - centre)
                 for s in (sign * shrink * steps for sign in signs)]  # fmt: skip
        for j in range(len(steps)):
            total, crossed = np.zeros((j + 1, len(centre))), j if precise else j + 1
            for moves, changes in sides:
                for k in range(crossed):
                    total[k] += self.function(coef + moves[j] + moves[k])
                total[:crossed] -= changes[:crossed]
                total[:crossed] -= changes[j] + centre
                # The two sides of a step already hold its own second difference.
                total[crossed:] += 2 * changes[j]
            yield total / (len(signs) * shrink**2)

    def differentiate_totals(
        self, coef: Array, steps: Array, weight: Array, centre: Array
    ) -> Array:
        summed = replace(self, function=lambda at: self.function(at) @ weight)
        return np.array(list(summed.differentiate(coef, steps, centre @ weight))).T

    def _take_difference(self, coef: Array, step: Array) -> Array:
        return (self.function(coef + step) - self.function(coef - step)) / 2

    def compute_inward_shift(self, coef: Array, radius: Array) -> Array:
        """The least shift after which ``radius`` on either side stays strictly inside."""
        low, high = self.parameters.low + 1.01 * radius, self.parameters.high - 1.01 * radius
        return np.clip(coef, low, high) - coef


def find_step_size(
    measure: Callable[[float], float], step: float, target: float, tolerance_factor: float
) -> tuple[float, float]:
    """A step whose measure is within a factor ``tolerance_factor`` of ``target``, and that measure.

    The measure grows about in proportion to the step, and is NaN where that is far too long.
    If no step fits, the result is the shortest that is too long, or else the first.
    """
    first, lower, upper = step, 0.0, np.inf
    best = step, 0.0
    for _ in range(40):
        size = measure(step)
        if target / tolerance_factor <= size <= target * tolerance_factor:
            return step, size
        lower, upper = (step, upper) if size < target else (lower, step)
        if size > target or (size > 0 and not best[1]):
            best = step, size
        if upper < 1.5 * lower or step > 1e40 * first:
            break
        step *= 1e-3 if np.isnan(size) else np.clip(target / (size + TINY), 1e-4, 1e4)
        if not lower < step < upper:
            step = float(np.sqrt(lower * upper))
    return best


def round_steps(coef: Array, steps: Array) -> Array:
    """The steps as they are after being added to ``coef`` and rounded."""
    return (coef + steps) - coef


def has_jump(
    function: RowFunction, coef: Array, radius: Array, layout: ParameterLayout, bisections: int = 15
) -> bool:
    """Whether some row's value jumps within ``radius`` of ``coef``.

    Bisection follows the value that is furthest from a straight line. The gap to the line
    vanishes with the interval if the function is continuous, and stays if it jumps.
    """
    # Asymmetric, so that no midpoint falls on a jump at the centre.
    endpoints = np.clip([coef - 0.9 * radius, coef + radius], layout.low, layout.high)
    endpoints += np.outer([1e-3, -1e-3], endpoints[1] - endpoints[0])
    values = [np.atleast_2d(function(end)) for end in endpoints]
    with np.errstate(all="ignore"):
        size = sum(np.abs(side).mean(axis=1) for side in values) / 2 + TINY
        for _ in range(bisections):
            middle = endpoints.mean(axis=0)
            middle_values = np.atleast_2d(function(middle))
            deviation = values[0] + values[1]
            deviation -= middle_values
            deviation -= middle_values
            deviation = np.abs(deviation, out=deviation)
            largest = deviation.max(axis=1) / size
            if not largest.max() > MIN_RELATIVE_JUMP:
                return False
            worst = largest.argmax(), deviation[largest.argmax()].argmax()
            changes = [abs(side[worst] - middle_values[worst]) for side in values]
            smoother_side = int(np.argmin(changes))
            endpoints[smoother_side], values[smoother_side] = middle, middle_values
    return True
