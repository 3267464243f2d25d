"""Kernel profiles: a partially linear fit against np, and a partially nonlinear one at scale."""

from collections.abc import Iterator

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

# np's Epanechnikov kernel has unit variance, so its half-width is √5 bandwidths.
NPPLREG = """
bandwidths <- npplregbw(xdat = data[c("x1", "x2", "x3")], ydat = data$y, zdat = data["u"],
  bws = matrix(0.05 / sqrt(5), 4, 1), bandwidth.compute = FALSE,
  regtype = "ll", ckertype = "epanechnikov")
fit <- npplreg(bandwidths, txdat = data[c("x1", "x2", "x3")], tydat = data$y, tzdat = data["u"])
list(unname(coef(fit)), unname(coef(fit, errors = TRUE)))
"""


@register_workload
def benchmark_kernel_linear() -> Iterator[Comparison]:
    rng = np.random.default_rng(5)
    u = rng.uniform(size=20_000)
    x = rng.normal(size=(3, len(u))) + np.cos(3 * u)
    y = rng.normal([1, -0.5, 0.25] @ x + np.sin(2 * np.pi * u))
    data = pd.DataFrame({"y": y, "x1": x[0], "x2": x[1], "x3": x[2], "u": u})

    def fit_wilks() -> tuple[pd.Series, pd.Series]:
        fit = wilks.fit("y ~ x1 + x2 + x3 + kernel(u, h=0.05)", data)
        return compute_wald_estimates(fit)

    ours = time_python(fit_wilks, repeats=200)
    setup = "suppressMessages(library(np)); options(np.messages = FALSE, np.tree = TRUE)"
    peer = time_r(NPPLREG, data, setup=setup, repeats=1)
    gap = compute_max_gap(ours.value[0], *peer.value)
    yield Comparison("3 terms and kernel, n=20,000", ours, "np", peer, 300, gap, tolerance=0.01)


@register_workload
def benchmark_kernel_nonlinear() -> Iterator[Budget]:
    rng = np.random.default_rng(6)
    u, x = rng.uniform(size=1_000_000), 4 * rng.uniform(size=1_000_000) ** 2
    data = pd.DataFrame({"x": x, "u": u})
    data["y"] = rng.normal(np.sin(2 * np.pi * u) - 3 * x / (x + 1), 0.5)

    def compute_std_errors() -> pd.Series:
        formula = "y ~ nl(-b1*x/(x + b2)) + kernel(u)"
        return compute_wald_estimates(wilks.fit(formula, data, start={"b1": 2, "b2": 0.7}))[1]

    sorts = (
        time_python(compute_std_errors).seconds
        / time_python(lambda: np.argsort(u), repeats=5).seconds
    )
    yield Budget("nl() and automatic kernel, n=1,000,000", sorts, limit=30, unit="sorts")
