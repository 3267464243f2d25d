import json
from pathlib import Path

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose

import wilks
from wilks.terms.bases.registry import BASES
from wilks.terms.bases.wavelet import CELL_COUNT, REFINEMENT_LEVELS, tabulate_scaling_function

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
U = np.random.default_rng(0).uniform(2, 5, 200)


@pytest.mark.parametrize("term", REFERENCE["fits"])
def test_cardinal_splines_equal_mgcvs(term):
    expected = REFERENCE["fits"][term]
    fit = wilks.fit(f"y ~ x + {term}", REFERENCE["data"])
    assert_allclose(fit.params, expected["params"], rtol=1e-5)
    assert_allclose(np.diag(fit.cov_params("nonrobust")) ** 0.5, expected["errors"], rtol=1e-4)
    assert fit.edf == pytest.approx(expected["edf"], abs=1e-3)
    with pytest.warns(wilks.WilksWarning, match="repeats" if "cc" in term else "linearly"):
        assert_allclose(fit.predict(REFERENCE["new"]), expected["predictions"], atol=1e-4)


@pytest.mark.parametrize("name", BASES)
@pytest.mark.parametrize("size", [4, 7, 20])
def test_slope_is_the_derivative_within_and_beyond_the_range(name, size):
    basis, at = BASES[name](U, size), np.linspace(1, 6, 57)
    curves = basis.spectrum()[0]
    weights = curves @ np.random.default_rng(1).normal(size=(curves.shape[1], 1))
    difference = (
        basis.evaluate_curves(at + 1e-6, weights) - basis.evaluate_curves(at - 1e-6, weights)
    ) / 2e-6
    assert_allclose(basis.evaluate_derivative(at, weights[:, 0]), difference[:, 0], atol=1e-5)


@pytest.mark.parametrize("name", BASES)
def test_constant_is_one(name):
    basis = BASES[name](U, 9)
    weights = np.broadcast_to(basis.get_constant_weights(), basis.width)[:, None]
    assert_allclose(basis.evaluate_curves(np.linspace(1, 6, 57), weights), 1, atol=1e-10)


@pytest.mark.parametrize("name", ["fourier", "wavelet"])
def test_penalty_is_the_integrated_squared_second_derivative(name):
    basis, at = BASES[name](np.array([0.0, 1.0]), 9), np.linspace(0, 1, 8001)
    curves, roughness = basis.spectrum()
    second = np.diff(basis.evaluate_curves(at, curves), 2, axis=0) * 8000**2
    scale = np.sqrt(np.maximum(roughness, 1))
    integrals = second.T @ second / 8000
    assert_allclose((integrals - np.diag(roughness)) / np.outer(scale, scale), 0, atol=0.02)


def test_scaling_function_is_the_limit_of_the_cascade():
    cascade = pywt.Wavelet("db6").wavefun(level=REFINEMENT_LEVELS + 6)[0][::64]
    assert_allclose(tabulate_scaling_function(0), cascade, atol=1e-3)
    assert_allclose(
        np.gradient(tabulate_scaling_function(0)) * CELL_COUNT,
        tabulate_scaling_function(1),
        atol=5e-3,
    )


def test_wavelets_span_every_cubic():
    fit = wilks.fit("y ~ s(u, bs='wavelet', k=7, fx=True)", {"u": U, "y": U**3 - 4 * U})
    assert_allclose(fit.resid, 0, atol=1e-8)
