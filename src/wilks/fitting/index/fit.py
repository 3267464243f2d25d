"""The fit of a model with index terms, each chart and basis recentred on its own estimate."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError, format_names
from wilks.fitting.index.start import find_index_start, list_index_terms
from wilks.fitting.problem import PenalizedProblem, RegressionSolution
from wilks.fitting.separation import SeparationError, check_separation
from wilks.fitting.smooths.basis_check import compute_term_edf
from wilks.fitting.start import StartingPoint
from wilks.problem import Point
from wilks.solvers.tangent import SolverStalledError
from wilks.terms.index import SingleIndex
from wilks.terms.term import Inputs, Term

MAX_CHARTS = 6
"""How many times the charts are recentred."""


def fit_indexes(
    problem: PenalizedProblem, fit: Callable[[StartingPoint], RegressionSolution]
) -> RegressionSolution:
    """Maximize with ``fit`` until the knots and the centring are those of the estimate."""
    start = find_index_start(problem)
    _require_slope(start.problem, start.point)
    problem, point = start.problem, _solve_approximately(start)
    # A chart that is off by one standard error moves the estimate far less, the more so with n.
    tolerance = float(np.clip(problem.nobs / 5e4, 0.01, 1))
    for remaining in reversed(range(MAX_CHARTS)):
        problem, coef = _recentre_charts(problem, point)
        restart = StartingPoint(problem, problem.evaluate(coef), start.gram)
        try:
            problem, point, notices = fit(restart)
        except SolverStalledError as error:
            if not remaining or error.point is None:
                raise ConvergenceError(_explain_unidentified(problem)) from error
            point = error.point
            continue
        if _measure_origin_distance(problem, point) < tolerance:
            break
    slices = _get_index_slices(problem)
    for term, coef_slice in slices.items():
        term.record_estimate(problem.design.inputs[term], point.coef[coef_slice])
    if not (flat := [term for term in slices if _is_flat(problem, point, term)]):
        return RegressionSolution(problem, point, (*notices, *_iter_sign_notices(problem, point)))
    notices += tuple(
        f"The link of {term.label} explains no more than a search finds in noise, so the data do "
        "not determine its direction, whose intervals are unbounded."
        for term in flat
    )
    problem = replace(problem, unidentified=frozenset(n for term in flat for n in term.names))
    return RegressionSolution(problem, point, notices)


def _solve_approximately(start: StartingPoint) -> Point:
    """A point near the maximum, or the start itself if the response is separated."""
    try:
        point = start.problem.solve(start.point, approximate=True)
    except SolverStalledError as error:
        point = error.point or start.point
    try:
        check_separation(start.problem, point, start.gram)
    except SeparationError, IdentificationError:
        return start.point
    return point


def _get_index_slices(problem: PenalizedProblem) -> dict[SingleIndex, slice]:
    slices = problem.design.predictor.coef_slices
    return {term: slices[term] for term in list_index_terms(problem.design)}


def _recentre_charts(problem: PenalizedProblem, point: Point) -> tuple[PenalizedProblem, Array]:
    """The problem with each chart about the point's direction, and the same fit within it."""
    design, count = problem.design, problem.sample.count
    changes: dict[Term, tuple[Term, Inputs]] = {}
    parts = {term: point.coef[part] for term, part in design.predictor.coef_slices.items()}
    for term in list_index_terms(design):
        inputs, old = design.inputs[term], parts[term]
        new = term.with_direction(term.compute_direction(old), inputs, count)
        sampled_inputs = (inputs[0][:, :: max(1, design.size // (10 * new.size))],)
        grid = np.linspace(new.basis.low, new.basis.high, 2 * new.size)
        at = np.concatenate([grid, term.compute_argument(sampled_inputs, old)])
        link_values = term.basis.evaluate_curves(at, term.transform) @ old[term.dense :]
        columns = np.c_[np.ones(len(at)), new.basis.evaluate_curves(at, new.transform)]
        link = np.linalg.lstsq(columns, link_values, rcond=None)[0][1:].astype(float)
        changes[term] = new.recentre(inputs, count, link), inputs
        parts[term] = np.concatenate([np.zeros(new.dense), link])
    coef = np.concatenate([*parts.values()])
    return replace(problem, design=design.replace_terms(changes), firth=False), coef


def _approximate_dispersion(problem: PenalizedProblem, point: Point) -> float:
    """An estimate that needs no pass over the rows."""
    return 1.0 if problem.family.known_dispersion else point.scale / problem.nobs


def _list_chart_indices(problem: PenalizedProblem) -> list[int]:
    pairs = _get_index_slices(problem).items()
    return [coef_slice.start + j for term, coef_slice in pairs for j in range(term.dense)]


def _measure_origin_distance(problem: PenalizedProblem, point: Point) -> float:
    """The largest chart coordinate, in standard errors."""
    charts, dispersion = _list_chart_indices(problem), _approximate_dispersion(problem, point)
    variances = point.inverse.get_inverse_block().diagonal()[charts] * dispersion
    return float(np.sqrt((point.coef[charts] ** 2 / variances).max()))


def _is_flat(problem: PenalizedProblem, point: Point, term: SingleIndex) -> bool:
    """Whether Wald's statistic for the link is within what the best direction gives under the null.

    In simulations with 2 to 20 variables that was up to about 1.5 a variable for a linear link
    and 7 for a flexible one.
    """
    coef_slice = problem.design.predictor.coef_slices[term]
    link = slice(coef_slice.start + term.dense, coef_slice.stop)
    coef, edf = point.coef[link], compute_term_edf(point, link)
    statistic = coef @ np.linalg.solve(point.inverse.get_inverse_block()[link, link], coef)
    threshold = 6 + len(term.names) * np.interp(edf, [1, 6], [1.5, 7]) + max(0, edf - 10)
    return bool(statistic < threshold * _approximate_dispersion(problem, point))


def _iter_sign_notices(problem: PenalizedProblem, point: Point) -> Iterator[str]:
    for term in list_index_terms(problem.design):
        value, gradient = problem.design.predictor.evaluate_standardized(term.names[0], point.coef)
        variance = gradient @ point.inverse.solve(gradient)
        if value**2 < 4 * _approximate_dispersion(problem, point) * variance:
            yield (
                f"{term.names[0]} is within two standard errors of zero, so it does not fix the "
                f"sign of {term.label}: all its entries could be reversed together. To fix the "
                "sign, put first a variable that matters."
            )


def _require_slope(problem: PenalizedProblem, point: Point) -> None:
    """A flat link, or one that is collinear with other terms, leaves the direction unidentified."""
    information = point.curvature.get_diagonal()[_list_chart_indices(problem)]
    try:
        is_singular = information.min() < 1e-26 * problem.magnitude or not point.inverse
    except IdentificationError:
        is_singular = True
    if is_singular:
        raise IdentificationError(_explain_unidentified(problem))


def _explain_unidentified(problem: PenalizedProblem) -> str:
    labels = format_names([term.label for term in list_index_terms(problem.design)])
    return (
        f"The data do not determine the direction of {labels}: the response does not vary along "
        "any, or other terms explain the same. Use fewer variables, or enter them as linear terms."
    )
