"""Validation of notation that R would interpret differently."""

from functools import lru_cache

from wilks.errors import FormulaError
from wilks.formula.categorical import unwrap_factor
from wilks.formula.expression import BinaryOp, Call, Expression, evaluate_literal
from wilks.formula.parser import Formula
from wilks.formula.tokens import tokenize


@lru_cache(maxsize=256)
def validate_notation(formula: Formula) -> None:
    """Raise a FormulaError for notation whose result would differ from R's."""
    for expression in formula.expressions:
        for node in expression.walk():
            _validate_node(node)
    for variable in formula.removed:
        if isinstance(variable, Call) and variable.function == "offset":
            raise FormulaError(f"In R, '-' does not remove '{variable}'. Delete it from the text.")
    texts = [token.text for token in tokenize(formula.text.partition("~")[2])]
    depth = 0
    for before, text, after in zip(["+", *texts], texts, texts[1:], strict=False):
        # Only a call's parentheses hold arithmetic.
        depth += text == "(" if depth else text == "(" and before not in "+-*/:^("
        depth -= depth > 0 and text == ")"
        if not depth and before == text == "-" and after not in ("0", "1"):
            raise FormulaError(f"Cannot read '- - {after}'. Add a term with '+'.")


def _validate_node(node: Expression) -> None:
    unwrap_factor(node)
    match node:
        case Call("relevel", (_, choice), ()) | Call("relevel", (_,), (("ref", choice),)) if type(
            evaluate_literal(choice)
        ) in (int, float):
            raise FormulaError(
                f"In R, the number in '{node}' is the position of a level, not its label. Put the "
                f'label in quotes, as in ref="{choice}".'
            )
        case Call(_, (variable, Call("contr.treatment"))):
            raise FormulaError(
                f"In R, the argument of contr.treatment() in '{node}' gives the levels, not the "
                f'baseline. Write C({variable}), or C({variable}, ref="b") to choose the baseline.'
            )
        case Call("I", (inner,)) if unwrap_factor(inner)[1] is not None:
            raise FormulaError(f"'{node}' would lose its baseline. Write '{inner}' without I().")
        case BinaryOp("%in%", _, choices) if choices.names:
            raise FormulaError(
                f"The right side of '{node}' must list constants, as in c(1, 2). To compare two "
                "columns row by row, write ==."
            )
