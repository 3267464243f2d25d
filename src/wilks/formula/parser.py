"""A formula's text as its response, linear terms, offsets and special terms."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from numbers import Integral, Real
from typing import NamedTuple

from wilks.errors import FormulaError, OptionError
from wilks.formula.algebra import expand_terms
from wilks.formula.expression import (
    BinaryOp,
    Call,
    Constant,
    Expression,
    Name,
    Subscript,
    evaluate_literal,
    parse_expression,
)
from wilks.formula.lags import LagIndex, quote_lags, unquote_lags
from wilks.formula.operations import CATEGORICAL
from wilks.formula.parts import (
    FormulaParts,
    ParsedEffect,
    format_variable_label,
    parse_effects,
    split_formula,
)
from wilks.formula.random_terms import (
    convert_random_smooth,
    find_random_term,
    list_value_operands,
    parse_random_term,
)
from wilks.formula.tokens import Token, format_excerpt

PI = Constant(math.pi)

type MissingCodes = Iterable[float | str] | float | str | None


@dataclass(frozen=True)
class ParsedTerm:
    """An ordinary term: one variable, or the interaction of several."""

    variables: tuple[Expression, ...]

    @property
    def label(self) -> str:
        return ":".join(map(format_variable_label, self.variables))


@dataclass(frozen=True)
class SpecialCall:
    """A term such as `s(u, k=10)`, which the caller builds."""

    call: Call

    @property
    def kind(self) -> str:
        return self.call.function

    @property
    def arguments(self) -> tuple[Expression, ...]:
        return self.call.arguments

    @property
    def options(self) -> Mapping[str, object]:
        """Literals as Python values (vectors as tuples); anything else as an `Expression`."""
        return {key: evaluate_literal(value) for key, value in self.call.options}

    @property
    def label(self) -> str:
        if self.kind == "re" and isinstance(label := self.options.get("label"), str):
            return label
        by = tuple(option for option in self.call.options if option[0] == "by")
        return unquote_lags(Call(self.kind, self.arguments, by).text)


@dataclass(frozen=True)
class Formula:
    """A parsed formula. With `has_dot`, its terms are complete only after `with_columns`.

    ``missing`` holds the values that count as missing in its columns, in fitting and prediction.
    None means that the user has not stated any, so that values which look like codes are refused.
    ``removed`` holds the variables that the text names, but that '-' leaves in no term.
    ``extra_formulas`` holds the name and formula of each linear predictor after the first.
    ``fixed_effects`` and ``endogenous ~ instruments`` are the parts after '|'. The endogenous
    terms are not among the ``linear`` terms.
    With ``has_lags``, each call of lag() has become a name, and ``lag_index`` says how the fitted
    rows were lagged.
    Under ``Surv(entry, response, status)`` the ``response`` is the time of the event or censoring.
    ``strata`` holds the arguments of every ``strata()`` term.
    """

    text: str
    response: Expression | None
    trials: Expression | None
    intercept: bool
    linear: tuple[ParsedTerm, ...]
    offsets: tuple[Expression, ...]
    specials: tuple[SpecialCall, ...]
    special_names: frozenset[str]
    has_dot: bool
    missing: tuple[float | str, ...] | None = None
    removed: tuple[Expression, ...] = ()
    extra_formulas: tuple[tuple[str, Formula], ...] = ()
    fixed_effects: tuple[ParsedEffect, ...] = ()
    endogenous: tuple[ParsedTerm, ...] = ()
    instruments: tuple[ParsedTerm, ...] = ()
    has_lags: bool = False
    lag_index: LagIndex | None = None
    status: Expression | None = None
    entry: Expression | None = None
    strata: tuple[Expression, ...] = ()

    @classmethod
    def from_expressions(
        cls, expressions: Iterable[Expression], missing: tuple[float | str, ...] | None = None
    ) -> Formula:
        """A formula without text or response, for reading the columns of these expressions."""
        terms = tuple(ParsedTerm((expression,)) for expression in expressions)
        return cls("", None, None, True, terms, (), (), frozenset(), False, missing)

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        return self.outcomes + self.predictors

    @cached_property
    def outcomes(self) -> tuple[Expression, ...]:
        """The expressions that only fitting needs."""
        sides = filter(None, (self.response, self.trials, self.status, self.entry))
        return (*sides, *self.strata, *_list_variables(self.instruments))

    @cached_property
    def predictors(self) -> tuple[Expression, ...]:
        """The expressions that prediction needs too."""
        variables = _list_variables(self.regressors)
        specials = (special.call for special in self.specials)
        extra = (each for _, formula in self.extra_formulas for each in formula.predictors)
        return (*variables, *self.offsets, *specials, *self.effect_expressions, *extra)

    @property
    def regressors(self) -> tuple[ParsedTerm, ...]:
        """The linear terms, exogenous and endogenous."""
        return self.linear + self.endogenous

    @property
    def effect_expressions(self) -> tuple[Expression, ...]:
        """The factors and slope variables of the fixed effects."""
        return tuple(each for e in self.fixed_effects for each in (e.factor, *e.slopes))

    @property
    def part_labels(self) -> list[str]:
        """The names of the parts after '|', for the message of a caller that supports none."""
        parts = {"fixed effects": self.fixed_effects, "instruments": self.instruments}
        return [name for name, terms in parts.items() if terms]

    @cached_property
    def value_names(self) -> frozenset[str]:
        """The names that are used other than as labels, as g is in C(g), re(g) and a[g]."""
        names, pending = set[str](), list(self.expressions)
        for variable in self.strata:
            if isinstance(variable, Name):
                pending.remove(variable)
        while pending:
            match pending.pop():
                case Name(name):
                    names.add(name)
                case Call(function, (Name(), *_)) if function in CATEGORICAL:
                    pass
                case Call("re") as call:
                    pending.extend(list_value_operands(call))
                case Subscript(_, Name()):
                    pass
                case node:
                    pending.extend(node.children)
        return frozenset(names)

    def with_columns(self, columns: Sequence[str]) -> Formula:
        """The formula with '.' as those columns that are in no response, special or other part."""
        others = (*self.outcomes, *self.offsets, *(special.call for special in self.specials))
        others += (*self.effect_expressions, *_list_variables(self.endogenous))
        excluded = {name for expression in others for name in expression.names}
        included = tuple(name for name in columns if name not in excluded)
        return self._parse_again(included, lags=self.has_lags)

    def without_lags(self) -> Formula:
        """The formula with lag() as an ordinary call, for a user's function of that name."""
        return self._parse_again(None, lags=False)

    def _parse_again(self, dot_columns: tuple[str, ...] | None, *, lags: bool) -> Formula:
        parsed = _parse_with_lags(self.text, self.special_names, dot_columns, lags)
        return replace(parsed, missing=self.missing, extra_formulas=self.extra_formulas)


def _list_variables(terms: Iterable[ParsedTerm]) -> tuple[Expression, ...]:
    return tuple(dict.fromkeys(variable for term in terms for variable in term.variables))


def parse_formula(text: str, specials: frozenset[str], missing: MissingCodes = None) -> Formula:
    """Read a formula in R's notation. Calls to the names in `specials` are set apart.

    Examples
    --------
    >>> formula = parse_formula("log(y) ~ a*b + s(u, k=8)", frozenset({"s"}))
    >>> [term.label for term in formula.linear]
    ['a', 'b', 'a:b']
    >>> formula.specials[0].label, formula.specials[0].options
    ('s(u)', {'k': 8})
    """
    if not isinstance(text, str):
        raise FormulaError(f"The formula must be text such as 'y ~ x', not {type(text).__name__}.")
    parsed = _parse_with_lags(text, specials, None, True)
    return parsed if missing is None else replace(parsed, missing=_parse_missing_codes(missing))


def _parse_missing_codes(missing: MissingCodes) -> tuple[float | str, ...]:
    is_scalar = isinstance(missing, str | bytes | Mapping)
    codes: list[float | str] = []
    for code in missing if isinstance(missing, Iterable) and not is_scalar else [missing]:
        if isinstance(code, str):
            codes.append(str(code))
        elif isinstance(code, Real) and not isinstance(code, bool) and abs(code) < math.inf:
            codes.append(int(code) if isinstance(code, Integral) else float(code))
        else:
            raise OptionError(
                f"missing must list finite numbers or strings, as in missing=[-9999], not {code!r}."
            )
    return tuple(codes)


@lru_cache(maxsize=256)
def _parse_with_lags(
    text: str, special_names: frozenset[str], dot_columns: tuple[str, ...] | None, lags: bool
) -> Formula:
    quoted = quote_lags(text) if lags else text
    return replace(
        _parse_text(quoted, special_names, dot_columns), text=text, has_lags=quoted != text
    )


def _parse_text(
    text: str, special_names: frozenset[str], dot_columns: tuple[str, ...] | None
) -> Formula:
    parts = split_formula(text)
    left, right = parts.response, parts.terms
    response_text = text[: left[-1].start + len(left[-1].text)] if left else ""
    outcomes = _parse_response(response_text) if left else _Outcomes()
    response, trials, status, entry = outcomes
    items = list(_iter_items(text, right, dot_columns))
    intercept, products = expand_terms(items, text)

    standalone = special_names | {"offset", "strata"}
    for outcome in filter(None, outcomes):
        _validate_no_nested_specials(outcome.walk(), standalone, "the response")
    linear, offsets, specials = _classify_terms(products, standalone)
    strata = _collect_strata([each.call for each in specials if each.kind == "strata"])
    specials = tuple(special for special in specials if special.kind != "strata")
    effects = parse_effects(text, parts.effects)
    for effect in effects:
        nodes = (node for each in (effect.factor, *effect.slopes) for node in each.walk())
        _validate_no_nested_specials(nodes, standalone, "the fixed effects")
    endogenous, instruments = _parse_instrument_part(text, parts, linear, standalone)
    # An effect spans the constant, so factors among the terms are coded as beside an intercept.
    intercept |= any(effect.has_intercept for effect in effects)
    if response is not None and ParsedTerm((response,)) in linear + endogenous + instruments:
        raise FormulaError(f"'{response}' is on both sides of the formula. Remove it from one.")
    labels = Counter(["Intercept"] * intercept + [term.label for term in linear])
    labels.update(special.label for special in specials)
    if repeated := [label for label, count in labels.items() if count > 1]:
        raise FormulaError(f"Two terms are both called '{repeated[0]}'. Remove or rename one.")
    has_dot = dot_columns is None and any(token.text == "." for token in right)
    kept = {variable for variables in products for variable in variables}
    removed = tuple(item for item in items if isinstance(item, Expression) and item not in kept)
    terms = intercept, linear, offsets, specials
    formula = Formula(text, response, trials, *terms, special_names, has_dot, removed=removed)
    formula = replace(formula, status=status, entry=entry, strata=strata)
    return replace(formula, fixed_effects=effects, endogenous=endogenous, instruments=instruments)


def _collect_strata(calls: Sequence[Call]) -> tuple[Expression, ...]:
    for call in calls:
        if call.options or not call.arguments or not all(each.names for each in call.arguments):
            excerpt = format_excerpt(call.text)
            raise FormulaError(f"strata() takes columns, as in strata(a, b), unlike {excerpt}.")
    return tuple(dict.fromkeys(argument for call in calls for argument in call.arguments))


def _parse_instrument_part(
    text: str, parts: FormulaParts, exogenous: Sequence[ParsedTerm], standalone: frozenset[str]
) -> tuple[tuple[ParsedTerm, ...], tuple[ParsedTerm, ...]]:
    """The endogenous terms and the instruments, which are linear and in no other part."""
    if parts.endogenous is None or parts.instruments is None:
        return (), ()
    sides, seen = [], {frozenset(term.variables) for term in exogenous}
    for tokens in (parts.endogenous, parts.instruments):
        is_readable = tokens and all(token.text != "." for token in tokens)
        products = _expand_part(text, tokens)[1] if is_readable else []
        terms, offsets, specials = _classify_terms(products, standalone)
        if offsets or specials or not terms:
            raise FormulaError(
                f"The instrument part of {format_excerpt(text)} must name linear terms on both "
                "sides of its '~', as in 'y ~ x | price ~ z1 + z2'."
            )
        if repeated := [term.label for term in terms if frozenset(term.variables) in seen]:
            raise FormulaError(
                f"'{repeated[0]}' is in two parts of the formula. Keep it in one: a term is "
                "exogenous, endogenous or an instrument, and exogenous terms instrument themselves."
            )
        seen.update(frozenset(term.variables) for term in terms)
        sides.append(terms)
    return sides[0], sides[1]


def _classify_terms(
    products: list[tuple[Expression, ...]], standalone: frozenset[str]
) -> tuple[tuple[ParsedTerm, ...], tuple[Expression, ...], tuple[SpecialCall, ...]]:
    """The linear terms by interaction order, the offsets, and the other ``standalone`` calls."""
    linear, offsets, specials = [], [], []
    for variables in products:
        term, first = ParsedTerm(variables), variables[0]
        nodes = (n for v in variables for n in v.walk() if n is not v or len(variables) > 1)
        _validate_no_nested_specials(nodes, standalone, format_excerpt(term.label))
        if not isinstance(first, Call) or first.function not in standalone:
            linear.append(term)
        elif first.function != "offset":
            specials.append(SpecialCall(first))
        elif len(first.arguments) == 1 and not first.options:
            offsets.append(first.arguments[0])
        else:
            excerpt = format_excerpt(first.text)
            raise FormulaError(f"offset() takes one expression, unlike {excerpt}.")
    linear.sort(key=lambda term: len(term.variables))
    return tuple(linear), tuple(offsets), tuple(specials)


def _parse_variable(text: str) -> Expression:
    # A constant is no use as a whole term, so there `pi` is a column.
    return Name("pi") if text.strip() == "pi" else parse_expression(text)


class _Outcomes(NamedTuple):
    response: Expression | None = None
    trials: Expression | None = None
    status: Expression | None = None
    entry: Expression | None = None


def _parse_survival_response(call: Call) -> _Outcomes:
    options = dict(call.options)
    is_time_repeated = call.arguments and "time" in options
    named = [options.pop(key) for key in ("time", "time2", "event") if key in options]
    match () if options or is_time_repeated else (*call.arguments, *named):
        case (time,) if time.names:
            return _Outcomes(time, status=Constant(1))
        case (time, status) if time.names:
            return _Outcomes(time, status=status)
        case (entry, time, status) if time.names:
            return _Outcomes(time, status=status, entry=entry)
    raise FormulaError(
        f"Cannot read {format_excerpt(call.text)}. Write right-censored times as "
        "Surv(time, event), or with late entry as Surv(start, stop, event)."
    )


def _parse_response(text: str) -> _Outcomes:
    match response := _parse_variable(text):
        case Call("cbind", (successes, failures), ()):
            return _Outcomes(successes, BinaryOp("+", successes, failures))
        case Call("Surv"):
            return _parse_survival_response(response)
        case Call("cbind"):
            raise FormulaError("Write a response in two columns as cbind(successes, failures).")
    if not response.names:
        raise FormulaError(
            f"The response {format_excerpt(response.text)} uses no column. Put a column's name "
            "before the '~', in backticks if it looks like a number."
        )
    return _Outcomes(response)


def _iter_items(
    text: str, tokens: list[Token], dot_columns: tuple[str, ...] | None
) -> Iterator[Expression | str]:
    """The right-hand side as variables, with the text of the operators and numbers between."""
    position = 0
    while position < len(tokens):
        token = tokens[position]
        if token.text == ".":
            if dot_columns == ():
                raise FormulaError("The table has no other column for '.' to stand for. Remove it.")
            # Until the table is known, two placeholders let the rest be checked.
            names = [Name(name) for name in dot_columns or ("(first column)", "(second column)")]
            yield from ["(", *[item for name in names for item in ("+", name)][1:], ")"]
        elif token.kind in ("name", "quoted"):
            position = _find_variable_end(text, tokens, position)
            last = tokens[position]
            variable = _parse_variable(text[token.start : last.start + len(last.text)])
            yield convert_random_smooth(variable)
        elif (end := find_random_term(tokens, position)) is not None:
            calls = parse_random_term(text, tokens[position : end + 1], partial(_expand_part, text))
            yield from ["(", *[item for call in calls for item in ("+", call)][1:], ")"]
            position = end
        else:
            yield token.text
        position += 1


def _expand_part(text: str, tokens: list[Token]) -> tuple[bool, list[tuple[Expression, ...]]]:
    return expand_terms(list(_iter_items(text, tokens, None)), text)


def _find_variable_end(text: str, tokens: list[Token], start: int) -> int:
    """The position of a call's closing bracket; for a plain name, its own."""
    depth = 0
    for position in range(start + 1, len(tokens)):
        token_text = tokens[position].text
        if depth == 0 and token_text != "(":
            break
        depth += (token_text == "(") - (token_text == ")")
        if depth == 0:
            return position
    if depth:
        raise FormulaError(f"Close the bracket in {format_excerpt(text[tokens[start].start :])}.")
    return start


def _validate_no_nested_specials(
    nodes: Iterator[Expression], standalone: frozenset[str], context: str
) -> None:
    for node in nodes:
        if isinstance(node, Call) and node.function in standalone:
            advice = " For a smooth by group, write s(u, by=g)." if node.function == "s" else ""
            raise FormulaError(
                f"{node.function}() cannot be part of {context}. "
                f"Add it with '+' as a term of its own.{advice}"
            )
