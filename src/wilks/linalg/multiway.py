"""Several absorbed factors, or one with slopes: the Jacobian block, matrix and factorization.

As in `bordered`, C = D⁻·cross is the regression of the core columns on the levels, and
S = core − crossᵀC. Here the levels' block D is sparse and may be singular, so only estimable
functions of the levels have a meaning.

Solves and everything about the core are exact. Leverages and traces treat a matrix as block
diagonal in the decoupled coordinates of `LevelSolver`: dense over the core, and diagonal over the
levels. `Factorization.refine` gives exact leverages where they are affordable.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.errors import IdentificationError
from wilks.linalg import group_matrices as gm
from wilks.linalg import kernels, lane_kernels
from wilks.linalg.bordered import (
    MAX_PAIRWISE_RANK,
    LevelFactorization,
    LevelTotals,
    LowRankMatrix,
    make_block,
)
from wilks.linalg.jacobian_block import ColumnLayout, JacobianBlock
from wilks.linalg.level_matrix import LevelMatrix
from wilks.linalg.level_solver import LevelSolver
from wilks.linalg.matrices import MAX_SOLVED_UNITS, Factorization, InformationMatrix

MAX_DENSE_LEVELS, MAX_DENSE_PRODUCT = 6000, 1e9
"""Exact leverages can come from a dense inverse up to this many secondary levels, and this
product of them with the primary factor's links to them."""

MIN_DOMINANT_SHARE = 0.25
"""A vector with this share of a trace is treated exactly, since its leverage may cancel it."""

STEP_TOLERANCE, STEP_ERROR = 1e-7, 2e-9
"""The residual of a Newton step, which the next one corrects: relative to the score, and as a
lower limit relative to the root of the criterion's scale."""


def make_absorbing_block(
    layout: ColumnLayout,
    dense: Array,
    starts: Indices,
    values: Array,
    level_inputs: list[tuple[np.ndarray, ...]],
) -> JacobianBlock:
    """Build a block of rows in the storage that suits its absorbed columns.

    ``level_inputs`` has, for each run of absorbed coefficients, each row's index among all
    absorbed coefficients and optionally its value. Without a value the index may be -1, for none.
    """
    if layout.level_layout is None:
        return make_block(
            layout, dense, starts, values, level_inputs[0][0] if level_inputs else None
        )
    level, value = np.array([inputs[0] for inputs in level_inputs], np.int32), None
    if any(len(inputs) > 1 for inputs in level_inputs) or level[:, :1].min(initial=0) < 0:
        value = np.array(
            [inputs[1] if inputs[1:] else inputs[0] >= 0 for inputs in level_inputs], float
        )
        np.maximum(level, 0, out=level)
    return _MultiwayBlock(layout, dense, starts, values, level, value)


@dataclass(frozen=True)
class _MultiwayBlock(JacobianBlock):
    """Rows that also have ``value``, by default ones, at ``level``. Both are runs by rows."""

    level: Indices
    value: Array | None
    _cells: list[Indices] = field(default_factory=list, init=False, repr=False)

    def take(self, rows: Indices) -> JacobianBlock:
        value = None if self.value is None else self.value.take(rows, axis=1)
        return _add_levels(super().take(rows), self.level.take(rows, axis=1), value)

    def concatenate(self, other: Self, order: Indices) -> JacobianBlock:
        level = np.hstack([self.level, other.level]).take(order, axis=1)
        value = np.hstack([self._get_values(), other._get_values()]).take(order, axis=1)
        return _add_levels(super().concatenate(other, order), level, value)

    def repeat_rows(self, count: int, dense_factors: Array, band_factors: Array) -> JacobianBlock:
        value = np.zeros((len(self.level), count * len(self)))
        value[:, ::count] = self._get_values()
        block = super().repeat_rows(count, dense_factors, band_factors)
        return _add_levels(block, self.level.repeat(count, axis=1), value)

    def dot(self, coefs: Array) -> Array:
        out, levels = super().dot(coefs), np.atleast_2d(coefs[..., self.layout.size :])
        self._add_level_effects(levels, np.atleast_2d(out))
        return out

    def transposed_dot(self, scale: Array) -> Array:
        if scale.ndim == 2:
            return np.array([self.transposed_dot(row) for row in scale])
        sums = self._sum_by_level(JacobianBlock.from_dense(np.empty((0, len(self)))), scale)
        return np.concatenate([super().transposed_dot(scale), sums[:, 0]])

    def compute_gram(self, weight: Array) -> InformationMatrix:
        layout = self.layout.level_layout
        assert layout is not None
        weight = np.ascontiguousarray(weight)
        sums = self._sum_by_level(self, weight)
        diagonal = sums[:, 0].copy() if self.value is None else None
        levels = LevelMatrix.from_rows(layout, self.level, self.value, weight, diagonal)
        cross = self.layout.contract(np.ascontiguousarray(sums[:, 1:]))
        return _MultiwayMatrix(super().compute_gram(weight), cross, levels)

    def compute_quadratic_forms(self, matrix: InformationMatrix) -> Array:
        assert isinstance(matrix, _DecoupledMatrix)
        if self._has_direct_norms(matrix):
            norms = matrix.inverse.solver.compute_row_norms(self.level, matrix.metric)
        else:
            rows = np.arange(len(self), dtype=np.int32)
            norms = self._compute_level_norms(matrix, np.ones((1, len(self))), rows)[0]
        return norms + self._eliminate_levels(matrix.inverse).compute_quadratic_forms(matrix.core)

    def compute_group_norms(self, inverse: Factorization, scales: Array, group: Indices) -> Array:
        matrix = inverse.select_inverse()
        assert isinstance(matrix, _DecoupledMatrix)
        if len(self.starts):
            return super().compute_group_norms(inverse, scales, group)  # Bands stay sparse there.
        scales, group = np.ascontiguousarray(scales), group.astype(np.int32, copy=False)
        core, schur = self._eliminate_levels(matrix.inverse).dense, matrix.get_core_block()
        norms = lane_kernels.compute_core_norms(core, scales, group, np.ascontiguousarray(schur))
        return norms + self._compute_level_norms(matrix, scales, group)

    def compute_totals(self, scale: Array, group: Indices) -> LevelTotals:
        cell, level, pointers = self._get_cells(group)
        sums = np.zeros((len(level) + 1, 1))
        ones = JacobianBlock.from_dense(np.ones((1, len(self))))
        self._scatter_runs(ones, scale, cell, sums)
        core = gm.to_dense(self.sum_by_group(scale, group, len(pointers) - 1))
        return LevelTotals(core, gm.make_csr(sums[1:, 0], level, pointers, self.layout.levels))

    def apply_group_covariance(
        self,
        inverse: Factorization,
        scale: Array,
        group: Indices,
        meat: InformationMatrix | None = None,
    ) -> Array:
        matrix = inverse.select_inverse() if meat is None else meat
        assert isinstance(matrix, _DecoupledMatrix)
        totals, (cell, level, pointers) = self.compute_totals(scale, group), self._get_cells(group)
        pairs = level, np.repeat(np.arange(len(pointers) - 1, dtype=np.int32), np.diff(pointers))
        core = matrix.core.dot(totals.eliminate_levels(matrix.inverse))
        by_cell = matrix.apply_levels(totals.levels, products=True)
        by_cell -= gm.dot_row_pairs(matrix.inverse.regression, core, pairs)
        by_run = np.r_[0.0, by_cell].take(cell)
        by_run = by_run if self.value is None else by_run * self.value
        return self.dot_by_group(core, group) + by_run.sum(axis=0)

    def _eliminate_levels(self, inverse: _MultiwayFactorization) -> JacobianBlock:
        """The core columns less their regression on the levels."""
        is_plain = not (len(self.starts) or self.layout.segments)
        core = self.dense.copy() if is_plain else JacobianBlock.dot(self, np.eye(self.layout.size))
        return JacobianBlock.from_dense(self._add_level_effects(inverse.negated_regression, core))

    def _has_direct_norms(self, matrix: _DecoupledMatrix) -> bool:
        """Whether the levels' norms can be computed from the codes, without sparse totals."""
        return self.value is None and matrix.inverse.method == "diagonal"

    def _compute_level_norms(
        self, matrix: _DecoupledMatrix, scales: Array, group: Indices
    ) -> Array:
        solver, norms = matrix.inverse.solver, None
        if self._has_direct_norms(matrix):
            norms = solver.compute_group_norms(self.level, scales, group, matrix.metric)
        if norms is None:
            totals = (self.compute_totals(scale, group).levels for scale in scales)
            norms = np.array([matrix.apply_levels(each, products=False) for each in totals])
        return norms

    def _add_level_effects(self, effects: Array, out: Array) -> Array:
        """Add each row's product with each row of ``effects`` to that row of ``out``."""
        if self.value is None:
            lane_kernels.add_level_effects(np.ascontiguousarray(effects), self.level, out)
        else:
            for codes, value in zip(self.level, self.value, strict=True):
                out += effects.take(codes, axis=1) * value
        return out

    def _get_values(self) -> Array:
        return np.ones(self.level.shape) if self.value is None else self.value

    def _sum_by_level(self, block: JacobianBlock, scale: Array) -> Array:
        """Each level's sum of ``scale``, followed by its sums of the scaled rows of ``block``."""
        if self.value is None and not len(block.starts):
            arrays = map(np.ascontiguousarray, (block.dense, scale))
            return lane_kernels.sum_by_level(self.level, *arrays, self.layout.levels)
        totals, sums = (np.zeros((self.layout.levels, size)) for size in (1, block.layout.width))
        ones = JacobianBlock.from_dense(np.ones((1, len(self))))
        self._scatter_runs(ones, scale, self.level, totals)
        self._scatter_runs(block, scale, self.level, sums)
        return np.hstack([totals, sums])

    def _scatter_runs(self, block: JacobianBlock, scale: Array, index: Indices, out: Array) -> None:
        """For each run, add the scaled rows of ``block`` to ``out`` at its ``index``."""
        arrays = np.ascontiguousarray(block.dense), block.starts, block.values
        for run, codes in enumerate(index):
            factors = scale if self.value is None else scale * self.value[run]
            kernels.scatter_rows(*arrays, np.ascontiguousarray(factors), codes, out)

    def _get_cells(self, group: Indices) -> list[Indices]:
        """Return `number_cells` with the cells as runs by rows, cached for the last ``group``."""
        cached = self._cells[:]
        if not cached or cached[0] is not group:
            entries = group.repeat(len(self.level)), self.level.T.ravel()
            cell, *pattern = gm.number_cells(*entries, self.layout.levels)
            cell = cell.reshape(len(self), -1).T.astype(np.int32, order="C")
            cached = self._cells[:] = [group, cell, *pattern]
        return cached[1:]


def _compute_step_error(scale: float) -> float:
    return STEP_ERROR * float(np.sqrt(max(scale, 0)))


def _add_levels(block: JacobianBlock, level: Indices, value: Array | None) -> _MultiwayBlock:
    return _MultiwayBlock(block.layout, block.dense, block.starts, block.values, level, value)


@dataclass(frozen=True)
class _MultiwayMatrix(InformationMatrix):
    """The matrix [[core, crossᵀ], [cross, levels]]."""

    core: InformationMatrix
    cross: Array
    levels: LevelMatrix
    _elimination: list[tuple[LevelSolver, Array, Array]] = field(default_factory=list, repr=False)
    """D's solver, C and crossᵀC once they are computed. Matrices with other cores share them."""
    _expected_step: tuple[Array, float] | None = field(default=None, repr=False)
    """The levels' part of a score that will be solved for, and the residual that it may keep."""

    def __add__(self, other: Self) -> InformationMatrix:
        sums = self.core + other.core, self.cross + other.cross, self.levels + other.levels
        return _MultiwayMatrix(*sums)

    def scale_by(self, factor: float) -> InformationMatrix:
        core, levels = self.core.scale_by(factor), self.levels.scale_by(factor)
        return _MultiwayMatrix(core, self.cross * factor, levels)

    def dot(self, vectors: Array) -> Array:
        core, levels = self._split_vectors(vectors)
        products = self.levels.dot(np.atleast_2d(levels).T).T.reshape(levels.shape)
        top = self.core.dot(core) + levels @ self.cross
        return np.concatenate([top, core @ self.cross.T + products], axis=-1)

    def to_dense(self) -> Array:
        return self.dot(np.eye(sum(self.cross.shape)))

    @property
    def rank(self) -> int:
        return sum(self.cross.shape) - self.levels.layout.redundant_count

    def get_core_block(self) -> Array:
        return self.core.to_dense()

    def get_diagonal(self) -> Array:
        return np.concatenate([self.core.get_diagonal(), self.levels.diagonal])

    def with_penalty(self, penalty: Array) -> InformationMatrix:
        return replace(self, core=self.core.with_penalty(penalty)) if penalty.any() else self

    def with_diagonal(self, added: Array) -> InformationMatrix:
        core, levels = self._split_vectors(added)
        if not levels.any():
            return replace(self, core=self.core.with_diagonal(core))
        penalized = replace(self.levels, diagonal=self.levels.diagonal + levels)
        return _MultiwayMatrix(self.core.with_diagonal(core), self.cross, penalized)

    def with_expected_step(self, score: Array, scale: float) -> InformationMatrix:
        if self.cross.shape[1] % lane_kernels.LANES == 0:
            return self  # The regression leaves no lane free.
        step = self._split_vectors(score)[1], _compute_step_error(scale)
        return replace(self, _expected_step=step)

    def fix_coefficients(self, fixed: Mask) -> InformationMatrix:
        cross = self.cross * ~self._split_vectors(fixed)[0]
        return _MultiwayMatrix(self.core.fix_coefficients(fixed), cross, self.levels)

    def insert_zeros(self, indices: list[int]) -> InformationMatrix:
        cross = np.insert(self.cross, indices, 0, axis=1)
        return _MultiwayMatrix(self.core.insert_zeros(indices), cross, self.levels)

    def replace_columns(self, block: slice, coefs: Array) -> InformationMatrix:
        def splice(matrix: Array, columns: Array) -> Array:
            return np.hstack([matrix[:, : block.start], columns, matrix[:, block.stop :]])

        solver, regression, _ = self._eliminate_levels()
        products = self.dot(coefs) if len(coefs) else coefs
        (core, levels), (by_core, by_level) = map(self._split_vectors, (coefs, products))
        added = splice(by_core, products @ coefs.T)
        gram = splice(splice(self.get_core_block(), by_core.T).T, added.T)
        mapping = splice(np.eye(core.shape[1]), core.T)
        explained = gram - mapping.T @ self._schur.to_dense() @ mapping
        elimination = solver, splice(regression, regression @ core.T + levels.T), explained
        cross = splice(self.cross, by_level.T)
        return _MultiwayMatrix(self.from_dense(gram), cross, self.levels, [elimination])

    def eliminate_absorbed(self) -> InformationMatrix:
        return self._schur

    def reduce_vector(self, vector: Array) -> Array:
        core, levels = self._split_vectors(vector)
        return core - levels @ self._eliminate_levels()[1]

    def extend_vector(self, core: Array) -> Array:
        return np.r_[core, -self._eliminate_levels()[1] @ core]

    def compute_absorbed_norm(self, vector: Array) -> float:
        levels = self._split_vectors(vector)[1]
        return float(levels @ self._eliminate_levels()[0].solve(levels[:, None])[0][:, 0])

    def _split_vectors(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vectors[..., : self.cross.shape[1]], vectors[..., self.cross.shape[1] :]

    def _eliminate_levels(self) -> tuple[LevelSolver, Array, Array]:
        if not self._elimination:
            solver = LevelSolver(self.levels)
            if self._expected_step is None:
                regression, residual = solver.solve(self.cross)
            else:
                (score, error), size = self._expected_step, self.cross.shape[1]
                min_errors = np.r_[np.zeros(size), error]
                solved, residual = solver.solve(np.c_[self.cross, score], min_error=min_errors)
                solver.known_step = score, solved[:, size].copy()
                regression, residual = solved[:, :size].copy(), residual[:, :size]
            # The second term makes the error of S quadratic in that of the solve.
            secondary = regression[self.levels.layout.split :]
            explained = self.cross.T @ regression + secondary.T @ residual
            self._elimination.append((solver, regression, (explained + explained.T) / 2))
        return self._elimination[0]

    @cached_property
    def _schur(self) -> InformationMatrix:
        return self.from_dense(self.get_core_block() - self._eliminate_levels()[2])

    @cached_property
    def _factorization(self) -> Factorization | None:
        if not np.isfinite(self.levels.diagonal).all() or (self.levels.diagonal < 0).any():
            return None
        try:
            solver, regression, _ = self._eliminate_levels()
            return _MultiwayFactorization(self._schur.factorize(), regression, solver)
        except IdentificationError:
            return None


@dataclass(frozen=True)
class _DecoupledMatrix(InformationMatrix):
    """F⁻¹ or a sandwich, as ``core`` and as ``ratios`` times D⁻, in the decoupled coordinates."""

    inverse: _MultiwayFactorization
    core: InformationMatrix
    ratios: Array | float = 1.0

    def __add__(self, other: Self) -> InformationMatrix:
        return _DecoupledMatrix(self.inverse, self.core + other.core, self.ratios + other.ratios)

    def scale_by(self, factor: float) -> InformationMatrix:
        return _DecoupledMatrix(self.inverse, self.core.scale_by(factor), self.ratios * factor)

    def dot(self, vectors: Array) -> Array:
        raise NotImplementedError("Only quadratic forms of rows and groups are defined.")

    def to_dense(self) -> Array:
        return self.dot(np.eye(self.inverse.coef_count))

    def get_core_block(self) -> Array:
        return self.core.to_dense()

    def get_diagonal(self) -> Array:
        """A fixed effect is not estimable by itself, so its entry is that given all the others."""
        information = np.maximum(self.inverse.solver.matrix.diagonal, TINY)
        return np.r_[self.core.get_diagonal(), self.ratios / information]

    @cached_property
    def metric(self) -> tuple[Array, Array]:
        return self.inverse.solver.build_metric(self.ratios)

    def apply_levels(self, vectors: gm.GroupMatrix, *, products: bool) -> Array:
        """The levels' part of each CSR row's quadratic form, or its product at its nonzeros."""
        solver, method = self.inverse.solver, self.inverse.method
        # A sandwich is diagonal over the levels in any case.
        if method == "diagonal" or np.ndim(self.ratios):
            result = solver.apply_metric(vectors, self.metric[0], products=products)
            return result.products if products else result.norms
        if method == "dense":
            result = solver.apply_metric(
                vectors, solver.weights, solver.dense_inverse, products=products
            )
            return self.ratios * (result.products if products else result.norms)
        solved = self.ratios * solver.solve(vectors.toarray().T)[0].T
        rows = np.repeat(np.arange(len(solved)), np.diff(vectors.indptr))
        cells = solved[rows, vectors.indices]
        return cells if products else np.bincount(rows, cells * vectors.data, len(solved))


@dataclass(eq=False)
class _MultiwayFactorization(LevelFactorization):
    """Block elimination of the levels. ``method`` is how leverages apply D⁻."""

    solver: LevelSolver
    method: str = "diagonal"

    @property
    def has_exact_leverages(self) -> bool:
        layout = self.solver.matrix.layout
        return self.method != "diagonal" or layout.split == layout.size

    def refine(self, unit_count: float) -> Factorization:
        layout = self.solver.matrix.layout
        if self.has_exact_leverages:
            return self
        if unit_count <= MAX_SOLVED_UNITS:
            return replace(self, method="solve")
        count, links = layout.size - layout.split, self.solver.matrix.get_cross_block().nnz
        is_affordable = count <= MAX_DENSE_LEVELS and count * links <= MAX_DENSE_PRODUCT
        return self._dense if is_affordable else self

    @property
    def log_determinant(self) -> float:
        return self.schur.log_determinant + self.solver.log_determinant

    def solve_levels(self, levels: Array) -> Array:
        if not levels.any():
            return levels
        return self.solver.solve(np.atleast_2d(levels).T)[0].T.reshape(levels.shape)

    def solve_approximately(self, vector: Array, scale: float) -> Array:
        size = self.schur.coef_count
        core = self.schur.solve(vector[:size] - vector[size:] @ self.regression)
        if (known := self.solver.known_step) and np.array_equal(known[0], vector[size:]):
            levels = known[1]
        else:
            error = _compute_step_error(scale)
            levels = self.solver.solve(vector[size:, None], STEP_TOLERANCE, error)[0][:, 0]
        return np.concatenate([core, levels - self.regression @ core])

    def compute_level_norms(self, levels: gm.GroupMatrix) -> Array:
        return self._selected.apply_levels(levels, products=False)

    def select_inverse(self) -> InformationMatrix:
        return self._selected

    def scale_level_probes(self, signs: Array) -> Array:
        parts = np.split(
            (signs * np.sqrt(self.solver.weights)).T, [self.solver.matrix.layout.split]
        )
        return self.solver.expand_decoupled(*parts).T

    def compute_sandwich(self, matrix: InformationMatrix) -> InformationMatrix:
        core, ratios = self._decouple_matrix(matrix)
        return _DecoupledMatrix(self, self.schur.compute_sandwich(core), ratios)

    def transform_matrix(self, matrix: InformationMatrix) -> InformationMatrix:
        return self.compute_sandwich(matrix)

    def compute_trace(self, matrix: InformationMatrix) -> float:
        core, ratios = self._decouple_matrix(matrix)
        return self.schur.compute_trace(core) + float(ratios @ self.solver.rank_fractions)

    def compute_product_trace(self, left: InformationMatrix, right: InformationMatrix) -> float:
        exact = 0.0
        if isinstance(left, LowRankMatrix):
            assert isinstance(right, LowRankMatrix)
            left, exact = self._split_dominant_vectors(left, right.stacked)
            if left.stacked.levels.shape[0] <= MAX_PAIRWISE_RANK:
                return exact + self._compute_pairwise_trace(left.stacked, right.stacked)
        first = self._decouple_matrix(left)
        second = first if right is left else self._decouple_matrix(right)
        levels = float((first[1] * second[1]) @ self.solver.rank_fractions)
        return exact + self.schur.compute_product_trace(first[0], second[0]) + levels

    def compute_diagonal_traces(self, weights: Array) -> Array:
        core, levels = np.hsplit(weights, [self.schur.coef_count])
        assert not levels.any()  # No term penalizes these levels.
        return self.schur.compute_diagonal_traces(core)

    @cached_property
    def negated_regression(self) -> Array:
        """−Cᵀ."""
        return np.ascontiguousarray(-self.regression.T)

    @cached_property
    def _selected(self) -> _DecoupledMatrix:
        return _DecoupledMatrix(self, self.schur.select_inverse())

    @cached_property
    def _dense(self) -> Factorization:
        return replace(self, method="dense")

    def _decouple_matrix(self, matrix: InformationMatrix) -> tuple[InformationMatrix, Array]:
        """Return the core block in the decoupled coordinates, and each level's ratio to D."""
        solver, regression = self.solver, self.regression
        if isinstance(matrix, LowRankMatrix):
            core = matrix.stacked.eliminate_levels(self)
            squares = solver.sum_squares(matrix.stacked.levels)
            ratios = squares * solver.weights / np.maximum(solver.rank_fractions, TINY)
            return InformationMatrix.from_dense(core.T @ core), ratios
        assert isinstance(matrix, _MultiwayMatrix)
        half = regression.T @ (matrix.levels.dot(regression) / 2 - matrix.cross)
        ratios = matrix.levels.diagonal / np.maximum(solver.matrix.diagonal, TINY)
        return InformationMatrix.from_dense(matrix.get_core_block() + half + half.T), ratios

    def _split_dominant_vectors(
        self, matrix: LowRankMatrix, others: LevelTotals
    ) -> tuple[LowRankMatrix, float]:
        """Return ``matrix`` without its dominant vectors u, and their exact Σ(uᵀF⁻¹v)²."""
        totals = matrix.stacked
        norms = gm.compute_quadratic_forms(totals.eliminate_levels(self), self.get_inverse_block())
        if not len(dominant := np.flatnonzero(norms > MIN_DOMINANT_SHARE * norms.sum())):
            return matrix, 0.0
        vectors = np.hstack([gm.to_dense(part[dominant]) for part in totals.parts])
        rest = totals.compute_gram((norms <= MIN_DOMINANT_SHARE * norms.sum()).astype(float))
        return rest, float(np.square(others.dot(self.solve(vectors))).sum())

    def _compute_pairwise_trace(self, left: LevelTotals, right: LevelTotals) -> float:
        """Return the sum of (uᵀF⁻¹v)² over the vectors u of ``left`` and v of ``right``."""
        first = self.solver.whiten_vectors(left.levels)
        second = first if right is left else self.solver.whiten_vectors(right.levels)
        core = (
            left.eliminate_levels(self) @ self.get_inverse_block() @ right.eliminate_levels(self).T
        )
        products = core + gm.compute_crossproduct(first, second)
        return float(np.vdot(products, products))
