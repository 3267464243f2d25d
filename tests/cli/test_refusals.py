import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@pytest.fixture
def data():
    y, x = np.random.default_rng(0).normal(10, size=(2, 30)).round(2)
    return pd.DataFrame({"y": y, "x": x, "site": ["north", "south"] * 15})


@pytest.mark.parametrize("code", ["-9999", "-9.99"])
def test_missing_code_names_line_and_option(run_command, get_error, fit_json, data, tmp_path, code):
    fit_json_arguments = "data.csv", "y ~ x"
    data.to_csv("data.csv", index=False)
    fit_json(*fit_json_arguments, "--save", "fit.wilks")
    data.loc[3, "x"] = float(code)
    (tmp_path / "data.csv").write_text("A title\n\n" + data.to_csv(index=False))
    for arguments in (("fit", *fit_json_arguments), ("predict", "fit.wilks", "data.csv")):
        error = get_error(*arguments, "--missing", "n.d.")
        assert all(part in error for part in ("line 7", f"--missing {code}", "--missing NA"))
        assert run_command(*arguments, "--missing", "NA")[0] == 0
    assert fit_json(*fit_json_arguments, "--missing", code)["nobs"] == 29


def test_misspelt_label_names_option(get_error, fit_json, data):
    data.loc[4, "site"] = "NORTH"
    data.to_csv("data.csv", index=False)
    error = get_error("fit", "data.csv", "y ~ site")
    assert "'NORTH'" in error and "--factor 'site'" in error
    assert len(fit_json("data.csv", "y ~ site", "--factor", "site")["params"]) == 3


@pytest.mark.parametrize("name", ["data.csv", "data.xlsx", "data.dta"])
def test_totals_row_labelled_in_unused_column_is_refused(get_error, fit_json, data, name):
    data = data[["y", "x"]].rename(index="store {}".format)
    data.loc["Total"] = data.mean()
    if name == "data.dta":
        pyreadstat.write_dta(data.reset_index(names="store"), name)
        assert "Row 31, labelled 'Total'" in get_error("fit", name, "y ~ x")
    else:
        (data.to_csv if name == "data.csv" else data.to_excel)(name)
        error = get_error("fit", name, "y ~ x")
        assert "Line 32, labelled 'Total'" in error and "--skip 32" in error
        assert fit_json(name, "y ~ x", "--skip", "32")["nobs"] == 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit a.csv y~x --time g --time=h", "--time takes one value"),
        ("fit a.csv y~x --save a --json --save b", "--save takes one value"),
        ("predict fit a.csv --alpha 0.1 --alpha 0.2", "--alpha takes one value"),
        ("study script.py --seed 1 --seed 2", "--seed takes one value"),
        ("fit a.csv y~x --alpha 95", "alpha must"),
        ("predict fit a.csv --alpha nan", "alpha must"),
        ("fit a.csv y~x --method bootstrap --reps 1000000000", "reps must"),
        ("fit a.csv y~x --method bootstrap --seed -1", "--seed must"),
        ("fit a.csv y~x --method walt", "Did you mean 'wald'"),
        ("fit a.csv y~x --skip 0", "--skip counts"),
        ("study script.py --reps 1000000000", "reps must"),
        ("study script.py --workers 100000", "workers"),
        ("study script.py --checkpoint script.py", "is an input"),
        ("fit parts y~x --save parts/a.parquet", "is an input"),
        ("predict script.py a.csv --output script.py", "is an input"),
    ],
)
def test_option_is_refused_before_any_work(get_error, tmp_path, arguments, message):
    (tmp_path / "script.py").write_text("raise SystemExit('The script must not run.')")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "a.parquet").touch()
    assert message in get_error(*arguments.split())


@pytest.mark.skipif(sys.platform != "linux", reason="requires /dev/full")
@pytest.mark.parametrize("reason", ["No space left", "Broken pipe"])
def test_unwritable_output_gives_one_message(reason):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as device, open(writer, "w") as pipe:
        output = pipe if reason == "Broken pipe" else device
        command = [sys.executable, "-m", "wilks", "fit", "--help"]
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert reason in process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_FSIZE")
def test_partial_write_of_unbuffered_output_is_reported(tmp_path):
    script = (
        "import resource, sys, wilks.cli;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); sys.exit(wilks.cli.main())"
    )
    with (tmp_path / "help.txt").open("w") as output:
        command = [sys.executable, "-uBc", script, "fit", "--help"]
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr.count("Cannot write")) == (2, 1)
