"""The columns Z of random effects, and the factorization of I + ΛᵀZᵀWZΛ.

The effects are b = Λu, with spherical u and one small ``root`` Λ for each grouping factor, so a
singular covariance is an ordinary case. The widest factor's levels are eliminated first. What
remains is block diagonal: small blocks for nested factors, and one large block for crossed ones.
A vector over the effects runs over factors, then their columns, then their levels.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from wilks.arrays import Array, Indices
from wilks.linalg.block_diagonal import BlockFactorization, BlockPattern, factorize_stack
lazy from wilks.linalg import effect_kernels


class FactorColumns(NamedTuple):
    """Each row's level, or -1 for a new one, and the values (columns by rows) in that level."""

    codes: Indices
    values: Array
    level_count: int

    def sum_levels(self, values: Array) -> Array:
        return np.bincount(self.codes, values, self.level_count)


class _Coupling(NamedTuple):
    """Where the widest factor's levels meet the other effects, which are indexed by rank."""

    blocks: BlockPattern
    row_ranks: Indices  # the other factors' columns by rows
    row_pairs: Indices  # likewise, the index among the pairs
    pair_levels: Indices
    pair_ranks: Indices
    level_starts: Indices


class EffectMatrix:
    """Z, for ``factors`` of which the first has the most effects."""

    def __init__(self, factors: Sequence[FactorColumns]) -> None:
        self.factors = tuple(factors)
        sizes = (len(factor.values) * factor.level_count for factor in factors)
        self.offsets = tuple(accumulate(sizes, initial=0))
        self.size, self.row_count = self.offsets[-1], len(factors[0].codes)
        width = sum(len(factor.values) for factor in factors)
        self._indices = np.empty((self.row_count, width), np.int32)
        entries, j = np.empty((self.row_count, width)), 0
        for offset, (codes, values, level_count) in zip(self.offsets, factors, strict=False):
            has_new_levels = codes.min(initial=0) < 0
            for k, column in enumerate(values):
                self._indices[:, j] = np.maximum(codes, 0) + (offset + k * level_count)
                entries[:, j], j = column * (codes >= 0) if has_new_levels else column, j + 1
        starts = np.arange(0, entries.size + 1, width, dtype=np.int32)
        arrays = entries.ravel(), self._indices.ravel(), starts
        self.sparse = sparse.csr_array(arrays, (self.row_count, self.size))
        self.transposed = self.sparse.T

    def take(self, rows: Indices | slice) -> EffectMatrix:
        return EffectMatrix(
            [FactorColumns(c[rows], values[:, rows], count) for c, values, count in self.factors]
        )

    def split_factors(self, effects: np.ndarray) -> list[np.ndarray]:
        """Return each factor's part of ``effects``, as columns by levels by any further axis."""
        parts = zip(self.factors, pairwise(self.offsets), strict=True)
        return [
            effects[start:stop].reshape(len(factor.values), factor.level_count, *effects.shape[1:])
            for factor, (start, stop) in parts
        ]

    def transform_effects(self, matrices: Sequence[Array], effects: Array) -> Array:
        """Multiply each level's ``effects`` by its factor's matrix."""
        pairs = zip(matrices, self.split_factors(effects), strict=True)
        parts = [(matrix @ part.reshape(len(part), -1)).ravel() for matrix, part in pairs]
        return np.concatenate(parts).reshape(effects.shape)

    def compute_level_grams(self, weights: Array) -> Array:
        """Return ZᵀWZ in each level of the first factor, along the last axis."""
        first = self.factors[0]
        grams = np.empty((len(first.values), len(first.values), first.level_count))
        weighted = first.values * weights
        for j, k in combinations_with_replacement(range(len(grams)), 2):
            grams[j, k] = grams[k, j] = first.sum_levels(weighted[j] * first.values[k])
        return grams

    @cached_property
    def coupling(self) -> _Coupling | None:
        if len(self.factors) == 1:
            return None
        first, size = self.factors[0], self.size - self.offsets[1]
        columns = self._indices[:, len(first.values) :].T - self.offsets[1]
        nodes = np.broadcast_to(first.codes + size, columns.shape).ravel(), columns.ravel()
        graph = sparse.coo_array((np.ones(columns.size), nodes), (size + first.level_count,) * 2)
        blocks = BlockPattern(connected_components(graph, directed=False)[1][:size])
        ranks = blocks.ranks[columns]
        pairs, row_pairs = np.unique_inverse(first.codes.astype(np.int64) * size + ranks)
        levels, pair_ranks = np.divmod(pairs, size)
        starts = np.searchsorted(levels, np.arange(first.level_count + 1))
        return _Coupling(blocks, ranks, row_pairs, levels, pair_ranks, starts)


class EffectFactorization:
    """Σ = (I + UᵀWU)⁻¹ for U = ZΛ. ``level_grams`` are `compute_level_grams` of the ``weights``.

    With D = LLᵀ for the first factor's block, B = L⁻¹U₁ᵀWU₂ and S is the Schur complement.
    """

    def __init__(
        self,
        matrix: EffectMatrix,
        roots: Sequence[Array],
        weights: Array,
        level_grams: Array | None = None,
    ) -> None:
        self.matrix, self.roots, self.weights = matrix, roots, weights
        self._transposed_roots = [root.T for root in roots]
        grams = matrix.compute_level_grams(weights) if level_grams is None else level_grams
        blocks = roots[0].T @ np.tensordot(roots[0].T, grams, 1)
        blocks[range(len(blocks)), range(len(blocks))] += 1
        self._upper, self.inverse_roots = factorize_stack(blocks)
        self.level_log_determinants = 2 * np.log(np.einsum("jjg->jg", self._upper)).sum(axis=0)
        self.log_determinant = float(self.level_log_determinants.sum())
        if matrix.coupling is not None:
            self._factorize_complement(matrix.coupling)

    def _factorize_complement(self, coupling: _Coupling) -> None:
        pattern, ranks, weighted = coupling.blocks, coupling.row_ranks, self._others * self.weights
        pairs, pair_count = coupling.row_pairs.ravel(), len(coupling.pair_ranks)
        sums = [np.bincount(pairs, (row * weighted).ravel(), pair_count) for row in self._first]
        self._cross = np.array(sums)
        flat = np.zeros(pattern.entry_count)
        flat[pattern.row_starts + np.arange(len(pattern.ranks))] = 1
        for j, k in combinations_with_replacement(range(len(ranks)), 2):
            entries = pattern.locate_entries(ranks[j], ranks[k])
            np.add.at(flat, entries, weighted[j] * self._others[k])
        structure = coupling.level_starts, coupling.pair_ranks
        effect_kernels.subtract_gram(*structure, self._cross, pattern.row_starts, flat)
        self._complement = BlockFactorization(pattern, flat)
        self.log_determinant += self._complement.log_determinant
        width, shape = len(self._cross), (self.matrix.offsets[1], len(pattern.ranks))
        starts = coupling.level_starts[1:] + pair_count * np.arange(width)[:, None]
        arrays = self._cross.ravel(), np.tile(coupling.pair_ranks, width), np.r_[0, starts.ravel()]
        self._sparse_cross = sparse.csr_array(arrays, shape)

    @cached_property
    def _first(self) -> Array:
        """L⁻¹u for each row u of U₁."""
        codes, values, _ = self.matrix.factors[0]
        maps = (self.roots[0] @ self.inverse_roots).take(codes, axis=2)
        return np.einsum("jkn,kn->jn", maps, values)

    @cached_property
    def _others(self) -> Array:
        pairs = zip(self.roots[1:], self.matrix.factors[1:], strict=True)
        return np.vstack([root.T @ factor.values for root, factor in pairs])

    def dot(self, effects: Array) -> Array:
        """Return Uu, for a vector or for each column of a matrix."""
        return self.matrix.sparse @ self.matrix.transform_effects(self.roots, effects)

    def scale_totals(self, totals: Array) -> Array:
        """Return Λᵀ·``totals``, which is Uᵀr for the totals Zᵀr."""
        return self.matrix.transform_effects(self._transposed_roots, totals)

    def solve(self, vectors: Array) -> Array:
        """Multiply Σ by a vector, or by each column of a matrix."""
        first, others = self._eliminate(vectors.reshape(len(vectors), -1))
        if (coupling := self.matrix.coupling) is not None:
            others = self._complement.solve(others)
            first = first - (self._sparse_cross @ others).reshape(first.shape)
            others = others[coupling.blocks.ranks]
        first = _multiply_levels(self.inverse_roots.transpose(1, 0, 2), first)
        return np.concatenate([first.ravel(), others.ravel()]).reshape(vectors.shape)

    def _eliminate(self, vectors: Array) -> tuple[Array, Array]:
        """Return L⁻¹ times the first factor's part, and the right-hand side that goes with S."""
        first = _multiply_levels(self.inverse_roots, self.matrix.split_factors(vectors)[0])
        others = vectors[self.matrix.offsets[1] :]
        if (coupling := self.matrix.coupling) is not None:
            reduction = self._sparse_cross.T @ first.reshape(-1, vectors.shape[1])
            others = others[coupling.blocks.order] - reduction
        return first, others

    def whiten(self, columns: Array) -> Array:
        """Return Tx for each row x of ``columns``, where TᵀWT is the inverse of W⁻¹ + UUᵀ.

        T subtracts part of each level's fit, so it mixes no rows that are independent.
        """
        matrix, (codes, values, _) = self.matrix, self.matrix.factors[0]
        totals = self.scale_totals(matrix.transposed @ (columns * self.weights).T)
        first, others = self._eliminate(totals)
        if (coupling := matrix.coupling) is not None:
            others, effects = self._complement.solve_with_root(others), np.zeros(totals.shape)
            effects[matrix.offsets[1] :] = others[coupling.blocks.ranks]
            columns = columns - self.dot(effects).T
            first = first - (self._sparse_cross @ others).reshape(first.shape)
        # Back substitution with Lᵀ + I completes the product with (D + L)⁻¹.
        for j in reversed(range(len(first))):
            first[j] /= self._upper[j, j, :, None] + 1
            first[:j] -= self._upper[:j, j, :, None] * first[j]
        whitened = columns.copy()
        for row, level_effects in zip(values, np.tensordot(self.roots[0], first, 1), strict=True):
            whitened -= level_effects.T.take(codes, axis=1) * row
        return whitened

    @cached_property
    def _solved_cross(self) -> tuple[Array, Array]:
        """BS⁻¹ on the pattern of B, and the diagonal blocks of I + BS⁻¹Bᵀ."""
        coupling, width = self.matrix.coupling, len(self.roots[0])
        assert coupling is not None
        solved, structure = np.zeros_like(self._cross), (coupling.level_starts, coupling.pair_ranks)
        inverse = coupling.blocks.row_starts, self._complement.inverse
        effect_kernels.multiply_on_pattern(*structure, self._cross, *inverse, solved)
        blocks = np.add.reduceat(solved[:, None] * self._cross, coupling.level_starts[:-1], axis=2)
        return solved, blocks + np.eye(width)[:, :, None]

    @cached_property
    def level_covariances(self) -> list[Array]:
        """The diagonal blocks of Σ for each factor, with its levels along the last axis."""
        matrix, left = self.matrix, self.inverse_roots
        if (coupling := matrix.coupling) is None:
            return [np.einsum("kag,kbg->abg", left, left)]
        right = np.einsum("jkg,kbg->jbg", self._solved_cross[1], left)
        blocks, pattern = [np.einsum("kag,kbg->abg", left, right)], coupling.blocks
        ranks = np.r_[np.zeros(matrix.offsets[1], int), pattern.ranks]
        for part in matrix.split_factors(ranks)[1:]:
            blocks.append(self._complement.inverse[pattern.locate_entries(part[:, None], part)])
        return blocks

    def compute_row_variances(self) -> Array:
        """Return uᵀΣu for each row u of U."""
        first = self._first
        if (coupling := self.matrix.coupling) is None:
            return np.einsum("jn,jn->n", first, first)
        (solved, blocks), others, ranks = self._solved_cross, self._others, coupling.row_ranks
        blocks = blocks.take(self.matrix.factors[0].codes, axis=2)
        out = np.einsum("jn,jkn,kn->n", first, blocks, first)
        out -= 2 * np.einsum("jn,jkn,kn->n", first, solved[:, coupling.row_pairs], others)
        entries = self._complement.inverse[coupling.blocks.locate_entries(ranks[:, None], ranks)]
        return out + np.einsum("jn,jkn,kn->n", others, entries, others)

    def compute_new_variances(self, rows: EffectMatrix) -> Array:
        """`compute_row_variances` for other ``rows``. A new level adds nothing."""
        codes, values, level_count = rows.factors[0]
        maps = (self.roots[0] @ self.inverse_roots).take(codes, axis=2)
        first = np.einsum("jkn,kn->jn", maps, values) * (codes >= 0)
        out = np.einsum("jn,jn->n", first, first)
        if (coupling := self.matrix.coupling) is None:
            return out
        pairs = zip(self.roots[1:], rows.factors[1:], strict=True)
        others = [FactorColumns(c, root.T @ each, count) for root, (c, each, count) in pairs]
        scaled = EffectMatrix([FactorColumns(codes, first, level_count), *others]).sparse
        split = self.matrix.offsets[1]
        reduced = scaled[:, split + coupling.blocks.order] - scaled[:, :split] @ self._sparse_cross
        batches = coupling.blocks.iter_batches(self._complement.inverse)
        triangles = [sparse.coo_array(np.tril(b)) for _, blocks in batches for b in blocks]
        lower = sparse.block_diag(triangles, "csr")
        half = lower - sparse.diags_array(lower.diagonal() / 2)
        if 4 * half.nnz > half.shape[0] ** 2:
            half = half.toarray()
        step = max(1, 2**22 // coupling.blocks.max_size)
        for part in (slice(start, start + step) for start in range(0, len(out), step)):
            out[part] += 2 * reduced[part].multiply(reduced[part] @ half).sum(axis=1)
        return out


def _multiply_levels(matrices: Array, vectors: Array) -> Array:
    """Multiply each level's matrix by its vectors, which are columns by levels by vectors."""
    out = matrices[:, 0, :, None] * vectors[0]
    for k in range(1, len(vectors)):
        out += matrices[:, k, :, None] * vectors[k]
    return out
