"""The fast estimators against their n-by-n formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.stats import chi2

import wilks

H = 0.23
KERNEL = f"kernel(u, h={H})"
CURVED = "nl(a*x/(x + b))"
START = {"a": 1.0, "b": 2.0}


def make_table(kind="uniform", rows=150):
    rng = np.random.default_rng(3)
    u = rng.uniform(size=rows)
    u = {"uniform": u, "ties": u.round(1), "gap": u + 3 * (u > 0.5)}[kind]
    x, z = np.exp(np.sin(3 * u) + rng.normal(size=rows)), rng.normal(size=rows)
    y = np.cos(4 * u) + 3 * x / (x + 1) + (0.1 + 0.2 * abs(z)) * rng.normal(size=rows)
    others = {"g": rng.integers(12, size=rows), "w": rng.uniform(0.5, 2, rows)}
    return pd.DataFrame({"y": y, "x": x, "z": z, "u": u, **others})


def build_smoother_matrix(data, at=None, weights=1.0):
    u, rows = data.u.to_numpy(), []
    for point in u if at is None else at:
        root = np.sqrt(weights * np.maximum(1 - ((u - point) / H) ** 2, 0))
        rows.append(np.linalg.pinv(np.column_stack([root, root * (u - point)]))[0] * root)
    return np.array(rows)


def build_residual_maker(data, weights=1.0):
    return np.eye(len(data)) - build_smoother_matrix(data, weights=weights)


def compute_partial_residual(data, a, b):
    return (data.y - a * data.x / (data.x + b)).to_numpy()


def compute_jacobian(data, a, b):
    return np.column_stack([data.x / (data.x + b), -a * data.x / (data.x + b) ** 2])


def minimize_rss(data, matrix):
    solution = least_squares(
        lambda v: matrix @ compute_partial_residual(data, *v),
        [3, 1],
        lambda v: -matrix @ compute_jacobian(data, *v),
        xtol=1e-15,
        ftol=1e-15,
        gtol=1e-15,
    )
    return solution.x, 2 * solution.cost


def build_difference_matrix(data):
    steps = np.diff(np.eye(len(data))[np.argsort(data.u.to_numpy(), kind="stable")], axis=0)
    line = np.column_stack([np.ones(len(steps)), steps @ data.u])
    return steps - line @ np.linalg.pinv(line) @ steps


def fit_estimator(data, estimator, terms=CURVED, **options):
    formula = f"y ~ {terms} + kernel(u, h={H}, estimator='{estimator}')"
    return wilks.fit(formula, data, start=START if terms == CURVED else None, **options)


@pytest.fixture(params=["uniform", "ties", "gap"])
def data(request):
    return make_table(request.param)


@pytest.mark.parametrize("weighted", [False, True])
def test_speckman_and_its_covariances(data, weighted):
    w = data.w.to_numpy() if weighted else np.ones(len(data))
    fit = fit_estimator(data, "profile", "x + z", cluster="g", var_weights=w if weighted else None)
    root = np.sqrt(w)
    r = root[:, None] * build_residual_maker(data, w) / root
    z, y = r @ (root[:, None] * data[["x", "z"]].to_numpy()), r @ (root * data.y)
    bread = np.linalg.inv(z.T @ z)
    beta = bread @ z.T @ y
    e, sensitivity = y - z @ beta, r.T @ z @ bread
    assert_allclose(fit.uncorrected_params, beta, rtol=1e-9)
    assert_allclose(fit.resid, e / root, atol=1e-9)
    assert_allclose(fit.edf, 2 + len(data) - np.trace(r))
    variance = e @ e / ((r**2).sum() - 2)
    assert_allclose(fit.cov_params("nonrobust"), variance * sensitivity.T @ sensitivity, rtol=1e-8)
    influence = sensitivity * e[:, None]
    assert_allclose(fit.cov_params("HC0"), influence.T @ influence, rtol=1e-8)
    left = (r**2).sum(axis=1) * (1 - ((z @ bread) * z).sum(axis=1))
    assert_allclose(fit.cov_params("HC2"), influence.T / left @ influence, rtol=1e-8)
    sums = pd.DataFrame(influence).groupby(data.g).sum()
    assert_allclose(fit.cov_params("CR0"), sums.T @ sums, rtol=1e-8)


def test_li_and_nie(data):
    fit, r = fit_estimator(data, "profile"), build_residual_maker(data)
    beta, squares = minimize_rss(data, r)
    assert_allclose(fit.uncorrected_params, beta, rtol=1e-7)
    sensitivity = np.linalg.pinv(r @ compute_jacobian(data, *beta)) @ r
    expected = squares / ((r**2).sum() - 2) * sensitivity @ sensitivity.T
    assert_allclose(fit.cov_params("nonrobust"), expected, rtol=1e-6)
    at = np.array([0.33, 0.05, 0.41])
    curve = build_smoother_matrix(data, at) @ compute_partial_residual(data, *beta)
    assert_allclose(fit.predict({"u": at, "x": np.zeros(3)}), curve, atol=1e-7)


def test_difference_based_estimator_and_one_step_from_it(data):
    start, r = minimize_rss(data, build_difference_matrix(data))[0], build_residual_maker(data)
    assert_allclose(fit_estimator(data, "difference").uncorrected_params, start, rtol=1e-7)
    step = (
        np.linalg.pinv(r @ compute_jacobian(data, *start))
        @ r
        @ compute_partial_residual(data, *start)
    )
    assert_allclose(fit_estimator(data, "linear").uncorrected_params, start + step, rtol=1e-7)


@pytest.mark.parametrize("estimator", ["difference", "pairwise"])
@pytest.mark.parametrize("cluster", [None, "g"])
def test_estimators_that_compare_neighbours(data, estimator, cluster):
    u, x = data.u.to_numpy(), data[["x", "z"]].to_numpy()
    kernel_weights = np.maximum(1 - ((u[:, None] - u) / H) ** 2, 0)
    form = np.diag(kernel_weights.sum(axis=1)) - kernel_weights
    if estimator == "difference":
        form = build_difference_matrix(data).T @ build_difference_matrix(data)
    sensitivity = np.linalg.solve(x.T @ form @ x, x.T @ form)
    fit = fit_estimator(data, estimator, "x + z", cluster=cluster)
    assert_allclose(fit.uncorrected_params, sensitivity @ data.y, rtol=1e-9)
    influence = sensitivity * (build_residual_maker(data) @ (data.y - x @ sensitivity @ data.y))
    assert_allclose(fit.cov_params("HC0"), influence @ influence.T, rtol=1e-8)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_curves_standard_error_includes_that_of_the_parameters(cluster):
    data, at = make_table(rows=600), np.array([0.9, 0.1, 0.5])
    fit, r, x = (
        fit_estimator(data, "profile", "x", cluster=cluster),
        build_residual_maker(data),
        data[["x"]].values,
    )
    sensitivity = build_smoother_matrix(data, at) @ (
        np.eye(len(data)) - x @ np.linalg.pinv(r @ x) @ r
    )
    curve = fit.curve("kernel(u)", at=at)
    assert_allclose(curve["estimate"], sensitivity @ data.y)
    influence = pd.DataFrame((sensitivity * fit.resid.to_numpy()).T)
    uncorrected = np.sqrt((influence.groupby(data.g if cluster else data.index).sum() ** 2).sum())
    # The correction for leverage is of the order of one over the units in a window.
    bias = build_smoother_matrix(data, at) @ fit.resid
    ratio = np.sqrt(curve["std_error"] ** 2 - bias**2) / uncorrected.to_numpy()
    assert ratio.between(1, 1.1 if cluster else 1.015).all()


@pytest.mark.parametrize(("null", "degree"), [("constant", 0), ("linear", 1)])
def test_likelihood_ratio_and_its_limit(data, null, degree):
    powers = np.vander(data.u, degree + 1)
    restricted = minimize_rss(data, np.eye(len(data)) - powers @ np.linalg.pinv(powers))[1]
    free = minimize_rss(data, build_residual_maker(data))[1]
    test = fit_estimator(data, "profile").test("kernel(u)", null=null, reps=99, seed=0)
    assert_allclose(test.statistic, len(data) / 2 * (restricted - free) / free, rtol=1e-7)
    assert_allclose(test.df, 0.9518731 * np.ptp(data.u) / H)
    assert_allclose(
        test.details["chi2_p_value"], chi2.sf(2.1152736 * test.statistic, test.df), 1e-4
    )
    assert test.p_value == 0.01


def test_curve_alone_and_with_an_offset(data):
    fit = wilks.fit(f"y ~ {KERNEL}", data)
    assert_allclose(fit.fittedvalues, build_smoother_matrix(data) @ data.y, atol=1e-10)
    assert fit.uncorrected_params.empty and fit.table().empty
    assert "kernel(u)" in str(fit.summary())
    shifted = wilks.fit(f"y ~ offset(z) + {KERNEL}", data)
    assert_allclose(
        shifted.predict(data), data.z + build_smoother_matrix(data) @ (data.y - data.z), atol=1e-10
    )


@pytest.mark.parametrize("levels", [3, 12, 55])
def test_factors_of_every_width(levels):
    data = make_table(rows=220).assign(g=np.arange(220) % levels)
    columns = np.column_stack([data.x, np.eye(levels)[data.g][:, 1:]])
    expected = (
        np.linalg.pinv(build_residual_maker(data) @ columns) @ build_residual_maker(data) @ data.y
    )
    for constant in ("1", "0"):
        fit = wilks.fit(f"y ~ {constant} + x + C(g) + {KERNEL}", data)
        assert_allclose(fit.table(["x", "C(g)[T.2]"])["estimate"], expected[[0, 2]], rtol=1e-8)
        assert_allclose(fit.predict(data), fit.fittedvalues, atol=1e-9)
