"""Serially dependent rows: their periods, long blocks of them, and Newey and West's covariance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.errors import DataError
from wilks.sampling.clusters import CLUSTER_COV_TYPES
from wilks.sampling.design import CovarianceType, DesignFrame, SamplingDesign

MIN_BLOCK_COUNT = 6
"""Blocks are shortened to leave this many, however persistent the residuals."""

MAX_AUTOCORRELATION = 0.97
"""Caps the AR(1) coefficient in Andrews' bandwidth, which diverges at 1."""

HAC = CovarianceType(
    "period", 0.5, additive=False, requirement="the rows' order in time. Fit with `time`."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeSeries(SamplingDesign):
    """``period`` holds ascending codes of the rows' times. The clusters are blocks of periods."""

    period: Indices

    options = frozenset({"time"})
    unit_name = "time block"
    cov_types = CLUSTER_COV_TYPES | {"HAC": HAC}
    adapts_to_residuals = True

    @classmethod
    def sort_rows[Frame: DesignFrame](cls, frame: Frame) -> Frame:
        time = frame.get_extra_numeric("time")
        assert time is not None
        return frame.take(np.argsort(time, kind="stable")) if (np.diff(time) < 0).any() else frame

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        time = frame.get_extra_numeric("time")
        assert time is not None
        period = np.cumsum(np.diff(time, prepend=time[0]) > 0, dtype=np.int32)
        if period[-1] < 1:
            label = frame.format_extra_label("time")
            raise DataError(f"{label} has only one value. Leave `time` out.")
        return cls(cluster=_assign_blocks(period, 0.0), period=period)

    def unclustered(self) -> Self:
        return replace(self, cluster=None)

    def describe_units(self) -> dict[str, str]:
        return {"Periods": str(self.period[-1] + 1)}

    def adapt_to_residuals(self, residuals: Array) -> Self:
        series = np.bincount(self.period, residuals)
        correlation = np.clip(series[1:] @ series[:-1] / (series @ series + TINY), 0, 0.999)
        return replace(self, cluster=_assign_blocks(self.period, float(correlation)), nested=None)

    @property
    def default_cov_type(self) -> str:
        return "HAC"

    def compute_total_variance(
        self, cov_type: str, scores: Array, counts: Array | None, reference: Array | None = None
    ) -> Array:
        """HAC is Bartlett's kernel on the scores summed by period, at Andrews' AR(1) bandwidth."""
        if cov_type != "HAC":
            return super().compute_total_variance(cov_type, scores, counts)
        assert reference is not None
        lags = choose_hac_bandwidth(self._sum_by_period(reference, counts))
        return sum_bartlett(self._sum_by_period(scores, counts), lags)

    def _sum_by_period(self, scores: Array, counts: Array | None) -> Array:
        """Each unit after the rows has a period of its own."""
        scores, size = scores if counts is None else scores * counts, len(self.period)
        return np.array([np.r_[np.bincount(self.period, row[:size]), row[size:]] for row in scores])


def sum_bartlett(series: Array, bandwidth: int) -> Array:
    """Return the sum of the autocovariances under Bartlett's weights, 1 − lag/``bandwidth``."""
    # Those weights are the overlaps of moving sums of that length.
    running = np.pad(series, ((0, 0), (bandwidth, bandwidth - 1))).cumsum(axis=1)
    moving = running[:, bandwidth:] - running[:, :-bandwidth]
    return moving @ moving.T / bandwidth


def choose_hac_bandwidth(series: Array) -> int:
    """Return one more than the longest lag with a positive weight."""
    periods = series.shape[1]
    power = np.maximum((series * series).sum(axis=1), TINY)
    rho = (series[:, 1:] * series[:, :-1]).sum(axis=1) / power
    rho = np.clip(rho, -MAX_AUTOCORRELATION, MAX_AUTOCORRELATION)
    persistence = (2 * rho / (1 - rho**2)) ** 2
    return int(np.clip(np.ceil(1.1447 * (persistence.max() * periods) ** (1 / 3)), 1, periods))


def _assign_blocks(period: Indices, correlation: float) -> Indices:
    """Return each row's block of periods, long enough to be nearly independent.

    Under AR(1) errors, blocks of length L miss the fraction 2ρ/((1 − ρ²)L) of a mean's variance.
    The length keeps that near 5%, unless fewer than `MIN_BLOCK_COUNT` blocks would be left.
    """
    periods = int(period[-1]) + 1
    length = max(periods**0.4, 40 * correlation / (1 - correlation**2))
    blocks = min(periods, max(MIN_BLOCK_COUNT, int(periods / length)))
    return (period.astype(np.int64) * blocks // periods).astype(np.int32)
