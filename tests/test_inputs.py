"""Edge cases give the right result, and invalid inputs an error that names the cause."""

import pickle

import catalogue
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from simulated import (
    FAMILIES,
    LINEAR,
    SMOOTH,
    assert_same_fit,
    assert_same_table,
    compute_wald_errors,
    simulate_data,
)

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
FACTOR = "y ~ x + z + site"
WEIGHTS = ["freq_weights", "var_weights", "sampling_weights"]
every_family = pytest.mark.parametrize("family", FAMILIES)


def assert_refused(formula, data, *, expected_names, **options):
    with pytest.raises(wilks.WilksError) as caught:
        wilks.fit(formula, data, **options)
    for name in expected_names:
        assert name in str(caught.value)


def assert_notice(fit, *words):
    """One notice holds all the words, and the summary prints it."""
    matching = [notice for notice in fit.notices if all(word in notice for word in words)]
    assert matching, fit.notices
    assert " ".join(matching[0].split()) in " ".join(str(fit.summary()).split())


def assert_unbounded(row):
    assert np.isnan(row["std_error"])
    assert (row["lower"], row["upper"]) == (-np.inf, np.inf)


# Units


@every_family
@pytest.mark.parametrize("unit", [1e12, 1e-12])
def test_column_in_extreme_units(family, unit):
    data = simulate_data(family)
    rescaled = wilks.fit(SMOOTH, data.assign(x=data.x * unit, dose=data.dose * unit), family=family)
    assert_same_fit(rescaled, wilks.fit(SMOOTH, data, family=family), factors=[1, 1 / unit, 1])


@pytest.mark.parametrize("unit", [1e12, 1e-12])
def test_gaussian_response_in_extreme_units(unit):
    data = simulate_data("gaussian")
    rescaled = wilks.fit(SMOOTH, data.assign(y=data.y * unit))
    assert_same_fit(rescaled, wilks.fit(SMOOTH, data), factors=unit)


@pytest.mark.parametrize("unit", [1e12, 1e-12])
def test_gamma_response_in_extreme_units_moves_only_the_intercept(unit):
    data = simulate_data("gamma")
    fit = wilks.fit(SMOOTH, data, family="gamma")
    rescaled = wilks.fit(SMOOTH, data.assign(y=data.y * unit), family="gamma")
    assert_allclose(rescaled.params - fit.params, [np.log(unit), 0, 0], atol=1e-5)
    assert_same_table(rescaled.table(["x", "z"]), fit.table(["x", "z"]))


@every_family
def test_smooth_variable_far_from_zero(family):
    data = simulate_data(family)
    shifted = wilks.fit(SMOOTH, data.assign(dose=data.dose + 1e9), family=family)
    assert_same_fit(shifted, wilks.fit(SMOOTH, data, family=family))


# Missing and impossible values


@every_family
@pytest.mark.parametrize(
    "convert",
    [lambda data: data, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.Table.from_pandas],
    ids=["nan", "pandas_na", "polars_null", "arrow_null"],
)
def test_row_with_a_missing_value_is_dropped_everywhere(family, convert):
    data = simulate_data(family).astype({"school": float}).assign(unused=np.nan)
    incomplete = data.copy()
    for row, column in enumerate(["y", "x", "dose", "site", "weight", "school"]):
        incomplete.loc[row, column] = np.nan
    formula = SMOOTH + " + site"
    options = {"family": family, "cluster": "school", "var_weights": "weight"}
    fit = wilks.fit(formula, convert(incomplete), **options)
    assert fit.nobs == 154
    assert list(fit.fittedvalues.index) == list(range(6, 160))
    assert_same_fit(fit, wilks.fit(formula, data[6:], **options))


def test_polars_nan_is_missing_too():
    data = simulate_data("gaussian")
    columns = {"y": data.y.to_numpy(), "x": np.r_[np.nan, data.x[1:]], "z": data.z.to_numpy()}
    assert_same_fit(wilks.fit(LINEAR, pl.DataFrame(columns)), wilks.fit(LINEAR, data[1:]))


def test_summary_counts_used_and_dropped_rows():
    data = simulate_data("gaussian")
    fit = wilks.fit(LINEAR, data.assign(x=data.x.mask(data.index < 37)))
    words = [word.strip("(),.;:") for word in str(fit.summary()).split()]
    assert {"123", "37"} <= set(words)
    assert_allclose(fit.fittedvalues + fit.resid, data.y[37:])
    assert fit.resid.index.equals(data.index[37:])


@every_family
def test_missing_covariate_predicts_nan_in_its_own_row(family):
    data = simulate_data(family)
    fit = wilks.fit(SMOOTH + " + site", data, family=family)
    new = data[:6].drop(columns="y").set_axis(list("abcdef"))
    new.loc["b", "x"] = new.loc["c", "dose"] = new.loc["e", "site"] = np.nan
    predicted = fit.predict(new)
    assert predicted.index.equals(new.index)
    assert_allclose(predicted, fit.fittedvalues[:6] * [1, np.nan, np.nan, 1, np.nan, 1])


@every_family
@pytest.mark.parametrize("column", ["outcome", "income", "dose", "weight"])
def test_infinity_is_refused(family, column):
    data = simulate_data(family).rename(columns={"y": "outcome", "x": "income"})
    data.loc[3, column] = np.inf
    formula = "outcome ~ income + s(dose)"
    assert_refused(formula, data, expected_names=[column], family=family, var_weights="weight")


@pytest.mark.parametrize(
    "formula", ["y ~ log(dose)", "log(dose) ~ x", "y ~ s(log(dose))", "y ~ x + offset(log(dose))"]
)
def test_log_of_zero_is_refused(formula):
    data = simulate_data("gaussian")
    data.loc[3, "dose"] = 0
    assert_refused(formula, data, expected_names=["log(dose)"])


@pytest.mark.parametrize(
    ("family", "value"),
    [("binomial", 2), ("binomial", -1), ("poisson", -1), ("gamma", 0), ("gamma", -1)],
)
def test_response_outside_the_range_is_refused(family, value):
    data = simulate_data(family).rename(columns={"y": "outcome"})
    data.loc[3, "outcome"] = value
    assert_refused("outcome ~ x", data, expected_names=["outcome"], family=family)


def test_more_successes_than_trials_are_refused():
    data = simulate_data("poisson").rename(columns={"y": "outcome"})
    assert_refused(
        "outcome ~ x", data, expected_names=["outcome"], family="binomial", trials="weight"
    )


# Parameters that are not identifiable


@every_family
@pytest.mark.parametrize(
    ("formula", "expected_names"),
    [
        ("y ~ x + dose + twin", ["dose", "twin"]),
        ("y ~ x + flat", ["flat"]),
        ("y ~ x + dose + weight + total", ["dose", "weight", "total"]),
        ("y ~ x + site + northern", ["site", "northern"]),
        ("y ~ x + C(pupil) + age", ["age"]),
        ("y ~ x + dose + s(dose)", ["dose", "s(dose"]),
        ("y ~ x + twin + s(dose)", ["twin", "s(dose"]),
    ],
)
def test_aliased_columns_are_named(family, formula, expected_names):
    data = simulate_data(family, rows=640)
    data = data.assign(
        twin=data.dose,
        flat=3.0,
        total=2 * data.dose - data.weight,
        northern=1.0 * (data.site == "north"),
        pupil=data.index % 64,
        age=np.sqrt(data.index % 64),
    )
    assert_refused(formula, data, expected_names=expected_names, family=family)


@every_family
def test_more_parameters_than_rows_are_refused(family):
    data = simulate_data(family, rows=12)
    columns = {
        f"v{i}": column for i, column in enumerate(np.random.default_rng(0).random((15, 12)))
    }
    formula = "y ~ " + " + ".join(columns)
    assert_refused(formula, data.assign(**columns), expected_names=["rows"], family=family)


# Estimates at infinity


def fit_firth_logit(design, y):
    """The maximizer of the likelihood times Jeffreys's prior."""

    def compute_loss(coefficients):
        predictor = design @ coefficients
        information = design.T * (expit(predictor) * expit(-predictor)) @ design
        likelihood = y @ predictor - np.logaddexp(0, predictor).sum()
        return -likelihood - np.linalg.slogdet(information)[1] / 2

    return minimize(compute_loss, np.zeros(design.shape[1]), jac="3-point", tol=1e-9).x


def make_separated_data(kind):
    data = simulate_data("binomial", rows=60)
    if kind == "complete":
        return data.assign(marker=data.z + np.sign(data.z) / 2, y=1.0 * (data.z > 0))
    marked = data.index < 8
    return data.assign(marker=1.0 * marked, y=data.y.mask(marked, 1))


@pytest.mark.parametrize("kind", ["complete", "quasi"])
def test_separation_gives_firths_fit(kind):
    data = make_separated_data(kind)
    with pytest.warns(wilks.WilksWarning, match="marker"):
        fit = wilks.fit("y ~ x + marker", data, family="binomial")
    design = np.column_stack([np.ones(60), data.x, data.marker])
    assert_allclose(fit.params, fit_firth_logit(design, data.y.to_numpy()), rtol=1e-4, atol=1e-5)
    assert_notice(fit, "Firth", "marker")


@pytest.mark.parametrize("kind", ["complete", "quasi"])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("formula", ["y ~ x + marker", "y ~ marker + s(dose, k=6)"])
def test_separation_leaves_a_finite_estimate_inside_its_interval(kind, link, formula):
    fit = wilks.fit(formula, make_separated_data(kind), family=wilks.Binomial(link=link))
    row = fit.table("marker").loc["marker"]
    assert 0 < row["estimate"] < 10
    assert -np.inf < row["lower"] < row["estimate"] < row["upper"]
    assert_notice(fit, "Firth", "marker")


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_constant_level_of_two_gives_firths_fit(family):
    data = simulate_data(family)
    data = data.assign(arm=np.where(data.index < 20, "treated", "control"))
    data.loc[:19, "y"] = 0
    fit = wilks.fit("y ~ arm", data, family=family)
    # In a saturated model Firth's fit adds a half to every count.
    events, rows = data.y.groupby(data.arm).sum() + 0.5, data.groupby("arm").size()
    control, treated = np.log(events / (rows + 1 - events if family == "binomial" else rows))
    assert fit.nobs == 160
    assert_allclose(fit.params, [control, treated - control], rtol=1e-6)
    assert_notice(fit, "Firth", "arm")


@pytest.mark.parametrize(("family", "limit"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
@pytest.mark.parametrize("level", ["east", "south"], ids=["baseline", "other"])
@pytest.mark.parametrize("formula", [FACTOR, SMOOTH + " + site"])
def test_level_constant_at_its_limit_is_dropped(family, limit, level, formula):
    data = simulate_data(family)
    constant = data.site == level
    data.loc[constant, "y"] = limit
    with pytest.warns(wilks.WilksWarning, match="site"):
        fit = wilks.fit(formula, data, family=family)
    assert fit.nobs == 120
    assert_same_fit(fit, wilks.fit(formula, data[~constant], family=family))
    predicted = fit.predict(data)
    assert (predicted[constant] == limit).all()
    assert_allclose(predicted[~constant], fit.fittedvalues)
    assert_notice(fit, "site", level)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_constant_levels_of_an_absorbed_factor_are_dropped(family):
    data = simulate_data(family, rows=640).assign(pupil=np.arange(640) // 10)
    data.loc[:29, "y"] = 0
    varies = data.groupby("pupil").y.transform("nunique") > 1
    fit = wilks.fit("y ~ x + z + C(pupil)", data, family=family)
    assert fit.nobs == varies.sum()
    assert_same_fit(fit, wilks.fit("y ~ x + z + C(pupil)", data[varies], family=family))
    assert (fit.predict(data[:30]) == 0).all()


# Targets without a standard error


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_singleton_level_takes_the_models_variance(family):
    data = simulate_data(family)
    data.loc[0, ["site", "y"]] = "solo", 3.0
    fit, reduced = (wilks.fit(FACTOR, rows, family=family) for rows in (data, data[1:]))
    others = list(reduced.params.index)
    solo, model_based = (fit.table("site[T.solo]", cov_type=c).iloc[0] for c in (None, "nonrobust"))
    # The counts are overdispersed, so their model is quasi-Poisson.
    pearson = (fit.resid**2 / fit.fittedvalues).mean() if family == "poisson" else 1
    assert solo.std_error == pytest.approx(model_based.std_error * pearson**0.5, rel=0.2)
    assert_unbounded(fit.table(cov_type="HC2").loc["site[T.solo]"])
    assert "solo" in " ".join(fit.notices)
    assert fit.fittedvalues[0] == pytest.approx(3.0)
    assert_allclose(compute_wald_errors(fit)[others], compute_wald_errors(reduced), rtol=1e-6)
    assert_same_table(fit.table(others), reduced.table())


@every_family
def test_one_treated_cluster_has_an_interval_only_by_default(family):
    data = simulate_data(family)
    data = data.assign(treated=1.0 * (data.school == 0))
    fit = wilks.fit("y ~ x + treated", data, family=family, cluster="school")
    table = fit.table()
    assert np.isfinite(table.loc["treated"]).all() and table.loc["treated", "df"] < 3.5
    assert "as variable as the others" in " ".join(fit.notices)
    assert_unbounded(fit.table(cov_type="CR2").loc["treated"])
    assert "treated" in " ".join(fit.notices)
    assert_allclose(fit.params, wilks.fit("y ~ x + treated", data, family=family).params, rtol=1e-6)
    assert table.loc["x", "std_error"] == pytest.approx(fit.bse["x"], rel=0.25)
    assert -np.inf < table.loc["x", "lower"] < fit.params["x"] < table.loc["x", "upper"] < np.inf


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("formula", [LINEAR, SMOOTH])
@pytest.mark.parametrize("method", ["calibrated", "wald", "profile"])
def test_zero_residuals_give_point_intervals(family, formula, method):
    data = simulate_data(family)
    predictor = 1 + 2 * data.x - 0.5 * data.z + (data.dose if formula == SMOOTH else 0)
    data["y"] = predictor if family == "gaussian" else np.exp(predictor)
    fit = wilks.fit(formula, data, family=family)
    table = fit.table(["x", "z"], method=method)
    assert_allclose(fit.fittedvalues, data.y, rtol=1e-8, atol=1e-8)
    assert_allclose(table["std_error"], 0, atol=1e-8)
    for column in ("estimate", "lower", "upper"):
        assert_allclose(table[column], [2, -0.5], rtol=1e-8)


# Codings


@pytest.mark.parametrize(("other", "event"), [(False, True), ("no", "yes"), (1, 2)])
def test_binary_response_in_any_coding(other, event):
    data = simulate_data("binomial")
    fit = wilks.fit(SMOOTH, data.assign(y=np.where(data.y, event, other)), family="binomial")
    assert_same_fit(fit, wilks.fit(SMOOTH, data, family="binomial"))
    words = [word.strip("(),.;:'\"") for word in str(fit.summary()).split()]
    assert str(event) in words


@every_family
@pytest.mark.parametrize("term", ["site", "C(pupil)"])
def test_unknown_level_is_refused_at_prediction(family, term):
    data = simulate_data(family, rows=640).assign(pupil=np.arange(640) // 10)
    fit = wilks.fit(f"y ~ x + {term}", data, family=family)
    with pytest.raises(wilks.WilksError, match="abroad" if term == "site" else "999"):
        fit.predict(data[:3].assign(site="abroad", pupil=999))


@every_family
@pytest.mark.parametrize("doses", [[1.1, 1.3, 1.5], [-0.1, -0.3, -0.5]])
def test_smooth_extends_linearly(family, doses):
    fit = wilks.fit(SMOOTH, simulate_data(family), family=family)
    with pytest.warns(wilks.WilksWarning, match="dose"):
        mean = fit.predict(pd.DataFrame({"x": 0.0, "z": 0.0, "dose": doses})).to_numpy()
    if family == "binomial":
        mean = mean / (1 - mean)
    first, second = np.diff(mean if family == "gaussian" else np.log(mean))
    assert abs(first) > 0.01
    assert second == pytest.approx(first, rel=1e-6)


START = pd.Timestamp("2020-01-01")


@pytest.mark.parametrize(
    "as_time",
    [
        lambda elapsed: START + elapsed,
        lambda elapsed: (START + elapsed).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
        lambda elapsed: (START + elapsed).dt.date,
        lambda elapsed: elapsed,
    ],
    ids=["datetime", "zoned", "date", "duration"],
)
def test_dates_as_the_variable_of_a_smooth(as_time):
    data = simulate_data("gaussian")
    data["dose"] = (data.dose * 1000).round()
    dated = data.assign(dose=as_time(pd.to_timedelta(data.dose, unit="D")))
    fit, numeric = wilks.fit(SMOOTH, dated), wilks.fit(SMOOTH, data)
    assert_same_fit(fit, numeric)
    assert_allclose(fit.predict(dated[5:9]), numeric.fittedvalues[5:9], atol=1e-5)


def test_dates_predict_alike_at_any_resolution():
    data = simulate_data("gaussian")
    data["dose"] = (START + pd.to_timedelta((data.dose * 1000).round(), unit="D")).dt.as_unit("ns")
    fit = wilks.fit(SMOOTH, data)
    assert_allclose(fit.predict(data.assign(dose=data.dose.dt.as_unit("s"))), fit.fittedvalues)


@every_family
def test_basis_shrinks_to_the_distinct_values(family):
    data = simulate_data(family)
    data["dose"] = np.floor(data.dose * 6)
    fit = wilks.fit("y ~ x + s(dose, k=20, fx=True)", data, family=family)
    saturated = wilks.fit("y ~ x + C(dose)", data, family=family)
    assert fit.edf == pytest.approx(7)
    assert_allclose(fit.fittedvalues, saturated.fittedvalues, rtol=1e-5, atol=1e-6)
    assert_notice(fit, "dose", "6")


# Clusters and weights


@every_family
@pytest.mark.parametrize(
    "relabel",
    [lambda n: f"school {n}", lambda n: 10**12 * n - 7, lambda n: n / 3],
    ids=["text", "gaps", "fractions"],
)
def test_cluster_labels_of_any_kind(family, relabel):
    data = simulate_data(family)
    assert_same_fit(
        wilks.fit(LINEAR, data, family=family, cluster=data.school.map(relabel).to_numpy()),
        wilks.fit(LINEAR, data, family=family, cluster="school"),
    )


@every_family
def test_one_cluster_is_refused(family):
    data = simulate_data(family).assign(school=1)
    assert_refused(LINEAR, data, expected_names=["cluster"], family=family, cluster="school")


@every_family
@pytest.mark.parametrize("kind", WEIGHTS)
def test_zero_weights_leave_rows_out(family, kind):
    data = simulate_data(family)
    # They take with them a whole cluster, a whole level and one end of the smooth's range.
    data.loc[(data.school == 3) | (data.site == "south") | (data.dose > 0.9), "weight"] = 0
    options = {"family": family, "cluster": "school", kind: "weight"}
    fit = wilks.fit(SMOOTH + " + site", data, **options)
    reduced = wilks.fit(SMOOTH + " + site", data[data.weight > 0], **options)
    assert fit.nobs == reduced.nobs
    assert_same_fit(fit, reduced)
    assert_same_table(fit.table(cov_type="CR1"), reduced.table(cov_type="CR1"))


@pytest.mark.parametrize("kind", WEIGHTS)
def test_negative_weights_are_refused(kind):
    data = simulate_data("gaussian")
    data.loc[3, "weight"] = -1
    assert_refused(LINEAR, data, expected_names=["weight", "negative"], **{kind: "weight"})


@every_family
def test_sampling_weights_times_100(family):
    data = simulate_data(family)
    assert_same_fit(
        wilks.fit(SMOOTH, data, family=family, sampling_weights=100 * data.weight),
        wilks.fit(SMOOTH, data, family=family, sampling_weights="weight"),
    )


@every_family
def test_frequency_weights_with_a_default_basis_are_repeated_rows(family):
    data, formula = simulate_data(family), "y ~ x + z + site + s(dose)"
    assert_same_fit(
        wilks.fit(formula, data, family=family, freq_weights="weight"),
        wilks.fit(formula, data.loc[data.index.repeat(data.weight.astype(int))], family=family),
    )


@pytest.mark.parametrize(
    ("option", "column"), [("cluster", "school"), *((kind, "weight") for kind in WEIGHTS)]
)
def test_series_in_another_order_is_aligned(option, column):
    data = simulate_data("gaussian")
    shuffled = data[column].sample(frac=1, random_state=0)
    assert_same_fit(
        wilks.fit(LINEAR, data, **{option: shuffled}), wilks.fit(LINEAR, data, **{option: column})
    )


# Tables

TABLES = {
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow_columns": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda data: data.astype({"site": "category", "school": "category"}),
    "unused_category": lambda data: data.astype(
        {"site": pd.CategoricalDtype(["abroad", "east", "north", "south", "west"])}
    ),
    "objects": lambda data: data.astype({"site": object}),
    "repeated_index": lambda data: data.set_axis(data.index // 4),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda data: {name: column.to_numpy() for name, column in data.items()},
}


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table(family, kind):
    data = simulate_data(family)
    options = {"family": family, "cluster": "school", "freq_weights": "weight"}
    fit = wilks.fit(SMOOTH + " + site", TABLES[kind](data), **options)
    baseline = wilks.fit(SMOOTH + " + site", data, **options)
    assert_same_fit(fit, baseline)
    assert_allclose(fit.predict(TABLES[kind](data)), baseline.fittedvalues, atol=1e-8)


@pytest.mark.parametrize("kind", ["pandas", "dict"])
def test_changing_the_table_after_the_fit_has_no_effect(kind):
    data = simulate_data("poisson")
    table = data.copy() if kind == "pandas" else {name: np.array(data[name]) for name in data}
    options = {"family": "poisson", "cluster": "school", "var_weights": "weight"}
    fit = wilks.fit(SMOOTH, table, **options)
    for name in ["y", "x", "dose", "school", "weight"]:
        if kind == "pandas":
            table.loc[:79, name] = 1
        else:
            table[name][:80] = 1
    unmodified = wilks.fit(SMOOTH, data, **options)
    assert_same_fit(fit, unmodified)
    assert_allclose(fit.resid, unmodified.resid)


@every_family
def test_fit_survives_pickling(family):
    data = simulate_data(family)
    fit = wilks.fit(SMOOTH + " + site + log(weight)", data, family=family, cluster="school")
    before_inference = pickle.loads(pickle.dumps(fit))
    assert_same_fit(before_inference, fit)
    after_inference = pickle.loads(pickle.dumps(fit))
    assert_same_fit(after_inference, fit)
    assert_allclose(after_inference.predict(data), fit.fittedvalues)


# Invalid arguments


@pytest.mark.parametrize(
    ("formula", "options", "nearest"),
    [
        ("y ~ x + dsoe", {}, "dose"),
        ("y ~ s(Dose)", {}, "dose"),
        ("y ~ sqr(dose)", {}, "sqrt"),
        (LINEAR, {"cluster": "shool"}, "school"),
        (LINEAR, {"var_weights": "wieght"}, "'weight'"),
        (LINEAR, {"family": "poison"}, "poisson"),
    ],
)
def test_misspelt_name_suggests_the_nearest(formula, options, nearest):
    assert_refused(formula, simulate_data("gaussian"), expected_names=[nearest], **options)


def test_misspelt_option_is_a_type_error():
    with pytest.raises(TypeError, match="clustr"):
        wilks.fit(LINEAR, simulate_data("gaussian"), clustr="school")


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"targets": "Intercpt"}, "Intercept"),
        ({"method": "profil"}, "profile"),
        ({"cov_type": "nonrobus"}, "nonrobust"),
    ],
)
def test_misspelt_name_in_a_table_suggests_the_nearest(options, nearest):
    with pytest.raises(wilks.WilksError, match=nearest):
        wilks.fit(LINEAR, simulate_data("gaussian")).table(**options)


@pytest.mark.parametrize(
    "term",
    [
        "open('made', 'w')",
        "I(x + len(open('made', 'w').name))",
        "{open('made', 'w')}",
        "s(dose, k=open('made', 'w'))",
        "I(__import__('os').mkdir('made'))",
        "I(x.to_csv('made'))",
        "np.save('made', x)",
        "I((lambda: x)())",
        "I([value for value in x])",
    ],
)
def test_python_in_a_formula_is_refused_and_not_run(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_refused(f"y ~ {term}", simulate_data("gaussian"), expected_names=[])
    assert not list(tmp_path.iterdir())


def test_formula_does_not_see_the_callers_variables():
    data = simulate_data("gaussian")
    hidden = data.pop("z")
    assert_refused("y ~ x + hidden", data, expected_names=["hidden"])
    assert "hidden" in wilks.fit("y ~ x + hidden", data.assign(hidden=hidden)).params


# The user's functions in prediction


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    "function", [lambda x: x - x.mean(), lambda x: x / x.max(), lambda x: x.argsort().argsort()]
)
def test_data_dependent_function_cannot_predict(function, rows):
    data = simulate_data("gaussian")
    fit = wilks.fit("y ~ f(x)", data, functions={"f": function})
    with pytest.raises(wilks.WilksError, match="depends on the other rows"):
        fit.predict(data.nlargest(rows, "x")[::-1])


def test_function_of_few_values_still_predicts():
    data, codes = simulate_data("gaussian"), {1.0: 0.3, 2.0: 0.1, 3.0: 0.8}
    fit = wilks.fit("y ~ f(weight)", data, functions={"f": np.vectorize(codes.__getitem__)})
    assert_allclose(fit.predict(data), fit.fittedvalues)


# Every family and term


@pytest.mark.parametrize("model", [model for model in catalogue.MODELS if ":" in model])
def test_invalid_and_edge_case_rows_under_every_model(model):
    data = catalogue.make_table(model)
    for changes, options, named in (
        ({"b": 2 * data.a}, {}, "'b'"),
        ({"b": data.b.where(data.day > 0, np.inf)}, {}, "'b'"),
        ({"site": 1}, {"cluster": "site"}, "cluster"),
        ({"weight": data.weight - 2}, {"var_weights": "weight"}, "weight"),
    ):
        with pytest.raises(wilks.WilksError, match=named):
            catalogue.fit_model(model, data.assign(**changes), **options)
    if "absorbed" in model:
        return  # Its levels hold any column that is constant within a cluster.
    data = data.assign(b=1.0 * (data.site == 4), a=data.a.where(data.day > 0))
    fit = catalogue.fit_model(model, data, cluster="site")
    assert fit.nobs == len(data) - 1
    assert fit.predict(data).isna().equals(data.day == 0)
    row = fit.table("b").loc["b"]
    if any("as variable as the others" in notice for notice in fit.notices):
        assert row.lower < row.estimate < row.upper and row.df < 4
        assert_unbounded(fit.table("b", cov_type="CR2").loc["b"])
    else:
        assert_unbounded(row)


def test_weights_so_unequal_that_the_profiles_expansion_has_no_maximum():
    data = catalogue.make_table("cloglog:absorbed", seed=27)
    weights = np.exp(6 * np.sin(1.7 * data.day) ** 3)
    row = catalogue.fit_model("cloglog:absorbed", data, var_weights=weights).table("a").loc["a"]
    assert row["std_error"] > 0
    assert row["lower"] < 0.5 < row["upper"]
