"""The families with several predictors, and the binomial's other links, against R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.losses.registry import FAMILIES

DIRECTORY = Path(__file__).parent
REFERENCE = json.loads((DIRECTORY / "likelihood_reference.json").read_text())


@cache
def read_table(name):
    data = pd.read_csv(DIRECTORY / "data" / f"{name}.csv")
    row_numbers = np.arange(1, len(data) + 1)
    return data.assign(w=1 + row_numbers % 3, g=row_numbers % 10)


def format_case(case):
    return "-".join([case["family"], case["data"], *map(str, (case["options"] or {}).values())])


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=format_case)
def test_estimates_covariances_and_likelihood_equal_those_of_r(case):
    family = FAMILIES[case["family"]](**(case["options"] or {}))
    arguments = {"data": read_table(case["data"]), "family": family, **(case["arguments"] or {})}
    fit = wilks.fit(case["formula"], **arguments)
    std_errors = np.sqrt(np.diag(fit.cov_params("nonrobust")))
    assert np.abs((fit.uncorrected_params - case["params"]) / std_errors).max() < 1e-6
    assert fit.llf == pytest.approx(case["llf"], abs=1e-7)
    for cov_type, expected in case["covariances"].items():
        source = wilks.fit(case["formula"], cluster="g", **arguments) if cov_type == "CR0" else fit
        # mgcv's Tweedie covariance is that of the mean's coefficients alone.
        actual = source.cov_params(cov_type).to_numpy()[: len(expected), : len(expected)]
        scale = np.sqrt(np.diag(expected))
        assert np.abs((actual - expected) / np.outer(scale, scale)).max() < 1e-6


@pytest.mark.parametrize(
    ("family", "response", "weights"),
    [
        ("gaussian", "Days", "w"),
        ("poisson", "Days", "w"),
        ("gamma", "I(Days + 1)", "w"),
        ("binomial", "cbind(Days, 90 - Days)", "w"),
        ("negative_binomial", "Days", None),
        ("quantile", "Days", None),
    ],
)
def test_log_likelihood_of_one_predictor_equals_that_of_r(family, response, weights):
    formula = f"{response} ~ Eth + Age"
    fit = wilks.fit(formula, read_table("quine"), family=family, var_weights=weights)
    assert fit.llf == pytest.approx(REFERENCE["likelihoods"][family], abs=1e-6)


@pytest.mark.parametrize("options", [{"family": "huber"}, {"sampling_weights": "w"}])
def test_fit_without_a_likelihood_has_no_llf(options):
    with pytest.raises(wilks.UnsupportedError, match="no likelihood"):
        _ = wilks.fit("Days ~ Eth", read_table("quine"), **options).llf


def test_negative_binomial_shape_is_a_target_and_no_parameter():
    fit = wilks.fit("Days ~ Eth + Age", read_table("quine"), family="negative_binomial")
    shape, std_error = REFERENCE["shape"]
    wald = fit.table("shape", cov_type="nonrobust").loc["shape"]
    assert wald["estimate"] == pytest.approx(shape, rel=1e-7)
    # MASS holds the means fixed, to which the shape is orthogonal only in expectation.
    assert wald["std_error"] == pytest.approx(std_error, rel=0.01)
    lower, upper = fit.conf_int("shape").loc["shape"]
    assert lower == pytest.approx(shape - 2 * std_error, rel=0.1)
    assert f"{lower:.4g} to {upper:.4g}" in str(fit.summary())
    assert len(fit.params) == 5


def test_predictions_equal_those_of_r():
    wine, students = read_table("wine"), read_table("biochemists")
    ordinal = wilks.fit("rating ~ temp + contact", wine, family="ordinal")
    probabilities = ordinal.predict(wine.iloc[[0, -1]])
    assert list(probabilities.columns) == ["1", "2", "3", "4", "5"]
    np.testing.assert_allclose(probabilities, REFERENCE["predictions"]["ordinal"], atol=1e-7)
    options = {"family": "zero_inflated_poisson", "formulas": {"zero": "~ ment"}}
    means = wilks.fit("art ~ fem + kid5 + ment", students, **options).predict().iloc[[0, -1]]
    np.testing.assert_allclose(means, REFERENCE["predictions"]["zero_inflated"], rtol=1e-4)


def test_proportional_odds_ratio_test_equals_that_of_r():
    options = {"family": "ordinal", "freq_weights": "Freq"}
    fit = wilks.fit("Sat ~ Infl + Cont", read_table("housing"), **options)
    ratio = fit.test("proportional_odds", method="profile", cov_type="nonrobust")
    assert (ratio.statistic, ratio.df) == pytest.approx((REFERENCE["nominal_ratio"], 3), abs=1e-6)
    assert fit.test("proportional_odds").p_value == pytest.approx(ratio.p_value, abs=0.03)
