"""Cox regression to the default table, against survival and mgcv."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Comparison, compute_max_gap, register_workload, time_python, time_r


def draw_follow_up(rng: np.random.Generator, eta: np.ndarray) -> dict[str, np.ndarray]:
    times, limits = rng.exponential(np.exp(-eta)), rng.exponential(2, len(eta))
    return {"time": np.minimum(times, limits), "event": (times <= limits) * 1}


@register_workload
def benchmark_cox() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10, 1_000_000))
    columns = {f"x{j}": column for j, column in enumerate(x)}
    data = pd.DataFrame(columns | draw_follow_up(rng, np.linspace(-0.3, 0.3, 10) @ x))
    formula = f"Surv(time, event) ~ {' + '.join(columns)}"
    ours = time_python(lambda: wilks.fit(formula, data).table())
    code = f"fit <- coxph({formula}, data); vcov(fit); unname(coef(fit))"
    peer = time_r(code, data, setup="library(survival)", repeats=0)
    gap = compute_max_gap(ours.value["uncorrected"], peer.value, ours.value["std_error"])
    yield Comparison("Cox, p=10, n=1,000,000", ours, "survival", peer, 8, gap, tolerance=1e-3)


@register_workload
def benchmark_cox_smooths() -> Iterator[Comparison]:
    rng = np.random.default_rng(1)
    x, (u, v) = rng.normal(size=20_000), rng.uniform(size=(2, 20_000))
    eta = x / 2 + np.sin(6 * u) + 4 * (v - 0.5) ** 2
    data = pd.DataFrame({"x": x, "u": u, "v": v} | draw_follow_up(rng, eta))
    ours = time_python(lambda: wilks.fit("Surv(time, event) ~ x + s(u) + s(v)", data).table())
    code = "unname(coef(gam(time ~ x + s(u) + s(v), cox.ph, data, weights = event))[1])"
    peer = time_r(code, data, setup="library(mgcv)", repeats=1)
    # The bases differ, so the estimates agree only statistically.
    gap = compute_max_gap(ours.value["uncorrected"], peer.value, ours.value["std_error"])
    yield Comparison("Cox, two smooths, n=20,000", ours, "mgcv", peer, 10, gap, tolerance=0.2)
