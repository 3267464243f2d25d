"""Several quantiles in one fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wilks

DIRECTORY = Path(__file__).parent
ENGEL = pd.read_csv(DIRECTORY / "data" / "engel.csv")
REFERENCE = json.loads((DIRECTORY / "reference.json").read_text())["levels"]
FAMILY = wilks.Quantile([0.75, 0.25, 0.5])


@pytest.fixture(scope="module")
def fit():
    return wilks.fit("foodexp ~ income", ENGEL, family=FAMILY)


def test_coefficients_equal_those_of_quantreg(fit):
    assert list(fit.params.index[:3]) == ["q25[Intercept]", "q25[income]", "q50[Intercept]"]
    assert_allclose(fit.params, REFERENCE["coefficients"], rtol=1e-6)


@pytest.mark.parametrize("cov_type", [None, "nonrobust", "HC2"])
def test_each_level_has_the_table_and_predictions_of_its_own_fit(fit, cov_type):
    single = wilks.fit("foodexp ~ income", ENGEL, family=wilks.Quantile(0.75))
    assert_allclose(fit.table(cov_type=cov_type)[4:], single.table(cov_type=cov_type), rtol=1e-6)
    assert_allclose(fit.predict(ENGEL[:3])["q75"], single.predict(ENGEL[:3]))


def test_model_based_correlation_is_that_of_sample_quantiles(fit):
    covariance = fit.cov_params("nonrobust").iloc[1::2, 1::2].to_numpy()
    assert covariance[0, 2] / np.sqrt(covariance[0, 0] * covariance[2, 2]) == pytest.approx(
        1 / 3, abs=0.02
    )


def test_equal_slopes_is_the_test_of_their_differences(fit):
    result = fit.test("equal_slopes")
    written = fit.test("q25[income] = q50[income], q75[income] = q50[income]")
    assert result.df == 2
    assert result.p_value == pytest.approx(written.p_value, rel=0.02)
    assert max(result.p_value, REFERENCE["p_value"]) < 0.001


def test_difference_of_levels_has_a_p_value_of_alpha_at_its_limit(fit):
    lower = fit.conf_int("q75[income] - q25[income]").iloc[0, 0]
    inside, outside = (
        fit.test(f"q75[income] - q25[income] = {lower + shift}").p_value for shift in (1e-3, -1e-3)
    )
    assert inside > 0.05 > outside


def test_figure_shows_each_coefficient_by_level(fit):
    line = fit.plot().axes[1].lines[0]
    assert_allclose(line.get_xydata(), np.c_[[0.25, 0.5, 0.75], fit.params[1::2]])


@pytest.mark.parametrize("levels", [[], [0.5, 0.5], [0.5, 1], [[0.5]]])
def test_invalid_levels_are_refused(levels):
    with pytest.raises(wilks.OptionError, match="level"):
        wilks.Quantile(levels)


def test_tail_quantile_is_bounded_where_the_rank_test_is():
    fit = wilks.fit("foodexp ~ income", ENGEL, family=wilks.Quantile(0.05))
    lower, upper = fit.conf_int().loc["Intercept"]
    # quantreg's rank interval, with iid=FALSE, is (94.1, 132.4).
    assert -60 < lower < 94.1
    assert 132.4 < upper < 160
    assert_allclose(fit.test(f"Intercept = {lower - 20}").p_value, 0.045, atol=0.005)


def test_standard_errors_match_the_default_limits(fit):
    table = fit.table()
    implied = (table.upper - table.lower) / (2 * stats.t.ppf(0.975, table.df))
    assert (table.std_error > 0.999 * implied).all()
    # quantreg's pairs bootstrap gives 0.035, and Powell's sandwich 0.022.
    assert_allclose(fit.bse["q50[income]"], 0.035, rtol=0.15)


@pytest.fixture(scope="module")
def air():
    return wilks.datasets.airquality().dropna()


@pytest.fixture(scope="module")
def smooth_fits(air):
    formula = "Ozone ~ Wind + s(Temp) + offset(Day / 10)"
    return [wilks.fit(formula, air, family=wilks.Quantile(p)) for p in ([0.25, 0.75], 0.75)]


@pytest.mark.filterwarnings("error")
def test_each_level_has_the_smooth_effects_and_prediction_intervals_of_its_own_fit(
    smooth_fits, air
):
    levels, single = smooth_fits
    assert levels.curve_names == ("q25[s(Temp)]", "q75[s(Temp)]")
    assert_allclose(levels.table("q75[Wind]"), single.table("Wind"), rtol=1e-6)
    assert_allclose(levels.curve("q75[s(Temp)]"), single.curve())
    assert levels.test("q75[s(Temp)]").p_value == single.test("s(Temp)").p_value
    assert_allclose(levels.effects("Temp").loc[["q75[Temp]"]], single.effects("Temp"))
    intervals = levels.predict_interval(air[:3]).xs("q75", level="level")
    pd.testing.assert_frame_equal(intervals, single.predict_interval(air[:3]))


@pytest.mark.parametrize("keep_data", [False, True])
def test_a_saved_fit_predicts_every_level(smooth_fits, air, tmp_path, keep_data):
    levels = smooth_fits[0]
    loaded = wilks.load(levels.save(tmp_path / "levels.wilks", keep_data))
    pd.testing.assert_frame_equal(loaded.predict(air), levels.predict(air))
    assert_allclose(loaded.table(), levels.table(), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_a_saved_fit_omits_a_single_row_at_every_level(air, tmp_path):
    data = air.assign(group=["alone"] + ["a", "b"] * 55)
    fit = wilks.fit("Ozone ~ Wind + group", data, family=wilks.Quantile([0.25, 0.75]))
    loaded = wilks.load(fit.save(tmp_path / "levels.wilks"))
    omitted = loaded.params.index[loaded.params.isna()]
    assert list(omitted) == ["q25[group[T.alone]]", "q75[group[T.alone]]"]
    assert_allclose(loaded.predict(data[1:]), fit.predict(data[1:]))
    with pytest.raises(wilks.UnsupportedError, match="single fitted row"):
        loaded.predict(data[:1])


def test_fixed_effects_equal_a_factor(air):
    absorbed, factor = (
        wilks.fit(f"Ozone ~ Wind {term}", air, family=FAMILY) for term in ("| Month", "+ C(Month)")
    )
    contrast = "q75[Wind] - q25[Wind]"
    assert_allclose(absorbed.table(contrast), factor.table(contrast), rtol=1e-3)
    assert list(absorbed.fixed_effects) == ["q25[Month]", "q50[Month]", "q75[Month]"]


def test_random_effects_name_the_single_level_fit(air):
    with pytest.raises(wilks.UnsupportedError, match="one level at a time"):
        wilks.fit("Ozone ~ Wind + re(Month)", air, family=FAMILY)
