"""Andresen and Spokoiny's Remark 2.20: the Wald interval's exact coverage, at n = 10,000."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from validation.gallery.common import THEORY, Runner, add_legend
from wilks.report.figures.layout import BLUE, create_panels
from wilks.theory import critical_coverage

ROWS, DIMENSIONS, REPS = 10_000, (10, 100, 200), 50_000


def draw(p: int, rng: np.random.Generator) -> np.ndarray:
    """The column means, which are sufficient."""
    return rng.normal(size=p) / ROWS**0.5


def compute_wald_interval(means: np.ndarray) -> tuple[float, float, float]:
    """The maximizer in closed form, since `maximize` takes a second on 200 parameters."""
    estimate, half_width = means[0] - means[1:] @ means[1:], ndtri(0.975) / ROWS**0.5
    return estimate, estimate - half_width, estimate + half_width


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    tables = [
        run(f"exact_{p}", partial(draw, p), compute_wald_interval, truth=0, reps=REPS).table()
        for p in DIMENSIONS
    ]
    results = pd.concat(tables)[["reps", "coverage", "coverage_mcse"]]
    results.index = pd.Index(DIMENSIONS, name="p")
    results["exact"] = exact = np.array([critical_coverage(ROWS, p) for p in DIMENSIONS])
    error = np.sqrt(exact * (1 - exact) / results["reps"])
    results["holds"] = (results["coverage"] - exact).abs() <= 3 * error

    (axes,) = create_panels(figure, 1)
    grid = range(2, 403, 10)
    axes.plot(grid, [critical_coverage(ROWS, p) for p in grid], color="k", label="exact")
    axes.plot(DIMENSIONS, results["coverage"], "o", color=BLUE, label="simulated")
    axes.axhline(0.95, **THEORY)
    axes.set(xlabel="p, at √n = 100", ylabel="coverage of the textbook 95% interval", ylim=(0, 1))
    add_legend(axes)
    return results
