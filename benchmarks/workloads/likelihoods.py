"""Families with several linear predictors, to the default table, against R's packages."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks
from benchmarks.harness import Comparison, compute_max_gap, register_workload, time_python, time_r

COVARIATES = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(COVARIATES)


def simulate_data(family: str, row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, len(COVARIATES)))
    eta = x @ rng.normal(0, 0.25, (len(COVARIATES), 4))
    if family == "ordinal":
        y = np.digitize(eta[:, 0] + rng.logistic(size=row_count), [-1.5, -0.5, 0.5, 1.5])
    elif family == "multinomial":
        y = np.argmax(eta + rng.gumbel(size=eta.shape), axis=1)
    else:
        y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta[:, 0])))
        y *= rng.uniform(size=row_count) > expit(-1 + 0.5 * x[:, 0] - 0.5 * x[:, 1])
    return pd.DataFrame(x, columns=COVARIATES).assign(y=y)


def compare_with_r(
    family: str, row_count: int, package: str, code: str, target: float, **options: Any
) -> Comparison:
    """``code`` gives the estimates in the table's order, after it has computed their covariance."""
    data = simulate_data(family, row_count)
    ours = time_python(lambda: wilks.fit(FORMULA, data, family=family, **options).table())
    peer = time_r(code, data, setup=f"library({package})", repeats=0)
    gap = compute_max_gap(ours.value["uncorrected"], peer.value, ours.value["std_error"])
    # The peers' default tolerances leave errors of this size.
    return Comparison(f"{family}, n={row_count:,}", ours, package, peer, target, gap, 0.1)


@register_workload
def benchmark_ordinal() -> Iterator[Comparison]:
    code = f"data$y <- ordered(data$y); fit <- clm({FORMULA}, data = data); vcov(fit)\n"
    yield compare_with_r("ordinal", 200_000, "ordinal", code + "unname(c(fit$beta, fit$alpha))", 5)


@register_workload
def benchmark_multinomial() -> Iterator[Comparison]:
    code = f"data$y <- factor(data$y); fit <- multinom({FORMULA}, data, trace = FALSE); vcov(fit)\n"
    yield compare_with_r("multinomial", 100_000, "nnet", code + "c(t(coef(fit)))", 10)


@register_workload
def benchmark_zero_inflated() -> Iterator[Comparison]:
    code = f"fit <- zeroinfl({FORMULA} | x0 + x1, data, dist = 'negbin'); unname(fit$optim$par)"
    family, formulas = "zero_inflated_negative_binomial", {"zero": "~ x0 + x1"}
    yield compare_with_r(family, 100_000, "pscl", code, 10, formulas=formulas)
