"""The one adapter to formulaic, which multiplies out + - * / : and ^ between terms.

It is shown only placeholders, so it neither reads nor runs any of the user's expressions.
"""

from collections.abc import Iterator, Sequence
from typing import Any

lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser import DefaultFormulaParser

from wilks.errors import FormulaError
from wilks.formula.expression import Expression
from wilks.formula.tokens import format_excerpt

# These limits bound the time and memory that expanding a formula can take.
MAX_VARIABLES = 2_000
MAX_PRODUCTS = 20_000
MAX_INTERACTION_ORDER = 10

_SIGNS = ("+", "-")
_POWERS = ("^", "**")
_EXPONENTS = tuple(map(str, range(1, MAX_INTERACTION_ORDER + 1)))
_OPERATORS = (*_SIGNS, *_POWERS, "*", "/", ":")
_ADVICE = {
    "|": "For a random intercept write (1 | g), and for fixed effects 'y ~ x | g'.",
    "%in%": "Write a:b or b/a for nested terms.",
}


def expand_terms(
    items: Sequence[Expression | str], text: str
) -> tuple[bool, list[tuple[Expression, ...]]]:
    """Whether a right-hand side has an intercept, and the variables of each of its terms."""
    if advice := next(_iter_syntax_errors(items), None):
        raise _build_syntax_error(text, advice)
    occurrences = [item for item in items if isinstance(item, Expression)]
    if len(occurrences) > MAX_VARIABLES:
        raise FormulaError(
            f"The formula has {len(occurrences):,} variables and the limit is {MAX_VARIABLES:,}. "
            "Use fewer; a factor counts as one, however many its levels."
        )
    aliases = {variable: f"v{i}" for i, variable in enumerate(dict.fromkeys(occurrences))}
    variables = {alias: variable for variable, alias in aliases.items()}
    placeholder_text = " ".join(item if isinstance(item, str) else aliases[item] for item in items)
    parser = DefaultFormulaParser()
    try:
        tree = parser.get_ast(placeholder_text)
        _validate_expansion_size(tree, text)
        terms: Any = parser.get_terms_from_ast(tree, context={}).root
    except FormulaicError, TypeError, RecursionError:
        # A TypeError is formulaic's answer to nesting within no terms, as in (a - a)/b.
        raise _build_syntax_error(text, "Check its brackets and operators.") from None
    products = [tuple(variables[f.expr] for f in term.factors) for term in terms if term.degree]
    if any(len(product) > MAX_INTERACTION_ORDER for product in products):
        advice = f"An interaction may join at most {MAX_INTERACTION_ORDER} variables."
        raise _build_syntax_error(text, advice)
    return len(products) < len(terms), products


def _build_syntax_error(text: str, advice: str) -> FormulaError:
    return FormulaError(f"Cannot read the formula {format_excerpt(text)}. {advice}")


def _iter_syntax_errors(items: Sequence[Expression | str]) -> Iterator[str]:
    """Advice on what formulaic would read differently from R, or report with placeholders."""
    if not items:
        yield "Put terms after the '~', or 1 for an intercept alone."
    yield from (_ADVICE[item] for item in items if isinstance(item, str) and item in _ADVICE)
    depth = 0
    for before, item, after in zip(["+", *items], items, [*items[1:], "+"], strict=False):
        depth += (item == "(") - (item == ")")
        if before in _POWERS:
            if item not in _EXPONENTS or after in _POWERS:
                yield "Terms take a small whole power, as in (a + b + c)^2."
        elif item in ("0", "1"):
            if depth or before not in _SIGNS or after not in _SIGNS:
                yield "Add or remove the intercept on its own, as '+ 0'."
        elif advice := _find_adjacency_error(before, item):
            yield advice
    if items[-1] in _OPERATORS:
        yield f"A term is missing after '{items[-1]}'."


def _find_adjacency_error(before: Expression | str, item: Expression | str) -> str | None:
    expects_term = before in _OPERATORS or before == "("
    if isinstance(item, Expression) or item == "(":
        return None if expects_term else "Join terms with '+'; put names with spaces in backticks."
    if item in _POWERS and before != ")":
        return "For a power of a variable write I(x^2) or poly(x, 2)."
    if item not in _OPERATORS and item != ")":
        return f"{format_excerpt(item)} is no term. Put arithmetic inside I(...)."
    is_repeated_sign = item in _SIGNS and before in _SIGNS
    return f"A term is missing before '{item}'." if expects_term and not is_repeated_sign else None


def _validate_expansion_size(tree: Any, text: str) -> None:
    """Bound the work before it is done: a*b*c*... doubles with each variable."""
    nodes = [tree]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    sizes: dict[int, int] = {}
    for node in reversed(nodes):
        match [sizes[id(child)] for child in getattr(node, "args", ())]:
            case [left, _] if node.operator.symbol in _POWERS:
                size = left ** int(node.args[1].token)
            case [left, right] if node.operator.symbol in ("*", ":"):
                size = left * right + (left + right) * (node.operator.symbol == "*")
            case counts:
                size = sum(counts) or 1
        if size > MAX_PRODUCTS:
            advice = f"It multiplies out to over {MAX_PRODUCTS:,} terms; use fewer interactions."
            raise _build_syntax_error(text, advice)
        sizes[id(node)] = size
