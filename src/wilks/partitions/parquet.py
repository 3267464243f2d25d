"""A Parquet file, or a directory of them, read in order and in chunks."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from wilks.errors import DataError
from wilks.formula.factor import format_level_label
from wilks.formula.table import KEY_TEXTS
from wilks.partitions.types import TEXT_TYPES, SchemaUnifier
from wilks.progress import track_progress

SUFFIXES = (".parquet", ".pq", ".parq")

_KEY_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC"))

CHUNK_ROWS = 2**18
CHUNK_VALUES = 2**23
"""A chunk of many columns has fewer rows, so that it stays within 64 MB."""

MAX_IN_MEMORY_VALUES = 20_000_000
"""Up to this many values in the columns used, which is 160 MB, a table is read whole."""

MAX_LABEL_ROWS = 10_000
"""Up to this many rows, unused text columns are read too, for the label of a totals row."""


class ParquetSource:
    """A directory's files are read at any depth, in the natural order of paths: 2 before 10.

    The rows are numbered throughout, from ``origin``.
    """

    def __init__(self, path: str | PathLike[str], *, origin: int = 0) -> None:
        self.path, self.origin = Path(path), origin
        self._row_counts: dict[Path, int] = {}
        self._schemas: dict[Path, Any] = {}
        for file in _list_parquet_files(self.path):
            with _open_parquet_file(file) as reader:
                self._row_counts[file] = reader.metadata.num_rows
                self._schemas[file] = reader.schema_arrow
        self._hive_keys: dict[str, dict[Path, Any]] = {}
        self._key_texts: dict[str, dict[float, str]] = {}
        for name, texts in _read_hive_keys(self.path, list(self._row_counts)).items():
            values = _infer_key_type(pa.array(list(texts.values())))
            self._hive_keys[name] = dict(zip(texts, values, strict=True))
            is_stored = any(name in schema.names for schema in self._schemas.values())
            if not is_stored and (altered := _find_altered_texts(values, texts.values())):
                self._key_texts[name] = altered
        stored = (name for schema in self._schemas.values() for name in schema.names)
        # pandas stores an index that has no name under such a one.
        named = (name for name in stored if not re.fullmatch(r"__index_level_\d+__", name))
        self.names = list(dict.fromkeys([*named, *self._hive_keys]))
        self.total_rows = sum(self._row_counts.values())
        self._row_bitmap: np.ndarray | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def is_small(self, columns: int) -> bool:
        return self.total_rows * columns <= MAX_IN_MEMORY_VALUES

    def find_label_columns(self) -> list[str]:
        """The columns that are text in every file, if the table is short."""
        if self.total_rows > MAX_LABEL_ROWS:
            return []
        names = ({f.name for f in s if f.type in TEXT_TYPES} for s in self._schemas.values())
        return sorted(set.intersection(*names))

    def filter_rows(
        self, names: Sequence[str], select_rows: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> None:
        """From now on, give only the rows that a function of these columns returns."""
        bitmap, self.total_rows = np.zeros(-(-sum(self._row_counts.values()) // 8), np.uint8), 0
        for chunk in self.iter_chunks(names):
            rows = select_rows(chunk).index.to_numpy() - self.origin
            np.bitwise_or.at(bitmap, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
            self.total_rows += len(rows)
        self._row_bitmap = bitmap

    def read_all(self, names: Sequence[str]) -> pd.DataFrame:
        chunks = list(self.iter_chunks(names, min_rows=self.total_rows))
        return chunks[0] if chunks else pd.DataFrame(columns=list(names))

    def iter_chunks(self, names: Sequence[str], *, min_rows: int = 0) -> Iterator[pd.DataFrame]:
        """Some columns, or the first if none is named.

        Small files are joined, to at least half a chunk or ``min_rows`` rows.
        """
        names = list(names) or self.names[:1]
        length = min(CHUNK_ROWS, CHUNK_VALUES // len(names))
        types, pending, size = SchemaUnifier(self._schemas.values()), [], 0
        for table, labels in self._iter_batches(names, length, types):
            pending.append((table, labels))
            size += len(labels)
            if size >= max(length / 2, min_rows):
                yield self._attach_key_texts(types.to_pandas(pending))
                pending, size = [], 0
        if size:
            yield self._attach_key_texts(types.to_pandas(pending))

    def _attach_key_texts(self, table: pd.DataFrame) -> pd.DataFrame:
        if self._key_texts:
            table.attrs[KEY_TEXTS] = self._key_texts
        return table

    def _iter_batches(
        self, names: list[str], length: int, types: SchemaUnifier
    ) -> Iterator[tuple[Any, pd.Index]]:
        files = [file for file, rows in self._row_counts.items() if rows]
        for file in files:
            available = {*self._schemas[file].names, *self._hive_keys}
            if absent := [name for name in names if name not in available]:
                raise DataError(f"'{file}' lacks the column '{absent[0]}' of the other files.")
        count, rows_read = sum(-(-self._row_counts[file] // length) for file in files), 0
        batches = (b for file in files for b in self._decode_file(file, names, length, types))
        for table in track_progress(batches, count, "Reading"):
            rows = pd.RangeIndex(rows_read, rows_read + len(table))
            rows_read = rows.stop
            if self._row_bitmap is not None:
                indices = rows.to_numpy()
                mask = (self._row_bitmap[indices >> 3] >> (indices & 7)) & 1 > 0
                table, rows = table.filter(mask), rows[mask]
            yield table, rows + self.origin

    def _decode_file(
        self, file: Path, names: list[str], length: int, types: SchemaUnifier
    ) -> Iterator[Any]:
        stored = [name for name in names if name in self._schemas[file].names]
        keys = {name: self._hive_keys[name][file] for name in names if name not in stored}
        remaining = self._row_counts[file]
        with _open_parquet_file(file) as reader:
            for batch in reader.iter_batches(length, columns=stored, use_threads=False):
                remaining -= len(batch)
                columns = (pa.repeat(keys[n], len(batch)) if n in keys else batch[n] for n in names)
                cast = map(types.cast_to_common_type, names, columns, repeat(file))
                yield pa.table(list(cast), names)
            if remaining:
                raise OSError("its pages do not hold the rows that it lists")


@contextmanager
def _open_parquet_file(file: Path) -> Iterator[Any]:
    # Without a buffer's size Arrow would hold each column of a row group whole.
    options = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}
    try:
        # In nanoseconds, INT96 times outside the years 1677 to 2262 would wrap around.
        with pq.ParquetFile(file, coerce_int96_timestamp_unit="us", **options) as reader:
            yield reader
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise DataError(
            f"'{file}' cannot be read as Parquet ({cause}). Replace it if it is damaged; "
            "read any other format into a table first."
        ) from error


def _list_parquet_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise DataError(
            f"'{path}' does not exist. The data must be a pandas, polars, Arrow or Dask table, a "
            "dict of columns, or the path of a local Parquet file or directory. For a URL or a "
            "pattern, use dask.dataframe.read_parquet."
        )
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES and file.is_file()
        # Writers keep unfinished work and their own records under such names.
        if not any(name.startswith((".", "_")) for name in file.relative_to(path).parts)
    ]
    if not files:
        raise DataError(f"Directory '{path}' holds no file that ends in .parquet. Check the path.")
    return sorted(files, key=lambda f: (re.sub(r"\d+", lambda m: m[0].zfill(20), str(f)), f))


def _read_hive_keys(directory: Path, files: list[Path]) -> dict[str, dict[Path, str | None]]:
    """The columns that subdirectories named key=value hold, with each file's text."""
    keys: dict[str, dict[Path, str | None]] = {}
    for file in files:
        for part in file.relative_to(directory).parts[:-1]:
            name, sign, text = map(unquote, part.partition("="))
            if sign and text != "__HIVE_DEFAULT_PARTITION__":
                keys.setdefault(name, dict.fromkeys(files))[file] = text
    return keys


def _infer_key_type(texts: Any) -> Any:
    """The first type that keeps distinct keys distinct: 1.1 beside 1.10 stays text."""
    for kind in _KEY_TYPES:
        with suppress(pa.ArrowInvalid):
            values = texts.cast(kind)
            if len(values.unique()) == len(texts.unique()):
                return values
    return texts


def _find_altered_texts(values: Any, texts: Iterable[str | None]) -> dict[float, str]:
    """Each number's text, if some number would be written in another way."""
    pairs = zip(values.to_pylist(), texts, strict=True)
    written = {value: text for value, text in pairs if text and type(value) in (int, float)}
    is_altered = any(text not in (format_level_label(v), repr(v)) for v, text in written.items())
    return written if is_altered else {}
