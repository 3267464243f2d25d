"""Intervals, tests and starting values beside a kernel curve."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wilks

CURVED = "y ~ nl(a*x/(x + b)) + kernel(u)"


def make_saturation_data(rows):
    rng = np.random.default_rng(0)
    u, x = rng.uniform(size=rows), 4 * rng.uniform(size=rows) ** 2
    return {"y": rng.normal(np.sin(6 * u) + 3 * x / (x + 1), 0.3), "x": x, "u": u}


def test_table_removes_the_bias_that_smoothing_gives_a_confounded_target():
    rng, rows = np.random.default_rng(0), []
    for _ in range(60):
        u = rng.uniform(size=300)
        x = np.sin(30 * u) + 0.3 * rng.normal(size=300)
        y = rng.normal(x + np.sin(6 * u) + np.sin(30 * u) / 2)
        rows.append(wilks.fit("y ~ x + kernel(u)", {"y": y, "x": x, "u": u}).table().loc["x"])
    assert np.mean([row.uncorrected for row in rows]) > 1.12
    assert abs(np.mean([row.estimate for row in rows]) - 1) < 0.06
    assert np.mean([row.lower < 1 < row.upper for row in rows]) > 0.88


def test_clusters_that_share_a_value_of_u_are_not_interpolated():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    u, x, effect = rng.uniform(size=(3, 40))[:, g]
    data = {"y": rng.normal(x + u + effect, 0.05), "x": x, "u": u}
    assert wilks.fit("y ~ x + kernel(u)", data, cluster=g).edf < 10


@pytest.mark.parametrize("grouped", [False, True])
def test_true_null_is_seldom_rejected_under_heteroskedasticity_or_clustering(grouped):
    rng, g, actual = np.random.default_rng(1), np.arange(100) // 4, []
    for seed in range(80):
        u = np.sort(rng.uniform(size=100))
        y = u + (0.1 + u**2) * rng.normal(size=100) + grouped * rng.normal(size=25)[g]
        fit = wilks.fit("y ~ kernel(u, h=0.2)", {"y": y, "u": u}, cluster=g if grouped else None)
        actual.append(fit.test("kernel(u)", null="linear", reps=59, seed=seed).p_value)
    assert np.mean(np.array(actual) <= 0.05) < 0.12
    assert 0.4 < np.mean(actual) < 0.6


def test_test_repeats_with_its_seed():
    rng = np.random.default_rng(2)
    fit = wilks.fit("y ~ kernel(u)", {"y": rng.normal(size=80), "u": rng.uniform(size=80)})
    first, repeated, other = (fit.test("kernel(u)", reps=999, seed=seed) for seed in (5, 5, 6))
    assert first == repeated != other


@pytest.mark.parametrize("estimator", ["profile", "linear", "difference", "pairwise"])
def test_bootstrap_agrees_with_the_sandwich(estimator):
    formula = CURVED.replace("(u)", f"(u, estimator='{estimator}')")
    fit = wilks.fit(formula, make_saturation_data(500), start={"a": 2, "b": 2})
    assert_allclose(fit.bootstrap(150, seed=0).std(), fit.bse, rtol=0.2)


@pytest.mark.parametrize("rows", [200, 20_000, 250_000])
def test_poor_starts_reach_one_optimum(rows):
    data = make_saturation_data(rows)
    good_start = wilks.fit(CURVED, data, start={"a": 3, "b": 1})
    poor_start = wilks.fit(CURVED, data, start={"a": -100, "b": 300})
    assert_allclose((poor_start.params - good_start.params) / good_start.bse, 0, atol=1e-4)
    assert (abs(good_start.params - [3, 1]) < 3 * good_start.bse).all()


def test_bounds_are_enforced():
    with pytest.warns(wilks.WilksWarning, match="bound"):
        fit = wilks.fit(
            CURVED, make_saturation_data(200), start={"a": 3, "b": 3}, bounds={"b": (2, None)}
        )
    assert fit.params["b"] == 2
    assert fit.table().loc["b", "lower"] == 2


def test_serial_dependence_widens_the_standard_errors():
    rng = np.random.default_rng(3)
    x, noise = np.repeat(rng.normal(size=(2, 200)), 5, axis=1)
    data = {"y": x + noise, "x": x, "u": rng.uniform(size=1000), "t": np.arange(1000)}
    fit, independent = (wilks.fit("y ~ x + kernel(u, h=0.3)", data, time=t) for t in ("t", None))
    assert_allclose(fit.params, independent.params)
    for errors in (fit.bse, fit.table(cov_type="HAC")["std_error"]):
        assert 1.5 < errors["x"] / independent.bse["x"] < 3.2


@pytest.mark.parametrize(
    ("estimator", "cluster"), [("profile", "g"), ("difference", None), ("pairwise", None)]
)
def test_block_boundaries_have_no_effect(estimator, cluster):
    """The rows fill several blocks, and reflecting u moves every boundary between them."""
    random, row_count = np.random.default_rng(1), 200_000
    u, x, z, noise = random.random((4, row_count))
    table = {"x": x, "z": z, "g": random.integers(60, size=row_count), "y": x + u**2 + noise}
    formula = f"y ~ x + z + kernel(u, h=0.05, estimator='{estimator}')"

    def compute_results(sign):
        fit = wilks.fit(formula, table | {"u": sign * u}, cluster=cluster)
        rows = {"x": x[:9], "z": z[:9], "u": sign * u[:9]}
        return np.r_[np.ravel(fit.conf_int()), np.ravel(fit.predict_interval(rows))]

    # One row counted twice or not at all would move a slope by about 1e-5.
    np.testing.assert_allclose(compute_results(-1), compute_results(1), rtol=0, atol=1e-7)


@pytest.mark.parametrize("estimator", ["difference", "pairwise"])
def test_isolated_row_with_few_neighbours_has_an_unbounded_interval(estimator):
    random = np.random.default_rng(0)
    u, x, y = np.r_[random.random(199), 1.005], *random.normal(size=(2, 200))
    table = {"u": u, "x": x, "y": y, "lone": 1.0 * (u > 1)}
    with pytest.warns(wilks.WilksWarning, match="single row"):
        actual = wilks.fit(f"y ~ x + lone + kernel(u, estimator='{estimator}')", table).conf_int()
    assert np.isinf(actual.loc["lone"]).all() and np.isfinite(actual.loc["x"]).all()
