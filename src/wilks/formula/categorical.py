"""The ways a formula marks a variable as a factor and chooses its baseline."""

from wilks.errors import FormulaError
from wilks.formula.expression import Call, Expression, evaluate_literal
from wilks.formula.factor import format_level_label
from wilks.formula.operations import CATEGORICAL


def unwrap_factor(variable: Expression) -> tuple[Expression, str | None]:
    """The g and "b" of C(g, ref="b"), C(g, Treatment("b")) or relevel(g, "b").

    Any other expression comes back as it is, with no baseline.
    """
    if not isinstance(variable, Call) or variable.function not in CATEGORICAL:
        return variable, None
    baseline = None
    match variable:
        case Call(_, (inner,), ()):
            return unwrap_factor(inner)
        case Call(_, (_,), (("ref", choice),)) | Call("relevel", (_, choice), ()):
            baseline = evaluate_literal(choice)
        case Call(_, (_, Call("Treatment" | "contr.treatment", children=(choice,))), ()):
            baseline = evaluate_literal(choice)
    if not isinstance(baseline, str | int | float):
        raise FormulaError(
            f"Cannot read '{variable}'. Factors have treatment coding: write C(g), or "
            'C(g, ref="b") to choose the baseline.'
        )
    return unwrap_factor(variable.arguments[0])[0], format_level_label(baseline)
