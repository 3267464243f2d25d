"""Categorical values as integer codes and text levels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wilks.arrays import Indices
from wilks.errors import DataError, format_names, suggest_name

MAX_EXACT_INTEGER = 2**53
"""From this magnitude on, consecutive integers can round to the same float64."""

_FRACTION = re.compile(r"-?\d+\.\d+(e-\d+)?")
_BOOLEAN_ALIASES = {"False": "0", "True": "1", "0": "False", "1": "True"}


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's position (int32) among `levels`; -1 for a missing value."""

    codes: Indices
    levels: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_boolean(self) -> bool:
        return set(self.levels) <= {"False", "True"}

    def take(self, positions: Indices | slice) -> Factor:
        """The factor on some complete rows, without the levels that they do not use."""
        codes = (
            self.codes[positions] if isinstance(positions, slice) else self.codes.take(positions)
        )
        used = np.zeros(len(self.levels), dtype=bool)
        used[codes] = True
        if used.all():
            return Factor(codes, self.levels)
        levels = tuple(compress(self.levels, used.tolist()))
        return Factor((np.cumsum(used, dtype=np.int32) - 1).take(codes), levels)

    def to_labels(self) -> NDArray[np.object_]:
        """Each row's level, or None."""
        return np.array([*self.levels, None], dtype=object)[self.codes]


def unwrap_labels(value: Any) -> Any:
    """A factor's label in each row; any other value unchanged."""
    return value.to_labels() if isinstance(value, Factor) else value


def format_level_label(value: object) -> str:
    """A value as a level. Whole floats read as integers, so that 1.0 and 1 are one level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value)) if abs(float(value)) < 1e18 else str(value)
    return str(value)


def format_exact_number(value: Any) -> str:
    """An integer or decimal as a level: that of the equal float, if there is one."""
    number = Decimal(str(value))
    if abs(number) < MAX_EXACT_INTEGER and Decimal(repr(float(number))) == number:
        return format_level_label(float(number))
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")


def round_label(label: str) -> str:
    """A float's label without its rounding error, in single or double precision."""
    if len(label) < 15 or not _FRACTION.fullmatch(label) or repr(value := float(label)) != label:
        return label
    is_single = float(np.float32(value)) == value
    return format_level_label(float(str(np.float32(value)) if is_single else f"{value:.15g}"))


def validate_float_levels(levels: Sequence[str], label: str, *, fitting: bool) -> None:
    """Refuse the sorted levels of a float column if rounding has merged or split them."""
    if levels and max(abs(float(levels[0])), abs(float(levels[-1]))) >= MAX_EXACT_INTEGER:
        raise DataError(
            f"{label} is used as labels, but holds floats of 2^53 or more, which merge "
            "consecutive integers. Read the identifiers as integers or text."
        )
    for first, second in pairwise(levels if fitting else ()):
        if len(first) + len(second) > 15 and round_label(first) == round_label(second):
            raise DataError(
                f"{label} has the levels {first} and {second}, which differ only by rounding "
                "error. Round it, as in round(x, 6)."
            )


def build_factor(codes: Indices, labels: Sequence[str], *, sort: bool = False) -> Factor:
    """The factor whose rows are `labels[codes]`. Equal labels merge, and -1 stays -1."""
    if not sort and len(set(labels)) == len(labels):
        return Factor(codes.astype(np.int32), tuple(labels))
    levels = tuple(dict.fromkeys(sorted(labels) if sort else labels))
    position = dict(zip(levels, range(len(levels)), strict=True))
    lookup = np.array([*map(position.__getitem__, labels), -1], dtype=np.int32)
    return Factor(lookup.take(codes), levels)


def factorize(values: NDArray[Any] | Factor) -> Factor:
    """Complete values as a factor: numbers in numeric order, text sorted.

    Examples
    --------
    >>> factorize(np.array([10.0, 2.0, 2.5])).levels
    ('2', '2.5', '10')
    """
    if isinstance(values, Factor):
        return values
    if values.dtype.kind == "b":
        return Factor(values.astype(np.int32), ("False", "True")).take(slice(None))
    if values.dtype.kind == "i" and len(values):
        low, high = int(values.min()), int(values.max())
        # A table over the range is several times faster than hashing.
        if high - low <= 4 * len(values):
            low = 0 if 0 <= low <= len(values) else low
            shifted = np.subtract(values, low, dtype=np.int64) if low else values
            used = np.zeros(high - low + 1, dtype=bool)
            used[shifted] = True
            levels = tuple(map(repr, (np.flatnonzero(used) + low).tolist()))
            first = int(used.argmax())
            if used[first:].all():
                return Factor(shifted.astype(np.int32) - np.int32(first), levels)
            return Factor((np.cumsum(used, dtype=np.int32) - 1).take(shifted), levels)
    numeric = values.dtype.kind in "iuf"
    codes, distinct = pd.factorize(values, sort=numeric, use_na_sentinel=False)
    return build_factor(codes, [*map(format_level_label, distinct.tolist())], sort=not numeric)


def find_level_indices(labels: Sequence[str], levels: Sequence[str]) -> Indices:
    """Where each given level is among `levels`, or -1. Booleans and 0 and 1 are the same."""
    position = {level: i for i, level in enumerate(levels)}
    if position.keys() <= _BOOLEAN_ALIASES.keys():
        position = {_BOOLEAN_ALIASES[level]: i for level, i in position.items()} | position
    indices = np.array([position.get(level, -1) for level in labels], dtype=np.int32)
    if unmatched := np.flatnonzero(indices < 0).tolist():
        # The level 0.1 may have been fitted as a float32 and be given as a float64.
        position = {round_label(level): i for level, i in position.items()}
        indices[unmatched] = [position.get(round_label(labels[j]), -1) for j in unmatched]
    return indices


def recode(factor: Factor, levels: Sequence[str], label: str) -> Indices:
    """Each row's position (int32) among the `levels` that the term `label` was fitted with.

    Examples
    --------
    >>> recode(factorize(np.array([3.0, 1.0])), ("1", "2", "3"), "C(g)").tolist()
    [2, 0]
    """
    if factor.levels == levels:
        return factor.codes
    lookup = find_level_indices(factor.levels, levels)
    if unknown_levels := [factor.levels[j] for j in np.flatnonzero(lookup < 0)]:
        raise DataError(
            f"'{label}' has levels that were not seen in fitting: {format_names(unknown_levels)}. "
            f"{suggest_name(unknown_levels[0], levels[:1000])} Correct or remove those rows."
        )
    return lookup.take(factor.codes)
