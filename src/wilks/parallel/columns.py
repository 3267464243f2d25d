"""Light passes over a few columns, which read nothing else of a partition."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wilks.arrays import Array
from wilks.parallel.partitions import sum_over_rows
from wilks.parallel.passes import split_rows, sum_large_blocks, sum_over_blocks

BLOCK_LENGTH = 2**16
"""The rows in a block of a light pass."""


def sum_column_blocks[Total](statistic: Callable[..., Total], *columns: Any) -> Total:
    """The sum of a statistic of some columns' blocks. Any column but the first may be None."""

    def process_partition(*shards: Any) -> Total:
        def process_block(rows: slice) -> Total:
            return statistic(*(None if shard is None else shard[..., rows] for shard in shards))

        if (size := shards[0].shape[-1]) <= BLOCK_LENGTH:
            return statistic(*shards)
        return sum_over_blocks(process_block, split_rows(size, BLOCK_LENGTH))

    return sum_over_rows(process_partition, *columns)


def compute_range(column: Array) -> tuple[float, float]:
    """The minimum and maximum."""
    block_extremes = sum_column_blocks(lambda block: [block.min(), block.max()], column)
    return float(min(block_extremes)), float(max(block_extremes))


def copy_column(column: Array) -> Array:
    """A column in memory of its own. Touching that memory is most of the cost."""
    out = np.empty(len(column))
    sum_large_blocks(lambda rows: np.copyto(out[rows], column[rows]), len(column))
    return out
