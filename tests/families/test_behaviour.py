"""Properties of the three families that the stored references do not cover."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import ndtri
from simulated import LINEAR, simulate_data

import wilks

CURVE = "y ~ nl(v * u / (k + u))"


def compute_check_loss(residuals, level):
    return float((residuals * (level - (residuals < 0))).sum())


def make_saturation_data():
    random = np.random.default_rng(0)
    u = random.uniform(0.1, 5, 120)
    return pd.DataFrame({"y": 5 * u / (1 + u) + 0.3 * random.standard_t(2, 120), "u": u})


def test_interval_of_a_median_is_the_sign_tests():
    y = np.sort(np.random.default_rng(0).exponential(size=101))
    low, high = wilks.fit("y ~ 1", {"y": y}, family="quantile").conf_int().iloc[0]
    assert_allclose([low, high], y[[40, 60]], rtol=1e-5)


def test_interval_is_unbounded_where_too_few_rows_lie_beyond_the_level():
    y = np.random.default_rng(0).normal(size=40)
    low, high = wilks.fit("y ~ 1", {"y": y}, family=wilks.Quantile(0.97)).conf_int().iloc[0]
    assert np.median(y) < low < y.max()
    assert high == np.inf


def test_tied_response_keeps_both_candidates():
    y = np.repeat([2.0, 3, 4, 5], [300, 205, 195, 300])
    low, high = wilks.fit("y ~ 1", {"y": y}, family="quantile").conf_int().iloc[0]
    assert 2.999 < low <= 3
    assert 4 <= high < 4.001


@pytest.mark.parametrize("method", ["calibrated", "profile"])
@pytest.mark.parametrize("family", [wilks.Quantile(0.2), wilks.Quantile(0.9), "huber"], ids=str)
def test_p_value_agrees_with_the_interval(family, method):
    data = simulate_data("gaussian")
    limits = wilks.fit(LINEAR, data, family=family).conf_int("x", method=method).iloc[0]
    for limit, outward in zip(limits, (-1, 1), strict=True):
        inside, outside = (
            wilks.fit(LINEAR, data.assign(y=data["y"] - null * data["x"]), family=family)
            .table("x", method=method)
            .loc["x", "p_value"]
            for null in limit + outward * np.array([-1e-3, 1e-3])
        )
        assert outside < 0.05 < inside


@pytest.mark.parametrize("rows", [12_000, 150_000])
def test_quantile_standard_errors_reach_their_limit_under_heteroskedasticity(rows):
    random = np.random.default_rng(1)
    x = np.arange(rows) % 2
    data = {"y": (1 + 2 * x) * random.normal(size=rows), "x": x}
    fit = wilks.fit("y ~ x", data, family=wilks.Quantile(0.8))
    unit = np.sqrt(0.16 * 2 / rows * 2 * np.pi) * np.exp(ndtri(0.8) ** 2 / 2)
    assert_allclose(fit.bse, unit * np.sqrt([1, 10]), rtol=0.15)
    assert_allclose(np.ptp(fit.conf_int("x")) / 3.92, unit * np.sqrt(10), rtol=0.3)


def test_small_group_among_many_rows_has_a_useful_interval():
    y = np.random.default_rng(2).normal(size=20_000)
    fit = wilks.fit("y ~ x", {"y": y, "x": (np.arange(len(y)) < 25) * 1.0}, family="quantile")
    assert_allclose(fit.bse["x"], np.sqrt(np.pi / 2 / 25), rtol=0.3)
    assert np.ptp(fit.conf_int("x")) < 2


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_quantile_smooth_follows_its_own_curve(level):
    random = np.random.default_rng(3)
    u = random.uniform(size=1500)
    noise_sd = 1 + 0.7 * np.sin(10 * u)
    data = {"y": noise_sd * random.normal(size=1500), "u": u}
    fit = wilks.fit("y ~ s(u)", data, family=wilks.Quantile(level))
    assert np.std(fit.fittedvalues - ndtri(level) * noise_sd) < 0.18
    assert abs((fit.resid < 0).mean() - level) < 0.01
    assert fit.edf < 4 if level == 0.5 else fit.edf > 5


@pytest.mark.parametrize("level", [0.5, 0.85])
def test_nonlinear_quantile_fit_is_a_minimum(level):
    data = make_saturation_data()
    fit = wilks.fit(CURVE, data, family=wilks.Quantile(level), start={"v": 1, "k": 10})
    y, u = data["y"].to_numpy(), data["u"].to_numpy()
    search = minimize(
        lambda p: compute_check_loss(y - p[0] * u / (p[1] + u), level),
        [5, 1],
        method="Nelder-Mead",
        options={"xatol": 1e-10, "fatol": 1e-12},
    )
    assert compute_check_loss(fit.resid, level) <= search.fun * (1 + 1e-9)
    table = fit.table()
    assert (table["lower"] < table["estimate"]).all()
    assert (table["p_value"] < 0.01).all()


@pytest.mark.parametrize("family", ["quantile", "huber"])
@pytest.mark.filterwarnings("ignore:.*lies on a bound")
def test_active_bound(family):
    data = make_saturation_data()
    fit = wilks.fit(CURVE, data, family=family, start={"v": 4, "k": 2}, bounds={"k": (1.5, None)})
    fixed = wilks.fit("y ~ 0 + I(u / (1.5 + u))", data, family=family)
    assert_allclose(fit.params, [fixed.params.iloc[0], 1.5], rtol=1e-7)
    assert fit.conf_int("k").iloc[0, 0] == pytest.approx(1.5)


@pytest.mark.parametrize("family", [wilks.Quantile(0.3), wilks.NegativeBinomial(2)], ids=str)
def test_reweighted_problem_is_the_weighted_fit(family):
    data = simulate_data("poisson").assign(weight=lambda data: data["weight"] - 1)
    problem, point = wilks.fit(LINEAR, data, family=family).solution
    (coef,) = problem.refit(data["weight"].to_numpy()[None], point)
    expected = wilks.fit(LINEAR, data, family=family, freq_weights="weight").params
    assert_allclose(
        [problem.target(name).evaluate(coef)[0] for name in problem.names], expected, 1e-6
    )


def test_reweighted_huber_problem_keeps_its_scale():
    data = simulate_data("gaussian")
    problem, point = wilks.fit("y ~ 1", data, family="huber").solution
    (coef,) = problem.refit(data["weight"].to_numpy()[None], point)
    scores = ((data["y"] - coef[0]) / problem.objective.scale).clip(-1.345, 1.345)
    assert abs(scores @ data["weight"]) < 1e-7


@pytest.mark.parametrize(
    "family",
    [
        *(wilks.Gaussian(), wilks.Poisson(), wilks.Gamma(), wilks.Binomial()),
        *(wilks.Binomial("probit"), wilks.NegativeBinomial(2), wilks.NegativeBinomial(np.inf)),
    ],
    ids=str,
)
def test_residual_is_the_slope_of_the_criterion(family):
    y, etas = np.array([0.2, 0.5, 1.0]), np.array([[-2.0, 0.1, 3], [1, -1, 0]])
    for eta, residual in zip(etas, family.compute_residual(y, etas), strict=True):
        up, down = (family.derivatives(y, eta + step).criterion for step in (1e-6, -1e-6))
        assert_allclose(residual, (up - down) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_half_saturation_point_with_a_constant_has_finite_limits(seed):
    random = np.random.default_rng(seed)
    u = random.uniform(0.1, 10, 200)
    data = {"y": 1 + 5 * u / (2 + u) + 0.5 * random.normal(size=200), "u": u}
    start = {"a": 0, "v": 4, "k": 1}
    fit = wilks.fit("y ~ nl(a + v*u/(k + u))", data, family="quantile", start=start)
    low, high = fit.conf_int("k").iloc[0]
    assert 0.3 < low < fit.params["k"] < high < 12
