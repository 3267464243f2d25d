"""How often do 95% intervals cover average effects, predictions and differences of curves?

python -m validation.effects [--reps 2000] [NAME ...]
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks
from validation.rate_checks import Check, main

PREDICTORS = {
    "plain": lambda t: 0.8 * t.x + 0.6 * t.d - 0.3,
    "varied": lambda t: 0.5 * t.x + t.d * (0.5 + 1.5 * t.x) + 0.5 * t.x**2,
    "smooth": lambda t: 0.5 * t.x + 0.5 * t.d + np.sin(2 * np.pi * t.u),
    "groups": lambda t: 0.5 * t.x + np.sin(2 * np.pi * t.u) + t.d * (0.5 + np.exp(t.u) * t.u),
}
MEANS = {"binomial": expit, "poisson": np.exp}


def draw_covariates(n, rng):
    """Twenty-five clusters, each with its own level of x."""
    g = np.arange(n) % 25
    x = 0.8 * rng.normal(size=n) + 0.6 * rng.normal(size=25)[g]
    return pd.DataFrame({"x": x, "d": rng.integers(2, size=n), "u": rng.uniform(size=n), "g": g})


def compute_mean(shape, noise, table):
    return MEANS.get(noise, np.asarray)(PREDICTORS[shape](table))


def draw(shape, noise, n, rng):
    table = draw_covariates(n, rng)
    if noise != "clusters":
        table["x"] = rng.normal(size=n)
    centre, error = compute_mean(shape, noise, table), rng.normal(size=n)
    responses = {
        "binomial": lambda: rng.binomial(1, centre),
        "poisson": lambda: rng.poisson(centre),
        "equal": lambda: centre + 0.5 * error,
        "unequal": lambda: centre + (0.2 + 0.5 * np.abs(table.x)) * error,
        "skewed": lambda: centre + rng.exponential(size=n) - 1,
        "clusters": lambda: centre + 0.5 * error + 0.4 * rng.normal(size=25)[table.g],
    }
    return table.assign(y=responses[noise]())


def fit_model(formula, noise, data):
    family = noise if noise in MEANS else "gaussian"
    return wilks.fit(formula, data, family=family, cluster="g" if noise == "clusters" else None)


@cache
def compute_population_effects(shape, noise):
    """By quadrature over a standard normal x, a fair d and a uniform u."""
    x, weights = np.polynomial.hermite_e.hermegauss(40)
    grid = pd.MultiIndex.from_product(
        [x, [0, 1], (np.arange(200) + 0.5) / 200], names=["x", "d", "u"]
    ).to_frame(index=False)

    def compute_average(**changes):
        return np.average(
            compute_mean(shape, noise, grid.assign(**changes)), weights=weights.repeat(400)
        )

    slope = (compute_average(x=grid.x + 1e-5) - compute_average(x=grid.x - 1e-5)) / 2e-5
    return pd.Series({"x": slope, "d": compute_average(d=1) - compute_average(d=0)})


def is_covered(table, truth, kind=""):
    return (table[f"{kind}lower"] <= truth) & (truth <= table[f"{kind}upper"])


def check_effects(formula, shape, noise, data):
    intervals = fit_model(formula, noise, data).effects(["x", "d"])
    return is_covered(intervals, compute_population_effects(shape, noise)).to_dict()


def check_means(formula, shape, noise, data):
    intervals = fit_model(formula, noise, data[:-200]).predict_interval(data[-200:])
    return {"mean": is_covered(intervals, compute_mean(shape, noise, data[-200:])).mean()}


def check_observations(formula, shape, noise, data):
    intervals = fit_model(formula, noise, data[:-200]).predict_interval(
        data[-200:], of="observation"
    )
    return {"observation": is_covered(intervals, data.y[-200:]).mean()}


def check_differences(formula, shape, noise, data):
    fit = fit_model(formula, noise, data)
    band = fit.difference("s(u, by=C(d))[1]", "s(u, by=C(d))[0]", plus="C(d)[T.1]")
    u = band.index.to_numpy()
    truth = 0.5 + np.exp(u) * u
    return {
        "simultaneous": is_covered(band, truth, "simultaneous_").all(),
        "pointwise": is_covered(band, truth).mean(),
    }


DESIGNS = [
    (check_effects, "y ~ x*d + I(x^2)", "varied", "equal", 200),
    (check_effects, "y ~ x*d + I(x^2)", "varied", "clusters", 400),
    (check_effects, "y ~ x*d + s(u) + I(x^2)", "varied", "unequal", 200),
    (check_effects, "y ~ x + d", "plain", "binomial", 150),
    (check_effects, "y ~ x + d", "plain", "poisson", 150),
    (check_effects, "y ~ x + d + s(u)", "smooth", "binomial", 400),
    (check_effects, "y ~ s(x) + d", "plain", "skewed", 300),
    (check_means, "y ~ x + d", "plain", "unequal", 260),
    *(
        (check_means, "y ~ x + d + s(u)", "smooth", noise, 600)
        for noise in ("equal", "clusters", "binomial", "poisson")
    ),
    (check_means, "y ~ x + d + kernel(u)", "smooth", "unequal", 600),
    (check_observations, "y ~ x + d + s(u)", "smooth", "skewed", 400),
    (check_observations, "y ~ x + d + kernel(u)", "smooth", "unequal", 400),
    *(
        (check_differences, "y ~ x + C(d) + s(u, by=C(d))", "groups", noise, 500)
        for noise in ("equal", "clusters", "binomial")
    ),
]
NAMES = {
    check_effects: "effects",
    check_means: "means",
    check_observations: "observations",
    check_differences: "differences",
}
CHECKS = {
    f"{NAMES[check]}_{shape}_{noise}_{n}": Check(
        partial(draw, shape, noise, n), partial(check, formula, shape, noise), 0.93, 0.98
    )
    for check, formula, shape, noise, n in DESIGNS
}

if __name__ == "__main__":
    main(CHECKS, __doc__)
