import numpy as np
import pandas as pd
import pytest
from scipy.linalg import sqrtm
from scipy.special import expit

import wilks
from wilks import theory


def simulate_data(levels, n=1500):
    rng = np.random.default_rng(levels)
    data = pd.DataFrame({"g": np.arange(n) % levels, "c": rng.integers(0, 40, n)})
    data["x"] = rng.normal(size=n) + np.sin(data.g)
    data["z"] = data.x + rng.normal(size=n) + 1
    data["u"] = rng.uniform(size=n)
    data["y"] = data.x + rng.normal(size=n) * (1 + data.u)
    data["count"] = rng.poisson(np.exp(2.5 + 0.2 * data.x))
    data["event"] = rng.binomial(1, expit(0.3 * data.x))
    design = np.c_[data.x, data.z, np.ones(n), pd.get_dummies(data.g).to_numpy()[:, 1:]]
    return data, design.astype(float)


@pytest.mark.parametrize("levels", [3, 12, 60])
@pytest.mark.parametrize("cluster", [None, "c"])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_efficiency_equals_the_block_formulas(levels, cluster, response, family):
    data, x = simulate_data(levels)
    fit = wilks.fit(f"{response} ~ x + z + C(g)", data, family=family, cluster=cluster)
    mean, residual = fit.fittedvalues.sort_index().to_numpy(), fit.resid.sort_index().to_numpy()
    dispersion = residual @ residual / (len(x) - x.shape[1]) if family == "gaussian" else 1
    full = x.T * (mean if family == "poisson" else 1) @ x / dispersion
    d, a, h = full[:2, :2], full[:2, 2:], full[2:, 2:]
    information = d - a @ np.linalg.solve(h, a.T)
    scores = (x[:, :2] - x[:, 2:] @ np.linalg.solve(h, a.T)) * residual[:, None] / dispersion
    if cluster:
        scores = pd.DataFrame(scores).groupby(data.c).sum().to_numpy()
    standardized = scores @ np.linalg.inv(sqrtm(information))
    rho = np.linalg.norm(np.linalg.solve(sqrtm(h), a.T) @ np.linalg.inv(sqrtm(d)), 2)

    actual = theory.efficiency(fit, ["x", "z"])
    np.testing.assert_allclose(actual.information, information, rtol=1e-6)
    np.testing.assert_allclose(actual.scores, scores, atol=1e-4)
    np.testing.assert_allclose(actual.variance, scores.T @ scores, rtol=1e-5)
    np.testing.assert_allclose(actual.misspecification, standardized.T @ standardized, atol=1e-5)
    assert actual.identifiability == pytest.approx(rho, rel=1e-6)


def test_identifiability_of_an_absorbed_level_and_of_everything():
    data, x = simulate_data(60)
    full = x.T @ x
    actual = theory.efficiency(wilks.fit("y ~ x + z + C(g)", data), "C(g)[T.1]").identifiability
    assert actual**2 == pytest.approx(1 - 1 / (full[3, 3] * np.linalg.inv(full)[3, 3]))
    assert theory.efficiency(wilks.fit("y ~ x + z", data)).identifiability < 1e-10


def test_identifiability_of_nearly_collinear_columns():
    data, _ = simulate_data(3)
    data["z"] = data.x + 1e-5 * data.z
    x = np.c_[data.u, data.x, data.z, np.ones(len(data))]
    rss = np.linalg.lstsq(x[:, 1:], x[:, 0])[1][0]
    actual = theory.efficiency(wilks.fit("y ~ u + x + z", data), "u").identifiability
    assert actual**2 == pytest.approx(1 - rss / (data.u @ data.u))


@pytest.mark.parametrize("scale", [1e12, 1e-12])
def test_units_change_no_conclusion(scale):
    data, _ = simulate_data(3)
    tables = data, data.assign(x=data.x * scale, y=data.y / scale)
    fits = [wilks.fit("y ~ x + z + s(u, k=8)", table) for table in tables]
    unscaled, scaled = (theory.efficiency(fit, ["x", "z"]) for fit in fits)
    assert scaled.identifiability == pytest.approx(unscaled.identifiability, rel=1e-5)
    assert np.linalg.eigvalsh(scaled.misspecification) == pytest.approx(
        np.linalg.eigvalsh(unscaled.misspecification), rel=1e-5
    )
    unscaled, scaled = (theory.glm_bounds(fit) for fit in fits)
    assert scaled.radius == pytest.approx(unscaled.radius, rel=1e-4)
    assert scaled.holds and scaled.errors.fisher == 0


def test_frequency_weights_are_repeated_rows():
    data, _ = simulate_data(3, n=200)
    data["w"] = 1 + data.g
    formula = "count ~ x + s(u, k=6, sp=3)"
    weighted = wilks.fit(formula, data, family="poisson", freq_weights="w")
    repeated = wilks.fit(formula, data.loc[data.index.repeat(data.w)], family="poisson")
    np.testing.assert_allclose(
        theory.efficiency(weighted).variance, theory.efficiency(repeated).variance, rtol=1e-4
    )
    first, second = theory.glm_constants(weighted), theory.glm_constants(repeated)
    assert first.sandwich == pytest.approx(second.sandwich, rel=1e-4)
    assert first.excess_noise == pytest.approx(second.excess_noise, abs=1e-3)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_dependent_targets_and_exact_fits_are_refused():
    data, _ = simulate_data(3)
    with pytest.raises(wilks.WilksError, match="determined by the others"):
        theory.efficiency(wilks.fit("y ~ x", data), ["x", "x"])
    exact = wilks.fit("y ~ x", data.assign(y=2 * data.x))
    for function in (theory.efficiency, theory.glm_bounds):
        with pytest.raises(wilks.WilksError, match="no residuals"):
            function(exact)


@pytest.mark.parametrize("levels", [3, 60, 320])
def test_logistic_constants_equal_the_dense_formulas(levels):
    data, x = simulate_data(levels)
    data["n"] = 30
    data["event"] = np.random.default_rng(0).binomial(30, expit(0.5 * data.x))
    fit = wilks.fit("event ~ x + z + C(g)", data, family="binomial", trials="n")
    p = fit.fittedvalues.to_numpy()
    squares = 30 * (1 - 2 * p) / (2 * np.log((1 - p) / p))
    inverse = np.linalg.inv(x.T * (30 * p * (1 - p)) @ x)
    values = np.linalg.eigvals(inverse @ (x.T * squares @ x)).real
    actual = theory.glm_constants(fit)
    assert actual.dimension == x.shape[1]
    assert actual.sandwich == pytest.approx(theory.Spectrum.of(values), rel=1e-5)
    assert actual.design_regularity**2 == pytest.approx(((x @ inverse) * x).sum(axis=1).max())
    assert actual.noise_homogeneity**2 == pytest.approx(squares.max() / squares.min())


def test_drift_bounds_the_change_of_information_and_the_radius_is_minimal():
    rng = np.random.default_rng(4)
    dose = np.linspace(-1, 1, 9)
    data = {"dose": dose, "count": rng.poisson(2000 * np.exp(dose))}
    fit = wilks.fit("count ~ dose", data, family="poisson")
    bounds, x, mean = theory.glm_bounds(fit), np.c_[np.ones(9), dose], fit.fittedvalues.to_numpy()
    whitened = x @ np.linalg.inv(sqrtm(x.T * mean @ x))
    shifts = [whitened @ [np.cos(angle), np.sin(angle)] for angle in np.linspace(0, 2 * np.pi, 200)]
    changes = [whitened.T * (mean * np.expm1(bounds.radius * shift)) @ whitened for shift in shifts]
    drift = bounds.constants.drift(bounds.radius)
    assert drift / 3 < max(np.linalg.norm(change, 2) for change in changes) < drift
    assert bounds.radius * (1 - drift) == pytest.approx(2 * bounds.score_quantile)
    assert bounds.radius < bounds.simple_radius < np.inf
    assert bounds.score_quantile > theory.norm_quantile([1, 1], 4)
    assert f"{bounds.errors.fisher:.3g}" in str(bounds)


def test_a_small_sample_gets_no_bound_and_a_reason():
    bounds = theory.glm_bounds(wilks.fit("event ~ x + z", simulate_data(3)[0], family="binomial"))
    assert not bounds.holds and bounds.radius == bounds.errors.wilks == np.inf
    assert "more rows" in str(bounds)


def test_overdispersion_is_rejected_unless_noise_scale_allows_it():
    noise = np.random.default_rng(5).poisson(500, 400) * 4
    fit = wilks.fit("y ~ x", {"y": noise, "x": np.linspace(0, 1, 400)}, family="poisson")
    assert "noise_scale" in str(theory.glm_bounds(fit))
    allowed = theory.glm_bounds(fit, noise_scale=2)
    assert allowed.holds and allowed.constants.sandwich.largest == pytest.approx(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": wilks.Binomial(link="probit")}, "probit"),
        ({"family": "binomial", "cluster": "c"}, "depend"),
    ],
)
def test_other_models_are_refused(options, message):
    with pytest.raises(wilks.WilksError, match=message):
        theory.glm_bounds(wilks.fit("event ~ x", simulate_data(3)[0], **options))


def test_a_saturated_table_has_woolfs_information():
    table = {"x": [0, 1], "y": [20_000, 30_000], "n": [50_000, 50_000]}
    fit = wilks.fit("y ~ x", table, family="binomial", trials="n")
    information = theory.efficiency(fit, "x").information.iloc[0, 0]
    assert 1 / information == pytest.approx(2 / 20_000 + 2 / 30_000)
    assert theory.glm_bounds(fit).holds


def test_an_expression_has_the_delta_methods_information_in_any_units():
    data, _ = simulate_data(3)
    fits = [wilks.fit("y ~ x + z + u", data.assign(z=data.z * scale)) for scale in (1, 1000)]
    unscaled, scaled = (theory.efficiency(fit, "z/x") for fit in fits)
    x, z = fits[0].params[["x", "z"]]
    gradient = np.array([0, -z / x**2, 1 / x, 0])
    variance = gradient @ fits[0].cov_params("nonrobust") @ gradient
    assert unscaled.information.iloc[0, 0] == pytest.approx(1 / variance)
    assert scaled.identifiability == pytest.approx(unscaled.identifiability)


@pytest.mark.parametrize("role", ["sampling_weights", "var_weights"])
def test_the_sandwich_bounds_the_variance_under_either_kind_of_weight(role):
    data, _ = simulate_data(3)
    weight = np.exp(data.x.to_numpy() / 2)
    fit = wilks.fit("count ~ x", data, family="poisson", **{role: weight})
    x, mean = np.c_[np.ones(len(data)), data.x], fit.fittedvalues.to_numpy()
    if role == "sampling_weights":
        weight /= weight.mean()
    variance = mean * weight ** (2 if role == "sampling_weights" else 1)
    expected = theory.sandwich_eigenvalues(x.T * (weight * mean) @ x, variance=x.T * variance @ x)
    actual = theory.glm_constants(fit).sandwich
    assert actual.largest >= expected[0] and expected.sum() <= actual.trace < 4 * expected.sum()
