"""Thin-plate splines and ti(). test_terms_against_mgcv.py has their reference values."""

import numpy as np
import pandas as pd
import pytest

import wilks


def simulate_map(row_count, seed=0, frequency=4):
    random = np.random.default_rng(seed)
    a, b, c = random.random((3, row_count))
    surface = np.sin(frequency * a) * np.cos(frequency * b)
    x = surface + random.normal(size=row_count)
    y = x + 2 * surface + 0.3 * random.normal(size=row_count)
    return pd.DataFrame({"a": a, "b": b, "c": c, "x": x, "y": y})


DATA = simulate_map(200)


@pytest.mark.parametrize(
    "terms", ["s(a, b)", "s(a, b, c, k=20)", "s(a, bs='tp')", "s(a) + s(b) + ti(a, b)"]
)
def test_saved_fit_predicts_exactly(terms, tmp_path):
    fit = wilks.fit(f"y ~ x + {terms}", DATA)
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    np.testing.assert_allclose(loaded.predict(DATA), fit.predict(DATA), atol=1e-9)
    pd.testing.assert_frame_equal(loaded.table(), fit.table())


def test_map_is_invariant_to_a_common_unit_the_origin_and_row_order():
    expected = wilks.fit("y ~ x + s(a, b)", DATA).conf_int()
    changed = DATA.assign(a=1e12 * DATA.a + 1e15, b=1e12 * DATA.b)[::-1]
    np.testing.assert_allclose(wilks.fit("y ~ x + s(a, b)", changed).conf_int(), expected, 1e-5)


def test_map_is_invariant_to_rotation():
    fit = wilks.fit("y ~ x + s(a, b, k=30)", DATA)
    rotated = DATA.assign(a=0.6 * DATA.a + 0.8 * DATA.b, b=0.8 * DATA.a - 0.6 * DATA.b)
    actual = wilks.fit("y ~ x + s(a, b, k=30)", rotated).predict(rotated)
    np.testing.assert_allclose(actual, fit.predict(DATA), atol=2e-3)


def test_frequency_weights_equal_repeated_rows():
    counts = np.arange(len(DATA)) % 3 + 1
    weighted = wilks.fit("y ~ x + s(a, b, k=20)", DATA, freq_weights=counts)
    repeated = wilks.fit("y ~ x + s(a, b, k=20)", DATA.loc[DATA.index.repeat(counts)])
    np.testing.assert_allclose(weighted.conf_int(), repeated.conf_int(), 1e-5)


def test_default_basis_grows_until_the_slope_is_unbiased():
    fit = wilks.fit("y ~ x + s(a, b)", simulate_map(600, frequency=12))
    assert fit.summary().curves["s(a, b)"]["k"] >= 120
    assert abs(fit.params["x"] - 1) < 3 * fit.bse["x"]


def test_variables_in_different_units_get_a_notice():
    with pytest.warns(wilks.WilksWarning, match=r"use te\(\)"):
        wilks.fit("y ~ x + s(a, b)", DATA.assign(b=1000 * DATA.b))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(a, b, c, x)", "one to three variables"),
        ("s(a, b, k=3)", "k must be a number from 4 to 400"),
        ("s(a, b, bs='cr')", "bs must be"),
        ("a + s(a, b)", "contains 'a' already"),
        ("s(a, I(2 * a))", "a combination of its other columns"),
    ],
)
def test_invalid_terms_are_refused(terms, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(f"y ~ {terms}", DATA)
