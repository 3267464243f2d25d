"""Mixed models against lme4 (see make_reference.R) and dense formulas, and their bad inputs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import gamma, nbinom

import wilks
from wilks import FormulaError, IdentificationError, UnsupportedError

DIRECTORY = Path(__file__).parent
REFERENCE = json.loads((DIRECTORY / "lme4.json").read_text())


def read_table(name):
    path = DIRECTORY / "data" / f"{name}.csv"
    return pd.read_csv(path if path.exists() else DIRECTORY.parent / "reference/data" / path.name)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, h = rng.integers(20, size=200), rng.integers(8, size=200)
    x, u = rng.normal(size=200), rng.uniform(size=200)
    eta = x / 2 + rng.normal(size=20)[g] * (1 + x / 3) + rng.normal(size=8)[h] / 2
    columns = {"x": x, "u": u, "g": g, "h": h, "count": rng.integers(1, 4, 200)}
    return pd.DataFrame(columns).assign(y=rng.normal(eta), event=rng.binomial(1, expit(eta)))


@pytest.mark.parametrize("name", REFERENCE["cases"])
def test_fit_equals_lme4(name):
    case = REFERENCE["cases"][name]
    family = wilks.Binomial(link=case["link"]) if case["link"] else case["family"]
    fit = wilks.fit(case["formula"], read_table(case["data"]), family=family)
    errors = np.array(case["se"])
    assert np.abs((fit.params.to_numpy() - case["coef"]) / errors).max() < 1e-3
    assert_allclose(np.sqrt(np.diag(fit.cov_params("nonrobust"))), errors, rtol=1e-3)
    components = fit.variance_components
    assert_allclose(components["estimate"], case["components"], rtol=2e-4, atol=1e-5)
    assert components["estimate"].between(components["lower"], components["upper"]).all()
    assert_allclose(fit.fittedvalues.iloc[case["rows"]], case["fitted"], rtol=1e-4)
    effects = fit.random_effects[case["group"]].loc[case["levels"]]
    first = effects.columns[0]
    assert_allclose(effects[first], case["effects"], rtol=1e-3, atol=1e-4)
    if case["family"] == "gaussian":
        assert_allclose(effects[f"std_error[{first}]"], case["effect_errors"], rtol=1e-3, atol=1e-4)
    # With quadrature, lme4 leaves out the saturated likelihood of counts.
    if name not in ("trials", "counts"):
        assert fit.llf == pytest.approx(case["llf"], abs=1e-4)
        assert not case["warned"] or fit.llf > case["default_llf"] - 1e-7


def test_profile_limits_equal_lme4_and_the_analysis_of_variance():
    counts = wilks.fit("y ~ log(base) + (1 | subject)", read_table("epil"), family="poisson")
    assert_allclose(counts.variance_components.iloc[0, 3:], REFERENCE["count_profile"], rtol=1e-4)
    fit = wilks.fit("diameter ~ (1 | plate) + (1 | sample)", read_table("Penicillin"))
    variances = fit.variance_components["estimate"].to_numpy() ** 2
    assert_allclose(fit.intraclass_correlation["estimate"], variances[:2] / variances.sum())
    # Satterthwaite's rule for the mean, from the three mean squares.
    squares = variances[2] * np.array([1, 1, -1]) + [6 * variances[0], 24 * variances[1], 0]
    expected_df = squares.sum() ** 2 / (squares**2 / [23, 5, 115]).sum()
    assert fit.table()["df"].item() == pytest.approx(expected_df, rel=0.01)


@pytest.mark.parametrize("family", ["gamma", "negative_binomial"])
def test_shape_is_that_of_the_likelihood_on_a_grid(family):
    rng, grid = np.random.default_rng(1), np.linspace(-5, 5, 61)
    x = rng.normal(size=(40, 5))
    y = rng.gamma(3, np.exp(1 + x / 2 + 0.6 * rng.normal(size=(40, 1))) / 3)
    y = y if family == "gamma" else rng.poisson(y)

    def compute_loss(v):
        mean, shape = np.exp(v[0] + v[1] * x + v[2] * grid[:, None, None]), np.exp(v[3])
        if family == "gamma":
            logs = gamma.logpdf(y, shape, scale=mean / shape)
        else:
            logs = nbinom.logpmf(y, shape, shape / (shape + mean))
        priors = -(grid**2) / 2 - logsumexp(-(grid**2) / 2)
        return -logsumexp(logs.sum(axis=2) + priors[:, None], axis=0).sum()

    best = minimize(compute_loss, [1, 0.5, 0.6, 1])
    columns = {"y": y.ravel(), "x": x.ravel(), "g": np.arange(200) // 5}
    fit = wilks.fit("y ~ x + (1 | g)", columns, family=family)
    assert_allclose([*fit.params, fit.variance_components["estimate"][0]], best.x[:3], atol=1e-3)
    assert fit.llf == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
@pytest.mark.parametrize("terms", ["(1 + x | g)", "(x || g) + (1 | h)"])
def test_table_is_invariant(data, response, family, terms):
    def compute_limits(rows, **options):
        fit = wilks.fit(f"{response} ~ x + {terms}", rows, family=family, **options)
        return fit.conf_int().loc["x"].to_numpy()

    expected, shift = compute_limits(data), 2000 * ("||" not in terms)
    moved = data.assign(x=1e6 * (data.x + shift), g=-data.g, h=-data.h).iloc[::-1]
    assert_allclose(1e6 * compute_limits(moved), expected, atol=2e-3)
    repeated = data.loc[data.index.repeat(data["count"])]
    assert_allclose(compute_limits(data, freq_weights="count"), compute_limits(repeated), atol=2e-3)


def test_predictions_of_crossed_factors_equal_hendersons(data):
    fit = wilks.fit("y ~ x + (1 | g) + (1 | h)", data)
    *deviations, sigma = fit.variance_components["estimate"]
    columns = np.c_[np.ones(200), data.x, np.eye(20)[data.g], np.eye(8)[data.h]]
    precisions = np.repeat([0, *(sigma / np.array(deviations)) ** 2], [2, 20, 8])
    inverse = np.linalg.inv(columns.T @ columns + np.diag(precisions))
    errors = sigma * np.sqrt(np.einsum("ij,jk,ik->i", columns, inverse, columns))
    for rows in (None, data):
        table = fit.predict_interval(rows, cov_type="nonrobust")
        assert_allclose(table["estimate"], columns @ inverse @ columns.T @ data.y, atol=1e-8)
        assert_allclose(table["std_error"], errors, rtol=1e-6)
    with pytest.warns(wilks.WilksWarning, match="population level"):
        new = fit.predict_interval(
            {"x": [0.0], "g": [99], "h": [99]}, of="observation", cov_type="nonrobust"
        )
    variance = fit.cov_params("nonrobust").iloc[0, 0] + np.square([*deviations, sigma]).sum()
    assert_allclose(new.iloc[0, :2], [fit.params["Intercept"], np.sqrt(variance)])


@pytest.mark.parametrize(
    "terms", ["s(u) + (1 + x | g) + (1 | h)", "(1 | h/g)", "s(u, g, bs='fs', k=5)"]
)
@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_saved_fit_predicts_and_summarizes_alike(data, terms, tmp_path):
    fit = wilks.fit(f"y ~ x + {terms}", data)
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", identifiers=True))
    rows = data.assign(g=data.g + 1)
    assert_allclose(loaded.predict(rows), fit.predict(rows), atol=1e-5)
    pd.testing.assert_frame_equal(loaded.variance_components, fit.variance_components)
    assert "sd(Residual)" in str(loaded.summary())


def test_omitted_slope_across_crossed_groups_adds_its_own_variance():
    rng, (g, h) = np.random.default_rng(0), np.divmod(np.arange(2400), 40)
    z, slopes = rng.normal(size=60)[g], rng.normal(size=40) / 2
    y = rng.normal(rng.normal(size=60)[g] + rng.normal(size=40)[h] + slopes[h] * z)
    data = {"y": y, "z": z, "g": g, "h": h}
    right = wilks.fit("y ~ z + (1 | g) + (z | h)", data).cov_params("nonrobust").loc["z", "z"]
    assert wilks.fit("y ~ z + (1 | g) + (1 | h)", data).bse["z"] == pytest.approx(
        right**0.5, rel=0.25
    )


def test_random_smooth_follows_each_groups_curve(data):
    truth = np.sin(6 * data.u + data.h)
    fit = wilks.fit("y ~ s(u, h, bs='fs')", data.assign(y=truth + data.x / 5))
    assert np.std(fit.fittedvalues - truth) < 0.13
    assert fit.test("s(u, h)").p_value < 1e-6


def test_random_parameter_agrees_with_nlme(tmp_path):
    expected, rows = REFERENCE["nonlinear"], read_table("Loblolly")
    formula = "height ~ nl(Asym + (R0 - Asym)*exp(-exp(lrc)*age)) + (Asym | Seed)"
    fit = wilks.fit(formula, rows, start={"Asym": 103, "R0": -8.5, "lrc": -3.3})
    # nlme's "REML" rescales the maximum likelihood variances, so it differs slightly.
    assert np.abs((fit.params.to_numpy() - expected["coef"]) / expected["se"]).max() < 0.02
    assert_allclose(np.sqrt(np.diag(fit.cov_params("nonrobust"))), expected["se"], rtol=0.01)
    assert_allclose(fit.variance_components["estimate"], expected["components"], rtol=0.03)
    assert_allclose(fit.predict(rows[:10]), expected["fitted"], atol=0.01)
    assert "sd(Asym | Seed)" in fit.report(tmp_path / "report.html").read_text()
    with pytest.raises(UnsupportedError, match="Pickle"):
        fit.save(tmp_path / "fit.wilks")


def test_average_effect_of_a_random_slope_is_its_coefficient(data):
    fit = wilks.fit("y ~ x + (1 + x | g)", data)
    assert_allclose(fit.effects().iloc[0, :2], fit.table().iloc[1, :2], rtol=0.15)
    assert fit.test("(x|g)").p_value < 1e-6


@pytest.mark.parametrize(
    ("terms", "options", "error", "message"),
    [
        ("(1 | )", {}, FormulaError, "random term"),
        ("(0 | g)", {}, FormulaError, "random term"),
        ("x:(1 | g)", {}, FormulaError, "term of its own"),
        ("(1 | g) + (x | g)", {}, FormulaError, "two terms"),
        ("(x + I(2*x) | g)", {}, IdentificationError, "combination"),
        ("(x | u)", {}, IdentificationError, "every row"),
        ("(x | g)", {"family": "quantile"}, UnsupportedError, "quantile"),
        ("(x | g)", {"sampling_weights": "count"}, UnsupportedError, "sampling weights"),
    ],
)
def test_invalid_random_terms_are_refused(data, terms, options, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(f"y ~ x + {terms}", data, **options)
