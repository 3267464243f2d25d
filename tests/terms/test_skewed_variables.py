"""Default smooths of highly skewed variables."""

import numpy as np
import pandas as pd
import pytest

import wilks

VARIABLES = {
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "pareto": lambda rng, n: 1 + rng.pareto(0.5, n),
    "outlier": lambda rng, n: np.r_[rng.uniform(0.1, 3, n - 1), 1e9],
    "doses": lambda rng, n: 10.0 ** rng.integers(-2, 4, n),
}


def make_confounded_data(name, n=400, seed=0):
    rng = np.random.default_rng(seed)
    u, v = VARIABLES[name](rng, n), rng.uniform(size=n)
    x = np.log(u) + 0.3 * rng.normal(size=n)
    y = x + 2 * np.log(u) + rng.normal(size=n)
    return pd.DataFrame({"y": y, "x": x, "u": u, "v": v, "g": rng.choice(["a", "b"], n)})


def compute_standardized_error(formula, data):
    row = wilks.fit(formula, data).table("x").iloc[0]
    return abs(row["estimate"] - 1) / row["std_error"]


@pytest.mark.parametrize("name", VARIABLES)
def test_confounded_slope_is_unbiased_where_equidistant_knots_fail(name):
    data = make_confounded_data(name)
    assert (
        compute_standardized_error("y ~ x + s(u)", data)
        < 2.5
        < 4
        < compute_standardized_error("y ~ x + s(u, bs='ps')", data)
    )


@pytest.mark.parametrize("term", ["s(u, fx=True)", "g + s(u, by=g)", "te(u, v)"])
@pytest.mark.parametrize("name", ["lognormal", "outlier"])
def test_slope_is_unbiased_with_other_smooth_types(name, term):
    assert compute_standardized_error(f"y ~ x + {term}", make_confounded_data(name)) < 2.5


def test_bands_cover_a_logarithm():
    covered = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        u = rng.lognormal(size=300)
        band = wilks.fit("y ~ s(u)", {"u": u, "y": np.log(u) + rng.normal(size=300)}).curve()
        truth = np.log(band.index) - np.log(u).mean()
        covered.append(
            ((band.simultaneous_lower < truth) & (truth < band.simultaneous_upper)).all()
        )
    assert sum(covered) >= 10


def test_line_stays_in_the_smooth():
    data = make_confounded_data("lognormal")
    linear = data.assign(y=data["y"] - data["x"] - 2 * np.log(data["u"]) + data["u"])
    assert wilks.fit("y ~ s(u)", linear).test("s(u)", null="linear").p_value > 0.05
    assert wilks.fit("y ~ s(u)", data).test("s(u)", null="linear").p_value < 1e-3


@pytest.mark.parametrize("term", ["s(u)", "g + s(u, by=g)", "te(u, v)"])
def test_second_line_is_refused(term):
    with pytest.raises(wilks.WilksError, match="contains"):
        wilks.fit(f"y ~ u + {term}", make_confounded_data("outlier"))
    wilks.fit("y ~ u + s(u, by=v)", make_confounded_data("lognormal"))


@pytest.mark.parametrize("outlier", [1e5, 1e9])
def test_outlier_without_events_does_not_separate(outlier):
    rng = np.random.default_rng(0)
    u = np.r_[rng.random(199), outlier]
    data = {"u": u, "x": rng.normal(size=200), "y": rng.poisson(np.exp(np.sin(3 * u))) * (u < 1)}
    with_outlier, without_outlier = (
        wilks.fit("y ~ x + s(u)", pd.DataFrame(data)[:rows], family="poisson")
        for rows in (200, 199)
    )
    assert not with_outlier.notices
    assert np.allclose(with_outlier.conf_int("x"), without_outlier.conf_int("x"), atol=0.01)


@pytest.mark.parametrize("term", ["s(u)", "te(u, v)"])
def test_units_direction_order_and_repeats_have_no_effect(term):
    data, formula = make_confounded_data("lognormal", 300), f"y ~ x + {term}"
    data["count"] = 1 + (data["v"] > 0.8)
    repeated = data.loc[data.index.repeat(data["count"])].iloc[::-1]
    expected = wilks.fit(formula, data, freq_weights="count").table("x")
    actual = wilks.fit(formula, repeated.assign(u=7 - 1e3 * repeated["u"])).table("x")
    assert np.allclose(actual, expected, rtol=1e-3)


def test_explicit_size_or_unskewed_variable_gives_equidistant_knots():
    data = make_confounded_data("lognormal")
    for short, full in [("u, k=20", "u, k=20, bs='ps'"), ("v", "v, bs='ps'")]:
        fits = [wilks.fit(f"y ~ x + s({inside})", data) for inside in (short, full)]
        assert fits[0].params.equals(fits[1].params)


def test_equidistant_knots_distorted_by_an_outlier_are_reported():
    data = make_confounded_data("outlier").assign(u=lambda d: d["u"].clip(upper=1e5))
    assert wilks.fit("y ~ x + s(u, k=20)", data).diagnose().small_bases == ("s(u)",)
    assert not wilks.fit("y ~ x + s(u)", data).diagnose().small_bases


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("term", ["s(u, by=x)", "te(u, v)"])
def test_saved_fit_predicts_the_same(term, tmp_path):
    data = make_confounded_data("lognormal", 200)
    fit, new = wilks.fit(f"y ~ {term}", data), data.assign(u=1.5 * data["u"])
    assert np.allclose(wilks.load(fit.save(tmp_path / "fit")).predict(new), fit.predict(new))


def test_knots_that_rounding_cannot_separate_are_refused():
    u = np.r_[1.0, 1e-310 * np.arange(1, 40)]
    with pytest.raises(wilks.DataError, match="too close"):
        wilks.fit("y ~ s(u, k=5, bs='cr')", {"y": np.sin(np.arange(40)), "u": u})
