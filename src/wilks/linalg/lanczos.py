"""A function of a block-diagonal matrix times a vector, for all blocks at once.

Cluster corrections need f(B)z with B = I − H for each cluster's block H of the hat matrix.
Lanczos' method needs only products with B, so it serves clusters of any size. It is exact after
as many steps as H has distinct eigenvalues, and takes two or three when leverages are small.
"""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError
from wilks.linalg.jacobian_block import JacobianBlock

MAX_ITERATIONS = 400
DIAGONAL_SHIFT = 1e-9
"""Added to B in the error bound, which is otherwise infinite for a singular B."""

BREAKDOWN_TOLERANCE = 1e-12
"""A Krylov vector with a smaller norm ends its group's iteration."""


def apply_matrix_function(
    function: Callable[[Array], Array],
    operator: Callable[[Array], Array],
    vector: Array,
    group: Indices,
    tolerance: float,
) -> Array:
    """f(B)z, where ``operator`` applies a positive semidefinite B that keeps groups apart."""
    group, groups = group.astype(np.int32, copy=False), int(group.max()) + 1

    def dot_by_group(vectors: Array, other: Array) -> Array:
        return JacobianBlock.from_dense(vectors).sum_by_group(other, group, groups)

    def combine_vectors(vectors: Array, weights: Array) -> Array:
        return JacobianBlock.from_dense(vectors).dot_by_group(weights, group)

    def normalize_vector(values: Array, norm: Array) -> Array:
        return combine_vectors(values[None], 1 / np.where(norm > 0, norm, np.inf)[:, None])

    length = np.sqrt(dot_by_group(vector[None], vector)[:, 0])
    basis, diagonal, off_diagonal = np.empty((4, len(vector))), [], [np.zeros(groups)]
    basis[0], pivot, residual = normalize_vector(vector, length), np.ones(groups), np.ones(groups)
    for steps in range(1, MAX_ITERATIONS):
        latest, krylov_basis = basis[steps - 1 : steps], basis[:steps]
        image = operator(latest[0])
        diagonal.append(dot_by_group(latest, image)[:, 0])
        image -= combine_vectors(latest, diagonal[-1][:, None])
        for _ in range(2):
            image -= combine_vectors(krylov_basis, dot_by_group(krylov_basis, image))
            norm = np.sqrt(dot_by_group(image[None], image)[:, 0])
            # A small remainder is largely rounding error, which one pass does not orthogonalize.
            if not ((norm > BREAKDOWN_TOLERANCE) & (norm < 1e-4)).any():
                break
        # The residual that conjugate gradients would have on the shifted B bounds the error.
        pivot = diagonal[-1] + DIAGONAL_SHIFT - off_diagonal[-1] ** 2 / pivot
        pivot = np.maximum(pivot, DIAGONAL_SHIFT)
        residual = np.minimum(residual * norm / pivot, 1 / DIAGONAL_SHIFT)
        norm[(residual < tolerance) | (norm < BREAKDOWN_TOLERANCE)] = 0
        if not norm.any():
            tridiagonal = np.array(diagonal).T, np.array(off_diagonal[1:]).T
            weights = _compute_first_column(function, *tridiagonal)
            return combine_vectors(krylov_basis, weights * length[:, None])
        if steps == len(basis):
            basis = np.concatenate([basis, np.empty_like(basis)])
        off_diagonal.append(norm)
        basis[steps] = normalize_vector(image, norm)
    raise ConvergenceError(
        "The clusters' leverage correction did not converge. Use cov_type='CR1'."
    )


def _compute_first_column(
    function: Callable[[Array], Array], diagonal: Array, off_diagonal: Array
) -> Array:
    """f(T)e₁ for a stack of tridiagonal matrices."""
    groups, steps = diagonal.shape
    if steps == 1:
        return function(diagonal)
    matrices, index = np.zeros((groups, steps, steps)), np.arange(steps)
    matrices[:, index, index] = diagonal
    matrices[:, index[1:], index[:-1]] = off_diagonal
    values, vectors = np.linalg.eigh(matrices)
    return np.einsum("gjk,gk->gj", vectors, function(values) * vectors[:, 0])
