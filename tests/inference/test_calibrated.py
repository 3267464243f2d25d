"""The default interval against its dense definition, on each of its paths."""

import numpy as np
import pandas as pd
import pytest
from dense import DenseReference
from numpy.testing import assert_allclose
from profiles import compute_expanded_interval
from scipy.special import expit
from simulated import simulate_data

import wilks
from wilks.fitting.smooths.smoothness import choose_smoothing_parameters

COLUMNS = ["estimate", "std_error", "lower", "upper", "df"]
FAMILIES = ["gaussian", "binomial", "poisson"]


class AdjustedPoisson(wilks.Poisson):
    """Takes the adjustment, which `DenseReference` always applies."""

    has_conditional_likelihood = False


def compute_fast_and_dense(data, family, cluster, factor=None, *, adjust_poisson=False):
    formula = "y ~ x + z" + (f" + C({factor})" if factor else "")
    model_family = AdjustedPoisson() if adjust_poisson and family == "poisson" else family
    row = (
        wilks.fit(formula, data, family=model_family, cluster=cluster).table("x").loc["x", COLUMNS]
    )
    nuisance = pd.get_dummies(data[factor]) if factor else np.ones(len(data))
    unit = cluster and data[cluster]
    return row.to_numpy(), DenseReference(
        family, data.y, np.c_[data.x, data.z, nuisance], unit
    ).compute_interval()


@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize("family", FAMILIES)
def test_small_samples_equal_the_definition(family, cluster):
    actual, dense = compute_fast_and_dense(
        simulate_data(family, rows=80), family, cluster, "site", adjust_poisson=True
    )
    assert_allclose(actual[:4], dense[:4], atol=2e-3 * dense[1])
    assert actual[4] == pytest.approx(dense[4], rel=2e-3)


@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_absorbed_factor_equals_its_dense_columns(family, cluster):
    data = simulate_data(family, rows=330).assign(firm=np.arange(330) % 55)
    actual, dense = compute_fast_and_dense(data, family, cluster, "firm", adjust_poisson=True)
    assert_allclose(actual[:4], dense[:4], atol=2e-3 * dense[1])
    assert actual[4] == pytest.approx(dense[4], rel=2e-3)


@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_expansion_is_within_a_hundredth_of_the_width(family, cluster):
    data = simulate_data(family, rows=4000)
    fit = wilks.fit("y ~ x + z + C(site)", data, family=family, cluster=cluster)
    assert compute_expanded_interval(fit, "x").std_error == fit.table("x").loc["x", "std_error"]
    actual, dense = compute_fast_and_dense(data, family, cluster, "site")
    assert_allclose(actual[:4], dense[:4], atol=0.01 * (dense[3] - dense[2]))


def test_levels_of_a_panel_of_counts_bring_no_bias_and_get_no_correction():
    random = np.random.default_rng(0)
    g = np.arange(24_000) // 3
    effect = random.normal(size=8000)[g] / 2
    x = random.normal(effect)
    data = {"y": random.poisson(np.exp(0.7 * x + effect + 0.5)), "x": x, "g": g}
    with pytest.warns(wilks.WilksWarning, match="set aside"):
        row = wilks.fit("y ~ x + C(g)", data, family="poisson").table("x").loc["x"]
    # The adjusted profile peaks three standard errors lower.
    assert row.lower < 0.7 < row.upper
    assert row.estimate == row.uncorrected


def test_clustering_by_the_fixed_effect_keeps_the_bias_correction():
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(400), 6)
    x = random.normal(size=len(g))
    data = {"y": random.binomial(1, expit(x + random.normal(size=400)[g] / 2)), "x": x, "g": g}
    with pytest.warns(wilks.WilksWarning, match="set aside"):
        unclustered, clustered = (
            wilks.fit("y ~ x + C(g)", data, family="binomial", cluster=c).table("x").loc["x"]
            for c in (None, "g")
        )
    assert unclustered.uncorrected - unclustered.estimate > 2 * unclustered.std_error
    assert clustered.estimate == pytest.approx(
        unclustered.estimate, abs=0.3 * unclustered.std_error
    )


def test_confounder_finer_than_the_first_basis_is_removed():
    random = np.random.default_rng(0)
    u = random.uniform(size=1500)
    wave = np.sin(2 * np.pi * 22 * u)
    x = wave + 0.3 * random.normal(size=len(u))
    data = {"y": x + wave + random.normal(size=len(u)), "x": x, "u": u}
    row = wilks.fit("y ~ x + s(u)", data).table("x").loc["x"]
    assert row.lower < 1 < row.upper
    small = wilks.fit("y ~ x + s(u, k=10)", data)
    assert small.table("x").loc["x", "lower"] > 1.5
    assert small.diagnose().small_bases == ("s(u)",)
    assert "too small" in str(small.summary())


def solve_exactly(problem, point, name):
    """The change of a parameter under exact Newton steps, and its standard error there."""
    exact = problem.solve(problem.evaluate(point.coef))
    value, gradient = problem.target(name).evaluate(exact.coef)
    variance = problem.estimate_dispersion(exact) * gradient @ exact.inverse.solve(gradient)
    return value - problem.target(name).evaluate(point.coef)[0], np.sqrt(variance)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_large_smooth_fit_stops_within_a_fraction_of_a_standard_error(family):
    formula, data = "y ~ x + z + s(dose, k=30)", simulate_data(family, rows=64_000)
    fit = wilks.fit(formula, data, family=family)
    problem, point = fit.solution
    for name in fit.params.index:
        change, std_error = solve_exactly(problem, point, name)
        assert abs(change) < 2e-3 * std_error
    change, std_error = solve_exactly(*problem.undersmoothed(point), "x")
    assert abs(change) < 0.02 * std_error
    converged = choose_smoothing_parameters(problem, problem.evaluate(point.coef))[1]
    assert fit.edf == pytest.approx(converged.edf, abs=0.03)


def test_single_event_does_not_make_noise_significant():
    x, z = np.random.default_rng(0).normal(size=(2, 1000))
    fit = wilks.fit("y ~ x + z", {"y": np.arange(1000) == 0, "x": x, "z": z}, family="binomial")
    assert (fit.table(["x", "z"])["std_error"] > 0.9).all()


def test_curve_that_separates_gets_firths_fit():
    random = np.random.default_rng(1)
    u, x = random.uniform(size=60), random.normal(size=60)
    data = {"y": np.abs(u - 0.5) < 0.25, "u": u, "x": x}
    with pytest.warns(wilks.WilksWarning, match=r"separated by 's\(u\)'"):
        fit = wilks.fit("y ~ x + s(u)", data, family="binomial")
    row = fit.table("x").loc["x"]
    assert -20 < row.lower < 0 < row.upper < 20


def test_rare_column_in_large_data_has_its_exact_standard_error():

    random = np.random.default_rng(0)
    u, q = random.uniform(size=60_000), np.arange(60_000) < 60
    data = {"y": random.binomial(1, expit(np.sin(5 * u) + 3.5 * q)), "u": u, "q": q * 1.0}
    fit = wilks.fit("y ~ q + s(u, k=10)", data, family="binomial")
    variance = fit.cov_params("nonrobust").loc["q", "q"]
    assert np.sqrt(variance) == pytest.approx(solve_exactly(*fit.solution, "q")[1], rel=0.01)
