"""Coverage beside a curve whose variable, or whose target's column, repeats or is deterministic.

python -m validation.repeats [--reps 2000] [SCENARIO ...]
"""

from functools import partial

import numpy as np

from validation.gauntlet import main
from validation.scenarios import Scenario, make_fitter


def draw_trial(rng, clusters, rows=25, drift=0.0):
    """Clusters are randomized, and u is measured once in each, or moves by ``drift`` within it."""
    group, x = np.repeat(np.arange(clusters), rows), rng.permutation(clusters) % 2 * 1.0
    u = rng.uniform(size=clusters)[group] + drift * np.tile(np.arange(rows), clusters) / rows
    y = (x / 2 + 0.3 * rng.normal(size=clusters))[group] + np.sin(3 * u)
    return {"y": rng.normal(y), "x": x[group], "u": u, "group": group}


def draw_confounded_clusters(rng, clusters=1000):
    group, u = np.repeat(np.arange(clusters), 5), rng.uniform(size=clusters)
    wave = np.sin(50 * np.pi * u)
    x = rng.normal(wave, 0.3)
    y = rng.normal(x / 2 + np.sin(2 * np.pi * u) + wave / 2)
    return {"y": rng.normal(y[group], 0.5), "x": x[group], "u": u[group], "group": group}


def draw_seasons(rng, days=1000):
    """Four rows a day share its x. The clusters are stretches of days, longer than a season."""
    day, wave = np.repeat(np.arange(days), 4), np.sin(np.arange(days) * np.pi / 20)
    x = rng.normal(wave, 0.3)
    y = (x / 2 + wave / 5)[day] + np.sin(day / 200)
    return {"y": rng.normal(y), "x": x[day], "u": day, "group": day // 100}


def draw_step(rng, n, values=None, waves=3):
    u = rng.uniform(-1, 1, n) if values is None else rng.choice(np.linspace(-1, 1, values), n)
    x = 1.0 * (u > 0.13)
    y = rng.normal(x / 2 + np.sin(waves * u) + u**2, 0.5)
    return {"y": y, "x": x, "u": u, "kink": x * (u - 0.13), "v": rng.uniform(size=n)}


def draw_harmonic(rng, days=1825):
    day = np.arange(days)
    x, other = np.cos(2 * np.pi * day / 365), np.sin(2 * np.pi * day / 365)
    return {"y": rng.normal(x / 2 + np.sin(5 * day / days)), "x": x, "other": other, "u": day}


def draw_baseline_index(rng, clusters=150):
    group, (x, z, u) = np.repeat(np.arange(clusters), 4), rng.normal(size=(3, clusters))
    y = rng.normal(np.tanh(x / 2 + np.sqrt(0.75) * z), 0.5)[group]
    return {"y": rng.normal(y, 0.2), "x": x[group], "z": z[group], "u": u[group], "group": group}


def make_scenario(draw, terms="x + s(u)", group="repeats", target="x", **options):
    return Scenario(group, draw, make_fitter(f"y ~ {terms}", **options), target, 0.5)


SCENARIOS = {
    "trial_20": make_scenario(partial(draw_trial, clusters=20), cluster="group"),
    "trial_100": make_scenario(partial(draw_trial, clusters=100), cluster="group"),
    "visits": make_scenario(partial(draw_trial, clusters=300, rows=5, drift=0.03), cluster="group"),
    "confounded_clusters": make_scenario(draw_confounded_clusters, cluster="group"),
    "seasons": make_scenario(draw_seasons, cluster="group"),
    "step": make_scenario(partial(draw_step, n=800)),
    "step_wavy": make_scenario(partial(draw_step, n=20_000, waves=12)),
    "step_50_values": make_scenario(partial(draw_step, n=5000, values=50)),
    "step_and_kink": make_scenario(partial(draw_step, n=800), "x + kink + s(u)"),
    "step_surface": make_scenario(partial(draw_step, n=2000), "x + te(u, v)"),
    "step_kernel": make_scenario(partial(draw_step, n=800), "x + kernel(u)"),
    "harmonic": make_scenario(draw_harmonic, "x + other + s(u)"),
    "baseline_index": make_scenario(
        draw_baseline_index, "index(x, z, u)", "frontier", "index[x]", cluster="group"
    ),
}

if __name__ == "__main__":
    main(SCENARIOS)
