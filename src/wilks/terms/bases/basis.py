"""The interface of a basis."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg import kernels
from wilks.parallel.columns import compute_range

BIN_OFFSET = 1e-4
"""Added to a position in bins, so that rounding does not decide the bin of a value on an edge."""


class Basis(ABC):
    """A space of about ``size`` curves over the range of ``u``, the constant among them.

    It is stored as ``width`` functions with ``bands`` runs of four nonzeros at each point.
    """

    bands = 1
    width: int
    min_size = 4
    extrapolation_text = "is extended linearly"
    """What a curve does outside the range, for the notice."""

    knots: Array | None = None
    """Positions in [0, 1], one for each curve, if they depend on more than the data's range."""

    def __init__(self, u: Array, size: int) -> None:
        self.size = size
        self.low, self.high = compute_range(u)

    @classmethod
    def restored(cls, size: int, low: float, high: float, knots: Array | None) -> Self:
        """The basis with these stored functions, from all that a saved file keeps of one."""
        return cls(np.array([low, high]), size)

    @abstractmethod
    def fill_bands(self, u: Array, starts: Indices, values: Array) -> None:
        """Write the stored functions at ``u``, which may lie beyond the range."""

    @abstractmethod
    def evaluate_derivative(self, u: Array, weights: Array) -> Array:
        """The derivative at ``u`` of the curve with these weights on the stored functions."""

    @abstractmethod
    def spectrum(self) -> tuple[Array, Array]:
        """Curves that make the penalty diagonal, the constant left out, and their roughness.

        The curves are the columns of a matrix over the stored functions, and those functions
        sum to one everywhere unless `get_constant_weights` says otherwise.
        """

    def evaluate(self, u: Array) -> tuple[Indices, Array]:
        """The starts and values that `fill_bands` writes."""
        starts = np.empty((self.bands, len(u)), np.int32)
        values = np.empty((self.bands, len(u), 4))
        self.fill_bands(np.require(u, float, ["C", "W"]), starts, values)
        return starts, values

    def evaluate_curves(self, u: Array, weights: Array) -> Array:
        """The curves in the columns of ``weights``, points by curves."""
        return evaluate_bands(*self.evaluate(u), weights.T).T

    @property
    def breaks(self) -> Array:
        """Points from one end of the range to the other, spaced like the basis functions."""
        return np.array([self.low, self.high])

    @property
    def span_ends(self) -> Array:
        """For a spline, the points between which it is one cubic."""
        assert self.knots is not None
        return self.low + self.knots * (self.high - self.low)

    def assign_bins(self, u: Array, bin_count: int) -> Indices:
        """Return each point's index among ``bin_count`` bins that are spaced like the `breaks`."""
        bin_position = (u - self.low) * (bin_count / (self.high - self.low))
        return np.clip(bin_position + BIN_OFFSET, 0, bin_count - 1).astype(np.int32)

    def get_constant_weights(self) -> Array | float:
        """The weights on the stored functions that give the constant 1."""
        return 1.0


class UnitBasis(Basis):
    """A basis that is defined on [0, 1], onto which the range is mapped."""

    @abstractmethod
    def local(self, position: Array, order: int) -> tuple[Indices, Array]:
        """The first stored function at each position, and 4·bands values or first derivatives."""

    def split_extrapolation(self, position: Array) -> tuple[Array, Array]:
        """Return a position within [0, 1], and the distance of linear extrapolation from it."""
        clipped = np.clip(position, 0, 1)
        return clipped, position - clipped

    def fill_bands(self, u: Array, starts: Indices, values: Array) -> None:
        clipped, excess = self.split_extrapolation((u - self.low) / (self.high - self.low))
        first, local_values = self.local(clipped, 0)
        outside = np.flatnonzero(excess)
        if outside.size:
            local_values[outside] += excess[outside, None] * self.local(clipped[outside], 1)[1]
        starts[:] = first + 4 * np.arange(self.bands)[:, None]
        values[:] = local_values.reshape(len(u), self.bands, 4).transpose(1, 0, 2)

    def evaluate_derivative(self, u: Array, weights: Array) -> Array:
        length = self.high - self.low
        first, local_values = self.local(self.split_extrapolation((u - self.low) / length)[0], 1)
        local_weights = weights[first[:, None] + np.arange(4 * self.bands)]
        return np.einsum("ij,ij->i", local_values, local_weights) / length


def evaluate_bands(starts: Indices, values: Array, weights: Array) -> Array:
    """The curve that each row of ``weights`` gives, at the points of some bands."""
    out = np.zeros((len(weights), starts.shape[1]))
    kernels.add_banded_dot(starts, values, np.ascontiguousarray(weights), out)
    return out


def diagonalized(root: Array, line: Array | None) -> tuple[Array, Array]:
    """The spectrum of the penalty |root·c|², which is zero on constants and on ``line``."""
    rank = root.shape[1] - (1 if line is None else 2)
    _, singular, right_vectors = np.linalg.svd(root, full_matrices=False)
    curves, roughness = right_vectors[:rank][::-1].T, singular[:rank][::-1] ** 2
    if line is None:
        return curves, roughness
    line = line - line.mean()
    return np.c_[line / np.linalg.norm(line), curves], np.r_[0, roughness]
