"""The test that a random effect has no variance."""

from functools import partial

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError
from wilks.model import TestResult
from wilks.problem import Point, Units
from wilks.problems.regression.partial.problem import PartialProblem
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.term import Term
from wilks.units.offset import OffsetUnits
from wilks.units.rows import RowUnits

NULL_PENALTY_FACTOR = 1e6
"""A λ this many times the levels' information holds their effects at zero."""

BATCH_ENTRIES = 2**22
"""Replicates times rows that are held in memory at once."""


def run_variance_test(
    problem: RegressionProblem, point: Point, term: Term, reps: int, seed: int | None
) -> TestResult:
    """The sum of the levels' squared scores without the effect, against random signs of the rows.

    Under a stiff penalty an effect is its level's score over λ, so effects serve as scores. The
    units are rows, since clusters would allow the very dependence that is in question.
    """
    if problem.is_exact(point):
        raise UnsupportedError("The fit leaves no residuals to test against. Read `params`.")
    predictor = problem.design.predictor
    coef_slice = predictor.get_coef_slice(term)
    is_term_penalty = predictor.penalty.find_parameters(coef_slice)
    null_penalties = NULL_PENALTY_FACTOR * problem.compute_initial_smoothing_parameters(point)
    parameters = np.where(is_term_penalty, null_penalties, problem.smoothing_parameters)
    problem, point = problem.with_smoothing_parameters(parameters, point)
    problem = problem.unclustered()
    point = problem.with_expected_information(problem.solve(point))
    if isinstance(problem, PartialProblem):
        problem = problem.marginalize(point)[0]
    observed = float(point.coef[coef_slice] @ point.coef[coef_slice])
    coef = point.coef.copy()
    coef[coef_slice] = 0
    null, rng = problem.evaluate(coef, point), np.random.default_rng(seed)

    def sum_flipped_scores(size: int, units: Units) -> Array:
        units = units.base if isinstance(units, OffsetUnits) else units
        assert isinstance(units, RowUnits)
        scores, count = units.compute_scores(null.inverse, 0.5), units.counts
        if units.count is None or (count == 1).all():
            positive_counts: Indices = rng.integers(2, size=(size, len(count)), dtype=np.int8)
        else:
            positive_counts = rng.binomial(count.astype(int), 0.5, (size, len(count)))
        return units.jacobian.transposed_dot((2 * positive_counts - count) * scores.scale)

    batch = max(1, BATCH_ENTRIES // max(len(coef), problem.design.size))
    draws = np.empty(reps)
    for part in np.split(draws, range(batch, reps, batch)):
        steps = null.inverse.solve(problem.map_units(partial(sum_flipped_scores, len(part)), null))
        part[:] = np.square(steps[:, coef_slice]).sum(axis=1)
    df = float(2 * draws.mean() ** 2 / draws.var())
    statistic = float(observed / draws.mean() * df)
    p_value = (1 + int((draws >= observed).sum())) / (1 + reps)
    method = f"score, {reps} sign flips"
    return TestResult(f"{term.label} has no variance", method, statistic, df, p_value)
