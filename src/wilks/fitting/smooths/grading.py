"""How the penalty of a skewed variable's smooth varies along it.

The data seldom identify one grade of a `GradedSpline`, and bands under the wrong one undercover at
one end. So the smooth is refitted under the posterior mean of the grades' prior variances.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from wilks.arrays import Array
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.smooths.basis_check import with_weak_penalty
from wilks.problem import Point
from wilks.terms.bases.graded import GradedSpline
from wilks.terms.smooth import Smooth
from wilks.terms.term import Inputs, Term

LOG_VARIANCES = np.arange(-5, 60, 0.25)
"""The grid of log prior variances, relative to the smallest that the data can detect."""

UNIFORM_PRIOR_ODDS = 8.0
"""The prior odds of the uniform penalty against each other grade. It differs from them mostly in
the tail, whose few rows give little evidence for it."""


def regrade_smooths(problem: PenalizedProblem, point: Point) -> dict[Term, tuple[Term, Inputs]]:
    """Each smooth in a graded basis, under the mixture of grades that a first fit suggests."""
    design, predictor = problem.design, problem.design.predictor
    smooths = (term for term in predictor.terms if isinstance(term, Smooth))
    graded = {term: term.basis for term in smooths if isinstance(term.basis, GradedSpline)}
    if not graded or problem.firth or problem.is_exact(point):
        return {}
    weak = with_weak_penalty(problem, point)
    coef, covariance = point.coef + weak.inverse.solve(weak.score), weak.inverse.get_inverse_block()
    residual_df = max(1.0, problem.nobs - point.edf)
    dispersion = 1.0 if problem.family.known_dispersion else point.scale / residual_df
    changes: dict[Term, tuple[Term, Inputs]] = {}
    for term, basis in graded.items():
        curvatures, whitened = basis.compute_curvature_weights(), []
        for component in term.get_component_slices().values():
            stop = predictor.coef_slices[term].start + component.stop
            part = slice(stop - len(curvatures), stop)
            factor = np.linalg.cholesky(dispersion * covariance[part, part])
            whitened.append(solve_triangular(factor, np.c_[coef[part], curvatures], lower=True))
        logs = np.array([_compute_log_weight(np.array(whitened), grade) for grade in basis.grades])
        logs[-1] += np.log(UNIFORM_PRIOR_ODDS)
        changes[term] = term.with_grade_weights(np.exp(logs - logs.max())), design.inputs[term]
    return changes


def _compute_log_weight(whitened: Array, grade: Array) -> float:
    """log ∫τ·L(τ) d log τ, for the restricted likelihood L of the prior variance τ·grade.

    For each curve, ``whitened`` holds its estimate and then its penalized basis, both whitened.
    """
    axes, singular, _ = np.linalg.svd(whitened[:, :, 1:] * np.sqrt(grade))
    estimates = np.einsum("ci,cij->cj", whitened[:, :, 0], axes).ravel()
    logs = LOG_VARIANCES - 2 * np.log(singular.max())
    variances = 1 + np.outer(np.exp(logs), singular**2)
    return float(logsumexp(logs - (np.log(variances) + estimates**2 / variances).sum(axis=1) / 2))
