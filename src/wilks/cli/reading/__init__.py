"""Readers that convert an input file to a typed table.

Text (`delimited`) and workbooks (`workbook`) become a grid of text, in which `layout` finds the
table. Parquet and `statistical` files have types already. `table` converts the columns in use.
"""

from pathlib import Path

from wilks.cli.options import ReadOptions
from wilks.cli.reading.delimited import STANDARD_INPUT, read_delimited
from wilks.cli.reading.statistical import READERS, read_statistical
from wilks.cli.reading.table import FileTable
from wilks.cli.referenced_columns import ReferencedColumns
from wilks.errors import DataError, OptionError
from wilks.formula.table import KEY_TEXTS
from wilks.partitions.parquet import SUFFIXES, ParquetSource
lazy from wilks.cli.reading.workbook import read_workbook

__all__ = ["FileTable", "open_streamed_source", "read_table"]

_WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def open_streamed_source(
    path: Path, used: ReferencedColumns, settings: ReadOptions
) -> ParquetSource | None:
    """Parquet files that are too large to read whole, unless options change their cells."""
    if settings != ReadOptions(missing=settings.missing) or not _is_parquet(path):
        return None
    files = ParquetSource(path, origin=1)
    return None if files.is_small(sum(name in used for name in files.names)) else files


def _is_parquet(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    return any(file.suffix.lower() in SUFFIXES and file.is_file() for file in files)


def read_table(path: Path, used: ReferencedColumns, settings: ReadOptions) -> FileTable:
    """Read a file, a directory of Parquet files, or standard input for ``-``."""
    is_parquet, suffix = _is_parquet(path), path.suffix.lower()
    if path != STANDARD_INPUT and not is_parquet and (path.is_dir() or not path.exists()):
        problem = "is a directory, not a file" if path.is_dir() else "does not exist"
        raise DataError(f"'{path}' {problem}. Give the path of a table, or - for standard input.")
    if settings.sheet is not None and suffix not in _WORKBOOK_SUFFIXES:
        raise OptionError(f"--sheet is for Excel workbooks, and '{path}' is not one.")
    if settings.skip and (is_parquet or suffix in READERS):
        raise OptionError(f"--skip is for text files and workbooks: '{path}' has no lines.")
    if is_parquet:
        files = ParquetSource(path, origin=1)
        label_names = files.find_label_columns()
        cells = files.read_all([n for n in files.names if n in used or n in label_names])
        for name, texts in cells.attrs.pop(KEY_TEXTS, {}).items():
            if name in cells:  # The keys of directories, such as g=01, are text.
                cells[name] = cells[name].map(texts).astype("str")
        table = FileTable(cells, used, settings, files.names, na_meaning="label")
    elif suffix in READERS:
        cells, names, labels = read_statistical(path, used, settings)
        table = FileTable(cells, used, settings, names, na_meaning="label", value_labels=labels)
    else:
        read = read_workbook if suffix in _WORKBOOK_SUFFIXES else read_delimited
        table = read(path, used, settings)
    table.require_columns("--factor", settings.factor)
    return table
