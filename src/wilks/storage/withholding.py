"""The part of the coefficients that is a single row's response, which a file without data omits."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import orth

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.fitting.start import build_working_problem
from wilks.formula.expression import Expression
from wilks.losses.multiple import MultiPredictorFamily
from wilks.objectives.objective import LEAST_SQUARES
from wilks.parallel.partitions import sum_over_rows
from wilks.problem import FULL_LEVERAGE, Point
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.mixed.problem import MixedProblem
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.effect_columns import EffectColumns
from wilks.terms.linear import DenseLinearTerm, SparseLinearTerm
from wilks.terms.random import RandomIntercept

TOLERANCE = 1e-7
"""A smaller component along `Withheld.direction` is rounding error."""

PROBE_COUNT = 4
"""The random responses that find the rows of leverage 1 where leverages are approximate."""

ADVICE = (
    "Save the original fit with keep_data=True, or with identifiers=True if the file may disclose "
    "single rows (--keep-data or --identifiers on the command line)."
)


class Withheld(NamedTuple):
    """Coefficients without the responses of the rows that alone determine some of them.

    Attributes
    ----------
    coef : array
        They give the fit's predictions wherever ``direction`` gives zero.
    direction : array
        A combination of the directions that were removed; zero if there are none.
    names : list of str
        The parameters that depend on those directions.
    levels : list of set
        For each of the model's ``dropped_levels``, the levels with one row.
    """

    coef: Array
    direction: Array
    names: list[str]
    levels: list[set[str]]


def find_withheld(model: FormulaModel) -> Withheld:
    """Raises `UnsupportedError` if the rest of the fit cannot be separated from such rows."""
    problem, coef = model.problem, model.point.coef.copy()
    frame, direction = model.specification.frame, np.zeros(len(coef))

    def find_singletons(variable: Expression) -> set[str]:
        factor = frame.factor(variable)
        counts = sum_over_rows(partial(np.bincount, minlength=len(factor.levels)), factor.codes)
        return {factor.levels[index] for index in np.flatnonzero(counts == 1)}

    if isinstance(problem, RegressionProblem):
        responses, direction = _project_interpolated_rows(
            *_separate_predictors(problem, model.point)
        )
        coef -= responses
    else:
        # A kernel smoother spreads such a row over its window, so the leverage is taken without it.
        matrix = model.model_matrix
        jacobian = matrix.evaluate_block(slice(0, matrix.size), coef)[0]
        basis = orth(np.c_[np.ones(matrix.size), jacobian.dot(np.eye(len(coef))).T])
        if np.square(basis).sum(axis=1).max() > FULL_LEVERAGE:
            raise _build_disclosure_error("A parameter beside kernel() rests on one row")
    for term, block in model.predictor.coef_slices.items():
        if isinstance(term, RandomIntercept):
            counts = np.bincount(model.model_matrix.inputs[term][0], minlength=len(term.levels))
            singleton_count = np.count_nonzero(counts == 1)
            # The effects sum to zero, so the others would give away a single withheld one.
            indices = np.argsort(counts, kind="stable")[: singleton_count + (singleton_count == 1)]
            coef[block][indices], direction[block][indices] = 0, np.pi
        elif not isinstance(term, DenseLinearTerm | SparseLinearTerm | EffectColumns):
            if np.abs(direction[block]).max(initial=0) > TOLERANCE:
                raise _build_disclosure_error(f"{term.label} passes exactly through a row")
            coef[block], direction[block] = model.point.coef[block], 0
    names = []
    for name in problem.names if direction.any() else ():
        gradient = problem.target(name).evaluate(model.point.coef)[1]
        if abs(gradient @ direction) > TOLERANCE * min(np.abs(gradient).max(), 1e3):
            names.append(name)
    levels = [find_singletons(each.factor) & {*each.limits} for each in model.dropped_levels]
    return Withheld(coef, direction, names, levels)


def _separate_predictors(
    problem: RegressionProblem, point: Point
) -> tuple[RegressionProblem, Point]:
    """The problem under weights that mix no predictors, since a mixture shows a row's response."""
    if isinstance(problem, MixedProblem):
        # Whitening spreads a row over its group, which would hide a leverage of 1.
        fields = problem.design, problem.sample, LEAST_SQUARES, problem.smoothing_parameters
        return (plain := RegressionProblem(*fields)), plain.evaluate(point.coef)
    if not isinstance(problem.family, MultiPredictorFamily):
        return problem, problem.with_expected_information(point)
    working = cast(RegressionProblem, build_working_problem(replace(problem, firth=False)))
    return working, working.evaluate(point.coef)


def _project_interpolated_rows(problem: RegressionProblem, point: Point) -> tuple[Array, Array]:
    """The part of the coefficients that fits the rows of leverage 1, and a direction within it.

    For such a row x, F⁻¹x moves the predictor of no other row.
    """

    def draw_responses(rows: slice) -> Array:
        return np.random.default_rng(rows.start).normal(size=(PROBE_COUNT, rows.stop - rows.start))

    def sum_probes(part: RegressionProblem, rows: slice) -> Array:
        jacobian, loss = part.evaluate_block(rows, point.coef, part.sample.total_weight, False)
        return jacobian.transposed_dot(draw_responses(rows) * loss.weight)

    # Only a row of leverage 1 has no residual whatever the responses are.
    is_exact = point.inverse.has_exact_leverages
    probe_coefs = None if is_exact else point.inverse.solve(problem.sum_blocks(sum_probes))

    def sum_rows(part: RegressionProblem, rows: slice) -> tuple[int, Array]:
        jacobian, loss = part.evaluate_block(rows, point.coef, part.sample.total_weight, False)
        if probe_coefs is None:
            is_interpolated = (
                loss.weight * jacobian.compute_variances(point.inverse) > FULL_LEVERAGE
            )
        else:
            residuals = draw_responses(rows) - jacobian.dot(probe_coefs)
            is_interpolated = np.square(residuals).mean(axis=0) < 1 - FULL_LEVERAGE
        # Unequal factors, so that the components of a new row do not cancel.
        factors = np.random.default_rng(rows.start).uniform(1, 2, len(is_interpolated))
        predictor, fitted = part.design.predictor, jacobian.dot(point.coef)
        if predictor.count > 1:
            coefs = point.coef * predictor.predictor_masks[: predictor.pseudo_row_count]
            fitted = part.design.evaluate_block(rows, point.coef)[0].dot(coefs).T.ravel()
        scales = np.array([fitted, factors]) * loss.weight * is_interpolated
        return int(is_interpolated.sum()), jacobian.transposed_dot(scales)

    row_count, (responses, direction) = problem.sum_blocks(sum_rows)
    if row_count == problem.design.size:
        raise _build_disclosure_error("The model is saturated")
    return point.inverse.solve(responses), point.inverse.solve(direction)


def _build_disclosure_error(cause: str) -> UnsupportedError:
    return UnsupportedError(f"{cause}, so its coefficients would disclose a response. {ADVICE}")
