"""A curve that only its rows define, as a spline that is too smooth to disclose them.

A local linear curve is nondifferentiable where a row enters its window, by that row's residual.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.interpolate import BSpline, make_lsq_spline

from wilks.arrays import Array, Mask

MIN_ROWS_PER_PIECE, MAX_PIECES = 10, 2048
"""Pieces that span several rows disclose none of them; the maximum bounds the file's size."""

TOLERANCE = 1e-4
"""Of the curve's range. A piece with a larger error is not used for prediction."""

_FRACTIONS = np.linspace(0, 1, 24, endpoint=False)


def tabulate_curve(
    curve: Callable[[Array], Array], rows: Array
) -> tuple[Array, Array, Mask, float]:
    """The breaks, the pieces, which pieces are within `TOLERANCE`, and the largest error.

    A piece is its coefficients of 1, t, t² and t³ for t from 0 to 1. One more piece at each end
    holds the line on which the curve goes on.

    Examples
    --------
    >>> breaks, pieces, *_ = tabulate_curve(lambda u: 2 * u, np.linspace(0, 1, 50))
    >>> evaluate_pieces(breaks, pieces, np.array([0.3, 4])).round(8).tolist()
    [0.6, 8.0]
    """
    inner = _choose_breaks(rows)
    span, widths = inner[-1] - inner[0], np.diff(inner)
    at = np.union1d((inner[:-1, None] + np.outer(widths, _FRACTIONS)).ravel(), rows)
    exact = curve(at)
    spline = _fit_spline(inner, at, exact)
    breaks = np.r_[inner[0] - span, inner, inner[-1] + span]
    pieces = np.zeros((len(breaks) - 1, 4))
    for order, factorial in enumerate((1, 1, 2, 6)):
        pieces[1:-1, order] = spline(inner[:-1], order) * widths**order / factorial
    pieces[[0, -1], 0] = spline(inner[[0, -1]])
    errors = np.zeros(len(pieces))
    indices = np.searchsorted(inner[:-1], at, side="right")
    np.maximum.at(errors, indices, np.abs(spline(at) - exact))
    errors[[0, -1]] = errors[[1, -2]]
    is_accurate = errors <= TOLERANCE * np.ptp(exact) + 1e-12 * np.abs(exact).max()
    # Beside an inaccurate piece the exact line may rest on two rows.
    lines = curve(breaks[[0, 1, -2, -1]]).reshape(2, 2)
    for index, (start, end) in zip((0, -1), lines, strict=True):
        if is_accurate[index]:
            pieces[index, :2] = start, end - start
    return breaks, pieces, is_accurate, float(errors.max())


def smooth_columns(at: Array, columns: Array, row_count: int) -> Array:
    """Columns on the even grid ``at``, as splines with few pieces for ``row_count`` rows."""
    if row_count >= MIN_ROWS_PER_PIECE * len(at):
        return columns
    piece_count = max(1, min(row_count // MIN_ROWS_PER_PIECE, len(at) // 2))
    breaks, smoothed = np.linspace(at[0], at[-1], piece_count + 1), np.full(columns.shape, np.nan)
    is_finite = np.isfinite(columns).all(axis=0)
    smoothed[:, is_finite] = _fit_spline(breaks, at, columns[:, is_finite])(at)
    return smoothed


def evaluate_pieces(breaks: Array, pieces: Array, u: Array) -> Array:
    """The tabulated curve. The first and last pieces go on without end."""
    piece = np.searchsorted(breaks[1:-1], u, side="right")
    t = (u - breaks[piece]) / (breaks[piece + 1] - breaks[piece])
    c0, c1, c2, c3 = pieces[piece].T
    return c0 + t * (c1 + t * (c2 + t * c3))


def _choose_breaks(rows: Array) -> Array:
    """The ends, and the means of blocks of sorted rows, with ties spread between their values."""
    values, counts = np.unique(rows, return_counts=True)
    spread = np.interp(np.arange(len(rows)), np.cumsum(counts) - (counts + 1) / 2, values)
    block_count = int(np.clip(len(rows) // MIN_ROWS_PER_PIECE, 1, MAX_PIECES))
    means = np.array([block.mean() for block in np.array_split(spread, block_count)][1:-1])
    margin = 1e-6 * (values[-1] - values[0])
    means = means[np.diff(means, prepend=values[0]) > margin]
    return np.r_[values[0], means[means < values[-1] - margin], values[-1]]


def _fit_spline(breaks: Array, at: Array, values: Array) -> BSpline:
    return make_lsq_spline(at, values, np.pad(breaks, 3, "edge"), method="norm-eq")
