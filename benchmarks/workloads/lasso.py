"""The lasso's whole path, with far more columns than rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import wilks
from benchmarks.harness import Comparison, register_workload, time_python, time_r

SETUP = "library(glmnet); y <- data$y; x <- as.matrix(data[names(data) != 'y'])"
GLMNET = """
fit <- glmnet(x, y)
list(penalty = fit$lambda, unexplained = 1 - fit$dev.ratio, beta = fit$beta@x,
     column = fit$beta@i, starts = fit$beta@p)
"""


def compute_path(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return wilks.lasso(x, y, radius=0, standardize=True).path(steps=100).table


def compute_glmnet_objectives(path: dict, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    sizes = np.abs(path["beta"]) * x.std(axis=0)[path["column"]]
    radii = np.diff(np.r_[0, np.cumsum(sizes)][path["starts"]])
    return y.var() * np.array(path["unexplained"]) / 2 + path["penalty"] * radii


@register_workload
def benchmark_lasso() -> Iterator[Comparison]:
    """The gap is the maximum relative excess of our objective over glmnet's."""
    rng = np.random.default_rng(4)
    for correlation, noise in [(0, 1), (0, 3), (0.5, 3)]:
        x = np.sqrt(1 - correlation) * rng.normal(size=(1000, 10_000))
        x += np.sqrt(correlation) * rng.normal(size=(1000, 1))
        y = x[:, :20] @ rng.normal(size=20) + noise * rng.normal(size=1000)
        ours = time_python(partial(compute_path, x, y), repeats=8)
        theirs = time_r(
            GLMNET, pd.DataFrame(x).rename(columns=str).assign(y=y), setup=SETUP, repeats=8
        )
        objectives = compute_glmnet_objectives(theirs.value, x, y)
        gap = np.max(ours.value["objective"].to_numpy()[: len(objectives)] / objectives - 1)
        label = f"lasso path, correlation {correlation}, noise {noise}"
        yield Comparison(label, ours, "glmnet", theirs, target=2, gap=gap, tolerance=1e-12)
