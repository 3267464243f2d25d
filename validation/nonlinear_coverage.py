"""Coverage of the default interval for parameters of nl()."""

import sys

import numpy as np
from scipy.special import expit

from validation.gauntlet import main
from validation.scenarios import build_frame, make_regression


def draw_dose_response(rng):
    dose = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 6)
    return build_frame(1 + 4 / (1 + (dose / 2) ** 1.5) + 0.3 * rng.normal(size=42), dose)


def draw_decaying_counts(rng):
    time = rng.uniform(0, 6, 80)
    return build_frame(rng.poisson(20 * np.exp(-time) + 3), time)


def draw_saturating_odds(rng):
    x = rng.uniform(0, 6, 500)
    return build_frame(rng.binomial(1, expit(5 * x / (x + 1) - 3)), x)


def draw_many_groups(rng):
    group, x = np.repeat(np.arange(60), 4), rng.uniform(0, 4, 240)
    return build_frame((2 + np.sin(group)) * x / (x + 1) + 0.3 * rng.normal(size=240), x, g=group)


def draw_broken_stick(rng):
    x = np.linspace(0, 9, 60)
    return build_frame(1 + 2 * np.maximum(x - 4, 0) + 0.5 * rng.normal(size=60), x)


def make_scenario(draw, curve, names, truth, family="gaussian"):
    """The target is k, and every parameter starts at 2."""
    start = dict.fromkeys(names, 2)
    return make_regression(draw, f"y ~ nl({curve})", truth, "nl", "k", start=start, family=family)


SCENARIOS = {
    "dose_response": make_scenario(draw_dose_response, "a + b/(1 + (x1/k)^h)", "abkh", 2.0),
    "decaying_counts": make_scenario(
        draw_decaying_counts, "log(a*exp(-k*x1) + b)", "abk", 1.0, "poisson"
    ),
    "saturating_odds": make_scenario(
        draw_saturating_odds, "a*x1/(x1 + k) + b", "abk", 1.0, "binomial"
    ),
    "many_groups": make_scenario(draw_many_groups, "a[g]*x1/(x1 + k)", "ak", 1.0),
    "broken_stick": make_scenario(draw_broken_stick, "a + b*pmax(x1 - k, 0)", "abk", 4.0),
}

if __name__ == "__main__":
    sys.exit(main(SCENARIOS))
