"""The values of a kernel's variable in a sample, with their sort order and bandwidths."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from wilks.arrays import Array, Indices
from wilks.nuisance.residualizer import map_column_batches
from wilks.smoothing.bandwidth import choose_bandwidths

MIN_NEIGHBOURS = 4
"""The number of observations in a typical window at the minimum bandwidth."""


class WeightedRows(Protocol):
    """The members of a `Sample` that a residualizer reads."""

    @property
    def weight(self) -> Array | None: ...
    @property
    def total_weight(self) -> Array | None: ...
    @property
    def count(self) -> Array | None: ...
    @property
    def cluster(self) -> Indices | None: ...
    @property
    def nobs(self) -> float: ...


@dataclass(frozen=True)
class KernelPositions:
    """The kernel's variable in the order of a sample: in ascending u, unless it has clusters."""

    u: Array
    sample: WeightedRows

    @cached_property
    def order(self) -> Indices | None:
        """The rows in ascending u, or None if they are sorted."""
        return None if self.sample.cluster is None else np.argsort(self.u).astype(np.uint32)

    @property
    def ranks(self) -> Indices:
        """Each row's index in `order`."""
        return self.unsort_columns(np.arange(len(self.u), dtype=np.uint32))

    @cached_property
    def weights(self) -> Array:
        """Each row's weight, with its repeats."""
        total = self.sample.total_weight
        return np.ones(len(self.u)) if total is None else total

    @cached_property
    def sorted_rows(self) -> tuple[Array, Array]:
        """u and the weights, in ascending u."""
        equal = self.sample.total_weight is None
        return self.sort_columns(self.u), self.weights if equal else self.sort_columns(self.weights)

    def sort_columns(self, columns: Array) -> Array:
        return columns if self.order is None else columns.take(self.order, axis=-1)

    def unsort_columns(self, columns: np.ndarray) -> np.ndarray:
        if self.order is None:
            return columns
        out = np.empty_like(columns)
        out[..., self.order] = columns
        return out

    def apply_weights(self, columns: Array) -> Array:
        return columns if self.sample.total_weight is None else columns * self.weights

    def centre_columns(self, columns: Array) -> Array:
        return columns - self.compute_means(columns)

    def compute_means(self, columns: Array) -> Array:
        sums = columns.sum(axis=-1) if self.sample.total_weight is None else columns @ self.weights
        return (sums / (self._mean_weight * self.sample.nobs))[..., None]

    def choose_bandwidths(self, columns: Array) -> Array:
        """Return the bandwidth that predicts each column best.

        Rows of one cluster at one value of u predict each other, which would favour the smallest
        bandwidth, so they count as one observation.
        """
        if self.sample.cluster is None:
            weights = self.weights if self._mean_weight == 1 else self.weights / self._mean_weight
            choose = partial(choose_bandwidths, self.u, weights=weights)
            return map_column_batches(lambda batch: choose(self.centre_columns(batch)), columns)
        bin_index, order, u = self._bin_by_cluster()
        masses = np.bincount(bin_index, self.sample.total_weight)
        weighted = (self.apply_weights(self.centre_columns(column)) for column in columns)
        sums = [np.bincount(bin_index, column) for column in weighted]
        return choose_bandwidths(u, (sums / masses)[:, order])

    @cached_property
    def min_bandwidth(self) -> float:
        """The half-width at which a typical window holds `MIN_NEIGHBOURS` observations."""
        if self.sample.cluster is None:
            u, count = self.u, self.sample.count
        else:
            u, count = self._bin_by_cluster()[2], None
        totals = np.arange(1, len(u) + 1) if count is None else count.cumsum()
        low, high = u[totals.searchsorted(totals[-1] * np.array([0.25, 0.75]))]
        return float(MIN_NEIGHBOURS * (high - low or u[-1] - u[0]) / totals[-1])

    @cached_property
    def _mean_weight(self) -> float:
        return self.weights.sum() / self.sample.nobs

    def _bin_by_cluster(self) -> tuple[Indices, Indices, Array]:
        """Return each row's bin of u within its cluster, the bins in ascending u, and their u."""
        low, steps = self.u.min(), max(256, 4 * np.sqrt(self.sample.nobs))
        rounded = np.round((self.u - low) * (steps / np.ptp(self.u)))
        bin_index, first_rows = self.assign_cells(rounded)
        order = np.argsort(self.u[first_rows])
        return bin_index, order, self.u[first_rows[order]]

    def assign_cells(self, steps: Array) -> tuple[Indices, Indices]:
        """Each row's cell, by its cluster and a step function of u, and each cell's first row."""
        assert self.sample.cluster is not None and self.order is not None
        # A key that holds both sorts several times faster than a stable sort of the clusters.
        keys = self.sample.cluster[self.order].astype(np.uint64) << np.uint64(32)
        keys += np.arange(len(keys), dtype=np.uint32)
        keys.sort()
        grouped = self.order[keys.astype(np.uint32)]
        is_cell_start = find_run_starts(self.sample.cluster, steps[grouped])
        cell = np.empty(len(steps), np.int32)
        cell[grouped] = is_cell_start.cumsum(dtype=np.int32) - 1
        return cell, grouped[is_cell_start]


def find_run_starts(*keys: np.ndarray) -> np.ndarray:
    """Whether each row differs from the one before it in any key."""
    return np.r_[True, np.any([key[1:] != key[:-1] for key in keys], axis=0)]
