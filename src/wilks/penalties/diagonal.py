"""Diagonal penalties, whose operations are vectorized over all their parameters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
lazy from scipy import sparse

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.penalties.penalty import (
    MAX_RELATIVE_PARAMETER,
    MIN_RELATIVE_PARAMETER,
    Penalty,
    PenaltyDerivatives,
)


class DiagonalPenalty(Penalty):
    """S = Σ λ_j·diag(diagonals[j]). With one parameter, ``diagonals`` may be a vector."""

    is_diagonal = True

    def __init__(
        self,
        diagonals: Array,
        fixed_values: Array | float | None = None,
        undersmooth: bool | Mask = True,
    ) -> None:
        self.diagonals = diagonals = np.atleast_2d(diagonals)
        fixed_values = np.full(len(diagonals), fixed_values, float)
        super().__init__(diagonals.shape[1], fixed_values, undersmooth)

    @classmethod
    def stack(cls, blocks: Sequence[tuple[DiagonalPenalty, int]], size: int) -> DiagonalPenalty:
        """One penalty over ``size`` coefficients, from blocks and their first coefficients."""
        count, stop = sum(block.parameter_count for block, _ in blocks), 0
        diagonals = np.zeros((count, size))
        fixed, undersmooth = np.empty(count), np.empty(count, bool)
        for block, offset in blocks:
            rows = slice(stop, stop := stop + block.parameter_count)
            diagonals[rows, offset : offset + block.size] = block.diagonals
            fixed[rows], undersmooth[rows] = block.fixed_values, block.undersmooth
        return cls(diagonals, fixed, undersmooth)

    def build_matrix(self, parameters: Array) -> sparse.csr_array:
        return sparse.diags_array(parameters @ self.diagonals, format="csr")

    def build_derivatives(self, parameters: Array) -> list[sparse.csr_array]:
        return [self.build_matrix(row) for row in np.diag(parameters)]

    @cached_property
    def support(self) -> Mask:
        return self.diagonals > 0

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.is_penalized))

    def to_dense(self, parameters: Array) -> Array:
        return np.diag(parameters @ self.diagonals)

    def multiply(self, parameters: Array, coef: Array) -> Array:
        return parameters @ self.diagonals * coef

    def compute_quadratic_form(self, parameters: Array, coef: Array) -> float:
        return float(parameters @ self.diagonals @ coef**2)

    def add_to(self, information: InformationMatrix, parameters: Array) -> InformationMatrix:
        return information.with_diagonal(parameters @ self.diagonals)

    def with_weights(self, weights: Array) -> DiagonalPenalty:
        return DiagonalPenalty(self.diagonals * weights, self.fixed_values, self.undersmooth)

    def compute_log_determinant(self, parameters: Array) -> float:
        diagonal = parameters @ self.diagonals
        return float(np.log(diagonal[diagonal > 0]).sum())

    def differentiate_log_determinant(self, parameters: Array) -> tuple[Array, Array]:
        total = np.maximum(parameters @ self.diagonals, TINY)
        fractions = parameters[:, None] * self.diagonals / total
        return fractions.sum(axis=1), fractions @ fractions.T

    def compute_derivatives(
        self,
        parameters: Array,
        free: Mask,
        information: InformationMatrix,
        inverse: Factorization,
        coef: Array,
    ) -> PenaltyDerivatives:
        parts = parameters[free, None] * self.diagonals[free]
        fractions = parts / np.maximum(parameters @ self.diagonals, TINY)
        edf = fractions.sum(axis=1) - parts @ inverse.get_inverse_diagonal()
        traces = inverse.compute_diagonal_traces(parts)
        return PenaltyDerivatives(parts * coef, edf, fractions @ fractions.T, traces)

    def compute_removed_edf(self, parameters: Array, inverse: Factorization) -> Array:
        variances = inverse.get_inverse_block().diagonal()
        if self.size > len(variances):
            variances = inverse.get_inverse_diagonal()
        return parameters * (self.diagonals @ variances)

    def compute_traces(self) -> Array:
        return self.diagonals.sum(axis=1)

    def compute_limits(self, initial: Array) -> tuple[Array, Array]:
        smallest = np.where(self.support, self.diagonals, np.inf).min(axis=1)
        upper = initial * MAX_RELATIVE_PARAMETER * self.diagonals.max(axis=1) / smallest
        return initial * MIN_RELATIVE_PARAMETER, upper

    def diagonalize(
        self, parameters: Array, selected: Indices, covariance: Array
    ) -> tuple[Indices, Array, Array]:
        diagonal = parameters[selected] @ self.diagonals[selected]
        support = np.flatnonzero(diagonal)
        root = np.sqrt(diagonal[support])
        values, vectors, _ = lapack.dsyevd(covariance[support][:, support] * np.outer(root, root))
        return support, values, root[:, None] * vectors

    def compute_fractions(self, parameters: Array, index: int) -> Array:
        diagonals = self.diagonals[:, self.support[index]]
        return parameters[index] * diagonals[index] / (parameters @ diagonals)
