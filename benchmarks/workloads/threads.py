"""Two threads against one."""

import time
from collections.abc import Iterator
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks.harness import Comparison, Timing, compute_max_gap, register_workload, time_python
from benchmarks.workloads.smooths import FAMILIES, compute_table, simulate_data


@register_workload
def benchmark_threads() -> Iterator[Comparison]:
    for family in FAMILIES:
        work = partial(compute_table, simulate_data(10_000_000, family), family)
        timings: dict[int, list[Timing]] = {1: [], 2: []}
        # Interleaved, since elapsed time depends on the machine's other load.
        for limit in (2, 1) * 3:
            with threadpool_limits(limit):
                timings[limit].append(time_python(work, repeats=1, clock=time.perf_counter))
        one, two = (min(item, key=lambda timing: timing.seconds) for item in timings.values())
        gap = compute_max_gap(two.value["estimate"], one.value["estimate"], one.value["std_error"])
        yield Comparison(
            f"two threads, {family}, n=10,000,000", two, "one thread", one, 1.6, gap, 0
        )
