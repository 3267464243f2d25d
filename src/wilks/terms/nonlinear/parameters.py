"""The parameters of nl(), from the user's starting values and bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import FormulaError, OptionError, format_names, suggest_name
from wilks.formula.expression import BinaryOp, Call, Constant, Expression, Name, Subscript
from wilks.formula.factor import format_level_label
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, SpecialCall


@dataclass(frozen=True, eq=False)
class NonlinearParameter:
    """One name in ``start``: a number, or one for each level of ``group``."""

    name: str
    group: Expression | None
    levels: tuple[str, ...]
    start: Array
    low: float
    high: float

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}[{level}]" for level in self.levels) or (self.name,)


def merge_nonlinear_calls(specials: Sequence[SpecialCall]) -> SpecialCall | None:
    """The sum of all nl() terms as one, so that they can share parameters."""
    calls = [special for special in specials if special.kind == "nl"]
    for call in calls:
        if len(call.arguments) != 1 or call.options:
            raise FormulaError(
                f"nl() takes one expression and no options, unlike {call.call.text}. "
                "Give starting values as start={...}, outside the formula."
            )
    parts = [call.arguments[0] for call in calls]
    return SpecialCall(Call("nl", (reduce(partial(BinaryOp, "+"), parts),))) if parts else None


def validate_start(formula: Formula, start: Mapping[str, Any], bounds: Mapping[str, Any]) -> None:
    """Raise if ``start`` is missing, or if ``start`` or ``bounds`` does not match the formula."""
    if (call := merge_nonlinear_calls(formula.specials)) is None:
        if start or bounds:
            raise OptionError("start and bounds are for nl() terms, and the formula has none.")
        return
    (expression,) = call.arguments
    if not start:
        raise OptionError(
            f"nl({expression}) needs a starting value for each of its parameters, as in "
            f"start={{'{(*expression.names, 'b')[0]}': 1}}. Its other names are columns."
        )
    for name in start:
        if name not in expression.names:
            others = [other for other in expression.names if other not in start]
            advice = f"{suggest_name(name, others)} Correct or remove" if others else "Remove"
            raise OptionError(
                f"start names '{name}', which nl({expression}) does not use. {advice} it."
            )
    nonlinear_calls = {special.call for special in formula.specials if special.kind == "nl"}
    for other in (*formula.outcomes, *formula.predictors):
        misplaced = [name for name in other.names if name in start]
        if isinstance(other, Call) and other.function == "re":
            misplaced = [name for each in other.arguments for name in each.names if name in start]
        if misplaced and other not in nonlinear_calls:
            raise FormulaError(
                f"The parameter '{misplaced[0]}' is used in {other}, outside nl(). Move that part "
                "inside nl()."
            )


def read_parameters(
    expression: Expression, frame: ModelFrame, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> tuple[Expression, list[NonlinearParameter]]:
    """The expression with each ``b[0]`` as a name, and the parameters in the order of ``start``."""
    expression, start, bounds = _expand_array_parameters(expression, start, bounds)
    parameters = []
    for name, group in _find_parameter_groups(expression, start).items():
        levels = () if group is None else frame.factor(group).levels
        values = _parse_start(name, start[name], levels)
        low, high = _parse_bounds(name, bounds.get(name))
        if (outside := (values < low) | (values > high)).any():
            raise OptionError(
                f"The start of '{name}', {values[outside][0]:g}, is outside its bounds "
                f"({low:g}, {high:g}). Move it inside them."
            )
        parameters.append(NonlinearParameter(name, group, levels, values, low, high))
    return expression, parameters


def _expand_array_parameters(
    expression: Expression, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> tuple[Expression, dict[str, Any], dict[str, Any]]:
    """Make each entry of an array in ``start`` a parameter of its own."""
    used: dict[str, set[str]] = {}

    def rename_entries(node: Expression) -> Expression:
        match node:
            case Subscript(Name(name), Constant() as entry) if name in start:
                used.setdefault(name, set()).add(f"{name}[{entry}]")
                return Name(f"{name}[{entry}]")
        return node.map_operands(rename_entries)

    expression = rename_entries(expression)
    values: dict[str, Any] = {}
    limits: dict[str, Any] = {}
    for name, supplied in start.items():
        entries = {name: supplied}
        if name in used:
            array = np.array(supplied, object)
            entries = {f"{name}[{j}]": item for j, item in enumerate(array if array.ndim else ())}
            if used[name] != set(entries) or name in expression.names:
                forms = sorted(used[name] | {name} & set(expression.names))
                raise FormulaError(
                    f"nl() uses {format_names(forms)}, and the start of '{name}' is {supplied!r}. "
                    "Give it a list with one number for each entry, and use every entry, counted "
                    "from 0, and nothing else."
                )
        values |= entries
        limits |= {entry: bounds.get(entry, bounds.get(name)) for entry in entries}
    for name in bounds:
        if name not in values and name not in start:
            suggestion = suggest_name(name, values)
            raise OptionError(f"bounds names '{name}', but start does not. {suggestion}")
    return expression, values, limits


def _find_parameter_groups(
    expression: Expression, start: Mapping[str, Any]
) -> dict[str, Expression | None]:
    """What each parameter is indexed by."""
    uses: dict[str, set[Expression | None]] = {name: set() for name in start}
    pending = [expression]
    while pending:
        match node := pending.pop():
            case Subscript(Name(name), group):
                if name not in start or not group.names or set(group.names) & set(start):
                    raise FormulaError(
                        f"In {node}, '{name}' must be a parameter in start and '{group}' a "
                        "column, whose levels each get a value of their own."
                    )
                uses[name].add(group)
            case Name(name) if name in start:
                uses[name].add(None)
            case _:
                pending.extend(node.children)
    for name, groups in uses.items():
        if len(groups) > 1:
            forms = sorted(name if group is None else f"{name}[{group}]" for group in groups)
            raise FormulaError(f"nl() uses {format_names(forms)}. Give each a name of its own.")
    return {name: groups.pop() for name, groups in uses.items()}


def _parse_start(name: str, supplied: Any, levels: tuple[str, ...]) -> Array:
    if levels and isinstance(supplied, Mapping | pd.Series):
        by_level = {format_level_label(level): value for level, value in supplied.items()}
        if missing := [level for level in levels if level not in by_level]:
            known_levels = set(levels)
            extra_levels = [level for level in by_level if level not in known_levels]
            raise OptionError(
                f"The start of '{name}' has no value for the levels {format_names(missing)}"
                + f", but has one for {format_names(extra_levels)}" * bool(extra_levels)
                + ". Give one for every level, or a single number for all."
            )
        values = [by_level[level] for level in levels]
    else:
        count = max(1, len(levels))
        values = list(supplied) if _is_sequence(supplied, count) else [supplied] * count
    for value in values:
        if not _is_number(value) or not np.isfinite(float(value)):
            advice = f"write {name}[g] for one a level, or {name}[0] for an entry of a list"
            advice = f"{len(levels)} of them in a list or a dict by level" if levels else advice
            raise OptionError(
                f"The start of '{name}' is {value!r}. Give a finite number, or {advice}."
            )
    return np.array(values, float)


def _parse_bounds(name: str, supplied: Any) -> tuple[float, float]:
    pair = (None, None) if supplied is None else supplied
    if _is_sequence(pair, 2):
        low, high = -np.inf if pair[0] is None else pair[0], np.inf if pair[1] is None else pair[1]
        if _is_number(low) and _is_number(high) and low < high:
            return float(low), float(high)
    raise OptionError(
        f"The bounds of '{name}' must be (lower, upper) with lower < upper, and None for no "
        f"limit, not {supplied!r}. To fix a parameter, write its value in the formula."
    )


def _is_sequence(value: Any, size: int) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and np.array(value, object).shape == (size,)


def _is_number(value: Any) -> bool:
    return isinstance(value[()] if isinstance(value, np.ndarray) else value, Real)
