"""Targets whose column is nearly a function of a smooth's variable."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks

DIRECTORY = Path(__file__).parent
MGCV = json.loads((DIRECTORY / "concurvity_reference.json").read_text())
CASES = {
    "seatbelts": ("log(drivers) ~ log(price) + law + C(month) + s(time)", "log(price)"),
    "iris": ("sepal ~ species + s(petal)", "species[T.versicolor]"),
}
COLUMNS = ["estimate", "std_error", "lower", "upper"]
SMALL_IRIS_FORMULA = "sepal ~ species + s(petal, k=12)"

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly a function")


def read_data(name):
    return pd.read_csv(DIRECTORY / "data" / f"{name}.csv")


@pytest.mark.parametrize("name", CASES)
def test_estimate_agrees_with_mgcv_and_has_a_notice(name):
    formula, target = CASES[name]
    fit = wilks.fit(formula, read_data(name))
    with pytest.warns(wilks.WilksWarning, match=r"nearly a function of the variables of s\("):
        row = fit.table(target).iloc[0]
    assert abs(row.estimate - MGCV[name]["estimate"]) < row.std_error
    assert 1.2 < row.std_error / fit.table(target, cov_type="nonrobust").std_error.iloc[0] < 2.3


def test_column_with_its_own_noise_is_undersmoothed_fully():
    random = np.random.default_rng(0)
    u = random.uniform(size=1000)
    wave = np.sin(50 * np.pi * u)
    x = wave + 0.3 * random.normal(size=1000)
    fit = wilks.fit("y ~ x + s(u)", {"x": x, "u": u, "y": x + wave / 2 + random.normal(size=1000)})
    row = fit.table("x").iloc[0]
    # Only the noise in x is left, so the standard error is 1/(0.3·√1000).
    assert row.std_error == pytest.approx(0.105, rel=0.15)
    assert row.lower < 1 < row.upper
    assert not fit.notices


def test_target_does_not_depend_on_the_other_targets_or_on_units():
    data, target = read_data("iris"), CASES["iris"][1]
    expected = wilks.fit(SMALL_IRIS_FORMULA, data).table().loc[[target], COLUMNS]
    scaled = data.assign(sepal=1e6 * data.sepal, petal=data.petal / 100).iloc[::-1]
    assert_allclose(
        wilks.fit(SMALL_IRIS_FORMULA, scaled).table(target)[COLUMNS], 1e6 * expected, rtol=2e-3
    )


def test_frequency_weights_equal_repeated_rows():
    data = read_data("iris").assign(repeats=np.arange(150) % 2 + 1)
    weighted = wilks.fit(SMALL_IRIS_FORMULA, data, freq_weights="repeats").table()
    repeated = wilks.fit(SMALL_IRIS_FORMULA, data.loc[data.index.repeat(data.repeats)]).table()
    assert_allclose(weighted[COLUMNS], repeated[COLUMNS], rtol=2e-3)


def test_partitions_equal_rows_in_memory(tmp_path):
    data = read_data("iris")
    data.to_parquet(tmp_path / "iris.parquet", row_group_size=60)
    tables = [
        wilks.fit(SMALL_IRIS_FORMULA, source).table()[COLUMNS]
        for source in (data, tmp_path / "iris.parquet")
    ]
    assert_allclose(*tables, rtol=2e-3)


def test_effects_and_covariance_describe_the_table():
    fit = wilks.fit(SMALL_IRIS_FORMULA, read_data("iris"))
    table, covariance = fit.table(), fit.cov_params().to_numpy()
    assert_allclose(fit.effects("species")[COLUMNS], table[COLUMNS][1:], rtol=1e-3)
    assert_allclose(covariance.diagonal(), table.std_error**2)
    # Both contrasts cross the same gap in petal length.
    assert 0.85 < covariance[1, 2] / table.std_error[1:].prod() < 1


def test_joint_test_does_not_depend_on_the_baseline():
    data = read_data("iris")
    renamed = data.assign(species=data.species.replace("virginica", "a"))
    first, second = (
        wilks.fit(SMALL_IRIS_FORMULA, each).test("species") for each in (data, renamed)
    )
    assert first.p_value == pytest.approx(second.p_value, rel=0.01)
    assert first.df == 2


def test_step_within_its_limit_has_the_notice():
    u = np.arange(600) % 40
    y = np.random.default_rng(0).normal(np.sin(u / 4))
    fit = wilks.fit("y ~ I(u > 20) + s(u)", {"y": y, "u": u})
    with pytest.warns(wilks.WilksWarning, match="nearly a function"):
        fit.table()


def test_step_beside_a_straight_smooth_has_the_notice_and_a_noisy_column_has_none():
    u, (x, noise) = np.linspace(0, 1, 300), np.random.default_rng(0).normal(size=(2, 300))
    # Without its low frequencies, the noise leaves REML no curvature to fit.
    noise = np.diff(noise, prepend=0)
    data = {"y": u + noise, "u": u, "x": x + 2 * u, "step": 1.0 * (u > 0.5)}
    fit = wilks.fit("y ~ step + x + s(u)", data)
    assert fit.edf < 4.05
    fit.table("x")
    assert not fit.notices
    with pytest.warns(wilks.WilksWarning, match="'step' is nearly a function"):
        fit.table("step")


def test_average_slope_of_a_smooth_has_no_notice():
    fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
    assert fit.effects("Temp").lower.item() > 0
    assert not any("nearly a function" in notice for notice in fit.notices)
