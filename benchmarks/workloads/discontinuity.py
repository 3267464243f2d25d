"""A regression discontinuity with an automatic bandwidth, to the default table.

rdrobust runs in the interpreter that $PEER_PYTHON names, and by default in this one.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import wilks
from benchmarks.harness import Comparison, Timing, compute_max_gap, register_workload, time_python

PEER_SCRIPT = """
import json, sys, time
import numpy as np
from rdrobust import rdrobust

y, x = np.load(sys.argv[1])
rdrobust(y[:1000], x[:1000])
start = time.process_time()
result = rdrobust(y, x)
value = [result.coef.iloc[0, 0], result.se.iloc[0, 0], result.bws.iloc[0, 0]]
print(json.dumps({"seconds": time.process_time() - start, "value": value}))
"""


@register_workload
def benchmark_discontinuity() -> Iterator[Comparison]:
    rng = np.random.default_rng(7)
    x = rng.uniform(-1, 1, 1_000_000)
    data = {"y": np.sin(3 * x) + x * np.abs(x) + (x >= 0) + rng.normal(size=len(x)), "x": x}
    ours = time_python(lambda: wilks.discontinuity("y ~ 1", data, running="x", cutoff=0).table())
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "data.npy"), [*data.values()])
        command = [
            os.environ.get("PEER_PYTHON", sys.executable),
            "-E",
            "-c",
            PEER_SCRIPT,
            str(path),
        ]
        peer = Timing(**json.loads(subprocess.check_output(command).splitlines()[-1]))
    estimate, std_error, bandwidth = peer.value
    fit = wilks.discontinuity("y ~ 1", data, running="x", cutoff=0, bandwidth=bandwidth)
    gap = compute_max_gap(fit.uncorrected_params, estimate, std_error)
    label = "Discontinuity, n=1,000,000"
    yield Comparison(label, ours, "rdrobust", peer, target=5, gap=gap, tolerance=1e-6)
