"""A generalized inverse of a `LevelMatrix` D.

The primary factor is eliminated exactly: RᵀR inverts its blocks, B = R·D₁₂ is the whitened cross
block, and S = D₂₂ − BᵀB is the Schur complement of the secondary levels. In the decoupled
coordinates u = (Rt₁, t₂ − BᵀRt₁), tᵀD⁻t is |u₁|² + u₂ᵀS⁻u₂.

Solves are exact. Leverages replace S by its diagonal, which keeps their sum, and errs little
unless a level has few links to others (Jochmans and Weidner 2019).
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
lazy from scipy.sparse.linalg import splu

from wilks.arrays import TINY, Array, Indices
from wilks.errors import ConvergenceError
from wilks.linalg import group_matrices as gm
from wilks.linalg import lane_kernels, level_kernels
from wilks.linalg.lane_kernels import LANES
from wilks.linalg.level_matrix import LevelMatrix

TOLERANCE = 1e-9
"""The relative residual of a solve, which leaves standard errors seven digits or more."""

RANK_TOLERANCE = 1e-10
"""A level is redundant if the others leave less than this fraction of its information."""

PIVOT_ROUNDING, CELL_ROUNDING_COUNT = 1e-15, 200
"""A pivot's relative rounding error for each entry of B, and the entries that stand for the sums
within them. A smaller pivot than `RANK_TOLERANCE` must count, since separation shows in those."""

MINOR_FRACTION = 0.004
"""With fewer secondary levels for each entry of B, their mean leverage is under about 1%."""

IMPLICIT_ITERATIONS = 50
"""A well-connected graph needs fewer. After them S is formed, since it is then much the sparser."""

EXPLICIT_ITERATIONS = 300
"""A graph that needs more, plus one for every 20 levels, has small cuts and so a sparse LU."""

MAX_ITERATIONS, MAX_REFINEMENTS = 20_000, 5

MAX_SCHUR_PRODUCTS, MAX_PRODUCTS_PER_ENTRY = 1e8, 50
"""S is formed only if that takes so few products, in all or for each entry of B."""

LU_SHIFT = 1e-11
"""Added to the unit diagonal of a singular S for its LU. Iterative refinement removes the bias."""


class LevelProducts(NamedTuple):
    """The results of `LevelSolver.apply_metric` for some sparse vectors t."""

    norms: Array  # tᵀMt
    products: Array  # Mt at the nonzeros of t, if requested
    squares: Array  # Σu² for each decoupled coordinate


class LevelSolver:
    """Solves Dx = b for any b in the range of D.

    Attributes
    ----------
    weights : array
        The diagonal that stands for D⁻ in the decoupled coordinates.
    rank_fractions : array
        What each coordinate adds to the sum of the leverages.
    """

    def __init__(self, matrix: LevelMatrix) -> None:
        self.matrix, self._split = matrix, matrix.layout.split
        self._whitener, eigenvalues = _whiten_primary(matrix)
        cross = matrix.get_cross_block()
        is_diagonal = matrix.layout.primary_width == 1
        totals, root = matrix.diagonal[self._split :], self._whitener.data
        if not is_diagonal:
            cross, root = self._whitener @ cross, np.ones(self._split)
        arrays = gm.get_csr_arrays(cross)
        data = np.empty(len(arrays[0]))  # Unlike Numba, NumPy asks for huge pages.
        sums = level_kernels.whiten_cross_block(arrays, root, len(totals), data)
        self._cross = gm.make_csr(data, arrays[1], arrays[2], len(totals))
        self._transposes = (
            self._whitener if is_diagonal else self._whitener.T.tocsr(),
            self._cross.T,
        )
        self._pivots = totals - sums[:, 0]
        rounding = PIVOT_ROUNDING * (CELL_ROUNDING_COUNT + sums[:, 1])
        tolerance = np.minimum(rounding, RANK_TOLERANCE) if is_diagonal else RANK_TOLERANCE
        is_active = self._pivots > tolerance * totals
        self._scale = np.where(is_active, self._pivots, np.inf) ** -0.5
        self._is_primary_active = eigenvalues > 0
        # Each connected component adds a level but no rank, so the leverages' sum is corrected.
        rank = matrix.layout.size - matrix.layout.redundant_count - self._is_primary_active.sum()
        self._rank_fraction = min(1.0, max(int(rank), 0) / max(int(is_active.sum()), 1))
        self.weights = np.r_[self._is_primary_active, self._rank_fraction * self._scale**2]
        self.rank_fractions = np.r_[self._is_primary_active, self._rank_fraction * is_active]
        self._eigenvalues = eigenvalues
        self.known_step: tuple[Array, Array] | None = None
        """A right-hand side of a Newton step and its solution, if a spare lane has found one."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sparse_lu"}

    @property
    def log_determinant(self) -> float:
        """The function whose derivatives in the rows' weights are the variances under `weights`."""
        primary = np.log(self._eigenvalues[self._is_primary_active]).sum()
        return float(primary + self._rank_fraction * np.log(self._pivots[self._scale > 0]).sum())

    def solve(
        self, columns: Array, tolerance: float = TOLERANCE, min_error: Array | float = 0.0
    ) -> tuple[Array, Array]:
        """Return x for each column b of a matrix, and the secondary part of b − Dx.

        That residual need not be less than ``min_error``, in the metric of S's diagonal.
        """
        split, cross = self._split, gm.get_csr_arrays(self._cross)
        solution, residual = np.zeros(columns.shape), np.zeros(columns[split:].shape)
        used = np.flatnonzero([column.any() for column in columns.T])
        for start in range(0, len(used), LANES):
            batch = used[start : start + LANES]
            lanes, min_errors = np.zeros((len(columns), LANES)), np.zeros(LANES)
            min_errors[: len(batch)] = np.broadcast_to(min_error, columns.shape[1])[batch]
            for lane, j in enumerate(batch):
                lanes[:split, lane] = self._whitener @ columns[:split, j]
                lanes[split:, lane] = columns[split:, j]
            first, reduced = lanes[:split], lanes[split:]
            lane_kernels.multiply_lanes(cross, first, reduced, True)
            second, remainder = self._solve_lanes(reduced, tolerance, min_errors)
            if second.any():
                lane_kernels.multiply_lanes(cross, second, first, False)
            for lane, j in enumerate(batch):
                solution[:split, j] = self._transposes[0] @ first[:, lane]
                solution[split:, j], residual[:, j] = second[:, lane], remainder[:, lane]
        return solution, residual

    def expand_decoupled(self, first: Array, second: Array) -> Array:
        """Map columns of coefficients from the decoupled coordinates to those of the levels."""
        return np.concatenate([self._transposes[0] @ (first - self._cross @ second), second])

    def whiten_vectors(self, vectors: gm.GroupMatrix) -> gm.GroupMatrix:
        """Return CSR rows as CSR columns, whose products are those under `weights`."""
        columns = vectors.T.tocsr()
        first = self._whitener @ columns[: self._split]
        second = columns[self._split :] - self._transposes[1] @ first
        return gm.scale_rows(gm.stack_rows([first, second]), np.sqrt(self.weights))

    def apply_metric(
        self,
        vectors: gm.GroupMatrix,
        weights: Array,
        dense: Array | None = None,
        *,
        products: bool = False,
    ) -> LevelProducts:
        """Apply the decoupled diagonal ``weights``, or ``dense`` in S's place, to CSR rows."""
        out, squares = np.empty(vectors.nnz * products), np.zeros(len(weights))
        arrays = map(gm.get_csr_arrays, (vectors, self._transposes[0], self._cross))
        dense = np.empty((0, 0)) if dense is None else dense
        norms = level_kernels.apply_decoupled_metric(*arrays, weights, dense, out, squares)
        return LevelProducts(norms, out, squares)

    @cached_property
    def has_minor_secondary(self) -> bool:
        """Whether the secondary levels add so little to the leverages that rough sums serve."""
        return bool(self.rank_fractions[self._split :].sum() < MINOR_FRACTION * self._cross.nnz)

    def compute_group_norms(
        self, level: Indices, scales: Array, group: Indices, metric: tuple[Array, Array]
    ) -> Array | None:
        """The norms of sums of rows of ones, or None if they need `apply_metric`."""
        arrays = gm.get_csr_arrays(self._cross), self._whitener.data, *metric
        norms = lane_kernels.compute_level_norms(
            level, scales, group, *arrays, self.has_minor_secondary
        )
        return None if np.isnan(norms).any() else norms

    def compute_row_norms(self, level: Indices, metric: tuple[Array, Array]) -> Array:
        """The norms of single rows of ones."""
        cross = gm.get_csr_arrays(self._cross)
        return lane_kernels.compute_row_norms(level, cross, self._whitener.data, *metric)

    def sum_squares(self, vectors: gm.GroupMatrix) -> Array:
        """Σu² for each decoupled coordinate, over CSR rows."""
        if not (self.has_minor_secondary and self.matrix.layout.primary_width == 1):
            return self.apply_metric(vectors, self.weights).squares
        squares = np.bincount(vectors.indices, vectors.data**2, len(self.weights))
        squares[: self._split] *= self._whitener.data**2
        # The decoupled coordinates keep the fraction of a level's squares that its pivot does.
        squares[self._split :] *= self._pivots / np.maximum(
            self.matrix.diagonal[self._split :], TINY
        )
        return squares

    def build_metric(self, ratios: Array | float) -> tuple[Array, Array]:
        """Return ``ratios`` times `weights`, and the norm of each primary coordinate under them."""
        weights = ratios * self.weights
        cross = gm.get_csr_arrays(self._cross)
        squares = level_kernels.sum_weighted_squares(cross, weights[self._split :])
        return weights, weights[: self._split] + squares

    def find_basis_levels(self) -> Indices:
        """Return secondary levels that span all of them beside the primary factor."""
        return self._factorize_dense()[1]

    @cached_property
    def dense_inverse(self) -> Array:
        """A generalized inverse of S, at a cost that is cubic in the secondary levels."""
        root, basis, scale = self._factorize_dense()
        inverse = np.zeros((len(self._scale),) * 2)
        if len(basis):
            half = np.triu(lapack.dpotri(root)[0]) * np.outer(scale, scale)
            inverse[np.ix_(basis, basis)] = half + np.triu(half, 1).T
        return inverse

    def _factorize_dense(self) -> tuple[Array, Indices, Array]:
        """The pivoted Cholesky factor of the scaled S, its levels, and their scales."""
        scale = np.where(self._scale > 0, self.matrix.diagonal[self._split :], np.inf) ** -0.5
        if not scale.any():
            return np.empty((0, 0)), np.empty(0, int), np.empty(0)
        schur = self.matrix.secondary_block.toarray()
        schur -= gm.compute_crossproduct(self._cross, self._cross)
        schur *= np.outer(scale, scale)
        root, order, rank, _ = lapack.dpstrf(schur.T, tol=RANK_TOLERANCE, overwrite_a=True)
        return root[:rank, :rank], order[:rank] - 1, scale[order[:rank] - 1]

    def _solve_lanes(
        self, columns: Array, tolerance: float, min_error: Array
    ) -> tuple[Array, Array]:
        """Solve with S for `LANES` columns, by the cheapest method that converges."""
        scale = self._scale
        solution, residual = np.zeros(columns.shape), scale[:, None] * columns
        # Squares of the residuals must not overflow or underflow, whatever the units.
        magnitudes = np.maximum(np.abs(residual).max(axis=0, initial=0), np.finfo(float).tiny)
        residual /= magnitudes
        squares = np.einsum("ij,ij->j", residual, residual)
        thresholds = np.maximum(
            tolerance**2 * squares, (min_error / np.maximum(magnitudes, 1e-100 * min_error)) ** 2
        )

        if (squares <= thresholds).all():
            return solution, columns * (scale > 0)[:, None]

        def iterate(square: gm.GroupMatrix, cross: gm.GroupMatrix, limit: int) -> bool:
            arrays = gm.get_csr_arrays(square), gm.get_csr_arrays(cross), scale
            return level_kernels.iterate_conjugate_residuals(
                *arrays, solution, residual, thresholds, limit
            )

        implicit = self.matrix.secondary_block, self._cross
        if "_schur" in vars(self) or not iterate(*implicit, IMPLICIT_ITERATIONS):
            if self._schur is None:
                if not iterate(*implicit, MAX_ITERATIONS):
                    raise ConvergenceError(
                        f"The fixed effects did not converge in {MAX_ITERATIONS:,} iterations, "
                        "since few rows link their levels. Merge levels, or remove a factor."
                    )
            elif "_sparse_lu" in vars(self) or not iterate(
                self._schur, self._cross[:0], EXPLICIT_ITERATIONS + len(scale) // 20
            ):
                self._refine_by_lu(solution, residual, thresholds)
        solution *= scale[:, None] * magnitudes
        residual *= np.sqrt(np.maximum(self._pivots, 0))[:, None] * magnitudes
        return solution, residual

    def _refine_by_lu(self, solution: Array, residual: Array, thresholds: Array) -> None:
        scale = self._scale[:, None]
        for _ in range(MAX_REFINEMENTS):
            step = self._sparse_lu.solve(residual)
            solution += step
            residual -= scale * (self._schur @ (scale * step))
            if (np.square(residual).sum(axis=0) <= thresholds).all():
                break

    @cached_property
    def _schur(self) -> gm.GroupMatrix | None:
        """S as a CSR array, or None if it costs too much."""
        lengths = np.diff(self._cross.indptr).astype(float)
        if lengths @ lengths > max(MAX_SCHUR_PRODUCTS, MAX_PRODUCTS_PER_ENTRY * lengths.sum()):
            return None
        return self.matrix.secondary_block - self._transposes[1].tocsr() @ self._cross

    @cached_property
    def _sparse_lu(self) -> Any:
        scale = gm.make_diagonal(self._scale)
        shifted = scale @ self._schur @ scale + gm.make_diagonal(LU_SHIFT + (self._scale == 0))
        options = {"SymmetricMode": True}
        return splu(shifted.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def _whiten_primary(matrix: LevelMatrix) -> tuple[gm.GroupMatrix, Array]:
    """Return R, and the eigenvalue of each of its rows, which is zero for a row of zeros."""
    count, width = matrix.layout.primary_count, matrix.layout.primary_width
    if width == 1:
        values = matrix.diagonal[:count]
        return gm.make_diagonal(np.where(values > 0, values, np.inf) ** -0.5), values
    values, vectors = np.linalg.eigh(matrix.get_primary_blocks())
    values[values <= RANK_TOLERANCE * values[:, -1:]] = 0
    data = (vectors / np.sqrt(np.where(values > 0, values, np.inf))[:, None]).transpose(2, 0, 1)
    columns = np.tile((np.arange(count)[:, None] + count * np.arange(width)).ravel(), width)
    pointers = np.arange(0, data.size + 1, width, dtype=np.int32)
    whitener = gm.make_csr(data.ravel(), columns.astype(np.int32), pointers, count * width)
    return whitener, values.T.ravel()
