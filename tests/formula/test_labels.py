"""A label survives every source, and one table gives one answer through any of them."""

import datetime
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import wilks
from wilks.sklearn import Regressor

CODES = np.arange(40) % 4
X, NOISE = np.random.default_rng(0).normal(size=(2, 40))
Y = X + CODES + NOISE
REFERENCE = pd.DataFrame({"y": Y, "x": X, "g": CODES})


def make_sources(labels, arrow_type, directory):
    cells = [labels[code] for code in CODES]
    table = pa.table({"y": Y, "x": X, "g": pa.array(cells, arrow_type)})
    pq.write_table(table, directory / "table.parquet")
    objects = REFERENCE.assign(g=pd.Series(cells, dtype=object))
    with dask.config.set({"dataframe.convert-string": False}):
        partitioned = dd.from_pandas(objects, npartitions=2)
    return [
        {"y": Y, "x": X, "g": cells},
        objects,
        table,
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_arrow(table),
        directory / "table.parquet",
        partitioned,
    ]


def assert_labels_survive(labels, arrow_type, directory, expected_labels=None):
    expected = wilks.fit("y ~ 0 + C(g) + x", REFERENCE)
    sources = make_sources(labels, arrow_type, directory)
    for source, other in zip(sources, [sources[-2], *sources], strict=False):
        fit = wilks.fit("y ~ 0 + C(g) + x", source)
        names = [f"C(g)[{label}]" for label in expected_labels or labels]
        assert fit.params[[*names, "x"]].tolist() == approx(expected.params.tolist())
        assert fit.predict(other).tolist() == approx(expected.fittedvalues.tolist())


@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(
    start=st.integers(2**53, 2**62),
    case=st.sampled_from([(0, pa.int64()), (2**63, pa.uint64()), (10**30, pa.decimal128(38, 0))]),
)
def test_consecutive_integers_survive_every_source(start, case, tmp_path_factory):
    labels = [start + case[0] + code for code in range(4)]
    assert_labels_survive(labels, case[1], tmp_path_factory.mktemp("labels"))


@pytest.mark.parametrize(
    ("labels", "arrow_type"),
    [
        (["1.1", "1.10", "01", "NA"], pa.string()),
        ([Decimal(10**17 + code) for code in range(4)], pa.decimal128(20, 0)),
        ([Decimal(f"1.0000000000000000000{code + 1}") for code in range(4)], pa.decimal128(30, 20)),
        ([Decimal(text) for text in ("0.07", "1.1", "2", "4.35")], pa.decimal128(9, 2)),
    ],
)
def test_labels_survive_every_source(labels, arrow_type, tmp_path):
    assert_labels_survive(labels, arrow_type, tmp_path)


def test_nanosecond_times_survive_every_source(tmp_path):
    texts = [f"2024-01-01T00:00:00.00000000{code + 1}" for code in range(4)]
    assert_labels_survive([*map(pd.Timestamp, texts)], pa.timestamp("ns"), tmp_path, texts)


@pytest.mark.parametrize(
    ("start", "dtype"), [(10**17, pl.Int64), (2**63, pl.UInt64), (10**20, pl.Int128)]
)
@pytest.mark.parametrize(
    "terms", ["I(g == {1})", "I(g > {1})", "I(g %in% c({0}, {3}))", "x + re(g)", "C(g, ref={2})"]
)
@pytest.mark.filterwarnings("ignore:re.g. has only 4 levels")
def test_long_integers_are_exact_in_terms(start, dtype, terms):
    ids = pl.Series([None, *(start + int(code) for code in CODES[1:])], dtype=dtype)
    table = pl.from_pandas(REFERENCE).with_columns(g=ids)
    fit = wilks.fit("y ~ " + terms.format(*range(start, start + 4)), table, cluster="g")
    expected = wilks.fit("y ~ " + terms.format(*range(4)), REFERENCE[1:], cluster="g")
    assert fit.params.tolist() == approx(expected.params.tolist())


def test_nullable_uint64_survives_parquet(tmp_path):
    ids = pa.array([None, *(2**63 + int(code) for code in CODES[1:])], pa.uint64())
    pq.write_table(pa.table({"y": Y, "g": ids}), tmp_path / "table.parquet")
    fit = wilks.fit("y ~ C(g)", tmp_path / "table.parquet")
    assert fit.params.tolist() == approx(wilks.fit("y ~ C(g)", REFERENCE[1:]).params.tolist())


def test_rounded_float_labels_are_refused():
    table = REFERENCE.assign(g=1e17 + 16 * CODES, dose=np.array([0.1 + 0.2, 0.3, 1, 2])[CODES])
    for formula, cluster in [("y ~ C(g)", None), ("y ~ x", "g"), (f"y ~ I(g == {10**17})", None)]:
        with pytest.raises(wilks.DataError, match=r"2\^53"):
            wilks.fit(formula, table, cluster=cluster)
    with pytest.raises(wilks.DataError, match="rounding error"):
        wilks.fit("y ~ C(dose)", table)
    assert len(wilks.fit("y ~ C(round(dose, 6))", table).params) == 3


@pytest.mark.parametrize("term", ["C(g)", "I(g == 0.1)", "I(g <= 0.1)"])
def test_float32_labels_match_float64(term):
    table = REFERENCE.assign(g=CODES / 10)
    fit = wilks.fit(f"y ~ {term}", table.astype({"g": "float32"}))
    expected = wilks.fit(f"y ~ {term}", table).fittedvalues
    assert fit.predict(table).tolist() == approx(expected.tolist())


def write_partitions(directory, keys):
    for code, key in enumerate(keys):
        (directory / f"g={key}").mkdir(parents=True)
        REFERENCE[code == CODES][["y", "x"]].to_parquet(directory / f"g={key}" / "part.parquet")
    return directory


@pytest.mark.parametrize(
    "keys",
    [
        ["1.1", "1.10", "1.2", "1.20"],
        ["1", "01", "001", "2"],
        ["01", "02", "03", "10"],
        ["BW", "NA", "ZA", "nan"],
        [str(10**20 + code) for code in range(4)],
    ],
)
def test_partition_keys_survive(keys, tmp_path):
    fit = wilks.fit("y ~ 0 + C(g)", write_partitions(tmp_path / "all", keys))
    means = REFERENCE.groupby("g").y.mean().tolist()
    assert fit.params[[f"C(g)[{key}]" for key in keys]].tolist() == approx(means)
    one_key = write_partitions(tmp_path / "one", keys[1:2])
    assert fit.predict(one_key).tolist() == approx([means[1]] * 10)


def test_padded_partition_key_is_still_a_number(tmp_path):
    fit = wilks.fit("y ~ g", write_partitions(tmp_path, ["00", "01", "02", "03"]))
    assert fit.params.tolist() == approx(wilks.fit("y ~ g", REFERENCE).params.tolist())


def test_int96_times_do_not_overflow(tmp_path):
    table = REFERENCE.assign(t=np.datetime64("2200-01-01", "us") + CODES.astype("m8[D]") * 15_000)
    path = tmp_path / "table.parquet"
    pq.write_table(pa.table(table), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert wilks.fit("y ~ t", path).params["t"] == approx(wilks.fit("y ~ t", table).params["t"])


NAIVE = REFERENCE.assign(t=pd.date_range("2024-06-01", periods=40, freq="h"))
ZONED = NAIVE.assign(t=NAIVE.t.dt.tz_localize("Asia/Tokyo"))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_naive_and_zoned_times_are_not_interchangeable(convert):
    for fitted, other in [(NAIVE, ZONED), (ZONED, NAIVE)]:
        with pytest.raises(wilks.DataError, match="time zone"):
            wilks.fit("y ~ t", convert(fitted)).predict(convert(other))
    fit = wilks.fit("y ~ t", ZONED)
    paris = convert(ZONED.assign(t=ZONED.t.dt.tz_convert("Europe/Paris")))
    assert fit.predict(paris).tolist() == approx(fit.fittedvalues.tolist())


def test_mixed_zones_are_refused(tmp_path):
    NAIVE.to_parquet(tmp_path / "a.parquet")
    ZONED.to_parquet(tmp_path / "b.parquet")
    mixed = NAIVE.assign(t=[datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC), *NAIVE.t[1:]])
    for formula, source in [
        ("y ~ t", tmp_path),
        ("y ~ t", mixed),
        ("y ~ I(t - u)", NAIVE.assign(u=ZONED.t)),
        ("y ~ I(t > '2024-06-02')", ZONED),
    ]:
        with pytest.raises(wilks.WilksError, match="zone"):
            wilks.fit(formula, source)


@pytest.mark.parametrize(("table", "text"), [(NAIVE, "2024-06-02"), (ZONED, "2024-06-01T15:00Z")])
def test_times_compare_with_iso_text(table, text):
    fit = wilks.fit(f"y ~ I(t >= '{text}')", table)
    assert fit.params.tolist() == approx([Y[:24].mean(), Y[24:].mean() - Y[:24].mean()])


def test_rounded_float_labels_are_refused_at_prediction():
    fit = wilks.fit("y ~ C(g)", REFERENCE.assign(g=10**17 + CODES))
    with pytest.raises(wilks.DataError, match=r"2\^53"):
        fit.predict({"g": np.array([10**17 + 1, np.nan])})


@pytest.mark.parametrize(
    "array",
    [
        np.c_[np.arange(40) % 5, 10**17 + CODES],
        np.c_[np.arange(40) % 5, np.array(["1.1", "1.10", "2", "3"], object)[CODES]],
    ],
)
def test_labels_survive_scikit_learn(array):
    cluster = pl.Series([10**20 + row // 2 for row in range(40)], dtype=pl.Int128)
    model = Regressor("x0 + C(x1)").fit(array, Y, cluster=cluster)
    expected = wilks.fit("y ~ x + C(g)", REFERENCE.assign(x=np.arange(40) % 5))
    assert model.predict(array) == approx(expected.fittedvalues.to_numpy())
    assert len(model.fit_.influence()) == 20


def test_long_decimals_have_the_slope_of_floats():
    decimals = [Decimal(row + 1) / 3 for row in range(40)]
    estimates = [
        wilks.fit("y ~ log(v)", {"y": Y, "v": values}).effects("v").estimate["v"]
        for values in (decimals, [*map(float, decimals)])
    ]
    assert estimates[0] == approx(estimates[1])
