"""Fisher and Wilks fail as p nears √n (Andresen and Spokoiny), and calibration repairs it."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import chdtri, ndtri

import wilks
from validation.gallery.common import THEORY, Runner, add_legend, plot_chi2_quantiles, plot_diagonal
from validation.scenarios import evaluate_curved_mean
from wilks.report.figures.layout import COLOURS, GREY, create_panels

ROWS, DIMENSIONS, REPS = 100, (2, 5, 10, 20), 400


def draw(p: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {"first": rng.normal(size=ROWS), "rest": rng.normal(size=(ROWS, p - 1))}


def analyse(data: dict[str, np.ndarray]) -> dict:
    start = {"theta": 0.0, "eta": np.zeros(data["rest"].shape[1])}
    fit = wilks.maximize(evaluate_curved_mean, data, start)
    ratio = fit.test("theta = 0", method="profile", cov_type="nonrobust").statistic
    return {
        "Wald": fit.table("theta", cov_type="nonrobust"),
        "ratio": {"theta": ratio},
        "calibrated": fit,
    }


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    fisher, ratio, coverage = create_panels(figure, 3)
    levels, rows = np.arange(1, 100) / 100, {}
    for p, colour in zip(DIMENSIONS, COLOURS, strict=False):
        study = run(f"critical_{p}", partial(draw, p), analyse, truth={"theta": 0}, reps=REPS)
        table = study.table().droplevel("target")
        estimates = study.replicates.pivot(index="replicate", columns="method", values="estimate")
        label = f"p/√n = {p / ROWS**0.5:g}"
        errors = np.quantile(ROWS**0.5 * estimates["Wald"], levels)
        fisher.plot(ndtri(levels), errors, color=colour, label=label)
        plot_chi2_quantiles(ratio, estimates["ratio"], 1, colour, label)
        reps = table.loc["Wald", "reps"]
        rows[p / ROWS**0.5] = {
            "reps": reps,
            "failures": table["failures"].max(),
            "√n bias": ROWS**0.5 * table.loc["Wald", "bias"],
            "√n bias, calibrated": ROWS**0.5 * table.loc["calibrated", "bias"],
            "mean ratio": table.loc["ratio", "mean"],
            "Wald": table.loc["Wald", "coverage"],
            "profile": (estimates["ratio"] <= chdtri(1, 0.05)).sum() / reps,
            "calibrated": table.loc["calibrated", "coverage"],
            "width over Wald's": table.loc["calibrated", "width"] / table.loc["Wald", "width"],
        }
    results = pd.DataFrame(rows).T.rename_axis("p/√n")
    fisher.plot(*[ndtri([0.01, 0.99])] * 2, **THEORY)
    fisher.set(title="Fisher", xlabel="quantile of N(0, 1)", ylabel="√n × error of the maximizer")
    plot_diagonal(ratio, 1)
    ratio.set(title="Wilks", ylabel="twice the log likelihood ratio")
    for method, colour, marker in [
        ("Wald", GREY, "s"),
        ("profile", "0.7", "^"),
        ("calibrated", "k", "o"),
    ]:
        rate = results[method]
        error = np.sqrt(rate * (1 - rate) / results["reps"])
        coverage.errorbar(results.index, rate, error, color=colour, marker=marker, label=method)
    coverage.axhline(0.95, **THEORY)
    coverage.set(title="95% intervals", xlabel="p/√n", ylabel="coverage")
    add_legend(fisher)
    add_legend(coverage)
    return results
