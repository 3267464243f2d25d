"""``re(g)``: a random intercept for each level of a factor."""

from collections.abc import Iterator, Sequence

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import IdentificationError, UnsupportedError, format_names, warn_user
from wilks.formula.coding import ColumnSpec
from wilks.formula.expression import Expression
from wilks.formula.factor import Factor, find_level_indices
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, SpecialCall
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.terms import options
from wilks.terms.fixed_effects import find_between_parameters
from wilks.terms.linear import fill_indicators
from wilks.terms.summands import FactorMargin, Product
from wilks.terms.term import Columns, Inputs, SpecialTerm, TermContext

MIN_GROUPS = 5
"""A random effect with fewer levels than this is too coarse to serve as the clusters."""


def get_grouping_variable(special: SpecialCall) -> Expression:
    """The factor of an ``re()`` term."""
    return options.variable(
        special,
        "one factor, as in re(g). For nested groups write (1 | a/b)",
    )


def read_grouping_factors(formula: Formula, frame: ModelFrame) -> list[Factor]:
    """The factors of a formula's random effects."""
    calls = (special for special in formula.specials if special.kind == "re")
    return [frame.factor(get_grouping_variable(call)) for call in calls]


def is_random_intercept(special: SpecialCall) -> bool:
    return "variables" not in special.options


def validate_grouping(
    label: str,
    variable: Expression,
    frame: ModelFrame,
    specs: Sequence[ColumnSpec],
    has_intercept: bool = True,
) -> None:
    """Raise if a random term's factor has one level, or if fixed effects span its intercepts."""
    levels, columns = frame.factor(variable).levels, set(variable.names)
    if len(levels) < 2:
        raise IdentificationError(
            f"{label} has only the level {format_names(levels)} in the rows used, so it has no "
            "variance to estimate. Remove the term."
        )
    fixed = [(spec.label, spec.factor) for spec in specs]
    fixed += [(e.label, e.factor) for e in frame.formula.fixed_effects if e.has_intercept]
    for name, factor in fixed if has_intercept else ():
        is_same_variable = factor is not None and set(factor.names) == columns
        if factor and is_same_variable and {*frame.factor(factor).levels} == {*levels}:
            raise IdentificationError(
                f"{name} gives each level a fixed effect, which leaves nothing for {label}. Keep "
                "one of them."
            )


def describe_few_levels(label: str, level_count: int) -> str:
    return (
        f"{label} has only {level_count} levels, so its variance is poorly known. The Intercept "
        "and terms that vary only between them get unbounded confidence intervals. Consider a "
        "fixed factor."
    )


class RandomIntercept(SpecialTerm):
    """One coefficient a level, under the penalty λ·Σb², with λ = φ/σ² for their variance σ²."""

    bands = 1
    reported = False
    random = True

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        if not is_random_intercept(special):
            raise UnsupportedError(f"This model takes random intercepts, but not {special.label}.")
        options.check_options(special, ("sp", "label"))
        self.label, self.variable = special.label, get_grouping_variable(special)
        self.smoothing_parameter = options.number(special, "sp", options.MIN_SMOOTHING_PARAMETER)
        self.levels = frame.factor(self.variable).levels
        validate_grouping(self.label, self.variable, frame, context.linear_specs)
        self.names = tuple(f"{self.label}[{level}]" for level in self.levels)
        self.width = max(4, len(self.levels))
        if self.width > len(self.levels):
            self.transform = np.eye(self.width, len(self.levels))
        if len(self.levels) < MIN_GROUPS and self.smoothing_parameter is None:
            between = find_between_parameters(self.variable, context.linear_specs, frame)
            self.undetermined = between | {"Intercept"}
        if context.absorbed == special:
            self.absorbed, self.bands = True, 0

    @classmethod
    def planned_size(cls, special: SpecialCall, frame: ModelFrame) -> int:
        return len(frame.factor(get_grouping_variable(special)).levels)

    def read(self, frame: ModelFrame) -> Inputs:
        return (encode_random_levels(frame.factor(self.variable), self.levels, self.label),)

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        if not self.absorbed:
            fill_indicators(inputs[0], 1.0, self.width, starts, values)
        return Columns()

    def penalties(self) -> list[DiagonalPenalty]:
        return [DiagonalPenalty(np.ones(self.size), self.smoothing_parameter, undersmooth=False)]

    def get_notices(self) -> list[str]:
        return [describe_few_levels(self.label, self.size)] * (self.size < MIN_GROUPS)

    def summands(self, coef: Array) -> Iterator[Product]:
        levels = FactorMargin(self.variable.text, self.variable, self.levels, "zero")
        yield Product(self.label, [levels], coef)


def encode_random_levels(factor: Factor, levels: Sequence[str], label: str) -> Indices:
    """Return each row's index in the fitted ``levels``, or -1 and a notice for a new level."""
    if factor.levels == levels:
        return np.array(factor.codes)
    lookup = find_level_indices(factor.levels, levels)
    if unknown_levels := [factor.levels[j] for j in np.flatnonzero(lookup < 0)]:
        warn_user(
            f"{label} was fitted without {format_names(unknown_levels, 5)}, so those rows are "
            "predicted at the population level, with a random effect of zero."
        )
    return lookup[factor.codes]
