"""Clusters observed over time: dependence within a cluster, and between rows close in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.errors import DataError
from wilks.sampling.contrasts import (
    MIN_RETAINED_FRACTION,
    Contrasts,
    GroupSums,
    VarianceEstimate,
    gather_rows,
)
from wilks.sampling.design import DesignFrame
from wilks.sampling.multiway import MultiwayClusters, combine_dimensions, read_dimensions
from wilks.sampling.time_series import HAC, MIN_BLOCK_COUNT, choose_hac_bandwidth, sum_bartlett

BLOCK_COUNT_FACTOR = 0.4
"""Times T^(2/3), the degrees of freedom that Lazarus, Lewis, Stock and Watson take of T periods."""

FULL_WEIGHT_EXCESS = 10.0
"""The blocks count in full once they add this multiple of the clusters' variance, over T − 1. In a
short panel their noise would widen the interval by cluster 1.4 times at T = 3, and 2.5 at T = 2."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel(MultiwayClusters):
    """Blocks of consecutive periods are a last dimension of clusters.

    The default so allows for a cluster's persistent errors, as "CR1" does, and for persistent
    shocks to all clusters, as "DK" does. Either alone is invalid under the other's dependence.
    """

    periods: GroupSums

    options = frozenset({"cluster", "time"})
    cov_types = MultiwayClusters.cov_types | {
        "HAC": HAC._replace(clustered=True),
        "DK": HAC._replace(
            power=0, df_corrected=True, clustered=True, requirement="both `cluster` and `time`."
        ),
    }

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"periods": None} if self.is_partitioned else {})

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        times, period = np.unique(gather_rows(frame.get_extra_numeric("time")), return_inverse=True)
        if (count := len(times)) < 2:
            label = frame.format_extra_label("time")
            raise DataError(f"{label} has only one value. Leave `time` out.")
        block_count = max(MIN_BLOCK_COUNT, int(BLOCK_COUNT_FACTOR * count ** (2 / 3)) + 1)
        block: Indices = period * min(block_count, count) // count
        periods = GroupSums(len(period), period, count)
        return cls.from_dimensions(frame, [*read_dimensions(frame), block], periods=periods)

    def describe_units(self) -> dict[str, str]:
        return {
            "Clusters": " by ".join(map(str, self.sizes[:-1])),
            "Periods": f"{self.periods.group_count}, in {self.sizes[-1]} blocks",
        }

    def get_named_df(self, cov_type: str | None) -> float:
        if cov_type in ("HAC", "DK"):
            return self.periods.group_count - 1.0
        return min(self.sizes[:-1]) - 1.0 if cov_type in ("CR0", "CR1") else self.get_reference_df()

    def get_main_contrasts(self, cov_type: str) -> Sequence[Contrasts]:
        return (
            [self.periods] if cov_type in ("HAC", "DK") else self.contrasts[: len(self.sizes) - 1]
        )

    def get_signs(self, cov_type: str) -> Array:
        """CR0 and CR1 use `cluster` alone."""
        signs = super().get_signs(cov_type)
        return signs if cov_type == "multiway" else signs * ~self._includes_time

    def compute_total_variance(
        self, cov_type: str, scores: Array, counts: Array | None, reference: Array | None = None
    ) -> Array:
        """DK is Driscoll and Kraay's at fixest's lag, T^(1/4). HAC chooses its own lag."""
        if cov_type not in ("HAC", "DK"):
            return super().compute_total_variance(cov_type, scores, counts)
        repeats, bandwidth = (
            1 if counts is None else counts,
            int(self.periods.group_count**0.25) + 1,
        )
        if cov_type == "HAC" and reference is not None:
            bandwidth = choose_hac_bandwidth(self.periods.apply(reference * repeats))
        return sum_bartlett(self.periods.apply(scores * repeats), bandwidth)

    def combine_estimates(self, estimates: Sequence[VarianceEstimate]) -> VarianceEstimate:
        """Interpolate from the variance by `cluster` alone to that with the blocks too.

        The blocks have no weight for a target that belongs to one, as a period's effect does.
        """
        count, signs, kept = len(self.sizes) - 1, self.get_signs("multiway"), ~self._includes_time
        by_cluster = combine_dimensions(list(compress(estimates, kept)), signs[kept], count)
        with_blocks = super().combine_estimates(estimates)
        blocks, cells = estimates[count], estimates[-1].variance
        excess = (blocks.variance - cells) / (np.maximum(by_cluster.variance, cells) + TINY)
        weight = np.clip(excess * (self.periods.group_count - 1) / FULL_WEIGHT_EXCESS, 0, 1) ** 2
        weight *= blocks.retained > MIN_RETAINED_FRACTION
        return by_cluster._replace(
            variance=by_cluster.variance + weight * (with_blocks.variance - by_cluster.variance),
            df=1 / ((1 - weight) / by_cluster.df + weight / with_blocks.df + TINY),
        )

    @property
    def _includes_time(self) -> Mask:
        return np.array([len(self.sizes) - 1 in subset for subset in self.subsets])
