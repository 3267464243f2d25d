"""Locating a target's adjusted profile: by expansion where that is accurate, else by refits."""

from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array
from wilks.inference import expansion as expansions
from wilks.inference.continuation import FIT_ERRORS
from wilks.inference.expansion import ProfileExpansion
from wilks.inference.interval import CubicProfile, LinearizedTargets, ProfileCurve
from wilks.inference.leverage import LeverageSummary, is_costly
from wilks.inference.numerical_profile import NumericalProfile, ProfileMaximum
from wilks.inference.score import ScoreProfile
from wilks.inference.variance_factor import (
    Adjustment,
    ProfileStatistics,
    VarianceFactor,
)
from wilks.parallel.partitions import sum_over_rows
from wilks.problem import (
    NonsmoothProblem,
    Point,
    Problem,
    ResponseProblem,
    Units,
    compute_leverage_inflation,
)

MAX_START_DISTANCE = 3
"""The search for the maximum starts within this many standard errors of the estimate."""

MAX_CURVATURE_RATIO = 6
"""An adjusted profile more curved than this times the information is a spike in one unit's
optimism, as its leverage nears 1. With two rows for each fixed effect the ratio reaches 4."""

MAX_NEGLIGIBLE_BIAS, MIN_ADJUSTED_BIAS = 0.05, 0.15
"""The weight of the optimism rises from 0 to 1 between these biases that the model expects, in
standard errors. Where there is no bias to remove, as in large cells, the adjustment is noise."""

MAX_OBSERVED_CONCENTRATION, MAX_OBSERVED_LEVERAGE = 2e-3, 0.01
"""On large data the observed information stands for the expected one, and the sandwich for the
working variance, if Σψ⁴/(Σψ²)², 3Σd² and the mean leverage are below these."""

MIN_RELATIVE_ERROR, MIN_RELATIVE_CRITERION = 1e-9, 1e-14
"""Below either, finite differences of the criterion are rounding error, so nothing is refitted."""

UNADJUSTED_NOTICE = (
    "has no bias correction, because the adjusted profile has no regular maximum near the "
    "estimate. Its interval is that of the unadjusted profile."
)


class AdjustedProfile(NamedTuple):
    """A profile M(θ) with its maximizer θ̃, c = −M″(θ̃), and the inputs of its variance factor."""

    curve: ProfileCurve
    estimate: float
    curvature: float
    statistics: ProfileStatistics
    notice: str | None = None


class _Approximation(NamedTuple):
    """A target's expansion, and how far it can be trusted."""

    expansion: ProfileExpansion
    cubic: CubicProfile  # the expansion in the target's units
    std_error: float
    is_shape_accurate: bool
    is_accurate: bool  # in its shape and its maximum
    optimism_weight: float
    step_tolerance: float = 0.0  # as in `NumericalProfile.maximize`


class ProfileLocator:
    """Locates the profiles of the ``linearized`` targets, which share one pass over the units."""

    def __init__(self, problem: Problem, point: Point, linearized: LinearizedTargets) -> None:
        self.problem, self.point, self.linearized = problem, point, linearized
        self.leverages = LeverageSummary.from_problem(
            problem, point, linearized.directions, higher_order=not problem.quadratic
        )
        self._probe = expansions.ExpansionProbe(problem, point)
        self._is_nonlinear = self.leverages.higher_order is None and not problem.quadratic
        self.expected_leverages, self._expected = self.leverages, linearized
        if point.observed and not self._is_observed_sufficient():
            expected = problem.with_expected_information(point)
            self._expected = LinearizedTargets.from_point(expected, linearized.targets)
            directions = self._expected.directions
            self.expected_leverages = LeverageSummary.from_problem(problem, expected, directions)

    def locate_profile(self, j: int, factor: VarianceFactor) -> AdjustedProfile | None:
        """Return the profile of target ``j``, or None if it has no maximum."""
        expansion, weight = ProfileExpansion(), self._weigh_optimism(j, factor.kappa)
        if (terms := self.leverages.higher_order) is not None:
            concentration = self._get_concentration(j)
            expansion = ProfileExpansion.from_higher_order(terms, j, concentration, weight)
        if not (weight or self.point.observed):
            expansion = expansion._replace(mean_leverage=0.0)
        if isinstance(self.problem, NonsmoothProblem):
            return self._locate_by_score(self.problem, j, factor)
        approximation = self._approximate_profile(j, expansion, factor, weight)
        if approximation.is_accurate:
            return self._locate_by_expansion(j, approximation.cubic, approximation)
        return self._locate_by_refits(j, approximation)

    def _is_observed_sufficient(self) -> bool:
        moments, terms = self.leverages.moments, self.leverages.higher_order
        concentration = np.maximum(
            moments.fourths / np.maximum(moments.squares**2, TINY), 3 * moments.diagonal_information
        )
        if terms is not None:
            concentration = np.maximum(concentration, terms.fourth_order_bound / 2)
        is_small = concentration.max() < MAX_OBSERVED_CONCENTRATION
        is_small &= moments.spillover.max() < MAX_OBSERVED_LEVERAGE
        return bool(is_small) and is_costly(self.problem, self.point)

    def _weigh_optimism(self, j: int, kappa: float) -> float:
        """Return the weight of the adjustment, from 0 to 1."""
        terms, has_effects = self.leverages.higher_order, self.point.precision is not None
        if terms is None or self.leverages.is_clustered or has_effects:
            return float(self.problem.needs_adjustment)
        bias = abs(terms.information_slope[j]) * np.sqrt(kappa) / 2
        weight = (bias - MAX_NEGLIGIBLE_BIAS) / (MIN_ADJUSTED_BIAS - MAX_NEGLIGIBLE_BIAS)
        return self.problem.needs_adjustment * min(1.0, max(0.0, float(weight)))

    def _get_concentration(self, j: int) -> float:
        return max(self.leverages.moments.diagonal_information[j], 0)

    def _approximate_profile(
        self, j: int, expansion: ProfileExpansion, factor: VarianceFactor, weight: float
    ) -> _Approximation:
        problem, point, linearized = self.problem, self.point, self.linearized
        value, unit = float(linearized.values[j]), float(linearized.unscaled_std_errors[j])
        kappa, df = factor.kappa, factor.df
        limits, std_error = expansions.choose_limits(problem, point, df), unit * np.sqrt(kappa)
        if self.leverages.higher_order is not None:
            is_cubic = problem.quadratic or expansion.is_shape_accurate(kappa, df, limits)
            has_maximum = expansion.is_maximum_accurate(kappa, limits)
        elif self._is_nonlinear and problem.has_criterion:
            probed = self._probe.estimate_expansion(linearized.directions[j], kappa)
            is_cubic, has_maximum, expansion = probed is not None, True, probed or expansion
        else:
            is_cubic, has_maximum = problem.quadratic, True
        target_asymmetry = None
        if is_cubic:
            target, step = linearized.targets[j], linearized.directions[j] * np.sqrt(kappa)
            target_asymmetry = expansions.compute_target_asymmetry(point, target, step)
        asymmetry = expansion.asymmetry / unit + (target_asymmetry or 0.0)
        curvature = expansion.curvature_ratio / unit**2
        cubic = CubicProfile(value + unit * expansion.shift, curvature, asymmetry)
        magnitude = problem.magnitude if isinstance(problem, ResponseProblem) else 0.0
        can_refit = problem.has_criterion and std_error > MIN_RELATIVE_ERROR * abs(value)
        can_refit &= kappa * problem.nobs > MIN_RELATIVE_CRITERION * magnitude
        is_accurate = not can_refit or (target_asymmetry is not None and has_maximum)
        approximation = _Approximation(expansion, cubic, std_error, is_cubic, is_accurate, weight)
        if is_accurate or limits is expansions.STRICT_LIMITS:
            return approximation
        return approximation._replace(step_tolerance=unit * expansion.compute_step_tolerance(kappa))

    def _locate_by_score(
        self, problem: NonsmoothProblem, j: int, factor: VarianceFactor
    ) -> AdjustedProfile:
        target, unit = self.linearized.targets[j], float(self.linearized.unscaled_std_errors[j])
        statistics = ProfileStatistics(float(self.leverages.moments.squares[j]), 1.0)
        curve = ScoreProfile(problem, self.point, target, unit, statistics.sandwich, factor.df)
        return AdjustedProfile(curve, float(self.linearized.values[j]), unit**-2, statistics)

    def _locate_by_expansion(
        self, j: int, curve: ProfileCurve, approximation: _Approximation
    ) -> AdjustedProfile:
        """Return ``curve`` with the maximum and the slopes of the ``approximation``."""
        expansion, cubic = approximation[:2]
        ratio, expected = expansion.curvature_ratio, self.expected_leverages
        squares = self.leverages.sum_shifted_squares(j, expansion.shift * ratio, expected)
        if (
            self.leverages.higher_order is not None
            and (weight := approximation.optimism_weight) < 1
        ):
            # The slopes include the whole optimism, and are nearly linear in its weight.
            moments = self.leverages.moments
            squares *= weight + (1 - weight) * moments.scores[j] / max(moments.squares[j], TINY)
        relative_curvature = cubic.curvature * self._expected.unscaled_std_errors[j] ** 2
        statistics = ProfileStatistics(squares / ratio, relative_curvature)
        return AdjustedProfile(curve, cubic.maximizer, cubic.curvature, statistics)

    def _locate_by_refits(self, j: int, approximation: _Approximation) -> AdjustedProfile | None:
        cubic, std_error = approximation[1:3]
        target, value = self.linearized.targets[j], float(self.linearized.values[j])
        arguments = self.problem, self.point, target, std_error, cubic.asymmetry
        make_profile = partial(NumericalProfile, *arguments, nonlinear=self._is_nonlinear)
        profile = make_profile(adjusted=approximation.optimism_weight)
        radius, tolerance = MAX_START_DISTANCE * std_error, 0.0
        start = value + np.clip(cubic.maximizer - value, -radius, radius)
        if self.leverages.higher_order is not None and target.linear:
            # The maximum of an unadjusted profile is the estimate, so only its limits need refits.
            if not (profile.adjusted or self.point.observed):
                return self._locate_by_expansion(j, profile, approximation)
            if approximation.is_shape_accurate:
                start, tolerance = cubic.maximizer, approximation.step_tolerance
        located = self._maximize_profile(j, profile, start, tolerance)
        if located is None and not (self._is_nonlinear or self.point.observed):
            return None
        if located is not None and not (
            profile.adjusted and located.statistics.curvature_ratio > MAX_CURVATURE_RATIO
        ):
            return located
        # The adjustment moved the maximum off the ridge or onto a spike, where it is meaningless.
        parabola = CubicProfile(value, float(self.linearized.unscaled_std_errors[j]) ** -2)
        plain = approximation._replace(
            expansion=ProfileExpansion(), cubic=parabola, optimism_weight=0.0
        )
        located = self._locate_by_expansion(j, make_profile(adjusted=0.0), plain)
        return located._replace(notice=UNADJUSTED_NOTICE)

    def _maximize_profile(
        self, j: int, profile: NumericalProfile, start: float, step_tolerance: float = 0.0
    ) -> AdjustedProfile | None:
        """A positive ``step_tolerance`` says that the profile is cubic about its maximum."""
        try:
            maximum = profile.maximize(start, step_tolerance)
        except FIT_ERRORS:
            return None
        estimate, curvature = maximum.estimate, maximum.curvature
        point = self.problem.with_expected_information(maximum.point)
        linearized = LinearizedTargets.from_point(point, [profile.target])
        squares, mean_leverage = _sum_slopes(self.problem, point, linearized.directions, maximum)
        shift = (estimate - self.linearized.values[j]) * (profile.adjusted > 0)
        nuisance_count = point.edf - 1 if self._is_nonlinear else None
        adjustment = Adjustment(curvature * shift**2, mean_leverage, nuisance_count)
        relative_curvature = curvature * linearized.unscaled_std_errors[0] ** 2
        statistics = ProfileStatistics(squares / curvature, relative_curvature, adjustment)
        curve = CubicProfile(estimate, curvature, profile.asymmetry) if step_tolerance else profile
        return AdjustedProfile(curve, estimate, curvature, statistics)


def _sum_slopes(
    problem: Problem, point: Point, directions: Array, maximum: ProfileMaximum
) -> tuple[float, float]:
    """Return Σψ² at the maximum, and the mean leverage there."""

    def collect_statistics(units: Units) -> tuple[Array, ...]:
        stats = units.compute_directional_stats(directions, point.inverse)
        return stats.information[0], stats.leverage.reshape(-1), units.get_counts(stats.score.size)

    def sum_block(values: tuple[Array, ...], slopes: Array) -> Array:
        information, leverage, count = values
        squares = slopes**2 * compute_leverage_inflation(leverage)
        return np.array([squares, information * leverage, information]) @ count

    values = problem.unit_values(collect_statistics, point)
    squares, leverage, information = sum_over_rows(sum_block, values, maximum.slopes).tolist()

    def sum_row_leverages(units: Units) -> float:
        row_information, row_leverage, count = collect_statistics(units)
        return float(row_information * row_leverage @ count)

    if problem.sampling_design.nested is not None:
        # A cluster has no leverage on its own fixed effect, which is adjusted row by row.
        leverage = max(leverage, problem.unclustered().map_units(sum_row_leverages, point))
    return squares, leverage / information
