"""The estimators that need one sort, against the sort alone."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Budget, register_workload, time_python


@register_workload
def benchmark_one_sort() -> Iterator[Budget]:
    rng = np.random.default_rng(6)
    z, x, noise = rng.normal(size=(3, 1_000_000))
    data = pd.DataFrame({"z": z, "x": x, "y": x + (z > 0.3) + noise})
    estimators = {
        "change in a mean": lambda: wilks.changepoint("y ~ 1", data, along="z").params,
        "change in a line": lambda: wilks.changepoint("y ~ x", data, along="z").params,
        "fullest window": lambda: wilks.modal_interval(z, halfwidth=1).params,
        "shortest half": lambda: wilks.modal_interval(z).params,
    }
    for label, estimate in estimators.items():
        sort = time_python(lambda: np.argsort(z), repeats=7).seconds
        ratio = time_python(estimate, repeats=7).seconds / sort
        yield Budget(f"{label}, n=1,000,000", ratio, limit=4, unit="sorts")
