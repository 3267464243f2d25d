"""Vectors that are sums over the rows of each group, such as the scores of clusters."""

from dataclasses import dataclass

import numpy as np

from wilks.arrays import Array
from wilks.linalg import group_matrices as gm
from wilks.linalg.matrices import Factorization, InformationMatrix


@dataclass(frozen=True)
class GroupTotals:
    """One vector for each group, from `JacobianBlock.compute_totals`."""

    _core: gm.GroupMatrix

    def dot(self, directions: Array) -> Array:
        return directions @ self._core.T

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        core = gm.scale_rows(self._core, np.sqrt(np.broadcast_to(weight, self._core.shape[0])))
        return InformationMatrix.from_dense(gm.compute_crossproduct(core, core))

    def compute_squared_norms(self, inverse: Factorization) -> Array:
        """Return uᵀF⁻¹u for each vector u."""
        return gm.compute_quadratic_forms(self._core, inverse.get_inverse_block())

    def solve_core(self, inverse: Factorization) -> Array | gm.LazyMatrixProduct:
        """Return the core part of F⁻¹u for each vector u, for `JacobianBlock.dot_by_group`."""
        return gm.multiply_lazily(self._core, inverse.get_inverse_block())
