"""Checks on the options that many entry points share."""

import os
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from wilks.errors import OptionError, suggest_name

MAX_REPS = 1_000_000
"""This many replicates resolve a p-value of 1e-6, and take at least a minute."""

MAX_REPLICATE_BYTES = 800_000_000


def validate_count(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Return ``value`` as an int, or raise unless it is a whole number within the limits."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise OptionError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if maximum is not None and int(value) > maximum:
        raise OptionError(f"{name} must be at most {maximum:,}. Use a smaller value.")
    return int(value)


def validate_reps(reps: Any, minimum: int = 2, values_per_replicate: int = 1) -> None:
    """Refuse a ``reps`` that is out of range, or whose stored float64 values would be too large."""
    validate_count("reps", reps, minimum)
    if reps > MAX_REPS:
        raise OptionError(f"reps must be at most {MAX_REPS:,}. Use fewer, such as reps=10000.")
    if reps > (max_reps := MAX_REPLICATE_BYTES // (8 * max(values_per_replicate, 1))):
        raise OptionError(
            f"reps={reps:,} with {values_per_replicate:,} values per replicate exceeds the memory "
            f"limit of {MAX_REPLICATE_BYTES // 10**6} MB. Use at most reps={max_reps:,}."
        )


def validate_choice(option_name: str, value: object, choices: Collection[str]) -> None:
    """Raise `OptionError`, with the nearest name, unless ``value`` is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"There is no {option_name} '{value}'. {suggest_name(value, choices)}")


def validate_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise OptionError(f"{name} must be True or False, not {value!r}.")


def to_list(value: Any) -> list[Any]:
    """A scalar or an iterable as a list. A string is a scalar."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def remove_spaces(label: object) -> str:
    """A name as it is compared with what a user typed, where spaces do not count."""
    return str(label).replace(" ", "")


def validate_alpha(alpha: float) -> float:
    """Return ``alpha`` as a float, or raise unless it lies strictly between 0 and 1."""
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise OptionError(f"alpha must lie between 0 and 1, as in 0.05, not {alpha!r}.")
    return float(alpha)


def format_level(alpha: float) -> str:
    """The confidence level, as in 95%."""
    return f"{100 * (1 - alpha):g}%"


def to_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"The path must be text or a pathlib.Path, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))
