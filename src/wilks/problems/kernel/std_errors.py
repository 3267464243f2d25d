"""Sandwich standard errors of a kernel curve and of predictions, including the error in β̂."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array
from wilks.model import CurveEstimate
from wilks.nuisance.positions import find_run_starts
from wilks.nuisance.residualizer import map_column_batches
from wilks.parallel.passes import split_rows, sum_over_blocks
from wilks.problem import Point
from wilks.problems.kernel.problem import ProfileLeastSquares
from wilks.problems.residualized import compute_dense_block, linearize_model
from wilks.terms.model_matrix import ModelMatrix

BLOCK_ENTRIES = 2**18
"""The approximate number of smoother weights, points times rows, in a block."""


class UnitInfluences(NamedTuple):
    """What units add to the smoothed errors at some points and to β̂, and how often each occurs.

    ``expected_variance`` is the variance of ``local`` under independent rows of equal variance.
    """

    local: Array
    coef: Array
    expected_variance: Array
    counts: Array

    def compute_moments(self) -> Array:
        """Σv and Σv² of the units' expected variances, and then of their squared influences."""
        parts = self.expected_variance, np.square(self.local)
        return np.array([power @ self.counts for v in parts for power in (v, np.square(v))])


def estimate_curve_errors(problem: ProfileLeastSquares, point: Point, at: Array) -> CurveEstimate:
    """The curve and its mean squared error matrix.

    The residuals hold what smoothing missed, so smoothing them estimates its bias.
    """
    smoother = problem.residualizer
    columns = linearize_model(problem.design, problem.sample.y, point.coef)
    residuals = smoother.residualize(columns[-1])
    smoothed, bias = smoother.evaluate_curve(at, columns), smoother.evaluate_curve(at, residuals)

    def sum_block(block: UnitInfluences) -> tuple[Array, Array]:
        influences = block.local - smoothed[:-1].T @ block.coef
        return (influences * block.counts) @ influences.T, block.compute_moments()

    sandwich, moments = sum_over_blocks(sum_block, _iter_influences(problem, point, residuals, at))
    matrix = sandwich + np.outer(bias, bias)
    return CurveEstimate(smoothed[-1], covariance=matrix, df=_compute_df(moments))


def estimate_prediction_errors(
    problem: ProfileLeastSquares, point: Point, design: ModelMatrix, u: Array
) -> tuple[Array, Array, Array]:
    """Some rows' means, with their standard errors and degrees of freedom.

    The error is that of the smoothed errors at u, plus (J − SJ)(β̂ − β). The first part costs a
    pass for each point, so its moments are interpolated from a grid.
    """
    smoother, grid = problem.residualizer, _make_grid(problem, u)
    residuals = smoother.residualize(problem.sample.y - problem.design.predict(point.coef))

    def sum_block(block: UnitInfluences) -> tuple[Array, Array, Array]:
        weighted = block.coef * block.counts
        return block.compute_moments(), weighted @ block.local.T, weighted @ block.coef.T

    blocks = _iter_influences(problem, point, residuals, grid)
    moments, cross, covariance = sum_over_blocks(sum_block, blocks)
    curve_mse = moments[2] + smoother.evaluate_curve(grid, residuals) ** 2
    # The last row becomes g + S(y − g), and the others J − SJ.
    columns = linearize_model(problem.design, problem.sample.y, point.coef)
    out = columns if len(u) == columns.shape[1] else None
    columns = map_column_batches(partial(smoother.evaluate_curve, u), columns, out)
    for rows in design.split_blocks():
        jacobian, mean = compute_dense_block(design, rows, point.coef)
        columns[:-1, rows] = jacobian - columns[:-1, rows]
        columns[-1, rows] += mean
    variance = np.interp(u, grid, curve_mse)
    for column, cross_row, row in zip(columns[:-1], cross, covariance, strict=True):
        variance += column * (2 * np.interp(u, grid, cross_row) + row @ columns[:-1])
    df = np.interp(u, grid, _compute_df(moments))
    return columns[-1].copy(), np.sqrt(np.maximum(variance, 0)), df


def _make_grid(problem: ProfileLeastSquares, u: Array) -> Array:
    """Ten points in a half-width, and more beyond the fitted range as far as ``u`` goes."""
    low, high = problem.residualizer.local.low, problem.residualizer.local.high
    points = int(np.clip(10 * problem.residualizer.edf, 60, 500))
    fitted = problem.residualizer.local.u
    inside = np.r_[np.linspace(low, high, points), fitted[:: max(1, len(fitted) // 30)]]
    distances = (high - low) * np.geomspace(1e-3, 1e6, 220)
    below = low - distances[: np.searchsorted(distances, low - u.min()) + (u.min() < low)]
    above = high + distances[: np.searchsorted(distances, u.max() - high) + (u.max() > high)]
    return np.unique(np.r_[below, inside, above])


def _iter_influences(
    problem: ProfileLeastSquares, point: Point, residuals: Array, at: Array
) -> Iterator[UnitInfluences]:
    """Row j adds w_j·ε_j·l_j(x) to the smoothed errors at x, and w_j·ε_j·F⁻¹V_j to β̂."""
    smoother, sample = problem.residualizer, problem.sample
    errors = smoother.correct_leverage(residuals, 0.5, sample.cluster) * smoother.positions.weights
    errors *= np.sqrt(smoother.residual_df / (smoother.residual_df - len(point.coef)))
    weights, row_weights = smoother.local.make_weight_function(at), smoother.positions.weights
    instruments = problem.compute_instruments(point)
    ranks, cluster = smoother.positions.ranks, sample.cluster
    carry: list[Array] = []
    for rows in split_rows(len(errors), max(256, BLOCK_ENTRIES // len(at))):
        local = weights(ranks[rows])
        coef = point.inverse.get_inverse_block() @ instruments[:, rows]
        parts = local * errors[rows], coef * errors[rows], local**2 * row_weights[rows]
        if cluster is None:
            count = np.ones(local.shape[1]) if sample.count is None else sample.count[rows]
            yield UnitInfluences(parts[0] / count, parts[1] / count, parts[2] / count, count)
            continue
        cluster_starts = np.flatnonzero(find_run_starts(cluster[rows]))
        totals = [np.add.reduceat(part, cluster_starts, axis=1) for part in parts]
        # A cluster that runs on into the next block is finished there.
        for total, partial_total in zip(totals, carry, strict=False):
            total[:, :1] += partial_total
        continues = rows.stop < len(cluster) and cluster[rows.stop] == cluster[rows.stop - 1]
        carry = [total[:, -1:] for total in totals] if continues else []
        complete_count = len(cluster_starts) - continues
        local, coef, expected = (total[:, :complete_count] for total in totals)
        yield UnitInfluences(local, coef, expected, np.ones(complete_count))


def _compute_df(moments: Array) -> Array:
    """The lesser of what the design and the residuals' tails allow.

    At an end of the range a few rows carry the curve, and residuals that are small by chance
    would show neither that nor the variance.
    """
    design_df, kurtosis_df = moments[::2] ** 2 / np.maximum(moments[1::2], TINY)
    return np.maximum(np.minimum(design_df, 3 * kurtosis_df - 2), 2)
