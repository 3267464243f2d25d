"""Coverage of the default interval in mixed models, and its width over Satterthwaite's.

Run it as ``python -m validation.mixed_coverage --reps 300 [text in a design's name ...]``.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtrit

import wilks

TRUTH = {"x": 0.5, "z": 0.5}
"""x varies within the groups of g, and z between them."""


class Design(NamedTuple):
    groups: int
    terms: str
    slope_sd: float = 0.0
    crossed_levels: int = 0
    family: str = "gaussian"
    between_slope_sd: float = 0.0
    """How much the slope of z varies between the levels of h."""


DESIGNS = {
    f"{name}/{groups}": Design(groups, *fields)
    for name, fields in {
        "intercept": ("(1 | g)",),
        "slopes": ("(1 + x | g)", 0.5),
        "omitted": ("(1 | g)", 0.5),
        "crossed": ("(1 | g) + (1 | h)", 0.0, 15),
        "crossed_omitted": ("(1 | g) + (1 | h)", 0.5, 15),
        "crossed_between": ("(1 | g) + (1 | h)", 0.0, 15, "gaussian", 0.5),
        "binary": ("(1 | g)", 0.0, 0, "binomial"),
    }.items()
    for groups in (8, 30, 200)
}


def draw_data(design: Design, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Groups have 6 to 14 rows, or twice that if they are few."""
    sizes = rng.integers(6, 15, design.groups) * (1 + (design.groups < 10))
    g = np.repeat(np.arange(design.groups), sizes)
    x, z = rng.normal(size=len(g)), rng.normal(size=design.groups)[g]
    h, eta = rng.integers(design.crossed_levels or 1, size=len(g)), TRUTH["x"] * x + TRUTH["z"] * z
    for codes in (g, h) if design.crossed_levels else (g,):
        intercepts, slopes = rng.normal(size=(2, codes.max() + 1))[:, codes]
        eta += intercepts + design.slope_sd * slopes * x
    if design.between_slope_sd:
        eta += design.between_slope_sd * rng.normal(size=design.crossed_levels)[h] * z
    y = rng.normal(eta) if design.family == "gaussian" else rng.binomial(1, expit(eta))
    return {"y": y, "x": x, "z": z, "g": g, "h": h}


def run_replicate(design: Design, rng: np.random.Generator) -> np.ndarray:
    """Return whether each interval covers, and its width over the model-based one."""
    fit = wilks.fit(f"y ~ x + z + {design.terms}", draw_data(design, rng), family=design.family)
    limits, truth = fit.conf_int().to_numpy(), np.array([0.0, *TRUTH.values()])
    problem, point = fit.solution
    gradients = np.array([problem.target(name).evaluate(point.coef)[1] for name in problem.names])
    directions = point.inverse.solve(gradients)
    directions /= np.sqrt((directions * gradients).sum(axis=1, keepdims=True))
    df = problem.solution.compute_satterthwaite_df(directions)
    reference = 2 * stdtrit(df, 0.975) * np.sqrt(np.diag(fit.cov_params("nonrobust")))
    covers = (limits[:, 0] <= truth) & (truth <= limits[:, 1])
    return np.array([covers, (limits[:, 1] - limits[:, 0]) / reference])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--reps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", wilks.WilksWarning)
    print("design: coverage (median width) of the Intercept, x and z")
    for name, design in DESIGNS.items():
        if any(pattern in name for pattern in arguments.patterns):
            rng = np.random.default_rng(arguments.seed)
            results = np.array([run_replicate(design, rng) for _ in range(arguments.reps)])
            pairs = zip(results[:, 0].mean(axis=0), np.median(results[:, 1], axis=0), strict=True)
            print(f"{name:20}", *(f"{c:.1%} ({w:.2f})" for c, w in pairs), sep="  ", flush=True)


if __name__ == "__main__":
    main()
