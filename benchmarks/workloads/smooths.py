"""Five linear terms and four smooths, with REML: speed, growth and memory."""

import multiprocessing
import re
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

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

FAMILIES = ("gaussian", "binomial")
LINEAR = ["x1", "x2", "x3", "x4", "x5"]
SMOOTH = ["u1", "u2", "u3", "u4"]
FORMULA = "y ~ " + " + ".join(LINEAR + [f"s({name}, k=20, bs='ps')" for name in SMOOTH])


def simulate_data(rows: int, family: str, seed: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    u = rng.uniform(size=(4, rows))
    # The linear terms depend on the smooths' variables, as they do where smooths are controls.
    x = rng.normal(size=(5, rows)) + 0.5 * np.sin(3 * u[[0, 1, 2, 3, 0]])
    curves = np.sin(2 * np.pi * u[0]) + 4 * (u[1] - 0.5) ** 2 + np.exp(u[2]) + np.cos(9 * u[3]) / 2
    predictor = np.array([0.5, -0.5, 0.25, -0.25, 0]) @ x + curves - 2
    y = rng.normal(predictor) if family == "gaussian" else rng.binomial(1, expit(predictor))
    return pd.DataFrame(np.vstack([y, x, u]).T, columns=["y", *LINEAR, *SMOOTH])


def compute_table(data: pd.DataFrame | str, family: str) -> pd.DataFrame:
    return wilks.fit(FORMULA, data, family=family).table().loc[LINEAR]


def compare_with_bam(rows: int, repeats: int) -> Iterator[Comparison]:
    for family in FAMILIES:
        data = simulate_data(rows, family)
        ours = time_python(partial(compute_table, data, family))
        code = f"""
            model <- bam({FORMULA}, data = data, family = {family}, discrete = TRUE, nthreads = 1)
            list(estimate = unname(coef(model)[2:6]), error = unname(sqrt(diag(vcov(model)))[2:6]))
        """
        bam = time_r(code, data, setup="library(mgcv)", repeats=repeats)
        gap = compute_max_gap(ours.value["uncorrected"], bam.value["estimate"], bam.value["error"])
        # bam bins every variable of a smooth, so that it fits a slightly different model.
        label = f"4 smooths, {family}, n={rows:,}"
        yield Comparison(label, ours, "bam", bam, target=10, gap=gap, tolerance=0.1)


@register_workload
def benchmark_smooths_medium() -> Iterator[Comparison]:
    yield from compare_with_bam(100_000, repeats=3)


@register_workload
def benchmark_smooths_large() -> Iterator[Comparison]:
    yield from compare_with_bam(1_000_000, repeats=2)


def fit_wilks(data: pd.DataFrame, family: str) -> tuple[pd.Series, pd.Series]:
    fit = wilks.fit(FORMULA, data, family=family)
    return compute_wald_estimates(fit)


def fit_mgcv_rust(data: pd.DataFrame, family: str) -> tuple[np.ndarray, np.ndarray]:
    from mgcv_rust import Gam

    model = Gam(
        predictors=LINEAR + SMOOTH,
        family=family,
        k_default=20,
        method="fREML",  # its fastest way to the same fit
        predictor_basis_map=dict.fromkeys(LINEAR, "parametric"),
    ).fit(data[LINEAR + SMOOTH], data["y"])
    return model.get_coefficients()[1:6], np.sqrt(np.diag(model.get_vcov()))[1:6]


@register_workload
def benchmark_smooths_small() -> Iterator[Comparison]:
    for family in FAMILIES:
        data = simulate_data(1000, family)
        ours = time_python(partial(fit_wilks, data, family), repeats=200)
        rust = time_python(partial(fit_mgcv_rust, data, family), repeats=200)
        gap = compute_max_gap(ours.value[0][LINEAR], *rust.value)
        # mgcv-rust has cubic regression splines in place of P-splines.
        label = f"4 smooths, {family}, n=1,000"
        yield Comparison(label, ours, "mgcv-rust", rust, target=2, gap=gap, tolerance=0.1)


@register_workload
def benchmark_growth() -> Iterator[Budget]:
    for family in FAMILIES:
        small_seconds, large_seconds = (
            time_python(partial(compute_table, simulate_data(rows, family), family)).seconds
            for rows in (100_000, 1_000_000)
        )
        yield Budget(
            f"time for 10 times the rows, {family}",
            large_seconds / small_seconds,
            limit=12,
            unit="x",
        )


def read_megabytes(field: str) -> float:
    """A memory figure of this process from Linux. getrusage would inherit the parent's peak."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / 1e6


def measure_added_memory(path: Path, family: str) -> float:
    """Peak memory over that of the data and the loaded libraries."""
    compute_table(simulate_data(20_000, family), family)
    # Read from a file, because the temporaries of a simulation would set the peak.
    data = pd.DataFrame(np.load(path), columns=["y", *LINEAR, *SMOOTH], copy=False)
    before = read_megabytes("VmRSS")
    compute_table(data, family)
    return read_megabytes("VmHWM") - before


@register_workload
def benchmark_memory() -> Iterator[Budget]:
    for family in FAMILIES:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "data.npy")
            np.save(path, np.asfortranarray(simulate_data(1_000_000, family)))
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                added = fresh_process.apply(measure_added_memory, (path, family))
        yield Budget(f"added memory, {family}, n=1,000,000", added, limit=150, unit="MB")
