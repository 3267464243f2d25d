"""Edge cases and invalid inputs to models with kernel()."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from simulated import assert_same_fit, simulate_data

import wilks

FORMULA = "y ~ x + z + kernel(dose)"
ESTIMATORS = ["profile", "linear", "difference", "pairwise"]


def make_formula(estimator):
    return f"y ~ x + z + kernel(dose, estimator='{estimator}')"


@pytest.fixture
def data():
    return simulate_data("gaussian")


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("factor", [1e12, 1e-12])
def test_inference_is_invariant_to_units(data, estimator, factor):
    formula = make_formula(estimator)
    expected = wilks.fit(formula, data)
    assert_same_fit(wilks.fit(formula, data.assign(y=data.y * factor)), expected, factors=factor)
    scaled = data.assign(x=data.x * factor, dose=data.dose * factor)
    assert_same_fit(wilks.fit(formula, scaled), expected, factors=np.array([1 / factor, 1]))


@pytest.mark.parametrize("column", ["dose", "x", "y"])
def test_large_offset_has_no_effect(data, column):
    shifted = data.assign(**{column: data[column] + 1e9})
    assert_same_fit(wilks.fit(FORMULA, shifted), wilks.fit(FORMULA, data))


def test_nearly_collinear_columns_keep_their_precision(data):
    data["year"] = 2000 + 3 * data.z
    raw = wilks.fit("y ~ year + I(year^2) + I(year^3) + kernel(dose, h=0.2)", data)
    centred = wilks.fit("y ~ z + I(z^2) + I(z^3) + kernel(dose, h=0.2)", data)
    assert_allclose(raw.fittedvalues, centred.fittedvalues, atol=1e-4)


@pytest.mark.parametrize("column", ["y", "x", "dose", "weight", "school"])
def test_missing_value_drops_its_row(data, column):
    options = {"cluster": "school", "var_weights": "weight"}
    incomplete = data.assign(**{column: data[column].mask(data.index == 7)})
    fit = wilks.fit(FORMULA, incomplete, **options)
    assert_same_fit(fit, wilks.fit(FORMULA, data.drop(7), **options))
    assert fit.resid.index.equals(data.index.drop(7))
    assert "1 dropped" in str(fit.summary())


@pytest.mark.parametrize("estimator", ["profile", "linear", "pairwise"])
@pytest.mark.parametrize("cluster", [None, "school"])
def test_frequency_weights_are_repeated_rows(data, estimator, cluster):
    repeated = data.loc[data.index.repeat(data.weight)]
    fit = wilks.fit(make_formula(estimator), data, freq_weights="weight", cluster=cluster)
    expected = wilks.fit(make_formula(estimator), repeated, cluster=cluster)
    assert_same_fit(fit, expected)
    assert_allclose(fit.cov_params("nonrobust"), expected.cov_params("nonrobust"), rtol=1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("role", ["sampling_weights", "var_weights"])
def test_scale_of_weights_and_rows_without_any(data, estimator, role):
    weights = 100 * data.weight * (data.index > 4)
    fit = wilks.fit(make_formula(estimator), data, **{role: weights[::-1]})
    assert_same_fit(fit, wilks.fit(make_formula(estimator), data[5:], **{role: "weight"}))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_row_order_tables_and_cluster_labels(data, estimator):
    expected = wilks.fit(make_formula(estimator), data, cluster="school")
    other = data.sample(frac=1, random_state=0).assign(school=lambda d: "s" + d.school.astype(str))
    assert_same_fit(
        wilks.fit(make_formula(estimator), pl.from_pandas(other), cluster="school"), expected
    )


def test_dates(data):
    days = (3000 * data.dose).round()
    dated = data.assign(dose=pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D"))
    fit = wilks.fit("y ~ x + z + kernel(dose, h=400)", dated)
    assert_same_fit(fit, wilks.fit("y ~ x + z + kernel(dose, h=400)", data.assign(dose=days)))
    assert_allclose(fit.predict(dated), fit.fittedvalues, atol=1e-9)


def test_prediction_with_missing_values_and_beyond_the_range(data):
    fit = wilks.fit("y ~ x + site + kernel(dose)", data)
    new = pd.DataFrame({"x": [0, 0, 0, 0, None], "dose": [2, 3, 4, None, 0.5], "site": "east"})
    with pytest.warns(wilks.WilksWarning, match="3 values of 'dose'.*extended linearly"):
        predicted = fit.predict(new)
    assert_allclose(np.diff(predicted[:3], 2), 0, atol=1e-9)
    assert predicted.isna().tolist() == [False, False, False, True, True]
    with pytest.raises(wilks.WilksError, match="moon"):
        fit.predict(data.assign(site="moon"))


def test_fit_shares_nothing_with_the_table_and_survives_pickling(data):
    expected, fit = wilks.fit(FORMULA, data.copy()), wilks.fit(FORMULA, data)
    data.loc[:, ["x", "y", "dose"]] = 0.0
    assert_same_fit(pickle.loads(pickle.dumps(fit)), expected)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_zero_residuals_give_point_intervals(data, estimator):
    line = 0 if estimator == "pairwise" else 3 * data.dose
    table = wilks.fit(make_formula(estimator), data.assign(y=2 * data.x + line + 1)).table()
    assert_allclose(table[["lower", "upper"]], [[2, 2], [0, 0]], atol=1e-12)


def test_isolated_row_has_its_window_widened(data):
    data.loc[0, "dose"] = 5
    with pytest.warns(wilks.WilksWarning, match="h = 0.2.*1 rows.*widened"):
        fit = wilks.fit("y ~ x + z + kernel(dose, h=0.2)", data)
    expected = wilks.fit("y ~ x + z + kernel(dose, h=0.2)", data[1:])
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.bse, expected.bse, rtol=1e-3)


@pytest.mark.parametrize(("cluster", "size"), [(None, 1), ("school", 8)])
def test_target_with_full_leverage_has_an_unbounded_interval(data, cluster, size):
    data["treated"] = 1.0 * (data.index == 80 if size == 1 else data.school == 3)
    fit = wilks.fit("y ~ x + treated + kernel(dose)", data, cluster=cluster)
    with pytest.warns(wilks.WilksWarning, match="treated.*single"):
        table = fit.table()
    assert np.isinf(table.loc["treated", "upper"]) and np.isfinite(table.loc["x"]).all()


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x + kernel(dose, h=1e-9)", {}, "larger h"),
        ("x + kernel(dose, h=0)", {}, "h must be"),
        ("x + kernel(dose, h=-1)", {}, "h must be"),
        ("x + kernel(dose, bw=1)", {}, "no option 'bw'"),
        ("x + kernel(dose, estimator='pairwize')", {}, "'pairwise'"),
        ("kernel(dose, x)", {}, "one variable"),
        ("kernel(dosis)", {}, "'dose'"),
        ("x + kernel(site)", {}, "'site' must be numbers"),
        ("x + kernel(one)", {}, "'one' is constant"),
        ("x + kernel(log(one - 1))", {}, "-inf"),
        ("dose + kernel(dose)", {}, "holds that line"),
        ("x + I(2*dose) + kernel(dose)", {}, r"2 ?\* ?dose.*kernel\(dose\)"),
        ("x + one + kernel(dose, h=0.2)", {}, "'one' is aliased"),
        ("x + z + I(x + dose) + kernel(dose)", {}, "combination of 'x', 'I"),
        ("I(weight^2) + kernel(weight, estimator='pairwise')", {}, "do not differ in 'I"),
        ("s(x) + kernel(dose)", {}, r"also has s\(x\)"),
        ("kernel(x) + kernel(dose)", {}, r"also has kernel\(dose\)"),
        ("x + kernel(dose)", {"family": "poisson"}, r"poisson.*s\(dose\)"),
        ("x + kernel(dose)", {"family": "quantile"}, r"s\(dose\)"),
        ("x + kernel(dose)", {"cluster": "one"}, "one cluster"),
        ("x + kernel(dose)", {"var_weights": "x"}, "negative"),
        ("C(z) + kernel(dose)", {}, "only 160 rows"),
        ("x + kernel(dose, estimator='difference')", {"freq_weights": "weight"}, "freq_weights"),
        ("nl(c + exp(b*x)) + kernel(dose)", {"start": {"b": 0.5, "c": 1}}, "'c'"),
        ("nl(c*dose + exp(b*x)) + kernel(dose, h=0.2)", {"start": {"b": 0.5, "c": 1}}, "'c'"),
    ],
)
def test_refusals_name_their_cause(data, terms, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(f"y ~ {terms}", data.assign(one=1.0), **options)


def test_differences_between_tied_rows_of_a_table_sorted_by_its_response():
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=400), rng.integers(25, size=400) / 25
    y = rng.normal(x + np.sin(6 * u))
    rows = np.argsort(y)
    data = {"y": y[rows], "x": x[rows], "u": u[rows]}
    fit = wilks.fit("y ~ x + kernel(u, estimator='difference')", data)
    assert fit.params["x"] == pytest.approx(1, abs=0.15)
