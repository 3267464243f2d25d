"""A single index against R's projection pursuit, which gives no standard errors."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import (
    Comparison,
    compute_max_gap,
    compute_wald_estimates,
    register_workload,
    time_python,
    time_r,
)


@register_workload
def benchmark_single_index() -> Iterator[Comparison]:
    rng = np.random.default_rng(4)
    x = rng.uniform(-1, 1, size=(100_000, 5))
    data = pd.DataFrame(x, columns=["x1", "x2", "x3", "x4", "x5"])
    data["y"] = rng.normal(np.sin(2 * x @ [1, 0.5, -0.5, 0.25, 0]), 0.5)

    def fit_wilks() -> tuple[pd.Series, pd.Series]:
        fit = wilks.fit("y ~ index(x1, x2, x3, x4, x5)", data)
        params, errors = compute_wald_estimates(fit)
        return params.drop("Intercept"), errors.drop("Intercept")

    ours = time_python(fit_wilks)
    ppr = time_r("unname(ppr(y ~ x1 + x2 + x3 + x4 + x5, data = data, nterms = 1)$alpha)", data)
    # ppr has another smoother and a loose stopping rule, so the estimates agree only statistically.
    gap = compute_max_gap(ours.value[0], np.sign(ppr.value[0]) * np.array(ppr.value), ours.value[1])
    yield Comparison(
        "single index, p=5, n=100,000", ours, "R ppr", ppr, target=3, gap=gap, tolerance=2
    )
