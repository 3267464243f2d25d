"""Two-stage least squares against fixest and AER (make_reference.R), and its invariances."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks
from wilks.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

DIRECTORY = Path(__file__).parent
REFERENCE = json.loads((DIRECTORY / "reference.json").read_text())
FORMULA = "y ~ x | price ~ z1 + z2"


def read_table(name):
    return pd.read_csv(DIRECTORY / "data" / f"{name}.csv")


def simulate_table(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    x, z1, z2, shock, noise = rng.normal(size=(5, row_count))
    u, firm = rng.uniform(size=row_count), rng.integers(20, size=row_count)
    price = z1 + 0.5 * z2 + x + shock + firm / 10
    y = 1 + x - price + shock + noise + firm / 5
    columns = {"y": y, "x": x, "price": price, "z1": z1, "z2": z2, "u": u, "firm": firm}
    return pd.DataFrame(columns).assign(repeats=rng.integers(4, size=row_count))


TABLE = simulate_table()


@pytest.mark.parametrize("name", REFERENCE)
def test_real_data_match_r(name):
    case, table = REFERENCE[name], read_table(name)
    options = {"cluster": case["cluster"], "sampling_weights": case["weights"]}
    fit = wilks.fit(case["formula"], table, **options)
    names = [each for each in fit.params.index if "year" not in each][-len(case["estimates"]) :]
    for cov_type, expected in case["covariances"].items():
        errors = np.sqrt(np.diag(expected))
        assert_allclose((fit.params[names] - case["estimates"]) / errors, 0, atol=1e-6)
        difference = fit.cov_params(cov_type).loc[names, names].to_numpy() - expected
        assert_allclose(difference / np.outer(errors, errors), 0, atol=1e-6)
    assert_allclose(fit.predict(table[:5]), case["fitted"], rtol=1e-7)
    assert_allclose(fit.first_stage["f_statistic"], case["f_statistic"], rtol=1e-6)
    if "ivreg" in case:
        assert_allclose(fit.params, case["ivreg"]["estimates"], rtol=1e-8)
        assert_allclose(fit.cov_params("nonrobust"), case["ivreg"]["nonrobust"], rtol=1e-8)
        assert_allclose(fit.first_stage["classical_f"], case["classical_f"], rtol=1e-8)
    if "hansen" in case:
        test = fit.test("overidentification")
        expected = case["hansen"], case["sargan"]
        assert_allclose([test.statistic, test.details["sargan"]], expected, rtol=1e-6)
        assert (
            fit.test("overidentification", cov_type="nonrobust").statistic == test.details["sargan"]
        )


def test_effective_f_follows_its_definition():
    first = wilks.fit("price ~ x + z1 + z2", TABLE)
    slopes, covariance = first.params[2:], first.cov_params("HC1").to_numpy()[2:, 2:]
    partial = np.array([wilks.fit(f"{z} ~ x", TABLE).resid for z in ("z1", "z2")])
    gram = partial @ partial.T
    expected = slopes @ gram @ slopes / np.trace(covariance @ gram)
    assert_allclose(wilks.fit(FORMULA, TABLE).first_stage["effective_f"], expected)


def test_conditional_f_detects_instruments_that_move_two_variables_alike():
    table = TABLE.assign(other=TABLE["price"] + np.random.default_rng(1).normal(size=len(TABLE)))
    fit = wilks.fit("y ~ x | price + other ~ z1 + z2", table)
    assert (fit.first_stage["f_statistic"] > 50).all()
    assert (fit.first_stage["conditional_f"] < 3).all()
    assert np.isinf(fit.conf_int("price")).all(axis=None)


@pytest.mark.parametrize("column", ["y", "price", "z1", "x"])
@pytest.mark.parametrize("factor", [1e12, 1e-12])
def test_units_change_no_conclusion(column, factor):
    expected = wilks.fit(FORMULA, TABLE).table(["x", "price"])
    table = wilks.fit(FORMULA, TABLE.assign(**{column: TABLE[column] * factor})).table(
        ["x", "price"]
    )
    scales = np.where(expected.index == column, 1 / factor, factor if column == "y" else 1)
    assert_allclose(table["upper"], expected["upper"] * scales, rtol=1e-6)
    assert_allclose(np.log(table["p_value"]), np.log(expected["p_value"]), rtol=1e-6)


def test_origins_and_row_order_change_nothing():
    shifted = TABLE.assign(price=TABLE["price"] + 1e7, z1=TABLE["z1"] + 1e7)[::-1]
    fits = [wilks.fit(FORMULA, table, cluster="firm") for table in (TABLE, shifted)]
    assert_allclose(*(fit.conf_int(["x", "price"]) for fit in fits), rtol=1e-6)
    assert_allclose(fits[0].resid, fits[1].resid.sort_index(), atol=1e-6)


def test_frequency_weights_equal_repeated_rows():
    weighted = wilks.fit(FORMULA, TABLE, freq_weights="repeats")
    repeated = wilks.fit(FORMULA, TABLE.loc[TABLE.index.repeat(TABLE["repeats"])])
    assert_allclose(weighted.conf_int(), repeated.conf_int(), rtol=1e-6)
    assert_allclose(weighted.first_stage, repeated.first_stage)
    tests = [fit.test("overidentification") for fit in (weighted, repeated)]
    assert_allclose(*([test.statistic, test.details["sargan"]] for test in tests))


def test_residualized_columns_give_the_same_estimate():
    """A learner's residuals need no exogenous term."""
    partial = {name: wilks.fit(f"{name} ~ x", TABLE).resid for name in ("y", "price", "z1", "z2")}
    fits = wilks.fit("y ~ 0 | price ~ z1 + z2", partial), wilks.fit(FORMULA, TABLE)
    assert_allclose(*(fit.table("price", cov_type="HC0").iloc[0, :2] for fit in fits))


def test_offset_and_factors_in_both_parts():
    table = TABLE.assign(high=TABLE["price"] > 1, bin=pd.qcut(TABLE["z1"], 12, labels=False))
    fit = wilks.fit("y ~ offset(x) | high ~ C(bin)", table)
    predicted = table.groupby("bin")["high"].transform("mean")
    slope = np.polyfit(predicted, table["y"] - table["x"], 1)[0]
    assert_allclose(fit.params["high[T.True]"], slope)
    assert_allclose(fit.test("high").p_value, fit.pvalues["high[T.True]"])


@pytest.mark.parametrize("origin", [0, 1e6])
def test_wide_fixed_effects_equal_their_projection(origin):
    """A response far from zero takes the separate fits, which refine their solution."""
    rng, table = np.random.default_rng(2), simulate_table(1600)
    table = table.assign(worker=table.index // 4, plant=rng.permutation(1600) // 5)
    table["weight"] = 1 + table["repeats"]
    options = {"sampling_weights": "weight", "cluster": "worker"}
    names = ["y", "x", "price", "z1", "z2"]
    within = {n: wilks.fit(f"{n} ~ 1 | worker + plant", table, **options).resid for n in names}
    expected = wilks.fit("y ~ 0 + x | price ~ z1 + z2", table.assign(**within), **options)
    fit = wilks.fit(f"I(y + {origin}) ~ x | worker + plant | price ~ z1 + z2", table, **options)
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.cov_params("CR0"), expected.cov_params("CR0"), rtol=1e-6)
    assert_allclose(
        *(each.test("overidentification").statistic for each in (fit, expected)), rtol=1e-5
    )
    sargans = [each.test("overidentification", cov_type="nonrobust") for each in (fit, expected)]
    assert_allclose(sargans[0].statistic, sargans[1].statistic, rtol=1e-5)


def test_fixed_effects_belong_to_the_structural_equation():
    fit = wilks.fit("y ~ x | firm | price ~ z1", TABLE)
    remainder = TABLE["y"] - TABLE[["x", "price"]] @ fit.params
    assert_allclose(fit.fixed_effects["firm"], remainder.groupby(TABLE["firm"]).mean())


def test_judges_nested_in_courts_lose_their_redundant_indicators():
    table = TABLE.assign(judge=2 * TABLE["firm"] + (TABLE["z1"] > 0))
    with pytest.warns(wilks.WilksWarning, match="span 19 of the instruments' indicators"):
        fit = wilks.fit("y ~ 1 | firm | price ~ C(judge)", table)
    means = table.assign(mean=table.groupby("judge")["price"].transform("mean"))
    assert_allclose(
        fit.params["price"], wilks.fit("y ~ 1 | firm | price ~ mean", means).params["price"]
    )
    assert fit.test("overidentification").df == table["judge"].nunique() - 20 - 1


def test_predictions_and_effects_use_the_observed_regressor():
    fit = wilks.fit("y ~ x | price + price:x ~ z1 + z1:x", TABLE)
    columns = np.c_[np.ones(len(TABLE)), TABLE[["x", "price"]], TABLE["price"] * TABLE["x"]]
    assert_allclose(fit.predict(TABLE[["x", "price"]]), columns @ fit.params)
    assert_allclose(fit.resid, TABLE["y"] - columns @ fit.params)
    errors = np.sqrt(np.vecdot(columns @ fit.cov_params("HC1").to_numpy(), columns))
    assert_allclose(fit.predict_interval(cov_type="HC1")["std_error"], errors)
    at_two = fit.effects("price", pd.DataFrame({"x": [2.0], "price": [0.0]}))
    assert_allclose(at_two, fit.table("price + 2*price:x"), rtol=1e-6)


def test_smooth_control_removes_an_instruments_confounding():
    table = simulate_table(1500)
    wave = np.sin(9 * table["u"])
    table = table.assign(z1=table["z1"] + 2 * wave, price=table["price"] + 2 * wave)
    table["y"] += wave
    assert wilks.fit(FORMULA, table).conf_int("price")["lower"].item() > -0.9
    fit = wilks.fit("y ~ x + s(u) | price ~ z1 + z2", table)
    oracle = wilks.fit("y ~ x + sin(9*u) | price ~ z1 + z2", table)
    assert_allclose(fit.conf_int("price"), oracle.conf_int("price"), atol=0.015)
    band = fit.curve(at=(at := np.linspace(0.05, 0.95, 10)))
    truth = 3 * (np.sin(9 * at) - wave.mean())
    assert (band["simultaneous_lower"] < truth).all() and (truth < band["simultaneous_upper"]).all()
    assert_allclose(fit.sieve_path("s(u)", "price", sizes=[20])["estimate"], -1, atol=0.1)


def test_bootstrap_refits_both_stages():
    """Only the structural residuals give this spread: the second stage's own are smaller."""
    fit = wilks.fit(FORMULA, TABLE)
    assert_allclose(fit.bootstrap(150, kind="pairs").std(), fit.bse, rtol=0.2)


def test_missing_instrument_removes_the_row_from_both_stages():
    incomplete = TABLE.assign(z2=TABLE["z2"].mask(TABLE.index < 10))
    fit, expected = wilks.fit(FORMULA, incomplete), wilks.fit(FORMULA, TABLE[10:])
    assert fit.nobs == len(TABLE) - 10
    assert_allclose(fit.table(), expected.table())
    assert fit.predict(incomplete).notna().all()


def test_exact_first_stage_gives_least_squares():
    fit = wilks.fit("y ~ x | price ~ copy", TABLE.assign(copy=2 * TABLE["price"]))
    assert_allclose(fit.conf_int(), wilks.fit("y ~ x + price", TABLE).conf_int(), rtol=1e-5)


def test_no_noise_gives_point_intervals():
    fit = wilks.fit(FORMULA, TABLE.assign(y=1 + TABLE["x"] - 2 * TABLE["price"]))
    assert_allclose(fit.summary().table[["lower", "upper"]].T, [[1, 1, -2]] * 2)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 1 | price + x ~ z1", {}, "2 endogenous columns .* only 1"),
        ("y ~ x | firm | price ~ I(firm^2)", {}, r"firm \^ 2|firm\^2"),
        ("y ~ x | firm | I(2*firm) ~ z1", {}, r"do not identify 'I\(2 ?\* ?firm\)'"),
        ("y ~ x | firm | price ~ z1 + I(firm > 5)", {}, "firm > 5"),
        ("y ~ x | price ~ z1 + I(2*z1)", {}, "z1.* aliased"),
        ("y ~ x | price ~ z1 + I(x + 1)", {}, "aliased"),
        ("y ~ x | price + I(2*price) ~ z1 + z2", {}, "do not identify 'price'"),
        ("y ~ x + re(firm) | price ~ z1", {}, r"does not support re\(firm\)"),
        ("repeats ~ x | price ~ z1", {"family": "poisson"}, "does not support the poisson"),
    ],
)
def test_invalid_models_are_refused(formula, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(formula, TABLE, **options)


def test_queries_without_a_meaning_are_refused():
    fit = wilks.fit("y ~ x | price ~ z1", TABLE)
    with pytest.raises(wilks.UnsupportedError, match="needs more instruments"):
        fit.test("overidentification")
    with pytest.raises(wilks.UnsupportedError, match="no criterion to profile"):
        fit.table(method="profile")
    with pytest.raises(wilks.UnsupportedError, match="no likelihood"):
        fit.llf  # noqa: B018
    with pytest.raises(wilks.UnsupportedError, match="no correction for leverage"):
        wilks.fit(FORMULA, TABLE).test("overidentification", cov_type="HC3")
    with pytest.raises(wilks.UnsupportedError, match="has no instruments"):
        wilks.fit("y ~ x", TABLE).first_stage  # noqa: B018


def test_exogenous_function_of_an_endogenous_variable_has_a_notice():
    with pytest.warns(wilks.WilksWarning, match="'price:x' is treated as exogenous"):
        wilks.fit("y ~ x + price:x | price ~ z1", TABLE)


@pytest.mark.parametrize("keep_data", [False, True])
def test_saved_fit_keeps_its_first_stage(tmp_path, keep_data):
    fit = wilks.fit("y ~ x + s(u) | firm | price ~ z1 + z2", TABLE)
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", keep_data, identifiers=True))
    pd.testing.assert_frame_equal(loaded.first_stage, fit.first_stage)
    assert str(loaded.summary()) == str(fit.summary())
    rows = TABLE[["x", "u", "firm", "price"]]
    assert_allclose(loaded.predict(rows), fit.fittedvalues)


def test_partitions_give_the_same_fit():
    formula, table = "y ~ x + s(u) | firm | price ~ z1 + z2", TABLE.assign(town=TABLE.index % 40)
    sources = table, dd.from_pandas(table, npartitions=3)
    expected, fit = (wilks.fit(formula, source, cluster="town") for source in sources)
    assert_allclose(fit.conf_int(["x", "price"]), expected.conf_int(["x", "price"]), rtol=1e-5)
    assert_allclose(fit.first_stage, expected.first_stage, rtol=1e-5)


def test_command_line_report_and_comparison(tmp_path, capsys):
    fit, path = wilks.fit(FORMULA, TABLE), tmp_path / "rows.csv"
    TABLE.to_csv(path, index=False)
    assert main(["fit", str(path), FORMULA]) == 0
    first_stage = f"F = {fit.first_stage['f_statistic'].item():.4g}"
    assert first_stage in capsys.readouterr().out
    assert first_stage in fit.report(tmp_path / "fit.html").read_text()
    comparison = str(wilks.compare({"OLS": wilks.fit("y ~ x + price", TABLE), "IV": fit}))
    assert f"{fit.params['price']:.2f}"[:-1] in comparison
