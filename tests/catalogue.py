"""Every family, term and kind of user's function, on one table in which `a` is 0.5 and `b` is 0."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import wilks

ROWS = 240
FAMILIES = {
    "gaussian": ("gaussian", lambda eta, rng: rng.normal(eta, 0.5)),
    "logit": ("binomial", lambda eta, rng: rng.binomial(1, expit(eta))),
    "probit": (wilks.Binomial(link="probit"), lambda eta, rng: rng.binomial(1, ndtr(eta))),
    "cloglog": (
        wilks.Binomial(link="cloglog"),
        lambda eta, rng: rng.binomial(1, -np.expm1(-np.exp(eta))),
    ),
    "poisson": ("poisson", lambda eta, rng: rng.poisson(3 * np.exp(eta))),
    "gamma": ("gamma", lambda eta, rng: rng.gamma(4, np.exp(eta))),
    "negative_binomial": (
        "negative_binomial",
        lambda eta, rng: rng.poisson(rng.gamma(4, np.exp(eta))),
    ),
    "huber": ("huber", lambda eta, rng: eta + rng.standard_t(4, len(eta)) / 2),
    "quantile": ("quantile", lambda eta, rng: eta + rng.standard_t(4, len(eta)) / 2),
}


def compute_sine(data):
    return np.sin(2 * np.pi * data.u)


TERMS = {
    "linear": ("u", lambda data: data.u - 0.5),
    "absorbed": ("C(person)", lambda data: np.sin(data.person) / 2),
    "smooth": ("s(u)", compute_sine),
    "cr": ("s(u, k=8, bs='cr')", compute_sine),
    "cc": ("s(u, k=8, bs='cc')", compute_sine),
    "fourier": ("s(u, k=7, bs='fourier', fx=True)", compute_sine),
    "wavelet": ("s(u, k=8, bs='wavelet')", compute_sine),
    "by_factor": (
        "half + s(u, k=6, by=half)",
        lambda data: compute_sine(data) * (data.half == "late"),
    ),
    "by_number": ("s(u, k=6, by=v)", lambda data: compute_sine(data) * data.v / 2),
    "tensor": ("te(u, v, k=4)", lambda data: compute_sine(data) + data.u * data.v / 2),
    "random": ("re(site)", lambda data: np.sin(data.site)),
    "ridge": ("ridge(u, v, w)", lambda data: (data.v - data.w) / 3),
    "nonlinear": ("nl(V*exp(-K*u))", lambda data: 3 * np.exp(-5 * data.u) - 0.6),
    "index": ("index(v, w, k=6)", lambda data: np.tanh(data.v + data.w)),
    "kernel": ("kernel(u)", compute_sine),
    "kernel_linear": (
        "nl(V*exp(-K*u)) + kernel(v, estimator='linear')",
        lambda data: 3 * np.exp(-5 * data.u) + np.sin(data.v),
    ),
    "kernel_difference": ("kernel(u, estimator='difference')", compute_sine),
    "kernel_pairwise": ("kernel(u, estimator='pairwise')", compute_sine),
}


def compute_residual(params, data):
    return data["y"] - params["c"] - params["a"] * data["a"] - params["b"] * data["b"]


def compute_moments(instruments, score, params, data):
    columns = np.array([np.ones(len(data["y"])), *(data[name] for name in instruments)])
    return (columns * score(compute_residual(params, data))).T


def compute_squares_criterion(params, data):
    """The log likelihood, since the variance is 1/3."""
    return -1.5 * compute_residual(params, data) ** 2


def compute_absolute_criterion(params, data):
    return -1.5 * np.abs(compute_residual(params, data))


FUNCTIONS = {
    "criterion": (wilks.maximize, compute_squares_criterion),
    "cornered": (wilks.maximize, compute_absolute_criterion),
    "equations": (wilks.solve, partial(compute_moments, "ab", np.asarray)),
    "stepped": (wilks.solve, partial(compute_moments, "ab", np.sign)),
    "gmm": (wilks.solve, partial(compute_moments, "abv", np.asarray)),
}

MODELS = (
    *(f"{family}:linear" for family in FAMILIES),
    *(f"gaussian:{term}" for term in TERMS if term != "linear"),
    *("logit:smooth", "poisson:random", "huber:smooth"),
    *FUNCTIONS,
)
"""Each family, each term and each function, and the pairs that take a path of their own."""


def make_table(model, seed=0):
    """The rows for a model such as "poisson:smooth" or "gmm". They are a copy."""
    return _make_cached_table(model, seed).copy()


@cache
def _make_cached_table(model, seed):
    family, term = ("gaussian", "linear") if model in FUNCTIONS else model.split(":")
    rng, row = np.random.default_rng(seed), np.arange(ROWS)
    data = pd.DataFrame(rng.normal(size=(ROWS, 4)), columns=[*"abvw"]).assign(
        u=rng.uniform(size=ROWS),
        person=row // 4,
        site=row // 8,
        half=np.where(row % 2, "late", "early"),
        day=rng.permutation(ROWS),
        weight=rng.integers(1, 4, ROWS).astype(float),
    )
    eta = np.asarray(0.5 * data.a + TERMS[term][1](data))
    return data.assign(y=FAMILIES[family][1](eta, rng).astype(float))


def fit_model(model, data, **options):
    if model in FUNCTIONS:
        entry, function = FUNCTIONS[model]
        # Plain arrays, since pandas would take most of the time.
        columns = {name: np.asarray(data[name]) for name in data.columns}
        return entry(function, columns, dict.fromkeys("cab", 0.0), **options)
    family, term = model.split(":")
    formula = f"y ~ a + b + {TERMS[term][0]}"
    start = {"V": 1, "K": 3} if "nl(" in formula else None
    return wilks.fit(formula, data, family=FAMILIES[family][0], start=start, **options)


def make_nonregular_table():
    data = make_table("gaussian:linear")
    return data.assign(jumping=data.y + 2 * (data.v > 0.3), choice=data.y > 0)


def fit_modal_interval(data, **options):
    return wilks.modal_interval(data["a"], **options)


NONREGULAR = {
    "changepoint": (partial(wilks.changepoint, "jumping ~ a", along="v"), "threshold", 0.3),
    "max_score": (partial(wilks.max_score, "choice ~ a"), "Intercept", 0),
    "smooth_score": (partial(wilks.max_score, "choice ~ a", smooth=True), "Intercept", 0),
    "window": (partial(fit_modal_interval, halfwidth=1), "center", 0),
    "shortest_half": (fit_modal_interval, "center", 0),
    "lasso": (partial(wilks.lasso, "y ~ a + b + u + v + w"), "a", 0.5),
}
"""Each estimator's call, one of its targets, and that target's true value."""
