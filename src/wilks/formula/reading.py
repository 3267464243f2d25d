"""From a user's table to a `ModelFrame`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Indices, Mask
from wilks.errors import DataError, FormulaError, OptionError, format_names, suggest_name
from wilks.formula.checks.validation import validate_prediction_values, validate_values
from wilks.formula.columns import Column, read_column
from wilks.formula.expression import Expression, Name, parse_expression
from wilks.formula.factor import Factor, unwrap_labels
from wilks.formula.frame import VALUE_CHECKS_ENABLED, ModelFrame
from wilks.formula.lags import LagIndex, find_lagged_rows, find_time_step, is_lag, parse_lag
from wilks.formula.missing import find_missing_rows
from wilks.formula.notation import validate_notation
from wilks.formula.operations import Functions, validate_functions
from wilks.formula.parser import PI, Formula
from wilks.formula.table import InputTable
from wilks.sampling.design import list_roles


def read_frame(
    formula: Formula,
    data: Any,
    *,
    extras: Mapping[str, object] | None = None,
    functions: Functions | None = None,
    parameters: Collection[str] = (),
    predicting: bool = False,
    fitted_types: Mapping[str, str] | None = None,
    partial: bool = False,
    check: bool = False,
) -> ModelFrame:
    """Read the columns that a formula needs, and drop the rows where any is missing.

    Parameters
    ----------
    formula : Formula
    data : pandas, polars or Arrow table, or dict of columns
    extras : mapping, optional
        From a role, such as "cluster", to a column's name, an array or a number; None is
        skipped. A pandas Series is aligned by its index if the table has one. The role
        "subpopulation" may be a condition too, and drops the rows in which it is not true.
    functions : mapping, optional
        The user's functions, by the names that the formula calls them.
    parameters : collection of str
        Names in the formula that are not columns.
    predicting : bool
        Leave out the response, and allow a table with no complete row.
    fitted_types : mapping, optional
        The `ModelFrame.column_types` of the rows that were fitted, which these must agree with.
    partial : bool
        The table is one partition of another, and so may have no complete row.
    check : bool
        The table is a user's, to be fitted: apply `validate_values`.

    Examples
    --------
    >>> from wilks.formula.parser import parse_formula
    >>> formula = parse_formula("y ~ x", frozenset())
    >>> frame = read_frame(formula, {"y": [1, 2, 3], "x": [0.5, None, 2.0]})
    >>> frame.rows.tolist(), frame.numeric(formula.response).tolist()
    ([0, 2], [1.0, 3.0])
    """
    functions, fitted_types = validate_functions(functions), fitted_types or {}
    supplied = {role: extra for role, extra in (extras or {}).items() if extra is not None}
    subpopulation = supplied.pop("subpopulation", None)
    sources = {role: extra for role, extra in supplied.items() if isinstance(extra, str)}
    table = InputTable(data)
    formula = formula.without_lags() if formula.has_lags and "lag" in functions else formula
    if formula.has_dot:
        named = [extra for extra in (*sources.values(), subpopulation) if isinstance(extra, str)]
        formula = formula.with_columns([name for name in table.names if name not in named])
    names, uses_pi = _list_required_names(formula, predicting)
    if not fitted_types and VALUE_CHECKS_ENABLED.get():
        validate_notation(formula)
        formula = _resolve_removed_variables(formula, table.names)
    if not predicting:
        _validate_no_name_clashes(table.names, parameters, uses_pi)
    referrer = "the formula, but not `start`," if parameters and not predicting else "the formula"
    column_names = [name for name in names if name not in parameters]
    lags = [name for name in column_names if is_lag(name) and name not in table.names]
    column_names = [name for name in column_names if name not in lags] if lags else column_names
    columns, by_role, index = table.read(column_names, supplied, referrer)
    for name, column in columns.items():
        if fitted_types.get(name) == "text" if fitted_types else name not in formula.value_names:
            columns[name] = table.restore_key_text(name, column)
    for role in list_roles(sources, "cluster"):
        by_role[role] = table.restore_key_text(sources[role], by_role[role])
    if formula.missing:
        columns = {name: column.mask_codes(formula.missing) for name, column in columns.items()}
        by_role = {role: column.mask_codes(formula.missing) for role, column in by_role.items()}
    formula, lagged = _read_lags(lags, formula, data, supplied, functions)
    columns |= lagged
    frame = ModelFrame(
        formula, index, functions, columns, by_role, sources, fitted_types=fitted_types
    )
    outside = _find_nonmembers(subpopulation, data, frame, allow_empty=partial)
    frame = _drop_incomplete_rows(frame, outside, predicting, allow_empty=predicting or partial)
    if fitted_types:
        validate_prediction_values(frame)
    elif check and frame.size:
        validate_values(frame, table.get_text_columns())
    return frame


def _read_lags(
    names: list[str],
    formula: Formula,
    data: Any,
    extras: Mapping[str, object],
    functions: Functions,
) -> tuple[Formula, dict[str, Column]]:
    """Return the formula with its `LagIndex`, and the columns that these lags are."""
    if not names:
        return formula, {}
    lags, index = {name: parse_lag(name) for name in names}, formula.lag_index
    given = extras if index is None or "time" in extras else index._asdict()
    keys = {role: given.get(role) for role in ("time", "cluster")}
    if keys["time"] is None:
        advice = "Give `time`, and for a panel `cluster`, to wilks.fit as the names of columns."
        raise OptionError(f"{names[0]} needs to know the rows' order in time. {advice}")

    def read_rows(expressions: list[Expression], roles: Mapping[str, object]) -> ModelFrame:
        source = replace(Formula.from_expressions(expressions, formula.missing), lag_index=index)
        return read_frame(source, data, extras=roles, functions=functions, partial=True)

    ordered = read_rows([], keys)
    times, clusters = ordered.get_extra_numeric("time"), ordered.get_extra_factor("cluster")
    assert times is not None
    if index is None:
        time, cluster = (key if isinstance(key, str) else None for key in keys.values())
        step = find_time_step(times, ordered.get_contents().extras["time"].is_date)
        index = LagIndex(time if cluster or clusters is None else None, cluster, *step)
    columns = {}
    for name, (variable, steps) in lags.items():
        found = find_lagged_rows(times, None if clusters is None else clusters.codes, index, steps)
        source = read_rows([variable], keys)
        # The last entry of each lookup serves the rows that have no source.
        positions, indices = np.full((2, ordered.total_rows + 1), -1)
        positions[source.rows] = np.arange(source.size)
        indices[ordered.rows] = positions[np.r_[ordered.rows, -1][found]]
        values = source.evaluate(variable) if source.size else np.empty(0)
        if isinstance(values, Factor) and not values.is_boolean:
            lagged: Any = pd.Categorical.from_codes(
                np.r_[values.codes, -1][indices[:-1]], values.levels
            )
        else:
            lagged = np.r_[source.numeric(variable) if source.size else [], np.nan][indices[:-1]]
        columns[name] = read_column(lagged, f"'{name}'")
    return replace(formula, lag_index=index), columns


def find_true_rows(
    condition: Expression, data: Any, missing: Any, option: str, functions: Functions | None = None
) -> Indices:
    """The positions of the rows in which the ``condition`` of an ``option`` is known to be true."""
    formula = Formula.from_expressions([condition], missing)
    frame = read_frame(formula, data, functions=functions, predicting=True)
    if not frame.size:
        return frame.rows
    result = frame.evaluate(condition)
    is_text = isinstance(result, Factor) and not result.is_boolean
    if is_text or not np.isin(truth := frame.numeric(condition), (0, 1)).all():
        raise OptionError(
            f"{option} needs a condition that is true or false, and '{condition}' is not one. "
            "Write one such as 'x > 0 & y != 2'."
        )
    return frame.rows[truth == 1]


def parse_condition(text: str, names: Collection[str]) -> Expression:
    """Parse the text of `subpopulation`, whose columns must be among a table's ``names``."""
    condition = Name(text) if text in names else parse_expression(text)
    if absent := [name for name in condition.names if name not in names]:
        raise DataError(
            f"The table has no column '{absent[0]}', which `subpopulation` names. "
            f"{suggest_name(absent[0], names)} A label needs quotation marks, as in sex == 'F'."
        )
    return condition


def _find_nonmembers(
    subpopulation: Any, data: Any, frame: ModelFrame, *, allow_empty: bool
) -> Mask | None:
    if subpopulation is None:
        return None
    table = InputTable(data)
    if isinstance(subpopulation, str):
        condition = parse_condition(subpopulation, table.names)
    else:
        values = table.read([], {"subpopulation": subpopulation})[1]["subpopulation"].get_operand()
        condition, data = Name("subpopulation"), {"subpopulation": unwrap_labels(values)}
    rows = find_true_rows(
        condition, data, frame.formula.missing, "`subpopulation`", frame.functions
    )
    if not len(rows) and not allow_empty:
        raise DataError(f"`subpopulation` is true in no row. Check the values in '{condition}'.")
    return np.bincount(rows, minlength=frame.size) == 0


@lru_cache(maxsize=256)
def _list_required_names(formula: Formula, predicting: bool) -> tuple[tuple[str, ...], bool]:
    """The names in a formula, and whether it uses the constant pi."""
    expressions = formula.predictors if predicting else formula.expressions
    names = dict.fromkeys(name for expression in expressions for name in expression.names)
    return tuple(names), any(PI in expression.walk() for expression in expressions)


def _resolve_removed_variables(formula: Formula, columns: Collection[str]) -> Formula:
    """Validate and clear `removed`: partitions reuse the formula, without those columns."""
    for name in (name for variable in formula.removed for name in variable.names):
        if name not in columns:
            hint = suggest_name(name, columns)
            raise DataError(f"The table has no column '{name}' for '-' to remove. {hint}")
    return replace(formula, removed=()) if formula.removed else formula


def _drop_incomplete_rows(
    frame: ModelFrame, outside: Mask | None, predicting: bool, *, allow_empty: bool
) -> ModelFrame:
    columns, extras, _ = frame.get_contents()
    masks = [
        (k, c.missing) for k, c in (*columns.items(), *extras.items()) if c.missing is not None
    ]
    if not frame.size and not allow_empty:
        raise DataError("The table has no rows. Check how it was read or filtered.")
    if not masks and outside is None:
        return frame
    expressions = frame.formula.predictors if predicting else frame.formula.expressions
    extra_masks = (column.missing for column in extras.values() if column.missing is not None)
    incomplete = reduce(np.logical_or, extra_masks, np.zeros(frame.size, bool))
    if outside is not None:
        incomplete |= outside
        masks = [(name, mask & ~outside) for name, mask in masks]
    incomplete |= find_missing_rows(expressions, columns, frame.functions)
    if incomplete.all() and not allow_empty:
        name, mask = max(masks, key=lambda item: item[1].sum())
        size = frame.size - (0 if outside is None else outside.sum())
        raise DataError(
            f"No row is complete: '{name}' is missing in {mask.sum():,} of {size:,} rows. "
            "Leave out or fill the columns with missing values."
        )
    sums = {} if predicting else _sum_rows(columns, np.flatnonzero(incomplete))
    return replace(frame.filter_rows(~incomplete), dropped_sums=sums)


def _sum_rows(columns: Mapping[str, Column], positions: Indices) -> dict[str, float]:
    sums = {}
    for name, column in columns.items():
        if column.kind == "numbers":
            present = positions if column.missing is None else positions[~column.missing[positions]]
            with np.errstate(all="ignore"):
                sums[name] = float(np.asarray(column.values)[present].sum(dtype=float))
    return sums


def _validate_no_name_clashes(
    columns: Collection[str], parameters: Collection[str], uses_pi: bool
) -> None:
    clashes = [name for name in parameters if name in columns]
    if clashes:
        raise FormulaError(
            f"{format_names(clashes)} names both a parameter and a column. Rename the parameter."
        )
    if uses_pi and "pi" in columns:
        raise FormulaError(
            "'pi' could be the constant or the table's column. Write `pi` in backticks for the "
            "column, or rename the column to use the constant."
        )
