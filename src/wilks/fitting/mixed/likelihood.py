"""The interface of a marginal likelihood, and the parameters θ of the effects' covariance."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.linalg.effect_matrix import EffectFactorization, EffectMatrix

MIN_ROOT = 1e-6
"""Keeps each Λ invertible. θ is in standard errors of a level, so this is a variance of zero."""


@dataclass(frozen=True)
class RootPattern:
    """For each factor, the index in θ of each entry of its lower triangular Λ, or -1 for zero."""

    indices: Sequence[Indices]

    @cached_property
    def size(self) -> int:
        return 1 + max(int(each.max()) for each in self.indices)

    @cached_property
    def is_diagonal(self) -> Mask:
        diagonal = np.concatenate([each.diagonal() for each in self.indices])
        return np.isin(np.arange(self.size), diagonal)

    def build_roots(self, theta: Array, min_root: float = MIN_ROOT) -> list[Array]:
        is_small = self.is_diagonal & (np.abs(theta) < min_root)
        padded = np.append(np.where(is_small, min_root, theta), 0.0)
        roots = [padded[each] for each in self.indices]
        for root, each in zip(roots, self.indices, strict=True):
            root[np.diag(each.diagonal() < 0)] = min_root
        return roots

    def sum_entries(self, matrices: Sequence[Array]) -> Array:
        """Return the sum of the entries of ``matrices`` that belong to each parameter."""
        indices = np.concatenate([each.ravel() for each in self.indices])
        values = np.concatenate([each.ravel() for each in matrices])
        return np.bincount(indices + 1, values, self.size + 1)[1:]

    def remove_parameters(self, is_removed: Mask) -> RootPattern:
        lookup = np.append(np.where(is_removed, -1, np.cumsum(~is_removed) - 1), -1)
        return RootPattern([lookup[each] for each in self.indices])


@dataclass(frozen=True)
class Evaluation:
    """A marginal log likelihood at some ``parameters``.

    Attributes
    ----------
    coef, effects : array
        The fixed coefficients β, and the spherical effects u at their conditional mode.
    information : array, optional
        Minus the Hessian, if it came without differences.
    variance_ratios : array, optional
        For each diagonal θ, Σu² over its expectation, which is 1 at an interior maximum.
    row_scores, row_weights : array, optional
        The derivative in each row's offset, and the row's information given the effects.
    """

    parameters: Array
    value: float
    gradient: Array
    coef: Array
    effects: Array
    factorization: EffectFactorization
    dispersion: float = 1.0
    information: Array | None = None
    variance_ratios: Array | None = None
    row_scores: Array | None = None
    row_weights: Array | None = None


class MarginalLikelihood(ABC):
    """A function of `coef_count` coefficients, then θ, then any scale or shape parameter."""

    matrix: EffectMatrix
    pattern: RootPattern
    penalty: Array
    weights: Array
    coef_count = 0

    @property
    def theta_slice(self) -> slice:
        return slice(self.coef_count, self.coef_count + self.pattern.size)

    @abstractmethod
    def evaluate(self, parameters: Array) -> Evaluation:
        """Raises `numpy.linalg.LinAlgError` where the likelihood cannot be computed."""

    def approximate_coef_information(self, evaluation: Evaluation) -> Array:
        """Return the coefficients' block of the information, without differences."""
        return np.empty((0, 0))

    def differentiate_roots(
        self,
        factorization: EffectFactorization,
        products: Sequence[Array],
        squares: Sequence[Array],
    ) -> tuple[Array, Array]:
        """Return the gradient in θ of a function less log|I + UᵀWU|/2, and the variance ratios.

        For each factor, ``products`` is Λᵀ times that function's gradient in Λ, and ``squares``
        is the sum of uuᵀ over the levels.
        """
        blocks = factorization.level_covariances
        edf = [each.shape[2] * np.eye(len(each)) - each.sum(axis=2) for each in blocks]
        parts = zip(factorization.roots, products, edf, strict=True)
        gradients = [np.linalg.solve(root.T, product - trace) for root, product, trace in parts]
        sum_entries = self.pattern.sum_entries
        return sum_entries(gradients), sum_entries(squares) / np.maximum(sum_entries(edf), 1e-30)
