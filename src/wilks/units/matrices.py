"""Units that each have a matrix of their own as information: a Hessian or a Jacobian.

Such a matrix may be indefinite or not symmetric. With F = LLᵀ, everything here works on the
unit's hat matrix B_i = L⁻¹F_iL⁻ᵀ, whose eigenvalues are its leverages. Units index the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.linalg.lanczos import apply_matrix_function
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.problem import (
    HIGH_LEVERAGE,
    MAX_LEVERAGE,
    DirectionalStatistics,
    HigherOrderTerms,
    Units,
)
from wilks.units.rows import invert_capped

FULL_LEVERAGE_TOLERANCE = 1e-4
"""A leverage found by finite differences counts as 1 within this."""

SOLVE_TOLERANCE = 1e-4
"""Lanczos tolerance of the optimism, a quadratic form whose error is the square of this."""

MAX_SERIES_TERMS, SERIES_TOLERANCE = 25, 1e-20
"""The binomial series stops at this order, or at a term of this relative squared norm."""


def _is_full_leverage(leverage: np.ndarray) -> Mask:
    return np.abs(leverage - 1) < FULL_LEVERAGE_TOLERANCE


def compute_inflation(leverage: Array, power: float) -> Array:
    """(1 − h)^(−power), by the size of 1 − h where that is negative, and zero at h = 1."""
    remainder = np.where(leverage.real < 1, 1 - leverage, leverage - 1)
    full_leverage = _is_full_leverage(leverage)
    return ~full_leverage * np.where(full_leverage, 1, remainder) ** -power


def dot_columns(left: Array, right: Array) -> Array:
    """Each unit's inner product."""
    return np.einsum("jn,jn->n", left, right)


@dataclass(frozen=True)
class UnitVectorMatrix:
    """One vector a unit, in columns."""

    vectors: Array
    count: Array | None = None

    def dot(self, directions: Array) -> Array:
        return directions @ self.vectors

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        weight = weight if self.count is None else weight * self.count
        scaled = self.vectors if np.all(weight == 1) else self.vectors * weight
        return InformationMatrix.from_dense(scaled @ self.vectors.T)


@dataclass
class MatrixUnits(Units):
    """Units with scores in the columns of ``gradients``, and F_i = left·matrices[:, :, i]·right.

    ``higher_order`` gives the `HigherOrderTerms` along directions, if the model can.
    ``extra_optimism`` is any optimism that the units' scores cannot show.
    """

    values: Array
    gradients: Array
    count: Array | None = field()
    matrices: Array
    left: Array
    right: Array
    higher_order: Callable[[Array], HigherOrderTerms | None] | None = None
    extra_optimism: Array | float = 0.0
    _whitener: Array | None = field(default=None, init=False)

    @property
    def criterion(self) -> Array:
        return self.values

    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectorMatrix:
        """By the binomial series, and by eigenvalues for the few units where that is slow."""
        if not power:
            return UnitVectorMatrix(self.gradients, self.count)
        whitener = inverse.compute_whitener()
        whitened = whitener @ self.gradients
        term, total = whitened, whitened.copy()
        tolerance = SERIES_TOLERANCE * dot_columns(whitened, whitened)
        for order in range(1, MAX_SERIES_TERMS):
            term = self._apply_hat_matrices(whitener, term) * ((power + order - 1) / order)
            total += term
            unconverged = np.flatnonzero(dot_columns(term, term) > tolerance)
            if 50 * len(unconverged) * len(whitener) < len(tolerance):
                break
        hat_matrices = self._compute_hat_matrices(whitener, unconverged)
        start = whitened.T[unconverged, :, None]
        # Ill-conditioned eigenvectors of small eigenvalues do least harm in the remainder.
        higher_terms = _apply_spectral_function(
            lambda h: compute_inflation(h, power) - 1 - power * h, hat_matrices
        )
        total[:, unconverged] = (start + (power * hat_matrices + higher_terms) @ start)[:, :, 0].T
        return UnitVectorMatrix(inverse.get_root() @ total, self.count)

    def apply_information(self, direction: Array) -> UnitVectorMatrix:
        """Under the information that `compute_directional_stats` last saw."""
        assert self._whitener is not None
        cholesky = np.linalg.inv(self._whitener)
        product = self._apply_positive_part(self._whitener, direction @ cholesky)
        return UnitVectorMatrix(cholesky @ product, self.count)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        whitener = self._whitener = inverse.compute_whitener()
        information, leverage = np.empty((2, len(directions), len(self.values)))
        for j, direction in enumerate(directions @ inverse.get_root()):
            product = self._apply_positive_part(whitener, direction)
            information[j] = np.maximum(direction @ product, 0)
            leverage[j] = dot_columns(product, product) / np.maximum(information[j], 1e-14)
        terms = self.higher_order(directions) if higher_order and self.higher_order else None
        return DirectionalStatistics(directions @ self.gradients, information, leverage, terms)

    def compute_signed_information(self, direction: Array, inverse: Factorization) -> Array:
        return direction @ self.left @ (self.right @ direction @ self.matrices)

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        whitener = inverse.compute_whitener()
        target_direction = target_direction @ inverse.get_root()
        whitener -= np.outer(target_direction, target_direction @ whitener)
        scores = whitener @ self.gradients

        def apply_operator(flat: Array) -> Array:
            return flat - self._apply_hat_matrices(whitener, flat.reshape(scores.shape)).ravel()

        unit = np.tile(np.arange(scores.shape[1]), len(scores))
        flat = scores.ravel()
        deleted = apply_matrix_function(invert_capped, apply_operator, flat, unit, SOLVE_TOLERANCE)
        return dot_columns(scores, deleted.reshape(scores.shape)) + self.extra_optimism

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        leverage = self.compute_directional_stats(directions, inverse).leverage
        high_leverage = np.flatnonzero(leverage.max(axis=0) > HIGH_LEVERAGE)
        hat_matrices = self._compute_hat_matrices(inverse.compute_whitener(), high_leverage)
        full_leverage = _apply_spectral_function(lambda h: 1.0 * _is_full_leverage(h), hat_matrices)
        return (((directions @ inverse.get_root()) @ full_leverage) ** 2).sum(axis=(0, 2))

    def _apply_hat_matrices(self, whitener: Array, vectors: Array) -> Array:
        """B_i times each unit's own vector."""
        products = np.einsum("jkn,kn->jn", self.matrices, self.right @ whitener.T @ vectors)
        return whitener @ self.left @ products

    def _compute_hat_matrices(self, whitener: Array, units: Indices) -> Array:
        """B_i for some units, along the first axis."""
        matrices = self.matrices[:, :, units].transpose(2, 0, 1)
        return whitener @ self.left @ matrices @ (self.right @ whitener.T)

    def _apply_positive_part(self, whitener: Array, direction: Array) -> Array:
        """B_i⁺a, with B_i⁺ the positive part of (B_i + B_iᵀ)/2 on the plane of a and B_ia.

        An observed Hessian pairs a cross term with no diagonal to match, and the leverage
        |B_ia|²/aᵀB_ia is then arbitrary. A semidefinite B_i is left as it is.
        """
        left, right = whitener @ self.left, self.right @ whitener.T
        length = float(np.linalg.norm(direction))
        unit = direction / max(length, TINY)
        product = left @ (right @ unit @ self.matrices)
        product = (product + right.T @ np.tensordot(unit @ left, self.matrices, 1)) / 2
        first = unit @ product
        orthogonal = product - unit[:, None] * first
        coupling = dot_columns(orthogonal, orthogonal)
        second = dot_columns(orthogonal, self._apply_hat_matrices(whitener, orthogonal))
        second /= np.maximum(coupling, TINY)
        middle, radius = (first + second) / 2, np.sqrt((first - second) ** 2 / 4 + coupling)
        low, high = middle - radius, np.maximum(middle + radius, 0)
        positive = (product - unit[:, None] * low) * (high / np.maximum(2 * radius, TINY))
        return length * np.where(low < 0, positive, product)


class NonsymmetricUnits(MatrixUnits):
    """Units whose F_i are not symmetric, so that only their eigenvalues mean anything.

    The length of B_ia depends on the arbitrary choice of F. Each unit is therefore treated as of
    rank one, with the leverage tr B_i²/tr B_i, and its score is corrected by the whole of B_i.
    """

    _cache: tuple[Factorization, Array, UnitVectorMatrix] | None = None

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        if self._cache is None or self._cache[0] is not inverse:
            units = np.arange(len(self.values))
            hat_matrices = self._compute_hat_matrices(inverse.compute_whitener(), units)
            squares = np.abs(np.einsum("njk,nkj->n", hat_matrices, hat_matrices))
            traces = np.abs(np.einsum("njj->n", hat_matrices))
            hat = squares / np.maximum(traces, squares**0.5 + TINY)
            self._cache = inverse, hat, self.compute_scores(inverse, 0.5)
        _, hat, corrected = self._cache
        adjusted = corrected.dot(directions) * np.sqrt(1 - np.minimum(hat, MAX_LEVERAGE))
        information = np.abs([self.compute_signed_information(a, inverse) for a in directions])
        return DirectionalStatistics(directions @ self.gradients, information, hat, None, adjusted)

    def apply_information(self, direction: Array) -> UnitVectorMatrix:
        assert self._cache is not None
        inverse, hat, _ = self._cache
        size = np.abs(self.compute_signed_information(direction, inverse)) * np.minimum(hat, 1)
        return approximate_rank_one_products(self.gradients, size, inverse, self.count)

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        statistics = self.compute_directional_stats(directions, inverse)
        high_leverage = np.flatnonzero(statistics.leverage > 0.3)
        hat_matrices = self._compute_hat_matrices(inverse.compute_whitener(), high_leverage)
        has_full_leverage = _is_full_leverage(np.linalg.eigvals(hat_matrices)).any(axis=1)
        return statistics.information[:, high_leverage] @ has_full_leverage


def approximate_rank_one_products(
    gradients: Array, size: Array, inverse: Factorization, count: Array | None
) -> UnitVectorMatrix:
    """The b_i of units of rank one: along their scores, with b_iᵀF⁻¹b_i = size."""
    lengths = dot_columns(gradients, inverse.get_inverse_block() @ gradients)
    return UnitVectorMatrix(gradients * np.sqrt(size / np.maximum(lengths, 1e-200)), count)


def _apply_spectral_function(function: Callable[..., np.ndarray], matrices: Array) -> Array:
    """A function of each matrix in a stack, through its eigenvalues."""
    if not len(matrices):
        return matrices
    values, vectors = np.linalg.eig(matrices)
    return ((vectors * function(values)[:, None, :]) @ np.linalg.pinv(vectors)).real
