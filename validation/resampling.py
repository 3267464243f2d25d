"""How often do the intervals for serial dependence, and the bootstraps', cover?

python -m validation.resampling [--reps 2000] [NAME ...]
"""

from functools import partial

import numpy as np
from scipy.signal import lfilter

import wilks
from validation.rate_checks import Check, main
from validation.scenarios import SCENARIOS, build_frame


def draw_serial(n, correlation, rng):
    x, noise = lfilter([1], [1, -correlation], rng.normal(size=(2, n + 100)))[:, 100:]
    return build_frame(x + noise, x, t=np.arange(n))


def is_covered(table, truth):
    return table["lower"].iloc[0] <= truth <= table["upper"].iloc[0]


def check_serial_intervals(data):
    fit = wilks.fit("y ~ x1", data, time="t")
    return {
        "calibrated": is_covered(fit.table("x1"), 1),
        "intercept": is_covered(fit.table("Intercept"), 0),
        "HAC": is_covered(fit.table("x1", cov_type="HAC"), 1),
        "HC2": is_covered(fit.table("x1", cov_type="HC2"), 1),
    }


def check_bootstrap_intervals(scenario, data):
    fit = scenario.fit(data)
    tables = {
        kind: fit.table(scenario.target, method="bootstrap", kind=kind, reps=199)
        for kind in ("multiplier", "wild")
    }
    return {kind: is_covered(table, scenario.truth) for kind, table in tables.items()}


CHECKS = {
    f"serial_{n}_{correlation}": Check(
        partial(draw_serial, n, correlation),
        check_serial_intervals,
        0.93,
        0.97,
        frozenset({"HAC", "HC2"}),
    )
    for n, correlation in [(500, 0.5), (500, 0.8), (100, 0.5), (500, 0.0)]
} | {
    f"bootstrap_{name}": Check(
        SCENARIOS[name].draw, partial(check_bootstrap_intervals, SCENARIOS[name]), 0.93, 0.97
    )
    for name in ("linear", "logistic", "few_clusters", "leverage", "extreme_leverage")
}

if __name__ == "__main__":
    main(CHECKS, __doc__)
