"""The user's table, whatever its library, and the arrays given beside it."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals.stable.v2 as nw

from wilks.errors import DataError, suggest_name
from wilks.formula.columns import Column, read_column

KEY_TEXTS = "wilks_key_texts"
"""In `DataFrame.attrs`: for each partition key that was read as numbers, each number's text."""


class InputTable:
    """Named columns, each read only when asked for."""

    def __init__(self, data: Any) -> None:
        self._source = data
        self._index: pd.Index | None = None
        self._row_count: int | None = None
        if isinstance(data, pd.DataFrame):
            keys, self._index, self._row_count = data.columns.tolist(), data.index, len(data)
        elif isinstance(data, Mapping):
            keys = list(data)
        else:
            self._source = _wrap_native_table(data)
            keys, self._row_count = self._source.columns, len(self._source)
        self._keys = {str(key): key for key in keys}
        self.names = self._keys.keys()

    def read(
        self, names: Sequence[str], extras: Mapping[str, object], referrer: str = "the formula"
    ) -> tuple[dict[str, Column], dict[str, Column], pd.Index]:
        """The named columns, the extras by role, and the index that all of them follow."""
        sources = {name: self._find_column(name, referrer) for name in names}
        if self._row_count is None:
            series = (source for source in sources.values() if isinstance(source, pd.Series))
            self._index = next((source.index for source in series), None)
        columns = {name: self._read_column(s, f"Column '{name}'") for name, s in sources.items()}
        if self._row_count is None and self._keys:
            self._read_named_column(next(iter(self._keys)), "the table")
        by_role = {role: self._read_extra(role, value, columns) for role, value in extras.items()}
        index = pd.RangeIndex(self._row_count or 0) if self._index is None else self._index
        return columns, by_role, index

    def restore_key_text(self, name: str, column: Column) -> Column:
        """A partition key as it is written, such as 01 for 1; any other column as it is."""
        attributes = self._source.attrs if isinstance(self._source, pd.DataFrame) else {}
        texts = attributes.get(KEY_TEXTS, {}).get(name)
        if texts is None or column.kind != "numbers":
            return column
        return read_column(self._source[name].map(texts).astype("str"), name)

    def get_text_columns(self) -> dict[str, Any]:
        """The columns that may hold text, each indexable by position, without reading them."""
        source = self._source
        if isinstance(source, pd.DataFrame):
            positions = [j for j, dtype in enumerate(source.dtypes.values) if dtype.kind in "OU"]
            columns = {str(source.columns[j]): source.iloc[:, j].array for j in positions}
            if source.index.dtype.kind in "OU" and source.index.nlevels == 1:
                columns["(index)"] = source.index
            return columns
        if not isinstance(source, Mapping):
            text_types = (nw.String, nw.Categorical, nw.Enum)
            return {name: source[name] for name, t in source.schema.items() if t in text_types}
        return {
            str(name): column.array if isinstance(column, pd.Series) else column
            for name, column in source.items()
            if isinstance(column, list | tuple | np.ndarray | pd.Series)
            and getattr(column, "ndim", 1) == 1
            and len(column) == self._row_count
        }

    def _find_column(self, name: str, referrer: str) -> Any:
        if name not in self._keys:
            hint = suggest_name(name, self._keys) if self._keys else "It has no columns at all."
            raise DataError(f"The table has no column '{name}', which {referrer} names. {hint}")
        source = self._source[self._keys[name]]
        if isinstance(source, pd.DataFrame):
            raise DataError(f"The table has several columns named '{name}'. Rename them.")
        return source

    def _read_named_column(self, name: str, referrer: str) -> Column:
        return self._read_column(self._find_column(name, referrer), f"Column '{name}'")

    def _read_extra(self, role: str, value: object, columns: Mapping[str, Column]) -> Column:
        if isinstance(value, str):
            return columns.get(value) or self._read_named_column(value, role)
        if isinstance(value, Real):
            value = np.full(self._row_count or 0, value)
        return self._read_column(value, f"'{role}'")

    def _read_column(self, source: Any, label: str) -> Column:
        if isinstance(source, pd.Series) and self._index is not None:
            source = _align_series(source, self._index, label)
        try:
            column = read_column(source, label)
        except (OverflowError, TypeError, ValueError) as error:
            raise DataError(f"{label} cannot be read ({error}). Convert it to floats.") from error
        if self._row_count is None:
            self._row_count = len(column.values)
        if len(column.values) != self._row_count:
            raise DataError(
                f"{label} has {len(column.values):,} values but the table has {self._row_count:,} "
                "rows. Give one value a row."
            )
        return column


def _wrap_native_table(data: Any) -> Any:
    try:
        table = nw.from_native(data, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise DataError("The table has several columns of the same name. Rename them.") from None
    if not isinstance(table, nw.DataFrame):
        advice = " Call .collect() on it first." if hasattr(data, "collect") else ""
        raise DataError(
            "The data must be a pandas, polars or Arrow table, or a dict of columns, "
            f"not {type(data).__name__}.{advice}"
        )
    return table


def _align_series(series: pd.Series, index: pd.Index, label: str) -> pd.Series:
    if series.index.equals(index):
        return series
    if not (index.is_unique and series.index.is_unique):
        cause = "the two indexes differ and labels repeat"
    elif index.nlevels != series.index.nlevels:
        cause = "the two indexes have different levels"
    else:
        positions = series.index.get_indexer(index)
        if (positions >= 0).all():
            return series.take(positions)
        cause = f"its index lacks the row {index[positions.argmin()]}"
    raise DataError(
        f"{label} is a Series that cannot be aligned with the table: {cause}. "
        "Give it the table's index, or pass .to_numpy() to match rows by position."
    )
