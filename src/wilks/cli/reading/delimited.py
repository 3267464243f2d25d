"""Delimited text, which Arrow splits into a grid of cells."""

import csv
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from wilks.cli.options import ReadOptions
from wilks.cli.reading import layout
from wilks.cli.reading.notation import NUMBER_LIKE, SAMPLED_ROWS
from wilks.cli.reading.table import FileTable, NaMeaning
from wilks.cli.referenced_columns import ReferencedColumns
from wilks.errors import DataError, OptionError, warn_user

STANDARD_INPUT = Path("-")

_SEPARATORS = "\t;|, "  # On a tie the comma loses, because it may be a decimal mark.

_BLOCK_BYTES = 2**20
"""Arrow's default. One block for a whole file parses more slowly."""


def read_delimited(path: Path, used: ReferencedColumns, settings: ReadOptions) -> FileTable:
    """The separator, unless it is given, is the one under which a header names the columns."""
    content = _read_utf8(path, settings)
    if not (top := re.match(rb"(?:\s*+.++){1,%d}" % SAMPLED_ROWS, content)):
        raise DataError("The input is empty. It needs a row of column names, then rows of data.")
    marks = settings.separator or [m for m in _SEPARATORS if m == "," or m.encode() in top[0]]
    heads = {mark: _parse_grid(top[0], mark) for mark in marks}

    def rank_separator(mark: str) -> tuple[bool, int, bool]:
        _, names = layout.find_header(heads[mark], used)
        match_count, is_split = len(used.names.intersection(names)), len(names) > 1
        # A title may name the columns too, between spaces.
        return bool(match_count) and is_split and mark != " ", match_count, is_split

    separator = max(heads, key=rank_separator)
    header, names = layout.find_header(heads[separator], used)
    header_text, _, top_text = top[0].split(b"\n", header - 1)[-1].partition(b"\n")
    na_meaning: NaMeaning = "ambiguous"
    # R quotes all text, so there only a bare NA is missing. Quotes around numbers say nothing.
    cell_count = np.count_nonzero(heads[separator].loc[header + 1 :].to_numpy(na_value=""))
    quotes_numbers = top_text.count(b'"') >= 2 * cell_count
    if header_text.count(b'"') >= 2 * len(names) and not quotes_numbers:
        na_meaning = "label" if b'"NA"' in content else "missing"
        if na_meaning == "label":
            last_byte = re.escape(separator.encode()[-1:])  # A lookbehind needs a fixed width.
            pattern = rb'("[^"]*")|(?<=%b|\n)NA(?=%b|\n)' % (last_byte, last_byte)
            content = re.sub(pattern, lambda match: match[1] or b"N/A", content)
    grid = _parse_grid(content, separator, heads[separator].shape[1])
    _validate_multiline_rows(grid, content, separator, len(names))
    body = grid.loc[header + 1 :]
    if (header_text.startswith(b'"') or separator.isspace()) and _has_row_names(body, len(names)):
        warn_user("Rows have one cell more than the header: the first was read as the row's name.")
        grid.loc[header] = grid.loc[header].shift(fill_value="")
    cells = layout.find_table(grid, used, settings)
    return FileTable(cells, used, settings, separator=separator, na_meaning=na_meaning)


def _read_utf8(path: Path, settings: ReadOptions) -> bytes:
    """The text with a newline after every line, and the lines of ``--skip`` emptied."""
    encoding = settings.encoding
    try:
        content = sys.stdin.buffer.read() if path == STANDARD_INPUT else path.read_bytes()
        content = content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}").encode()
    except OSError as error:
        raise DataError(f"'{path}' cannot be read: {error.strerror}.") from error
    except LookupError as error:
        raise OptionError(f"--encoding '{encoding}' is unknown. Try cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise DataError(
            f"The input is not {encoding} text. Name its encoding: --encoding cp1252 for most "
            "Windows files, --encoding utf-16 for Excel's 'Unicode text'. A file in another format "
            "needs its extension, and a compressed file must be unpacked."
        ) from error
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if settings.skip:
        lines = enumerate(content.split(b"\n", min(max(settings.skip), len(content))), start=1)
        content = b"\n".join(b"" if number in settings.skip else line for number, line in lines)
    return content if content.endswith(b"\n") else content + b"\n"


def _parse_grid(content: bytes, separator: str, column_count: int = 1) -> pd.DataFrame:
    """The cells as text, indexed by the line on which their row starts. Null pads short rows."""
    mark = separator.encode()
    if separator == " ":
        content = content.replace(b'\\"', b'""')  # as R's write.table escapes a quotation mark
    if not separator.isascii() or separator == " " or (b'"' in content and mark + b' "' in content):
        # Arrow takes one ASCII separator, with no space between it and a quotation mark.
        pattern = rb'(?m)("[^"]*")|^ +| +$|(%b) *' % re.escape(mark)
        content = re.sub(pattern, lambda match: match[1] or b"\x1f" * bool(match[2]), content)
        separator = "\x1f"
    table = _read_arrow(content, separator, column_count, _BLOCK_BYTES)
    grid = table.to_pandas(use_threads=False).set_axis(range(table.num_columns), axis=1)
    lines = np.arange(1, len(grid) + 1)
    if b'"' in content and np.count_nonzero(np.frombuffer(content, "u1") == 10) > len(grid):
        extra_lines = sum(grid[j].str.count("\n").fillna(0).to_numpy(int) for j in grid)
        lines += np.cumsum(extra_lines) - extra_lines
    return grid.set_axis(lines)


def _read_arrow(content: bytes, separator: str, column_count: int, block_size: int) -> Any:
    long_row_sizes = []

    def record_long_row(row: Any) -> str:
        long_row_sizes.append(row.actual_columns)
        return "skip"

    names = [*map(str, range(column_count))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in content,
                ignore_empty_lines=False,
                invalid_row_handler=record_long_row,
                pad_short_rows=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
    except pa.ArrowInvalid as error:  # A row must fit in a block.
        if block_size > min(len(content), 2**29):
            raise DataError(f"The input cannot be split into cells ({error}).") from error
        return _read_arrow(content, separator, column_count, block_size * 32)
    if long_row_sizes:
        return _read_arrow(content, separator, max(long_row_sizes), block_size)
    return table


def _validate_multiline_rows(
    grid: pd.DataFrame, content: bytes, separator: str, width: int
) -> None:
    """Refuse quotation marks that join rows: one that is not closed, or two stray ones."""
    if b'"' not in content:
        return
    bounds = np.r_[grid.index, grid.index[-1] + 1 + int(grid.iloc[-1].str.count("\n").sum())]
    multiline = np.flatnonzero(np.diff(bounds) > 1)
    if not len(multiline):
        return
    csv.field_size_limit(min(max(len(content), 2**17), 2**31 - 1))
    lines = content.decode().split("\n")
    for line, next_line in zip(bounds[multiline], bounds[multiline + 1], strict=True):
        parts = lines[line - 1 : next_line - 1]
        try:
            list(csv.reader(parts, delimiter=separator, skipinitialspace=True, strict=True))
            # Lines that are rows of their own have the header's width and numbers in common.
            rows = (part.split(separator) for part in parts)
            shapes = {tuple(bool(NUMBER_LIKE.fullmatch(cell)) for cell in row) for row in rows}
            is_valid = width == 1 or len(shapes) > 1 or len(shapes.pop()) != width
        except csv.Error:
            is_valid = False
        if not is_valid:
            raise DataError(
                f"Line {line} has a quotation mark that would join it to the lines below. Remove "
                f"or close the mark, or leave the line out with --skip {line}."
            )
    warn_user(
        f"In {len(multiline)} row(s), first on line {bounds[multiline[0]]}, a quoted cell spans "
        "several lines."
    )


def _has_row_names(body: pd.DataFrame, name_count: int) -> bool:
    """Whether each row starts with a distinct name that has no header cell, as R writes them."""
    if body.shape[1] <= name_count or not body[name_count].str.strip().fillna("").any():
        return False
    rows = layout.drop_blank_rows(body)
    has_fractions = any(NUMBER_LIKE.fullmatch(cell) and "." in cell for cell in rows[0].head(2))
    return rows[name_count].notna().all() and rows[0].is_unique and not has_fractions
