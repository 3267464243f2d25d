"""lag(), against values that are shifted by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

TIMES = {
    "years": 2000 + np.arange(12),
    "every_fifth_year": 2000 + 5 * np.arange(12),
    "rounded_months": np.round(2000 + np.arange(12) / 12, 3),
    "month_ends": pd.date_range("2001-01-31", periods=12, freq="ME"),
    "quarters": pd.date_range("2001-01-01", periods=12, freq="QS"),
    "weeks": pd.date_range("2001-01-01", periods=12, freq="7D"),
}


def build_panel(times="years"):
    """Shuffled rows with gaps and missing responses, and their lags before the gaps were made."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 8, 12))
    is_kept, y = rng.random(x.shape) > 0.1, np.where(rng.random(x.shape) < 0.1, np.nan, y)
    padded = np.pad(np.where(is_kept, x, np.nan), ((0, 0), (2, 1)), constant_values=np.nan)
    columns = {"x": x, "y": y, "second": padded[:, :-3], "next": padded[:, 3:]}
    table = pd.DataFrame({name: column.ravel() for name, column in columns.items()})
    table = table.assign(firm=np.arange(8).repeat(12), time=np.tile(TIMES[times], 8))
    return table[is_kept.ravel()].sample(frac=1, random_state=0)


@pytest.mark.parametrize("times", TIMES)
def test_lag_never_crosses_a_gap_or_a_cluster(times):
    table, options = build_panel(times), {"cluster": "firm", "time": "time"}
    fit = wilks.fit("y ~ lag(x, 2) + exp(lag(x, -1))", table, **options)
    expected = wilks.fit("y ~ second + exp(next)", table, **options).uncorrected_params
    assert [*fit.uncorrected_params.index] == ["Intercept", "lag(x, 2)", "exp(lag(x, -1))"]
    assert_allclose(fit.uncorrected_params, expected)


def test_new_rows_are_lagged_in_a_saved_fit_too(tmp_path):
    table, options = build_panel(), {"cluster": "firm", "time": "time"}
    fit = wilks.fit("y ~ lag(x, 2) | firm", table, **options)
    expected = wilks.fit("y ~ second | firm", table, **options).predict(table)
    saved = [wilks.load(fit.save(tmp_path / f"{k}.wilks", keep_data=k)) for k in (False, True)]
    for each in (fit, *saved):
        assert_allclose(each.predict(table[["x", "firm", "time"]]), expected)


def test_users_function_named_lag_is_called():
    fit = wilks.fit("y ~ lag(x)", build_panel(), functions={"lag": np.negative})
    expected = wilks.fit("y ~ x", build_panel()).uncorrected_params["x"]
    assert fit.uncorrected_params["lag(x)"] == pytest.approx(-expected)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "Give `time`"),
        ("y ~ lag(x)", {"time": "time"}, "repeat a time"),
        ("y ~ lag(x)", {"time": "x"}, "regular grid"),
        ("y ~ lag(x, 0.5)", {"time": "time", "cluster": "firm"}, "whole number"),
    ],
)
def test_invalid_lags_are_refused(formula, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(formula, build_panel(), **options)
