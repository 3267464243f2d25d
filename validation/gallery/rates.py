"""The rates 1/√n, n^(-1/3) and 1/n."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import wilks
from validation.gallery.common import THEORY, Runner, set_log_axes
from validation.nonregular_designs import DESIGNS, Design
from validation.nonregular_rates import SIZES, TOLERANCE
from validation.nonregular_rates import THEORY as RATES
from wilks.report.figures.layout import COLOURS, create_panels

REPS = 2000


def draw_heavy_tailed(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x = rng.uniform(0, 2, n)
    return {"x": x, "y": 1 + x + (0.5 + x) * rng.standard_t(3, n)}


MEDIAN = Design(draw_heavy_tailed, partial(wilks.fit, "y ~ x", family="quantile"), {"x": 1})
# A design, its target, and the exponent that theory gives.
ESTIMATORS = {
    "fullest window": (DESIGNS["window/normal"], *RATES["window/normal"]),
    "maximum score": (DESIGNS["score/two"], *RATES["score/two"]),
    "median regression": (MEDIAN, "x", -1 / 2),
    "change point": (DESIGNS["change/jump_1"], *RATES["change/jump_1"]),
}


def estimate_target(design: Design, target: str, data: object) -> float:
    return design.fit(data).uncorrected_params[target]


def make_figure(run: Runner, figure: Figure) -> pd.DataFrame:
    (axes,) = create_panels(figure, 1)
    rows = {}
    for (label, (design, target, theory)), colour in zip(ESTIMATORS.items(), COLOURS, strict=False):
        analyse, truth = partial(estimate_target, design, target), design.truth[target]
        study = run(f"rate {label}", design.draw, analyse, truth=truth, n=SIZES, reps=REPS)
        table, (exponent, error) = study.table(), study.rates().iloc[0]
        rows[label] = {
            "reps": table["reps"].iloc[0],
            "failures": table["failures"].sum(),
            "exponent": exponent,
            "mcse": error,
            "theory": theory,
            # With few replicates the Monte Carlo error alone passes the tolerance.
            "holds": abs(exponent - theory) <= max(TOLERANCE, 3 * error),
        }
        rmse, slope = table["rmse"].to_numpy(), np.power(SIZES, float(theory))
        axes.plot(SIZES, slope * np.exp(np.log(rmse / slope).mean()), **THEORY)
        axes.plot(SIZES, rmse, "o", color=colour, label=f"{label}: {exponent:.3f}")
    set_log_axes(axes, SIZES)
    axes.set_ylabel("root mean squared error")
    axes.legend(frameon=False, fontsize=9, title="fitted exponent", loc="lower left")
    return pd.DataFrame.from_dict(rows, orient="index")
