"""Cubic splines with knots at quantiles, natural or cyclic, as mgcv's "cr" and "cc"."""

from typing import Self

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from wilks.arrays import Array, Indices
from wilks.errors import DataError
from wilks.linalg import kernels
from wilks.parallel.passes import split_rows
from wilks.terms.bases.basis import UnitBasis, diagonalized

MIN_KNOT_SPACING = 1e-60
"""As a fraction of the range. The penalty has its inverse cube, which must not overflow."""


class NaturalSpline(UnitBasis):
    """A cubic spline that is linear beyond both ends, with the penalty ∫f″².

    It is stored as its value and its second derivative at each knot in turn, so that four
    adjacent functions are nonzero at a point. Only the values are free.
    """

    cyclic = False
    knots: Array

    def __init__(self, u: Array, size: int) -> None:
        super().__init__(u, size)
        distinct = np.unique(u)
        positions = (distinct - self.low) / (self.high - self.low)
        ranks = np.linspace(0, len(distinct) - 1, size)
        self.knots = np.interp(ranks, np.arange(len(distinct)), positions)
        if np.diff(self.knots).min() < MIN_KNOT_SPACING:
            raise DataError(
                f"A smooth's variable ranges from {self.low:g} to {self.high:g}, yet its knots are "
                "too close to resolve. Transform it, as with log(), or omit `bs`."
            )
        self.width = 2 * size
        self._cardinal, root = self._build_interpolation()
        # mgcv's scaling, so that `sp` means the same.
        max_row_norm = max(
            np.abs(self.evaluate_curves(distinct[rows], self._cardinal)).sum(axis=1).max()
            for rows in split_rows(len(distinct), 4096)
        )
        self._penalty_root = root * max_row_norm / np.sqrt(np.abs(root.T @ root).sum(axis=0).max())

    @classmethod
    def restored(cls, size: int, low: float, high: float, knots: Array | None) -> Self:
        if knots is None or not (np.diff(knots) > 0).all():
            raise ValueError("a spline's knots are missing or not increasing")
        # Given as many values as its size, a spline puts a knot on each.
        spline = cls(knots, size)
        spline.low, spline.high = low, high
        return spline

    def local(self, position: Array, order: int) -> tuple[Indices, Array]:
        return _compute_spline_bands(position, self.knots, order)

    def spectrum(self) -> tuple[Array, Array]:
        curves, roughness = diagonalized(self._penalty_root, None if self.cyclic else self.knots)
        return self._cardinal @ curves, roughness

    def get_constant_weights(self) -> Array:
        return np.tile([1.0, 0.0], self.size)

    def _build_interpolation(self) -> tuple[Array, Array]:
        """The stored weights of the spline through each knot value, and a root of its penalty."""
        steps, identity = np.diff(self.knots)[:, None], np.eye(self.size)
        knot_values = np.r_[identity[:-1, :-1], identity[:1, :-1]] if self.cyclic else identity
        curvature_map = knot_values if self.cyclic else identity[:, 1:-1]
        # Equal slopes on both sides of each knot: gram · second derivatives = slope_jumps · values.
        slope_jumps = -np.diff(curvature_map, axis=0).T @ (np.diff(knot_values, axis=0) / steps)
        left, right = curvature_map[:-1], curvature_map[1:]
        gram = left.T @ (steps * (2 * left + right)) + right.T @ (steps * (left + 2 * right))
        factor = np.linalg.cholesky(gram / 6)
        curvatures = curvature_map @ cho_solve((factor, True), slope_jumps)
        stored = np.stack([knot_values, curvatures], axis=1)
        return stored.reshape(self.width, -1), solve_triangular(factor, slope_jumps, lower=True)


class CyclicSpline(NaturalSpline):
    """A cubic spline whose two ends join smoothly. Its period is the range of ``u``."""

    cyclic = True
    extrapolation_text = "repeats"

    def split_extrapolation(self, position: Array) -> tuple[Array, Array]:
        return position % 1, np.zeros(len(position))


@kernels.jit
def _compute_spline_bands(position: Array, knots: Array, order: int) -> tuple[Indices, Array]:
    """The weights of the values and second derivatives at the knots on both sides of a point."""
    starts, values = np.empty(position.size, np.int32), np.empty((position.size, 4))
    for i in range(position.size):
        # Bisection with a fixed number of steps, so that the processor has no branch to predict.
        span, span_count = 0, knots.size - 1
        while span_count > 1:
            half = span_count >> 1
            span += half * (knots[span + half] < position[i])
            span_count -= half
        step = knots[span + 1] - knots[span]
        t = (position[i] - knots[span]) / step
        s, starts[i] = 1 - t, 2 * span
        if order:
            values[i, 0], values[i, 1] = -1 / step, (1 - 3 * s * s) * step / 6
            values[i, 2], values[i, 3] = 1 / step, (3 * t * t - 1) * step / 6
        else:
            cubic_factor = s * t * step * step * (-1 / 6)
            values[i, 0], values[i, 1] = s, cubic_factor * (1 + s)
            values[i, 2], values[i, 3] = t, cubic_factor * (1 + t)
    return starts, values
