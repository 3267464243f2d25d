"""Intervals from bootstrap replicates."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from wilks.arrays import Array
from wilks.errors import UnsupportedError, warn_user
from wilks.inference.bootstrap import Bootstrap, BootstrapPlan
from wilks.inference.classical import compute_profile_intervals, compute_wald_intervals
from wilks.inference.covariance import get_default_sandwich
from wilks.inference.estimability import validate_estimable
from wilks.inference.interval import Interval, LinearizedTargets, ProfileCurve, find_first_rejection
from wilks.inference.joint import JointTestResult
from wilks.inference.leverage import LeverageSummary
from wilks.inference.restricted import Restriction, WhitenedRestriction
from wilks.inference.variance_factor import compute_variance_factor
from wilks.problem import Point, Problem, Target

RANK_OFFSET = 1e-9
"""Keeps a p-value of exactly alpha on the rejected side under rounding."""

MAX_FINITE_DF = 1e9
"""Replaces infinite degrees of freedom in Student's quantile."""


def _compute_normal_score(tail: float, sides: int) -> float:
    """The normal score of a tail probability, on one side or on both."""
    return float(-ndtri(min(0.5, tail / sides)))


def _compute_tail(replicates: Array, value: float) -> float:
    """Return the fraction above ``value``: the inverse of `_compute_upper_quantile`."""
    ranks = np.arange(len(replicates), 0, -1)
    rank = np.interp(value, np.sort(replicates), ranks, len(ranks) + 1, 1 - RANK_OFFSET)
    return float(rank / (len(ranks) + 1))


def _compute_upper_quantile(replicates: Array, fraction: float) -> float:
    """Return what this ``fraction`` of the replicates exceed; inf if they are too few."""
    if fraction * (len(replicates) + 1) < 1 - RANK_OFFSET:
        return np.inf
    return float(np.quantile(replicates, 1 - fraction, method="weibull"))


@dataclass(frozen=True)
class PercentileProfile:
    """The replicates' quantiles, as a curve whose root is the normal score of their tail."""

    replicates: Array

    def compute_root(self, value: float) -> float:
        tails = (_compute_tail(sign * self.replicates, sign * value) for sign in (-1, 1))
        return _compute_normal_score(min(tails), 1)

    def find_limit(self, sign: int, root: float) -> float:
        return sign * _compute_upper_quantile(sign * self.replicates, ndtr(-root))


@dataclass(frozen=True)
class BootstrapCalibratedProfile:
    """A curve whose root is referred to its replicates, and not to the normal distribution."""

    curve: ProfileCurve
    replicates: Array

    def compute_root(self, value: float) -> float:
        tail = _compute_tail(self.replicates, self.curve.compute_root(value))
        return _compute_normal_score(tail, 2)

    def find_limit(self, sign: int, root: float) -> float:
        cutoff = _compute_upper_quantile(self.replicates, 2 * ndtr(-root))
        return sign * cutoff if np.isinf(cutoff) else self.curve.find_limit(sign, cutoff)


@dataclass(frozen=True)
class InvertedWildTest:
    """The wild bootstrap's test of each value, with replicates drawn under that value.

    Residuals at the estimate are too small in the very units that carry it. Those under the
    hypothesis are not.
    """

    estimate: float
    std_error: float
    pivots: Array

    def compute_root(self, value: float) -> float:
        (a, b, c, d, e), distance = self.pivots.T, value - self.estimate
        variances = c - 2 * d * distance + e * distance**2
        larger = (a - b * distance) ** 2 >= (distance / self.std_error) ** 2 * variances
        return _compute_normal_score((larger.sum() + 1 - RANK_OFFSET) / (len(larger) + 1), 2)

    def find_limit(self, sign: int, root: float) -> float:
        def is_rejected(distance: float) -> bool:
            return self.compute_root(self.estimate + distance) >= root

        grid = sign * self.std_error * np.geomspace(0.5, 1e4, 60)
        return self.estimate + find_first_rejection(is_rejected, grid, 30)


def _expand_deviations(ordered: Array, df: float, sides: int) -> Array:
    """Scale sorted deviations by the ratio of the t to the normal quantile at their ranks."""
    ranks = np.arange(1, len(ordered) + 1) / (len(ordered) + 1)
    tails = np.minimum(np.minimum(1 - ranks, ranks if sides == 1 else 1) / sides, 0.499)
    return ordered * stdtrit(min(df, MAX_FINITE_DF), tails) / ndtri(tails)


def format_failure_notice(failed: int, reps: int) -> str:
    return f"{failed} of {reps} bootstrap replicates had no solution"


def compute_bootstrap_intervals(
    problem: Problem, point: Point, targets: list[Target], plan: BootstrapPlan
) -> list[Interval]:
    """Percentile intervals, or for "wild" and "likelihood" a pivot with a bootstrap cut-off.

    Reweighting gives the width of a normal interval with the HC0 error, which is too short under
    leverage. So its replicates are scaled by the calibrated interval's corrections for that,
    as in Hesterberg's expanded interval.
    """
    bootstrap = Bootstrap(problem, point, targets, plan)
    is_ratio = plan.kind == "likelihood"
    compute_base = compute_profile_intervals if is_ratio else compute_wald_intervals
    classical = compute_base(problem, point, targets, get_default_sandwich(problem))
    samplers = {"wild": bootstrap.draw_pivots, "likelihood": bootstrap.draw_ratio_roots}
    replicates = samplers.get(plan.kind, bootstrap.draw_estimates)()
    errors = bootstrap.compute_unadjusted_errors()
    expected = problem.with_expected_information(point)
    directions = LinearizedTargets.from_point(expected, targets).directions
    leverages = LeverageSummary.from_problem(problem, expected, directions)

    def compute_interval(j: int, base: Interval) -> Interval:
        if (curve := base.curve) is None:
            return base
        solved = replicates[np.isfinite(replicates[:, j]).reshape(plan.reps, -1).all(axis=1), j]
        failed = plan.reps - len(solved)
        notice = f"is in doubt: {format_failure_notice(failed, plan.reps)}." if failed else None
        if len(solved) < 2:
            return Interval.make_unbounded(base.target, base.estimate, notice)
        base = replace(base, kappa=1, df=np.inf, notice=notice)
        if plan.kind == "wild":
            return replace(base, curve=InvertedWildTest(base.estimate, errors[j], solved))
        df, inflation = compute_variance_factor(leverages, j).df, leverages.compute_inflation(j)
        widening, solved = np.sqrt(inflation) * base.std_error / errors[j], np.sort(solved)
        if is_ratio:
            roots = widening * _expand_deviations(solved, df, 2)
            return replace(base, curve=BootstrapCalibratedProfile(curve, roots))
        expanded = base.estimate + widening * _expand_deviations(solved - base.estimate, df, 1)
        return replace(base, std_error=float(solved.std(ddof=1)), curve=PercentileProfile(expanded))

    return [compute_interval(j, base) for j, base in enumerate(classical)]


def run_bootstrap_test(
    problem: Problem, point: Point, restriction: Restriction, plan: BootstrapPlan
) -> JointTestResult:
    """The estimate's distance from the hypothesis, among the replicates' from the estimate."""
    if plan.kind == "likelihood":
        raise UnsupportedError("For a joint test use kind='multiplier', or method='profile'.")
    whitened = WhitenedRestriction.from_point(point, restriction)
    validate_estimable(problem, point, whitened.directions, get_default_sandwich(problem))
    targets = [
        Target("", partial(_evaluate_linear_target, point.coef, gradient))
        for gradient in whitened.gradients
    ]
    replicates = Bootstrap(problem, point, targets, plan).draw_estimates()
    solved = replicates[np.isfinite(replicates).all(axis=1)]
    if failed := plan.reps - len(solved):
        warn_user(f"The test is in doubt: {format_failure_notice(failed, plan.reps)}.")
    statistic, squared_norms = float(whitened.values @ whitened.values), (solved**2).sum(axis=1)
    p_value = ((squared_norms >= statistic).sum() + 1) / (len(solved) + 1)
    scaled = float(statistic * len(targets) / squared_norms.mean())
    return JointTestResult(scaled, len(targets), float(p_value))


def _evaluate_linear_target(origin: Array, gradient: Array, coef: Array) -> tuple[float, Array]:
    return float(gradient @ (coef - origin)), gradient
