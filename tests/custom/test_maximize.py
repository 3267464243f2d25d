"""A user's criterion, against the built-in models and closed forms."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from dense import DenseReference
from numpy.testing import assert_allclose
from profiles import compute_profiled_limits
from scipy.special import expit
from simulated import compute_wald_errors

import wilks
from wilks.errors import ConvergenceError, DataError, IdentificationError
from wilks.problems.custom.derivatives import FiniteDifferences
from wilks.problems.custom.low_rank import compute_low_rank_hessians
from wilks.problems.custom.parameters import ParameterLayout

START = {"beta": np.zeros(3)}


def make_sample(rows=150, scale=1.0, shift=0.0):
    random = np.random.default_rng(4)
    u, v = random.normal(size=(2, rows))
    data = {"u": u * scale + shift, "v": v, "y": random.binomial(1, expit(u - v / 2))}
    data |= {"g": random.integers(12, size=rows), "w": random.integers(4, size=rows)}
    return data | {"z": u + random.normal(size=rows), "X": np.c_[np.ones(rows), data["u"], v]}


def compute_log_likelihood(params, data):
    eta = data["X"] @ params["beta"]
    return data["y"] * eta - np.logaddexp(0, eta)


def compute_score(params, data):
    return data["X"] * (data["y"] - expit(data["X"] @ params["beta"]))[:, None]


def compute_mixed_score(params, data):
    return compute_score(params, data) @ [[0, 1e3, 1], [-1, 0, 1], [0, 0, 1e-3]]


def compute_squares_criterion(params, data):
    return -((data["z"] - data["X"] @ params["beta"]) ** 2) / 2


def compute_normal_log_density(params, x):
    return -np.log(params["sd"]) - ((x - params["mean"]) / params["sd"]) ** 2 / 2


def assert_same(fit, other, rtol=1e-6):
    assert_allclose(fit.uncorrected_params, other.uncorrected_params, rtol=rtol)
    assert_allclose(compute_wald_errors(fit), compute_wald_errors(other), rtol=rtol)


LOGISTIC = [
    (wilks.maximize, compute_log_likelihood),
    (wilks.solve, compute_score),
    (wilks.solve, compute_mixed_score),
]


@pytest.mark.parametrize(("entry", "function"), LOGISTIC)
@pytest.mark.parametrize(
    "options",
    [{}, {"cluster": "g"}, {"freq_weights": "w"}, {"sampling_weights": "w"}],
    ids=str,
)
def test_logistic_regression_three_ways(entry, function, options):
    data = make_sample()
    expected = wilks.fit("y ~ u + v", data, family="binomial", **options)
    fit = entry(function, data, START, **options)
    assert_same(fit, expected)
    assert fit.nobs == expected.nobs
    assert_allclose(fit.cov_params("HC3"), expected.cov_params("HC3"), rtol=1e-4)


@pytest.mark.parametrize(("entry", "function"), LOGISTIC[:2])
@pytest.mark.parametrize(("scale", "shift"), [(1e12, 0), (1e-12, 0), (1, 2000)])
def test_units_have_no_effect(entry, function, scale, shift):
    data = make_sample(scale=scale, shift=shift)
    assert_same(entry(function, data, START), wilks.fit("y ~ u + v", data, family="binomial"), 1e-5)


@pytest.mark.parametrize(("entry", "function"), LOGISTIC[:2])
def test_without_a_matrix_for_each_row(entry, function):
    random, start = np.random.default_rng(4), {"beta": np.zeros(40)}
    x = random.normal(size=(1300, 40))
    data = {"X": x, "y": random.binomial(1, expit(x[:, 0] - x[:, 1] / 2))}
    expected = entry(function, data, start, freq_weights=np.full(1300, 2))
    fit = entry(function, {name: a.repeat(2, axis=0) for name, a in data.items()}, start)
    assert [each.solution[0].can_store_matrices(40) for each in (expected, fit)] == [True, False]
    assert_same(fit, expected, 1e-5)
    assert_allclose(fit.conf_int("beta[0]"), expected.conf_int("beta[0]"), atol=1e-3)


def test_default_interval_is_the_dense_one_without_a_working_variance():
    data = make_sample()
    design = data["X"][:, [1, 0, 2]]
    expected = DenseReference("binomial", data["y"], design, nonlinear=True).compute_interval()
    actual = wilks.maximize(compute_log_likelihood, data, START).conf_int().iloc[1]
    assert_allclose(actual, expected[2:4], atol=5e-3)


def test_likelihood_intervals_are_those_of_the_built_in_model():
    data, options = make_sample(), {"method": "profile", "cov_type": "nonrobust"}
    expected = wilks.fit("y ~ u + v", data, family="binomial").conf_int(**options)
    assert_allclose(
        wilks.maximize(compute_log_likelihood, data, START).conf_int(**options), expected, atol=5e-3
    )


def test_jax_agrees_and_compiles_once():
    import jax.numpy as jnp

    calls = []

    def compute_criterion(params, data):
        calls.append(1)
        eta = data["X"] @ params["beta"]
        return data["y"] * eta - jnp.logaddexp(0, eta)

    data = make_sample()
    fit = wilks.maximize(compute_criterion, data, START, derivatives="jax")
    assert_same(fit, wilks.fit("y ~ u + v", data, family="binomial"))
    probability = expit(data["X"] @ fit.params)
    information = data["X"].T * probability * (1 - probability) @ data["X"]
    assert_allclose(fit.cov_params("nonrobust"), np.linalg.inv(information), rtol=1e-12)
    calls.clear()
    wilks.maximize(compute_criterion, make_sample(scale=2), START, derivatives="jax")
    assert len(calls) == 2  # an untraced call and a trace; each compilation would add one
    with pytest.raises(wilks.WilksError, match="cannot trace"):
        wilks.solve(compute_score, data, START, derivatives="jax")


@pytest.mark.parametrize("shape", [(), (300,)])
def test_jax_follows_outer_variables_from_fit_to_fit(shape):
    import jax

    @dataclass
    class ShiftedResidual:
        shift: np.ndarray

        def __call__(self, params, y):
            return y - self.shift - params["mean"]

    y, equation = np.linspace(0, 2, 300), ShiftedResidual(np.zeros(shape))
    for shift in (0, 5):
        equation.shift.flat[equation.shift.size // 2] = shift
        fit = wilks.solve(equation, y, {"mean": 0}, derivatives="jax")
        assert_allclose(fit.params, 1 - equation.shift.mean())
    assert jax.numpy.ones(1).dtype == np.float32


def test_penalty_is_ridge_regression():
    data, penalty = make_sample(), np.array([[0, 0, 0], [0, 30, -30], [0, -30, 30.0]])
    fit = wilks.maximize(compute_squares_criterion, data, START, penalty={"beta": penalty})
    inverse = np.linalg.inv(data["X"].T @ data["X"] + penalty)
    assert_allclose(fit.params, inverse @ data["X"].T @ data["z"], rtol=1e-7)
    assert_allclose(fit.edf, 3 - np.trace(inverse @ penalty), rtol=1e-7)


def test_bound_is_enforced_and_is_never_crossed():
    def compute_guarded_criterion(params, data):
        assert params["beta"][1] <= 0.5
        return compute_squares_criterion(params, data)

    data = make_sample()
    with pytest.warns(wilks.WilksWarning, match=r"bound of 'beta\[1\]'"):
        fit = wilks.maximize(
            compute_guarded_criterion, data, START, bounds={"beta[1]": (None, 0.5)}
        )
    nuisance = np.linalg.lstsq(data["X"][:, ::2], data["z"] - data["u"] / 2)[0]
    assert_allclose(fit.params, [nuisance[0], 0.5, nuisance[1]], rtol=1e-6)
    assert fit.table().loc["beta[1]", "upper"] == 0.5


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1e6, 1e4), (1e4, 1), (0, 1e-6)])
def test_poor_start(centre, scale):
    x = centre + scale * make_sample()["z"]
    fit = wilks.maximize(compute_normal_log_density, x, {"mean": 0, "sd": 1})
    assert_allclose(fit.params - [x.mean(), x.std()], 0, atol=1e-6 * scale)
    assert_allclose(compute_wald_errors(fit)["mean"], x.std(ddof=1) / np.sqrt(len(x)), rtol=0.01)


@pytest.mark.parametrize("cluster", [None, np.arange(60) // 4])
def test_neyman_scott_bias_is_removed(cluster):
    y = np.random.default_rng(0).normal(size=(15, 4))

    def compute_criterion(params, y):
        squares = (y - params["mean"][:, None]) ** 2
        return -(squares * np.exp(-params["log_var"]) + params["log_var"]).ravel() / 2

    fit = wilks.maximize(
        compute_criterion, y, {"log_var": 0, "mean": np.zeros(15)}, cluster=cluster
    )
    row = fit.table("log_var")
    assert_allclose(np.exp(row["uncorrected"]), y.var(axis=1).mean(), rtol=1e-6)
    assert_allclose(np.exp(row["estimate"]), y.var(axis=1, ddof=1).mean(), rtol=1e-3)


@pytest.mark.parametrize(("entry", "function"), LOGISTIC[:2])
def test_separation_is_refused(entry, function):
    data = make_sample()
    with pytest.raises((ConvergenceError, IdentificationError)):
        entry(function, data | {"y": (data["u"] > 0) * 1}, START)
    data["X"][:, 2] = (data["v"] > 1) & (data["y"] == 1)
    with pytest.raises((ConvergenceError, IdentificationError)):
        entry(function, data, START)


@pytest.mark.parametrize(("entry", "function"), LOGISTIC[:2])
def test_aliased_parameters_are_named(entry, function):
    data = make_sample()
    data["X"][:, 2] = 3 * data["X"][:, 1]
    with pytest.raises(IdentificationError, match=r"'beta\[1\]', 'beta\[2\]'"):
        entry(function, data, START)


def test_loss_that_was_not_negated():
    with pytest.raises(ConvergenceError, match="sign"):
        wilks.maximize(lambda p, d: -compute_squares_criterion(p, d), make_sample(), START)


def test_singleton_has_an_unbounded_interval():
    data = make_sample()
    data["X"][:, 2] = np.arange(150) == 0
    with pytest.warns(wilks.WilksWarning, match="leverage 1"):
        table = wilks.maximize(compute_squares_criterion, data, START).table()
    assert np.isinf(table["upper"]).tolist() == [False, False, True]


def test_exact_fit_has_point_intervals():
    data = make_sample()
    data["z"] = data["X"] @ [1, 2, 3]
    assert_allclose(
        wilks.maximize(compute_squares_criterion, data, START).conf_int().T,
        [[1, 2, 3]] * 2,
        rtol=1e-9,
    )


@pytest.mark.parametrize(("entry", "function"), LOGISTIC)
def test_reweighting_is_refitting(entry, function):
    data = make_sample()
    problem, point = entry(function, data, START).solution
    other = problem.reweighted(data["w"] * 1.0)
    expected = entry(function, data, START, freq_weights="w").params
    assert_allclose(other.solve(other.evaluate(point.coef)).coef, expected, rtol=1e-5)


def test_later_changes_to_the_data_are_ignored_or_are_refused():
    data = make_sample()
    expected = wilks.maximize(compute_log_likelihood, data, START).table()
    passed = wilks.maximize(compute_log_likelihood, data, START)
    captured = wilks.maximize(lambda params, _: compute_log_likelihood(params, data), None, START)
    data["y"][:20] = 1
    pd.testing.assert_frame_equal(passed.table(), expected)
    with pytest.raises(DataError, match="changed"):
        captured.table()


def test_weights_align_by_index_and_drop_rows():
    x = pd.DataFrame({"x": [1.0, 2, np.nan, 7, 9]}, index=list("abcde"))
    weights = pd.Series([np.nan, 1, 0, 1, 2], index=list("edcba"))
    fit = wilks.maximize(lambda p, d: -((d["x"] - p["m"]) ** 2), x, {"m": 0}, freq_weights=weights)
    assert (fit.nobs, round(fit.params["m"], 8)) == (4, 11 / 4)


@pytest.mark.parametrize(
    ("rows", "size", "scale_factor"),
    [(300, 30, 1000), (3000, 3, 6), (12_000, 3, 6)],
    ids=["interpolated", "cubic", "large"],
)
def test_approximations_agree_with_the_numerical_profile(rows, size, scale_factor):
    random = np.random.default_rng(10)
    data = {"X": random.normal(size=(rows, size))}
    data["y"] = random.binomial(1, expit(data["X"][:, 0]))

    def compute_interval(compute_limits):
        calls = []
        fit = wilks.maximize(
            lambda *given: calls.append(1) or compute_log_likelihood(*given),
            data,
            {"beta": np.zeros(size)},
        )
        return np.ravel(compute_limits(fit, ["beta[0]"])), len(calls)

    approximate, approximate_calls = compute_interval(lambda fit, names: fit.conf_int(names))
    exact, exact_calls = compute_interval(
        lambda fit, names: compute_profiled_limits(fit, names, scale_factor)
    )
    assert approximate_calls < exact_calls
    assert_allclose(approximate, exact, atol=0.002 * np.ptp(exact))


@pytest.mark.parametrize(("rank", "is_recovered"), [(1, True), (3, True), (8, False)])
def test_hessians_of_low_rank_are_recovered_and_others_refused(rank, is_recovered):
    x = np.random.default_rng(0).normal(size=(rank, 60, 20))
    differences = FiniteDifferences(
        lambda b: np.cos(x @ b).sum(axis=0), ParameterLayout({"b": [0] * 20}, None)
    )
    coef, steps = np.full(20, 0.1), 1e-4 * np.eye(20)
    approximate = compute_low_rank_hessians(differences, coef, steps)
    assert (approximate is not None) == is_recovered
    if is_recovered:
        exact = np.einsum("rn,rnj,rnk->jkn", -np.cos(x @ coef), x, x)
        exact, approximate = exact[np.tril_indices(20)], np.concatenate(list(approximate)) / 1e-8
        assert np.linalg.norm(approximate - exact) < 2e-3 * np.linalg.norm(exact)
