"""Common regressions on skewed and tied columns, each against the fastest peer that fits it.

wilks is timed from the table to its default `table()`, and a peer to its own sandwich estimate, or
to model-based ones if it has no others.
"""

import re
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import wilks
from benchmarks.harness import (
    Budget,
    Comparison,
    Timing,
    compute_max_gap,
    register_survey,
    time_python,
    time_r,
)

MEDIUM, LARGE = 20_000, 1_000_000

R_FAMILIES = {
    "gaussian": "gaussian()",
    "logit": "binomial()",
    "rare": "binomial()",
    "probit": "binomial('probit')",
    "poisson": "poisson()",
    "gamma": "Gamma('log')",
}
FAMILIES: dict[str, Any] = {
    "logit": "binomial",
    "rare": "binomial",
    "probit": wilks.Binomial(link="probit"),
}


@dataclass(frozen=True)
class Case:
    """A model of the response y, whose first term is x0.

    Attributes
    ----------
    terms : str
        Besides the ``columns`` numeric ones.
    levels : dict
        The number of levels of the factors f and g and of the clusters c. A negative number is
        the mean number of rows in a level.
    nested : bool
        Whether each level of f lies within one cluster.
    """

    label: str
    response: str = "gaussian"
    columns: int = 3
    terms: str = ""
    levels: dict[str, int] = field(default_factory=dict)
    nested: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    peer: str = "fixest"
    sizes: tuple[int, ...] = (MEDIUM, LARGE)

    @property
    def numeric(self) -> str:
        return " + ".join(f"x{j}" for j in range(self.columns))

    @property
    def formula(self) -> str:
        return f"y ~ {self.numeric}" + f" + {self.terms}" * bool(self.terms)


BY_C = {"cluster": "c"}
TWENTY_SMOOTHS = " + ".join(f"s(u{j}, k=10, bs='ps')" for j in range(20))
SURFACE, CURVES = "te(u0, u1, k=8, bs='ps')", "f + s(u0, by=f, k=12, bs='ps')"
ONE, TWO = "C(f)", "C(f) + C(g)"
CASES = [
    *(Case("3 columns", item) for item in (*R_FAMILIES, "negative_binomial")),
    Case("3 columns", "huber", peer="rlm"),
    *(Case("50 columns", item, 50, peer="glum") for item in ("gaussian", "logit")),
    *(
        Case(f"{columns} columns", item, columns, peer="glum", sizes=(MEDIUM,))
        for columns, responses in {
            50: ("rare", "poisson", "gamma"),
            500: ("gaussian", "logit"),
        }.items()
        for item in responses
    ),
    Case("weights", options={"sampling_weights": "w"}),
    Case("time", options={"time": "t"}),
    *(
        Case(label, item, levels={"c": clusters}, options=BY_C)
        for label, clusters in {"n/4 clusters": -4, "10 clusters": 10}.items()
        for item in ("gaussian", "logit")
    ),
    Case("weights, 200 clusters", levels={"c": 200}, options=BY_C | {"sampling_weights": "w"}),
    *(
        Case(label, item, 3, terms, levels, nested, BY_C if "c" in levels else {})
        for label, terms, levels, nested in [
            ("40 levels", ONE, {"f": 40}, False),
            ("n/20 levels", ONE, {"f": -20}, False),
            ("n/20 levels, nested", ONE, {"f": -20, "c": 100}, True),
            ("n/20 levels, crossed", ONE, {"f": -20, "c": 100}, False),
            ("3,000 x 300, crossed", TWO, {"f": 3000, "g": 300, "c": 100}, False),
        ]
        for item in ("gaussian", "poisson")
    ),
    Case("3,000 x 2,000", "gaussian", 3, TWO, {"f": 3000, "g": 2000}),
    # With fewer rows these counts are separated, and Firth's fit is not the peer's.
    Case("3,000 x 2,000", "poisson", 3, TWO, {"f": 3000, "g": 2000}, sizes=(LARGE,)),
    Case(
        "n/20 x 1,000, by f",
        "gaussian",
        3,
        TWO,
        {"f": -20, "g": 1000},
        False,
        {"cluster": "f"},
        sizes=(LARGE,),
    ),
    Case("n/20 levels", "logit", 3, ONE, {"f": -20}),
    *(
        Case(label, item, 3, terms, levels, peer=peer, sizes=(MEDIUM,))
        for label, terms, levels, peer in [
            ("20 smooths", TWENTY_SMOOTHS, {}, "bam"),
            ("te()", SURFACE, {}, "bam"),
            ("10 curves", CURVES, {"f": 10}, "bam"),
            ("re() of n/5", "re(f)", {"f": -5}, "lme4"),
            ("re() 1,000 x 100", "re(f) + re(g)", {"f": 1000, "g": 100}, "lme4"),
        ]
        for item in ("gaussian", "logit")
    ),
]


def simulate_data(case: Case, rows: int, seed: int = 7) -> pd.DataFrame:
    """Columns that are in turn normal, skewed, tied and binary, and levels of unequal sizes."""
    rng = np.random.default_rng(seed)
    table: dict[str, np.ndarray] = {}
    predictor, shared = np.zeros(rows), rng.normal(size=rows) / 2
    for name, levels in case.levels.items():
        count = levels if levels > 0 else rows // -levels
        weights = rng.gamma(4, size=count)
        table[name] = rng.choice(count, rows, p=weights / weights.sum())
        if name == "c" and case.nested:
            table[name] = table["f"] % count
        effect = rng.normal(size=count)[table[name]] * (0.2 if name == "c" else 0.5)
        predictor += effect
        shared += effect * ("re(" not in case.terms)
    shapes: list[Any] = [lambda x: x, lambda x: np.exp(x / 2), np.round, lambda x: 1.0 * (x > 1)]
    for j in range(case.columns):
        x = table[f"x{j}"] = shapes[j % 4](rng.normal(size=rows) + shared)
        predictor += (x - x.mean()) * rng.uniform(-0.7, 0.7) / np.sqrt(case.columns)
    for j, name in enumerate(sorted(set(re.findall(r"u\d+", case.terms)))):
        table[name] = rng.beta(1 + j % 2, 3, rows).round(2 + j % 3)
        predictor += np.sin((2 + j % 5) * table[name]) / 2 - 0.3
    if "sampling_weights" in case.options:
        table["w"] = rng.lognormal(0, 0.7, rows)
    if "time" in case.options:
        table["t"] = np.arange(rows)
    return pd.DataFrame(table | {"y": draw_response(rng, predictor, case.response)})


def draw_response(rng: np.random.Generator, predictor: np.ndarray, response: str) -> np.ndarray:
    match response:
        case "gaussian":
            return rng.normal(predictor)
        case "huber":
            return predictor + rng.standard_t(3, len(predictor))
        case "logit" | "rare":
            return rng.binomial(1, expit(predictor - 4.6 * (response == "rare")))
        case "probit":
            return rng.binomial(1, ndtr(predictor))
        case "gamma":
            return rng.gamma(2, np.exp(predictor))
        case "poisson":
            return rng.poisson(np.exp(predictor + 0.5))
    return rng.negative_binomial(2, 2 / (2 + np.exp(predictor + 0.5)))


def fit_case(case: Case, data: pd.DataFrame) -> wilks.Fit:
    family = FAMILIES.get(case.response, case.response)
    table = data.astype({"f": "category"}) if "by=f" in case.terms else data
    return wilks.fit(case.formula, table, family=family, **case.options)


def time_stages(case: Case, data: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """The seconds of a fit, of a fit with its table, and of a new fit's summary; the row of x0."""
    start = time.process_time()
    table = fit_case(case, data).table()
    table_end = time.process_time()
    fitted = fit_case(case, data)
    refit_end = time.process_time()
    str(fitted.summary())
    seconds = refit_end - table_end, table_end - start, time.process_time() - refit_end
    return np.array(seconds), table.loc["x0"]


def build_peer_call(case: Case) -> str:
    """The peer's fit, in R."""
    family = R_FAMILIES.get(case.response)
    if case.peer == "rlm":
        return f"MASS::rlm({case.formula}, data)"
    if case.peer == "bam":
        data = "transform(data, f = factor(f))" if "f" in case.levels else "data"
        return f"mgcv::bam({case.formula}, {family}, {data}, discrete = TRUE)"
    if case.peer == "lme4":
        formula = re.sub(r"re\((\w)\)", r"(1 | \1)", case.formula)
        if case.response == "gaussian":
            return f"lme4::lmer({formula}, data, control = lme4::lmerControl(calc.derivs = FALSE))"
        return f"lme4::glmer({formula}, data, {family}, nAGQ = 0)"
    absorbed = " + ".join(re.findall(r"C\((\w)\)", case.terms))
    errors = "NW ~ t" if "time" in case.options else "'HC1'"
    errors = f"~{case.options['cluster']}" if "cluster" in case.options else errors
    arguments = f"y ~ {case.numeric}{' | ' * bool(absorbed)}{absorbed}, data, vcov = {errors}"
    arguments += ", weights = ~w" * ("sampling_weights" in case.options) + ", nthreads = 1"
    if case.response in ("gaussian", "negative_binomial"):
        return f"fixest::{'feols' if family else 'fenegbin'}({arguments}, notes = FALSE)"
    return f"fixest::feglm({arguments}, family = {family}, notes = FALSE)"


def fit_glum(case: Case, data: pd.DataFrame) -> dict[str, float]:
    from glum import GeneralizedLinearRegressor

    family, columns = FAMILIES.get(case.response, case.response), data.drop(columns="y")
    model = GeneralizedLinearRegressor(family=family, alpha=0).fit(columns, data["y"])
    return {
        "estimate": model.coef_[0],
        "error": model.std_errors(columns, data["y"], robust=True)[1],
    }


def time_peer(case: Case, data: pd.DataFrame) -> Timing:
    """R is timed once if it takes seconds, where warming up is lost in the noise."""
    if case.peer == "glum":
        return time_python(partial(fit_glum, case, data), repeats=1)
    estimates = "lme4::fixef" if case.peer == "lme4" else "coef"
    code = f"""
        model <- {build_peer_call(case)}
        list(estimate = {estimates}(model)[["x0"]], error = sqrt(vcov(model)["x0", "x0"]))
    """
    package = build_peer_call(case).partition("::")[0]
    quick = data.size < 2e6 and case.peer in ("fixest", "rlm")
    return time_r(code, data, setup=f"library({package})", repeats=2 if quick else 0)


def run_cases(rows: int, repeats: int) -> Iterator[Comparison | Budget]:
    for case in (case for case in CASES if rows in case.sizes):
        data, label = simulate_data(case, rows), f"{case.label}, {case.response}"
        with warnings.catch_warnings(action="ignore", category=wilks.WilksWarning):
            runs = [time_stages(case, data) for _ in range(1 + repeats)]
        fit_seconds, table_seconds, summary_seconds = np.min(
            [seconds for seconds, _ in runs], axis=0
        )
        ours, theirs = Timing(table_seconds, runs[0][1]), time_peer(case, data)
        gap = compute_max_gap(
            ours.value.uncorrected, theirs.value["estimate"], theirs.value["error"]
        )
        # bam bins its variables, and glmer stops short of Laplace's approximation.
        tolerance = 0.1 if case.peer in ("bam", "lme4") else 0.02
        yield Comparison(label, ours, case.peer, theirs, target=1, gap=gap, tolerance=tolerance)
        if rows == LARGE:
            yield Budget(
                "  its summary over its fit", summary_seconds / fit_seconds, limit=2, unit="x"
            )


@register_survey
def benchmark_untuned_medium() -> Iterator[Comparison | Budget]:
    yield from run_cases(MEDIUM, repeats=2)


@register_survey
def benchmark_untuned_large() -> Iterator[Comparison | Budget]:
    yield from run_cases(LARGE, repeats=1)
