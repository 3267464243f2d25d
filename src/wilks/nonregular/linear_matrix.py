"""A formula of linear terms as a dense matrix."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.blas import dgemv

from wilks.arrays import Array
from wilks.errors import FormulaError, IdentificationError, format_names
from wilks.fitting.identification import COLUMN_ALIASING_TOLERANCE
from wilks.formula.coding import build_column_specs
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import MissingCodes, parse_formula
from wilks.formula.reading import read_frame
from wilks.terms.linear import DenseLinearTerm
from wilks.terms.registry import TERMS


def read_linear_frame(
    formula: str,
    data: Any,
    caller: str,
    missing: MissingCodes,
    along: object = None,
    cluster: object = None,
) -> ModelFrame:
    """The complete rows of a formula that has a response and only linear terms."""
    parsed = parse_formula(formula, frozenset(TERMS), missing)
    if parsed.response is None or parsed.trials or parsed.status:
        raise FormulaError(f"{caller} needs one response. Write the formula as 'y ~ x'.")
    unsupported = [term.label for term in parsed.specials] + ["offset()"] * bool(parsed.offsets)
    unsupported += parsed.part_labels + ["strata()"] * bool(parsed.strata)
    if unsupported:
        raise FormulaError(f"{caller} takes only linear terms. Remove {format_names(unsupported)}.")
    if not parsed.intercept and not parsed.linear:
        raise FormulaError(f"The formula '{formula}' has no terms. Add one, as in 'y ~ 1'.")
    return read_frame(parsed, data, extras={"along": along, "cluster": cluster}, check=True)


class DenseModelMatrix:
    """The columns of a frame's linear terms.

    Attributes
    ----------
    columns : array, columns by rows
        Centred, if there is an intercept, and scaled.
    to_original : array
        The matrix that maps coefficients of `columns` to those of the original columns.
    index : pandas.Index
        The labels of the rows used.
    """

    def __init__(self, frame: ModelFrame) -> None:
        self.formula = formula = frame.formula
        self.term = DenseLinearTerm(build_column_specs(formula, frame, None), formula.intercept)
        self.names = list(self.term.names)
        if len(self.names) >= frame.size:
            raise IdentificationError(
                f"The model has {len(self.names)} coefficients and only {frame.size} rows. "
                "Remove terms or add data."
            )
        (self.columns,) = self.term.learn_scaling(frame)
        zero = np.zeros(len(self.names))
        gradients = [self.term.evaluate_parameter(j, zero)[1] for j in range(len(zero))]
        self.to_original = np.array(gradients)
        complete = frame.size == frame.total_rows
        self.index = frame.index.copy(deep=True) if complete else frame.index[frame.rows]
        self.column_types = frame.column_types
        self.rows_description = describe_rows(frame.size, frame.total_rows)

    def read_new_data(self, data: Any, along: object = None) -> tuple[ModelFrame, Array]:
        """The complete rows of a new table, and their columns."""
        extras, types = {"along": along}, self.column_types
        frame = read_frame(self.formula, data, extras=extras, predicting=True, fitted_types=types)
        return frame, self.term.read(frame)[0]


def describe_rows(used: int, total: int) -> str:
    """The summary's line on the rows."""
    return f"{used} used" + f", {total - used} dropped for missing values" * (total > used)


def expand_to_all_rows(frame: ModelFrame, values: Array) -> pd.Series:
    """Values of the complete rows, with NaN for the others."""
    out = np.full(frame.total_rows, np.nan)
    out[frame.rows] = values
    return pd.Series(out, frame.index)


def project_out(vector: Array, basis: Array) -> Array:
    """Remove, in place, a vector's projection on orthonormal rows; return its coordinates."""
    coordinates = basis @ vector
    if len(basis):
        dgemv(-1.0, basis.T, coordinates, 1.0, vector, overwrite_y=True)
    return coordinates


def orthonormalize(rows: Array, names: list[str], prior_basis: Array | None = None) -> Array:
    """Make rows orthonormal in place, also to ``prior_basis``, and return their columns of R in QR.

    This is Gram-Schmidt, which on a few long rows is several times as fast as LAPACK's QR.
    """
    prior_basis = rows[:0] if prior_basis is None else prior_basis
    r_factor = np.zeros((len(prior_basis) + len(rows), len(rows)))
    for j, row in enumerate(rows):
        index, length = len(prior_basis) + j, np.linalg.norm(row)
        for _ in range(2):
            r_factor[:index, j] += np.r_[project_out(row, prior_basis), project_out(row, rows[:j])]
            r_factor[index, j] = np.linalg.norm(row)
            # The second pass is needed only after cancellation.
            if r_factor[index, j] > length / 4:
                break
        if r_factor[index, j] <= COLUMN_ALIASING_TOLERANCE * length:
            raise IdentificationError(
                f"The column '{names[index]}' is constant, or a linear combination of those before "
                f"it ({format_names(names[:index])}), in the rows used. Remove it."
            )
        row *= 1 / r_factor[index, j]
    return r_factor
