"""Profiles of models whose constrained fits have several maxima, or none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, stdtrit

import wilks

FORMULA = "y ~ x + nl(a*z/(z + b))"
START = {"a": 1, "b": 1}


def make_weak_signal_data(seed, family="gaussian", rows=300):
    """A weakly identified saturation curve, with poles at every b = −z."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=rows), random.gamma(2, size=rows)
    mean = 0.6 * x + z / (1 + z) - 0.5
    y = random.normal(mean, 0.8) if family == "gaussian" else random.binomial(1, expit(1.5 * mean))
    return pd.DataFrame({"x": x, "z": z, "y": y})


@pytest.mark.parametrize(("family", "seed"), [("gaussian", 2), ("gaussian", 3), ("binomial", 2)])
def test_weakly_identified_fit_is_invariant_to_order_and_its_p_values_agree(family, seed):
    data = make_weak_signal_data(seed, family)
    table, other = (
        wilks.fit(FORMULA, rows, family=family, start=START).table()
        for rows in (data, data.sort_values("y"))
    )
    assert_allclose(table[["lower", "upper"]], other[["lower", "upper"]], rtol=1e-3, atol=1e-4)
    assert_allclose(table.p_value, other.p_value, rtol=1e-2)
    assert (((table.lower >= 0) | (table.upper <= 0)) == (table.p_value < 0.05)).all()
    arms = np.abs(table.loc["x", ["lower", "upper"]] - table.estimate["x"])
    assert_allclose(arms / table.std_error["x"], 2, rtol=0.1)


def test_profile_stays_on_its_side_of_the_poles_and_ends_in_the_model_without_the_curve():
    data = make_weak_signal_data(2)
    fit = wilks.fit(FORMULA, data, start=START)
    linear, degrees_of_freedom = np.c_[np.ones(len(data)), data.x], len(data) - 4

    def compute_rss(a, log_b):
        return np.linalg.lstsq(linear, data.y - a * data.z / (data.z + np.exp(log_b)))[1][0]

    def compute_signed_root(a):
        minimum_rss = minimize_scalar(lambda log_b: compute_rss(a, log_b), bounds=(-5, 5)).fun
        return np.sqrt(degrees_of_freedom * (minimum_rss / (fit.resid @ fit.resid) - 1))

    row = fit.table("a", method="profile", cov_type="nonrobust").iloc[0]
    lower = brentq(
        lambda a: compute_signed_root(a) - stdtrit(degrees_of_freedom, 0.975),
        0,
        0.99 * fit.params["a"],
    )
    assert_allclose(row.lower, lower, rtol=1e-3)
    assert_allclose(
        -stdtrit(degrees_of_freedom, row.p_value / 2), compute_signed_root(0), rtol=1e-4
    )


def test_entry_of_an_index_follows_the_higher_local_maximum():
    """In small units for u, the directions with one value of index[x] fold back on themselves."""
    random = np.random.default_rng(2)
    data = pd.DataFrame(random.normal(size=(300, 3)), columns=list("xzu"))
    data["y"] = random.normal(0.4 * data.x + 0.15 * data.z + 0.05 * data.u, 0.8)
    fit = wilks.fit("y ~ index(x, z, u, k=6)", data.assign(x=10 * data.x, u=data.u / 3))
    row = fit.table("index[x]").iloc[0]
    assert row.upper - row.estimate > row.std_error
    assert row.lower > 0
    assert not fit.notices
