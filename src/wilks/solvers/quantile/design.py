"""The quantile solver's interface to a design matrix, and its dense implementation."""

from typing import Protocol

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.parallel.passes import split_rows

BLOCK_LENGTH = 4096
"""The rows of a Gram matrix that are summed at once."""

MAX_DENSE_ENTRIES = 100_000
"""A design with fewer entries than this is quickest to use as one dense array."""


class QuantileDesign(Protocol):
    """The passes over the n rows of a design (X) with p columns. Each returns a new array."""

    width: int
    """p."""

    def dot(self, coefficients: Array, /) -> Array:
        """Xβ, of shape (n,)."""

    def transposed_dot(self, values: Array, /) -> Array:
        """Xᵀv, of shape (p,)."""

    def compute_gram(self, weights: Array, /) -> Array:
        """XᵀWX, of shape (p, p)."""

    def take(self, selected: Indices, /) -> QuantileDesign:
        """The design of some rows, given in ascending order."""


class DenseQuantileDesign:
    """A `QuantileDesign` stored as a C-ordered array of shape (p, n).

    Examples
    --------
    >>> DenseQuantileDesign(np.array([[1.0, 1.0], [0.0, 2.0]])).dot(np.array([1.0, 3.0]))
    array([1., 7.])
    """

    def __init__(self, columns: Array) -> None:
        self.columns, self.width = columns, len(columns)

    def dot(self, coefficients: Array) -> Array:
        return coefficients @ self.columns

    def transposed_dot(self, values: Array) -> Array:
        return self.columns @ values

    def compute_gram(self, weights: Array) -> Array:
        total = np.zeros((self.width, self.width))
        for rows in split_rows(len(weights), BLOCK_LENGTH):
            block = JacobianBlock.from_dense(self.columns[:, rows])
            total += block.compute_gram(weights[rows]).to_dense()
        return total

    def take(self, selected: Indices) -> QuantileDesign:
        return DenseQuantileDesign(self.columns.take(selected, axis=1))


class AugmentedDesign:
    """A `QuantileDesign` followed by a few dense rows, ``extra``, of shape (p, rows)."""

    def __init__(self, design: QuantileDesign, extra: Array, base_row_count: int) -> None:
        self.design, self.extra, self.base_row_count = design, extra, base_row_count
        self.width = design.width

    def dot(self, coefficients: Array) -> Array:
        return np.concatenate([self.design.dot(coefficients), coefficients @ self.extra])

    def transposed_dot(self, values: Array) -> Array:
        base = self.design.transposed_dot(values[: self.base_row_count])
        return base + self.extra @ values[self.base_row_count :]

    def compute_gram(self, weights: Array) -> Array:
        base = self.design.compute_gram(weights[: self.base_row_count])
        return base + (self.extra * weights[self.base_row_count :]) @ self.extra.T

    def take(self, selected: Indices) -> QuantileDesign:
        base_count = int(np.searchsorted(selected, self.base_row_count))
        extra = self.extra[:, selected[base_count:] - self.base_row_count]
        if not base_count:
            return DenseQuantileDesign(extra)
        return append_rows(self.design.take(selected[:base_count]), extra, base_count)


def append_rows(design: QuantileDesign, extra: Array, base_row_count: int) -> QuantileDesign:
    """Return an `AugmentedDesign`, or one dense array if that is small enough to copy."""
    if isinstance(design, DenseQuantileDesign) and design.columns.size < MAX_DENSE_ENTRIES:
        return DenseQuantileDesign(np.hstack([design.columns, extra]))
    return AugmentedDesign(design, extra, base_row_count)
