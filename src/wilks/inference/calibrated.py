"""The default interval: a profile corrected for smoothing, nuisance, leverage and tails.

docs/intervals.md gives the steps. The problem is already undersmoothed (step 0).
`adjusted_profile` locates each target's profile (steps 1 and 2), `variance_factor` gives κ and
the degrees of freedom (steps 3 and 4), and this module assembles the interval (step 5).
"""

from dataclasses import replace

import numpy as np

from wilks.arrays import TINY
from wilks.inference.adjusted_profile import ProfileLocator
from wilks.inference.covariance import get_default_sandwich
from wilks.inference.design_effect import compute_design_effects, has_dependent_units
from wilks.inference.estimability import (
    MAX_FULL_LEVERAGE_FRACTION,
    describe_unestimable,
    find_nested,
)
from wilks.inference.identification import MIN_ABSOLUTE_SLOPE, add_slope_uncertainty
from wilks.inference.interval import Interval, LinearizedTargets
from wilks.inference.leverage import has_known_variance
from wilks.inference.variance_factor import (
    VarianceFactor,
    compute_profile_kappa,
    compute_variance_factor,
)
from wilks.problem import EstimatingEquations, Point, Problem, ResponseProblem, Target
from wilks.progress import track_progress

BORROWED_NOTICE = (
    "rests on a single {unit} of leverage 1, whose variance no residual can show. Its interval "
    "assumes that this {unit} is about as variable as the others."
)
SATURATED_NOTICE = (
    "rests on rows that the model fits exactly, so no residual can show overdispersion. Its "
    "interval uses the family's own variance."
)
NO_MAXIMUM_NOTICE = "has a profile without a clear maximum: the data barely determine it."
SKEWED_NOTICE = (
    "rests on too few rows for residuals this skewed. Its interval is longer on the side of the "
    "skew, but may still cover less often than stated. A transformed response or a quantile is "
    "more reliable, if it answers the question."
)


def compute_calibrated_intervals(
    problem: Problem, point: Point, targets: list[Target]
) -> list[Interval]:
    """Return each target's interval. Dependent units scale that of independent rows."""
    if not has_dependent_units(problem):
        return _compute_unit_intervals(problem, point, targets)
    expected = problem.with_expected_information(point)
    linearized = LinearizedTargets.from_point(expected, targets)
    intervals = _compute_unit_intervals(problem.unclustered(), point, targets, is_scaled=True)
    errors = np.array([interval.sandwich_error for interval in intervals])
    variances = (errors / np.maximum(linearized.unscaled_std_errors, TINY)) ** 2
    known = variances if np.isfinite(variances).all() else None
    effects = compute_design_effects(problem, expected, linearized.directions, known)

    def scale_interval(j: int, rows: Interval) -> Interval:
        if not rows.std_error > 0:
            return rows
        if effects.is_unestimable[j]:
            notice = describe_unestimable(problem, None)
            return Interval.make_unbounded(rows.target, rows.estimate, notice)
        if not (ratio := float(effects.ratio[j])) > 0:
            return Interval(rows.target, rows.target.evaluate(point.coef)[0], 0.0, np.inf)
        return replace(
            rows,
            std_error=rows.std_error * ratio**0.5,
            sandwich_error=rows.sandwich_error * ratio**0.5,
            kappa=rows.kappa * ratio,
            df=min(rows.df, float(effects.df[j])),
            design_df=min(rows.design_df, float(effects.df[j])),
        )

    return [scale_interval(j, interval) for j, interval in enumerate(intervals)]


def _compute_unit_intervals(
    problem: Problem, point: Point, targets: list[Target], *, is_scaled: bool = False
) -> list[Interval]:
    """One pass serves all the targets with a nearly cubic profile.

    ``is_scaled`` says that a design effect will multiply the variances.
    """
    linearized = LinearizedTargets.from_point(point, targets)
    locator = ProfileLocator(problem, point, linearized)
    if is_scaled:
        locator.expected_leverages.omit_costly_inflation()
    moments, cov_type = locator.leverages.moments, get_default_sandwich(problem)
    suspects = moments.high_leverage_information > MAX_FULL_LEVERAGE_FRACTION
    is_unestimable = linearized.find_unestimable(problem, point, cov_type, suspects)
    is_nested = is_unestimable.copy()
    is_nested[is_nested] = find_nested(problem, point, linearized.directions[is_nested])
    is_exact = not has_known_variance(problem) and problem.is_exact(point)
    exact_values = linearized.round_exact_values(point) if is_exact else linearized.values

    def describe_caveat(j: int, factor: VarianceFactor) -> str | None:
        if not is_unestimable[j]:
            return SKEWED_NOTICE if factor.is_skewed else None
        unit = problem.sampling_design.cov_types[cov_type].unit_name
        is_nominal = factor.pooled is not None and factor.pooled.variance == 1
        return SATURATED_NOTICE if is_nominal else BORROWED_NOTICE.format(unit=unit)

    def compute_interval(j: int, target: Target) -> Interval:
        value = float(linearized.values[j])
        if isinstance(problem, ResponseProblem) and target.name in problem.unidentified:
            return Interval.make_unbounded(target, value)
        factor = compute_variance_factor(locator.expected_leverages, j)
        if is_unestimable[j] and (is_nested[j] or factor.pooled is None):
            return Interval.make_unbounded(target, value, describe_unestimable(problem, cov_type))
        if is_exact or not factor.kappa > 0:
            return Interval(target, float(exact_values[j]), 0.0, np.inf)
        if (profile := locator.locate_profile(j, factor)) is None:
            return Interval.make_unbounded(target, value, NO_MAXIMUM_NOTICE)
        kappa = compute_profile_kappa(factor, profile.statistics)
        std_error = float(np.sqrt(kappa / profile.curvature))
        fields = target, profile.estimate, std_error, factor.df, profile.curve, kappa
        notice = profile.notice or describe_caveat(j, factor)
        kurtosis = 0.0 if factor.pooled is None else factor.pooled.excess_kurtosis
        interval = Interval(
            *fields,
            factor.design_df,
            notice,
            side_factors=factor.side_factors,
            excess_kurtosis=kurtosis,
        )
        if isinstance(problem, EstimatingEquations) and moments.information[j] > MIN_ABSOLUTE_SLOPE:
            return add_slope_uncertainty(problem, point, linearized.directions[j], interval)
        return interval

    sandwich_errors = linearized.unscaled_std_errors * locator.leverages.compute_sandwich_errors()
    return [
        replace(compute_interval(j, target), sandwich_error=float(sandwich_errors[j]))
        for j, target in enumerate(track_progress(targets, len(targets), "Profiles"))
    ]
