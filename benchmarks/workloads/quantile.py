"""Exact median regression."""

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
)


@register_workload
def benchmark_median() -> Iterator[Comparison]:
    from pyqreg import QuantReg

    rng, rows = np.random.default_rng(4), 1_000_000
    x = rng.normal(size=(9, rows))
    covariates = pd.DataFrame(x.T, columns=[f"x{column}" for column in range(9)])
    data = covariates.assign(y=1 + x.sum(axis=0) + rng.standard_t(3, rows))

    def fit_wilks() -> tuple[pd.Series, pd.Series]:
        fit = wilks.fit("y ~ " + " + ".join(covariates), data, family="quantile")
        return compute_wald_estimates(fit)

    def fit_pyqreg() -> tuple[np.ndarray, np.ndarray]:
        columns = np.vstack([np.ones(rows), covariates.to_numpy().T]).T
        fit = QuantReg(data["y"].to_numpy(), columns).fit(0.5)
        return fit.params, fit.bse

    ours, peer = time_python(fit_wilks), time_python(fit_pyqreg, repeats=2)
    gap = compute_max_gap(ours.value[0], *peer.value)
    yield Comparison(
        "median, p=10, n=1,000,000", ours, "pyqreg2", peer, target=3, gap=gap, tolerance=0.01
    )
