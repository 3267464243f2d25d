"""Linear terms as groups of columns with at most one non-zero a row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import DataError, FormulaError, IdentificationError, format_names, suggest_name
from wilks.formula.categorical import unwrap_factor
from wilks.formula.expression import Call, Expression
from wilks.formula.factor import Factor, recode
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, ParsedTerm
from wilks.formula.parts import format_variable_label
from wilks.formula.transforms import NumericColumn, build_polynomial_columns, freeze_transforms
from wilks.parallel.partitions import sum_over_rows

MAX_COLUMNS = 5_000_000
"""Columns of one term. It bounds the memory that an interaction of factors can request."""

MAX_COLUMN_SPECS = 20_000
"""Column groups of one formula. Each is evaluated separately, over all rows."""


@dataclass(frozen=True)
class FactorIndicators:
    """The indicators of a factor's levels; when `reduced`, of all but the first."""

    label: str
    expression: Expression
    levels: tuple[str, ...]
    reduced: bool = False

    @property
    def width(self) -> int:
        return len(self.levels) - self.reduced

    @property
    def names(self) -> list[str]:
        start = f"{self.label}[T." if self.reduced else f"{self.label}["
        return [f"{start}{level}]" for level in self.levels[self.reduced :]]

    def evaluate(self, frame: ModelFrame) -> Indices:
        codes = recode(frame.factor(self.expression), self.levels, self.label)
        return codes - 1 if self.reduced else codes


@dataclass(frozen=True)
class ColumnSpec:
    """Columns of the term `label`: the product of numeric columns and factors' indicators."""

    label: str
    parts: tuple[NumericColumn | FactorIndicators, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns' names. As in R, the first factor's level changes fastest."""
        names = [[p.name] if isinstance(p, NumericColumn) else p.names for p in self.parts[::-1]]
        if len(names) == 1:
            return tuple(names[0])
        return tuple(":".join(reversed(cell)) for cell in product(*names))

    @property
    def factor(self) -> Expression | None:
        """The factor, if these columns are the main effect of one."""
        return self._main_effect.expression if self._main_effect else None

    @property
    def levels(self) -> tuple[str, ...]:
        """All levels of `factor`, the baseline first."""
        return self._main_effect.levels if self._main_effect else ()

    @property
    def reduced(self) -> bool:
        """Whether the baseline of `factor` has no column."""
        return self._main_effect.reduced if self._main_effect else False

    @property
    def max_levels(self) -> int:
        """The number of levels of the largest factor, or 0."""
        factors = (part for part in self.parts if isinstance(part, FactorIndicators))
        return max((len(factor.levels) for factor in factors), default=0)

    @property
    def _main_effect(self) -> FactorIndicators | None:
        part = self.parts[0]
        return part if len(self.parts) == 1 and isinstance(part, FactorIndicators) else None

    def evaluate(self, frame: ModelFrame) -> tuple[Indices | None, Array | None]:
        """Each row's column (-1 for none; None without factors) and value (None for ones)."""
        columns: Indices | None = None
        values: Array | None = None
        stride = 1
        for part in self.parts:
            if isinstance(part, NumericColumn):
                factor = part.evaluate(frame)
                values = factor if values is None else self._multiply_checked(values, factor)
                continue
            codes = part.evaluate(frame)
            if columns is not None:
                codes = np.where((columns < 0) | (codes < 0), -1, columns + stride * codes)
            columns, stride = codes, stride * part.width
        return columns, values

    def _multiply_checked(self, left: Array, right: Array) -> Array:
        try:
            with np.errstate(over="raise"):
                return left * right
        except FloatingPointError:
            raise DataError(f"'{self.label}' overflows. Rescale its columns.") from None


def build_column_specs(
    formula: Formula, frame: ModelFrame, freq_weights: Array | None = None
) -> list[ColumnSpec]:
    """Learn the coding of a formula's linear terms.

    A factor loses its baseline where earlier terms span it, as in R. Where R's columns would be
    aliased, as in `y ~ a:b`, the term comes as several groups that span the same space.

    Parameters
    ----------
    formula : Formula
    frame : ModelFrame
        The rows to learn levels and transforms from.
    freq_weights : array, optional
        Frequency weights, with which scale(), center() and poly() act as on repeated rows.

    Examples
    --------
    >>> from wilks.formula.reading import read_frame
    >>> from wilks.formula.parser import parse_formula
    >>> formula = parse_formula("~ x*g", frozenset())
    >>> frame = read_frame(formula, {"x": [1.0, 2.0, 3.0], "g": ["a", "b", "c"]})
    >>> [spec.names for spec in build_column_specs(formula, frame)]
    [('x',), ('g[T.b]', 'g[T.c]'), ('x:g[T.b]', 'x:g[T.c]')]
    """
    if formula.has_dot:
        formula = frame.formula
    variables = dict.fromkeys(v for term in formula.linear for v in term.variables)
    learned = {variable: _learn_coding(variable, frame, freq_weights) for variable in variables}
    factors = {v for v, coding in learned.items() if isinstance(coding, FactorIndicators)}
    spanned: set[frozenset[Expression]] = {frozenset()} if formula.intercept else set()
    spanned |= _find_absorbed_margins(formula, frame, learned)
    specs: list[ColumnSpec] = []
    for term in formula.linear:
        for reduced in _choose_factor_codings(term, factors, spanned):
            choices: list[Sequence[NumericColumn | FactorIndicators]] = []
            for variable in term.variables:
                coding = learned[variable]
                if not isinstance(coding, FactorIndicators):
                    choices.append(coding)
                elif variable in reduced:
                    choices.append([replace(coding, reduced=reduced[variable])])
            cells = math.prod(c[0].width for c in choices if isinstance(c[0], FactorIndicators))
            groups = math.prod(map(len, choices))
            if cells * groups > MAX_COLUMNS or len(specs) + groups > MAX_COLUMN_SPECS:
                raise FormulaError(
                    f"'{term.label}' has {cells * groups:,} columns, which passes the limit of "
                    f"{MAX_COLUMNS:,} for a term or {MAX_COLUMN_SPECS:,} numeric columns in all. "
                    "Use fewer interactions, or one column that labels the cells that occur."
                )
            specs.extend(ColumnSpec(term.label, parts[::-1]) for parts in product(*choices[::-1]))
    return specs


def _find_absorbed_margins(
    formula: Formula,
    frame: ModelFrame,
    codings: Mapping[Expression, FactorIndicators | list[NumericColumn]],
) -> set[frozenset[Expression]]:
    """The variables of factors' interactions that fixed effects span, as main effects would.

    One that is also a term is left to be refused as aliased.
    """
    effects = [effect for effect in formula.fixed_effects if effect.has_intercept]
    terms = [term.variables for term in formula.linear if effects]
    coded = (t for t in terms if any(isinstance(codings[v], FactorIndicators) for v in t))
    margins = set()
    for variable in {v for term in coded for v in term if (v,) not in terms}:
        if isinstance(coding := codings[variable], FactorIndicators):
            values: Any = frame.factor(coding.expression).codes
        else:
            values = frame.numeric(coding[0].expression)
        if any(_is_constant_within(values, frame.factor(effect.factor)) for effect in effects):
            margins.add(frozenset({variable}))
    return margins


def _is_constant_within(values: Array, factor: Factor) -> bool:
    level_count = len(factor.levels)

    def list_extremes(values: Array, codes: Indices) -> list[Array]:
        extremes = np.full((2, level_count), np.inf)
        np.minimum.at(extremes[0], codes, 1.0 * values)
        np.minimum.at(extremes[1], codes, -1.0 * values)
        return [extremes]

    return not np.min(sum_over_rows(list_extremes, values, factor.codes), axis=0).sum(axis=0).any()


def _choose_factor_codings(
    term: ParsedTerm, all_factors: set[Expression], spanned: set[frozenset[Expression]]
) -> list[dict[Expression, bool]]:
    """Which factors enter each part of a term, and whether reduced. Adds the term to `spanned`.

    A term spans the products of the reduced codings of every subset of its factors. Those not
    yet spanned are kept, and two that differ by one reduced factor merge into its full coding.
    """
    factors = [variable for variable in term.variables if variable in all_factors]
    numeric = frozenset(term.variables).difference(factors)
    codings: list[dict[Expression, bool]] = []
    for size in range(len(factors) + 1):
        for subset in combinations(factors, size):
            if numeric.union(subset) not in spanned:
                spanned.add(numeric.union(subset))
                codings.append(dict.fromkeys(subset, True))
    for factor in factors:
        for coding in [coding for coding in codings if coding.get(factor)]:
            without = {other: reduced for other, reduced in coding.items() if other != factor}
            if without in codings:
                codings.remove(without)
                coding[factor] = False
    return codings


def _learn_coding(
    variable: Expression, frame: ModelFrame, freq_weights: Array | None
) -> FactorIndicators | list[NumericColumn]:
    label = format_variable_label(variable)
    if not variable.names:
        raise FormulaError(f"The term '{label}' uses no column. Remove it.")
    if isinstance(variable, Call) and variable.function == "poly" and "poly" not in frame.functions:
        return build_polynomial_columns(variable, frame, freq_weights)
    frozen = freeze_transforms(variable, frame, freq_weights)
    value = frame.evaluate(frozen)
    if not isinstance(value, Factor):
        return [NumericColumn(label, frozen, is_date=frame.is_date(frozen))]
    levels = value.levels
    if len(levels) < 2:
        raise IdentificationError(
            f"'{label}' has only the level {format_names(levels)} in the rows used, so it has no "
            "effect to estimate. Remove the term."
        )
    _, baseline = unwrap_factor(variable)
    if baseline is not None and baseline != levels[0]:
        hint = suggest_name(baseline, levels)
        raise DataError(f"'{label}' has no level '{baseline}' in the rows used. {hint}")
    return FactorIndicators(label, frozen, levels)
