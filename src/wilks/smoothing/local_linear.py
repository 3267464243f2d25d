"""The exact local linear smoother with the Epanechnikov kernel, in time linear in the rows."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError
from wilks.parallel.passes import split_rows
from wilks.smoothing.windows import (
    KernelWindows,
    find_windows,
    gather_squares,
    gather_windows,
    scatter_windows,
)

BATCH_SIZE = 2**17
"""The number of points that `evaluate_curve` evaluates at once, which bounds its memory."""


def validate_sorted_rows(u: Array, weights: Array | None) -> tuple[Array, Array, float, float]:
    """Checked positions and weights, and the ends of the range that carries weight."""
    u = np.require(u, float, ["C", "W"])
    weights = np.ones(len(u)) if weights is None else np.require(weights, float, ["C", "W"])
    if not (np.isfinite(u).all() and (u[1:] >= u[:-1]).all()):
        raise DataError("The kernel's variable must be finite and sorted in rising order.")
    if weights.shape != u.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError("Give the kernel one finite, non-negative weight a row.")
    weighted_u = u if weights.all() else u[weights > 0]
    if len(weighted_u) == 0 or weighted_u[0] == weighted_u[-1]:
        raise DataError(
            "The kernel's variable has fewer than two distinct values, so no curve can be fitted. "
            "Remove the term."
        )
    return u, weights, weighted_u[0], weighted_u[-1]


def as_columns(columns: Array, rows: int) -> Array:
    """One column or several as a C-ordered array of shape (columns, rows)."""
    if np.shape(columns)[-1:] != (rows,):
        raise DataError(f"Expected {rows} values along the last axis, not {np.shape(columns)}.")
    return np.require(columns, float, ["C", "W"]).reshape(-1, rows)


class LocalLinearSmoother:
    """The local linear smoother (S) over sorted positions.

    The curve at x is Σ w_j l_j(x) y_j. Weights count repeats: every method returns what one copy of
    a row would get if row j were written w_j times. So tr S is ``weights @ diagonal`` and tr SᵀS is
    ``weights @ row_squares``. Columns have shape (n,) or (k, n), in the order of `u`, and must be
    finite.

    A window that cannot carry a line (it holds fewer than two distinct positions, or nearly so) is
    widened to just past the nearest neighbour, and then by half as often as it takes.

    Parameters
    ----------
    u : array of shape (n,)
        Positions in ascending order. Ties are allowed.
    bandwidth : float
        The half-width (h) of the Epanechnikov kernel.
    weights : array of shape (n,), optional
        Non-negative row weights (w).

    Examples
    --------
    >>> u = np.arange(6.0)
    >>> smoother = LocalLinearSmoother(u, 2.5)
    >>> smoother.apply(1 + 2 * u).round(9)
    array([ 1.,  3.,  5.,  7.,  9., 11.])
    >>> smoother.evaluate_curve(np.array([7.0, 0.5]), 1 + 2 * u).round(9)
    array([15.,  2.])
    """

    def __init__(self, u: Array, bandwidth: float, *, weights: Array | None = None) -> None:
        if not 0 < bandwidth < np.inf:
            raise OptionError(f"The bandwidth h must be positive and finite, not {bandwidth}.")
        self.u, self.weights, self.low, self.high = validate_sorted_rows(u, weights)
        self.bandwidth = float(bandwidth)
        self._windows = self._find_windows(self.u)

    @property
    def diagonal(self) -> Array:
        """The weight of each row in its own fitted value, l_i(u_i)."""
        windows = self._windows
        out = windows.anchors - _repeat_by_target(windows, windows.centres)
        out *= windows.lines[:, 1]
        out += windows.lines[:, 0]
        return out

    @property
    def row_squares(self) -> Array:
        """Each row's sum of squared weights, Σ_j w_j l_j(u_i)²."""
        return gather_squares(self._windows, self.u, self.weights)

    @property
    def widened_count(self) -> int:
        """The number of rows whose window had to be widened."""
        sizes = np.diff(self._windows.runs)
        return int(sizes[self._windows.half_widths > self.bandwidth].sum())

    def apply(self, columns: Array) -> Array:
        """The smoothed columns, Σ_j w_j l_j(u_i) y_j."""
        return _sum_windows(self._windows, self.u, self.weights, columns)

    def apply_transpose(self, columns: Array) -> Array:
        """Σ_i w_i l_j(u_i) y_i: the adjoint of `apply` under the weighted inner product."""
        stacked = as_columns(columns, len(self.u))
        out = np.zeros_like(stacked)
        scatter_windows(self._windows, self.u, self.weights, stacked, out)
        return out.reshape(np.shape(columns))

    def evaluate_curve(self, points: Array, columns: Array) -> Array:
        """The columns' curves at points in any order.

        Beyond the range the local line of the nearer end continues. A point that is not finite
        gives NaN.
        """
        order = _argsort_finite(points)
        out = np.full((*np.shape(columns)[:-1], len(points)), np.nan)
        for part in split_rows(len(order), BATCH_SIZE):
            windows = self._find_windows(points[order[part]])
            out[..., order[part]] = _sum_windows(windows, self.u, self.weights, columns)
        return out

    def compute_variance(self, points: Array, variances: Array) -> Array:
        """The variance of `evaluate_curve`, Σ_j w_j l_j(x)² v_j, for independent rows.

        Where the weights are not repeats, pass w_j times the row's variance.
        """
        order = _argsort_finite(points)
        (values,) = as_columns(variances, len(self.u)) * self.weights
        out = np.full(len(points), np.nan)
        out[order] = gather_squares(self._find_windows(points[order]), self.u, values)
        return out

    def make_weight_function(self, points: Array) -> Callable[[Indices], Array]:
        """A function from some rows to l_j(x), points by rows. The points must be finite."""
        order = np.argsort(points)
        windows, inverse_order = self._find_windows(points[order]), np.argsort(order)
        centres = _repeat_by_target(windows, windows.centres)
        widths = _repeat_by_target(windows, windows.half_widths)
        fields = np.c_[windows.anchors, widths, centres, windows.lines][inverse_order]
        first, last = windows.bounds[inverse_order].T

        def compute_weights(rows: Indices) -> Array:
            out = np.zeros((len(points), len(rows)))
            overlapping = np.flatnonzero((first <= rows.max()) & (last > rows.min()))
            u = self.u[rows]
            anchor, width, centre, level, slope = fields[overlapping].T[..., None]
            kernel = np.maximum(1 - ((u - anchor) / width) ** 2, 0)
            out[overlapping] = kernel * (level + slope * (u - centre))
            return out

        return compute_weights

    def _find_windows(self, points: Array) -> KernelWindows:
        points = np.require(points, float, ["C", "W"])
        fields = find_windows(self.u, self.weights, points, self.low, self.high, self.bandwidth)
        inside = not len(points) or (self.low <= points[0] and points[-1] <= self.high)
        anchors = points if inside else points.clip(self.low, self.high)
        windows = KernelWindows._make([*fields, anchors])
        if np.isinf(windows.half_widths).any():
            raise DataError(
                "Nearly all the weight lies on one value of the kernel's variable, so no bandwidth "
                "h gives a local line. Check the weights, or remove the term."
            )
        return windows


class KernelWindowSums:
    """Σ_j w_j (1 − (u_i − u_j)²/h²)₊ y_j over sorted positions u, the row itself included.

    Examples
    --------
    >>> windows = KernelWindowSums(np.array([0.0, 1.0, 5.0]), 2.0, np.ones(3))
    >>> windows.compute_sums(np.array([4.0, 8.0, 1.0]))
    array([10., 11.,  1.])
    """

    def __init__(self, u: Array, bandwidth: float, weights: Array) -> None:
        self.u, self.weights = u, weights
        is_run_start = np.diff((u - u[0]) // bandwidth, prepend=-1) > 0
        centres, bounds = u[is_run_start], np.empty((len(u), 2), np.uint32)
        bounds[:, 0] = np.minimum(u.searchsorted(u - bandwidth, "right"), u.searchsorted(u))
        bounds[:, 1] = np.maximum(u.searchsorted(u + bandwidth), u.searchsorted(u, "right"))
        self._windows = KernelWindows(
            runs=np.append(np.flatnonzero(is_run_start), len(u)).astype(np.uint32),
            centres=centres,
            bounds=bounds,
            lines=np.broadcast_to([1.0, 0.0], (len(u), 2)),
            half_widths=np.full(len(centres), float(bandwidth)),
            anchors=u,
        )

    def compute_sums(self, columns: Array) -> Array:
        """The sums of one column, or of each row of a matrix."""
        return _sum_windows(self._windows, self.u, self.weights, columns)


def _sum_windows(windows: KernelWindows, u: Array, weights: Array, columns: Array) -> Array:
    stacked = as_columns(columns, len(u))
    out = np.empty((len(stacked), len(windows.lines)))
    gather_windows(windows, u, weights, stacked, out)
    return out.reshape(*np.shape(columns)[:-1], len(windows.lines))


def _repeat_by_target(windows: KernelWindows, run_values: Array) -> Array:
    return np.repeat(run_values, np.diff(windows.runs))


def _argsort_finite(points: Array) -> Indices:
    """The indices that sort the finite points."""
    finite = np.flatnonzero(np.isfinite(points))
    return finite[np.argsort(points[finite])]
