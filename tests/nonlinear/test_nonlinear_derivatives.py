"""The Jacobian of nl() against differences of the expression as the formula layer evaluates it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from wilks.errors import FormulaError
from wilks.formula.expression import parse_expression
from wilks.formula.operations import FUNCTIONS
from wilks.formula.parser import parse_formula
from wilks.formula.reading import read_frame
from wilks.terms.builder import build_model_matrix
from wilks.terms.nonlinear.symbolic import compile_expression
from wilks.terms.term import TermContext

MULTI_ARGUMENT_FUNCTIONS = {
    "power",
    "mod",
    "arctan2",
    "minimum",
    "maximum",
    "clip",
    "where",
    "arccosh",
}
COLUMN_FUNCTIONS = ("is.na", "interaction")
CURVES = [
    *(
        f"b*{name}(a*x)"
        for name in FUNCTIONS
        if name not in {*MULTI_ARGUMENT_FUNCTIONS, *COLUMN_FUNCTIONS}
    ),
    *(f"{name}(a*x, b)" for name in ("power", "mod", "atan2", "pmin", "np.maximum", "log")),
    "acosh(a*x + b + 1)",
    "clip(x, a/2, upper=b)",
    "ifelse(x > 0.5, a*log(x - 0.5), b^2)",
    "(x > b & !(x > a))*(x - b)*a",
    "0.1234567890123456*a^-1.5*b^x",
]


def compute_jacobian(curve, x, start, functions=None):
    formula = parse_formula(f"y ~ nl({curve})", frozenset({"nl"}))
    frame = read_frame(formula, {"x": x, "y": x}, parameters=tuple(start), functions=functions)
    design = build_model_matrix(frame, [], TermContext(None, start, {}))
    rows, value = design.evaluate_block(slice(0, len(x)), design.predictor.initial)
    return value, rows.dense


@pytest.mark.parametrize("name", COLUMN_FUNCTIONS)
def test_function_of_columns_refuses_a_parameter(name):
    with pytest.raises(FormulaError, match="cannot use a parameter"):
        compute_jacobian(f"b*{name}(a*x)", np.ones(4), {"a": 1, "b": 1})


@pytest.mark.parametrize("curve", CURVES)
def test_every_function(curve):
    x, start = np.array([0.11, 0.37, 0.62, 0.93]), {"a": 0.9, "b": 0.45}
    value, slopes = compute_jacobian(curve, x, start)

    def evaluate_at(**overrides):
        return parse_expression(curve).evaluate(start | overrides | {"x": x})

    assert_allclose(value, evaluate_at(), rtol=1e-14)
    for slope, (name, centre) in zip(slopes, start.items(), strict=True):
        change = evaluate_at(**{name: centre + 1e-6}) - evaluate_at(**{name: centre - 1e-6})
        assert_allclose(slope, change / 2e-6, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("curve", "x"),
    [
        ("a*x^b", 0),
        ("(x/a)^b", 0),
        ("1/(1 + (x/a)^-b)", 0),
        ("sqrt(a*x)*b", 0),
        ("a/(1 + exp(-b*x))", -5000),
        ("exp(-a*exp(b*x))", 5000),
    ],
)
def test_slopes_take_their_limits(curve, x):
    value, slopes = compute_jacobian(curve, np.array([x, 1.0]), {"a": 2, "b": 0.5})
    assert value[0] == 0
    assert (slopes[:, 0] == 0).all()


@pytest.mark.parametrize(("centre", "width"), [(0, 1), (1e-14, 1), (1e6, 1), (0, 1e-12), (1, 1e9)])
def test_finite_differences_select_their_step(centre, width):
    x, start = centre + width * np.linspace(-2, 2, 9), {"m": centre, "s": width}
    exact = compute_jacobian("tanh((x - m)/s)", x, start)[1]
    slopes = compute_jacobian("f(x, m, s)", x, start, {"f": lambda x, m, s: np.tanh((x - m) / s)})[
        1
    ]
    assert_allclose(slopes * width, exact * width, atol=1e-7)


@pytest.mark.parametrize(
    ("curve", "linear"),
    [("a*exp(b*x) + c", "ac"), ("a*(x + b*x^2 + c)", "bc"), ("a*(x > b) + abs(c)", "a")],
)
def test_linear_parameters_are_found(curve, linear):
    compiled = compile_expression(parse_expression(curve), ("a", "b", "c"), frozenset())
    assert compiled.linear_indices == {"abc".index(name) for name in linear}


def test_names_that_sympy_reserves():
    start = {"beta": 2, "E": 3, "I": 5, "lambda": 7}
    assert compute_jacobian("beta*E*I*lambda*x", np.ones(2), start)[1][:, 0].tolist() == [
        105,
        70,
        42,
        30,
    ]
