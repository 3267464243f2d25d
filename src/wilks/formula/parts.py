"""The parts of a formula after '|': fixed effects and instruments, in the notation of fixest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from wilks.errors import FormulaError
from wilks.formula.categorical import unwrap_factor
from wilks.formula.expression import Call, Expression, Name, Vector, parse_expression
from wilks.formula.lags import unquote_lags
from wilks.formula.tokens import Token, format_excerpt, tokenize


class FormulaParts(NamedTuple):
    """The tokens of ``response ~ terms | effects | endogenous ~ instruments``; None if absent."""

    response: list[Token]
    terms: list[Token]
    effects: list[Token] | None = None
    endogenous: list[Token] | None = None
    instruments: list[Token] | None = None


@dataclass(frozen=True)
class ParsedEffect:
    """A fixed effect: ``a``, ``a^b``, ``a[t]``, or ``a[[t]]``, which has no `has_intercept`."""

    variables: tuple[Expression, ...]
    slopes: tuple[Expression, ...] = ()
    has_intercept: bool = True

    @property
    def label(self) -> str:
        return "^".join(map(format_variable_label, self.variables))

    @cached_property
    def factor(self) -> Expression:
        """The expression whose levels have an effect each."""
        factors = tuple(Call("C", (variable,)) for variable in self.variables)
        return factors[0] if len(factors) == 1 else Call("interaction", factors)


def format_variable_label(variable: Expression) -> str:
    """A variable as parameter names show it: a lone column goes without backticks."""
    return variable.name if isinstance(variable, Name) else unquote_lags(variable.text)


def split_formula(text: str) -> FormulaParts:
    """Split at each '~' and '|' outside brackets. A '|' in the response is the logical operator."""
    tokens = tokenize(text)
    sides = split_tokens(tokens, "~")
    parts = split_tokens(sides[1], "|") if len(sides) > 1 else []
    if len(sides) != 1 + sum(token.text == "~" for token in tokens) or not (
        len(sides) == 2 or (len(sides) == 3 and len(parts) > 1)
    ):
        raise FormulaError(
            "A formula has one '~', as in 'y ~ x', and a second only before instruments, as in "
            f"'y ~ x | price ~ z'; {format_excerpt(text)} does not."
        )
    instruments = sides[2] if len(sides) == 3 else None
    endogenous = None if instruments is None else parts.pop()
    if len(parts) > 2 or len(split_tokens(instruments or [], "|")) > 1:
        raise FormulaError(
            f"{format_excerpt(text)} has too many parts. The order is "
            "'y ~ x | firm + year | price ~ z', and clusters are given by the option `cluster`."
        )
    effects = parts[1] if len(parts) == 2 else None
    return FormulaParts(sides[0], parts[0], effects, endogenous, instruments)


def parse_effects(text: str, tokens: list[Token] | None) -> tuple[ParsedEffect, ...]:
    """The distinct fixed effects in ``tokens``. Those of one factor are merged."""
    if tokens is None or [token.text for token in tokens] in (["0"], ["1"]):
        return ()
    effects: dict[frozenset[Expression], ParsedEffect] = {}
    for addend in split_tokens(tokens, "+"):
        effect = _parse_effect(text, addend)
        first = effects.setdefault(key := frozenset(effect.variables), effect)
        slopes = tuple(dict.fromkeys(first.slopes + effect.slopes))
        has_intercept = first.has_intercept or effect.has_intercept
        effects[key] = ParsedEffect(first.variables, slopes, has_intercept)
    return tuple(effects.values())


def _parse_effect(text: str, tokens: list[Token]) -> ParsedEffect:
    start = next((i for i, token, depth in iter_depths(tokens) if (token, depth) == ("[", 0)), None)
    factors = [_parse_tokens(text, each) for each in split_tokens(tokens[:start], "^")]
    slopes, has_intercept = None if start is None else _parse_tokens(text, tokens[start:]), True
    match slopes:
        case Vector((Vector() as slopes,)):
            has_intercept = False
    variables = tuple(
        dict.fromkeys(unwrap_factor(f)[0] for f in factors if isinstance(f, Name | Call))
    )
    slope_variables = slopes.items if isinstance(slopes, Vector) else ()
    if (
        not all(isinstance(each, Name | Call) and each.text != "`.`" for each in factors)
        or not all(each.names for each in (*variables, *slope_variables))
        or any(isinstance(each, Vector) for each in slope_variables)
        or (start is not None and not slope_variables)
    ):
        raise FormulaError(
            f"Cannot read the fixed effects of {format_excerpt(text)}. After '|', join factors "
            "with '+', and write a^b for their combinations or a[t] for a level and a slope."
        )
    return ParsedEffect(variables, slope_variables, has_intercept)


def _parse_tokens(text: str, tokens: list[Token]) -> Expression | None:
    """The expression that ``tokens`` span, or None if they are empty or join terms with ':'."""
    if not tokens or len(split_tokens(tokens, ":")) > 1:
        return None
    return parse_expression(text[tokens[0].start : tokens[-1].start + len(tokens[-1].text)])


def iter_depths(tokens: list[Token]) -> Iterator[tuple[int, str, int]]:
    """Each token's index and text, and the number of brackets that are open before it."""
    depth = 0
    for index, token in enumerate(tokens):
        yield index, token.text, depth
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))


def split_tokens(tokens: list[Token], separator: str) -> list[list[Token]]:
    cuts = [i for i, token, depth in iter_depths(tokens) if token == separator and depth <= 0]
    return [tokens[i + 1 : j] for i, j in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]
