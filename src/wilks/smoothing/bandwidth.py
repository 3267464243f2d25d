"""The automatic bandwidth of the local linear smoother."""

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator
from wilks.smoothing.local_linear import LocalLinearSmoother, as_columns, validate_sorted_rows

GRID_RATIO = np.sqrt(2)
"""The ratio of successive bandwidths in the search."""


def choose_bandwidths(u: Array, columns: Array, *, weights: Array | None = None) -> Array:
    """The half-width that predicts each column best, by binned generalized cross-validation.

    The criterion is the corrected form (AICc) of Hurvich, Simonoff and Tsai, which undersmooths
    less often than leaving one out and is robust to isolated rows. It is searched from the
    spacing of the bins to twice the range, so a wiggly curve needs no pilot estimate.

    Parameters
    ----------
    u : array of shape (n,)
        Positions in ascending order.
    columns : array of shape (n,) or (k, n)
        Finite values to smooth.
    weights : array of shape (n,), optional
        Repeats of each row. Scale weights of any other kind to a mean of one.

    Returns
    -------
    array of shape (k,)

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> u = np.sort(rng.random(2000))
    >>> curves = np.sin([4 * u, 60 * u]) + 0.3 * rng.normal(size=(2, 2000))
    >>> gentle, wiggly = choose_bandwidths(u, curves)
    >>> bool(wiggly < 0.02 < gentle)
    True
    """
    u, weights, low, high = validate_sorted_rows(u, weights)
    columns = as_columns(columns, len(u))
    if not weights.all():
        positive = weights > 0
        u, weights, columns = u[positive], weights[positive], columns.compress(positive, axis=1)
    distinct = 1 + np.count_nonzero(u[1:] != u[:-1])
    bins = max(256.0, 4 * np.sqrt(distinct))
    edges = _compute_bin_edges(u, np.ceil(distinct / bins), (high - low) / bins)
    mass = np.add.reduceat(weights, edges[:-1])
    # Measured from the lowest value, so that a large offset costs the sums no digits.
    centres = np.sort(np.add.reduceat(weights * (u - low), edges[:-1]) / mass)
    means, within, squared_mass = _summarize_bins(u, weights, columns, edges)

    total = mass.sum()
    per_observation = squared_mass.sum(axis=1) / total**2
    # Where every width fits to rounding, this floor lets the widest win.
    within += 1e-20 * (means**2 @ mass) + np.finfo(float).tiny
    max_bandwidth = 2 * (high - low)
    min_bandwidth = max(np.median(np.diff(centres)), 1e-12 * max_bandwidth)
    log_range = np.log(max_bandwidth / min_bandwidth) / np.log(GRID_RATIO)
    grid = max_bandwidth / GRID_RATIO ** np.arange(log_range + 1.25)
    scores = np.full((len(grid), len(columns)), np.inf)
    for score, bandwidth in zip(scores, grid, strict=True):
        smoother = LocalLinearSmoother(centres, bandwidth, weights=mass)
        squares = within + (means - smoother.apply(means)) ** 2 @ mass
        edf_fraction = squared_mass @ smoother.diagonal / total + per_observation
        residual_fraction = 1 - edf_fraction - per_observation
        valid = residual_fraction > 1e-9
        score[valid] = np.log(squares[valid]) + 2 * edf_fraction[valid] / residual_fraction[valid]
    return np.array([max_bandwidth / GRID_RATIO ** _interpolate_argmin(s) for s in scores.T])


def _interpolate_argmin(scores: Array) -> float:
    """The position of the least score, refined by a parabola through its neighbours."""
    best = int(scores.argmin())
    if best in (0, len(scores) - 1) or np.isinf(scores[best + 1]):
        return best
    before, after = scores[best - 1] - scores[best], scores[best + 1] - scores[best]
    return best + (before - after) / (before + after) / 2


@make_jit_decorator()
def _compute_bin_edges(u: Array, max_values: float, max_width: float) -> Indices:
    """Bins limited in both width and distinct values, to serve dense and sparse regions."""
    edges = np.empty(len(u) + 1, np.int64)
    edges[0], count, values, left = 0, 1, 1, u[0]
    for j in range(1, len(u)):
        if u[j] != u[j - 1]:
            if values >= max_values or u[j] - left > max_width:
                edges[count], left = j, u[j]
                count, values = count + 1, 0
            values += 1
    edges[count] = len(u)
    return edges[: count + 1]


@make_jit_decorator()
def _summarize_bins(
    u: Array, weights: Array, columns: Array, edges: Indices
) -> tuple[Array, Array, Array]:
    """Bin means, the sum of squares within bins, and each bin's sum of squared observation weights.

    Tied rows that all hold one value count as one heavy observation. Taken as independent, such
    copies would predict each other, and the narrowest window would always win.
    """
    shape = len(columns), len(edges) - 1
    means, within, squared_mass = np.empty(shape), np.empty(len(columns)), np.empty(shape)
    for column in range(len(columns)):
        y = columns[column]
        within[column] = 0.0
        for b in range(len(edges) - 1):
            start, end = edges[b], edges[b + 1]
            mass = first = second = squares = tied = 0.0
            all_equal = True
            for j in range(start, end):
                w, deviation = weights[j], y[j] - y[start]
                mass, tied = mass + w, tied + w
                first, second = first + w * deviation, second + w * deviation * deviation
                if j + 1 < end and u[j + 1] == u[j]:
                    all_equal = all_equal and y[j + 1] == y[j]
                else:
                    squares += tied * (tied if all_equal else min(1.0, tied / 2))
                    tied, all_equal = 0.0, True
            means[column, b], squared_mass[column, b] = y[start] + first / mass, squares
            within[column] += max(second - first * first / mass, 0.0)
    return means, within, squared_mass
