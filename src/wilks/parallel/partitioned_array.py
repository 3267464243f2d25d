"""An array whose last axis runs over rows that lie in partitions.

It is a lazy expression, evaluated for each partition in each pass. Arithmetic gives another, and
a reduction is a pass. Whatever would need the whole array raises an error, so code that was written
for rows in memory either gives the same answer or none.
"""

import operator
from collections.abc import Callable, Iterable
from functools import partial, partialmethod, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from wilks.arrays import Indices
from wilks.parallel.partitions import (
    PartitionContext,
    find_partitions,
    make_all_rows_error,
    map_shards,
    sum_over_rows,
)

MAX_GATHERED_ROWS = 5_000_000
"""The most rows of one array that are brought together in memory."""


def map_rows(function: Callable[..., Any], *values: Any, leading: tuple[int, ...] = ()) -> Any:
    """A function that treats each row alone. ``leading`` is its result's shape for one row."""
    if find_partitions(*values) is None:
        return function(*values)
    return PartitionedArray(function, values, leading)


class PartitionedArray(NDArrayOperatorsMixin):
    """The result of `map_rows` on partitions."""

    def __init__(
        self, function: Callable[..., Any], values: tuple[Any, ...], leading: tuple[int, ...]
    ) -> None:
        partitions = find_partitions(*values)
        assert partitions is not None
        self.function, self.values, self.partitions = function, values, partitions
        self.shape = (*leading, partitions.size)
        self.ndim = len(self.shape)

    def for_partition(self, partition: PartitionContext) -> Any:
        return self.function(*partition.get_shard(self.values))

    def __len__(self) -> int:
        return self.shape[0]

    def _refuse_materialization(self, *args: Any, **kwargs: Any) -> Any:
        raise make_all_rows_error()

    __array__ = __iter__ = __bool__ = _refuse_materialization

    def __array_ufunc__(self, ufunc: Any, method: str, *values: Any, out: Any = None) -> Any:
        # Nothing is written in place: `a -= b` binds the name to a new expression.
        if method != "__call__" or (out is not None and out[0] is not values[0]):
            raise make_all_rows_error()
        if ufunc is not np.matmul:
            return _map_elements(ufunc, *values)
        left, right = values
        if all(isinstance(value, PartitionedArray) for value in values) and right.ndim == 1:
            return sum_over_rows(np.matmul, left, right)
        if isinstance(left, np.ndarray) and right.ndim == 2:
            return map_rows(np.matmul, left, right, leading=left.shape[:-1])
        raise make_all_rows_error()

    def __array_function__(self, function: Any, types: Any, values: Any, options: Any) -> Any:
        if function in (np.where, np.round, np.ones_like, np.zeros_like, np.full_like):
            return _map_elements(partial(function, **options), *values)
        if function not in _FUNCTIONS:
            raise make_all_rows_error()
        return _FUNCTIONS[function](*values, **options)

    def __getitem__(self, key: Any) -> Any:
        """Some rows, in memory."""
        *others, rows = key if isinstance(key, tuple) else (key,)
        if others not in ([Ellipsis], [slice(None)] * (self.ndim - 1)):
            raise make_all_rows_error()
        if isinstance(rows, PartitionedArray):
            return _concatenate_shards(map_shards(lambda array, mask: array[..., mask], self, rows))
        if isinstance(rows, int):
            return self.take(np.array([rows % self.shape[-1]]))[..., 0][()]
        if isinstance(rows, slice):
            rows = range(self.shape[-1])[rows]
        return self.take(rows)

    def take(self, rows: Indices | range, axis: int = -1) -> Any:
        assert axis == -1
        if len(rows) > MAX_GATHERED_ROWS:
            raise make_all_rows_error()
        order = np.argsort(rows, kind="stable")
        sorted_rows = np.asarray(rows)[order]

        def take_from_partition(partition: PartitionContext) -> Any:
            first, last = np.searchsorted(sorted_rows, [partition.rows.start, partition.rows.stop])
            local_rows = sorted_rows[first:last] - partition.rows.start
            return partition.get_shard(self).take(local_rows, axis=-1)

        indices = np.flatnonzero(np.diff(np.searchsorted(sorted_rows, self.partitions.edges)))
        shards = self.partitions.map(take_from_partition, indices.tolist())
        return _concatenate_shards(shards).take(np.argsort(order), axis=-1)

    def astype(self, dtype: Any) -> Any:
        return _map_elements(operator.methodcaller("astype", dtype), self)

    def copy(self) -> Any:
        return _map_elements(np.array, self)

    def mean(self) -> Any:
        return self.sum() / np.prod(self.shape)

    def _reduce_shards(self, reduce_shard: Any, combine: Any, axis: int | None = None) -> Any:
        if axis not in (None, self.ndim - 1):
            raise make_all_rows_error()
        return reduce(combine, map_shards(partial(reduce_shard, axis=axis), self))

    sum = partialmethod(_reduce_shards, np.sum, np.add)
    min = partialmethod(_reduce_shards, np.min, np.minimum)
    max = partialmethod(_reduce_shards, np.max, np.maximum)
    any = partialmethod(_reduce_shards, np.any, np.logical_or)
    all = partialmethod(_reduce_shards, np.all, np.logical_and)


def _map_elements(function: Callable[..., Any], *values: Any) -> Any:
    shapes = [getattr(value, "shape", ()) for value in values]
    if any(isinstance(v, np.ndarray) and v.shape[-1:] not in ((), (1,)) for v in values):
        raise make_all_rows_error()
    return map_rows(function, *values, leading=np.broadcast_shapes(*shapes)[:-1])


def _concatenate_shards(arrays: Iterable[Any]) -> Any:
    shards, row_count = [], 0
    for array in arrays:
        shards.append(array)
        row_count += array.shape[-1]
        if row_count > MAX_GATHERED_ROWS:
            raise make_all_rows_error()
    return np.concatenate(shards, axis=-1)


def _compute_average(array: PartitionedArray, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return array.sum(axis) / array.shape[-1]
    return (array * weights).sum(axis) / weights.sum()


def _broadcast_to(array: PartitionedArray, shape: Any) -> PartitionedArray:
    if np.broadcast_shapes(shape) != array.shape:
        raise make_all_rows_error()
    return array


def _find_unique(array: PartitionedArray) -> Any:
    unique_values = np.empty(0)
    for distinct in map_shards(np.unique, array):
        unique_values = np.union1d(unique_values, distinct)
        if len(unique_values) > MAX_GATHERED_ROWS:
            raise make_all_rows_error("Placing knots at quantiles, as bs='cr' and 'cc' do,")
    return unique_values


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.average: _compute_average,
    np.broadcast_to: _broadcast_to,
    np.count_nonzero: lambda array: sum_over_rows(np.count_nonzero, array),
    np.stack: lambda arrays: map_rows(np.stack, arrays, leading=(len(arrays),)),
    np.unique: _find_unique,
}
