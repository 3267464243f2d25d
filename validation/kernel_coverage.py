"""Coverage of the default interval beside a kernel curve, on confounded and dependent designs.

python -m validation.kernel_coverage [--reps 2000] [SCENARIO ...]
"""

from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from validation.gauntlet import Scenario, main
from validation.scenarios import make_fitter

Table = dict[str, np.ndarray]


def draw_confounded(rng: Generator, rows: int = 200, waves: int = 5) -> Table:
    """x is mostly a sinusoid in u, and the curve contains the same sinusoid."""
    u = rng.uniform(size=rows)
    sinusoid = np.sin(2 * np.pi * waves * u)
    x = sinusoid + 0.3 * rng.normal(size=rows)
    return {"y": x + np.sin(2 * np.pi * u) + sinusoid / 2 + rng.normal(size=rows), "x": x, "u": u}


def draw_steep(rng: Generator) -> Table:
    """A skewed u, a steep curve that x follows, and an error variance that grows with x."""
    u, innovation = rng.lognormal(sigma=0.7, size=150), rng.normal(size=150)
    x = 2 * np.log(u) + innovation
    return {"y": x + 6 * np.log(u) + (0.3 + abs(innovation)) * rng.normal(size=150), "x": x, "u": u}


def draw_clustered(rng: Generator, along: str, clusters: int = 30) -> Table:
    """x and the errors have cluster effects. u varies by row, by cluster, or with time."""
    g = np.repeat(np.arange(clusters), 10)
    u = {
        "row": rng.uniform(size=len(g)),
        "cluster": rng.uniform(size=clusters)[g],
        "time": np.linspace(0, 1, len(g)),
    }[along]
    x = np.sin(6 * u) + rng.normal(size=clusters)[g] + 0.3 * rng.normal(size=len(g))
    noise = rng.normal(size=clusters)[g] + rng.normal(size=len(g))
    return {"y": x + 2 * np.sin(6 * u) + noise, "x": x, "u": u, "g": g}


def draw_light_response(rng: Generator) -> Table:
    """Light rises and falls with u, as the curve does."""
    u = rng.uniform(size=300)
    x = np.exp(1.2 * np.sin(6 * np.pi * u) + 0.6 * rng.normal(size=300))
    return {
        "y": np.sin(6 * np.pi * u) + 4 * x / (x + 1) + 0.3 * rng.normal(size=300),
        "x": x,
        "u": u,
    }


def draw_serial(rng: Generator) -> Table:
    """x, u and the errors are each autoregressive."""
    u, x, noise = lfilter([1], [1, -0.6], rng.normal(size=(3, 600)))
    x += np.sin(u)
    return {"y": x + 2 * np.sin(u) + noise, "x": x, "u": u, "t": np.arange(600)}


def make_scenario(draw, estimator: str = "profile", **options: str) -> Scenario:
    fit = make_fitter(f"y ~ x + kernel(u, estimator='{estimator}')", **options)
    return Scenario("kernel", draw, fit, "x", 1.0)


SATURATING = make_fitter("y ~ nl(a*x/(x + b)) + kernel(u)", start={"a": 3, "b": 2})
SCENARIOS = {
    "confounded": make_scenario(draw_confounded),
    "confounded_fine": make_scenario(partial(draw_confounded, rows=1000, waves=20)),
    "confounded_small": make_scenario(partial(draw_confounded, rows=60, waves=2)),
    "confounded_difference": make_scenario(draw_confounded, "difference"),
    "confounded_pairwise": make_scenario(draw_confounded, "pairwise"),
    "confounded_nonlinear": Scenario("kernel", draw_light_response, SATURATING, "b", 1.0),
    "steep": make_scenario(draw_steep),
    "clusters": make_scenario(partial(draw_clustered, along="row"), cluster="g"),
    "ten_clusters": make_scenario(partial(draw_clustered, along="row", clusters=10), cluster="g"),
    "u_by_cluster": make_scenario(partial(draw_clustered, along="cluster"), cluster="g"),
    "clusters_along_u": make_scenario(partial(draw_clustered, along="time"), cluster="g"),
    "serial": make_scenario(draw_serial, time="t"),
}

if __name__ == "__main__":
    main(SCENARIOS)
