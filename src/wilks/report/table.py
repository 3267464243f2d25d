"""Tables for a paper or a spreadsheet."""

import re
from abc import ABC, abstractmethod
from numbers import Real
from typing import Any
from unicodedata import normalize

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from wilks.errors import OptionError
from wilks.options import validate_count
from wilks.report.files import Destination, write_atomically
from wilks.report.grid import CORRECTION_MARK, TextGrid
from wilks.report.html import render_template
from wilks.report.text import CORRECTION_NOTE, format_cell, is_corrected


class Exportable(ABC):
    """What can be shown as text and HTML, and written as CSV, Markdown and LaTeX.

    Each ``to_`` method returns the text, and with a path also writes it there in UTF-8.
    """

    table: pd.DataFrame

    @abstractmethod
    def to_grid(self) -> TextGrid:
        """The rounded cells that people read."""

    def to_frame(self) -> pd.DataFrame:
        """A copy of the unrounded numbers."""
        return self.table.copy()

    def __repr__(self) -> str:
        return self.to_grid().to_text()

    def _repr_html_(self) -> str:
        return render_template("cell.html", grid=self.to_grid())

    def to_csv(self, path: Destination | None = None) -> str:
        """Every digit. A name that a spreadsheet would run as a formula gets an apostrophe."""
        frame = self.table
        labels = map(frame.index.get_level_values, range(frame.index.nlevels))
        columns = map(_format_csv_column, [*labels, *(column for _, column in frame.items())])
        comma = pa.scalar(",", pa.large_string())
        lines = pc.binary_join_element_wise(*columns, comma).to_pylist()
        header = ",".join(map(_format_csv_field, _build_header(frame)))
        return _write_if_requested("\n".join([header, *lines, ""]), path)

    def to_markdown(self, path: Destination | None = None) -> str:
        """A pipe table, as GitHub, Pandoc and Quarto read it."""
        return _write_if_requested(self.to_grid().to_markdown(), path)

    def to_latex(self, path: Destination | None = None) -> str:
        """A ``tabular`` environment, which needs the package booktabs."""
        return _write_if_requested(self.to_grid().to_latex(), path)


class Table(Exportable):
    """Any data frame of results, rounded as the summary rounds it and ready to export.

    Parameters
    ----------
    frame : pandas.DataFrame
        Such as `Fit.table` or `Fit.curve` returns.
    decimals : int, optional
        For every number but p-values and degrees of freedom. CSV keeps all digits regardless.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit("log(Ozone) ~ Wind + Temp", wilks.datasets.airquality())
    >>> print(wilks.Table(fit.table("exp(Temp)")[["estimate"]]).to_markdown(), end="")
    |           | estimate |
    | :-------- | -------: |
    | exp(Temp) |    1.059 |
    """

    def __init__(self, frame: pd.DataFrame, *, decimals: int | None = None) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise OptionError(
                f"Table takes a pandas data frame, such as fit.table(), not {type(frame).__name__}."
            )
        self.table = frame.copy()
        self._decimals = None if decimals is None else validate_count("decimals", decimals, 0)

    def to_grid(self) -> TextGrid:
        frame = self.table
        header, index_levels = _build_header(frame), frame.index.nlevels
        names, text_columns, rows = header[index_levels:], set(range(index_levels)), []
        lines, marks = _list_rows(frame), []
        floats = {label for labels, _ in lines for label in labels if isinstance(label, float)}
        # Rounding must not give two rows one label.
        distinct = (n for n in range(6, 17) if len({f"{v:.{n}g}" for v in floats}) == len(floats))
        digits = next(distinct, 17)
        for labels, values in lines:
            pairs = list(zip(names, values, strict=True))
            numbers = {name: value for name, value in pairs if isinstance(value, int | float)}
            row = [f"{v:.{digits}g}" if isinstance(v, float) else str(v) for v in labels]
            for name, value in pairs:
                if isinstance(value, int | float):
                    row.append(format_cell(name, numbers | {name: value}, self._decimals))
                else:
                    text_columns.add(len(row))
                    row.append(str(value))
            rows.append(row)
            marks.append(CORRECTION_MARK if is_corrected(numbers) else " ")
        if CORRECTION_MARK not in marks:
            return TextGrid(header, rows, frozenset(text_columns))
        for row, mark in zip(rows, marks, strict=True):
            row[index_levels + names.index("estimate")] += mark
        return TextGrid(header, rows, frozenset(text_columns), note=CORRECTION_NOTE)


def _build_header(frame: pd.DataFrame) -> list[str]:
    labels = ["" if name is None else str(name) for name in frame.index.names]
    columns = (name if isinstance(name, tuple) else (name,) for name in frame.columns)
    return labels + [": ".join(map(str, parts)) for parts in columns]


def _list_rows(frame: pd.DataFrame) -> list[tuple[tuple[object, ...], list[object]]]:
    """Each row's labels and values, as Python's own types."""
    labels = frame.index if frame.index.nlevels > 1 else [(label,) for label in frame.index]
    return list(zip(labels, frame.astype(object).to_numpy().tolist(), strict=True))


def _format_csv_column(column: pd.Series | pd.Index) -> Any:
    """A column's fields as Arrow text, since a million rows are too many for a Python loop."""
    if column.dtype.kind in "iuf":
        text = pa.array(column, from_pandas=True).cast(pa.large_string())
        if column.dtype.kind == "f" and (column == column.round()).any():
            # Arrow writes 2.0 as 2, which would be read back as an integer.
            text = pc.replace_substring_regex(text, r"^-?\d+$", r"\0.0")
        return text.fill_null('""')
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return pa.array(map(_format_csv_field, distinct), pa.large_string()).take(codes)


def _format_csv_field(value: object) -> str:
    """Text is quoted, and numbers are not."""
    text = "" if pd.isna(value) else str(value)
    if isinstance(value, Real) and text:
        return text
    is_formula = normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    is_formula = is_formula or text.startswith(("\t", "\r"))
    is_formula = is_formula and not re.fullmatch(r"-\d*[.,]?\d+([eE][-+]?\d+)?", text)
    return '"' + "'" * is_formula + text.replace('"', '""') + '"'


def _write_if_requested(text: str, path: Destination | None) -> str:
    if path is not None:
        write_atomically(path, text.encode())
    return text
