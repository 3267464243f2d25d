"""The reduced smoothing parameters under which inference has no smoothing bias."""

from itertools import product

import numpy as np

from wilks.arrays import Array, Mask
from wilks.fitting.nonlinear.checks import explain_concurvity_errors
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.reml import RestrictedLikelihood
from wilks.fitting.smooths.neighbours import NeighbourSample
from wilks.fitting.smooths.shape_constraints import release_shapes
from wilks.problem import Point
from wilks.smoothing.variation import MAX_COUNTED_ROWS
from wilks.terms.term import Expandable, Term

UNDERSMOOTHING_FACTOR = 30
"""Inference divides each smooth's λ by this; 100 lost coverage in simulations."""

VARIANCE_INFLATION_THRESHOLD = 1.1
"""A column's independent values are counted if its λ multiplies its variance by this."""

MAX_VARIANCE_INFLATION = 1e5
"""A smooth can span a column entirely. This limit keeps the information nonsingular."""


def undersmooth_problem[P: PenalizedProblem](problem: P, point: Point) -> tuple[P, Point]:
    problem, point = release_shapes(problem, point)
    penalty = problem.design.predictor.penalty
    free = penalty.undersmooth & penalty.is_free
    # Under separation Firth's penalty would shrink every direction that a smaller λ frees.
    if not free.any() or problem.firth or problem.is_exact(point):
        return problem, point
    divisors = np.where(free, UNDERSMOOTHING_FACTOR, 1)
    reduced = find_min_smoothing_parameters(problem, point) / divisors
    problem, start = problem.with_smoothing_parameters(reduced, point)
    return problem, solve_undersmoothed(problem, start)


def solve_undersmoothed(problem: PenalizedProblem, start: Point) -> Point:
    with explain_concurvity_errors(problem.design):
        return problem.solve_approximately(start, 0.02, np.inf)


def find_min_smoothing_parameters(problem: PenalizedProblem, point: Point) -> Array:
    """For each smooth, the smallest λ that REML gives for the response or a target's column."""
    predictor, parameters = problem.design.predictor, problem.smoothing_parameters
    free = predictor.penalty.undersmooth & predictor.penalty.is_free
    # Penalized coefficients that are targets would stay at zero under any fraction of λ = ∞.
    is_shrunk = free & np.array([t.has_penalized_parameters for t in predictor.penalty_terms], bool)
    if is_shrunk.any():
        initial = problem.compute_initial_smoothing_parameters(point)
        parameters = np.where(is_shrunk, np.minimum(parameters, initial), parameters)
    gradients = compute_column_gradients(problem, point)[:, : predictor.layout.size]
    if not len(gradients):
        return parameters
    rows = problem.nobs + sum(term.size for term in predictor.random_terms)
    restricted = RestrictedLikelihood(point, predictor.smooth_penalty, rows)
    terms = predictor.penalty_terms
    counts = np.where([find_confounded_columns(problem, term) for term in terms], np.inf, 0)
    minimum = restricted.minimize_for_columns(parameters, free, gradients, counts)
    if not (reduced := np.flatnonzero(minimum < parameters)).size:
        return minimum
    variances = restricted.compute_variances(parameters, gradients)
    inflations = restricted.compute_variances(minimum, gradients) / variances
    if inflations.max() <= VARIANCE_INFLATION_THRESHOLD:
        return minimum
    neighbours = NeighbourSample(problem, point, MAX_COUNTED_ROWS)
    for j, i in product(reduced, np.flatnonzero(inflations > VARIANCE_INFLATION_THRESHOLD)):
        if counts[j, i] and isinstance(term := terms[j], Expandable):
            counts[j, i] = max(0, neighbours.measure_variation(term, int(i)).independent_count - 2)
    minimum = restricted.minimize_for_columns(parameters, free, gradients, counts)
    max_variances = MAX_VARIANCE_INFLATION * variances
    while (restricted.compute_variances(minimum, gradients) > max_variances).any():
        minimum = np.minimum(10 * minimum, parameters)
    return minimum


def compute_column_gradients(problem: PenalizedProblem, point: Point) -> Array:
    """The gradients of the reported parameters that smoothing could bias."""
    predictor = problem.design.predictor
    gradients = [
        column.weights
        @ np.array([predictor.evaluate_standardized(n, point.coef)[1] for n in column.names])
        for column in predictor.protected_columns
    ]
    return np.reshape(gradients, (len(gradients), len(point.coef)))


def find_confounded_columns(problem: PenalizedProblem, term: Term) -> Mask:
    """Which of those parameters ``term`` must adjust for.

    A level's smooth is excused from that level's column, which it could fit by extrapolation.
    """
    columns = problem.design.predictor.protected_columns
    return np.array([term.centring_dependents.isdisjoint(column.names) for column in columns], bool)
