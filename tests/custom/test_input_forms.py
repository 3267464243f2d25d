"""The forms in which people write functions and data without reading the manual."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from profiles import compute_profiled_limits

import wilks

RANDOM = np.random.default_rng(77)
TABLE = pd.DataFrame({"x": RANDOM.normal(size=120), "y": RANDOM.normal(1, 2, size=120)})
START = {"a": 0, "b": 0}
LINE = np.polyfit(TABLE.x, TABLE.y, 1)[::-1]


def compute_residual(params, data):
    return data["y"] - params["a"] - params["b"] * data["x"]


def compute_squares_criterion(params, data):
    return -(compute_residual(params, data) ** 2)


@pytest.mark.parametrize("kind", [list, tuple])
def test_equations_as_a_sequence_of_columns(kind):
    def compute_equations(params, data):
        residual = compute_residual(params, data)
        return kind([residual, residual * data["x"], params["c"] - 2 * params["a"]])

    fit = wilks.solve(compute_equations, TABLE, START | {"c": 0})
    assert_allclose(fit.params, [*LINE, 2 * LINE[0]], rtol=1e-7)


def test_equations_as_a_list_of_rows():
    fit = wilks.solve(
        lambda p, d: [[e, e * x] for e, x in zip(compute_residual(p, d), d.x, strict=True)],
        TABLE,
        START,
    )
    assert_allclose(fit.params, LINE, rtol=1e-7)


def test_single_column_a_series_of_starts_and_no_bound():
    fit = wilks.maximize(
        lambda p, d: compute_squares_criterion(p, d).to_frame(),
        TABLE,
        pd.Series(START),
        bounds={"a": None},
    )
    assert_allclose(fit.params, LINE, rtol=1e-6)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, dict])
def test_single_precision_data(kind):
    data = kind({name: column.to_numpy("float32") for name, column in TABLE.items()})
    expected = wilks.maximize(compute_squares_criterion, TABLE, START).table()
    assert_allclose(
        wilks.maximize(compute_squares_criterion, data, START).table(), expected, rtol=1e-3
    )


def test_single_precision_values_are_refused_only_at_kinks():
    with pytest.raises(wilks.WilksError, match="kinks and returns float32"):
        wilks.maximize(lambda p, d: -compute_residual(p, d).abs().astype(np.float32), TABLE, START)


def test_jax_numpy_under_finite_differences():
    jnp = pytest.importorskip("jax.numpy")
    fit = wilks.maximize(lambda p, d: -jnp.square(compute_residual(p, d).to_numpy()), TABLE, START)
    assert_allclose(fit.params, LINE, rtol=1e-6)


def test_columns_by_attribute_under_jax():
    pytest.importorskip("jax")
    fit = wilks.solve(lambda p, d: d.y - p["a"], TABLE, {"a": 0}, derivatives="jax")
    assert_allclose(fit.params, TABLE.y.mean())
    with pytest.raises(wilks.WilksError, match="dict of its numeric columns"):
        wilks.solve(lambda p, d: d.y.values - p["a"], TABLE, {"a": 0}, derivatives="jax")


def test_function_that_raises_outside_its_domain():
    def compute_normal_log_density(params, y):
        return -math.log(params["sd"]) - ((y - params["mean"]) / params["sd"]) ** 2 / 2

    fit = wilks.maximize(compute_normal_log_density, TABLE.y.to_numpy(), {"mean": 0, "sd": 50})
    assert_allclose(fit.params, [TABLE.y.mean(), TABLE.y.std(ddof=0)], rtol=1e-6)


def test_equations_that_underflow_have_no_root():
    sizes = np.random.default_rng(1).gamma(3, 2, 300)
    with pytest.raises(wilks.WilksError, match=r"(?i)no (single )?root"):
        wilks.solve(lambda p, x: x * np.exp(p["a"]), sizes, {"a": 0})


@pytest.mark.parametrize("start", [0, 1000])
@pytest.mark.parametrize(
    ("entry", "function"),
    [
        (wilks.solve, lambda p, y: np.sign(y - p["m"])),
        (wilks.solve, lambda p, y: (y <= p["m"]) - 0.5),
        (wilks.maximize, lambda p, y: -np.abs(y - p["m"])),
    ],
)
def test_even_median_is_the_mean_of_the_middle_values(entry, function, start):
    fit = entry(function, TABLE.y.to_numpy(), {"m": start})
    assert_allclose(fit.params, TABLE.y.median(), rtol=1e-6)


def test_gmm_allows_for_its_estimated_weights():
    """The scores' response to the first step is Windmeijer's, found here by differences."""
    random = np.random.default_rng(3)
    z, shock = random.normal(size=(80, 4)), random.normal(size=80)
    x = z.sum(axis=1) / 2 + shock
    y = x + shock * np.exp(z[:, 0] / 2)

    def compute_moments(b):
        return z * (y - b * x)[:, None]

    def compute_influence(weight):
        return x @ z @ weight / (x @ z @ weight @ z.T @ x)

    def compute_second_step(b):
        return compute_influence(np.linalg.inv(compute_moments(b).T @ compute_moments(b)))

    b = 0.0
    for _ in range(30):
        first = compute_influence(np.diag(1 / (compute_moments(b) ** 2).sum(axis=0)))
        b = first @ z.T @ y
    response = (compute_second_step(b + 1e-5) - compute_second_step(b - 1e-5)) @ z.T @ y / 2e-5
    expected = compute_moments(compute_second_step(b) @ z.T @ y) @ (
        compute_second_step(b) + response * first
    )

    fit = wilks.solve(lambda p, _: compute_moments(p["b"]), None, {"b": 0})
    problem, point = fit.solution
    problem, point = problem.undersmoothed(point)
    actual = problem.map_units(
        lambda u: u.compute_scores(point.inverse).dot(point.inverse.get_inverse_block()), point
    )
    assert abs(response) > 0.01
    assert_allclose(actual[0], expected, rtol=1e-3, atol=1e-6)


def test_paths_give_the_intervals_of_exact_hessians():
    random = np.random.default_rng(5)
    x = random.normal(size=(200, 26))
    counts, calls = random.poisson(np.exp(x[:, 0] / 2)), []

    def compute_poisson_criterion(params, x):
        calls.append(None)
        return counts * (x @ params["b"]) - np.exp(x @ params["b"])

    fit = wilks.maximize(compute_poisson_criterion, x, {"b": np.zeros(26)})
    approximate, call_count = fit.table("b[0]"), len(calls)
    calls.clear()
    exact = compute_profiled_limits(
        wilks.maximize(compute_poisson_criterion, x, {"b": np.zeros(26)}), ["b[0]"]
    )
    assert call_count < len(calls)
    assert_allclose(approximate[["lower", "upper"]], exact, atol=1e-3)
