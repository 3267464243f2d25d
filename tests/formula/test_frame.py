import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from wilks.errors import DataError, FormulaError
from wilks.formula.expression import Name, parse_expression
from wilks.formula.parser import parse_formula
from wilks.formula.reading import read_frame

X = Name("x")
LIBRARIES = {
    "lists": dict,
    "objects": lambda d: pd.DataFrame(d, dtype=object),
    "pandas": pd.DataFrame,
    "nullable": lambda d: pd.DataFrame(d).convert_dtypes(),
    "pandas-arrow": lambda d: pa.table(d).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow-arrays": lambda d: {name: pa.array(values) for name, values in d.items()},
}
every_library = pytest.mark.parametrize("table", LIBRARIES.values(), ids=LIBRARIES)


def build_frame(text, data, **options):
    return read_frame(parse_formula(text, frozenset({"s", "nl"})), data, **options)


@every_library
@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ([1.5, -2.0], [1.5, -2]),
        ([3, 1], [3, 1]),
        ([True, False], [1, 0]),
        ([Decimal("1.5"), Decimal("2.5")], [1.5, 2.5]),
        ([datetime.date(1970, 1, 3), datetime.date(1969, 12, 31)], [2, -1]),
        ([datetime.datetime(1970, 1, 2, h, tzinfo=datetime.UTC) for h in (6, 12)], [1.25, 1.5]),
        ([datetime.timedelta(hours=36), datetime.timedelta(0)], [1.5, 0]),
        ([datetime.time(6), datetime.time(18)], [0.25, 0.75]),
    ],
)
def test_numbers_with_a_missing_value(table, cells, numbers):
    frame = build_frame("~ x", table({"x": [cells[0], None, cells[1]], "unused": [None, 1, 2]}))
    assert (frame.size, frame.total_rows, frame.rows.tolist()) == (2, 3, [0, 2])
    assert frame.numeric(X).tolist() == numbers
    assert frame.is_date(X) == isinstance(cells[0], datetime.date)


@every_library
@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["b", "a"], ("a", "b")),
        ([10, 9], ("9", "10")),
        ([10**12, -5], ("-5", "1000000000000")),
        ([10.0, 2.5], ("2.5", "10")),
        ([True, False], ("False", "True")),
        ([datetime.date(2021, 3, 1), datetime.date(2020, 1, 2)], ("2020-01-02", "2021-03-01")),
    ],
)
def test_levels(table, cells, levels):
    factor = build_frame("~ x", table({"x": [*cells, None, cells[0]]})).factor(X)
    assert (factor.levels, factor.codes.tolist()) == (levels, [1, 0, 1])
    assert factor.codes.dtype == np.int32


@pytest.mark.parametrize("missing", [[], [None]])
def test_categories_keep_their_order_and_lose_unused_levels(missing):
    cells, order = ["high", "low", *missing], ["low", "middle", "high"]
    ordered = pd.DataFrame({"x": pd.Categorical(cells, order)})
    for data in (ordered, pa.table(ordered), pl.DataFrame({"x": cells}, {"x": pl.Enum(order)})):
        factor = build_frame("~ x", data).evaluate(X)
        assert (factor.levels, factor.codes.tolist()) == (("low", "high"), [1, 0])


def test_every_kind_of_missing_value():
    for cells in (
        pl.Series([1.0, np.nan, None]),
        np.ma.array([1.0, 2.0, 3.0], mask=[False, True, True]),
        [1.0, pd.NA, np.nan],
        pl.Series(["a", None, None], dtype=pl.Categorical),
    ):
        assert build_frame("~ x", {"x": cells}).rows.tolist() == [0]


def test_long_integer_labels_stay_distinct_with_a_missing_value():
    cells = [2**53 + 1, None, 2**53]
    for source in (cells, pl.Series(cells), pa.array(cells), pd.array(cells, dtype="Int64")):
        assert build_frame("~ x", {"x": source}).factor(X).codes.tolist() == [1, 0]


def test_float_columns_are_not_copied():
    data = pd.DataFrame({"x": np.arange(5.0)})
    assert np.shares_memory(build_frame("~ x", data).numeric(X), data["x"].to_numpy())


def test_take_composes_and_drops_levels():
    data = {"x": [None, "a", "b", "c"]}
    frame = build_frame("~ x", data, extras={"w": [1, 2, 3, 4], "none": None}).take(
        np.array([2, 0])
    )
    assert (frame.rows.tolist(), frame.get_extra_numeric("w").tolist()) == ([3, 1], [4, 2])
    assert (frame.factor(X).levels, frame.factor(X).codes.tolist()) == (("a", "c"), [1, 0])
    assert frame.get_extra_numeric("none") is None and frame.get_extra_factor("none") is None


def test_series_are_aligned_by_index():
    data = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=[7, 8, 9])
    weights = pd.Series([30, 0, 10, np.nan], index=[9, 0, 7, 8])
    assert build_frame("~ x", data, extras={"w": weights}).get_extra_numeric("w").tolist() == [
        10,
        30,
    ]
    assert build_frame("~ x + w", {"x": data.x, "w": weights}).numeric(Name("w")).tolist() == [
        10,
        30,
    ]
    with pytest.raises(DataError, match="lacks the row 9"):
        build_frame("~ x", data, extras={"w": weights[1:]})
    data.index = [0, 1, 0]
    assert build_frame("~ x", data, extras={"w": data.x}).get_extra_numeric("w").tolist() == [
        1,
        2,
        3,
    ]
    with pytest.raises(DataError, match="labels repeat"):
        build_frame("~ x", data, extras={"w": pd.Series([1, 2, 3])})


@pytest.mark.parametrize(
    ("text", "cell", "message"),
    [
        ("x", np.inf, "'x' is infinite in row second"),
        ("pmin(x, 1)", np.inf, "'x' is infinite in row second"),
        ("log(x)", 0, r"'log\(x\)' is -inf in row second, where x is 0"),
        ("I(sqrt(x) > 1)", -1, "is nan in row second"),
    ],
)
def test_non_finite_values_matter_only_in_kept_rows(text, cell, message):
    frame = build_frame(f"~ {text}", pd.DataFrame({"x": [1, cell]}, index=["first", "second"]))
    with pytest.raises(DataError, match=message):
        frame.evaluate(parse_expression(text))
    assert np.isfinite(frame.take(np.array([0])).numeric(parse_expression(text))).all()


@pytest.mark.parametrize("cells", [[1.5, 2, "oops", 4.0], ["1.5", "2", "oops", "4e3"]])
def test_non_numeric_text_is_named_unless_a_factor_is_asked_for(cells):
    frame = build_frame("~ x", {"x": cells})
    for query in (frame.evaluate, frame.numeric):
        for text in ("x", "log(x)"):
            with pytest.raises(DataError, match="row 2 holds 'oops'"):
                query(parse_expression(text))
    assert len(frame.evaluate(parse_expression("C(x)")).levels) == 4


def test_many_fractions_as_text_are_no_factor():
    with pytest.raises(DataError, match="stored as text"):
        build_frame("~ x", {"x": [f"{i}.5" for i in range(30)]}).evaluate(X)


def test_parameters_are_not_columns():
    data = {"y": [1, 2], "x": [1, 2], "g": ["a", None]}
    assert build_frame("y ~ nl(V[g]*x^b)", data, parameters=["V", "b"]).size == 1
    with pytest.raises(FormulaError, match="both a parameter and a column"):
        build_frame("y ~ nl(x*g)", data, parameters=["g"])


def test_column_called_pi_is_never_parsed_as_the_constant():
    assert build_frame("~ pi + log(`pi`)", {"pi": [2]}).numeric(Name("pi")).tolist() == [2]
    with pytest.raises(FormulaError, match="backticks"):
        build_frame("~ log(pi)", {"pi": [2]})


def test_dot_is_the_columns_without_another_role():
    data = {name: [1, 2] for name in ("a b", "y", "u", "id", "w", "z")}
    frame = build_frame("log(y) ~ . - id + s(u)", data, extras={"cluster": "w"})
    assert [term.label for term in frame.formula.linear] == ["a b", "z"]


@pytest.mark.parametrize(
    ("data", "extras", "message"),
    [
        ({"X": [1]}, {}, "Did you mean 'X'"),
        ({"x": [1], "firm": [1]}, {"cluster": "frim"}, "cluster names. Did you mean 'firm'"),
        ({"x": [1, 2]}, {"w": [1]}, "'w' has 1 values"),
        ({"x": np.ones((2, 2))}, {}, "single column"),
        ({"x": [[1], [2]]}, {}, "lists"),
        ({"x": np.array([1j])}, {}, "complex"),
        ({"x": [1j]}, {}, "complex"),
        ({"x": [10**400]}, {}, "cannot be read"),
        ({"x": []}, {}, "no rows"),
        ({"x": [1, 2]}, {"w": [None, None]}, "'w' is missing in 2 of 2"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), {}, "several columns"),
        (pl.LazyFrame({"x": [1]}), {}, "collect"),
        (np.ones((2, 2)), {}, "not ndarray"),
    ],
)
def test_bad_tables(data, extras, message):
    with pytest.raises(DataError, match=message):
        build_frame("~ x", data, extras=extras)


def test_integers_wider_than_numpys():
    formula = parse_formula("y ~ x", frozenset())
    data = pl.DataFrame({"y": [1, 2, 3], "x": pl.Series([None, 5, 2**100], dtype=pl.Int128)})
    assert read_frame(formula, data).numeric(formula.predictors[0]).tolist() == [5, 2.0**100]
