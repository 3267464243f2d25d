"""From a model matrix and a sample to the maximizer."""

from dataclasses import replace
from functools import partial

from wilks.errors import ConvergenceError, IdentificationError, format_names
from wilks.fitting.index.fit import fit_indexes
from wilks.fitting.index.start import list_index_terms
from wilks.fitting.nonlinear.checks import check_smooths, explain_concurvity_errors
from wilks.fitting.problem import PenalizedProblem, RegressionSolution
from wilks.fitting.separation import SeparationError, check_separation, find_separating_terms
from wilks.fitting.smooths.basis_check import find_small_bases, is_basis_saturated
from wilks.fitting.smooths.cycle_check import check_cycles
from wilks.fitting.smooths.grading import regrade_smooths
from wilks.fitting.smooths.smoothness import choose_smoothing_parameters
from wilks.fitting.start import StartingPoint, find_start
from wilks.problem import Point
from wilks.solvers.tangent import SolverStalledError
from wilks.terms.term import Expandable, Inputs, Term

MAX_GROWN_BASIS_SIZE, MAX_GROWN_MODEL_SIZE, MIN_ROWS_PER_COEFFICIENT = 640, 1500, 3
"""The limits within which a default basis grows."""


def fit_model[P: PenalizedProblem](problem: P) -> RegressionSolution[P]:
    """Fit an unfitted ``problem``, doubling each default basis while it is too small."""
    fitted = _fit_at_size(problem)
    if graded := regrade_smooths(fitted.problem, fitted.point):
        fitted = _fit_at_size(problem.with_design(fitted.problem.design.replace_terms(graded)))
    check_cycles(fitted.problem, fitted.point)
    # A separated response is a step function, for which no basis is large enough.
    while not fitted.problem.firth and (changes := grow_bases(fitted.problem, fitted.point)):
        try:
            fitted = _fit_at_size(problem.with_design(fitted.problem.design.replace_terms(changes)))
        except ConvergenceError, IdentificationError:
            # An unpenalized basis has reached its limit when a function has no rows under it.
            if all(term.penalties() for term in changes):
                raise
            break
    return fitted


def grow_bases(problem: PenalizedProblem, point: Point) -> dict[Term, tuple[Term, Inputs]]:
    """The larger replacement of each term whose basis is too small, within the limits."""
    design, predictor = problem.design, problem.design.predictor
    expandable = [t for t in predictor.terms if isinstance(t, Expandable) and t.next_size]
    saturated = [term for term in expandable if is_basis_saturated(problem, point, term)]
    others = [term for term in expandable if term not in saturated]
    capacity = min(MAX_GROWN_MODEL_SIZE, problem.nobs / MIN_ROWS_PER_COEFFICIENT)
    capacity -= predictor.layout.size
    changes: dict[Term, tuple[Term, Inputs]] = {}
    for term in saturated + find_small_bases(problem, point, others):
        size, inputs = term.next_size or 0, design.inputs[term]
        added = term.copy_count * (size - term.basis_size)
        if added <= capacity and size <= MAX_GROWN_BASIS_SIZE:
            changes[term] = term.grown(inputs, problem.sample.count), inputs
            capacity -= added
    return changes


def _fit_at_size(problem: PenalizedProblem) -> RegressionSolution:
    if list_index_terms(problem.design):
        return fit_indexes(problem, fit_from_start)
    start = find_start(problem)
    with explain_concurvity_errors(problem.design):
        fitted = fit_from_start(start)
    if not problem.design.predictor.linear:
        check_smooths(fitted.problem.design, fitted.point.coef)
    return fitted


def fit_from_start(start: StartingPoint) -> RegressionSolution:
    """Return the maximizer at the present basis sizes, or Firth's if there is none."""
    try:
        return _maximize_from_start(start)
    except SeparationError as error:
        if error.rows is not None:
            raise  # The caller sets those rows aside.
        problem = replace(start.problem, firth=True)
        start = StartingPoint(problem, problem.evaluate(start.point.coef), start.gram)
        notice = (
            f"The response is separated by {format_names(error.terms)}, so the likelihood has no "
            "maximum. The estimates are those of Firth's penalized likelihood."
        )
        return _maximize_from_start(start)._replace(notices=(notice,))


def _maximize_from_start(start: StartingPoint) -> RegressionSolution:
    problem, point, gram, is_curvature_current = start
    check = partial(check_separation, gram=gram)
    try:
        problem, point = choose_smoothing_parameters(problem, point, check, is_curvature_current)
    except SolverStalledError as error:
        if error.point is not None:
            check(*problem.with_smoothing_parameters(problem.smoothing_parameters, error.point))
        raise
    except IdentificationError as error:
        if not problem.can_separate or problem.firth:
            raise
        # A link that tends to a step function leaves no information on its direction.
        if terms := list_index_terms(problem.design):
            raise SeparationError([term.label for term in terms]) from error
        if not problem.design.predictor.linear:
            raise
        # The model matrix has full rank, so only vanishing weights can have made it singular.
        step = point.inverse.solve(point.score)
        raise SeparationError(find_separating_terms(problem, step, gram)) from error
    check(problem, point)
    return RegressionSolution(problem, point)
