"""The rows whose survival is estimated: a table's, the fitted ones, or those set to each level."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError, UnsupportedError, suggest_name, warn_user
from wilks.formula.columns import read_column
from wilks.formula.factor import Factor, format_level_label, recode
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula
from wilks.formula.reading import read_frame
from wilks.formula.survival import read_strata
from wilks.problems.covariates import Covariates
from wilks.problems.regression.model import RegressionModel
from wilks.queries.effects.intervals import resolve_rows
from wilks.queries.survival.estimators import SurvivalRows
from wilks.terms.linear import MAX_REPORTED_LEVELS
from wilks.terms.model_matrix import ModelMatrix

type Groups = str | Mapping[str, Iterable[Any]] | None

UNGROUPED_LABEL = "all"


class LabelledRows(NamedTuple):
    """The complete ``rows``, at ``positions`` among all ``labels``."""

    rows: SurvivalRows
    positions: Indices
    labels: pd.Index
    eventless: Indices
    """The positions of the rows in levels that were set aside for having no event."""


class Populations(NamedTuple):
    """The same rows with the variable ``name`` set to each level. ``weights`` add up to one."""

    name: str
    levels: dict[str, SurvivalRows]
    weights: Array
    is_sampled: bool
    """The rows are the fitted ones, so their covariates add to the variance."""

    @property
    def strata(self) -> Indices:
        return np.concatenate([rows.stratum for rows in self.levels.values()])


def get_fitted_strata(model: RegressionModel) -> Indices:
    sample = model.sample
    return np.zeros(len(sample.y), np.int32) if sample.stratum is None else sample.stratum


def read_rows(model: RegressionModel, data: Any) -> LabelledRows:
    """Without ``data``, the fitted rows; or one for each stratum, if there are no covariates."""
    eventless = np.empty(0, int)
    if data is not None:
        frame, limits = model.read_prediction_rows(data)
        strata, eventless = _read_strata(model, data, frame), np.flatnonzero(~np.isnan(limits))
        frame = frame.filter_rows(strata >= 0)
        matrix, strata = model.build_model_matrix(frame), strata[strata >= 0]
        positions, labels = frame.rows, frame.index
    elif model.formula.predictors:
        matrix, strata, indices = (
            model.model_matrix,
            get_fitted_strata(model),
            model.get_row_indices(),
        )
        positions, labels = np.argsort(np.argsort(indices)), model.index[np.sort(indices)]
    else:
        labels = pd.Index(model.sample.stratum_labels or [UNGROUPED_LABEL])
        positions = strata = np.arange(len(labels))
        matrix = model.model_matrix.take(0 * positions)
    return LabelledRows(
        _bind_rows(model, matrix, strata), positions, labels.to_flat_index(), eventless
    )


def build_populations(model: RegressionModel, groups: Groups, data: Any) -> Populations:
    """A model without covariates has its strata as the default ``groups``."""
    (name, values), strata_name = _parse_groups(groups), _format_strata(model)
    name = name or ("" if model.formula.predictors else strata_name)
    frame, weights, fitted_rows = resolve_rows(model, data)
    if model.dropped_levels:
        warn_user("The average leaves out the rows in levels without events.")
    if name != strata_name and any(name in each.names for each in model.formula.strata):
        raise UnsupportedError(f"'{name}' is only a part of the strata. Name '{strata_name}'.")
    if name in frame.columns:
        frames = _set_levels(frame, name, values)
    elif not name:
        frames = {UNGROUPED_LABEL: frame}
    elif name == strata_name:
        frames = dict.fromkeys(_list_levels(name, model.sample.stratum_labels, values), frame)
    else:
        choices = [*frame.columns, *filter(None, [strata_name])]
        raise OptionError(f"The model has no covariate '{name}'. {suggest_name(name, choices)}")
    if name and name == strata_name:
        codes = _encode_strata(model, Factor(np.arange(len(frames)), tuple(frames)))
        strata = [np.full(frame.size, code) for code in codes]
    else:
        own = get_fitted_strata(model) if frame is fitted_rows else _read_strata(model, data, frame)
        if (own < 0).any():
            raise DataError(f"'{strata_name}' is missing in some rows of `data`. Remove them.")
        strata = [own] * len(frames)
    levels = {
        level: _bind_rows(model, model.build_model_matrix(rows), stratum)
        for (level, rows), stratum in zip(frames.items(), strata, strict=True)
    }
    is_sampled = frame is fitted_rows and bool(model.formula.predictors)
    return Populations(name, levels, weights / weights.sum(), is_sampled)


def _format_strata(model: RegressionModel) -> str:
    return ":".join(map(str, model.formula.strata))


def _bind_rows(model: RegressionModel, matrix: ModelMatrix, stratum: Indices) -> SurvivalRows:
    coef = model.point.coef
    jacobian, eta = matrix.evaluate_block(slice(0, matrix.size), coef)
    return SurvivalRows(jacobian.dot(np.eye(len(coef))), eta, stratum)


def _encode_strata(model: RegressionModel, factor: Factor) -> Indices:
    return recode(factor, model.sample.stratum_labels, f"strata({_format_strata(model)})")


def _read_strata(model: RegressionModel, data: Any, frame: ModelFrame) -> Indices:
    """Return the fitted stratum of each row of ``frame``, or −1 where it is missing."""
    variables, codes = model.formula.strata, np.full(frame.total_rows, -1)
    if not variables:
        return np.zeros(frame.size, int)
    formula = replace(Formula.from_expressions(variables, model.formula.missing), strata=variables)
    read = read_frame(
        formula, data, functions=model.functions, predicting=True, fitted_types=model.column_types
    )
    if read.size and (factor := read_strata(read)) is not None:
        codes[read.rows] = _encode_strata(model, factor)
    return codes[frame.rows]


def _set_levels(frame: Covariates, name: str, values: list[Any] | None) -> dict[str, Covariates]:
    column = (
        frame.columns[name] if values is None else read_column(values, f"The values of '{name}'")
    )
    labels = _list_levels(name, column.factor.levels, values)
    indices = np.arange(len(labels))
    if values is None:
        indices[column.factor.codes] = np.arange(frame.size)
    copies = (column.take(np.full(frame.size, index)) for index in indices)
    return {
        label: frame.with_column(name, copy) for label, copy in zip(labels, copies, strict=True)
    }


def _list_levels(name: str, levels: Sequence[str], values: list[Any] | None) -> Sequence[str]:
    labels = levels if values is None else [format_level_label(value) for value in values]
    if not 0 < len(labels) <= MAX_REPORTED_LEVELS:
        raise OptionError(
            f"'{name}' has {len(labels):,} values, and the limit is {MAX_REPORTED_LEVELS}. Name "
            f"those to compare, as in {{'{name}': (0, 1)}}."
        )
    return labels


def _parse_groups(groups: Groups) -> tuple[str, list[Any] | None]:
    if groups is None or isinstance(groups, str):
        return groups or "", None
    if isinstance(groups, Mapping) and len(groups) == 1:
        ((name, values),) = groups.items()
        if np.ndim(values) == 1 and not np.any(pd.isna(listed := list(values))):  # type: ignore[arg-type]
            return name, listed
    raise OptionError(
        "variable must be one column, or one with its values as in {'age': (50, 70)}, not "
        f"{groups!r}."
    )
