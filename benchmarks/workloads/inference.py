"""Profile intervals and bootstrap refits of a logistic model, and the cost of a summary."""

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
from benchmarks.workloads import smooths
from benchmarks.workloads.linear import simulate_logistic

REPLICATES = 1000
CHECKED_REPLICATES = 3


def fit_logistic(data: pd.DataFrame) -> wilks.Fit:
    return wilks.fit("y ~ .", data, family="binomial")


def compute_minuit_intervals(data: pd.DataFrame) -> np.ndarray:
    from iminuit import Minuit

    x, y = np.c_[np.ones(len(data)), data.drop(columns="y")], data["y"].to_numpy(float)

    def compute_loss(coef: np.ndarray) -> float:
        eta = x @ coef
        return np.logaddexp(0, eta).sum() - y @ eta

    minuit = Minuit(compute_loss, np.zeros(x.shape[1]), grad=lambda coef: (expit(x @ coef) - y) @ x)
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.migrad().minos(cl=0.95)
    offsets = [[end.lower, end.upper] for end in minuit.merrors.values()]
    return np.array(minuit.values)[:, None] + offsets


@register_workload
def benchmark_profiles() -> Iterator[Comparison]:
    data = simulate_logistic(20_000, 19)
    ours = time_python(
        lambda: fit_logistic(data).conf_int(method="profile", cov_type="nonrobust"), repeats=5
    )
    errors = fit_logistic(data).bse.to_numpy()[:, None]
    code = "unname(suppressMessages(confint(glm(y ~ ., binomial, data))))"
    peers = {
        "confint": (time_r(code, data, repeats=1), 80, 1e-3),
        # MINOS stops at a hundredth of a standard error.
        "iminuit": (time_python(partial(compute_minuit_intervals, data), repeats=1), 20, 0.03),
    }
    for name, (peer, target, tolerance) in peers.items():
        gap = compute_max_gap(ours.value, peer.value, errors)
        yield Comparison("20 profile intervals, n=20,000", ours, name, peer, target, gap, tolerance)


@register_workload
def benchmark_bootstrap() -> Iterator[Comparison]:
    data = simulate_logistic(20_000, 19)
    ours = time_python(lambda: fit_logistic(data).bootstrap(REPLICATES, seed=1))
    # Both sides also refit under the same few weights, to compare their estimates.
    weights = np.random.default_rng(1).exponential(size=(CHECKED_REPLICATES, len(data)))
    code = f"""
        x <- cbind(1, as.matrix(data[1:19]))
        start <- glm.fit(x, data$y, family = binomial())$coefficients
        t(sapply(1:{REPLICATES}, function(i) {{
            weights <- if (i <= {CHECKED_REPLICATES}) data[[20 + i]] else rexp(nrow(x))
            unname(glm.fit(x, data$y, weights, start, family = quasibinomial())$coefficients)
        }}))
    """
    peer = time_r(code, data.assign(**{f"w{i}": w for i, w in enumerate(weights)}), repeats=1)
    fit = fit_logistic(data)
    problem, point = fit.solution
    targets = [problem.target(name) for name in problem.names]
    refits = [
        [target.evaluate(coef)[0] for target in targets] for coef in problem.refit(weights, point)
    ]
    gap = compute_max_gap(refits, peer.value[:CHECKED_REPLICATES], fit.bse)
    yield Comparison("1,000 multiplier refits, n=20,000", ours, "glm.fit", peer, 20, gap, 1e-4)


@register_workload
def benchmark_summary() -> Iterator[Budget]:
    for family in smooths.FAMILIES:
        fit = partial(
            wilks.fit, smooths.FORMULA, smooths.simulate_data(1_000_000, family), family=family
        )
        fit_seconds = time_python(fit).seconds
        total_seconds = time_python(lambda fit=fit: str(fit().summary())).seconds
        yield Budget(
            f"summary over fit, {family}, n=1,000,000", total_seconds / fit_seconds - 1, 2, "x"
        )
