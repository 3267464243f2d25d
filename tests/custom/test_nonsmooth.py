"""Discontinuous equations and nondifferentiable criteria."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import wilks

X = np.random.default_rng(5).normal(size=401)
MEDIANS = [
    (wilks.solve, lambda p, x: np.sign(x - p["m"])),
    (wilks.solve, lambda p, x: (x <= p["m"]) - 0.5),
    (wilks.maximize, lambda p, x: -np.abs(x - p["m"])),
]


@pytest.mark.parametrize(("entry", "function"), MEDIANS)
@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1e5, 1), (0, 1e-12), (-3e12, 1e12)])
def test_median(entry, function, centre, scale):
    x = centre + scale * X
    fit = entry(function, x, {"m": 0})
    assert_allclose(fit.params, np.median(x), rtol=0, atol=1e-5 * scale)
    assert_allclose(fit.bse, scale * np.sqrt(np.pi / 2 / len(x)), rtol=0.25)


@pytest.mark.parametrize(("entry", "function"), MEDIANS)
def test_ties_do_not_shrink_the_standard_error_to_zero(entry, function):
    fit = entry(function, np.round(2 * X) + 7, {"m": 0})
    assert_allclose(fit.params, 7, rtol=1e-6)
    assert 0.05 < fit.bse["m"] < 0.3


def compute_check_criterion(params, data):
    residual = data[0] - data[1] @ params["b"]
    return -residual * (0.75 - (residual < 0))


def compute_check_equations(params, data):
    return data[1] * (0.75 - (data[0] < data[1] @ params["b"]))[:, None]


@pytest.mark.parametrize(
    ("entry", "function"),
    [(wilks.maximize, compute_check_criterion), (wilks.solve, compute_check_equations)],
)
def test_quantile_regression_reaches_the_linear_program(entry, function):
    random = np.random.default_rng(6)
    design = np.c_[np.ones(201), random.normal([1000, 0], [100, 0.01], size=(201, 2))]
    y = design @ [5, 0.02, 100] + random.normal(size=201)
    dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(3), bounds=(-0.25, 0.75))
    fit = entry(function, (y, design), {"b": np.zeros(3)})
    assert_allclose(
        compute_check_criterion({"b": fit.params.to_numpy()}, (y, design)).sum(), dual.fun, 1e-7
    )
    model = np.sqrt(np.linalg.inv(design.T @ design).diagonal() * 0.75 * 0.25) / 0.318
    assert_allclose(fit.bse, model, rtol=0.5)


def test_few_rows_and_nearly_collinear_columns():
    random = np.random.default_rng(7)
    design = np.c_[np.ones(101), 5 + random.normal(size=(101, 5)) * [0.01, 0.01, 0.1, 1, 100]]
    data = design @ random.normal(size=6) + random.standard_t(3, 101), design
    dual = linprog(-data[0], A_eq=design.T, b_eq=np.zeros(6), bounds=(-0.25, 0.75))
    fit = wilks.solve(compute_check_equations, data, {"b": np.zeros(6)})
    assert_allclose(
        compute_check_criterion({"b": fit.params.to_numpy()}, data).sum(), dual.fun, rtol=1e-9
    )


def test_discontinuous_equation_contributes_to_a_smooth_stack():
    def compute_below_mean_equations(params, x):
        return {"mean": x - params["mean"], "share": (x < params["mean"]) - params["share"]}

    x = np.random.default_rng(7).normal(size=5000)
    fit = wilks.solve(compute_below_mean_equations, x, {"mean": 0, "share": 0})
    assert_allclose(fit.params, [x.mean(), (x < x.mean()).mean()], rtol=1e-7)
    assert_allclose(fit.bse["share"], np.sqrt((1 / 4 - 1 / (2 * np.pi)) / len(x)), rtol=0.05)


def test_smooth_equation_stacked_with_a_median():
    def compute_spread_equations(params, x):
        residual = x - params["m"]
        return {"median": np.sign(residual), "spread": residual**2 - params["s"]}

    x = np.exp(X)
    fit = wilks.solve(compute_spread_equations, x, {"m": 0, "s": 0})
    assert_allclose(fit.params, [np.median(x), ((x - np.median(x)) ** 2).mean()], rtol=1e-7)


def test_step_criterion_is_refused():
    with pytest.raises(wilks.WilksError):
        wilks.maximize(lambda p, x: np.abs(x - p["m"]) < 1, X, {"m": 0.5})
