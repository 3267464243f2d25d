"""Coverage of the default interval for the user's own functions.

python -m validation.custom --reps 400
"""

import numpy as np
from scipy.special import expit

import wilks
from validation.gauntlet import Scenario, main


def draw_market(rng, instruments):
    z, shock = np.c_[np.ones(200), rng.normal(size=(200, instruments))], rng.normal(size=200)
    x = np.c_[np.ones(200), z[:, 1:].sum(axis=1) / instruments**0.5 + shock + rng.normal(size=200)]
    return x[:, 1] + shock * np.sqrt(1 + z[:, 1] ** 2), x, z


def evaluate_iv_moments(params, data):
    y, x, z = data
    return z * (y - x @ params["b"])[:, None]


def draw_observational(rng):
    x = np.c_[np.ones(200), rng.normal(size=(200, 2))]
    treated = rng.binomial(1, expit(x @ [0, 0.7, -0.5]))
    return treated + x.sum(axis=1) + rng.normal(size=200), treated, x


def evaluate_doubly_robust(params, data):
    y, treated, x = data
    probability, design = expit(x @ params["gamma"]), np.c_[x, treated]
    residual = y - design @ params["beta"]
    weight = treated / probability - (1 - treated) / (1 - probability)
    return {
        "propensity": x * (treated - probability)[:, None],
        "outcome": design * residual[:, None],
        "effect": params["beta"][3] + weight * residual - params["effect"],
    }


def draw_heteroskedastic(rng):
    x = np.c_[np.ones(200), rng.uniform(0, 2, size=(200, 2))]
    return x.sum(axis=1) + (0.5 + x[:, 1]) * rng.standard_t(3, size=200), x


def evaluate_median_regression(params, data):
    y, x = data
    return x * np.sign(y - x @ params["b"])[:, None]


def draw_households(rng):
    cluster = np.repeat(np.arange(12), [3, 3, 5, 5, 5, 8, 8, 10, 10, 15, 20, 30])
    x = rng.gamma(4, size=len(cluster))
    return {
        "x": x,
        "y": 2 * x + rng.normal(size=12)[cluster] + rng.normal(size=x.size),
        "g": cluster,
    }


def evaluate_ratio(params, data):
    means = {name: data[name] - params[name] for name in "xy"}
    return means | {"ratio": params["y"] - params["ratio"] * params["x"]}


def make_scenario(draw, equations, start, target, truth, **options):
    def fit(data):
        return wilks.solve(equations, data, start, **options)

    return Scenario("custom", draw, fit, target, truth, np.inf)


def make_quantile(level):
    return make_scenario(
        lambda rng: rng.exponential(size=200),
        lambda params, x: level - (x <= params["q"]),
        {"q": 0},
        "q",
        -np.log(1 - level),
    )


EFFECT = {"effect": 0, "gamma": np.zeros(3), "beta": np.zeros(4)}
SCENARIOS = {
    "instrument": make_scenario(
        lambda r: draw_market(r, 1), evaluate_iv_moments, {"b": np.zeros(2)}, "b[1]", 1
    ),
    "gmm": make_scenario(
        lambda r: draw_market(r, 4), evaluate_iv_moments, {"b": np.zeros(2)}, "b[1]", 1
    ),
    "doubly_robust": make_scenario(draw_observational, evaluate_doubly_robust, EFFECT, "effect", 1),
    "ratio": make_scenario(
        draw_households, evaluate_ratio, {"x": 1, "y": 1, "ratio": 1}, "ratio", 2, cluster="g"
    ),
    "median": make_quantile(0.5),
    "ninth_decile": make_quantile(0.9),
    "median_regression": make_scenario(
        draw_heteroskedastic, evaluate_median_regression, {"b": np.zeros(3)}, "b[1]", 1
    ),
}

if __name__ == "__main__":
    main(SCENARIOS)
