"""Random terms in the notation of lme4, as calls of ``re()``.

``(1 | g)`` is ``re(g)``. Any other term has the grouping factor as its argument too, and options:
its ``label``, its ``variables``, and either the text of its ``terms`` or the ``k`` of a curve.
"""

from collections.abc import Callable, Iterator, Sequence

from wilks.errors import FormulaError
from wilks.formula.categorical import unwrap_factor
from wilks.formula.expression import Call, Constant, Expression, Name, Vector, evaluate_literal
from wilks.formula.lags import unquote_lags
from wilks.formula.parts import format_variable_label, iter_depths, split_tokens
from wilks.formula.tokens import Token, format_excerpt

type Products = Sequence[tuple[Expression, ...]]
type TermExpander = Callable[[list[Token]], tuple[bool, Products]]
"""From the tokens of a right-hand side to whether it has an intercept, and its terms."""


def find_random_term(tokens: list[Token], start: int) -> int | None:
    """Return the index of the bracket that closes a random term at ``start``, if there is one."""
    has_bar = False
    for index, text, depth in iter_depths(tokens[start:]) if tokens[start].text == "(" else ():
        has_bar |= (text, depth) == ("|", 1)
        if (text, depth) == (")", 1):
            return start + index if has_bar else None
    return None


def parse_random_term(text: str, tokens: list[Token], expand: TermExpander) -> Iterator[Call]:
    """Yield a call for each grouping and each independent part of the bracketed ``tokens``."""
    left, *between, right = split_tokens(tokens[1:-1], "|")
    excerpt = format_excerpt(text[tokens[0].start : tokens[-1].start + 1])
    error = FormulaError(
        f"Cannot read the random term {excerpt}. Write (1 | g), (1 + x | g), (1 + x || g) or "
        "(1 | a/b), and join such terms with '+'."
    )
    is_dotted = any(token.text == "." for token in tokens)
    if between not in ([], [[]]) or not left or not right or is_dotted:
        raise error
    (intercept, slopes), groupings = expand(left), expand(right)[1]
    variables = [variable for product in (*slopes, *groupings) for variable in product]
    if not (groupings and (intercept or slopes) and all(each.names for each in variables)):
        raise error
    parts: list[tuple[bool, Products]] = [(intercept, slopes)]
    if between:
        parts = [(True, [])] if intercept else []
        parts += [(False, [slope]) for slope in slopes]
    # As in lme4, a/b names its inner factor b:a.
    order = -1 if len(split_tokens(right, "/")) > 1 else 1
    for grouping in groupings:
        factors = tuple(Call("C", (unwrap_factor(each)[0],)) for each in grouping[::order])
        group = grouping[0] if len(grouping) == 1 else Call("interaction", factors)
        yield from (_make_call(group, *part) for part in parts)


def _make_call(group: Expression, intercept: bool, slopes: Products) -> Call:
    name = format_group_name(group)
    if not slopes:
        is_combined = isinstance(group, Call) and group.function == "interaction"
        return Call("re", (group,), (("label", Constant(f"re({name})")),) * is_combined)
    products = (":".join(variable.text for variable in slope) for slope in slopes)
    terms = " + ".join([str(int(intercept)), *products])
    variables = Vector(tuple(dict.fromkeys(variable for slope in slopes for variable in slope)))
    label = Constant(unquote_lags(f"({terms} | {name})"))
    return Call(
        "re", (group,), (("label", label), ("variables", variables), ("terms", Constant(terms)))
    )


def convert_random_smooth(variable: Expression) -> Expression:
    """Return ``s(u, g, bs="fs")`` as a call of ``re()``, and any other variable as it is."""
    if not (isinstance(variable, Call) and variable.function == "s"):
        return variable
    options = dict(variable.options)
    if evaluate_literal(options.pop("bs", Constant(None))) != "fs":
        return variable
    if len(variable.arguments) != 2 or options.keys() - {"k"}:
        raise FormulaError(
            f"Cannot read {format_excerpt(variable.text)}. A random smooth takes a variable, a "
            "factor and optionally k, as in s(u, g, bs='fs', k=8)."
        )
    u, group = variable.arguments
    label = Constant(unquote_lags(Call("s", variable.arguments).text))
    return Call("re", (group,), (("label", label), ("variables", Vector((u,))), *options.items()))


def format_group_name(group: Expression) -> str:
    """Return a grouping factor's name in tables, such as ``g`` or ``a:b``."""
    is_combined = isinstance(group, Call) and group.function == "interaction"
    variables = (unwrap_factor(each)[0] for each in (group.children if is_combined else (group,)))
    return ":".join(map(format_variable_label, variables))


def list_value_operands(call: Call) -> list[Expression]:
    """Return the operands of ``re()`` without a factor that is a plain column."""
    return [
        each for each in call.children if not (each in call.arguments and isinstance(each, Name))
    ]
