import numpy as np
import pytest
from numpy.testing import assert_allclose

from wilks.smoothing.bandwidth import choose_bandwidths
from wilks.smoothing.local_linear import LocalLinearSmoother


@pytest.mark.parametrize(
    ("kind", "n", "frequency"),
    [
        ("uniform", 400, 6),
        ("uniform", 20_000, 6),
        ("uniform", 20_000, 300),
        ("skewed", 5000, 4),
        ("outlier", 5000, 40),
        ("levels", 5000, 20),
    ],
)
def test_error_is_near_that_of_the_best_bandwidth(kind, n, frequency):
    rng = np.random.default_rng(0)
    u = {
        "uniform": rng.random(n),
        "skewed": rng.lognormal(size=n),
        "outlier": np.r_[rng.random(n - 1), 1e5],
        "levels": rng.random(n).round(1),
    }[kind]
    u.sort()
    truth = np.sin(frequency * u)
    y = truth + 0.5 * rng.normal(size=(8, n))

    def compute_mse(h, column):
        return np.mean((LocalLinearSmoother(u, h).apply(column) - truth) ** 2)

    chosen = np.mean([compute_mse(*pair) for pair in zip(choose_bandwidths(u, y), y, strict=True)])
    assert chosen < 1.3 * min(compute_mse(h, y) for h in np.geomspace(1e-3, 1, 25))


def test_weights_equal_repeated_rows_and_copies_do_not_force_interpolation():
    rng = np.random.default_rng(1)
    u, counts = np.sort(rng.random(900)), rng.integers(0, 5, 900)
    y = np.sin(6 * u) + 0.5 * rng.normal(size=900)
    weighted = choose_bandwidths(u, y, weights=counts)
    assert_allclose(weighted, choose_bandwidths(u.repeat(counts), y.repeat(counts)))
    assert_allclose(weighted, choose_bandwidths(u, y, weights=100 * counts))
    assert weighted > 0.03


def test_units_do_not_affect_the_result():
    rng = np.random.default_rng(2)
    u = np.sort(rng.random(3000))
    y = np.sin(9 * u) + rng.normal(size=3000)
    baseline = choose_bandwidths(u, y)
    assert_allclose(choose_bandwidths(u * 1e12, y * 1e-12), baseline * 1e12)
    assert_allclose(choose_bandwidths(u + 1e9, y + 1e6), baseline, rtol=1e-3)


@pytest.mark.parametrize("n", [2, 3, 50])
def test_exact_lines_get_the_widest_window(n):
    u = np.linspace(0, 1, n)
    assert_allclose(choose_bandwidths(u, np.array([0 * u, 1 + 0 * u, 3 * u])), 2)
