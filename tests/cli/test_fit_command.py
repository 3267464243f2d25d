import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.cli import main
from wilks.datasets import airquality

FORMULA = "log(Ozone) ~ Solar.R + Wind + s(Temp)"


@pytest.fixture
def air():
    return airquality().assign(hot=lambda days: (days["Temp"] > 80).astype(int), tries=31)


@pytest.fixture
def run_cli(air, tmp_path, capsys):
    air.to_csv(tmp_path / "air.csv", index=False)

    def run_main(*arguments):
        status = main(["fit", str(tmp_path / "air.csv"), *arguments])
        return status, *capsys.readouterr()

    return run_main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "FORMULA"),
        ([FORMULA, "--clustr", "Month"], "--cluster"),
        ([FORMULA, "--alpha", "small"], "--alpha"),
        ([FORMULA, "--start", "b1"], "NAME=NUMBER"),
        ([FORMULA, "--start", "b1=1,b2=2"], "not a number"),
        ([FORMULA, "--start", "b=1", "--start", "b=2"], "twice"),
        ([FORMULA, "--bounds", "b=0"], "LOWER:UPPER"),
        ([FORMULA, "--family", "poisson", "--link", "probit"], "--family binomial"),
        ([FORMULA, "--encoding", "klingon"], "--encoding"),
        ([FORMULA, "--separator", ";;"], "--separator"),
        ([FORMULA, "--factor", "month"], "Did you mean 'Month'"),
        (["Ozone ~ Wnd"], "Wind"),
        ([FORMULA, "--family", "poison"], "poisson"),
    ],
)
def test_invalid_input_is_one_message_and_status_2(run_cli, arguments, message):
    status, out, err = run_cli(*arguments)
    assert (status, out) == (2, "")
    assert err.count("wilks: ") == 1
    assert message in err


def test_prints_the_summary(run_cli, air):
    status, out, _ = run_cli(FORMULA)
    assert (status, out) == (0, f"{wilks.fit(FORMULA, air).summary()}\n")


@pytest.mark.parametrize(
    ("formula", "arguments", "model", "inference"),
    [
        (FORMULA, "", {}, {}),
        (FORMULA, "--target Wind --alpha 0.1", {}, {"targets": ["Wind"], "alpha": 0.1}),
        ("Ozone ~ Wind", "--cluster Day --cov-type CR1", {"cluster": "Day"}, {"cov_type": "CR1"}),
        ("Ozone ~ Wind", "--freq-weights Day", {"freq_weights": "Day"}, {}),
        ("Ozone ~ Wind", "--var-weights Day", {"var_weights": "Day"}, {}),
        ("Ozone ~ Wind", "--sampling-weights Day", {"sampling_weights": "Day"}, {}),
        (
            "Day ~ Wind",
            "--family binomial --trials tries --method profile",
            {"family": "binomial", "trials": "tries"},
            {"method": "profile"},
        ),
    ],
)
def test_json_equals_the_librarys_table(run_cli, air, formula, arguments, model, inference):
    status, out, _ = run_cli(formula, "--json", *arguments.split())
    document = json.loads(out, parse_constant=pytest.fail)
    fit = wilks.fit(formula, air, **model)
    table = pd.DataFrame.from_dict(document["table"], orient="index").astype(float)
    expected = fit.table(**inference)
    assert (status, document["nobs"]) == (0, fit.nobs)
    assert (list(table.index), list(table)) == (list(expected.index), list(expected))
    np.testing.assert_allclose(table, expected, rtol=1e-8)


def test_link(run_cli, air):
    _, out, _ = run_cli("hot ~ Wind", "--link", "probit", "--json")
    fit = wilks.fit("hot ~ Wind", air, family=wilks.Binomial(link="probit"))
    assert json.loads(out)["params"] == pytest.approx(fit.params.to_dict())


def test_json_marks_corrected_estimates_and_gives_the_maximizer(run_cli, air):
    formula = "log(Ozone) ~ Wind + ridge(Temp, Solar.R, Month, Day)"
    document, fit = json.loads(run_cli(formula, "--json")[1]), wilks.fit(formula, air)
    assert document["params"] == pytest.approx(fit.params.to_dict())
    assert document["uncorrected_params"] == pytest.approx(fit.uncorrected_params.to_dict())
    assert document["corrected"] == ["Temp"]
    conventional = json.loads(run_cli(formula, "--json", "--cov-type", "HC2")[1])
    assert (conventional["params"], conventional["corrected"]) == (
        document["uncorrected_params"],
        [],
    )


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "wilks", "fit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "--cluster" in process.stdout
    assert "typer" in imported
    assert not imported & {"pandas", "scipy", "numba", "pyarrow"}


def test_several_values_may_follow_one_start_or_bounds(run_cli, air):
    formula, start = "Ozone ~ nl(a*exp(-b*Wind))", {"a": 100, "b": 0.1}
    out = run_cli("--start", "a=100", "b=0.1", formula, "--bounds", "a=0:", "b=0:1", "--json")[1]
    expected = wilks.fit(formula, air, start=start).params.to_dict()
    assert json.loads(out)["params"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("Ozone > 30 | Month == 6", "Ozone > 30 or Month == 6"),
        ("!(Ozone > 30 & Month == 6)", "Ozone <= 30 or Month != 6"),
        ("!(Ozone > 30 | Month == 6)", "Ozone <= 30 and Month != 6"),
    ],
)
def test_missing_value_drops_only_rows_that_it_leaves_undecided(run_cli, air, condition, rows):
    out = run_cli("Temp ~ Wind", "--where", condition, "--json")[1]
    assert json.loads(out)["nobs"] == len(air.query(rows))
