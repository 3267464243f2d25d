"""Sampling weights beside random effects.

A weight says how much of the population a row stands for, and not how much it tells of its level's
effect. So each level has a weight of its own, which multiplies its whole integrated likelihood,
and within it the rows count for their effective number, (Σw)²/Σw².
"""

from dataclasses import replace

import numpy as np

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.fitting.problem import PenalizedProblem
from wilks.problem import Point
from wilks.terms.term import Term

MAX_BETWEEN_SCORE, MAX_WITHIN_SCORE = 2.5, 3
"""The z-scores from which weights depend on the response, between groups and within them."""


def apply_level_weights[P: PenalizedProblem](problem: P) -> P:
    """The problem in which each group of the finest random effect has its rows' mean weight."""
    if not is_weighted(problem):
        return problem
    assert problem.sample.sampling is not None
    terms, finest = problem.design.predictor.random_terms, _find_finest_term(problem)
    # Over Σw²/Σw, a level's weights add up to their effective number.
    factors = _compute_moment(problem, finest, 0) / _compute_moment(problem, finest, 1)
    sampling = problem.sample.sampling * factors[problem.design.inputs[finest][0]]
    problem = replace(problem, sample=problem.sample.with_sampling(sampling))
    level_weights = np.concatenate([_compute_moment(problem, term, 1) for term in terms])
    return replace(problem, level_weights=level_weights)


def is_weighted(problem: PenalizedProblem) -> bool:
    """Whether there are random effects, and sampling weights that differ."""
    sampling = None if problem.precision is None else problem.sample.sampling
    return sampling is not None and bool(np.ptp(sampling) > 1e-12)


def compute_excess_skewness(problem: PenalizedProblem, term: Term) -> Array | float:
    """The fraction by which each level's score is more skewed than that of its effective rows."""
    if problem.level_weights is None:
        return 0.0
    return _compute_moment(problem, term, 2) / _compute_moment(problem, term, 1) - 1


def check_group_weights(problem: PenalizedProblem, point: Point) -> None:
    """Refuse groups' mean weights that may only reflect how the rows were sampled.

    Where rows are sampled by their response, a group's mean weight follows its effect though every
    group had the same chance. ``point`` is the solution under `apply_level_weights`.
    """
    design, sample, term = problem.design, problem.sample, _find_finest_term(problem)
    codes, coef_slice = design.inputs[term][0], design.predictor.get_coef_slice(term)
    unweighted = replace(problem, sample=replace(sample, prior=sample.precision))
    count = np.ones(design.size) if sample.count is None else sample.count
    weights, effects = sample.sampling, point.coef[coef_slice]
    assert weights is not None
    sizes, totals = np.bincount(codes, count), np.bincount(codes, count * weights)

    def compute_scores(eta: Array) -> tuple[Array, Array]:
        loss = problem.family.derivatives(sample.y, eta, observed=False)
        return loss.with_weights(unweighted.sample.weight)[1:3]

    # Between groups, each row is paired with the others' weights, which its error cannot affect.
    score, information = compute_scores(design.predict(point.coef) - effects[codes])
    score = score - information * (count @ (weights * score)) / (count @ (weights * information))
    others = (totals[codes] - weights - (sizes[codes] - 1)) / sizes[codes] ** 2
    between = np.bincount(codes, count * weights * score * others)
    is_between = abs(between.sum()) > MAX_BETWEEN_SCORE * np.linalg.norm(between)
    if problem.family.quadratic and not is_between:
        return
    coef = unweighted.solve(unweighted.evaluate(point.coef)).coef
    score, information = compute_scores(design.predict(coef))
    within = (weights * (sizes / totals)[codes] - 1) * score
    within *= np.sign(count @ within)
    # The slope of log weight on the predictor. Between groups it shifts the effects' mean.
    slope = (count @ within) * (count @ information) / (count @ score**2) / sample.nobs
    is_material = is_between and slope * np.linalg.norm(effects) > 0.5
    # Under a nonlinear link it also biases the slopes, by about slope/size in groups of that size.
    is_material |= not problem.family.quadratic and slope * term.size / np.sqrt(sample.nobs) > 1
    if is_material and count @ within > MAX_WITHIN_SCORE * np.sqrt(count @ within**2):
        raise UnsupportedError(
            f"The sampling weights follow the response within the groups of {term.label}, which "
            "biases a mixed model, and hides how likely each group was to be "
            "sampled. Leave the term out and give its factor as `cluster`, or, for "
            "what varies within large groups, make it a fixed factor with C()."
        )


def _find_finest_term(problem: PenalizedProblem) -> Term:
    return max(problem.design.predictor.random_terms, key=lambda term: term.size)


def _compute_moment(problem: PenalizedProblem, term: Term, power: int) -> Array:
    """Each level's Σw^(power + 1)/Σw^power, in which trials and repeats count as rows."""
    sampling, total = problem.sample.sampling, problem.sample.total_weight
    assert sampling is not None and total is not None
    codes, row_weights = problem.design.inputs[term][0], total * sampling ** (power - 1)
    totals = np.bincount(codes, row_weights, term.size)
    return np.bincount(codes, row_weights * sampling, term.size) / totals
