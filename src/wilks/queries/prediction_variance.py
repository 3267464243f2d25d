"""What a regression's predictions need for their intervals."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from wilks.arrays import TINY, Array
from wilks.errors import UnsupportedError
from wilks.inference.bands import compute_allowances, compute_sparsity
from wilks.inference.classical import compute_reference_df
from wilks.inference.covariance import compute_covariance, get_default_sandwich, resolve_cov_type
from wilks.inference.estimability import MAX_FULL_LEVERAGE_FRACTION, find_unestimable
from wilks.inference.leverage import LeverageSummary, has_known_variance
from wilks.inference.variance_factor import (
    PooledVariance,
    SandwichSummary,
    compute_variance_factor,
    shrink_sandwich,
)
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import InformationMatrix
from wilks.problem import Point, Problem
from wilks.problems.regression import whole_terms
from wilks.problems.regression.model import RegressionModel
from wilks.problems.regression.problem import RegressionProblem
from wilks.queries.effects.average import get_sampling_weights
from wilks.sampling.clusters import Clusters
from wilks.sampling.independent import IndependentRows

PROBE_COUNT = 24
"""The fitted rows whose degrees of freedom are computed. Other rows' are interpolated."""

NULL_EIGENVALUE_RATIO, NULL_DISPERSION_RATIO = 1e-9, 0.02
"""A sandwich's direction is tested for full leverage if its eigenvalue is below these fractions of
the largest or, without a leverage correction, of the dispersion."""


class DfInterpolation(NamedTuple):
    """The inputs of the variance rule at increasing xᵀF⁻¹x, which is large where units are few."""

    unscaled_variances: Array
    concentration: Array  # 1/df by Bell and McCaffrey, plus b² for the rows of leverage 1
    family_kurtosis: Array
    sparsity: Array  # `compute_sparsity`
    pooled: PooledVariance | None  # for independent rows, which share it between all directions


class PredictionVariance(NamedTuple):
    """The predictor xᵀv of the fit at ``point`` has the mean squared error xᵀ·mse_matrix·x.

    Attributes
    ----------
    full_leverage_directions : array
        Directions, one a row, whose variance no residual estimates.
    model_moments : pair of InformationMatrix, optional
        The variance and the squared bias that the penalties imply, at a dispersion of 1.
    dispersion : float
        The sandwich's mean ratio to that variance.
    """

    problem: Problem
    point: Point
    mse_matrix: InformationMatrix
    df: float | DfInterpolation
    full_leverage_directions: Array
    model_moments: tuple[InformationMatrix, InformationMatrix] | None = None
    dispersion: float = 1.0

    def compute_errors(self, jacobian: JacobianBlock) -> tuple[Array, Array]:
        """Some rows' standard errors, NaN if they have none, and degrees of freedom."""
        variances = np.maximum(jacobian.compute_quadratic_forms(self.mse_matrix), 0)
        directions, unobserved = self.full_leverage_directions, np.zeros(len(variances))
        if len(directions) or isinstance(self.df, DfInterpolation):
            unscaled = np.maximum(jacobian.compute_variances(self.point.inverse), TINY)
        if len(directions):
            projection = InformationMatrix.from_dense(directions.T @ directions)
            unobserved = jacobian.compute_quadratic_forms(projection) / unscaled
        if not isinstance(self.df, DfInterpolation):
            variances[unobserved > MAX_FULL_LEVERAGE_FRACTION] = np.nan
            return np.sqrt(variances), np.full(len(variances), self.df)
        knots, pooled = self.df.unscaled_variances, self.df.pooled
        inverse_df, kurtosis, sparsity = (np.interp(unscaled, knots, each) for each in self.df[1:4])
        information, bias = unscaled, 0 * unscaled
        if self.model_moments is not None:
            information, bias = map(jacobian.compute_quadratic_forms, self.model_moments)
            information = np.maximum(information, TINY)
        if pooled is None:
            variances[unobserved > MAX_FULL_LEVERAGE_FRACTION] = np.nan
        else:
            inputs = variances / information, inverse_df - unobserved**2, unobserved, kurtosis
            kappa, inverse_df = np.broadcast_arrays(
                *shrink_sandwich(SandwichSummary(*inputs), pooled)[:2]
            )
            variances = kappa * information
        if pooled is None or self.model_moments is not None:
            assumed, bias = self.dispersion * information, self.dispersion * bias
            floor, fraction = compute_allowances(self.problem, variances, assumed, sparsity)
            adjusted = np.maximum(variances + floor * assumed + fraction * bias, TINY)
            # What was added borrows its scale from all rows, so it is not noisy.
            inverse_df, variances = inverse_df * (variances / adjusted) ** 2, adjusted
        return np.sqrt(variances), 1 / np.fmax(inverse_df, TINY)


def build_prediction_variance(model: RegressionModel, cov_type: str | None) -> PredictionVariance:
    """By default as the bands of curves: a sandwich and a bias, about a less smoothed fit."""
    problem, point = model.problem, model.point
    units = resolve_cov_type(problem, cov_type)[0]
    if cov_type is None and (problem.firth or model.predictor.random_terms):
        _validate_model_based_errors(problem)
        cov_type, units = "nonrobust", problem
    elif cov_type is None and has_known_variance(problem) and problem.is_exact(point):
        cov_type = "nonrobust"
    elif cov_type is None:
        problem, point = _undersmooth_terms(problem, point)
        units = problem
    point, size = problem.with_expected_information(point), len(point.coef)
    df, directions = compute_reference_df(units, point), np.empty((0, size))
    if model.predictor.has_absorbed_factor:
        matrix = _compute_absorbed_covariance(problem, point, cov_type)
        return PredictionVariance(problem, point, matrix, df, directions)
    resolved = cov_type or get_default_sandwich(problem)
    covariance = compute_covariance(problem, point, np.eye(size), resolved)
    is_model_based = cov_type == "nonrobust" or problem.is_exact(point)
    if not is_model_based:
        directions = _find_full_leverage_directions(problem, point, covariance, resolved)
    if is_model_based or cov_type is not None:
        matrix = InformationMatrix.from_dense(covariance)
        return PredictionVariance(problem, point, matrix, df, directions)
    variance, bias, dispersion = _compute_model_moments(point, covariance)
    moments = InformationMatrix.from_dense(variance), InformationMatrix.from_dense(bias)
    fields = InformationMatrix.from_dense(covariance), _build_df_interpolation(problem, point)
    is_penalized = point.penalty.any()
    return PredictionVariance(
        problem, point, *fields, directions, moments if is_penalized else None, dispersion
    )


def _validate_model_based_errors(problem: RegressionProblem) -> None:
    """Separated data leave no residuals, and a random level is one draw: no sandwich serves."""
    groups = [None, *(term.size for term in problem.design.predictor.random_terms)]
    weighted = np.ptp(get_sampling_weights(problem.sample)) > 1e-9
    design = problem.sampling_design
    is_simple = type(design) in (IndependentRows, Clusters)
    if weighted or not is_simple or design.cluster_count not in groups:
        raise UnsupportedError(
            "With random effects or separation, predictions have only model-based standard "
            "errors, which ignore this fit's clusters, times or sampling weights. Pass "
            "cov_type='nonrobust' to accept that."
        )


def _undersmooth_terms(problem: RegressionProblem, point: Point) -> tuple[RegressionProblem, Point]:
    for term in problem.design.predictor.terms:
        if any(penalty.undersmooth.any() for penalty in term.penalties()):
            problem, point = whole_terms.undersmooth_for_bands(problem, point, term)
    return problem, point


def _compute_absorbed_covariance(
    problem: RegressionProblem, point: Point, cov_type: str | None
) -> InformationMatrix:
    if cov_type != "nonrobust":
        raise UnsupportedError(
            f"A prediction holds a level of {problem.design.predictor.terms[-1].label}, and an "
            "absorbed factor's levels have no robust standard errors. Pass cov_type='nonrobust' "
            "if the rows are independent and the family's variance is right."
        )
    if not (inverse := point.inverse.refine(np.inf)).has_exact_leverages:
        raise UnsupportedError(
            "The fixed effects have too many levels for the variance of each prediction. Use "
            "`predict`, or `effects` for an average."
        )
    # Any estimable function shows the dispersion. This one's unscaled variance is its sum.
    gradient = point.information.dot(np.ones((1, len(point.coef))))
    scale = compute_covariance(problem, point, gradient, cov_type) / gradient.sum()
    return inverse.select_inverse().scale_by(scale.item())


def _compute_model_moments(point: Point, sandwich: Array) -> tuple[Array, Array, float]:
    """The variance, the squared bias that the penalties imply, and the sandwich's dispersion."""
    inverse, information = point.inverse.get_inverse_block(), point.curvature.get_core_block()
    smoother = inverse @ information
    dispersion = np.vdot(sandwich, information) / np.vdot(smoother, smoother.T)
    return smoother @ inverse, inverse @ point.penalty @ inverse, float(dispersion)


def _find_full_leverage_directions(
    problem: Problem, point: Point, sandwich: Array, cov_type: str
) -> Array:
    """The directions in which the sandwich is nearly zero because of the units' leverage."""
    root = point.inverse.get_root()
    sizes, axes = np.linalg.eigh(root.T @ sandwich @ root)
    kind = problem.sampling_design.cov_types[cov_type]
    is_corrected = kind.additive and kind.power
    floor = 0 if is_corrected else NULL_DISPERSION_RATIO * problem.estimate_dispersion(point)
    threshold = np.fmax(NULL_EIGENVALUE_RATIO * sizes[-1], floor)
    directions = np.ascontiguousarray(point.inverse.solve((root @ axes[:, sizes <= threshold]).T))
    return directions[find_unestimable(problem, point, directions, cov_type)]


def _build_df_interpolation(problem: RegressionProblem, point: Point) -> DfInterpolation:
    """The inputs of the variance rule at fitted rows, most of high leverage."""
    problem.require_rows("A prediction's default interval, unlike one with a `cov_type`,")
    matrix, inverse = problem.design, point.inverse
    unscaled = matrix.compute_variances(point.coef, inverse)
    order = np.argsort(-unscaled)[: np.count_nonzero(unscaled > 0)]
    ranks = np.r_[np.geomspace(1, len(order), PROBE_COUNT - 8), np.linspace(1, len(order), 8)]
    probes = order[np.unique(np.round(ranks).astype(int))[::-1] - 1]
    jacobian = matrix.take(probes).evaluate_block(slice(0, len(probes)), point.coef)[0]
    directions = inverse.solve(jacobian.dot(np.eye(len(point.coef))).T)
    directions = np.ascontiguousarray(directions / np.sqrt(unscaled[probes])[:, None])
    summary = LeverageSummary.from_problem(problem, point, directions)
    factors = [compute_variance_factor(summary, j) for j in range(len(probes))]
    unobserved, kurtosis = np.transpose([f.summary[2:4] if f.summary else (0, 0) for f in factors])
    concentration = np.minimum(1, 1 / np.array([f.design_df for f in factors]) + unobserved**2)
    # A mean of m rows has m − 1 degrees of freedom. Without smoothing, those are allowance enough.
    sparsity = compute_sparsity(problem, 1 / concentration + 1) * point.penalty.any()
    # Rows of equal xᵀF⁻¹x but for rounding, as in a balanced design, must get one answer.
    groups = np.r_[0, np.cumsum(np.diff(unscaled[probes]) > 1e-6 * unscaled[probes][1:])]
    sizes = np.bincount(groups)
    columns = unscaled[probes], concentration, kurtosis, sparsity
    knots, *tabulated = (np.bincount(groups, values) / sizes for values in columns)
    concentration, kurtosis, sparsity = (
        isotonic_regression(each, weights=sizes).x for each in tabulated
    )
    pooled = factors[0].pooled if summary.is_signed else None
    return DfInterpolation(knots, concentration, kurtosis, sparsity, pooled)
