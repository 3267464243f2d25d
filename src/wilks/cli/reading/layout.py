"""Where the table lies in a grid of text cells. A row is never left out without a notice."""

import numpy as np
import pandas as pd

from wilks.cli.options import ReadOptions
from wilks.cli.reading.notation import MISSING_TOKENS, NUMBER_LIKE, SAMPLED_ROWS, normalize_text
from wilks.cli.referenced_columns import ReferencedColumns
from wilks.errors import DataError, format_names, warn_user


def find_table(grid: pd.DataFrame, used: ReferencedColumns, settings: ReadOptions) -> pd.DataFrame:
    """The data's cells as text, under the header's names and indexed by line."""
    grid = drop_blank_rows(grid)
    if grid.empty:
        raise DataError("The input has no cells. It needs a row of column names, then the data.")
    header, names = find_header(grid.head(SAMPLED_ROWS), used)
    if header > grid.index[0]:
        warn_user(f"The column names are on line {header}; the lines above it were left out.")
    body = grid.loc[header + 1 :]
    if body.empty:
        raise DataError(f"There are no rows of data below the column names on line {header}.")
    _validate_header(names, header, used)
    header_width = int(grid.loc[header].count())
    long_rows = drop_blank_rows(body.iloc[:, header_width:]).index
    if len(ragged := long_rows.union(body.index[body[len(names) - 1].isna()])):
        raise DataError(
            f"Line {ragged[0]} has {body.loc[ragged[0]].count()} cell(s), but the header on line "
            f"{header} has {len(names)}. Fix it (a cell that holds the separator needs quotation "
            f"marks), leave it out with --skip {ragged[0]}, or name another --separator."
        )
    table = body.iloc[:, : len(names)].set_axis(names, axis=1)
    if _has_units_row(table.loc[:, table.columns != ""], settings):
        warn_user(f"Line {table.index[0]} holds units, not numbers, and was left out.")
        return table.iloc[1:]
    return table


def drop_blank_rows(grid: pd.DataFrame) -> pd.DataFrame:
    is_blank = np.ones(len(grid), bool)
    for _, cells in grid.items():
        candidates = cells if is_blank.all() else cells[is_blank]
        is_blank[is_blank] = (candidates.isna() | (candidates.str.strip() == "")).to_numpy()
        if not is_blank.any():
            return grid
    return grid[~is_blank]


def find_header(head: pd.DataFrame, used: ReferencedColumns) -> tuple[int, list[str]]:
    """The line and names of the first row that names the most of the model's columns.

    On a tie a wide row wins, since a narrow one is a title.
    """
    grid = zip(head.index, head.to_numpy(na_value="").tolist(), strict=True)
    rows = {line: [*map(normalize_text, cells)] for line, cells in grid}
    widths = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    max_width = max(widths.values(), default=0)
    scores = {n: (len(used.names.intersection(rows[n])), 2 * widths[n] > max_width) for n in rows}
    line = max(scores, key=scores.__getitem__, default=0)
    names = rows.get(line, [])
    while names and not names[-1]:
        names.pop()
    return line, names


def _validate_header(names: list[str], line: int, used: ReferencedColumns) -> None:
    if used.names.isdisjoint(names) and all(NUMBER_LIKE.fullmatch(name) for name in names if name):
        raise DataError(f"Line {line} holds numbers. Add a row of column names above it.")
    repeated = [name for name in dict.fromkeys(names) if name in used and names.count(name) > 1]
    if any(repeated):
        raise DataError(
            f"Line {line} names more than one column {format_names(filter(None, repeated))}. "
            "Give each its own name."
        )


def _has_units_row(table: pd.DataFrame, settings: ReadOptions) -> bool:
    """Whether the first row has no number, but words above several columns of numbers."""
    absent = MISSING_TOKENS.union(settings.missing)
    text_count = 0
    for column in table.head(SAMPLED_ROWS).to_numpy().T:
        first, *rest = (cell.strip() for cell in column)
        if NUMBER_LIKE.fullmatch(first):
            return False
        numeric = [bool(NUMBER_LIKE.fullmatch(cell)) for cell in rest if cell not in absent]
        text_count += first not in absent and 2 * sum(numeric) > len(numeric)
    # One word alone may be a stray value in a row of data.
    return text_count > 1
