"""A starting point for the solver, on a model matrix that is checked to be identified."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wilks.errors import WilksError
from wilks.fitting import identification
from wilks.fitting.nonlinear.search import find_best_fit
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.sample import Sample
from wilks.fitting.separation import check_separation
from wilks.linalg.matrices import InformationMatrix
from wilks.objectives.multiple import MultiPredictorObjective
from wilks.objectives.objective import LEAST_SQUARES
from wilks.objectives.partial import PartialLikelihood
from wilks.problem import Point
from wilks.terms.nonlinear.term import NonlinearTerm
from wilks.terms.term import Expandable

PILOT_ROWS, PILOT_THINNING_FACTOR, MAX_PILOT_ROWS = 60_000, 16, 400_000
"""The row count from which a subsample gives the start, its thinning, and its largest size."""

PILOT_ROWS_PER_FUNCTION = 40
"""With fewer, a pilot's smooth is so variable that Newton's path from it depends on rounding."""

SEARCH_ROWS, SEARCH_ROWS_PER_COEFFICIENT = 2000, 30
"""The size of the subsample on which the starts of a nonlinear fit are compared."""


class StartingPoint(NamedTuple):
    problem: PenalizedProblem
    point: Point
    gram: InformationMatrix  # the cross-products under weights that do not depend on the fit
    is_curvature_current: bool = True  # False if the point's curvature is a subsample's


def find_start(problem: PenalizedProblem) -> StartingPoint:
    design, predictor = problem.design, problem.design.predictor
    identification.check_size(design)
    identification.check_groups(design, problem.sample, problem.family)
    if any(isinstance(term, NonlinearTerm) for term in predictor.terms):
        return _find_nonlinear_start(problem)
    can_use_pilot = not (problem.family.quadratic or predictor.has_absorbed_factor)
    if design.size >= PILOT_ROWS and can_use_pilot:
        # A subsample can miss a rare level or be separated; all rows are then used.
        with suppress(WilksError):
            if start := _start_from_subsample(problem):
                return start
    working, point = _evaluate_working_problem(problem)
    if not identification.is_well_conditioned(predictor, point.curvature):
        design = identification.orthogonalize_columns(design, working.sample.total_weight)
        problem = problem.with_design(design)
        working, point = _evaluate_working_problem(problem)
        if names := identification.find_aliased(design.predictor, point.curvature):
            raise identification.explain_aliasing(design.predictor, names)
    return _build_start(problem, working, point)


def build_working_problem(problem: PenalizedProblem) -> PenalizedProblem:
    """Least squares on the family's initial predictor, or else the problem itself."""
    if problem.family.quadratic or isinstance(problem.objective, PartialLikelihood):
        return problem
    if isinstance(problem.objective, MultiPredictorObjective):
        return replace(problem, objective=problem.objective.build_start(problem.sample.y))
    sample, (y, weight) = problem.sample, problem.family.start(problem.sample.y)
    sample = Sample(y, weight, sample.weight, sample.count)
    return replace(problem, sample=sample, objective=LEAST_SQUARES)


def _evaluate_working_problem(problem: PenalizedProblem) -> tuple[PenalizedProblem, Point]:
    """The working problem at the user's start and the initial smoothing parameters."""
    working, predictor = build_working_problem(problem), problem.design.predictor
    point, penalty = working.evaluate(predictor.initial), predictor.penalty
    if not penalty.parameter_count:
        return working, point
    # An nl() term may be undefined at its start, which does not affect the penalized columns.
    diagonal = np.nan_to_num(point.curvature.get_diagonal(), posinf=0)
    initial = penalty.compute_initial_parameters(diagonal)
    initial = np.where(penalty.is_free, initial, penalty.fixed_values)
    return working.with_smoothing_parameters(initial, point)


def _build_start(
    problem: PenalizedProblem, working: PenalizedProblem, point: Point
) -> StartingPoint:
    if working.objective is problem.objective:
        return StartingPoint(working, point, point.curvature)
    problem = replace(problem, smoothing_parameters=working.smoothing_parameters)
    coef = point.inverse.solve_approximately(point.score, point.scale)
    return StartingPoint(problem, problem.evaluate(coef), point.curvature)


def _start_from_subsample(problem: PenalizedProblem) -> StartingPoint | None:
    row_count, predictor = problem.design.size, problem.design.predictor
    factor = max(PILOT_THINNING_FACTOR, row_count // MAX_PILOT_ROWS)
    sizes = (term.size for term in predictor.terms if isinstance(term, Expandable))
    if row_count < factor * PILOT_ROWS_PER_FUNCTION * max(sizes, default=0):
        return None
    thinned = problem.thin_rows(factor)
    working, point = _evaluate_working_problem(thinned)
    if not identification.is_well_conditioned(predictor, point.curvature):
        return None
    pilot, point, gram, _ = _build_start(thinned, working, point)
    point = pilot.solve(point, approximate=True)
    check_separation(pilot, point, gram)
    problem = replace(problem, smoothing_parameters=pilot.smoothing_parameters)
    coef = point.coef + point.inverse.solve(point.score)
    is_current = not problem.is_curvature_costly or predictor.penalty.parameter_count > 0
    first = problem.evaluate(coef, None if is_current else point)
    is_close = first.value > point.value - point.scale / 2
    return StartingPoint(problem, first, gram, is_current) if is_close else None


def _find_nonlinear_start(problem: PenalizedProblem) -> StartingPoint:
    """The maximum at the initial smoothing parameters, by a multistart search."""
    (working, point), design = _evaluate_working_problem(problem), problem.design
    if not identification.is_well_conditioned(design.predictor, point.curvature):
        design = identification.orthogonalize_columns(design, working.sample.total_weight)
        working = replace(working, design=design)
    problem = replace(problem, design=design, smoothing_parameters=working.smoothing_parameters)
    factor = design.size // max(SEARCH_ROWS, SEARCH_ROWS_PER_COEFFICIENT * design.predictor.size)
    pilot = problem.thin_rows(factor) if factor > 1 else None
    if problem.family.quadratic:
        point = find_best_fit(problem, design, pilot=pilot)
        return StartingPoint(problem, point, point.curvature)
    least_squares = working.thin_rows(factor) if factor > 1 else working
    point = find_best_fit(problem, design, pilot=pilot, least_squares=least_squares)
    return StartingPoint(problem, point, working.evaluate(point.coef).curvature)
