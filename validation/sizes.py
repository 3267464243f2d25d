"""How often do joint and whole-term tests reject a true hypothesis at 5%?

python -m validation.sizes [--reps 2000] [NAME ...]
"""

from functools import partial

import numpy as np
from scipy.special import expit

import wilks
from validation.rate_checks import Check, main
from validation.scenarios import build_frame

NOISES = ("equal", "unequal", "clusters", "uneven_clusters", "binary")
SIZES = {
    "clusters": np.full(20, 15),
    "uneven_clusters": np.repeat([5, 10, 15, 20, 40], 4),
}


def draw(noise, slope, rng):
    """x1 to x3 and the curvature in u have no effect."""
    g = np.repeat(np.arange(20), SIZES.get(noise, 10))
    x, u = rng.normal(size=(len(g), 4)), rng.uniform(size=len(g))
    error = rng.normal(size=len(g))
    if noise == "unequal":
        error *= (0.3 + np.abs(x[:, 0])) * (0.3 + 2 * u)
    if noise in SIZES:
        x[:, 0] = rng.normal(size=20)[g]
        x[:, 1] += rng.normal(size=20)[g]
        u = (u + rng.uniform(size=20)[g]) / 2
        error += 0.7 * rng.normal(size=20)[g]
    mean = x[:, 3] + slope * (u - 0.5)
    return build_frame(
        rng.binomial(1, expit(mean)) if noise == "binary" else mean + error, x, u=u, g=g
    )


def compute_rejections(noise, formula, hypothesis, null, data):
    family = "binomial" if noise == "binary" else "gaussian"
    fit = wilks.fit(formula, data, family=family, cluster="g" if noise in SIZES else None)
    methods = ("calibrated", "profile", "wald")
    return {m: fit.test(hypothesis, method=m, null=null).p_value < 0.05 for m in methods}


HYPOTHESES = {
    "joint": (0, "y ~ x1 + x2 + x3 + x4", "x1 = 0, x2 = x3, x3 = 0", "constant"),
    "ratio": (1, "y ~ x1 + x2 + x4 + u", "x1/x4 = 0, x2 * x4 = 0", "constant"),
    "flat": (0, "y ~ x4 + s(u)", "s(u)", "constant"),
    "line": (2, "y ~ x4 + s(u)", "s(u)", "linear"),
}
CHECKS = {
    f"{name}_{noise}": Check(
        partial(draw, noise, slope),
        partial(compute_rejections, noise, *test),
        0.035,
        0.065,
        frozenset({"wald"}),
    )
    for name, (slope, *test) in HYPOTHESES.items()
    for noise in NOISES
}

if __name__ == "__main__":
    main(CHECKS, __doc__)
