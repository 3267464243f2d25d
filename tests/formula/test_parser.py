import pickle

import pytest

from wilks.errors import FormulaError
from wilks.formula.expression import Name
from wilks.formula.parser import parse_formula

KINDS = frozenset({"s", "nl"})


@pytest.mark.parametrize(
    ("right", "intercept", "labels"),
    [
        ("1", True, []),
        ("0", False, []),
        ("a:b + c + a", True, ["c", "a", "a:b"]),
        ("-1 + a", False, ["a"]),
        ("a + -1", False, ["a"]),
        ("0 + a + 1", True, ["a"]),
        ("(a + b + c)^2 - b:a", True, ["a", "b", "c", "a:c", "b:c"]),
        ("I(x^2) + I(x ** 2) + log (x)", True, ["I(x^2)", "log(x)"]),
        ("`a b` + `a-b` + `~` + s + pi", True, ["a b", "a-b", "~", "s", "pi"]),
        ("I(g == ')')\n + Solar.R", True, ['I(g == ")")', "Solar.R"]),
    ],
)
def test_linear_terms(right, intercept, labels):
    formula = parse_formula(f"y ~ {right}", KINDS)
    assert (formula.intercept, [term.label for term in formula.linear]) == (intercept, labels)


def test_specials_and_offsets():
    text = "y/n ~ s(u, k=8, bs='cr', by=g, fx=T, sp=c(-1, 2.5)) + offset(log(t)) + nl(a*x^b)"
    formula = pickle.loads(pickle.dumps(parse_formula(text, KINDS)))
    smooth, curve = formula.specials
    assert (formula.response.text, formula.offsets[0].text, formula.linear) == ("y/n", "log(t)", ())
    assert (smooth.kind, smooth.label, curve.label) == ("s", "s(u, by=g)", "nl(a * x^b)")
    assert smooth.options == {"k": 8, "bs": "cr", "by": Name("g"), "fx": True, "sp": (-1, 2.5)}
    assert type(smooth.options["k"]) is int


def test_successes_and_failures():
    formula = parse_formula("cbind(dead, n - dead) ~ x", KINDS)
    assert formula.response == Name("dead")
    assert formula.trials.evaluate({"dead": 2, "n": 7}) == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "must be text"),
        ("y + x", "one '~'"),
        ("y ~ x ~ z", "one '~'"),
        ("y ~", "after the '~'"),
        ("y ~ x +", "missing after"),
        ("y ~ x * -z", "missing before"),
        ("y ~ x z", "Join terms"),
        ("y ~ (x + z", "brackets"),
        ("y ~ log(x", "Close the bracket"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ 2*x", "inside I"),
        ("y ~ (x - 1)", "intercept"),
        ("y ~ x + (1 | g | h)", "random term"),
        ("y ~ y + x", "both sides"),
        ("2020 ~ x", "uses no column"),
        ("y ~ s(u):g", "by=g"),
        ("y ~ g*s(u)", "term of its own"),
        ("y ~ log(s(u))", "term of its own"),
        ("y ~ x:offset(t)", "term of its own"),
        ("s(y) ~ x", "the response"),
        ("y ~ offset(a, b)", "one expression"),
        ("y ~ s(u, k=5) + s(u, k=9)", "both called"),
        ("cbind(a, b, c) ~ x", "successes, failures"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwx"), "multiplies out"),
        ("y ~ (a + b)^999999999", "small whole power"),
        ("y ~ " + ":".join("abcdefghijkl"), "at most 10"),
        pytest.param("y ~ " + "+".join(f"x{i}" for i in range(2001)), "limit", id="long"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(FormulaError, match=message):
        parse_formula(text, KINDS)
