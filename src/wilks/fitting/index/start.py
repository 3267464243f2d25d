"""A starting point for a model with index terms: their directions, then everything else."""

from dataclasses import replace

import numpy as np

from wilks.arrays import Array
from wilks.errors import IdentificationError
from wilks.fitting import identification
from wilks.fitting.index.search import find_direction
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.smooths.smoothness import choose_smoothing_parameters
from wilks.fitting.start import StartingPoint, build_working_problem, find_start
from wilks.problem import Point
from wilks.terms.index import SingleIndex
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor
from wilks.terms.term import Inputs, Term


def list_index_terms(design: ModelMatrix) -> list[SingleIndex]:
    return [term for term in design.predictor.terms if isinstance(term, SingleIndex)]


def find_index_start(problem: PenalizedProblem) -> StartingPoint:
    """Fit the model with each direction fixed at its chart's origin, then free the directions."""
    identification.check_size(design := problem.design)
    if any(term.chart_origin is None for term in list_index_terms(design)):
        design = _initialize_directions(build_working_problem(problem))
    fixed: dict[Term, tuple[Term, Inputs]] = {
        term: term.fix_direction(design.inputs[term]) for term in list_index_terms(design)
    }
    start = find_start(problem.with_design(design.replace_terms(fixed)))
    problem, point = _fit_approximately(start)
    indices: list[int] = []
    free: dict[Term, tuple[Term, Inputs]] = {}
    for term in list_index_terms(design):
        link, inputs = fixed[term][0], design.inputs[term]
        coef_slice = problem.design.predictor.coef_slices[link]
        free[link] = term.recentre(inputs, problem.sample.count, point.coef[coef_slice]), inputs
        indices += [coef_slice.start] * term.dense
    problem = replace(problem, design=problem.design.replace_terms(free))
    point = problem.evaluate(np.insert(point.coef, indices, 0))
    return StartingPoint(problem, point, start.gram.insert_zeros(indices))


def _fit_approximately(start: StartingPoint) -> tuple[PenalizedProblem, Point]:
    """REML for least squares. Other fits keep their start, since they could be separated."""
    problem, point = start[:2]
    return choose_smoothing_parameters(problem, point) if problem.quadratic else (problem, point)


def _initialize_directions(working: PenalizedProblem) -> ModelMatrix:
    """Search for each direction in the partial residuals of the working problem."""
    design, sample, predictor = working.design, working.sample, working.design.predictor
    weight = np.broadcast_to(1.0 if (total := sample.total_weight) is None else total, design.size)
    terms = list_index_terms(design)
    has_intercept = len(predictor.terms) == 2 and "Intercept" in predictor.names
    is_only_term = has_intercept and len(predictor.parameters) == len(terms[0].names) + 1
    # Terms fitted without an index absorb part of it, which a second sweep corrects.
    for index in [*range(len(terms))] * (1 if is_only_term else 2):
        term = list_index_terms(design)[index]
        inputs, response = design.inputs[term], sample.y
        if not is_only_term or design.offset is not None:
            response = _compute_partial_residuals(term, design, working)
        direction = find_direction(inputs[0], response, weight, term.chart_origin)
        del response
        oriented = term.with_direction(direction, inputs, sample.count)
        if oriented.distinct_count <= min(oriented.initial_size, design.size / 2):
            raise IdentificationError(
                f"The variables of {term.label} take only {oriented.distinct_count} combinations "
                "of values, which its link can fit along almost any direction. Add a variable "
                "with more values, or enter them as factors."
            )
        design = design.replace_terms({term: (oriented, inputs)})
    return design


def _compute_partial_residuals(
    index: SingleIndex, design: ModelMatrix, working: PenalizedProblem
) -> Array:
    """The response minus the other terms, fitted beside every index that has a direction."""
    y = working.sample.y
    fixed = {
        term: term.fix_direction(inputs) if isinstance(term, SingleIndex) else (term, inputs)
        for term, inputs in design.inputs.items()
        if not isinstance(term, SingleIndex) or term.chart_origin is not None
    }
    if not fixed:
        return y if design.offset is None else y - design.offset
    inputs = dict(fixed.values())
    others = ModelMatrix(Predictor(list(inputs), ()), inputs, design.offset, design.size)
    problem, point = _fit_approximately(find_start(working.with_design(others)))
    coef = point.coef.copy()
    if index in fixed:
        coef[problem.design.predictor.coef_slices[fixed[index][0]]] = 0
    return y - problem.design.predict(coef)
