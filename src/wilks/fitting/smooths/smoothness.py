"""Smoothing parameters, by Laplace's approximation to the restricted likelihood."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import TINY, Array
from wilks.fitting.outer_loop import ParameterUpdate, run_outer_loop
from wilks.fitting.problem import LARGE_SAMPLE_SIZE, MAX_CANCELLATION, PenalizedProblem
from wilks.fitting.random.priors import with_precision
from wilks.fitting.reml import RestrictedLikelihood
from wilks.fitting.sample import Sample
from wilks.losses.family import Family
from wilks.parallel.partitions import sum_over_rows
from wilks.problem import Point

EDF_TOLERANCE, MAX_LOG_DECREASE = 2e-2, 3
"""The change in edf below which λ has converged, and the largest decrease of log λ in a step."""

LARGE_EDF_TOLERANCE, LARGE_MAX_LOG_DECREASE = 0.5, 8
"""The same on large data, where each update is at most a twentieth of the previous one and the
quadratic expansion holds over a wider range."""

FINAL_ERROR = 2e-3
"""The error, in standard errors, allowed in the coefficients at the chosen λ."""

type IterateCheck = Callable[[PenalizedProblem, Point], None]


def choose_smoothing_parameters[P: PenalizedProblem](
    problem: P, point: Point, check: IterateCheck | None = None, is_curvature_current: bool = True
) -> tuple[P, Point]:
    """Return the maximizer at REML's choice of λ. ``check`` sees each iterate, and may raise."""
    if not problem.design.predictor.penalty.is_free.any():
        return problem, problem.solve(point, is_curvature_current=is_curvature_current)
    problem, point = run_outer_loop(problem, point, [SmoothingUpdate(problem, point, check)])
    return problem, point if problem.quadratic else problem.solve_approximately(point, FINAL_ERROR)


class SmoothingUpdate[P: PenalizedProblem](ParameterUpdate[P]):
    """Newton steps for the coefficients, then REML on their quadratic expansion."""

    def __init__(self, problem: P, start: Point, check: IterateCheck | None) -> None:
        self.penalty, self.check, self.is_first = problem.design.predictor.penalty, check, True
        count = self.penalty.parameter_count
        self.damping, self.step = np.ones(count), np.zeros(count)
        is_large = min(start.scale, problem.nobs) > LARGE_SAMPLE_SIZE
        self.tolerance = LARGE_EDF_TOLERANCE if is_large else EDF_TOLERANCE
        self.max_decrease = LARGE_MAX_LOG_DECREASE if is_large else MAX_LOG_DECREASE

    def apply(self, problem: P, point: Point) -> tuple[P, Point, bool]:
        is_first, self.is_first = self.is_first, False
        if not is_first or not _is_near_maximum(problem, point):
            point = problem.solve(point, approximate=True)
        if self.check is not None:
            self.check(problem, point)
        previous, old = point, problem.smoothing_parameters
        self._update_step(problem, point, is_first)
        new = old * np.exp(self.step)
        problem, point = problem.with_smoothing_parameters(new, point)
        if problem.quadratic:
            # One update is exact, unless cancellation left the expansion's deviance no digits.
            point = problem.solve(point)
            is_accurate = point.criterion < MAX_CANCELLATION * previous.criterion
            return problem, point, is_accurate or problem.is_exact(point)
        if is_first:
            return problem, point, False
        removed = self.penalty.compute_removed_edf
        change = removed(new, point.inverse) - removed(old, previous.inverse)
        return problem, point, bool(np.abs(change).max() < self.tolerance)

    def explain_failure(self) -> str:
        return "The smoothing parameters did not converge. Fix them with sp=, or use a smaller k."

    def _update_step(self, problem: P, point: Point, is_first: bool) -> None:
        old, free, is_exact = problem.smoothing_parameters, self.penalty.is_free, problem.quadratic
        restricted = _build_restricted_likelihood(problem, point, is_first)
        if is_first:
            proposal = restricted.search_globally(old, free, approximate=not is_exact)
        else:
            proposal = restricted.minimize(old, free)
        step = np.log(proposal / old)
        # Sparse binary data can make the updates cycle.
        self.damping[(step * self.step < 0) & (np.abs(step) > 0.5 * np.abs(self.step))] /= 2
        self.step = step if is_exact else self.damping * np.maximum(step, -self.max_decrease)


def _is_near_maximum(problem: PenalizedProblem, point: Point) -> bool:
    score = point.score
    return not problem.quadratic and float(score @ point.inverse.solve(score)) < 1e-2 * point.scale


def _sum_reml_counts(sample: Sample, family: Family, dispersion: float) -> float:
    weight = np.ones(1) if sample.weight is None else sample.weight
    row_counts = np.broadcast_to(family.compute_reml_counts(dispersion, weight), sample.y.shape)
    return float(row_counts.sum() if sample.count is None else row_counts @ sample.count)


def _build_restricted_likelihood(
    problem: PenalizedProblem, point: Point, is_first: bool
) -> RestrictedLikelihood:
    family, predictor, rows = problem.family, problem.design.predictor, problem.nobs
    for _ in range(0 if family.quadratic or family.known_dispersion else 3):
        dispersion = max(point.scale / max(1.0, rows - point.edf), TINY)
        rows = sum_over_rows(_sum_reml_counts, problem.sample, family, dispersion)
    gradient: Array | None = None
    has_weight_slope = predictor.linear and not family.quadratic and not problem.firth
    # On large data the change of the weights moves the edf by 0.01 or less.
    if has_weight_slope and not is_first and min(point.scale, problem.nobs) < LARGE_SAMPLE_SIZE:
        gradient = problem.compute_log_det_gradient(point)
    point = with_precision(point, None)
    return RestrictedLikelihood(point, predictor.penalty, rows, family.known_dispersion, gradient)
