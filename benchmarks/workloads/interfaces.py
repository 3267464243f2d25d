"""Post-estimation calls and each interface, on a table with realistic column types."""

import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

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

SIZES = {20_000: 2, 1_000_000: 1}
"""Rows, and the repeats that they get."""

LINEAR = "y ~ x + age + income + region"
ADDITIVE = "y ~ x + region + s(age, k=10, bs='ps') + s(u, k=20, bs='ps')"


@cache
def simulate_data(rows: int) -> pd.DataFrame:
    """Text, dates, ties, skew, NaNs, nullable integers, and columns that no model uses."""
    rng = np.random.default_rng(1)

    def draw_labels(word: str, count: int) -> np.ndarray:
        levels = np.array([f"{word} {j:06}" for j in range(count)], object)
        return levels[rng.integers(count, size=rows)]

    x, u, age = rng.normal(size=rows), rng.random(rows), rng.integers(18, 80, rows)
    income = rng.lognormal(size=rows).round(2)
    predictor = x / 2 + np.sin(5 * u) + np.cos(age / 15) + income / 20
    columns = {
        "y": rng.normal(predictor),
        "event": rng.binomial(1, expit(predictor - 2)),
        "x": np.where(rng.random(rows) < 0.02, np.nan, x),
        "u": u,
        "income": income,
        "age": pd.Series(age, dtype="Int64").mask(rng.random(rows) < 0.01),
        "region": draw_labels("region", 12),
        "shop": draw_labels("shop", rows // 50),
        "day": np.datetime64("2020-01-01") + rng.integers(1500, size=rows),
        "note": draw_labels("a note, with a comma", 100),
    }
    return pd.DataFrame(columns | {f"z{j}": rng.random(rows).round(4) for j in range(5)})


def build_comparison(
    label: str, ours: Timing, peer: str, theirs: Timing, errors: Any
) -> Comparison:
    """Compare estimates. A peer that bins or stops early may differ by 0.1 standard errors."""
    gap = compute_max_gap(ours.value, theirs.value, errors)
    return Comparison(label, ours, peer, theirs, target=1, gap=gap, tolerance=0.1)


def to_numeric(data: pd.DataFrame) -> pd.DataFrame:
    """For R, with the region's code."""
    region = pd.factorize(data["region"], sort=True)[0]
    return data[["y", "x", "age", "u"]].astype(float).assign(region=region)


def render_plot(fit: wilks.Fit) -> wilks.Fit:
    fit.plot().savefig(io.BytesIO(), format="png")
    return fit


def test_curves(fit: wilks.Fit) -> wilks.Fit:
    for term in fit.curve_names:
        fit.test(term)
    return fit


@register_survey
def benchmark_interfaces_bam() -> Iterator[Comparison]:
    """Predictions alone; and from the table to figures and tests, whose passes bam makes early."""
    bam = f"bam({ADDITIVE}, data = data, discrete = TRUE)"
    setup = "library(mgcv); data$region <- factor(data$region)"
    for rows, repeats in SIZES.items():
        data = simulate_data(rows).dropna()
        fit = wilks.fit(ADDITIVE, data)
        # Means are compared, since bam's binning moves a single row by a third of its error.
        numbers, errors = to_numeric(data), fit.resid.std() / np.sqrt(rows)
        for name, call, code in (
            ("predict", lambda f, d: f.predict(d).mean(), "mean(predict(m, data))"),
            (
                "predict_interval",
                lambda f, d: f.predict_interval(d)["estimate"].mean(),
                "mean(predict(m, data, se.fit = TRUE)$fit)",
            ),
        ):
            ours = time_python(partial(call, fit, data), repeats=repeats)
            theirs = time_r(code, numbers, setup=f"{setup}; m <- {bam}", repeats=repeats - 1)
            yield build_comparison(f"{name}, n={rows:,}", ours, "bam", theirs, errors)
        for name, postprocess, code in (
            (
                "fit and plot",
                render_plot,
                "png('a.png'); plot(m, pages = 1, rug = FALSE); dev.off()",
            ),
            ("fit and test each curve", test_curves, "summary(m)"),
        ):
            work = partial(
                lambda postprocess, d: postprocess(wilks.fit(ADDITIVE, d)).uncorrected_params["x"],
                postprocess,
                data,
            )
            code = f"m <- {bam}; {code}; coef(m)[['x']]"
            theirs = time_r(code, numbers, setup=setup, repeats=repeats - 1)
            ours = time_python(work, repeats=repeats)
            yield build_comparison(f"{name}, n={rows:,}", ours, "bam", theirs, fit.bse["x"])


@register_survey
def benchmark_interfaces_effects() -> Iterator[Comparison]:
    import statsmodels.formula.api as smf

    formula = LINEAR.replace("y ~", "event ~")
    for rows in (20_000, 200_000):
        data = simulate_data(rows).dropna().astype({"age": float})
        fit, peer = (
            wilks.fit(formula, data, family="binomial"),
            smf.logit(formula, data).fit(disp=0),
        )
        ours = time_python(fit.effects, repeats=1)
        theirs = time_python(partial(peer.get_margeff, dummy=True), repeats=1)
        row, peer_effect = ours.value.loc["x"], theirs.value.summary_frame().loc["x", "dy/dx"]
        ours, theirs = Timing(ours.seconds, row["uncorrected"]), Timing(theirs.seconds, peer_effect)
        yield build_comparison(
            f"effects of a logit, n={rows:,}", ours, "statsmodels", theirs, row["std_error"]
        )


@register_survey
def benchmark_interfaces_queries() -> Iterator[Budget]:
    """Calls that have no peer, as a multiple of the fit and its summary."""
    import polars as pl

    data = simulate_data(max(SIZES))

    def fit_and_summarize(table: Any) -> wilks.Fit:
        fit = wilks.fit(ADDITIVE, table, cluster="shop")
        fit.summary()
        return fit

    base = time_python(partial(fit_and_summarize, data), repeats=1)
    with tempfile.TemporaryDirectory() as directory:
        fit, path = base.value, Path(directory, "fit")
        arrow = pa.table(data)
        # Each has an alpha of its own, so that none reuses the cached curves of another.
        calls: dict[str, tuple[Callable[[], Any], float]] = {
            "the same from polars": (partial(fit_and_summarize, pl.DataFrame(arrow)), 1.3),
            "the same from Arrow": (partial(fit_and_summarize, arrow), 1.3),
            "diagnose": (fit.diagnose, 2),
            "influence": (fit.influence, 1),
            "curve": (partial(fit.curve, fit.curve_names[0], alpha=0.1), 2),
            "compare": (partial(wilks.compare, [fit, fit]), 2),
            "save": (partial(fit.save, path), 5),
            "load and predict": (lambda: wilks.load(path).predict(data), 1),
            "report": (partial(fit.report, Path(directory, "report.html"), alpha=0.01), 10),
        }
        for name, (call, limit) in calls.items():
            start = time.process_time()
            call()
            ratio = (time.process_time() - start) / base.seconds
            yield Budget(f"{name} / fit, n={len(data):,}", ratio, limit, "x")


def time_program(*command: str | Path, repeats: int) -> Timing:
    """The CPU time of a whole process, and what it prints."""
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def get_child_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    times = []
    for _ in range(repeats):
        start = get_child_seconds()
        stdout = subprocess.run(
            command, check=True, capture_output=True, text=True, env=environment
        ).stdout
        times.append(get_child_seconds() - start)
    return Timing(min(times), stdout)


@register_survey
def benchmark_interfaces_files() -> Iterator[Comparison]:
    """Whole processes. R reads CSV in every case, since its own libraries have no Parquet."""
    read = "d <- data.table::fread('{}', select = c({}), nThread = 1, stringsAsFactors = TRUE)"
    columns = "'y', 'x', 'age', 'income', 'u', 'region', 'shop'"
    fixest = f"fixest::feols({LINEAR}, d, cluster = ~shop, nthreads = 1)"
    models = {
        "linear": ([LINEAR, "--cluster", "shop"], "fixest", fixest),
        "smooths": ([ADDITIVE], "bam", f"mgcv::bam({ADDITIVE}, data = d, discrete = TRUE)"),
    }
    program, r = [sys.executable, "-m", "wilks"], [os.environ.get("RSCRIPT", "Rscript"), "-e"]
    for rows, repeats in SIZES.items():
        with tempfile.TemporaryDirectory() as directory:
            csv, parquet, saved, model, out = (
                Path(directory, name) for name in ("a.csv", "a.parquet", "fit", "m.rds", "out.csv")
            )
            wilks.Table(simulate_data(rows)).to_csv(csv)
            simulate_data(rows).to_parquet(parquet)
            table = read.format(csv, columns)
            for name, (arguments, peer, code) in models.items():
                theirs = time_program(*r, f"{table}; cat(coef({code})[['x']])", repeats=repeats)
                for file in (csv, parquet):
                    ours = time_program(
                        *program, "fit", file, *arguments, "--json", repeats=repeats
                    )
                    x = json.loads(ours.value)["table"]["x"]
                    yield build_comparison(
                        f"wilks fit {file.suffix}, {name}, n={rows:,}",
                        Timing(ours.seconds, x["uncorrected"]),
                        peer,
                        Timing(theirs.seconds, float(theirs.value)),
                        x["std_error"],
                    )
            # Predicting costs the same whatever the number of rows fitted.
            fit = wilks.fit(ADDITIVE, simulate_data(rows).head(20_000))
            fit.save(saved)
            code = f"{table}; d <- head(d, 20000); saveRDS({models['smooths'][2]}, '{model}')"
            time_program(*r, code, repeats=1)
            code = (
                f"library(mgcv); {table}; p <- predict(readRDS('{model}'), d); "
                f"data.table::fwrite(data.frame(prediction = p), '{out}', nThread = 1)"
            )
            timings = []
            for command in ([*program, "predict", saved, csv, "--output", out], [*r, code]):
                seconds = time_program(*command, repeats=repeats).seconds
                first = pd.read_csv(out, nrows=100)["prediction"].dropna().iloc[0]
                timings.append(Timing(seconds, first))
            error = (
                fit.predict_interval(simulate_data(rows).head(100))["std_error"].dropna().iloc[0]
            )
            yield build_comparison(
                f"wilks predict, n={rows:,}", timings[0], "bam", timings[1], error
            )


@register_survey
def benchmark_interfaces_sklearn() -> Iterator[Comparison]:
    """Fit and predict. The columns are correlated, and the peer's solver is its faster one here."""
    from sklearn.linear_model import LinearRegression, LogisticRegression

    from wilks.sklearn import Classifier, Regressor

    def fit_and_predict(model: Any, X: np.ndarray, y: np.ndarray) -> float:
        return float(getattr(model.fit(X, y), "decision_function", model.predict)(X)[0])

    logistic = partial(LogisticRegression, C=np.inf, tol=1e-6, max_iter=1000)
    for rows, columns, repeats in ((20_000, 20, 10), (1_000_000, 20, 2), (20_000, 500, 1)):
        rng = np.random.default_rng(1)
        X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
        X *= rng.lognormal(size=columns)
        y = rng.logistic(X[:, 0] / X[:, 0].std())
        for model, peers, response in (
            (Regressor(), [LinearRegression()], y),
            (Classifier(), [logistic(), logistic(solver="newton-cholesky")], y > 1),
        ):
            ours = time_python(partial(fit_and_predict, model, X, response), repeats=repeats)
            with warnings.catch_warnings(action="ignore"):
                timings = [
                    time_python(partial(fit_and_predict, p, X, response), repeats=repeats)
                    for p in peers
                ]
            label = f"{type(model).__name__}, n={rows:,}, p={columns}"
            theirs = min(timings, key=lambda timing: timing.seconds)
            yield build_comparison(label, ours, "sklearn", theirs, 2 * np.sqrt(columns / rows))
