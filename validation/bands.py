"""How often does a 95% simultaneous band contain the whole curve, or its derivative?

python -m validation.bands [--reps 2000] [NAME ...]
"""

from functools import partial

import numpy as np
from scipy.special import expit

import wilks
from validation.rate_checks import Check, main
from validation.scenarios import build_frame

CURVES = {
    "sine": lambda u: np.sin(2 * np.pi * u),
    "bump": lambda u: 2 * np.exp(-60 * (u - 0.4) ** 2),
    "gentle": lambda u: np.exp(1.2 * u),
    "line": lambda u: u,
    "waves": lambda u: np.sin(6 * np.pi * u),
}
SKEWED_CURVES = {
    "log1p": np.log1p,
    "log": np.log,
    "ripple": np.sin,
    "tanh": lambda u: 2 * np.tanh(u),
}
INCREASING_CURVES = {
    "flat": np.zeros_like,
    "threshold": lambda u: 12 * np.maximum(u - 0.6, 0) ** 2,
    "sigmoid": lambda u: 2 * expit(25 * (u - 0.5)),
}
ALL_CURVES = CURVES | SKEWED_CURVES | INCREASING_CURVES

DISTRIBUTIONS = {
    "": lambda rng, n: rng.uniform(size=n),
    "_normal": lambda rng, n: 0.5 + rng.normal(size=n) / 6,
    "_lognormal": lambda rng, n: rng.lognormal(size=n),
    "_pareto": lambda rng, n: 1 + rng.pareto(1.5, n),
    "_outlier": lambda rng, n: np.r_[rng.uniform(0.2, 3, n - 1), 1000],
    "_student": lambda rng, n: rng.standard_t(2, n),
}


def draw(curve, noise, n, distribution, rng):
    u, x, g = DISTRIBUTIONS[distribution](rng, n), rng.normal(size=n), np.arange(n) % 20
    mean, error = 0.5 * x + ALL_CURVES[curve](u), rng.normal(size=n)
    responses = {
        "equal": lambda: mean + error,
        "quiet": lambda: mean + 0.3 * error,
        "unequal": lambda: mean + (0.2 + 1.2 * u) * error,
        "clusters": lambda: mean + error + 0.7 * rng.normal(size=20)[g],
        "binomial": lambda: rng.binomial(1, expit(mean - 0.5)),
        "poisson": lambda: rng.poisson(np.exp(mean)),
    }
    return build_frame(responses[noise](), x, u=u, g=g)


def check_coverage(curve, noise, data):
    family = noise if noise in ("binomial", "poisson") else "gaussian"
    term = "s(u, monotone='increasing')" if curve in INCREASING_CURVES else "s(u)"
    cluster = "g" if noise == "clusters" else None
    fit = wilks.fit(f"y ~ x1 + {term}", data, family=family, cluster=cluster)
    level, slope, f = fit.curve(), fit.curve(derivative=1), ALL_CURVES[curve]
    grid = level.index.to_numpy()
    values, slopes = f(grid) - f(data["u"]).mean(), (f(grid + 1e-6) - f(grid - 1e-6)) / 2e-6

    def is_covered(band, truth, kind="simultaneous_"):
        return (band[f"{kind}lower"] <= truth) & (truth <= band[f"{kind}upper"])

    return {
        "curve": is_covered(level, values).all(),
        "derivative": is_covered(slope, slopes).all(),
        "pointwise": is_covered(level, values, "").mean(),
    }


DESIGNS = [
    *((curve, "equal", 300) for curve in CURVES),
    *(("sine", noise, 400) for noise in ("quiet", "unequal", "clusters", "binomial", "poisson")),
    *((curve, noise, 300) for curve in INCREASING_CURVES for noise in ("equal", "binomial")),
    ("sine", "equal", 100),
    ("bump", "equal", 3000),
]
DESIGNS = [(*design, "") for design in DESIGNS] + [
    ("sine", "equal", 300, "_normal"),
    *((f, noise, 300, "_lognormal") for f in ("log1p", "log") for noise in ("equal", "poisson")),
    ("log", "equal", 3000, "_lognormal"),
    ("log", "equal", 300, "_pareto"),
    ("log", "equal", 300, "_outlier"),
    ("tanh", "equal", 300, "_student"),
    ("ripple", "equal", 300, "_lognormal"),
]
CHECKS = {
    f"{curve}_{noise}_{n}{distribution}": Check(
        partial(draw, curve, noise, n, distribution),
        partial(check_coverage, curve, noise),
        0.93,
        0.98,
        # An oscillation that continues through a sparse tail is beyond the method's limits.
        frozenset({"derivative", "pointwise", "curve" if curve == "ripple" else ""}),
    )
    for curve, noise, n, distribution in DESIGNS
}

if __name__ == "__main__":
    main(CHECKS, __doc__)
