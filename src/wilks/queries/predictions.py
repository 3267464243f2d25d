"""Predictions with intervals, for the mean or for a new observation."""

from collections.abc import Callable, Iterable
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError, suppress_notices, warn_user
from wilks.formula.frame import ModelFrame
from wilks.inference.classical import compute_reference_df
from wilks.inference.covariance import compute_covariance, get_default_sandwich, resolve_cov_type
from wilks.inference.interval import LinearizedTargets
from wilks.linalg.matrices import InformationMatrix
from wilks.model import Model
from wilks.options import validate_choice
from wilks.problems.formula_model import FormulaModel, require_formula_model
from wilks.problems.kernel.model import KernelModel
from wilks.problems.kernel.std_errors import estimate_prediction_errors
from wilks.problems.regression.mixed.model import ConditionalMatrix, MixedModel
from wilks.problems.regression.model import RegressionModel
from wilks.problems.regression.multiple.model import MultiPredictorModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.queries.effects.average import differentiate_inverse_link, get_sampling_weights
from wilks.queries.prediction_variance import build_prediction_variance
from wilks.queries.predictor_means import compute_mean_limits, estimate_mean_errors
from wilks.terms.model_matrix import ModelMatrix
from wilks.units.rows import compute_leverage_adjustment

INTERVAL_KINDS = ("mean", "observation")
COLUMNS = ["estimate", "std_error", "lower", "upper"]

type ErrorEstimator = Callable[[ModelMatrix, ModelFrame | None], Iterable[Array]]
"""From rows (the frame is None if fitted) to their centres, standard errors and df."""


class PredictionEstimates(NamedTuple):
    """Predictions, and the centres and standard errors of ``rows`` on the predictor's scale."""

    estimate: pd.Series
    rows: Indices
    centre: Array
    errors: Array
    df: Array


def build_prediction_table(
    fitted: Model, data: Any, of: str, cov_type: str | None, alpha: float
) -> pd.DataFrame:
    if isinstance(fitted, QuantileLevelsModel):
        return _build_quantile_levels_table(fitted, data, of, cov_type, alpha)
    model = require_formula_model(fitted, "predictions")
    if not len(model.point.coef) and model.family.censored:
        raise UnsupportedError("Kaplan-Meier curves have no predictor. Use survival().")
    validate_choice("interval of", of, INTERVAL_KINDS)
    if of == "observation":
        _validate_observation_interval(model)
    if isinstance(model, MultiPredictorModel):
        return _build_multi_predictor_table(model, data, cov_type, alpha)
    estimate_errors, frame = build_error_estimator(model, cov_type), None
    if data is None:
        estimate, rows = model.compute_fitted_values(), _get_fitted_indices(model)
    else:
        estimate, frame = model.predict(data), model.read_prediction_rows(data)[0]
        rows = frame.rows
    predicted = PredictionEstimates(estimate, rows, *np.empty((3, 0)))
    if len(rows):
        with suppress_notices():
            matrix = model.model_matrix if frame is None else model.build_model_matrix(frame)
        predicted = PredictionEstimates(estimate, rows, *estimate_errors(matrix, frame))
    if of == "mean":
        return _build_mean_intervals(model, predicted, alpha)
    if isinstance(model, MixedModel):
        # A new observation has its own error, and a new level its own effects.
        variances = model.compute_new_variances(matrix) if len(rows) else 0.0
        errors = np.sqrt(predicted.errors**2 + variances)
        return _build_mean_intervals(model, predicted._replace(errors=errors), alpha)
    return _build_observation_intervals(model, predicted, cov_type, alpha)


def _build_quantile_levels_table(
    model: QuantileLevelsModel, data: Any, of: str, cov_type: str | None, alpha: float
) -> pd.DataFrame:
    """The table has a row for each row and level, as for a categorical response."""
    tables = [build_prediction_table(m, data, of, cov_type, alpha) for m in model.models.values()]
    layout = pd.DataFrame(0, tables[0].index, pd.Index(model.models, name="level")).stack()
    return pd.DataFrame(np.stack(tables, 1).reshape(-1, len(COLUMNS)), layout.index, COLUMNS)


def _build_multi_predictor_table(
    model: MultiPredictorModel, data: Any, cov_type: str | None, alpha: float
) -> pd.DataFrame:
    """For a categorical response, the table has a row for each row and level."""
    family, variance = model.problem.family, build_prediction_variance(model, cov_type)
    if data is None:
        estimates, rows = model.compute_fitted_values(), _get_fitted_indices(model)
        matrix: ModelMatrix | None = model.model_matrix
    else:
        estimates, frame = model.predict(data), model.read_prediction_rows(data)[0]
        with suppress_notices():
            rows, matrix = frame.rows, model.build_model_matrix(frame) if frame.size else None
    if isinstance(estimates, pd.DataFrame):
        rows = (rows[:, None] * estimates.shape[1] + np.arange(estimates.shape[1])).ravel()
        estimates = estimates.rename_axis(columns="level").stack()
    centre, errors, df = np.empty((3, 0))
    if matrix is not None:
        centre, errors, df = (a.T.ravel() for a in estimate_mean_errors(family, variance, matrix))
    half_width = np.where(np.isnan(errors), np.inf, _compute_t_quantiles(df, alpha) * errors)
    (lower, upper), means = (
        compute_mean_limits(family, centre, half_width),
        estimates.to_numpy()[rows],
    )
    predicted = PredictionEstimates(estimates, rows, centre, errors, df)
    return _assemble_table(predicted, errors, np.minimum(lower, means), np.maximum(upper, means))


@singledispatch
def build_error_estimator(model: FormulaModel, cov_type: str | None) -> ErrorEstimator:
    """Return what computes the uncertainty of predictions. Each kind of model registers one."""
    raise UnsupportedError("This model's predictions have no intervals. Use `predict`.")


@build_error_estimator.register
def _build_regression_estimator(model: RegressionModel, cov_type: str | None) -> ErrorEstimator:
    variance = build_prediction_variance(model, cov_type)

    def estimate_errors(matrix: ModelMatrix, frame: ModelFrame | None) -> Array:
        out = np.empty((3, matrix.size))
        for block in matrix.split_blocks():
            jacobian, out[0, block] = matrix.evaluate_block(block, variance.point.coef)
            out[1:, block] = variance.compute_errors(jacobian)
        return out

    return estimate_errors


@build_error_estimator.register
def _build_mixed_estimator(model: MixedModel, cov_type: str | None) -> ErrorEstimator:
    """The coefficients' covariance, plus the conditional variance of the known levels' effects."""
    problem, point, maximum = model.problem, model.point, model.solution.maximum
    covariance = compute_covariance(problem, point, np.eye(len(point.coef)), cov_type)
    if cov_type is None:
        # As in the default table, few groups may raise the model's variance but not lower it.
        model_based = compute_covariance(problem, point, np.eye(len(point.coef)), "nonrobust")
    candidates = [covariance] if cov_type else [covariance, model_based]
    df = compute_reference_df(resolve_cov_type(problem, cov_type)[0], point)
    df = df if cov_type else min(df, *(len(f.levels) - 1.0 for f in model.solution.factors))

    def estimate_errors(matrix: ModelMatrix, frame: ModelFrame | None) -> Array:
        assert isinstance(matrix, ConditionalMatrix)
        out = np.full((3, matrix.size), df)
        for block in matrix.split_blocks():
            jacobian, out[0, block] = matrix.evaluate_block(block, point.coef)
            forms = map(
                jacobian.compute_quadratic_forms, map(InformationMatrix.from_dense, candidates)
            )
            out[1, block] = np.max([*forms], axis=0)
        if frame is None:
            conditional = maximum.factorization.compute_row_variances()
        else:
            conditional = maximum.factorization.compute_new_variances(matrix.effects)
        out[1] = np.sqrt(out[1] + maximum.dispersion * conditional)
        return out

    return estimate_errors


@build_error_estimator.register
def _build_kernel_estimator(model: KernelModel, cov_type: str | None) -> ErrorEstimator:
    if cov_type is not None:
        raise UnsupportedError("A kernel curve has one kind of standard error. Leave out cov_type.")
    _validate_no_full_leverage(model)

    def estimate_errors(matrix: ModelMatrix, frame: ModelFrame | None) -> Iterable[Array]:
        fitted_u = model.problem.residualizer.positions.u
        u = fitted_u if frame is None else frame.numeric(model.kernel.variable)
        undersmoothed = model.undersmooth_for_bands(model.kernel.label)
        return estimate_prediction_errors(undersmoothed.problem, undersmoothed.point, matrix, u)

    return estimate_errors


def _validate_no_full_leverage(model: KernelModel) -> None:
    """Smoothing spreads such a parameter's unestimable error over neighbouring predictions."""
    problem, point = model.problem, model.point
    if not (targets := [problem.target(name) for name in problem.all_names]):
        return
    linearized = LinearizedTargets.from_point(point, targets)
    unestimable = linearized.find_unestimable(problem, point, get_default_sandwich(problem))
    if unestimable.any():
        raise UnsupportedError(
            f"'{targets[unestimable.argmax()].name}' rests on a single row or cluster, so "
            "predictions have no standard errors. Merge its level, or write the curve with s()."
        )


def _get_fitted_indices(model: FormulaModel) -> Indices:
    """The position of each row used among the fitted values."""
    if model.rows is None:
        return np.arange(model.model_matrix.size)
    return np.cumsum(np.bincount(model.rows))[model.rows] - 1


@np.errstate(over="ignore", invalid="ignore")
def _build_mean_intervals(
    model: FormulaModel, predicted: PredictionEstimates, alpha: float
) -> pd.DataFrame:
    family, (estimate, rows, centre, errors, df) = model.family, predicted
    half_width = np.where(np.isnan(errors), np.inf, _compute_t_quantiles(df, alpha) * errors)
    means = estimate.to_numpy()[rows]
    lower = np.minimum(means, family.mean(centre - half_width))
    upper = np.maximum(means, family.mean(centre + half_width))
    errors = errors * differentiate_inverse_link(family, centre)[1]
    limits = family.mean(np.array([-np.inf, np.inf]))
    return _assemble_table(predicted, errors, lower, upper, limits)


def _compute_t_quantiles(df: Array, alpha: float) -> Array:
    """Student's quantiles. They cost a microsecond each, and are smooth in 1/df."""
    if not len(df) or df.min() == df.max():
        return -stdtrit(df[:1], alpha / 2)
    grid = np.linspace(1e-12, 1, 2001)
    return np.exp(np.interp(1 / df, grid, np.log(-stdtrit(1 / grid, alpha / 2))))


def _validate_observation_interval(model: FormulaModel) -> None:
    if not (family := model.family).quadratic:
        raise UnsupportedError(
            f"An interval for a new observation needs the gaussian family, not '{family.name}'. "
            "Use of='mean', or fit two quantiles with wilks.Quantile."
        )
    if model.point.precision is not None:
        raise UnsupportedError(
            "With re() a new observation may come from a new group, which its interval would not "
            "allow for. Use of='mean', or fit with `cluster` instead."
        )
    if model.sample.precision is not None:
        raise UnsupportedError(
            "Under var_weights a new observation's variance depends on its weight, which is not "
            "known. Use of='mean'."
        )


def _build_observation_intervals(
    model: FormulaModel, predicted: PredictionEstimates, cov_type: str | None, alpha: float
) -> pd.DataFrame:
    """From the residuals' own quantiles, unless the user asks for normal theory."""
    problem, point = model.problem, model.problem.with_expected_information(model.point)
    if cov_type == "nonrobust":
        variance = problem.estimate_dispersion(point)
        below = above = -stdtrit(compute_reference_df(problem.unclustered(), point), alpha / 2)
    else:
        variance, below, above = _compute_residual_quantiles(model, alpha)
    errors = np.sqrt(variance + predicted.errors**2)
    estimate, scale = predicted.estimate.to_numpy()[predicted.rows], np.nan_to_num(errors, nan=1.0)
    half_widths = np.where(np.isnan(errors), np.inf, [below * scale, above * scale])
    return _assemble_table(predicted, errors, estimate - half_widths[0], estimate + half_widths[1])


def _compute_residual_quantiles(model: FormulaModel, alpha: float) -> tuple[float, float, float]:
    """The error variance, and the standardized residual quantiles below and above zero."""
    point, sample = model.point, model.sample
    residuals = model.compute_residuals().to_numpy()[_get_fitted_indices(model)]
    if isinstance(model, KernelModel):
        residualizer = model.problem.residualizer
        df_fraction = 1 - len(point.coef) / residualizer.residual_df
        residuals = residualizer.correct_leverage(residuals, 0.5, None) / np.sqrt(df_fraction)
        usable = np.ones(len(residuals), bool)
    else:
        leverage = model.model_matrix.compute_variances(point.coef, point.inverse)
        factors = compute_leverage_adjustment(1 - leverage * get_sampling_weights(sample), 0.5)
        residuals, usable = residuals * factors, factors > 0
    freq_weights = np.ones(len(residuals)) if sample.count is None else sample.count
    order = np.flatnonzero(usable)[np.argsort(residuals[usable])]
    weights = (get_sampling_weights(sample) * freq_weights)[order]
    row_count = freq_weights[order].sum()
    if (row_count + 1) * alpha / 2 < 1:
        raise UnsupportedError(
            f"{row_count:.0f} residuals cannot show a tail of {alpha / 2:.2%}. Use a larger "
            "alpha, or cov_type='nonrobust' if the errors are normal."
        )
    residuals, weights = residuals[order], weights * row_count / weights.sum()
    variance = float(weights @ residuals**2 / row_count)
    # A new residual falls below the k-th of n with chance k/(n + 1).
    last, single = weights.cumsum(), weights / freq_weights[order]
    ranks = np.c_[last - weights + single / 2, last - single / 2].ravel() + 0.5
    target_ranks = (row_count + 1) * np.array([alpha / 2, 1 - alpha / 2])
    low, high = np.interp(target_ranks, ranks, residuals.repeat(2)) / (np.sqrt(variance) or 1.0)
    return variance, float(-low), float(high)


def _assemble_table(
    predicted: PredictionEstimates,
    errors: Array,
    lower: Array,
    upper: Array,
    limits: Array | tuple[float, float] = (-np.inf, np.inf),
) -> pd.DataFrame:
    """Rows in levels that were set aside have an estimate, and an interval between the limits."""
    estimate = predicted.estimate.to_numpy()
    out = np.full((len(COLUMNS), len(estimate)), np.nan)
    out[0], has_estimate = estimate, ~np.isnan(estimate)
    out[2, has_estimate], out[3, has_estimate] = limits
    for column, values in zip(out[1:], (errors, lower, upper), strict=True):
        column[predicted.rows] = values
    if unbounded_count := np.count_nonzero(np.isnan(out[1, has_estimate])):
        warn_user(
            f"{unbounded_count} predictions rest on a single row or cluster, or on a level that "
            "was set aside. No residual estimates their variance, so their intervals are unbounded."
        )
    return pd.DataFrame(out.T, predicted.estimate.index, COLUMNS, copy=False)
