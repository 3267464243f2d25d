"""How many independent values a column has along a curve's variable.

Inference smooths less until the curve follows a target's column as far as its noise. Rows are the
wrong count for that if they repeat one value, and a column such as a step has no noise to stop at:
a curve that followed it would leave nothing to estimate the target from.
"""

from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices

NOISE_TOLERANCE = 1e-3
"""Of a column's standard deviation. Rounding a computed column leaves less noise than this."""

MAX_COUNTED_ROWS = 2**16
"""A sample of this many rows shows whether a column has few values."""

NODE_COUNT = 16
"""A piecewise linear function with this many nodes approximates a slowly varying curve."""


class ColumnVariation(NamedTuple):
    """A column along a variable.

    Attributes
    ----------
    independent_count : float
        The number of independent values; infinite if each row has its own.
    groups : array, optional
        Each row's group among those that repeat a value, if the column has noise between groups.
    is_noiseless, is_nonsmooth : bool
        Whether the column is a function of the variable without noise; and one with steps, kinks
        or many waves, which a smooth curve is unlike.
    """

    independent_count: float = np.inf
    groups: Indices | None = None
    is_noiseless: bool = False
    is_nonsmooth: bool = False


class DistinctValues:
    """The distinct values of a variable, in ascending order."""

    def __init__(self, u: Array, cluster: Indices | None = None) -> None:
        self.order = np.argsort(u) if cluster is None else np.lexsort((cluster, u))
        sorted_u = u[self.order]
        self.is_group_start = np.r_[True, np.diff(sorted_u) > 1e-12 * (sorted_u[-1] - sorted_u[0])]
        self.positions = sorted_u[self.is_group_start]
        self.groupings = [self.is_group_start]
        if cluster is not None:
            is_cluster_start = np.r_[True, np.diff(cluster[self.order]) != 0]
            self.groupings.append(self.is_group_start | is_cluster_start)

    def measure_variation(self, column: Array) -> ColumnVariation:
        ordered, tolerance = column[self.order], NOISE_TOLERANCE * float(column.std())
        changes = np.r_[False, np.abs(np.diff(ordered)) > tolerance]
        for is_group_start in self.groupings:
            if (changes & ~is_group_start).any():
                continue
            if is_group_start is self.is_group_start and (
                noiseless := _classify_noiseless(self.positions, ordered[is_group_start], tolerance)
            ):
                return noiseless
            groups = np.empty(len(is_group_start), np.int32)
            groups[self.order] = np.cumsum(is_group_start) - 1
            return ColumnVariation(float(is_group_start.sum()), groups)
        return ColumnVariation()


def _classify_noiseless(
    positions: Array, values: Array, tolerance: float
) -> ColumnVariation | None:
    """Classify a noiseless column, which has one value for each convex or concave segment.

    Noise alternates the curvature's sign over three neighbours, a step over two, a curve never.
    """
    if len(positions) < 5:
        return None
    curvature_signs = _compute_curvature_signs(positions, values, tolerance)
    flips = curvature_signs[1:] * curvature_signs[:-1] < 0
    if 10 * np.count_nonzero(flips[1:] & flips[:-1]) > np.count_nonzero(curvature_signs):
        return None
    # A slowly varying column is not identified beside the term, so its interval is unbounded.
    nodes = np.linspace(0, len(positions) - 1, min(NODE_COUNT, len(positions))).astype(int)
    coarse = _compute_curvature_signs(positions[nodes], values[nodes], NOISE_TOLERANCE * tolerance)
    residuals = values - np.interp(positions, positions[nodes], values[nodes])
    is_curved_throughout = 3 * np.count_nonzero(coarse) > max(len(coarse), 6)
    is_slow = _count_convex_segments(coarse) <= 4 and residuals.var() < 0.1 * values.var()
    if is_curved_throughout and is_slow:
        return ColumnVariation(len(positions), is_noiseless=True)
    segment_count = _count_convex_segments(curvature_signs)
    return ColumnVariation(segment_count, is_noiseless=True, is_nonsmooth=True)


def _compute_curvature_signs(positions: Array, values: Array, tolerance: float) -> Array:
    """The side on which each value lies of the line through its neighbours, or zero."""
    fraction = (positions[1:-1] - positions[:-2]) / (positions[2:] - positions[:-2])
    excess = values[1:-1] - values[:-2] - fraction * (values[2:] - values[:-2])
    return np.sign(excess) * (np.abs(excess) > tolerance)


def _count_convex_segments(curvature_signs: Array) -> int:
    return 1 + int(np.count_nonzero(np.diff(curvature_signs[curvature_signs != 0])))
