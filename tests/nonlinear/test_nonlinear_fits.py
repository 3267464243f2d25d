"""Fits of nl() against SciPy's least squares and against equivalent linear models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.special import expit
from simulated import compute_wald_errors

import wilks

SATURATION = "y ~ nl(V*x/(x + K))"
START = {"V": 1, "K": 1}


def make_saturation_data(rows=120, levels=3, seed=0):
    random = np.random.default_rng(seed)
    x, g, z = random.uniform(0, 5, rows), np.arange(rows) % levels, random.normal(size=rows)
    mean = (2 + g / levels) * x / (x + 0.7)
    return pd.DataFrame({"x": x, "g": g, "z": z, "y": mean + 0.1 * random.normal(size=rows)})


def fit_reference(residual, start, bounds=(-np.inf, np.inf)):
    tolerances = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    return least_squares(residual, start, "3-point", bounds, **tolerances)


def evaluate_hyperbola(x, asymptote, half_saturation):
    return asymptote * x / (x + half_saturation)


def test_estimates_standard_errors_and_profile_agree_with_scipy():
    data = make_saturation_data()
    fit = wilks.fit(SATURATION, data, start=START)
    best = fit_reference(lambda b: data.y - evaluate_hyperbola(data.x, *b), [2, 1])
    variance = 2 * best.cost / (len(data) - 2)
    assert_allclose(fit.params, best.x, rtol=1e-7)
    expected = variance * np.linalg.inv(best.jac.T @ best.jac)
    assert_allclose(fit.cov_params("nonrobust"), expected, rtol=1e-5)
    limits = fit.table("K", method="profile", cov_type="nonrobust").loc["K", ["lower", "upper"]]
    for limit in limits:
        constrained = fit_reference(
            lambda b, limit=limit: data.y - evaluate_hyperbola(data.x, b[0], limit), [2]
        )
        assert np.sqrt(2 * (constrained.cost - best.cost) / variance) == pytest.approx(
            1.98027, abs=1e-3
        )


@pytest.mark.parametrize("levels", [3, 12, 60])
def test_parameters_by_group(levels):
    data = make_saturation_data(12 * levels, levels)
    fit = wilks.fit("y ~ nl(V[g]*x/(x + K))", data, start=START)
    g = data.g.to_numpy()
    best = fit_reference(
        lambda b: data.y - evaluate_hyperbola(data.x, b[g], b[-1]), np.ones(levels + 1)
    )
    names = [f"V[{level}]" for level in range(levels)] * (levels <= 50)
    assert list(fit.params.index) == [*names, "K"]
    assert_allclose(fit.table(["V[2]", "K"], method="wald").estimate, best.x[[2, -1]], rtol=1e-6)
    assert_allclose(fit.predict(data.iloc[:2]), (data.y - best.fun).iloc[:2], rtol=1e-6)


def test_two_high_cardinality_groups_equal_separate_fits():
    data = make_saturation_data(300, 10).assign(g=lambda d: "s" + d.g.astype(str))
    start = {"K": {f"s{j}": 1 + j for j in range(10)}, "V": 1}
    joint = wilks.fit("y ~ nl(V[g]*x/(x + K[g]))", data, start=start).params
    separate = wilks.fit(SATURATION, data[data.g == "s7"], start=START).params
    assert_allclose(joint[["V[s7]", "K[s7]"]], separate, rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "gamma"])
def test_every_family_equals_its_linear_model_reparameterized(family):
    random = np.random.default_rng(1)
    x, z = random.uniform(0, 4, 300), random.normal(size=300)
    eta = 0.8 * (x - 1.5) + 0.3 * z
    y = {
        "gaussian": random.normal(eta),
        "poisson": random.poisson(np.exp(eta)),
        "binomial": random.binomial(1, expit(eta)),
        "gamma": random.gamma(3, np.exp(eta) / 3),
    }[family]
    data = {"x": x, "z": z, "y": y}
    line = wilks.fit("y ~ x + z", data, family=family)
    curve = wilks.fit("y ~ 0 + z + nl(b*(x - m))", data, family=family, start={"b": 5, "m": 30})
    intercept, slope, other = line.params
    assert_allclose(curve.params, [other, slope, -intercept / slope], rtol=1e-6)
    assert_allclose(
        compute_wald_errors(curve)[["b", "z"]], compute_wald_errors(line)[["x", "z"]], rtol=1e-5
    )
    assert_allclose(curve.table("b").iloc[0, :4], line.table("x").iloc[0, :4], rtol=0.02)


def test_with_a_smooth_and_an_absorbed_factor():
    data = make_saturation_data(1200, 1).assign(firm=np.arange(1200) % 60)
    data["y"] += np.sin(2 * data.z) + data.firm % 7
    table = wilks.fit(SATURATION + " + s(z) + C(firm)", data, start=START).table(["V", "K"])
    assert (np.abs(table.estimate - [2, 0.7]) < 3 * table.std_error).all()
    assert (table.std_error < 0.05).all()


def test_several_terms_share_their_parameters():
    data, start = make_saturation_data(), {"V": 1, "K": 1, "c": 0}
    two_terms = wilks.fit("y ~ nl(V*x/(x + K)) + nl(c*z*K)", data, start=start)
    joined = wilks.fit("y ~ nl(V*x/(x + K) + c*z*K)", data, start=start)
    assert_allclose(two_terms.params, joined.params)


def test_intercept_is_left_out_unless_written_or_with_other_terms():
    for extra, expected in [("", False), (" + 1", True), (" + z", True), (" + z - 1", False)]:
        fit = wilks.fit(SATURATION + extra, make_saturation_data(), start=START)
        assert ("Intercept" in fit.params) == expected


def test_python_function_matches_its_expression_and_pickles():
    data = make_saturation_data()
    written = wilks.fit(SATURATION, data, start=START)
    called = wilks.fit(
        "y ~ nl(f(x, V, half_saturation=K))", data, start=START, functions={"f": evaluate_hyperbola}
    )
    assert_allclose(called.table().iloc[:, :4], written.table().iloc[:, :4], rtol=1e-5)
    for fit in (written, called):
        assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), fit.fittedvalues)


def test_bounds_are_enforced_in_the_fit_and_along_a_profile():
    data = make_saturation_data()
    free = wilks.fit(SATURATION, data, start=START)
    lower_bound = free.params["K"] - 0.3 * free.bse["K"]
    fit = wilks.fit(SATURATION, data, start=START, bounds={"K": (lower_bound, None)})
    assert_allclose(fit.params, free.params, rtol=1e-7)
    assert fit.table().loc["K", "lower"] == lower_bound
    limit = fit.table("V", method="profile", cov_type="nonrobust").loc["V", "lower"]
    total, constrained = (
        (fit.resid**2).sum(),
        ((data.y - evaluate_hyperbola(data.x, limit, lower_bound)) ** 2).sum(),
    )
    assert np.sqrt((constrained / total - 1) * 118) == pytest.approx(1.98027, abs=1e-3)


@pytest.mark.parametrize(("name", "limits"), [("K", (0.9, 5)), ("V", (0.5, 2.2))])
def test_estimate_on_a_bound_is_reported_and_keeps_a_width(name, limits):
    data = make_saturation_data()
    with pytest.warns(wilks.WilksWarning, match=f"'{name}' lies on a bound"):
        fit = wilks.fit(SATURATION, data, start=START, bounds={name: limits})
    box = np.transpose([limits if parameter == name else (-np.inf, np.inf) for parameter in START])
    best = fit_reference(lambda b: data.y - evaluate_hyperbola(data.x, *b), [1, 1], box)
    assert_allclose(fit.params, best.x, rtol=1e-6)
    row = fit.table().loc[name]
    assert limits[0] <= row.lower < row.upper <= limits[1]


def test_many_rows_are_searched_on_a_subsample_and_solved_in_full():
    data = make_saturation_data(20_000, 1)
    fit = wilks.fit(SATURATION, data, start={"V": -50, "K": 1e4})
    best = fit_reference(lambda b: data.y - evaluate_hyperbola(data.x, *b), [2, 1])
    assert_allclose(fit.params, best.x, rtol=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_broken_stick_is_fitted_although_its_criterion_has_kinks(seed):
    random = np.random.default_rng(seed)
    x = np.repeat(np.arange(10.0), 4)
    y = 1 + 2 * np.maximum(x - 4, 0) + 0.5 * random.normal(size=40)
    start = {"a": 0, "b": 1, "c": 2.5}
    fit = wilks.fit("y ~ nl(a + b*pmax(x - c, 0))", {"x": x, "y": y}, start=start)
    grid = [np.polyfit(np.maximum(x - c, 0), y, 1, full=True)[1] for c in np.arange(300, 500) / 100]
    assert (fit.resid**2).sum() <= np.min(grid) * (1 + 1e-7)
    table = fit.table()
    assert (table.upper - table.lower).between(0.1, 1.5).all()


def test_level_that_the_subsample_misses():
    data = make_saturation_data(20_000, 1).assign(g=lambda d: d.index < 2)
    fit = wilks.fit("y ~ nl(V[g]*x/(x + K))", data, start={"V": 1, "K": 100})
    g = data.g.to_numpy(int)
    best = fit_reference(lambda b: data.y - evaluate_hyperbola(data.x, b[g], b[2]), [2, 2, 1])
    assert_allclose(fit.params, best.x, rtol=1e-6)
