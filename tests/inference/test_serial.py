"""The default interval under `time`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

import wilks

COLUMNS = ["estimate", "std_error", "lower", "upper", "df"]


def make_series(period_count=96, rows_per_period=1, seed=0):
    random = np.random.default_rng(seed)
    t = np.arange(period_count).repeat(rows_per_period)
    series = lfilter([1], [1, -0.6], random.normal(size=(2, period_count)))
    x, noise = series[:, t] + (rows_per_period > 1) * random.normal(size=(2, len(t)))
    return pd.DataFrame({"t": t, "x": x, "y": x / 2 + noise, "season": t % 4})


def test_variance_equals_the_dense_formula():
    data = make_series()
    matrix, y, count = np.c_[np.ones(96), data.x, data.t], data.y.to_numpy(), 96

    def whiten_model(rho):
        root = np.linalg.cholesky(toeplitz(rho ** np.arange(count)) / (1 - rho**2))
        columns = np.linalg.solve(root, matrix)
        projection = np.eye(count) - columns @ np.linalg.pinv(columns)
        return root, columns, projection, projection @ np.linalg.solve(root, y)

    def compute_deviance(rho):
        _, columns, _, innovations = whiten_model(rho)
        log_det = np.linalg.slogdet(columns.T @ columns)[1] - np.log(1 - rho**2)
        return (count - 3) * np.log(innovations @ innovations) + log_det

    root, _, projection, innovations = whiten_model(
        minimize_scalar(compute_deviance, bounds=(0, 0.95)).x
    )
    gains = np.linalg.pinv(matrix)[1] @ root
    loadings = gains * np.cos(np.pi * np.outer(np.arange(1, 11), np.arange(count) + 0.5) / count)
    ratio = np.square(loadings @ innovations).sum() / np.trace(loadings @ projection @ loadings.T)
    fit = wilks.fit("y ~ x + t", data, time="t")
    assert fit.bse["x"] ** 2 == pytest.approx(gains @ gains * ratio, rel=1e-3)


@pytest.mark.parametrize("rows_per_period", [1, 3])
def test_default_does_not_depend_on_baseline_origin_or_row_order(rows_per_period):
    data = make_series(48, rows_per_period)
    changed = data.assign(season=(data.season + 1) % 4, t=7 * data.t + 2000, y=data.y + 100)
    fits = [wilks.fit("y ~ x + C(season)", d, time="t") for d in (data, changed.iloc[::-1])]
    assert_allclose(*(fit.table("x")[COLUMNS] for fit in fits), rtol=1e-4)
    assert_allclose(*(fit.test("C(season)").p_value for fit in fits), rtol=1e-3)


def test_frequency_weights_equal_repeated_rows():
    data = make_series(40, 2).assign(repeats=np.arange(80) % 3 + 1)
    weighted = wilks.fit("y ~ x", data, time="t", freq_weights="repeats")
    repeated = wilks.fit("y ~ x", data.loc[data.index.repeat(data.repeats)], time="t")
    assert_allclose(weighted.table()[COLUMNS], repeated.table()[COLUMNS], rtol=1e-4)


def test_long_series_has_the_long_run_variance():
    fits = (wilks.fit("y ~ x", make_series(5000, seed=seed), time="t") for seed in range(12))
    # The slope of two AR(1) series has the variance (1 + ρ²)/(1 − ρ²)/T.
    assert np.mean([fit.bse["x"] ** 2 for fit in fits]) == pytest.approx(2.125 / 5000, rel=0.2)


@pytest.mark.parametrize("family", ["poisson", "binomial", "huber", "quantile"])
def test_dependence_widens_the_interval_of_every_family(family):
    data = make_series(400)
    responses = {"poisson": np.exp(1 + data.y / 2).round(), "binomial": 1 * (data.y > 0)}
    data = data.assign(y=responses.get(family, data.y))
    serial, rows = (wilks.fit("y ~ 1", data, family=family, time=t).bse for t in ("t", None))
    assert 1.2 < serial["Intercept"] / rows["Intercept"] < 3


def test_pulse_borrows_the_variance_of_the_other_periods():
    fit = wilks.fit("y ~ x + I(t == 50)", make_series(), time="t")
    with pytest.warns(wilks.WilksWarning, match="single period of leverage 1"):
        std_error = fit.table().std_error.iloc[2]
    assert std_error == pytest.approx(1 / np.sqrt(1 - 0.6**2), rel=0.2)


def test_joint_test_detects_a_seasonal_pattern():
    data = make_series()
    fit = wilks.fit("y ~ x + C(season)", data.assign(y=data.y + data.season), time="t")
    assert fit.test("C(season)").p_value < 1e-3
