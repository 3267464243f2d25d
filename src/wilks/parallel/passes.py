"""Passes over the rows: cutting them into blocks, and summing what the blocks return."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from wilks.arrays import Indices
from wilks.parallel.threads import map_reduce

# glibc returns freed memory to the system, and faults it in again for the next block, until it has
# seen a larger allocation freed. This one is never touched, and saves a quarter of a medium fit.
np.empty(30_000_000, np.uint8)


def add_results(left: Any, right: Any) -> Any:
    """Add two results. Tuples add by field, lists join, and None stays None."""
    if isinstance(left, tuple):
        fields = [add_results(a, b) for a, b in zip(left, right, strict=True)]
        return type(left)(*fields) if hasattr(left, "_fields") else tuple(fields)
    return None if left is None else left + right


def sum_over_blocks[Part, Total](
    statistic: Callable[[Part], Total], parts: Iterable[Part]
) -> Total:
    """The sum of a statistic over blocks, added in their order for any number of threads."""
    return map_reduce(add_results, statistic, parts)


def sum_large_blocks[Total](statistic: Callable[[slice], Total], rows: int) -> Total:
    """A pass so light, such as a copy, that only long blocks are worth a call."""
    if rows <= 2**20:
        return statistic(slice(None))
    return sum_over_blocks(statistic, split_rows(rows, 2**17))


def split_rows(rows: int, length: int, cluster: Indices | None = None) -> list[slice]:
    """Blocks of about ``length`` rows. With sorted cluster codes, they hold whole clusters."""
    edges = list(range(0, rows, length))
    if cluster is not None:
        edges = sorted(set(np.searchsorted(cluster, cluster[edges]).tolist()))
    return [slice(start, stop) for start, stop in zip(edges, [*edges[1:], rows], strict=False)]
