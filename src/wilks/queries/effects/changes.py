"""What an effect changes: a number by a small step, or a column from one value to another."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import OptionError, UnsupportedError
from wilks.formula.categorical import unwrap_factor
from wilks.formula.columns import Column, read_column
from wilks.formula.expression import BinaryOp, Call, Expression, Name
from wilks.formula.factor import format_level_label
from wilks.problems.covariates import Covariates
from wilks.terms.linear import MAX_REPORTED_LEVELS

RELATIVE_STEP, MIN_LOCAL_SCALE = 1e-4, 1e-7
"""A central difference's step over the variable's scale, and the least scale over its SD."""

SMOOTH_OPERATORS = ("+", "-", "*", "/", "^")
STEP_FUNCTIONS = ("floor", "ceil", "ceiling", "trunc", "round", "sign", "cut")


class Counterfactuals(NamedTuple):
    """A column before and after a change and, for a slope, how far apart they are."""

    before: Column
    after: Column
    distance: Array | None = None


@dataclass(frozen=True)
class InfinitesimalChange:
    """The derivative in a numeric column whose standard deviation is ``scale``."""

    variable: str
    scale: float
    has_constant_sign: bool

    @property
    def label(self) -> str:
        return self.variable

    def build_counterfactuals(self, column: Column) -> Counterfactuals:
        x = np.asarray(column.values, float)
        local_scale = np.full(len(x), self.scale)
        if self.has_constant_sign:
            # A logarithm or a root is curved on the scale of the value itself.
            local_scale[x != 0] = np.abs(x[x != 0]).clip(MIN_LOCAL_SCALE * self.scale, self.scale)
        step = np.maximum(RELATIVE_STEP * local_scale, 4 * np.spacing(np.abs(x)))
        low, high = x - step, x + step
        before, after = replace(column, values=low), replace(column, values=high)
        return Counterfactuals(before, after, high - low)


@dataclass(frozen=True)
class DiscreteChange:
    """Every row moved from the first of the two values in ``pair`` to the second."""

    variable: str
    label: str
    pair: Column

    def build_counterfactuals(self, column: Column) -> Counterfactuals:
        before, after = (self.pair.take(np.full(len(column.values), j)) for j in (0, 1))
        return Counterfactuals(before, after)


CovariateChange = InfinitesimalChange | DiscreteChange


def parse_discrete_change(variable: str, values: object) -> DiscreteChange:
    """The change between two values that the user gives."""
    pair = list(values) if isinstance(values, tuple | list | np.ndarray) else []
    column = read_column(pair, f"The values of '{variable}'") if len(pair) == 2 else None
    if column is None or column.missing is not None or pair[0] == pair[1]:
        raise OptionError(
            f"Give '{variable}' two different values, as in {{'{variable}': (0, 1)}}, "
            f"not {values!r}."
        )
    start, end = map(format_level_label, pair)
    return DiscreteChange(variable, f"{variable}[{end} - {start}]", column)


def build_default_changes(
    variable: str, frame: Covariates, factors: Iterable[Expression]
) -> list[CovariateChange]:
    """A column's slope, or its contrasts. ``factors`` are what the model reads as factors."""
    if (missing := frame.columns[variable].missing) is not None and not missing.all():
        frame = Covariates.from_frame(frame.filter_rows(~missing))
    column, name = frame.columns[variable], Name(variable)
    factor_uses = [expression for expression in factors if variable in expression.names]
    marked = next((use for use in factor_uses if unwrap_factor(use)[0] == name), None)
    values = column.values
    if isinstance(values, np.ndarray):
        is_boolean = values.dtype.kind == "b"
        binary = is_boolean or (marked is None and ((values == 0) | (values == 1)).all())
        if binary and (marked is None or unwrap_factor(marked)[1] is None):
            return [DiscreteChange(variable, variable, Column(np.array([0, 1], values.dtype)))]
        if marked is None:
            _validate_differentiable(variable, factor_uses, frame.formula.predictors)
            scale = float(values.std()) if values.min() < values.max() else abs(float(values[0]))
            has_constant_sign = bool(values.min() >= 0 or values.max() <= 0)
            return [InfinitesimalChange(variable, scale, has_constant_sign)]
    factor = frame.factor(name if marked is None else marked)
    levels = factor.levels
    if not 2 <= len(levels) <= MAX_REPORTED_LEVELS:
        raise UnsupportedError(
            f"'{variable}' has {len(levels)} level{'s' * (len(levels) > 1)} in these rows. Name "
            f"two to compare, as in effects({{'{variable}': ('a', 'b')}})."
        )
    rows = np.empty(len(levels), int)
    rows[factor.codes] = np.arange(len(factor))
    return [
        DiscreteChange(variable, f"{variable}[{level} - {levels[0]}]", column.take(rows[[0, j]]))
        for j, level in enumerate(levels[1:], 1)
    ]


def _validate_differentiable(
    variable: str, factors: list[Expression], terms: Iterable[Expression]
) -> None:
    """A derivative would miss a jump, or be enormous at a row that lies on it."""
    nodes = (node for term in terms for node in term.walk() if variable in node.names)
    jumps = factors + [
        node
        for node in nodes
        if (isinstance(node, BinaryOp) and node.operator not in SMOOTH_OPERATORS)
        or (isinstance(node, Call) and node.function.rpartition(".")[2] in STEP_FUNCTIONS)
    ]
    if jumps:
        raise UnsupportedError(
            f"'{variable}' has no slope, since '{jumps[0]}' jumps. Name two values to compare, "
            f"as in effects({{'{variable}': (0, 1)}})."
        )
