"""A family with two linear predictors needs only its own class and an entry in FAMILIES."""

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.losses.family import Derivatives
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.registry import FAMILIES


class LocationScale(MultiPredictorFamily):
    """The normal distribution, with predictors for its mean and its log standard deviation."""

    name, link = "location_scale", "location"
    extra_predictors = ("scale",)

    def derivatives(self, y, eta, *, observed=True, slope=False):
        sd = np.exp(eta[1])
        z = (y - eta[0]) / sd
        cross, squares = (2 * z / sd, z**2) if observed else (0 * z, np.ones_like(z))
        information = np.array([[sd**-2, cross], [cross, 2 * squares]])
        return Derivatives(-(z**2) / 2 - eta[1], np.array([z / sd, z**2 - 1]), information)

    def mean(self, eta):
        return eta[0]

    def start(self, y):
        ones = np.ones(len(y))
        return np.array([y, np.log(y.std()) * ones]), np.array([ones / y.var(), 2 * ones])


class MeanAndVariation(LocationScale):
    """The second predictor is log(sd) − mean/4, so the expected information is not diagonal."""

    def derivatives(self, y, eta, *, observed=True, slope=False):
        chain = np.array([[1, 0], [0.25, 1]])
        criterion, score, information, _ = super().derivatives(y, chain @ eta, observed=observed)
        information = np.einsum("ja,jkn,kb->abn", chain, information, chain)
        return Derivatives(criterion, chain.T @ score, information)


@pytest.fixture(autouse=True)
def register_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, "location_scale", LocationScale)


def simulate_data(row_count=400):
    rng = np.random.default_rng(3)
    x, z, error = rng.normal(size=(3, row_count))
    u, v = rng.uniform(size=(2, row_count))
    data = pd.DataFrame({"x": x, "z": z, "u": u, "v": v, "g": np.arange(row_count) % 60})
    data["y"] = 1 + 0.5 * x + np.exp(-0.3 + 0.4 * z) * error
    data["curved"] = 0.5 * x + np.sin(6 * u) + np.exp(-1 + 0.4 * z + np.cos(5 * v)) * error
    return data


def fit_location_scale(formula="y ~ x", scale="~ z", data=None, **options):
    data = simulate_data() if data is None else data
    options = {"family": "location_scale"} | options
    return wilks.fit(formula, data, formulas={"scale": scale}, **options)


def maximize_likelihood(coupling=0.0, **options):
    def compute_log_likelihood(p, data):
        mean = p["a"] + p["b"] * data["x"]
        log_sd = p["c"] + p["d"] * data["z"] + coupling * mean
        return -(((data["y"] - mean) / np.exp(log_sd)) ** 2) / 2 - log_sd

    start = dict.fromkeys("abcd", 0.0)
    return wilks.maximize(compute_log_likelihood, start=start, data=simulate_data(), **options)


@pytest.mark.parametrize(("family", "coupling"), [(LocationScale(), 0), (MeanAndVariation(), 0.25)])
@pytest.mark.parametrize(("cluster", "cov_type"), [(None, "HC0"), ("g", "CR0")])
def test_estimates_and_sandwich_equal_those_of_maximize(family, coupling, cluster, cov_type):
    fit = fit_location_scale(family=family, cluster=cluster)
    expected = maximize_likelihood(coupling, cluster=cluster)
    assert list(fit.params.index) == ["Intercept", "x", "scale[Intercept]", "scale[z]"]
    np.testing.assert_allclose(fit.solution[1].criterion, expected.solution[1].criterion)
    table, expected_table = fit.table(cov_type=cov_type), expected.table(cov_type=cov_type)
    np.testing.assert_allclose(table["estimate"], expected_table["estimate"], atol=1e-6)
    np.testing.assert_allclose(fit.cov_params(cov_type), expected.cov_params(cov_type), atol=1e-8)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_calibrated_intervals_are_close_to_those_of_maximize(cluster):
    actual = fit_location_scale(cluster=cluster).conf_int().to_numpy()
    expected = maximize_likelihood(cluster=cluster).conf_int().to_numpy()
    assert (np.abs(actual - expected) < 0.05 * np.diff(expected)).all()


def test_each_predictor_takes_a_smooth():
    data, grid = simulate_data(1500), np.linspace(0.05, 0.95, 19)
    fit = fit_location_scale("curved ~ x + s(u)", "~ z + s(v)", data)
    assert fit.curve_names == ("s(u)", "scale[s(v)]")
    mean = np.sin(6 * grid) - np.sin(6 * data["u"]).mean()
    log_sd = np.cos(5 * grid) - np.cos(5 * data["v"]).mean()
    for label, expected in zip(fit.curve_names, (mean, log_sd), strict=True):
        curve = fit.curve(label, at=grid)
        assert (abs(curve["estimate"] - expected) < 3.5 * curve["std_error"]).all()
        assert curve["std_error"].max() < 0.1
    limits = fit.conf_int().loc[["x", "scale[z]"]].to_numpy()
    assert (limits[:, 0] < [0.5, 0.4]).all() and (limits[:, 1] > [0.5, 0.4]).all()
    assert (np.diff(limits) < 0.1).all()


def test_an_absorbed_factor_equals_its_indicator_columns():
    data = simulate_data(1500)
    indicators = pd.get_dummies(data["g"], prefix="level", drop_first=True, dtype=float)
    options = {"family": MeanAndVariation(), "data": data.join(indicators)}
    absorbed = fit_location_scale("y ~ x + C(g)", **options)
    dense = fit_location_scale("y ~ x + " + " + ".join(indicators), **options)
    assert absorbed.solution[0].design.predictor.has_absorbed_factor
    tables = [fit.table(["x", "scale[z]"], cov_type="HC3") for fit in (absorbed, dense)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_prediction_is_the_mean_and_skips_rows_that_miss_any_predictor():
    data = simulate_data()
    data.loc[0, "z"] = np.nan
    fit = fit_location_scale(data=data)
    intercept, slope = fit.table(cov_type="HC0")["estimate"].iloc[:2]
    assert fit.nobs == len(data) - 1
    np.testing.assert_allclose(fit.predict(data[1:]), intercept + slope * data["x"][1:])
    np.testing.assert_allclose(fit.fittedvalues, fit.predict(data[1:]))


def test_an_omitted_formula_is_a_constant():
    data = simulate_data()
    table = wilks.fit("y ~ x", data, family="location_scale").table(cov_type="HC0")
    expected = np.log(wilks.fit("y ~ x", data).resid.std(ddof=0))
    assert table.loc["scale[Intercept]", "estimate"] == pytest.approx(expected, abs=1e-6)


def test_invalid_formulas_are_refused():
    with pytest.raises(wilks.OptionError, match="takes no further formula"):
        fit_location_scale(family="gamma")
    with pytest.raises(wilks.OptionError, match="takes 'scale'"):
        wilks.fit("y ~ x", simulate_data(), family="location_scale", formulas={"zero": "~ z"})
    with pytest.raises(wilks.FormulaError, match="no response"):
        fit_location_scale(scale="y ~ z")


@pytest.mark.parametrize("term", ["re(g)", "kernel(u)"])
def test_terms_for_one_predictor_are_refused(term):
    with pytest.raises(wilks.UnsupportedError, match="several linear predictors"):
        fit_location_scale(f"y ~ x + {term}")


def test_a_registered_family_is_saved_and_has_effects(tmp_path):
    fit, data = fit_location_scale(), simulate_data()
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    np.testing.assert_allclose(loaded.predict(data), fit.predict(data))
    assert fit.effects().loc["x", "uncorrected"] == pytest.approx(fit.uncorrected_params["x"])
