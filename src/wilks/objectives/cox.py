"""Cox's partial likelihood.

With r = exp(η) and the increments dΛ of the baseline hazard, a row contributes δ(η + log dΛ) − rΛ,
its score is the score residual, and its information is ∫(x − x̄)(x − x̄)ᵀ r dΛ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.kernels import jit
from wilks.losses.family import Derivatives
from wilks.objectives.partial import (
    MIN_INFORMATION_FRACTION,
    CentredRows,
    PartialEvaluation,
    PartialLikelihood,
)
from wilks.objectives.risk_sets import RiskSets, build_risk_sets
from wilks.sampling.design import map_row_arrays


@dataclass(frozen=True, eq=False)
class CoxLikelihood(PartialLikelihood):
    """The fields are by row, as in `build_risk_sets`."""

    time: Array
    status: Array
    entry: Array | None
    stratum: Indices | None
    event_counts: Array | None

    @cached_property
    def risk_sets(self) -> RiskSets:
        is_event = self.status > 0
        return build_risk_sets(self.time, is_event, self.entry, self.stratum, self.event_counts)

    def evaluate(self, columns: Array, eta: Array, weights: Array | None) -> CoxEvaluation:
        weights = np.ones(len(eta)) if weights is None else weights
        return CoxEvaluation(self.risk_sets, self.status, columns, eta, weights)

    def take(self, rows: Indices) -> Self:
        return map_row_arrays(self, lambda array: array[rows])


class CoxEvaluation(PartialEvaluation):
    """The partial likelihood and the baseline hazard at one predictor.

    Attributes
    ----------
    reference : float
        The predictor of the baseline hazard: the largest, so that no ``risk`` overflows.
    risk : array
        Each row's hazard ratio against ``reference``.
    event_weights, totals, hazards : arrays by risk set
        The weight of its events, its total weighted risk, and their ratio dΛ.
    """

    def __init__(
        self, sets: RiskSets, status: Array, columns: Array, eta: Array, weights: Array
    ) -> None:
        self.sets, self.columns, self.weights = sets, columns, weights
        self.reference = float(eta.max())
        log_risk = eta - self.reference
        self.risk = np.exp(log_risk)
        self.event_weights = sets.share_event_weights(weights)
        totals = sets.sum_rows(self.risk[None], weights)[0]
        # A resample can give a whole risk set no weight.
        self.totals = np.where(self.event_weights > 0, totals, 1.0)
        self.hazards = self.event_weights / self.totals
        cumulative = sets.accumulate(np.ones((1, len(totals))), self.hazards)[0]
        self.cumulative_hazards = np.maximum(cumulative, 0)
        expected = self.risk * self.cumulative_hazards
        residual = status - expected
        criterion = status * log_risk + residual
        criterion[sets.event_rows] -= sets.average_by_event(np.log(self.totals))
        self.loss = Derivatives(criterion, residual, expected, expected)

    @cached_property
    def means(self) -> Array:
        """The mean x̄ of each column in each risk set."""
        return self.average_risk_sets(self.columns)

    def average_risk_sets(self, values: Array) -> Array:
        """Return the risk-weighted mean of each row of ``values`` in each risk set."""
        return self.sets.sum_rows(values, self.risk * self.weights, 1 / self.totals)

    @cached_property
    def information(self) -> Array:
        return self.integrate_covariances(None)

    def integrate_covariances(self, factors: Array | None) -> Array:
        """Return the sum over events of the risk set's covariance times ``factors`` ≥ 0."""
        row_weights, set_weights = self.loss.weight, self.event_weights
        if factors is not None:
            row_weights = self.risk * np.maximum(
                self.sets.accumulate(factors[None], self.hazards)[0], 0
            )
            set_weights = set_weights * factors
        rows = JacobianBlock.from_dense(self.columns).compute_gram(row_weights * self.weights)
        means = JacobianBlock.from_dense(self.means).compute_gram(set_weights)
        matrix = rows.to_dense() - means.to_dense()
        is_constant = matrix.diagonal() < MIN_INFORMATION_FRACTION * rows.get_diagonal()
        matrix[is_constant] = matrix[:, is_constant] = 0
        return matrix

    @cached_property
    def centred_rows(self) -> CentredRows:
        """Each row less the mean of x̄ while at risk. An event's offset moves that to x̄(t)."""
        sets = self.sets
        sums, offsets = sets.accumulate(self.means, self.hazards), np.empty(self.columns.shape)
        groups = np.full(sets.row_count, -1)
        groups[sets.event_rows] = sets.event_groups
        scales = 1 / np.maximum(self.cumulative_hazards, TINY)
        _centre_rows(self.columns, sets.average_by_group(self.means), groups, scales, sums, offsets)
        return CentredRows(sums, offsets)

    @np.errstate(over="ignore", invalid="ignore")
    def compute_log_det_slopes(self, whitener: Array) -> Array:
        columns, means = whitener @ self.columns, whitener @ self.means
        squares = np.einsum("ji,ji->i", columns, columns)
        constants = 2 * np.einsum("jk,jk->k", means, means) - self.average_risk_sets(squares[None])
        sums = self.sets.accumulate(np.vstack([means, constants]), self.hazards)
        slopes = squares * self.cumulative_hazards - 2 * np.einsum("ji,ji->i", columns, sums[:-1])
        return self.weights * self.risk * (slopes + sums[-1])


@jit
def _centre_rows(
    columns: Array, means: Array, groups: Indices, scales: Array, sums: Array, offsets: Array
) -> None:
    """Turn ``sums`` of x̄dΛ into the centred columns, and fill ``offsets``."""
    for j in range(len(columns)):
        for i in range(groups.size):
            centre = sums[j, i] * scales[i]
            offsets[j, i] = (centre - means[j, groups[i]]) * (groups[i] >= 0)
            sums[j, i] = columns[j, i] - centre
