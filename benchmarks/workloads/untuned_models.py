"""Kernel, nonlinear, index, quantile and custom models on a table of skewed and tied columns.

On one thread each is timed to its standard errors against the fastest peer that fits it. At a
million rows its summary is timed against its fit, and the fit's peak allocation is traced.
"""

import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks
from benchmarks.harness import (
    Budget,
    Comparison,
    Timing,
    compute_max_gap,
    compute_wald_estimates,
    register_survey,
    time_python,
    time_r,
)

MEDIUM, LARGE = 20_000, 1_000_000
COLUMNS = ["x1", "x2", "x3", "x4"]
LINEAR, CURVE, START = "x1 + x2 + x3", "V*x1/(x1 + K)", {"V": 2, "K": 1}


def simulate_data(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    u, x1 = rng.lognormal(0, 0.7, rows), rng.exponential(size=rows)
    x2, x4 = 1.0 * rng.binomial(1, 0.1, rows), 1.0 * rng.poisson(3, rows)
    x3, noise = rng.normal(np.log(u)), rng.standard_t(5, rows) * (0.5 + 0.2 * x2)
    y = np.sin(2 * np.log(u)) + x1 / 2 - x2 + x3 / 5 + noise
    return pd.DataFrame(
        {"u": u, "x1": x1, "x2": x2, "x3": x3, "x4": x4, "y": y, "rounded": np.round(2 * y)}
    ).assign(
        tied=np.round(3 * u, 1),
        g=rng.choice(12, rows, p=np.arange(1, 13) / 78),
        many=rng.integers(rows // 8, size=rows),
        few=rng.integers(10, size=rows),
        rising=3 * x1 / (x1 + 0.7) + noise,
        linked=2 * np.tanh(x1 / 2 - x2 + x3 / 2 + x4 / 10 - 0.5) + noise,
        event=rng.binomial(1, expit(x3 - x2 - 0.3 * x1)),
        stepped=x1 + (u > 1.3) + noise,
    )


def make_fitter(formula: str, **options: Any) -> Callable[[pd.DataFrame], wilks.Fit]:
    return partial(wilks.fit, formula, **options)


def to_arrays(data: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return data["event"].to_numpy(float), np.vstack([np.ones(len(data)), data[COLUMNS].T])


def evaluate_likelihood(params: dict[str, Any], data: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    eta = params["b"] @ data[1]
    return data[0] * eta - np.logaddexp(0, eta)


def evaluate_scores(params: dict[str, Any], data: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return (data[1] * (data[0] - expit(params["b"] @ data[1]))).T


def time_iminuit(data: pd.DataFrame) -> Timing:
    from iminuit import Minuit

    def fit_peer() -> np.ndarray:
        inputs = to_arrays(data)
        minuit = Minuit(lambda b: -evaluate_likelihood({"b": b}, inputs).sum(), np.zeros(5))
        minuit.errordef = Minuit.LIKELIHOOD
        return np.array(minuit.migrad().hesse().values)

    return time_python(fit_peer, repeats=1)


def time_delicatessen(data: pd.DataFrame) -> Timing:
    from delicatessen import MEstimator

    def fit_peer() -> np.ndarray:
        inputs = to_arrays(data)
        estimator = MEstimator(
            lambda theta: evaluate_scores({"b": theta}, inputs).T, init=[0.0] * 5
        )
        estimator.estimate()
        return estimator.theta

    return time_python(fit_peer, repeats=1)


def time_pyqreg(response: str, level: float, factor: bool, data: pd.DataFrame) -> Timing:
    from pyqreg import QuantReg

    def fit_peer() -> np.ndarray:
        levels = [data["g"] == level for level in range(1, 12 * factor)]
        columns = np.array([np.ones(len(data)), data["x1"], data["x2"], data["x3"], *levels]).T
        return QuantReg(data[response].to_numpy(), columns).fit(level).params

    return time_python(fit_peer, repeats=1)


def make_r_timer(code: str, setup: str = "") -> Callable[[pd.DataFrame], Timing]:
    return partial(time_r, code, setup=setup, repeats=1)


NPPLREG = make_r_timer(
    """x <- data[c("x1", "x2", "x3")]; h <- matrix(0.3 / sqrt(5), 4, 1)
    widths <- npplregbw(xdat = x, ydat = data$y, zdat = data["u"], bws = h,
      bandwidth.compute = FALSE, regtype = "ll", ckertype = "epanechnikov")
    unname(coef(npplreg(widths, txdat = x, tydat = data$y, tzdat = data["u"])))""",
    "library(np); options(np.messages = FALSE, np.tree = TRUE)",
)
NLS = make_r_timer(f"coef(summary(nls(rising ~ {CURVE}, data, list(V = 2, K = 1))))[, 1]")
GROUPED_NLS = make_r_timer(
    """fit <- nls(rising ~ V[g + 1]*x1/(x1 + K), data, list(V = rep(2, 12), K = 1))
    unname(coef(summary(fit))[, 1])"""
)
PPR = make_r_timer(
    "a <- ppr(linked ~ x1 + x2 + x3 + x4, data = data, nterms = 1)$alpha; unname(a * sign(a[1]))"
)
GLMNET = make_r_timer(
    "as.numeric(coef(cv.glmnet(x, data$y), s = 'lambda.min'))",
    "library(glmnet); x <- as.matrix(data[c('x1', 'x2', 'x3', 'x4', 'u')])",
)


class Case(NamedTuple):
    """A fit, and a peer that must come within ``tolerance`` errors of it at up to ``rows``."""

    fit: Callable[[pd.DataFrame], Any]
    peer: str = ""
    time_peer: Callable[[pd.DataFrame], Timing] | None = None
    rows: int = LARGE
    tolerance: float = 0.05


def make_quantile_case(level: float, factor: bool = False, **options: Any) -> Case:
    fit = make_fitter(f"y ~ {LINEAR}" + " + C(g)" * factor, family=wilks.Quantile(level), **options)
    # In a tail, or among a level's rows, the optimum is flat over part of an error.
    return Case(fit, "pyqreg2", partial(time_pyqreg, "y", level, factor), tolerance=0.3)


def make_kernel_case(term: str, **options: Any) -> Case:
    return Case(make_fitter(f"y ~ {LINEAR} + kernel({term})", **options))


CASES = {
    "kernel, given h": Case(make_kernel_case("u, h=0.3").fit, "np", NPPLREG, MEDIUM, 0.3),
    "kernel, tied": make_kernel_case("tied"),
    "kernel, difference": make_kernel_case("u, estimator='difference'"),
    "kernel, pairwise": make_kernel_case("u, estimator='pairwise'"),
    "kernel, few clusters": make_kernel_case("u", cluster="few"),
    "kernel, nl()": Case(make_fitter(f"rising ~ nl({CURVE}) + kernel(u)", start=START)),
    "nl()": Case(make_fitter(f"rising ~ nl({CURVE})", start=START), "nls", NLS),
    "nl(), grouped": Case(
        make_fitter("rising ~ nl(V[g]*x1/(x1 + K))", start=START), "nls", GROUPED_NLS, MEDIUM
    ),
    # ppr has another smoother and a loose stopping rule.
    "index()": Case(make_fitter("linked ~ index(x1, x2, x3, x4)"), "R ppr", PPR, MEDIUM, 3),
    "median, factor": make_quantile_case(0.5, factor=True),
    "quantile 0.99": make_quantile_case(0.99),
    "median, many clusters": make_quantile_case(0.5, cluster="many"),
    "median, tied": Case(make_fitter("rounded ~ x2 + x4 + C(g)", family="quantile")),
    "median, nl()": Case(make_fitter(f"rising ~ nl({CURVE})", start=START, family="quantile")),
    "maximize": Case(
        lambda data: wilks.maximize(evaluate_likelihood, to_arrays(data), {"b": np.zeros(5)}),
        "iminuit",
        time_iminuit,
        MEDIUM,
    ),
    "solve": Case(
        lambda data: wilks.solve(evaluate_scores, to_arrays(data), {"b": np.zeros(5)}),
        "delicatessen",
        time_delicatessen,
    ),
    # The folds differ, and with them the penalty.
    "lasso": Case(
        lambda data: wilks.lasso(f"y ~ {' + '.join(COLUMNS)} + u", data),
        "glmnet",
        GLMNET,
        MEDIUM,
        3,
    ),
    "changepoint": Case(partial(wilks.changepoint, "stepped ~ x1", along="u")),
}


def compute_estimates(case: Case, data: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    fit = case.fit(data)
    return compute_wald_estimates(fit) if isinstance(fit, wilks.Fit) else (fit.params, None)


@register_survey
def benchmark_models_against_peers() -> Iterator[Comparison]:
    warnings.simplefilter("ignore", wilks.WilksWarning)
    for rows in (MEDIUM, LARGE):
        data = simulate_data(rows)
        for name, case in CASES.items():
            if case.time_peer is None or rows > case.rows:
                continue
            ours = time_python(
                partial(compute_estimates, case, data), repeats=3 if rows < LARGE else 1
            )
            theirs, (params, errors) = case.time_peer(data), ours.value
            errors = case.fit(data).table()["std_error"] if errors is None else errors
            shared = slice(-len(theirs.value), None)
            gap = compute_max_gap(params[shared], theirs.value, errors[shared])
            yield Comparison(f"{name}, n={rows:,}", ours, case.peer, theirs, 1, gap, case.tolerance)


@register_survey
def benchmark_models_at_scale() -> Iterator[Budget]:
    warnings.simplefilter("ignore", wilks.WilksWarning)
    small_data, data = simulate_data(MEDIUM), simulate_data(LARGE)
    for name, case in CASES.items():
        case.fit(small_data).summary()
        tracemalloc.start()
        fits = [case.fit(data)]
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        yield Budget(f"{name}, memory", peak, 150, "MB")
        fit_seconds = time_once(lambda: fits.append(case.fit(data)))  # noqa: B023
        yield Budget(f"{name}, summary", time_once(fits[0].summary) / fit_seconds, 2, "fits")


def time_once(work: Callable[[], Any]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
