"""Symmetric subsampling (Politis and Romano), which is valid at any known rate."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import OptionError
from wilks.nonregular.result import IntervalOptions
from wilks.options import MAX_REPS

MIN_ROWS = 30
"""The smallest sample that is subsampled; its subsamples have 10 rows."""
TOO_FEW_ROWS_NOTICE = f"Subsampling needs {MIN_ROWS} rows or more, so the intervals are unbounded."


def choose_subsample_size(row_count: int) -> int:
    """Return a size that grows with ``row_count``, but as a vanishing fraction of it."""
    return min(row_count // 3, round(2 * row_count ** (2 / 3)))


def estimate_on_subsamples(
    estimate: Callable[[Indices, np.random.Generator], Array],
    row_count: int,
    options: IntervalOptions,
) -> Array:
    """An estimate from each of many subsets of the rows, drawn without replacement."""
    reps = options.reps or max(200, round(min(10 / options.alpha, MAX_REPS)))
    if (reps + 1) * options.alpha < 1:
        raise OptionError(f"reps={reps} cannot resolve alpha={options.alpha:g}. Raise either.")
    rng, size = np.random.default_rng(options.seed), choose_subsample_size(row_count)
    subsets = (rng.choice(row_count, size, replace=False, shuffle=False) for _ in range(reps))
    return np.array([estimate(subset, rng) for subset in subsets])


def compute_rescaling(row_count: int, rate: float) -> float:
    """The ratio of the estimate's error to a subsample estimate's, for errors ∝ n^-rate."""
    return (choose_subsample_size(row_count) / row_count) ** rate


def compute_radius(deviations: Array, alpha: float) -> Array:
    """Each column's absolute deviation that a new one exceeds with probability ``alpha``."""
    return np.quantile(np.abs(deviations), 1 - alpha, axis=0, method="weibull")
