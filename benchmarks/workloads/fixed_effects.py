"""Worker, firm and year effects, to the default table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Comparison, compute_max_gap, register_workload, time_python, time_r

EFFECTS = "worker + firm + year"


def simulate_panel(worker_count: int, firm_count: int, move_rate: float = 1.0) -> pd.DataFrame:
    """Ten years of workers who move at ``move_rate``: to any firm if that is 1, else nearby."""
    rng, shape = np.random.default_rng(7), (worker_count, 10)
    worker, year = np.indices(shape).reshape(2, -1)
    reach = firm_count if move_rate == 1 else 10
    steps = rng.integers(-reach, reach + 1, shape) * (rng.random(shape) < move_rate)
    firm = (rng.integers(firm_count, size=(worker_count, 1)) + steps.cumsum(1)).ravel() % firm_count
    effect = rng.normal(size=worker_count)[worker] + rng.normal(size=firm_count)[firm] + year / 10
    x, z, noise = rng.normal(size=(3, len(worker))) + [[0.5], [0], [0]] * effect
    mean = 0.5 * x - 0.2 * z + effect / 2
    columns = {"y": mean + noise, "count": rng.poisson(np.exp(mean / 2)), "x": x, "z": z}
    return pd.DataFrame(columns | {"worker": worker, "firm": firm, "year": year})


def compare_with_fixest(label: str, formula: str, data: pd.DataFrame, target: float) -> Comparison:
    family, function = ("poisson", "fepois") if formula.startswith("count") else (None, "feols")
    ours = time_python(lambda: wilks.fit(formula, data, family=family, cluster="worker").table())
    code = f"""
        model <- {function}({formula}, data, cluster = ~worker, nthreads = 1, notes = FALSE)
        list(unname(coef(model)), unname(se(model)))"""
    # With few movers one call of the peer takes most of a minute.
    peer = time_r(code, data, setup="library(fixest)", repeats=0 if target > 2 else 2)
    gap = compute_max_gap(ours.value["uncorrected"], *peer.value)
    return Comparison(label, ours, "fixest", peer, target=target, gap=gap, tolerance=0.01)


@register_workload
def benchmark_fixed_effects() -> Iterator[Comparison]:
    data, linear = simulate_panel(100_000, 5000), f"y ~ x + z | {EFFECTS}"
    yield compare_with_fixest("Three effects, n=1,000,000", linear, data, 2)
    yield compare_with_fixest("The same, Poisson", f"count ~ x + z | {EFFECTS}", data, 2)
    data = simulate_panel(100_000, 10_000, move_rate=0.02)
    yield compare_with_fixest("The same, linear, with few movers", linear, data, 10)
    data = simulate_panel(3000, 2000).sample(20_000, random_state=0)
    yield compare_with_fixest("Two effects, n=20,000", "y ~ x + z | worker + firm", data, 1)
