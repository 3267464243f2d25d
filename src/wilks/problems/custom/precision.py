"""The floating-point precision of the user's data and of what the function returns."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

SINGLE_STEP_FACTOR = 100.0
"""How much longer finite differences of float32 values are: about (ε₃₂/ε₆₄)^(1/4)."""


def is_single_precision(values: Any) -> bool:
    """Whether an array, a column or some column of a table has floats of under 64 bits."""
    table = nw.from_native(values, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        return nw.Float32 in table.schema.dtypes()
    return str(getattr(values, "dtype", "")).lower() in ("float32", "float16")


def to_double_precision(data: Any) -> Any:
    """A copy of the data with its single-precision arrays and columns widened."""
    if type(data) is dict:
        return {name: to_double_precision(column) for name, column in data.items()}
    if type(data) in (list, tuple):
        return type(data)(map(to_double_precision, data))
    if isinstance(data, pd.DataFrame):
        single = [name for name, column in data.items() if is_single_precision(column)]
        return data.astype(dict.fromkeys(single, float)).copy()
    if not is_single_precision(data):
        return deepcopy(data)
    table = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        return table.with_columns(nw.selectors.by_dtype(nw.Float32).cast(nw.Float64)).to_native()
    if isinstance(table, nw.Series):
        return table.cast(nw.Float64).to_native()
    return data.astype(float) if isinstance(data, np.ndarray) else data


def has_single_precision_output(output: Any) -> bool:
    blocks = output if isinstance(output, list | tuple) else [output]
    return any(map(is_single_precision, output.values() if isinstance(output, Mapping) else blocks))


def enable_jax_x64() -> AbstractContextManager[Any]:
    """The setting for a function that may use ``jax.numpy``, whose default is single precision."""
    return getattr(sys.modules.get("jax"), "enable_x64", nullcontext)(True)
