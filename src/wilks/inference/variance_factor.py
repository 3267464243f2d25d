"""The calibrated interval's variance factor κ, degrees of freedom and asymmetry.

This is the whole rule (steps 3 to 5 of docs/intervals.md). Other modules only measure its inputs.
The sandwich is raised toward the problem's `VarianceModel`, and borrows that model's degrees of
freedom, as far as the residuals give no evidence against it. It is never lowered.
"""

import math
from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array
from wilks.inference.leverage import MAX_INFLATION, LeverageSummary
from wilks.inference.panel_variance import measure_panel_variance
from wilks.inference.residual_moments import BinaryMoments, ResidualMoments, split_moments
from wilks.problem import MAX_LEVERAGE, Problem, VarianceModel

EVIDENCE_SCALE = 3.0
"""A test statistic z is evidence of 1 − exp(−z²/3): 0.28 at z = 1, and 0.74 at z = 2."""

MAX_POOLED_WEIGHT, POOLED_CUTOFF = 0.75, 8.0
"""A sandwich z standard errors below the working variance rises by 0.75·exp(−z⁴/8) of the gap,
which is nearly constant up to z = 1 and nearly zero from z = 2.3."""

MAX_PRIOR_WEIGHT = 1 / 3
"""The weight of unequal variances that the data cannot test. It keeps the degrees of freedom near
3 or more, so that an interval without evidence is at most about 1.6 times the pooled one."""

OUTLIER_THRESHOLD = 3.0
"""The part of a sandwich over this many standard errors above the working variance is no noise,
so τ applies to it without `MAX_INFLATION`. An outlier of high leverage then counts as in HC3."""

MIN_RELATIVE_GAP = 1e-3
"""Bounds 1/ν − 1/ν_P from below, since in a balanced design it is a rounding error."""

MIN_RESIDUAL_DF = 1e-6
"""With fewer, the residuals are rounding error."""

MIN_SQUARES = 1e-9
"""Added to Σ(t − mean)², which is a rounding error if t is constant."""

MAX_DF = 1e12
"""Stands for the normal distribution."""

LENGTHENING_RATE, SHORTENING_RATE = 1 / 2, 1 / 4
"""On the log scale, per unit of the estimate's skewness. The first is two thirds of the Edgeworth
term; shortening the other side as much costs up to two points of coverage."""

MISMATCH_RATE = 2.0
"""Newcombe's limits need squared residuals that match μ(1 − μ). The sandwich is their lower bound
in full once the log of that ratio reaches 1/2."""

MIN_SIDE_FACTOR = 1e-6
"""Keeps the statistic finite on a side that has no width, as below a proportion of zero."""

MAX_SKEWNESS, MAX_SQUARED_ESTIMATE_SKEWNESS = 1.5, 0.05
"""Coverage is in doubt if the residuals' |γ| and γ²Σt⁴ both exceed these."""

RARE_EVENT_COUNT = 10
"""A target that rests on n events has Σt⁴s² ≈ 1/n. Up to this n, `compute_min_dispersion` is 1."""

MAX_BIAS_LEVERAGE = 0.9
"""Caps the mean leverage h in the residual bias, which grows as 1/(1 − h)."""

MIN_NUISANCE_COUNT = 10
"""A lower bound on the degrees of freedom of the χ² by which a nonlinear model's bias varies."""

MAX_CHI_SQUARE_FRACTION = 0.1
"""Caps that χ² term as a fraction of κ, since the scores already show part of it."""


type Values = float | Array


class PooledVariance(NamedTuple):
    """The working model, fitted to the standardized residuals."""

    variance: float  # P
    skewness: float  # γ
    excess_kurtosis: float
    inverse_df: float  # 1/ν_P
    is_known: bool  # as in `VarianceModel`
    is_clustered: bool
    weight_imbalance: float


class SandwichSummary(NamedTuple):
    """The sandwich of one target or of many, in units of its variance at a dispersion of 1."""

    hc2: Values  # H = Σue²
    inverse_df: Values  # 1/ν, by Bell and McCaffrey
    unobserved: Values  # b, as in `ResidualMoments`
    family_kurtosis: Values  # k
    inflation: float = 1.0  # τ
    trend_z2: float = 0.0  # Breusch and Pagan's statistic for a variance that is linear in t
    trend_excess: float = 0.0  # what that trend adds to the target's variance, over P
    unobserved_count: float = 1.0  # the effective number of units that make up b


class VarianceFactor(NamedTuple):
    """The rule's result for the maximizer's error along a direction a with aᵀFa = 1."""

    kappa: float
    df: float
    design_df: float  # Bell and McCaffrey's
    sandwich: float  # Σue², which ``kappa`` is never below
    side_factors: tuple[float, float] = (1.0, 1.0)  # as in `Interval`
    is_skewed: bool = False
    pooled: PooledVariance | None = None  # None if the sandwich stands alone
    summary: SandwichSummary | None = None
    is_panel: bool = False  # whether the working variance is a `PanelProblem`'s


class Adjustment(NamedTuple):
    """What the optimism adjustment did to a profile that was maximized numerically."""

    squared_shift: float  # c(θ̃ − θ̂)²
    mean_leverage: float  # Σd·h / Σd
    nuisance_count: float | None  # p, if the nuisance may act on the target nonlinearly


class ProfileStatistics(NamedTuple):
    """A located profile's part in κ."""

    sandwich: float  # Σψ²/c
    curvature_ratio: float  # c over the expected information for the target
    adjustment: Adjustment | None = None  # None unless the maximum was found numerically


def compute_variance_factor(leverages: LeverageSummary, j: int) -> VarianceFactor:
    """Apply the rule to direction ``j``."""
    sandwich, information = (
        float(leverages.moments.scores[j]),
        float(leverages.moments.information[j]),
    )
    design_df, inflation = leverages.compute_design_df(j), leverages.compute_inflation(j)
    factor = VarianceFactor(inflation * sandwich, max(1.0, design_df), design_df, sandwich)
    if leverages.residual_sums is None or not information > 0:
        return factor
    moments, binary = split_moments(leverages.residual_sums[j])
    # A penalty leaves Σd below 1.
    if abs(information - 1) > 1e-12:
        moments = moments.rescale(information**-0.5)
    problem, panel = leverages.problem, measure_panel_variance(leverages, j)
    if (pooled := _pool_residuals(problem, moments)) is None:
        if panel is None:
            return factor
        # The comparison units cancel from this direction, but still give the working covariance.
        inverse_df = 1 / max(1.0, problem.unit_count - panel.unobserved_count - 1)
        pooled = PooledVariance(1.0, 0.0, 0.0, inverse_df, False, True, problem.weight_imbalance)
    trend = _fit_trend(moments, pooled)
    if pooled.is_clustered:
        pooled = pooled._replace(variance=_match_cluster_loading(moments, pooled.variance))
    sums = (
        sandwich / information,
        1 / design_df,
        max(0.0, moments.unobserved),
        moments.family_kurtosis,
    )
    full_inflation = leverages.compute_inflation(j, 1 / (1 - MAX_LEVERAGE))
    summary = SandwichSummary(*sums, full_inflation, *trend)
    if panel is not None:
        # The trend compares the clusters' z², which dependence between periods makes unequal.
        summary = summary._replace(unobserved=panel.unobserved, trend_z2=0.0, trend_excess=0.0)
        summary = summary._replace(unobserved_count=panel.unobserved_count)
        pooled = pooled._replace(variance=panel.variance / information)
    kappa, inverse_df, evidence = map(float, shrink_sandwich(summary, pooled))
    factor = factor._replace(
        kappa=kappa * information,
        df=1 / inverse_df,
        pooled=pooled,
        summary=summary,
        is_panel=bool(panel),
    )
    if binary is not None:
        return factor._replace(side_factors=_compute_newcombe_factors(binary, factor.kappa))
    # The profile already has the family's own skewness.
    skewness = evidence * pooled.skewness * leverages.is_signed
    asymmetry = math.tanh(skewness * moments.m_t3)
    lower, upper = (
        math.exp(max(LENGTHENING_RATE * a, SHORTENING_RATE * a)) for a in (-asymmetry, asymmetry)
    )
    is_skewed = abs(skewness) > MAX_SKEWNESS
    is_skewed &= skewness**2 * moments.t4 > MAX_SQUARED_ESTIMATE_SKEWNESS
    return factor._replace(side_factors=(lower, upper), is_skewed=is_skewed)


def shrink_sandwich(
    summary: SandwichSummary, pooled: PooledVariance
) -> tuple[Values, Values, Values]:
    """Return κ, 1/df, and the evidence from 0 to 1 against a dispersion of 1."""
    # Under a constant variance, Var(sandwich/P) = 2·gap + k.
    gap = np.maximum(summary.inverse_df - pooled.inverse_df, MIN_RELATIVE_GAP * pooled.inverse_df)
    null_variance = 2 * gap + summary.family_kurtosis
    sandwich = summary.hc2 + summary.unobserved * pooled.variance
    excess = np.maximum(sandwich / pooled.variance - 1, 0)
    excess_z2 = excess**2 / (null_variance + pooled.excess_kurtosis * gap)
    evidence = _compute_evidence((excess_z2 + summary.trend_z2) / 2, pooled)

    # HC2 is unbiased under a constant variance, so τ applies only as far as that is in doubt.
    inflation = min(summary.inflation, MAX_INFLATION)
    # The threshold omits the kurtosis, by which an outlier would mask itself.
    outlying = np.maximum(excess - OUTLIER_THRESHOLD * np.sqrt(null_variance), 0) * pooled.variance
    outlier_variance = (summary.inflation - inflation) * outlying
    sandwich = sandwich + evidence * (inflation - 1) * summary.hc2 + outlier_variance
    working = pooled.variance * (1 + evidence * summary.trend_excess)
    deficit = np.maximum(1 - sandwich / working, 0)
    weight = MAX_POOLED_WEIGHT * np.exp(-((deficit**2 / null_variance) ** 2) / POOLED_CUTOFF)
    kappa = sandwich + weight * deficit * working

    # The fewer rows a target rests on, the less power the tests have.
    concentration = 1.0 if pooled.is_clustered else gap**3 / (gap + pooled.inverse_df) ** 2
    prior = np.minimum(concentration, MAX_PRIOR_WEIGHT)
    inverse_df = pooled.inverse_df + gap * (evidence + (1 - evidence) * prior)
    # Only a leverage above 1/2 takes τ past its cap, so that variance rests on one residual.
    inverse_df = np.maximum(inverse_df, (outlier_variance / np.maximum(kappa, TINY)) ** 2)
    untested = MAX_PRIOR_WEIGHT * summary.unobserved**2 / summary.unobserved_count
    inverse_df = np.minimum(inverse_df + untested, 1)
    if not pooled.is_known:
        return kappa, inverse_df, 1.0

    shortfall = np.maximum(1 - kappa, 0)
    distance = np.log(kappa + shortfall) + shortfall
    evidence = _compute_evidence(distance**2 / (2 * inverse_df + summary.family_kurtosis), pooled)
    # Clusters are declared dependent, so their variance is never taken as known.
    if not pooled.is_clustered:
        inverse_df = np.maximum(inverse_df * evidence, 1 / MAX_DF)
    return kappa + (1 - evidence) * shortfall, inverse_df, evidence


def compute_joint_factor(factors: list[VarianceFactor]) -> tuple[float, float, float] | None:
    """Return the mean κ and Box's two degrees of freedom, over the sandwich's eigenvectors.

    The result is None if any direction lacks a working variance. Applying the rule once to the
    mean sandwich has more power, but rejected 14% of true hypotheses beside one noisy group.
    """
    if all(factor.is_panel for factor in factors):
        return _combine_panel_factors(factors)
    rows = []
    for factor in factors:
        if factor.summary is None or (pooled := factor.pooled) is None:
            return None
        evidence = 1.0 if pooled.is_clustered else shrink_sandwich(factor.summary, pooled)[2]
        rows.append((factor.kappa, 1 / factor.df, min(1 / factor.df, evidence * pooled.inverse_df)))
    kappa, inverse_df, shared = np.array(rows).T
    shares = kappa / kappa.sum()
    # The directions share the error of the pooled variance. The rest of their errors average out.
    joint_inverse_df = shares @ shared + shares**2 @ (inverse_df - shared)
    return kappa.mean(), 1 / (shares @ shares), 1 / max(joint_inverse_df, 1 / MAX_DF)


def _combine_panel_factors(factors: list[VarianceFactor]) -> tuple[float, float, float]:
    """Apply the rule once to the mean sandwich, since all directions rest on the same clusters.

    The sandwich overstates the spread of the eigenvalues, and the working variances along its
    eigenvectors understate it. So the numerator's degrees of freedom take the mean of the two.
    """
    summaries = SandwichSummary._make(np.array([factor.summary for factor in factors]).T)
    pooled = PooledVariance._make(np.array([factor.pooled for factor in factors]).T)
    working = np.asarray(pooled.variance)
    shares, sandwich = working / working.sum(), summaries.hc2 + summaries.unobserved * working
    concentration = (shares @ shares + np.sum(sandwich**2) / np.sum(sandwich) ** 2) / 2
    summary = SandwichSummary._make(np.array(summaries) @ shares)
    pooled = PooledVariance._make(np.array(pooled) @ shares)
    kappa, inverse_df, _ = shrink_sandwich(
        summary._replace(hc2=np.mean(summaries.hc2), inverse_df=concentration * summary.inverse_df),
        pooled._replace(variance=working.mean(), inverse_df=concentration * pooled.inverse_df),
    )
    return float(kappa), 1 / concentration, float(1 / inverse_df)


def compute_profile_kappa(factor: VarianceFactor, statistics: ProfileStatistics) -> float:
    """Return the profile's own sandwich, plus what the rule added to the maximizer's."""
    kappa = statistics.sandwich
    if statistics.adjustment is not None:
        kappa = _add_bias_variance(kappa, statistics.adjustment)
    return float(kappa + statistics.curvature_ratio * (factor.kappa - factor.sandwich))


def compute_min_dispersion(leverages: LeverageSummary, j: int) -> float:
    """Return the floor on a named sandwich's κ, which a few events would understate."""
    if leverages.residual_sums is not None:
        kurtosis = split_moments(leverages.residual_sums[j])[0].family_kurtosis
    elif leverages.higher_order is not None:
        kurtosis = leverages.higher_order.fourth_order_bound[j] / 2
    else:
        return 0.0
    return leverages.problem.variance_model.is_known * min(1.0, RARE_EVENT_COUNT * kurtosis)


def _pool_residuals(problem: Problem, moments: ResidualMoments) -> PooledVariance | None:
    """Return None if neither the residuals nor the family give a variance."""
    model, is_clustered = problem.variance_model, problem.sampling_design.cluster is not None
    variance, skewness, kurtosis = 1.0, 0.0, 0.0
    if moments.residual_df > MIN_RESIDUAL_DF and moments.z4 > 0:
        if is_clustered or model is not VarianceModel.FIXED:
            variance = moments.z2 / moments.residual_df
        skewness = moments.z3 / moments.z3_norm / variance**1.5
        kurtosis = max(0.0, moments.z4 / moments.z4_norm / variance / variance - 3)
    elif is_clustered or not model.is_known:
        return None
    statistics = variance, skewness, kurtosis, 1 / max(moments.residual_df, 1)
    return PooledVariance(*statistics, model.is_known, is_clustered, problem.weight_imbalance)


def _match_cluster_loading(moments: ResidualMoments, variance: float) -> float:
    """Return P for a target that compares rows within clusters, while most clusters compare means.

    Under a random intercept, z² exceeds a row's variance in proportion to the cluster's loading.
    """
    if not (moments.row_count and moments.residual_df > MIN_RESIDUAL_DF):
        return variance
    ratio = (1 + moments.t2_loading) / (1 + moments.w_m_loading / moments.residual_df)
    excess = max(0.0, variance - moments.row_z2 / moments.row_count)
    return variance - excess * max(0.0, 1 - ratio)


def _fit_trend(moments: ResidualMoments, pooled: PooledVariance) -> tuple[float, float]:
    """Regress z² on t, and return the last two fields of `SandwichSummary`."""
    if not moments.residual_df > MIN_RESIDUAL_DF:
        return 0.0, 0.0
    center = moments.w_m_t / moments.residual_df

    def center_squares(total: float, linear: float, squares: float) -> float:
        return max(0.0, squares - 2 * center * linear + center**2 * total) + MIN_SQUARES

    trend = (moments.w_z2_t - center * moments.z2) / pooled.variance
    norm = center_squares(moments.w_m2, moments.w_m2_t, moments.w_m2_t2)
    slope = trend / center_squares(moments.w, moments.w_t, moments.w_t2)
    statistic = trend * trend / ((2 + pooled.excess_kurtosis) * norm)
    return statistic, max(0.0, slope * (moments.t3 - center))


def _compute_evidence(squared_statistic: Values, pooled: PooledVariance) -> Values:
    # Unequal sampling weights contradict the working model before any residual is seen.
    return 1 - np.exp(-squared_statistic / EVIDENCE_SCALE) / pooled.weight_imbalance**4


def _compute_newcombe_factors(moments: BinaryMoments, kappa: float) -> tuple[float, float]:
    """Combine Wilson's limits, at a quantile of 2, of the rows on each side of the contrast."""
    squares = moments.squares + 1e-100
    slope, leading = moments.variance_slope / squares, 1 + 4 * moments.fourths / squares**2
    root = np.sqrt(moments.variance * leading + slope**2)
    variances = (((root + np.outer([-1, 1], slope)) / leading) ** 2).sum(axis=1)
    model, raw = (float(sums.sum()) + TINY for sums in moments[-2:])
    mismatch = min(1.0, MISMATCH_RATE * abs(math.log(model) - math.log(raw)))
    variances = np.maximum(variances, mismatch * moments.variance.sum())
    lower, upper = np.maximum(np.sqrt(variances / max(kappa, TINY)), MIN_SIDE_FACTOR).tolist()
    return lower, upper


def _add_bias_variance(kappa: float, adjustment: Adjustment) -> float:
    # The adjustment leaves a bias of about its own size times h²/(1 − h). That matters only with
    # a few rows for each nuisance parameter.
    h = min(MAX_BIAS_LEVERAGE, adjustment.mean_leverage)
    kappa += adjustment.squared_shift * (h * h / (1 - h)) ** 2
    if adjustment.nuisance_count is not None:
        # The bias is a sum of squared nuisance errors, and varies as a χ² does about its mean.
        chi_square_df = max(adjustment.nuisance_count, MIN_NUISANCE_COUNT)
        kappa += min(2 * adjustment.squared_shift / chi_square_df, MAX_CHI_SQUARE_FRACTION * kappa)
    return kappa
