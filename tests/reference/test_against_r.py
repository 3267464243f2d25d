"""Fits on real data against the numbers that make_reference.R stored."""

import json
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulated import compute_wald_errors

import wilks

DIRECTORY = Path(__file__).parent
LINEAR = json.loads((DIRECTORY / "linear.json").read_text())
SMOOTH = json.loads((DIRECTORY / "smooth.json").read_text())
CASES = {"linear": LINEAR, "smooth": SMOOTH}
ERRORS = [(name, cov_type) for name, case in LINEAR.items() for cov_type in case["errors"]]
ABSORBED = [(name, cov_type) for name, cov_type in ERRORS if LINEAR[name]["absorbed"]]
UNCLUSTERED = [name for name, case in LINEAR.items() if "cluster" not in case["options"]]

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@cache
def fit_case(kind, name):
    case = CASES[kind][name]
    family = case["family"]
    if family in ("logit", "probit", "cloglog"):
        family = wilks.Binomial(link=family)
    data = pd.read_csv(DIRECTORY / "data" / f"{case['data']}.csv")
    return wilks.fit(case["formula"], data, family=family, **case["options"])


def select_reported(case, values):
    return pd.Series(values).drop(case["absorbed"], errors="ignore")


def assert_within(actual, expected, errors, *, fraction):
    """Every expected value is met within that fraction of its standard error."""
    expected = pd.Series(expected)
    differences = (actual[expected.index] - expected) / pd.Series(errors)[expected.index]
    assert_allclose(
        differences, 0, atol=fraction, err_msg=f"Gaps in standard errors:\n{differences}"
    )


@pytest.mark.parametrize("name", LINEAR)
def test_estimates_equal_lm_and_glm(name):
    case, fit = LINEAR[name], fit_case("linear", name)
    expected = select_reported(case, case["params"])
    assert sorted(fit.params.index) == sorted(expected.index)
    assert fit.nobs == case["nobs"]
    assert_allclose(fit.uncorrected_params[expected.index], expected, rtol=1e-6)
    assert_allclose(fit.fittedvalues, case["fitted"], rtol=1e-6)


@pytest.mark.parametrize(("name", "cov_type"), ERRORS)
def test_standard_errors_equal_sandwich_and_estimatr(name, cov_type):
    case = LINEAR[name]
    expected = select_reported(case, case["errors"][cov_type])
    covariance = fit_case("linear", name).cov_params(cov_type=cov_type)
    actual = [covariance.loc[term, term] ** 0.5 for term in expected.index]
    assert_allclose(actual, expected, rtol=1e-6)


UNBOUNDED_COUNTS = {
    "leverage_one": 2,
    "nested": 4,
    "nested_absorbed": 1,
    "nested_absorbed_poisson": 1,
}


@pytest.mark.parametrize("name", LINEAR)
def test_default_standard_errors_are_hc2_or_cr2(name):
    case = LINEAR[name]
    expected = select_reported(
        case, case["errors"]["CR2" if "cluster" in case["options"] else "HC2"]
    )
    # estimatr also gives a number where a row or cluster of leverage 1 leaves no residual.
    fit, unbounded_count = fit_case("linear", name), UNBOUNDED_COUNTS.get(name, 0)
    actual = compute_wald_errors(fit)[expected.index].dropna()
    assert len(actual) == len(expected) - unbounded_count
    assert_allclose(actual, expected[actual.index], rtol=1e-6)


@pytest.mark.parametrize(("name", "cov_type"), ABSORBED)
def test_absorbed_levels_are_reported_by_name(name, cov_type):
    case = LINEAR[name]
    levels = case["absorbed"][::25]
    table = fit_case("linear", name).table(levels, cov_type=cov_type)
    estimates = [case["params"][level] for level in levels]
    assert_allclose(table["estimate"], estimates, rtol=1e-6, atol=1e-9)  # some are exactly zero
    # A level nested in a cluster has leverage 1, so no robust standard error.
    if cov_type == "nonrobust" or not name.startswith("nested"):
        expected = [case["errors"][cov_type][level] for level in levels]
        assert_allclose(table["std_error"], expected, rtol=1e-6)


@pytest.mark.parametrize("name", UNCLUSTERED)
def test_profile_intervals_equal_confint(name):
    case = LINEAR[name]
    table = fit_case("linear", name).table(method="profile", cov_type="nonrobust")
    for side, expected in case["profile"].items():
        assert_within(table[side], expected, case["errors"]["nonrobust"], fraction=1e-3)


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_fits_equal_mgcv(name):
    case, fit = SMOOTH[name], fit_case("smooth", name)
    assert sorted(fit.params.index) == sorted(case["params"])
    assert fit.edf == pytest.approx(case["edf"], abs=0.1)
    assert_within(fit.uncorrected_params, case["params"], case["errors"], fraction=0.02)
    assert_within(fit.fittedvalues, case["fitted"]["value"], case["fitted"]["error"], fraction=0.02)


@pytest.mark.parametrize("name", SMOOTH)
def test_nonrobust_covariance_of_a_smooth_fit_is_vp(name):
    expected = SMOOTH[name]["errors"]
    covariance = fit_case("smooth", name).cov_params(cov_type="nonrobust")
    actual = [covariance.loc[term, term] ** 0.5 for term in expected]
    assert_allclose(actual, list(expected.values()), rtol=0.02)


@pytest.mark.parametrize("name", SMOOTH)
def test_predictions_beyond_the_range_equal_mgcv(name):
    extrapolated, fit = SMOOTH[name]["beyond"], fit_case("smooth", name)
    with pytest.warns(wilks.WilksWarning):
        predicted = fit.predict(pd.DataFrame(extrapolated["data"]))
    assert_within(predicted, extrapolated["value"], extrapolated["error"], fraction=0.02)
