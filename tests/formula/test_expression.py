import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wilks.errors import DataError, FormulaError, WilksError
from wilks.formula.expression import parse_expression
from wilks.formula.operations import validate_functions


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ("I( x**2 )", "I(x^2)"),
        ("x+1.0", "x + 1"),
        ("((a))*(b / c)", "a * (b/c)"),
        ("(-a)^-b", "(-a)^-b"),
        ("`x` + `a b` + `TRUE`", "x + `a b` + `TRUE`"),
        ("np.log(Solar.R)", "np.log(Solar.R)"),
        ("lambda*in + µ", "lambda * in + µ"),
        ("f(g=='a^b', raw=T, by=T)", 'f(g == "a^b", raw=TRUE, by=T)'),
        ("V[g]*np.pi", "V[g] * pi"),
    ],
)
def test_canonical_text(written, text):
    expression = parse_expression(written)
    assert expression.text == text
    assert {expression} == {parse_expression(text), pickle.loads(pickle.dumps(expression))}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2*x^2", 19),
        ("-x^2", -9),
        ("2^x^2", 512),
        ("x^-1", 1 / 3),
        ("x > 1 & x < 2 | x == 3", 1),
        ("!x > 5", 1),
        ("(x > 1) + (x > 2)", 2),
        ("pmin(x, 2, 5) + np.maximum(x, 4)", 6),
        ("log(9, base=x) + plogis(0) + cos(pi)", 1.5),
        ("x < 0 & log(-x) > 0", 0),
        ("log(-x) > 0", np.nan),
        ("9^9^9^9^9", np.inf),
    ],
)
def test_values(text, value):
    np.testing.assert_allclose(parse_expression(text).evaluate({"x": 3}), value)


def test_names_are_in_order_and_leave_out_functions_and_constants():
    assert parse_expression("b*exp(V[g]) + pi*b + f(k=`a b`)").names == ("b", "V", "g", "a b")


@pytest.mark.parametrize(
    "text",
    [
        *("", "x +", "a b", "1 < x < 2", "'open", "x; y", "f(a=1, a=2)", "1e999", "f(*x)"),
        *("[x for x in y]", "lambda: 1", "x if y else z", "f(x).real", "f(x)(y)", "x[1:2]"),
        *(pytest.param(t, id=t[:4]) for t in ("(" * 999 + "x" + ")" * 999, "-" * 40_000 + "x")),
        *(pytest.param(t, id=t[:4]) for t in ("x+" * 20_000 + "x", "x&" * 500 + "x", "x" * 60_000)),
    ],
)
def test_unreadable_text(text):
    with pytest.raises(FormulaError):
        parse_expression(text)


def test_python_is_never_run(tmp_path):
    with pytest.raises(FormulaError, match="Unknown function 'open'"):
        parse_expression(f"open('{tmp_path / 'made'}', 'w')").evaluate({})
    assert not list(tmp_path.iterdir())


def test_inputs_are_never_overwritten():
    x = np.array([1.0, 2.0])
    with pytest.raises(FormulaError, match="takes 'x'"):
        parse_expression("exp(x, x)").evaluate({"x": x})
    functions = validate_functions({"f": lambda v: np.add(v, v, out=v)})
    doubled = parse_expression("f(x)").evaluate({"x": x}, functions)
    assert (x.tolist(), doubled.tolist()) == ([1, 2], [2, 4])


def test_failing_function_is_named():
    with pytest.raises(DataError, match=r"f\(1\).*division"):
        parse_expression("f(1)").evaluate({}, {"f": lambda v: v / 0})


trees = st.recursive(
    st.sampled_from(["x", "`a b`", "2", "0.5", "TRUE", "pi"]),
    lambda inner: st.one_of(
        st.builds("({}){}({})".format, inner, st.sampled_from([*"+-*/^&|<", "=="]), inner),
        st.builds("{}({})".format, st.sampled_from(["-", "!", "exp"]), inner),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(trees)
def test_canonical_text_keeps_the_meaning(text):
    first, values = parse_expression(text), {"x": np.array([-1.5, 0, 3]), "a b": 0.7}
    second = parse_expression(first.text)
    assert repr(second) == repr(first)
    np.testing.assert_array_equal(second.evaluate(values), first.evaluate(values))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("xc1.e ()[],=+-*^!&<'`\\\0é", max_size=10))
def test_any_text_gives_a_value_or_our_error(text):
    try:
        parse_expression(text).evaluate({"x": np.ones(2)})
    except WilksError as error:
        assert str(error)
