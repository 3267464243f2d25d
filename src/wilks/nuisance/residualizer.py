"""The `Residualizer` interface."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from wilks.arrays import Array
from wilks.parallel.passes import split_rows

BATCH_ENTRIES = 2**20
"""Columns are processed in batches of about this many entries, which bounds temporary memory."""


class Residualizer(Protocol):
    """An operator R that removes a nuisance. `ResidualizedLeastSquares` minimizes Σw(Rr)²."""

    def residualize(self, columns: Array) -> Array:
        """Return R times one column, or times each row of a matrix."""


def map_column_batches(
    function: Callable[[Array], Array], columns: Array, out: Array | None = None
) -> Array:
    """Apply ``function`` to ``columns`` in batches. ``out`` may be ``columns`` itself."""
    if columns.ndim == 1 or len(columns) == 1 or columns.size <= BATCH_ENTRIES:
        return function(columns)
    for part in split_rows(len(columns), max(1, BATCH_ENTRIES // columns.shape[1])):
        result = function(columns[part])
        out = np.empty((len(columns), *result.shape[1:])) if out is None else out
        out[part] = result
        del result
    assert out is not None
    return out
