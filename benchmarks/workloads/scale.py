"""The additive logistic model from Parquet: its memory, and its time per row against memory's."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import Budget, register_workload, time_python
from benchmarks.workloads.smooths import compute_table, simulate_data

FILE_ROWS = 5_000_000


def _measure_streamed_fit(directory: str) -> tuple[list[float], float]:
    """CPU seconds of two fits, and the peak resident memory in GB, which Linux reports.

    In a virtual machine the first also pays for memory that the host has yet to hand over.
    """
    compute_table(simulate_data(100_000, "binomial"), "binomial")
    seconds = []
    for _ in range(2):
        start = time.process_time()
        compute_table(directory, "binomial")
        seconds.append(time.process_time() - start)
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return seconds, int(peak) * 1024 / 1e9


def measure_parquet_fit(files: int) -> Iterator[Budget]:
    data = simulate_data(FILE_ROWS, "binomial")
    in_memory = time_python(partial(compute_table, data, "binomial"), repeats=1).seconds
    with tempfile.TemporaryDirectory() as directory:
        for number in range(files):
            rows = simulate_data(FILE_ROWS, "binomial", seed=2 + number) if number else data
            rows.to_parquet(f"{directory}/{number}.parquet", use_dictionary=False)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, peak = pool.submit(_measure_streamed_fit, directory).result()
    label = f"Parquet, n={files * FILE_ROWS:,}"
    yield Budget(f"{label}, memory", peak, 1, "GB")
    for ordinal, elapsed in zip(("first", "second"), seconds, strict=True):
        yield Budget(f"{label}, {ordinal} fit, a row", elapsed / files / in_memory, 2, "x")


@register_workload
def benchmark_streamed() -> Iterator[Budget]:
    yield from measure_parquet_fit(1)


@register_workload
def benchmark_streamed_large() -> Iterator[Budget]:
    """Needs 8 GB of temporary files."""
    yield from measure_parquet_fit(10)
