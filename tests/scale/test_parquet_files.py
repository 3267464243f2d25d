"""Parquet files, read whole or streamed, give what the table that was written gives."""

import json
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wilks
from wilks.cli import main
from wilks.errors import DataError
from wilks.partitions import parquet, spill

RANDOM = np.random.default_rng(2)
TABLE = pd.DataFrame(
    {
        "y": RANDOM.normal(size=240),
        "x": RANDOM.integers(9, size=240).astype(float),
        "g": RANDOM.choice(["b", "c", "a"], 240),
        "dose": np.repeat([10, 20, 5], 80),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(240), "D"),
    }
)


@pytest.fixture(autouse=True, params=["whole", "streamed"])
def read_mode(request, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_ROWS", 100)
    monkeypatch.setattr(spill, "MIN_MAPPED_BYTES", 3000)
    if request.param == "streamed":
        monkeypatch.setattr(parquet, "MAX_IN_MEMORY_VALUES", 0)


def write_tables(directory, tables):
    for number, table in enumerate(tables):
        table.to_parquet(directory / f"part.{number}.parquet")
    return directory


def split_in_three(table):
    return [table[:80], table[80:160], table[160:]]


def assert_same(formula, path, table, **options):
    actual, expected = (wilks.fit(formula, data, **options) for data in (path, table))
    pd.testing.assert_frame_equal(actual.table(), expected.table(), rtol=1e-8)
    assert actual.nobs == expected.nobs


def test_categories_keep_their_order(tmp_path):
    table = TABLE.assign(g=pd.Categorical(TABLE["g"], ["c", "unused", "a", "b"]))
    table["dose"] = table["dose"].astype("category")
    assert_same("y ~ g + dose", write_tables(tmp_path, split_in_three(table)), table)
    assert "g[T.a]" in wilks.fit("y ~ g", tmp_path).params


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["c", "a", "b"])])
def test_polars_categories_keep_their_order(tmp_path, kind):
    table = pl.from_pandas(TABLE.sort_values("g", ascending=False)).cast({"g": kind})
    table.write_parquet(tmp_path / "one.parquet")
    assert_same("y ~ g", tmp_path / "one.parquet", table)


@pytest.mark.parametrize("rows", [20, 80])
def test_types_may_differ_between_files(tmp_path, rows):
    tables = [TABLE[first : first + rows] for first in range(0, 240, rows)]
    tables[0] = tables[0].astype({"x": "int8", "day": "datetime64[s]"})[TABLE.columns[::-1]]
    tables[1] = tables[1].assign(g=np.nan, day=None)
    tables[2] = tables[2].astype({"x": "float32"}).assign(day=lambda t: t["day"].dt.date)
    complete = TABLE.drop(tables[1].index)
    assert_same("y ~ x + g + day", write_tables(tmp_path, tables), complete)


def test_incompatible_files_are_named(tmp_path):
    write_tables(tmp_path, [TABLE, TABLE.assign(x="text").drop(columns="g")])
    with pytest.raises(DataError, match=r"numbers in '.*0.parquet' and text in '.*1.parquet'"):
        wilks.fit("y ~ x", tmp_path)
    with pytest.raises(DataError, match=r"1\.parquet' lacks the column 'g'"):
        wilks.fit("y ~ g", tmp_path)


@pytest.mark.parametrize("damage", ["end", "header", "value"])
def test_damaged_file_is_named(tmp_path, damage):
    file = write_tables(tmp_path, split_in_three(TABLE)) / "part.1.parquet"
    pq.write_table(pa.Table.from_pandas(TABLE[80:160]), file, write_page_checksum=True)
    content, at = file.read_bytes(), 4 if damage == "header" else 100
    file.write_bytes(
        content[:-50] if damage == "end" else content[:at] + bytes(9) + content[at + 9 :]
    )
    with pytest.raises(DataError, match=r"1\.parquet' cannot be read"):
        wilks.fit("y ~ dose", tmp_path)
    if damage != "end":
        assert wilks.fit("x ~ dose", tmp_path).nobs == 240, "only the columns used are read"


def test_directories_named_by_a_key_hold_a_column(tmp_path):
    table = TABLE.assign(g=TABLE["g"].map({"a": "a/b c", "b": "b"}))
    table.to_parquet(tmp_path, partition_cols=["g", "dose"])
    assert_same("y ~ x + g + dose", tmp_path, table)


def test_stored_index_is_no_predictor(tmp_path):
    table = TABLE[["y", "x"]].sample(frac=1, random_state=1)
    assert_same("y ~ .", write_tables(tmp_path, [table]), table)


def test_long_labels_with_missing_values_stay_distinct(tmp_path):
    table = TABLE.assign(unit=pd.array([None, *(2**60 + np.arange(239) % 30)], "Int64"))
    assert_same("y ~ x", write_tables(tmp_path, split_in_three(table)), table, cluster="unit")


def test_few_labels_that_are_numbers_are_not_mistaken(tmp_path):
    table = TABLE.assign(g=["1"] * 80 + ["2"] * 20 + list(TABLE["g"][100:]))
    assert_same("y ~ g", write_tables(tmp_path, split_in_three(table)), table)


def test_predictions_follow_the_files_in_natural_order(tmp_path):
    table = TABLE.assign(x=TABLE["x"].where(TABLE["x"] > 0))
    write_tables(tmp_path, [table[first : first + 20] for first in range(0, 240, 20)])
    fit = wilks.fit("y ~ x + g", table)
    pd.testing.assert_series_equal(fit.predict(tmp_path), fit.predict(table))


def test_no_temporary_file_has_a_name(tmp_path, monkeypatch):
    """So none can outlast a process that is killed."""
    write_tables(tmp_path, split_in_three(TABLE))
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    fit = wilks.fit("y ~ x", tmp_path, cluster="day")
    assert not list(temporary.iterdir())
    assert fit.bse.notna().all()


def test_command_line_selects_rows(tmp_path, capsys):
    directory = str(write_tables(tmp_path, split_in_three(TABLE)))
    where = ["--where", "g != 'a' & x > 1", "--where", "day > '2020-04-01'"]
    assert main(["fit", directory, "y ~ x + g", *where, "--json"]) == 0
    rows = TABLE.query("g != 'a' and x > 1 and day > '2020-04-01'")
    actual = json.loads(capsys.readouterr().out)["params"]
    assert actual == pytest.approx(wilks.fit("y ~ x + g", rows).params.to_dict())
    for condition, message in (("x > 99", "No row is left"), ("dos > 1", "Did you mean 'dose'")):
        assert main(["fit", directory, "y ~ x", "--where", condition]) == 2
        assert message in capsys.readouterr().err
