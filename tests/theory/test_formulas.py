import numpy as np
import pytest
from scipy import stats

from wilks import WilksError, theory


def draw_psd_matrix(rng, size, rank):
    root = rng.normal(size=(size, rank))
    return root @ root.T


@pytest.mark.parametrize("size", [1, 5, 500, 10_000])
@pytest.mark.parametrize("exponent", [0.5, 5, 30])
def test_quantile_bounds_the_chi_square_tail_closely(size, exponent):
    z = theory.norm_quantile(np.full(size, 3.0), exponent)
    exact = np.sqrt(3 * stats.chi2.isf(np.exp(-exponent), size))
    assert exact <= z <= np.sqrt(3 * size) + np.sqrt(6 * exponent)


def test_quantile_beyond_the_moments_follows_the_paper_and_scales():
    size, moment_range = 4, 10
    ratio = np.sqrt(size) / moment_range
    critical_quantile = moment_range * np.sqrt(0.5 + ratio + ratio**2)
    expected = critical_quantile + 2 * (40 - 25) / (critical_quantile / (1 + ratio))
    for scale in (1, 1e-4, 1e4):
        actual = theory.norm_quantile(scale * np.eye(size), 40, moment_range=moment_range)
        assert actual == pytest.approx(np.sqrt(scale) * expected)
    assert theory.norm_tail(2, moment_range=6) == pytest.approx(2 / np.e**2 + 8.4 / np.e**9)
    assert theory.norm_tail(10, moment_range=6) == pytest.approx(2 / np.e**10)


def test_effective_dimension_is_the_trace_in_any_units():
    rng = np.random.default_rng(0)
    d, v, g = draw_psd_matrix(rng, 6, 4), draw_psd_matrix(rng, 6, 9), draw_psd_matrix(rng, 6, 3)
    expected = np.trace(np.linalg.solve(d + g, v))
    for scale in (np.ones(6), 10.0 ** np.arange(-9, 9, 3)):
        units = np.outer(scale, scale)
        actual = theory.effective_dimension(d * units, variance=v * units, penalty=g * units)
        assert actual == pytest.approx(expected)


def test_special_cases_agree_with_the_general_one():
    n, indices = np.full(30, 200.0), np.arange(1, 31)
    assert theory.block_dimension(200, free=4, penalized=26, penalty=700) == pytest.approx(
        theory.effective_dimension(n, penalty=700 * (indices > 4))
    )
    assert theory.sobolev_dimension(200, smoothness=1.5, scale=2, size=30) == pytest.approx(
        theory.effective_dimension(n, penalty=4 * indices**3)
    )
    spectra = {"variance": indices**2, "penalty": indices**4}
    assert theory.inverse_problem_dimension(200, **spectra) == pytest.approx(
        theory.effective_dimension(n, **spectra)
    )


@pytest.mark.parametrize("n", [1, 1e4, 1e14])
def test_infinite_sobolev_sum_has_its_closed_form(n):
    a = np.pi * np.sqrt(n)
    assert theory.sobolev_dimension(n, smoothness=1) == pytest.approx((a / np.tanh(a) - 1) / 2)


def test_risk_is_that_of_ridge_regression():
    rng = np.random.default_rng(1)
    x, g, w = rng.normal(size=(30, 4)), 5 * draw_psd_matrix(rng, 4, 2), draw_psd_matrix(rng, 4, 4)
    truth, noise = rng.normal(size=4), rng.uniform(0.5, 2, 30)
    smoother = np.linalg.solve(x.T @ x + g, x.T)
    bias = smoother @ x @ truth - truth
    risk = theory.penalty_risk(x.T @ x, penalty=g, truth=truth, variance=x.T * noise @ x, loss=w)
    assert risk.squared_bias == pytest.approx(bias @ w @ bias)
    assert risk.variance == pytest.approx(np.trace(w @ (smoother * noise) @ smoother.T))
    default_risk = theory.penalty_risk(x.T @ x, penalty=g, truth=truth, spread=1)
    assert default_risk.squared_bias < default_risk.roughness
    assert default_risk.bound == pytest.approx((np.sqrt(default_risk.total) + 1) ** 2)


def test_radius_is_the_smaller_root():
    z = theory.norm_quantile([1, 1], 3)
    actual = theory.penalized_radius([1, 1], 3, drift=lambda r: r / 40)
    assert actual == pytest.approx(min(np.roots([-1 / 40, 1, -2 * z])))


def test_spreads_use_the_drift_at_their_own_radius():
    shared = {"curvature_noise": 0, "drift": lambda r: r / 1000}
    assert theory.parametric_spread(5, 1, dimension=3, **shared) == pytest.approx(0.025)
    assert theory.penalized_spread(5, 1, entropy=3, **shared) == pytest.approx(0.025)
    assert theory.risk_spread(5, entropy=3, **shared) == pytest.approx(0.1)
    actual = theory.semiparametric_spread(
        5, 1, dimension=3, target_dimension=1, identifiability=0.5**0.5, **shared
    )
    assert actual == pytest.approx(4 * 16 * 0.02 * 5)


def test_critical_coverage():
    actual = [theory.critical_coverage(10_000, size) for size in (10, 100, 200)]
    assert actual == pytest.approx([0.949, 0.830, 0.488], abs=6e-4)


def test_widened_set_brackets_the_quantile_of_unequal_eigenvalues():
    sandwich, information = np.array([4, 1, 0.2]), draw_psd_matrix(np.random.default_rng(2), 3, 6)
    draws = np.random.default_rng(3).chisquare(1, (100_000, 3)) @ sandwich
    actual = theory.widened_set(np.zeros(3), information, spread=0, exponent=9, sandwich=sandwich)
    assert actual.inner_radius < np.sqrt(np.quantile(draws, 0.95)) < actual.radius
    boundary_point = np.linalg.inv(information)[0]
    boundary_point *= actual.half_widths[0] / boundary_point[0]
    assert actual.contains(0.999 * boundary_point) and not actual.contains(1.001 * boundary_point)


@pytest.mark.parametrize("power", [0, 0.5, 1, 1.5])
def test_rate_of_a_power(power):
    actual = theory.convergence_rate(lambda d: 3 * d**power, 1e4)
    assert actual.rate == pytest.approx(0.03 ** (1 / (2 - power)))
    assert actual.growth == pytest.approx(power)
    shells = sum(2 * 2 ** (j * (power - 2)) for j in range(9, 400))
    assert actual.tail(8, curvature=2) == pytest.approx(shells)


def test_rate_of_a_modulus_defined_only_locally():
    def modulus(d):
        return d * np.sqrt(-np.log(d))

    rate = theory.convergence_rate(modulus, 1e4, diameter=0.5).rate
    assert modulus(rate) == pytest.approx(100 * rate**2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.norm_quantile([1], -1), "exponent"),
        (lambda: theory.norm_quantile([1], np.nan), "exponent"),
        (lambda: theory.norm_quantile([], 1), "one or more"),
        (lambda: theory.norm_quantile("B", 1), "numbers"),
        (lambda: theory.norm_quantile([1, -1], 1), "squares"),
        (lambda: theory.norm_quantile([[1, 2], [2, 1]], 1), "negative eigenvalue"),
        (lambda: theory.norm_quantile([[1, 0.5], [0, 1]], 1), "symmetric"),
        (lambda: theory.norm_quantile(np.ones(9), 1, moment_range=9), "up to 10"),
        (lambda: theory.chaining_quantile(1, 0.2), "1/2"),
        (lambda: theory.effective_dimension([1, 0]), "singular"),
        (lambda: theory.effective_dimension([1, 1], penalty=[1]), "2 entries"),
        (lambda: theory.sobolev_dimension(10, smoothness=0.5), "diverges"),
        (lambda: theory.penalty_risk([1], penalty=[1], truth=[1], loss=[4], spread=1), "W²"),
        (lambda: theory.penalized_radius([1], 4, drift=lambda r: r / 10), "does not apply"),
        (lambda: theory.penalized_radius([1], 4, drift=0.1), "function"),
        (lambda: theory.concentration_radius(50, 4, growth=1, moment_range=1), "Theorem 2.3"),
        (lambda: theory.projection_factor(1), "below 1"),
        (lambda: theory.widened_set([0], [1], spread=0, exponent=0.1), "no coverage"),
        (lambda: theory.convergence_rate(lambda d: d * d, 100), "no rate"),
        (lambda: theory.convergence_rate(lambda d: d + d**3, 100), "no rate"),
        (lambda: theory.efficiency(None), "wilks.fit"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(WilksError, match=message):
        call()
