"""Partitions on the workers of a Dask cluster."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any
from uuid import uuid4

import cloudpickle
from dask import delayed

from wilks.errors import DataError
from wilks.formula.frame import ModelFrame
from wilks.parallel.partitions import PartitionContext
from wilks.parallel.threads import limit_blas_threads
from wilks.partitions.stores import CachedPartition, JoinFunction, PartitionStore, SplitFunction
from wilks.progress import track_progress


@contextmanager
def cancel_on_failure(client: Any, futures: list[Any]) -> Iterator[None]:
    """After Ctrl-C a notebook keeps the traceback, and through it the work, alive."""
    try:
        yield
    except BaseException:
        client.cancel(futures)
        raise


def gather_results(futures: list[Any], description: str) -> list[Any]:
    """Unlike `Client.gather`, this shows a bar, and logs no errors when it is interrupted."""
    return [future.result() for future in track_progress(futures, len(futures), description)]


class DaskPartitionStore(PartitionStore):
    """Dask keeps each frame, spills it, and recomputes it if its worker is lost."""

    def __init__(self, client: Any, frames: list[Any]) -> None:
        cached = client.map(CachedPartition, frames, pure=False)
        with cancel_on_failure(client, frames):
            size_futures = client.map(attrgetter("size"), cached, pure=False)
            sizes = gather_results(size_futures, "Preparing the partitions")
        super().__init__([size for size in sizes if size])
        self._client, self._futures = client, list(compress(cached, sizes))

    def run[Total](
        self, task: Callable[[Any, int], Total], indices: Sequence[int]
    ) -> Iterator[Total]:
        # Dask cancels a future that nothing refers to, so Ctrl-C also stops the workers.
        futures = self._submit(task, indices)[::-1]
        try:
            while futures:
                yield futures.pop().result()
        finally:
            futures.clear()

    def cache_array(self, key: Hashable, array: Callable[[PartitionContext], Any]) -> None:
        def add_array(part: PartitionContext) -> CachedPartition:
            return CachedPartition(part.contents.frame, {**part.contents.arrays, key: array(part)})

        self._futures = self._submit_all(add_array)

    def transform_frames(self, change: Callable[[PartitionContext], ModelFrame]) -> PartitionStore:
        return DaskPartitionStore(self._client, self._submit_all(change))

    def shuffle_rows(self, split: SplitFunction, join: JoinFunction) -> PartitionStore:
        # Only pieces that exist become tasks, so rows already in their clusters' order need few.
        splits, groups = self._submit_all(split), defaultdict(list)
        with cancel_on_failure(self._client, splits):
            numbers = gather_results(self._client.map(list, splits), "Grouping the clusters")
        for pieces, piece_numbers in zip(map(delayed, splits), numbers, strict=True):
            for number in piece_numbers:
                groups[number].append(pieces[number])
        joined = [delayed(join)(groups[number]) for number in sorted(groups)]
        return DaskPartitionStore(self._client, self._client.compute(joined))

    def _submit_all(self, function: Callable[[PartitionContext], Any]) -> list[Any]:
        return self._submit(self.make_task(function), range(len(self.sizes)))

    def _submit(self, task: Callable[[Any, int], Any], indices: Sequence[int]) -> list[Any]:
        if self._client.status != "running":
            raise DataError(
                "The Dask client that holds this fit's rows is closed. Ask for tables and "
                "summaries before closing it, or fit again."
            )
        cached = [self._futures[index] for index in indices]
        run = partial(_unpack_and_run, pickled_task=cloudpickle.dumps(task))
        return self._client.map(run, cached, indices, key=f"pass-{uuid4().hex}", pure=False)


@limit_blas_threads()
def _unpack_and_run(cached: CachedPartition, index: int, pickled_task: bytes) -> Any:
    return pickle.loads(pickled_task)(cached, index)
