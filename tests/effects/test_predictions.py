"""Intervals for predictions and bands for differences, against dense formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri

import wilks
from wilks.errors import OptionError, UnsupportedError


def make_table(rows=240):
    rng = np.random.default_rng(2)
    x, u, c = rng.normal(size=rows), rng.uniform(size=rows), rng.integers(20, size=rows)
    g = rng.choice(["a", "b"], rows)
    eta = 0.5 * x + np.sin(5 * u) + (g == "b") * (1 + 2 * u)
    y, b = eta + 0.4 * rng.normal(size=rows), rng.binomial(1, expit(eta - 1))
    return pd.DataFrame({"y": y, "b": b, "x": x, "u": u, "c": c, "g": g}, np.arange(rows)[::-1])


DATA = make_table()
NEW = pd.DataFrame({"x": [0.0, np.nan, 2.0], "u": [0.3, 0.5, 0.9], "g": "b"}, list("pqr"))


@pytest.mark.parametrize("of", ["mean", "observation"])
def test_model_based_wald_intervals_are_those_of_statsmodels(of):
    api = pytest.importorskip("statsmodels.formula.api")
    expected = api.ols("y ~ x + u", DATA).fit().get_prediction(NEW.dropna())
    actual = wilks.fit("y ~ x + u", DATA).predict_interval(NEW, of=of, cov_type="nonrobust")
    assert actual.loc["q"].isna().all()
    assert_allclose(actual.dropna()[["lower", "upper"]], expected.conf_int(obs=of == "observation"))


def test_intervals_are_built_on_the_link_scale():
    fit = wilks.fit("b ~ x + u", DATA, family="binomial")
    x = np.c_[np.ones(240), DATA[["x", "u"]]]
    eta, errors = x @ fit.params, np.sqrt((x @ fit.cov_params("HC3").to_numpy() * x).sum(axis=1))
    actual = fit.predict_interval(cov_type="HC3")
    assert_allclose(actual["upper"], expit(eta + ndtri(0.975) * errors))
    assert_allclose(actual["std_error"], expit(eta) * expit(-eta) * errors, rtol=1e-7)


def test_small_groups_mean_gets_its_own_degrees_of_freedom():
    data = DATA.assign(g=["lone", *["few"] * 3, *["many"] * 236])
    fit = wilks.fit("y ~ 0 + g", data)
    actual = fit.predict_interval({"g": ["few", "lone", "many"]})
    with pytest.warns(wilks.WilksWarning, match="as variable as the others"):
        expected = fit.table()
    # Only the table also uses the residuals' skewness and their trend.
    assert_allclose(actual.std_error, expected.std_error, rtol=0.02)
    assert_allclose(actual.upper - actual.lower, expected.upper - expected.lower, rtol=0.1)
    assert actual.std_error.iloc[1] == pytest.approx(fit.resid.std(ddof=3))


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + s(u)", {"cluster": "c"}),
        ("b ~ x + s(u)", {"family": "binomial"}),
        ("y ~ x + s(u)", {"family": "quantile"}),
        ("y ~ x + u", {"family": "huber", "time": "c"}),
        ("y ~ nl(a*exp(r*x)) + g", {"start": {"a": 1, "r": 0.3}}),
        ("y ~ index(x, u)", {}),
        ("y ~ x + kernel(u)", {}),
        ("y ~ kernel(u)", {"cluster": "c"}),
        ("y ~ x + kernel(u, estimator='difference')", {}),
        ("y ~ g + s(u, by=g) + re(c)", {}),
        ("y ~ te(x, u)", {}),
    ],
)
def test_fitted_rows_and_new_rows_agree(formula, options):
    data = DATA.assign(u=DATA.u.mask(DATA.index == 7), x=DATA.x.mask(DATA.index == 7))
    fit = wilks.fit(formula, data, **options)
    in_sample, from_data = fit.predict_interval(), fit.predict_interval(data)
    assert_allclose(in_sample["estimate"], fit.fittedvalues)
    assert_allclose(from_data.dropna(), in_sample, rtol=1e-6)
    assert in_sample["estimate"].between(in_sample["lower"], in_sample["upper"]).all()
    assert (in_sample["std_error"] > 0).all()
    assert fit.predict_interval(data.loc[[7]]).isna().all(axis=None)


def test_kernel_prediction_at_zero_is_its_curve():
    fit, at = wilks.fit("y ~ x + kernel(u)", DATA.assign(x=DATA.x + 3)), [0.1, 0.5, 1.2]
    with pytest.warns(wilks.WilksWarning, match="beyond"):
        actual, curve = fit.predict_interval({"x": [0, 0, 0], "u": at}), fit.curve(at=at)
    assert_allclose(actual["std_error"], curve["std_error"], rtol=0.01)


def test_absorbed_factor_has_model_based_intervals_only():
    data = DATA.assign(c=np.arange(240) % 60)
    fit = wilks.fit("y ~ x + C(c)", data)
    x = np.c_[data.x, np.eye(60)[data.c]]
    errors = np.sqrt((x @ np.linalg.pinv(x)).diagonal() * (fit.resid**2).sum() / 179)
    assert_allclose(fit.predict_interval(cov_type="nonrobust")["std_error"], errors)
    with pytest.raises(UnsupportedError, match="nonrobust"):
        fit.predict_interval()


def test_dropped_levels_keep_their_limit():
    data = DATA.assign(c=DATA.c % 3, b=DATA.b * (DATA.c % 3 > 0))
    with pytest.warns(wilks.WilksWarning):
        fit = wilks.fit("b ~ x + C(c)", data, family="binomial")
        actual = fit.predict_interval({"x": [0, 0], "c": [0, 1]})
    assert actual.loc[0, ["estimate", "lower", "upper"]].tolist() == [0, 0, 1]
    assert 0 < actual.loc[1, "lower"] < actual.loc[1, "upper"] < 1


def test_new_observations_follow_skewed_errors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=24_000)
    data = pd.DataFrame({"x": x, "y": x + rng.exponential(size=len(x))})
    new = data[4000:]
    actual = wilks.fit("y ~ x", data[:4000]).predict_interval(new, of="observation", alpha=0.2)
    assert_allclose([(new.y < actual.lower).mean(), (new.y > actual.upper).mean()], 0.1, atol=0.02)


def test_refusals():
    for fit, message in [
        (wilks.fit("b ~ x", DATA, family="binomial"), "gaussian"),
        (wilks.fit("y ~ x", DATA, var_weights="u"), "var_weights"),
        (wilks.fit("y ~ x + re(c, sp=1)", DATA), "new group"),
        (wilks.fit("y ~ g + kernel(u)", DATA.assign(g=["a"] + ["b"] * 239)), "single row"),
        (wilks.fit("y ~ x", DATA[:20]), "20 residuals"),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            fit.predict_interval(NEW, of="observation")
    with pytest.raises(OptionError, match="Did you mean 'mean'"):
        fit.predict_interval(of="means")


def test_difference_of_unpenalized_curves_is_one_of_predictions():
    fit = wilks.fit("y ~ g + s(u, by=g, k=6, fx=True)", DATA)
    at, curves = np.linspace(0.1, 0.9, 5), ("s(u, by=g)[b]", "s(u, by=g)[a]")
    actual = fit.difference(*curves, plus="g[T.b]", at=at)
    b, a = (fit.predict_interval({"u": at, "g": [g] * 5}, cov_type="HC2") for g in "ba")
    assert_allclose(actual["estimate"], b["estimate"] - a["estimate"])
    # The groups share no coefficient, so their errors are independent. Bands add a slight floor.
    ratio = actual["std_error"] / np.hypot(b["std_error"], a["std_error"]).to_numpy()
    assert ratio.between(1 - 1e-7, 1.002).all()
    assert (actual["simultaneous_upper"] > actual["upper"]).all()
    slopes = [fit.curve(term, at=at, derivative=1)["estimate"] for term in curves]
    assert_allclose(fit.difference(*curves, at=at, derivative=1)["estimate"], slopes[0] - slopes[1])


def test_curves_must_differ_and_overlap():
    fit = wilks.fit("y ~ s(u) + s(x)", DATA.assign(x=DATA.x + 10))
    with pytest.raises(OptionError, match="overlap"):
        fit.difference("s(u)", "s(x)")
    with pytest.raises(OptionError, match="Both curves"):
        fit.difference("s(u)", "s( u )")


def test_kernel_fits_influence_is_in_the_tables_order():
    data = DATA.assign(y=DATA.y + 50 * (DATA.index == 11))
    actual = wilks.fit("y ~ x + kernel(u, h=0.3)", data).influence()
    assert actual.index.equals(data.index)
    assert actual["x"].abs().idxmax() == 11


def test_sparse_tail_with_small_residuals_keeps_the_models_standard_error():
    random = np.random.default_rng(3)
    u = np.r_[random.uniform(size=200), 1.8, 1.9, 2.0]
    y = np.r_[random.normal(size=200), 0, 0, 0]
    fit = wilks.fit("y ~ s(u, k=10)", {"u": u, "y": y})
    default, modelled = (
        fit.predict_interval({"u": [1.9]}, cov_type=kind)["std_error"].item()
        for kind in (None, "nonrobust")
    )
    assert default > modelled
