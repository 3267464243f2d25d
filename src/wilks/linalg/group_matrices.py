"""Matrices with a row for each absorbed level or cluster and a column for each coefficient.

Beside a second high-cardinality factor nearly all entries are zero, since a worker meets few
firms. The matrix is then a CSR array, and these functions accept both forms.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import csr_array

from wilks.arrays import Array, Indices
from wilks.linalg.kernels import jit, jit_reassociate

GroupMatrix = Any
"""An array, or SciPy's `csr_array`."""

type CsrArrays = tuple[Array, Indices, Indices]

MAX_SPARSE_DENSITY = 0.1
"""With more than this fraction of non-zeros, BLAS on the dense array is faster."""

MIN_SPARSE_COLUMNS = 64
"""Fewer columns are not worth compressing."""


@dataclass(frozen=True)
class LazyMatrixProduct:
    """A CSR array times a matrix, of which only the entries asked for are computed."""

    table: GroupMatrix
    matrix: Array

    def __mul__(self, factor: float) -> LazyMatrixProduct:
        return LazyMatrixProduct(self.table * factor, self.matrix)

    def toarray(self) -> Array:
        return self.table @ self.matrix


def make_csr(data: Array, indices: Indices, pointers: Indices, columns: int) -> GroupMatrix:
    return csr_array((data, indices, pointers), shape=(len(pointers) - 1, columns))


def make_diagonal(diagonal: Array) -> GroupMatrix:
    pointers = np.arange(len(diagonal) + 1, dtype=np.int32)
    return make_csr(diagonal, pointers[:-1].copy(), pointers, len(diagonal))


def to_dense(table: GroupMatrix | LazyMatrixProduct) -> Array:
    return table if isinstance(table, np.ndarray) else table.toarray()


def choose_storage(table: GroupMatrix) -> GroupMatrix:
    """The table in the form that suits how full it is."""
    if isinstance(table, np.ndarray) or table.nnz > MAX_SPARSE_DENSITY * np.prod(table.shape):
        return to_dense(table)
    return table.tocsr()


def stack_rows(tables: list[GroupMatrix]) -> GroupMatrix:
    if all(isinstance(table, np.ndarray) for table in tables):
        return np.concatenate(tables)
    return sparse.vstack([sparse.csr_array(table) for table in tables], format="csr")


def scale_rows(table: GroupMatrix, factors: Array) -> GroupMatrix:
    if isinstance(table, np.ndarray):
        return table * factors[:, None]
    data = np.repeat(factors, np.diff(table.indptr))
    data *= table.data
    return make_csr(data, table.indices, table.indptr, table.shape[1])


def multiply_lazily(table: GroupMatrix, matrix: Array) -> Array | LazyMatrixProduct:
    return table @ matrix if isinstance(table, np.ndarray) else LazyMatrixProduct(table, matrix)


def subtract_product(table: GroupMatrix, left: GroupMatrix, right: GroupMatrix) -> GroupMatrix:
    """table − left·right, for a compressed ``left``."""
    if isinstance(right, np.ndarray) or not isinstance(table, np.ndarray):
        return choose_storage(table - left @ right)
    out = table.copy()
    _subtract_csr_product(get_csr_arrays(left), get_csr_arrays(right), out)
    return out


def add_products(
    first: GroupMatrix, left: Array, second: GroupMatrix, right: Array
) -> Array | LazyMatrixProduct:
    """first·left + second·right."""
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return first @ left + second @ right
    return LazyMatrixProduct(sparse.hstack([first, second], format="csr"), np.vstack([left, right]))


def compute_crossproduct(left: GroupMatrix, right: GroupMatrix) -> Array:
    """leftᵀ·right, as an array."""
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return left.T @ right
    out = np.zeros((left.shape[1], right.shape[1]))
    products = np.diff(left.indptr).astype(float) @ np.diff(right.indptr)
    if products > 4 * MAX_SPARSE_DENSITY**2 * left.shape[0] * out.size:
        return left.toarray().T @ right.toarray()
    _add_outer_products(get_csr_arrays(left), get_csr_arrays(right), out)
    return out


def dot_row_pairs(
    left: GroupMatrix,
    right: GroupMatrix | LazyMatrixProduct,
    pairs: tuple[Indices, Indices] | None = None,
) -> Array:
    """The products of pairs of rows, one of each table; by default, of the rows in order."""
    if isinstance(left, np.ndarray) and pairs is None:
        return np.einsum("gj,gj->g", left, to_dense(right))
    row_lists = pairs or [np.arange(left.shape[0])] * 2
    indices = [rows.astype(np.int32, copy=False) for rows in row_lists]
    if isinstance(left, np.ndarray):
        return _dot_dense_pairs(*map(np.ascontiguousarray, (left, to_dense(right))), *indices)
    if isinstance(right, LazyMatrixProduct):
        operands = get_csr_arrays(left), get_csr_arrays(right.table)
        return _dot_product_pairs(*operands, np.ascontiguousarray(right.matrix), *indices)
    return _dot_csr_pairs(get_csr_arrays(left), np.ascontiguousarray(right), *indices)


def compute_quadratic_forms(table: GroupMatrix, matrix: Array) -> Array:
    """uᵀMu for each row u and a symmetric M."""
    if isinstance(table, np.ndarray):
        return dot_row_pairs(table, table @ matrix)
    return _compute_csr_quadratic(get_csr_arrays(table), np.ascontiguousarray(matrix))


def get_csr_arrays(table: GroupMatrix) -> CsrArrays:
    """The arrays of a CSR array, of one type so that each loop is compiled once."""
    indices, pointers = (a.astype(np.int32, copy=False) for a in (table.indices, table.indptr))
    return table.data, indices, pointers


@jit
def _add_outer_products(left: CsrArrays, right: CsrArrays, out: Array) -> None:
    (data, indices, pointers), (other_data, columns, other_pointers) = left, right
    for g in range(pointers.size - 1):
        entries = slice(other_pointers[g], other_pointers[g + 1])
        values, row_columns = other_data[entries], columns[entries]
        for a in range(pointers[g], pointers[g + 1]):
            row, value = out[indices[a]], data[a]
            for b in range(values.size):
                row[np.uint32(row_columns[b])] += value * values[b]


@jit
def _subtract_csr_product(left: CsrArrays, right: CsrArrays, out: Array) -> None:
    (data, indices, pointers), (other_data, columns, other_pointers) = left, right
    for g in range(pointers.size - 1):
        row = out[g]
        for a in range(pointers[g], pointers[g + 1]):
            for b in range(other_pointers[indices[a]], other_pointers[indices[a] + 1]):
                row[np.uint32(columns[b])] -= data[a] * other_data[b]


@jit
def _dot_dense_pairs(left: Array, right: Array, first: Indices, second: Indices) -> Array:
    out = np.empty(first.size)
    for i in range(first.size):
        product = 0.0
        for j in range(left.shape[1]):
            product += left[first[i], j] * right[second[i], j]
        out[i] = product
    return out


@jit
def _dot_csr_pairs(left: CsrArrays, right: Array, first: Indices, second: Indices) -> Array:
    data, indices, pointers = left
    out = np.empty(first.size)
    for i in range(first.size):
        product = 0.0
        for a in range(pointers[first[i]], pointers[first[i] + 1]):
            product += data[a] * right[second[i], indices[a]]
        out[i] = product
    return out


@jit_reassociate
def _compute_csr_quadratic(rows: CsrArrays, matrix: Array) -> Array:
    data, indices, pointers = rows
    out = np.zeros(pointers.size - 1)
    for i in range(out.size):
        entries = slice(pointers[i], pointers[i + 1])
        values, row_columns = data[entries], indices[entries]
        for b in range(values.size):
            row = matrix[row_columns[b]]
            product = values[b] * row[row_columns[b]] / 2
            for a in range(b):
                product += values[a] * row[np.uint32(row_columns[a])]
            out[i] += 2 * values[b] * product
    return out


@jit
def _dot_product_pairs(
    left: CsrArrays, right: CsrArrays, matrix: Array, first: Indices, second: Indices
) -> Array:
    (data, indices, pointers), (other_data, columns, other_pointers) = left, right
    out = np.zeros(first.size)
    for i in range(first.size):
        row_range = slice(pointers[first[i]], pointers[first[i] + 1])
        values, row_columns = data[row_range], indices[row_range]
        for b in range(other_pointers[second[i]], other_pointers[second[i] + 1]):
            row, product = matrix[columns[b]], 0.0
            for a in range(values.size):
                product += values[a] * row[np.uint32(row_columns[a])]
            out[i] += other_data[b] * product
    return out


@jit
def number_cells(group: Indices, level: Indices, levels: int) -> tuple[Indices, Indices, Indices]:
    """Return each row's cell (pair of group and level), and the cells as a CSR pattern.

    Rows without a level share cell 0, and the pattern's cells count from 1.
    """
    cell, cell_levels = np.zeros(level.size, np.intp), np.empty(level.size, np.int32)
    pointers, last_cell = np.zeros(group[-1] + 2, np.int32), np.zeros(levels, np.int32)
    cell_count = 0
    for i in range(level.size):
        if level[i] >= 0:
            if last_cell[level[i]] <= pointers[group[i]]:
                cell_levels[cell_count] = level[i]
                cell_count += 1
                last_cell[level[i]] = cell_count
            cell[i] = last_cell[level[i]]
        pointers[group[i] + 1] = cell_count
    return cell, cell_levels[:cell_count], pointers
