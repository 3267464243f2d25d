"""One absorbed factor: its Jacobian block, information matrix and factorization.

Each row has at most one level, so the levels' block D of an information matrix is diagonal, and
nothing of size levels by levels is formed. C = D⁻¹·cross is the regression of the core columns on
the levels, and S = core − crossᵀC is the Schur complement.

Callers outside `linalg` reach the classes through `make_block` and the interfaces.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.errors import IdentificationError
from wilks.linalg import group_matrices as gm
from wilks.linalg import kernels
from wilks.linalg.group_totals import GroupTotals
from wilks.linalg.jacobian_block import ColumnLayout, JacobianBlock
from wilks.linalg.matrices import Factorization, InformationMatrix

MAX_PAIRWISE_RANK = 1000
"""Up to this many vectors, a trace of their products is fastest as a sum over all pairs."""


def make_block(
    layout: ColumnLayout, dense: Array, starts: Indices, values: Array, level: Indices | None
) -> JacobianBlock:
    """Build a block of rows, with an absorbed factor unless ``level`` is None."""
    if level is None:
        return JacobianBlock(layout, dense, starts, values)
    return _BorderedBlock(layout, dense, starts, values, level)


@dataclass(frozen=True)
class _BorderedBlock(JacobianBlock):
    """Rows that also have an absorbed ``level`` (int32), or -1 for none."""

    level: Indices
    _cells: list[Indices] = field(default_factory=list, init=False, repr=False)

    def take(self, rows: Indices) -> JacobianBlock:
        return self._add_levels(super().take(rows), self.level[rows])

    def concatenate(self, other: Self, order: Indices) -> JacobianBlock:
        level = np.r_[self.level, other.level][order]
        return self._add_levels(super().concatenate(other, order), level)

    def repeat_rows(self, count: int, dense_factors: Array, band_factors: Array) -> JacobianBlock:
        level = np.full(count * len(self), -1, np.int32)
        level[::count] = self.level
        return self._add_levels(super().repeat_rows(count, dense_factors, band_factors), level)

    def dot(self, coefs: Array) -> Array:
        return self._add_by_level(coefs[..., self.layout.size :], super().dot(coefs))

    def transposed_dot(self, scale: Array) -> Array:
        if scale.ndim == 2:
            return np.array([self.transposed_dot(row) for row in scale])
        return np.concatenate([super().transposed_dot(scale), self._sum_by_level(scale)])

    def compute_gram(self, weight: Array) -> InformationMatrix:
        cross = self.sum_by_group(weight, self.level, self.layout.levels)
        return _BorderedMatrix(super().compute_gram(weight), cross, self._sum_by_level(weight))

    def compute_quadratic_forms(self, matrix: InformationMatrix) -> Array:
        assert isinstance(matrix, _BorderedMatrix)
        out = super().compute_quadratic_forms(matrix)
        out += 2 * self.dot_by_group(matrix.cross, self.level)
        return self._add_by_level(matrix.diagonal, out)

    def compute_totals(self, scale: Array, group: Indices) -> LevelTotals:
        cell, level, pointers = self._get_cells(group)
        sums = np.bincount(cell, scale, len(level) + 1)[1:].astype(float, copy=False)
        core = self.sum_by_group(scale, group, len(pointers) - 1)
        return LevelTotals(core, gm.make_csr(sums, level, pointers, self.layout.levels))

    def apply_group_covariance(
        self,
        inverse: Factorization,
        scale: Array,
        group: Indices,
        meat: InformationMatrix | None = None,
    ) -> Array:
        assert isinstance(inverse, _BorderedFactorization)
        totals, (cell, level, pointers) = self.compute_totals(scale, group), self._get_cells(group)
        pairs = level, np.repeat(np.arange(len(pointers) - 1, dtype=np.int32), np.diff(pointers))
        core, by_cell = totals.solve_core(inverse), totals.levels.data / inverse.diagonal[level]
        if meat is not None:
            assert isinstance(meat, _BorderedMatrix)
            solved = gm.to_dense(core)
            mixed = totals.levels @ gm.scale_rows(meat.cross, 1 / inverse.diagonal)
            core = (meat.core.dot(solved) + mixed) @ inverse.get_inverse_block()
            by_cell = by_cell * meat.diagonal[level] + gm.dot_row_pairs(meat.cross, solved, pairs)
            by_cell /= inverse.diagonal[level]
        by_cell -= gm.dot_row_pairs(inverse.regression, core, pairs)
        return self.dot_by_group(core, group) + np.r_[0.0, by_cell][cell]

    def _get_cells(self, group: Indices) -> list[Indices]:
        """Return `number_cells`, cached for the last ``group``."""
        cached = self._cells[:]
        if not cached or cached[0] is not group:
            cells = gm.number_cells(group, self.level, self.layout.levels)
            cached = self._cells[:] = [group, *cells]
        return cached[1:]

    @staticmethod
    def _add_levels(block: JacobianBlock, level: Indices) -> _BorderedBlock:
        return _BorderedBlock(block.layout, block.dense, block.starts, block.values, level)

    def _add_by_level(self, by_level: Array, out: Array) -> Array:
        by_level = np.ascontiguousarray(np.atleast_2d(by_level))
        kernels.add_group_values(by_level, self.level, np.atleast_2d(out))
        return out

    def _sum_by_level(self, scale: Array) -> Array:
        return np.bincount(self.level + 1, scale, self.layout.levels + 1)[1:].astype(float)


@dataclass(frozen=True)
class _BorderedMatrix(InformationMatrix):
    """The matrix [[core, crossᵀ], [cross, diag(diagonal)]]."""

    core: InformationMatrix
    cross: gm.GroupMatrix
    diagonal: Array

    def __add__(self, other: Self) -> InformationMatrix:
        cross = gm.choose_storage(self.cross + other.cross)
        return _BorderedMatrix(self.core + other.core, cross, self.diagonal + other.diagonal)

    def scale_by(self, factor: float) -> InformationMatrix:
        core = self.core.scale_by(factor)
        return _BorderedMatrix(core, self.cross * factor, self.diagonal * factor)

    def dot(self, vectors: Array) -> Array:
        core, levels = self._split_vectors(vectors)
        top = self.core.dot(core) + levels @ self.cross
        return np.concatenate([top, core @ self.cross.T + levels * self.diagonal], axis=-1)

    def to_dense(self) -> Array:
        cross = gm.to_dense(self.cross)
        return np.block([[self.core.to_dense(), cross.T], [cross, np.diag(self.diagonal)]])

    def get_core_block(self) -> Array:
        return self.core.to_dense()

    def get_diagonal(self) -> Array:
        return np.concatenate([self.core.get_diagonal(), self.diagonal])

    def with_penalty(self, penalty: Array) -> InformationMatrix:
        if not penalty.any():
            return self
        matrix = _BorderedMatrix(self.core.with_penalty(penalty), self.cross, self.diagonal)
        if "_schur" in vars(self):
            vars(matrix)["_schur"] = self._schur.with_penalty(penalty)
        return matrix

    def with_diagonal(self, added: Array) -> InformationMatrix:
        core, levels = self._split_vectors(added)
        return _BorderedMatrix(self.core.with_diagonal(core), self.cross, self.diagonal + levels)

    def fix_coefficients(self, fixed: Mask) -> InformationMatrix:
        cross = gm.choose_storage(self.cross * ~fixed[: len(self.get_core_block())])
        return _BorderedMatrix(self.core.fix_coefficients(fixed), cross, self.diagonal)

    def insert_zeros(self, indices: list[int]) -> InformationMatrix:
        cross = np.insert(gm.to_dense(self.cross), indices, 0, axis=1)
        return _BorderedMatrix(self.core.insert_zeros(indices), cross, self.diagonal)

    def eliminate_absorbed(self) -> InformationMatrix:
        return self._schur

    def reduce_vector(self, vector: Array) -> Array:
        core, levels = self._split_vectors(vector)
        return core - levels @ self._regression

    def extend_vector(self, core: Array) -> Array:
        return np.r_[core, -self._regression @ core]

    def compute_absorbed_norm(self, vector: Array) -> float:
        levels = self._split_vectors(vector)[1]
        return float(levels @ (levels / self.diagonal))

    def _split_vectors(self, vectors: Array) -> tuple[Array, Array]:
        size = len(self.get_core_block())
        return vectors[..., :size], vectors[..., size:]

    @cached_property
    def _regression(self) -> gm.GroupMatrix:
        return gm.scale_rows(self.cross, 1 / self.diagonal)

    @cached_property
    def _schur(self) -> InformationMatrix:
        root = gm.scale_rows(self.cross, self.diagonal**-0.5)
        explained = gm.compute_crossproduct(root, root)
        return self.from_dense(np.subtract(self.get_core_block(), explained, out=explained))

    @cached_property
    def _factorization(self) -> Factorization | None:
        if not (self.diagonal > 0).all():
            return None
        try:
            return _BorderedFactorization(self._schur.factorize(), self._regression, self.diagonal)
        except IdentificationError:
            return None


@dataclass(frozen=True)
class LevelTotals(GroupTotals):
    """Vectors that each span several levels. ``levels`` is a CSR array, groups by levels."""

    levels: gm.GroupMatrix

    @property
    def parts(self) -> tuple[gm.GroupMatrix, gm.GroupMatrix]:
        return self._core, self.levels

    def dot(self, directions: Array) -> Array:
        size = self._core.shape[1]
        return (self._core @ directions[..., :size].T + self.levels @ directions[..., size:].T).T

    def compute_gram(self, weight: Array | float = 1.0) -> LowRankMatrix:
        root = np.sqrt(np.broadcast_to(weight, self._core.shape[0]))
        return LowRankMatrix((LevelTotals(*(gm.scale_rows(p, root) for p in self.parts)),))

    def compute_squared_norms(self, inverse: Factorization) -> Array:
        assert isinstance(inverse, LevelFactorization)
        core = GroupTotals(self.eliminate_levels(inverse)).compute_squared_norms(inverse)
        return core + inverse.compute_level_norms(self.levels)

    def solve_core(self, inverse: Factorization) -> Array | gm.LazyMatrixProduct:
        assert isinstance(inverse, LevelFactorization)
        return GroupTotals(self.eliminate_levels(inverse)).solve_core(inverse)

    def eliminate_levels(self, inverse: LevelFactorization) -> gm.GroupMatrix:
        return gm.subtract_product(self._core, self.levels, inverse.regression)


@dataclass(frozen=True)
class LowRankMatrix(InformationMatrix):
    """TᵀT, where T stacks the ``blocks``. It is not formed, since its D is not diagonal."""

    blocks: tuple[LevelTotals, ...]

    def __add__(self, other: Self) -> InformationMatrix:
        return LowRankMatrix(self.blocks + other.blocks)

    def scale_by(self, factor: float) -> InformationMatrix:
        return LowRankMatrix(tuple(b.compute_gram(factor).blocks[0] for b in self.blocks))

    def dot(self, vectors: Array) -> Array:
        products = self.stacked.dot(vectors)
        return np.concatenate([products @ part for part in self.stacked.parts], axis=-1)

    def to_dense(self) -> Array:
        return self.dot(np.eye(sum(part.shape[1] for part in self.stacked.parts)))

    @cached_property
    def stacked(self) -> LevelTotals:
        columns = zip(*(block.parts for block in self.blocks), strict=True)
        return LevelTotals(*(gm.stack_rows(list(parts)) for parts in columns))


@dataclass(eq=False)
class LevelFactorization(Factorization):
    """Block elimination of the levels: the factorization of S, and C. A subclass inverts D."""

    schur: Factorization
    regression: gm.GroupMatrix

    @abstractmethod
    def solve_levels(self, levels: Array) -> Array:
        """Multiply D⁻¹ by a vector, or by each row of a matrix."""

    @abstractmethod
    def compute_level_norms(self, levels: gm.GroupMatrix) -> Array:
        """Return tᵀD⁻¹t for each row t of a CSR array."""

    @abstractmethod
    def scale_level_probes(self, signs: Array) -> Array:
        """Multiply each row of ``signs`` by a root of D⁻¹."""

    @property
    def coef_count(self) -> int:
        return sum(self.regression.shape)

    def solve(self, vectors: Array) -> Array:
        size = self.schur.coef_count
        levels = vectors[..., size:]
        core = self.schur.solve(vectors[..., :size] - levels @ self.regression)
        return np.concatenate([core, self.solve_levels(levels) - core @ self.regression.T], axis=-1)

    def get_inverse_block(self) -> Array:
        return self.schur.get_inverse_block()

    def get_root(self) -> Array:
        return self.schur.get_root()

    def compute_probes(self, random_count: int, keys: Array | None = None) -> Array:
        core = self.schur.compute_probes(random_count)
        signs = np.random.default_rng(0).choice([-1, 1], (random_count, self.regression.shape[0]))
        if keys is not None:
            signs[:, np.argsort(keys)] = signs.copy()
        levels = self.scale_level_probes(signs / np.sqrt(random_count))
        levels = np.pad(levels, ((0, 0), (len(core), 0)))
        return np.vstack([np.hstack([core, -(core @ self.regression.T)]), levels])


@dataclass(eq=False)
class _BorderedFactorization(LevelFactorization):
    diagonal: Array

    @property
    def log_determinant(self) -> float:
        return self.schur.log_determinant + float(np.log(self.diagonal).sum())

    def solve_levels(self, levels: Array) -> Array:
        return levels / self.diagonal

    def compute_level_norms(self, levels: gm.GroupMatrix) -> Array:
        squares = gm.make_csr(levels.data**2, levels.indices, levels.indptr, levels.shape[1])
        return squares @ (1 / self.diagonal)

    def scale_level_probes(self, signs: Array) -> Array:
        return signs / np.sqrt(self.diagonal)

    def select_inverse(self) -> InformationMatrix:
        return self._selected

    def compute_sandwich(self, matrix: InformationMatrix) -> InformationMatrix:
        matrix = self.transform_matrix(matrix)
        core = self.schur.compute_sandwich(matrix.core)
        scaled = gm.scale_rows(matrix.cross, 1 / self.diagonal)
        cross = gm.add_products(-self.regression, core.to_dense(), scaled, self.get_inverse_block())
        diagonal = gm.dot_row_pairs(scaled, self._selected.cross)
        diagonal -= gm.dot_row_pairs(self.regression, cross)
        return _BorderedMatrix(core, cross, matrix.diagonal / self.diagonal**2 + diagonal)

    def transform_matrix(self, matrix: InformationMatrix) -> _BorderedMatrix:
        assert isinstance(matrix, _BorderedMatrix)
        cross = matrix.cross - gm.scale_rows(self.regression, matrix.diagonal)
        half = gm.compute_crossproduct((matrix.cross + cross) * -0.5, self.regression)
        core = kernels.add_transpose(np.ascontiguousarray(half))
        core += matrix.get_core_block()
        return _BorderedMatrix(matrix.from_dense(core), cross, matrix.diagonal)

    def compute_trace(self, matrix: InformationMatrix) -> float:
        if isinstance(matrix, LowRankMatrix):
            return float(sum(block.compute_squared_norms(self).sum() for block in matrix.blocks))
        assert isinstance(matrix, _BorderedMatrix)
        cross = gm.dot_row_pairs(matrix.cross, self._selected.cross).sum()
        levels = matrix.diagonal @ self._selected.diagonal
        return float(self.schur.compute_trace(matrix.core) + 2 * cross + levels)

    def compute_product_trace(self, left: InformationMatrix, right: InformationMatrix) -> float:
        if isinstance(left, LowRankMatrix) and isinstance(right, LowRankMatrix):
            return self._compute_low_rank_trace(left.stacked, right.stacked)
        first = self.transform_matrix(left)
        second = first if right is left else self.transform_matrix(right)
        mixed = gm.compute_crossproduct(gm.scale_rows(first.cross, 1 / self.diagonal), second.cross)
        levels = (first.diagonal * second.diagonal / self.diagonal**2).sum()
        core = self.schur.compute_product_trace(first.core, second.core)
        return core + 2 * np.vdot(self.get_inverse_block(), mixed) + levels

    def compute_diagonal_traces(self, weights: Array) -> Array:
        core, levels = np.hsplit(weights, [self.schur.coef_count])
        traces, inverse = self.schur.compute_diagonal_traces(core), self.get_inverse_block()
        if not (used := np.flatnonzero(levels.any(axis=1))).size:
            return traces
        # The levels' block of F⁻¹ is D⁻¹ + CS⁻¹Cᵀ, and the cross block is −CS⁻¹.
        weighted = (gm.scale_rows(self.regression, row) for row in levels[used])
        grams = np.array([inverse @ gm.compute_crossproduct(w, self.regression) for w in weighted])
        mixed = (grams * inverse).sum(axis=2) @ core.T
        traces[used] += mixed
        traces[:, used] += mixed.T
        traces[np.ix_(used, used)] += np.einsum("aij,bji->ab", grams, grams)
        level_weights = (2 * self._selected.diagonal - 1 / self.diagonal) / self.diagonal
        return traces + (levels * level_weights) @ levels.T

    @cached_property
    def _selected(self) -> _BorderedMatrix:
        cross = gm.multiply_lazily(self.regression, self.get_inverse_block())
        cross *= -1
        diagonal = 1 / self.diagonal - gm.dot_row_pairs(self.regression, cross)
        return _BorderedMatrix(self.schur.select_inverse(), cross, diagonal)

    def _compute_low_rank_trace(self, left: LevelTotals, right: LevelTotals) -> float:
        """Return the sum of (uᵀF⁻¹v)² over the vectors u of ``left`` and v of ``right``."""

        def split_totals(totals: LevelTotals) -> tuple[gm.GroupMatrix, gm.GroupMatrix]:
            levels = gm.scale_rows(totals.levels.T.tocsr(), self.diagonal**-0.5)
            return totals.eliminate_levels(self), levels

        def compute_gram(core: gm.GroupMatrix) -> InformationMatrix:
            return InformationMatrix.from_dense(gm.compute_crossproduct(core, core))

        inverse, (first, a) = self.get_inverse_block(), split_totals(left)
        second, b = (first, a) if right is left else split_totals(right)
        if a.shape[1] <= MAX_PAIRWISE_RANK:
            products = first @ inverse @ second.T + gm.compute_crossproduct(a, b)
            return float(np.vdot(products, products))
        gram = compute_gram(first)
        other_gram = gram if right is left else compute_gram(second)
        core = self.schur.compute_product_trace(gram, other_gram)
        mixed = np.vdot(inverse, gm.compute_crossproduct(a @ first, b @ second))
        return float(core + 2 * mixed + _compute_product_squared_norm(a, b))


def _compute_product_squared_norm(a: gm.GroupMatrix, b: gm.GroupMatrix) -> float:
    """Return |aᵀb|² for CSR arrays, by whichever of aᵀb and aaᵀ takes fewer products."""
    per_row, per_column = np.diff(a.indptr).astype(float), np.bincount(a.indices).astype(float)
    if per_row @ per_row <= per_column @ per_column:
        return float((a.T @ b).power(2).sum())
    return float((a @ a.T).multiply(b @ b.T).sum())
