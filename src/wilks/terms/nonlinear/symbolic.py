"""An expression's value and exact derivatives, as compiled NumPy code.

SymPy is handed a tree of symbols that are named here, so nothing that a user wrote reaches
its parser or the code that it generates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial, reduce
from inspect import signature
from operator import add, mul, sub, truediv
from typing import Any

import numpy as np
import sympy
from scipy.special import digamma

from wilks.errors import FormulaError
from wilks.formula import operations
from wilks.formula.expression import BinaryOp, Call, Constant, Expression, Name, Subscript, UnaryOp

MAX_INTEGER_POWER = 16
"""Constant powers up to this are SymPy's own, which it simplifies; others stay opaque calls."""

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": add,
    "-": sub,
    "*": mul,
    "/": truediv,
    "^": lambda a, b: a**b if b.is_Integer else _apply("power", a, b),
}

# Each function's derivatives in its arguments, from its value and those arguments.
_DERIVATIVE_RULES: dict[str, Callable[..., Sequence[Any]]] = {
    "exp": lambda f, x: [f],
    "exp2": lambda f, x: [f * _apply("log", 2)],
    "expm1": lambda f, x: [_apply("exp", x)],
    "log": lambda f, x: [1 / x],
    "log2": lambda f, x: [1 / (x * _apply("log", 2))],
    "log10": lambda f, x: [1 / (x * _apply("log", 10))],
    "log1p": lambda f, x: [1 / (1 + x)],
    "sqrt": lambda f, x: [1 / (2 * f)],
    "cbrt": lambda f, x: [1 / (3 * f**2)],
    "square": lambda f, x: [2 * x],
    "abs": lambda f, x: [_apply("sign", x)],
    "sin": lambda f, x: [_apply("cos", x)],
    "cos": lambda f, x: [-_apply("sin", x)],
    "tan": lambda f, x: [1 + f**2],
    "arcsin": lambda f, x: [1 / _apply("sqrt", 1 - x**2)],
    "arccos": lambda f, x: [-1 / _apply("sqrt", 1 - x**2)],
    "arctan": lambda f, x: [1 / (1 + x**2)],
    "sinh": lambda f, x: [_apply("cosh", x)],
    "cosh": lambda f, x: [_apply("sinh", x)],
    "tanh": lambda f, x: [_apply("cosh", x) ** -2],
    "arcsinh": lambda f, x: [1 / _apply("sqrt", x**2 + 1)],
    "arccosh": lambda f, x: [1 / _apply("sqrt", x**2 - 1)],
    "arctanh": lambda f, x: [1 / (1 - x**2)],
    "expit": lambda f, x: [f * _apply("expit", -x)],
    "logit": lambda f, x: [1 / (x * (1 - x))],
    "ndtr": lambda f, x: [_apply("density", x)],
    "ndtri": lambda f, x: [1 / _apply("density", f)],
    "erf": lambda f, x: [2 * _apply("exp", -(x**2)) / _apply("sqrt", sympy.pi)],
    "erfc": lambda f, x: [-2 * _apply("exp", -(x**2)) / _apply("sqrt", sympy.pi)],
    "gamma": lambda f, x: [f * _apply("digamma", x)],
    "gammaln": lambda f, x: [_apply("digamma", x)],
    "power": lambda f, x, y: [y * _apply("power", x, y - 1), f * _apply("log_or_zero", x)],
    "mod": lambda f, x, y: [1, -_apply("floor", x / y)],
    "arctan2": lambda f, y, x: [x / (x**2 + y**2), -y / (x**2 + y**2)],
    "maximum": lambda f, x, y: [_apply("exceeds", x, y), _apply("exceeds", y, x)],
    "minimum": lambda f, x, y: [_apply("exceeds", y, x), _apply("exceeds", x, y)],
}

_TABLE_FUNCTIONS = ("as.numeric", "is.na", "interaction")
"""Functions of factors or missing values, which are computed on the table's own columns."""

_NUMERIC_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **operations.FUNCTIONS,
    **{name: getattr(np, name) for name in _DERIVATIVE_RULES if hasattr(np, name)},
    "density": lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
    "digamma": digamma,
    # 0^b·log 0 is 0, its limit.
    "log_or_zero": lambda x: np.log(x + (x == 0)),
    "exceeds": lambda x, y: (1 + np.sign(x - y)) / 2,
}


class _SymbolicFunction(sympy.Function):
    """An opaque function, differentiated by `_DERIVATIVE_RULES` or else as piecewise constant."""

    def _eval_derivative(self, symbol: Any) -> Any:
        name, inner = type(self).__name__.removeprefix("f_"), [a.diff(symbol) for a in self.args]
        if name == "where":
            # Choosing, rather than multiplying by 0, ignores a branch where it is undefined.
            return _apply(name, self.args[0], *inner[1:]) if inner[1:] != [0, 0] else sympy.S.Zero
        derivatives = _DERIVATIVE_RULES[name](self, *self.args) if name in _DERIVATIVE_RULES else []
        return sympy.Add(*map(mul, derivatives, inner, strict=False))

    def _eval_evalf(self, precision: int) -> None:
        return None


@cache
def _get_function_class(name: str) -> Any:
    return type(f"f_{name}", (_SymbolicFunction,), {})


def _apply(name: str, *arguments: Any) -> Any:
    return _get_function_class(name)(*arguments)


@dataclass(frozen=True)
class CompiledExpression:
    """Functions of the parameters, then the ``variables``, then one callable for each of ``calls``.

    Attributes
    ----------
    variables : tuple of Expression
        The largest parts without a parameter, which are computed once.
    calls : tuple of Call
        Calls of the user's functions, whose constant arguments the callables must supply.
    derivatives : callable
        Gives the value, then its derivative in each parameter.
    divisors : callable
        Gives what the expression divides by.
    numeric_indices : frozenset of int
        The parameters that pass through a call, whose derivatives are left to differences.
    linear_indices : frozenset of int
        Parameters in which, together, the expression is linear.
    """

    variables: tuple[Expression, ...]
    calls: tuple[Call, ...]
    value: Callable[..., Any]
    derivatives: Callable[..., list[Any]]
    divisors: Callable[..., list[Any]]
    numeric_indices: frozenset[int]
    linear_indices: frozenset[int]


class _SympyTranslator:
    """Translates an `Expression` into SymPy's tree, and records what each symbol represents."""

    def __init__(self, parameters: Sequence[str], functions: frozenset[str]) -> None:
        self.parameters = {name: sympy.Symbol(f"p{j}") for j, name in enumerate(parameters)}
        self.functions = functions
        self.variables: dict[Expression, Any] = {}
        self.constants: dict[np.float64, Any] = {}
        self.calls: dict[Call, str] = {}
        self.namespace: dict[str, Any] = {f"f_{name}": f for name, f in _NUMERIC_FUNCTIONS.items()}
        self.namespace["pi"] = np.pi

    def translate(self, node: Expression, guarded: bool = False) -> Any:
        """In a ``guarded`` branch of ifelse(), a part may be undefined in the rows not chosen."""
        if not node.names:
            return self._translate_constant(node)
        is_variable = self.parameters.keys().isdisjoint(node.names)
        if is_variable and not (guarded and self._is_decomposable(node)):
            return self._add_variable(node)
        return self._translate_operation(node, guarded)

    def _add_variable(self, node: Expression) -> Any:
        return self.variables.setdefault(node, sympy.Symbol(f"x{len(self.variables)}"))

    def _translate_operation(self, node: Expression, guarded: bool) -> Any:
        recurse = partial(self.translate, guarded=guarded)
        match node:
            case Name(name) | Subscript(Name(name)):
                return self.parameters[name]
            case UnaryOp("-", operand):
                return -recurse(operand)
            case UnaryOp(_, operand):
                return self._apply_step(partial(operations.apply_unary, "!"), recurse(operand))
            case BinaryOp("^", base, Constant(int(power))) if 0 < power <= MAX_INTEGER_POWER:
                return recurse(base) ** int(power)
            case BinaryOp(operator, left, right) if operator in _ARITHMETIC:
                return _ARITHMETIC[operator](recurse(left), recurse(right))
            case BinaryOp(operator, left, right) if operator != "%in%":
                function = partial(operations.apply_binary, operator)
                return self._apply_step(function, recurse(left), recurse(right))
            case Call(name) if name in self.functions:
                label = self.calls.setdefault(node, f"call{len(self.calls)}")
                return _apply(label, *(recurse(child) for child in node.children if child.names))
            case Call():
                return self._translate_builtin(node, guarded)
        raise FormulaError(f"nl() cannot use a parameter in {node}. Rewrite that part.")

    def _is_decomposable(self, node: Expression) -> bool:
        if isinstance(node, Call):
            return node.function not in self.functions and node.function not in _TABLE_FUNCTIONS
        return isinstance(node, UnaryOp | BinaryOp) and node.operator in _ARITHMETIC

    def _translate_constant(self, node: Expression) -> Any:
        """A symbol for a number, which SymPy would round when it prints it."""
        if any(isinstance(n, Call) and n.function in self.functions for n in node.walk()):
            return self._add_variable(node)
        value = node.evaluate({})
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise FormulaError(f"nl() needs a number in place of {node}.")
        return self.constants.setdefault(np.float64(value), sympy.Symbol(f"k{len(self.constants)}"))

    def _apply_step(self, function: Callable[..., Any], *arguments: Any) -> Any:
        name = f"step{len(self.namespace)}"
        self.namespace[f"f_{name}"] = lambda *values: 1.0 * function(*values)
        return _apply(name, *arguments)

    def _translate_builtin(self, call: Call, guarded: bool) -> Any:
        name = operations.get_canonical_name(call.function)
        if name in ("is.na", "interaction"):
            raise FormulaError(f"nl() cannot use a parameter in {call}. Rewrite that part.")
        # A trial on numbers raises the usual error for an unknown name or wrong arguments.
        arguments, options = [0.5] * len(call.arguments), {key: 0.5 for key, _ in call.options}
        user_functions = dict.fromkeys(self.functions, float)
        with np.errstate(all="ignore"):
            operations.call_function(call.function, arguments, options, user_functions)
        bound = signature(operations.FUNCTIONS[name]).bind(*call.arguments, **dict(call.options))
        first, *rest = (
            self.translate(node, guarded or (name == "where" and j > 0))
            for j, node in enumerate(bound.args)
        )
        if name in ("I", "as.numeric"):
            return first
        if name == "log" and rest:
            return _apply("log", first) / _apply("log", rest[0])
        if name == "clip":
            return _apply("minimum", _apply("maximum", first, rest[0]), rest[1])
        if name in ("maximum", "minimum"):
            return reduce(partial(_apply, name), rest, first)
        return _apply(name, first, *rest)


@lru_cache(maxsize=128)
def compile_expression(
    expression: Expression, parameters: tuple[str, ...], functions: frozenset[str]
) -> CompiledExpression:
    """Differentiate an expression in its parameters. ``functions`` names the user's own.

    Examples
    --------
    >>> from wilks.formula.expression import parse_expression
    >>> compiled = compile_expression(parse_expression("a*x/(x + b)"), ("a", "b"), frozenset())
    >>> compiled.derivatives(4.0, 1.0, 1.0), set(compiled.linear_indices)
    ([2.0, 0.5, -1.0], {0})
    """
    translator = _SympyTranslator(parameters, functions)
    value = translator.translate(expression)
    if value.has(sympy.zoo, sympy.nan):
        raise FormulaError(f"nl({expression}) divides by zero whatever its parameters. Correct it.")
    symbols = list(translator.parameters.values())
    derivatives = [value.diff(symbol) for symbol in symbols]
    called = {name for call in translator.calls for name in call.names}
    callables = [sympy.Symbol(f"f_{label}") for label in translator.calls.values()]
    constants = translator.constants
    arguments = [*constants.values(), *symbols, *translator.variables.values(), *callables]

    def compile_outputs(outputs: Any) -> Callable[..., Any]:
        eliminate = partial(sympy.cse, symbols=sympy.numbered_symbols("shared"), list=False)
        modules = [translator.namespace]
        code = sympy.lambdify(arguments, outputs, modules, cse=eliminate, docstring_limit=0)
        return partial(code, *constants)

    return CompiledExpression(
        tuple(translator.variables),
        tuple(translator.calls),
        compile_outputs(value),
        compile_outputs([value, *derivatives]),
        compile_outputs([power.base for power in value.atoms(sympy.Pow) if power.exp.is_negative]),
        frozenset(j for j, name in enumerate(parameters) if name in called),
        _find_linear_indices(value, symbols, derivatives),
    )


def _find_linear_indices(value: Any, symbols: list[Any], derivatives: list[Any]) -> frozenset[int]:
    """A large set of parameters none of whose derivatives depends on any of them."""
    nonlinear_symbols: set[Any] = set()
    for call in value.atoms(_SymbolicFunction):
        is_branch = call.func is _get_function_class("where")
        nonlinear_symbols |= (call.args[0] if is_branch else call).free_symbols
    dependencies = [nonlinear_symbols | derivative.free_symbols for derivative in derivatives]
    candidates = [j for j, symbol in enumerate(symbols) if symbol not in dependencies[j]]
    conflicts = {j: sum(symbols[k] in dependencies[j] for k in candidates) for j in candidates}
    selected: list[int] = []
    for j in sorted(candidates, key=conflicts.__getitem__):
        if not any(symbols[k] in dependencies[j] for k in selected):
            selected.append(j)
    return frozenset(selected)
