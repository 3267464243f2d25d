"""The response ``Surv(time, event)`` and the term ``strata(g)``."""

from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import DataError, format_names
from wilks.formula.expression import Call, Expression
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame

STATUS_LABELS = frozendict(
    dict.fromkeys(("true", "yes", "y", "t", "1"), 1.0)
    | dict.fromkeys(("false", "no", "n", "f", "0"), 0.0)
)


class FollowUp(NamedTuple):
    """Each row is at risk on (``entry``, ``time``]; ``status`` is 1 for an event, 0 if censored."""

    time: Array
    status: Array
    entry: Array | None
    event_label: str | None


def read_follow_up(frame: ModelFrame) -> FollowUp:
    """Read and validate the ``Surv()`` response, into arrays that the user cannot change."""
    formula = frame.formula
    assert formula.response is not None
    assert formula.status is not None
    time = frame.copy_numeric(formula.response)
    entry = None if formula.entry is None else frame.copy_numeric(formula.entry)
    invalid = time < 0 if entry is None else time <= entry
    if invalid.any():
        first = int(invalid.argmax())
        problem = "is negative" if entry is None else f"is not after '{formula.entry}'"
        raise DataError(
            f"The time '{formula.response}' {problem} in {invalid.sum():,} of the rows, first in "
            f"row {frame.index[frame.rows[first]]}, where it is {time[first]:g}. Correct or "
            "remove those rows."
        )
    status, event_label = _read_status(frame, formula.status)
    if not status.any():
        raise DataError(
            f"'{formula.status}' has no event in the rows used. Code an event as 1 or True, and "
            "a censored time as 0 or False."
        )
    return FollowUp(time, status, entry, event_label)


def _read_status(frame: ModelFrame, expression: Expression) -> tuple[Array, str | None]:
    """Return the status as 0 and 1, and the label of the event."""
    if not expression.names:
        return frame.copy_numeric(expression), None
    value = frame.evaluate(expression)
    if isinstance(value, Factor):
        codes = [STATUS_LABELS.get(level.strip().casefold()) for level in value.levels]
        if None not in codes:
            event = value.levels[codes.index(1.0)] if 1.0 in codes else None
            label = f"{expression}" if value.is_boolean else f"{expression} = {event}"
            return np.array(codes)[value.codes], label
        found, example = format_names(value.levels, 4), f'"{value.levels[-1]}"'
    else:
        event_code = 2 if value.max() == 2 else 1
        is_event = value == event_code
        if (is_event | (value == event_code - 1)).all():
            return is_event.astype(float), f"{expression} = {event_code}"
        found, example = format_names([f"{v:g}" for v in np.unique(value)], 4), f"{value.max():g}"
    raise DataError(
        f"The status '{expression}' must be 0/1, 1/2 or Booleans, but holds {found}. Name the "
        f"event, as in Surv(time, {expression} == {example})."
    )


def read_strata(frame: ModelFrame) -> Factor | None:
    """Return one level for each combination of the variables in ``strata()`` that occurs."""
    variables = frame.formula.strata
    if not variables:
        return None
    return frame.factor(variables[0] if len(variables) == 1 else Call("interaction", variables))
