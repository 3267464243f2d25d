"""nl() beside a curve in its own variable, and starts by level."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wilks

RANDOM = np.random.default_rng(0)
X, Z = RANDOM.uniform(0.1, 5, 300), RANDOM.normal(size=300)
NOISE = 0.1 * RANDOM.normal(size=300)


@pytest.mark.parametrize("curve", ["s(x)", "kernel(x)"])
def test_slowly_varying_expression_is_aliased_with_the_smooth(curve):
    data = {"x": X, "y": 3 * X / (1 + X) + NOISE}
    with pytest.raises(wilks.WilksError, match=r"nl\(V.* of \w+\(x\), which holds"):
        wilks.fit(f"y ~ nl(V*x/(K + x)) + {curve}", data, start={"V": 1, "K": 1})


def test_high_frequency_cycle_is_not_aliased():
    data = {"x": X, "y": np.cos(20 * X) + np.sqrt(X) + NOISE}
    fit = wilks.fit("y ~ nl(a*cos(w*x)) + s(x, k=8)", data, start={"a": 1, "w": 20.1})
    assert_allclose(fit.params[["a", "w"]], [1, 20], atol=0.05)


def test_variable_with_zero_start_is_not_aliased():
    data = {"x": X, "z": Z, "y": X * np.exp(Z / 2) + NOISE}
    fit = wilks.fit("y ~ nl(a*x*exp(b*z)) + s(x)", data, start={"a": 0, "b": 0})
    assert_allclose(fit.params[["a", "b"]], [1, 0.5], atol=0.05)


@pytest.mark.parametrize("starts", [[1, 2], np.ones(2)])
def test_starts_by_level_in_a_list(starts):
    data = {"x": X, "g": np.where(Z > 0, "b", "a"), "y": (2 + (Z > 0)) * X / (1 + X) + NOISE}
    fit = wilks.fit("y ~ nl(V[g]*x/(K + x))", data, start={"V": starts, "K": 1})
    assert_allclose(fit.params, [2, 3, 1], atol=0.15)


def test_smooth_that_becomes_collinear_with_the_expression_is_named():
    random = np.random.default_rng(0)
    x, _ = random.random((2, 150))
    table = {"x": x, "g": random.integers(3, size=150), "y": 2 * x + 0.3 * random.normal(size=150)}
    with pytest.raises(wilks.WilksError, match=r"nl\(a \* x\^b\).*s\(x\)"):
        wilks.fit("y ~ nl(a*x^b) + s(x)", table, start={"a": 1, "b": 0.2})
