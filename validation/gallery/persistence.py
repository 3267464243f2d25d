"""Least squares in a slowly growing l1 ball predicts as well as the ball's best member."""

from functools import cache

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.sparse import identity

import wilks
from validation.gallery.common import Runner, add_legend, set_log_axes
from wilks.report.figures.layout import COLOURS, create_panels

SIZES, REPS = [50, 100, 200, 400, 800], 100
# The radius is (n/log n) to this power. Greenshtein and Ritov's theorem needs less than 1/4.
POWERS = {"0": 0, "1/5": 1 / 5, "1/2": 1 / 2}


def compute_best_coef(n: int) -> np.ndarray:
    return np.arange(1, round(n**1.2) + 1) ** -1.5


def compute_radius(n: int, power: float) -> float:
    return (n / np.log(n)) ** power


def draw(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """No linear model is true: the product of two signs is uncorrelated with every column."""
    coef = compute_best_coef(n)
    x = 2.0 * rng.integers(2, size=(n, len(coef)), dtype=np.int8) - 1
    return x, x @ coef + x[:, 0] * x[:, 1] / 2 + rng.uniform(-1, 1, n)


def compute_regret(x: np.ndarray, y: np.ndarray, n: int, power: float) -> float:
    """The fit's risk minus the best linear predictor's; exact, as the columns are orthonormal."""
    fit = wilks.lasso(x, y, radius=compute_radius(n, power), intercept=False)
    return np.sum((fit.uncorrected_params.to_numpy() - compute_best_coef(n)) ** 2)


@cache
def compute_min_regret(n: int, power: float) -> float:
    """That of the ball's best member, which is the best linear predictor's projection on it."""
    coef = compute_best_coef(n)
    if coef.sum() <= compute_radius(n, power):
        return 0.0
    return compute_regret(identity(len(coef), format="csc"), coef, n, power)


def analyse(data: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
    n = len(data[1])
    return {
        name: compute_regret(*data, n, power) - compute_min_regret(n, power)
        for name, power in POWERS.items()
    }


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    table = run("persistence", draw, analyse, n=SIZES, reps=REPS).table()
    (axes,) = create_panels(figure, 1)
    for name, colour in zip(POWERS, COLOURS, strict=False):
        rows, label = table.loc[name], "radius 1" if name == "0" else f"radius (n/log n)^({name})"
        axes.errorbar(SIZES, rows["mean"], rows["mean_mcse"], fmt="o-", color=colour, label=label)
    set_log_axes(axes, SIZES)
    axes.set_ylabel("risk above the best in the ball")
    add_legend(axes)
    return table[["reps", "failures", "mean", "mean_mcse"]].rename_axis(["power", "n"])
