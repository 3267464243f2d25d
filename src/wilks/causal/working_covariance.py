"""A working covariance of a cluster's errors over the periods, from all clusters' residuals."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.inference.variance_factor import EVIDENCE_SCALE

MAX_CELLS = 2e7
"""With more clusters times periods, the shared working variance serves."""

MIN_PAIR_DF = 1e-6
"""A pair of periods with fewer residual degrees of freedom takes the mean of the other pairs."""

STEP_VARIANCE = 3.0
"""The variance of a sum of squared first differences of white noise, for each degree of freedom."""


class PanelRows(NamedTuple):
    """Each row's codes and weight. A cohort is its first treated period."""

    cluster: Indices
    period: Indices
    cohort: Indices
    weight: Array


@dataclass(frozen=True)
class PeriodCovariance:
    """Var(u_gs − u_gt) = scale_g·variogram_st, for the mean error u of cluster g in a period.

    Differences suffice, since fixed effects make a target's weights sum to zero in each cluster.
    The scale is linear in the reciprocal of the cluster's size, as Ferman and Pinto's is.
    """

    cell: Indices
    scale: Array
    variogram: Array

    @classmethod
    def estimate(cls, rows: PanelRows, residuals: Array, effects: Array) -> Self | None:
        """Return None unless each cluster lies in one cohort, and some cohort has several.

        ``effects`` holds the fitted effect of each row's cohort and period.
        """
        shape = int(rows.cluster.max()) + 1, int(rows.period.max()) + 1
        cohort = np.empty(shape[0], int)
        cohort[rows.cluster] = rows.cohort
        if shape[0] * shape[1] > MAX_CELLS or (cohort[rows.cluster] != rows.cohort).any():
            return None
        cell = rows.cluster.astype(np.int64) * shape[1] + rows.period
        totals = _sum_cells(cell, rows.weight, shape)
        means, effects = (
            _sum_cells(cell, rows.weight * values, shape) / (totals + TINY)
            for values in (residuals, effects)
        )
        # The cohort's mean in a period takes a share of each cluster's variance from its residual.
        cohort_totals = np.zeros((cohort.max() + 1, shape[1]))
        np.add.at(cohort_totals, cohort, totals)
        remainders = (
            (totals > 0) * (cohort_totals[cohort] - totals) / (cohort_totals[cohort] + TINY)
        )
        if not (means := means * (remainders > 0)).any():
            return None
        predictors = np.c_[np.ones(shape[0]), (totals > 0).sum(axis=1) / totals.sum(axis=1)]
        predictors /= predictors.mean(axis=0)
        squares = (means**2).sum(axis=1) / (means**2).sum()
        scale = predictors @ nnls(predictors * remainders.sum(axis=1)[:, None], squares)[0]
        variogram = _estimate_variogram(means / np.sqrt(scale)[:, None], remainders)
        is_alone = ~remainders.any(axis=1) & (cohort < cohort.max())
        scale[is_alone] *= _compare_lone_clusters(
            effects[is_alone] / np.sqrt(scale[is_alone, None]),
            totals[is_alone] > 0,
            cohort[is_alone],
            variogram.diagonal(1),
        )
        return cls(cell, scale, variogram)

    def compute_variances(self, loadings: Array) -> Array:
        """Return each cluster's variance of the sum of its rows' errors times ``loadings``."""
        sums = _sum_cells(self.cell, loadings, (len(self.scale), len(self.variogram)))
        return self.scale * np.maximum(np.vecdot(sums @ self.variogram, sums) / -2, 0)


def _sum_cells(cell: Indices, values: Array, shape: tuple[int, int]) -> Array:
    return np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)


def _estimate_variogram(means: Array, remainders: Array) -> Array:
    cross = (means**2).T @ (remainders > 0)
    differences = cross + cross.T - 2 * means.T @ means
    df = np.sqrt(remainders).T @ np.sqrt(remainders)
    np.fill_diagonal(df, 0)
    variogram = np.full(df.shape, differences.sum() / (df.sum() + TINY))
    np.divide(differences, df, out=variogram, where=df > MIN_PAIR_DF)
    np.fill_diagonal(variogram, 0)
    return variogram


def _compare_lone_clusters(
    effects: Array, is_observed: Mask, cohort: Indices, step_variances: Array
) -> float:
    """Return the factor of 1 or more on the variance of clusters that are alone in their cohorts.

    They have no residuals, but their changes before adoption are noise. Those are centred by event
    time, so that a common pre-trend is not taken for it.
    """
    event_time = np.arange(1, effects.shape[1]) - cohort[:, None]
    is_used = is_observed[:, 1:] & is_observed[:, :-1] & (event_time < 0) & (step_variances > 0)
    steps = np.diff(effects)[is_used] / np.sqrt(step_variances[is_used.nonzero()[1]])
    _, _, group, counts = np.unique_all(event_time[is_used])
    if not (df := len(steps) - len(counts)):
        return 1.0
    centred = steps - (np.bincount(group, steps) / counts)[group]
    excess = max(0.0, float(centred @ centred) / df - 1)
    return float(1 - excess * np.expm1(-(excess**2) * df / STEP_VARIANCE / EVIDENCE_SCALE))
