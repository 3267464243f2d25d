"""Monotone, convex and concave curves."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import isotonic_regression

import wilks


def simulate_threshold(seed=0, row_count=200):
    """A curve that is flat, and then rises."""
    random = np.random.default_rng(seed)
    u, x = random.random(row_count), random.normal(size=row_count)
    eta = 8 * np.maximum(u - 0.6, 0) ** 1.5 + 0.3 * x
    columns = {"gaussian": eta + 0.3 * random.normal(size=row_count)}
    columns |= {"poisson": random.poisson(np.exp(eta)), "gamma": random.gamma(5, np.exp(eta))}
    columns["binomial"] = random.binomial(1, 1 / (1 + np.exp(1 - 2 * eta)))
    columns["negative_binomial"] = random.poisson(random.gamma(3, np.exp(eta)))
    columns["huber"] = columns["gaussian"]
    return pd.DataFrame({"u": u, "x": x, "g": np.arange(row_count) % 2, **columns})


DATA = simulate_threshold()


@pytest.mark.parametrize(
    "family", ["gaussian", "poisson", "binomial", "gamma", "negative_binomial", "huber"]
)
def test_constrained_curve_is_monotone_and_inside_its_band(family):
    free = wilks.fit(f"{family} ~ x + s(u, sp=1)", DATA, family=family)
    fit = wilks.fit(f"{family} ~ x + s(u, sp=1, monotone='increasing')", DATA, family=family)
    curve = fit.curve()
    assert np.diff(free.curve()["estimate"]).min() < -1e-3
    assert np.diff(curve["estimate"]).min() > -1e-10
    assert curve["estimate"].between(curve["lower"], curve["upper"]).all()
    np.testing.assert_allclose(curve["std_error"], free.curve()["std_error"], rtol=1e-2)
    np.testing.assert_allclose(fit.bse, free.bse, rtol=2e-2)


@pytest.mark.parametrize("basis", ["", ", bs='cr'", ", bs='tp'"])
def test_mirrored_constraints_give_mirrored_curves(basis):
    formula = "{} ~ x + s(u, monotone='{}', curvature='{}'" + basis + ")"
    grid = {"u": np.linspace(0.01, 0.99, 300), "x": np.zeros(300)}
    up = wilks.fit(formula.format("gaussian", "increasing", "convex"), DATA).predict(grid)
    down = wilks.fit(formula.format("I(-gaussian)", "decreasing", "concave"), DATA).predict(grid)
    assert min(np.diff(up).min(), np.diff(up, 2).min()) > -1e-10
    np.testing.assert_allclose(down, -up, atol=1e-6)


def test_constraint_that_does_not_bind_changes_nothing():
    data = DATA.assign(y=DATA.gaussian + 5 * DATA.u)
    fit = wilks.fit("y ~ x + s(u, monotone='increasing')", data)
    pd.testing.assert_frame_equal(fit.table(), wilks.fit("y ~ x + s(u)", data).table())


def test_saturated_curve_equals_isotonic_regression():
    means = np.array([0.0, 1.0, 0.6, 2.0, 3.0, 2.8, 4.0])
    data = pd.DataFrame({"u": np.repeat(np.arange(7), 2), "y": np.repeat(means, 2) + [-1, 1] * 7})
    fit = wilks.fit("y ~ s(u, k=7, bs='cr', fx=True, monotone='increasing')", data)
    isotonic = isotonic_regression(means).x
    # A spline is the more constrained, so it fits no better than the isotonic steps.
    errors = [np.sum((each - means) ** 2) for each in (isotonic, fit.predict(data)[::2])]
    assert errors[0] <= errors[1] < 10 * errors[0]


def test_wrong_direction_gives_a_flat_curve_and_a_notice():
    with pytest.warns(wilks.WilksWarning, match="data contradict the shape"):
        fit = wilks.fit("I(gaussian + 5 * u) ~ s(u, monotone='decreasing')", DATA)
    np.testing.assert_allclose(fit.predict(DATA), (DATA.gaussian + 5 * DATA.u).mean(), 1e-7)


def test_each_level_is_constrained_and_saved(tmp_path):
    fit = wilks.fit("gaussian ~ C(g) + s(u, by=C(g), monotone='increasing')", DATA)
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    for level in (0, 1):
        grid = pd.DataFrame({"u": np.linspace(0.05, 0.95, 300), "g": level})
        assert np.diff(loaded.predict(grid)).min() > -1e-10
        np.testing.assert_allclose(loaded.predict(grid), fit.predict(grid), atol=1e-10)


@pytest.mark.parametrize(
    ("term", "family", "message"),
    [
        ("s(u, monotone='up')", "gaussian", "monotone must be"),
        ("s(u, monotone='increasing', period=1)", "gaussian", "no period"),
        ("s(u, monotone='increasing')", "quantile", "not available in quantile"),
    ],
)
def test_invalid_constraints_are_refused(term, family, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(f"gaussian ~ {term}", DATA, family=family)
