"""One estimator for each fit, and the mark on an estimate that is not the maximizer."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from simulated import assert_one_estimator, simulate_data

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@pytest.fixture(scope="module")
def corrected_fit():
    """A logit with an intercept for every eight rows, whose maximizer is biased upward."""
    random = np.random.default_rng(0)
    x, firm = random.normal(size=800), np.arange(800) // 8
    data = {"y": random.binomial(1, expit(x)), "x": x, "firm": firm}
    return wilks.fit("y ~ x + C(firm)", data, family="binomial")


@pytest.fixture(scope="module")
def regular_fit():
    return wilks.fit("y ~ x + z", simulate_data("binomial", rows=300), family="binomial")


def test_large_correction_is_reported_and_prediction_uses_the_maximizer(corrected_fit):
    fit = corrected_fit
    assert_one_estimator(fit)
    maximizer = fit.uncorrected_params["x"]
    assert maximizer - fit.params["x"] > fit.bse["x"]
    assert fit.table("x", cov_type="HC2").estimate.item() == maximizer
    probabilities = fit.predict({"x": [0, 1], "firm": [3, 3]})
    assert np.diff(np.log(probabilities / (1 - probabilities))) == pytest.approx(maximizer)


def test_small_correction_leaves_the_maximizer_unmarked(regular_fit):
    assert regular_fit.params.equals(regular_fit.uncorrected_params)
    effects = regular_fit.effects()
    assert effects.estimate.equals(effects.uncorrected)
    for output in (regular_fit.summary(), wilks.compare([regular_fit])):
        assert "uncorrected" not in str(output) and "†" not in str(output)


@pytest.mark.parametrize("fixture", ["corrected_fit", "regular_fit"])
def test_every_query_is_centred_on_the_estimate(fixture, request):
    fit = request.getfixturevalue(fixture)
    estimate = fit.params["x"]
    assert_allclose(fit.table(["exp(x)", "2*x"]).estimate, [np.exp(estimate), 2 * estimate])
    assert fit.test(f"x = {estimate}").p_value == pytest.approx(1, abs=1e-3)
    assert fit.region("x").center.item() == estimate
    assert fit.region("x").covariance.iloc[0, 0] == pytest.approx(fit.bse["x"] ** 2)
    for alpha in (0.05, 0.9, 0.99):
        lower, upper = fit.conf_int("x", alpha=alpha).iloc[0]
        assert lower < estimate < upper
        assert fit.test(f"x = {upper}").p_value == pytest.approx(alpha, abs=2e-3)


@pytest.mark.parametrize("kind", ["summary", "table", "comparison"])
def test_every_export_marks_a_correction_and_gives_the_maximizer(kind, corrected_fit):
    fit, row = corrected_fit, corrected_fit.table("x").iloc[0]
    output = {
        "summary": fit.summary("x"),
        "table": wilks.Table(fit.table("x")),
        "comparison": wilks.compare([fit], "x"),
    }[kind]
    estimate, maximizer = (f"{row[column]:.3f}"[:-1] for column in ("estimate", "uncorrected"))
    for text in (str(output), output._repr_html_(), output.to_markdown(), output.to_latex()):
        assert text.count("†") + text.count(r"\dag") == 2
        assert all(part in text for part in (estimate, maximizer, "Corrected for bias"))
    exported = pd.read_csv(io.StringIO(output.to_csv()))
    assert exported.filter(like="uncorrected").iloc[0, 0] == pytest.approx(row.uncorrected)


def test_figure_shows_the_maximizer_of_a_corrected_estimate(corrected_fit):
    (axes,) = corrected_fit.plot("estimates", "x").axes
    (cross,) = (line for line in axes.lines if line.get_marker() == "x")
    assert cross.get_xdata() == corrected_fit.uncorrected_params["x"]


def test_covariance_has_the_correlations_of_the_sandwich(regular_fit):
    def compute_correlation(cov_type):
        covariance = regular_fit.cov_params(cov_type).to_numpy()
        return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))

    assert_allclose(compute_correlation(None), compute_correlation("HC2"), atol=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_covariance_serves_a_combination_of_collinear_estimates(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=100)
    fit = wilks.fit("y ~ x", {"y": random.normal(x), "x": x + 10})
    weights = np.array([1, 10])
    expected = fit.table("Intercept + 10*x").std_error.item()
    assert np.sqrt(weights @ fit.cov_params() @ weights) == pytest.approx(expected, rel=0.1)
