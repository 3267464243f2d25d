"""Which of a function's rows count, with what weight, and in which unit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import DataError, suggest_name
from wilks.fitting.sample import WEIGHT_ROLES, Sample, read_sample, select_usable_rows
from wilks.formula.design_options import expand_column_lists
from wilks.formula.parser import parse_formula
from wilks.formula.reading import read_frame
from wilks.losses.gaussian import Gaussian


@dataclass(frozen=True)
class Grouping:
    """Sums over the last axis, which runs over the sample's rows."""

    sample: Sample

    @property
    def count(self) -> Array | None:
        """How many times each unit occurs."""
        return self.sample.count if self.sample.cluster is None else None

    @property
    def size(self) -> int:
        """The number of units, without their counts."""
        return self.sample.sampling_design.cluster_count or len(self.sample.y)

    @cached_property
    def weight(self) -> Array:
        weight = self.sample.total_weight
        return np.ones(len(self.sample.y)) if weight is None else weight

    def sum_rows(self, values: Array) -> Any:
        return values @ self.weight

    def sum_by_unit(self, values: Array) -> Array:
        """Each unit's weighted value."""
        sample = self.sample
        if sample.cluster is None:
            return values if sample.weight is None else values * sample.weight
        values = values if sample.total_weight is None else values * self.weight
        return np.add.reduceat(values, self._cluster_starts, axis=-1)

    def compute_gram(self, units: Array) -> Array:
        """The sum of outer products over units."""
        return units @ (units if self.count is None else units * self.count).T

    def unclustered(self) -> Grouping:
        return Grouping(self.sample.unclustered())

    def reweighted(self, weights: Array) -> Grouping:
        return Grouping(self.sample.reweighted(weights))

    @cached_property
    def _cluster_starts(self) -> Indices:
        assert self.sample.cluster is not None
        return np.flatnonzero(np.diff(self.sample.cluster, prepend=-1))


def read_grouping(data: Any, size: int, extras: list[Any]) -> tuple[Grouping, Indices, pd.Index]:
    """The grouping, the positions of its rows among the function's, and the units' labels.

    ``extras`` are the cluster and the `WEIGHT_ROLES`, read as those of an empty regression.
    """
    columns = data.values() if isinstance(data, Mapping) else [data]
    labelled = (c for c in columns if isinstance(c, pd.DataFrame | pd.Series) and len(c) == size)
    index = next((c.index for c in labelled), pd.RangeIndex(size))
    if all(extra is None for extra in extras):
        return Grouping(Sample(np.zeros(size))), np.arange(size), index.copy(deep=True)
    table = pd.DataFrame({"row": np.zeros(size)}, index)
    roles = expand_column_lists(dict(zip(("cluster", *WEIGHT_ROLES), extras, strict=True)))
    given = {role: _resolve_column(data, role, extra) for role, extra in roles.items()}
    formula = parse_formula("row ~ 1", frozenset(), missing=[])
    frame = select_usable_rows(formula, read_frame(formula, table, extras=given, check=True))
    grouping = Grouping(read_sample(formula, frame, Gaussian()))
    design = grouping.sample.sampling_design
    labels = design.get_unit_labels(lambda: frame.index[frame.rows], grouping.size)
    return grouping, frame.rows, labels


def _resolve_column(data: Any, role: str, extra: Any) -> Any:
    if not isinstance(extra, str):
        return extra
    column_names = getattr(data, "column_names", getattr(data, "columns", ()))
    names = [str(name) for name in (data if isinstance(data, Mapping) else column_names)]
    if extra not in names:
        hint = suggest_name(extra, names) if names else "Pass the values themselves."
        raise DataError(f"The data have no column '{extra}', which {role} names. {hint}")
    return data[extra]
