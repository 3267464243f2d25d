"""The cohorts and periods of a staggered adoption, and the rows that identify its effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wilks.arrays import Array, Indices, Mask
from wilks.causal.frames import add_columns
from wilks.errors import DataError
from wilks.formula.columns import Column
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.lags import find_time_step
from wilks.formula.table import InputTable

MIN_GRID_FRACTION = 0.8
"""Times that fill this much of a regular grid have its gaps as periods. Others, such as months
written 202401, are numbered in their order."""


@dataclass(frozen=True)
class Panel:
    """Each row's unit, period and cohort. A cohort is its first treated period.

    Attributes
    ----------
    control_cohort : int
        The cohort of the comparison units, which is after their last period.
    """

    rows: Indices
    unit: Indices
    period: Indices
    cohort: Indices
    control_cohort: int

    @property
    def is_control(self) -> Mask:
        return self.cohort == self.control_cohort

    @property
    def cell(self) -> Indices:
        """A key that sorts by cohort and then by period."""
        return self.cohort * (self.period.max(initial=0) + 1) + self.period

    def filter_rows(self, mask: Mask) -> Panel:
        arrays = self.rows, self.unit, self.period, self.cohort
        rows, unit, period, cohort = (array[mask] for array in arrays)
        return Panel(rows, unit, period, cohort, self.control_cohort)

    def count_units(self) -> int:
        return int(np.count_nonzero(np.bincount(self.unit)))

    def find_reference_rows(self) -> Mask:
        """Flag each treated cohort's rows in its last period before adoption."""
        last = np.full(self.control_cohort + 1, -1)
        is_before = (self.period < self.cohort) & ~self.is_control
        np.maximum.at(last, self.cohort[is_before], self.period[is_before])
        return self.period == last[self.cohort]

    def label_components(self) -> Indices:
        """Label the rows by their connected component of units and cells."""
        cell = np.unique_inverse(self.cell).inverse_indices + self.unit.max(initial=0) + 1
        size = cell.max(initial=0) + 1
        graph = coo_array((np.ones(len(cell), bool), (self.unit, cell)), (size, size))
        return connected_components(graph, directed=False)[1][cell]


def add_adoption(frame: ModelFrame, data: Any, adoption: Any) -> ModelFrame:
    """Add the role "adoption", in which a missing value drops no row."""
    column = InputTable(data).read([], {"adoption": adoption})[1]["adoption"]
    if frame.formula.missing:
        column = column.mask_codes(frame.formula.missing)
    sources = {"adoption": adoption} if isinstance(adoption, str) else {}
    frame = replace(frame, _sources={**frame.get_contents().sources, **sources})
    return add_columns(frame, frame.formula, {}, {"adoption": column.take(frame.rows)})


def read_panel(frame: ModelFrame, unit: Factor) -> tuple[Panel, list[str]]:
    """Return the rows that identify an effect or serve as its comparison, and notices."""
    times, adoption = frame.get_extra_numeric("period"), _read_adoption(frame, unit)
    assert times is not None
    grid = _build_period_grid(times)
    # Rounding error in a time must not move it to the next period.
    tolerance = 1e-6 * np.diff(grid).min(initial=np.inf) if len(grid) > 1 else 0.0
    period, cohort = (np.searchsorted(grid, values - tolerance) for values in (times, adoption))
    panel = Panel(np.arange(frame.size), unit.codes, period, cohort, int(cohort.max()))
    label, notices = frame.format_extra_label("adoption"), []
    if panel.control_cohort < len(grid):
        if grid[0] > 0 and (adoption == 0).any():
            raise DataError(
                f"{label} is 0 for some units and missing for none. Set it to missing for units "
                "that are never treated, or to the first period for those that always are."
            )
        panel = panel.filter_rows(period < panel.control_cohort)
        notices.append(
            "No unit is never treated, so the last cohort is the comparison group. The "
            f"{frame.size - len(panel.rows)} rows from its adoption on were set aside."
        )
    if always_count := panel.filter_rows(panel.cohort == 0).count_units():
        notices.append(
            f"Units that are treated from the first period on ({always_count}) have no effect that "
            "can be estimated, and were set aside."
        )
    treatable = panel.filter_rows(panel.cohort > 0)
    panel = _select_connected_rows(treatable)
    if not (panel.period >= panel.cohort).any():
        raise DataError(
            "No unit is observed before and after its adoption, in periods that also have "
            f"untreated units. Check that {label} holds each unit's first treated period on the "
            "scale of `time`, and is missing for units that are never treated."
        )
    if dropped_count := len(treatable.rows) - len(panel.rows):
        notices.append(
            f"{dropped_count} rows were set aside, since their unit has no other row, their period "
            "has no comparison unit, or their cohort has no period before adoption."
        )
    return panel, notices


def _read_adoption(frame: ModelFrame, unit: Factor) -> Array:
    """Return each row's time of adoption, which is infinite for never."""
    extras: Mapping[str, Column] = frame.get_contents().extras
    column, label = extras["adoption"], frame.format_extra_label("adoption")
    if column.is_all_missing:
        raise DataError(f"{label} is missing in every row, so no unit is treated.")
    if column.kind != (expected := extras["period"].kind):
        raise DataError(
            f"{label} holds {column.kind} and `time` holds {expected}. Give each unit's first "
            "treated period on the scale of `time`."
        )
    values = np.asarray(column.values, float)
    values = values if column.missing is None else np.where(column.missing, np.inf, values)
    by_unit = np.empty(len(unit.levels))
    by_unit[unit.codes] = values
    if (differs := by_unit[unit.codes] != values).any():
        raise DataError(
            f"{label} varies within the unit '{unit.levels[unit.codes[differs.argmax()]]}'. Give "
            "the unit's first treated period in all its rows, not an indicator of treatment."
        )
    return values


def _build_period_grid(times: Array) -> Array:
    distinct = np.unique(times)
    step = find_time_step(distinct, False)[0]
    count = round(np.ptp(distinct) / step) + 1
    if not len(distinct) < count <= len(distinct) / MIN_GRID_FRACTION:
        return distinct
    grid = distinct[0] + step * np.arange(count)
    positions = np.rint((distinct - distinct[0]) / step).astype(int)
    return grid if np.allclose(grid[positions], distinct, 0, 1e-7 * step) else distinct


def _select_connected_rows(panel: Panel) -> Panel:
    """Keep the periods that the controls connect, and the rows connected to a reference."""
    while len(panel.rows):
        component, is_control = panel.label_components(), panel.is_control
        largest = np.bincount(component[is_control], minlength=1).argmax()
        is_compared = is_control & (component == largest)
        kept = np.isin(panel.period, panel.period[is_compared])
        kept &= np.bincount(panel.unit)[panel.unit] > 1
        if kept.all():
            kept = is_compared | np.isin(component, component[panel.find_reference_rows()])
        if kept.all():
            break
        panel = panel.filter_rows(kept)
    return panel
