"""A stratified sample of primary sampling units, drawn with or without replacement."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import DataError, format_names
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import map_shards
from wilks.sampling.clusters import CLUSTER_COV_TYPES
from wilks.sampling.contrasts import (
    ContrastDesign,
    Contrasts,
    gather_rows,
    sum_by_code,
)
from wilks.sampling.design import SURVEY, DesignFrame

FPC_TOLERANCE = 1e-6
"""Values of `fpc` within this relative difference are equal, as after single precision."""


@dataclass(frozen=True, eq=False)
class StratumDeviations(Contrasts):
    """Each unit's deviation from the mean of its stratum, scaled to give an unbiased variance.

    Units that were sampled but have no rows have a total of zero, and share one further contrast
    in each stratum. The only unit of a stratum is not centred, which is conservative.

    Attributes
    ----------
    stratum, repeats : array
        Each unit's stratum, and how many identical units it stands for.
    sampled, fraction : array
        Each stratum's number of sampled units, and the fraction of its population that they are.
    """

    unit_count: int
    stratum: Indices
    repeats: Array
    sampled: Array
    fraction: Array

    @cached_property
    def _factor(self) -> Array:
        return (1 - self.fraction) * self.sampled / np.maximum(self.sampled - 1, 1)

    @cached_property
    def _mean_weight(self) -> Array:
        return (self.sampled > 1) / self.sampled

    @cached_property
    def _absent(self) -> Array:
        return self.sampled - np.bincount(self.stratum, self.repeats)

    def _transform(self, totals: Array) -> Array:
        means = sum_by_code(totals, self.stratum, len(self.sampled)) * self._mean_weight
        deviations = totals / self.repeats - means.take(self.stratum, axis=1)
        deviations *= np.sqrt(self._factor[self.stratum] * self.repeats)
        return np.hstack([deviations, -means * np.sqrt(self._factor * self._absent)])

    def _sum_moments(self, variances: Array, losses: Array) -> Array:
        each, weight, factor = variances / self.repeats, self._mean_weight, self._factor
        lost = np.einsum("ji,ji->i", losses, losses)[: self.unit_count] * each
        values = np.array([variances, variances * each, lost])
        total, squares, crossed = sum_by_code(values, self.stratum, len(factor))
        squares = (1 - 2 * weight) * squares + (weight * total) ** 2
        return np.array([factor @ ((1 - weight) * total), factor**2 @ squares, factor @ crossed])

    def draw_weights(self, rng: np.random.Generator, size: int) -> Array:
        """Rao, Wu and Yue's rescaled bootstrap: n − 1 draws among each stratum's n units."""
        weights, order = np.empty((size, self.unit_count)), np.argsort(self.stratum, kind="stable")
        for j, units in enumerate(np.split(order, np.cumsum(np.bincount(self.stratum))[:-1])):
            count, repeats = round(self.sampled[j]), self.repeats[units]
            if count == 1:
                drawn = 2.0 * rng.integers(2, size=(size, 1))
            else:
                probabilities = np.r_[repeats, self._absent[j]] / count
                drawn = rng.multinomial(count - 1, probabilities, size)[:, :-1] / repeats
                drawn *= count / (count - 1)
            weights[:, units] = 1 + np.sqrt(1 - self.fraction[j]) * (drawn - 1)
        return weights


@dataclass(frozen=True, eq=False, kw_only=True)
class Strata(ContrastDesign):
    """The units are the clusters, or else the rows. Without `strata` there is one stratum."""

    labels: tuple[str, ...] = ()

    options = frozenset({"strata", "fpc"})
    unit_name = "sampling unit"
    cov_types = CLUSTER_COV_TYPES | {
        "survey": SURVEY._replace(
            unit_name=unit_name, clustered=True, additive=False, centred=False
        )
    }
    default_cov_type = "survey"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"labels": ()} if self.is_partitioned else {})

    @classmethod
    def is_selected(cls, roles: Collection[str]) -> bool:
        return not cls.options.isdisjoint(roles)

    @classmethod
    def sort_rows[Frame: DesignFrame](cls, frame: Frame) -> Frame:
        units = read_primary_units(frame)
        return frame if units is None else frame.sort_by_cluster(units)

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        units, (codes, names) = read_primary_units(frame), _read_strata(frame)
        if units is None:
            stratum = gather_rows(codes)
            counts = frame.get_extra_numeric("freq_weights")
            repeats = np.ones(len(stratum)) if counts is None else gather_rows(counts)
        else:
            stratum = _find_group_values(units.codes, len(units.levels), codes)[0].astype(np.intp)
            repeats = np.ones(len(stratum))
        used, census = np.bincount(stratum, repeats), frame.design_info.sampled_counts
        sampled = np.maximum(used, [census.get(name, 0) for name in names])
        if sampled.sum() < 2:
            raise DataError("The design has only one sampling unit. Check `cluster` and `strata`.")
        fraction = _read_fractions(frame, codes, names, sampled)
        return cls(
            cluster=None if units is None else units.codes.astype(np.int32),
            labels=() if units is None else units.levels,
            contrasts=(StratumDeviations(len(stratum), stratum, repeats, sampled, fraction),),
            is_partitioned=not isinstance(codes, np.ndarray),
        )

    @property
    def _deviations(self) -> StratumDeviations:
        return cast(StratumDeviations, self.contrasts[0])

    def derive_weights(self, frame: DesignFrame) -> Array | None:
        """As in R's survey, `fpc` implies each stratum's probability of selection."""
        if "fpc" not in frame.roles:
            return None
        return map_rows((1 / self._deviations.fraction).take, _read_strata(frame)[0])

    def describe_units(self) -> dict[str, str]:
        deviations = self._deviations
        used, sampled = deviations.repeats.sum(), deviations.sampled.sum()
        units = f"{sampled:.0f}" + f", of which {used:.0f} have rows used" * bool(used < sampled)
        units += ", drawn without replacement" * bool(deviations.fraction.any())
        df = f"{self.get_reference_df():.0f}"
        return {"Strata": str(len(deviations.sampled)), "Sampling units": units, "Design df": df}

    def get_notices(self) -> tuple[str, ...]:
        deviations = self._deviations
        if not (count := np.count_nonzero((deviations.sampled == 1) & (deviations.fraction < 1))):
            return ()
        subject = "One stratum has" if count == 1 else f"{count} strata have"
        return (
            f"{subject} a single sampling unit, which is compared with the mean of the whole "
            "sample. That overstates the variance. Merge such a stratum with a similar one, or "
            "give `fpc` if its unit was certain to be selected.",
        )

    def get_unit_labels(self, get_row_labels: Callable[[], pd.Index], count: int) -> pd.Index:
        return get_row_labels() if self.cluster is None else pd.Index(self.labels)

    def get_reference_df(self) -> float:
        """Units less strata, counting those with rows in the fit, as R's ``degf`` does."""
        return max(float(self._deviations.repeats.sum()) - len(self._deviations.sampled), 1.0)

    @property
    def max_df(self) -> float:
        """A unit without rows still adds a contrast, and so does the only unit of a stratum."""
        sampled = self._deviations.sampled
        return float(np.maximum(sampled - 1, 1).sum())

    def get_named_df(self, cov_type: str | None) -> float | None:
        is_own = cov_type in (None, "survey")
        return self.get_reference_df() if is_own else super().get_reference_df()

    def draw_weights(self, rng: np.random.Generator, counts: Array, size: int, kind: str) -> Array:
        further = rng.standard_exponential((size, len(counts) - self._deviations.unit_count))
        return np.hstack([self._deviations.draw_weights(rng, size), further])


def read_primary_units(frame: DesignFrame) -> Any:
    """Return the factor of `cluster`, in which a label that repeats across strata is split."""
    units, strata = frame.get_extra_factor("cluster"), frame.get_extra_factor("strata")
    if units is None or strata is None:
        return units
    count = len(units.levels)
    pairs = map_rows(lambda a, b: a.astype(np.int64) * count + b, strata.codes, units.codes)
    keys = np.unique(np.concatenate(list(map_shards(pd.unique, pairs))))
    if len(keys) == count:
        return units
    codes = map_rows(lambda values: pd.Index(keys).get_indexer(values).astype(np.int32), pairs)
    labels = (f"{strata.levels[key // count]}/{units.levels[key % count]}" for key in keys.tolist())
    return replace(units, codes=codes, levels=tuple(labels))


def _read_strata(frame: DesignFrame) -> tuple[Indices, tuple[str, ...]]:
    if (strata := frame.get_extra_factor("strata")) is not None:
        return strata.codes, strata.levels
    return map_rows(lambda fpc: np.zeros(len(fpc), np.int32), frame.get_extra_numeric("fpc")), ("",)


def _find_group_values(codes: Indices, count: int, values: Any) -> tuple[Array, Array]:
    """Return the minimum and the maximum of ``values`` in each of ``count`` groups."""

    def find_extremes(codes: Indices, values: Array) -> Array:
        extremes, values = np.full((2, count), np.inf), values.astype(float)
        np.minimum.at(extremes[0], codes, values)
        np.minimum.at(extremes[1], codes, -values)
        return extremes

    low, negated_high = np.min(list(map_shards(find_extremes, codes, values)), axis=0)
    return low, -negated_high


def _read_fractions(
    frame: DesignFrame, codes: Indices, names: tuple[str, ...], sampled: Array
) -> Array:
    """Return each stratum's sampling fraction. `fpc` holds those, or the population's sizes."""
    if (fpc := frame.get_extra_numeric("fpc")) is None:
        return np.zeros(len(names))
    (low, high), label = _find_group_values(codes, len(names), fpc), frame.format_extra_label("fpc")
    with np.errstate(divide="ignore"):
        fraction = sampled / high if high.max() > 1 else high
    for is_invalid, cause in (
        (low <= 0, "is zero or negative"),
        (high - low > FPC_TOLERANCE * high, "varies"),
        (fraction > 1 + FPC_TOLERANCE, "is less than the number of sampled units"),
    ):
        if is_invalid.any():
            strata = format_names(np.array(names)[is_invalid], 3)
            raise DataError(
                f"{label} {cause}{f' in the strata {strata}' if any(names) else ''}. Give every "
                "stratum's number of primary sampling units in the population, or every stratum's "
                "sampling fraction."
            )
    return np.minimum(fraction, 1)
