"""Curves with their bands, and the coverage diagnostics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from simulated import compute_wald_errors, simulate_data

import wilks


def test_curve_matches_predictions_and_bands_cover_the_truth():
    data = simulate_data("gaussian", rows=2000)
    fit = wilks.fit("y ~ x + s(dose)", data)
    curve = fit.curve("s(dose)")
    at = curve.index.to_numpy()
    predicted = fit.predict({"x": 0 * at, "dose": at}) - fit.uncorrected_params["Intercept"]
    assert_allclose(curve["estimate"], predicted, atol=1e-10)
    truths = [
        np.sin(6 * at) - np.sin(6 * data.dose).mean(),
        6 * np.cos(6 * at),
        -36 * np.sin(6 * at),
    ]
    for order, truth in enumerate(truths):
        band = fit.curve(derivative=order)
        assert ((band.simultaneous_lower < truth) & (truth < band.simultaneous_upper)).all()
        ratio = (band.simultaneous_upper - band.simultaneous_lower) / (band.upper - band.lower)
        assert 1.3 < ratio.median() < 1.8
    assert (curve.upper - curve.lower).median() < 0.3


def test_curve_in_dates_is_indexed_by_dates():
    data = simulate_data("gaussian").assign(day=pd.date_range("2020-01-01", periods=160))
    fit = wilks.fit("y ~ x + s(day)", data)
    assert fit.curve().index[[0, -1]].tolist() == data.day.iloc[[0, -1]].tolist()
    assert fit.curve(at=data.day[:3]).index.tolist() == data.day[:3].tolist()


def test_regular_fit_has_no_diagnostic_message():
    fit = wilks.fit("y ~ x + z + dose", simulate_data("gaussian", rows=400))
    report = fit.diagnose()
    assert report.messages == fit.summary().notices == ()
    assert not report.table["fragile"].any()
    assert_allclose(report.table["textbook_coverage"], 0.95, atol=0.03)
    assert report.effective_dimension == pytest.approx(4, rel=0.15)


def test_overdispersion_is_explained():
    data = simulate_data("poisson").eval("y = 9 * y")
    fit = wilks.fit("y ~ x + z", data, family="poisson")
    row = fit.diagnose().table.loc["x"]
    assert row.se_ratio == pytest.approx(
        np.sqrt(fit.cov_params("nonrobust").x.x) / compute_wald_errors(fit).x
    )
    assert row.textbook_coverage < 0.5
    assert "model-based standard error is only" in " ".join(fit.summary().notices)


@pytest.mark.parametrize("terms", ["x", "x + s(u)", "x + C(unit)"])
def test_standard_error_ratio_of_large_data_is_still_against_hc2(terms):
    random = np.random.default_rng(0)
    x, u, noise = random.normal(size=(3, 20_000))
    data = {"y": x + np.sin(u) + noise * abs(x), "x": x, "u": u, "unit": np.arange(20_000) // 4}
    fit = wilks.fit(f"y ~ {terms}", data)
    ratio = np.sqrt(fit.cov_params("nonrobust").x.x) / compute_wald_errors(fit).x
    assert fit.diagnose().table.se_ratio.x == pytest.approx(ratio, rel=3e-3)


def test_incidental_parameter_bias_is_reported():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 50))
    data = pd.DataFrame(x).add_prefix("x").assign(y=random.binomial(1, expit(2 * x[:, 0])))
    report = wilks.fit("y ~ .", data, family="binomial").diagnose("x0")
    assert report.table.loc["x0", "bias"] > 1
    assert report.critical_ratios["p^2/n"] > 5
    assert "biased" in " ".join(report.messages)


def test_influential_row_is_the_one_whose_removal_matters():
    data = simulate_data("gaussian").set_axis(np.arange(160) + 1000)
    data.loc[1042, ["x", "y"]] = 15, -10
    fit = wilks.fit("y ~ x", data)
    report = fit.diagnose()
    dfbetas = (
        wilks.fit("y ~ x", data.drop(1042)).uncorrected_params - fit.uncorrected_params
    ) / fit.bse
    assert report.influential.loc["x"].tolist() == [1042, pytest.approx(dfbetas["x"])]
    assert report.table.loc["x", "fragile"]
    assert "row 1042" in str(report)
