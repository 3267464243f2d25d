"""Sums over the risk sets of right-censored and left-truncated times, each a cumulative sum."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.errors import DataError
from wilks.linalg.kernels import jit

TIE_TOLERANCE = np.finfo(float).eps ** 0.5
"""Times closer than this fraction of their mean magnitude are tied, as in R's survival."""

MAX_REPEATED_EVENTS = 2e7
"""Efron's method stores a risk set for each event, also for those that frequency weights add."""


@dataclass(frozen=True, eq=False)
class RiskSets:
    """The risk sets of all strata, in ascending order of stratum and time.

    The timeline has an item for each exit and each late entry. At one time, events come first. A
    risk set is then the signed sum of the items from its ``starts`` to the end of its segment.
    Efron's method has one risk set for each of d tied events; the j-th omits j/d of their weight.

    Attributes
    ----------
    sources, signs, links : arrays by item
        Its row; −1 for an entry; and 0 if the next item begins a segment, which shares no row.
    starts, ends, fractions : arrays by risk set
        Its first item, the item after its tied events, and the fraction of those that it omits.
    event_rows, event_groups : arrays by event
        Its row, and its group of tied events.
    group_sizes, group_times, group_strata : arrays by group
        Its number of risk sets, its time, and its stratum.
    """

    row_count: int
    sources: Indices
    signs: Array
    links: Array
    starts: Indices
    ends: Indices
    fractions: Array
    event_rows: Indices
    event_groups: Indices
    group_sizes: Indices
    group_times: Array
    group_strata: Indices

    def sum_rows(self, values: Array, weights: Array, scales: Array | None = None) -> Array:
        """Return each risk set's weighted sum times ``scales``, for each row of ``values``."""
        scales = np.ones(len(self.starts)) if scales is None else scales
        item_weights = weights.take(self.sources) * self.signs
        return _sum_suffixes(
            np.ascontiguousarray(values), item_weights, scales, *self._kernel_arrays
        )

    def accumulate(self, values: Array, weights: Array) -> Array:
        """Return each row's weighted sum over its risk sets: the transpose of `sum_rows`."""
        out = np.zeros((len(values), self.row_count))
        _sum_prefixes(np.ascontiguousarray(values), weights, self.signs, out, *self._kernel_arrays)
        return out

    def share_event_weights(self, weights: Array) -> Array:
        """Return each risk set's equal share of the total weight of its tied events."""
        totals = np.bincount(self.event_groups, weights[self.event_rows], len(self.group_sizes))
        return np.repeat(totals / self.group_sizes, self.group_sizes)

    def average_by_group(self, values: Array) -> Array:
        """Return the mean over the risk sets of each group of tied events, along the last axis."""
        if len(self.starts) == len(self.group_sizes):
            return values
        # Continuous times have few ties, and `reduceat` is slow on many short runs.
        first_sets, tied, tied_sets, bounds = self._ties
        averages = values.take(first_sets, axis=-1)
        sums = np.add.reduceat(values.take(tied_sets, axis=-1), bounds, axis=-1)
        averages[..., tied] = sums / self.group_sizes[tied]
        return averages

    def average_by_event(self, values: Array) -> Array:
        """Return the mean over the risk sets at each event's own time, along the last axis."""
        return self.average_by_group(values).take(self.event_groups, axis=-1)

    @cached_property
    def _ties(self) -> tuple[Indices, Indices, Indices, Indices]:
        """Each group's first risk set; the groups with several, those sets, and their bounds."""
        sizes = self.group_sizes
        tied, tied_sets = np.flatnonzero(sizes > 1), np.flatnonzero((sizes > 1).repeat(sizes))
        return np.cumsum(sizes) - sizes, tied, tied_sets, np.cumsum(sizes[tied]) - sizes[tied]

    @cached_property
    def _kernel_arrays(self) -> tuple[Indices, Array, Indices, Indices, Array]:
        # Numba tests signed indices for being negative.
        indices = self.sources, self.starts, self.ends
        sources, starts, ends = (each.astype(np.uint32) for each in indices)
        return sources, self.links, starts, ends, self.fractions


def build_risk_sets(
    time: Array,
    is_event: Mask,
    entry: Array | None,
    stratum: Indices | None,
    event_counts: Array | None,
) -> RiskSets:
    """``event_counts`` is each row's frequency for Efron's method, or None for Breslow's."""
    row_count = len(time)
    times = time if entry is None else np.concatenate([time, entry])
    order, ranks, distinct = _rank_times(times)
    if entry is not None:
        _validate_durations(order, ranks, time)
        is_event = np.concatenate([is_event, np.zeros(row_count, bool)])
    keys = ranks
    if stratum is not None:
        keys = ranks + stratum.take(order % row_count).astype(np.int64) * len(distinct)
    is_item_event = is_event.take(order)
    if stratum is not None or len(distinct) < len(times):
        # The keys are nearly sorted unless there are strata, and the stable sort exploits that.
        permutation = np.argsort(2 * keys + ~is_item_event, kind="stable")
        order, keys = order.take(permutation), keys.take(permutation)
        is_item_event = is_item_event.take(permutation)
    signs, links = np.where(order < row_count, 1.0, -1.0), np.zeros(len(order))
    if entry is not None:
        links[:-1] = np.cumsum(signs[:-1]) != 0
    else:
        links[:-1] = 1 if stratum is None else np.diff(keys // len(distinct)) == 0
    positions = np.flatnonzero(is_item_event)
    is_first = np.diff(keys[positions], prepend=-1) != 0
    starts, event_groups = positions[is_first], np.cumsum(is_first) - 1
    ends = starts + np.bincount(event_groups, minlength=len(starts))
    ends[links[ends - 1] == 0] = len(order)
    event_rows, sizes = order[positions], np.ones(len(starts), np.intp)
    if event_counts is not None:
        sizes = np.bincount(event_groups, event_counts[event_rows], len(starts)).astype(np.intp)
    if sizes.sum() - len(positions) > MAX_REPEATED_EVENTS:
        raise DataError(
            f"The frequency weights stand for {sizes.sum():,} events, and Efron's method for ties "
            f"takes {MAX_REPEATED_EVENTS:,.0f}. Use family=wilks.Cox(ties='breslow')."
        )
    groups = np.repeat(np.arange(len(sizes)), sizes)
    fractions = (np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]) / sizes[groups]
    strata, time_ranks = np.divmod(keys[starts], len(distinct))
    sources = order if entry is None else order % row_count
    timeline = sources, signs, links, starts[groups], ends[groups], fractions
    ties = event_rows, event_groups, sizes, distinct[time_ranks], strata
    return RiskSets(row_count, *timeline, *ties)


def _rank_times(times: Array) -> tuple[Indices, Indices, Array]:
    """Return the sorting permutation, the sorted times' ranks, and each rank's earliest time."""
    order = np.argsort(times)
    ordered = times.take(order)
    gaps = np.diff(ordered, prepend=-np.inf)
    is_distinct = gaps > TIE_TOLERANCE * np.abs(ordered[gaps > 0]).mean()
    return order, np.cumsum(is_distinct) - 1, ordered[is_distinct]


def _validate_durations(order: Indices, ranks: Indices, time: Array) -> None:
    item_ranks = np.empty_like(ranks)
    item_ranks[order] = ranks
    if (is_empty := item_ranks[: len(time)] == item_ranks[len(time) :]).any():
        raise DataError(
            f"In {is_empty.sum():,} of the rows the stop time equals the start time to within "
            f"rounding error, first at {time[is_empty][0]:g}. Correct or remove those rows."
        )


@jit
def _sum_suffixes(
    values: Array,
    item_weights: Array,
    scales: Array,
    sources: Indices,
    links: Array,
    starts: Indices,
    ends: Indices,
    fractions: Array,
) -> Array:
    out, suffixes = np.empty((len(values), starts.size)), np.zeros(sources.size + 1)
    for j in range(len(values)):
        total, column = 0.0, values[j]
        for offset in range(sources.size):
            i = np.uint32(sources.size - 1 - offset)
            total = total * links[i] + item_weights[i] * column[sources[i]]
            suffixes[i] = total
        for k in range(starts.size):
            whole = suffixes[starts[k]]
            out[j, k] = scales[k] * (whole - fractions[k] * (whole - suffixes[ends[k]]))
    return out


@jit
def _sum_prefixes(
    values: Array,
    weights: Array,
    signs: Array,
    out: Array,
    sources: Indices,
    links: Array,
    starts: Indices,
    ends: Indices,
    fractions: Array,
) -> None:
    increments = np.zeros(sources.size + 1)
    for j in range(len(values)):
        for k in range(starts.size):
            value = weights[k] * values[j, k]
            increments[starts[k]] += (1 - fractions[k]) * value
            increments[ends[k]] += fractions[k] * value
        total = 0.0
        for i in range(sources.size):
            total += increments[i]
            increments[i] = 0.0
            out[j, sources[i]] += signs[i] * total
            total *= links[i]
