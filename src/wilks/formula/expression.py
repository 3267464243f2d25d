"""Expressions as small immutable trees. No text is ever run as Python."""

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wilks.errors import DataError, FormulaError, WilksError, suggest_name
from wilks.formula import operations
from wilks.formula.operations import Functions
from wilks.formula.tokens import NAME_PATTERN, Token, format_excerpt, quote, tokenize, unquote

MAX_DEPTH = 100
"""Of an expression tree. Formatting and evaluation recurse once for each level."""

_KEYWORDS: dict[str, bool | float | None] = {
    **dict.fromkeys(("TRUE", "True"), True),
    **dict.fromkeys(("FALSE", "False"), False),
    **dict.fromkeys(("NULL", "None")),
    **dict.fromkeys(("pi", "np.pi", "numpy.pi"), math.pi),
}
_COMPARISON_PRECEDENCE, _NEGATION_PRECEDENCE, _ATOM_PRECEDENCE = 4, 8, 10
_PRECEDENCE = {"|": 1, "&": 2, "!": 3, "+": 5, "-": 5, "*": 6, "/": 6, "%in%": 7, "^": 9}


class Expression:
    """A node of a tree. Two expressions are equal when their `text` is.

    The nodes are `Constant`, `Name`, `UnaryOp`, `BinaryOp`, `Call`, `Subscript` and `Vector`.
    """

    @cached_property
    def text(self) -> str:
        """The canonical label, which parses back to an equal expression."""
        return _format_node(self)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The variables used, in the order of their first appearance."""
        return tuple(dict.fromkeys(node.name for node in self.walk() if isinstance(node, Name)))

    @cached_property
    def children(self) -> tuple[Expression, ...]:
        """The nodes directly below this one."""
        match self:
            case UnaryOp(_, operand):
                return (operand,)
            case BinaryOp(_, left, right) | Subscript(left, right):
                return (left, right)
            case Call(_, arguments, options):
                return (*arguments, *(value for _, value in options))
        return self.items if isinstance(self, Vector) else ()

    def walk(self) -> Iterator[Expression]:
        """This node and all below it, from left to right."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))

    def map_operands(self, function: Callable[[Expression], Expression]) -> Expression:
        """An operator or call with ``function`` applied to each operand; else the node itself."""
        match self:
            case UnaryOp(operator, operand):
                return UnaryOp(operator, function(operand))
            case BinaryOp(operator, left, right):
                return BinaryOp(operator, function(left), function(right))
            case Call(name, arguments, options):
                mapped = tuple(map(function, arguments))
                return Call(name, mapped, tuple((key, function(value)) for key, value in options))
        return self

    def evaluate(self, values: Mapping[str, Any], functions: Functions | None = None) -> Any:
        """The value, given numbers, arrays or factors for the names. It may be non-finite."""
        try:
            with np.errstate(all="ignore"):
                return _evaluate_node(self, values, functions or {})
        except WilksError:
            raise
        except Exception as error:  # The user's functions may raise anything.
            raise DataError(f"Cannot evaluate {format_excerpt(self.text)}: {error}.") from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    """A number (`pi` is `math.pi`), a string, a Boolean or None."""

    value: bool | int | float | str | None


@dataclass(frozen=True, eq=False)
class Name(Expression):
    """A column or a parameter."""

    name: str


@dataclass(frozen=True, eq=False)
class UnaryOp(Expression):
    """`-operand` or `!operand`."""

    operator: str
    operand: Expression


@dataclass(frozen=True, eq=False)
class BinaryOp(Expression):
    """One of `+ - * / ^ == != < <= > >= %in% & |` between two expressions."""

    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """A call. `function` is spelt as written; see `operations.get_canonical_name`."""

    function: str
    arguments: tuple[Expression, ...]
    options: tuple[tuple[str, Expression], ...] = ()


@dataclass(frozen=True, eq=False)
class Subscript(Expression):
    """`V[g]` or `eta[0]`. Its value is looked up under its whole text."""

    base: Name
    index: Expression


@dataclass(frozen=True, eq=False)
class Vector(Expression):
    """`c(1, 2)`, `[1, 2]` or `(1, 2)`, for options and for `%in%`."""

    items: tuple[Expression, ...]


def _format_node(node: Expression) -> str:
    match node:
        case Constant(str() as value):
            return quote(value, '"')
        case Constant(value):
            word = next((word for word, known in _KEYWORDS.items() if known is value), None)
            return word or ("pi" if value == math.pi else repr(value).removesuffix(".0"))
        case Name(name):
            is_bare = re.fullmatch(NAME_PATTERN, name) and name not in (".", *_KEYWORDS)
            return name if is_bare else quote(name, "`")
        case UnaryOp(operator, operand):
            return operator + _format_operand(operand, _NEGATION_PRECEDENCE)
        case BinaryOp("^", left, right):
            power = _format_operand(right, _NEGATION_PRECEDENCE)
            return f"{_format_operand(left, _ATOM_PRECEDENCE)}^{power}"
        case BinaryOp(operator, left, right):
            precedence = _PRECEDENCE.get(operator, _COMPARISON_PRECEDENCE)
            is_associative = precedence != _COMPARISON_PRECEDENCE and operator != "%in%"
            first = _format_operand(left, precedence + (not is_associative))
            sign = "/" if operator == "/" else f" {operator} "
            return first + sign + _format_operand(right, precedence + 1)
        case Call(function, arguments, options):
            keywords = [f"{Name(key)}={value}" for key, value in options]
            return f"{Name(function)}({', '.join([*map(str, arguments), *keywords])})"
        case Subscript(base, index):
            return f"{base}[{index}]"
    return f"c({', '.join(map(str, node.children))})"


def _format_operand(node: Expression, min_precedence: int) -> str:
    """The node's text, in parentheses if its precedence is below ``min_precedence``."""
    if not isinstance(node, UnaryOp | BinaryOp):
        return node.text
    precedence = _PRECEDENCE.get(node.operator, _COMPARISON_PRECEDENCE)
    if isinstance(node, UnaryOp) and node.operator == "-":
        precedence = _NEGATION_PRECEDENCE
    return node.text if precedence >= min_precedence else f"({node.text})"


def _evaluate_node(node: Expression, values: Mapping[str, Any], functions: Functions) -> Any:
    # Exact type tests, the most frequent first: nl() evaluates in every iteration.
    if type(node) is BinaryOp:
        left = _evaluate_node(node.left, values, functions)
        right = _evaluate_node(node.right, values, functions)
        return operations.apply_binary(node.operator, left, right)
    if type(node) is Name or type(node) is Subscript:
        name = node.name if type(node) is Name else node.text
        if name not in values:
            raise FormulaError(f"Unknown name '{name}'. {suggest_name(name, values)}")
        return values[name]
    if type(node) is Constant:
        return node.value
    if type(node) is UnaryOp:
        operand = _evaluate_node(node.operand, values, functions)
        return operations.apply_unary(node.operator, operand)
    if type(node) is not Call:
        return tuple(_evaluate_node(item, values, functions) for item in node.children)
    if node.function in operations.CATEGORICAL and node.arguments:
        return operations.to_factor(_evaluate_node(node.arguments[0], values, functions))
    arguments = [_evaluate_node(argument, values, functions) for argument in node.arguments]
    options = {key: _evaluate_node(value, values, functions) for key, value in node.options}
    return operations.call_function(node.function, arguments, options, functions)


def evaluate_literal(expression: Expression) -> object:
    """The Python value of a literal or a vector of literals; any other expression as it is."""
    match expression:
        case Constant(value):
            return value
        case UnaryOp("-", Constant(int() | float() as value)):
            return -value
        case Vector(items):
            values = tuple(evaluate_literal(item) for item in items)
            return expression if any(isinstance(v, Expression) for v in values) else values
    return expression


# Python's `and`, `or` and `not` bind as R's &, | and ! do; its own &, | and ^ do not.
_PYTHON_OPERATORS = {"^": "**", "&": "and", "|": "or", "!": "not", "%in%": "@"}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.MatMult: "%in%",
    ast.And: "&",
    ast.Or: "|",
    ast.USub: "-",
    ast.Not: "!",
}
# T and F are common column names, so they are Booleans only as the value of a switch.
_BOOLEAN_OPTIONS = frozenset({"fx", "raw", "center", "scale"})


def parse_expression(text: str) -> Expression:
    """Read an expression in R's or NumPy's notation.

    It may have 50,000 characters and be 100 levels deep, where each operator is a level.

    Examples
    --------
    >>> ratio = parse_expression("-b1**2 / (Solar.R+1)")
    >>> ratio.text, ratio.names
    ('-b1^2/(Solar.R + 1)', ('b1', 'Solar.R'))
    >>> float(ratio.evaluate({"b1": 3, "Solar.R": 1}))
    -4.5
    """
    # Python's parser sees only operators and placeholders, so its keywords can name columns.
    leaves: dict[str, Expression] = {}
    python_tokens = []
    for token in tokenize(text):
        if token.kind == "operator":
            python_tokens.append(_PYTHON_OPERATORS.get(token.text, token.text))
        else:
            python_tokens.append(f"_{len(leaves)}")
            leaves[python_tokens[-1]] = _parse_leaf(token)
    try:
        return _AstConverter(leaves).convert(ast.parse(" ".join(python_tokens), mode="eval").body)
    except (RecursionError, MemoryError, SyntaxError) as error:
        if isinstance(error, SyntaxError) and "too many nested" not in error.msg:
            raise FormulaError(
                f"Cannot read {format_excerpt(text)}. An expression holds only names, numbers, "
                "strings, arithmetic, comparisons, & | ! and calls. Check its brackets and "
                "operators, and put a name with spaces or signs in backticks."
            ) from None
        raise FormulaError(
            f"{format_excerpt(text)} is more than {MAX_DEPTH} operations deep. "
            "Compute a part of it as a column of the table."
        ) from None


def _parse_leaf(token: Token) -> Expression:
    if token.kind == "number":
        digits = token.text.removesuffix("L")
        value = float(digits)
        if math.isinf(value):
            raise FormulaError(f"The number {format_excerpt(digits)} is too large. Rescale it.")
        return Constant(int(digits.lstrip("0") or 0) if digits.isdigit() else value)
    if token.kind == "name":
        return Constant(_KEYWORDS[token.text]) if token.text in _KEYWORDS else Name(token.text)
    return (Constant if token.kind == "string" else Name)(unquote(token.text))


@dataclass(frozen=True)
class _AstConverter:
    """Converts Python's nodes at one depth. Anything off the allow-list is a SyntaxError."""

    leaves: Mapping[str, Expression]
    depth: int = 0

    def convert(self, node: ast.AST) -> Expression:
        if self.depth > MAX_DEPTH:
            raise RecursionError
        child = _AstConverter(self.leaves, self.depth + 1)
        match node:
            case ast.Name(placeholder):
                return self.leaves[placeholder]
            case ast.Subscript(ast.Name(placeholder), index):
                return Subscript(self._get_name(placeholder), child.convert(index))
            case ast.List(items) | ast.Tuple(items):
                return Vector(tuple(map(child.convert, items)))
            case ast.Call(ast.Name(placeholder), arguments, keywords):
                function = self._get_name(placeholder).name
                options = tuple(map(child.convert_option, keywords))
                if len(dict(options)) < len(options):
                    raise FormulaError(f"{function}() is given the same option twice. Remove one.")
                values = tuple(map(child.convert, arguments))
                is_vector = function == "c" and not options
                return Vector(values) if is_vector else Call(function, values, options)
        return _convert_operator(node, child.convert)

    def convert_option(self, keyword: ast.keyword) -> tuple[str, Expression]:
        key, value = self._get_name(keyword.arg).name, self.convert(keyword.value)
        is_boolean = key in _BOOLEAN_OPTIONS and value.text in ("T", "F")
        return key, Constant(value.text == "T") if is_boolean else value

    def _get_name(self, placeholder: str | None) -> Name:
        if not isinstance(leaf := self.leaves.get(placeholder or ""), Name):
            raise SyntaxError("not a name")
        return leaf


def _convert_operator(node: ast.AST, convert: Callable[[ast.AST], Expression]) -> Expression:
    match node:
        case ast.UnaryOp(ast.UAdd(), operand):
            return convert(operand)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return UnaryOp(_OPERATORS[type(sign)], convert(operand))
        case ast.BinOp(ast.BinOp(first, op, second) as left, ast.MatMult(), right) if (
            left.col_offset == node.col_offset and not isinstance(op, ast.Pow)
        ):
            # Python's @ binds as * and / do, but R's %in% binds more tightly.
            if not isinstance(op, ast.Mult | ast.Div):
                raise SyntaxError("chained %in%")
            member = BinaryOp("%in%", convert(second), convert(right))
            return BinaryOp(_OPERATORS[type(op)], convert(first), member)
        case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]) if type(op) in _OPERATORS:
            return BinaryOp(_OPERATORS[type(op)], convert(x), convert(y))
        case ast.BoolOp(connective, [*others, last]):
            rest = others[0] if len(others) == 1 else ast.BoolOp(connective, others)
            return BinaryOp(_OPERATORS[type(connective)], convert(rest), convert(last))
    raise SyntaxError("not allowed")
