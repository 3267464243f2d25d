"""R's notation has R's meaning, or is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import wilks
from wilks.formula.expression import parse_expression

ROWS = np.arange(24)
TABLE = pd.DataFrame({"y": np.sin(ROWS), "x": np.cos(ROWS), "g": 2 * (ROWS % 4 + 1)})
TABLE["z"] = TABLE.y.abs().where(TABLE.x > 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 * 2 %in% c(1, 2)", 3),
        ("(3 * 2) %in% c(1, 2)", 0),
        ("6 / 3 * 2 %in% c(2)", 2),
        ("5 + 2 %in% c(1, 2)", 6),
        ("2 %in% c(1, 2) * 7", 7),
        ("-2 %in% c(-2)", 1),
        ("2^2 %in% c(4)", 1),
        ("!2 %in% c(3)", 1),
        ("2 %in% c(2) == TRUE", 1),
        ("round(0.15, 1)", 0.1),
        ("round(0.35, 1)", 0.3),
        ("round(2.5)", 2),
        ("round(1250, -2)", 1200),
        ("round(1.234, 1.6)", 1.23),
        ("np.round(0.15, 1)", 0.2),
        ("floor(log(1000, 10))", 3),
        ("log(536870912, 2)", 29),
    ],
)
def test_expression_has_value_of_r(text, expected):
    expression = parse_expression(text)
    assert expression.evaluate({}) == expected
    assert parse_expression(expression.text).evaluate({}) == expected


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(g, contr.treatment(4))", "ref="),
        ("relevel(factor(g), 2)", "position"),
        ("relevel(factor(g), ref=2)", "position"),
        ("I(relevel(g, '4'))", "baseline"),
        ("I(factor(g, labels=c(4, 3, 2, 1)) == 1)", "Cannot read"),
        ("I(x %in% g)", "constants"),
        ("x - offset(g)", "does not remove"),
        ("x - -g", "Add a term"),
        (". - gg", "no column 'gg'"),
    ],
)
def test_notation_that_differs_from_r_is_refused(terms, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(f"y ~ {terms}", TABLE)


@pytest.mark.parametrize(
    "terms", ["ifelse(z > 0.5, 1, 0)", "I(z > 0.5 & x < 2)", "z + I(z > 0.5 | x < 0)", "I(z - -x)"]
)
def test_rows_that_r_drops_are_dropped(terms):
    assert wilks.fit(f"y ~ {terms}", TABLE).nobs == TABLE.z.count()


INCOMPLETE = TABLE.assign(
    label=np.where(ROWS % 3, "a", "b"), day=pd.date_range("2024-01-01", periods=24)
)
INCOMPLETE["label"] = INCOMPLETE.label.where((ROWS > 8) & (ROWS % 5 > 0))
INCOMPLETE["code"] = pd.Series(2**60 + ROWS % 3, dtype="Int64").where(ROWS % 5 > 0)
INCOMPLETE["flag"] = (INCOMPLETE.z > 0.5).astype("boolean").where(INCOMPLETE.z.notna())


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("ifelse(x > 0, z, 0)", INCOMPLETE.z.fillna(0)),
        ("ifelse(is.na(z), 2, log(z + 1))", np.log1p(INCOMPLETE.z).fillna(2)),
        ("ifelse(day < '2024-01-10', z, 0)", INCOMPLETE.z.where(ROWS < 9, 0)),
        ("I(label %in% c('a', 'c'))", INCOMPLETE.label == "a"),
        (f"I(code %in% c({2**60 + 1}))", (ROWS % 3 == 1) & (ROWS % 5 > 0)),
        ("I(factor(round(z)) %in% c(1))", INCOMPLETE.z > 0.5),
        ("I(z > 0.5 | x < -0.5)", INCOMPLETE.flag | (INCOMPLETE.x < -0.5)),
        ("I(flag & x > -0.5)", INCOMPLETE.flag & (INCOMPLETE.x > -0.5)),
        ("ifelse(x < 0, 'no', ifelse(z > 0.5, 'yes', 'no'))", INCOMPLETE.z > 0.5),
    ],
)
def test_rows_that_r_keeps_are_kept(term, expected, tmp_path):
    reference = wilks.fit("y ~ v", INCOMPLETE.assign(v=expected))
    predictions = approx(reference.predict(INCOMPLETE.assign(v=expected)).tolist(), nan_ok=True)
    for source in (
        dd.from_pandas(INCOMPLETE, npartitions=3),
        pl.from_pandas(INCOMPLETE),
        INCOMPLETE,
    ):
        fit = wilks.fit(f"y ~ {term}", source)
        assert fit.nobs == reference.nobs
        assert fit.params.tolist() == approx(reference.params.tolist())
        assert fit.predict(INCOMPLETE).tolist() == predictions
    assert [fit.predict(INCOMPLETE[i : i + 1]).item() for i in ROWS] == predictions
    for keep_data in (False, True):
        fit.save(tmp_path / "fit.wilks", keep_data=keep_data)
        assert wilks.load(tmp_path / "fit.wilks").predict(INCOMPLETE).tolist() == predictions


def test_slope_is_zero_where_missing_column_is_unused():
    fit = wilks.fit("y ~ ifelse(x > 0, z, 0)", INCOMPLETE)
    assert fit.effects("z")["estimate"].item() == approx(
        fit.params.iloc[1] * (INCOMPLETE.x > 0).mean()
    )
    with pytest.raises(wilks.DataError, match="not defined"):
        fit.effects({"x": (-1, 1)})


def test_effect_of_label_with_missing_values():
    fit = wilks.fit("y ~ I(label %in% c('b'))", INCOMPLETE)
    assert fit.effects()["estimate"].to_dict() == approx({"label[b - a]": fit.params.iloc[1]})


def test_quoted_baseline_is_a_label():
    fit = wilks.fit("y ~ relevel(factor(g), '4')", TABLE)
    assert fit.params["Intercept"] == approx(TABLE.y[TABLE.g == 4].mean())


@pytest.mark.parametrize("name", ["toupper", "substr", "cumsum", "nchar", "paste", "rank"])
def test_unknown_function_gets_no_unrelated_suggestion(name):
    with pytest.raises(wilks.FormulaError, match="Unknown function") as caught:
        wilks.fit(f"y ~ {name}(x)", TABLE)
    assert "Did you mean" not in str(caught.value)
