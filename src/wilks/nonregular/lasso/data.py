"""A lasso's matrix and response, from a formula with a table or from arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from wilks.arrays import Array, Indices
from wilks.errors import DataError, FormulaError, format_names
from wilks.formula.coding import ColumnSpec, build_column_specs
from wilks.formula.columns import Column
from wilks.formula.expression import Name
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, MissingCodes, ParsedTerm, parse_formula
from wilks.formula.reading import read_frame
from wilks.formula.table import InputTable
from wilks.losses.family import Family, Response
from wilks.nonregular.linear_matrix import read_linear_frame
from wilks.solvers.lasso.columns import DenseOrSparse

MAX_SPARSE_DENSITY = 0.1
"""A formula's matrix is stored sparse if less than this fraction of its entries can be nonzero."""


@dataclass(frozen=True)
class CompleteCaseMatrix:
    """The complete rows of a table, their positions in it, and the table's whole ``index``."""

    matrix: DenseOrSparse
    row_indices: Indices
    index: pd.Index

    def align_column(self, values: Any, label: str) -> Column:
        """A value for each row of the table. A Series is aligned with it by its index."""
        return InputTable(pd.DataFrame(index=self.index)).read([], {label: values})[1][label]


@dataclass(frozen=True)
class LassoData:
    """A lasso's training data, which may alias the user's arrays, and a reader of new rows."""

    title: str
    names: pd.Index
    intercept: bool
    rows: CompleteCaseMatrix
    response: Array
    read_new_rows: Callable[[Any], CompleteCaseMatrix]
    cluster: Indices | None
    event: str | None

    def __post_init__(self) -> None:
        names = self.names.insert(0, "Intercept") if self.intercept else self.names
        if names.has_duplicates:
            repeated = format_names(names[names.duplicated()].unique())
            raise DataError(f"Two parameters would be called {repeated}. Rename the columns.")


def read_formula_data(
    text: str, data: Any, missing: MissingCodes, family: Family, cluster: Any
) -> LassoData:
    frame = _read_formula_frame(text, data, missing, cluster)
    formula = frame.formula
    assert formula.response is not None
    specs = build_column_specs(formula, frame)
    if not specs:
        raise FormulaError(f"'{text}' has no term to penalize. Add some, as in 'y ~ .'.")
    names = pd.Index([name for spec in specs for name in spec.names])
    rows, groups = _encode_terms(frame, specs), frame.get_extra_factor("cluster")
    values = (frame.numeric if family.quadratic else frame.evaluate)(formula.response)
    response = _code_response(values, family, formula.response.text)
    read_new_rows = partial(_read_table, formula, frame.column_types, specs)
    codes = None if groups is None else groups.codes.copy()
    return LassoData(
        text, names, formula.intercept, rows, response.values, read_new_rows, codes, response.event
    )


def _code_response(values: Array | Factor, family: Family, label: str) -> Response:
    if isinstance(values, Factor):
        return family.response(values.codes.astype(float), values.levels, None, label)
    if family.quadratic or not len(values):
        return Response(values)
    return family.response(values, None, None, label)


def _read_formula_frame(text: str, data: Any, missing: MissingCodes, cluster: Any) -> ModelFrame:
    formula = parse_formula(text, frozenset(), missing)
    only_dot = formula.has_dot and set(text.rpartition("~")[2]) <= set(". 01+-")
    if not (only_dot and formula.linear and formula.response) or len(formula.outcomes) > 1:
        return read_linear_frame(text, data, "lasso", missing, cluster=cluster)
    # "y ~ ." needs no expansion, so it skips the parser's limit on the number of variables.
    excluded = {*formula.response.names, cluster if isinstance(cluster, str) else None}
    names = (name for name in InputTable(data).names if name not in excluded)
    terms = tuple(ParsedTerm((Name(name),)) for name in names)
    return read_frame(
        replace(formula, linear=terms, has_dot=False), data, extras={"cluster": cluster}, check=True
    )


def _read_table(
    formula: Formula, column_types: dict[str, str], specs: Sequence[ColumnSpec], data: Any
) -> CompleteCaseMatrix:
    frame = read_frame(formula, data, predicting=True, fitted_types=column_types)
    return _encode_terms(frame, specs)


def _encode_terms(frame: ModelFrame, specs: Sequence[ColumnSpec]) -> CompleteCaseMatrix:
    edges = np.cumsum([0, *(len(spec.names) for spec in specs)])

    def find_nonzeros(spec: ColumnSpec, first: int) -> tuple[Array, Indices, Indices]:
        column, value = spec.evaluate(frame)
        column = np.zeros(frame.size, int) if column is None else column
        rows = np.flatnonzero(column >= 0)
        return np.ones(len(rows)) if value is None else value[rows], rows, first + column[rows]

    width, parts = int(edges[-1]), map(find_nonzeros, specs, edges, strict=False)
    if len(specs) < MAX_SPARSE_DENSITY * width:
        values, *indices = map(np.concatenate, zip(*parts, strict=True))
        matrix = sparse.csr_array((values, indices), (frame.size, width))
    else:
        matrix = np.zeros((frame.size, width), order="F")
        for values, nonzero_rows, column in parts:
            matrix[nonzero_rows, column] = values
    return CompleteCaseMatrix(matrix, frame.rows, frame.index.copy(deep=True))


def read_array_data(
    x: Any, response: Any, intercept: bool, family: Family, cluster: Any
) -> LassoData:
    labels = _get_column_labels(x)
    rows = _read_matrix(x, labels)
    column_count = rows.matrix.shape[1]
    names = pd.Index(labels or [f"x{j + 1}" for j in range(column_count)])
    if response is None or isinstance(response, str):
        raise DataError("Give the response as an array, lasso(X, y), or use lasso('y ~ .', data).")
    if getattr(response, "shape", ())[1:] == (1,):
        response = response.iloc[:, 0] if hasattr(response, "iloc") else np.ravel(response)
    if isinstance(response, pd.Series) and not isinstance(x, pd.DataFrame):
        response = response.reset_index(drop=True)
    column = rows.align_column(response, "y")
    if (family.quadratic and isinstance(column.values, Factor)) or column.has_infinity:
        raise DataError("The response must be finite numbers, with NaN for what is missing.")
    if isinstance(cluster, str):
        raise DataError("With a matrix, give `cluster` as an array with a label for each row.")
    if isinstance(cluster, pd.Series) and not isinstance(x, pd.DataFrame):
        cluster = cluster.reset_index(drop=True)
    groups = None if cluster is None else rows.align_column(cluster, "cluster")
    for each in (column, groups):
        if each is not None and each.missing is not None:
            rows = _drop_rows(rows, each.missing[rows.row_indices])
    title = f"a matrix of {column_count:,} column{'s' * (column_count > 1)}"
    read_new_rows = partial(_read_matrix, labels=labels, column_count=column_count)
    values = column.take(rows.row_indices).values
    y = _code_response(values if isinstance(values, Factor) else values.astype(float), family, "y")
    codes = None if groups is None else groups.take(rows.row_indices).factor.codes.copy()
    return LassoData(title, names, intercept, rows, y.values, read_new_rows, codes, y.event)


def _get_column_labels(x: Any) -> list[str] | None:
    """The column names of a pandas, polars or Arrow table."""
    labels = getattr(x, "column_names", getattr(x, "columns", None))
    return None if labels is None else list(map(str, labels))


def _read_matrix(
    x: Any, labels: list[str] | None, column_count: int | None = None
) -> CompleteCaseMatrix:
    matrix = _to_float_matrix(x)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise DataError(f"The matrix must be rows by columns, not of shape {matrix.shape}.")
    new_labels = _get_column_labels(x)
    if labels and new_labels and new_labels != labels:
        order = pd.Index(new_labels).get_indexer_for(labels)
        if len(order) != len(labels) or (order < 0).any():
            raise DataError(f"The table needs each of these columns once: {format_names(labels)}.")
        matrix = matrix[:, order]
    size, width = matrix.shape
    if column_count not in (None, width):
        raise DataError(f"The matrix has {width} columns. Give {column_count}, as in the fit.")
    index = x.index.copy(deep=True) if isinstance(x, pd.DataFrame) else pd.RangeIndex(size)
    rows = CompleteCaseMatrix(matrix, np.arange(size), index)
    with np.errstate(invalid="ignore", over="ignore"):
        # One matrix-vector product finds the rows with a non-finite entry.
        nonfinite = ~np.isfinite(matrix @ np.full(width, 1 / width))
    row_indices, column = (abs(matrix[nonfinite]) == np.inf).nonzero()
    if len(column):
        name = labels[column[0]] if labels else f"x{column[0] + 1}"
        raise DataError(
            f"Column '{name}' is infinite in row {index[nonfinite][row_indices[0]]}. "
            "Correct it, or set it to NaN to drop the row."
        )
    return _drop_rows(rows, nonfinite)


def _to_float_matrix(x: Any) -> DenseOrSparse:
    try:
        if hasattr(x, "dtype") and np.iscomplexobj(x):
            raise TypeError("it has complex values")
        if sparse.issparse(x):
            matrix = sparse.csr_array(x, dtype=float, copy=True)
            matrix.sum_duplicates()
            return matrix
        if isinstance(x, pd.DataFrame):
            return x.to_numpy(float, na_value=np.nan)
        return np.asarray(np.ma.asarray(x, float).filled(np.nan))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The matrix must hold real numbers ({error}). For a table with text or categories, "
            "use a formula, as in lasso('y ~ .', data)."
        ) from error


def _drop_rows(rows: CompleteCaseMatrix, dropped: Any) -> CompleteCaseMatrix:
    if not dropped.any():
        return rows
    return CompleteCaseMatrix(rows.matrix[~dropped], rows.row_indices[~dropped], rows.index)
