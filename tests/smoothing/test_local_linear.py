import numpy as np
import pytest
from numpy.testing import assert_allclose

from wilks.errors import DataError, OptionError
from wilks.smoothing.local_linear import LocalLinearSmoother


def build_dense_smoother(u, points, h):
    """The smoother's matrix, one weighted least-squares line at a time."""
    rows = []
    for point in points:
        anchor = np.clip(point, u[0], u[-1])
        root = np.sqrt(np.maximum(1 - ((u - anchor) / h) ** 2, 0))
        line = np.linalg.pinv(np.column_stack([root, root * (u - anchor)])) * root
        rows.append(line[0] + (point - anchor) * line[1])
    return np.array(rows)


def draw_positions(kind, rng):
    u = rng.random(300)
    return np.sort(
        {
            "uniform": u,
            "offset": u + 1e9,
            "ties": u.round(1),
            "gap": u + 5 * (u > 0.5),
            "clusters": u.round(0) + 1e-6 * rng.random(300),
            "near clusters": 0.1 * (8 * u).round() + 1e-5 * rng.random(300),
            "heap": np.where(u < 0.7, 0.3, rng.random(300)),
        }[kind]
    )


@pytest.mark.parametrize("h", [0.13, 0.4, 1e6])
@pytest.mark.parametrize(
    "kind", ["uniform", "offset", "ties", "gap", "clusters", "near clusters", "heap"]
)
def test_matches_the_dense_formulas(kind, h):
    rng = np.random.default_rng(1)
    u, y = draw_positions(kind, rng), rng.normal(size=(3, 300))
    smoother, matrix = LocalLinearSmoother(u, h), build_dense_smoother(u, u, h)
    assert smoother.widened_count == 0
    assert_allclose(smoother.apply(y), y @ matrix.T, atol=1e-10)
    assert_allclose(smoother.apply_transpose(y), y @ matrix, atol=1e-10)
    assert_allclose(smoother.diagonal, matrix.diagonal(), rtol=1e-10)
    assert_allclose(smoother.row_squares, (matrix**2).sum(axis=1), rtol=1e-9)


@pytest.mark.parametrize("kind", ["uniform", "offset", "ties"])
def test_new_points_inside_and_beyond_the_range(kind):
    rng = np.random.default_rng(2)
    u, y = draw_positions(kind, rng), rng.normal(size=300)
    points = u[0] + rng.uniform(-1, 2, 80)
    smoother, matrix = LocalLinearSmoother(u, 0.17), build_dense_smoother(u, points, 0.17)
    assert_allclose(smoother.evaluate_curve(points, y), matrix @ y, atol=1e-10)
    assert_allclose(smoother.compute_variance(points, y**2), matrix**2 @ y**2, rtol=1e-9)


def test_missing_points_give_nan():
    u = np.arange(5.0)
    smoother = LocalLinearSmoother(u, 2)
    assert_allclose(smoother.evaluate_curve(np.array([np.nan, 1.5]), u), [np.nan, 1.5])
    assert np.isnan(smoother.compute_variance(np.array([np.nan]), u)).all()


@pytest.mark.parametrize("h", [0.002, 0.1])
def test_weights_equal_repeated_rows(h):
    rng = np.random.default_rng(3)
    u, y, counts = np.sort(rng.random(200)), rng.normal(size=200), rng.integers(0, 4, 200)
    counts[[0, -1]] = 0
    copy = np.repeat(np.arange(200), counts)
    weighted, repeated = LocalLinearSmoother(u, h, weights=counts), LocalLinearSmoother(u[copy], h)
    points = np.linspace(-0.2, 1.2, 50)
    for actual, expected in [
        (weighted.apply(y)[copy], repeated.apply(y[copy])),
        (weighted.apply_transpose(y)[copy], repeated.apply_transpose(y[copy])),
        (weighted.diagonal[copy], repeated.diagonal),
        (weighted.row_squares[copy], repeated.row_squares),
        (weighted.evaluate_curve(points, y), repeated.evaluate_curve(points, y[copy])),
        (weighted.compute_variance(points, y**2), repeated.compute_variance(points, y[copy] ** 2)),
    ]:
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_do_not_affect_the_result(scale):
    rng = np.random.default_rng(4)
    u, y = np.sort(rng.normal(size=200)), rng.normal(size=200)
    baseline, scaled = LocalLinearSmoother(u, 0.2), LocalLinearSmoother(u * scale, 0.2 * scale)
    assert_allclose(scaled.apply(y), baseline.apply(y), atol=1e-10)
    assert_allclose(scaled.row_squares, baseline.row_squares, rtol=1e-9)


def test_only_isolated_windows_are_widened():
    u = np.r_[np.linspace(0, 1, 50), 3.0, 3.0, 9.0]
    y = np.random.default_rng(5).normal(size=53)
    smoother = LocalLinearSmoother(u, 0.1)
    assert smoother.widened_count == 3
    assert_allclose(smoother.apply(y)[:50], build_dense_smoother(u, u[:50], 0.1) @ y, atol=1e-11)
    assert_allclose(smoother.apply(y)[50], y[50:52].mean(), atol=1e-11)
    points = np.linspace(-1, 10, 500)
    assert_allclose(smoother.evaluate_curve(points, 2 - u), 2 - points, atol=1e-8)


def test_neighbours_at_the_window_boundary_give_the_means_of_ties():
    u = np.repeat(np.arange(20) * 0.1, 3)
    y = np.random.default_rng(6).normal(size=60)
    means = np.repeat(y.reshape(20, 3).mean(axis=1), 3)
    boundary_rows = [0, 1, 2, -3, -2, -1]
    smoother = LocalLinearSmoother(u, 0.1)
    assert_allclose(smoother.apply(y)[boundary_rows], means[boundary_rows], atol=1e-10)
    assert_allclose(smoother.apply(u), u, atol=1e-10)


def test_near_ties_do_not_destabilize_the_curve_in_a_gap():
    u = np.array([0, 1e-3, 2, 2.001])
    curve = LocalLinearSmoother(u, 1).evaluate_curve(
        np.linspace(0, 2, 101), np.array([1.0, -1, 1, -1])
    )
    assert np.abs(curve).max() < 20


@pytest.mark.parametrize(
    ("u", "weights"),
    [([1, 1], None), ([2, 1], None), ([1, np.nan], None), ([1, 2], [1, 0]), ([1, 2], [1, -1])],
)
def test_bad_rows_are_refused(u, weights):
    with pytest.raises(DataError):
        LocalLinearSmoother(np.array(u), 1, weights=weights)


def test_bad_bandwidths_and_shapes_are_refused():
    with pytest.raises(OptionError, match="bandwidth h"):
        LocalLinearSmoother(np.arange(3.0), 0)
    with pytest.raises(DataError, match="last axis"):
        LocalLinearSmoother(np.arange(3.0), 2).apply(np.ones((3, 2)))
