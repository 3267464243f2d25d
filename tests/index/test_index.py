import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import wilks

THETA = np.array([2, -2, 1]) / 3
NAMES = ["index[a]", "index[b]", "index[c]"]
FORMULA = "y ~ index(a, b, c)"


def simulate_data(link=lambda u: np.cos(2 * u), rows=300, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=list("abc"))
    data["mean"] = link(data.to_numpy() @ THETA)
    return data.assign(
        y=random.normal(data["mean"], 0.3),
        v=random.uniform(0.1, 3, rows),
        g=random.integers(60, size=rows),
        w=random.integers(3, size=rows),
    )


def assert_near_truth(fit):
    assert (
        np.abs(fit.uncorrected_params[NAMES] - THETA) < np.minimum(4 * fit.bse[NAMES], 0.15)
    ).all()


@pytest.fixture(scope="module")
def data():
    return simulate_data()


@pytest.fixture(scope="module")
def fit(data):
    return wilks.fit(FORMULA, data)


@pytest.mark.filterwarnings("ignore:.*fix the sign")
@pytest.mark.parametrize("link", [np.square, lambda u: np.cos(2 * u)])
@pytest.mark.parametrize("columns", [5, 10])
def test_symmetric_links_are_found(link, columns):
    for seed in range(5):
        random = np.random.default_rng(seed)
        x, theta = random.normal(size=(300, columns)), random.normal(size=columns)
        theta /= np.linalg.norm(theta)
        data = pd.DataFrame(x).add_prefix("x")
        formula = f"y ~ index({', '.join(data)})"
        data["y"] = random.normal(link(x @ theta), 0.5)
        estimate = wilks.fit(formula, data).uncorrected_params.to_numpy()[1:]
        assert abs(estimate @ theta) > 0.98
        assert estimate[0] > 0
        assert estimate @ estimate == pytest.approx(1)


def test_estimate_maximizes_the_profile():
    """Four B-splines without a penalty are the cubics, whose profile needs only a polyfit."""
    data = simulate_data(lambda u: u**2 + np.sin(u))
    x = data[["a", "b", "c"]].to_numpy()
    best = minimize(
        lambda nuisance: np.polyfit(x @ np.r_[1, nuisance], data.y, 3, full=True)[1][0],
        [-1, 0.5],
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-12},
    )
    fit = wilks.fit("y ~ index(a, b, c, k=4, fx=True)", data)
    assert_allclose(
        fit.uncorrected_params[NAMES], np.r_[1, best.x] / np.hypot(1, np.hypot(*best.x)), atol=1e-6
    )


@pytest.mark.parametrize("name", ["ps", "cr", "fourier", "wavelet"])
def test_gradients_equal_differences(data, name):
    fit = wilks.fit(f"y ~ index(a, b, c, bs='{name}', k=9)", data)
    assert_near_truth(fit)
    problem, point = fit.solution
    perturbation, step = np.random.default_rng(1).normal(size=(2, len(point.coef))) * [
        [0.2],
        [1e-6],
    ]
    coef, target = point.coef + perturbation, problem.target("index[b]")
    difference = problem.evaluate(coef + step).value - problem.evaluate(coef - step).value
    assert problem.evaluate(coef).score @ step == pytest.approx(difference / 2, rel=1e-5)
    difference = target.evaluate(coef + step)[0] - target.evaluate(coef - step)[0]
    assert target.evaluate(coef)[1] @ step == pytest.approx(difference / 2, rel=1e-5)


def test_covariance_lies_in_the_tangent_space(fit):
    assert_allclose(
        fit.cov_params("HC2").loc[NAMES, NAMES] @ fit.uncorrected_params[NAMES], 0, atol=1e-15
    )


@pytest.mark.parametrize("first", [1, -1])
def test_curve_is_the_link_in_the_reported_index(first):
    data = simulate_data(np.tanh).eval(f"a = {first} * 3 * a + 50")
    fit = wilks.fit(FORMULA, data)
    problem, point = fit.solution
    term, index = (
        problem.design.predictor.terms[1],
        data[["a", "b", "c"]] @ fit.uncorrected_params.values[1:],
    )
    link = term.curve(index.to_numpy(), point.coef[1:])[0]
    assert_allclose(fit.uncorrected_params["Intercept"] + link, fit.fittedvalues, atol=1e-10)
    assert_allclose(term.curve_axis()[1:3], [index.min(), index.max()])
    assert link.mean() == pytest.approx(0, abs=1e-5)


def test_other_families():
    data, random = simulate_data(rows=1500), np.random.default_rng(2)
    responses = {
        "binomial": random.binomial(1, expit(2 * data["mean"])),
        "poisson": random.poisson(np.exp(data["mean"])),
        "gamma": random.gamma(4, np.exp(data["mean"])),
    }
    for family, y in responses.items():
        assert_near_truth(wilks.fit(FORMULA, data.assign(y=y), family=family))


@pytest.mark.parametrize(
    ("term", "effect", "options"),
    [
        ("v + C(g)", "10 * v + g % 7", {"cluster": "g"}),
        ("s(v)", "5 * sin(3 * v)", {}),
        ("s(a)", "3 * a**2", {}),
        ("offset(20 * v)", "20 * v", {}),
        ("nl(b1 * v / (v + b2))", "9 * v / (v + 1)", {"start": {"b1": 5, "b2": 2}}),
    ],
)
def test_with_a_stronger_term(data, term, effect, options):
    assert_near_truth(wilks.fit(f"{FORMULA} + {term}", data.eval(f"y = y + {effect}"), **options))


def test_two_indexes(data):
    data = data.eval("y = y - mean + cos(a - b) + (c + v - 1.5)**2")
    fit = wilks.fit("y ~ index(a, b) + index(c, v)", data)
    assert_allclose(fit.uncorrected_params[1:], np.array([1, -1, 1, 1]) / 2**0.5, atol=0.05)


def test_basis_grows_for_a_fine_link():
    data = simulate_data(lambda u: 2 * u + np.sin(12 * u), rows=2000)
    fit = wilks.fit(FORMULA, data)
    assert_near_truth(fit)
    assert (fit.fittedvalues - data["mean"]).std() < 0.1


def test_sieve_path(fit, data):
    path = fit.sieve_path("index(a, b, c)", "index[b]", sizes=[8])
    direct = wilks.fit("y ~ index(a, b, c, k=8)", data)
    assert_allclose(path[["lower", "upper"]], direct.conf_int("index[b]"), atol=1e-4)


def test_sieve_path_does_not_modify_the_fit(data):
    fit = wilks.fit(f"{FORMULA} + s(v)", data.eval("y = y + sin(4 * v)"))
    before = fit.predict(data)
    fit.sieve_path("s(v)", "index[b]", sizes=[4])
    assert fit.predict(data).equals(before)


def test_prediction(fit, data):
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(data), fit.fittedvalues)
    new = {"a": [0, np.nan, 10, 20, 30], "b": [0] * 5, "c": [0] * 5}
    with pytest.warns(wilks.WilksWarning, match="3 values of the index"):
        predicted = fit.predict(new)
    assert predicted[0] == pytest.approx(1, abs=0.15)
    assert np.isnan(predicted[1])
    assert np.diff(predicted[2:], 2) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units(fit, data, factor):
    scaled = wilks.fit(FORMULA, data.assign(a=data.a * factor, b=data.b + 1e6))
    assert_allclose(scaled.fittedvalues, fit.fittedvalues, atol=1e-6)
    ratios = [
        candidate.uncorrected_params["index[a]"] / candidate.uncorrected_params["index[b]"]
        for candidate in (scaled, fit)
    ]
    assert ratios[0] * factor == pytest.approx(ratios[1])
    assert np.ptp(scaled.conf_int("index[a]").to_numpy()) < 1e-12
    response = wilks.fit(FORMULA, data.assign(y=data.y * factor))
    assert_allclose(response.conf_int("index[b]"), fit.conf_int("index[b]"), rtol=1e-6)


def test_units_within_the_index_do_not_affect_other_terms():
    weak = simulate_data(lambda u: 0.1 * u)
    tables = [
        wilks.fit(FORMULA + " + v", weak.assign(a=weak.a * factor)).table(["Intercept", "v"])
        for factor in (1, 100)
    ]
    assert_allclose(*tables, rtol=1e-5)


@pytest.mark.parametrize("factor", [1e-2, 1e-3, 1e-4])
def test_index_entry_near_unit_norm(data, factor):
    lower, upper = wilks.fit(FORMULA, data.assign(a=data.a * factor)).conf_int("index[a]").iloc[0]
    assert 1 - factor**2 < lower < upper < 1 - factor**2 / 4


def test_first_entry_near_zero_changes_only_the_sign(data):
    last = wilks.fit("y ~ index(a, b, c, v)", data).conf_int("index[b]").to_numpy()
    with pytest.warns(wilks.WilksWarning, match="does not fix the sign"):
        first = wilks.fit("y ~ index(v, a, b, c)", data).conf_int("index[b]").to_numpy()
    assert_allclose(np.sort(np.abs(first)), np.sort(np.abs(last)), atol=1e-4)


def test_weights(data):
    formula = "y ~ index(a, b, c, k=12)"
    weighted = wilks.fit(formula, data, freq_weights="w")
    repeated = wilks.fit(formula, data.loc[data.index.repeat(data.w)])
    assert_allclose(weighted.table("index[b]"), repeated.table("index[b]"), rtol=1e-3, atol=1e-12)
    small, large = (wilks.fit(formula, data, sampling_weights=data.v * k) for k in (1, 100))
    assert_allclose(small.bse, large.bse, rtol=1e-6)


def test_missing_values_and_row_order(data):
    incomplete = wilks.fit(FORMULA, data.assign(b=data.b.where(data.index >= 10)))
    assert incomplete.nobs == 290
    assert_allclose(
        incomplete.uncorrected_params,
        wilks.fit(FORMULA, data[10:][::-1]).uncorrected_params,
        atol=1e-6,
    )


@pytest.mark.parametrize("link", [np.positive, np.square])
def test_zero_residuals(link):
    table = wilks.fit(FORMULA, simulate_data(link).eval("y = mean")).table(NAMES)
    assert_allclose(table[["lower", "upper"]], np.c_[THETA, THETA], atol=1e-7)


def test_pure_noise_gives_unbounded_intervals():
    with pytest.warns(wilks.WilksWarning, match="finds in noise"):
        fit = wilks.fit(FORMULA, simulate_data(np.zeros_like))
    assert_allclose(fit.conf_int(NAMES), [[-1, 1]] * 3)


def test_separated_response_gets_firths_fit():
    data = simulate_data(lambda u: 1.0 * (u > 0), rows=150).eval("y = mean")
    with pytest.warns(wilks.WilksWarning, match="Firth"):
        fit = wilks.fit(FORMULA, data, family="binomial")
    assert_allclose(fit.uncorrected_params[NAMES], THETA, atol=0.1)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("index(a)", "two or more"),
        ("index(a, b, kk=5)", "no option 'kk'"),
        ("index(a, b, bs='wavelets')", "'wavelet'"),
        ("index(a, b, one)", "'one' is constant"),
        ("index(a, b, c, total)", "'a', 'b', 'total' are aliased"),
        ("index(a, b, c) + a + b + c", "aliased"),
        ("index(a, b) + index(b, c)", "one index only"),
        ("index(w, even)", "6 combinations"),
        ("index(a, infinite)", "infinite"),
        ("index(a, text)", "text"),
    ],
)
def test_refusals(data, terms, message):
    data = data.assign(one=1, total=data.a + data.b, even=data.g % 2, infinite=np.inf, text="t")
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(f"y ~ {terms}", data)


def test_constant_response_is_refused(data):
    with pytest.raises(wilks.WilksError, match="do not determine the direction"):
        wilks.fit(FORMULA, data.assign(y=3.0))


def test_noise_is_detected_in_a_tail_whose_density_is_overestimated():
    data = dict(zip("yabc", np.random.default_rng(0).normal(size=(4, 300)), strict=True))
    with pytest.warns(wilks.WilksWarning, match="finds in noise"):
        wilks.fit("y ~ index(a, b, c)", data, family=wilks.Quantile(0.9))
