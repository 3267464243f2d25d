"""A block of rows of a design matrix or Jacobian, accessed through its products."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg import group_matrices as gm
from wilks.linalg import kernels
from wilks.linalg.group_totals import GroupTotals
from wilks.linalg.level_matrix import LevelLayout
from wilks.linalg.matrices import Factorization, InformationMatrix

MAX_FULL_PRODUCT_WIDTH = 128
"""Up to this many stored columns, one full product is faster than one for each segment."""

MAX_KERNEL_COLUMNS = 96
"""Up to this many dense columns, compiled loops are faster than BLAS."""

MIN_GROUP_OPERATIONS = 2e4
"""From this many multiplications in a group, a BLAS call for each repays a Python loop."""


@dataclass(frozen=True)
class ColumnSegment:
    """A run of stored columns, and the coefficients that ``transform`` maps onto them."""

    stored: slice
    coefs: slice
    transform: Array | None = None


@dataclass(frozen=True)
class ColumnLayout:
    """How ``size`` core coefficients map onto ``width`` stored columns, dense ones first.

    Storing B-splines as they are keeps them banded; centring them and making their penalty
    diagonal then costs one small product after a pass. Empty ``segments`` mean the identity.
    The absorbed ``levels`` are those of one factor, unless they have a ``level_layout``.
    """

    size: int
    width: int
    levels: int = 0
    segments: tuple[ColumnSegment, ...] = ()
    level_layout: LevelLayout | None = None

    def expand(self, coefs: Array) -> Array:
        """From core coefficients to weights on the stored columns, along the last axis."""
        if not self.segments:
            return np.ascontiguousarray(coefs)
        if self.width <= MAX_FULL_PRODUCT_WIDTH:
            return coefs @ self._matrix
        return self._expand_by_segments(coefs)

    def expand_symmetric(self, matrix: InformationMatrix) -> Array:
        """`expand` along both axes of the core. Cached on ``matrix`` for the next block."""
        layout, stored = vars(matrix).get("expanded", (None, None))
        if layout is not self:
            core = matrix.get_core_block()
            stored = self.expand(self.expand(core).T if self.segments else core)
            vars(matrix)["expanded"] = self, stored
        return stored

    def _expand_by_segments(self, coefs: Array) -> Array:
        out = np.empty((*coefs.shape[:-1], self.width))
        for segment in self.segments:
            part, transform = coefs[..., segment.coefs], segment.transform
            out[..., segment.stored] = part if transform is None else part @ transform.T
        return out

    def contract(self, sums: gm.GroupMatrix) -> gm.GroupMatrix:
        """The transpose of `expand`."""
        if not self.segments:
            return sums
        if not isinstance(sums, np.ndarray):
            return gm.choose_storage(sums @ type(sums)(self._matrix.T))
        if self.width <= MAX_FULL_PRODUCT_WIDTH:
            return sums @ self._matrix.T
        out = np.empty((*sums.shape[:-1], self.size))
        for segment in self.segments:
            part, transform = sums[..., segment.stored], segment.transform
            out[..., segment.coefs] = part if transform is None else part @ transform
        return out

    @cached_property
    def _matrix(self) -> Array:
        return self._expand_by_segments(np.eye(self.size))


@dataclass(frozen=True)
class JacobianBlock:
    """Rows of J: dense columns and bands of four non-zeros.

    A subclass adds absorbed columns, and chooses the storage of the matrices that it returns.

    Attributes
    ----------
    dense : array, columns by rows
    starts : int32 array, bands by rows
        The stored column at which each band begins.
    values : array, bands by rows by 4
    """

    layout: ColumnLayout
    dense: Array
    starts: Indices
    values: Array
    _variances: dict[Factorization, Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_dense(cls, dense: Array) -> JacobianBlock:
        """Rows of dense columns alone."""
        size, rows = dense.shape
        starts, values = np.empty((0, rows), np.int32), np.empty((0, rows, 4))
        return cls(ColumnLayout(size, size), dense, starts, values)

    def __len__(self) -> int:
        return self.dense.shape[1]

    def take(self, rows: Indices) -> JacobianBlock:
        starts, values = self.starts.take(rows, axis=1), self.values.take(rows, axis=1)
        return JacobianBlock(self.layout, self.dense.take(rows, axis=1), starts, values)

    def slice_rows(self, rows: slice) -> JacobianBlock:
        """Some adjacent rows of a block without absorbed levels."""
        starts, values = self.starts[:, rows].copy(), self.values[:, rows].copy()
        return JacobianBlock(self.layout, self.dense[:, rows], starts, values)

    def concatenate(self, other: Self, order: Indices) -> JacobianBlock:
        """Return these rows followed by those of ``other``, permuted by ``order``."""

        def merge_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.concatenate([first, second], axis=1).take(order, axis=1)

        dense, starts = merge_rows(self.dense, other.dense), merge_rows(self.starts, other.starts)
        return JacobianBlock(self.layout, dense, starts, merge_rows(self.values, other.values))

    def repeat_rows(self, count: int, dense_factors: Array, band_factors: Array) -> JacobianBlock:
        """Repeat and rescale each row. Only its first copy keeps any absorbed columns."""
        dense = self.dense.repeat(count, axis=1) * dense_factors
        values = self.values.repeat(count, axis=1) * band_factors[:, :, None]
        return JacobianBlock(self.layout, dense, self.starts.repeat(count, axis=1), values)

    @cached_property
    def _kernel_arrays(self) -> tuple[Array, Indices, Array]:
        # One memory layout means that each kernel is compiled once.
        return np.ascontiguousarray(self.dense), self.starts, self.values

    def dot(self, coefs: Array) -> Array:
        """Jv for a vector, or for each row of a matrix."""
        stored = self.layout.expand(coefs[..., : self.layout.size])
        out = np.dot(stored[..., : len(self.dense)], self._kernel_arrays[0])
        if len(self.starts):
            kernels.add_banded_dot(self.starts, self.values, *np.atleast_2d(stored, out))
        return out

    def transposed_dot(self, scale: Array) -> Array:
        """Jᵀr for a vector, or for each row of a matrix."""
        if scale.ndim == 2 and len(self.starts):
            return np.array([self.transposed_dot(row) for row in scale])
        # Unlike np.dot, @ holds the GIL whenever its result is small.
        sums = np.dot(scale, self._kernel_arrays[0].T)
        if len(self.starts):
            sums = np.concatenate([sums, np.zeros(self.layout.width - len(sums))])
            kernels.add_banded_transposed_dot(self.starts, self.values, scale, sums)
        return self.layout.contract(sums)

    def compute_gram(self, weight: Array) -> InformationMatrix:
        """JᵀWJ, for weights that are not negative."""
        if len(self.dense) <= MAX_KERNEL_COLUMNS:
            core = kernels.compute_dense_gram(self._kernel_arrays[0], weight)
        else:
            weighted = self.dense * np.sqrt(weight)
            core = np.dot(weighted, weighted.T)
        if len(self.starts):
            half = np.zeros((self.layout.width, self.layout.width))
            kernels.add_half_gram(*self._kernel_arrays, weight, half)
            half[: len(core), : len(core)] = core / 2
            half = self.layout.contract(self.layout.contract(half.T).T)
            core = kernels.add_transpose(half)
        return InformationMatrix.from_dense(core)

    def share_variances(self, cache: dict[Factorization, Array]) -> None:
        """Keep the result of `compute_variances` in a ``cache`` that outlives this block."""
        vars(self)["_variances"] = cache

    def compute_variances(self, inverse: Factorization) -> Array:
        """xᵀF⁻¹x for each row x."""
        cached = self._variances.get(inverse)
        if cached is None:
            self._variances.clear()
            cached = self.compute_quadratic_forms(inverse.select_inverse())
            self._variances[inverse] = cached
        return cached

    def compute_quadratic_forms(self, matrix: InformationMatrix) -> Array:
        """xᵀMx for each row x."""
        stored, dense = self.layout.expand_symmetric(matrix), self._kernel_arrays[0]
        dense_block = stored[: len(dense), : len(dense)]
        if len(dense) <= MAX_KERNEL_COLUMNS:
            out = kernels.compute_dense_quadratic(dense, dense_block.copy())
        else:
            out = np.einsum("ji,ji->i", dense_block @ dense, dense)
        if len(self.starts):
            kernels.add_banded_quadratic(*self._kernel_arrays, stored, out)
        return out

    def sum_by_group(self, scale: Array, group: Indices, groups: int) -> gm.GroupMatrix:
        """The core part of Jᵀr within each group, groups by coefficients."""
        width = self.layout.width
        entries = groups * len(self.dense) + self.starts.size
        if width < gm.MIN_SPARSE_COLUMNS or entries >= gm.MAX_SPARSE_DENSITY * groups * width:
            sums = np.zeros((groups, width))
            kernels.scatter_rows(*self._kernel_arrays, scale, group, sums)
            return self.layout.contract(sums)
        leading = JacobianBlock.from_dense(self.dense).sum_by_group(scale, group, groups)
        csr = kernels.scatter_compressed(leading, self.starts, self.values, scale, group, width)
        return self.layout.contract(gm.make_csr(csr[0], csr[1], csr[2], width))

    def dot_by_group(self, coefs: Array | gm.LazyMatrixProduct, group: Indices) -> Array:
        """Each row's core part times its own group's row of ``coefs``."""
        if not isinstance(coefs, gm.LazyMatrixProduct):
            return kernels.gather_rows(*self._kernel_arrays, group, self.layout.expand(coefs))
        left, right = coefs.table, self.layout.expand(coefs.matrix)
        leading = left @ right[:, : len(self.dense)]
        out = JacobianBlock.from_dense(self.dense).dot_by_group(leading, group)
        csr = gm.get_csr_arrays(left)
        kernels.gather_product(self.starts, self.values, group, *csr, right, out)
        return out

    def compute_totals(self, scale: Array, group: Indices) -> GroupTotals:
        """Jᵀr within each group. Here and below, ``group`` ascends from zero without gaps."""
        return GroupTotals(self.sum_by_group(scale, group, int(group[-1]) + 1))

    def compute_group_norms(self, inverse: Factorization, scales: Array, group: Indices) -> Array:
        """uᵀF⁻¹u for the totals u of each row of ``scales``, rows by groups."""
        is_small = len(scales) * self.dense.size < MIN_GROUP_OPERATIONS * (int(group[-1]) + 1)
        if is_small or len(self.starts) or self.layout.levels:
            totals = (self.compute_totals(scale, group) for scale in scales)
            return np.array([total.compute_squared_norms(inverse) for total in totals])
        sums = (self.slice_rows(s).transposed_dot(scales[:, s]) for s in find_group_slices(group))
        return np.array([GroupTotals(total).compute_squared_norms(inverse) for total in sums]).T

    def apply_group_covariance(
        self,
        inverse: Factorization,
        scale: Array,
        group: Indices,
        meat: InformationMatrix | None = None,
    ) -> Array:
        """JMJᵀ·scale within each group, for M = F⁻¹ or, with ``meat``, F⁻¹·meat·F⁻¹.

        ``meat`` comes from ``inverse.transform_matrix``.
        """
        solved = self.compute_totals(scale, group).solve_core(inverse)
        if meat is not None:
            solved = meat.dot(gm.to_dense(solved)) @ inverse.get_inverse_block()
        return self.dot_by_group(solved, group)


def find_group_slices(group: Indices) -> list[slice]:
    """Return the rows of each group, for a ``group`` that ascends from zero without gaps."""
    edges = np.searchsorted(group, np.arange(group[-1] + 2, dtype=np.int32))
    return list(map(slice, edges, edges[1:], strict=False))
