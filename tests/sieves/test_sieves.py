import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks

NONPERIODIC_BASES = ["ps", "cr", "fourier", "wavelet"]


def make_confounded_data(rows=400, waves=1, seed=0):
    random = np.random.default_rng(seed)
    u = random.uniform(size=rows)
    wave = np.sin(2 * np.pi * waves * u)
    x = wave + 0.5 * random.normal(size=rows)
    mean = x + np.exp(2 * u) + wave
    return pd.DataFrame({"u": u, "x": x, "mean": mean, "y": random.normal(mean, 0.2)})


def get_basis_size(fit):
    return fit.solution[0].design.predictor.terms[-1].basis.size


@pytest.mark.parametrize("fx", [False, True])
@pytest.mark.parametrize("name", NONPERIODIC_BASES)
def test_curve_that_is_not_periodic_is_fitted_up_to_the_boundary(name, fx):
    data = make_confounded_data()
    fit = wilks.fit(f"y ~ x + s(u, bs='{name}', fx={fx})", data)
    assert (fit.fittedvalues - data["mean"]).abs().max() < 0.25
    assert get_basis_size(fit) <= 24


@pytest.mark.parametrize("fx", [False, True])
@pytest.mark.parametrize("name", NONPERIODIC_BASES)
def test_sieve_grows_until_it_spans_the_confounder(name, fx):
    fit = wilks.fit(f"y ~ x + s(u, bs='{name}', fx={fx})", make_confounded_data(1000, waves=15))
    assert get_basis_size(fit) >= 40
    assert fit.params["x"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", NONPERIODIC_BASES)
def test_variables_units_do_not_affect_the_result(name):
    data, formula = make_confounded_data(), f"y ~ x + s(u, bs='{name}', k=12)"
    transformed = wilks.fit(formula, data.assign(u=1e9 + 1e3 * data.u))
    assert_allclose(transformed.table(), wilks.fit(formula, data).table(), rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("name", NONPERIODIC_BASES)
def test_prediction_extends_a_line(name):
    fit = wilks.fit(f"y ~ x + s(u, bs='{name}')", make_confounded_data())
    with pytest.warns(wilks.WilksWarning, match="extended linearly"):
        extrapolated = fit.predict({"u": [2, 3, 4], "x": [0, 0, 0]})
    assert np.diff(extrapolated, 2) == pytest.approx(0, abs=1e-8)
    assert np.diff(extrapolated)[0] > 5


def test_unpenalized_sieve_stops_growing_at_a_gap():
    data = make_confounded_data(1500, waves=15).query("u < 0.3 or u > 0.9")
    assert get_basis_size(wilks.fit("y ~ x + s(u, bs='ps', fx=True)", data)) < 24


def test_path_equals_fits_at_each_size():
    data = make_confounded_data(waves=5)
    fit = wilks.fit("y ~ x + s(u)", data)
    direct = pd.concat(wilks.fit(f"y ~ x + s(u, k={k})", data).table("x") for k in (5, 30))
    assert_allclose(fit.sieve_path("s(u)", "x", sizes=[30, 5])[direct.columns], direct, rtol=1e-6)
    with pytest.raises(wilks.WilksError, match=r"s\(u\)"):
        fit.sieve_path("s(v)")
    with pytest.raises(wilks.WilksError, match="whole numbers"):
        fit.sieve_path("s(u)", sizes=[2.5])
