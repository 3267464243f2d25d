"""Compiled passes of the local linear smoother.

Inside a window, the weight that a target gives a row is a cubic in the row's position. Every sum
over a window is therefore a combination of moments, and a moment is a difference of two running
sums. Running sums lose digits far from their centre, so the targets are cut into runs, each with a
centre of its own.
"""

from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator

RECENTRE_THRESHOLD = 1e3
"""A new run starts when cancellation magnifies rounding error by this factor."""

SINGULAR_THRESHOLD = 1e9
"""A window is singular if the factor exceeds this even in a new run."""

MAX_VARIANCE = 100.0
"""A window between rows is widened if its fit has this many times one observation's variance."""

NEIGHBOUR_MARGIN = 1.001
"""Reaching just past the nearest neighbour keeps the fit continuous as the bandwidth shrinks."""

WIDENING_FACTOR = 1.5
"""The growth of a singular window that already contains the nearest neighbour."""

jit = make_jit_decorator()


class KernelWindows(NamedTuple):
    """The rows that each target averages, and their weights."""

    runs: Indices  # the first target of each run, then the number of targets
    centres: Array  # one a run
    bounds: Indices  # each target's first row, and the row after its last
    lines: Array  # the level at the centre and the slope of what multiplies each target's kernel
    half_widths: Array  # one a run; infinite where no width gives a line
    anchors: Array  # the middle of each target's window


@jit
def _compute_cubic_weights(
    shift: float, curvature: float, level: float, slope: float
) -> tuple[float, ...]:
    """A target's weights, in rising powers of the distance from a centre ``shift`` below it."""
    k0, k1, k2 = 1 - curvature * shift * shift, 2 * curvature * shift, -curvature
    return k0 * level, k1 * level + k0 * slope, k2 * level + k1 * slope, k2 * slope


@jit
def _find_max_run_length(runs: Indices, bounds: Indices) -> int:
    """The most rows that the windows of one run cover."""
    longest = 0
    for run in range(len(runs) - 1):
        first, last = bounds[runs[run], 0], bounds[np.int64(runs[run + 1]) - 1, 1]
        longest = np.maximum(longest, np.int64(last) - np.int64(first))
    return longest


@jit
def _find_min_mass(u: Array, weights: Array) -> float:
    """The least positive weight that a distinct value of u carries."""
    min_mass, mass = np.inf, 0.0
    for j in range(len(u)):
        mass += weights[j]
        if j + 1 == len(u) or u[j + 1] != u[j]:
            if 0 < mass < min_mass:
                min_mass = mass
            mass = 0.0
    return min_mass


@jit
def _find_neighbour_distance(u: Array, weights: Array, hint: int, centre: float) -> float:
    """The least positive distance from the centre to a row with weight, searched from `hint`."""
    right = hint
    while right < len(u) and (u[right] <= centre or weights[right] == 0):
        right += 1
    left = right - 1
    while left >= 0 and (u[left] >= centre or weights[left] == 0):
        left -= 1
    distance = u[right] - centre if right < len(u) else np.inf
    return min(distance, centre - u[left]) if left >= 0 else distance


@jit
def _fill_run(
    u: Array,
    weights: Array,
    points: Array,
    support: tuple[float, float],
    run_limits: tuple[float, float, float],
    start: int,
    first: int,
    lines: Array,
    bounds: Indices,
) -> tuple[int, int]:
    """Fill the run that begins at target ``start``. Return its end, and the last ``first`` row."""
    (low, high), (width, max_shift, max_variance) = support, run_limits
    i, last, centre = start, first, min(max(points[start], low), high)
    curvature, limit = 1 / (width * width), SINGULAR_THRESHOLD
    m0 = m1 = m2 = m3 = m4 = added0 = added2 = 0.0
    while i < len(points):
        anchor = min(max(points[i], low), high)
        shift = anchor - centre
        if shift > max_shift:
            break
        while last < len(u) and u[last] - anchor < width:
            w, t = weights[last], u[last] - centre
            w2 = w * t * t
            m0, m1, m2, m3, m4 = m0 + w, m1 + w * t, m2 + w2, m3 + w2 * t, m4 + w2 * t * t
            added0, added2 = added0 + w, added2 + w2
            last += 1
        while first < last and anchor - u[first] >= width:
            w, t = weights[first], u[first] - centre
            w2 = w * t * t
            m0, m1, m2, m3, m4 = m0 - w, m1 - w * t, m2 - w2, m3 - w2 * t, m4 - w2 * t * t
            first += 1
        k0, k1, k2 = 1 - curvature * shift * shift, 2 * curvature * shift, -curvature
        inverse_mass = 1 / (k0 * m0 + k1 * m1 + k2 * m2)
        moment = k0 * m1 + k1 * m2 + k2 * m3
        mean = moment * inverse_mass
        inverse_moment = 1 / (k0 * m2 + k1 * m3 + k2 * m4 - mean * moment)
        magnification = added0 * inverse_mass + added2 * inverse_moment
        variance = inverse_mass + (shift - mean) ** 2 * inverse_moment
        positive = inverse_mass > 0 and inverse_moment > 0
        if not (positive and magnification <= limit and variance <= max_variance):
            break
        if i == start:
            limit = min(SINGULAR_THRESHOLD, RECENTRE_THRESHOLD + 4 * magnification)
        slope = (points[i] - centre - mean) * inverse_moment
        lines[i, 0], lines[i, 1] = inverse_mass - slope * mean, slope
        bounds[i, 0], bounds[i, 1] = first, last
        i += 1
    return i, first


@jit
def find_windows(
    u: Array, weights: Array, points: Array, low: float, high: float, bandwidth: float
) -> tuple[Indices, Array, Indices, Array, Array]:
    """`KernelWindows` without anchors, for sorted ``points``. Extrapolates beyond [low, high]."""
    n, count = len(u), len(points)
    runs = np.empty(count + 1, np.uint32)
    bounds = np.empty((count, 2), np.uint32)
    lines, centres, half_widths = np.empty((count, 2)), np.empty(count), np.empty(count)
    max_variance = MAX_VARIANCE / _find_min_mass(u, weights)
    i = run = first = 0
    width = bandwidth
    while i < count:
        start, centre = i, min(max(points[i], low), high)
        while first > 0 and centre - u[first - 1] < width:
            first -= 1
        while first < n and centre - u[first] >= width:
            first += 1
        run_limits = width, width if width == bandwidth else 0.0, max_variance
        i, first = _fill_run(u, weights, points, (low, high), run_limits, i, first, lines, bounds)
        runs[run], centres[run], half_widths[run] = start, centre, width
        if i > start:
            run, width = run + 1, bandwidth
        elif width < 4 * (high - low):
            required_width = NEIGHBOUR_MARGIN * _find_neighbour_distance(u, weights, first, centre)
            width = required_width if required_width > width else WIDENING_FACTOR * width
        else:
            half_widths[run] = np.inf
            run, i = run + 1, count
    runs[run] = count
    return runs[: run + 1].copy(), centres[:run].copy(), bounds, lines, half_widths[:run].copy()


@jit
def gather_windows(
    windows: KernelWindows, u: Array, weights: Array, columns: Array, out: Array
) -> None:
    """Each target's weighted sum of each column over its window."""
    runs, centres, bounds, lines, half_widths, anchors = windows
    sums = np.empty((_find_max_run_length(runs, bounds) + 1, 4))
    for run in range(len(centres)):
        curvature = 1 / half_widths[run] ** 2
        base, end = bounds[runs[run], 0], bounds[np.int64(runs[run + 1]) - 1, 1]
        centre, run_u, mass = centres[run], u[base:end], weights[base:end]
        sums[0, 0] = sums[0, 1] = sums[0, 2] = sums[0, 3] = 0.0
        for column in range(len(columns)):
            values = columns[column, base:end]
            s0 = s1 = s2 = s3 = 0.0
            for j in range(len(run_u)):
                v, t = mass[j] * values[j], run_u[j] - centre
                s0, s1, s2, s3 = s0 + v, s1 + v * t, s2 + v * t * t, s3 + v * t * t * t
                sums[j + 1, 0], sums[j + 1, 1], sums[j + 1, 2], sums[j + 1, 3] = s0, s1, s2, s3
            for i in range(runs[run], runs[run + 1]):
                first, last = bounds[i, 0] - base, bounds[i, 1] - base
                total, shift = 0.0, anchors[i] - centre
                cubic = _compute_cubic_weights(shift, curvature, lines[i, 0], lines[i, 1])
                for power in range(4):
                    total += cubic[power] * (sums[last, power] - sums[first, power])
                out[column, i] = total


@jit
def scatter_windows(
    windows: KernelWindows, u: Array, weights: Array, columns: Array, out: Array
) -> None:
    """Add the transpose of `gather_windows`, applied to ``columns``, to ``out``."""
    runs, centres, bounds, lines, half_widths, anchors = windows
    increments = np.empty((_find_max_run_length(runs, bounds) + 1, 4))
    for run in range(len(centres)):
        curvature = 1 / half_widths[run] ** 2
        base, end = bounds[runs[run], 0], bounds[np.int64(runs[run + 1]) - 1, 1]
        centre, run_u = centres[run], u[base:end]
        for column in range(len(columns)):
            for j in range(len(run_u) + 1):
                increments[j, 0] = increments[j, 1] = increments[j, 2] = increments[j, 3] = 0.0
            for i in range(runs[run], runs[run + 1]):
                first, last = bounds[i, 0] - base, bounds[i, 1] - base
                value, shift = weights[i] * columns[column, i], anchors[i] - centre
                cubic = _compute_cubic_weights(shift, curvature, lines[i, 0], lines[i, 1])
                for power in range(4):
                    term = value * cubic[power]
                    increments[first, power] += term
                    increments[last, power] -= term
            totals = out[column, base:end]
            c0 = c1 = c2 = c3 = 0.0
            for j in range(len(run_u)):
                c0, c1 = c0 + increments[j, 0], c1 + increments[j, 1]
                c2, c3 = c2 + increments[j, 2], c3 + increments[j, 3]
                t = run_u[j] - centre
                totals[j] += c0 + t * (c1 + t * (c2 + t * c3))


@jit
def gather_squares(windows: KernelWindows, u: Array, values: Array) -> Array:
    """Each target's sum of non-negative values over its window, under the squared weights."""
    runs, centres, bounds, lines, half_widths, anchors = windows
    out = np.empty(len(bounds))
    sums, m = np.empty((_find_max_run_length(runs, bounds) + 1, 7)), np.empty(7)
    for power in range(7):
        sums[0, power] = 0.0
    for run in range(len(centres)):
        curvature = 1 / half_widths[run] ** 2
        base, end = bounds[runs[run], 0], bounds[np.int64(runs[run + 1]) - 1, 1]
        centre, run_u, mass = centres[run], u[base:end], values[base:end]
        for j in range(len(run_u)):
            term, t = mass[j], run_u[j] - centre
            for power in range(7):
                sums[j + 1, power] = sums[j, power] + term
                term *= t
        for i in range(runs[run], runs[run + 1]):
            first, last = bounds[i, 0] - base, bounds[i, 1] - base
            for power in range(7):
                m[power] = sums[last, power] - sums[first, power]
            cubic = _compute_cubic_weights(anchors[i] - centre, curvature, lines[i, 0], lines[i, 1])
            c0, c1, c2, c3 = cubic
            total = 0.0
            for k in range(4):
                total += cubic[k] * (c0 * m[k] + c1 * m[k + 1] + c2 * m[k + 2] + c3 * m[k + 3])
            out[i] = max(total, 0.0)
    return out
