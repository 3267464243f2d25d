"""Rows that lie in partitions, and the one way to compute on them.

`sum_over_rows` calls an ordinary function on each partition's shard of its arguments and adds what
it returns. On rows in memory it is a plain call, so the same code fits both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from os import PathLike
from typing import Any

import numpy as np

from wilks.errors import DataError, UnsupportedError
from wilks.parallel.passes import add_results
from wilks.progress import track_progress


def is_partitioned(data: Any) -> bool:
    """Whether a user's data are a path or a Dask DataFrame."""
    lazy = hasattr(type(data), "to_delayed") and hasattr(type(data), "columns")
    return lazy or isinstance(data, str | PathLike)


def make_all_rows_error(operation: str = "This") -> UnsupportedError:
    return UnsupportedError(
        f"{operation} needs all rows at once, and these are read one partition at a time. Read the "
        "columns that the model uses into memory, or a sample of the rows, and fit that."
    )


@dataclass(frozen=True)
class PartitionContext:
    """One partition during a pass: its contents, and their slice of all rows."""

    contents: Any
    rows: slice
    _shard_cache: dict[int, Any] = field(default_factory=dict)

    def get_shard(self, value: Any) -> Any:
        """Return this partition's shard of a partitioned ``value``, or else ``value`` itself."""
        if type(value) in (tuple, list):
            return type(value)(map(self.get_shard, value))
        if find_partitions(value) is None:
            return value
        if id(value) not in self._shard_cache:
            self._shard_cache[id(value)] = value.for_partition(self)
        return self._shard_cache[id(value)]


class Partitions(ABC):
    """Ranges of rows in a fixed order, none empty. Each has contents with a ``size``."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = list(sizes)
        self.edges = np.cumsum([0, *sizes])
        self.size = int(self.edges[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        # A task refers to its partitions, and must travel without them.
        return _DetachedPartitions, (self.sizes,)

    @abstractmethod
    def run[Total](
        self, task: Callable[[Any, int], Total], indices: Sequence[int]
    ) -> Iterator[Total]:
        """The task's result for the contents and number of each of some partitions, in order."""

    def map[Total](
        self, function: Callable[[PartitionContext], Total], indices: Sequence[int] | None = None
    ) -> Iterator[Total]:
        """A pass over all partitions, or over some."""
        indices = range(len(self.sizes)) if indices is None else indices
        results = self.run(self.make_task(function), indices)
        return track_progress(results, len(indices), "Pass over the rows")

    def make_task[Total](
        self, function: Callable[[PartitionContext], Total]
    ) -> Callable[[Any, int], Total]:
        return partial(_run_on_partition, function, self.edges.tolist(), np.geterr())


def _run_on_partition[Total](
    function: Callable[[PartitionContext], Total],
    edges: list[int],
    errors: Any,
    contents: Any,
    index: int,
) -> Total:
    rows = slice(edges[index], edges[index + 1])
    if contents.size != rows.stop - rows.start:
        raise DataError(
            "A partition has other rows than when it was first read. Fit data that do not change, "
            "and give any random sampling a seed."
        )
    with np.errstate(**errors):
        return function(PartitionContext(contents, rows))


class _DetachedPartitions(Partitions):
    def run[Total](
        self, task: Callable[[Any, int], Total], indices: Sequence[int]
    ) -> Iterator[Total]:
        raise UnsupportedError(
            "This fit was pickled without its partitions, so it can only predict. Fit it again."
        )


def find_partitions(*values: Any) -> Partitions | None:
    """Where the rows of these values lie; None if in memory."""
    for value in values:
        nested = type(value) in (tuple, list)
        partitions = find_partitions(*value) if nested else getattr(value, "partitions", None)
        if isinstance(partitions, Partitions):
            return partitions
    return None


def map_shards[Total](function: Callable[..., Total], *values: Any) -> Iterable[Total]:
    """The function's result for each partition's shard of the values."""
    partitions = find_partitions(*values)
    if partitions is None:
        return [function(*values)]
    return partitions.map(lambda partition: function(*partition.get_shard(values)))


def sum_over_rows[Total](statistic: Callable[..., Total], *values: Any) -> Total:
    """Sum a statistic of ``values`` over their partitions, by `add_results`.

    The statistic must reach the rows through its arguments alone.
    """
    return reduce(add_results, map_shards(statistic, *values))
