"""The estimator that a table reports: its estimates, and their covariance."""

from dataclasses import dataclass, replace

import numpy as np

from wilks.arrays import Array
from wilks.inference.analysis import Analysis, InferenceMethod
from wilks.inference.interval import Interval, Limits
from wilks.inference.transformed import TransformedInterval
from wilks.problem import EstimatingEquations, NonsmoothProblem, Problem, Target

CALIBRATED = InferenceMethod("calibrated")

MAX_IGNORED_CORRECTION = 0.25
"""In standard errors. Such a bias adds 3% to the root mean squared error, which is not worth an
estimate that no other tool reproduces."""


def select_estimate(corrected: float, maximizer: float, std_error: float) -> float:
    """Return ``corrected`` if it is materially far from ``maximizer``, and otherwise that."""
    is_material = abs(corrected - maximizer) > MAX_IGNORED_CORRECTION * std_error
    return corrected if is_material else maximizer


@dataclass(frozen=True, kw_only=True)
class _RecentredInterval(Interval):
    """``source`` with its centre moved to ``estimate``, by a map that is the identity further out.

    So the estimate has a p-value of 1 and lies within the limits at every level, and no limit at a
    level of 40% or more moves.
    """

    source: Interval

    def search_limits(self, alpha: float) -> Limits:
        centres = self.source.estimate, self.estimate
        low, high = (self._map_value(end, *centres) for end in self.source.compute_limits(alpha))
        return min(low, self.estimate), max(high, self.estimate)

    def compute_root(self, null: float) -> float:
        return self.source.compute_root(self._map_value(null, self.estimate, self.source.estimate))

    def compute_p_value(self, null: float | None = None) -> float:
        value = self.null if null is None else null
        mapped = self._map_value(value, self.estimate, self.source.estimate)
        return self.source.compute_p_value(null if mapped == value else mapped)

    def _map_value(self, value: float, old_centre: float, new_centre: float) -> float:
        radius = 2 * MAX_IGNORED_CORRECTION * self.std_error
        low = max(self.source.estimate - radius, self.target.bounds[0])
        high = min(self.source.estimate + radius, self.target.bounds[1])
        if not low < value < high:
            return value
        return float(np.interp(value, [low, old_centre, high], [low, new_centre, high]))


def centre_interval(interval: Interval, coef: Array) -> Interval:
    """Return ``interval`` about the estimate that is reported. ``coef`` is the maximizer."""
    target, std_error = interval.target, interval.std_error
    if isinstance(interval, TransformedInterval):
        # The parameter decides, so that the estimate of exp(b) is exp of the estimate of b.
        if (inner := centre_interval(interval.inner, coef)) is not interval.inner:
            interval = TransformedInterval.from_inner(target, inner)
        if inner.estimate != inner.target.evaluate(coef)[0]:
            return interval
        # The two ways to evaluate the function may round differently.
        return replace(interval, estimate=float(target.evaluate(coef)[0]))
    maximizer = float(target.evaluate(coef)[0])
    estimate = select_estimate(interval.estimate, maximizer, std_error)
    if interval.conditional_estimate is not None and estimate != maximizer:
        estimate = select_estimate(estimate, interval.conditional_estimate, std_error)
    if estimate == interval.estimate:
        return interval
    if not std_error > 0:
        return replace(interval, estimate=estimate)
    df, notice, null = interval.df, interval.notice, interval.null
    return _RecentredInterval(
        target, estimate, std_error, df, notice=notice, null=null, source=interval
    )


def get_centred_intervals(
    analysis: Analysis, targets: list[Target], method: InferenceMethod = CALIBRATED
) -> list[Interval]:
    intervals = analysis.get_intervals(targets, method)
    return [centre_interval(interval, analysis.point.coef) for interval in intervals]


def compute_estimates(analysis: Analysis, targets: list[Target], method: InferenceMethod) -> Array:
    """Return the ``estimate`` column of a table, without its intervals if none can be corrected."""
    problem, point = analysis.problem, analysis.point
    is_unbiased = problem.quadratic or isinstance(problem, NonsmoothProblem)
    is_unbiased = is_unbiased and all(target.linear for target in targets)
    is_unbiased = is_unbiased and analysis.get_solution(method)[1] is point
    if is_unbiased and analysis.sensitivity is None and not problem.is_exact(point):
        return np.array([target.evaluate(point.coef)[0] for target in targets], float)
    return np.array([each.estimate for each in get_centred_intervals(analysis, targets, method)])


def get_textbook_cov_type(problem: Problem) -> str:
    """Return the covariance that other tools report by default."""
    return problem.textbook_cov_type if isinstance(problem, EstimatingEquations) else "nonrobust"


def compute_calibrated_covariance(analysis: Analysis, targets: list[Target]) -> Array:
    """Return the covariance that has the default table's standard errors on its diagonal."""
    if not targets:
        return np.empty((0, 0))
    std_errors = np.array([each.std_error for each in get_centred_intervals(analysis, targets)])
    sandwich, model_based = (
        analysis.compute_estimate_covariance(targets, cov_type)
        for cov_type in (None, get_textbook_cov_type(analysis.problem))
    )
    return rescale_covariance(sandwich, std_errors, model_based)


def rescale_covariance(sandwich: Array, std_errors: Array, model_based: Array) -> Array:
    """Return a positive semidefinite matrix with ``std_errors`` squared on its diagonal.

    The correlations are those of ``sandwich`` plus the least multiple of ``model_based`` that
    reaches every variance, since the residuals say nothing of the rest. One multiple serves all
    targets, so that nearly collinear estimates stay so. A NaN standard error gives a NaN row and
    column.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        multiples = (std_errors**2 - sandwich.diagonal()) / model_based.diagonal()
    multiple = multiples[np.isfinite(multiples)].max(initial=0)
    correlation = compute_correlation(sandwich + multiple * model_based)
    matrix = np.outer(std_errors, std_errors) * correlation
    np.fill_diagonal(matrix, std_errors**2)
    return matrix


def compute_correlation(covariance: Array) -> Array:
    """Return the correlations, without negative eigenvalues. Those that are undefined are 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = np.sqrt(covariance.diagonal())
        correlation = np.nan_to_num(covariance / scale / scale[:, None], posinf=0, neginf=0)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    root = vectors * np.sqrt(np.maximum(values, 0))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return root @ root.T
