"""Two-stage least squares with three fixed effects, to the default table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Comparison, compute_max_gap, register_workload, time_python, time_r

FORMULA = "y ~ x | worker + firm + year | price ~ z"


def simulate_market(worker_count: int = 100_000, firm_count: int = 5000) -> pd.DataFrame:
    rng = np.random.default_rng(6)
    worker, year = np.indices((worker_count, 10)).reshape(2, -1)
    firm = rng.integers(firm_count, size=len(worker))
    effect = rng.normal(size=worker_count)[worker] + rng.normal(size=firm_count)[firm] + year / 10
    x, z, shock, noise = rng.normal(size=(4, len(worker))) + effect / 2
    price = 0.3 * z + 0.5 * x + shock
    columns = {"y": x - price + shock + noise, "x": x, "z": z, "price": price}
    return pd.DataFrame(columns | {"worker": worker, "firm": firm, "year": year})


@register_workload
def benchmark_two_stage() -> Iterator[Comparison]:
    data = simulate_market()
    ours = time_python(lambda: wilks.fit(FORMULA, data, cluster="worker").table())
    code = f"""
        model <- feols({FORMULA}, data, cluster = ~worker, nthreads = 1)
        list(unname(coef(model)), unname(se(model)))"""
    peer = time_r(code, data, setup="library(fixest)", repeats=2)
    gap = compute_max_gap(ours.value["uncorrected"].loc[["price", "x"]], *peer.value)
    label = "2SLS, three effects, n=1,000,000"
    yield Comparison(label, ours, "fixest", peer, target=2, gap=gap, tolerance=0.01)
