"""Designs with known true values for the change point, the modal interval and maximum score."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

import wilks


class Design(NamedTuple):
    draw: Callable[[np.random.Generator, int], Any]
    fit: Callable[[Any], Any]
    truth: dict[str, float]


NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.exponential(size=n) - 1,
    "heavy": lambda rng, n: rng.standard_t(3, size=n) / np.sqrt(3),
}


def make_step(
    jump: float, *, threshold: float = 0.5, noise: str = "normal", ratio: float = 1
) -> Design:
    """A jump in the mean, beyond which the errors' scale is multiplied by ``ratio``."""

    def draw(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        z = rng.random(n)
        return {
            "z": z,
            "y": jump * (z > threshold) + np.where(z > threshold, ratio, 1) * NOISES[noise](rng, n),
        }

    truth = {"threshold": threshold, "Intercept": 0, "jump[Intercept]": jump}
    return Design(draw, partial(wilks.changepoint, "y ~ 1", along="z"), truth)


def make_regimes(jump: float, changing: str | None) -> Design:
    """A jump in a slope, with an error variance that grows with its covariate."""

    def draw(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        z, x, w = rng.normal(size=(3, n))
        x += z / 2
        noise = rng.normal(size=n) * np.sqrt(0.5 + x * x / 2)
        return {"z": z, "x": x, "w": w, "y": 1 + x - w + jump * x * (z > 0.3) + noise}

    fit = partial(wilks.changepoint, "y ~ x + w", along="z", changing=changing)
    return Design(draw, fit, {"threshold": 0.3, "x": 1, "jump[x]": jump})


def make_window(distribution: Any, halfwidth: float | None) -> Design:
    """The fullest window of a unimodal distribution has equal densities at its endpoints."""

    def find_center(half: float) -> float:
        start = distribution.ppf(np.linspace(1e-4, 0.9, 1000))
        mode = start[distribution.pdf(start).argmax()]
        limits = (mode - half, mode + half)
        return optimize.brentq(
            lambda c: distribution.pdf(c + half) - distribution.pdf(c - half), *limits
        )

    def compute_excess(half: float) -> float:
        return (
            distribution.cdf(find_center(half) + half)
            - distribution.cdf(find_center(half) - half)
            - 0.5
        )

    half = halfwidth or optimize.brentq(compute_excess, 0.1, 3)
    truth = {"center": find_center(half)} | ({} if halfwidth else {"halfwidth": half})
    fit = partial(wilks.modal_interval, halfwidth=halfwidth)
    return Design(lambda rng, n: distribution.rvs(n, random_state=rng), fit, truth)


def make_choice(
    coef: list[float], *, heteroskedastic: bool = False, shift: float = 0, smooth: bool = False
) -> Design:
    """A binary choice whose error has median zero. The covariates are normal about ``shift``."""
    names = [f"x{j}" for j in range(1, len(coef))]

    def draw(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        x = rng.normal(size=(len(names), n))
        noise = rng.logistic(size=n) * 0.55
        if heteroskedastic:
            noise = (rng.exponential(size=n) - np.log(2)) * (1 + x[0] ** 2) * 0.7
        x += shift
        return dict(zip(names, x, strict=True)) | {"y": coef[0] + coef[1:] @ x + noise > 0}

    truth = dict(zip(["Intercept", *names], coef / np.linalg.norm(coef), strict=True))
    return Design(draw, partial(wilks.max_score, "y ~ .", smooth=smooth), truth)


DESIGNS = {
    "change/jump_0.3": make_step(0.3),
    "change/jump_0.5": make_step(0.5),
    "change/jump_1": make_step(1),
    "change/jump_2": make_step(2),
    "change/jump_5": make_step(5),
    "change/near_edge": make_step(1, threshold=0.1),
    "change/unequal": make_step(1.5, ratio=3),
    "change/skewed": make_step(1, noise="skewed"),
    "change/heavy": make_step(1, noise="heavy"),
    "change/one_slope": make_regimes(1, "x"),
    "change/all_slopes": make_regimes(0.7, None),
    "window/normal": make_window(stats.norm(), 1),
    "window/narrow": make_window(stats.norm(), 0.2),
    "window/wide": make_window(stats.norm(), 2),
    "window/gamma": make_window(stats.gamma(3), 1),
    "window/lognormal": make_window(stats.lognorm(0.8), 0.4),
    "window/cauchy": make_window(stats.cauchy(), 1),
    "window/half_normal": make_window(stats.norm(), None),
    "window/half_gamma": make_window(stats.gamma(3), None),
    "score/two": make_choice([0.5, 1]),
    "score/two_weak": make_choice([0.2, 0.4]),
    "score/two_strong": make_choice([2, 5]),
    "score/two_on_axis": make_choice([0, 1]),
    "score/two_unequal": make_choice([0.5, 1], heteroskedastic=True),
    "score/two_shifted": make_choice([-9.5, 1], shift=10),
    "search/three": make_choice([0.5, 1, -1]),
    "search/three_unequal": make_choice([0.5, 1, -1], heteroskedastic=True),
    "search/five": make_choice([0.3, 1, -0.5, 0.5, 0]),
    "search/four_on_axis": make_choice([0, 1, 0, 0]),
    "smooth/two": make_choice([0.5, 1], smooth=True),
    "smooth/two_strong": make_choice([2, 5], smooth=True),
    "smooth/three_unequal": make_choice([0.5, 1, -1], heteroskedastic=True, smooth=True),
    "smooth/five": make_choice([0.3, 1, -0.5, 0.5, 0], smooth=True),
}
