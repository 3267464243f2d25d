"""A saturation curve, against R's nls with the same start."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import (
    Budget,
    Comparison,
    compute_max_gap,
    compute_wald_estimates,
    register_workload,
    time_python,
    time_r,
)

CURVE = "V*x/(x + K)"
NLS = f"coef(summary(nls(y ~ {CURVE}, data, list(V = 1, K = 3))))[, 1]"


def fit_curve(data: pd.DataFrame) -> wilks.Fit:
    return wilks.fit(f"y ~ nl({CURVE})", data, start={"V": 1, "K": 3})


def compute_estimates(data: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    fit = fit_curve(data)
    return compute_wald_estimates(fit)


def compute_table(data: pd.DataFrame) -> pd.DataFrame:
    return fit_curve(data).table()


@register_workload
def benchmark_nonlinear() -> Iterator[Comparison | Budget]:
    rng = np.random.default_rng(4)
    for rows, seconds in [(200, 0.05), (20_000, 0.1), (1_000_000, 0.5)]:
        x = rng.uniform(0, 4, rows)
        data = pd.DataFrame({"x": x, "y": rng.normal(2 * x / (x + 1), 0.3)})
        timing = time_python(partial(compute_table, data))
        yield Budget(f"nl(), fit and table, n={rows:,}", timing.seconds, limit=seconds, unit="s")
    ours, nls = time_python(partial(compute_estimates, data)), time_r(NLS, data, repeats=1)
    gap = compute_max_gap(ours.value[0], nls.value, ours.value[1])
    yield Comparison(f"nl(), HC0, n={rows:,}", ours, "nls", nls, target=3, gap=gap, tolerance=0.01)
