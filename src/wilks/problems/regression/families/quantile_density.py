"""The slope of a quantile's expected score, and each row's score, from the residuals of a fit."""

import numpy as np
from scipy.special import ndtri

from wilks.arrays import Array
from wilks.fitting.sample import Sample
from wilks.objectives.location import LocalDensity
from wilks.problems.regression.families.check_loss import CheckLossMinimum
from wilks.problems.regression.families.location import compute_weighted_quantile
from wilks.solvers.quantile.program import compute_robust_scale

POOLING_ROWS = 3.0
"""Half of a row's density is the mean of all when the window holds this many rows like it."""

EPANECHNIKOV_WIDTH_RATIO = 1.5
"""From the half-width of a flat window to that of Epanechnikov's kernel."""


def compute_window_fraction(level: float, rows: float) -> float:
    """The fraction of rows in Hall and Sheather's window, for a 95% interval."""
    z = ndtri(level)
    ratio = 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)
    return float(min(0.8, max(2 * (ratio * ndtri(0.975) ** 2 / rows) ** (1 / 3), 4 / rows)))


def estimate_local_density(
    sample: Sample,
    minimum: CheckLossMinimum,
    level: float,
    parameters: float,
    leverages: Array | None,
) -> LocalDensity:
    """Powell's kernel estimate of each row's density, shrunk towards the mean of all.

    The fit passes through a row for each parameter, whose zero residual says nothing of the
    density. Any more rows on the fit are ties, and do. A row with the least-squares hat value h
    has about 1/h rows like it; without ``leverages`` there are plenty.
    """
    distances, weight = np.abs(minimum.residuals), sample.total_weight
    duals = minimum.scores
    sampled_rows = slice(None, None, len(distances) // 20_000 + 1)
    rounding = 1e-7 * compute_robust_scale(distances[sampled_rows]) * distances.any()
    rounding += 1e-13 * compute_robust_scale(sample.y[sampled_rows]) * sample.y.any()
    interpolated = np.flatnonzero(distances <= rounding)
    if len(interpolated) == len(distances):
        return LocalDensity(np.ones(len(distances)), np.inf, interpolated, duals)
    zero_count = len(interpolated) if sample.count is None else sample.count[interpolated].sum()
    tied = max(0.0, 1 - parameters / zero_count) if zero_count else 0.0
    total = len(distances) if weight is None else weight.sum()
    interpolated_weight = len(interpolated) if weight is None else weight[interpolated].sum()

    fraction = compute_window_fraction(level, sample.nobs)
    rank = (interpolated_weight + fraction * (total - interpolated_weight)) / total
    half_width = _compute_lower_quantile(distances, weight, rank, distances[sampled_rows])
    width = EPANECHNIKOV_WIDTH_RATIO * half_width
    near = np.flatnonzero(distances < width)
    kernel = np.where(distances[near] <= rounding, tied, 1 - (distances[near] / width) ** 2)
    mean_kernel = kernel.sum() if weight is None else kernel @ weight[near]
    mean_kernel /= total - (1 - tied) * interpolated_weight
    densities = distances
    densities.fill(0)
    densities[near] = kernel / mean_kernel
    densities[interpolated] += 1 - tied
    if leverages is not None:
        densities += (1 - densities) * compute_pooling_fraction(leverages, fraction)

    # A tied row's dual is the mean of the two scores that it could have had, and varies less.
    dual = duals[interpolated]
    squares = dual**2 + tied * (level - dual) * (dual + 1 - level)
    scores = np.copysign(np.sqrt(squares), dual + 1e-6)
    return LocalDensity(densities, float(0.75 * mean_kernel / width), interpolated, scores)


def compute_pooling_fraction(leverages: Array, fraction: float) -> Array:
    """The fraction of each row's density that is the mean of all."""
    return leverages**2 / (leverages**2 + (fraction / POOLING_ROWS) ** 2)


def _compute_lower_quantile(
    distances: Array, weight: Array | None, rank: float, subsample: Array
) -> float:
    """A quantile, computed among the distances below a quantile of ``subsample``."""
    if weight is None and rank < 0.1:
        small = distances[distances <= compute_weighted_quantile(subsample, None, 1.5 * rank)]
        if len(small) > rank * len(distances) + 1:
            return compute_weighted_quantile(small, None, rank * len(distances) / len(small))
    return compute_weighted_quantile(distances, weight, rank)
