"""The rows where a formula has no value, by R's rules for NA.

Most operations propagate a missing value. But `NA %in% 1`, `NA | TRUE`, `NA & FALSE`, `is.na(NA)`
and `ifelse(FALSE, NA, 0)` are known, so a row can be complete although a column is missing in it.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from wilks.errors import WilksError
from wilks.formula.columns import Column
from wilks.formula.expression import BinaryOp, Call, Expression, Name
from wilks.formula.operations import Functions, get_canonical_name
from wilks.formula.times import resolve_times


def absorbs_missing(node: Expression) -> bool:
    """Whether the node can have a value where one of its operands has none."""
    if isinstance(node, Call):
        signature = get_canonical_name(node.function), len(node.arguments)
        return signature in (("where", 3), ("is.na", 1))
    return isinstance(node, BinaryOp) and node.operator in ("%in%", "&", "|")


def find_missing_rows(
    expressions: Iterable[Expression], columns: Mapping[str, Column], functions: Functions
) -> Any:
    """The rows where any expression is NA, as a mask, or False if there are none."""
    masks = (_find_missing(each, columns, functions) for each in expressions)
    return reduce(np.logical_or, (mask for mask in masks if mask.ndim), np.False_)


def _find_missing(node: Expression, columns: Mapping[str, Column], functions: Functions) -> Any:
    if isinstance(node, Name):
        mask = columns[node.name].missing if node.name in columns else None
        return np.False_ if mask is None else mask
    if isinstance(node, Call) and node.function == "nl":  # R's nls() needs every column.
        return find_missing_rows(map(Name, node.names), columns, functions)
    if not absorbs_missing(node) or getattr(node, "function", None) in functions:
        return find_missing_rows(node.children, columns, functions)
    masks = [_find_missing(child, columns, functions) for child in node.children]
    missing: Any = reduce(np.logical_or, masks)
    if not missing.any() or len(masks) == 1 or getattr(node, "operator", None) == "%in%":
        return np.False_

    def evaluate_condition(child: Expression) -> Any:
        values = {name: columns[name].get_operand() for name in child.names}
        return np.not_equal(resolve_times(child, columns).evaluate(values, functions), 0)

    try:
        if not isinstance(node, BinaryOp):
            return masks[0] | np.where(evaluate_condition(node.children[0]), masks[1], masks[2])
        for child, mask in zip(node.children, masks, strict=True):
            missing = missing & (mask | (evaluate_condition(child) != (node.operator == "|")))
    except WilksError:
        pass  # The condition needs a transform that is learned from the complete rows.
    return missing
