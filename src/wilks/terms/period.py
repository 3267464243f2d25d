"""The ``period`` of a cyclic basis: the option, and the values on which its knots are placed."""

from contextlib import suppress

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import FormulaError, IdentificationError
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall

MAX_DISCRETE_VALUES = 60
"""A variable with more distinct values, at uneven steps, counts as a rounded measurement."""

MAX_EVEN_STEP_RATIO = 1.5
"""Values are evenly spaced if their largest step is below this multiple of their smallest."""

PHASE_STEPS = 2**30
"""Phases are rounded to this fraction of the period, so that equal ones of two cycles merge."""


def read_period(special: SpecialCall, variable: Expression, frame: ModelFrame) -> float | None:
    """The period in the units of ``variable``, or None if its range may serve as the period."""
    period, columns = special.options.get("period"), frame.column_types
    is_temporal = any(columns.get(name) in ("dates", "durations") for name in variable.names)
    if period is None:
        _validate_range_as_period(special.label, variable, frame)
        return None
    if is_temporal and isinstance(period, str) and period[-1:].isalpha():
        with suppress(ValueError):
            period = pd.Timedelta(period) / pd.Timedelta(days=1)
    if isinstance(period, bool) or not isinstance(period, int | float) or not 0 < period < np.inf:
        unit = "days, or a duration such as '24h'" if is_temporal else f"the units of '{variable}'"
        raise FormulaError(f"In {special.label}, period must be a positive number in {unit}.")
    if len(find_cycle_values(frame.numeric(variable), period)) < 4:
        raise IdentificationError(
            f"{special.label} needs three or more distinct values of '{variable}' modulo "
            f"period={period:g}{' days' * is_temporal}. Correct period, or use a factor."
        )
    return float(period)


def _validate_range_as_period(label: str, variable: Expression, frame: ModelFrame) -> None:
    """Raise if the variable's minimum and maximum need not be the same phase of its cycle."""
    values = np.unique(frame.numeric(variable))
    steps, span = np.diff(values), values[-1] - values[0]
    is_even = steps.max() < MAX_EVEN_STEP_RATIO * steps.min() or (values == np.round(values)).all()
    has_few_values = len(values) <= min(MAX_DISCRETE_VALUES, frame.size / 2)
    if frame.is_date(variable):
        advice = "in days or as a duration, such as period=365.25 or period='24h'"
    elif is_even or has_few_values:
        advice = (
            f"such as period=12 for months or period=24 for hours. Only if {values[0]:g} and "
            f"{values[-1]:g} are the same point of the cycle, give period={span:g}"
        )
    else:
        return
    raise FormulaError(
        f"In {label}, bs='cc' without period would equate the minimum and the maximum of "
        f"'{variable}', like January and December. Give the length of the cycle, {advice}."
    )


def find_cycle_values(u: Array, period: float | None) -> Array:
    """The distinct values of ``u`` within its first cycle, and that cycle's end.

    A cyclic basis on them has this period. Without a period it is ``u`` itself.
    """
    if period is None:
        return u
    values = np.unique(u)
    phases = np.unique(np.round((values - values[0]) / period * PHASE_STEPS) % PHASE_STEPS)
    return values[0] + period * np.r_[phases / PHASE_STEPS, 1]
