"""How far the approximations for large data move the default interval, in percent of its width.

Each random design is computed twice: as large data would be, and with numerical profiles and
exact sums. The errors depend on the leverages and not on the rows, so the designs are small.

    python -m validation.shortcuts [DESIGNS] [FIRST_SEED]
"""

import sys
import warnings
from contextlib import nullcontext
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import wilks
from wilks.inference import calibrated, expansion, leverage

FAMILIES: dict[str, Any] = {
    "logit": "binomial",
    "rare": "binomial",
    "probit": wilks.Binomial(link="probit"),
}
RESPONSES = ("logit", "rare", "probit", "poisson", "overdispersed", "gamma")
TARGETS = ["x0", "x1", "x3"]


def fit_random_design(seed: int) -> tuple[str, wilks.Fit]:
    rng, rows = np.random.default_rng(seed), 2400
    response = RESPONSES[seed % len(RESPONSES)]
    columns, levels = rng.choice([4, 4, 12, 40]), rng.choice([0, 0, 60, 120, 300])
    clusters, nested = rng.choice([0, 0, 0, 12, 60, 600]), rng.random() < 0.5
    factor = rng.choice(["C(f)", "C(f)", "re(f)"])
    f = rng.integers(max(levels, 1), size=rows)
    c = (f if nested and levels >= clusters else rng.permutation(rows)) % max(clusters, 1)
    effect = rng.normal(size=300)[f] / 2 * bool(levels)
    shapes: list[Any] = [lambda x: x, lambda x: np.exp(x / 2), np.round, lambda x: 1.0 * (x > 1)]
    x = np.array([shapes[j % 4](rng.normal(size=rows) + effect / 2) for j in range(columns)])
    eta = rng.uniform(-1, 1, columns) @ (x - x.mean(axis=1)[:, None]) / np.sqrt(columns)
    eta += effect + rng.normal(size=600)[c] / 4
    y = {
        "logit": rng.binomial(1, expit(eta)),
        "rare": rng.binomial(1, expit(eta - 3)),
        "probit": rng.binomial(1, ndtr(eta)),
        "poisson": rng.poisson(np.exp(eta)),
        "overdispersed": rng.poisson(np.exp(eta + 1 + rng.normal(size=rows) / 2)),
        "gamma": rng.gamma(2, np.exp(eta)),
    }[response]
    data = pd.DataFrame(x.T).add_prefix("x")
    formula = "y ~ " + " + ".join([*data, *[factor] * bool(levels)])
    family = FAMILIES.get(response, "gamma" if response == "gamma" else "poisson")
    cluster = "c" if clusters else None
    label = f"{response}, {columns} columns, {factor} of {levels}, {clusters} clusters"
    return label, wilks.fit(formula, data.assign(y=y, f=f, c=c), family=family, cluster=cluster)


def compute_limits(fit: wilks.Fit, *, approximate: bool) -> np.ndarray:
    problem, point = fit.solution[0].undersmoothed(fit.solution[1])
    numerical_profile = mock.patch.object(
        expansion.ProfileExpansion, "is_shape_accurate", return_value=False
    )
    cost_limit = mock.patch.object(leverage, "MAX_CHEAP_OPERATIONS", 0 if approximate else np.inf)
    with cost_limit, nullcontext() if approximate else numerical_profile:
        intervals = calibrated.compute_calibrated_intervals(
            problem, point, [problem.target(name) for name in TARGETS]
        )
        return np.array([interval.compute_limits(0.05) for interval in intervals])


def main(designs: int = 120, first: int = 0) -> None:
    warnings.simplefilter("ignore", wilks.WilksWarning)
    shifts = {}
    for seed in range(first, first + designs):
        label, fit = fit_random_design(seed)
        approximate, exact = (
            compute_limits(fit, approximate=True),
            compute_limits(fit, approximate=False),
        )
        shifts[f"{seed}: {label}"] = (
            100 * np.abs(approximate - exact).max(axis=1) / np.ptp(exact, axis=1)
        )
    table = pd.DataFrame(shifts, TARGETS).T
    print(table.loc[table.max(axis=1).nlargest(5).index].round(2))
    print(table.stack().quantile([0.5, 0.95, 1]).round(2).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
