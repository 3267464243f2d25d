"""Edge cases and invalid inputs to the quantile, Huber and negative binomial families."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from simulated import LINEAR, SMOOTH, assert_same_fit, simulate_data

import wilks
from wilks.errors import DataError, IdentificationError, OptionError

ROBUST = [wilks.Quantile(0.7), wilks.Huber()]
COUNTS = wilks.NegativeBinomial()
robust = pytest.mark.parametrize("family", ROBUST, ids=lambda family: family.name)
each_family = pytest.mark.parametrize("family", [*ROBUST, COUNTS], ids=lambda family: family.name)
formulas = pytest.mark.parametrize("formula", [LINEAR, SMOOTH], ids=["linear", "smooth"])


def make_table(family):
    if family is not COUNTS:
        return simulate_data("gaussian")
    data = simulate_data("gamma")
    return data.assign(y=np.random.default_rng(1).poisson(5 * data["y"]) * 1.0)


@robust
@formulas
@pytest.mark.parametrize("factor", [1e12, 1e-12])
def test_units_of_the_response(family, formula, factor):
    data = make_table(family)
    scaled = wilks.fit(formula, data.assign(y=data["y"] * factor), family=family)
    assert_same_fit(scaled, wilks.fit(formula, data, family=family), factors=factor)


@each_family
@formulas
@pytest.mark.parametrize("factor", [1e12, 1e4, 1e-4, 1e-12])
def test_units_of_a_column(family, formula, factor):
    data = make_table(family)
    transformed = data.assign(x=data["x"] * factor, dose=data["dose"] + 1e6)
    expected = wilks.fit(formula, data, family=family)
    assert_same_fit(
        wilks.fit(formula, transformed, family=family), expected, factors=[1, 1 / factor, 1]
    )


@robust
def test_response_far_from_zero(family):
    data = make_table(family)
    shifted = wilks.fit(LINEAR, data.assign(y=data["y"] + 1e7), family=family)
    assert_allclose(
        shifted.conf_int("x"), wilks.fit(LINEAR, data, family=family).conf_int("x"), 1e-3
    )


@robust
@formulas
def test_size_of_an_outlier_does_not_affect_the_result(family, formula):
    data = make_table(family)
    moderate, extreme = (
        data.assign(y=data["y"].where(data.index != 5, size)) for size in (1e3, 1e12)
    )
    assert_same_fit(*(wilks.fit(formula, sample, family=family) for sample in (extreme, moderate)))


@each_family
@formulas
@pytest.mark.parametrize("cluster", [None, "school"])
def test_frequency_weights_are_repeated_rows(family, formula, cluster):
    data = make_table(family)
    repeated = data.loc[data.index.repeat(data["weight"].astype(int))]
    counted = wilks.fit(formula, data, family=family, freq_weights="weight", cluster=cluster)
    assert_same_fit(counted, wilks.fit(formula, repeated, family=family, cluster=cluster))


@each_family
def test_scale_of_sampling_weights(family):
    data = make_table(family)
    fits = [
        wilks.fit(SMOOTH, data, family=family, sampling_weights=data["weight"] * factor)
        for factor in (1, 100)
    ]
    assert_same_fit(*fits)


@robust
@formulas
def test_scale_of_variance_weights(family, formula):
    data = make_table(family)
    fits = [
        wilks.fit(formula, data, family=family, var_weights=data["weight"] * f) for f in (1, 1e4)
    ]
    assert_same_fit(*fits)
    assert_allclose(*(fit.cov_params("nonrobust") for fit in fits), rtol=1e-3)


@each_family
def test_missing_values_zero_weights_and_row_order(family):
    data = make_table(family)
    incomplete = data.assign(x=data["x"].where(data.index >= 5), weight=(data.index < 150) * 1.0)
    fit = wilks.fit(SMOOTH, incomplete[::-1], family=family, var_weights="weight")
    assert fit.nobs == 145
    assert_same_fit(fit, wilks.fit(SMOOTH, data[5:150], family=family))
    predicted = fit.predict(incomplete[:150])
    assert predicted[:5].isna().all()
    assert_allclose(predicted[5:], fit.fittedvalues.sort_index())


@each_family
def test_unidentified_models(family):
    data = make_table(family)
    with pytest.raises(IdentificationError, match="twice"):
        wilks.fit("y ~ x + twice", data.assign(twice=2 * data["x"]), family=family)
    with pytest.raises(IdentificationError, match="only 2 rows"):
        wilks.fit(LINEAR, data[:2], family=family)


@each_family
def test_singleton_level_needs_a_working_variance(family):
    data = make_table(family)
    data.loc[data["y"].idxmax(), "site"] = "lone"
    with pytest.warns(wilks.WilksWarning, match="leverage 1"):
        table = wilks.fit("y ~ x + site", data, family=family).table()
    is_unbounded = table.loc["site[T.lone]", ["lower", "upper"]].tolist() == [-np.inf, np.inf]
    assert is_unbounded == (family in ROBUST)
    assert np.isfinite(table.drop("site[T.lone]")).all(axis=None)


@each_family
def test_one_treated_cluster_needs_a_working_variance(family):
    data = make_table(family).assign(treated=lambda data: (data["school"] == 3) * 1.0)
    with pytest.warns(wilks.WilksWarning, match="single cluster"):
        table = wilks.fit("y ~ x + treated", data, family=family, cluster="school").table()
    assert np.isnan(table.loc["treated", "std_error"]) == (family in ROBUST)
    assert np.isfinite(table.loc["x"]).all()


@robust
@formulas
@pytest.mark.parametrize("slope", [2, 0])
def test_zero_residuals_give_point_intervals(family, formula, slope):
    data = make_table(family)
    table = wilks.fit(formula, data.assign(y=3 + slope * data["x"]), family=family).table(
        ["x", "z"]
    )
    assert_allclose(table[["lower", "upper"]], [[slope, slope], [0, 0]], atol=1e-9)


def test_mostly_zero_residuals():
    data = simulate_data("gaussian")
    data["y"] = (2 * data["x"]).where(data.index % 10 > 0, data["y"])
    with pytest.raises(DataError, match="family='quantile'"):
        wilks.fit(LINEAR, data, family="huber")
    assert_allclose(wilks.fit(LINEAR, data, family="quantile").conf_int("x"), 2, atol=1e-5)


@formulas
def test_counts_that_are_not_overdispersed(formula):
    data = simulate_data("binomial").assign(y=lambda data: data["y"] + 2)
    with pytest.warns(wilks.WilksWarning, match="no more than Poisson"):
        fit = wilks.fit(formula, data, family="negative_binomial")
    assert_same_fit(fit, wilks.fit(formula, data, family="poisson"))
    assert "shape inf" in str(fit.summary())


def test_counts_that_are_zero_in_a_level_or_separated():
    data = make_table(COUNTS)
    zeroed = data.assign(y=data["y"] * (data["site"] != "west"))
    with pytest.warns(wilks.WilksWarning, match="set aside"):
        fit = wilks.fit("y ~ x + z + site", zeroed, family=COUNTS)
    assert_same_fit(fit, wilks.fit("y ~ x + z + site", data.query("site != 'west'"), family=COUNTS))
    with pytest.warns(wilks.WilksWarning, match="separated by 'west'"):
        fit = wilks.fit("y ~ x + west", zeroed.eval("west = (site == 'west') * 1.0"), family=COUNTS)
    assert -20 < fit.params["west"] < fit.conf_int("west").iloc[0, 1] < 0


def test_responses_out_of_range():
    with pytest.raises(DataError, match="negative_binomial family needs counts"):
        wilks.fit(LINEAR, simulate_data("gaussian"), family="negative_binomial")
    with pytest.raises(DataError, match="needs numbers"):
        wilks.fit("site ~ x", simulate_data("gaussian"), family="quantile")


@pytest.mark.parametrize(
    ("kind", "value"),
    [("Quantile", 90), ("Quantile", 0), ("Quantile", "a"), ("Huber", 0), ("NegativeBinomial", -1)],
)
def test_invalid_options(kind, value):
    with pytest.raises(OptionError, match=repr(value)):
        getattr(wilks, kind)(value)


@each_family
def test_pickled_fit(family):
    fit = wilks.fit(SMOOTH, make_table(family), family=family)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).table(), fit.table())
