"""The objective of a family with several linear predictors, and that of its starting values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.losses.family import Derivatives
from wilks.losses.multiple import MultiPredictorFamily
from wilks.objectives.objective import Objective, RowBlock


@dataclass(frozen=True, eq=False)
class MultiPredictorObjective(Objective):
    """The weighted log likelihood, in the local predictors. ``status`` is that of ``Surv()``."""

    family: MultiPredictorFamily
    status: Array | None = None

    def stack_response(self, y: Array, rows: slice | Indices) -> Array:
        """Return what the family takes as the response of some ``rows``, whose values are ``y``."""
        return y if self.status is None else np.array([y, self.status[rows]])

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        y = self.stack_response(block.y, block.rows)
        return self.family.derivatives(y, block.eta, observed=observed).with_weights(block.weights)

    def take(self, rows: Indices) -> Self:
        return self if self.status is None else replace(self, status=self.status[rows])

    def build_start(self, y: Array) -> PredictorLeastSquares:
        """Return least squares on the family's initial predictors."""
        targets, weights = self.family.start(y)
        local = self.family.select_local_predictors(y, targets).values
        return PredictorLeastSquares(self.family, targets=local, weights=weights[: len(local)])


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictorLeastSquares(MultiPredictorObjective):
    """Weighted least squares of each local predictor on its row of ``targets``."""

    targets: Array
    weights: Array

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        weight, residual = self.weights[:, block.rows], self.targets[:, block.rows] - block.eta
        criterion = (weight * residual**2).sum(axis=0) / -2
        information = np.eye(len(weight))[:, :, None] * weight
        return Derivatives(criterion, weight * residual, information).with_weights(block.weights)

    def take(self, rows: Indices) -> Self:
        return replace(self, targets=self.targets[:, rows], weights=self.weights[:, rows])
