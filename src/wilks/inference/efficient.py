"""What remains of the information and the score once the nuisance is profiled out.

These are the objects of Andresen and Spokoiny (2014), Sections 2.1 and 2.2. In their notation
F has the blocks D², A and H², for the target, the cross terms and the nuisance.
"""

from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import OptionError, UnsupportedError
from wilks.inference.influence import compute_influence
from wilks.linalg.matrices import InformationMatrix
from wilks.problem import Point, Problem

RANK_TOLERANCE = 1e-12
"""Gradients of unit length count as dependent along singular values below this."""


class EfficientScores(NamedTuple):
    """The objects of the criterion over its dispersion, which is then a log-likelihood."""

    information: Array  # D̆² = D² − AH⁻²Aᵀ
    scores: Array  # each unit's ∇_θ − AH⁻²∇_η, units by targets
    variance: Array  # V̆², the sum of the centred scores' outer products
    misspecification: Array  # B̆ = D̆⁻¹V̆²D̆⁻¹


def compute_identifiability(
    point: Point, gradients: Array, named_gradients: Array | None = None
) -> float:
    """ρ = |H⁻¹AᵀD⁻¹|, the largest canonical correlation of the targets with the nuisance.

    Unlike the efficient information, ρ depends on what stays fixed while a target moves: the
    other parameters whose gradients are in ``named_gradients``, and the remaining coefficients.
    Without ``named_gradients`` it is the stored coefficients, which gives the same ρ if the targets
    are whole terms.
    """
    information = point.information
    normals = _compute_orthonormal_basis(gradients)
    if not len(normals):
        return 0.0
    directions = normals
    if named_gradients is not None:
        moves = _compute_target_directions(information, normals, named_gradients)
        directions = _compute_orthonormal_basis(moves)
    directions = _whiten_rows(directions, information.dot(directions))
    profiled = _whiten_rows(point.inverse.solve(normals), normals)
    # What the profile's directions leave of a move lies in the nuisance.
    nuisance_part = directions - (information.dot(directions) @ profiled.T) @ profiled
    largest = np.linalg.eigvalsh(information.dot(nuisance_part) @ nuisance_part.T)[-1]
    return float(np.sqrt(np.clip(largest, 0, 1)))


def compute_efficient_scores(problem: Problem, point: Point, gradients: Array) -> EfficientScores:
    """The efficient information and scores of the functions that have these gradients."""
    if not len(gradients) or len(_compute_orthonormal_basis(gradients)) < len(gradients):
        raise OptionError(
            "The efficient information needs one or more targets, none of which is fixed or "
            "determined by the others. Name such a set in `targets`."
        )
    point = problem.with_expected_information(point)
    dispersion = problem.estimate_dispersion(point)
    # A saturated table of counts is exact too, but its dispersion is known.
    if not dispersion > 0 or (dispersion != 1 and problem.is_exact(point)):
        raise UnsupportedError(
            "The fit leaves no residuals, so its information is unbounded. Use `params`."
        )
    directions = point.inverse.solve(gradients)
    values, count = compute_influence(problem, point, directions)
    influences = values.T
    covariance = dispersion * directions @ gradients.T
    std_errors = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(std_errors, std_errors)
    root = np.linalg.inv(np.linalg.cholesky(correlation)) / std_errors
    information = root.T @ root
    # Under a penalty the scores do not sum to zero.
    centred = (influences - np.average(influences, axis=0, weights=count)) * np.sqrt(count)[:, None]
    # Turning the triangular root into the symmetric one keeps targets of any scale accurate.
    left, _, right = np.linalg.svd(root)
    standard, scores = centred @ root.T @ (left @ right), centred @ information
    return EfficientScores(
        information, influences @ information, scores.T @ scores, standard.T @ standard
    )


def _normalize_rows(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1)
    return vectors[lengths > 0] / lengths[lengths > 0, None]


def _compute_orthonormal_basis(vectors: Array) -> Array:
    """Orthonormal rows with the same span."""
    _, sizes, rows = np.linalg.svd(_normalize_rows(vectors), full_matrices=False)
    return rows[sizes > RANK_TOLERANCE]


def _whiten_rows(vectors: Array, images: Array) -> Array:
    """Rows with the same span that are orthonormal under F, given F times each."""
    return np.linalg.solve(np.linalg.cholesky(images @ vectors.T), vectors)


def _compute_target_directions(
    information: InformationMatrix, normals: Array, named_gradients: Array
) -> Array:
    """How the coefficients move with the targets. An expression's move is distributed among
    its parameters by their own information, so that units of measurement do not matter."""
    named_gradients = _normalize_rows(named_gradients)
    dual_basis = np.linalg.pinv(named_gradients, RANK_TOLERANCE).T.astype(float)
    loadings = normals @ dual_basis.T
    parameter_information = np.einsum("kj,kj->k", information.dot(dual_basis), dual_basis)
    diagonal = information.get_diagonal()
    remainder = normals - loadings @ named_gradients
    return (loadings / parameter_information) @ dual_basis + remainder / diagonal
