"""Symmetric matrices over the coefficients and their factorizations, as operations.

A coefficient vector is the core coefficients followed by the absorbed ones, such as the levels of
a high-cardinality factor. A dense array over the core is affordable; one over all is not.
The storage is private to each implementation. The dense one is here; see also `bordered`
and `multiway`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from wilks.arrays import Array, Mask
from wilks.errors import IdentificationError

MAX_SOLVED_UNITS = 20
"""`Factorization.refine` gives exact leverages for this many units, by a solve for each."""


class InformationMatrix(ABC):
    """A symmetric matrix over the coefficients. Callers must not modify the arrays it returns.

    The concrete methods treat every coefficient as core, so a storage that absorbs some
    overrides them.
    """

    @staticmethod
    def from_dense(array: Array) -> InformationMatrix:
        """Wrap a symmetric array, without absorbed coefficients."""
        return _DenseMatrix(array)

    @abstractmethod
    def __add__(self, other: Self) -> InformationMatrix: ...

    @abstractmethod
    def scale_by(self, factor: float) -> InformationMatrix:
        """Multiply by a non-negative ``factor``."""

    @abstractmethod
    def dot(self, vectors: Array) -> Array:
        """Multiply by a vector, or by each row of a matrix."""

    @abstractmethod
    def to_dense(self) -> Array:
        """Return the whole matrix, absorbed coefficients included."""

    @property
    def rank(self) -> int:
        """The coefficients, less any absorbed levels that are known to be redundant."""
        return len(self.get_diagonal())

    def get_core_block(self) -> Array:
        return self.to_dense()

    def get_diagonal(self) -> Array:
        return self.to_dense().diagonal().copy()

    def with_penalty(self, penalty: Array) -> InformationMatrix:
        """Add ``penalty`` to the core block."""
        return _DenseMatrix(self.to_dense() + penalty) if penalty.any() else self

    def with_diagonal(self, added: Array) -> InformationMatrix:
        """Add ``added`` to the diagonal of all coefficients."""
        array = self.to_dense().copy()
        array.flat[:: len(array) + 1] += added
        return _DenseMatrix(array)

    def fix_coefficients(self, fixed: Mask) -> InformationMatrix:
        """Replace the rows and columns of the ``fixed`` core coefficients by the identity's."""
        array, indices = self.to_dense().copy(), np.flatnonzero(fixed)
        array[indices], array[:, indices], array[indices, indices] = 0, 0, 1
        return _DenseMatrix(array)

    def insert_zeros(self, indices: list[int]) -> InformationMatrix:
        """Insert a zero row and column before each of the core coefficients ``indices``."""
        rows = np.insert(self.to_dense(), indices, 0, axis=0)
        return _DenseMatrix(np.insert(rows, indices, 0, axis=1))

    def replace_columns(self, block: slice, coefs: Array) -> InformationMatrix | None:
        """Return the cross-products with Jv, for each row v of ``coefs``, as the core's ``block``.

        None unless that keeps an elimination which costs more than another pass over the rows.
        """
        return None

    def with_expected_step(self, score: Array, scale: float) -> InformationMatrix:
        """The same matrix. An iterative factorization also prepares `solve_approximately`."""
        return self

    def eliminate_absorbed(self) -> InformationMatrix:
        """Return the Schur complement S of the absorbed block, a matrix over the core."""
        return self

    def reduce_vector(self, vector: Array) -> Array:
        """Return the right-hand side over the core that goes with `eliminate_absorbed`."""
        return vector

    def extend_vector(self, core: Array) -> Array:
        """Append to ``core`` the absorbed coefficients that minimize the quadratic form."""
        return core

    def compute_absorbed_norm(self, vector: Array) -> float:
        """Return uᵀD⁻¹u for the absorbed part u of ``vector`` and the absorbed block D."""
        return 0.0

    def factorize(self) -> Factorization:
        """Raise `IdentificationError` unless the matrix is positive definite."""
        if (factorization := self._factorization) is None:
            raise IdentificationError(
                "The information matrix is singular, so the data do not determine every "
                "parameter. Remove a term, or reduce the basis size of a smooth term."
            )
        return factorization

    def estimate_reciprocal_condition(self, squares: Array) -> float:
        """Return 1/cond(S) after scaling the core columns by their squared norms ``squares``."""
        if not squares.size:
            return 1.0
        if self._factorization is None or not squares.min() > 0:
            return 0.0
        root = self._factorization.get_root() / np.sqrt(squares)[:, None]
        return float(lapack.dpocon(root, 1.0, uplo="L")[0])

    @cached_property
    def _factorization(self) -> Factorization | None:
        """None unless the matrix is positive definite."""
        # The transpose is the same matrix, in LAPACK's column-major order.
        root, failed = lapack.dpotrf(self.to_dense().T, lower=1)
        return None if failed or not np.isfinite(root.trace()) else _DenseFactorization(root)


class Factorization(ABC):
    """F⁻¹ for a positive definite F, from `InformationMatrix.factorize`.

    Matrices passed to its methods come from the same kind of `JacobianBlock` as F.
    """

    @property
    @abstractmethod
    def coef_count(self) -> int: ...

    @property
    def has_exact_leverages(self) -> bool:
        """Whether the quadratic forms of rows and groups in F⁻¹ are exact, as solves always are."""
        return True

    def refine(self, unit_count: float) -> Factorization:
        """Return F⁻¹ with exact leverages, if those are affordable for ``unit_count`` units."""
        return self

    @property
    def core_count(self) -> int:
        return len(self.get_root())

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """log|F|."""

    @abstractmethod
    def solve(self, vectors: Array) -> Array:
        """Multiply F⁻¹ by a vector, or by each row of a matrix."""

    def solve_approximately(self, vector: Array, scale: float) -> Array:
        """`solve` to the digits that a step needs on a criterion of this ``scale``."""
        return self.solve(vector)

    @abstractmethod
    def get_inverse_block(self) -> Array:
        """Return the core block of F⁻¹, which is S⁻¹ for the Schur complement S."""

    @abstractmethod
    def select_inverse(self) -> InformationMatrix:
        """Return the entries of F⁻¹ that the quadratic form of a single row needs."""

    def get_inverse_diagonal(self) -> Array:
        return self.select_inverse().get_diagonal()

    @abstractmethod
    def get_root(self) -> Array:
        """Return the lower triangular L with LLᵀ = S."""

    def compute_whitener(self) -> Array:
        """Return L⁻¹ for the L of `get_root`."""
        return lapack.dtrtri(self.get_root(), lower=1)[0]

    @abstractmethod
    def compute_probes(self, random_count: int, keys: Array | None = None) -> Array:
        """Return rows z with Σzzᵀ = F⁻¹; ``random_count`` of them estimate any absorbed part.

        The levels get their random signs in the order of ``keys``, and by default of their labels.
        """

    @abstractmethod
    def compute_sandwich(self, matrix: InformationMatrix) -> InformationMatrix:
        """Return the entries of F⁻¹·matrix·F⁻¹ that the quadratic form of a single row needs."""

    @abstractmethod
    def transform_matrix(self, matrix: InformationMatrix) -> InformationMatrix:
        """Express ``matrix`` in the coordinates in which F decouples the absorbed coefficients."""

    @abstractmethod
    def compute_trace(self, matrix: InformationMatrix) -> float:
        """Return tr(F⁻¹·matrix)."""

    @abstractmethod
    def compute_product_trace(self, left: InformationMatrix, right: InformationMatrix) -> float:
        """Return tr(F⁻¹·left·F⁻¹·right), for two sums over rows or two sums over groups."""

    @abstractmethod
    def compute_diagonal_traces(self, weights: Array) -> Array:
        """Return tr(F⁻¹AF⁻¹B) for each pair of diagonal matrices in the rows of ``weights``."""


@dataclass(frozen=True)
class _DenseMatrix(InformationMatrix):
    _array: Array

    def __add__(self, other: Self) -> InformationMatrix:
        return _DenseMatrix(self._array + other.to_dense())

    def scale_by(self, factor: float) -> InformationMatrix:
        return _DenseMatrix(self._array * factor)

    def dot(self, vectors: Array) -> Array:
        return vectors @ self._array

    def to_dense(self) -> Array:
        return self._array


class _DenseFactorization(Factorization):
    """A Cholesky factorization, which may have no coefficients at all."""

    def __init__(self, root: Array) -> None:
        self._root = root

    @property
    def coef_count(self) -> int:
        return len(self._root)

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._root.diagonal()).sum())

    def solve(self, vectors: Array) -> Array:
        return lapack.dpotrs(self._root, vectors.T, lower=1)[0].T if vectors.size else vectors

    def get_inverse_block(self) -> Array:
        return self._inverse.to_dense()

    def select_inverse(self) -> InformationMatrix:
        return self._inverse

    def get_root(self) -> Array:
        return self._root

    def compute_probes(self, random_count: int, keys: Array | None = None) -> Array:
        return np.linalg.inv(self._root)

    def compute_sandwich(self, matrix: InformationMatrix) -> InformationMatrix:
        return _DenseMatrix(self._inverse.dot(self.get_inverse_block() @ matrix.to_dense()))

    def transform_matrix(self, matrix: InformationMatrix) -> InformationMatrix:
        return matrix

    def compute_trace(self, matrix: InformationMatrix) -> float:
        return float(np.vdot(self.get_inverse_block(), matrix.to_dense()))

    def compute_product_trace(self, left: InformationMatrix, right: InformationMatrix) -> float:
        if not self.coef_count:
            return 0.0
        first = self._whiten_matrix(left)
        second = first if right is left else self._whiten_matrix(right)
        return float(2 * np.vdot(first.T, second.T) - first.diagonal() @ second.diagonal())

    def compute_diagonal_traces(self, weights: Array) -> Array:
        return weights @ np.square(self.get_inverse_block()) @ weights.T

    def _whiten_matrix(self, matrix: InformationMatrix) -> Array:
        """Return the lower triangle of L⁻¹·matrix·L⁻ᵀ, at half the cost of F⁻¹·matrix."""
        return lapack.dsygst(np.tril(matrix.to_dense()), self._root, lower=1)[0]

    @cached_property
    def _inverse(self) -> InformationMatrix:
        if not self.coef_count:
            return _DenseMatrix(self._root)
        half = lapack.dpotri(self._root, lower=1)[0].T
        half.flat[:: len(half) + 1] /= 2
        half += half.T
        return _DenseMatrix(half)
