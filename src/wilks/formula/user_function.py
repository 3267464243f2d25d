"""A function from the ``functions`` option, checked against its own earlier results."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from wilks.errors import DataError
from wilks.parallel.threads import current_call

PROBE_ROW_COUNT = 16
"""At most this many evenly spaced rows are kept and evaluated again."""

PROBE_TOLERANCE = 1e-9
"""The relative difference up to which two evaluations of a user's function on a row agree."""


class CheckedFunction:
    """A function that refuses to run once variables that it reads have changed.

    A fit calls it again for predictions and profiles. So a few rows' arguments and results are
    kept as a probe, which is evaluated again once in each public call.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self._probe: tuple[list[Any], dict[str, Any], np.ndarray] | None = None
        self._call_count = 0
        self._verified_call: object = None

    def __call__(self, *arguments: Any, **options: Any) -> np.ndarray:
        if current_call.get() is None or self._verified_call is not current_call.get():
            self._verify_probe()
            self._verified_call = current_call.get()
        result = self._evaluate(arguments, options)
        self._call_count += 1
        # Renewed at powers of 2, since a start value of 0 can hide what the function reads.
        if self._call_count.bit_count() == 1:
            rows = [*map(_sample_rows, arguments)], {k: _sample_rows(v) for k, v in options.items()}
            with suppress(Exception):  # It may need all rows, which prediction refuses anyway.
                self._probe = *rows, self._evaluate(*rows).copy()
        return result

    def _evaluate(self, arguments: Any, options: dict[str, Any]) -> np.ndarray:
        # Copies, so that a function that works in place cannot change the user's table.
        keywords = {key: _copy_array(value) for key, value in options.items()}
        result = self.function(*map(_copy_array, arguments), **keywords)
        if isinstance(result, np.ma.MaskedArray) and result.mask.any():
            result = np.ma.filled(result.astype(float), np.nan)
        return np.asarray(result)

    def _verify_probe(self) -> None:
        if self._probe is None:
            return
        arguments, options, expected = self._probe
        actual = self._evaluate(arguments, options)
        if actual.shape == expected.shape and actual.dtype.kind == expected.dtype.kind == "f":
            unchanged = np.allclose(actual, expected, PROBE_TOLERANCE, atol=0, equal_nan=True)
        else:
            unchanged = pd.Series(actual.ravel()).equals(pd.Series(expected.ravel()))
        if not unchanged:
            raise DataError(
                f"functions['{self.name}'] no longer returns what it did in the fit: it is random, "
                "or reads variables that have changed. Pass those as arguments, and fit again."
            )


def _copy_array(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _sample_rows(value: Any) -> Any:
    is_column = isinstance(value, np.ndarray) and value.ndim
    return value[:: len(value) // PROBE_ROW_COUNT + 1].copy() if is_column else value
