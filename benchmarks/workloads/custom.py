"""The user's own functions in plain NumPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

import wilks
from benchmarks.harness import (
    Budget,
    Comparison,
    compute_max_gap,
    compute_wald_estimates,
    register_workload,
    time_python,
)


def evaluate_weighted_effect(params: dict[str, Any], data: dict[str, np.ndarray]) -> np.ndarray:
    """A propensity model, two weighted means and their difference; equations by rows."""
    x, treated, y = data["x"], data["treated"], data["y"]
    probability = expit(params["gamma"] @ x)
    mu1, mu0, effect = params["means"]
    return np.vstack(
        [
            x * (treated - probability),
            treated * y / probability - mu1,
            (1 - treated) * y / (1 - probability) - mu0,
            np.full(len(y), mu1 - mu0 - effect),
        ]
    )


@register_workload
def benchmark_equations() -> Iterator[Comparison]:
    from delicatessen import MEstimator

    rng = np.random.default_rng(4)
    x = np.vstack([np.ones(100_000), rng.normal(size=(17, 100_000))])
    treated = rng.binomial(1, expit(rng.normal(size=18) @ x / 4)) * 1.0
    data = {"x": x, "treated": treated, "y": rng.normal(treated + x[1:4].sum(axis=0))}

    def fit_wilks() -> tuple[np.ndarray, np.ndarray]:
        start = {"gamma": np.zeros(18), "means": np.zeros(3)}
        fit = wilks.solve(
            lambda params, data: evaluate_weighted_effect(params, data).T, data, start
        )
        params, errors = compute_wald_estimates(fit)
        return params.to_numpy(), errors.to_numpy()

    def fit_delicatessen() -> tuple[np.ndarray, np.ndarray]:
        estimator = MEstimator(
            lambda theta: evaluate_weighted_effect(
                {"gamma": theta[:18], "means": theta[18:]}, data
            ),
            init=[0.0] * 21,
        )
        estimator.estimate()
        return estimator.theta, np.sqrt(estimator.variance.diagonal())

    ours, peer = time_python(fit_wilks, repeats=2), time_python(fit_delicatessen, repeats=1)
    gap = compute_max_gap(ours.value[0], *peer.value)
    label = "21 stacked equations, n=100,000"
    yield Comparison(label, ours, "delicatessen", peer, target=3, gap=gap, tolerance=0.001)


def evaluate_curved_mean(params: dict[str, Any], rows: np.ndarray) -> np.ndarray:
    first = rows[:, 0] - params["theta"] - (params["eta"] ** 2).sum()
    return -(first**2 + ((rows[:, 1:] - params["eta"]) ** 2).sum(axis=1)) / 2


def evaluate_logistic(params: dict[str, Any], rows: np.ndarray) -> np.ndarray:
    eta = rows[:, 1] * params["theta"] + rows[:, 2:] @ params["eta"]
    return rows[:, 0] * eta - np.logaddexp(0, eta)


def compute_default_interval(criterion: Any, rows: np.ndarray) -> Any:
    return wilks.maximize(criterion, rows, {"theta": 0, "eta": np.zeros(49)}).table("theta")


@register_workload
def benchmark_criterion() -> Iterator[Budget]:
    rng = np.random.default_rng(5)
    x = rng.normal(size=(400, 50))
    y = rng.binomial(1, expit(x[:, 0] + x[:, 1:].sum(axis=1) / 5))
    for name, function, rows in [
        ("curved_mean", evaluate_curved_mean, x),
        ("logistic", evaluate_logistic, np.c_[y, x]),
    ]:
        timing = time_python(partial(compute_default_interval, function, rows), repeats=1)
        yield Budget(f"{name}, p=50, n=400, one target", timing.seconds, 1, "s")
