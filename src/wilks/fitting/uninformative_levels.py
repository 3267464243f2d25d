"""The levels of fixed effects that fit their rows perfectly, and say nothing of other terms."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.errors import DataError
from wilks.fitting.sample import Sample
from wilks.fitting.separation import DroppedLevels
from wilks.formula.frame import ModelFrame
from wilks.losses.family import Family
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import sum_over_rows


def find_uninformative_levels(
    frame: ModelFrame, sample: Sample, family: Family
) -> tuple[list[DroppedLevels], Mask | None]:
    """Find the levels after '|' whose response is constant at a limit, and the singletons.

    Removing one factor's levels exposes others', so this repeats on the codes until none is left.
    Returns the constant levels, and a mask of the other rows or None if that is all of them.
    """
    effects = [effect for effect in frame.formula.fixed_effects if effect.has_intercept]
    limits = family.limits
    factors = [frame.factor(effect.factor) for effect in effects]
    codes, sizes = [factor.codes for factor in factors], [len(f.levels) for f in factors]
    means, row_counts = [np.full(size, np.nan) for size in sizes], [0] * len(sizes)
    count_rows = partial(_count_rows, limits=limits, sizes=sizes)
    rows, removed = (codes, sample.outcome, sample.count), [np.zeros(size, bool) for size in sizes]
    counts = sum_over_rows(count_rows, *rows) if effects else ()
    while True:
        new = []
        for j, (total, *others) in enumerate(counts):
            for limit, other_count in zip(limits, others, strict=True):
                is_constant = (other_count == 0) & (total > 0)
                means[j][is_constant] = family.predict_at_limit(limit)
                row_counts[j] += int(total[is_constant].sum())
            # In a partial likelihood a singleton still belongs to the other rows' risk sets.
            is_singleton = (total == 1) & (not family.stratified)
            new.append((is_singleton | ~np.isnan(means[j])) & (total > 0))
        if not any(levels.any() for levels in new):
            break
        # Only the rows that leave are counted again, since a chain of levels takes many rounds.
        changes = sum_over_rows(partial(count_rows, masks=(removed, new)), *rows)
        counts = tuple(map(np.subtract, counts, changes, strict=True))
        removed = [*map(np.logical_or, removed, new, strict=True)]
    if not any(levels.any() for levels in removed):
        return [], None
    if not counts[0].any():
        raise DataError(
            "The fixed effects fit every row perfectly: each level has one row, or a response "
            "that is constant at its limit. Remove a factor after '|', or merge its levels."
        )
    dropped = []
    for effect, factor, mean, row_count in zip(effects, factors, means, row_counts, strict=True):
        if values := {factor.levels[j]: float(mean[j]) for j in np.flatnonzero(~np.isnan(mean))}:
            dropped.append(DroppedLevels(effect.factor, effect.label, values, row_count))
    return dropped, map_rows(lambda *codes: ~_find_rows(codes, removed), *codes)


def find_lost_levels(
    usable: ModelFrame, used: ModelFrame, dropped: Sequence[DroppedLevels]
) -> list[DroppedLevels]:
    """The other levels after '|' that have no row ``used``. Their prediction is NaN."""
    lost = []
    for effect in usable.formula.fixed_effects if used is not usable else ():
        known = {*used.factor(effect.factor).levels}
        known.update(*(each.limits for each in dropped if each.factor == effect.factor))
        if levels := [each for each in usable.factor(effect.factor).levels if each not in known]:
            lost.append(
                DroppedLevels(effect.factor, effect.label, dict.fromkeys(levels, np.nan), 0)
            )
    return lost


def _find_rows(codes: Sequence[Indices], masks: Sequence[Mask]) -> Mask:
    """Whether each row is in a masked level of any factor."""
    pairs = (mask.take(each) for mask, each in zip(masks, codes, strict=True) if mask.any())
    return reduce(np.logical_or, pairs, np.zeros(len(codes[0]), bool))


def _count_rows(
    codes: Sequence[Indices],
    y: Array,
    count: Array | None,
    *,
    limits: Sequence[float],
    sizes: Sequence[int],
    masks: tuple[Sequence[Mask], Sequence[Mask]] | None = None,
) -> tuple[Array, ...]:
    """For each factor, its levels' row counts, followed by those away from each of the ``limits``.

    With ``masks``, only the rows in a level of the second and in none of the first are counted.
    """
    if masks is not None:
        rows = np.flatnonzero(_find_rows(codes, masks[1]))
        rows = rows[~_find_rows([each[rows] for each in codes], masks[0])]
        codes, y, count = (
            [each[rows] for each in codes],
            y[rows],
            None if count is None else count[rows],
        )
    weights = [count, *((y != limit) * 1.0 for limit in limits)]
    pairs = zip(codes, sizes, strict=True)
    return tuple(
        np.array([np.bincount(each, w, size) for w in weights], float) for each, size in pairs
    )
