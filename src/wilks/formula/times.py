"""Dates and times in expressions. Zoned times are instants, and naive ones are clock readings."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from wilks.errors import DataError, FormulaError
from wilks.formula.columns import Column, read_column
from wilks.formula.expression import BinaryOp, Call, Constant, Expression, Name, Vector


def resolve_times(node: Expression, columns: Mapping[str, Column]) -> Expression:
    """The expression with each ISO date that is compared with a column of dates as days."""
    dates = {name: columns[name] for name in node.names if columns[name].is_date}
    if not dates:
        return node
    match node:
        case BinaryOp(_, Name(name), Constant(str()) | Vector() as text) if name in dates:
            return replace(node, right=_parse_times(text, name, dates[name]))
        case BinaryOp(_, Constant(str()) as text, Name(name)):
            return replace(node, left=_parse_times(text, name, dates[name]))
        case BinaryOp("&" | "|"):
            pass
        case BinaryOp() | Call():
            _validate_time_zones(node, dates)
    return node.map_operands(lambda operand: resolve_times(operand, columns))


def _validate_time_zones(node: Expression, dates: Mapping[str, Column]) -> None:
    names = {column.is_zoned: name for name, column in dates.items()}
    if len(names) > 1:
        raise DataError(
            f"'{node}' combines '{names[True]}', which has a time zone, with '{names[False]}', "
            "which has none. Give both a time zone, or neither."
        )


def _parse_times(node: Expression, name: str, column: Column) -> Expression:
    if isinstance(node, Vector):
        return Vector(tuple(_parse_times(item, name, column) for item in node.items))
    if not isinstance(node, Constant) or not isinstance(node.value, str):
        return node
    time = read_column(pd.to_datetime([node.value], format="ISO8601", errors="coerce"), name)
    if time.missing is not None or time.is_zoned != column.is_zoned:
        zone = "a" if column.is_zoned else "no"
        example = "2024-01-31T00:00+01:00" if column.is_zoned else "2024-01-31"
        raise FormulaError(f"'{name}' has {zone} time zone, so write {node} as in '{example}'.")
    return Constant(float(time.get_operand()[0]))
