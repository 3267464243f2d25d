"""Clusters with far more rows than coefficients.

Leverages see a cluster only through the cross-products of its Jacobian and its residuals. A few
pseudo-rows have the same cross-products, and replace it wherever that saves passes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.linalg.group_totals import GroupTotals
from wilks.linalg.jacobian_block import JacobianBlock, find_group_slices
from wilks.linalg.matrices import Factorization
from wilks.problem import DirectionalStatistics, HigherOrderTerms
from wilks.units import clusters
from wilks.units.rows import RowUnits

MIN_CLUSTER_ROWS = 1500
MIN_ROWS_PER_COEFFICIENT = 30
"""The mean cluster size above which compression costs less than the passes that it saves."""


def has_large_clusters(rows: RowUnits, cluster: Indices) -> bool:
    """Whether `LargeClusterUnits` apply, given that no fixed effect is nested in the clusters."""
    layout, size = rows.jacobian.layout, len(cluster) / (cluster[-1] + 1)
    min_size = max(MIN_CLUSTER_ROWS, MIN_ROWS_PER_COEFFICIENT * layout.size)
    return size > min_size and not layout.levels and rows.offset is None


class LargeClusterUnits(clusters.ClusterUnits):
    def compute_scores(self, inverse: Factorization, power: float = 0) -> GroupTotals:
        weighted = power == 0.5 and self.prior is not None
        if weighted or not (power or "_compact" in vars(self)):
            return super().compute_scores(inverse, power)
        return self._compact.compute_scores(inverse, power)

    def apply_information(self, direction: Array) -> GroupTotals:
        if "_compact" in vars(self):
            return self._compact.apply_information(direction)
        return super().apply_information(direction)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        return self._compact.compute_directional_stats(
            directions, inverse, higher_order=higher_order
        )

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        return self._compact.compute_optimism(inverse, target_direction)

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        return self._compact.compute_full_leverage_information(directions, inverse)

    @cached_property
    def _compact(self) -> _CompressedClusterUnits:
        rows, size = self.rows, self.rows.jacobian.layout.size
        weight, residual = rows.weight * rows.counts, rows.residual * rows.counts
        slices = find_group_slices(self.cluster)
        products = np.empty((len(slices), size + 1, size + 1))
        for out, part in zip(products, slices, strict=True):
            jacobian = rows.jacobian.slice_rows(part)
            out[:size, :size] = jacobian.compute_gram(weight[part]).to_dense()
            out[size, :size] = out[:size, size] = jacobian.transposed_dot(residual[part])
            out[size, size] = residual[part] @ (residual[part] / np.maximum(weight[part], TINY))
        lengths = np.sqrt(np.maximum(np.einsum("gjj->gj", products), TINY))[:, :, None]
        values, eigenvectors = np.linalg.eigh(products / lengths / lengths.transpose(0, 2, 1))
        roots = np.hstack(list(lengths * eigenvectors * np.sqrt(np.maximum(values, 0))[:, None]))
        ones, jacobian = np.ones(roots.shape[1]), JacobianBlock.from_dense(roots[:size])
        pseudo_rows = RowUnits(jacobian, 0 * ones, roots[size], ones, adjusted=rows.adjusted)
        cluster = np.repeat(np.arange(len(slices), dtype=np.int32), size + 1)
        return _CompressedClusterUnits(
            pseudo_rows, cluster, original_rows=rows, original_cluster=self.cluster
        )


@dataclass(kw_only=True)
class _CompressedClusterUnits(clusters.ClusterUnits):
    original_rows: RowUnits
    original_cluster: Indices

    @property
    def _sizes(self) -> Indices:
        return np.bincount(self.original_cluster)

    def _compute_row_higher_order(
        self, directions: Array, t: Array, inverse: Factorization
    ) -> HigherOrderTerms | None:
        rows, cluster = self.original_rows, self.original_cluster
        if rows.slope is None:
            return None
        tolerance = clusters.HIGHER_ORDER_TOLERANCE
        deleted = self._solve_leave_one_out(self._pearson, inverse, None, tolerance)
        scores, t = self._compute_totals(deleted), rows.jacobian.dot(directions)
        shifts = rows.jacobian.dot_by_group(scores.solve_core(inverse), cluster)
        optimism = float(scores.compute_squared_norms(inverse).sum())
        return clusters.compute_constrained_higher_order(
            rows, cluster, t, inverse, shifts, scores.dot(directions), optimism
        )
