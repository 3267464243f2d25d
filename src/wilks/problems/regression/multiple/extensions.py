"""Fitted problems with further terms: a shape's predictor, and non-proportional odds."""

import copy
from collections.abc import Mapping

import numpy as np

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.losses.categorical import Ordinal
from wilks.losses.counts import NegativeBinomialLocationShape
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.model import Model, TermHypothesis
from wilks.objectives.multiple import MultiPredictorObjective
from wilks.parallel.partitioned_array import map_rows
from wilks.problem import Point
from wilks.problems.regression.multiple.problem import MultiPredictorProblem
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.linear import DenseLinearTerm, SparseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor
from wilks.terms.term import Inputs, Term


def build_shape_model(model: Model) -> Model:
    """Return a negative binomial fit with the log of its shape as one more coefficient."""
    problem = model.problem
    assert isinstance(problem, RegressionProblem) and isinstance(problem.family, NegativeBinomial)
    predictor, shape = problem.design.predictor, problem.family.shape
    if shape is None or np.isinf(shape):
        raise UnsupportedError("The shape is infinite, so it has no interval. See the notices.")
    # Only a mixed model's problem is quadratic in this family.
    if predictor.random_terms or problem.quadratic or not predictor.linear:
        raise UnsupportedError(
            "The shape has no interval beside re(), nl() or index(). See the summary."
        )
    term = DenseLinearTerm([], intercept=True)
    term.assign_predictor(1, "shape")
    added: dict[Term, Inputs] = {term: (map_rows(_build_ones, problem.sample.y, leading=(1,)),)}
    family = NegativeBinomialLocationShape()
    joint, coef = _add_terms(problem, model.point, family, added, np.log(shape))
    return Model(problem=joint, point=joint.solve(joint.evaluate(coef)), title=model.title)


def _build_ones(y: Array) -> Array:
    return np.ones((1, len(y)))


def build_proportional_odds_hypothesis(model: Model) -> TermHypothesis:
    """Return that the linear terms have one slope at all thresholds, with the fit under it."""
    problem = model.problem
    if not (isinstance(problem, MultiPredictorProblem) and isinstance(problem.family, Ordinal)):
        raise UnsupportedError("Only family='ordinal' has a test of proportional odds.")
    added: dict[Term, Inputs] = {}
    for index, name in enumerate(problem.family.extra_predictors, 1):
        for term, inputs in problem.design.inputs.items():
            if isinstance(term, DenseLinearTerm) and term.specs:
                inputs = (inputs[0][int(term.intercept) :],)
                term = DenseLinearTerm(term.specs, intercept=False)
            elif isinstance(term, SparseLinearTerm) and term.reported:
                term = copy.copy(term)
            else:
                continue
            term.assign_predictor(index, name)
            added[term] = inputs
    if not added:
        raise UnsupportedError(
            "The test of proportional odds needs three or more levels and a linear term."
        )
    extended, coef = _add_terms(problem, model.point, problem.family, added, 0.0)
    slices = [extended.design.predictor.coef_slices[term] for term in added]
    normals = np.vstack([np.eye(s.stop - s.start, len(coef), s.start) for s in slices])
    return TermHypothesis(extended, extended.evaluate(coef), normals, False)


def _add_terms(
    problem: RegressionProblem,
    point: Point,
    family: MultiPredictorFamily,
    added: Mapping[Term, Inputs],
    initial_value: float,
) -> tuple[MultiPredictorProblem, Array]:
    """Return the problem with more unpenalized terms, and the coefficients to start from."""
    design, old = problem.design, problem.design.predictor
    terms, max_count = [*old.terms, *added], family.max_local_predictors
    predictor = Predictor(terms, old.offsets, old.order, old.contrasts, max_count)
    coef = np.full(predictor.size, initial_value)
    for term, coef_slice in old.coef_slices.items():
        coef[predictor.coef_slices[term]] = point.coef[coef_slice]
    design = ModelMatrix(predictor, design.inputs | dict(added), design.offset, design.size)
    arguments = design, problem.sample, MultiPredictorObjective(family)
    return MultiPredictorProblem(*arguments, problem.smoothing_parameters, problem.firth), coef
