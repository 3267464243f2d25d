"""Coverage of the 95% intervals of the quantile, Huber and negative binomial families.

python -m validation.families [PREFIX ...] [--reps 400] [--seed 0] [--methods calibrated wald]

An exception counts as noncoverage. Width is the median over the estimates' central 95% range.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

import wilks
from validation.harness import parse_options

Table = dict[str, np.ndarray]
Draw = Callable[[np.random.Generator], Table]


class Case(NamedTuple):
    draw: Draw
    formula: str
    family: Any
    truth: float = 1.0
    options: dict[str, Any] | None = None
    target: str = "x"


def draw_linear(
    rng: np.random.Generator, rows: int, *, sd_slope: float = 0, control_count: int = 1
) -> Table:
    x, z = rng.uniform(0, 2, rows), rng.normal(size=(control_count, rows))
    y = x + z[0] + (0.5 + sd_slope * x) * rng.normal(size=rows)
    return {"y": y, "x": x} | {f"z{j}": column for j, column in enumerate(z)}


def draw_heavy_tailed(rng: np.random.Generator, rows: int, control_count: int = 1) -> Table:
    data = draw_linear(rng, rows, control_count=control_count)
    return data | {"y": data["x"] + (0.3 + data["x"] ** 2) * rng.standard_t(2, rows)}


def draw_clustered(rng: np.random.Generator, groups: int) -> Table:
    g = np.repeat(np.arange(groups), 10)
    x, noise = rng.normal(size=(2, groups))[:, g] + rng.normal(size=(2, len(g)))
    return {"y": x + noise, "x": x, "g": g}


def draw_panel(rng: np.random.Generator, periods: int = 5) -> Table:
    g = np.arange(300) // periods
    effect = rng.normal(size=300)[g]
    x = effect + rng.normal(size=300)
    return {"y": x + effect + rng.standard_t(3, 300), "x": x, "g": g}


def draw_tied(rng: np.random.Generator) -> Table:
    x = rng.integers(0, 2, 300)
    return {"y": x + rng.poisson(3.65, 300), "x": x}


def draw_rounded(rng: np.random.Generator) -> Table:
    x = rng.normal(size=300)
    return {"y": np.round(x + 2 * rng.normal(size=300)), "x": x}


def draw_confounded(rng: np.random.Generator) -> Table:
    u = rng.uniform(size=300)
    x = np.sin(9 * u) + 0.5 * rng.normal(size=300)
    return {"y": x + np.sin(9 * u) + rng.standard_t(3, 300), "x": x, "u": u}


def draw_saturating(rng: np.random.Generator) -> Table:
    u = rng.uniform(0.1, 5, 100)
    return {"y": 5 * u / (1 + u) + 0.4 * rng.standard_t(3, 100), "u": u}


def draw_single_index(rng: np.random.Generator) -> Table:
    x, z, w = rng.normal(size=(3, 300))
    y = 2 * np.tanh(0.8 * z + 0.6 * x) + 0.5 * rng.standard_t(3, 300)
    return {"y": y, "x": x, "z": z, "w": w}


def draw_counts(
    rng: np.random.Generator,
    rows: int,
    shape: float,
    *,
    amplitude: float = 0,
    cluster_sd: float = 0,
) -> Table:
    u, g = rng.uniform(size=rows), np.arange(rows) // 10
    effects = cluster_sd * rng.normal(size=(2, rows))[:, g]
    x = amplitude * np.sin(9 * u) + effects[0] + 0.5 * rng.normal(size=rows)
    mean = np.exp(0.5 + x + amplitude * np.sin(9 * u) + effects[1])
    return {"y": rng.poisson(rng.gamma(shape, mean / shape)), "x": x, "u": u, "g": g}


def build_cases() -> dict[str, Case]:
    few, by_group = "y ~ x + z0", {"cluster": "g"}
    many = "y ~ x + " + " + ".join(f"z{j}" for j in range(30))
    cases = {}
    for name in ("quantile", "huber"):
        cases |= {
            f"{name}_n25": Case(partial(draw_linear, rows=25), few, name),
            f"{name}_unequal": Case(partial(draw_heavy_tailed, rows=200), few, name),
            f"{name}_p32_n150": Case(partial(draw_linear, rows=150, control_count=30), many, name),
            f"{name}_12_clusters": Case(
                partial(draw_clustered, groups=12), "y ~ x", name, 1, by_group
            ),
            f"{name}_panel": Case(draw_panel, "y ~ x + C(g)", name),
            f"{name}_pairs": Case(
                partial(draw_panel, periods=2), "y ~ x + C(g)", name, 1, by_group
            ),
            f"{name}_index": Case(
                draw_single_index, "y ~ index(z, x, w)", name, 0.6, target="index[x]"
            ),
            f"{name}_rounded": Case(draw_rounded, "y ~ x", name),
            f"{name}_smooth": Case(draw_confounded, "y ~ x + s(u)", name),
            f"{name}_nonlinear": Case(
                draw_saturating, "y ~ nl(v * u / (x + u))", name, 1, {"start": {"v": 3, "x": 2}}
            ),
        }
    high, upper = wilks.Quantile(0.9), 1 + ndtri(0.9)
    nb = "negative_binomial"
    return cases | {
        "quantile_ties": Case(draw_tied, "y ~ x", "quantile"),
        "level90_unequal": Case(partial(draw_linear, rows=200, sd_slope=1), few, high, upper),
        "level90_clusters": Case(partial(draw_clustered, groups=30), "y ~ x", high, 1, by_group),
        "level90_smooth": Case(draw_confounded, "y ~ x + s(u)", high),
        "level90_p32_n300": Case(partial(draw_linear, rows=300, control_count=30), many, high),
        "level02_n400": Case(partial(draw_linear, rows=400), few, wilks.Quantile(0.02)),
        "counts_n40": Case(partial(draw_counts, rows=40, shape=1), "y ~ x", nb),
        "counts_overdispersed": Case(partial(draw_counts, rows=200, shape=0.3), "y ~ x", nb),
        "counts_poisson": Case(partial(draw_counts, rows=100, shape=1e9), "y ~ x", nb),
        "counts_smooth": Case(
            partial(draw_counts, rows=300, shape=2, amplitude=0.7), "y ~ x + s(u)", nb
        ),
        "counts_clusters": Case(
            partial(draw_counts, rows=200, shape=2, cluster_sd=0.5), "y ~ x", nb, 1, by_group
        ),
    }


def measure_coverage(case: Case, methods: list[str], reps: int, seed: int) -> str:
    def analyse(data: Table) -> dict[str, Any]:
        fit = wilks.fit(case.formula, data, family=case.family, **case.options or {})
        estimates.append(fit.uncorrected_params[case.target])
        return {method: fit.table(case.target, method=method) for method in methods}

    estimates: list[float] = []
    study = wilks.study.run(
        case.draw, analyse, truth={case.target: case.truth}, reps=reps, seed=seed
    )
    central = np.ptp(np.quantile(estimates, [0.025, 0.975]))
    rows = study.table().droplevel("target").loc[methods].itertuples()
    cells = "".join(f"{row.coverage:9.1%} {row.width / central:5.2f}" for row in rows)
    return cells + "".join(f"  {message}" for message in study.failures["message"][:1])


def main() -> None:
    parser, all_cases = argparse.ArgumentParser(), build_cases()
    parser.add_argument("--methods", nargs="+", default=["calibrated", "wald"])
    options = parse_options(
        __doc__, all_cases, matches=str.startswith, parser=parser, reps=400, seed=0
    )
    print(" " * 22 + "".join(f"{method:>15}" for method in options.methods))
    for name in options.names:
        start = time.process_time()
        line = measure_coverage(all_cases[name], options.methods, options.reps, options.seed)
        print(f"{name:22}{line}  ({time.process_time() - start:.1f} s)", flush=True)


if __name__ == "__main__":
    main()
