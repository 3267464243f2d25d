"""Poor starts, extreme scales, and models that cannot be fitted."""

import math
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulated import compute_wald_errors

import wilks
from wilks.errors import ConvergenceError, DataError, FormulaError, IdentificationError, OptionError
from wilks.formula.expression import parse_expression

SATURATION = "y ~ nl(V*x/(x + K))"
START = {"V": 1, "K": 1}
TRUTHS = {
    "V*x/(x + K)": {"V": 2, "K": 0.7},
    "a*exp(-b*x) + c": {"a": 3, "b": 0.8, "c": 1},
    "a*exp(-(x - m)^2/s^2)": {"a": 3, "m": 7, "s": 0.4},
    "a*sin(w*x + p)": {"a": 2, "w": 3, "p": 0.5},
    "a/(1 + exp((m - x)/s))": {"a": 3, "m": 5, "s": 0.6},
    "a*x^h/(x^h + K^h)": {"a": 3, "h": 2.5, "K": 3},
    "a*exp(-b*x) + c*exp(-d*x)": {"a": 3, "b": 0.2, "c": 4, "d": 2},
    "a*log(x + c)": {"a": 2, "c": 0.5},
}


def simulate_data(curve="V*x/(x + K)", noise_sd=0.05):
    random = np.random.default_rng(0)
    x = np.r_[0, random.uniform(0, 10, 99)]
    mean = parse_expression(curve).evaluate(TRUTHS[curve] | {"x": x})
    y = mean + noise_sd * random.normal(size=100)
    return pd.DataFrame({"x": x, "y": y, "z": random.normal(size=100), "g": np.arange(100) % 2})


@pytest.mark.parametrize("curve", TRUTHS)
@pytest.mark.parametrize("value", [0, 100, -1])
def test_poor_start_reaches_the_optimum(curve, value):
    data, formula = simulate_data(curve), f"y ~ nl({curve})"
    best = wilks.fit(formula, data, start=TRUTHS[curve])
    fit = wilks.fit(formula, data, start=dict.fromkeys(TRUTHS[curve], value))
    assert_allclose(fit.fittedvalues, best.fittedvalues, atol=1e-5)


@pytest.mark.parametrize(
    ("curve", "start", "expected"),
    [
        ("a*exp(-b*x) + c*exp(-d*x)", [1, 30, 1, 20], [4, 2, 3, 0.2]),
        ("a*exp(-b*x) + c*exp(-d*x)", [1, 20, 1, 30], [3, 0.2, 4, 2]),
        ("a*exp(-(x - m)^2/s^2)", [1, 1, -1], [3, 7, -0.4]),
        ("a*exp(-(x - m)^2/s^2)", [1, 1, 1], [3, 7, 0.4]),
        ("a*sin(w*x + p)", [1, 1, 0], [2, 3, 0.5]),
        ("a*sin(w*x + p)", [-1, 1, 10], [-2, 3, 0.5 + 3 * np.pi]),
    ],
)
def test_nearest_of_equal_optima_is_chosen(curve, start, expected):
    start = dict(zip(TRUTHS[curve], start, strict=True))
    fit = wilks.fit(f"y ~ nl({curve})", simulate_data(curve), start=start)
    assert_allclose(fit.params, expected, rtol=0.05)


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_inference_is_invariant_to_units_even_from_the_same_start(factor):
    data = simulate_data()
    table = wilks.fit(SATURATION, data, start=START).table().iloc[:, :4]
    for column, scales in [("y", [factor, 1]), ("x", [1, factor])]:
        scaled = wilks.fit(SATURATION, data.assign(**{column: data[column] * factor}), start=START)
        assert_allclose(scaled.table().iloc[:, :4], table.mul(scales, axis=0), rtol=1e-4)


@pytest.mark.parametrize("curve", TRUTHS)
@pytest.mark.parametrize("noise_sd", [0, 1e-9])
def test_small_or_zero_residuals(curve, noise_sd):
    start = {name: 1.2 * value for name, value in TRUTHS[curve].items()}
    table = wilks.fit(f"y ~ nl({curve})", simulate_data(curve, noise_sd), start=start).table()
    assert_allclose(table.estimate, list(TRUTHS[curve].values()), rtol=1e-7)
    assert (table.upper - table.lower).between(noise_sd / 100, noise_sd * 100).all()


@pytest.mark.parametrize(
    ("right", "start", "error", "message"),
    [
        ("nl(a*b*x)", {"a": 1, "b": 1}, IdentificationError, "'a', 'b'"),
        ("nl(a*exp(b + c*x))", {"a": 1, "b": 1, "c": 0}, IdentificationError, "'a', 'b'"),
        ("nl(a*x + 0*b)", {"a": 1, "b": 1}, IdentificationError, "'b' has no effect"),
        ("z + nl(c + V*x/(x + K))", START | {"c": 0}, IdentificationError, "'c'.*'Intercept'"),
        ("s(z) + nl(c + V*x/(x + K))", START | {"c": 0}, IdentificationError, "'c'.*'Intercept'"),
        ("z + I(2*z) + nl(V*x/(x + K))", START, IdentificationError, "aliased"),
        ("nl(V*x/(x + K))", None, OptionError, "start="),
        ("nl(V*x/(x + K))", {"V": 1}, wilks.WilksError, "'K'"),
        ("nl(V*x/(x + K))", {"V": 1, "k": 1}, OptionError, "Did you mean 'K'"),
        ("nl(V*x/(x + K))", START | {"other": 1}, OptionError, "'other'"),
        ("nl(V*x/(x + K))", {"V": 1, "K": np.nan}, OptionError, "finite number"),
        ("nl(V*x/(x + K))", {"V": 1, "K": [1, 2]}, OptionError, r"K\[g\]"),
        ("nl(V[g]*x/(x + K))", {"V": {0: 1, 2: 1}, "K": 1}, OptionError, "levels '1'"),
        ("nl(V[g]*x/(V + K))", START, FormulaError, "a name of its own"),
        ("nl(V*x/(x + K)) + I(K*z)", START, FormulaError, "outside nl"),
        ("nl(V*x, K)", START, FormulaError, "one expression"),
        ("nl(V*expp(K*x))", START, FormulaError, "Did you mean 'exp'"),
        ("nl(V*__import__(K))", START, FormulaError, "__import__"),
        ("nl(V*log(x) + K)", START, DataError, r"log\(x\)"),
        ("nl(V*sqrt(-1 - K^2*x))", START, wilks.WilksError, "not finite"),
    ],
)
def test_bad_model_is_an_error_that_names_the_cause(right, start, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(f"y ~ {right}", simulate_data(), start=start)


@pytest.mark.parametrize("bounds", [{"k": (0, 2)}, {"K": (2, 0)}, {"K": 0}, {"K": (2, None)}])
def test_bad_bounds(bounds):
    with pytest.raises(OptionError, match="'K'"):
        wilks.fit(SATURATION, simulate_data(), start=START, bounds=bounds)


def test_optimum_at_infinity_is_an_error():
    data = simulate_data().assign(y=lambda d: 2 * d.x)
    with pytest.raises(wilks.WilksError, match="K"):
        wilks.fit(SATURATION, data, start=START)


def test_rate_without_an_amplitude_is_not_identified():
    with pytest.raises(IdentificationError, match="do not determine"):
        wilks.fit(
            "y ~ nl(a*exp(-b*x) + c)", simulate_data().assign(y=3.0), start={"a": 1, "b": 1, "c": 1}
        )


def test_weakly_identified_parameter_has_an_unbounded_interval():
    data = simulate_data().assign(y=lambda d: 30 * d.x / (d.x + 60) - d.z)
    table = wilks.fit(SATURATION, data, start=START, bounds={"K": (0, None)}).table()
    assert (table.upper == np.inf).all()


def test_prediction_keeps_missing_rows_and_refuses_new_levels():
    fit = wilks.fit("y ~ nl(V[g]*x/(x + K))", simulate_data(), start=START)
    assert fit.predict({"x": [1, None], "g": [1, 1]}).isna().tolist() == [False, True]
    with pytest.raises(DataError, match="not seen"):
        fit.predict({"x": [1.0], "g": [5]})


def test_frequency_weights_equal_repeated_rows():
    data = simulate_data().assign(count=lambda d: 1 + d.g)
    weighted = wilks.fit(SATURATION, data, start=START, freq_weights="count")
    repeated = wilks.fit(SATURATION, data.loc[data.index.repeat(data["count"])], start=START)
    assert_allclose(weighted.table().iloc[:, :4], repeated.table().iloc[:, :4], rtol=1e-5)


def test_separation_with_a_curve_gets_firths_fit():
    data = simulate_data().assign(y=lambda d: (1.7 * d.z + d.y > 0) | (d.index < 8))
    data["rare"] = 1.0 * (data.index < 8)
    with pytest.warns(wilks.WilksWarning, match="separated by 'rare'"):
        fit = wilks.fit(SATURATION + " + rare - 1", data, start=START, family="binomial")
    assert 1 < fit.params["rare"] < 6


def test_location_far_from_zero():
    curve = "a*exp(-(x - m)^2/s^2)"
    data, start = simulate_data(curve), {"a": 1, "m": 1, "s": 1}
    unshifted = wilks.fit(f"y ~ nl({curve})", data, start=start)
    shifted = wilks.fit(f"y ~ nl({curve})", data.assign(x=data.x + 1e9), start=start | {"m": 1e9})
    assert_allclose(shifted.params - [0, 1e9, 0], unshifted.params, rtol=1e-6)
    assert_allclose(compute_wald_errors(shifted), compute_wald_errors(unshifted), rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_no_pole_is_placed_on_an_outlier(seed):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 5, 100)
    y = 0.3 * x / (x + 1) + random.normal(size=100)
    with suppress(IdentificationError, ConvergenceError):
        fit = wilks.fit(SATURATION, {"x": x, "y": y}, start=START)
        assert not x[x > 0.2].min() < -fit.params["K"] < x.max()


def test_function_may_raise_outside_its_domain():
    def evaluate_curve(x, square):
        return x / (x + math.sqrt(square))

    formula, functions = "y ~ nl(V*f(x, K))", {"f": evaluate_curve}
    fit = wilks.fit(formula, simulate_data(), start={"V": 1, "K": 50}, functions=functions)
    assert fit.params["K"] == pytest.approx(0.49, abs=0.1)
    with pytest.raises(ConvergenceError, match="nonnegative"):
        wilks.fit(formula, simulate_data(), start={"V": 1, "K": -1}, functions=functions)


def test_array_in_start_gives_a_parameter_an_entry(tmp_path):
    x = np.linspace(0, 4, 50)
    table = {"x": x, "y": np.random.default_rng(0).normal(2 * x / (x + 1), 0.1)}
    named = wilks.fit("y ~ nl(V*x/(x + K))", table, start={"V": 1, "K": 3})
    formula = "y ~ nl(b[0]*x/(x + b[1]))"
    fit = wilks.fit(formula, table, start={"b": [1, 3]}, bounds={"b": (0, 9), "b[1]": (0, 5)})
    assert list(fit.params.index) == ["b[0]", "b[1]"]
    np.testing.assert_allclose(fit.conf_int(), named.conf_int(), rtol=1e-4)
    fit.save(tmp_path / "fit.wilks")
    np.testing.assert_allclose(
        wilks.load(tmp_path / "fit.wilks").predict(table), fit.predict(table)
    )
    for start in (1, [1], [1, 2, 3]):
        with pytest.raises(wilks.WilksError, match="one number for each entry"):
            wilks.fit(formula, table, start={"b": start})
