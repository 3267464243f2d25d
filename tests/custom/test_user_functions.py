"""Stale state, the types that a function returns, and likelihoods with a bounded scale."""

from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_ndtr

import wilks

rng = np.random.default_rng(0)
X = rng.normal(size=200)
TOBIT = {"x": X, "y": np.maximum(0, 0.5 + X + rng.normal(size=200))}
DOSE = rng.uniform(1, 100, 200)
CURVE = {"x": DOSE, "y": 3 * DOSE / (DOSE + 20) + 0.1 * rng.normal(size=200)}
CONVERSIONS = [np.float32, list, pd.Series, np.ma.masked_invalid]
COLUMNS = ["estimate", "std_error", "lower", "upper"]


def compute_tobit(params, data):
    mean, sigma = params["a"] + params["b"] * data["x"], params["sigma"]
    density = -np.log(sigma) - ((data["y"] - mean) / sigma) ** 2 / 2
    return np.where(data["y"] > 0, density, log_ndtr(-mean / sigma))


def assert_same_table(actual, expected):
    error = (actual.table() - expected.table())[COLUMNS].div(expected.bse, axis=0)
    assert_allclose(error, 0, atol=0.02)


@pytest.mark.parametrize("bounds", [(0, None), (1e-6, None), (0.01, 100)])
def test_bounded_tobit_matches_survreg_in_few_calls(bounds):
    calls = []

    def count_calls(params, data):
        calls.append(1)
        return compute_tobit(params, data)

    fit = wilks.maximize(count_calls, TOBIT, {"a": 0, "b": 0, "sigma": 1}, bounds={"sigma": bounds})
    assert_allclose(fit.table().uncorrected, [0.3122287, 1.0241638, 1.0900202], atol=1e-6)
    assert len(calls) < 12_000


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_criterion_return_type(convert):
    start = {"a": 0, "b": 0, "sigma": 1}
    fit = wilks.maximize(lambda p, d: convert(compute_tobit(p, d)), TOBIT, start)
    assert_same_table(fit, wilks.maximize(compute_tobit, TOBIT, start))


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_equations_return_type(convert):
    def solve_with(convert):
        def compute_scores(params, data):
            residual = data["y"] - np.exp(params["a"] + params["b"] * data["x"])
            return {"a": convert(residual), "b": convert(residual * data["x"])}

        return wilks.solve(compute_scores, TOBIT, {"a": 0, "b": 0})

    assert_same_table(solve_with(convert), solve_with(np.asarray))


@pytest.mark.parametrize("convert", CONVERSIONS)
@pytest.mark.parametrize("formula", ["y ~ nl(a * f(x, b))", "y ~ f(x, 20)"])
def test_formula_function_return_type(convert, formula):
    def fit_with(convert):
        start = {"a": 1, "b": 10} if "nl" in formula else None
        return wilks.fit(
            formula, CURVE, start=start, functions={"f": lambda x, b: convert(x / (x + b))}
        )

    assert_same_table(fit_with(convert), fit_with(np.asarray))


def test_masked_values_are_not_used():
    with pytest.raises(wilks.WilksError, match="NaN"):
        wilks.solve(lambda p, x: np.ma.log(x) - p["m"], X, {"m": 0})
    with pytest.raises(wilks.WilksError, match=r"f\(x\)"):
        wilks.fit("y ~ f(x)", TOBIT, functions={"f": np.ma.log})


def test_changed_closure_is_refused_in_prediction_and_profiles():
    shift = np.zeros(1)
    functions = {"f": lambda x, b: x / (x + b + shift[0])}
    linear = wilks.fit("y ~ f(x, 20)", CURVE, functions=functions)
    curve = wilks.fit("y ~ nl(a * f(x, b))", CURVE, start={"a": 1, "b": 10}, functions=functions)
    shift[0] = 5
    for query in (lambda: linear.predict(CURVE), lambda: curve.predict(CURVE), curve.table):
        with pytest.raises(wilks.WilksError, match="no longer returns"):
            query()


@pytest.mark.parametrize("nested", [False, True])
def test_jax_fit_keeps_the_outer_arrays_of_its_own_time(nested):
    jax = pytest.importorskip("jax")
    offset = np.zeros(200)

    def compute_criterion(params, y):
        def subtract_offset(value):
            return value - offset

        residual = (jax.jit(subtract_offset) if nested else subtract_offset)(y - params["m"])
        return -(residual**2)

    first = wilks.maximize(compute_criterion, X, {"m": 0}, derivatives="jax")
    offset += DOSE
    second = wilks.maximize(compute_criterion, X, {"m": 0}, derivatives="jax")
    assert_allclose(second.params, (X - DOSE).mean())
    # An inner jit may share the array's memory, and then the first fit must refuse.
    with suppress(wilks.DataError) if nested else nullcontext():
        assert_same_table(first, wilks.maximize(lambda p, y: -((y - p["m"]) ** 2), X, {"m": 0}))


def test_nonrobust_is_refused_for_equations_and_model_based_for_a_criterion_with_kinks():
    for equations in (lambda p, x: x - p["m"], lambda p, x: np.c_[x - p["m"], (x - p["m"]) ** 3]):
        fit = wilks.solve(equations, X, {"m": 0})
        assert "m" in str(fit.summary())
        with pytest.raises(wilks.WilksError, match="nonrobust"):
            fit.table(cov_type="nonrobust")
    baseline, doubled = (
        wilks.maximize(lambda p, x, k=k: -k * abs(x - p["m"]), X, {"m": 0}) for k in (1, 2)
    )
    # The window of the smoothed Hessian converges only to 10%. A sandwich would give a ratio of 1.
    assert_allclose(baseline.cov_params("nonrobust"), 2 * doubled.cov_params("nonrobust"), rtol=0.2)
