"""A linear predictor refitted under many sets of unit weights at once."""

from contextlib import suppress

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import WilksError
from wilks.fitting.problem import PenalizedProblem
from wilks.parallel.passes import split_rows, sum_over_blocks
from wilks.problem import Point
from wilks.solvers.batched import solve_batch

STEP_TOLERANCE = 1e-4
"""The last step, which is still applied, is shorter than this many standard errors."""

MAX_VARIANCE_RATIO = 1e6
"""A resample whose variances are on average this many times the fit's counts as separated."""


def refit_batch(problem: PenalizedProblem, weights: Array, start: Point) -> Array:
    """As `Problem.refit`. Resamples that the batch cannot verify are solved one by one."""
    sample, design, size = problem.sample, problem.design, len(problem.penalty)
    row_weights = weights if sample.cluster is None else weights[:, sample.cluster]
    row_weights = row_weights if sample.total_weight is None else row_weights * sample.total_weight
    blocks = split_rows(design.size, 2**16 // len(weights) + 256)

    def compute_scores(coefs: Array, indices: Indices) -> Array:
        selected = slice(None) if len(indices) == len(weights) else indices

        def sum_block(rows: slice) -> Array:
            jacobian, eta = design.evaluate_block(rows, coefs)
            residual = problem.family.compute_residual(sample.y[rows], eta)
            return jacobian.transposed_dot(row_weights[selected, rows] * residual)

        with np.errstate(all="ignore"):
            scores = sum_over_blocks(sum_block, blocks)
        scores[:, :size] -= coefs[:, :size] @ problem.penalty
        return scores

    tolerance = STEP_TOLERANCE**2 * start.scale / problem.nobs
    coefs = solve_batch(compute_scores, start.coef, len(weights), start.inverse, tolerance)
    # A resample can lose a level or be separated, and still have a score of zero.
    for i in np.flatnonzero(np.isnan(coefs[:, 0]) | ~(weights > 0).all(axis=1)):
        reweighted = problem.reweighted(weights[i])
        initial_coef = start.coef if np.isnan(coefs[i, 0]) else coefs[i].copy()
        coefs[i] = np.nan
        with suppress(WilksError):
            point = reweighted.solve(reweighted.evaluate(initial_coef))
            if point.inverse.compute_trace(start.curvature) < MAX_VARIANCE_RATIO * len(
                initial_coef
            ):
                coefs[i] = point.coef
    return coefs
