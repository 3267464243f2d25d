"""Why subsampling is the cube-root interval, and whether the test of no change keeps its level.

python -m validation.nonregular_methods [--reps 1000]
"""

from functools import partial

import numpy as np

import wilks
from validation.harness import parse_options
from validation.nonregular_designs import DESIGNS, make_regimes, make_step
from wilks.nonregular.modal_interval import find_best_window

ROWS = 500
WINDOWS = {"window/normal": 1, "window/gamma": 1, "window/half_normal": None}
NULLS = {
    "normal": make_step(0),
    "skewed": make_step(0, noise="skewed"),
    "heavy": make_step(0, noise="heavy"),
    "unequal": make_step(0, threshold=0.8, ratio=3),
    "three coefficients": make_regimes(0, None),
    "power at a jump of 0.3": make_step(0.3),
}


def compute_intervals(halfwidth: float | None, x: np.ndarray) -> dict[str, dict[str, tuple]]:
    def find_center(values: np.ndarray) -> float:
        return find_best_window(np.sort(values), halfwidth).center

    estimate = find_center(x)
    resampled = [find_center(item) for item in np.random.default_rng(0).choice(x, (200, len(x)))]
    # Six median-unbiased estimates all fall on one side with probability 1/32.
    parts = [find_center(item) for item in np.array_split(x, 6)]
    limits = {
        "subsampling": wilks.modal_interval(x, halfwidth=halfwidth).conf_int("center").iloc[0],
        "hull of six splits": (min(parts), max(parts)),
        "basic bootstrap": 2 * estimate - np.quantile(resampled, [0.975, 0.025]),
    }
    return {method: {"center": (estimate, *pair)} for method, pair in limits.items()}


def main() -> None:
    run = partial(wilks.study.run, n=ROWS, reps=parse_options(__doc__, reps=1000).reps, seed=1)
    for name, halfwidth in WINDOWS.items():
        draw, _, truth = DESIGNS[name]
        study = run(draw, partial(compute_intervals, halfwidth), truth=truth["center"])
        print(name, study.table()[["coverage", "width"]].round(3), sep="\n", flush=True)
    for name, (draw, fit, _) in NULLS.items():
        study = run(draw, lambda data, fit=fit: float(fit(data).test(reps=199).p_value <= 0.05))
        print(f"{name:24}rejects {study.table()['mean'].iloc[0]:.1%}", flush=True)


if __name__ == "__main__":
    main()
