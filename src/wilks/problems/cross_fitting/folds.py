"""The assignment of rows to folds, which depends on their values and not on their order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError
from wilks.fitting.sample import Sample
from wilks.formula.frame import ModelFrame

DEFAULT_FOLD_COUNT = 5
"""As in DoubleML. Each learner then trains on 80% of the rows."""


@dataclass(frozen=True)
class Folds:
    """Rows in the order of their folds.

    Attributes
    ----------
    order : array
        The frame's rows by fold, and within a fold in a seeded order.
    sizes : array
        The number of rows in each fold.
    table_rows : array, optional
        For folds that the user gave, the index in the user's table of each row in ``order``.
    """

    order: Indices
    sizes: Indices
    table_rows: Indices | None = None

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(*edges) for edges in pairwise([0, *self.sizes.cumsum().tolist()])]

    @cached_property
    def inverse_order(self) -> Indices:
        return np.argsort(self.order)


def is_binary(values: Array) -> bool:
    """Whether ``values`` hold 0, 1 and nothing else."""
    return bool(((values == 0) | (values == 1)).all() and values.any() and not values.all())


def assign_folds(
    frame: ModelFrame,
    sample: Sample,
    controls: Array,
    targets: Sequence[Array],
    fold_count: int | None,
    seed: int,
) -> Folds:
    """Return the frame's role "folds", or random folds of whole clusters.

    Random folds are stratified by the binary ``targets``, the first of them before the others.
    """
    unit, random = sample.cluster, np.random.default_rng(seed)
    if unit is None and (first_dimension := frame.get_extra_factor("cluster")) is not None:
        unit = first_dimension.codes
    ties = [each for each in (sample.prior, unit) if each is not None]
    order = _sort_by_values(chain(controls, targets, ties))[random.permutation(frame.size)]
    if (given := frame.get_extra_factor("folds")) is not None:
        if len(given.levels) < 2:
            raise DataError("`folds` has only one label. Give two folds or more.")
        validate_whole_clusters(given.codes, unit if "cluster" in frame.roles else None)
        fold = given.codes[order]
    else:
        codes = np.arange(frame.size) if unit is None else _renumber_randomly(unit[order], random)
        order, codes = order[np.argsort(codes, kind="stable")], np.sort(codes)
        strata = [target[order] for target in targets if is_binary(target)]
        fold = _distribute_units(codes, strata, fold_count)
    order = order[np.argsort(fold, kind="stable")]
    return Folds(order, np.bincount(fold), None if given is None else frame.rows[order])


def _sort_by_values(keys: Iterable[np.ndarray]) -> Indices:
    """Sort lexicographically, reading only as many ``keys`` as it takes to break all ties."""
    rank: np.ndarray | int = 0
    for key in keys:
        values, codes = np.unique(key, return_inverse=True)
        distinct, rank = np.unique(rank * len(values) + codes, return_inverse=True)
        if len(distinct) == len(key):
            break
    return np.argsort(rank, kind="stable")


def _renumber_randomly(codes: Indices, random: np.random.Generator) -> Indices:
    """Return random codes that depend on the order of first appearance, and not on the labels."""
    _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return random.permutation(len(first_rows))[np.argsort(np.argsort(first_rows))][inverse]


def _distribute_units(codes: Indices, strata: Sequence[Array], fold_count: int | None) -> Indices:
    """Return each row's fold, assigning the units of each stratum to the folds in rotation."""
    unit_count = int(codes[-1]) + 1
    count = min(DEFAULT_FOLD_COUNT, unit_count) if fold_count is None else fold_count
    if not 2 <= count <= unit_count:
        raise OptionError(
            f"{max(count, 2)} folds need as many independent rows or clusters, and the data have "
            f"{unit_count}. Lower `folds`, or add data."
        )
    # 0 for a unit with only zeros, 1 for one with both values, and 2 for one with only ones.
    keys = [1 + np.sign(np.bincount(codes, y)) - np.sign(np.bincount(codes, 1 - y)) for y in strata]
    fold = np.empty(unit_count, np.intp)
    fold[np.lexsort([np.arange(unit_count), *keys[::-1]])] = np.arange(unit_count) % count
    return fold[codes]


def validate_whole_clusters(fold: Indices, cluster: Indices | None) -> None:
    """Raise `DataError` if the rows of some ``cluster`` have more than one ``fold``."""
    if cluster is None:
        return
    cluster_fold = np.empty(cluster.max() + 1, fold.dtype)
    cluster_fold[cluster] = fold
    if (cluster_fold[cluster] != fold).any():
        raise DataError(
            "`folds` splits a cluster, so a learner would train on rows that depend on those that "
            "it predicts. Give all rows of a cluster the same fold."
        )
