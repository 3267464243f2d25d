"""Named scalar and array parameters, laid out in one coefficient vector."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Mask
from wilks.errors import OptionError, format_names, suggest_name
from wilks.problem import Target


class ParameterValues(dict[str, Any]):
    """What the user's function gets as ``params``."""

    def __missing__(self, name: str) -> Any:
        raise OptionError(
            f"The function asks for the parameter '{name}', which start lacks. "
            f"{suggest_name(name, self)}"
        )


class ParameterLayout:
    """The layout that ``start`` implies, with each coefficient's name and bounds."""

    def __init__(self, start: Mapping[str, Any], bounds: Mapping[str, Any] | None) -> None:
        start = start.to_dict() if isinstance(start, pd.Series) else start
        if not isinstance(start, Mapping) or not all(isinstance(name, str) for name in start):
            raise OptionError("start must be a dict by name, as in start={'mean': 0.0}.")
        given = {name: _to_finite_array(value, f"start['{name}']") for name, value in start.items()}
        self.shapes = tuple((name, value.shape) for name, value in given.items())
        self.slices: dict[str, slice] = {}
        self.names: list[str] = []
        for name, value in given.items():
            self.slices[name] = slice(len(self.names), len(self.names) + value.size)
            self.names += [f"{name}{list(at)}" if at else name for at in np.ndindex(value.shape)]
        if not self.names:
            raise OptionError("start names no parameter. Give one, as in start={'mean': 0.0}.")
        self._indices = {name: index for index, name in enumerate(self.names)}
        if len(self._indices) < len(self.names):
            raise OptionError("start names an entry of an array a second time. Rename it.")
        self.start = np.concatenate([value.ravel() for value in given.values()])
        self.low, self.high = self._read_bounds(bounds)
        self.bounded = bool(np.isfinite([self.low, self.high]).any())

    def unpack(self, coef: Any) -> ParameterValues:
        """The parameters by name, from a NumPy or JAX vector."""
        values = ParameterValues()
        for name, shape in self.shapes:
            part = self.slices[name]
            values[name] = coef[part].reshape(shape) if shape else coef[part.start]
        return values

    def clip_to_bounds(self, coef: Array) -> Array:
        return np.clip(coef, self.low, self.high)

    def is_at_bound(self, coef: Array) -> Mask:
        return (coef <= self.low) | (coef >= self.high)

    def make_target(self, name: str) -> Target:
        index = self._indices[name]
        bounds = float(self.low[index]), float(self.high[index])
        return Target(name, partial(_evaluate_coordinate, index), bounds=bounds)

    def format_dominant_names(self, direction: Array) -> str:
        """For a message, the parameters that make up most of a scaled direction."""
        size = np.abs(direction)
        return format_names(self.names[j] for j in np.flatnonzero(size >= 0.1 * size.max()))

    def format_values(self, coef: Array) -> str:
        """For a message, the first few parameters with their values."""
        pairs = zip(self.names[:6], coef, strict=False)
        return ", ".join(f"{name} = {value:.4g}" for name, value in pairs)

    def build_penalty(self, blocks: Mapping[str, Any] | None) -> Array:
        """G², from a number, a diagonal or a matrix for each penalized parameter."""
        matrix = np.zeros((len(self.names), len(self.names)))
        for name, given in self._validate_names(blocks, "penalty", self.slices).items():
            part, block = self.slices[name], _to_finite_array(given, f"penalty['{name}']")
            size = part.stop - part.start
            if block.shape in ((), (size,)):
                block = np.eye(size) * block
            if block.shape != (size, size):
                raise OptionError(
                    f"penalty['{name}'] has shape {block.shape}. Give a number, {size} diagonal "
                    f"entries, or a {size} by {size} matrix."
                )
            tolerance = 1e-10 * np.abs(block).max()
            is_symmetric = np.abs(block - block.T).max() <= tolerance
            if not is_symmetric or np.linalg.eigvalsh(block)[0] < -tolerance:
                raise OptionError(
                    f"penalty['{name}'] must be symmetric and positive semidefinite. For a "
                    "penalty |Gv|²/2, pass G.T @ G."
                )
            matrix[part, part] = (block + block.T) / 2
        return matrix

    def _read_bounds(self, bounds: Mapping[str, Any] | None) -> Array:
        limits = np.repeat([[-np.inf], [np.inf]], len(self.names), axis=1)
        parts = {name: slice(j, j + 1) for name, j in self._indices.items()} | self.slices
        for name, pair in self._validate_names(bounds, "bounds", parts).items():
            try:
                for row, end in zip(limits, (None, None) if pair is None else pair, strict=True):
                    if end is not None:
                        row[parts[name]] = np.ravel(end)
            except TypeError, ValueError:
                raise OptionError(
                    f"bounds['{name}'] must be (lower, upper): each None, a number, or an array "
                    "of the parameter's shape."
                ) from None
        invalid = ~((limits[0] <= self.start) & (self.start <= limits[1]) & (limits[0] < limits[1]))
        if invalid.any():
            raise OptionError(
                f"The bounds of {self.format_dominant_names(invalid * 1.0)} must have lower below "
                "upper, and the start between them."
            )
        return limits

    @staticmethod
    def _validate_names(given: Any, option: str, known: Mapping[str, slice]) -> Mapping[str, Any]:
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            raise OptionError(f"{option} must be a dict from parameters' names.")
        for name in given:
            if name not in known:
                raise OptionError(
                    f"{option} names '{name}', not in start. {suggest_name(name, known)}"
                )
        return given


def _to_finite_array(value: Any, label: str) -> Array:
    try:
        numbers = np.array(value, float)
    except TypeError, ValueError:
        raise OptionError(f"{label} must be a number or an array of numbers.") from None
    if not np.isfinite(numbers).all():
        raise OptionError(f"{label} is not finite. Give it finite numbers.")
    return numbers


def _evaluate_coordinate(index: int, coef: Array) -> tuple[float, Array]:
    gradient = np.zeros(len(coef))
    gradient[index] = 1
    return float(coef[index]), gradient
