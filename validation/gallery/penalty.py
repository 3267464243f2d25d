"""Effective against nominal dimension, and the bias-variance tradeoff (Spokoiny)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import wilks
from validation.gallery.common import THEORY, Runner, add_legend
from wilks.report.figures.layout import BLUE, COLOURS, RED, create_panels

ROWS, ERROR_SD, REPS = 400, 0.5, 300
SIZES, SIZE = (5, 7, 11, 15, 21, 31, 41, 61, 81), 61
SMOOTHING_PARAMETERS = np.logspace(-7, -1, 7)
GRID = (np.arange(ROWS) + 0.5) / ROWS
CURVE = np.sin(2 * np.pi * GRID) + np.exp(-(((GRID - 0.6) / 0.08) ** 2))


def fit_smooth(y: np.ndarray, sp: float | None, size: int = SIZE) -> wilks.Fit:
    fixed = "" if sp is None else f", sp={sp:g}"
    return wilks.fit(f"y ~ s(u, bs='fourier', k={size}{fixed})", {"y": y, "u": GRID})


def draw(rng: np.random.Generator) -> np.ndarray:
    return CURVE + ERROR_SD * rng.normal(size=ROWS)


def compute_mse(fit: wilks.Fit, curve: np.ndarray) -> float:
    return np.mean((fit.fittedvalues.to_numpy() - curve) ** 2)


def simulate_tradeoff(run: Runner) -> pd.DataFrame:
    # The fit is linear in the response, so without noise it is the penalized target.
    targets = {f"{sp:g}": fit_smooth(CURVE, sp) for sp in SMOOTHING_PARAMETERS}

    def analyse(y: np.ndarray) -> dict:
        measures = {}
        for name, target in targets.items():
            fit = fit_smooth(y, float(name))
            variance = compute_mse(fit, target.fittedvalues.to_numpy())
            measures[name] = {
                "dimension": fit.edf,
                "variance": variance,
                "risk": compute_mse(fit, CURVE),
            }
        selected = fit_smooth(y, None)
        return measures | {
            "REML": {"dimension": selected.edf, "risk": compute_mse(selected, CURVE)}
        }

    table = run("penalty", draw, analyse, reps=REPS).table()
    results = table["mean"].unstack().loc[[*targets, "REML"]].rename_axis(index="sp", columns=None)
    results["risk_mcse"] = table["mean_mcse"].unstack()["risk"]
    results["bias²"] = pd.Series({name: compute_mse(fit, CURVE) for name, fit in targets.items()})
    results["bound"] = results["bias²"] + ERROR_SD**2 * results["dimension"] / ROWS
    return results.assign(reps=table["reps"].iloc[0])


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    dimension, risk = create_panels(figure, 2)
    for sp, colour in zip(SMOOTHING_PARAMETERS[1::2], COLOURS[3:], strict=True):
        effective = [fit_smooth(CURVE, sp, size).edf for size in SIZES]
        dimension.plot(SIZES, effective, "o-", color=colour, ms=4, label=f"sp = {sp:.0e}")
    dimension.plot([0, 50], [0, 50], label="no penalty", **THEORY)
    dimension.set(xlabel="nominal dimension", ylabel="effective dimension")

    results = simulate_tradeoff(run)
    fixed = results.drop("REML").set_index("dimension")
    for name, colour in [("bias²", RED), ("variance", COLOURS[2]), ("risk", BLUE)]:
        risk.plot(fixed[name], "o-", color=colour, ms=4, label=name)
    risk.plot(fixed["bound"], label="bound", **THEORY)
    risk.plot(*results.loc["REML", ["dimension", "risk"]], "k*", ms=10, label="REML")
    risk.set(xlabel="effective dimension", ylabel="mean squared error", ylim=(-0.002, 0.06))
    add_legend(dimension)
    risk.legend(frameon=False, fontsize=9, ncols=2)
    return results
