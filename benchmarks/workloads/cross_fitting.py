"""The partially linear model with the lasso, against DoubleML.

The variable DOUBLEML_PYTHON names an interpreter that has DoubleML, if this lacks it.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Comparison, Timing, compute_max_gap, register_workload, time_python

PEER_SCRIPT = """
import json, sys, time
import doubleml, numpy as np
from sklearn.linear_model import LassoCV
y, d, *x = np.load(sys.argv[1]).T
x, times = np.column_stack(x), []
for _ in range(2):
    start = time.process_time()
    model = doubleml.DoubleMLPLR(doubleml.DoubleMLData.from_arrays(x, y, d), LassoCV(), LassoCV())
    model.fit().confint()
    times.append(time.process_time() - start)
print(json.dumps([min(times), [model.coef.item(), model.se.item()]]))
"""


def simulate_controls(row_count: int = 20_000, column_count: int = 200) -> pd.DataFrame:
    rng = np.random.default_rng(7)
    x = rng.normal(size=(row_count, column_count))
    x[:, 1:] += 0.5 * x[:, :-1]
    curve = x @ (1 / np.arange(1, column_count + 1))
    d = curve / 2 + rng.normal(size=row_count)
    y = d + curve + rng.normal(size=row_count)
    return pd.DataFrame(np.c_[y, d, x], columns=["y", "d", *(f"x{j}" for j in range(column_count))])


def time_doubleml(data: pd.DataFrame) -> Timing:
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory) / "data.npy", data.to_numpy())
        command = [os.environ.get("DOUBLEML_PYTHON", sys.executable), "-c", PEER_SCRIPT, str(path)]
        return Timing(*json.loads(subprocess.check_output(command)))


@register_workload
def benchmark_cross_fitting() -> Iterator[Comparison]:
    data = simulate_controls()
    ours = time_python(lambda: wilks.fit("y ~ d + ml(.)", data, learner="lasso").table())
    peer = time_doubleml(data)
    gap = compute_max_gap(ours.value["estimate"], *peer.value)
    # The folds differ, which alone moves an estimate by a fraction of its standard error.
    label = "Cross-fitted lasso, n=20,000, p=200"
    yield Comparison(label, ours, "DoubleML", peer, target=5, gap=gap, tolerance=0.5)
