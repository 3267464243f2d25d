"""Regression discontinuities against rdrobust, and their properties, checks and refusals."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from causal.make_discontinuity_reference import CASES, read_senate

import wilks
from wilks.cli import main

REFERENCE = json.loads(Path(__file__).with_name("discontinuity.json").read_text())
SENATE = read_senate()


def fit_senate(formula="vote ~ 1", data=SENATE, **options):
    return wilks.discontinuity(formula, data, **{"running": "margin", "cutoff": 0} | options)


def simulate_rows(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, size)
    return pd.DataFrame({"x": x, "y": np.sin(3 * x) + (x >= 0) + 0.3 * rng.normal(size=size)})


def fit_rows(data, formula="y ~ 1", **options):
    return wilks.discontinuity(formula, data, **{"running": "x", "cutoff": 0} | options)


@pytest.mark.parametrize("name", CASES)
def test_estimates_equal_rdrobust(name):
    case, expected = CASES[name], REFERENCE[name]
    fit = fit_senate(
        f"vote ~ {case.get('covs', 1)}",
        cutoff=case.get("c", 0),
        bandwidth=case["h"],
        kernel=case.get("kernel", "triangular"),
        treatment=case.get("fuzzy"),
        sampling_weights=case.get("weights"),
    )
    assert fit.uncorrected_params["effect"] == pytest.approx(expected["conventional"], rel=1e-8)
    if "covs" not in case:  # rdrobust's errors take the covariates' slopes as known.
        assert fit.cov_params("HC0").iloc[0, 0] ** 0.5 == pytest.approx(expected["hc0"], rel=1e-7)
    if name in ("triangular", "uniform", "weights"):
        assert fit.params["effect"] == pytest.approx(expected["corrected"], rel=1e-8)


@pytest.mark.parametrize("options", [{}, {"treatment": "treated"}, {"cluster": "state"}])
def test_units_and_row_order_change_no_conclusion(options):
    expected = fit_senate("vote ~ year", **options).table()
    changed = SENATE.sample(frac=1, random_state=1)
    changed = changed.assign(vote=changed["vote"] * 1e9, margin=changed["margin"] / 1e6 + 1)
    table = fit_senate("vote ~ year + margin", changed, cutoff=1, **options).table()
    columns = ["estimate", "std_error", "lower", "upper"]
    np.testing.assert_allclose(table[columns] / 1e9, expected[columns], 1e-5)


def test_bandwidth_follows_the_curvature():
    data = simulate_rows(50_000)
    curved = fit_rows(data.assign(y=data["y"] + np.sin(15 * data["x"])))
    straight = fit_rows(data.assign(y=data["y"] - np.sin(3 * data["x"])))
    assert curved.nobs < straight.nobs / 3
    for fit in (curved, straight):
        assert abs(fit.params["effect"] - 1) < 3 * fit.bse["effect"]
    assert np.isfinite(curved.diagnose().table.loc["effect", "bias"])


def test_discrete_running_variable_without_noise():
    x = np.repeat(np.arange(-3, 3), 20)
    fit = fit_rows({"x": x, "y": x * x + 2.0 * (x >= 0)})
    np.testing.assert_allclose(fit.conf_int(), [[2, 2]], 1e-9)


def test_dates_as_the_running_variable():
    data = simulate_rows(600).assign(x=lambda data: np.floor(100 * data["x"]))
    dates = data.assign(x=pd.Timestamp("2020-03-01") + pd.to_timedelta(data["x"], "D"))
    fit = fit_rows(dates, cutoff="2020-03-01")
    pd.testing.assert_frame_equal(fit.table(), fit_rows(data).table())
    assert "x = 2020-03-01" in str(fit.summary())


def test_full_compliance_is_the_sharp_design():
    data = simulate_rows(2000).assign(d=lambda data: data["x"] >= 0)
    fuzzy, sharp = fit_rows(data, treatment="d", bandwidth=0.5), fit_rows(data, bandwidth=0.5)
    np.testing.assert_allclose(fuzzy.conf_int(), sharp.conf_int(), 1e-2)


def test_first_stage_is_that_of_the_local_quadratic():
    rows = SENATE.dropna().eval("above = margin >= 0").query("abs(margin) <= 30")
    formula = "vote ~ (margin + I(margin^2)) * above - above | treated ~ above"
    expected = wilks.fit(formula, rows.astype({"above": float})).first_stage
    fit = fit_senate(treatment="treated", bandwidth=30, kernel="uniform")
    pd.testing.assert_frame_equal(fit.first_stage, expected)


def test_treatment_without_a_jump_has_an_unbounded_interval():
    data = simulate_rows(1000).assign(d=np.arange(1000) % 2)
    with pytest.warns(wilks.WilksWarning, match="weak"):
        assert np.isinf(fit_rows(data, treatment="d").conf_int()).all(axis=None)


@pytest.mark.parametrize("step", [1e-9, 0.05])
def test_sorting_is_detected(step):
    data = simulate_rows(8000).assign(x=lambda data: np.floor(data["x"] / step) * step)
    assert fit_rows(data).test("sorting").p_value > 0.05
    moves = data["x"].between(-0.2, 0, "left") & (data.index % 2 == 0)
    fit = fit_rows(data.assign(x=data["x"].mask(moves, data["x"] + 0.2)))
    assert fit.test("sorting").p_value < 1e-4
    assert "density of the running variable jumps" in str(fit.summary())


@pytest.mark.parametrize("keep_data", [False, True])
def test_saved_fit_keeps_its_table_and_figure(keep_data, tmp_path):
    fit = fit_senate("vote ~ year", treatment="treated", cluster="state")
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", keep_data))
    assert str(loaded.summary()) == str(fit.summary())
    assert [axes.get_ylabel() for axes in loaded.plot().axes] == ["vote", "treated"]
    if keep_data:
        assert loaded.test("sorting") == fit.test("sorting")


def test_other_members_of_fit(tmp_path):
    fit = fit_senate(bandwidth=20)
    assert "Design" in fit.report(tmp_path / "fit.html").read_text()
    assert list(wilks.compare([fit, fit_senate()]).table.index) == ["effect"]
    assert pickle.loads(pickle.dumps(fit)).table().equals(fit.table())
    assert fit.bootstrap(200).std()["effect"] == pytest.approx(1.4, rel=0.2)
    variance = fit.influence().pow(2).sum()["effect"]
    assert variance == pytest.approx(fit.cov_params("HC0").iloc[0, 0])
    for call in (fit.predict, fit.effects, fit.curve):
        with pytest.raises(wilks.UnsupportedError, match="Use `table`"):
            call()


def test_command_line(tmp_path, capsys):
    SENATE.to_csv(path := tmp_path / "senate.csv", index=False)
    options = ["--running", "margin", "--cutoff", "-1", "--cluster", "state", "--json"]
    assert main(["discontinuity", str(path), "vote ~ 1", *options]) == 0
    expected = fit_senate(cutoff=-1, cluster="state").params["effect"]
    assert json.loads(capsys.readouterr().out)["params"]["effect"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 200}, "has 0 at or above"),
        ({"cutoff": np.nan}, "cutoff must be"),
        ({"bandwidth": 0.05}, "raise bandwidth"),
        ({"bandwidth": -1}, "positive number"),
        ({"kernel": "triangle"}, "triangular"),
        ({"running": "margn"}, "margin"),
        ({"running": None}, "needs `running`"),
        ({"treatment": "vote"}, "differ from the response"),
        ({"formula": "vote ~ s(year)"}, r"does not take 's\(year\)'"),
    ],
)
def test_invalid_input_is_refused(options, message):
    with pytest.raises(wilks.WilksError, match=message):
        fit_senate(**options)
