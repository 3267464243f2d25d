"""Coverage of the 95% intervals of Cox and conditional logistic regression.

python -m validation.survival [PREFIX ...] [--reps 1000] [--seed 0]

R's default interval is the model-based Wald interval, or with clusters CR0, with a normal quantile.
The curve designs show `survival`, `standardized_survival` and a difference of restricted means.
An exception counts as noncoverage.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, ndtri

import wilks
from validation.harness import derive_seed, parse_options

type Table = dict[str, np.ndarray]

SLOPE, CONTROL_SLOPE = 0.5, 0.3


class Design(NamedTuple):
    draw: Callable[[np.random.Generator], Table]
    formula: str
    options: dict[str, Any] = {}  # noqa: RUF012


def draw_covariates(rng: np.random.Generator, rows: int, controls: int) -> tuple[Table, np.ndarray]:
    x, z = rng.normal(size=rows), rng.normal(size=(controls, rows))
    eta = SLOPE * x + CONTROL_SLOPE * z[:5].sum(axis=0)
    return {"x": x} | {f"z{j}": column for j, column in enumerate(z)}, eta


def censor_times(rng: np.random.Generator, times: np.ndarray, mean_follow_up: float) -> Table:
    limits = rng.exponential(mean_follow_up, len(times))
    return {"time": np.minimum(times, limits), "event": times <= limits}


def draw_cohort(rng: np.random.Generator, rows: int, controls: int, follow_up: float = 2) -> Table:
    table, eta = draw_covariates(rng, rows, controls)
    return table | censor_times(rng, rng.exponential(np.exp(-eta)), follow_up)


def draw_rare_exposure(rng: np.random.Generator) -> Table:
    x = (np.arange(300) < 45) * 1.0
    return {"x": x} | censor_times(rng, rng.exponential(np.exp(-SLOPE * x)), 0.05)


def draw_clustered_cohort(rng: np.random.Generator) -> Table:
    """A Gaussian copula makes a cluster's times dependent, and keeps their marginal hazards."""
    g = np.repeat(np.arange(12), 25)
    x, noise = (rng.normal(size=(2, 12))[:, g] + rng.normal(size=(2, len(g)))) / np.sqrt(2)
    times = -log_ndtr(noise) * np.exp(-SLOPE * x)
    return {"x": x, "g": g} | censor_times(rng, times, 2)


def draw_frailty(rng: np.random.Generator, groups: int, size: int) -> Table:
    g = np.repeat(np.arange(groups), size)
    table, eta = draw_covariates(rng, len(g), 1)
    times = rng.exponential(np.exp(-eta - 0.7 * rng.normal(size=groups)[g]))
    return table | {"g": g} | censor_times(rng, times, 2)


def draw_confounded_cohort(rng: np.random.Generator) -> Table:
    u = rng.uniform(size=400)
    x = np.sin(6 * u) + 0.5 * rng.normal(size=400)
    times = rng.exponential(np.exp(-SLOPE * x - np.sin(6 * u)))
    return {"x": x, "u": u} | censor_times(rng, times, 2)


def draw_sets(rng: np.random.Generator, sets: int, size: int, controls: int) -> Table:
    table, eta = draw_covariates(rng, sets * size, controls)
    utility = (eta + rng.gumbel(size=len(eta))).reshape(sets, size)
    case = (utility == utility.max(axis=1, keepdims=True)).ravel()
    return table | {"case": case, "set": np.repeat(np.arange(sets), size)}


def draw_panel(rng: np.random.Generator, sets: int, size: int, controls: int) -> Table:
    codes = np.repeat(np.arange(sets), size)
    table, eta = draw_covariates(rng, len(codes), controls)
    return table | {
        "case": rng.random(len(eta)) < expit(eta + rng.normal(size=sets)[codes]),
        "set": codes,
    }


def draw_clustered_sets(rng: np.random.Generator) -> Table:
    """A cluster's pairs share part of their exposure difference and of their logistic error."""
    g = np.repeat(np.arange(12), 20)
    x, noise = (rng.normal(size=(2, 12))[:, g] + rng.normal(size=(2, len(g)))) / np.sqrt(2)
    is_first = np.exp(log_ndtr(noise)) < expit(SLOPE * x)
    pairs = {"x": np.r_[x, 0 * x], "case": np.r_[is_first, ~is_first]}
    return pairs | {"g": np.tile(g, 2), "set": np.tile(np.arange(len(g)), 2)}


def format_terms(controls: int) -> str:
    return " + ".join(["x", *(f"z{j}" for j in range(controls))])


def make_cox(draw: Callable[..., Table], controls: int, extra: str = "", **options: Any) -> Design:
    return Design(draw, f"Surv(time, event) ~ {format_terms(controls)}{extra}", options)


def make_matched(draw: Callable[..., Table], controls: int, **options: Any) -> Design:
    formula = f"case ~ {format_terms(controls)} + strata(set)"
    return Design(draw, formula, options | {"family": "conditional_logistic"})


DESIGNS = {
    "cox_easy": make_cox(partial(draw_cohort, rows=300, controls=2), 2),
    "cox_few_events": make_cox(partial(draw_cohort, rows=200, controls=2, follow_up=0.065), 2),
    "cox_rare_exposure": make_cox(draw_rare_exposure, 0),
    "cox_12_clusters": make_cox(draw_clustered_cohort, 0, cluster="g"),
    "cox_many_covariates": make_cox(partial(draw_cohort, rows=120, controls=19), 19),
    "cox_stratified_pairs": make_cox(partial(draw_frailty, groups=100, size=2), 1, " + strata(g)"),
    "cox_frailty": make_cox(partial(draw_frailty, groups=40, size=5), 1, " + re(g)"),
    "cox_smooth": make_cox(draw_confounded_cohort, 0, " + s(u)"),
    "matched_easy": make_matched(partial(draw_sets, sets=150, size=3, controls=2), 2),
    "matched_few_events": make_matched(partial(draw_sets, sets=15, size=4, controls=1), 1),
    "matched_few_pairs": make_matched(partial(draw_sets, sets=24, size=2, controls=1), 1),
    "matched_12_clusters": make_matched(draw_clustered_sets, 0, cluster="g"),
    "matched_many_covariates": make_matched(partial(draw_panel, sets=20, size=6, controls=19), 19),
    "matched_large_sets": make_matched(partial(draw_panel, sets=4, size=80, controls=2), 2),
}


def compute_intervals(design: Design, rng: np.random.Generator) -> list[float]:
    """Return the default limits of x, then R's."""
    fit = wilks.fit(design.formula, design.draw(rng), **design.options)
    variance = fit.cov_params("CR0" if "cluster" in design.options else "nonrobust").loc["x", "x"]
    textbook = fit.uncorrected_params["x"] + ndtri([0.025, 0.975]) * np.sqrt(variance)
    return [*fit.conf_int("x").iloc[0], *textbook]


def measure_design(name: str, reps: int, seed: int) -> str:
    rng, limits, errors = (
        np.random.default_rng(derive_seed(seed, name)),
        np.full((reps, 4), np.nan),
        0,
    )
    for row in limits:
        try:
            row[:] = compute_intervals(DESIGNS[name], rng)
        except wilks.WilksError:
            errors += 1
    lower, upper = limits[:, ::2], limits[:, 1::2]
    ours, theirs = ((lower <= SLOPE) & (upper >= SLOPE)).mean(axis=0)
    ratio = np.divide(*np.nanmedian(upper - lower, axis=0))
    return f"{ours:6.1%}  R {theirs:6.1%}  width {ratio:.2f} of R's  {errors} errors"


def measure_curves(name: str, reps: int, seed: int) -> str:
    """x is 0 or 1 and z is normal, on an exponential baseline."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    rates, weights = (
        np.exp(np.add.outer([0, SLOPE], CONTROL_SLOPE * nodes)),
        weights / weights.sum(),
    )
    means = (1 - np.exp(-rates)) / rates @ weights
    truth = np.array([np.exp(-np.exp(SLOPE)), np.exp(-rates[1]) @ weights, means[1] - means[0]])
    rng, covered = np.random.default_rng(derive_seed(seed, name)), np.zeros(3)
    g = np.arange(240) // 20
    for _ in range(reps):
        x, z, noise = rng.integers(2, size=240), rng.normal(size=240), rng.normal(size=240)
        if is_clustered := name.endswith("clusters"):
            noise = 0.5 * rng.normal(size=12)[g] + np.sqrt(0.75) * noise
        times = -log_ndtr(noise) * np.exp(-SLOPE * x - CONTROL_SLOPE * z)
        table = {"x": x, "z": z} | censor_times(rng, times, 2)
        fit = wilks.fit("Surv(time, event) ~ x + z", table, cluster=g if is_clustered else None)
        results = (
            fit.survival({"x": [1], "z": [0]}, 1),
            fit.standardized_survival("x", 1),
            fit.restricted_mean(1, "x"),
        )
        lower, upper = np.transpose([each[["lower", "upper"]].iloc[-1] for each in results])
        covered += (lower <= truth) & (truth <= upper)
    return "  ".join(f"{share:6.1%}" for share in covered / reps)


def main() -> None:
    names = [*DESIGNS, "curves_easy", "curves_12_clusters"]
    options = parse_options(__doc__, names, matches=str.startswith, reps=1000, seed=0)
    for name in options.names:
        start, measure = time.process_time(), measure_design if name in DESIGNS else measure_curves
        line = measure(name, options.reps, options.seed)
        print(f"{name:24} {line}  {time.process_time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
