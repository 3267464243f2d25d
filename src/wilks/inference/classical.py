"""The Wald and profile intervals of the maximizer, under a chosen covariance."""

from dataclasses import replace

import numpy as np

from wilks.errors import UnsupportedError
from wilks.inference.covariance import resolve_cov_type
from wilks.inference.estimability import describe_unestimable
from wilks.inference.expansion import ProfileExpansion
from wilks.inference.interval import CubicProfile, Interval, LinearizedTargets, ProfileCurve
from wilks.inference.leverage import LeverageSummary
from wilks.inference.numerical_profile import NumericalProfile
from wilks.inference.variance_factor import compute_min_dispersion
from wilks.problem import Point, Problem, Target, has_gaussian_errors


def compute_reference_df(problem: Problem, point: Point, cov_type: str | None = None) -> float:
    """Return the design's degrees of freedom, the residual ones for Gaussian errors, or inf."""
    if (df := problem.sampling_design.get_named_df(cov_type)) is not None:
        return df
    return problem.nobs - point.edf if has_gaussian_errors(problem) else np.inf


def compute_wald_intervals(
    problem: Problem, point: Point, targets: list[Target], cov_type: str | None
) -> list[Interval]:
    """Return each estimate plus or minus a multiple of its standard error."""
    point = problem.with_expected_information(point)
    linearized = LinearizedTargets.from_point(point, targets)
    covariance, is_unestimable = linearized.compute_checked_covariance(problem, point, cov_type)
    values, errors = linearized.values, np.sqrt(covariance.diagonal())
    df = compute_reference_df(resolve_cov_type(problem, cov_type)[0], point, cov_type)
    is_known = cov_type == "nonrobust" and problem.variance_model.is_known
    if not is_known and problem.is_exact(point):
        values, errors = linearized.round_exact_values(point), 0 * errors
    return [
        Interval.make_unbounded(target, float(values[j]), describe_unestimable(problem, cov_type))
        if is_unestimable[j]
        else Interval.from_std_error(target, float(values[j]), float(errors[j]), df)
        for j, target in enumerate(targets)
    ]


def compute_profile_intervals(
    problem: Problem, point: Point, targets: list[Target], cov_type: str | None
) -> list[Interval]:
    """The likelihood ratio interval, its cut-off scaled to the chosen covariance."""
    if not problem.has_criterion:
        raise UnsupportedError(
            "Estimating equations have no criterion to profile. Use method='calibrated' or 'wald'."
        )
    linearized = LinearizedTargets.from_point(point, targets)
    rows = None
    if not problem.quadratic:
        rows = LeverageSummary.from_problem(
            problem.unclustered(), point, linearized.directions, higher_order=True
        )
    terms = None if rows is None else rows.higher_order
    dispersion = problem.estimate_dispersion(point) if cov_type == "nonrobust" else None
    is_nonlinear = terms is None and not problem.quadratic

    def compute_interval(j: int, wald: Interval) -> Interval:
        if wald.curve is None:
            return wald
        unit = float(linearized.unscaled_std_errors[j])
        floor = 0.0 if rows is None else compute_min_dispersion(rows, j)
        robust = max((wald.std_error / unit) ** 2, floor)
        kappa = robust if dispersion is None else dispersion
        is_accurate, asymmetry = problem.quadratic, 0.0
        if terms is not None:
            expansion = ProfileExpansion.from_higher_order(terms, j)
            is_accurate = expansion.is_profile_accurate(kappa)
            asymmetry = expansion.asymmetry / unit
        curve: ProfileCurve = CubicProfile(wald.estimate, unit**-2, asymmetry)
        if not (is_accurate and wald.target.linear):
            arguments = problem, point, wald.target, wald.std_error, asymmetry
            curve = NumericalProfile(*arguments, adjusted=False, nonlinear=is_nonlinear)
        return replace(wald, curve=curve, kappa=kappa)

    wald_intervals = compute_wald_intervals(problem, point, targets, cov_type)
    return [compute_interval(j, wald) for j, wald in enumerate(wald_intervals)]
