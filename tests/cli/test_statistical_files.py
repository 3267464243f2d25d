import datetime
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

REGIONS = {1: "west", 2: "south", 3: "north"}


@pytest.fixture
def data():
    y, x = np.random.default_rng(0).normal(size=(2, 30))
    return pd.DataFrame({"y": y, "x": x, "g": np.arange(30) % 3 + 1})


def get_estimates(formula, data):
    return pytest.approx(wilks.fit(formula, data).table(cov_type="nonrobust").estimate.tolist())


@pytest.mark.parametrize("suffix", ["dta", "sav", "ZSAV", "por", "xpt"])
def test_numbers_and_dates_are_read(fit_json, data, suffix):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day**2) for day in range(30)]
    data = data.assign(day=days).rename(columns=str.upper)
    writer = {"ZSAV": "sav", "xpt": "xport"}.get(suffix, suffix)
    options = {"compress": True} if suffix == "ZSAV" else {}
    getattr(pyreadstat, f"write_{writer}")(data, f"data.{suffix}", **options)
    formula = "Y ~ X + DAY + C(G)"
    assert [*fit_json(f"data.{suffix}", formula)["params"].values()] == get_estimates(formula, data)


def test_value_labels_name_levels_in_the_order_of_codes(run_command, fit_json, data):
    pyreadstat.write_dta(data, "data.dta", variable_value_labels={"g": REGIONS})
    params = fit_json("data.dta", "y ~ g", "--save", "fit.wilks")["params"]
    assert list(params) == ["Intercept", "g[T.south]", "g[T.north]"]
    assert list(params.values()) == get_estimates("y ~ C(g)", data)
    assert [*fit_json("data.dta", "y ~ I(g)")["params"].values()] == get_estimates("y ~ g", data)
    for condition in ("g == 'south'", "g == 2", "g > 2"):
        assert fit_json("data.dta", "y ~ x", "--where", condition)["nobs"] == 10
    rows = pd.read_csv(io.StringIO(run_command("predict", "fit.wilks", "data.dta", "--keep=g")[1]))
    assert rows.g.tolist() == data.g.map(REGIONS).tolist()
    assert rows.prediction.tolist() == pytest.approx(data.groupby("g").y.transform("mean").tolist())


def test_duplicate_and_absent_labels_keep_codes_distinct(fit_json, data):
    pyreadstat.write_sav(data, "data.sav", variable_value_labels={"g": {2: "other", 3: "other"}})
    names = list(fit_json("data.sav", "y ~ 0 + C(g)")["params"])
    assert names == ["C(g)[1]", "C(g)[other (2)]", "C(g)[other (3)]"]


def test_partly_labelled_column_is_numeric(fit_json, get_error, data):
    pyreadstat.write_sav(data, "data.sav", variable_value_labels={"g": {1: "low", 3: "high"}})
    assert [*fit_json("data.sav", "y ~ g")["params"].values()] == get_estimates("y ~ g", data)
    data.loc[0, "g"] = 8
    pyreadstat.write_sav(data, "data.sav", variable_value_labels={"g": {8: "Don't know"}})
    assert "--missing 8" in get_error("fit", "data.sav", "y ~ g")
    assert fit_json("data.sav", "y ~ g", "--missing", "8")["nobs"] == 29
    assert fit_json("data.sav", "y ~ g", "--missing", "Don't know")["nobs"] == 29
    assert fit_json("data.sav", "y ~ g", "--missing", "NA")["nobs"] == 30


def test_declared_missing_codes_are_missing(fit_json, data):
    expected = get_estimates("y ~ x", data[2:])
    data.loc[:1, "x"] = 7, 8
    pyreadstat.write_sav(data, "data.sav", missing_ranges={"x": [{"lo": 7, "hi": 9}]})
    assert [*fit_json("data.sav", "y ~ x")["params"].values()] == expected
    data["x"] = ["a", "b", *data.x[2:]]
    pyreadstat.write_dta(data, "data.dta", missing_user_values={"x": ["a", "b"]})
    assert [*fit_json("data.dta", "y ~ x")["params"].values()] == expected


@pytest.mark.parametrize("suffix", ["dta", "sav", "por", "sas7bdat", "xpt"])
def test_damaged_file_is_refused(get_error, data, suffix):
    data.to_csv(f"data.{suffix}")
    assert f"as a .{suffix} file" in get_error("fit", f"data.{suffix}", "y ~ x")


def test_missing_code_matches_single_precision(run_command, data):
    wilks.fit("y ~ x", data).save("fit.wilks")
    data.loc[0, "x"] = -9.99
    data.astype("float32").to_stata("data.dta")
    output = run_command("predict", "fit.wilks", "data.dta", "--missing", "-9.99")[1]
    assert pd.read_csv(io.StringIO(output)).prediction.isna().tolist() == [True] + [False] * 29
