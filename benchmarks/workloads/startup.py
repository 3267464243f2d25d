"""Startup latency, in elapsed time."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Budget, register_workload, time_python

AIR_QUALITY = Path(__file__).parents[2] / "tests" / "reference" / "data" / "airquality.csv"


@register_workload
def benchmark_import_time() -> Iterator[Budget]:
    run = partial(subprocess.run, [sys.executable, "-c", "import wilks"], check=True)
    seconds = time_python(run, repeats=5, clock=time.perf_counter).seconds
    yield Budget("start Python and import wilks", seconds, limit=0.3, unit="s")


@register_workload
def benchmark_command_line() -> Iterator[Budget]:
    program = Path(sysconfig.get_path("scripts"), "wilks")
    command = [program, "fit", AIR_QUALITY, "log(Ozone) ~ Solar.R + Wind + s(Temp)"]
    with tempfile.TemporaryDirectory() as empty_cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty_cache}
        run = partial(
            subprocess.run, command, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        start = time.perf_counter()
        run()
        yield Budget("wilks fit, first run", time.perf_counter() - start, limit=15, unit="s")
        seconds = time_python(run, clock=time.perf_counter).seconds
        yield Budget("wilks fit, once compiled", seconds, limit=1.5, unit="s")
