"""The numbers that figures are drawn from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices, Mask

MAX_PLOTTED_POINTS = 3000
MAX_COLOURS = 6
"""More curves than this in one panel are drawn thin, in one colour and without bands."""

BALANCE_COLUMNS = tuple(
    prefix + name for prefix in ("", "weighted_") for name in ("treated", "control", "difference")
)
"""Each group's mean and their standardized difference, without and with the estimand's weights."""


class ScatterPoints(NamedTuple):
    """Points, and what the legend calls them."""

    name: str
    x: Array | pd.Index
    y: Array


class CurveTrace(NamedTuple):
    """A curve as `Fit.curve` gives it, with or without bands.

    A causal design's traces have a ``style``: "line", "points" or "intervals".
    """

    name: str
    curve: pd.DataFrame
    residuals: ScatterPoints | None = None
    style: str = ""


class CurvePanel(NamedTuple):
    """Curves that share their axes, with a vertical line at any ``reference``."""

    label: str
    traces: Sequence[CurveTrace]
    note: str = ""
    reference: pd.Index | None = None


class SurfacePanel(NamedTuple):
    """Heights with one variable as the columns and another as the index, and where rows lie."""

    label: str
    values: pd.DataFrame
    note: str = ""
    data_points: tuple[pd.Index, pd.Index] | None = None
    is_blank: Mask | None = None
    """The cells far from every row. They outline isolated rows, so a saved file omits them."""
    is_map: bool = False
    """Both axes have one scale."""


class BalancePanel(NamedTuple):
    """A row for each confounder, with `BALANCE_COLUMNS`."""

    label: str
    table: pd.DataFrame
    note: str = ""


type TermPanel = CurvePanel | SurfacePanel | BalancePanel


class ProfilePanel(NamedTuple):
    """The statistic t² at values of a target, and the interval's finite limits at the cut-off."""

    values: Array
    statistics: Array
    cutoff: float
    limits: Sequence[float]


class ResidualDiagnostics(NamedTuple):
    """One entry a row used.

    Attributes
    ----------
    pearson, deviance
        Pearson and deviance residuals, in modelled standard deviations.
    model_sd
        The modelled standard deviation of each response.
    row_numbers
        Each row's position in the user's table.
    quantile_level : float or None
        The quantile of the residuals that should be zero, if it is not their mean.
    is_discrete : bool
        The response takes so few values that single residuals show nothing.
    """

    observed: Array
    fitted: Array
    pearson: Array
    deviance: Array
    model_sd: Array
    weights: Array
    row_numbers: Array
    quantile_level: float | None
    is_discrete: bool


def to_axis_index(values: Array | pd.Index, name: str, is_date: bool) -> pd.Index:
    """Values as people read them. A model holds dates as days since 1970."""
    converted = pd.to_datetime(np.round(values * 86_400_000), unit="ms") if is_date else values
    return pd.Index(converted, name=name)


def sample_indices(row_count: int, max_count: int = MAX_PLOTTED_POINTS) -> Indices:
    """All rows, or a sample of them that is the same every time."""
    random = np.random.default_rng(0)
    return np.sort(random.choice(row_count, min(row_count, max_count), replace=False))


def split_into_bins(x: Array, max_count: int) -> list[Indices]:
    """Groups of neighbouring rows, about equal in size. Tied rows stay together."""
    order = np.argsort(x)
    count = int(np.clip(np.sqrt(len(x)) * 0.7, 1, max_count))
    ordered = x[order]
    cuts = np.unique(np.searchsorted(ordered, ordered[np.arange(count) * len(x) // count]))
    return np.split(order, cuts[1:])
