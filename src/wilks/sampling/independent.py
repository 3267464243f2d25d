"""Rows that are independent of each other."""

from collections.abc import Callable
from typing import Self

import pandas as pd

from wilks.sampling.design import ROW_COV_TYPES, SURVEY, DesignFrame, SamplingDesign


class IndependentRows(SamplingDesign):
    options = frozenset()
    unit_name = "row"
    cov_types = ROW_COV_TYPES | {"survey": SURVEY}

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        return cls(sampled_count=frame.design_info.sampled_counts.get(""))

    def unclustered(self) -> Self:
        return self

    def describe_units(self) -> dict[str, str]:
        return {}

    def get_unit_labels(self, get_row_labels: Callable[[], pd.Index], count: int) -> pd.Index:
        return get_row_labels()
