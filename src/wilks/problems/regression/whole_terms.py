"""The smoothing under which a whole term is tested, or given its bands."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from wilks.arrays import Array, Mask
from wilks.errors import UnsupportedError
from wilks.fitting.reml import LOG_FACTORS
from wilks.fitting.smooths.shape_constraints import release_shapes
from wilks.model import TermHypothesis
from wilks.problem import Point
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.predictor import Predictor
from wilks.terms.term import Term

BAND_UNDERSMOOTHING_FACTOR = 4
"""Bands lie about a fit with the curve's λ divided by this, which has little bias."""

MIN_BAND_EDF = 2.5
"""Bands leave a curve this many penalized degrees of freedom, even if it came out straight."""

TEST_EDF_FRACTION = 0.25
"""A curve is tested with this fraction of its penalized coefficients as its edf."""


class TermComponent(NamedTuple):
    """A term or one of its curves, and its slice of all coefficients."""

    term: Term
    coef_slice: slice


def list_components(predictor: Predictor) -> dict[str, TermComponent]:
    """Each term, or each curve of a term that has several, by label."""
    return {
        label: TermComponent(term, slice(whole.start + part.start, whole.start + part.stop))
        for term, whole in predictor.coef_slices.items()
        for label, part in term.get_component_slices().items()
    }


def undersmooth_for_bands(
    problem: RegressionProblem, point: Point, term: Term, coef_slice: slice | None = None
) -> tuple[RegressionProblem, Point]:
    """The fit with a term undersmoothed, or only its curve at ``coef_slice``."""
    problem, point = release_shapes(problem, point)
    predictor, parameters = problem.design.predictor, problem.smoothing_parameters
    selected = predictor.smooth_penalty.find_parameters(coef_slice or predictor.coef_slices[term])
    if not (selected := selected & predictor.penalty.is_free).any():
        return problem, point
    # The levels of a factor each need `MIN_BAND_EDF`, whereas a surface's penalties share it.
    groups = np.diag(selected)[selected] if term.copy_count > 1 else selected[None]
    limits = sum(group * _solve_for_edf(problem, point, group, MIN_BAND_EDF) for group in groups)
    reduced = np.minimum(parameters / BAND_UNDERSMOOTHING_FACTOR, limits)
    parameters = np.where(selected, reduced, parameters)
    problem, point = problem.with_smoothing_parameters(parameters, point)
    return problem, problem.solve(point)


def build_term_hypothesis(
    problem: RegressionProblem, point: Point, component: TermComponent, null: str
) -> TermHypothesis:
    """λ comes from the model matrix alone, since one chosen by the response would bias the test."""
    (term, coef_slice), predictor = component, problem.design.predictor
    if not term.linear:
        raise UnsupportedError(
            f"The parameters of {term.label} vanish from the model when it is absent, so no "
            "regular test of that exists. Test values of its parameters instead."
        )
    size, penalty = coef_slice.stop - coef_slice.start, predictor.smooth_penalty
    normals = _build_linearity_normals(term, size) if null == "linear" else np.eye(size)
    normals = np.pad(normals, ((0, 0), (coef_slice.start, predictor.size - coef_slice.stop)))
    if (selected := penalty.find_parameters(coef_slice)).any():
        edf = TEST_EDF_FRACTION * np.count_nonzero(penalty.support[selected].any(axis=0))
        parameters = _solve_for_edf(problem, point, selected, edf)
        parameters = np.where(selected, parameters, problem.smoothing_parameters)
        problem, point = problem.with_smoothing_parameters(parameters, point)
        point = problem.solve(point)
    return TermHypothesis(problem, point, normals, bool(selected.any()))


def _build_linearity_normals(term: Term, size: int) -> Array:
    """The restrictions on ``size`` coefficients under which each of a term's curves is a line."""
    if (axis := term.curve_axis()) is None:
        raise UnsupportedError(f"{term.label} is not a curve. Use null='constant'.")
    curve_size = term.size // term.copy_count
    points = axis.make_grid(4 * curve_size)
    columns = term.curve(points, np.zeros(curve_size))[1]
    at = (points - axis.low) / (axis.high - axis.low)
    line = np.linalg.lstsq(np.c_[columns, np.ones(len(at))], at)[0][:-1]
    if np.ptp(columns @ line - at) > 1e-3:
        raise UnsupportedError(f"The basis of {term.label} holds no line. Use null='constant'.")
    # A curve that is not centred has its constant as the first coefficient.
    lines = np.vstack([line, np.eye(curve_size)[: int(np.ptp(columns[:, 0]) < 1e-9)]])
    return np.kron(np.eye(size // curve_size), null_space(lines).T)


def _solve_for_edf(problem: RegressionProblem, point: Point, selected: Mask, edf: float) -> Array:
    """The λ at which the coefficients under the ``selected`` parameters have ``edf``."""
    penalty = problem.design.predictor.smooth_penalty
    initial = penalty.compute_initial_parameters(point.curvature.get_diagonal())
    parameters = np.where(selected, initial, problem.smoothing_parameters)
    covariance = replace(point, penalty=penalty.to_dense(parameters)).inverse.get_inverse_block()
    removed = penalty.diagonalize(parameters, np.flatnonzero(selected), covariance)[1]
    # A direction without information has a fraction of 1 but for rounding, and no edf at any λ.
    kept = np.where(removed < 1 - 1e-9, np.minimum(1 - removed, 1), 0)
    if not kept.any():
        return initial
    edf_grid = (kept / (kept + np.exp(LOG_FACTORS)[:, None] * removed)).sum(axis=1)
    return initial * np.exp(np.interp(-min(edf, 0.9 * edf_grid[0]), -edf_grid, LOG_FACTORS))
