"""What the figures of a survival model show."""

from typing import NamedTuple

from wilks.arrays import Array


class SchoenfeldPanel(NamedTuple):
    """One coefficient over transformed time ``x``, whose ``ticks`` map to times.

    ``band`` holds the smoothed residuals on ``grid``, then their lower and upper limits.
    """

    estimate: float
    x: Array
    residuals: Array
    grid: Array
    band: Array
    ticks: dict[float, float]
