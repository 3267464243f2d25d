"""A criterion's profile from a few exact fits, each of which takes up to p²/2 calls."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError
from wilks.linalg.matrices import Factorization
from wilks.problem import (
    DirectionalStatistics,
    EqualityConstraint,
    Point,
    Target,
    Units,
    UnitVectors,
)
from wilks.problems.custom.base import PointWithUnits
from wilks.problems.custom.higher_order import compute_std_errors

KNOTS = np.array([-5.0, -2.5, 0, 2.5, 5])
"""Where an `InterpolatedProfile` has exact fits, in standard errors from the maximizer."""


@dataclass(frozen=True)
class InterpolatedProfile:
    """What the fits along one target's profile have at `KNOTS`, with polynomials between them."""

    values: Array
    coefs: Array
    gradients: Array
    curvatures: Array
    optimisms: Array

    @classmethod
    def from_maximum(
        cls,
        maximum: PointWithUnits,
        target: Target,
        solve: Callable[[Point, EqualityConstraint], PointWithUnits],
    ) -> InterpolatedProfile | None:
        """None if the profile is cut short, or is too curved for a polynomial."""
        centre, gradient = target.evaluate(maximum.coef)
        direction = maximum.inverse.solve(gradient)
        std_error = compute_std_errors(maximum, direction)
        values = centre + KNOTS * std_error
        if not target.bounds[0] < values[0] < values[-1] < target.bounds[1]:
            return None

        def summarize_knot(point: PointWithUnits) -> tuple[Array, ...]:
            solved = point.inverse.solve(gradient)
            solved /= np.sqrt(solved @ gradient)
            optimism = point.get_units().compute_optimism(point.inverse, solved)
            return point.coef, point.gradient, point.curvature.get_core_block(), optimism

        knots = {2: summarize_knot(maximum)}
        try:
            for side in ([1, 0], [3, 4]):
                point = maximum
                for j in side:
                    point = solve(point, EqualityConstraint(target, values[j]))
                    knots[j] = summarize_knot(point)
        except ConvergenceError, IdentificationError:
            return None
        path = cls(values, *map(np.array, zip(*map(knots.get, sorted(knots)), strict=True)))
        kappa = float(std_error**2 / (direction @ gradient))
        return path if path.is_smooth(maximum, kappa) else None

    def compute_weights(self, value: float) -> Array:
        """The Lagrange weights of the knots at the target's ``value``."""
        powers = np.vander(np.append(KNOTS, np.interp(value, self.values, KNOTS)), len(KNOTS))
        return np.linalg.solve(powers[:-1].T, powers[-1])

    def is_smooth(self, maximum: PointWithUnits, kappa: float) -> bool:
        """The polynomials err by about a fortieth of the last difference that the knots give."""
        coef, curvature, optimism = (
            np.diff(part, n=len(KNOTS) - 1, axis=0)[0]
            for part in (self.coefs, self.curvatures, self.optimisms)
        )
        count = 1.0 if (counts := maximum.get_units().count) is None else counts
        return bool(
            maximum.curvature.with_penalty(maximum.penalty).dot(coef) @ coef < kappa
            and abs(np.sum(optimism * count)) < kappa
            and np.linalg.norm(curvature) < 0.1 * np.linalg.norm(maximum.curvature.get_core_block())
        )


class InterpolatedUnits(Units):
    """Units on an `InterpolatedProfile`. Only what a profile does not need costs a Hessian."""

    def __init__(
        self,
        values: Array,
        optimism: Array,
        count: Array | None,
        expand: Callable[[], PointWithUnits],
    ) -> None:
        self._values, self._optimism, self.count, self._expand = values, optimism, count, expand

    @property
    def criterion(self) -> Array:
        return self._values

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        """With the path's own target constrained."""
        return self._optimism

    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectors:
        return self._exact_units.compute_scores(inverse, power)

    def apply_information(self, direction: Array) -> UnitVectors:
        return self._exact_units.apply_information(direction)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        units = self._exact_units
        return units.compute_directional_stats(directions, inverse, higher_order=higher_order)

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        return self._exact_units.compute_full_leverage_information(directions, inverse)

    @cached_property
    def _exact_units(self) -> Units:
        return self._expand().get_units()
