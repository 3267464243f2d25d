"""What the families with several predictors share, their boundaries, and their invalid inputs."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

import wilks
from wilks.losses.registry import FAMILIES

MODELS = {
    "ordinal": ("grade", None),
    "multinomial": ("grade", None),
    "zero_inflated_negative_binomial": ("count", {"zero": "~ z"}),
    "tweedie": ("amount", None),
    "beta": ("share", {"precision": "~ z"}),
    "tobit": ("latent", {"scale": "~ z"}),
    "weibull": ("Surv(time, event)", None),
}


@cache
def simulate_data(row_count=240):
    rng = np.random.default_rng(1)
    x, z, error = rng.normal(size=(3, row_count))
    data = pd.DataFrame({"x": x, "z": z, "u": rng.uniform(size=row_count)})
    mean, time = np.exp(1 + x / 2), np.exp(x / 2) * rng.weibull(1.5, row_count)
    is_structural = rng.uniform(size=row_count) < expit(z - 1)
    return data.assign(
        g=np.arange(row_count) % 12,
        w=1 + np.arange(row_count) % 2,
        grade=np.digitize(x / 2 + rng.logistic(size=row_count), [-1, 0, 1]),
        count=rng.negative_binomial(2, 2 / (2 + mean)) * ~is_structural,
        amount=rng.gamma(rng.poisson(np.exp(x / 4)), np.exp(x / 4)),
        share=rng.beta(8 * expit(x / 2), 8 * expit(-x / 2)),
        latent=x / 2 + np.exp(z / 4) * error,
        time=np.minimum(time, 1.5),
        event=time < 1.5,
    )


def fit_model(family, terms="x", data=None, **options):
    response, formulas = MODELS[family]
    data = simulate_data() if data is None else data
    return wilks.fit(f"{response} ~ {terms}", data, family=family, formulas=formulas, **options)


def get_slope_name(family):
    return "3[x]" if family == "multinomial" else "x"


@pytest.mark.parametrize(
    ("family", "y"),
    [
        (wilks.Ordinal(levels=[*"abcd"]), [0, 1, 2, 3]),
        (wilks.Ordinal("probit", levels=[*"abcd"]), [0, 1, 2, 3]),
        (wilks.Multinomial(levels=[*"abcd"]), [0, 1, 2, 3]),
        (wilks.ZeroInflatedPoisson(), [0, 0, 2, 7]),
        (wilks.ZeroInflatedNegativeBinomial(), [0, 0, 2, 7]),
        (wilks.Tweedie(), [0, 0.01, 2, 900]),
        (wilks.Beta(), [0.01, 0.3, 0.6, 0.99]),
        (wilks.Tobit(0, 3), [0, 1, 2, 3]),
        *((FAMILIES[name](), [[1, 2, 3, 4], [0, 1, 0, 1]]) for name in ("weibull", "loglogistic")),
    ],
    ids=str,
)
def test_derivatives_equal_differences(family, y):
    y, count = np.array(y, float), family.max_local_predictors or 1 + len(family.extra_predictors)
    eta, step = np.linspace(0.2, 0.9, count)[:, None] * np.ones(4), 1e-5
    loss = family.derivatives(y, eta)
    for index, shift in enumerate(step * np.eye(count)[:, :, None]):
        above, below = family.derivatives(y, eta + shift), family.derivatives(y, eta - shift)
        score, weight = ((a - b) / (2 * step) for a, b in zip(above[:2], below[:2], strict=True))
        np.testing.assert_allclose(loss.residual[index], score, rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(loss.weight[index], -weight, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("log_shape", [-1, 1, 6])
def test_expected_information_of_zero_inflated_counts_is_the_mean_of_the_observed(log_shape):
    family, y = wilks.ZeroInflatedNegativeBinomial(), np.arange(400.0)
    eta = np.array([[1.0], [-0.5], [log_shape]]) * np.ones(len(y))
    loss, expected = family.derivatives(y, eta), family.derivatives(y, eta, observed=False)
    assert np.exp(loss.criterion).sum() == pytest.approx(1)
    mean = loss.weight @ np.exp(loss.criterion)
    np.testing.assert_allclose(expected.weight[:, :, 0], mean, rtol=0.08)


@pytest.mark.parametrize("family", MODELS)
def test_frequency_weights_equal_repeated_and_shuffled_rows(family):
    data, name = simulate_data(), get_slope_name(family)
    repeated = data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=0)
    fits = fit_model(family, freq_weights="w"), fit_model(family, data=repeated)
    pd.testing.assert_frame_equal(*(fit.conf_int(name) for fit in fits), rtol=1e-5)
    assert fits[0].llf == pytest.approx(fits[1].llf)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units_of_the_response_and_a_column_change_no_conclusion(factor):
    data = simulate_data()
    scaled = data.assign(latent=factor * data["latent"], z=data["z"] / factor)
    expected = fit_model("tobit").conf_int(["x", "scale[z]"])
    actual = fit_model("tobit", data=scaled).conf_int(["x", "scale[z]"]) / factor
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "family", ["ordinal", "multinomial", "zero_inflated_negative_binomial", "tobit"]
)
def test_effects_are_differences_of_predictions(family):
    fit, data = fit_model(family), simulate_data()
    effects = fit.effects(data=data[:50], cov_type="HC0")["estimate"]
    expected = [
        (fit.predict(data[:50].eval(f"{v} = {v} + 1e-6")) - fit.predict(data[:50])).mean() * 1e6
        for v in ["x", "z"][: 1 + bool(MODELS[family][1])]
    ]
    np.testing.assert_allclose(effects, np.ravel(expected), atol=1e-5)


def test_effect_and_prediction_errors_are_those_of_the_delta_method():
    fit, row = fit_model("zero_inflated_negative_binomial"), pd.DataFrame({"x": [1], "z": [-1]})
    mean = "exp(Intercept + {}*x)/(1 + exp(zero[Intercept] - zero[z]))".format
    expected = fit.table([mean(1), f"{mean(1)} - {mean(0)}"], cov_type="HC0").to_numpy()[:, :2]
    predicted = fit.predict_interval(row, cov_type="HC0").to_numpy()[:, :2]
    effect = fit.effects({"x": (0, 1)}, row, cov_type="HC0").to_numpy()[:, :2]
    np.testing.assert_allclose(np.r_[predicted, effect], expected, rtol=1e-6)


def test_tobit_predicts_the_mean_of_the_censored_response():
    fit = wilks.fit("latent ~ 1", simulate_data(), family=wilks.Tobit(left=-0.5, right=1))
    location, log_scale = fit.uncorrected_params
    quantiles = stats.norm(location, np.exp(log_scale)).ppf((np.arange(10_000) + 0.5) / 10_000)
    assert fit.predict().iloc[0] == pytest.approx(quantiles.clip(-0.5, 1).mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("family", "keep_data"), [("multinomial", False), ("ordinal", True), ("tobit", True)]
)
def test_saved_fit_predicts_and_reports_the_same(family, keep_data, tmp_path):
    fit, data = (
        fit_model(family, "x" + " + s(u, k=5)" * (family == "ordinal")),
        simulate_data()[:5].copy(),
    )
    data.loc[1, "x"] = np.nan
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", keep_data))
    assert np.isnan(fit.predict(data).to_numpy()[1]).all()
    pd.testing.assert_frame_equal(*(pd.DataFrame(each.predict(data)) for each in (fit, loaded)))
    pd.testing.assert_frame_equal(loaded.table(), fit.table())


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_saved_fit_withholds_the_response_of_a_singleton_level(tmp_path):
    data = simulate_data().assign(site=["alone"] + ["a", "b"] * 119 + ["a"])
    fit = fit_model("beta", "x + site", data)
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    np.testing.assert_allclose(loaded.predict(data[1:]), fit.predict(data[1:]))
    with pytest.raises(wilks.UnsupportedError, match="single fitted row"):
        loaded.predict(data[:1])


@pytest.mark.parametrize("family", ["ordinal", "multinomial", "weibull"])
def test_fixed_effects_equal_a_factor(family):
    # Enough levels to be absorbed, and enough rows that none is separated.
    data = (
        simulate_data(2200)
        .eval("site = index % 52")
        .assign(grade=lambda d: d["grade"] // 2 + (d["grade"] == 3))
    )
    fits = fit_model(family, "x | site", data), fit_model(family, "x + C(site)", data)
    name = get_slope_name(family).replace("3", "2")
    pd.testing.assert_frame_equal(*(fit.table(name, cov_type="HC0") for fit in fits), rtol=1e-6)
    np.testing.assert_allclose(*(fit.predict(data[:5]) for fit in fits), rtol=1e-6)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_constant_scale_gives_the_interval_of_least_squares_beside_many_covariates(cluster):
    values = np.random.default_rng(2).normal(size=(120, 21))
    data = pd.DataFrame(values).add_prefix("x").eval("g = index % 30")
    formula = "x0 ~ " + " + ".join(data.columns[1:-1])
    expected = wilks.fit(formula, data, cluster=cluster)
    fit = wilks.fit(formula, data, cluster=cluster, formulas={"scale": "~ 1"})
    assert fit.table("x1")["std_error"].item() == pytest.approx(expected.bse["x1"], rel=0.1)
    unbiased = np.sqrt((expected.resid**2).sum() / 99)
    assert fit.table("scale")["estimate"].item() == pytest.approx(unbiased, rel=0.02)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_two_levels_give_logistic_regression(family):
    data = simulate_data().eval("grade = grade > 1")
    fit, logit = fit_model(family, data=data), wilks.fit("grade ~ x", data, family="binomial")
    np.testing.assert_allclose(fit.predict()["True"], logit.predict())
    name = "x" if family == "ordinal" else "True[x]"
    np.testing.assert_allclose(fit.conf_int(name), logit.conf_int("x"), atol=0.01)


def test_multinomial_term_test_covers_every_level_whatever_the_baseline():
    fit = fit_model("multinomial", "x + z")
    family = wilks.Multinomial(levels=[2, 0, 1, 3])
    other = wilks.fit("grade ~ x + z", simulate_data(), family=family)
    ratio = fit.test("z", method="profile", cov_type="nonrobust")
    assert (ratio.statistic, ratio.df) == pytest.approx(
        (2 * (fit.llf - fit_model("multinomial").llf), 3)
    )
    assert other.test("z").p_value == pytest.approx(fit.test("z").p_value)
    pd.testing.assert_frame_equal(other.predict().sort_index(axis=1), fit.predict())


def test_ordinal_text_needs_its_order_and_drops_unused_levels():
    data, levels = simulate_data(), ["none", "mild", "unused", "moderate", "severe"]
    labels = np.delete(levels, 2)[data["grade"]]
    for column in labels, pd.Categorical(labels):
        with pytest.raises(wilks.DataError, match="order is not known"):
            fit_model("ordinal", data=data.assign(grade=column))
    declared = wilks.fit("y ~ x", data.assign(y=labels), family=wilks.Ordinal(levels=levels))
    ordered = fit_model("ordinal", data=data.assign(grade=pd.Categorical(labels, levels, True)))
    for fit in declared, ordered:
        np.testing.assert_allclose(fit.uncorrected_params, fit_model("ordinal").uncorrected_params)
        assert fit.uncorrected_params.index[2] == "threshold[mild|moderate]"


@pytest.mark.parametrize(
    ("family", "condition"),
    [
        ("multinomial", "grade != 3"),
        ("ordinal", "grade == 3"),
        ("weibull", "~event"),
        ("tweedie", "amount == 0"),
        ("zero_inflated_negative_binomial", "count == 0"),
    ],
)
def test_separation_gives_firths_fit(family, condition):
    data = simulate_data().eval(f"treated = 1 * (({condition}) & (u < 0.3))")
    with pytest.warns(wilks.WilksWarning, match="separated by .*treated"):
        fit = fit_model(family, "x + treated", data)
    name = get_slope_name(family).replace("x", "treated")
    assert 1 < abs(fit.uncorrected_params[name]) < 10


def test_multinomial_firth_fit_adds_a_half_to_each_cell():
    cells = {"y": [*"abcab"], "x": [0, 0, 0, 1, 1], "n": [5, 3, 4, 6, 2]}
    with pytest.warns(wilks.WilksWarning, match="Firth"):
        fit = wilks.fit("y ~ x", cells, family="multinomial", freq_weights="n")
    np.testing.assert_allclose(fit.predict({"x": [1]}), [np.array([6.5, 2.5, 0.5]) / 9.5], 1e-5)
    lower, upper = fit.conf_int("c[x]").iloc[0]
    assert -10 < lower < fit.uncorrected_params["c[x]"] < upper < 2


@pytest.mark.parametrize("formulas", [None, {"zero": "~ z"}])
@pytest.mark.parametrize("family", ["zero_inflated_poisson", "zero_inflated_negative_binomial"])
def test_needless_zero_inflation_gives_the_boundary_fit(family, formulas, tmp_path):
    data = simulate_data()
    data = data.assign(y=np.random.default_rng(0).binomial(4, expit(data["x"] / 3)))
    with pytest.warns(wilks.WilksWarning, match="no zero inflation|Poisson's"):
        fit = wilks.fit("y ~ x", data, family=family, formulas=formulas)
    pd.testing.assert_frame_equal(
        fit.table(), wilks.fit("y ~ x", data, family="poisson").table(), rtol=0.05
    )
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    np.testing.assert_allclose(loaded.predict(data), fit.predict())


@pytest.mark.parametrize("link", ["log", "identity"])
def test_risks_on_the_boundary_give_the_constrained_maximizer(link, tmp_path):
    x = np.repeat(np.arange(5.0), 8)
    y = 1.0 * (np.tile(np.arange(8), 5) < np.repeat([1, 3, 5, 8, 8], 8))
    with pytest.warns(wilks.WilksWarning, match="on the boundary"):
        fit = wilks.fit("y ~ x", {"x": x, "y": y}, family=wilks.Binomial(link))
    compute_risks = (lambda b: np.exp(b * (x - 4))) if link == "log" else lambda b: 1 + b * (x - 4)
    expected = minimize(
        lambda b: -stats.bernoulli.logpmf(y, compute_risks(b)).sum(),
        0.1,
        method="Powell",
        tol=1e-12,
        bounds=[(0.01, 0.6 if link == "log" else 0.249)],
    )
    assert (fit.uncorrected_params["x"], fit.llf) == pytest.approx(
        (expected.x[0], -expected.fun), 1e-6
    )
    lower, upper = fit.conf_int("x").iloc[0]
    assert 0.3 * expected.x[0] < lower < 0.9 * expected.x[0] < 1.1 * expected.x[0] < upper < 1
    assert wilks.load(fit.save(tmp_path / "fit.wilks")).predict({"x": [9]}).iloc[0] == 1


def test_risk_difference_allows_for_a_group_without_events():
    data = {"x": [0] * 200 + [1] * 25, "y": [0, 1] * 100 + [0] * 25}
    with pytest.warns(wilks.WilksWarning, match="25 of the rows"):
        fit = wilks.fit("y ~ x", data, family=wilks.Binomial("identity"))
    # Newcombe's upper limit is −0.35, and one that takes the zero as exact is −0.43.
    assert fit.conf_int("x")["upper"].item() == pytest.approx(-0.36, abs=0.03)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("y", [[0, 0, 0, 0, 1, 0, 0, 0], [0, 0, 2, 0, 2, 0, 0, 0]])
def test_negative_binomial_of_a_few_sparse_counts_converges(y):
    x, z = np.random.default_rng(0).normal(size=(2, len(y)))
    fit = wilks.fit("y ~ x + s(z)", {"x": x, "z": z, "y": y}, family="negative_binomial")
    assert fit.solution[0].family.shape > 1e-3
    assert -20 < fit.llf < 0


def test_weibull_survival_is_its_closed_form():
    fit = fit_model("weibull")
    intercept, slope, log_scale = fit.uncorrected_params
    curve = fit.survival({"x": [1.0]}, [0.5, 1.0])
    distribution = stats.weibull_min(np.exp(-log_scale), scale=np.exp(intercept + slope))
    np.testing.assert_allclose(curve["estimate"], distribution.sf([0.5, 1.0]))
    limits = fit.conf_int("exp(-exp(-(Intercept + x)/exp(scale[Intercept])))", cov_type="HC2")
    np.testing.assert_allclose(curve[["lower", "upper"]][1:], limits, atol=0.01)
    np.testing.assert_allclose(fit.conf_int("scale"), np.exp(fit.conf_int("scale[Intercept]")))


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("latent ~ x", {"family": "beta"}, wilks.DataError, "strictly between"),
        ("amount ~ x", {"family": "zero_inflated_poisson"}, wilks.DataError, "whole counts"),
        ("latent ~ x", {"family": "tweedie"}, wilks.DataError, "zero or more"),
        ("latent ~ x", {"family": "ordinal"}, wilks.DataError, "from 2 to 100"),
        ("I(0 * grade) ~ x", {"family": "multinomial"}, wilks.DataError, "from 2 to 25"),
        ("grade ~ x", {"family": wilks.Ordinal(levels=[0, 1])}, wilks.DataError, "do not hold"),
        ("I(-share) ~ x", {"family": "tobit"}, wilks.DataError, "at or beyond a limit"),
        ("I(2 * x) ~ x", {"family": "tobit"}, wilks.DataError, "fits some rows exactly"),
        ("I(2 * x) ~ x", {"formulas": {"scale": "~ z"}}, wilks.DataError, "fits some rows exactly"),
        ("Surv(amount, event) ~ x", {"family": "weibull"}, wilks.DataError, "above zero"),
        ("Surv(0 * time, time, event) ~ x", {"family": "weibull"}, wilks.UnsupportedError, "cox"),
        ("time ~ x", {"family": "lognormal"}, wilks.FormulaError, "Surv"),
        ("grade ~ x + offset(z)", {"family": "multinomial"}, wilks.FormulaError, "offset"),
        ("grade ~ x + I(2 * x)", {"family": "ordinal"}, wilks.IdentificationError, "aliased"),
        (
            "amount ~ x",
            {"family": "tweedie", "formulas": {"power": "~ z"}},
            wilks.OptionError,
            "dispersion",
        ),
    ],
)
def test_invalid_input_is_refused(formula, options, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(formula, simulate_data(), **options)


def test_multinomial_smooth_is_tested_at_every_level():
    fit = fit_model("multinomial", "s(x, k=5, fx=True)")
    joint, single = (fit.test(term) for term in ("s(x)", "3[s(x)]"))
    assert joint.df == pytest.approx(3 * single.df)
    assert joint.p_value < 0.05


@pytest.fixture(scope="module")
def births():
    return pd.read_csv(Path(__file__).parents[1] / "reference" / "data" / "birthwt.csv")


def test_risk_near_the_boundary_leaves_the_limits_near_the_profile_likelihoods(births):
    formula = "low ~ smoke + C(race) + ht + lwt"
    fit = wilks.fit(formula, births, family=wilks.Binomial(link="log"))
    expected = fit.conf_int(method="profile", cov_type="nonrobust")
    assert (fit.conf_int() - expected).div(fit.bse, axis=0).abs().max(axis=None) < 0.5


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_risk_difference_on_the_boundary_takes_a_smooth(births):
    formula = "low ~ smoke + C(race) + ht + s(lwt)"
    fit = wilks.fit(formula, births, family=wilks.Binomial(link="identity"))
    assert "boundary" in fit.notices[0]
    # The same model with a line in lwt, which REML chooses, gives (0.077, 0.337).
    assert fit.conf_int("smoke").to_numpy()[0] == pytest.approx([0.077, 0.337], abs=0.03)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("factor", [1e-12, 1, 1e12])
def test_covariate_that_only_zero_amounts_have_gives_firths_fit(factor):
    data = simulate_data().assign(amount=lambda data: data["amount"] * factor)
    data["dose"] = (data["amount"] == 0) * (data.index % 5 == 0) * (1 + data.index % 3)
    assert "Firth" in fit_model("tweedie", "x + z + dose", data).notices[0]
    assert not fit_model("tweedie", "x + z", data).notices
