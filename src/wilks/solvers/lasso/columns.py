"""A lasso's columns, centred and of length one, behind the few products that solving needs."""

from typing import Any

import numpy as np
from scipy import sparse

from wilks.arrays import Array, Indices
from wilks.parallel.passes import split_rows
from wilks.solvers.lasso import kernels

DenseOrSparse = Any
"""A NumPy array or a SciPy CSR array, rows by columns."""

CACHE_ENTRIES, MIN_BATCH_COLUMNS = 2**16, 32
"""The size of the tiles in which a dense matrix is transposed and standardized."""


class DenseLassoMatrix:
    """Columns stored in full, and again in 8 bits, so that screening all of them is cheap.

    Attributes
    ----------
    centre, norm : array
        The shift and the divisor that standardize each column. A constant has norm 0.
    """

    def __init__(self, matrix: Array, centred: bool) -> None:
        self.rows, self.count = matrix.shape
        self._stored = stored = np.empty((self.count, self.rows))
        self._quantized = np.empty(stored.shape, np.int8)
        self.centre, self.norm, self._spacing, self._error = np.empty((4, self.count))
        # Each batch of columns is finished while it is in the cache.
        for batch in split_rows(self.count, max(MIN_BATCH_COLUMNS, CACHE_ENTRIES // self.rows)):
            for rows in split_rows(self.rows, CACHE_ENTRIES // MIN_BATCH_COLUMNS):
                stored[batch, rows] = matrix[rows, batch].T
            part, spacing = stored[batch], self._spacing[batch]
            kernels.standardize_rows(part, centred, self.centre[batch], self.norm[batch], spacing)
            spacing /= 127
            kernels.quantize_rows(part, spacing, self._quantized[batch], self._error[batch])

    def get_columns(self, selected: Indices) -> Array:
        """The chosen columns, one in each row."""
        return self._stored[selected]

    def compute_gram(self) -> Array:
        return self._stored @ self._stored.T

    def dot_columns(self, selected: Indices, vectors: Array) -> Array:
        """Each chosen column times each row of ``vectors``."""
        out = np.empty((len(selected), len(vectors)))
        kernels.dot_columns(self._stored, selected, vectors, out)
        return out

    def combine_columns(self, selected: Indices, coef: Array) -> Array:
        out = np.zeros(self.rows)
        kernels.combine_columns(self._stored, selected, coef, out)
        return out

    def screen_columns(self, vector: Array) -> tuple[Array, Array]:
        """Each column's approximate absolute product with ``vector``, and an upper bound."""
        magnitudes = np.abs(vector)
        # Rounding at most doubles an entry, so the whole numbers add up to 2²⁴ or less.
        step = max(magnitudes.max() / 2**14, magnitudes.sum() / 2**23) or 1.0
        integers, out = np.rint(vector / step), np.empty(self.count)
        kernels.dot_quantized(self._quantized, integers.astype(np.int16), out)
        rounding_error = np.linalg.norm(vector - step * integers)
        rounded = step * np.linalg.norm(integers)
        approximate = np.abs(out) * self._spacing * step
        return approximate, approximate + self._error * rounded + rounding_error


class SparseLassoMatrix:
    """The same for a sparse matrix. Centring would fill it, so the means are kept as offsets."""

    def __init__(self, matrix: DenseOrSparse, centred: bool) -> None:
        self.rows, self.count = matrix.shape
        stored = sparse.csr_array(matrix.T)
        # Only a full column can lie far from zero for its spread, and its offset would then
        # cancel the digits of every product. Shifting it costs no memory.
        full = centred & (np.diff(stored.indptr) == self.rows)
        shift = np.zeros(self.count)
        shift[full] = stored.data[stored.indptr[:-1][full]]
        nonzero_counts = np.diff(stored.indptr)
        column_index = np.repeat(np.arange(self.count), nonzero_counts)
        values = stored.data - shift[column_index]
        mean = np.bincount(column_index, values, self.count) / self.rows * centred
        squares = np.bincount(column_index, (values - mean[column_index]) ** 2, self.count)
        self.centre = shift + mean
        self.norm = np.sqrt(squares + (self.rows - nonzero_counts) * mean**2)
        inverse = np.divide(1, self.norm, out=np.zeros(self.count), where=self.norm > 0)
        parts = values * inverse[column_index], stored.indices, stored.indptr
        self.stored, self.offsets = sparse.csr_array(parts, stored.shape), mean * inverse

    def get_columns(self, selected: Indices) -> Array:
        return self.stored[selected].toarray() - self.offsets[selected, None]

    def compute_gram(self) -> Array:
        shared = self.rows * np.outer(self.offsets, self.offsets)
        return (self.stored @ self.stored.T).toarray() - shared

    def dot_columns(self, selected: Indices, vectors: Array) -> Array:
        centring = np.outer(self.offsets[selected], vectors.sum(axis=1))
        return self.stored[selected] @ vectors.T - centring

    def combine_columns(self, selected: Indices, coef: Array) -> Array:
        return coef @ self.stored[selected] - coef @ self.offsets[selected]

    def screen_columns(self, vector: Array) -> tuple[Array, Array]:
        sizes = np.abs(self.stored @ vector - self.offsets * vector.sum())
        return sizes, sizes


LassoMatrix = DenseLassoMatrix | SparseLassoMatrix


def standardize_matrix(matrix: DenseOrSparse, centred: bool) -> LassoMatrix:
    return (SparseLassoMatrix if sparse.issparse(matrix) else DenseLassoMatrix)(matrix, centred)


def compute_gram_root(gram: Array) -> Array:
    """A matrix of at most as many rows as columns, whose columns have these inner products."""
    scale = np.sqrt(gram.diagonal())
    inverse = np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)
    values, vectors = np.linalg.eigh(gram * np.outer(inverse, inverse))
    retained = values >= values[-1] * len(gram) * np.finfo(float).eps
    return (vectors[:, retained] * np.sqrt(values[retained])).T * scale


def compress_rows(columns: LassoMatrix, response: Array) -> tuple[LassoMatrix, Array]:
    """Columns and a response with the same inner products, on about as few rows as columns."""
    cross = columns.dot_columns(np.arange(columns.count), response[None])
    gram = np.block([[columns.compute_gram(), cross], [cross.T, response @ response]])
    root = compute_gram_root(gram)
    return DenseLassoMatrix(root[:, :-1], centred=False), root[:, -1].copy()
