"""A search for the direction along which a response varies, whatever the shape of the link.

Least squares sees only a link's trend, and principal Hessian directions only its curvature. So
those, their versions near the centre of the data, the axes and random directions are refined
together, each under a spline of its own, and the weaker half or more is dropped at each stage.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.terms.bases.pspline import PSpline

CELL_COUNT, SPLINE_COUNT = 128, 16
"""The bins of the index, and the basis size of the link, during the search."""

ROUNDS = ((1500, 16), (3000, 160), (20_000, 24), (200_000, 0))
"""The most rows and the random starts of each attempt, until one is significant."""

STAGES = ((3, 0.25), (4, 0.25), (8, 0.0))
"""The steps of each stage, and the fraction of the directions that is kept after it."""

MIN_SIGNAL_RATIO = 8
"""A significant direction explains this many times what its parameters would by chance."""

BATCH_ENTRIES = 50_000
"""Directions times rows that are refined at once."""


class WhitenedSample(NamedTuple):
    """Whitened variables by rows, a response of mean 0 and variance 1, weights that sum to 1."""

    z: Array
    response: Array
    weight: Array


def find_direction(z: Array, response: Array, weight: Array, initial: Array | None = None) -> Array:
    """The unit w for which a curve in wᵀz fits best. ``initial`` is a direction to try as well."""
    rng, (variables, total) = np.random.default_rng(0), z.shape
    best, used = initial, 0
    for max_rows, draws in ROUNDS:
        size = min(total, max_rows * max(1, variables // 10))
        if size == used and not draws:
            break
        rows = np.arange(total) if size == total else rng.choice(total, size, replace=False)
        sample, used = _standardize_sample(z[:, rows], response[rows], weight[rows]), size
        starts = [_compute_moment_directions(sample), rng.normal(size=(draws, variables))]
        starts += [np.eye(variables)] * bool(draws) + ([] if best is None else [best[None]])
        best, explained = _run_successive_halving(sample, np.concatenate(starts))
        null_explained = (variables + SPLINE_COUNT / 2) * float(sample.weight @ sample.weight)
        if explained > MIN_SIGNAL_RATIO * null_explained * (1 - explained):
            break
    assert best is not None
    return best


def _standardize_sample(z: Array, response: Array, weight: Array) -> WhitenedSample:
    weight = weight / weight.sum()
    # A few outlying responses would otherwise choose the direction.
    clipped = np.clip(response, *np.quantile(response, [0.005, 0.995]))
    response = clipped if np.ptp(clipped) else response
    response = response - weight @ response
    return WhitenedSample(z, response / (np.sqrt(weight @ response**2) or 1), weight)


def _compute_moment_directions(sample: WhitenedSample) -> Array:
    """The trend and the two extreme curvatures, of all rows and of those nearer the centre."""
    z, directions = sample.z, []
    distance = (z * z).sum(axis=0)
    for decay in (0, 1, 2.5):
        weight = sample.weight * np.exp(-decay * distance / np.sqrt(8 * len(z)))
        signal = weight * (sample.response - weight @ sample.response / weight.sum())
        axes = np.linalg.eigh((z * signal) @ z.T)[1]
        directions += [z @ signal, axes[:, 0], axes[:, -1]]
    return np.array(directions)


def _run_successive_halving(sample: WhitenedSample, directions: Array) -> tuple[Array, float]:
    directions = _normalize_rows(directions[directions.any(axis=1)])
    batch = max(1, BATCH_ENTRIES // len(sample.response))
    for steps, fraction in STAGES:
        parts = [
            _refine_directions(sample, directions[first : first + batch], steps)
            for first in range(0, len(directions), batch)
        ]
        directions, explained = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(-explained)[: max(3, round(fraction * len(directions)))]
        directions, explained = directions[order], explained[order]
    return directions[0], float(explained[0])


def _refine_directions(
    sample: WhitenedSample, directions: Array, steps: int
) -> tuple[Array, Array]:
    """Gauss-Newton steps for each direction; the best of each, and the variance it explains."""
    z, response, weight = sample
    count = len(directions)
    splines, slopes, products, penalty = _build_smoother()
    penalty = penalty * float(weight @ weight)
    weights, signals = np.tile(weight, count), np.tile(weight * response, count)
    origins = CELL_COUNT * (np.arange(count)[:, None] + 0.5)
    best, max_explained = directions.copy(), np.full(count, -np.inf)
    for _ in range(steps + 1):
        t = directions @ z
        cells = (t / np.sqrt(4 + t * t) * (0.4999 * CELL_COUNT) + origins).astype(np.intp)
        mass = np.bincount(cells.ravel(), weights, count * CELL_COUNT).reshape(count, CELL_COUNT)
        sums = np.bincount(cells.ravel(), signals, mass.size).reshape(mass.shape) @ splines
        grams = (mass @ products).reshape(count, SPLINE_COUNT, SPLINE_COUNT) + penalty
        coefs = np.linalg.solve(grams, sums[..., None])[..., 0]
        explained = (coefs * sums).sum(axis=1)
        improved = explained > max_explained
        best[improved], max_explained[improved] = directions[improved], explained[improved]
        slope = coefs @ slopes.T
        row_scores = (response - (coefs @ splines.T).take(cells)) * slope.take(cells) * weight
        # Whitened variables make the information nearly a multiple of the identity.
        step = row_scores @ z.T / np.maximum((mass * slope**2).sum(axis=1), 1e-12)[:, None]
        step -= directions * (step * directions).sum(axis=1)[:, None]
        directions = _normalize_rows(directions + step / np.hypot(1, 2 * _compute_row_norms(step)))
    return best, max_explained


@cache
def _build_smoother() -> tuple[Array, Array, Array, Array]:
    """Splines in t/√(4 + t²) on the cells, their slopes in t, their products, and a penalty.

    The bounded transform puts the knots where the rows are, even if the index has long tails.
    """
    midpoints = (np.arange(CELL_COUNT) + 0.5) * 2 / CELL_COUNT - 1
    basis, identity = PSpline(midpoints, SPLINE_COUNT), np.eye(SPLINE_COUNT)
    splines = basis.evaluate_curves(midpoints, identity)
    derivatives = np.array([basis.evaluate_derivative(midpoints, row) for row in identity])
    slopes = (derivatives * (1 - midpoints**2) ** 1.5 / 2).T
    products = (splines[:, :, None] * splines[:, None]).reshape(CELL_COUNT, -1)
    differences = np.diff(identity, 2, axis=0)
    return splines, slopes, products, differences.T @ differences + 1e-6 * identity


def _compute_row_norms(vectors: Array) -> Array:
    return np.sqrt((vectors * vectors).sum(axis=1))[:, None]


def _normalize_rows(vectors: Array) -> Array:
    scaled = vectors / np.abs(vectors).max(axis=1)[:, None]
    return scaled / _compute_row_norms(scaled)
