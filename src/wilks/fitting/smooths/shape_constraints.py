"""The maximizer under the terms' shape constraints.

Smoothing parameters and default intervals come from the unconstrained fit. Its sampling
distribution is regular even where the true curve is flat, and the constrained fit's is not.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc
lazy from scipy.optimize import nnls

from wilks.arrays import Array, Mask
from wilks.errors import ConvergenceError, UnsupportedError, format_names
from wilks.fitting.problem import PenalizedProblem, RegressionSolution
from wilks.problem import Point
from wilks.terms.smooth import Smooth

ACTIVE_PENALTY_FACTOR = 1e6
"""An active constraint is a penalty of this many times the information in its direction."""

MAX_ITERATIONS, MAX_HALVINGS = 100, 20
TOLERANCE = 1e-10
"""Of the squared step in the metric of the information, relative to the deviance."""

CONTRADICTION_LEVEL = 1e-3
"""The p-value of the constraints below which the fit gets a notice."""


def impose_shapes[P: PenalizedProblem](fitted: RegressionSolution[P]) -> RegressionSolution[P]:
    """Return the constrained maximizer, by sequential quadratic programming."""
    free, free_point, notices = fitted
    slices, core_size = free.design.predictor.coef_slices, len(free_point.penalty)
    by_term = {t: t.build_inequalities() for t in slices if isinstance(t, Smooth) and t.shape_signs}
    if not by_term:
        return fitted
    labels = format_names([term.label for term in by_term])
    if free.kinked or not free.has_criterion:
        raise UnsupportedError(
            f"The shape constraint of {labels} is not available in quantile or instrumental-"
            "variable fits. Remove it."
        )
    normals = np.vstack([
        np.pad(each, ((0, 0), (slices[term].start, core_size - slices[term].stop)))
        for term, each in by_term.items()
    ])  # fmt: skip
    is_active, coef = _solve_quadratic_program(free_point, normals)
    if not is_active.any():
        return fitted
    point = free.evaluate(coef)
    for _ in range(MAX_ITERATIONS):
        is_active, coef = _solve_quadratic_program(point, normals)
        step = coef - point.coef
        if step @ point.information.dot(step) < TOLERANCE * point.scale:
            break
        # The feasible set is convex, so every shorter step stays in it.
        trials = (free.evaluate(point.coef + step / 2**j) for j in range(MAX_HALVINGS))
        if (better := next((trial for trial in trials if trial.value > point.value), None)) is None:
            break
        point = better
    else:
        raise ConvergenceError(f"The shape constraint of {labels} did not converge. Reduce k.")
    problem = replace(free, shape_penalty=_build_active_penalty(point, normals[is_active]))
    point = problem.evaluate(coef)
    statistic = 2 * (free_point.value - point.value) / free.estimate_dispersion(free_point)
    # The statistic is a mixture of χ² laws, which that of the flexible part of the fit bounds.
    if chdtrc(max(1.0, free_point.edf - point.edf), statistic) < CONTRADICTION_LEVEL:
        notices += (
            f"The data contradict the shape of {labels} (likelihood ratio {statistic:.3g}). "
            "Compare the fit without the constraint.",
        )
    return RegressionSolution(problem, point, notices)


def release_shapes[P: PenalizedProblem](problem: P, point: Point) -> tuple[P, Point]:
    """Return the unconstrained problem and its maximizer."""
    if problem.shape_penalty is None:
        return problem, point
    problem, point = problem.with_smoothing_parameters(problem.smoothing_parameters, point)
    return problem, problem.solve(point)


def _solve_quadratic_program(point: Point, normals: Array) -> tuple[Mask, Array]:
    """Maximize the expansion at ``point`` under normals·v ≥ 0. Also return the active ones."""
    core_size, inverse = normals.shape[1], point.inverse
    unconstrained = point.coef + inverse.solve(point.score)
    support = np.flatnonzero(normals.any(axis=0))
    root = np.linalg.cholesky(inverse.get_inverse_block()[np.ix_(support, support)])
    whitened = normals[:, support] @ root
    lengths = np.linalg.norm(whitened, axis=1)
    target = -np.linalg.solve(root, unconstrained[support])
    multipliers = nnls(whitened.T / lengths, target, maxiter=30 * len(normals))[0] / lengths
    force = np.pad(multipliers @ normals, (0, len(point.coef) - core_size))
    return multipliers > 0, unconstrained + inverse.solve(force)


def _build_active_penalty(point: Point, normals: Array) -> Array:
    covariance = normals @ point.inverse.get_inverse_block() @ normals.T
    scales = covariance.diagonal() ** -0.5
    normals, correlation = normals * scales[:, None], covariance * np.outer(scales, scales)
    return ACTIVE_PENALTY_FACTOR * normals.T @ np.linalg.pinv(correlation, hermitian=True) @ normals
