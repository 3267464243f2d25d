"""A regression's rows summed by period, for the default variance under serial dependence."""

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.problem import PenalizedProblem
from wilks.problem import PeriodSums, Point


def sum_periods(
    problem: PenalizedProblem, point: Point, directions: Array, period: Indices
) -> PeriodSums:
    def sum_block(part: PenalizedProblem, rows: slice) -> tuple[Array, Array, float]:
        jacobian, loss = part.evaluate_block(rows, point.coef, part.sample.total_weight, False)
        codes, columns = period[rows], jacobian.dot(directions)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))

        def sum_values(values: Array) -> Array:
            sums = np.zeros((len(values), period[-1] + 1))
            sums[:, codes[starts]] = np.add.reduceat(values, starts, axis=1)
            return sums

        weighted = columns * loss.weight
        projected = [*map(sum_values, (weighted, weighted * columns, columns * loss.residual))]
        pearson = float(loss.residual**2 @ (1 / np.maximum(loss.weight, TINY)))
        return sum_values(np.array([loss.weight, loss.residual])), np.array(projected), pearson

    (weights, residuals), (totals, squares, scores), pearson = problem.sum_blocks(sum_block)
    roots = np.sqrt(np.maximum(weights, TINY))
    return PeriodSums(roots, residuals / roots, totals / roots, squares, scores, pearson)
