"""Joint tests, tests of whole terms, and regions."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import chdtrc, fdtrc
from simulated import simulate_data

import wilks
from wilks.inference.joint import SignFlipSums


def compute_deviance(fit, y):
    mean = fit.fittedvalues
    return -2 * (y * np.log(mean) + (1 - y) * np.log1p(-mean)).sum()


def test_least_squares_gives_the_f_test():
    data = simulate_data("gaussian")
    full, null = wilks.fit("y ~ x + z + site", data), wilks.fit("y ~ x + z", data)
    rss, left = (full.resid**2).sum(), len(data) - 6
    f = ((null.resid**2).sum() - rss) / 3 / (rss / left)
    for method in ("wald", "profile"):
        result = full.test("site", method=method, cov_type="nonrobust")
        assert (result.statistic, result.df) == (pytest.approx(3 * f), 3)
        assert result.p_value == pytest.approx(fdtrc(3, left, f))


@pytest.mark.parametrize("hypothesis", ["x = dose, z = 0", "x/dose = 1, exp(z) = 1"])
def test_likelihood_ratio_is_the_change_in_deviance(hypothesis):
    data = simulate_data("binomial").eval("dose = -dose")
    full = wilks.fit("y ~ x + dose + z", data, family="binomial")
    null = wilks.fit("y ~ I(x + dose)", data, family="binomial")
    ratio = compute_deviance(null, data.y) - compute_deviance(full, data.y)
    result = full.test(hypothesis, method="profile", cov_type="nonrobust")
    assert result.statistic == pytest.approx(ratio, rel=1e-6)
    assert result.p_value == pytest.approx(chdtrc(2, ratio), rel=1e-4)


def test_wald_is_the_distance_in_the_covariance():
    fit = wilks.fit("y ~ x + z", simulate_data("poisson"), family="poisson")
    difference = fit.params[["x", "z"]] - [0.4, 0]
    distance = difference @ np.linalg.solve(fit.cov_params("HC1").iloc[1:, 1:], difference)
    result = fit.test("x = 0.4, z = 0", cov_type="HC1")
    assert_allclose([result.statistic, result.p_value], [distance, chdtrc(2, distance)])


@pytest.mark.parametrize("method", ["calibrated", "wald", "profile"])
def test_one_restriction_inverts_the_interval(method):
    fit = wilks.fit("y ~ x + z", simulate_data("binomial"), family="binomial", cluster="school")
    upper = fit.conf_int("x", method=method).loc["x", "upper"]
    assert fit.test(f"x = {upper}", method=method).p_value == pytest.approx(0.05, abs=1e-4)


def test_cumulants_are_those_of_all_sign_changes():
    scores = np.random.default_rng(0).normal(size=(3, 9))
    norms = (scores**2).sum(axis=0)
    distribution = SignFlipSums(
        scores @ scores.T, scores * norms @ scores.T, (norms**3).sum()
    ).compute_cumulants()
    sizes = ((np.array(list(itertools.product([-1, 1], repeat=9))) @ scores.T) ** 2).sum(axis=1)
    assert_allclose(distribution, [sizes.mean(), sizes.var(), ((sizes - sizes.mean()) ** 3).mean()])


@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "gamma"])
def test_smooth_is_tested_against_linear_and_constant_nulls(family, cluster):
    data = simulate_data(family, rows=600)
    fit = wilks.fit("y ~ s(x) + s(z) + s(dose)", data, family=family, cluster=cluster)
    assert fit.test("s(dose)").p_value < 0.001
    assert fit.test("s(dose)", null="linear").p_value < 0.02
    assert fit.test("s(x)").p_value < 0.01 < fit.test("s(x)", null="linear").p_value
    assert fit.test("s(z)").p_value > 0.01


@pytest.mark.parametrize("method", ["calibrated", "wald", "profile"])
def test_regions_boundary_has_the_tests_level(method):
    fit = wilks.fit("y ~ x + z", simulate_data("binomial"), family="binomial")
    region = fit.region(["x", "z"], method=method, alpha=0.1)
    assert region.contains(region.center)
    for x, z in region.boundary(3).to_numpy():
        assert fit.test(f"x = {x}, z = {z}", method=method).p_value == pytest.approx(0.1, abs=1e-4)
        assert not region.contains(region.center + 1.05 * ([x, z] - region.center))


@pytest.mark.parametrize(
    ("hypothesis", "options", "message"),
    [
        ("x = 0, 2*x = 1", {}, "not independent"),
        ("x = ", {}, "Cannot read"),
        ("xx = 0", {}, "'x'"),
        ("x = 0", {"null": "linear"}, "is for a curve"),
        ("s(dose)", {"null": "liner"}, "'linear'"),
    ],
)
def test_bad_hypothesis_is_named(hypothesis, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit("y ~ x + s(dose)", simulate_data("gaussian")).test(hypothesis, **options)
