"""The type of a column of text: number, date, duration, Boolean or label.

Each distinct cell is parsed once. They are a Series of text indexed by the first line that holds
each, so that a message can name the one at fault.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wilks.cli.options import ReadOptions
from wilks.cli.reading import notation
from wilks.cli.reading.notation import NumberFormat
from wilks.cli.referenced_columns import Role
from wilks.errors import DataError, OptionError
from wilks.formula.factor import MAX_EXACT_INTEGER, format_level_label

_MAX_SAMPLED_CELLS = 1000
"""A column's type is inferred from this many distinct cells, which bounds the regex matching."""

_BOOLEAN_WORDS = {"true": True, "false": False}


@dataclass(frozen=True)
class TextConverter:
    """How one file writes its values. ``is_decimal_doubtful`` if it does not show what 1.234 is."""

    settings: ReadOptions
    numbers: NumberFormat
    is_decimal_doubtful: bool
    na_meaning: str

    def convert(self, column: pd.Series, role: Role) -> Any:
        """A column of text as an array of the type that its ``role`` calls for."""
        is_declared = column.name in self.settings.factor
        role = "label" if is_declared else role
        if role in ("value", "key") and (values := self._cast_floats(column)) is not None:
            self._validate_decimal_point(column, values)
            if role == "value" or _is_exact(column, values):
                return _narrow_to_integers(values).array
        codes, distinct = pd.factorize(column.fillna(""))
        # The distinct cells are numbered in the order in which they first occur.
        first = column.index[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))]
        cells = pd.Series(distinct, first, object, column.name).str.strip()
        counts = pd.Series(np.bincount(codes), first)
        typed = None
        if role != "label":
            typed = self._parse_cells(self.drop_missing(cells), counts, role)
        if typed is None:
            typed = self._create_labels(self.drop_missing(cells, as_labels=True), is_declared)
        # Aligning on the lines puts the missing cells back.
        return typed.reindex(first).array.take(codes)

    def drop_missing(self, cells: pd.Series, *, as_labels: bool = False) -> pd.Series:
        """The cells that are not missing. The code -9999 also matches -9999.0."""
        cells = cells[~cells.isin(["", *self.settings.missing])]
        if codes := parse_missing_codes(self.numbers, self.settings):
            cells = cells[~self._parse_numbers(cells).isin(codes)]
        is_marker = cells.isin(notation.MISSING_TOKENS)
        if not as_labels or not is_marker.any() or "" in self.settings.missing:
            return cells if as_labels else cells[~is_marker]
        others, is_na = cells[~is_marker], cells == "NA"
        if self.na_meaning == "label" and not _is_mostly(others, notation.NUMBER_LIKE):
            return cells[~is_marker | is_na]
        if self.na_meaning == "ambiguous" and is_na.any() and _is_mostly(others, notation.REGION):
            raise DataError(
                f"Line {is_na.idxmax()}, column '{cells.name}': NA could be a label, like "
                f"'{others.iloc[0]}', or a missing value. Add --missing NA if it is missing, or "
                "--missing '' if only empty cells are."
            )
        return others

    def _cast_floats(self, column: pd.Series) -> pd.Series | None:
        """The cells' values, NaN where missing, if each is written as a program would write it."""
        text = pc.ascii_trim_whitespace(pa.chunked_array(column.array.__arrow_array__()))
        markers = notation.MISSING_TOKENS.union(self.settings.missing)
        absent = pc.is_in(text, pa.array(markers, text.type))
        if pc.any(absent).as_py():
            text = pc.if_else(absent, None, text)
        if self.numbers.decimal == ",":
            if pc.any(pc.match_substring(text, ".")).as_py():
                return None
            text = pc.replace_substring(text, ",", ".")
        try:
            values = text.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        if np.count_nonzero(np.isnan(values)) > text.null_count:
            return None
        is_code = np.isin(values, list(parse_missing_codes(self.numbers, self.settings)))
        return pd.Series(np.where(is_code, np.nan, values), column.index, copy=False)

    def _parse_numbers(self, cells: pd.Series) -> pd.Series:
        """Each cell's number, or NaN."""
        return pd.Series([*map(self.numbers.parse, cells)], cells.index, float, cells.name)

    def _parse_cells(self, cells: pd.Series, counts: pd.Series, role: Role) -> pd.Series | None:
        """The cells' values, or None if they are labels. ``counts`` says how often each occurs."""
        frequencies = counts[cells.index].nlargest(_MAX_SAMPLED_CELLS)
        sample = cells[frequencies.index]
        must_parse = role in ("value", "key")

        def is_typical(pattern: re.Pattern[str]) -> bool:
            """Whether most distinct values match, or most cells: "n.d." may fill half a column."""
            return _is_mostly(sample, pattern) or _is_mostly(sample, pattern, frequencies)

        is_numeric = self._parse_numbers(sample).notna().all()
        if is_numeric and (values := self._parse_numbers(cells)).notna().all():
            if must_parse:
                self._validate_decimal_point(cells, values)
            return None if role == "text" else self._select_numbers(cells, values, role)
        if is_typical(notation.DATE_LIKE):
            date_format = None if is_typical(notation.ISO_DATE) else self.settings.date_format
            if must_parse or date_format or all(map(notation.ISO_DATE.fullmatch, cells)):
                return _parse_dates(cells, counts, date_format)
        if must_parse and is_typical(notation.TIME_LIKE):
            if all(map(notation.DURATION.fullmatch, cells)):
                return pd.to_timedelta(cells)
            # 12:30 could be hours and minutes, or minutes and seconds.
            times = _parse_dates(cells, counts, self.settings.date_format or "%H:%M:%S")
            return times - times.dt.normalize()
        if must_parse and is_typical(notation.NUMBER_LIKE):
            invalid = cells[self._parse_numbers(cells).isna()]
            advice = _suggest_number_format(invalid.iloc[0], self.numbers)
            raise _build_cell_error(invalid, counts, "a number", advice)
        truths = cells.str.lower().map(_BOOLEAN_WORDS)
        return None if role == "text" or truths.isna().any() else truths.astype("boolean")

    def _select_numbers(self, cells: pd.Series, values: pd.Series, role: Role) -> pd.Series | None:
        """The values, unless the column defines levels and they would alter its labels."""
        if role != "value" and all(map(notation.INTEGER.fullmatch, cells)):
            integers = [*map(int, cells)]
            is_long = max(map(abs, integers), default=0) >= 2**63
            values = pd.Series(integers, cells.index, object if is_long else "Int64")
        else:
            values = _narrow_to_integers(values)
        distinct = values[~cells.duplicated()]
        if role == "key" and not distinct.is_unique:
            equal = cells[distinct.index][distinct == distinct[distinct.duplicated()].iloc[0]]
            raise DataError(
                f"Column '{cells.name}' is read as numbers, but "
                f"'{equal.iloc[0]}' (line {equal.index[0]}) and '{equal.iloc[1]}' (line "
                f"{equal.index[1]}) are one number. Add --factor '{cells.name}' if they are "
                "labels, or else write them alike."
            )
        if role != "factor":
            return values
        written = cells.str.translate(self.numbers.translation)
        is_shortest = all(
            text in (format_level_label(value), f"{value}.0") or notation.SCIENTIFIC.fullmatch(text)
            for text, value in zip(written, values.tolist(), strict=True)
        )
        decimal_count = len(written.iloc[0].partition(".")[2]) if len(written) else 0
        is_fixed = written.tolist() == [f"{value:.{decimal_count}f}" for value in values]
        is_exact = values.dtype == "Int64" or not values.abs().max() >= MAX_EXACT_INTEGER
        is_ordinary = distinct.is_unique and is_exact and (is_shortest or is_fixed)
        return values if is_ordinary else None

    def _create_labels(self, cells: pd.Series, is_declared: bool) -> pd.Series:
        """Verbatim labels, in numeric order if all are numbers.

        Words stay text unless they are declared a factor, so that their spelling is checked.
        """
        labels = cells.map(notation.normalize_text)
        levels = sorted(set(labels))
        if not is_declared and not _is_mostly(levels[:_MAX_SAMPLED_CELLS], notation.NUMBER_LIKE):
            return labels.astype("str")
        if not is_declared and (rounded := next(filter(notation.ROUNDED.fullmatch, levels), None)):
            raise DataError(
                f"Line {(labels == rounded).idxmax()}, column '{cells.name}': the label {rounded} "
                "looks like a long identifier that a spreadsheet has rounded. Export the column as "
                f"text, or add --factor '{cells.name}' if the labels are right."
            )
        if all(self.numbers.parse(level) is not None for level in levels):
            # The sort is stable, so long integers that are one float stay in order.
            levels.sort(key=lambda level: self.numbers.parse(level) or 0)
        return labels.astype(pd.CategoricalDtype(levels))

    def _validate_decimal_point(self, cells: pd.Series, values: pd.Series) -> None:
        """Refuse a column whose every point may separate thousands, if the file suggests so."""
        if self.settings.decimal or self.numbers.decimal != "." or values.abs().max() >= 1000:
            return
        head = cells.head(notation.SAMPLED_ROWS)
        # A program that writes 987 does not write 1.230, unless it means 1230.
        is_mixed = head.str.fullmatch(r"\d{3}").any() and head.str.fullmatch(r".*\.\d\d0").any()
        if self.is_decimal_doubtful or is_mixed:
            dotted = cells[values.notna() & cells.str.contains(".", regex=False)].str.strip()
            if len(dotted) and dotted.str.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}").all():
                raise DataError(
                    f"Line {dotted.index[0]}, column '{cells.name}': the point in "
                    f"'{dotted.iloc[0]}' could mark decimals or thousands. Add --decimal . or "
                    "--thousands . to say which."
                )


def parse_missing_codes(numbers: NumberFormat, settings: ReadOptions) -> set[float]:
    formats = (numbers, NumberFormat(decimal="."))
    values = (form.parse(code) for code in settings.missing for form in formats)
    # A longer code would equal its neighbours as a float, so only its text matches.
    return {v for v in values if v is not None and not MAX_EXACT_INTEGER <= abs(v) < 1e20}


def _is_mostly(cells: Iterable[str], pattern: re.Pattern[str], weights: Any = None) -> bool:
    matches = [bool(pattern.fullmatch(cell)) for cell in cells]
    return bool(matches) and np.average(matches, weights=weights) > 0.5


def _is_exact(cells: pd.Series, values: pd.Series) -> bool:
    """Whether the floats keep the cells distinct, and hold every digit of whole numbers."""
    is_distinct = values.nunique() == cells[values.notna()].nunique()
    return is_distinct and not values.abs().max() >= MAX_EXACT_INTEGER


def _narrow_to_integers(values: pd.Series) -> pd.Series:
    """Whole numbers name the levels of a factor as 5, not 5.0."""
    whole = not (values != values.round())[values.notna()].any()
    return values.astype("Int64") if whole and values.abs().max() < MAX_EXACT_INTEGER else values


def _parse_dates(cells: pd.Series, counts: pd.Series, date_format: str | None) -> pd.Series:
    """Times with an offset are in UTC, and the others have no zone."""
    form = date_format or "ISO8601"
    try:
        dates = pd.to_datetime(cells, format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise OptionError(f"--date-format '{form}' cannot be used: {error}.") from error
    if dates.isna().any():
        invalid = cells[dates.isna()]
        cell = invalid.iloc[0]
        advice = f"If it means missing, add --missing '{cell}'"
        if notation.DATE_LIKE.fullmatch(cell) or notation.TIME_LIKE.fullmatch(cell):
            advice = "Say how it is written, as in --date-format %d/%m/%Y, %H:%M or %M:%S"
        expected = f"a date or time like {date_format or '2024-01-31'}"
        raise _build_cell_error(invalid, counts, expected, advice)
    if date_format:
        return dates if "%z" in date_format.lower() else dates.dt.tz_localize(None)
    is_zoned = cells.astype("str").str.contains(notation.ZONE_SUFFIX)
    if is_zoned.any() and not is_zoned.all():
        advice = "Give every time an offset such as +01:00, or none"
        raise _build_cell_error(cells[~is_zoned], counts, "in a time zone, as others are", advice)
    return dates if is_zoned.any() else dates.dt.tz_localize(None)


def _suggest_number_format(cell: str, number_format: NumberFormat) -> str:
    suggestions = [
        f"--decimal '{decimal}'" + (f' --thousands "{thousands}"' if thousands else "")
        for decimal in (number_format.decimal, *{".", ","} - {number_format.decimal})
        for thousands in _find_thousands_marks(cell, decimal)[:1]
    ]
    if suggestions:
        return f"Say how numbers are written, with {' or '.join(suggestions)}"
    if notation.NUMBER_LIKE.fullmatch(cell):
        return "Save plain numbers, with a minus sign in front and no unit, brackets or symbol"
    return f"Correct it, or add --missing '{cell}' if it means missing"


def _find_thousands_marks(cell: str, decimal: str) -> list[str | None]:
    return [
        mark
        for mark in (None, ",", ".", " ", "'", "’")
        if mark != decimal and NumberFormat(decimal=decimal, thousands=mark).parse(cell) is not None
    ]


def _build_cell_error(
    invalid: pd.Series, counts: pd.Series, expected: str, advice: str
) -> DataError:
    others = counts[invalid.index].sum() - 1
    more = f" ({others} more like it)" if others else ""
    return DataError(
        f"Line {invalid.index[0]}, column '{invalid.name}': {invalid.iloc[0]!r} is not {expected}"
        f"{more}. {advice}. If the column holds labels, add --factor '{invalid.name}'."
    )
