"""Transforms that learn from the fitted rows: scale(), center() and poly()."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wilks.arrays import Array
from wilks.errors import FormulaError, IdentificationError
from wilks.formula.expression import BinaryOp, Call, Constant, Expression, evaluate_literal
from wilks.formula.frame import ModelFrame
from wilks.parallel.partitions import sum_over_rows

MAX_DEGREE = 30
"""The highest degree that poly() accepts."""


@dataclass(frozen=True)
class NumericColumn:
    """One numeric column, with all that was learned written into `expression` as constants.

    With a `recurrence`, the column is an orthonormal polynomial of that expression. Each step
    (a, b) gives the next degree: b p[k+1] = (x - a) p[k] - b' p[k-1], with b' the previous b.
    """

    name: str
    expression: Expression
    recurrence: tuple[tuple[float, float], ...] = ()
    constant: float = 1.0
    is_date: bool = False

    def evaluate(self, frame: ModelFrame) -> Array:
        x = frame.numeric(self.expression)
        if not self.recurrence:
            return x
        current, previous = np.full_like(x, self.constant), np.zeros_like(x)
        for centre, norm in self.recurrence:
            current, previous = ((x - centre) * current - previous) / norm, norm * current
        return current


def freeze_transforms(
    node: Expression, frame: ModelFrame, freq_weights: Array | None
) -> Expression:
    """The expression with each scale() and center() replaced by arithmetic on what it learns."""
    if isinstance(node, Call) and node.function in {"scale", "center"} - frame.functions.keys():
        return _freeze_scaling(node, frame, freq_weights)
    return node.map_operands(lambda operand: freeze_transforms(operand, frame, freq_weights))


def _parse_arguments(call: Call, defaults: dict[str, Any], usage: str) -> dict[str, Any]:
    """The literal arguments after the first, by name or in the order of `defaults`."""
    positional = dict(zip(defaults, call.arguments[1:], strict=False))
    supplied = {key: evaluate_literal(value) for key, value in (*positional.items(), *call.options)}
    is_complete = call.arguments and len(supplied) == len(call.children) - 1
    is_numeric = all(isinstance(value, int | float) for value in supplied.values())
    if not (is_complete and is_numeric and supplied.keys() <= defaults.keys()):
        raise FormulaError(f"Cannot read '{call}'. Write {usage}.")
    return defaults | supplied


def _freeze_scaling(call: Call, frame: ModelFrame, freq_weights: Array | None) -> Expression:
    if call.function == "center":
        settings = _parse_arguments(call, {}, "center(x)") | {"center": True, "scale": False}
    else:
        usage = "scale(x), or scale(x, center=, scale=) with TRUE, FALSE or a number"
        settings = _parse_arguments(call, {"center": True, "scale": True}, usage)
    inner = freeze_transforms(call.arguments[0], frame, freq_weights)
    x = frame.numeric(inner)
    weights = np.ones_like(x) if freq_weights is None else freq_weights
    centre, scale = settings["center"], settings["scale"]
    if centre is True:
        # About the first value, so that a constant column centres to exact zeros.
        centre = x[0] + np.average(x - x[0], weights=weights)
    if scale is True:
        df = weights.sum() - 1
        scale = np.sqrt(weights @ (x - centre) ** 2 / df) if df > 0 else 0.0
    elif scale is False:
        scale = 1.0
    if scale == 0:
        raise IdentificationError(f"'{call}' has a scale of 0 to divide by. Remove the term.")
    return BinaryOp("/", BinaryOp("-", inner, Constant(float(centre))), Constant(float(scale)))


def count_distinct(u: Array, max_count: int) -> int:
    """The number of distinct values, or ``max_count`` if there are at least so many."""
    # The first rows nearly always suffice, which avoids a sort of the whole column.
    if len(np.unique(u[: 8 * max_count + 200])) >= max_count:
        return max_count
    smallest = sum_over_rows(lambda u: [np.unique(u)[:max_count].copy()], u)
    return min(max_count, len(np.unique(np.concatenate(smallest))))


def build_polynomial_columns(
    call: Call, frame: ModelFrame, freq_weights: Array | None
) -> list[NumericColumn]:
    """The columns of poly(): powers, or R's orthonormal polynomials."""
    usage = f"poly(x, degree) or poly(x, degree, raw=TRUE), with a degree of 1 to {MAX_DEGREE}"
    settings = _parse_arguments(call, {"degree": 1, "raw": False}, usage)
    if settings["degree"] not in range(1, MAX_DEGREE + 1):
        raise FormulaError(f"Cannot read '{call}'. Write {usage}.")
    degrees = range(1, int(settings["degree"]) + 1)
    inner = freeze_transforms(call.arguments[0], frame, freq_weights)
    if settings["raw"]:
        return [NumericColumn(f"{call}[{k}]", BinaryOp("^", inner, Constant(k))) for k in degrees]

    x = frame.numeric(inner)
    if (distinct := count_distinct(x, len(degrees) + 1)) <= len(degrees):
        raise IdentificationError(
            f"'{call}' needs more than {len(degrees)} distinct values of '{call.arguments[0]}', "
            f"which has {distinct}. Lower the degree."
        )
    weights = np.ones_like(x) if freq_weights is None else freq_weights
    # Centred first, or a large offset would cost digits at every step.
    shifted = BinaryOp("-", inner, Constant(float(np.average(x, weights=weights))))
    x = frame.numeric(shifted)
    constant = float(weights.sum() ** -0.5)
    current, previous = np.full_like(x, constant), np.zeros_like(x)
    steps = []
    for _ in degrees:
        centre = float(weights @ (x * current**2))
        following = (x - centre) * current - previous
        norm = float(np.sqrt(weights @ following**2))
        current, previous = following / norm, norm * current
        steps.append((centre, norm))
    return [NumericColumn(f"{call}[{k}]", shifted, tuple(steps[:k]), constant) for k in degrees]
