"""One type for each column of several Parquet files, whose writers may have differed."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import types

from wilks.errors import DataError

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())

# As floats, long integer labels would merge.
_NULLABLE_TYPES = {pa.int64(): "Int64", pa.uint64(): "UInt64", pa.bool_(): "boolean"}


class SchemaUnifier:
    """What the files' schemas say of their columns, and what their values have shown so far."""

    def __init__(self, schemas: Iterable[Any]) -> None:
        self._categorical = set[str]().union(*map(_list_categorical_columns, schemas))
        self._first_types: dict[str, tuple[str, Path]] = {}

    def cast_to_common_type(self, name: str, column: Any, file: Path) -> Any:
        """A batch of a column, in a type that Arrow can join to that of any other file."""
        if column.null_count == len(column):
            # Writers guess the type of a column that is missing throughout.
            return pa.nulls(len(column))
        kind, common_type = _get_common_type(column.type)
        first, source = self._first_types.setdefault(name, (kind, file))
        if kind != first:
            raise DataError(
                f"Column '{name}' holds {first} in '{source}' and {kind} in '{file}'. "
                "Give it one type."
            )
        if kind == "text" and name in self._categorical:
            coded = column if types.is_dictionary(column.type) else column.cast(common_type)
            return coded.dictionary_encode().cast(pa.dictionary(pa.int32(), common_type))
        return column.cast(common_type, safe=False)

    def to_pandas(self, batches: Sequence[tuple[Any, pd.Index]]) -> pd.DataFrame:
        """Tables of such columns as one, from each table and the labels of its rows."""
        tables, (first, *others) = zip(*batches, strict=True)
        try:
            joined = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(
                f"The files' types do not fit together ({error}). Give each column one type."
            ) from error
        nullable = {key: pd.api.types.pandas_dtype(name) for key, name in _NULLABLE_TYPES.items()}
        nullable |= {t: pd.ArrowDtype(t) for t in joined.schema.types if types.is_decimal(t)}
        table = joined.to_pandas(split_blocks=True, use_threads=False, types_mapper=nullable.get)
        # Parquet keeps the categories of text alone; those of numbers and dates come back sorted.
        for name in self._categorical.intersection(table):
            table[name] = table[name].astype("category")
        return table.set_axis(first.append(others))


def _list_categorical_columns(schema: Any) -> list[str]:
    described = (schema.pandas_metadata or {}).get("columns", [])
    return [column["name"] for column in described if column["pandas_type"] == "categorical"] + [
        field.name
        for field in schema
        if types.is_dictionary(field.type)
        # A polars Categorical, unlike its Enum, has no order: it is sorted, as text is.
        if not any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
    ]


def _get_common_type(stored: Any) -> tuple[str, Any]:
    """What a message calls a type, and the type that it is read as."""
    if types.is_dictionary(stored):
        return _get_common_type(stored.value_type)
    if stored in TEXT_TYPES:
        return "text", pa.large_string()
    if types.is_boolean(stored):
        return "Booleans", stored
    if types.is_integer(stored):
        return "numbers", stored if stored == pa.uint64() else pa.int64()
    if types.is_floating(stored):
        return "numbers", pa.float64()
    if types.is_decimal(stored):
        return "numbers", stored
    if types.is_timestamp(stored) and stored.tz is not None:
        return "zoned times", pa.timestamp(stored.unit, "UTC")
    if types.is_timestamp(stored) or types.is_date(stored):
        return "dates", pa.timestamp(getattr(stored, "unit", "ms"))
    return "durations" if types.is_duration(stored) else str(stored), stored
