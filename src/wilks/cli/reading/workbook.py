"""Excel and OpenDocument workbooks, which calamine reads."""

from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from wilks.cli.options import ReadOptions
from wilks.cli.reading import layout
from wilks.cli.reading.notation import SAMPLED_ROWS
from wilks.cli.reading.table import FileTable
from wilks.cli.referenced_columns import ReferencedColumns
from wilks.errors import DataError, OptionError, format_names, suggest_name, warn_user


def read_workbook(path: Path, used: ReferencedColumns, settings: ReadOptions) -> FileTable:
    """The table on the chosen sheet, or on the first that names the most of the model's columns."""
    sheets = _read_sheets(path, settings)

    def count_matches(sheet: str) -> int:
        _, names = layout.find_header(sheets[sheet].head(SAMPLED_ROWS), used)
        return len(used.names.intersection(names)) if names else -1

    chosen = max(sheets, key=count_matches)
    if others := [sheet for sheet, grid in sheets.items() if len(grid) and sheet != chosen]:
        skipped = format_names(others)
        warn_user(f"Read the sheet '{chosen}', not {skipped}. Choose one with --sheet.")
    return FileTable(layout.find_table(sheets[chosen], used, settings), used, settings)


def _read_sheets(path: Path, settings: ReadOptions) -> dict[str, pd.DataFrame]:
    """Each sheet's cells, written as they would be in a text file."""

    def format_cell(cell: object) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", settings.decimal or ".")
        return str(cell)

    sheets = {}
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = workbook.sheet_names
            if settings.sheet is not None and settings.sheet not in names:
                hint = suggest_name(settings.sheet, names)
                raise OptionError(f"There is no sheet '{settings.sheet}'. {hint}")
            for name in names if settings.sheet is None else [settings.sheet]:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                rows = [[*map(format_cell, row)] for row in sheet.to_python(skip_empty_area=False)]
                grid = pd.DataFrame(rows, range(1, len(rows) + 1), dtype="str")
                sheets[name] = layout.drop_blank_rows(grid[~grid.index.isin(settings.skip)])
    except (CalamineError, OSError) as error:
        raise DataError(
            f"'{path}' cannot be read as a workbook ({error}). It may be empty, damaged or locked "
            "by a password; if it is text, give it the extension .csv."
        ) from error
    return sheets
