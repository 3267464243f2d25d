"""Targets that are expressions in the parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import simulate_data

import wilks

LIMITS = ["lower", "upper"]


@pytest.fixture(scope="module")
def logistic():
    return wilks.fit("y ~ x + z + site", simulate_data("binomial"), family="binomial")


@pytest.mark.parametrize("method", ["calibrated", "profile"])
def test_odds_ratio_is_the_exponential_of_its_coefficient(logistic, method):
    table = logistic.table(["x", "exp(x)", "exp(-2*x)"], method=method)
    baseline = table.loc["x", LIMITS].to_numpy()
    assert_allclose(table.loc["exp(x)", LIMITS], np.exp(baseline))
    assert_allclose(table.loc["exp(-2*x)", LIMITS], np.exp(-2 * baseline[::-1]))
    assert_allclose(table["p_value"], table.loc["x", "p_value"])


def test_nonmonotone_functions_and_poles_cover_the_whole_image(logistic):
    table = logistic.table(["z", "z^2", "1/z"])
    low, high = table.loc["z", LIMITS]
    assert low < 0 < high
    assert_allclose(table.loc["z^2", LIMITS], [0, max(low**2, high**2)], atol=1e-5)
    assert table.loc["1/z", LIMITS].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("method", ["calibrated", "wald", "profile"])
def test_contrast_equals_the_refit_with_another_baseline(logistic, method):
    other = wilks.fit(
        "y ~ x + z + C(site, ref='north')", simulate_data("binomial"), family="binomial"
    )
    name = next(name for name in other.params.index if "west" in name)
    for text in ("site[T.west] - site[T.north]", "`site[T.west]` - `site[T.north]`"):
        assert_allclose(logistic.table(text, method=method), other.table(name, method=method), 1e-3)


def test_ratio_has_fiellers_interval():
    fit = wilks.fit("y ~ x + dose", simulate_data("gaussian"))
    (a, b), v = fit.params[["x", "dose"]], fit.cov_params("nonrobust").iloc[1:, 1:].to_numpy()
    baseline = fit.table("x", cov_type="nonrobust").loc["x"]
    t2 = ((baseline.upper - baseline.estimate) / baseline.std_error) ** 2
    fieller = np.roots([b * b - t2 * v[1, 1], -2 * (a * b - t2 * v[0, 1]), a * a - t2 * v[0, 0]])
    limits = fit.conf_int("x/dose", method="profile", cov_type="nonrobust")
    assert_allclose(limits.iloc[0], np.sort(fieller), rtol=1e-4)
    gradient = np.array([1 / b, -a / b**2])
    delta = fit.table("x/dose", cov_type="nonrobust")["std_error"]
    assert_allclose(delta, np.sqrt(gradient @ v @ gradient), rtol=1e-6)


@pytest.mark.parametrize("target", ["x/dose", "x*dose"])
def test_ratio_or_product_is_zero_where_its_numerator_is(target):
    random = np.random.default_rng(0)
    for _ in range(6):
        x, dose, noise = random.normal(size=(3, 40))
        fit = wilks.fit("y ~ x + dose", {"y": 0.3 * x + 1.5 * dose + noise, "x": x, "dose": dose})
        table = fit.table(["x", target], method="profile", cov_type="nonrobust")
        assert_allclose(*table["p_value"], rtol=1e-5)


def test_ratio_over_an_uncertain_denominator_is_unbounded():
    limits = wilks.fit("y ~ x + z", simulate_data("gaussian")).conf_int("x/z").iloc[0]
    assert np.isinf(limits).any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x, z", "not one number"),
        ("x > 0", "not one number"),
        ("xx + z", "'x'"),
        ("2 + 2", "no parameter"),
        ("x +", "neither"),
        ("log(-x^2)", "not finite"),
    ],
)
def test_bad_target_is_named(logistic, text, message):
    with pytest.raises(wilks.WilksError, match=message):
        logistic.table(text, method="wald")


@pytest.mark.parametrize("text", ["pmax(x, dose)", "ifelse(dose > 0, dose, x)"])
def test_parameter_beyond_a_kink_adds_no_standard_error(text):
    fit = wilks.fit("y ~ x + dose", simulate_data("gaussian"))
    assert fit.table(text, method="wald")["std_error"].item() == pytest.approx(
        fit.cov_params("HC2").x.x ** 0.5
    )
