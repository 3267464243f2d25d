"""``lag(x, k)``: the value k steps of time earlier, within the same cluster.

A lag depends on other rows, also on those that the fit drops. So the parser turns each call into
the name of a column, which is computed from the whole table when that is read.
"""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import DataError, FormulaError
from wilks.formula.expression import Call, Expression, Name, evaluate_literal, parse_expression
from wilks.formula.tokens import format_excerpt, tokenize

STEP_TOLERANCE = 0.05
"""A time may be this fraction of a step from the grid, as a month written as 2001.083 is."""

MAX_STEPS = 2**31
"""The limit on a lag and on the range of the times, in steps, so that a row's key fits 64 bits."""

_QUOTED_LAG = re.compile(r"`(lag\([^`]*\))`")


class LagIndex(NamedTuple):
    """The columns by which the rows of a new table are lagged, and the fitted step of time.

    ``time`` is None if an option of `fit` was an array, which a new table does not have.
    """

    time: str | None
    cluster: str | None
    step: float
    is_monthly: bool


def quote_lags(text: str) -> str:
    """Replace each outermost call of lag() by its canonical text, as a name in backticks."""
    tokens, pieces, end, start, depth = tokenize(text), [], 0, 0, 0
    for before, token in pairwise(tokens):
        if not depth and (before.text, token.text) == ("lag", "("):
            start, depth = before.start, 1
        elif depth and not (depth := depth + (token.text == "(") - (token.text == ")")):
            call = parse_expression(text[start : token.start + 1]).text
            pieces += [text[end:start], Name(call).text]
            end = token.start + 1
    return "".join([*pieces, text[end:]])


def unquote_lags(text: str) -> str:
    """A label with its lags as the formula writes them."""
    return _QUOTED_LAG.sub(r"\1", text)


def is_lag(name: str) -> bool:
    return name.startswith("lag(") and name.endswith(")")


def parse_lag(name: str) -> tuple[Expression, int]:
    """The lagged expression, in which further lags are names, and the number of steps."""
    match parse_expression(name):
        case Call("lag", (variable,), ()) if variable.names:
            steps: object = 1
        case Call("lag", (variable, count), ()) | Call("lag", (variable,), (("k", count),)):
            steps = evaluate_literal(count) if variable.names else None
        case _:
            steps = None
    if type(steps) is not int or abs(steps) >= MAX_STEPS:
        raise FormulaError(
            f"Cannot read {format_excerpt(name)}. Write lag(x), or lag(x, 2) with a whole number "
            "of steps, which is negative for a lead."
        )
    return parse_expression(quote_lags(variable.text)), steps


def iter_source_names(names: Iterable[str], columns: Container[str] = ()) -> Iterator[str]:
    """Yield the names, with each lag that is not in ``columns`` replaced by its own columns."""
    for name in names:
        is_computed = is_lag(name) and name not in columns
        yield from iter_source_names(parse_lag(name)[0].names, columns) if is_computed else [name]


def find_time_step(times: Array, is_date: bool) -> tuple[float, bool]:
    """Return the largest step of a grid that holds the times, and whether it counts months."""
    distinct = np.unique(times)
    is_monthly = is_date and len(np.unique(_to_months(distinct))) == len(distinct)
    if is_monthly:
        dates = pd.to_datetime(distinct, unit="D")
        # Dates a multiple of weeks apart may also fall in distinct months.
        is_monthly = bool(dates.day.nunique() == 1 or (np.diff(distinct) % 7).any())
    gaps = np.diff(_to_months(distinct) if is_monthly else distinct)
    if not len(gaps):
        return 1.0, is_monthly
    if (gaps == np.rint(gaps)).all() and gaps.max() < 2**62:
        return float(np.gcd.reduce(gaps.astype(np.int64))), is_monthly
    # The least gap carries the rounding error of two times, and the whole range carries no more.
    return float(gaps.sum() / np.rint(gaps / gaps.min()).sum()), is_monthly


def find_lagged_rows(
    times: Array, clusters: Indices | None, index: LagIndex, steps: int
) -> Indices:
    """Return for each row the one that is ``steps`` earlier in its cluster, or -1."""
    if not len(times):
        return np.empty(0, np.intp)
    positions = _to_months(times) if index.is_monthly else times
    positions = (positions - positions.min()) / index.step
    keys = np.rint(positions)
    if np.abs(positions - keys).max() > STEP_TOLERANCE or keys.max() >= MAX_STEPS:
        raise DataError(
            "lag() needs times on a regular grid, which may have gaps, and those of `time` are "
            "not. Give a column that numbers the periods."
        )
    keys = keys.astype(np.int64) + (0 if clusters is None else clusters.astype(np.int64) << 32)
    if not (table := pd.Index(keys)).is_unique:
        scope = "" if clusters is None else " in the same cluster"
        raise DataError(
            f"lag() needs one row for each time, but {table.duplicated().sum():,} rows repeat a "
            f"time{scope}. Give the unit of the panel as the first `cluster`, or remove duplicates."
        )
    return table.get_indexer(keys - steps)


def _to_months(days: Array) -> Any:
    # Half a day keeps a zoned midnight, which is stored in UTC, within its own month.
    dates = np.floor(days + 0.5).astype(np.int64).astype("datetime64[D]")
    return dates.astype("datetime64[M]").astype(float)
