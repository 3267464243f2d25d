"""Tables and notices as plain text."""

import math
import textwrap
from collections.abc import Mapping, Sequence

from wilks.report.grid import CORRECTION_MARK, TextGrid, escape_control_characters

LINE_WIDTH = 96
MAX_SHOWN_DF = 1e9
"""More degrees of freedom stand for the normal distribution, and are shown as infinite."""

ESTIMATE_COLUMNS = ("estimate", "std_error", "lower", "upper", "uncorrected")
"""The columns in a target's own units, which share their decimals."""

CORRECTION_NOTE = f"{CORRECTION_MARK} Corrected for bias; the uncorrected value is the maximizer."


def is_corrected(row: Mapping[str, float]) -> bool:
    """Whether a table's estimate differs from the maximizer, beyond an exact fit's rounding."""
    difference = row.get("estimate", math.nan) - row.get("uncorrected", math.nan)
    return abs(difference) > 0 and row.get("std_error") != 0


def format_bullets(sentences: Sequence[str]) -> str:
    wrap = textwrap.TextWrapper(
        LINE_WIDTH, "* ", "  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrap.fill(escape_control_characters(sentence)) for sentence in sentences)


def format_cell(column: str, row: Mapping[str, float], decimals: int | None = None) -> str:
    """A number to the third digit of its row's standard error, or else with four digits."""
    value, error = row.get(column, math.nan), row.get("std_error", 0.0)
    if math.isnan(error):
        error = (row.get("upper", math.nan) - row.get("lower", math.nan)) / 4
    if isinstance(value, bool) or not math.isfinite(value):
        return str(value)
    if column == "p_value":
        return "<1e-16" if value < 1e-16 else f"{value:.3g}"
    if isinstance(value, int):
        return str(value)
    if column in ("df", "edf"):
        value = math.inf if value > MAX_SHOWN_DF else value
        return f"{value:.0f}" if value >= 100 else f"{value:.1f}"
    if decimals is not None:
        return f"{value:.{decimals}f}"
    return _format_to_precision(column, value, error)


def _format_to_precision(column: str, value: float, error: float) -> str:
    if column.removeprefix("simultaneous_") in ESTIMATE_COLUMNS and 1e-5 <= error < 1e9:
        decimal_places = max(0, 2 - math.floor(math.log10(error)))
        # A number that would round to zero keeps its digits, since its sign may be the finding.
        if abs(value) < 1e12 and (not value or round(value, decimal_places)):
            return f"{value:.{decimal_places}f}"
    digits = 4
    if column != "std_error" and 0 < error < math.inf and value:
        digits = min(15, max(4, 2 + math.ceil(math.log10(abs(value)) - math.log10(error))))
    if 1 <= abs(value) < 1e9:
        digits = max(digits, 1 + int(math.log10(abs(value))))
    return f"{value:.{digits}g}"


def build_grid(rows: Mapping[str, Mapping[str, float]]) -> TextGrid:
    """Named rows of figures, of which some may lack a column."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [
        [name, *(format_cell(c, row) if c in row else "" for c in columns)]
        for name, row in rows.items()
    ]
    return TextGrid(["", *columns], lines)
