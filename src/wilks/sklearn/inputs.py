"""From what scikit-learn passes to the columns and weights of a fit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d

from wilks.arrays import Array
from wilks.errors import (
    DataError,
    FormulaError,
    IdentificationError,
    OptionError,
    WilksError,
    suggest_name,
)
from wilks.formula.columns import read_column

WEIGHT_OPTIONS = {
    "frequency": "freq_weights",
    "variance": "var_weights",
    "sampling": "sampling_weights",
}

ALIAS_TOLERANCE = 1e-5
"""A column is aliased if the earlier ones leave at most this fraction of its norm."""

BLOCK_VALUES, MIN_BLOCK_ROWS = 2**15, 64
"""An array is transposed in blocks that fit the cache, which is several times faster."""


class InputError(WilksError, ValueError):
    """Input that an estimator cannot take. It is a ValueError, as scikit-learn expects."""


@contextmanager
def translate_input_errors() -> Iterator[None]:
    try:
        yield
    except (DataError, FormulaError, IdentificationError, OptionError, ValueError) as error:
        raise InputError(str(error)) from error


def split_columns(table: Any) -> list[Any]:
    """Those of a narwhals frame as they are, or those of an array, each contiguous."""
    if not isinstance(table, np.ndarray):
        return [column.to_native() for column in table.iter_columns()]
    if table.flags.f_contiguous:
        return list(table.T)
    columns = np.empty(table.shape[::-1], table.dtype)
    step = max(MIN_BLOCK_ROWS, BLOCK_VALUES // table.shape[1])
    for first in range(0, len(table), step):
        columns[:, first : first + step] = table[first : first + step].T
    return list(columns)


def remove_index(labels: Any) -> Any:
    """scikit-learn matches rows by position, so no index may realign them. Types are kept."""
    if isinstance(labels, pd.Series | pd.DataFrame):
        return labels.reset_index(drop=True)
    is_sequence = isinstance(labels, list | tuple | pd.Categorical | None)
    return labels if is_sequence or nw.dependencies.is_into_series(labels) else np.asarray(labels)


def validate_response(y: ArrayLike | None, table: Any, dtype: type | None) -> np.ndarray:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    values = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y")
    check_consistent_length(table, values)
    return values


def validate_weights(sample_weight: ArrayLike | None, row_count: int) -> Array | None:
    if sample_weight is None:
        return None
    values = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weight = check_array(values, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape != (row_count,):
        raise DataError(
            f"sample_weight has shape {weight.shape}. Give one for each of {row_count} rows."
        )
    if weight.min() < 0 or not weight.any():
        raise DataError("sample_weight must not be negative, nor zero in every row. Correct it.")
    return weight


def get_weight_option(weight_type: str, weight: Array | None) -> str:
    """The option of `wilks.fit` that takes these weights."""
    if weight_type == "auto":
        is_integer = weight is None or (weight == np.round(weight)).all()
        weight_type = "frequency" if is_integer else "sampling"
    if weight_type not in WEIGHT_OPTIONS:
        hint = suggest_name(weight_type, ["auto", *WEIGHT_OPTIONS])
        raise OptionError(f"There is no weights='{weight_type}'. {hint}")
    return WEIGHT_OPTIONS[weight_type]


def find_aliased_features(table: Mapping[str, Any], weight: Array | None) -> list[str]:
    """The numeric columns that are constant, or that earlier ones determine."""
    columns = {name: read_column(source, f"Column '{name}'") for name, source in table.items()}
    missing_masks = [column.missing for column in columns.values() if column.missing is not None]
    missing_masks += [] if weight is None else [weight == 0]
    rows = ~np.logical_or.reduce(missing_masks) if missing_masks else slice(None)
    numbers = {
        name: c.values[rows] for name, c in columns.items() if isinstance(c.values, np.ndarray)
    }
    values = np.array(list(numbers.values()), float)
    if not values.size or not np.isfinite(values).all():
        return []
    values -= values[:, :1].copy()
    values -= values.mean(axis=1, keepdims=True)
    # The columns of R have the same linear dependencies as the table's.
    r_factor = np.transpose(np.linalg.qr(values.T, mode="r"))
    basis, rank, aliased = np.empty(r_factor.shape), 0, []
    for name, column in zip(numbers, r_factor, strict=True):
        residual = column
        for _ in range(2):  # A second pass removes the first one's rounding error.
            residual = residual - basis[:rank] @ residual @ basis[:rank]
        if np.linalg.norm(residual) <= ALIAS_TOLERANCE * np.linalg.norm(column):
            aliased.append(name)
        else:
            basis[rank], rank = residual / np.linalg.norm(residual), rank + 1
    return aliased
