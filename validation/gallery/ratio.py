"""The generalized likelihood ratio's null distribution, partially nonlinear (Li and Nie)."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import wilks
from validation.gallery.common import Runner, add_legend, plot_chi2_quantiles, plot_diagonal
from wilks.report.figures.layout import COLOURS, create_panels

ROWS, REPS = 400, 1000


class Null(NamedTuple):
    """y = level + a·x/(x + b) + noise, with no curve in u."""

    level: float
    a: float
    b: float
    noise: float
    skewed: bool = False


NULLS = {
    "base": Null(0, 8, 1, 0.5),
    "other parameters": Null(10, -30, 0.3, 2),
    "skewed noise": Null(0, 8, 1, 0.5, skewed=True),
}


def draw(null: Null, rng: np.random.Generator) -> tuple[dict[str, np.ndarray], int]:
    u, x = np.linspace(0, 1, ROWS), 4 * rng.uniform(size=ROWS) ** 2
    noise = rng.exponential(size=ROWS) - 1 if null.skewed else rng.normal(size=ROWS)
    y = null.level + null.a * x / (x + null.b) + null.noise * noise
    return {"y": y, "x": x, "u": u}, int(rng.integers(2**31))


def analyse(null: Null, sample: tuple[dict[str, np.ndarray], int]) -> dict[str, float]:
    data, seed = sample
    fit = wilks.fit("y ~ nl(a*x/(x + b)) + kernel(u, h=0.1)", data, start={"a": null.a, "b": 0.5})
    test = fit.test("kernel(u)", reps=199, seed=seed)
    return {
        "statistic": test.details["chi2_statistic"],
        "df": test.df,
        "limit rejects": test.details["chi2_p_value"] <= 0.05,
        "bootstrap rejects": test.p_value <= 0.05,
    }


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    (axes,) = create_panels(figure, 1)
    rows = {}
    for (name, null), colour in zip(NULLS.items(), COLOURS, strict=False):
        study = run(f"ratio {name}", partial(draw, null), partial(analyse, null), reps=REPS)
        table, statistics = study.table(), study.replicates.query("target == 'statistic'")
        rows[name] = {**table.loc["df", ["reps", "failures"]], **table["mean"]}
        plot_chi2_quantiles(axes, statistics["estimate"], rows[name]["df"], colour, name)
    plot_diagonal(axes, rows["base"]["df"])
    axes.set_ylabel("scaled likelihood ratio")
    add_legend(axes)
    return pd.DataFrame.from_dict(rows, orient="index")
