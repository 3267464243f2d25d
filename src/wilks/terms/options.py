"""Checks on the arguments of a special term such as ``s(u, k=20)``."""

from collections.abc import Collection
from dataclasses import replace

from wilks.errors import FormulaError, suggest_name
from wilks.formula.expression import Expression, Vector
from wilks.formula.parser import SpecialCall

MIN_SMOOTHING_PARAMETER = 1e-12
"""The lower limit on ``sp`` in a term that must keep its penalty."""


def check_options(special: SpecialCall, known: Collection[str]) -> None:
    for name in special.options:
        if name not in known:
            suggestion = suggest_name(name, known)
            raise FormulaError(f"{special.label} has no option '{name}'. {suggestion}")


def variable(special: SpecialCall, needs: str = "one variable") -> Expression:
    """Return the term's only argument. ``needs`` completes the error message otherwise."""
    if len(special.arguments) != 1:
        raise FormulaError(f"{special.label} must have {needs}.")
    return special.arguments[0]


def split_vector_option(special: SpecialCall, name: str) -> list[SpecialCall]:
    """Return one call for each argument, with that argument's entry of the option ``name``."""
    option, count = dict(special.call.options).get(name), len(special.arguments)
    if not isinstance(option, Vector):
        return [special] * count
    if len(option.items) != count:
        raise FormulaError(f"In {special.label}, {name} must be one value, or one a variable.")
    return [SpecialCall(replace(special.call, options=((name, item),))) for item in option.items]


def number(special: SpecialCall, name: str, least: float, most: float = 1e300) -> float | None:
    """A numeric option within its range, or None if it is not given."""
    value = special.options.get(name)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        range_text = f"from {least:g} to {most:g}" if most < 1e300 else f"of {least:g} or more"
        raise FormulaError(f"In {special.label}, {name} must be a number {range_text}.")
    return float(value)


def get_integer(special: SpecialCall, name: str, minimum: int, maximum: int) -> int | None:
    value = number(special, name, minimum, maximum)
    if value is not None and not value.is_integer():
        raise FormulaError(f"In {special.label}, {name} must be a whole number, not {value:g}.")
    return None if value is None else int(value)


def get_flag(special: SpecialCall, name: str) -> bool:
    value = special.options.get(name, False)
    if not isinstance(value, bool):
        raise FormulaError(f"In {special.label}, {name} must be True or False.")
    return value


def get_choice(special: SpecialCall, name: str, choices: Collection[str], default: str) -> str:
    value = special.options.get(name, default)
    if not isinstance(value, str) or value not in choices:
        raise FormulaError(
            f"In {special.label}, {name} must be one of the known names, in quotes. "
            f"{suggest_name(getattr(value, 'text', value), choices)}"
        )
    return value
