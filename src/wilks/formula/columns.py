"""One column of any table library as a NumPy array or a factor."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Number, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy import narwhals.stable.v2 as nw
lazy import pyarrow.compute as pc

from wilks.arrays import Indices, Mask
from wilks.errors import DataError
from wilks.formula.factor import (
    MAX_EXACT_INTEGER,
    Factor,
    build_factor,
    factorize,
    format_exact_number,
    format_level_label,
)
from wilks.parallel.columns import BLOCK_LENGTH
from wilks.parallel.passes import sum_large_blocks

_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")

_MAX_FRACTIONAL_LABELS = 20
"""Text with up to this many distinct non-integer numbers is taken for labels."""

_SAMPLED_LEVELS = 50
"""Text is checked for being numbers only if one of about this many levels is a number."""

MAX_MAGNITUDE = 1e50
"""Inference takes up to sixth powers of a column, which must neither overflow nor vanish."""


@dataclass(frozen=True, eq=False)
class Column:
    """Floats, integers, Booleans or a factor; dates and durations are floats, in days.

    `suspect_cell` is a cell (its row in the user's table, and its text) which shows that a text
    column was meant to be numbers. `is_within_limits` floats are known to lie within
    `MAX_MAGNITUDE`. A categorical column declares its levels, unlike text. Zoned times are
    instants, held in UTC. `exact_values` are kept where the floats would merge labels: long
    integers and decimals as objects, and times that are finer than a millisecond as datetime64.
    After `take`, a row that is still `missing` holds a placeholder, which `get_operand` hides.
    """

    values: NDArray[Any] | Factor
    missing: Mask | None = None
    is_date: bool = False
    has_infinity: bool = False
    suspect_cell: tuple[int, str] | None = None
    is_duration: bool = False
    is_within_limits: bool = True
    is_categorical: bool = False
    is_zoned: bool = False
    exact_values: NDArray[Any] | None = None
    is_ordered: bool = False

    @property
    def kind(self) -> str:
        """What the column holds, as a message would say it."""
        if isinstance(self.values, Factor):
            return "text"
        if self.is_zoned:
            return "zoned times"
        if self.is_date or self.is_duration:
            return "dates" if self.is_date else "durations"
        return "Booleans" if self.values.dtype == bool else "numbers"

    @property
    def is_all_missing(self) -> bool:
        """Such a column has no reliable `kind`."""
        return self.missing is not None and bool(self.missing.all())

    @cached_property
    def factor(self) -> Factor:
        """Complete values as levels."""
        if not self.is_date and self.exact_values is None:
            return factorize(self.values)
        codes, distinct = pd.factorize(self.get_exact_values(), sort=True)
        if self.is_date:
            return build_factor(codes, np.datetime_as_string(distinct, unit="auto").tolist())
        return build_factor(codes, [*map(format_exact_number, distinct)])

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The minimum and the maximum; NaN if a float is missing, or if there is none."""
        values = np.asarray(self.values)

        def find_extremes(rows: slice) -> list[Any]:
            part = values[rows]  # In blocks that fit the cache, so that memory is read once.
            blocks = (part[i : i + BLOCK_LENGTH] for i in range(0, len(part), BLOCK_LENGTH))
            return [end for block in blocks for end in (block.min(), block.max())]

        ends = sum_large_blocks(find_extremes, len(values)) or [np.nan] * 2
        low, high = ends if len(ends) == 2 else (np.min(ends), np.max(ends))
        return float(low), float(high)

    def get_exact_values(self) -> NDArray[Any]:
        """Numbers as objects, or times as datetime64."""
        if self.exact_values is not None:
            return self.exact_values
        if self.is_date:
            return np.round(np.asarray(self.values) * 86_400_000).astype("datetime64[ms]")
        return np.asarray(self.values).astype(object)

    def get_operand(self) -> Any:
        """The values that an expression computes with; NaN, or the code -1, where missing."""
        if self.missing is not None:
            values = replace(self, missing=None).get_operand()
            if isinstance(values, Factor):
                return replace(values, codes=np.where(self.missing, -1, values.codes))
            is_integer = values.dtype.kind in "iu"
            is_long = is_integer and max(map(abs, self.extremes)) >= MAX_EXACT_INTEGER
            return np.where(self.missing, np.nan, values.astype(object) if is_long else values)
        if self.exact_values is None or self.is_date:
            return self.values
        # A copy with shifted values, as for a slope, must not compute with the original ones.
        is_current = np.array_equal(self.exact_values.astype(float), np.asarray(self.values))
        return self.exact_values if is_current else self.values

    def validate_magnitude(self, label: str, *, fitting: bool) -> None:
        """Refuse complete rows whose numbers are too large, or too small to fit."""
        size = 1.0 if self.is_within_limits else np.abs(np.asarray(self.values)).max(initial=0)
        if size > MAX_MAGNITUDE or (fitting and 0 < size < 1 / MAX_MAGNITUDE):
            raise DataError(
                f"The largest value of {label} has a size of {size:.0e}, and the limits are "
                f"{1 / MAX_MAGNITUDE:.0e} and {MAX_MAGNITUDE:.0e}. Rescale it, or correct that "
                "value."
            )

    def mask_codes(self, codes: Sequence[float | str]) -> Column:
        """The column with these values as missing. A number also matches its text."""
        values = self.values
        numeric_codes = (code for code in codes if _NUMBER.fullmatch(str(code)))
        numbers = [float(code) if isinstance(code, str) else code for code in numeric_codes]
        if isinstance(values, Factor):
            labels = set(map(format_level_label, codes))
            matches = np.isin(values.codes, [j for j, v in enumerate(values.levels) if v in labels])
        elif self.kind == "numbers":
            # A float32 column holds -99.99 as -99.98999786.
            rounded = [float(np.float32(code)) for code in numbers if code % 1]
            matches = np.zeros(len(values), bool)
            for code in (*numbers, *rounded):
                matches |= values == code
        else:
            return self
        if not matches.any():
            return self
        return replace(self, missing=matches if self.missing is None else matches | self.missing)

    def take(self, positions: Indices) -> Column:
        """The column on some rows."""
        values = self.values
        missing = None if self.missing is None else _to_missing_mask(self.missing[positions])
        if missing is not None:
            if missing.all():
                return Column(np.zeros(len(missing)), missing)
            positions = np.where(missing, positions[missing.argmin()], positions)
        taken = values.take(positions) if isinstance(values, Factor) else values[positions]
        exact = None if self.exact_values is None else self.exact_values[positions]
        column = replace(self, values=taken, missing=missing, exact_values=exact)
        if "factor" in vars(self) and not isinstance(values, Factor):
            # Writing the labels of many clusters costs more than the fit.
            vars(column)["factor"] = self.factor.take(positions)
        return column


def validate_column_type(
    column: Column, label: str, fitted_type: str | None, *, computed: bool = False
) -> None:
    """Refuse a column whose type a model fitted on ``fitted_type`` would misread.

    Dates and durations are held as days, and so would pass for any number. Labels match however
    they are stored, unless they are ``computed`` with, as in ``g == 1``.
    """
    if fitted_type is None or not len(column.values) or column.kind in fitted_type.split(" or "):
        return
    if {fitted_type, column.kind} == {"dates", "zoned times"}:
        fitted_with, given_with = ("without", "a") if column.is_zoned else ("with", "no")
        raise DataError(
            f"{label} was fitted {fitted_with} a time zone, but has {given_with} time zone here. "
            "Convert it with tz_localize, so that the times are not shifted."
        )
    strict_kinds = {"dates", "zoned times", *(["text"] if computed else [])}
    has_durations = column.is_duration or fitted_type == "durations"
    if has_durations or strict_kinds & {*fitted_type.split(" or "), column.kind}:
        example = ", such as 2024-01-31 in a file" * (fitted_type == "dates")
        raise DataError(
            f"{label} was fitted as {fitted_type}, but holds {column.kind} here. Convert it to "
            f"{fitted_type}{example}."
        )


def read_column(source: Any, label: str) -> Column:
    """Read an array, a list or any library's series. `label` names it in messages."""
    if isinstance(source, Column):
        return source
    if isinstance(source, pd.Series):
        return _convert_pandas(source, label)
    if type(source) is np.ndarray and source.ndim == 1:
        return _convert_numpy(source, label)
    series = nw.from_native(source, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return _convert_narwhals(series, label)
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(source, arrow.Array):
        return read_column(arrow.chunked_array([source]), label)
    is_sequence = isinstance(source, list | tuple | range)
    if not is_sequence and getattr(source, "ndim", None) != 1:
        actual = f"shape {source.shape}" if hasattr(source, "shape") else type(source).__name__
        raise DataError(f"{label} must be a single column with one value a row, not {actual}.")
    # As objects, or a missing value would turn long integer labels into floats and merge them.
    return _convert_pandas(pd.Series(source, dtype=object if is_sequence else None), label)


def _to_missing_mask(missing: Any) -> Mask | None:
    return np.asarray(missing) if missing.any() else None


def _convert_numpy(values: NDArray[Any], label: str) -> Column:
    kind = values.dtype.kind
    if kind == "f":
        values = values.astype(np.float64, copy=False)
        column = Column(values)
        # The extremes show that nothing is missing, infinite or out of range.
        if 1 / MAX_MAGNITUDE < max(-column.extremes[0], column.extremes[1]) < MAX_MAGNITUDE:
            return column
        missing, has_infinity = _to_missing_mask(np.isnan(values)), bool(np.isinf(values).any())
        return Column(values, missing, has_infinity=has_infinity, is_within_limits=False)
    if kind in "iub":
        return Column(values if values.dtype.isnative else values.astype(values.dtype.name))
    if kind in "Mm":
        return _convert_times(values)
    if kind == "S":
        return _convert_numpy(np.strings.decode(values, "utf-8", "backslashreplace"), label)
    if kind in "OUT":
        return _convert_objects(values.astype(object, copy=False), label)
    raise DataError(f"{label} has the type {values.dtype}. Convert it to real numbers or text.")


def _convert_times(values: NDArray[Any]) -> Column:
    """From datetime64 or timedelta64, to days."""
    is_date = values.dtype.kind == "M"
    days = (values - np.datetime64(0, "D") if is_date else values) / np.timedelta64(1, "D")
    missing = _to_missing_mask(np.isnan(days))
    column = Column(days, missing, is_date=is_date, is_duration=not is_date)
    ticks_per_ms = {"us": 10**3, "ns": 10**6}.get(np.datetime_data(values.dtype)[0])
    if is_date and ticks_per_ms:
        ticks = (values if missing is None else values[~missing]).view(np.int64)
        if (ticks // ticks_per_ms * ticks_per_ms != ticks).any():
            return replace(column, exact_values=values)
    return column


def _convert_pandas(series: pd.Series, label: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _convert_numpy(series.values, label)
    if isinstance(dtype, pd.CategoricalDtype):
        labels = _to_labels(dtype.categories.tolist())
        return _build_categorical_column(build_factor(series.array.codes, labels), dtype.ordered)
    if isinstance(dtype, pd.ArrowDtype):
        return read_column(series.array.__arrow_array__(), label)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return replace(_convert_pandas(series.dt.tz_convert(None), label), is_zoned=True)
    if isinstance(dtype, pd.PeriodDtype):
        return _convert_pandas(series.dt.to_timestamp(), label)
    if isinstance(dtype, pd.SparseDtype):
        return _convert_numpy(series.to_numpy(), label)
    if dtype.kind == "f":
        return _convert_numpy(series.to_numpy(np.float64, na_value=np.nan), label)
    if dtype.kind in "iub":
        values = series.to_numpy(dtype.numpy_dtype, na_value=0)
        return Column(values, _to_missing_mask(series.array.isna()))
    if isinstance(series.array, pd.arrays.ArrowStringArray) and series.count():
        text = series.array.__arrow_array__().combine_chunks()
        return build_text_column(_factorize_arrow_text(text))
    return _convert_objects(series.array, label)


def _convert_narwhals(series: Any, label: str) -> Column:
    dtype = series.dtype
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return read_column(series.to_list(), label)
    if dtype.is_integer() or dtype == nw.Boolean:
        if not series.null_count():
            return Column(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Column(filled.to_numpy(), series.is_null().to_numpy())
    if dtype == nw.Decimal:
        text = series.cast(nw.String)  # The direct cast is not correctly rounded.
        floats, digit_count = text.cast(nw.Float64), text.str.strip_chars("-0.").str.len_chars()
        if (digit_count.max() or 0) > 15 or (floats.abs() >= MAX_EXACT_INTEGER).any():
            return read_column(series.to_list(), label)
        return _convert_numpy(floats.to_numpy(), label)
    if dtype.is_numeric():
        return _convert_numpy(series.cast(nw.Float64).to_numpy(), label)
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        is_zoned = getattr(dtype, "time_zone", None) is not None
        return replace(_convert_numpy(series.to_numpy(), label), is_zoned=is_zoned)
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _convert_narwhals_text(series, label)
    return read_column(series.to_list(), label)


def _convert_narwhals_text(series: Any, label: str) -> Column:
    dtype = series.dtype
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        # Arrow's own conversion: that of narwhals loses the order of levels, and the nulls.
        return _convert_pandas(series.to_native().to_pandas(), label)
    if series.null_count() == len(series):
        return read_column(series.to_list(), label)
    factor = _factorize_arrow_text(series.cast(nw.String).to_arrow())
    if dtype == nw.Enum:
        levels = tuple(dtype.categories)
        indices = np.append(pd.Index(levels).get_indexer(factor.levels), -1).astype(np.int32)
        factor = Factor(indices.take(factor.codes), levels)
    if dtype == nw.String:
        return build_text_column(factor)
    return _build_categorical_column(factor, dtype == nw.Enum)


def _factorize_arrow_text(text: Any) -> Factor:
    """From Arrow's strings, which it orders as Python does."""
    coded = text.dictionary_encode()
    order = pc.sort_indices(coded.dictionary).to_numpy()
    ranks = np.full(len(order) + 1, -1, np.int32)
    ranks[order] = np.arange(len(order))
    levels = coded.dictionary.take(order).to_numpy(zero_copy_only=False).tolist()
    return Factor(ranks.take(coded.indices.fill_null(-1).to_numpy()), tuple(levels))


def _convert_objects(objects: Any, label: str) -> Column:
    """Python objects, or pandas text. Only the distinct values are looked at one by one."""
    if pd.api.types.infer_dtype(objects, skipna=False) == "floating":
        return _convert_numpy(np.asarray(objects, float), label)
    try:
        codes, distinct = pd.factorize(objects)
    except TypeError:
        raise DataError(f"{label} holds lists or the like. Give it one value a row.") from None
    cells = distinct.tolist()
    missing = _to_missing_mask(codes < 0)
    if not cells:
        return Column(np.zeros(len(codes)), missing)
    types = set(map(type, cells))
    if (distinct_column := _convert_cells(cells, types, label)) is not None:
        return replace(distinct_column.take(codes), missing=missing)
    factor = build_factor(codes, _to_labels(cells), sort=True)
    return build_text_column(factor, has_numbers=any(issubclass(t, Real) for t in types))


def _convert_cells(cells: list[Any], types: set[type], label: str) -> Column | None:
    """Python objects of these ``types`` as numbers, Booleans or times; None for labels."""

    def has_only_types(*kinds: Any) -> bool:
        return all(issubclass(actual, kinds) for actual in types)

    if has_only_types(bool, np.bool_):
        return Column(np.array(cells, bool))
    if has_only_types(int, np.integer) and max(abs(int(cell)) for cell in cells) < 2**63:
        return Column(np.array(cells, np.int64))
    if has_only_types(Number):
        column = _convert_numpy(np.array(cells, dtype=np.float64), label)
        if not any(map(_is_rounded_by_float, cells)):
            return column
        exact = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
        return replace(column, exact_values=np.array(exact, object))
    if has_only_types(datetime.date, np.datetime64):
        is_zoned = {getattr(cell, "tzinfo", None) is not None for cell in cells}
        if len(is_zoned) > 1:
            raise DataError(
                f"{label} mixes times with and without a time zone. Give all of them a zone."
            )
        return _convert_pandas(pd.Series(pd.to_datetime(cells, utc=is_zoned.pop())), label)
    if has_only_types(datetime.timedelta, datetime.time):
        return _convert_times(pd.to_timedelta(list(map(str, cells))).to_numpy())
    return None


def _is_rounded_by_float(cell: Any) -> bool:
    if not isinstance(cell, int | np.integer | Decimal) or not np.isfinite(float(cell)):
        return False
    is_inexact = isinstance(cell, Decimal) and Decimal(repr(float(cell))) != cell
    return is_inexact or abs(float(cell)) >= MAX_EXACT_INTEGER


def _to_labels(cells: list[Any]) -> list[str]:
    return cells if set(map(type, cells)) == {str} else [format_level_label(cell) for cell in cells]


def _build_categorical_column(factor: Factor, is_ordered: bool) -> Column:
    missing = _to_missing_mask(factor.codes < 0)
    # With missing rows, the unused levels go when those rows do.
    used = factor.take(slice(None)) if missing is None else factor
    return Column(used, missing, is_categorical=True, is_ordered=is_ordered)


def build_text_column(factor: Factor, *, has_numbers: bool = False) -> Column:
    """A text column, with a `suspect_cell` if most of its levels are numbers."""
    column = Column(factor, _to_missing_mask(factor.codes < 0))
    levels = factor.levels
    sample = levels[:: len(levels) // _SAMPLED_LEVELS + 1]
    if not has_numbers and not any(map(_NUMBER.fullmatch, sample)):
        return column
    is_word = np.array([not _NUMBER.fullmatch(level) for level in levels])
    if is_word.any():
        is_suspect, looks_numeric = is_word, has_numbers or 2 * is_word.sum() < len(levels)
    else:
        is_suspect = np.array([has_numbers or "." in level for level in levels])
        looks_numeric = has_numbers or is_suspect.sum() > _MAX_FRACTIONAL_LABELS
    if not looks_numeric:
        return column
    row = int(np.argmax(is_suspect[factor.codes] & (factor.codes >= 0)))
    return replace(column, suspect_cell=(row, levels[factor.codes[row]]))
