"""Eilers and Marx's P-splines, with mgcv's knots and scaling."""

from functools import lru_cache

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg import kernels
from wilks.terms.bases.basis import Basis, diagonalized


class PSpline(Basis):
    """Cubic B-splines on equal spans, with a penalty on second differences."""

    def __init__(self, u: Array, size: int) -> None:
        super().__init__(u, size)
        self.width = size
        margin = (self.high - self.low) / 1000  # mgcv's extension of the range
        self.origin = self.low - margin
        self.spacing = (self.high - self.low + 2 * margin) / (size - 3)

    def fill_bands(self, u: Array, starts: Indices, values: Array) -> None:
        kernels.fill_cubic_bands(u, self.origin, self.spacing, self.size - 3, starts[0], values[0])

    def evaluate_derivative(self, u: Array, weights: Array) -> Array:
        slopes = np.diff(weights) / self.spacing
        return _evaluate_quadratic_spline(u, self.origin, self.spacing, slopes)

    @property
    def span_ends(self) -> Array:
        return self.origin + self.spacing * np.arange(self.size - 2)

    def spectrum(self) -> tuple[Array, Array]:
        return _compute_spectrum(self.size)


@kernels.jit
def _evaluate_quadratic_spline(u: Array, origin: float, spacing: float, weights: Array) -> Array:
    """A quadratic spline on equal spans from ``origin``, constant beyond both ends."""
    out, span_count, inverse_spacing = np.empty(u.size), weights.size - 2, 1.0 / spacing
    for i in range(u.size):
        position = min(max((u[i] - origin) * inverse_spacing, 0.0), float(span_count))
        span = min(max(int(position), 0), span_count - 1)
        t, middle = position - span, weights[span + 1]
        outer_terms = (weights[span] - middle) * (1.0 - t) ** 2 + (
            weights[span + 2] - middle
        ) * t * t
        out[i] = middle + 0.5 * outer_terms
    return out


@lru_cache(maxsize=16)
def _compute_spectrum(size: int) -> tuple[Array, Array]:
    differences = np.diff(np.eye(size), 2, axis=0)
    # Scaled to a unit 1-norm, so that `sp` means what it does in mgcv.
    norm = np.abs(differences.T @ differences).sum(axis=0).max()
    return diagonalized(differences / np.sqrt(norm), np.arange(size, dtype=float))
