"""The columns of every table of estimates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wilks.inference.interval import Interval


class EstimateRow(NamedTuple):
    """One target's line of the table. What a method does not define stays NaN."""

    estimate: float
    std_error: float = math.nan
    lower: float = -math.inf
    upper: float = math.inf
    p_value: float = math.nan
    df: float = math.nan
    uncorrected: float = math.nan

    @classmethod
    def from_interval(cls, interval: Interval, alpha: float, uncorrected: float) -> EstimateRow:
        limits, p_value = interval.compute_limits(alpha), interval.compute_p_value()
        estimate, std_error = interval.estimate, interval.std_error
        return cls(estimate, std_error, *limits, p_value, interval.df, uncorrected)


COLUMNS = pd.Index(EstimateRow._fields)


def build_estimate_table(names: Sequence[str], rows: Sequence[EstimateRow]) -> pd.DataFrame:
    values = np.array(rows, float).reshape(len(rows), len(COLUMNS))
    return pd.DataFrame(values, pd.Index(names), COLUMNS.copy())
