"""Invalid functions and options, and their error messages."""

import numpy as np
import pytest

import wilks

X = np.random.default_rng(8).normal(size=40)


def compute_residual(params, x):
    return x - params["m"]


def compute_squares_criterion(params, x):
    return -(compute_residual(params, x) ** 2)


@pytest.mark.parametrize(
    ("entry", "function", "message"),
    [
        (wilks.maximize, lambda p, x: compute_squares_criterion(p, x).sum(), "single total"),
        (wilks.solve, lambda p, x: compute_residual(p, x).sum(), "single total"),
        (wilks.solve, lambda p, x: compute_residual(p, x).sum(keepdims=True), "single total"),
        (
            wilks.maximize,
            lambda p, x: compute_squares_criterion(p, x) + x[:, None],
            r"shape \(40, 40\)",
        ),
        (wilks.solve, lambda p, x: np.vstack([compute_residual(p, x)] * 2), "Transpose"),
        (wilks.solve, lambda p, x: compute_residual(p, x)[None], "Transpose"),
        (wilks.solve, lambda p, x: {"a": compute_residual(p, x), "b": x[:5]}, r"block 'b' \(5,\)"),
        (wilks.maximize, lambda p, x: None, "NoneType"),
        (wilks.maximize, lambda p, x: np.log(compute_residual(p, x)), "NaN in row"),
        (wilks.solve, lambda p, x: {"ratio": x / p["m"]}, "block 'ratio' is infinite"),
        (wilks.maximize, lambda p, x: compute_squares_criterion(p, x[x > p["m"]]), "changed shape"),
        (wilks.maximize, lambda p, x: x - p["mu"], "Did you mean 'm'"),
        (wilks.solve, lambda p, x: compute_residual(p, x) ** 2 + 1, "(?i)no (single )?root"),
        (wilks.solve, lambda p, x: np.exp(compute_residual(p, x)), "(?i)no (single )?root"),
        (wilks.solve, lambda p, x: (x > p["m"]) + 0.1, "(?i)no (single )?root"),
        (wilks.solve, lambda p, x: x, "'m'"),
        (wilks.maximize, lambda p, x: x * p["m"], "No maximum"),
        (wilks.maximize, lambda p, x: x, "No maximum"),
    ],
)
def test_functions(entry, function, message):
    with pytest.raises(wilks.WilksError, match=message):
        entry(function, X, {"m": 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [0.0]}, "dict"),
        ({"start": {"m": np.nan}}, "not finite"),
        ({"bounds": {"m": (1, 2)}}, "start between"),
        ({"bounds": {"m": 1}}, "lower, upper"),
        ({"penalty": {"mm": 1}}, "Did you mean 'm'"),
        ({"penalty": {"m": -1}}, "semidefinite"),
        ({"penalty": {"m": np.eye(2)}}, "shape"),
        ({"derivatives": "jaks"}, "Did you mean 'jax'"),
        ({"cluster": np.zeros(40)}, "one cluster"),
        ({"cluster": "g"}, "no column 'g'"),
        ({"var_weights": X}, "negative"),
        ({"freq_weights": np.ones(3)}, "3 values"),
    ],
)
def test_options(options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.maximize(compute_squares_criterion, X, **{"start": {"m": 0}} | options)


def test_too_few_equations():
    with pytest.raises(wilks.WilksError, match="2 parameters and only 1 equations"):
        wilks.solve(compute_residual, X, {"m": 0, "s": 1})


def test_root_beyond_a_bound():
    with pytest.raises(wilks.WilksError, match="bounds"):
        wilks.solve(compute_residual, X, {"m": 6}, bounds={"m": (5, None)})
