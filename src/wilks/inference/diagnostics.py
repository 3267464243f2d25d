"""Coverage diagnostics: how well the model-based Wald interval covers, and why."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from wilks.arrays import Array, Indices
from wilks.inference.analysis import Analysis
from wilks.inference.classical import compute_reference_df
from wilks.inference.covariance import compute_covariance, get_default_sandwich
from wilks.inference.design_effect import has_dependent_units
from wilks.inference.identification import MAX_INFINITY_P_VALUE
from wilks.inference.interval import Interval, LinearizedTargets, compute_critical_value
from wilks.inference.leverage import is_costly
from wilks.inference.reported import CALIBRATED, centre_interval, get_textbook_cov_type
from wilks.inference.serial import is_serial
from wilks.inference.transformed import TransformedInterval
from wilks.inference.variance_factor import MAX_BIAS_LEVERAGE
from wilks.linalg.matrices import InformationMatrix
from wilks.problem import Point, Problem, ResponseProblem, Target, TargetSolution, Units

MAX_RELIABLE_SHIFT, MIN_RELIABLE_DF, MAX_RELIABLE_WIDENING = 1.5, 5, 10
"""A target is fragile if its ``shift``, ``df`` or ``widening`` is beyond these."""

MIN_PREDICTIVE_DF, MIN_PREDICTIVE_KURTOSIS_DF = 20, 8
MAX_PREDICTIVE_WIDENING, MAX_PREDICTIVE_REMAINDER = 1.2, 0.125
"""Beyond any of these, the error of ``bias`` or of ``se_ratio`` moves the mean of
``textbook_coverage`` by about five points, so it is withheld."""

REUSE_TOLERANCE = 5e-3
"""The table's sandwich errors are reused if undersmoothing changed no error by this fraction."""

MIN_UNCORRECTED_ROWS, MIN_UNCORRECTED_DF = 500, 2000
"""Above these rows per parameter and degrees of freedom, HC0 or CR0 stands for HC2 or CR2."""


class TargetDiagnostics(NamedTuple):
    """One target's row of the coverage diagnostics."""

    bias: float  # (θ̂ − θ̃)/s, with s the HC2 or CR2 error of θ̂
    se_ratio: float  # the model-based error over s
    df: float
    asymmetry: float  # the calibrated interval's upper half-width over its lower
    textbook_coverage: float
    shift: float  # how far the nuisance adjustment alone moved the estimate, in standard errors
    design_df: float
    widening: float  # the calibrated error over s
    infinity_p_value: float  # above `MAX_INFINITY_P_VALUE`, the target is weakly identified
    notice: str | None = None  # the calibrated interval's

    @property
    def is_fragile(self) -> bool:
        """Whether the calibrated interval is itself in doubt, or rests on an assumption."""
        return bool(
            self.notice is not None
            or abs(self.shift) > MAX_RELIABLE_SHIFT
            or self.df < MIN_RELIABLE_DF
            or self.infinity_p_value > MAX_INFINITY_P_VALUE
            or self.is_smoothing_dependent
        )

    @property
    def is_smoothing_dependent(self) -> bool:
        """Whether the calibrated error dwarfs both the robust and the model-based one."""
        return self.widening / max(1.0, self.se_ratio) > MAX_RELIABLE_WIDENING


def diagnose_targets(
    analysis: Analysis, targets: list[Target], alpha: float
) -> list[TargetDiagnostics]:
    if not targets:
        return []
    problem, point = analysis.problem, analysis.expected_point
    linearized = LinearizedTargets.from_point(point, targets)
    cov_type = get_textbook_cov_type(problem)
    covariance = compute_covariance(problem, point, linearized.gradients, cov_type)
    intervals = analysis.get_intervals(targets, CALIBRATED)
    robust = _compute_robust_errors(analysis, targets, linearized, intervals)
    rows = zip(intervals, np.sqrt(covariance.diagonal()), robust, strict=True)
    solutions = analysis.get_target_solutions(targets)
    return [
        _diagnose_interval(analysis, solution, *row, alpha)
        for solution, row in zip(solutions, rows, strict=True)
    ]


# A robust standard error of zero, or an unbounded interval, makes a ratio infinite or NaN.
@np.errstate(divide="ignore", invalid="ignore")
def _diagnose_interval(
    analysis: Analysis,
    solution: TargetSolution,
    interval: Interval,
    model_error: np.float64,
    robust_error: np.float64,
    alpha: float,
) -> TargetDiagnostics:
    if not interval.std_error > 0:
        return TargetDiagnostics._make([np.nan] * 9 + [interval.notice])
    problem, point, target = analysis.problem, analysis.expected_point, interval.target
    reported = centre_interval(interval, point.coef)
    low, high = reported.compute_limits(alpha)
    bias = (target.evaluate(point.coef)[0] - interval.estimate) / robust_error
    unadjusted = solution.point.coef
    if (sensitivity := analysis.sensitivity) is not None:
        unadjusted = unadjusted + sensitivity.centre - analysis.undersmoothed[1].coef
    if (origin := interval.conditional_estimate) is None:
        origin = target.evaluate(unadjusted)[0]
    quantile = compute_critical_value(compute_reference_df(problem.unclustered(), point), alpha)
    ends = np.array([-1, 1]) * quantile * model_error / robust_error - bias
    row = TargetDiagnostics(
        bias=bias,
        se_ratio=float(model_error / robust_error),
        df=interval.df,
        asymmetry=np.divide(high - reported.estimate, reported.estimate - low),
        textbook_coverage=np.diff(stdtr(_compute_kurtosis_df(interval), ends))[0],
        shift=(origin - interval.estimate) / interval.std_error,
        design_df=interval.design_df,
        widening=float(interval.std_error / robust_error),
        infinity_p_value=interval.pole_p_value,
        notice=interval.notice,
    )
    is_predictable = _is_predictable(problem, point, interval, row)
    return row if is_predictable else row._replace(textbook_coverage=np.nan)


def _compute_kurtosis_df(interval: Interval) -> float:
    """The sandwich's degrees of freedom, given the kurtosis of the residuals."""
    source = interval.inner if isinstance(interval, TransformedInterval) else interval
    return interval.design_df / (1 + source.excess_kurtosis / 2)


def _is_predictable(
    problem: Problem, point: Point, interval: Interval, row: TargetDiagnostics
) -> bool:
    """Whether one sample determines the bias and the variance that ``textbook_coverage`` needs."""
    # The error of ``bias`` is about its own size times h^k/(1 − h), for the mean leverage h.
    leverage = min(point.edf / problem.nobs, MAX_BIAS_LEVERAGE)
    order = 2 if isinstance(problem, ResponseProblem) else 1
    return bool(
        row.notice is None
        # The variance of a nondifferentiable criterion rests on a density estimate.
        and not problem.kinked
        and not row.infinity_p_value > MAX_INFINITY_P_VALUE
        and min(row.df, row.design_df) >= MIN_PREDICTIVE_DF
        and _compute_kurtosis_df(interval) >= MIN_PREDICTIVE_KURTOSIS_DF
        # The variance of ``bias`` is widening² − 1.
        and row.widening <= MAX_PREDICTIVE_WIDENING
        and abs(row.bias) * leverage**order / (1 - leverage) <= MAX_PREDICTIVE_REMAINDER
    )


def _compute_robust_errors(
    analysis: Analysis,
    targets: list[Target],
    linearized: LinearizedTargets,
    intervals: list[Interval],
) -> Array:
    """The sandwich errors of the maximizer, without a pass where the table has them already.

    It has them on large data, if calibration left the fit's information as it was, and where the
    units are dependent. A target whose variance no residual shows gets NaN.
    """
    problem, point = analysis.problem, analysis.expected_point
    kind = get_default_sandwich(problem)
    errors = np.array([interval.sandwich_error for interval in intervals])
    is_dependent = is_serial(problem) or has_dependent_units(problem)
    is_reused = False
    if (is_dependent or is_costly(problem, point)) and not np.isnan(errors).any():
        points = [solution.point for solution in analysis.get_target_solutions(targets)]
        gradients = [t.evaluate(p.coef)[1] for t, p in zip(targets, points, strict=True)]
        pairs = zip(points, gradients, strict=True)
        unscaled = np.sqrt([gradient @ each.inverse.solve(gradient) for each, gradient in pairs])
        ratios = linearized.unscaled_std_errors / unscaled
        is_reused = is_dependent or np.allclose(ratios, 1, rtol=REUSE_TOLERANCE)
        errors = errors * ratios
    if not is_reused:
        has_large_df = all(interval.design_df > MIN_UNCORRECTED_DF for interval in intervals)
        is_large = point.edf < problem.nobs / MIN_UNCORRECTED_ROWS and has_large_df
        cov_type = kind.replace("2", "0") if is_large else kind
        errors = np.sqrt(
            compute_covariance(problem, point, linearized.gradients, cov_type).diagonal()
        )
    suspects = np.array([interval.notice is not None for interval in intervals])
    if suspects.any() and not is_dependent:
        errors[linearized.find_unestimable(problem, point, kind, suspects)] = np.nan
    return errors


def compute_effective_dimension(problem: Problem, point: Point) -> float:
    """p_G = tr(F⁻¹ Var g)/φ, from centred scores: under a penalty their sum is not zero."""

    def compute_meat(units: Units) -> InformationMatrix:
        return units.compute_scores(point.inverse).compute_gram()

    total, inverse = problem.map_units(compute_meat, point), point.inverse
    trace = inverse.compute_trace(total)
    centring = point.gradient @ inverse.solve(point.gradient) / problem.unit_count
    dispersion = problem.estimate_dispersion(point)
    # A curve that is profiled out has no scores here, and counts by its degrees of freedom.
    profiled = point.edf - inverse.compute_trace(point.curvature)
    if point.precision is not None:
        # The curvature holds the random effects' priors, which the degrees of freedom leave out.
        profiled += float(point.precision @ inverse.get_inverse_diagonal())
    return float((trace - centring) / dispersion + profiled) if dispersion > 0 else np.nan


def find_most_influential_units(
    problem: Problem, point: Point, directions: Array
) -> tuple[Array, Array]:
    """For each direction, the unit whose removal would move it most, and by how much."""

    def find_block_extremes(units: Units) -> list[tuple[Indices, Array, int]]:
        changes = -units.compute_scores(point.inverse, 1).dot(directions)
        unit_index = np.abs(changes).argmax(axis=1)
        return [(unit_index, changes[np.arange(len(unit_index)), unit_index], changes.shape[1])]

    blocks = problem.map_units(find_block_extremes, point)
    indices, changes, sizes = map(np.array, zip(*blocks, strict=True))
    largest = np.abs(changes).argmax(axis=0), np.arange(len(directions))
    return (indices + (np.cumsum(sizes) - sizes)[:, None])[largest], changes[largest]
