"""Tests of several restrictions at once.

Under the hypothesis the score and likelihood ratio statistics are weighted sums of χ²₁, whose
weights the sandwich gives. In small samples those weights are themselves noisy, so the null
distribution is that of the statistic when each unit's restricted score changes sign at random.
With few units for each restriction that distribution is too coarse to reject anything, so the
calibrated test moves to an F distribution whose weights follow the rule of `variance_factor`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr

from wilks.arrays import TINY, Array
from wilks.errors import UnsupportedError
from wilks.inference.classical import compute_reference_df
from wilks.inference.covariance import compute_covariance, compute_df_factor, resolve_cov_type
from wilks.inference.design_effect import compute_design_effects, has_dependent_units
from wilks.inference.estimability import find_nested, validate_estimable
from wilks.inference.leverage import LeverageSummary, has_variance_model
from wilks.inference.restricted import (
    Restriction,
    WhitenedRestriction,
    fit_restricted,
    restrict_point,
)
from wilks.inference.variance_factor import compute_joint_factor, compute_variance_factor
from wilks.problem import Point, Problem, Units, has_gaussian_errors

MIN_DF_PER_RESTRICTION = 3
"""With fewer of a design's degrees of freedom for each restriction, no covariance is inverted."""

MAX_POOLED_UNITS, MIN_SIGN_FLIP_UNITS = 3, 8
"""The weight of the sign flips rises from 0 to 1 between these effective units for each
restriction. The flipped statistic cannot exceed its mean times that number."""

MIN_EIGENVALUE_RATIO = 1e-10
"""A covariance with a smaller reciprocal condition number is singular."""

MIN_SKEWNESS = 1e-3
"""Below this, the normal distribution replaces the χ² with the same cumulants."""


class JointTestResult(NamedTuple):
    statistic: float
    df: float
    p_value: float


class QuadraticFormCumulants(NamedTuple):
    """The first three cumulants of a quadratic form."""

    mean: float
    variance: float
    third: float

    @classmethod
    def from_covariance(cls, matrix: Array) -> QuadraticFormCumulants:
        """Of |z|² for a normal z with this covariance."""
        square = matrix @ matrix
        return cls(matrix.trace(), 2 * square.trace(), 8 * float(np.vdot(square, matrix)))

    def compute_tail_probability(self, value: float) -> float:
        """By the shifted, scaled χ² with the same cumulants."""
        if not self.variance > 1e-12 * self.mean**2:
            return np.nan
        skewness = self.third / self.variance**1.5
        standard = (value - self.mean) / np.sqrt(self.variance)
        if skewness < MIN_SKEWNESS:
            return float(ndtr(-standard))
        df = 8 / skewness**2
        return float(chdtrc(df, max(0.0, df + standard * np.sqrt(2 * df))))


def run_wald_test(
    problem: Problem,
    point: Point,
    restriction: Restriction,
    cov_type: str | None,
    *,
    penalized: bool = False,
) -> JointTestResult:
    """The estimate's squared distance in its covariance, against χ², F or Hotelling's T².

    A penalty leaves that covariance nearly singular, so the distance is then in the information,
    against the weighted χ².
    """
    point = problem.with_expected_information(point)
    whitened = WhitenedRestriction.from_point(point, restriction)
    validate_estimable(problem, point, whitened.directions, cov_type)
    problem, cov_type = resolve_cov_type(problem, cov_type)
    count, df = len(whitened.values), compute_reference_df(problem, point, cov_type)
    matrix = np.nan_to_num(compute_covariance(problem, point, whitened.gradients, cov_type))
    if penalized:
        cumulants = QuadraticFormCumulants.from_covariance(matrix)
        distance = float(whitened.values @ whitened.values)
        weight = cumulants.variance / 2 / cumulants.mean
        p_value = cumulants.compute_tail_probability(distance)
        return JointTestResult(distance / weight, cumulants.mean / weight, p_value)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    if eigenvalues[0] <= MIN_EIGENVALUE_RATIO * eigenvalues[-1] or df < count:
        raise UnsupportedError(
            f"The {cov_type} covariance of these {count} restrictions is singular, so there is no "
            "Wald test. Test fewer restrictions, or use the default method."
        )
    statistic = float((whitened.values @ eigenvectors) ** 2 @ (1 / eigenvalues))
    if np.isinf(df):
        return JointTestResult(statistic, count, float(chdtrc(count, statistic)))
    denominator_df = df if problem.sampling_design.get_reference_df() is None else df - count + 1
    if cov_type == "CR2" and count > 1:
        # Pustejovsky and Tipton's idea: Hotelling's T² at the design's own degrees of freedom.
        df = max(count, _compute_design_df(problem, point, whitened.directions))
        denominator_df = df - count + 1
    p_value = float(fdtrc(count, denominator_df, statistic * denominator_df / df / count))
    return JointTestResult(statistic, count, p_value)


def _compute_design_df(problem: Problem, point: Point, directions: Array) -> float:
    """The harmonic mean of Bell and McCaffrey's degrees of freedom along some directions."""
    leverages = LeverageSummary.from_problem(problem, point, directions)
    return len(directions) / sum(1 / leverages.compute_design_df(j) for j in range(len(directions)))


def run_restricted_test(
    problem: Problem,
    point: Point,
    restriction: Restriction,
    statistic: str,
    cov_type: str | None = None,
    *,
    penalized: bool = False,
    given: Array | None = None,
) -> JointTestResult:
    """A test that fits the hypothesis. ``statistic`` is "score", "ratio" or "distance".

    ``penalized`` says that a penalty acts on the restricted directions, and weights them.
    ``given`` holds the normals of the interactions that a type II likelihood ratio leaves out.
    """
    original, design = problem, problem.sampling_design
    problem, cov_type = resolve_cov_type(problem, cov_type or design.default_sandwich)
    null = fit_restricted(problem, point, restriction)
    larger, smaller = point, null
    if given is not None and statistic == "ratio" and cov_type == "nonrobust":
        larger, smaller = (
            fit_restricted(problem, point, Restriction.from_normals(normals))
            for normals in (given, np.vstack([given, restriction.evaluate(point.coef)[1]]))
        )
    ratio = max(0.0, 2 * (larger.value - smaller.value))
    null = problem.with_expected_information(null)
    directions = (whitened := WhitenedRestriction.from_point(null, restriction)).directions
    model_covariance = null.curvature.dot(directions) @ directions.T
    df = float(model_covariance.trace()) if penalized else len(directions)
    score, dispersion = directions @ null.score, problem.estimate_dispersion(point)
    at_estimate = WhitenedRestriction.from_point(point, restriction)
    vector = score if statistic == "score" else at_estimate.values
    value = ratio if statistic == "ratio" else float(vector @ vector)
    if cov_type == "nonrobust":
        cumulants = QuadraticFormCumulants.from_covariance(model_covariance)
        p_value = cumulants.compute_tail_probability(value / dispersion)
        if has_gaussian_errors(problem) and not penalized:
            p_value = fdtrc(df, compute_reference_df(problem, point), value / dispersion / df)
        return JointTestResult(float(value / dispersion), df, float(p_value))
    if not (kind := problem.sampling_design.cov_types[cov_type]).additive:
        # Sign flips would need independent units.
        validate_estimable(original, null, directions, cov_type)
        covariance = compute_covariance(problem, point, whitened.gradients, cov_type)
        if has_dependent_units(problem):
            studentized = score if statistic == "score" and not penalized else None
            return _run_design_test(problem, point, whitened, covariance, value, studentized)
        p_value = QuadraticFormCumulants.from_covariance(covariance).compute_tail_probability(value)
        return JointTestResult(float(value / dispersion), df, p_value)
    nuisance, units = restrict_point(null, restriction), problem.unit_count
    scaled = directions * (compute_df_factor(problem, null) if kind.df_corrected else 1.0) ** 0.5
    cumulants = _compute_flip_cumulants(problem, null, nuisance, scaled, kind.power)
    reported = value * df / (cumulants.mean + TINY) if statistic == "score" else value / dispersion
    p_value = np.maximum(cumulants.compute_tail_probability(value), 2.0 ** (1 - units))
    result = JointTestResult(float(reported), df, float(p_value))
    is_poolable = not penalized and has_variance_model(original)
    weight = _weigh_pooled_test(problem, null, directions) if is_poolable else 0.0
    if weight and statistic == "score":
        return _blend_results(_run_pooled_test(problem, point, restriction, value), result, weight)
    if weight == 1:
        # A named sandwich has no working variance to use where the flips can reject nothing.
        validate_estimable(original, point, at_estimate.directions, cov_type)
    return result


def _blend_results(
    pooled: JointTestResult | None, flipped: JointTestResult, weight: float
) -> JointTestResult:
    """Return the weighted geometric means. The flips give no p-value if they change nothing."""
    if pooled is None or np.isnan(flipped.p_value):
        return pooled or flipped
    statistic, _, p_value = np.power(pooled, weight) * np.power(flipped, 1 - weight)
    return JointTestResult(float(statistic), pooled.df, float(p_value))


def _weigh_pooled_test(problem: Problem, null: Point, directions: Array) -> float:
    """Return the weight of `_run_pooled_test` in the log of the p-value."""

    def sum_squared_information(units: Units) -> float:
        information = units.compute_information(directions, null.inverse).sum(axis=0)
        return units.compute_total(information**2)

    # The units' information sums to the number of restrictions.
    unit_ratio = len(directions) / (problem.map_units(sum_squared_information, null) + TINY)
    return float(np.interp(unit_ratio, [MAX_POOLED_UNITS, MIN_SIGN_FLIP_UNITS], [1, 0]))


def _run_pooled_test(
    problem: Problem, point: Point, restriction: Restriction, score: float
) -> JointTestResult | None:
    """Refer the ``score`` statistic to Box's F, with a κ for each eigenvector of the sandwich."""
    point = problem.with_expected_information(point)
    whitened = WhitenedRestriction.from_point(point, restriction)
    sandwich = np.nan_to_num(compute_covariance(problem, point, whitened.gradients, None))
    directions = np.ascontiguousarray(np.linalg.eigh(sandwich)[1].T @ whitened.directions)
    leverages, count = LeverageSummary.from_problem(problem, point, directions), len(directions)
    joint = compute_joint_factor([compute_variance_factor(leverages, j) for j in range(count)])
    if joint is None or find_nested(problem, point, directions).any():
        return None
    kappa, numerator_df, denominator_df = joint
    p_value = fdtrc(numerator_df, denominator_df, score / kappa / count)
    return JointTestResult(score / kappa, count, float(p_value))


def _run_design_test(
    problem: Problem,
    point: Point,
    whitened: WhitenedRestriction,
    covariance: Array,
    value: float,
    score: Array | None,
) -> JointTestResult:
    """Refer ``value`` to Rao and Scott's F, or where the design allows studentize the ``score``."""
    point = problem.with_expected_information(point)
    # These axes do not depend on how the restrictions are written, nor on the clusters' noise.
    axes = np.linalg.eigh(compute_covariance(problem, point, whitened.gradients, "HC0"))[1].T
    gradients = axes @ whitened.gradients
    directions = point.inverse.solve(gradients)
    scales = np.vecdot(directions, gradients)
    effects = compute_design_effects(problem, point, directions / np.sqrt(scales)[:, None])
    covariance = axes @ covariance @ axes.T
    factors = np.sqrt(effects.variance * scales / np.maximum(covariance.diagonal(), TINY))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(factors, factors))
    count, df = len(axes), float(1 / np.mean(1 / np.minimum(effects.df, problem.nobs)))
    is_regular = eigenvalues[0] > MIN_EIGENVALUE_RATIO * eigenvalues[-1]
    if score is not None and is_regular and df >= MIN_DF_PER_RESTRICTION * count:
        statistic = float((axes @ score @ eigenvectors) ** 2 @ (1 / eigenvalues))
        p_value = fdtrc(count, df - count + 1, statistic * (df - count + 1) / df / count)
        return JointTestResult(statistic, count, float(p_value))
    mean = eigenvalues.sum() + TINY
    effective_count = mean**2 / (eigenvalues @ eigenvalues + TINY)
    p_value = fdtrc(effective_count, effective_count * df, value / mean)
    return JointTestResult(float(value * count / mean), count, float(p_value))


class SignFlipSums(NamedTuple):
    """Sums over the units' scores u along the restricted directions."""

    outer: Array  # Σuuᵀ
    weighted_outer: Array  # Σ|u|²uuᵀ
    sixth: float  # Σ|u|⁶

    def compute_cumulants(self) -> QuadraticFormCumulants:
        """Of |Σ±u|², in which no unit's own square varies."""
        normal = QuadraticFormCumulants.from_covariance(self.outer)
        third = normal.third - 24 * np.vdot(self.outer, self.weighted_outer) + 16 * self.sixth
        variance = normal.variance - 2 * self.weighted_outer.trace()
        return QuadraticFormCumulants(normal.mean, variance, float(third))


def _compute_flip_cumulants(
    problem: Problem, null: Point, nuisance: Point, directions: Array, power: float
) -> QuadraticFormCumulants:
    def sum_block(units: Units) -> SignFlipSums:
        scores = units.compute_scores(nuisance.inverse, power).dot(directions)
        norms = (scores * scores).sum(axis=0)
        counted = scores if units.count is None else scores * units.count
        sixth = units.compute_total(norms**3)
        return SignFlipSums(counted @ scores.T, (counted * norms) @ scores.T, sixth)

    return problem.map_units(sum_block, null).compute_cumulants()
