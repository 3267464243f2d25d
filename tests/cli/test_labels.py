import csv
import io
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

LONG_IDS = [str(10**17 + code) for code in range(4)]
WRITERS = {
    "csv": lambda data, path: data.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC),
    "txt": lambda data, path: data.to_csv(path, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "xlsx": lambda data, path: data.to_excel(path, index=False, engine="xlsxwriter"),
    "parquet": lambda data, path: data.to_parquet(path),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
}
LABELS = st.one_of(
    st.from_regex(r"-?0{0,2}[12](\.10{0,2})?(e[03])?", fullmatch=True),
    st.integers(0, 3).map(lambda code: str(10**17 + code)),
    st.integers(0, 3).map(lambda code: str(10**21 + code)),
    st.sampled_from(["north field", 'a "b", c', "Köln", "3+", "18-24", "1,5"]),
)


def make_data(labels):
    rng = np.random.default_rng(0)
    codes = np.arange(8 * len(labels)) % len(labels)
    y, x = codes + rng.normal(size=(2, len(codes)))
    return pd.DataFrame({"y": y, "x": x, "g": np.array(labels)[codes]})


@settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(LABELS, min_size=2, max_size=5, unique=True), st.sampled_from(list(WRITERS)))
@example(["BW", "NA", "ZA"], "csv")
@example(["1.1", "1.10", "2", "1e3"], "xlsx")
@example(LONG_IDS, "dta")
def test_label_survives_file_fit_save_and_predict(run_command, fit_json, tmp_path, labels, suffix):
    data = make_data(labels)
    WRITERS[suffix](data, f"old.{suffix}")
    assert len(fit_json(f"old.{suffix}", "y ~ C(g)", "--save", "fit.wilks")["params"]) == len(
        labels
    )
    # A subset must be read as the whole was, whatever type its own labels suggest.
    WRITERS[suffix](data[data.g == labels[1]], f"new.{suffix}")
    status, output, error = run_command("predict", "fit.wilks", f"new.{suffix}", "--keep", "g")
    assert status == 0, error
    rows = pd.read_csv(io.StringIO(output), dtype={"g": str}, keep_default_na=False)
    assert rows.g.tolist() == [labels[1]] * 8
    assert rows.prediction.tolist() == pytest.approx([data.y[data.g == labels[1]].mean()] * 8)


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        (["2", "10", "1"], ["2", "10"]),
        (["2.0", "10.0", "0.5"], ["2", "10"]),
        (["2.50", "10.00", "0.25"], ["2.5", "10"]),
        (["2", "1e+05", "1"], ["2", "100000"]),
        (["02", "10", "01"], ["02", "10"]),
        (["1.1", "1.10", "1e3", "2"], ["1.10", "2", "1e3"]),
        (LONG_IDS, LONG_IDS[1:]),
    ],
)
def test_numeric_levels_have_numeric_order(fit_json, labels, levels):
    make_data(labels).to_csv("data.csv", index=False)
    names = list(fit_json("data.csv", "y ~ C(g)")["params"])
    assert names == ["Intercept", *(f"C(g)[T.{level}]" for level in levels)]


def test_random_effect_keeps_labels_distinct(fit_json):
    data = make_data(["1", "01", "001", "1.0", "2"])
    data.to_csv("data.csv", index=False)
    expected = wilks.fit("y ~ x + re(g)", data.assign(g="id" + data.g))
    assert fit_json("data.csv", "y ~ x + re(g)")["edf"] == pytest.approx(expected.edf)


def test_column_is_both_number_and_label(run_command, fit_json, get_error):
    data = make_data(["1.1", "1.10", "2", "2.0", "3", "4"])
    data.to_csv("data.csv", index=False)
    output = run_command("fit", "data.csv", "y ~ g", "--cluster=g", "--cov-type=CR1", "--json")[1]
    expected = wilks.fit("y ~ g", data.assign(g=data.g.astype(float)), cluster=data.g)
    standard_error = json.loads(output)["table"]["g"]["std_error"]
    assert standard_error == pytest.approx(expected.table(cov_type="CR1").std_error["g"])
    assert len(fit_json("data.csv", "y ~ C(g)", "--where", "g < 2.5")["params"]) == 4
    assert "'1.1' (line 2) and '1.10' (line 3)" in get_error("fit", "data.csv", "y ~ s(x, by=g)")
    make_data(["01", "02", "03"]).to_csv("data.csv", index=False)
    assert len(fit_json("data.csv", "y ~ g + x:C(g)")["params"]) == 5


@pytest.mark.parametrize(
    ("labels", "arguments"),
    [
        (["1.1", "1.10"], ["--where", "g == '1.10'"]),
        (["1.1", "1.10"], ["--where", "g == 1.10", "--factor", "g"]),
        (["1", "01"], ["--where", "g %in% c('01', '7')"]),
        (["01", "02"], ["--where", "g == 2"]),
        (LONG_IDS, ["--where", f"g == '{LONG_IDS[1]}'"]),
        (LONG_IDS, ["--where", f"g == {LONG_IDS[1]}"]),
    ],
)
def test_where_selects_one_label(fit_json, labels, arguments):
    data = make_data(labels)
    data.to_csv("data.csv", index=False)
    intercept = fit_json("data.csv", "y ~ 1", *arguments)["params"]["Intercept"]
    assert intercept == pytest.approx(data.y[data.g == labels[1]].mean())


def test_ambiguous_labels_are_refused(get_error):
    make_data(["1.1", "1.10"]).to_csv("data.csv", index=False)
    assert "--factor 'g'" in get_error("fit", "data.csv", "y ~ x", "--where", "g == 1.1")
    make_data(["1.23457E+17", "1.23458E+17"]).to_csv("data.csv", index=False)
    assert "has rounded" in get_error("fit", "data.csv", "y ~ x", "--cluster", "g")


def test_in_operator_is_false_for_missing_value(fit_json):
    make_data(["1", "2", "3", ""]).to_csv("data.csv", index=False)
    assert fit_json("data.csv", "y ~ x", "--where", "!(g %in% c(1, 2))")["nobs"] == 16
    assert fit_json("data.csv", "y ~ x", "--where", "g %in% c(1, 2, 3)")["nobs"] == 24


def test_keep_copies_a_column_that_the_model_reads_as_numbers(run_command, tmp_path):
    wilks.fit("y ~ x", make_data(["a", "b"])).save("fit.wilks")
    (tmp_path / "new.csv").write_text("x,country\n1.10,NA\n-2,BW\n1e3,\n")
    output = run_command("predict", "fit.wilks", "new.csv", "--keep=x", "--keep=country")[1]
    rows = [row[1:3] for row in csv.reader(io.StringIO(output))]
    assert rows[1:] == [["1.10", "NA"], ["-2", "BW"], ["1e3", ""]]


@pytest.mark.parametrize("labels", [["01", "02"], ["1.1", "1.10"], LONG_IDS])
def test_directory_keys_are_labels(run_command, fit_json, tmp_path, labels):
    for label, rows in make_data(labels).groupby("g"):
        (directory := tmp_path / "parts" / f"g={label}").mkdir(parents=True)
        rows[["y", "x"]].to_parquet(directory / "part.parquet", index=False)
    params = fit_json("parts", "y ~ 0 + C(g)", "--save", "fit.wilks")["params"]
    assert list(params) == [f"C(g)[{label}]" for label in labels]
    output = run_command("predict", "fit.wilks", "parts", "--keep", "g")[1]
    assert sorted(set(pd.read_csv(io.StringIO(output), dtype=str).g)) == labels
