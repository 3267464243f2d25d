"""Models without smooths: many columns, and many levels."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import wilks
from benchmarks.harness import Budget, Comparison, compute_max_gap, register_workload, time_python


def simulate_logistic(rows: int, columns: int) -> pd.DataFrame:
    rng = np.random.default_rng(2)
    x = rng.normal(size=(columns, rows))
    x += 0.5 * rng.normal(size=rows)
    predictor = rng.normal(size=columns) @ x / np.sqrt(columns) - 0.5
    data = pd.DataFrame(x.T, columns=[f"x{column}" for column in range(columns)])
    return data.assign(y=rng.binomial(1, expit(predictor)))


@register_workload
def benchmark_logistic() -> Iterator[Comparison]:
    from glum import GeneralizedLinearRegressor

    data = simulate_logistic(1_000_000, 50)
    covariates = data.drop(columns="y")

    def fit_wilks() -> tuple[pd.Series, pd.DataFrame]:
        fit = wilks.fit("y ~ " + " + ".join(covariates), data, family="binomial")
        return fit.uncorrected_params, fit.cov_params(cov_type="HC0")

    def fit_glum() -> tuple[np.ndarray, np.ndarray]:
        model = GeneralizedLinearRegressor(family="binomial", alpha=0).fit(covariates, data["y"])
        errors = model.std_errors(covariates, data["y"], robust=True)
        return np.r_[model.intercept_, model.coef_], errors

    ours, glum = time_python(fit_wilks), time_python(fit_glum, repeats=2)
    gap = compute_max_gap(ours.value[0], *glum.value)
    yield Comparison(
        "logistic, p=50, HC0, n=1,000,000", ours, "glum", glum, target=4, gap=gap, tolerance=0.01
    )


@register_workload
def benchmark_many_levels() -> Iterator[Budget]:
    rng = np.random.default_rng(3)
    firm = np.repeat(np.arange(5000), 20)
    effect = rng.normal(size=5000)[firm]
    x, z = rng.normal(size=(2, len(firm))) + effect / 2
    predictor = (x - z + effect) / 2
    responses = {
        "gaussian": rng.normal(predictor),
        "poisson": rng.poisson(np.exp(predictor + 1)),
    }
    for family, y in responses.items():
        data = pd.DataFrame({"y": y, "x": x, "z": z, "firm": firm})
        for cluster in (None, "firm"):
            timing = time_python(partial(render_summary, data, family, cluster), repeats=1)
            label = f"5,000 levels, {family}" + (", clustered" if cluster else "")
            yield Budget(label, timing.seconds, limit=10, unit="s")


def render_summary(data: pd.DataFrame, family: str, cluster: str | None) -> str:
    return str(wilks.fit("y ~ x + z + C(firm)", data, family=family, cluster=cluster).summary())
