"""The interface of a quadratic penalty, with a general implementation of its operations."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import sparse

from wilks.arrays import Array, Indices, Mask
from wilks.linalg.matrices import Factorization, InformationMatrix

MIN_RELATIVE_PARAMETER, MAX_RELATIVE_PARAMETER = 1e-9, 1e6
"""Multiples of the initial λ beyond which a penalty has no effect, or no further effect."""

RANK_TOLERANCE = 1e-12
"""An eigenvalue of a penalty below this fraction of the largest is rounding error."""


class PenaltyDerivatives(NamedTuple):
    """What REML needs of S_j = ∂S/∂log λ_j, with F the penalized information."""

    products: Array  # S_j·coef, one a row
    edf: Array  # tr(S⁺S_j) − tr(F⁻¹S_j), the degrees of freedom left under each parameter
    penalty_traces: Array  # tr(S⁺S_i S⁺S_j)
    information_traces: Array  # tr(F⁻¹S_i F⁻¹S_j)


class Penalty(ABC):
    """coefᵀS(λ)coef/2, for a positive semidefinite S whose rank does not depend on λ > 0.

    A subclass needs only `build_matrix` and `build_derivatives`, and overrides other operations
    for speed. If S is not linear in λ, it also overrides `compute_initial_parameters`,
    `compute_limits` and `divide_parameters`, and sets ``undersmooth=False``.

    Parameters
    ----------
    size : int
        The number of coefficients.
    fixed_values : array_like
        Each λ that the user gave, and None or NaN for each that REML chooses.
    undersmooth : bool or array of bool
        Whether inference reduces each λ to remove smoothing bias.
    """

    is_diagonal = False
    """Random effects and quantile regression take only diagonal penalties."""

    def __init__(self, size: int, fixed_values: ArrayLike, undersmooth: bool | Mask = True) -> None:
        self.size, self.fixed_values = size, np.array(fixed_values, float, ndmin=1)
        self.parameter_count = len(self.fixed_values)
        self.is_free: Mask = np.isnan(self.fixed_values)
        self.undersmooth: Mask = np.full(self.parameter_count, undersmooth)

    @abstractmethod
    def build_matrix(self, parameters: Array) -> sparse.csr_array:
        """S(λ)."""

    @abstractmethod
    def build_derivatives(self, parameters: Array) -> list[sparse.csr_array]:
        """S_j = ∂S/∂log λ_j for each parameter, which is λ_j·S_j(1) if S is linear in λ."""

    @cached_property
    def support(self) -> Mask:
        """Whether each parameter (row) acts on each coefficient (column)."""
        return np.array([abs(part).sum(axis=0) > 0 for part in self._unit_derivatives])

    @cached_property
    def is_penalized(self) -> Mask:
        """Whether any parameter acts on each coefficient."""
        return self.support.any(axis=0)

    @cached_property
    def rank(self) -> int:
        return len(_decompose_matrix(self.build_matrix(np.ones(self.parameter_count)))[1])

    def find_parameters(self, coef_slice: slice) -> Mask:
        """Whether each parameter acts on any coefficient in ``coef_slice``."""
        return self.support[:, coef_slice].any(axis=1)

    def to_dense(self, parameters: Array) -> Array:
        return self.build_matrix(parameters).toarray()

    def multiply(self, parameters: Array, coef: Array) -> Array:
        """S·coef."""
        return self.build_matrix(parameters) @ coef

    def compute_quadratic_form(self, parameters: Array, coef: Array) -> float:
        return float(coef @ self.multiply(parameters, coef))

    def add_to(self, information: InformationMatrix, parameters: Array) -> InformationMatrix:
        """``information`` + S."""
        return _add_matrix(information, self.build_matrix(parameters))

    def divide_parameters(self, parameters: Array, divisor: float) -> Array:
        """The λ at which the penalty is S(``parameters``)/``divisor``."""
        return parameters / divisor

    def with_weights(self, weights: Array) -> Penalty:
        """The penalty with each random effect's part multiplied by its level's weight."""
        return self

    def compute_log_determinant(self, parameters: Array) -> float:
        """log|S|₊, over the positive eigenvalues."""
        return float(np.log(_decompose_matrix(self.build_matrix(parameters), self.rank)[1]).sum())

    def differentiate_log_determinant(self, parameters: Array) -> tuple[Array, Array]:
        """tr(S⁺S_j) for each parameter, and tr(S⁺S_i S⁺S_j) for each pair."""
        support, values, vectors = _decompose_matrix(self.build_matrix(parameters), self.rank)
        root, parts = vectors / np.sqrt(values), self.build_derivatives(parameters)
        whitened = np.array([root.T @ (part[support][:, support] @ root) for part in parts])
        return np.einsum("aii->a", whitened), np.einsum("aij,bij->ab", whitened, whitened)

    def compute_derivatives(
        self,
        parameters: Array,
        free: Mask,
        information: InformationMatrix,
        inverse: Factorization,
        coef: Array,
    ) -> PenaltyDerivatives:
        """The derivatives in the ``free`` parameters; ``inverse`` inverts ``information`` + S."""
        traces, trace_products = self.differentiate_log_determinant(parameters)
        derivatives, zero = self.build_derivatives(parameters), information.scale_by(0)
        parts = [derivatives[j] for j in np.flatnonzero(free)]
        matrices = [_add_matrix(zero, part) for part in parts]
        removed = [[inverse.compute_product_trace(a, b) for b in matrices] for a in matrices]
        return PenaltyDerivatives(
            np.array([part @ coef for part in parts]),
            traces[free] - [inverse.compute_trace(matrix) for matrix in matrices],
            trace_products[free][:, free],
            np.array(removed),
        )

    def compute_removed_edf(self, parameters: Array, inverse: Factorization) -> Array:
        """tr(F⁻¹S_j): the degrees of freedom that each parameter removes."""
        covariance, variances = inverse.get_inverse_block(), inverse.get_inverse_diagonal()
        size = len(covariance)
        parts, absorbed = self.build_derivatives(parameters), variances[size : self.size]
        core = np.array([(part[:size, :size] * covariance).sum() for part in parts])
        return core + [part.diagonal()[size:] @ absorbed for part in parts]

    def compute_traces(self) -> Array:
        """tr S_j at λ = 1."""
        return np.array([part.trace() for part in self._unit_derivatives])

    def compute_initial_parameters(self, information_diagonal: Array) -> Array:
        """Each λ at which its penalty has the trace of the information that it acts on."""
        traces = self.compute_traces()
        return self.support @ information_diagonal[: self.size] / np.where(traces > 0, traces, 1)

    def compute_limits(self, initial: Array) -> tuple[Array, Array]:
        """The lower and upper bounds of each λ, given `compute_initial_parameters`."""
        spectra = [_decompose_matrix(part)[1] for part in self._unit_derivatives]
        conditions = [values[-1] / values[0] if len(values) else 0 for values in spectra]
        return initial * MIN_RELATIVE_PARAMETER, initial * MAX_RELATIVE_PARAMETER * conditions

    def diagonalize(
        self, parameters: Array, selected: Indices, covariance: Array
    ) -> tuple[Indices, Array, Array]:
        """Factor the sum of the ``selected`` S_j as RRᵀ, such that Rᵀ·covariance·R is diagonal.

        Returns the coefficients that R acts on, that diagonal, and R's rows for them.
        """
        parts = self.build_derivatives(parameters)
        support, values, vectors = _decompose_matrix(sum(parts[j] for j in selected))
        root = vectors * np.sqrt(values)
        values, vectors = np.linalg.eigh(root.T @ covariance[support][:, support] @ root)
        return support, values, root @ vectors

    def compute_fractions(self, parameters: Array, index: int) -> Array:
        """The positive eigenvalues of S⁺S_j for j = ``index``."""
        support, values, vectors = _decompose_matrix(self.build_matrix(parameters), self.rank)
        root, part = vectors / np.sqrt(values), self.build_derivatives(parameters)[index]
        fractions = np.linalg.eigvalsh(root.T @ (part[support][:, support] @ root))
        return np.minimum(fractions[fractions > RANK_TOLERANCE], 1)

    @cached_property
    def _unit_derivatives(self) -> list[sparse.csr_array]:
        return self.build_derivatives(np.ones(self.parameter_count))


def _decompose_matrix(
    matrix: sparse.csr_array, rank: int | None = None
) -> tuple[Indices, Array, Array]:
    """The nonzero columns, and the eigenvalues and eigenvectors of the positive part there."""
    support = np.flatnonzero(abs(matrix).sum(axis=0))
    values, vectors = np.linalg.eigh(matrix[support][:, support].toarray())
    if rank is None:
        rank = int(np.count_nonzero(values > RANK_TOLERANCE * values.max(initial=0)))
    return support, values[len(values) - rank :], vectors[:, len(values) - rank :]


def _add_matrix(information: InformationMatrix, matrix: sparse.csr_array) -> InformationMatrix:
    """Add a matrix that is diagonal over the absorbed levels."""
    size, diagonal = len(information.get_core_block()), matrix.diagonal()
    diagonal[:size] = 0
    return information.with_diagonal(diagonal).with_penalty(matrix[:size, :size].toarray())
