"""The interval of a function of one parameter, as the image of that parameter's interval."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.optimize import brentq

from wilks.arrays import TINY, Array
from wilks.errors import OptionError
from wilks.inference.interval import Interval
from wilks.problem import Target

MAX_CROSSINGS = 8
"""A periodic function has many; those nearest the estimate decide."""

DIFFERENCE_STEP = 1e-4
"""The step of the delta method's central difference, in standard errors."""

MIN_POLE_RATIO = 1e3
"""A sign change is a pole if the function there is this many times its values at the bracket."""


@dataclass(frozen=True, kw_only=True)
class TransformedInterval(Interval):
    inner: Interval
    function: Callable[[Array], Array]

    @classmethod
    @np.errstate(all="ignore")
    def from_inner(cls, target: Target, inner: Interval) -> TransformedInterval:
        assert target.inner is not None
        function = target.inner[1]
        step = DIFFERENCE_STEP * inner.std_error
        below, above = function(inner.estimate + np.array([-step, step]))
        value = float(function(np.array(inner.estimate)))
        if not np.isfinite(value):
            raise OptionError(f"'{target.name}' is not finite at the estimate. Change it.")
        std_error = float(abs(above - below) / (2 * DIFFERENCE_STEP))
        interval = cls(target, value, std_error, inner.df, inner=inner, function=function)
        interval = replace(interval, design_df=inner.design_df, notice=inner.notice)
        if target.linear or interval.find_preimages(0.0)[0]:
            return interval
        # A function such as exp is never 0, so it is tested against its value at no effect.
        return replace(interval, null=float(function(np.array(0.0))))

    def search_limits(self, alpha: float) -> tuple[float, float]:
        low, high = np.clip(self.inner.compute_limits(alpha), -1e300, 1e300)
        middle = self.inner.estimate
        # Dense near the estimate, so that an infinite limit does not hide a turn.
        fractions = np.r_[np.geomspace(1e-305, 1e-2, 300), np.linspace(1e-2, 1, 400)[1:]]
        below, above = (middle - low) * fractions[::-1], (high - middle) * fractions
        grid = np.r_[middle - below, middle + above]
        values = self.function(grid)
        values = np.where(np.abs(values) > 1e250, np.copysign(np.inf, values), values)
        known = values[~np.isnan(values)]
        with np.errstate(invalid="ignore"):
            changes = np.diff(known)
        rises, falls = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
        if not known.size or (min(rises, falls) == 1 and known.min() < 0 < known.max()):
            return -np.inf, np.inf  # a pole, as of 1/x at zero
        minimum, maximum = float(known.min()), float(known.max())
        # Where the function stops being defined, as log does at zero, that limit is infinite.
        undefined = np.isnan(values[[0, -1]])[:: 1 if rises >= falls else -1]
        return -np.inf if undefined[0] else minimum, np.inf if undefined[1] else maximum

    def compute_root(self, null: float) -> float:
        """The least over the preimages and the poles, since the limits are the image's hull."""
        preimages, poles = self.find_preimages(null)
        if preimages or poles:
            return self._find_min_root(preimages + poles)
        with np.errstate(all="ignore"):
            values = self.function(self._grid)
            steps = np.diff(values[np.isfinite(values)])
        # A monotone function that does not cross a value, as exp with -1, cannot equal it.
        is_monotone = (steps >= 0).all() or (steps <= 0).all()
        return np.inf if is_monotone and null not in values else np.nan

    def compute_p_value(self, null: float | None = None) -> float:
        if null is None and not np.isfinite(self.null):
            return self.inner.compute_p_value()
        return super().compute_p_value(null)

    @cached_property
    def _grid(self) -> Array:
        scale = self.inner.std_error if self.inner.std_error > 0 else 1.0
        return self.inner.estimate + scale * np.sinh(np.linspace(-30, 30, 1200))

    def _find_min_root(self, values: list[float]) -> float:
        """Only the nearest on each side of the estimate can be the least."""
        below = sorted(value for value in values if value < self.inner.estimate)
        above = sorted(value for value in values if value >= self.inner.estimate)
        roots = map(self.inner.compute_root, below[-1:] + above[:1])
        return float(np.fmin.reduce([np.nan, *roots]))

    @np.errstate(all="ignore")
    def find_preimages(self, null: float) -> tuple[list[float], list[float]]:
        """The parameter's values at which the function equals ``null``, and its poles."""

        def compute_excess(value: Array) -> Array:
            return self.function(value) - null

        grid = self._grid
        signs = np.sign(compute_excess(grid))
        # A function such as x^2 touches a value at zero without crossing it.
        preimages = [0.0] * bool(compute_excess(np.array(0.0)) == 0)
        poles: list[float] = []
        crossings = np.flatnonzero(signs[1:] * signs[:-1] < 0)
        for i in sorted(crossings, key=lambda i: abs(i - 599))[:MAX_CROSSINGS]:
            # The sign also changes across a pole or a gap, and there brentq can meet NaN.
            with suppress(ValueError):
                tolerance = 2e-11 * (grid[600] - grid[599]) + TINY
                value = brentq(compute_excess, grid[i], grid[i + 1], xtol=tolerance, disp=False)
                scale = np.abs(compute_excess(grid[i : i + 2])).max()
                is_pole = abs(compute_excess(value)) > MIN_POLE_RATIO * scale
                (poles if is_pole else preimages).append(float(value))
        return preimages, poles
