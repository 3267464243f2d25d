"""What the package raises and warns with."""

import difflib
import warnings
from collections.abc import Iterable
from inspect import currentframe
from traceback import walk_stack


class WilksError(Exception):
    """A failure of input or of fitting. The message names the cause and the next step."""


class FormulaError(WilksError):
    """A formula, expression or hypothesis that cannot be read."""


class DataError(WilksError):
    """Data that the model cannot take."""


class OptionError(WilksError):
    """An option with an unknown or impossible value."""


class IdentificationError(WilksError):
    """Parameters that are not identifiable from the data."""


class ConvergenceError(WilksError):
    """A solver that did not reach an answer it could verify."""


class UnsupportedError(WilksError):
    """A method that is not valid for the model."""


class WilksWarning(UserWarning):
    """A notice about how a result was reached."""


def warn_user(message: str) -> None:
    """Warn, pointing at the first caller outside the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    is_internal = (name.partition(".")[0] in ("wilks", "contextlib") for name in modules)
    depth = next((i for i, inside in enumerate(is_internal) if not inside), 0)
    warnings.warn(message, WilksWarning, stacklevel=depth + 1)


def suppress_notices() -> warnings.catch_warnings[None]:
    """Return a context that ignores `WilksWarning`, for work that repeats what gave it already."""
    return warnings.catch_warnings(action="ignore", category=WilksWarning)


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    quoted = [f"'{name}'" for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the known name closest to a misspelt one, or else the choices."""
    folded = {choice.casefold(): choice for choice in choices}
    given = str(name).casefold()
    for choice in difflib.get_close_matches(given, folded, n=10, cutoff=0.5):
        if _is_misspelling(given, choice):
            return f"Did you mean '{folded[choice]}'?"
    return f"The choices are {format_names(folded.values())}."


def _is_misspelling(given: str, choice: str) -> bool:
    shorter, longer = sorted((given, choice), key=len)
    # One wrong letter costs a short name much of its similarity.
    cutoff = 0.55 if len(longer) <= 4 and given[:1] == choice[:1] else 0.75
    return (
        difflib.SequenceMatcher(None, given, choice).ratio() >= cutoff
        or sorted(given) == sorted(choice)
        or (len(shorter) > 2 and shorter in longer)
    )
