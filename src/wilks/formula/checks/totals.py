"""Detects rows that hold the sums or means of the other rows."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wilks.errors import DataError, format_names, warn_user
from wilks.formula.checks.columns import (
    Extremes,
    get_extremes,
    get_values,
)
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame

_MAX_SHORT_ROW_COUNT = 10_000
"""Above this many rows, only a column's extremes are tested for being its sum."""

# Relative tolerances for a value to equal the sum of the other rows. Stronger evidence, such as a
# label or the first or last position, allows more rounding. The last two waive other tests.
_LABELLED_TOLERANCE, _OUTER_TOLERANCE, _INNER_TOLERANCE = 1e-2, 1e-3, 1e-6
_DISTINCTIVE_TOLERANCE, _SINGLE_COLUMN_TOLERANCE = 1e-7, 1e-9

_SUM_LABEL = re.compile(r"\W*((grand|sub|overall)\W?)?(total[se]?|summe|sums?|gesamt)\W*", re.I)
_MEAN_LABEL = re.compile(r"\W*((grand|overall)\W?)?(means?|averages?|avg|median)\W*", re.I)
_AGGREGATE_WORD = re.compile(r"\b(total|sum|all|overall|mean|average)s?\b", re.I)


class TotalsCandidate(NamedTuple):
    """A row that may aggregate the others. ``position`` is that in its partition's table."""

    label: Any
    position: int
    values: dict[str, float]
    cells: list[Any]


def summarize_partition(
    names: Sequence[str], frame: ModelFrame
) -> tuple[Extremes, list[TotalsCandidate]]:
    """The extremes; the first and last rows, and those where a sum or a mean would be."""
    columns, positions = frame.get_named_columns(), {0, *range(frame.size)[-3:]}
    if names:
        first = np.asarray(columns[names[0]].values)
        positions.add(int(first.argmax()))
        if frame.size <= _MAX_SHORT_ROW_COUNT and columns[names[0]].is_within_limits:
            positions.add(int(np.abs(first - first.sum(dtype=float) / len(first)).argmin()))
    factors = [column.values for column in columns.values() if isinstance(column.values, Factor)]
    candidates = []
    for position in sorted(positions):
        row = position if frame.size == frame.total_rows else int(frame.rows[position])
        values = {name: float(np.asarray(columns[name].values)[position]) for name in names}
        cells = [factor.levels[factor.codes[position]] for factor in factors]
        candidates.append(TotalsCandidate(frame.index[row], row, values, cells))
    return get_extremes(names, frame), candidates


def validate_no_totals(
    sums: ColumnSums, candidates: Sequence[TotalsCandidate], text_columns: Mapping[str, Any]
) -> None:
    if len(candidates) < 4:
        return
    for candidate in reversed(candidates):
        is_outer = candidate is candidates[0] or candidate is candidates[-1]
        if sums.has_sums(candidate, _OUTER_TOLERANCE if is_outer else _INNER_TOLERANCE):
            label = next(iter(_find_aggregate_labels(candidate, text_columns)), None)
            _raise_totals_error(candidate, label, "holds the sums of the other rows")
    labels = [_find_aggregate_labels(candidate, text_columns) for candidate in candidates]
    for candidate, row_labels in zip(candidates[::-1], labels[::-1], strict=True):
        for label, cells in row_labels.items():
            count = sum(label in each for each in labels)
            if cells is not None:
                count = sum(isinstance(cell, str) and cell == label for cell in cells)
            if count == 1 and (_SUM_LABEL.fullmatch(label) or sums.has_aggregate(candidate)):
                _raise_totals_error(candidate, label, "looks like a summary of the other rows")
            is_constant = count == (len(candidates) if cells is None else len(cells))
            is_mean = count == 1 and _MEAN_LABEL.fullmatch(label)
            if (_SUM_LABEL.fullmatch(label) or is_mean) and not is_constant:
                warn_user(
                    f"Row {candidate.label} is labelled '{label}' and was fitted as data. Remove "
                    "any rows that summarize others."
                )
                return


def _find_aggregate_labels(
    candidate: TotalsCandidate, text_columns: Mapping[str, Any]
) -> dict[str, Any]:
    """A row's cells that name an aggregate, each with its whole column if that is available."""
    index_labels = candidate.label if isinstance(candidate.label, tuple) else (candidate.label,)
    cells = [(cell, None) for cell in (*index_labels, *candidate.cells)]
    cells += [(column[candidate.position], column) for column in text_columns.values()]
    patterns = (_AGGREGATE_WORD.search, _SUM_LABEL.fullmatch, _MEAN_LABEL.fullmatch)
    return {
        cell: column
        for cell, column in cells
        if isinstance(cell, str) and len(cell) < 40 and any(match(cell) for match in patterns)
    }


def _raise_totals_error(candidate: TotalsCandidate, label: str | None, evidence: str) -> None:
    labelled = "" if label is None else f", labelled {format_names([label])},"
    alternative = "" if "sums" in evidence else "; if it is an observation, change its label"
    raise DataError(f"Row {candidate.label}{labelled} {evidence}. Remove it{alternative}.")


class ColumnSums(dict[str, tuple[float, float]]):
    """Each column's sum without and with the incomplete rows, computed on first use."""

    def __init__(self, frame: ModelFrame, extremes: Extremes) -> None:
        self._frame, self._extremes = frame, extremes

    def __missing__(self, name: str) -> tuple[float, float]:
        def compute_sums(part: ModelFrame) -> tuple[float, float]:
            with np.errstate(all="ignore"):
                total = float(get_values(part, name).sum(dtype=float))
            return total, total + part.dropped_sums.get(name, 0.0)

        complete, with_dropped = zip(*self._frame.map_partitions(compute_sums), strict=True)
        self[name] = sum(complete), sum(with_dropped)
        return self[name]

    def _is_sum(self, name: str, value: float, tolerance: float) -> bool:
        # The sum of many rows is an extreme, which avoids most passes.
        if self._frame.size > _MAX_SHORT_ROW_COUNT and value not in self._extremes[name]:
            return False
        # A spreadsheet may show, and so export, the total without its decimals.
        rounding = 0.5 * (tolerance >= _OUTER_TOLERANCE and value.is_integer() and abs(value) >= 20)
        return 0 < abs(value) < math.inf and any(
            math.isclose(2 * value, s, rel_tol=tolerance, abs_tol=rounding) for s in self[name]
        )

    def _is_distinctive(self, name: str, value: float) -> bool:
        """Small integers and dummies equal the sum of the other rows by chance."""
        if float(f"{value:.5g}") != value and self._is_sum(name, value, _DISTINCTIVE_TOLERANCE):
            return True

        def count_rows(part: ModelFrame) -> np.ndarray:
            values = get_values(part, name)
            return np.count_nonzero([np.abs(values) >= 0.75 * abs(value), values != 0], axis=1)

        large_count, nonzero_count = np.sum(list(self._frame.map_partitions(count_rows)), axis=0)
        return bool(large_count == 1 and nonzero_count > 3)

    def has_sums(self, candidate: TotalsCandidate, tolerance: float) -> bool:
        """Whether two of the first three columns match, or one to many digits."""
        matches = [
            (name, value)
            for name, value in list(candidate.values.items())[:3]
            if self._is_sum(name, value, tolerance) and self._is_distinctive(name, value)
        ]
        return len(matches) > 1 or any(
            self._is_sum(name, value, _SINGLE_COLUMN_TOLERANCE)
            for name, value in matches
            if abs(value) >= 1000 or round(value, 1) != value
        )

    def has_aggregate(self, candidate: TotalsCandidate) -> bool:
        """Whether any column of a labelled row is close to the sum or mean of the others."""
        return any(
            self._is_sum(name, value, _LABELLED_TOLERANCE)
            or math.isclose(value * self._frame.size, self[name][0], rel_tol=_OUTER_TOLERANCE)
            for name, value in candidate.values.items()
        )
