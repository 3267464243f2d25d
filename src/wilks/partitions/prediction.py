"""Predictions for a Parquet path or a Dask DataFrame, a partition at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from wilks.partitions.reading import open_parquet_source


class _ColumnAccessRecorder(dict[str, Any]):
    """An empty table that notes which columns are read from it."""

    def __init__(self, names: Any) -> None:
        super().__init__(dict.fromkeys(names, np.empty(0)))
        self.used: dict[Any, None] = {}

    def __getitem__(self, name: str) -> Any:
        self.used[name] = None
        return super().__getitem__(name)


def predict_partitioned(predict: Callable[[Any], pd.Series], data: Any) -> Any:
    """A Series for Parquet files, and a lazy Dask Series for a Dask DataFrame."""
    files = open_parquet_source(data)
    table = _ColumnAccessRecorder(data.columns if files is None else files.names)
    empty, used = predict(table), list(table.used)
    if files is None:
        meta = empty if isinstance(empty, pd.DataFrame) else (None, float)
        return data[used].map_partitions(predict, meta=meta)
    return pd.concat([*map(predict, files.iter_chunks(used))] or [empty])
