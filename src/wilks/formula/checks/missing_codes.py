"""Detects missing-value codes, such as -9999, in numeric columns."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from wilks.errors import DataError
from wilks.formula.checks.columns import Extremes, describe_column, get_values
from wilks.formula.expression import Constant
from wilks.formula.frame import ModelFrame

_MIN_RELATIVE_GAP = {1: 2.0, 2: 1.0, 3: 0.25, 4: 0.05}
"""By a code's count of nines: its minimum distance from the other values, over their range."""

_TAIL_SIZE = 8
"""The number of distinct values, from an extreme inward, that are searched for a gap."""

_MIN_GAP, _MAX_RELATED_CODE_DISTANCE = 8, 3
"""A code lies further than the former from the data, and within the latter of related codes."""

# Surveys' 9998 and -888, well logs' -999.25, and the limits of 16-bit and 32-bit integers.
_OTHER_CODE = re.compile(
    r"-?(9{3,}([78]|\.25)|7{4,}|8{4,}|3276[78]|214748364[78])|-777|-888|-99[78]"
)


def _format_number(value: float) -> str:
    """The shortest decimal form, in single precision if that holds the value exactly."""
    is_single = abs(value) < 1e7 and float(np.float32(value)) == value
    return np.format_float_positional(np.float32(value) if is_single else value, trim="-")


def count_nines(value: float) -> int:
    """4 for -99.99, and 0 for a value that is no code. Other common codes count as two nines."""
    text = _format_number(value) if 9 <= abs(value) < 1e15 else ""
    return 2 * bool(_OTHER_CODE.fullmatch(text)) if text.strip("-.9") else text.count("9")


def validate_no_missing_codes(frame: ModelFrame, extremes: Extremes) -> None:
    if frame.formula.missing is not None:
        return
    for name, (low, high) in extremes.items():
        for code, opposite in ((low, high), (high, low)):
            is_extreme = code <= opposite if code < 0 else code >= opposite
            if is_extreme and count_nines(code) and not _is_in_formula(frame, name, code):
                _validate_extreme(frame, name, code, opposite)


def _is_in_formula(frame: ModelFrame, name: str, code: float) -> bool:
    """Whether the formula treats the value itself, as in ifelse(x == 99, 0, x)."""
    expressions = frame.formula.expressions
    return any(name in each.names and Constant(abs(code)) in each.walk() for each in expressions)


def _read_tail(name: str, code: float, frame: ModelFrame) -> tuple[list[float], int, list[Any]]:
    """The distinct values nearest to the code, its count, and the first row that holds it."""
    values = get_values(frame, name).astype(float, copy=False)
    positions = np.flatnonzero(values == code)
    distinct = np.unique(values)[:: 1 if code < 0 else -1]
    return distinct[:_TAIL_SIZE].tolist(), len(positions), [*frame.index[frame.rows[positions[:1]]]]


def _validate_extreme(frame: ModelFrame, name: str, code: float, opposite: float) -> None:
    tails, counts, rows = zip(*frame.map_partitions(partial(_read_tail, name, code)), strict=True)
    tail = sorted(set().union(*tails), reverse=code > 0)[:_TAIL_SIZE]
    if not _is_isolated(tail, opposite, sum(counts), predicting=bool(frame.fitted_types)):
        return
    row = next(each[0] for each in rows if each)
    others = f" and in {sum(counts) - 1:,} more" * (sum(counts) > 1)
    raise_missing_code_error(frame, name, _format_number(code), f" in row {row}{others}")


def raise_missing_code_error(frame: ModelFrame, name: str, text: str, location: str) -> None:
    action = "fit with" if frame.fitted_types else "pass"
    raise DataError(
        f"{describe_column(name)} holds {text}{location}, which looks like a "
        f"missing-value code. If it is one, {action} missing=[{text}]; if it is a real value, "
        f"{action} missing=[]."
    )


def _is_isolated(tail: Sequence[float], opposite: float, count: int, *, predicting: bool) -> bool:
    """Whether the code ``tail[0]`` lies apart, alone or with related codes such as 98 and 97."""
    code, nine_count = tail[0], count_nines(tail[0])
    if len(tail) == 1:
        return code < 0 and nine_count > 2
    if _is_plausible_value(tail, nine_count, predicting=predicting):
        return False
    min_relative_gap = _MIN_RELATIVE_GAP[min(nine_count, 4)]
    min_gap = 0 if code < 0 and nine_count > 1 else _MIN_GAP
    if 0 < code < 100:  # An age or a percentage can be near 99.
        min_gap = max(min_gap, int(code / 4))
    for last_code, nearest in pairwise(tail):
        if abs(code - last_code) > _MAX_RELATED_CODE_DISTANCE and not count_nines(last_code):
            break
        if code < 0 <= nearest and (nine_count > 1 or count > 2):
            return True
        value_range = abs(nearest - opposite) or abs(nearest)
        if abs(last_code - nearest) > max(min_gap, min_relative_gap * value_range):
            return True
    return False


def _is_plausible_value(tail: Sequence[float], nine_count: int, *, predicting: bool) -> bool:
    """Whether ``tail[0]`` is accepted as a measurement, however far it lies from the rest."""
    code = tail[0]
    # Rows to predict may be a few chosen values, whose range is not that of the variable.
    if predicting and nine_count < (2 if code < 0 else 3 if len(tail) == _TAIL_SIZE else 5):
        return True
    # Two values are two groups however they are coded, and 999 is a price beside 199 and 499.
    others = [_format_number(value) for value in tail if value and not count_nines(value)]
    is_price = len(others) > 1 and all(text.endswith("9") for text in others)
    return code > 0 and (nine_count == 1 or is_price or (code == 99 and len(tail) == 2))
