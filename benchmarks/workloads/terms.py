"""Many smooths, tensor products, curves by level and wide random effects."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks
from benchmarks.harness import (
    Budget,
    Comparison,
    compute_max_gap,
    register_workload,
    time_python,
    time_r,
)

FAMILIES = ("gaussian", "binomial")
MODELS = {
    "20 smooths, k=10": " + ".join(f"s(u{j}, k=10, bs='ps')" for j in range(20)),
    "20 smooths, k=26": " + ".join(f"s(u{j}, k=26, bs='ps')" for j in range(20)),
    "2 surfaces, k=10": "te(u0, u1, k=10, bs='ps') + te(u2, u3, k=10, bs='ps')",
    "1 surface, k=22": "te(u0, u1, k=22, bs='ps')",
    "thin plate, k=60": "s(u0, u1, k=60)",
    "25 curves by level": "f + s(u0, by=f, k=20, bs='ps')",
}


def draw_response(rng: np.random.Generator, predictor: np.ndarray, family: str) -> np.ndarray:
    return rng.normal(predictor) if family == "gaussian" else rng.binomial(1, expit(predictor))


def compute_table(formula: str, data: pd.DataFrame, family: str) -> pd.DataFrame:
    return wilks.fit(formula, data, family=family).table("x")


@register_workload
def benchmark_terms_wide() -> Iterator[Comparison]:
    rng, rows = np.random.default_rng(1), 20_000
    u, x = rng.random((20, rows)), rng.normal(size=rows)
    curves = np.sin((2 + np.arange(20)[:, None] % 5) * u).sum(axis=0) / 2 + np.sin(4 * u[0] * u[1])
    data = pd.DataFrame(u.T).add_prefix("u").assign(x=x, f=rng.integers(25, size=rows))
    for family in FAMILIES:
        data["y"] = draw_response(rng, x / 2 + curves - curves.mean(), family)
        for name, terms in MODELS.items():
            formula = f"y ~ x + {terms}"
            ours = time_python(
                partial(compute_table, formula, data.astype({"f": "category"}), family)
            )
            code = f"""
                data$f <- factor(data$f)
                model <- bam({formula}, data = data, family = {family}, discrete = TRUE)
                list(estimate = unname(coef(model)[2]), error = sqrt(vcov(model)[2, 2]))
            """
            bam = time_r(code, data, setup="library(mgcv)", repeats=1)
            gap = compute_max_gap(
                ours.value["uncorrected"], bam.value["estimate"], bam.value["error"]
            )
            yield Comparison(
                f"{name}, {family}", ours, "bam", bam, target=1, gap=gap, tolerance=0.1
            )


@register_workload
def benchmark_terms_random() -> Iterator[Budget]:
    for levels in (5_000, 50_000):
        rng, rows = np.random.default_rng(1), 5 * levels
        g, x, u = rng.integers(levels, size=rows), rng.normal(size=rows), rng.random(rows)
        predictor = x / 2 + np.sin(5 * u) + rng.normal(size=levels)[g]
        for family in FAMILIES:
            data = pd.DataFrame(
                {"y": draw_response(rng, predictor, family), "x": x, "u": u, "g": g}
            )
            timing = time_python(
                partial(compute_table, "y ~ x + s(u) + re(g)", data, family), repeats=1
            )
            yield Budget(f"re() of {levels:,} levels, {family}", timing.seconds, limit=5, unit="s")
