"""The bandwidth at which a local quadratic's bias at a boundary is small beside its error.

A pilot quartic on each side gives that bias for every candidate bandwidth, with the sample's own
weights and no expansion, so that the rule holds for a discrete running variable too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyvander

from wilks.arrays import TINY, Array, Indices


class Kernel(NamedTuple):
    """1 − u^power at a distance of u ≤ 1 bandwidths, or with no ``power`` a constant."""

    power: int | None

    def __call__(self, u: Array) -> Array:
        return (u <= 1).astype(float) if self.power is None else 1 - np.minimum(u, 1) ** self.power


KERNELS = {"triangular": Kernel(1), "epanechnikov": Kernel(2), "uniform": Kernel(None)}

LOCAL_SIZE, PILOT_SIZE = 3, 5
"""The coefficients on each side of the local quadratic and of the pilot."""

MAX_BIAS_RATIO = 0.2
"""The root mean square of the estimated bias and its error, in standard errors of the estimate.
In validation/causal_designs.py, 0.3 covered 91.5% under a sine, and 0.15 was up to a quarter wider
than rdrobust's interval."""

WEAK_F_STATISTIC = 20.0
"""A weak first stage widens the interval beyond its standard error, so rows are worth more bias.
`MAX_BIAS_RATIO` grows by this over the first stage's F, and at most doubles."""

PILOT_RATIO, PILOT_QUANTILE, MAX_PILOT_STEPS = 3.0, 0.98, 20
"""The pilot shrinks until it spans at most this many bandwidths. It starts at this quantile of the
distances, since each outlier would absorb one of its coefficients."""

PILOT_TOLERANCE = 0.02
"""The relative change in the pilot's span at which it has converged."""

MIN_SIDE_UNITS = 12
"""The rows, or clusters, that each side of a window has if the data allow."""

MAX_CELLS, CANDIDATE_COUNT = 512, 40
"""The cells that summarize a side, and the bandwidths between which the rule interpolates."""

MIN_RELATIVE_VARIANCE = 1e-20
"""Of the response's mean square. A smaller residual variance is rounding error."""


class Side:
    """The rows on one side of a cutoff, in cells of adjacent distances that keep ties together.

    Attributes
    ----------
    centres, totals, squared_totals : array
        Each cell's mean distance, and its sums of the weights and of their squares.
    min_bandwidth, min_span : float
        The lower bounds on the bandwidth and on the pilot's span.
    """

    def __init__(
        self, rows: Indices, distance: Array, weight: Array, cluster: Indices | None
    ) -> None:
        self.rows = rows[np.argsort(distance[rows])]
        self.distance, self.weight = distance[self.rows], weight[self.rows]
        self.cluster = None if cluster is None else cluster[self.rows]
        self.starts = np.r_[0, 1 + np.flatnonzero(np.diff(self.distance))]
        self.distinct_count = len(self.starts)
        if self.distinct_count > MAX_CELLS:
            # Cells are finest near the cutoff, where a small bandwidth needs them.
            ranks = np.linspace(0, 1, MAX_CELLS, endpoint=False) ** 2 * self.distinct_count
            self.starts = self.starts[np.unique(ranks.astype(int))]
        self.counts = np.diff(self.starts, append=len(rows))
        self.totals = np.add.reduceat(self.weight, self.starts)
        self.squared_totals = np.add.reduceat(self.weight**2, self.starts)
        self.centres = self.average_cells(self.distance)
        self.min_bandwidth = self._find_min_window(LOCAL_SIZE, MIN_SIDE_UNITS)
        self.min_span = self._find_min_window(PILOT_SIZE, 2 * MIN_SIDE_UNITS)

    def average_cells(self, sorted_values: Array) -> Array:
        return np.add.reduceat(self.weight * sorted_values, self.starts) / self.totals

    def _find_min_window(self, cell_count: int, unit_count: int) -> float:
        """Return the first distance beyond that many cells and units."""
        firsts = np.arange(min(unit_count, len(self.rows)))
        if self.cluster is not None:
            firsts = np.sort(np.unique(self.cluster, return_index=True)[1])[:unit_count]
        cell_count = max(cell_count, int(np.searchsorted(self.starts, firsts[-1], "right")))
        if cell_count < len(self.starts):
            return float(self.distance[self.starts[cell_count]])
        return float(self.distance[-1] * (1 + 1 / len(self.starts)))

    def compute_local_weights(self, bandwidths: Array, kernel: Kernel) -> Array:
        """Return the cells' weights in the local quadratic at the cutoff, for each bandwidth."""
        weights = kernel(self.centres / bandwidths[:, None]) * self.totals
        powers = polyvander(self.centres / self.centres[-1], 2 * LOCAL_SIZE - 2)
        moments = (weights @ powers)[:, np.add.outer(*2 * [np.arange(LOCAL_SIZE)])]
        return weights * (np.linalg.inv(moments)[:, 0] @ powers[:, :LOCAL_SIZE].T)


class Pilot(NamedTuple):
    """A side's orthonormal polynomials above the quadratic, at the cells, and their fit."""

    columns: Array  # without their own quadratic parts, which cause no bias
    coef: Array
    coef_variances: Array
    cell_variances: Array


class BandwidthChoice(NamedTuple):
    """``bias`` is the pilot's estimate of the local quadratic's bias at that bandwidth."""

    bandwidth: float
    bias: float


def select_bandwidth(
    sides: Sequence[Side], response: Array, kernel: Kernel, f_statistic: float = np.inf
) -> BandwidthChoice:
    """Choose for the limit of ``response`` on the first side, less that on any second side.

    ``f_statistic`` is that of a fuzzy design's first stage.
    """
    max_ratio = MAX_BIAS_RATIO * (1 + 1 / max(1.0, f_statistic / WEAK_F_STATISTIC))
    values = [response[side.rows] - response.mean() for side in sides]
    means = [side.average_cells(y) for side, y in zip(sides, values, strict=True)]
    squares = [
        np.add.reduceat(side.weight * (y - mean.repeat(side.counts)) ** 2, side.starts)
        for side, y, mean in zip(sides, values, means, strict=True)
    ]
    summaries = list(zip(sides, values, means, squares, strict=True))
    minimum = max(side.min_bandwidth for side in sides)
    span = max(minimum, *(s.distance[int(PILOT_QUANTILE * len(s.rows))] for s in sides))
    for _ in range(MAX_PILOT_STEPS):
        pilots = [_fit_pilot(*side, span) for side in summaries]
        candidates = np.geomspace(minimum, span, CANDIDATE_COUNT)
        ratios = np.maximum.accumulate(_compute_bias_ratios(sides, pilots, candidates, kernel))
        bandwidth = float(np.interp(max_ratio**2, ratios, candidates))
        if PILOT_RATIO * bandwidth > (1 - PILOT_TOLERANCE) * span:
            break
        span = PILOT_RATIO * bandwidth
    remainders = [pilot.columns @ pilot.coef for pilot in pilots]
    return BandwidthChoice(bandwidth, _compute_jump(sides, remainders, bandwidth, kernel))


def estimate_jump(
    sides: Sequence[Side], response: Array, bandwidth: float, kernel: Kernel
) -> float:
    """Return the local quadratic estimate from the cells, which serves only for tuning."""
    means = [side.average_cells(response[side.rows]) for side in sides]
    return _compute_jump(sides, means, bandwidth, kernel)


def estimate_jump_variance(
    sides: Sequence[Side], response: Array, bandwidth: float, kernel: Kernel
) -> float:
    """Return roughly the variance of `estimate_jump`, from that of each side's window."""
    total = TINY
    for side in sides:
        weights = side.compute_local_weights(np.array([bandwidth]), kernel)[0] / side.totals
        variance = response[side.rows[side.distance <= bandwidth]].var()
        total += float(variance * weights**2 @ side.squared_totals)
    return total


def _compute_jump(
    sides: Sequence[Side], means: Sequence[Array], bandwidth: float, kernel: Kernel
) -> float:
    weights = (side.compute_local_weights(np.array([bandwidth]), kernel)[0] for side in sides)
    first, *others = map(np.dot, weights, means, strict=True)
    return float(first - sum(others))


def _fit_pilot(side: Side, values: Array, means: Array, squares: Array, span: float) -> Pilot:
    count = int(np.searchsorted(side.centres, max(span, side.min_span), "right"))
    row_count, totals = int(side.counts[:count].sum()), side.totals[:count]
    powers = polyvander(side.centres / side.centres[count - 1], min(PILOT_SIZE, count) - 1)
    inverse = np.linalg.pinv(np.linalg.qr(powers[:count] * np.sqrt(totals)[:, None], "r"))
    orthonormal = powers[:count] @ inverse
    coef = (totals * means[:count]) @ orthonormal
    fitted = orthonormal @ coef
    variance = (squares[:count].sum() + totals @ (means[:count] - fitted) ** 2) / totals.sum()
    variance *= row_count / max(1, row_count - len(coef))
    variance += MIN_RELATIVE_VARIANCE * (means @ means) / len(means)
    if side.cluster is not None:
        scores = values[:row_count] - fitted.repeat(side.counts[:count])
        scores *= side.weight[:row_count] * orthonormal[:, -1].repeat(side.counts[:count])
        sums = np.bincount(side.cluster[:row_count], scores)
        variance *= max(1.0, sums @ sums / (scores @ scores + TINY))
    coef_variances = variance * side.squared_totals[:count] @ orthonormal[:, LOCAL_SIZE:] ** 2
    higher = powers[:, LOCAL_SIZE:] @ inverse[LOCAL_SIZE:, LOCAL_SIZE:]
    cell_variances = variance * side.squared_totals / side.totals**2
    return Pilot(higher, coef[LOCAL_SIZE:], coef_variances, cell_variances)


def _compute_bias_ratios(
    sides: Sequence[Side], pilots: Sequence[Pilot], bandwidths: Array, kernel: Kernel
) -> Array:
    """Return the squared bias over the variance, for each bandwidth.

    The squares are summed over sides and polynomials, since a pilot that fits badly can make their
    biases cancel. Each includes its own variance, which bounds the bandwidth if no bias shows.
    """
    squared_bias, variance = np.zeros(len(bandwidths)), np.full(len(bandwidths), TINY)
    for side, pilot in zip(sides, pilots, strict=True):
        weights = side.compute_local_weights(bandwidths, kernel)
        squared_bias += np.square(weights @ pilot.columns) @ (pilot.coef**2 + pilot.coef_variances)
        variance += weights**2 @ pilot.cell_variances
    return squared_bias / variance
