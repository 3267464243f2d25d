"""The workload registry, timers for Python and R, and two kinds of result.

A workload is a generator of results, named `benchmark_NAME` and decorated by `register_workload`
or `register_survey`, in any module of `benchmarks.workloads`. The timers read CPU time, which on
one thread is the elapsed time of an idle machine.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

COLUMNS = "{:<42}{:>11}  {:<11}{:>10}{:>9}{:>11}{:>12}"
HEADER = COLUMNS.format("workload", "wilks", "peer", "its time", "ratio", "target", "gap/error")


@dataclass(frozen=True)
class Timing:
    """The minimum time of a call, and its return value."""

    seconds: float
    value: Any


@dataclass(frozen=True)
class Comparison:
    """wilks against a peer: a speedup of `target`, and a `gap` of at most `tolerance`."""

    label: str
    wilks_timing: Timing
    peer: str
    peer_timing: Timing
    target: float
    gap: float
    tolerance: float

    @property
    def ratio(self) -> float:
        return self.peer_timing.seconds / self.wilks_timing.seconds

    @property
    def passed(self) -> bool:
        return self.ratio >= self.target and self.gap <= self.tolerance

    def __str__(self) -> str:
        return COLUMNS.format(
            self.label,
            f"{self.wilks_timing.seconds:.3g} s",
            self.peer,
            f"{self.peer_timing.seconds:.3g} s",
            f"{self.ratio:.1f}x",
            f">= {self.target:g}x",
            f"{self.gap:.1e}",
        )


@dataclass(frozen=True)
class Budget:
    """A measurement of wilks alone that must not exceed `limit`."""

    label: str
    value: float
    limit: float
    unit: str

    @property
    def passed(self) -> bool:
        return self.value <= self.limit

    def __str__(self) -> str:
        value, limit = f"{self.value:.3g} {self.unit}", f"<= {self.limit:g} {self.unit}"
        return COLUMNS.format(self.label, value, "", "", "", limit, "")


Workload = Callable[[], Iterator[Comparison | Budget]]
WORKLOADS: dict[str, Workload] = {}
SURVEY: list[str] = []


def register_workload(function: Workload) -> Workload:
    """Register `benchmark_NAME` on the command line as NAME."""
    WORKLOADS[function.__name__.removeprefix("benchmark_")] = function
    return function


def register_survey(function: Workload) -> Workload:
    """Register a workload of untuned inputs, whose only target is that no peer be faster."""
    SURVEY.append(function.__name__.removeprefix("benchmark_"))
    return register_workload(function)


def compute_wald_estimates(fit: Any) -> tuple[pd.Series, pd.Series]:
    """Return a fit's maximizer and its HC0 or CR0 standard errors, as the peers report them."""
    params, is_clustered = fit.uncorrected_params, fit.solution[0].sampling_design.cluster_count
    variances = np.diag(fit.cov_params("CR0" if is_clustered else "HC0"))
    return params, pd.Series(np.sqrt(variances), params.index)


def compute_max_gap(wilks_timing: ArrayLike, peer_timing: ArrayLike, errors: ArrayLike) -> float:
    """The largest difference between two sets of estimates, in standard errors."""
    return float(
        np.max(np.abs(np.asarray(wilks_timing) - np.asarray(peer_timing)) / np.asarray(errors))
    )


def time_python(
    function: Callable[[], Any], *, repeats: int = 3, clock: Callable[[], float] = time.process_time
) -> Timing:
    """The best of `repeats` calls, after one that warms up."""
    value = function()
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return Timing(min(times), value)


def time_r(code: str, data: pd.DataFrame, *, setup: str = "", repeats: int = 3) -> Timing:
    """The same for R code, timed inside R. It sees the numeric table as `data`.

    `setup` runs once and is not timed. The code's last value comes back through JSON.
    """
    with tempfile.TemporaryDirectory() as directory:
        data.to_numpy(float).T.tofile(Path(directory, "data.bin"))
        Path(directory, "names.json").write_text(json.dumps(list(data.columns)))
        Path(directory, "work.R").write_text(f"{setup}\nwork <- function() {{\n{code}\n}}\n")
        driver = Path(__file__).with_name("time_peer.R")
        command = [os.environ.get("RSCRIPT", "Rscript"), str(driver), str(len(data)), str(repeats)]
        subprocess.run(command, cwd=directory, check=True)
        return Timing(**json.loads(Path(directory, "timing.json").read_text()))
