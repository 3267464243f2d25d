"""The designs of the coverage study. Extend `SCENARIOS`, or pass your own to `gauntlet.main`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks


@dataclass(frozen=True)
class Scenario:
    """A design, a model, and the target whose interval should cover the truth."""

    group: str
    draw: Callable  # generator -> data
    fit: Callable  # data -> Fit
    target: str
    truth: float
    max_width: float = math.inf  # the limit on the median width


def match_name_or_group(scenarios: Mapping[str, Scenario], name: str, argument: str) -> bool:
    return argument in (name, scenarios[name].group)


def build_frame(y, x, **other):
    x = np.reshape(x, (len(y), -1))
    return pd.DataFrame({"y": y, **{f"x{j + 1}": x[:, j] for j in range(x.shape[1])}, **other})


def format_terms(count):
    return " + ".join(f"x{j + 1}" for j in range(count))


def make_fitter(formula, **options):
    return lambda data: wilks.fit(formula, data, **options)


def draw_linear(rng):
    x = rng.normal(size=(100, 3))
    return build_frame(1 + x @ [1, 0.5, -0.5] + rng.normal(size=100), x)


def draw_logistic(rng, n, beta):
    x = rng.normal(size=(n, len(beta)))
    return build_frame(rng.binomial(1, expit(x @ beta)), x)


def draw_wide_logistic(rng, p):
    return draw_logistic(
        rng, 400, np.r_[1, np.full(p // 2, 2 / np.sqrt(p // 2)), np.zeros(p // 2 - 1)]
    )


def draw_partially_linear(rng):
    u, x = rng.uniform(size=200), rng.normal(size=200)
    return build_frame(x + np.sin(2 * np.pi * u) + rng.normal(size=200), x, u=u)


def draw_leverage(rng, power, skewed=False):
    x = rng.lognormal(size=(50, 2))
    noise = rng.exponential(size=50) - 1 if skewed else rng.normal(size=50)
    return build_frame(1 + x.sum(1) + x[:, 0] ** power * noise, x)


def draw_many_covariates(rng):
    x = rng.normal(size=(200, 59))
    return build_frame(x[:, 0] + np.sqrt((1 + x[:, 0] ** 2) / 2) * rng.normal(size=200), x)


def draw_few_clusters(rng):
    g = np.repeat(np.arange(12), [5, 5, 8, 8, 10, 10, 15, 15, 20, 30, 50, 80])
    x = np.c_[rng.normal(size=12)[g], rng.normal(size=g.size)]
    noise = 0.3**0.5 * rng.normal(size=12)[g] + 0.7**0.5 * rng.normal(size=g.size)
    return build_frame(x.sum(1) + noise, x, g=g)


def draw_overdispersed(rng):
    x = rng.normal(size=(100, 2))
    return build_frame(rng.poisson(np.exp(1 + x @ [0.5, -0.3]) * rng.gamma(2, 0.5, 100)), x)


def draw_panel_logistic(rng, periods):
    g = np.repeat(np.arange(100), periods)
    level = 0.5 * rng.normal(size=100)[g]
    x = level + rng.normal(size=g.size)
    return build_frame(rng.binomial(1, expit(level + x)), x, g=g)


def draw_confounded(rng, n=200, waves=5, counts=False):
    u = rng.uniform(size=n)
    sinusoid = np.sin(2 * np.pi * waves * u)
    x, f = sinusoid + 0.3 * rng.normal(size=n), np.sin(2 * np.pi * u) + 0.5 * sinusoid
    y = rng.poisson(np.exp(0.5 + 0.3 * x + 0.5 * f)) if counts else x + f + rng.normal(size=n)
    return build_frame(y, x, u=u)


def draw_michaelis_menten(rng):
    x = np.linspace(0.1, 2, 20)
    return build_frame(x / (x + 1) + 0.1 * rng.normal(size=20), x)


def draw_partially_nonlinear(rng):
    u, x = rng.uniform(size=200), 4 * rng.uniform(size=200) ** 2
    noise = (0.1 + 0.9 * np.exp(-2 * x)) * rng.normal(size=200)
    return build_frame(np.sin(2 * np.pi * u) - 3 * x / (x + 1) + noise, x, u=u)


def draw_single_index(rng):
    x = rng.uniform(-1, 1, size=(300, 5))
    noise = (0.2 + 0.6 * abs(x[:, 1])) * rng.normal(size=300)
    return build_frame(np.sin(2 * x @ [1, 0.5, -0.5, 0.25, 0]) + noise, x)


def draw_heteroskedastic(rng):
    x = rng.uniform(0, 2, size=(200, 2))
    return build_frame(1 + x.sum(1) + (0.5 + x[:, 0]) * rng.standard_t(3, size=200), x)


# The two criteria use operators only, so they run on NumPy and on JAX arrays alike.
def evaluate_curved_mean(params, data):
    first = data["first"] - params["theta"] - (params["eta"] ** 2).sum()
    return -(first**2 + ((data["rest"] - params["eta"]) ** 2).sum(1)) / 2


def evaluate_common_variance(params, data):
    residual = data["y"] - params["mean"][data["g"]]
    return -(residual**2 * math.e ** -params["log_var"] + params["log_var"]) / 2


def make_critical_dimension(group, p):
    def draw(rng):
        return {"first": rng.normal(size=400), "rest": rng.normal(size=(400, p - 1))}

    def fit(data):
        return wilks.maximize(
            evaluate_curved_mean, data, start={"theta": 0.0, "eta": np.zeros(p - 1)}
        )

    return Scenario(group, draw, fit, "theta", 0.0)


def make_neyman_scott():
    def draw(rng):
        g = np.repeat(np.arange(50), 4)
        return {"y": rng.normal(size=50)[g] + rng.normal(size=200), "g": g}

    def fit(data):
        return wilks.maximize(
            evaluate_common_variance, data, start={"log_var": 0.0, "mean": np.zeros(50)}
        )

    return Scenario("custom", draw, fit, "log_var", 0.0)


def make_regression(draw, formula, truth=1.0, group="regression", target="x1", **options):
    return Scenario(group, draw, make_fitter(formula, **options), target, truth)


LOGIT = {"family": "binomial"}
SATURATION = {"group": "nonlinear", "target": "b2", "start": {"b1": 2.0, "b2": 0.7}}
SCENARIOS = {
    "linear": make_regression(draw_linear, f"y ~ {format_terms(3)}"),
    "logistic": make_regression(
        partial(draw_logistic, n=300, beta=[0.5, 0.5, -0.5]), f"y ~ {format_terms(3)}", 0.5, **LOGIT
    ),
    "partially_linear": make_regression(draw_partially_linear, "y ~ x1 + s(u, k=40)"),
    "leverage": make_regression(partial(draw_leverage, power=0.5), "y ~ x1 + x2"),
    "extreme_leverage": make_regression(partial(draw_leverage, power=1), "y ~ x1 + x2"),
    "many_covariates": make_regression(draw_many_covariates, f"y ~ {format_terms(59)}"),
    "few_clusters": make_regression(draw_few_clusters, "y ~ x1 + x2", cluster="g"),
    "overdispersed": make_regression(draw_overdispersed, "y ~ x1 + x2", 0.5, family="poisson"),
    "logistic_p40": make_regression(
        partial(draw_wide_logistic, p=40), f"y ~ 0 + {format_terms(40)}", **LOGIT
    ),
    "logistic_p80": make_regression(
        partial(draw_wide_logistic, p=80), f"y ~ 0 + {format_terms(80)}", **LOGIT
    ),
    "separation": make_regression(
        partial(draw_logistic, n=30, beta=[2, 1, -1]), f"y ~ {format_terms(3)}", 2.0, **LOGIT
    ),
    "panel_logistic": make_regression(
        partial(draw_panel_logistic, periods=8), "y ~ x1 + C(g)", **LOGIT
    ),
    "confounded": make_regression(draw_confounded, "y ~ x1 + s(u, k=40)"),
    "confounded_default_k": make_regression(draw_confounded, "y ~ x1 + s(u)"),
    "confounded_fine": make_regression(partial(draw_confounded, n=1000, waves=25), "y ~ x1 + s(u)"),
    "confounded_counts": make_regression(
        partial(draw_confounded, n=300, counts=True), "y ~ x1 + s(u, k=40)", 0.3, family="poisson"
    ),
    "michaelis_menten": make_regression(
        draw_michaelis_menten, "y ~ nl(b1*x1/(x1+b2))", **SATURATION
    ),
    "partially_nonlinear": make_regression(
        draw_partially_nonlinear, "y ~ nl(-b1*x1/(x1+b2)) + s(u, k=20)", **SATURATION
    ),
    "partially_nonlinear_kernel": make_regression(
        draw_partially_nonlinear, "y ~ nl(-b1*x1/(x1+b2)) + kernel(u)", **SATURATION
    ),
    "single_index": make_regression(
        draw_single_index, "y ~ index(x1, x2, x3, x4, x5)", 0.4, "nonlinear", "index[x2]"
    ),
    "critical_p10": make_critical_dimension("custom", 10),
    "critical_p20": make_critical_dimension("custom", 20),
    "neyman_scott": make_neyman_scott(),
    "median": make_regression(
        draw_heteroskedastic, "y ~ x1 + x2", group="custom", family="quantile"
    ),
    "critical_p40": make_critical_dimension("frontier", 40),
    "panel_two_periods": make_regression(
        partial(draw_panel_logistic, periods=2), "y ~ x1 + C(g)", group="frontier", **LOGIT
    ),
    "skewed_leverage": make_regression(
        partial(draw_leverage, power=1, skewed=True), "y ~ x1 + x2", group="frontier"
    ),
}

# A prototype's median width times 1.04 in the three easy scenarios and 1.2 in the others; for
# single_index and median, the central 95% range of the uncorrected estimator times 1.3.
MAX_WIDTHS = {
    "linear": 0.427,
    "logistic": 0.546,
    "partially_linear": 0.300,
    "leverage": 1.04,
    "extreme_leverage": 2.78,
    "many_covariates": 0.510,
    "few_clusters": 1.40,
    "overdispersed": 0.495,
    "logistic_p40": 0.799,
    "logistic_p80": 0.893,
    "separation": 4.90,
    "panel_logistic": 0.500,
    "confounded": 1.23,
    "confounded_default_k": 1.23,
    "confounded_fine": 0.536,
    "confounded_counts": 0.711,
    "michaelis_menten": 2.91,
    "partially_nonlinear": 1.33,
    "partially_nonlinear_kernel": 1.33,
    "single_index": 0.185,
    "critical_p10": 0.229,
    "critical_p20": 0.228,
    "neyman_scott": 0.554,
    "median": 1.24,
}
SCENARIOS |= {name: replace(SCENARIOS[name], max_width=limit) for name, limit in MAX_WIDTHS.items()}
