import numpy as np
import pandas as pd
import pytest
from pytest import approx

import wilks


def make_seasonal_data():
    rng = np.random.default_rng(0)
    elapsed = np.arange(240) + 1
    y = np.sin(2 * np.pi * (elapsed - 0.5) / 12) + 0.05 * rng.normal(size=240)
    data = pd.DataFrame({"y": y, "elapsed": elapsed, "month": (elapsed - 1) % 12 + 1})
    duration = pd.to_timedelta(2 * elapsed, unit="h")
    return data.assign(
        x=rng.uniform(1, 2, 240),
        g=rng.choice(["a", "b"], 240),
        duration=duration,
        timestamp=pd.Timestamp("2024-01-01") + duration,
    )


DATA = make_seasonal_data()


@pytest.mark.filterwarnings("error::wilks.WilksWarning")
@pytest.mark.parametrize(
    "terms",
    [
        "s(month, bs='cc', period=12)",
        "s(month, period=12)",
        "g + s(month, bs='cc', period=12, by=g)",
        "te(month, x, bs=c('cc', 'ps'), period=12)",
        "te(x, month, bs=c('ps', 'cc'), period=c(0, 12))",
    ],
)
def test_period_separates_january_from_december_and_survives_saving(terms, tmp_path):
    fit = wilks.fit(f"y ~ {terms}", DATA)
    new = {"month": [1, 12, 13, -12], "x": [1.5] * 4, "g": ["a"] * 4}
    predictions = fit.predict(new).tolist()
    assert predictions == approx([0.26, -0.26, 0.26, -0.26], abs=0.05)
    assert wilks.load(fit.save(tmp_path / "fit.wilks")).predict(new).tolist() == approx(predictions)


@pytest.mark.parametrize(
    "arguments",
    ["elapsed, period=12", "duration, period=1", "duration, period='24h'", "timestamp, period=1"],
)
def test_fit_is_invariant_to_cycle_count_and_units(arguments):
    expected = wilks.fit("y ~ x + s(month, bs='cc', period=12)", DATA).table()
    actual = wilks.fit(f"y ~ x + s({arguments}, bs='cc')", DATA).table()
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "term",
    [
        "s(month, bs='cc')",
        "s(month/12, bs='cc')",
        "s(month, bs='cc', by=x)",
        "s(timestamp, bs='cc')",
        "s(duration, bs='cc')",
        "te(month, x, bs=c('cc', 'ps'))",
        "te(month, x, period=12)",
        "s(month, bs='fourier', period=12)",
        "s(month, period=0)",
        "s(month, period=1)",
        "s(month, period='24h')",
        "s(timestamp, period='24')",
    ],
)
def test_missing_or_invalid_period_is_rejected(term):
    with pytest.raises(wilks.WilksError, match="period"):
        wilks.fit(f"y ~ {term}", DATA)


def test_continuous_variable_needs_period_only_if_it_covers_part_of_its_cycle():
    rng = np.random.default_rng(0)
    hour = rng.uniform(0, 24, 600)
    y = np.sin(2 * np.pi * hour / 24) + 0.2 * rng.normal(size=600)
    data = pd.DataFrame({"hour": hour, "y": y})
    assert wilks.fit("y ~ s(hour, bs='cc')", data).predict({"hour": [6]})[0] == approx(1, abs=0.1)
    daytime = data[data.hour.between(6, 18)]
    with pytest.raises(wilks.DataError, match="period"):
        wilks.fit("y ~ s(hour, bs='cc')", daytime)
    fit = wilks.fit("y ~ s(hour, period=24)", daytime)
    assert fit.predict({"hour": [6.2, 17.8]}).tolist() == approx([1, -1], abs=0.15)


def test_range_as_period_is_invariant_to_units():
    rng = np.random.default_rng(0)
    u, x = rng.uniform(size=(2, 300))
    data = pd.DataFrame({"u": u, "x": x, "y": x + np.sin(2 * np.pi * u) + rng.normal(size=300)})
    formula = "y ~ x + s(u, bs='cc', k=12)"
    shifted = wilks.fit(formula, data.assign(u=1e9 + 1e3 * u))
    np.testing.assert_allclose(shifted.table(), wilks.fit(formula, data).table(), rtol=1e-4)


def test_error_asks_for_cycle_length_when_hours_cover_part_of_a_day():
    hour = np.tile(np.arange(5, 24), 4)
    with pytest.raises(wilks.FormulaError, match="period=24 for hours") as error:
        wilks.fit("y ~ s(hour, bs='cc')", {"hour": hour, "y": np.sin(hour)})
    assert "Only if 5 and 23 are the same point of the cycle, give period=18" in str(error.value)
    assert "19" not in str(error.value)
