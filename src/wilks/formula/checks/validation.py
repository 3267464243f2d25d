"""Runs the checks, through `ModelFrame.map_partitions`, so that every source gets them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from wilks.formula.checks.columns import find_measurements, get_extremes
from wilks.formula.checks.missing_codes import validate_no_missing_codes
from wilks.formula.checks.spellings import validate_spellings
from wilks.formula.checks.totals import ColumnSums, summarize_partition, validate_no_totals
from wilks.formula.factor import Factor
from wilks.formula.frame import VALUE_CHECKS_ENABLED, ModelFrame


def disable_value_checks() -> AbstractContextManager[object]:
    """For rows that were accepted before, such as those of a saved fit."""
    return VALUE_CHECKS_ENABLED.set(False)


def validate_values(frame: ModelFrame, text_columns: Mapping[str, Any]) -> None:
    """Refuse rows to fit. ``text_columns`` are any of the table's, indexable by position."""
    if not VALUE_CHECKS_ENABLED.get():
        return
    names = find_measurements(frame)
    summaries = list(frame.map_partitions(partial(summarize_partition, names)))
    bounds = {name: [end for each, _ in summaries for end in each[name]] for name in names}
    extremes = {name: (min(values), max(values)) for name, values in bounds.items()}
    validate_no_missing_codes(frame, extremes)
    candidates = [row for _, rows in summaries for row in rows]
    validate_no_totals(ColumnSums(frame, extremes), candidates, text_columns)
    for name, column in frame.get_named_columns().items():
        if isinstance(column.values, Factor) and not column.is_categorical:
            validate_spellings(frame, name)


def validate_prediction_values(frame: ModelFrame) -> None:
    """Refuse missing-value codes in rows to predict."""
    if VALUE_CHECKS_ENABLED.get() and frame.size and frame.formula.missing is None:
        validate_no_missing_codes(frame, get_extremes(find_measurements(frame), frame))
