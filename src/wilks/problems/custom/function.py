"""The user's function, as a checked map from a coefficient vector to values on rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError, WilksError
from wilks.problems.custom.parameters import ParameterLayout
from wilks.problems.custom.precision import (
    SINGLE_STEP_FACTOR,
    enable_jax_x64,
    has_single_precision_output,
    to_double_precision,
)

type UserCallable = Callable[[dict[str, Any], Any], Any]


def to_named_blocks(output: Any) -> Any:
    """A list of columns or blocks as a dict of them. A list of rows is left as it is."""
    if not isinstance(output, list | tuple) or not output:
        return output
    sized = (block for block in output if getattr(block, "shape", isinstance(block, list)))
    rows = max(map(len, sized), default=0)
    return dict(enumerate(output)) if rows > len(output) else output


def arrange_output(output: Any, is_system: bool, numpy: Any = np) -> Any:
    """A criterion's values, or equations by rows. A number in a dict counts for every row."""
    output = to_named_blocks(output) if is_system else output
    if isinstance(output, np.ma.MaskedArray):
        output = np.ma.filled(output.astype(float), np.nan)
    if isinstance(output, np.ndarray) or not isinstance(output, Mapping):
        values = numpy.asarray(output, dtype=float)
        if is_system:
            return numpy.atleast_2d(values.T)
        return values[:, 0] if values.shape[1:] == (1,) else values
    blocks = [arrange_output(block, True, numpy) for block in output.values()]
    rows = max(block.shape[1] for block in blocks)
    return numpy.concatenate([numpy.broadcast_to(block, (len(block), rows)) for block in blocks])


class CustomFunction:
    """A criterion or, if ``is_system``, equations, on a private copy of the data.

    Attributes
    ----------
    labels : list of str
        How messages name each equation.
    rows : int array, optional
        The rows that are returned, unless that is all of them in their order.
    step_factor : float
        The factor on the spacing of finite differences that the values' precision requires.
    """

    def __init__(
        self, user_function: UserCallable, data: Any, parameters: ParameterLayout, is_system: bool
    ) -> None:
        self.noun = "equations" if is_system else "criterion"
        if not callable(user_function):
            raise OptionError(f"The {self.noun} must be a function of (params, data).")
        self.user_function, self.parameters, self.is_system = user_function, parameters, is_system
        self.data = to_double_precision(data)
        self.rows: Indices | None = None
        with np.errstate(all="ignore"), enable_jax_x64():
            output = user_function(parameters.unpack(parameters.start.copy()), self.data)
        self.labels = self._read_labels(to_named_blocks(output) if is_system else output)
        self.step_factor = SINGLE_STEP_FACTOR if has_single_precision_output(output) else 1.0
        self._start_values = arrange_output(output, is_system)
        self.shape = self._start_values.shape
        self.size = self.shape[-1]

    def __call__(self, coef: Array) -> Array:
        try:
            with np.errstate(all="ignore"), enable_jax_x64():
                output = self.user_function(self.parameters.unpack(coef.copy()), self.data)
        except WilksError:
            raise
        except ValueError, ArithmeticError:
            # It ran at the start, so this is math.log or a Cholesky factor outside its domain.
            return self.select_rows(np.full(self.shape, np.nan))
        values = arrange_output(output, self.is_system)
        if values.shape != self.shape:
            raise DataError(
                f"The {self.noun} changed shape from {self.shape[::-1]} to {values.shape[::-1]}. "
                "Return the same rows for all parameters, with zeros for those that do not count."
            )
        return self.select_rows(values)

    def select_rows(self, values: Array) -> Array:
        return values if self.rows is None else values[..., self.rows]

    def set_rows(self, rows: Indices) -> None:
        """Use only these rows from now on. They must be finite at the start."""
        self.rows = None if np.array_equal(rows, np.arange(self.size)) else rows
        values = np.atleast_2d(self.select_rows(self._start_values))
        del self._start_values
        nonfinite = ~np.isfinite(values)
        if nonfinite.any():
            equation, row = np.argwhere(nonfinite)[0]
            value = "NaN" if np.isnan(values[equation, row]) else "infinite"
            raise DataError(
                f"At the start, {self.labels[equation]} is {value} in row {rows[row]} "
                f"({nonfinite.any(axis=0).sum():,} of {len(rows):,} rows are not finite). Drop "
                "rows with missing values, and start where every logarithm, root and ratio is "
                "defined."
            )

    def _read_labels(self, output: Any) -> list[str]:
        """Check what the first call returned."""
        if not self.is_system:
            shape = self._get_shape(output, "The criterion")
            if shape[1:] not in ((), (1,)):
                raise DataError(
                    f"The criterion returned shape {np.shape(output)}, not one value a row. Look "
                    "for a column of shape (n, 1) that was broadcast, or sum over axis 1."
                )
            blocks = {"the criterion": shape[:1]}
        elif isinstance(output, Mapping):
            blocks = {f"block '{k}'": self._get_shape(v, f"Block '{k}'") for k, v in output.items()}
        else:
            blocks = {"the equations": self._get_shape(output, "The equations")}
        lengths = {shape[0] for shape in blocks.values() if shape} - {1}
        shapes = ", ".join(f"{name} {shape}" for name, shape in blocks.items())
        size = len(self.parameters.names)
        if all(shape in ((), (1,), (size,) * self.is_system) for shape in blocks.values()):
            raise DataError(
                f"The {self.noun} returned a single total, not one value a row. Leave out the sum "
                "or mean: standard errors come from the variance between rows."
            )
        if len(lengths) != 1 or 0 in lengths or any(len(shape) > 2 for shape in blocks.values()):
            raise DataError(
                f"The shapes must be (rows,) or (rows, equations), but are: {shapes}. Transpose "
                "any that has its rows last, and give every block the same rows."
            )
        labels = [
            name if len(shape) < 2 else f"column {j} of {name}"
            for name, shape in blocks.items()
            for j in range(shape[1] if len(shape) == 2 else 1)
        ]
        if self.is_system and len(labels) >= max(lengths):
            raise DataError(
                f"The shape must be (rows, equations), with more rows, but is: {shapes}. Transpose "
                "it, or look for a column of shape (n, 1) that was broadcast."
            )
        if self.is_system and len(labels) < size:
            raise DataError(
                f"There are {size} parameters and only {len(labels)} equations, with shape: "
                f"{shapes}. Return at least one column for each parameter."
            )
        return labels

    @staticmethod
    def _get_shape(output: Any, label: str) -> tuple[int, ...]:
        try:
            if output is not None and not np.iscomplexobj(output):
                return np.asarray(output, dtype=float).shape
        except TypeError, ValueError:
            pass
        raise DataError(
            f"{label} must be an array of real numbers with one value a row, but this "
            f"{type(output).__name__} has no such shape. Check what the function returns."
        )
