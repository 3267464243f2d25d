"""Average marginal effects against statsmodels, dense formulas and differences of predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from profiles import compute_expanded_interval, compute_profiled_limits
from scipy.special import expit

import wilks
from wilks.errors import DataError, OptionError, UnsupportedError


def make_table(rows=300):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.lognormal(size=rows),
            "u": rng.uniform(size=rows),
            "d": rng.integers(2, size=rows),
            "g": rng.choice(list("abc"), rows),
            "c": rng.integers(25, size=rows),
            "w": rng.integers(1, 4, size=rows),
        }
    )
    eta = 0.6 * data.x + 0.3 * np.log(data.z) + data.d * (0.5 + 0.4 * data.x) + np.sin(4 * data.u)
    return data.assign(
        y=eta + 0.5 * rng.normal(size=rows),
        b=rng.binomial(1, expit(eta)),
        k=rng.poisson(np.exp(eta / 2)),
        p=rng.gamma(3, np.exp(eta / 2)),
    )


DATA = make_table()


def predict_difference(fit, data, name, low, high):
    return fit.predict(data.assign(**{name: high})) - fit.predict(data.assign(**{name: low}))


@pytest.mark.parametrize("kind", ["logit", "probit", "poisson"])
def test_against_statsmodels(kind):
    api = pytest.importorskip("statsmodels.formula.api")
    formula = ("k" if kind == "poisson" else "b") + " ~ x + z + d"
    family = kind if kind == "poisson" else wilks.Binomial(link=kind)
    expected = getattr(api, kind)(formula, DATA).fit(disp=0, tol=1e-12).get_margeff(dummy=True)
    # Reversed, the rows are other rows, and are taken as fixed as statsmodels takes them.
    actual = wilks.fit(formula, DATA, family=family).effects(data=DATA[::-1], cov_type="nonrobust")
    assert_allclose(actual["estimate"], expected.margeff, rtol=1e-6)
    # For the probit statsmodels uses the observed information.
    assert_allclose(
        actual["std_error"], expected.margeff_se, rtol=0.08 if kind == "probit" else 1e-5
    )


def test_linear_models_effects_are_its_parameters():
    fit = wilks.fit("y ~ x + d + C(g, ref='b')", DATA.assign(y=DATA.y + 1e8), cluster="c")
    actual = fit.effects()
    assert actual.index.tolist() == ["x", "d", "g[a - b]", "g[c - b]"]
    assert_allclose(actual, fit.table().iloc[1:], rtol=1e-5)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("b ~ x*d + log(z) + s(u)", {"family": "binomial"}),
        ("k ~ poly(x, 2) + d + offset(log(z))", {"family": "poisson"}),
        ("k ~ scale(x):g + d", {"family": "negative_binomial"}),
        ("p ~ s(x) + d", {"family": "gamma", "cluster": "c"}),
        ("y ~ x*d", {"family": "quantile"}),
        ("y ~ x*d", {"family": "huber"}),
        ("y ~ nl(a*exp(r*x)) + d", {"start": {"a": 1, "r": 0.3}}),
        ("y ~ index(x, u) + d", {}),
        ("y ~ x*d + kernel(u)", {}),
        ("y ~ s(x, by=g) + g + d + re(c)", {}),
        ("y ~ te(x, u) + d", {}),
    ],
)
def test_effects_are_average_changes_in_the_predictions(formula, options):
    fit = wilks.fit(formula, DATA, **options)
    actual = fit.effects(["x", "d"])
    slope = predict_difference(fit, DATA, "x", DATA.x - 1e-5, DATA.x + 1e-5).mean() / 2e-5
    assert_allclose(
        actual["uncorrected"], [slope, predict_difference(fit, DATA, "d", 0, 1).mean()], rtol=1e-5
    )
    assert (actual["lower"] < actual["uncorrected"]).all()
    assert (actual["uncorrected"] < actual["upper"]).all()
    assert_allclose(actual["std_error"], fit.effects(["x", "d"], method="wald")["std_error"], 0.3)


def test_effect_in_a_time_series_has_the_serial_error_of_its_contrast():
    fit = wilks.fit("y ~ x*d", DATA, family="huber", time="u")
    effect = fit.effects("x").iloc[0]
    contrast = fit.table(f"x + {DATA.d.mean()}*`x:d`").iloc[0]
    averaging_error = fit.uncorrected_params["x:d"] * DATA.d.sem()
    assert_allclose(effect.uncorrected, contrast.uncorrected, rtol=1e-6)
    assert_allclose(effect.std_error, np.hypot(contrast.std_error, averaging_error), rtol=0.05)
    assert effect.lower < contrast.lower < contrast.upper < effect.upper


@pytest.mark.parametrize("cluster", [None, "c"])
def test_standard_error_is_that_of_the_stacked_equations(cluster):
    fit = wilks.fit("b ~ x + z", DATA, family="binomial", sampling_weights="w", cluster=cluster)
    x, w, beta = np.c_[np.ones(300), DATA[["x", "z"]]], DATA.w.to_numpy(), fit.params.to_numpy()
    p = expit(x @ beta)
    row_effects, fractions = p * (1 - p) * beta[1], w / w.sum()
    gradient = (fractions * row_effects * (1 - 2 * p)) @ x + [0, fractions @ (p * (1 - p)), 0]
    coefficient_influence = (
        x @ np.linalg.solve(x.T * (w * p * (1 - p)) @ x, gradient) * w * (DATA.b - p)
    )
    units = DATA.c if cluster else DATA.index
    covariate_influence = (
        pd.Series(fractions * (row_effects - fractions @ row_effects)).groupby(units).sum()
    )
    influence = coefficient_influence.groupby(units).sum() + covariate_influence * np.sqrt(
        len(covariate_influence) / (len(covariate_influence) - 1)
    )
    actual = fit.effects("x", cov_type="CR0" if cluster else "HC0").loc["x"]
    assert_allclose(
        actual[["estimate", "std_error"]],
        [fractions @ row_effects, np.hypot.reduce(influence)],
        1e-6,
    )


def test_frequency_weights_are_repeated_rows():
    repeated = wilks.fit("y ~ x*d + g", DATA.loc[DATA.index.repeat(DATA.w)]).effects()
    assert_allclose(wilks.fit("y ~ x*d + g", DATA, freq_weights="w").effects(), repeated, 1e-6)


def test_without_noise_only_the_sampling_of_covariates_is_left():
    actual = wilks.fit("y ~ x + I(x^2)", DATA.assign(y=DATA.x**2)).effects().loc["x"]
    assert_allclose(actual[["estimate", "std_error"]], [2 * DATA.x.mean(), 2 * DATA.x.sem()], 1e-6)


def test_fitted_table_is_recognized_and_blocks_have_no_effect():
    data = make_table(5000)
    data["x"] = data.x.mask(data.index % 9 == 0)
    fit = wilks.fit("k ~ x*g", data, family="poisson", cluster="c", sampling_weights="w")
    expected = fit.effects(cov_type="CR0")
    assert_allclose(fit.effects(data=data, cov_type="CR0"), expected, rtol=1e-7)
    # Copies within a cluster leave CR0 as it is, and this many rows take several blocks.
    repeated = pd.concat([data] * 30, ignore_index=True)
    large = wilks.fit("k ~ x*g", repeated, family="poisson", cluster="c", sampling_weights="w")
    assert_allclose(large.effects(cov_type="CR0"), expected, rtol=1e-5)  # two separate solutions
    with pytest.warns(wilks.WilksWarning, match="without weights"):
        fit.effects("x", data.assign(x=data.x + 1).drop(columns="w"), method="wald")


def test_other_rows_and_chosen_values():
    fit, subset = wilks.fit("y ~ x*g + I(u > 0.5)", DATA), DATA[DATA.g == "b"]
    actual = fit.effects({"g": None, "u": (0, 1)}, subset)["estimate"]
    assert actual.index.tolist() == ["g[b - a]", "g[c - a]", "u[1 - 0]"]
    assert_allclose(actual["g[c - a]"], predict_difference(fit, subset, "g", "a", "c").mean())
    assert_allclose(actual["u[1 - 0]"], fit.params.filter(like="u").item())


def test_logarithm_over_many_magnitudes():
    data = DATA.assign(z=DATA.z**2.5)
    fit = wilks.fit("y ~ log(z)", data)
    assert_allclose(fit.effects()["estimate"], fit.params["log(z)"] * (1 / data.z).mean(), 1e-6)


@pytest.mark.parametrize("row_count", [300, 101_000])
def test_later_change_to_the_table_is_ignored_or_detected(row_count):
    rng = np.random.default_rng(0)
    covariates = [f"x{j}" for j in range(40)]
    original = {name: rng.normal(size=row_count) for name in ["y", *covariates]}
    data = {name: values.copy() for name, values in original.items()}
    fit = wilks.fit(f"y ~ {' + '.join(covariates)} + x0:x1", data)
    expected = pickle.loads(pickle.dumps(fit)).effects("x0", method="wald")
    data["x0"][5] += 1
    # A fit copies its covariates only up to four million values.
    if row_count > 100_000:
        with pytest.raises(DataError, match="has been changed"):
            fit.effects("x0", method="wald")
    else:
        assert_allclose(fit.effects("x0", method="wald"), expected)
    assert_allclose(fit.effects("x0", original, method="wald"), expected)


def test_refusals():
    fit = wilks.fit("y ~ x + floor(z) + kernel(u)", DATA)
    with pytest.warns(wilks.WilksWarning, match="left out"):
        assert fit.effects().index.tolist() == ["x"]
    for variables, error, message in [
        ("z", UnsupportedError, "jumps"),
        ("u", UnsupportedError, "derivative=1"),
        ("xx", OptionError, "Did you mean 'x'"),
        (3, OptionError, "no covariate"),
        ({"x": 1}, OptionError, "two different values"),
    ]:
        with pytest.raises(error, match=message):
            fit.effects(variables)
    with pytest.raises(DataError, match="not defined"):
        wilks.fit("y ~ sqrt(k)", DATA).effects()
    with pytest.raises(UnsupportedError, match="no formula"):
        wilks.maximize(lambda p, y: -((y - p["m"]) ** 2), DATA.y.to_numpy(), {"m": 0.0}).effects()


def test_mildly_nonlinear_target_matches_the_numerical_profile():
    random = np.random.default_rng(5)
    data = pd.DataFrame(random.normal(size=(400, 2)), columns=["a", "b"])
    data["y"] = data["a"] + data["b"] + random.normal(size=400) * 0.8
    targets = ["a/b", "a*b", "exp(a) + b"]
    fit = wilks.fit("y ~ a + b", data)
    expanded = [compute_expanded_interval(fit, name).compute_limits(0.05) for name in targets]
    profiled = compute_profiled_limits(fit, targets)
    assert (np.abs(expanded - profiled) / np.diff(profiled)).max() < 0.005


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("groups", ["re(g)", "C(g)"])
def test_effect_with_cluster_fixed_effects_has_the_sandwich_standard_error(family, groups):
    random = np.random.default_rng(0)
    g, x = np.repeat(np.arange(25), 16), random.uniform(-1.5, 1.5, 400)
    eta = 0.8 * x + 0.7 * random.normal(size=25)[g]
    y = random.poisson(np.exp(1 + eta)) if family == "poisson" else random.logistic(eta) > 0
    data = pd.DataFrame({"y": y, "x": x, "g": g})
    fit = wilks.fit(f"y ~ x + {groups}", data, family=family, cluster="g")
    error = fit.effects("x", method="wald").std_error.x
    assert fit.effects("x").std_error.x == pytest.approx(error, rel=0.1)
    if family == "poisson":
        # The average effect is the slope times the mean count, which makes a jackknife cheap.
        parts = [data[g != row_effects] for row_effects in range(25)]
        left = [wilks.fit("y ~ x + C(g)", p, family=family).params.x * p.y.mean() for p in parts]
        assert error == pytest.approx(np.std(left) * 24**0.5, rel=0.05)


def test_effect_of_treating_one_cluster_borrows_the_others_variance():
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(20), 10)
    data = {"y": random.poisson(3, 200), "treated": g == 3, "g": g}
    fit = wilks.fit("y ~ treated", data, family="poisson", cluster="g")
    with pytest.warns(wilks.WilksWarning, match="single cluster.*as variable as the others"):
        actual = fit.effects().iloc[0]
    means = data["y"].reshape(20, 10).mean(axis=1)
    controls = np.delete(means, 3)
    assert actual.uncorrected == pytest.approx(means[3] - controls.mean())
    # The variance is proportional to the mean, and at least the Poisson's.
    dispersion = max(controls.var(ddof=1) / controls.mean(), 0.1)
    expected = np.sqrt(dispersion * (means[3] + controls.mean() / 19))
    assert actual.std_error == pytest.approx(expected, rel=0.1)
