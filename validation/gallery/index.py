"""The Wilks limit of the sieve profile estimator in the single-index model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import chdtri

import wilks
from validation.gallery.common import Runner, add_legend, plot_chi2_quantiles, plot_diagonal
from validation.scenarios import build_frame
from wilks.report.figures.layout import COLOURS, create_panels

SIZES, REPS = [50, 200, 800], 1000
DIRECTION = np.array([2, 2, 1]) / 3
TRUTH = "`index[x2]` = 2/3, `index[x3]` = 1/3"
# The direction has unit length, which takes one degree of freedom.
DF = len(DIRECTION) - 1


def draw(rng: np.random.Generator, n: int) -> pd.DataFrame:
    x = rng.uniform(-1, 1, (n, len(DIRECTION)))
    return build_frame(np.sin(2 * x @ DIRECTION) + 0.3 * rng.normal(size=n), x)


def analyse(data: pd.DataFrame) -> float:
    size = round(3 * len(data) ** (1 / 6))
    fit = wilks.fit(f"y ~ index(x1, x2, x3, bs='wavelet', k={size}, fx=True)", data)
    return fit.test(TRUTH, method="profile", cov_type="nonrobust").statistic


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    study = run("index", draw, analyse, n=SIZES, reps=REPS)
    results = study.table().loc["value", ["reps", "failures", "mean", "mean_mcse"]]
    (axes,) = create_panels(figure, 1)
    for (n, statistics), colour in zip(
        study.replicates.groupby("n")["estimate"], COLOURS, strict=False
    ):
        plot_chi2_quantiles(axes, statistics, DF, colour, f"n = {n}")
        results.loc[n, "beyond the 95% point"] = (statistics > chdtri(DF, 0.05)).mean()
    plot_diagonal(axes, DF)
    axes.set_ylabel("twice the log likelihood ratio")
    add_legend(axes)
    return results
