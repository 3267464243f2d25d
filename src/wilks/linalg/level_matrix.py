"""The sparse block D of an information matrix over the levels of several absorbed factors."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg import group_matrices as gm
from wilks.linalg import level_kernels

MAX_PENDING_ENTRIES = 2**24
"""A sum merges its duplicate entries at this count, so that its memory does not grow with rows."""

type _Entries = tuple[Indices, Indices, Array]


class LevelLayout(NamedTuple):
    """The absorbed coefficients: ``primary_width`` runs of ``primary_count``, then the secondary.

    The primary factor has one run for its intercepts and one for each slope, so its part of D is
    block diagonal. D may be singular, and ``redundant_count`` is its known nullity.
    """

    size: int
    primary_count: int
    primary_width: int = 1
    redundant_count: int = 0

    @property
    def split(self) -> int:
        """The index of the first secondary level."""
        return self.primary_count * self.primary_width


class _SparseSum:
    """A sum of (rows, columns, values) arrays, which is assembled when it is first used."""

    def __init__(self, shape: tuple[int, int], parts: list[_Entries]) -> None:
        self._shape = shape
        # One attribute, so that threads see the assembly as one change.
        self._contents: list[_Entries] | gm.GroupMatrix = parts

    def __add__(self, other: Self) -> _SparseSum:
        total = _SparseSum(self._shape, parts := self._list_parts() + other._list_parts())
        sizes = [len(values) for *_, values in parts]
        if sum(sizes) > max(MAX_PENDING_ENTRIES, 2 * max(sizes, default=0)):
            total.to_csr()
        return total

    def scale_by(self, factor: float) -> _SparseSum:
        return _SparseSum(self._shape, [(i, j, v * factor) for i, j, v in self._list_parts()])

    def to_csr(self) -> gm.GroupMatrix:
        if not isinstance(parts := self._contents, list):
            return parts
        total = self._sum_densely(parts)
        self._contents = self._sum_sparsely(parts) if total is None else total
        return self._contents

    def _sum_densely(self, parts: list[_Entries]) -> gm.GroupMatrix | None:
        """The sum, if the rows that it uses have fewer cells than there are entries."""
        first = min((int(rows.min()) for rows, _, _ in parts if rows.size), default=0)
        end = max((int(rows.max()) + 1 for rows, _, _ in parts if rows.size), default=0)
        if (end - first) * self._shape[1] >= sum(len(values) for *_, values in parts):
            return None
        table, pointers = (
            np.zeros((end - first, self._shape[1])),
            np.zeros(self._shape[0] + 1, np.int32),
        )
        for part in parts:
            level_kernels.add_dense_entries(*part, first, table)
        rows, columns = np.nonzero(table)
        pointers[first + 1 : end + 1] = np.count_nonzero(table, axis=1)
        np.cumsum(pointers, out=pointers)
        return gm.make_csr(table[rows, columns], columns.astype(np.int32), pointers, self._shape[1])

    def _sum_sparsely(self, parts: list[_Entries]) -> gm.GroupMatrix:
        pointers = np.zeros(self._shape[0] + 1, np.int32)
        for rows, _, _ in parts:
            level_kernels.count_entries(rows, pointers[1:])
        np.cumsum(pointers, out=pointers)
        cursors, data, indices = (
            pointers.copy(),
            np.empty(pointers[-1]),
            np.empty(pointers[-1], "i"),
        )
        for part in parts:
            level_kernels.scatter_entries(*part, cursors, (data, indices))
        count = level_kernels.merge_duplicates(data, indices, pointers, self._shape[1])
        return gm.make_csr(data[:count], indices[:count], pointers, self._shape[1])

    def _list_parts(self) -> list[_Entries]:
        if isinstance(contents := self._contents, list):
            return contents
        rows = np.repeat(np.arange(self._shape[0], dtype=np.int32), np.diff(contents.indptr))
        return [(rows, contents.indices, contents.data)]


@dataclass(frozen=True)
class LevelMatrix:
    """D, as its diagonal and the three parts of a strict triangle."""

    layout: LevelLayout
    diagonal: Array
    _primary: Array  # for each pair of the primary factor's runs, an entry for each level
    _cross: _SparseSum  # primary by secondary
    _secondary: _SparseSum

    @classmethod
    def from_rows(
        cls,
        layout: LevelLayout,
        level: Indices,
        value: Array | None,
        weight: Array,
        diagonal: Array | None = None,
    ) -> LevelMatrix:
        """ZᵀWZ, where row i of Z has ``value[:, i]``, by default ones, at ``level[:, i]``."""
        width, split, size = layout.primary_width, layout.split, layout.size

        def multiply_values(a: int, b: int) -> Array:
            return weight if value is None else weight * value[a] * value[b]

        if diagonal is None:
            totals = (
                np.bincount(each, multiply_values(a, a), size) for a, each in enumerate(level)
            )
            diagonal = sum(totals, np.zeros(size))
        pairs = combinations(range(width), 2)
        primary = [np.bincount(level[0], multiply_values(*p), layout.primary_count) for p in pairs]
        codes = [*level[:width], *(level[width:] - np.int32(split))]
        cross, secondary = list[_Entries](), list[_Entries]()
        for a, b in combinations(range(len(level)), 2):
            if a >= width:
                # The later run has fewer levels, and few long rows are the faster to assemble.
                secondary.append((codes[b], codes[a], multiply_values(a, b)))
            elif b >= width:
                cross.append((codes[a], codes[b], multiply_values(a, b)))
        shapes = (split, size - split), (size - split, size - split)
        sums = map(_SparseSum, shapes, (cross, secondary), strict=True)
        return cls(layout, diagonal, np.reshape(primary, (-1, layout.primary_count)), *sums)

    def __add__(self, other: Self) -> LevelMatrix:
        sums = self._cross + other._cross, self._secondary + other._secondary
        diagonal, primary = self.diagonal + other.diagonal, self._primary + other._primary
        return LevelMatrix(self.layout, diagonal, primary, *sums)

    def scale_by(self, factor: float) -> LevelMatrix:
        sums = self._cross.scale_by(factor), self._secondary.scale_by(factor)
        return LevelMatrix(self.layout, self.diagonal * factor, self._primary * factor, *sums)

    def get_cross_block(self) -> gm.GroupMatrix:
        return self._cross.to_csr()

    @cached_property
    def secondary_block(self) -> gm.GroupMatrix:
        """The whole symmetric block of the secondary levels, as a CSR array."""
        diagonal = self.diagonal[self.layout.split :].copy()
        block = gm.make_diagonal(diagonal)
        return block + lower + lower.T if (lower := self._secondary.to_csr()).nnz else block

    def get_primary_blocks(self) -> Array:
        """The symmetric block of each level of the primary factor."""
        count, width = self.layout.primary_count, self.layout.primary_width
        blocks, (i, j) = np.empty((count, width, width)), np.triu_indices(width, 1)
        blocks[:, i, j] = blocks[:, j, i] = self._primary.T
        blocks[:, range(width), range(width)] = self.diagonal[: count * width].reshape(width, -1).T
        return blocks

    def dot(self, columns: Array) -> Array:
        """D times each column of a matrix."""
        layout, cross = self.layout, gm.get_csr_arrays(self.get_cross_block())
        vectors, split = np.require(columns.T, float, ["C", "W"]), layout.split
        out = self.diagonal * vectors
        out[:, split:] = (self.secondary_block @ columns[split:]).T
        for vector, products in zip(vectors, out, strict=True):
            level_kernels.multiply_cross_block(cross, vector, products)
            runs, sums = (v[:split].reshape(layout.primary_width, -1) for v in (vector, products))
            for (a, b), entries in zip(
                combinations(range(len(runs)), 2), self._primary, strict=True
            ):
                sums[a] += entries * runs[b]
                sums[b] += entries * runs[a]
        return out.T
