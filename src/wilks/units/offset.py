"""Units whose scores have a part that is no multiple of their rows, as in Cox's likelihood."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.problem import DirectionalStatistics, StandardizedUnits, Units, UnitVectors
from wilks.units.matrices import UnitVectorMatrix, dot_columns


@dataclass(frozen=True)
class _OffsetVectors:
    base: UnitVectors
    offsets: Array
    count: Array | None

    def dot(self, directions: Array) -> Array:
        return self.base.dot(directions) + directions @ self.offsets

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        vectors = self.dot(np.eye(len(self.offsets)))
        return UnitVectorMatrix(vectors, self.count).compute_gram(weight)


@dataclass
class OffsetUnits(Units):
    """``base``, with weight·o added to the score and weight·ooᵀ to the information of each row.

    The offsets o are small beside the rows, so the leverages are those of ``base``.

    Attributes
    ----------
    row_offsets : array, columns by rows
    weights : array
        Each row's weight; with its count if the units are clusters.
    cluster : int32 array, optional
        Each row's unit, ascending from zero without gaps.
    """

    base: Units
    row_offsets: Array
    weights: Array | None
    cluster: Indices | None

    def __post_init__(self) -> None:
        self.count = self.base.count

    @property
    def criterion(self) -> Array:
        return self.base.criterion

    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectors:
        return _OffsetVectors(self.base.compute_scores(inverse, power), self._offsets, self.count)

    def apply_information(self, direction: Array) -> UnitVectors:
        return self.base.apply_information(direction)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        stats = self.base.compute_directional_stats(directions, inverse, higher_order=higher_order)
        projections = directions @ self.row_offsets
        offsets, adjusted = self._sum_by_unit(projections), stats.adjusted_score
        return stats._replace(
            score=stats.score + offsets,
            information=stats.information + self._sum_by_unit(projections**2),
            adjusted_score=None if adjusted is None else adjusted + offsets,
        )

    def standardize(
        self, statistics: DirectionalStatistics, directions: Array
    ) -> StandardizedUnits:
        units = self.base.standardize(statistics, directions)
        if not units.is_signed:
            return units
        # A row's weight grows with its own time at risk, so residual²/weight has no stable mean
        # and cannot test the variance. Its value under the model replaces it.
        z, kurtosis = np.sqrt(np.maximum(1 - units.leverage, 0)), np.zeros(len(directions))
        if units.squared_skewness is not None:
            kurtosis = np.square(units.t**2) @ (units.squared_skewness * self.get_counts(z.size))
        t = np.sqrt(statistics.information)
        return StandardizedUnits(
            t, np.broadcast_to(z, t.shape), units.leverage, row_kurtosis=kurtosis
        )

    def compute_nested_information(self, directions: Array) -> Array:
        return self.base.compute_nested_information(directions)

    def compute_leverage_bound(self, inverse: Factorization) -> float:
        return self.base.compute_leverage_bound(inverse)

    def compute_spillover(
        self, directions: Array, inverse: Factorization, matrix: InformationMatrix
    ) -> Array | None:
        return self.base.compute_spillover(directions, inverse, matrix)

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        nuisance = inverse.get_inverse_block() - np.outer(target_direction, target_direction)
        solved = nuisance @ self._offsets
        scores = self.base.compute_scores(inverse).dot(np.eye(len(nuisance)))
        added = dot_columns(2 * scores + self._offsets, solved)
        return self.base.compute_optimism(inverse, target_direction) + added

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        return self.base.compute_full_leverage_information(directions, inverse)

    @cached_property
    def _offsets(self) -> Array:
        return self._sum_by_unit(self.row_offsets)

    def _sum_by_unit(self, values: Array) -> Array:
        if self.cluster is None:
            return values if self.weights is None else values * self.weights
        weights = np.ones(len(self.cluster)) if self.weights is None else self.weights
        return (
            JacobianBlock.from_dense(values)
            .compute_totals(weights, self.cluster)
            .dot(np.eye(len(values)))
        )
