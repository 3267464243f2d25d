"""Missing-value codes, near-duplicate labels and totals rows, through every source."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import wilks
from wilks.sklearn import Regressor


@pytest.fixture(params=["pandas", "polars", "arrow", "dict", "parquet", "dask"])
def convert_table(request, tmp_path):
    def write_parquet(table):
        table.to_parquet(tmp_path / "table.parquet")
        return tmp_path / "table.parquet"

    return {
        "pandas": lambda table: table,
        "polars": pl.from_pandas,
        "arrow": pa.Table.from_pandas,
        "dict": lambda table: table.to_dict("list"),
        "parquet": write_parquet,
        "dask": lambda table: dd.from_pandas(table, npartitions=3),
    }[request.param]


def make_table(row_count=60):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, row_count).round(2)
    return pd.DataFrame({"x": x, "y": (x + rng.uniform(size=row_count)).round(2)})


def test_missing_code_is_refused_or_dropped(convert_table):
    table = make_table().astype("float32")
    table.loc[[41, 50], "x"] = -99.99
    with pytest.raises(wilks.DataError, match=r"'x' holds -99\.99 in row 41 and in 1 more"):
        wilks.fit("y ~ x", convert_table(table))
    fit = wilks.fit("y ~ .", convert_table(table), missing=[-99.99])
    assert fit.params.tolist() == approx(wilks.fit("y ~ x", table.drop([41, 50])).params.tolist())
    assert np.flatnonzero(np.isnan(fit.predict(table))).tolist() == [41, 50]
    assert wilks.fit("y ~ x", convert_table(table), missing=[]).nobs == 60


@pytest.mark.parametrize("codes", [[-9999], [-9.99], [-9], [99], [99999], [98, 99], [-999, -9999]])
def test_runs_of_nines_are_detected(codes):
    table = make_table()
    table.loc[range(len(codes)), "y"] = codes
    with pytest.raises(wilks.DataError, match="missing-value code"):
        wilks.fit("y ~ x", table)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("z", range(40, 100)),
        ("z", range(-99, -39)),
        ("z", [1, 3, 9] * 20),
        ("z", [92, 95, 99] * 20),
        ("z", [0, 99] * 30),
        ("z", [80, 82, 85, 99] * 15),
        ("z", [199, 299, 499, 999] * 15),
        ("z", [0, 9.99, 19.99, 29.99, 99.99] * 12),
        ("C(z)", [1, 2, 99] * 20),
        ("I(z == 99)", [1, 2, 99] * 20),
    ],
)
def test_real_nines_are_accepted(term, values):
    assert wilks.fit(f"y ~ {term}", make_table().assign(z=list(values))).nobs == 60


@pytest.mark.parametrize("code", [-9.99, -9.9, -999.25, -888, 9998, -32768])
def test_missing_code_is_detected_among_signed_values(code):
    table = make_table().assign(x=[code, *np.linspace(-2.5, 2.5, 59)])
    with pytest.raises(wilks.DataError, match="missing-value code"):
        wilks.fit("y ~ x", table)


def test_missing_code_is_refused_at_prediction():
    fit = wilks.fit("y ~ x", make_table())
    with pytest.raises(wilks.DataError, match="-9999 in row 1"):
        fit.predict({"x": [2, -9999]})
    assert fit.predict({"x": [0, 999]})[0] == approx(fit.params["Intercept"])


@pytest.mark.parametrize("missing", [[np.inf], [None], {"x": -9999}, True])
def test_invalid_missing_option_is_refused(missing):
    with pytest.raises(wilks.OptionError, match="missing must list"):
        wilks.fit("y ~ x", make_table(), missing=missing)


def test_near_duplicate_labels_are_refused(convert_table):
    table = make_table().assign(g=["north", "south", "west"] * 20)
    table.loc[[0, 30, 57], "g"] = ["NORTH", "north.", "north "]
    pattern = r"'north' in 17, 'NORTH' in 1, 'north ' in 1, 'north\.' in 1"
    with pytest.raises(wilks.DataError, match=pattern):
        wilks.fit("y ~ g", convert_table(table))
    with pytest.raises(wilks.DataError, match=pattern):
        wilks.fit("y ~ x", convert_table(table), cluster="g")


@pytest.mark.parametrize(
    "labels",
    [
        ["A+", "A-", "A"],
        ["1.1", "1.10", "01", "1", "-1", ".1"],
        ["AA"] * 8 + ["Aa"] * 3 + ["aa"],
        ["a", "A", "b", "B"],
        ["good", "good*", "poor"],
        ["", "x"],
        ["*"] * 10 + ["**", "***"],
        ["aX3k", "Ax3K", "ax3K", "pQ7z"],
        pd.Categorical(["north", "NORTH"]),
    ],
)
def test_distinct_labels_are_accepted(labels):
    column = pd.Series(labels).array.take(np.arange(60) % len(labels))
    assert len(wilks.fit("y ~ g", make_table().assign(g=column)).params) == len(set(labels))


@pytest.mark.parametrize("label", ["south?", "'south'", "(South)", "sou th", "sóuth", "ｓｏｕｔｈ"])
def test_rare_variant_of_label_is_refused(label):
    table = make_table().assign(g=[label, *["north", "south"] * 29, "north"])
    with pytest.raises(wilks.DataError, match="'south' in 29"):
        wilks.fit("y ~ g", table)


@pytest.mark.parametrize("label", ["", ".", "?"])
def test_placeholder_label_is_refused_or_dropped(label):
    table = make_table().assign(g=[label, "north", "south"] * 20)
    with pytest.raises(wilks.DataError, match="missing-value code"):
        wilks.fit("y ~ g", table)
    assert wilks.fit("y ~ g", table, missing=[label]).nobs == 40
    assert wilks.fit("y ~ g", table, missing=[]).nobs == 60


def test_rounded_totals_row_is_refused():
    table = make_table(20)
    table.loc[20] = table.sum().round()
    with pytest.raises(wilks.DataError, match="Row 20 holds the sums"):
        wilks.fit("y ~ x", table)


def test_unlabelled_totals_row_is_refused(convert_table):
    table = make_table()
    table.loc[3, "x"] = np.nan
    table.loc[60] = table.sum()
    with pytest.raises(wilks.DataError, match="Row 60 holds the sums"):
        wilks.fit("y ~ x", convert_table(table))


@pytest.mark.parametrize(("label", "statistic"), [("Total:", "median"), ("Mean", "mean")])
def test_labelled_summary_row_is_refused(label, statistic, tmp_path):
    table = make_table().rename(index="store {}".format)
    table.loc[label] = table.agg(statistic)
    table.to_parquet(tmp_path / "table.parquet")
    columns = table.reset_index()
    for source in (table, columns, pl.from_pandas(columns), tmp_path / "table.parquet"):
        with pytest.raises(wilks.DataError, match=f"labelled '{label}'"):
            wilks.fit("y ~ x", source)


def test_repeated_total_label_gets_notice_unless_constant():
    table = make_table().assign(sex=["female", "male", "Total"] * 20)
    with pytest.warns(wilks.WilksWarning, match="labelled 'Total'"):
        wilks.fit("y ~ x", table)
    assert not wilks.fit("y ~ x", table[table.sex == "Total"]).notices


def test_mean_row_is_found_among_sorted_rows():
    table = make_table().rename(index="store {}".format)
    table.loc["Average"] = table.mean()
    with pytest.raises(wilks.DataError, match="labelled 'Average'"):
        wilks.fit("y ~ x", table.sort_values("x"))


def test_totals_row_is_found_in_long_table():
    table = make_table(20_000)
    table.loc[20_000] = table.sum()
    with pytest.raises(wilks.DataError, match="Row 20000 holds the sums"):
        wilks.fit("y ~ x", table.sample(frac=1, random_state=0))


def test_removed_column_is_not_read(convert_table):
    fit = wilks.fit("y ~ . - z", convert_table(make_table().assign(z=-9999)))
    assert fit.params.index.tolist() == ["Intercept", "x"]


def test_scikit_learn_checks_missing_codes():
    table = make_table()
    with pytest.raises(ValueError, match="-9999 in row 1"):
        Regressor().fit(table[["x"]].to_numpy(), table.y).predict([[2], [-9999]])
    inputs = np.column_stack([table.x, 1e6 * np.sin(table.index)])
    fitted = Regressor().fit(inputs, table.y)
    inputs = np.tile(inputs, (100, 1))
    inputs[5000, 0] = 9999
    with pytest.raises(ValueError, match="9999 in row 5000"):
        fitted.predict(inputs)
    table.loc[3, "x"] = -9999
    assert Regressor(missing=[-9999]).fit(table[["x"]].to_numpy(), table.y).fit_.nobs == 59
