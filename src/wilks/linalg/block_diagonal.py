"""Positive definite matrices that consist of dense diagonal blocks."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from wilks.arrays import Array, Indices

MAX_BATCHED_SIZE = 48
"""Larger blocks are factorized one at a time, which saves forming their inverse for a solve."""


class BlockPattern:
    """The flat storage of the blocks that ``labels`` assign to the columns.

    Attributes
    ----------
    ranks : int array
        Each column's index once blocks are contiguous and ordered by size.
    row_starts : int array
        Entry (j, k), by rank, is stored at ``row_starts[j] + k``.
    """

    def __init__(self, labels: Indices) -> None:
        sizes = np.bincount(labels)[labels]
        self.order = np.lexsort((labels, sizes))
        self.ranks, sizes, labels = np.argsort(self.order), sizes[self.order], labels[self.order]
        is_first = np.r_[True, labels[1:] != labels[:-1]]
        block_starts = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        self.row_starts = np.cumsum(sizes) - sizes - block_starts
        self.entry_count, self.max_size = int(sizes.sum()), int(sizes[-1])
        self._batches = [*zip(*(a.tolist() for a in np.unique_counts(sizes)), strict=True)]

    def locate_entries(self, rows: Indices, columns: Indices) -> Indices:
        """Return the flat indices, in the lower triangle, of the entries with these ranks."""
        return self.row_starts[np.maximum(rows, columns)] + np.minimum(rows, columns)

    def iter_batches(self, flat: Array) -> Iterator[tuple[slice, Array]]:
        """Yield the ranks and a view of the stacked blocks, for each block size."""
        column = entry = 0
        for size, column_count in self._batches:
            blocks = flat[entry : entry + size * column_count].reshape(-1, size, size)
            yield slice(column, column + column_count), blocks
            column, entry = column + column_count, entry + blocks.size


class BlockFactorization:
    """The Cholesky factorization of a matrix S, from its lower triangle, which it overwrites."""

    def __init__(self, pattern: BlockPattern, flat: Array) -> None:
        self.pattern, self._roots, self.log_determinant = pattern, flat, 0.0
        for _, blocks in pattern.iter_batches(flat):
            if blocks.shape[1] <= MAX_BATCHED_SIZE:
                blocks[:] = np.linalg.cholesky(blocks)
            elif any(lapack.dpotrf(block.T, clean=0, overwrite_a=1)[1] for block in blocks):
                raise np.linalg.LinAlgError("A block is not positive definite.")
            self.log_determinant += 2 * float(np.log(np.einsum("bjj->bj", blocks)).sum())

    @cached_property
    def inverse(self) -> Array:
        """S⁻¹ in flat storage. A large block has only its lower triangle."""
        flat = self._roots.copy()
        for _, blocks in self.pattern.iter_batches(flat):
            if blocks.shape[1] <= MAX_BATCHED_SIZE:
                inverse_roots = np.linalg.inv(blocks)
                blocks[:] = inverse_roots.mT @ inverse_roots
            else:
                for block in blocks:
                    lapack.dpotri(block.T, overwrite_c=1)
        return flat

    def solve(self, vectors: Array) -> Array:
        """Multiply S⁻¹ by the columns of ``vectors``, whose rows are in the order of the ranks."""
        out = np.empty(vectors.shape)
        for j, (ranks, roots) in enumerate(self.pattern.iter_batches(self._roots)):
            parts = vectors[ranks].reshape(*roots.shape[:2], -1)
            if roots.shape[1] <= MAX_BATCHED_SIZE:
                solved = [*self.pattern.iter_batches(self.inverse)][j][1] @ parts
            else:
                pairs = zip(roots, parts, strict=True)
                solved = np.array([lapack.dpotrs(root.T, part)[0] for root, part in pairs])
            out[ranks] = solved.reshape(-1, vectors.shape[1])
        return out

    def solve_with_root(self, vectors: Array) -> Array:
        """As `solve`, for S + √S. The symmetric root does not depend on the columns' order."""
        out = np.empty(vectors.shape)
        for ranks, roots in self.pattern.iter_batches(self._roots):
            values, axes = np.linalg.eigh(roots @ roots.mT)
            projected = axes.mT @ vectors[ranks].reshape(*roots.shape[:2], -1)
            solved = axes @ (projected / (values + np.sqrt(values))[:, :, None])
            out[ranks] = solved.reshape(-1, vectors.shape[1])
        return out


def factorize_stack(matrices: Array) -> tuple[Array, Array]:
    """Return Lᵀ and L⁻¹ for the Cholesky factors L of small matrices along the last axis."""
    size = len(matrices)
    work = np.zeros((size, 2 * size, matrices.shape[2]))
    work[:, :size], work[range(size), range(size, 2 * size)] = matrices, 1
    for j in range(size):
        work[j] /= np.sqrt(work[j, j])
        work[j + 1 :] -= work[j, j + 1 : size, None] * work[j]
    return work[:, :size], work[:, size:]
