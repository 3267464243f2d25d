"""Whether a user's function treats each row by itself, as prediction needs it to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.formula.expression import Call, Expression
from wilks.formula.factor import Factor, unwrap_labels
from wilks.formula.operations import Functions

PROBE_OFFSETS = np.array([-1, 0, 2])
"""Asymmetric, so that the middle row is not the mean, the first row or an extreme."""

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-5, 1e-12
"""The rounding error allowed, relative to a row's own value and to the probe's largest."""


def validate_rowwise(
    expression: Expression, inputs: Mapping[str, Any], result: Any, functions: Functions
) -> None:
    """Refuse an expression that gives its first row another value among other rows.

    A function that standardizes or ranks would learn from the new rows, and not the fitted ones.
    """
    if not any(isinstance(node, Call) and node.function in functions for node in expression.walk()):
        return
    probe_inputs = {name: _build_probe_rows(values) for name, values in inputs.items()}
    try:
        probe_result = np.asarray(unwrap_labels(expression.evaluate(probe_inputs, functions)))
    except DataError:
        return  # The probe rows are outside its domain.
    if probe_result.shape != PROBE_OFFSETS.shape:
        return
    before, after = unwrap_labels(result)[0], probe_result[1]
    is_equal = before == after
    if probe_result.dtype.kind == "f":
        magnitude = abs(probe_result[np.isfinite(probe_result)]).max(initial=0)
        is_equal = np.isclose(before, after, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE * magnitude)
    if not is_equal:
        raise DataError(
            f"The value of '{expression}' in a row depends on the other rows, so new rows cannot "
            "be compared with those fitted. Compute it as a column, or use scale() or center()."
        )


def _build_probe_rows(values: Any) -> Any:
    """The first row between two others, which differ from it if it is a number."""
    if isinstance(values, Factor):
        return Factor(values.codes[0 * PROBE_OFFSETS], values.levels)
    rows = values[0 * PROBE_OFFSETS]
    return rows if rows.dtype == bool else rows + PROBE_OFFSETS.astype(rows.dtype)
