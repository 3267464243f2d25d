"""The factors whose levels have a free effect each, however the formula codes them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import DataError
from wilks.formula.coding import ColumnSpec, FactorIndicators
from wilks.formula.expression import Call, Expression, parse_expression
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.transforms import count_distinct
from wilks.parallel.columns import compute_range
from wilks.parallel.partitions import sum_over_rows
from wilks.terms.linear import MAX_REPORTED_LEVELS


class FixedEffect(NamedTuple):
    """A factor, the cells of an interaction, or mutually exclusive ``dummies``.

    Level j of dummies holds the rows of ``dummies[j - 1]``, and level 0 the other rows.
    """

    label: str
    factor: Expression
    dummies: Sequence[ColumnSpec] = ()


def find_fixed_effects(specs: Sequence[ColumnSpec], frame: ModelFrame) -> list[FixedEffect]:
    """Every factor whose indicators the linear terms span."""
    effects = {p.label: FixedEffect(p.label, p.factor) for p in specs if p.factor is not None}
    for spec in specs:
        factors = tuple(p.expression for p in spec.parts if isinstance(p, FactorIndicators))
        if len(factors) == len(spec.parts) > 1:
            effects[spec.label] = FixedEffect(spec.label, Call("interaction", factors, ()))
    # Level 0 of a set of dummies is spanned only together with the constant.
    if frame.formula.intercept or effects:
        for dummies in _group_dummies(specs, frame):
            label = f"the dummies {dummies[0].label} to {dummies[-1].label}"
            addends = [f"{j}*({spec.parts[0].expression})" for j, spec in enumerate(dummies, 1)]
            effects[label] = FixedEffect(label, parse_expression(_format_sum(addends)), dummies)
    return list(effects.values())


def find_between_parameters(
    grouping: Expression, specs: Sequence[ColumnSpec], frame: ModelFrame
) -> frozenset[str]:
    """The parameters of the specs that are constant within the levels of ``grouping``."""
    groups = frame.factor(grouping)
    count = len(groups.levels)

    def find_pairs(codes: Indices, column: Array) -> list[complex]:
        return list(np.unique(codes + 1j * column)[: count + 1])

    def is_constant(variable: Expression) -> bool:
        value = frame.evaluate(variable)
        column = value.codes if isinstance(value, Factor) else value
        has_few_values = count_distinct(column.astype(float), count + 1) <= count
        return has_few_values and len({*sum_over_rows(find_pairs, groups.codes, column)}) <= count

    between = (p for p in specs if all(is_constant(part.expression) for part in p.parts))
    return frozenset(name for spec in between for name in spec.names)


class Contrast(NamedTuple):
    """A weighted sum of parameters, and the ``step`` in them whose column belongs to it."""

    names: Sequence[str]
    weights: Array
    step: Array


def find_level_contrasts(specs: Sequence[ColumnSpec], frame: ModelFrame) -> list[Contrast]:
    """Each level of each reported fixed effect against the mean of its levels.

    Unlike the parameters, these depend on neither the baseline nor the coding.
    """
    contrasts, covered = [], set[ColumnSpec]()
    effects = find_fixed_effects(specs, frame)
    for effect in sorted(effects, key=lambda effect: -len(effect.factor.names)):
        columns = set(effect.factor.names)
        spanning = effect.dummies or [spec for spec in specs if _is_factor_of(spec, columns)]
        names = [name for spec in spanning for name in spec.names]
        if covered.issuperset(spanning) or len(names) > MAX_REPORTED_LEVELS:
            continue
        covered.update(spanning)

        rows = _evaluate_levels(effect, spanning, frame)
        rows -= rows.mean(axis=0)
        pairs = [*zip(rows, np.linalg.pinv(rows).T, strict=True)]
        contrasts += [Contrast(names, *pair) for pair in (pairs[:1] if len(pairs) == 2 else pairs)]
    return contrasts


def _is_factor_of(spec: ColumnSpec, columns: set[str]) -> bool:
    """Whether ``spec`` has only indicators, of factors in these ``columns``."""
    is_categorical = all(isinstance(part, FactorIndicators) for part in spec.parts)
    return is_categorical and all(columns >= {*part.expression.names} for part in spec.parts)


def _evaluate_levels(effect: FixedEffect, specs: Sequence[ColumnSpec], frame: ModelFrame) -> Array:
    """The columns of ``specs`` in each level of ``effect``, levels by columns."""

    def read_codes(frame: ModelFrame) -> tuple[np.ndarray, ...]:
        """Each row's column in each spec, or -1. A numeric dummy has only column 0."""
        pairs = (spec.evaluate(frame) for spec in specs)
        return tuple(cast(Array, x) - 1 if code is None else 1.0 * code for code, x in pairs)

    def select_rows(levels: Indices, *codes: Array) -> list[Array]:
        rows = np.unique(levels, return_index=True)[1]
        pairs = zip(specs, codes, strict=True)
        return [np.hstack([code[rows, None] == np.arange(len(p.names)) for p, code in pairs])]

    levels = frame.factor(effect.factor).codes
    rows = sum_over_rows(select_rows, levels, *frame.map_rows(read_codes))
    return np.unique(np.concatenate(rows), axis=0).astype(float)


def _group_dummies(specs: Sequence[ColumnSpec], frame: ModelFrame) -> Iterator[list[ColumnSpec]]:
    """Yield the runs of two or more mutually exclusive 0/1 columns."""
    run: list[ColumnSpec] = []
    total: Array | float = 0.0
    for spec in specs:
        part = spec.parts[0]
        if len(spec.parts) > 1 or spec.names not in ((spec.label,), (f"{spec.label}[T.True]",)):
            continue
        if isinstance(part, FactorIndicators) and part.levels != ("False", "True"):
            continue
        try:
            column = frame.numeric(part.expression)
        except DataError:
            continue  # C(flag), or the text "False" and "True": a factor, and not a dummy
        if count_distinct(column, 3) != 2 or compute_range(column) != (0, 1):
            continue
        if run and (column + total).max() > 1:
            yield from [run] * (len(run) > 1)
            run, total = [], 0.0
        run, total = [*run, spec], total + column
    yield from [run] * (len(run) > 1)


def _format_sum(addends: Sequence[str]) -> str:
    """A balanced sum, since the depth of an expression is limited."""
    if not (half := len(addends) // 2):
        return addends[0]
    return f"({_format_sum(addends[:half])} + {_format_sum(addends[half:])})"
