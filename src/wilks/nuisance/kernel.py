"""Removal of a smooth function of one variable by the local linear smoother."""

from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices
from wilks.nuisance.positions import KernelPositions, find_run_starts
from wilks.nuisance.residualizer import map_column_batches
from wilks.smoothing.local_linear import LocalLinearSmoother

MAX_ABSORBED_FRACTION = 0.9
"""The maximum fraction of a residual's variance that the leverage correction restores."""


class KernelResidualizer:
    """R = I − S, for the local linear smoother S."""

    def __init__(self, positions: KernelPositions, bandwidth: float) -> None:
        self.positions, self.bandwidth = positions, float(bandwidth)
        u, weights = positions.sorted_rows
        self.local = LocalLinearSmoother(u, bandwidth, weights=weights)

    def residualize(self, columns: Array) -> Array:
        # R ignores a constant, and a large one would cost the running sums their digits.
        residuals = self.positions.sort_columns(columns) - self.positions.compute_means(columns)
        residuals -= self.local.apply(residuals)
        return self.positions.unsort_columns(residuals)

    def evaluate_curve(self, at: Array, columns: Array) -> Array:
        """S times the columns, at any points."""

        def smooth_batch(batch: Array) -> Array:
            means = self.positions.compute_means(batch)
            return self.local.evaluate_curve(at, self.positions.sort_columns(batch - means)) + means

        return map_column_batches(smooth_batch, columns)

    def apply_adjoint(self, columns: Array) -> Array:
        """Rᵀ, under the weighted inner product."""

        def residualize_batch(batch: Array) -> Array:
            transposed = self.local.apply_transpose(self.positions.sort_columns(batch))
            return batch - self.positions.unsort_columns(transposed)

        return map_column_batches(residualize_batch, columns)

    @cached_property
    def edf(self) -> float:
        """tr S."""
        return float(self.local.weights @ self.local.diagonal)

    @cached_property
    def residual_df(self) -> float:
        """tr RᵀR."""
        return self.positions.sample.nobs - float(self.local.weights @ self._absorbed)

    def correct_leverage(self, residuals: Array, power: float, cluster: Indices | None) -> Array:
        """(I − H)^(−power) on each unit's residuals, H being the curve's leverage on that unit.

        For a row, 1 − H is the diagonal of RRᵀ. For a cluster, the curve is taken as a step
        function with the same leverages, each step using one degree of freedom: it absorbs a
        fraction of the mean of the cluster's rows on each step.
        """
        if not power:
            return residuals
        positions, prior = self.positions, self.positions.sample.weight
        absorbed = positions.unsort_columns(self._absorbed)
        if cluster is None:
            fraction = absorbed if prior is None else absorbed * prior
            return residuals * (1 - np.minimum(fraction, MAX_ABSORBED_FRACTION)) ** -power
        used = np.cumsum(self.local.weights * self._absorbed)
        tie = np.maximum.accumulate(np.arange(len(used)) * find_run_starts(self.local.u))
        steps = np.floor(np.r_[0, used][tie] * round(used[-1]) / used[-1] + 1e-6)
        cell = positions.assign_cells(positions.unsort_columns(steps))[0]
        weights = positions.weights
        means = np.bincount(cell, weights * residuals) / np.bincount(cell, weights)
        fraction = np.minimum(np.bincount(cell, weights * absorbed), MAX_ABSORBED_FRACTION)
        return residuals + (means * ((1 - fraction) ** -power - 1))[cell]

    def find_min_bandwidth(self, columns: Array) -> float:
        """Return the smallest bandwidth, up to this one, that any of ``columns`` requires.

        Among many columns one selects a small bandwidth by chance. So its residuals must also be
        autocorrelated at that bandwidth, with a z-score above the expected maximum of all.
        """
        widths = self.positions.choose_bandwidths(columns)
        threshold = np.sqrt(2 * np.log(len(columns)))
        for j in np.argsort(widths)[: np.count_nonzero(widths < self.bandwidth)]:
            bandwidth = max(widths[j], self.positions.min_bandwidth)
            narrow = KernelResidualizer(self.positions, bandwidth)
            if not threshold or narrow.is_autocorrelated(self.residualize(columns[j]), threshold):
                return float(widths[j])
        return self.bandwidth

    def is_autocorrelated(self, column: Array, threshold: float) -> bool:
        """Whether Σ_{i≠j} S_ij z_i z_j exceeds ``threshold`` standard errors."""
        local, prior = self.local, self.positions.sample.weight
        z = self.positions.sort_columns(column)
        scaled = z if prior is None else z * self.positions.sort_columns(prior)
        diagonal_part = local.diagonal * scaled
        products = local.weights * z @ (local.apply(z) - diagonal_part)
        variances = local.compute_variance(local.u, z * scaled) - diagonal_part**2
        variance = 2 * local.weights * z * scaled @ variances
        return bool(products > threshold * np.sqrt(np.maximum(variance, 0)))

    @cached_property
    def _absorbed(self) -> Array:
        """The diagonal of I − RRᵀ for a row of unit weight, in ascending u."""
        return 2 * self.local.diagonal - self.local.row_squares
