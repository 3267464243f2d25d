"""Survey designs and two-way clusters, to the default table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Comparison, compute_max_gap, register_workload, time_python, time_r
from benchmarks.workloads.linear import simulate_logistic


def simulate_survey(rows: int = 100_000) -> pd.DataFrame:
    rng = np.random.default_rng(4)
    return simulate_logistic(rows, 10).assign(
        stratum=rng.integers(100, size=rows),
        unit=rng.integers(4, size=rows),
        weight=rng.lognormal(sigma=0.5, size=rows),
    )


def simulate_panel(firm_count: int = 50_000, year_count: int = 20) -> pd.DataFrame:
    rng = np.random.default_rng(5)
    firm, year = np.indices((firm_count, year_count)).reshape(2, -1)
    effect = rng.normal(size=firm_count)[firm] + rng.normal(size=year_count)[year]
    x, z, error = rng.normal(size=(3, len(firm))) + effect
    return pd.DataFrame({"y": x - z + error, "x": x, "z": z, "firm": firm, "year": year})


@register_workload
def benchmark_survey_logit() -> Iterator[Comparison]:
    data, formula = simulate_survey(), "y ~ " + " + ".join(f"x{j}" for j in range(10))
    options = {"strata": "stratum", "cluster": "unit", "sampling_weights": "weight"}
    ours = time_python(lambda: wilks.fit(formula, data, family="binomial", **options).table())
    code = f"""
        design <- svydesign(~unit, strata = ~stratum, weights = ~weight, nest = TRUE, data = data)
        model <- svyglm({formula}, design, family = quasibinomial())
        list(unname(coef(model)), unname(SE(model)))"""
    peer = time_r(code, data, setup="library(survey)", repeats=1)
    gap = compute_max_gap(ours.value["uncorrected"], *peer.value)
    label = "survey logit, p=10, n=100,000"
    yield Comparison(label, ours, "survey", peer, target=10, gap=gap, tolerance=0.01)


@register_workload
def benchmark_two_way_clusters() -> Iterator[Comparison]:
    data, formula = simulate_panel(), "y ~ x + z | firm + year"
    ours = time_python(lambda: wilks.fit(formula, data, cluster=["firm", "year"]).table())
    code = f"""
        model <- feols({formula}, data, cluster = ~ firm + year, nthreads = 1)
        list(unname(coef(model)), unname(se(model)))"""
    peer = time_r(code, data, setup="library(fixest)", repeats=1)
    gap = compute_max_gap(ours.value["uncorrected"].loc[["x", "z"]], *peer.value)
    label = "two-way effects and clusters, n=1,000,000"
    yield Comparison(label, ours, "fixest", peer, target=1, gap=gap, tolerance=0.01)
