"""The storage of partitions between passes: the interface, and a temporary file."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from wilks.formula.frame import ModelFrame
from wilks.parallel.partitions import PartitionContext, Partitions
from wilks.partitions.spill import SpillFile, SpillLocation
from wilks.progress import track_progress

type SplitFunction = Callable[[PartitionContext], dict[int, ModelFrame]]
type JoinFunction = Callable[[list[ModelFrame]], ModelFrame]


@dataclass(frozen=True)
class CachedPartition:
    """A partition's rows, and the arrays that it was asked to keep."""

    frame: ModelFrame
    arrays: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.frame.size

    def __sizeof__(self) -> int:
        """Dask asks, to decide what to move and what to spill."""
        columns, extras, _ = self.frame.get_contents()
        values: list[Any] = [column.values for column in (*columns.values(), *extras.values())]
        return sum(getattr(v, "codes", v).nbytes for v in (*values, *self.arrays.values()))


class PartitionStore(Partitions):
    """Partitions whose contents are `CachedPartition`."""

    @abstractmethod
    def cache_array(self, key: Hashable, array: Callable[[PartitionContext], Any]) -> None:
        """Compute an array for each partition, for later passes to find."""

    @abstractmethod
    def transform_frames(self, change: Callable[[PartitionContext], ModelFrame]) -> PartitionStore:
        """A new frame from each partition."""

    @abstractmethod
    def shuffle_rows(self, split: SplitFunction, join: JoinFunction) -> PartitionStore:
        """Split each partition into numbered pieces, and join those of each number in order."""


class DiskPartitionStore(PartitionStore):
    def __init__(self, spill: SpillFile, locations: Iterable[SpillLocation]) -> None:
        self._spill, self._locations = spill, [location for location in locations if location.size]
        super().__init__([location.size for location in self._locations])
        self._array_locations: dict[Hashable, list[SpillLocation]] = {}

    @classmethod
    def from_frames(cls, frames: Iterable[ModelFrame]) -> DiskPartitionStore:
        spill = SpillFile()
        return cls(spill, map(spill.write, frames))

    def run[Total](
        self, task: Callable[[Any, int], Total], indices: Sequence[int]
    ) -> Iterator[Total]:
        read = self._spill.read
        for index in indices:
            arrays = {key: read(each[index]) for key, each in self._array_locations.items()}
            yield task(CachedPartition(read(self._locations[index]), arrays), index)

    def cache_array(self, key: Hashable, array: Callable[[PartitionContext], Any]) -> None:
        self._array_locations[key] = [*map(self._spill.write, self.map(array))]

    def transform_frames(self, change: Callable[[PartitionContext], ModelFrame]) -> PartitionStore:
        return self.from_frames(self.map(change))

    def shuffle_rows(self, split: SplitFunction, join: JoinFunction) -> PartitionStore:
        staging, groups = SpillFile(), defaultdict(list)
        for pieces in self.map(split):
            for number, piece in pieces.items():
                groups[number].append(staging.write(piece))
        joined = (join([*map(staging.read, groups[number])]) for number in sorted(groups))
        return self.from_frames(track_progress(joined, len(groups), "Grouping the clusters"))
