"""Average marginal effects: which ones, over which rows, and their intervals."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wilks.arrays import Array
from wilks.errors import (
    DataError,
    OptionError,
    UnsupportedError,
    format_names,
    suggest_name,
    suppress_notices,
    warn_user,
)
from wilks.fitting.sample import read_sample, select_usable_rows
from wilks.formula.expression import Name
from wilks.formula.frame import ModelFrame
from wilks.formula.reading import read_frame
from wilks.formula.table import InputTable
from wilks.inference.analysis import Analysis, InferenceMethod
from wilks.inference.interval import Interval
from wilks.inference.penalty_variance import PENALTY_NOTICE
from wilks.losses.categorical import CategoricalFamily
from wilks.model import Model
from wilks.options import to_list
from wilks.problems.covariates import Covariates
from wilks.problems.formula_model import FormulaModel, exclude_dropped_levels, require_formula_model
from wilks.problems.kernel.model import KernelModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.queries.effects.average import (
    AverageEffect,
    add_sampling_variance,
    compute_population_weights,
)
from wilks.queries.effects.changes import (
    CovariateChange,
    InfinitesimalChange,
    build_default_changes,
    parse_discrete_change,
)

type Variables = str | Iterable[str] | Mapping[str, Any] | None

POPULATION_ROLES = ("trials", "freq_weights", "sampling_weights")

ROUNDING_TOLERANCE = 1e-9
"""Weights or predictors within this relative difference are equal but for rounding."""


def compute_effect_intervals(
    fitted: Model, variables: Variables, data: Any, method: InferenceMethod
) -> list[Interval]:
    if isinstance(fitted, QuantileLevelsModel):
        return [
            replace(interval, target=fitted.problem.embed_target(label, interval.target))
            for label, level in fitted.models.items()
            for interval in compute_effect_intervals(level, variables, data, method)
        ]
    model = require_formula_model(fitted, "marginal effects")
    model.require_rows("An average effect")
    frame, weights, fitted_rows = resolve_rows(model, data)
    predictor, family = model.predictor, model.family
    build = partial(model.build_effect_matrix, is_sampled=frame is fitted_rows)
    omitted_weight, omitted_squares = _weigh_omitted_rows(model, data, frame is fitted_rows)
    factors = {
        name for dropped in model.dropped_levels if dropped.rows for name in dropped.factor.names
    }

    def build_effect(change: CovariateChange) -> AverageEffect:
        if _is_uniform(model, change):
            return AverageEffect(
                change, _take_first_row(frame), np.ones(1), predictor, build, family
            )
        if (name := change.variable) in factors:
            warn_user(f"The effects of '{name}' are averages over its fitted levels' rows.")
            return AverageEffect(change, frame, weights / weights.sum(), predictor, build, family)
        total = weights.sum() + omitted_weight
        squares = omitted_squares / total**2
        return AverageEffect(change, frame, weights / total, predictor, build, family, squares)

    effects = [*map(build_effect, _resolve_changes(model, fitted_rows or frame, variables))]
    if isinstance(family, CategoricalFamily):
        # `replace` would share the caches between the levels.
        effects = [
            AverageEffect(
                each.change, frame, each.row_fractions, predictor, build, family, outcome=level
            )
            for each in effects
            for level in range(len(family.labels))
        ]
    targets = [effect.to_target(sampled=frame is fitted_rows) for effect in effects]
    # A fit's own analysis keeps intervals by name, and the effect of x is not the parameter x.
    analysis = Analysis(model.problem, model.point)
    pairs = zip(analysis.get_intervals(targets, method), effects, strict=True)
    intervals = [_drop_own_smooth_notice(model, i, effect.change.variable) for i, effect in pairs]
    if frame is not fitted_rows:
        return intervals
    return [
        add_sampling_variance(interval, effect, model.sample, analysis, method)
        for interval, effect in zip(intervals, effects, strict=True)
    ]


def _drop_own_smooth_notice(model: FormulaModel, interval: Interval, variable: str) -> Interval:
    """The effect of a smooth's own variable is that curve's slope, and not confounded with it."""
    labels = (each.label for each in model.formula.specials if variable in each.call.names)
    is_own = any(interval.notice == PENALTY_NOTICE.format(label=label) for label in labels)
    return replace(interval, notice=None) if is_own else interval


def _weigh_omitted_rows(model: FormulaModel, data: Any, is_fitted: bool) -> tuple[float, float]:
    """The weight of the rows in dropped levels, and the sum of its squares over their units.

    Their mean is at a limit whatever the covariates, so their effects count as zeros.
    """
    if not model.dropped_levels or model.rows is None:
        return 0.0, 0.0
    if not is_fitted:
        means, weights = model.read_prediction_rows(data)[1], _read_weights(model, data)
        return float(np.sum(~np.isnan(means) * (1.0 if weights is None else weights))), 0.0
    frame = select_usable_rows(model.formula, model.specification.frame)
    sample = read_sample(model.formula, frame, model.family)
    limits = [(dropped.factor, dropped.limits) for dropped in model.dropped_levels]
    is_at_limit = ~np.isnan(exclude_dropped_levels(frame, limits)[1][frame.rows])
    all_weights = compute_population_weights(sample)
    # Each sample scales its sampling weights to a mean of one.
    fitted_total = compute_population_weights(model.sample).sum()
    weights = all_weights * is_at_limit * fitted_total
    weights /= all_weights[np.isin(frame.rows, model.rows)].sum()
    squares = weights**2 / (1 if sample.count is None else sample.count)
    if sample.cluster is not None:
        squares = np.bincount(sample.cluster, weights) ** 2
    return float(weights.sum()), float(squares.sum())


def _is_uniform(model: FormulaModel, change: CovariateChange) -> bool:
    """Whether the change does the same to every row, so that one stands for all."""
    formula, main_effect = model.formula, (Name(change.variable),)
    groups = [term.variables for term in formula.regressors]
    others = [*(special.call for special in formula.specials), *formula.offsets]
    if model.family.link != "identity" or any(change.variable in expr.names for expr in others):
        return False
    matching = [group for group in groups if any(change.variable in expr.names for expr in group)]
    if isinstance(change, InfinitesimalChange):
        return matching == [main_effect]
    names = {name for group in matching for expr in group for name in expr.names}
    return names == {change.variable}


def _take_first_row(frame: Covariates) -> Covariates:
    return Covariates.from_frame(frame.take(np.arange(1)))


def _match_fitted_rows(model: FormulaModel, frame: ModelFrame) -> Covariates | None:
    """The fit's own rows in its order, if the frame still holds them where they were."""
    rows = model.get_row_indices()
    indices = np.minimum(np.searchsorted(frame.rows, rows), frame.size - 1)
    if frame.total_rows != len(model.index) or not np.array_equal(frame.rows[indices], rows):
        return None
    fitted_rows: ModelFrame = Covariates.from_frame(frame)
    if model.rows is not None:
        fitted_rows = fitted_rows.take(indices)
    assert isinstance(fitted_rows, Covariates)
    matrix, coef = model.model_matrix, model.point.coef
    for block in matrix.split_blocks():
        fitted = matrix.evaluate_block(block, coef)[1]
        block_rows = fitted_rows.take(np.arange(block.start, block.stop))
        try:
            with suppress_notices():
                predicted = model.build_model_matrix(block_rows).predict(coef)
        except DataError:
            return None
        if not np.abs(predicted - fitted).max() <= ROUNDING_TOLERANCE * np.abs(fitted).max():
            return None
    return fitted_rows


def _read_weights(model: FormulaModel, data: Any) -> Array | None:
    """The product of the fit's trials and weight columns in ``data``; None if it has none."""
    sources = model.specification.frame.get_contents()[2]
    requested = [Name(sources[role]) for role in POPULATION_ROLES if role in sources]
    columns = set(InputTable(data).names)
    candidates = (*requested, model.formula.trials)
    expressions = tuple(each for each in candidates if each and columns >= set(each.names))
    if not expressions:
        return None
    formula = replace(model.formula, linear=(), endogenous=(), specials=(), offsets=expressions)
    read = read_frame(formula, data, functions=model.functions, predicting=True)
    factors = np.array([read.numeric(each) for each in expressions])
    # As in the fit, a row with a missing weight is dropped.
    weights = np.bincount(read.rows, factors.prod(axis=0), read.total_rows)
    if (factors < 0).any():
        raise DataError(
            f"The weights {format_names([each.text for each in expressions])} in `data` must be "
            "zero or more. Correct them, or drop those columns to weight rows equally."
        )
    return weights


def resolve_rows(model: FormulaModel, data: Any) -> tuple[Covariates, Array, Covariates | None]:
    """The rows to average over, their weights, and the fit's own rows if they are at hand."""
    fitted_weights, fitted_rows = compute_population_weights(model.sample), model.covariates
    new_rows = None if data is None else model.read_prediction_rows(data)[0]
    if new_rows is not None and not new_rows.size:
        raise DataError("No row of `data` is complete, so there is nothing to average over.")
    weights = None if new_rows is None else _read_weights(model, data)
    if new_rows is not None and (matched := _match_fitted_rows(model, new_rows)):
        fitted_rows, ratios = matched, np.ones(1)
        if weights is not None:
            ratios = weights[fitted_rows.rows] / fitted_weights
        if np.ptp(ratios) < ROUNDING_TOLERANCE * ratios.max():
            return fitted_rows, fitted_weights, fitted_rows
    if fitted_rows is None:
        fitted_rows = _match_fitted_rows(model, model.specification.frame)
    if new_rows is not None:
        # Reading gives the errors and notices that a prediction would.
        model.build_model_matrix(new_rows)
        if weights is None and new_rows.size > 1 and np.ptp(fitted_weights) > ROUNDING_TOLERANCE:
            warn_user(
                "`data` has none of the fit's weight columns, so it is averaged without weights."
            )
        weights = np.ones(new_rows.size) if weights is None else weights[new_rows.rows]
        if not weights.any():
            raise DataError("Every complete row of `data` has a weight of zero. Correct them.")
        return Covariates.from_frame(new_rows), weights, fitted_rows
    if fitted_rows is None:
        raise DataError(
            "The table has been changed since it was fitted, and was too large to copy. Pass "
            "the original, as in effects(data=table), or fit again."
        )
    return fitted_rows, fitted_weights, fitted_rows


def _resolve_changes(
    model: FormulaModel, frame: Covariates, variables: Variables
) -> list[CovariateChange]:
    probe = _take_first_row(frame)
    with suppress_notices():
        model.build_model_matrix(probe)

    def build_changes(variable: object, values: object = None) -> list[CovariateChange]:
        if not isinstance(variable, str) or variable not in frame.columns:
            suggestion = suggest_name(variable, frame.columns)
            raise OptionError(f"The formula has no covariate {variable!r}. {suggestion}")
        if isinstance(model, KernelModel) and variable in model.kernel.variable.names:
            raise UnsupportedError(
                f"'{variable}' acts through {model.kernel.label}, which has no coefficients to "
                "average. Use curve(derivative=1), or write the curve with s()."
            )
        if values is not None:
            return [parse_discrete_change(variable, values)]
        return build_default_changes(variable, frame, probe.factors)

    if isinstance(variables, Mapping):
        return [change for pair in variables.items() for change in build_changes(*pair)]
    if variables is not None:
        return [change for name in to_list(variables) for change in build_changes(name)]
    changes = []
    for name in _list_explanatory_columns(model, frame):
        try:
            changes += build_changes(name)
        except UnsupportedError as reason:
            warn_user(f"One effect is left out. {reason}")
    return changes


def _list_explanatory_columns(model: FormulaModel, frame: Covariates) -> list[str]:
    """The columns that are more than an offset or the groups of a random intercept."""
    formula = frame.formula
    names_in_mean = getattr(model.family, "mean_predictors", ())
    formulas = formula, *(each for name, each in formula.extra_formulas if name in names_in_mean)
    expressions = [v for each in formulas for term in each.regressors for v in term.variables]
    calls = [special.call for each in formulas for special in each.specials]
    expressions += [call for call in calls if call.function != "re"]
    names = dict.fromkeys(name for expression in expressions for name in expression.names)
    return [name for name in names if name in frame.columns]
