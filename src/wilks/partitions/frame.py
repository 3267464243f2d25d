"""A frame whose rows lie in partitions. Terms learn from it as from any other."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, pairwise
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.errors import DataError
from wilks.formula.columns import Column
from wilks.formula.expression import Expression
from wilks.formula.factor import Factor, unwrap_labels
from wilks.formula.frame import FrameContents, ModelFrame
from wilks.formula.operations import Functions
from wilks.formula.user_function import PROBE_TOLERANCE
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import (
    PartitionContext,
    make_all_rows_error,
    map_shards,
    sum_over_rows,
)
from wilks.partitions.concatenation import CategoryOrders, join_frames
from wilks.partitions.stores import PartitionStore

CLUSTER = "cluster"


@dataclass(frozen=True)
class PartitionSource:
    """The source of every lazy expression: each partition's own frame.

    ``levels`` are those of the factors whose codes the partitions keep, by their expressions.
    """

    partitions: PartitionStore
    functions: Functions
    levels: dict[Any, tuple[str, ...]] = field(default_factory=dict)

    def for_partition(self, part: PartitionContext) -> ModelFrame:
        frame, arrays = part.contents.frame, part.contents.arrays
        factors = {key: Factor(arrays[key], levels) for key, levels in self.levels.items()}
        return replace(frame, functions=self.functions, _factors=factors, shares_user_memory=False)


@dataclass(frozen=True)
class _CachedArraySource:
    """The array that each partition keeps under a key."""

    partitions: PartitionStore
    key: Hashable

    def for_partition(self, part: PartitionContext) -> Any:
        return part.contents.arrays[self.key]


def _detach_frame(frame: ModelFrame) -> ModelFrame:
    """A few rows, without the rest of their table's index or the user's functions."""
    index = frame.index[frame.rows]
    return replace(frame, index=index, row_indices=None, functions={}, _factors={})


def _attach_cluster_codes(frame: ModelFrame, codes: Indices) -> ModelFrame:
    return replace(frame, _extras={**frame.get_contents().extras, CLUSTER: Column(codes)})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartitionedFrame(ModelFrame):
    """Its numbers and codes are `PartitionedArray`, and its levels are those of all partitions.

    Attributes
    ----------
    clusters : tuple of str, optional
        The clusters' labels, once each lies within one partition and its rows hold its number.
    """

    source: PartitionSource
    orders: CategoryOrders
    clusters: tuple[str, ...] | None = None

    @property
    def partitions(self) -> PartitionStore:
        return self.source.partitions

    @property
    def size(self) -> int:
        return self.partitions.size

    @cached_property
    def rows(self) -> Indices:
        """Each row's label in the user's table."""
        return map_rows(_get_row_labels, self.source)

    @cached_property
    def first_rows(self) -> ModelFrame:
        """The first row of each partition, which shows the kind of any expression."""
        frames = map_shards(lambda frame: _detach_frame(frame.take(np.arange(1))), self.source)
        first_rows = self._join_frames(list(frames))
        # So few rows cannot show that a column of labels was meant to be numbers.
        columns = first_rows.get_contents().columns.items()
        return replace(first_rows, _columns={n: replace(c, suspect_cell=None) for n, c in columns})

    def map_partitions[Result](self, function: Callable[[ModelFrame], Result]) -> Iterable[Result]:
        return map_shards(function, self.source)

    def take(self, positions: Indices) -> ModelFrame:
        raise make_all_rows_error()

    def filter_rows(self, mask: Mask) -> ModelFrame:
        labels, new_codes = self.clusters, None
        if labels is not None:
            codes = map_rows(_get_cluster_codes, self.source)
            used = sum_over_rows(partial(np.bincount, minlength=len(labels)), codes, mask) > 0
            labels, new_codes = tuple(compress(labels, used)), np.cumsum(used, dtype=np.int32) - 1

        def filter_partition(part: PartitionContext) -> ModelFrame:
            frame = part.contents.frame.filter_rows(part.get_shard(mask))
            if new_codes is None:
                return frame
            return _attach_cluster_codes(frame, new_codes[_get_cluster_codes(frame)])

        return self._with_store(self.partitions.transform_frames(filter_partition), labels)

    def sort_by_cluster(self, cluster: Factor) -> ModelFrame:
        """One shuffle, to the order that a stable sort in memory gives."""
        if self.clusters is not None:
            return self
        codes, orders = cluster.codes, self.orders
        counts = sum_over_rows(partial(np.bincount, minlength=len(cluster.levels)), codes)
        # Ranges of whole clusters, each with about as many rows as the largest partition.
        bins = (np.cumsum(counts) - counts) // max(self.partitions.sizes)
        ranges = list(pairwise([*np.flatnonzero(np.diff(bins, prepend=-1)).tolist(), len(counts)]))

        def split_rows(part: PartitionContext) -> dict[int, ModelFrame]:
            local = part.get_shard(codes)
            frame = _attach_cluster_codes(part.contents.frame, local)
            order = np.argsort(local, kind="stable")
            boundaries = enumerate(np.searchsorted(local[order], ranges))
            return {j: _detach_frame(frame.take(order[a:b])) for j, (a, b) in boundaries if a < b}

        def join_pieces(pieces: list[ModelFrame]) -> ModelFrame:
            frame = join_frames(pieces, orders)
            return _detach_frame(frame.take(np.argsort(_get_cluster_codes(frame), kind="stable")))

        store = self.partitions.shuffle_rows(split_rows, join_pieces)
        return self._with_store(store, cluster.levels)

    def map_rows(self, read: Callable[[ModelFrame], tuple[Any, ...]]) -> tuple[Any, ...]:
        arrays = map_rows(read, self.source)
        return tuple(
            map_rows(itemgetter(j), arrays, leading=array.shape[:-1])
            for j, array in enumerate(read(self.first_rows))
        )

    def evaluate(self, expression: Expression) -> Array | Factor:
        if not isinstance(self.first_rows.evaluate(expression), Factor):
            return self.numeric(expression)
        return self._get_factor(expression, checked=True)

    def numeric(self, expression: Expression) -> Array:
        self.first_rows.numeric(expression)
        return map_rows(methodcaller("numeric", expression), self.source)

    def factor(self, expression: Expression) -> Factor:
        return self._get_factor(expression, checked=False)

    def is_date(self, expression: Expression) -> bool:
        return self.first_rows.is_date(expression)

    def get_extra_numeric(self, role: str) -> Array | None:
        if self.first_rows.get_extra_numeric(role) is None:
            return None
        return map_rows(methodcaller("get_extra_numeric", role), self.source)

    def get_extra_factor(self, role: str) -> Factor | None:
        if self.first_rows.get_extra_factor(role) is None:
            return None
        if role == CLUSTER and self.clusters is not None:
            return Factor(map_rows(_get_cluster_codes, self.source), self.clusters)
        read = methodcaller("get_extra_factor", role)
        return self._encode_factor(role, read, self._sample_levels(read))

    def get_contents(self) -> FrameContents:
        """Those of `first_rows`: the right kinds of column, but not all rows."""
        return self.first_rows.get_contents()

    def validate_rowwise(self, call: Expression) -> None:
        """Refuse a user's function whose value in a row depends on the other rows."""

        def evaluate_first_row(frame: ModelFrame) -> list[Any]:
            return unwrap_labels(frame.evaluate(call))[:1].tolist()

        together = np.array(sum_over_rows(evaluate_first_row, self.source))
        alone = unwrap_labels(self.first_rows.evaluate(call))
        is_float = together.dtype.kind == alone.dtype.kind == "f"
        agrees = np.isclose(together, alone, PROBE_TOLERANCE, 0) if is_float else together == alone
        if not np.all(agrees):
            raise DataError(
                f"The value of '{call}' in a row depends on the other rows, so it would differ "
                "between partitions. Compute it as a column of the table."
            )

    def _get_factor(self, expression: Expression, *, checked: bool) -> Factor:
        if expression not in self._factors:
            level_rows = self._sample_levels(read := methodcaller("factor", expression))
            if checked:
                level_rows.evaluate(expression)
            factor = self._factors[expression] = self._encode_factor(expression, read, level_rows)
            self.source.levels[expression] = factor.levels
        return self._factors[expression]

    def _sample_levels(self, read: Callable[[ModelFrame], Factor]) -> ModelFrame:
        """A row for each level of a factor, which orders them as the whole table would."""

        def sample_levels(frame: ModelFrame) -> tuple[tuple[str, ...], ModelFrame]:
            factor = read(frame)
            rows = np.empty(len(factor.levels), np.intp)
            rows[factor.codes] = np.arange(frame.size)
            return factor.levels, _detach_frame(frame.take(rows))

        known_levels, samples = set[str](), []
        for levels, frame in map_shards(sample_levels, self.source):
            if new := [j for j, level in enumerate(levels) if level not in known_levels]:
                known_levels.update(levels[j] for j in new)
                samples.append(_detach_frame(frame.take(np.array(new))))
        return self._join_frames(samples)

    def _encode_factor(
        self, key: Hashable, read: Callable[[ModelFrame], Factor], level_rows: ModelFrame
    ) -> Factor:
        """The partitions keep their codes, since looking up many labels costs more than a pass."""
        levels, source = read(level_rows).levels, self.source
        level_indices = {level: j for j, level in enumerate(levels)}

        def encode_partition(part: PartitionContext) -> Indices:
            local = read(part.get_shard(source))
            lookup = np.fromiter(map(level_indices.__getitem__, local.levels), np.int32)
            return lookup.take(local.codes)

        self.partitions.cache_array(key, encode_partition)
        return Factor(map_rows(np.asarray, _CachedArraySource(self.partitions, key)), levels)

    def _join_frames(self, frames: list[ModelFrame]) -> ModelFrame:
        return replace(join_frames(frames, self.orders), functions=self.functions)

    def _with_store(self, store: PartitionStore, clusters: tuple[str, ...] | None) -> ModelFrame:
        source = PartitionSource(store, self.functions)
        return replace(self, source=source, clusters=clusters, _factors={})


def _get_row_labels(frame: ModelFrame) -> Any:
    return frame.index[frame.rows].to_numpy()


def _get_cluster_codes(frame: ModelFrame) -> Any:
    return frame.get_contents().extras[CLUSTER].values
