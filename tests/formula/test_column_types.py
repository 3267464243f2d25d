"""A column whose type at prediction is not the one that was fitted."""

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.errors import DataError, OptionError

DAYS = np.arange(60) * 3.0
KINDS = {
    "numbers": DAYS,
    "dates": pd.Timestamp("1970-01-01") + pd.to_timedelta(DAYS, "D"),
    "durations": pd.to_timedelta(DAYS, "D"),
}
PAIRS = [(fitted, given) for fitted in KINDS for given in KINDS if fitted != given]


def make_table(kind):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 60))
    return pd.DataFrame({"t": KINDS[kind], "x": x, "y": x + np.sin(DAYS / 40) + noise / 4})


@pytest.mark.parametrize("terms", ["t", "s(t, k=6)", "te(t, x, k=4)", "I(t/7)", "kernel(t, h=40)"])
def test_dates_durations_and_numbers_are_not_parsed_as_each_other(terms):
    for fitted, given in PAIRS:
        fit = wilks.fit(f"y ~ {terms}", make_table(fitted))
        assert np.allclose(fit.predict(make_table(fitted)), fit.fittedvalues)
        for query in (fit.predict, fit.predict_interval):
            with pytest.raises(DataError, match=f"'t' was fitted as {fitted}, but holds {given}"):
                query(make_table(given))


@pytest.mark.parametrize("keep_data", [False, True])
@pytest.mark.parametrize("fitted", KINDS)
def test_saved_fit_keeps_column_types(tmp_path, fitted, keep_data):
    fit = wilks.fit("y ~ x + s(t, k=6)", make_table(fitted))
    loaded = wilks.load(fit.save(tmp_path / "fit", keep_data))
    assert np.allclose(loaded.predict(make_table(fitted)), fit.fittedvalues)
    for given in KINDS.keys() - {fitted}:
        with pytest.raises(DataError, match=f"'t' was fitted as {fitted}"):
            loaded.predict(make_table(given))


def test_every_other_way_to_give_values_is_checked():
    dated, numeric = make_table("dates"), make_table("numbers")
    fit = wilks.fit("y ~ x + s(t, k=6)", dated)
    for query in (
        lambda: fit.effects("x", numeric),
        lambda: fit.effects({"t": (3, 30)}),
        lambda: wilks.lasso("y ~ x + t", dated).predict(numeric),
        lambda: wilks.changepoint("y ~ x", dated, along="t").predict(numeric),
        lambda: wilks.modal_interval(dated["t"]).predict(numeric["t"]),
    ):
        with pytest.raises(DataError, match="was fitted as dates"):
            query()
    with pytest.raises(OptionError, match="`at` must be dates"):
        fit.curve(at=[30])


def test_labels_match_however_stored_unless_they_are_computed_with():
    numbers = make_table("numbers").assign(g=np.arange(60) % 3)
    text = numbers.astype({"g": str})
    fit = wilks.fit("y ~ C(g)", numbers)
    assert np.allclose(fit.predict(text), fit.fittedvalues)
    with pytest.raises(DataError, match="'g' was fitted as numbers, but holds text"):
        wilks.fit("y ~ I(g == 1)", numbers).predict(text)
