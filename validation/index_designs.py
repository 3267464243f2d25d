"""Simulated single-index models."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks


@dataclass(frozen=True)
class Design:
    """A response whose predictor is link(θᵀx), plus a line and a smooth if ``beside``."""

    link: Callable[[np.ndarray], np.ndarray]
    rows: int
    columns: int
    covariates: str = "normal"
    family: str = "gaussian"
    options: str = ""
    beside: bool = False

    def draw(self, theta: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        shape = self.rows, self.columns
        x = rng.normal(size=shape)
        if self.covariates == "uniform":
            x = rng.uniform(-1, 1, shape) * 3**0.5
        elif self.covariates == "correlated":
            x = 0.7**0.5 * x + 0.3**0.5 * rng.normal(size=(self.rows, 1))
        elif self.covariates == "skewed":
            x = (rng.gamma(3, size=shape) - 3) / 3**0.5
        elif self.covariates == "lognormal":
            x = (np.exp(x) - 1.65) / 2.16
        data = pd.DataFrame(x).add_prefix("x")
        predictor = self.link(x @ theta)
        if self.beside:
            data["v"] = x[:, 1] + rng.normal(size=self.rows)
            data["u"] = rng.uniform(size=self.rows)
            predictor += 2 * data["v"] + 2 * np.sin(2 * np.pi * data["u"])
        if self.family == "binomial":
            data["y"] = rng.binomial(1, expit(predictor))
        elif self.family == "poisson":
            data["y"] = rng.poisson(np.exp(predictor))
        else:
            data["y"] = rng.normal(predictor, 0.5)
        return data

    def fit(self, data: pd.DataFrame) -> wilks.Fit:
        formula = f"y ~ index({', '.join(data.filter(like='x'))}{self.options})"
        return wilks.fit(formula + " + v + s(u)" * self.beside, data, family=self.family)


def evaluate_cosine(u: np.ndarray) -> np.ndarray:
    return np.cos(2 * u)
