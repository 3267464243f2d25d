"""How often the likelihood ratio test of a kernel curve rejects at 5%.

python -m validation.kernel_test_size [--reps 2000] [NAME ...]
"""

import sys
from typing import NamedTuple

import numpy as np

import wilks
from validation.harness import parse_options

ROWS = 200
MIN_RATE, MAX_RATE = 0.035, 0.065


class Case(NamedTuple):
    terms: str
    noise: str = "equal"
    null: str = "constant"
    wave: float = 0.0


CASES = {
    "equal": Case("x + kernel(u, h=0.15)"),
    "unequal": Case("x + kernel(u, h=0.15)", "unequal"),
    "automatic_equal": Case("x + kernel(u)"),
    "automatic_unequal": Case("x + kernel(u)", "unequal"),
    "automatic_line": Case("x + kernel(u)", "unequal", "linear"),
    "skewed": Case("x + kernel(u, h=0.15)", "skewed"),
    "clustered": Case("x + kernel(u)", "clustered"),
    "nonlinear": Case("nl(a*x/(x + b)) + kernel(u, h=0.15)", "unequal"),
    "power": Case("x + kernel(u)", wave=0.2),
}


def simulate_p_values(case: Case, rng: np.random.Generator) -> tuple[float, float]:
    """The bootstrap's p-value and the limit's, on one simulated data set."""
    u, noise = rng.uniform(size=ROWS), rng.normal(size=ROWS)
    x, cluster, start = u + 3 * rng.uniform(size=ROWS) ** 2, None, None
    if case.noise == "unequal":
        noise *= 0.2 + 1.6 * u**2
    elif case.noise == "skewed":
        noise = rng.exponential(size=ROWS) - 1
    elif case.noise == "clustered":
        cluster = np.argsort(np.argsort(u + 0.05 * rng.normal(size=ROWS))) // 5
        noise += rng.normal(size=ROWS // 5)[cluster]
    mean = 1 + 2 * u * (case.null == "linear") + case.wave * np.sin(4 * np.pi * u)
    if "nl(" in case.terms:
        mean, start = mean + 8 * x / (x + 1), {"a": 6, "b": 1.5}
    else:
        mean += x
    data = {"y": mean + noise / 2, "x": x, "u": u}
    fit = wilks.fit(f"y ~ {case.terms}", data, cluster=cluster, start=start)
    test = fit.test("kernel(u)", null=case.null, reps=199, seed=int(rng.integers(2**31)))
    return test.p_value, test.details["chi2_p_value"]


def main() -> None:
    options = parse_options(__doc__, CASES, reps=2000)
    passed = True
    for name in options.names:
        case, rng = CASES[name], np.random.default_rng([1, list(CASES).index(name)])
        p_values = np.array([simulate_p_values(case, rng) for _ in range(options.reps)])
        bootstrap, limit = (p_values <= 0.05).mean(axis=0)
        print(f"{name:20} bootstrap {bootstrap:6.1%}   chi-square limit {limit:6.1%}", flush=True)
        passed &= bool(case.wave or MIN_RATE <= bootstrap <= MAX_RATE)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
