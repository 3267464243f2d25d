"""Mixed models to the default table: random slopes, crossed intercepts and a logit."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks
from benchmarks.harness import Comparison, compute_max_gap, register_workload, time_python, time_r

SLOPES = "y ~ x + (1 + x | g)"


def draw_slopes(row_count: int, family: str) -> pd.DataFrame:
    rng, g = np.random.default_rng(1), np.arange(row_count) // 40
    x, (intercepts, slopes) = rng.normal(size=row_count), rng.normal(size=(2, g[-1] + 1))
    eta = x / 2 + intercepts[g] + slopes[g] * x / 2
    y = rng.normal(eta) if family == "gaussian" else rng.binomial(1, expit(eta))
    return pd.DataFrame({"y": y, "x": x, "g": g})


def compute_table(formula: str, data: pd.DataFrame, family: str) -> pd.DataFrame:
    return wilks.fit(formula, data, family=family).table()


def compare_lmer(name: str, formula: str, data: pd.DataFrame, target: float) -> Comparison:
    ours = time_python(partial(compute_table, formula, data, "gaussian"))
    code = f"""
        table <- coef(summary(lmer({formula}, data)))
        list(estimate = unname(table[, 1]), error = unname(table[, 2]))
    """
    peer = time_r(code, data, setup="library(lme4)", repeats=0)
    gap = compute_max_gap(ours.value["estimate"], peer.value["estimate"], peer.value["error"])
    return Comparison(name, ours, "lme4", peer, target=target, gap=gap, tolerance=1e-3)


@register_workload
def benchmark_mixed_linear() -> Iterator[Comparison]:
    yield compare_lmer("random slopes, n=2e5", SLOPES, draw_slopes(200_000, "gaussian"), 20)
    columns = "lapply(lme4::InstEval[c('y', 'service', 's', 'd')], as.numeric)"
    ratings = pd.DataFrame(time_r(columns, pd.DataFrame({"x": [0.0]}), repeats=0).value)
    yield compare_lmer("InstEval", "y ~ service + (1 | s) + (1 | d)", ratings, 4)


@register_workload
def benchmark_mixed_logit() -> Iterator[Comparison]:
    """The peer's Laplace approximation differs from quadrature, so the tolerance is wide."""
    data = draw_slopes(50_000, "binomial")
    ours = time_python(partial(compute_table, SLOPES, data, "binomial"))
    code = f"""
        table <- coef(summary(glmmTMB({SLOPES}, data, binomial)))$cond
        list(estimate = unname(table[, 1]), error = unname(table[, 2]))
    """
    peer = time_r(code, data, setup="library(glmmTMB)", repeats=0)
    gap = compute_max_gap(ours.value["estimate"], peer.value["estimate"], peer.value["error"])
    yield Comparison(
        "logit slopes, n=5e4", ours, "glmmTMB", peer, target=10, gap=gap, tolerance=0.2
    )
