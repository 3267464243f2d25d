"""Removal of a smooth function by differences between neighbouring rows."""

import numpy as np

from wilks.arrays import Array, Indices
from wilks.nuisance.positions import KernelPositions
from wilks.smoothing.local_linear import KernelWindowSums


class DifferenceOperator:
    """Δr − γ₀ − γ₁Δu between neighbours in u, with γ fitted by least squares.

    Each difference is stored at the later of its rows, and scaled so that the row's own weight
    gives it the inverse of its variance. ``order`` sorts the rows by u.
    """

    def __init__(self, positions: KernelPositions, order: Indices | slice) -> None:
        self.positions, self.order = positions, order
        sample, u = positions.sample, positions.u[order]
        prior = None if sample.weight is None else sample.weight[order]
        self.weights = np.full(len(u) - 1, 0.5)
        if prior is not None:
            self.weights = prior[1:] * prior[:-1] / (prior[1:] + prior[:-1])
        # Repeated rows add differences of zero, which only γ₀ sees.
        repeats = positions.weights.sum() - (len(u) if prior is None else prior.sum())
        self.mass = self.weights.sum() + repeats / 2
        self.gaps = np.diff(u) / (u[-1] - u[0])
        squares = self.gaps**2 @ self.weights
        self.gaps -= self.gaps @ self.weights / self.mass
        centred_squares = self.gaps**2 @ self.weights
        # On an even grid γ₁Δu is γ₀ again, and the centred gaps are rounding error.
        self.gaps *= 0 if centred_squares < 1e-12 * squares else centred_squares**-0.5

    def residualize(self, columns: Array) -> Array:
        differences, weight = self._compute_differences(columns), self.positions.sample.total_weight
        squared_scale = 0.5 if weight is None else self.weights / weight[self.order][1:]
        differences[..., 1:] *= np.sqrt(squared_scale)
        return self._unsort_columns(differences)

    def apply_form(self, columns: Array) -> Array:
        """Qr, the gradient of half the sum of squares, for each unit of a row's weight."""
        differences = self._compute_differences(columns)
        differences[..., 1:] *= self.weights
        differences[..., :-1] -= differences[..., 1:]
        return self._unsort_columns(differences) / self.positions.weights

    def _compute_differences(self, columns: Array) -> Array:
        """A zero, and then the adjusted differences."""
        out = np.zeros(columns.shape)
        for column, row in zip(np.atleast_2d(columns), np.atleast_2d(out), strict=True):
            values = column[self.order]
            differences = np.subtract(values[1:], values[:-1], out=row[1:])
            differences -= differences @ self.weights / self.mass
            differences -= (differences * self.weights) @ self.gaps * self.gaps
        return out

    def _unsort_columns(self, columns: Array) -> Array:
        if isinstance(self.order, slice):
            return columns
        out = np.empty_like(columns)
        out[..., self.order] = columns
        return out


class PairwiseDifferences:
    """Σ_{i<j} w_i w_j K((u_i − u_j)/h)(r_i − r_j)², over the mean weight of a row's neighbours."""

    def __init__(self, positions: KernelPositions, bandwidth: float) -> None:
        self.positions, self.bandwidth = positions, bandwidth
        u, weights = positions.sorted_rows
        self.window_sums = KernelWindowSums(u, bandwidth, weights)
        self.degrees = self.window_sums.compute_sums(np.ones(len(u)))
        self.mean_degree = np.average(self.degrees, weights=weights)

    def apply_form(self, columns: Array) -> Array:
        """Qr, the gradient of half the sum of squares, for each unit of a row's weight."""
        values = self.positions.sort_columns(columns)
        products = self.window_sums.compute_sums(values)
        products -= self.degrees * values
        products /= -self.mean_degree
        return self.positions.unsort_columns(products)
