"""Each recipe in the manual runs as written and agrees with a formula for it."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma, polygamma
from simulated import compute_wald_errors

import wilks

DOCS = Path(__file__).parents[2] / "docs"


def run_page(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(code, names)
    return names


@pytest.fixture(scope="module")
def page():
    return run_page("recipes.md")


def test_mean(page):
    fit, x = page["mean_fit"], page["x"]
    assert_allclose(fit.uncorrected_params, x.mean(), rtol=1e-10)
    assert_allclose(compute_wald_errors(fit), x.std(ddof=1) / np.sqrt(len(x)), rtol=1e-7)


def test_median(page):
    fit, x = page["median_fit"], page["x"]
    assert_allclose(fit.uncorrected_params, np.median(x), rtol=1e-8)
    # Exp(1) has density 1/2 at its median.
    assert_allclose(compute_wald_errors(fit), len(x) ** -0.5, rtol=0.25)


def test_method_of_moments(page):
    fit, x = page["moments_fit"], page["x"]
    assert_allclose(
        fit.uncorrected_params, [x.mean() ** 2 / x.var(), x.var() / x.mean()], rtol=1e-8
    )


def test_mean_absolute_deviation(page):
    fit, x = page["deviation_fit"], page["x"]
    assert_allclose(fit.uncorrected_params["deviation"], np.abs(x - x.mean()).mean(), rtol=1e-8)
    influence = np.abs(x - x.mean()) + (2 * (x < x.mean()).mean() - 1) * x
    assert_allclose(fit.cov_params("HC0").iloc[1, 1], influence.var() / len(x), rtol=1e-3)


def test_likelihood(page):
    fit, x = page["gamma_fit"], page["x"]
    shape, rate = fit.uncorrected_params
    assert_allclose([shape / rate, digamma(shape) - np.log(rate)], [x.mean(), np.log(x).mean()])
    information = [[polygamma(1, shape), -1 / rate], [-1 / rate, shape / rate**2]]
    assert_allclose(fit.cov_params("nonrobust"), np.linalg.inv(information) / len(x), rtol=1e-5)


def test_instrumental_variables(page):
    fit, (y, x, z) = page["iv_fit"], map(page["market"].get, "yXZ")
    estimate = np.linalg.solve(z.T @ x, z.T @ y)
    influence = np.linalg.solve(z.T @ x, z.T * (y - x @ estimate))
    assert_allclose(fit.uncorrected_params, estimate, rtol=1e-8)
    assert_allclose(fit.cov_params("HC0"), influence @ influence.T, rtol=1e-6)


def test_weighted_effect(page):
    fit, study = page["ipw_fit"], page["study"]
    columns = {"a": study["a"], "w": study["W"][:, 1]}
    probability = wilks.fit("a ~ w", columns, family="binomial").fittedvalues.to_numpy()
    means = [
        np.average(study["y"], weights=weights)
        for weights in (study["a"] / probability, (1 - study["a"]) / (1 - probability))
    ]
    assert_allclose(fit.uncorrected_params["effect"], means[0] - means[1], rtol=1e-7)


def test_guide_runs():
    assert run_page("your-own-model.md")["gmm"].test("overidentification").df == 1
