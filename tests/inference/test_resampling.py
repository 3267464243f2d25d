"""Bootstraps, influence values and serial dependence."""

import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from simulated import FAMILIES, SMOOTH, compute_wald_errors, simulate_data

import wilks
from wilks.sampling.time_series import choose_hac_bandwidth


@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize("family", FAMILIES)
def test_batched_refits_are_converged(family, cluster):
    fit = wilks.fit(SMOOTH + " + site", simulate_data(family), family=family, cluster=cluster)
    problem, point = fit.solution
    weights = np.random.default_rng(0).exponential(
        size=(8, problem.sampling_design.cluster_count or fit.nobs)
    )
    for coef, replicate_weights in zip(problem.refit(weights, point), weights, strict=True):
        separate = problem.reweighted(replicate_weights)
        assert_allclose(coef, separate.solve(separate.evaluate(point.coef)).coef, atol=1e-4)


@pytest.mark.parametrize("kind", ["multiplier", "pairs", "wild"])
@pytest.mark.parametrize("options", [{}, {"cluster": "school"}, {"freq_weights": "weight"}])
def test_replicate_variance_matches_the_sandwich(kind, options):
    fit = wilks.fit("y ~ x + z", simulate_data("poisson"), family="poisson", **options)
    replicates = fit.bootstrap(300, seed=1, kind=kind)
    assert_allclose(replicates.std(), compute_wald_errors(fit), rtol=0.2)
    assert_allclose(
        (replicates.mean() - fit.uncorrected_params) / compute_wald_errors(fit), 0, atol=0.3
    )


@pytest.mark.parametrize("kind", ["multiplier", "likelihood", "cluster", "wild"])
def test_bootstrap_intervals_are_near_the_default_on_regular_data(kind):
    fit = wilks.fit("y ~ x + z", simulate_data("gaussian", rows=400), cluster=np.arange(400) // 4)
    actual, default = fit.table("z", method="bootstrap", kind=kind, reps=400), fit.table("z")
    assert_allclose(
        actual[["lower", "upper"]],
        default[["lower", "upper"]],
        atol=0.4 * compute_wald_errors(fit)["z"],
    )
    assert_allclose(actual["p_value"], default["p_value"], atol=0.1)


def test_replicates_depend_on_the_seed_and_not_on_the_workers():
    fit = wilks.fit("y ~ x + z", simulate_data("binomial"), family="binomial")
    separate = fit.bootstrap(120, seed=3)
    with joblib.parallel_config(n_jobs=2):
        pd.testing.assert_frame_equal(fit.bootstrap(120, seed=3), separate, check_exact=True)
    assert not fit.bootstrap(120, seed=4).equals(separate)


def test_failed_replicates_are_counted_and_shown():
    data = simulate_data("gaussian", rows=40).assign(rare=[1.0, 1.0] + [0.0] * 38)
    fit = wilks.fit("y ~ x + rare", data)
    with pytest.warns(wilks.WilksWarning, match="of 200 bootstrap replicates had no solution"):
        replicates = fit.bootstrap(200, kind="pairs")
    # Both rare rows are missed with probability 0.95⁴⁰ = 0.13.
    assert len(replicates) == 200
    assert 12 < replicates.attrs["failed"] == replicates["rare"].isna().sum() < 42
    assert replicates["x"].notna().all()


@pytest.mark.parametrize("cluster", [None, "school"])
def test_influence_is_the_derivative_in_a_units_weight(cluster):
    data = simulate_data("poisson")
    fit = wilks.fit("y ~ x + z", data, family="poisson", cluster=cluster)
    values = fit.influence()
    perturbed_weights = 1 + 1e-4 * ((data.school if cluster else data.index) == 7)
    perturbed = wilks.fit(
        "y ~ x + z", data, family="poisson", var_weights=np.asarray(perturbed_weights)
    )
    assert_allclose(
        values.iloc[7], (perturbed.uncorrected_params - fit.uncorrected_params) / 1e-4, rtol=1e-3
    )
    assert_allclose(values.T @ values, fit.cov_params("CR0" if cluster else "HC0"))


def make_time_series(n=500):
    x, noise = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(2, n)))
    return pd.DataFrame({"y": x + noise, "x": x, "day": pd.date_range("2020-01-01", periods=n)})


def test_hac_is_newey_and_wests_sum():
    data = make_time_series()
    fit = wilks.fit("y ~ x", data.sample(frac=1, random_state=0), time="day")
    design = np.c_[np.ones(len(data)), data.x]
    rows = design @ np.linalg.inv(design.T @ design)
    scores = rows.T * (fit.resid.sort_index() / np.sqrt(1 - (rows * design).sum(axis=1))).to_numpy()
    lags = np.abs(np.subtract.outer(data.index.to_numpy(), data.index.to_numpy()))
    assert_allclose(
        fit.cov_params("HAC"),
        scores @ np.maximum(0, 1 - lags / choose_hac_bandwidth(scores)) @ scores.T,
    )


def test_serial_dependence_widens_the_default_interval():
    serial, independent = (
        wilks.fit("y ~ x", make_time_series(), time=t).table() for t in ("day", None)
    )
    assert (serial["std_error"] > 1.2 * independent["std_error"]).all()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda fit: fit.bootstrap(kind="wilde"), "'wild'"),
        (lambda fit: fit.bootstrap(kind="cluster"), "needs clusters"),
        (lambda fit: fit.bootstrap(0), "reps"),
        (lambda fit: fit.cov_params("HAC"), "`time`"),
    ],
)
def test_invalid_request_is_named(query, message):
    with pytest.raises(wilks.WilksError, match=message):
        query(wilks.fit("y ~ x", make_time_series()))


@pytest.mark.parametrize("levels", [20, 60])
def test_resample_may_lose_the_fixed_effects_of_its_clusters(levels):
    rng = np.random.default_rng(0)
    firm, (x, noise) = np.arange(240) % levels, rng.normal(size=(2, 240))
    data = pd.DataFrame({"y": x + np.sin(firm) + noise, "x": x, "firm": firm})
    within = (data - data.groupby("firm").transform("mean")).assign(firm=firm)
    fixed, demeaned = (
        wilks.fit(formula, rows, cluster="firm")
        for formula, rows in (("y ~ x + C(firm)", data), ("y ~ 0 + x", within))
    )
    with warnings.catch_warnings(action="ignore"):
        replicates = fixed.bootstrap(20, kind="cluster")
    assert_allclose(replicates["x"], demeaned.bootstrap(20, kind="cluster")["x"], atol=1e-5)
    assert replicates["Intercept"].isna().all()  # It is the first cluster's own effect.


def make_high_leverage_data():
    rng = np.random.default_rng(2)
    x = rng.lognormal(size=13)
    return {"x": x, "y": x + x * rng.normal(size=13)}


def test_wild_interval_inverts_the_restricted_test_over_all_signs():
    data = make_high_leverage_data()
    x, y = data["x"] - data["x"].mean(), data["y"] - data["y"].mean()
    signs = 1 - 2 * (np.arange(2**13)[:, None] >> np.arange(13) & 1)
    row = wilks.fit("y ~ x", data).table("x", method="bootstrap", kind="wild", reps=8000, alpha=0.2)
    for limit in row[["lower", "upper"]].iloc[0]:
        noise = signs * (y - limit * x)
        slopes = noise @ x / (x @ x)
        residuals = noise - noise.mean(axis=1, keepdims=True) - np.outer(slopes, x)
        t = np.abs(slopes) / np.linalg.norm(residuals * x, axis=1)
        assert (t >= t[0]).mean() == pytest.approx(0.2, abs=0.015)


@pytest.mark.parametrize("kind", ["multiplier", "pairs"])
def test_percentiles_are_about_as_wide_as_the_default_under_leverage(kind):
    fit = wilks.fit("y ~ x", make_high_leverage_data())
    actual, default = (fit.table("x", method="bootstrap", kind=kind), fit.table("x"))
    assert (actual["upper"] - actual["lower"]).item() > 0.8 * (
        default["upper"] - default["lower"]
    ).item()


@pytest.mark.parametrize("kind", ["multiplier", "likelihood", "wild"])
def test_too_few_replicates_for_the_level_leave_the_interval_unbounded(kind):
    row = (
        wilks.fit("y ~ x", make_high_leverage_data())
        .table("x", method="bootstrap", kind=kind, reps=9)
        .iloc[0]
    )
    assert (row["lower"], row["upper"]) == (-np.inf, np.inf)
