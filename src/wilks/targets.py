"""From what a user writes to a `Target`: a parameter's name, or an expression in names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wilks.arrays import Array
from wilks.errors import FormulaError, OptionError, suggest_name
from wilks.formula.expression import (
    BinaryOp,
    Expression,
    Name,
    Subscript,
    UnaryOp,
    parse_expression,
)
from wilks.formula.tokens import quote, tokenize
from wilks.options import remove_spaces, to_list
from wilks.problem import Problem, Target

MAX_MAGNITUDE = 1e100
"""A value or slope beyond this, or a slope under its inverse, has no variance in floating point."""


def find_targets(problem: Problem, requested: str | Iterable[str] | None) -> list[Target]:
    """The targets that one string or several name; by default, the reported parameters."""
    if requested is None:
        return [problem.target(name) for name in problem.names]
    known_names = set(problem.all_names)
    return [_find_target(problem, known_names, text) for text in to_list(requested)]


def find_restrictions(problem: Problem, hypothesis: str) -> list[Target]:
    """The functions that a hypothesis such as "a = 0, b = c" sets to zero."""
    known_names = set(problem.all_names)
    restrictions: list[list[list[str]]] = [[[]]]
    depth = 0
    for token in tokenize(_quote_names(hypothesis, known_names)):
        depth += (token.text in "([") - (token.text in ")]") if token.kind == "operator" else 0
        if depth == 0 and token.text == ",":
            restrictions.append([[]])
        elif depth == 0 and token.text in ("=", "=="):
            restrictions[-1].append([])
        else:
            restrictions[-1][-1].append(token.text)
    targets = []
    for side_tokens in restrictions:
        if not all(side_tokens):
            raise FormulaError(
                f"Cannot read the hypothesis '{hypothesis[:80]}'. Write it as 'a = 0, b = c'."
            )
        *sides, last = (parse_expression(" ".join(side)) for side in side_tokens)
        differences: list[Expression] = [BinaryOp("-", side, last) for side in sides]
        for each in differences or [last]:
            targets.append(_build_expression_target(problem, known_names, each.text, each))
    return targets


def _find_target(problem: Problem, known_names: set[str], text: object) -> Target:
    if not isinstance(text, str):
        raise OptionError(f"A target is a name or an expression in a string, not {text!r}.")
    if text in known_names:
        return problem.target(text)
    matches = [name for name in known_names if remove_spaces(name) == remove_spaces(text)]
    if len(matches) == 1:
        return problem.target(matches[0])
    try:
        expression = parse_expression(_quote_names(text, known_names))
    except FormulaError as error:
        raise OptionError(
            f"'{text[:80]}' is neither a parameter nor an expression in parameters. "
            f"{suggest_name(text, problem.all_names)}"
        ) from error
    return _build_expression_target(problem, known_names, text, expression)


def _quote_names(text: str, known_names: set[str]) -> str:
    """Put backticks around names such as C(g)[T.b] or a:b, unless the user has used some."""
    if "`" in text:
        return text
    non_identifiers = [name for name in known_names if name in text and re.search(r"[(\[:]", name)]
    if not non_identifiers:
        return text
    pattern = "|".join(map(re.escape, sorted(non_identifiers, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])(?:{pattern})(?![\w.])", lambda m: quote(m[0], "`"), text)


def _list_parameters(expression: Expression) -> list[str]:
    if isinstance(expression, Name | Subscript):
        return [expression.name if isinstance(expression, Name) else expression.text]
    names = (name for child in expression.children for name in _list_parameters(child))
    return list(dict.fromkeys(names))


def _is_linear(expression: Expression) -> bool:
    if isinstance(expression, Name | Subscript) or not expression.names:
        return True
    match expression:
        case UnaryOp("-", operand):
            return _is_linear(operand)
        case BinaryOp("+" | "-", left, right):
            return _is_linear(left) and _is_linear(right)
        case BinaryOp("*" | "/", left, right) if not right.names:
            return _is_linear(left)
        case BinaryOp("*", left, right) if not left.names:
            return _is_linear(right)
    return False


@dataclass(frozen=True)
class CompositeFunction:
    """An expression in some parameters, as a function of the coefficients."""

    expression: Expression
    parts: tuple[Target, ...]
    linear: bool

    def evaluate_outer(self, *values: Array) -> Array:
        named = {part.name: value for part, value in zip(self.parts, values, strict=True)}
        return np.asarray(self.expression.evaluate(named), float)

    @np.errstate(all="ignore")
    def __call__(self, coef: Array) -> tuple[float, Array]:
        evaluations = [part.evaluate(coef) for part in self.parts]
        values, identity = np.array([value for value, _ in evaluations]), np.eye(len(evaluations))
        if self.linear:
            # Measured from the origin, so that no constant or value rounds the slopes.
            outputs = self.evaluate_outer(*np.c_[np.zeros(len(evaluations)), identity * 2.0**60])
            slopes = (outputs[1:] - outputs[0]) / 2.0**60
        else:
            slopes = self._compute_central_differences(values)
        value, max_slope = float(self.evaluate_outer(*values)), np.abs(slopes).max()
        is_bounded = abs(value) < MAX_MAGNITUDE and max_slope < MAX_MAGNITUDE
        if not is_bounded or 0 < max_slope < 1 / MAX_MAGNITUDE:
            value, slopes = np.nan, slopes * np.nan
        return value, slopes @ np.array([gradient for _, gradient in evaluations])

    def _compute_central_differences(self, values: Array) -> Array:
        """Central differences, at the first of a sequence of steps that the next one confirms.

        Near zero a relative step is lost in rounding. A step that instead meets a kink, as in
        pmax, has crossed a range with no slope.
        """
        steps = np.where(values == 0, 1e-20, 1e-6 * np.abs(values)) * 10.0 ** np.arange(30)[:, None]
        offsets = np.eye(len(values))[:, None] * steps
        up, down = (self.evaluate_outer(*(values[:, None, None] + s * offsets)) for s in (1, -1))
        slopes = (up - down) / (2 * steps)
        is_linear = np.abs(up + down - 2 * self.evaluate_outer(*values)) < 0.01 * np.abs(up - down)
        confirmed = is_linear[:-1] & (np.abs(np.diff(slopes, axis=0)) < 1e-7 * np.abs(slopes[1:]))
        return slopes[confirmed.argmax(axis=0), np.arange(len(values))]


def _build_expression_target(
    problem: Problem, known_names: set[str], text: str, expression: Expression
) -> Target:
    names = _list_parameters(expression)
    for name in names:
        if name not in known_names:
            hint = suggest_name(name, problem.all_names)
            raise OptionError(f"There is no parameter '{name}'. {hint}")
    if not names:
        raise OptionError(f"'{text}' uses no parameter. {suggest_name(text, problem.all_names)}")
    probe = expression.evaluate({name: np.ones(1) for name in names})
    is_scalar = isinstance(probe, np.ndarray) and probe.shape == (1,) and probe.dtype != bool
    if not is_scalar or np.ndim(expression.evaluate(dict.fromkeys(names, np.float64(1)))):
        raise OptionError(
            f"'{text[:80]}' is not one number. Give several targets as a list, and write a "
            "hypothesis with '=': tests are two-sided."
        )
    parts = tuple(problem.target(name) for name in names)
    function = CompositeFunction(expression, parts, _is_linear(expression))
    linear = function.linear and all(part.linear for part in parts)
    if len(parts) == 1:
        return Target(text, function, linear, inner=(parts[0], function.evaluate_outer))
    denominators = tuple(
        _build_expression_target(problem, known_names, factor.text, factor)
        for node in expression.walk()
        if isinstance(node, BinaryOp) and node.operator == "/"
        for factor in _find_linear_factors(node.right)
    )
    return Target(text, function, linear, denominators=denominators)


def _find_linear_factors(expression: Expression) -> list[Expression]:
    """The factors of a product that are linear in the parameters, and so change sign at zero."""
    if isinstance(expression, BinaryOp) and expression.operator == "*":
        return _find_linear_factors(expression.left) + _find_linear_factors(expression.right)
    return [expression] if expression.names and _is_linear(expression) else []
