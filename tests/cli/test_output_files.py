import io
import json

import numpy as np
import pandas as pd
import pytest
from stored_models import FILES, make_new_rows, make_table

import wilks
from wilks.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

FORMULA = "y ~ x + g + s(u, k=6)"


@pytest.fixture
def run_cli(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("old.csv", index=False)
    make_new_rows().to_csv("new.csv", index=False)
    return lambda *arguments: (main([*map(str, arguments)]), *capsys.readouterr())


def test_saves_and_predicts(run_cli):
    assert run_cli("fit", "old.csv", FORMULA, "--save", "fit.wilks")[0] == 0
    status, out, err = run_cli("predict", "fit.wilks", "new.csv", "--keep", "g", "--keep", "z")
    actual = pd.read_csv(io.StringIO(out))
    assert (status, list(actual)) == (0, ["row", "g", "z", "prediction"])
    assert actual["row"].tolist() == list(range(1, 54))
    assert set(actual["g"]) == {"a", "b", "'=c"}
    np.testing.assert_allclose(actual["z"], make_new_rows()["z"])
    assert "1 of 53 rows" in err
    expected = wilks.fit(FORMULA, make_table()).predict(make_new_rows())
    np.testing.assert_allclose(actual["prediction"], expected, rtol=1e-9)
    status, _, err = run_cli("predict", "fit.wilks", "new.csv", "--interval", "mean")
    assert status == 2
    assert "--keep-data" in err


def test_intervals_for_chosen_rows(run_cli):
    run_cli("fit", "old.csv", FORMULA, "--save", "fit.wilks", "--keep-data")
    arguments = "--interval observation --alpha 0.2 --where x>0 --output out.csv"
    assert run_cli("predict", "fit.wilks", "new.csv", *arguments.split())[:2] == (0, "")
    rows = make_new_rows().query("x > 0")
    expected = wilks.fit(FORMULA, make_table()).predict_interval(rows, of="observation", alpha=0.2)
    actual = pd.read_csv("out.csv", index_col="row")
    assert actual.index.tolist() == (rows.index + 1).tolist()
    np.testing.assert_allclose(actual, expected, rtol=1e-7)


def test_labels_that_look_like_numbers_stay_labels(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text("y,g\n1,007\n3,007\n5,7\n7,7\n")
    (tmp_path / "b.csv").write_text("id,g\n1,007\n2,7\n")
    run_cli("fit", "a.csv", "y ~ g", "--factor", "g", "--save", "fit")
    out = run_cli("predict", "fit", "b.csv", "--where", "g != 'x'")[1]
    assert pd.read_csv(io.StringIO(out))["prediction"].tolist() == pytest.approx([2, 6])


def test_serial_numbers_are_not_parsed_as_dates(run_cli):
    run_cli("fit", "old.csv", "y ~ day", "--save", "fit")
    assert run_cli("predict", "fit", "new.csv")[0] == 0
    make_new_rows().assign(day=44000).to_csv("new.csv")
    assert "'day' was fitted as dates" in run_cli("predict", "fit", "new.csv")[2]


def test_where_time_and_seed(run_cli):
    arguments = [
        "--where",
        "(g != 'a') & v < 0.9",
        "--where",
        "day > '2020-02-01'",
        "--time",
        "day",
        "--json",
    ]
    out = run_cli("fit", "old.csv", "y ~ x", *arguments)[1]
    fit = wilks.fit(
        "y ~ x", make_table().query("g != 'a' and v < 0.9 and day > '2020-02-01'"), time="day"
    )
    assert json.loads(out)["table"]["x"] == pytest.approx(fit.table().loc["x"].to_dict())
    arguments = "--method bootstrap --reps 99 --seed 4 --table t.csv"
    assert "99 replicates, seed 4" in run_cli("fit", "old.csv", "y ~ x", *arguments.split())[1]
    expected = wilks.fit("y ~ x", make_table()).table(method="bootstrap", reps=99, seed=4)
    np.testing.assert_allclose(pd.read_csv("t.csv", index_col=0), expected, rtol=1e-7)


def test_report_and_latex(run_cli, tmp_path):
    assert run_cli("fit", "old.csv", "y ~ x", "--report", "r.html", "--table", "t.tex")[0] == 0
    assert "y ~ x" in (tmp_path / "r.html").read_text()
    assert "tabular" in (tmp_path / "t.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit old.csv y~x --save old.csv", "is an input"),
        ("fit old.csv y~x --report link.csv", "is an input"),
        ("fit link.csv y~x --table ./old.csv", "is an input"),
        ("fit old.csv y~x --save a.csv --table a.csv", "also the file of --table"),
        ("fit old.csv y~x --save absent/a", "directory that exists"),
        ("fit old.csv y~x --table a.doc", ".csv, .md or .tex"),
        ("fit old.csv y~x --keep-data", "Add --save"),
        ("fit old.csv y~x --seed 1", "--method bootstrap"),
        ("fit old.csv y~x --where x>99", "No row is left"),
        ("fit old.csv y~x --where x+1", "true or false"),
        ("fit old.csv y~x --where g", "true or false"),
        ("fit old.csv y~x --where g==b", "quotation marks"),
        ("fit old.csv y~x --where open('f')", "Unknown function"),
        ("predict old.csv new.csv", "not a saved wilks fit"),
        ("predict huber old.csv --output link.csv", "is an input"),
        ("predict huber old.csv --keep wardd", "Did you mean 'ward'"),
        ("predict solve old.csv", "no response"),
        ("predict linear old.csv", "your own 'bend'"),
    ],
)
def test_invalid_input_writes_nothing(run_cli, tmp_path, arguments, message):
    (tmp_path / "link.csv").hardlink_to("old.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    saved = {path.stem: path for path in FILES.glob("version-1/*.wilks")}
    status, out, err = run_cli(*(saved.get(word, word) for word in arguments.split()))
    assert (status, out, err.count("wilks: ")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
