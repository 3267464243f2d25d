"""Event studies against fixest's sunab, and their properties, checks and refusals."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

REFERENCE = json.loads(Path(__file__).with_name("event_study.json").read_text())
CASTLE = wilks.datasets.castle().eval("weight = 1 + state % 3")
CASES = {
    "balanced": {},
    "covariate": {"formula": "log(homicide) ~ unemployment"},
    "weights": {"sampling_weights": "weight"},
    "unbalanced": {"data": CASTLE.query("(state + year) % 7 != 0 | year == law - 1")},
    "no_never_treated": {"data": CASTLE.dropna()},
}


def fit_castle(formula="log(homicide) ~ 1", data=CASTLE, **options):
    columns = {"unit": "state", "time": "year", "adoption": "law"}
    return wilks.event_study(formula, data, **columns | options)


@pytest.mark.parametrize("name", CASES)
def test_estimates_equal_sunab(name):
    fit, expected = fit_castle(**CASES[name]), REFERENCE[name]
    assert list(fit.params.index) == expected["names"]
    np.testing.assert_allclose(fit.params, expected["estimates"], 1e-7)
    np.testing.assert_allclose(np.diag(fit.cov_params("CR0")) ** 0.5, expected["cr0"], 1e-6, 2e-8)


def test_heterogeneous_effects_are_recovered_exactly():
    data = CASTLE.sample(frac=0.6, random_state=3).sort_index()
    since = data["year"] - data["law"]
    effect = ((1 + since) * (data["law"] - 2003)).where(since >= 0)
    data["y"] = data["state"] ** 0.5 + np.sin(data["year"]) + effect.fillna(0)
    estimates = fit_castle("y ~ 1", data).params
    assert estimates["effect"] == pytest.approx(effect.mean())
    assert estimates["effect[1]"] == pytest.approx(effect[since == 1].mean())
    assert estimates["effect[-3]"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "recode",
    [
        lambda year: 2 * year,
        lambda year: year / 10,
        lambda year: 100 * (year // 4) + year % 4,
        lambda year: pd.to_datetime(year.astype("Int64").astype("string"), format="%Y"),
    ],
)
def test_coding_and_row_order_change_nothing(recode):
    data = CASTLE.sample(frac=1, random_state=0)
    data = data.assign(year=recode(data["year"]), law=recode(data["law"]), state=data["state"] * 9)
    table = fit_castle("log(homicide) ~ 1 | state + year", data).table()
    pd.testing.assert_frame_equal(table, fit_castle().table(), rtol=1e-6)


def test_a_missing_period_still_counts():
    estimates = fit_castle(data=CASTLE.query("year != 2009")).params
    assert estimates["effect[5]"] == pytest.approx(fit_castle().params["effect[5]"])


@pytest.mark.parametrize("never", [np.inf, 2011, 9999])
def test_adoption_after_the_sample_is_never(never):
    assert fit_castle(data=CASTLE.fillna({"law": never})).params.equals(fit_castle().params)


def test_always_treated_units_are_set_aside():
    fit = fit_castle(data=CASTLE.assign(law=CASTLE["law"].mask(CASTLE["state"] <= 2, 1990)))
    np.testing.assert_allclose(fit.table(), fit_castle(data=CASTLE.query("state > 2")).table())
    assert "treated from the first period on (2)" in fit.notices[0]


def test_pre_trend_is_detected():
    assert fit_castle().test("pre_trends").p_value > 0.05
    trend = 0.1 * CASTLE["year"] * CASTLE["law"].notna()
    fit = fit_castle("I(log(homicide) + trend) ~ 1", CASTLE.assign(trend=trend))
    test = fit.test("pre_trends")
    assert (test.df, test.p_value < 0.01) == (8, True)
    assert "before adoption are not all zero" in str(fit.summary())


def test_simultaneous_band_lies_between_pointwise_and_bonferroni():
    fit = fit_castle()
    curve = fit.curve().drop(-1)
    np.testing.assert_allclose(curve["upper"], fit.conf_int()["upper"].iloc[1:])
    bonferroni = fit.conf_int(alpha=0.05 / len(curve))["upper"].iloc[1:].to_numpy()
    assert curve["simultaneous_upper"].between(curve["upper"], bonferroni, "neither").all()


@pytest.mark.parametrize("keep_data", [False, True])
def test_saved_fit_keeps_its_table_and_figure(keep_data, tmp_path):
    fit = fit_castle("log(homicide) ~ unemployment", CASTLE.query("year > 2002"))
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", keep_data))
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.curve(), fit.curve())
    assert [axes.get_xlabel() for axes in loaded.plot().axes] == ["periods since adoption"]


def test_command_line(tmp_path, capsys):
    CASTLE.to_csv(path := tmp_path / "castle.csv", index=False)
    options = ["--unit", "state", "--time", "year", "--adoption", "law", "--json"]
    options += ["--report", str(tmp_path / "castle.html"), "--target", "effect[1] - effect[-2]"]
    assert main(["event-study", str(path), "log(homicide) ~ 1", *options]) == 0
    assert json.loads(capsys.readouterr().out)["params"] == pytest.approx(dict(fit_castle().params))


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (1.0 * (CASTLE["year"] >= CASTLE["law"]), "varies within the unit"),
        (CASTLE["law"].fillna(0), "is 0 for some units"),
        (np.nan, "no unit is treated"),
        (2005, "No unit is observed before and after"),
        ("2005", "holds text"),
    ],
)
def test_invalid_adoption_is_refused(law, message):
    with pytest.raises(wilks.DataError, match=message):
        fit_castle(data=CASTLE.assign(law=law))


def test_covariate_that_the_effects_absorb_is_refused():
    with pytest.raises(wilks.IdentificationError, match="weight"):
        fit_castle("homicide ~ weight")


def simulate_lone_adopters(treated_scale):
    """Five units that adopt in different periods, beside 200 others. All are random walks."""
    unit, time = np.indices((205, 12)).reshape(2, -1)
    y = np.random.default_rng(0).normal(size=(205, 12)).cumsum(axis=1).ravel()
    y[unit < 5] *= treated_scale
    return {"y": y, "state": unit, "year": time, "law": np.where(unit < 5, unit + 6, np.nan)}


def test_lone_adopters_borrow_the_covariance_between_periods():
    fit = fit_castle("y ~ 1", simulate_lone_adopters(0.5))
    # A walk of unit steps has a variance of k + 1 from the reference period to period k.
    np.testing.assert_allclose(fit.bse[["effect[0]", "effect[1]"]] ** 2, [1 / 5, 2 / 5], 0.15)
    assert fit.table().loc["effect", "df"] > 8
    assert fit.test("pre_trends").p_value > 0.5


def test_lone_adopters_show_their_variance_before_adoption():
    std_error = fit_castle("y ~ 1", simulate_lone_adopters(4)).bse["effect[0]"]
    assert std_error == pytest.approx(4 / 5**0.5, rel=0.3)
