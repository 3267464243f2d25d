"""Clusters in several dimensions: two rows may be dependent if they share any cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np
import pandas as pd

from wilks.arrays import TINY, Array, Indices
from wilks.errors import OptionError, warn_user
from wilks.sampling.clusters import read_clusters
from wilks.sampling.contrasts import (
    ContrastDesign,
    Contrasts,
    GroupSums,
    VarianceEstimate,
    gather_rows,
)
from wilks.sampling.design import ROW_COV_TYPES, CovarianceType, DesignFrame, list_roles

MAX_DIMENSIONS = 4
"""The covariance has a term for each subset of the dimensions."""

EXCESS_POWER, MAX_EXCESS_INFLATION = 1.5, 2.0
"""A dimension's excess is divided by this power of the fraction that fitting retains, up to the
cap. On 10 by 15 clusters the jackknife's power of 1 covers a slope 93.5% of the time, and 2 covers
an intercept 97%."""

FULL_DF_FRACTION = 0.6
"""Once the clusters' excess is this fraction of the variance, their degrees of freedom apply in
full. Without dependence it seldom is. Chosen by simulation, on 10 by 15 clusters."""

MAX_DEFICIT_FRACTION = 0.15
"""Dimensions whose variance is below the cells' subtract at most this fraction of the latter. At 0,
noise can only add variance, and the coverage is 97.4% on independent rows in 10 by 15 clusters."""

_SUM = CovarianceType("cluster", clustered=True, additive=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiwayClusters(ContrastDesign):
    """The units are the rows, in any order.

    ``contrasts`` has the totals over the cells of each of the ``subsets`` of the dimensions: first
    the single dimensions, and last the cells of all. ``sizes`` counts each dimension's clusters.
    """

    subsets: tuple[tuple[int, ...], ...]
    sizes: tuple[int, ...]

    options = frozenset({"cluster", "cluster[2]"})
    unit_name = "row"
    cov_types = ROW_COV_TYPES | {
        "CR0": _SUM,
        "CR1": _SUM._replace(df_corrected=True),
        "multiway": _SUM._replace(
            df_corrected=True, requirement="several `cluster` columns, or `cluster` with `time`."
        ),
    }
    default_cov_type = "multiway"

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        return cls.from_dimensions(frame, read_dimensions(frame))

    @classmethod
    def from_dimensions(cls, frame: DesignFrame, codes: Sequence[Indices], **fields: Any) -> Self:
        """Build the design from each dimension's ``codes``, which have no gaps."""
        if len(codes) > MAX_DIMENSIONS:
            raise OptionError(
                f"`cluster` and `time` take at most {MAX_DIMENSIONS} columns together."
            )
        is_partitioned = not isinstance(codes[0], np.ndarray)
        has_repeats = "freq_weights" in frame.roles
        cells: dict[tuple[int, ...], Indices] = {
            (j,): gather_rows(each).astype(np.intp) for j, each in enumerate(codes)
        }
        sums = {key: GroupSums(len(each), each, int(each.max()) + 1) for key, each in cells.items()}
        for length in range(2, len(codes) + 1):
            for key in combinations(range(len(codes)), length):
                sums[key] = _cross_groups(sums[key[:-1]], sums[key[-1:]], has_repeats)
        return cls(
            contrasts=tuple(sums.values()),
            subsets=tuple(sums),
            sizes=tuple(sums[key].group_count for key in cells),
            is_partitioned=is_partitioned,
            **fields,
        )

    def describe_units(self) -> dict[str, str]:
        return {"Clusters": " by ".join(map(str, self.sizes))}

    def get_unit_labels(self, get_row_labels: Callable[[], pd.Index], count: int) -> pd.Index:
        return get_row_labels()

    def get_reference_df(self) -> float:
        return min(self.sizes) - 1.0

    def get_main_contrasts(self, cov_type: str) -> Sequence[Contrasts]:
        return self.contrasts[: len(self.sizes)]

    def get_signs(self, cov_type: str) -> Array:
        """Return each term's sign in Cameron, Gelbach and Miller's sum."""
        return np.array([1.0 if len(subset) % 2 else -1.0 for subset in self.subsets])

    def compute_total_variance(
        self, cov_type: str, scores: Array, counts: Array | None, reference: Array | None = None
    ) -> Array:
        """CR0 and CR1 are the signed sum. "multiway" is at least each of that sum's terms."""
        if self.cov_types[cov_type].additive:
            return super().compute_total_variance(cov_type, scores, counts)
        indices = np.flatnonzero(signs := self.get_signs(cov_type))
        terms = np.array([self.contrasts[j].compute_covariance(scores, counts) for j in indices])
        total = np.tensordot(signs[indices], terms, 1)
        largest = terms.diagonal(axis1=1, axis2=2).max(axis=0)
        if cov_type == "multiway":
            return _make_semidefinite(total, terms[-1], np.maximum(total.diagonal(), largest))
        if (is_negative := total.diagonal() < 0).any():
            warn_user(
                f"The {cov_type} sum over the cluster dimensions gives a negative variance, which "
                "the largest of the sum's terms replaces. Prefer the default method."
            )
            np.fill_diagonal(total, np.where(is_negative, largest, total.diagonal()))
        return total

    def combine_estimates(self, estimates: Sequence[VarianceEstimate]) -> VarianceEstimate:
        return combine_dimensions(estimates, self.get_signs("multiway"), len(self.sizes))


def combine_dimensions(
    estimates: Sequence[VarianceEstimate], signs: Array, count: int
) -> VarianceEstimate:
    """Add to the cells' variance the excess over it of each of the ``count`` dimensions.

    An excess comes from shocks to whole clusters, of which fitting removes more than of
    independent errors, so it gets a further leverage correction. It rests on few clusters,
    and lowers the degrees of freedom only as far as it matters.
    """
    if count == 1:
        return estimates[0]
    variances, dfs, retained = map(np.array, zip(*estimates, strict=True))
    cells = variances[-1]
    excess = np.maximum(variances[:count] - cells, 0)
    inflated = excess * np.minimum(retained[:count] ** -EXCESS_POWER, MAX_EXCESS_INFLATION)
    signed_sum = signs @ variances + (inflated - excess).sum(axis=0)
    total = np.maximum(signed_sum, cells + inflated.max(axis=0))
    weight = np.minimum((1 - cells / (total + TINY)) / FULL_DF_FRACTION, 1) ** 2
    inverse_df = (inflated / dfs[:count]).sum(axis=0) / (inflated.sum(axis=0) + TINY)
    df = 1 / np.maximum(weight * inverse_df, 1 / dfs[-1] + TINY)
    variance = np.maximum(signed_sum, total - MAX_DEFICIT_FRACTION * cells)
    return VarianceEstimate(variance, df, retained.min(axis=0))


def read_dimensions(frame: DesignFrame) -> list[Indices]:
    """Return the codes of each `cluster` column."""
    return [read_clusters(frame, role).codes for role in list_roles(frame.roles, "cluster")]


def _cross_groups(first: GroupSums, second: GroupSums, has_repeats: bool) -> GroupSums:
    """Return the totals over the cells of two groupings. A row's repeats share its cell."""
    if first.codes is None or second.codes is None:
        return first if first.codes is None else second
    keys = first.codes * second.group_count + second.codes
    # Sorting without indices is several times faster, and a panel has one row in each cell.
    if not has_repeats and ((keys[1:] > keys[:-1]).all() or np.diff(np.sort(keys)).all()):
        return GroupSums(len(keys), None, len(keys))
    codes, distinct = pd.factorize(keys)
    return GroupSums(len(keys), codes, len(distinct))


def _make_semidefinite(total: Array, cells: Array, diagonal: Array) -> Array:
    """Return a covariance with this ``diagonal``, correlated as ``total`` raised to ``cells``."""
    scale = np.outer(*[np.sqrt(np.maximum(diagonal, TINY))] * 2)
    eigenvalues, eigenvectors = np.linalg.eigh((total - cells) / scale)
    raised = cells / scale + (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T
    return scale * raised / np.outer(*[np.sqrt(np.maximum(raised.diagonal(), TINY))] * 2)
