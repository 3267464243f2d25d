"""Builds a model matrix from a formula and its rows, after checking the size limits."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from wilks.errors import FormulaError
from wilks.formula.coding import ColumnSpec, FactorIndicators, build_column_specs
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, SpecialCall, parse_formula
from wilks.formula.tokens import tokenize
from wilks.terms.absorbed_effects import FixedEffects, learn_effect_bases, select_wide_factors
from wilks.terms.aliasing import find_aliased_columns
from wilks.terms.effect_columns import EffectBasis
from wilks.terms.fixed_effects import Contrast, find_level_contrasts
from wilks.terms.linear import MAX_REPORTED_LEVELS, build_linear_terms
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor, validate_coefficient_count
from wilks.terms.registry import TERMS
from wilks.terms.term import Inputs, SpecialTerm, Term, TermContext, qualify_name

MAX_CROSS_PRODUCT_ENTRIES = 2.5e8
"""The limit on absorbed levels times other coefficients, a matrix of 2 GB."""


def build_model_matrix(
    frame: ModelFrame,
    specs: Sequence[ColumnSpec],
    context: TermContext,
    *,
    constant: bool = True,
    drop_aliased: bool = False,
) -> ModelMatrix:
    """Learn the terms of each linear predictor of the frame's formula, and bind them to its rows.

    ``specs`` are the linear terms of the first predictor. Without ``constant`` its intercept is
    left out. ``drop_aliased`` finds every aliased indicator column, by a dense factorization.
    """
    inputs, order, contrasts = _learn_terms(frame, specs, context, constant, drop_aliased)
    for index, (name, formula) in enumerate(frame.formula.extra_formulas, 1):
        extra_frame, qualify = replace(frame, formula=formula), partial(qualify_name, name)
        specs = build_column_specs(formula, extra_frame, context.freq_weights)
        extra = _learn_terms(extra_frame, specs, context, True, drop_aliased, absorb=False)
        extra_inputs, extra_order, extra_contrasts = extra
        for term in extra_inputs:
            term.assign_predictor(index, name)
        inputs |= extra_inputs
        order += map(qualify, extra_order)
        contrasts += (c._replace(names=[*map(qualify, c.names)]) for c in extra_contrasts)
    predictor = Predictor(list(inputs), frame.formula.offsets, order, contrasts)
    return ModelMatrix.from_frame(predictor, frame, inputs)


def _learn_terms(
    frame: ModelFrame,
    specs: Sequence[ColumnSpec],
    context: TermContext,
    constant: bool,
    drop_aliased: bool,
    absorb: bool = True,
) -> tuple[dict[Term, Inputs | None], list[str], list[Contrast]]:
    """One predictor's terms with any inputs already read, its names in order, and contrasts."""
    formula = frame.formula
    calls = _resolve_classes(formula, frame)
    calls = {call: cls for call, cls in calls.items() if not (cls.random and context.is_marginal)}
    intercept = formula.intercept and constant
    if intercept and calls and not specs and not any(c.needs_intercept for c in calls.values()):
        intercept = _has_explicit_intercept(formula)
    full_rank = context.needs_full_rank or not (constant and absorb)
    wide = [] if full_rank or drop_aliased else select_wide_factors(specs, frame)
    other_specs = [spec for spec in specs if all(spec is not each for each in wide)]
    widest, effects = _plan_storage(
        frame,
        other_specs,
        calls,
        learn_effect_bases(frame, wide, context.freq_weights),
        full_rank=full_rank,
        absorb=absorb,
    )
    fixed, random = (widest, None) if isinstance(widest, ColumnSpec) else (None, widest)
    context = context._replace(linear_specs=specs, absorbed=random)
    is_spanned = effects is not None and effects.spans_constant
    aliased = find_aliased_columns(frame, specs, intercept, fixed) if drop_aliased else []
    other_specs = [spec for spec in other_specs if all(spec is not term.spec for term in aliased)]
    has_intercept = intercept and not is_spanned
    linear = dict(build_linear_terms(other_specs, has_intercept, frame, fixed, centred=is_spanned))
    effect_terms = [] if effects is None else [effects, *effects.runs]
    if any(effect.has_intercept for effect in formula.fixed_effects):
        for term in (*linear, *effect_terms):
            term.hidden_names = frozenset({"Intercept"})
    specials = [term_class(call, frame, context) for call, term_class in calls.items()]
    order = ["Intercept"] * intercept + [name for spec in specs for name in spec.names]
    if clashes := [name for name in order if name in context.start]:
        raise FormulaError(f"'{clashes[0]}' names two parameters. Rename the one in nl().")
    names = Counter([*order, *(name for term in specials if term.reported for name in term.names)])
    if duplicates := [name for name, count in names.items() if count > 1]:
        raise FormulaError(f"The formula has the parameter '{duplicates[0]}' twice. Keep one.")
    if not (linear or specials or effects) and constant and not formula.endogenous:
        raise FormulaError("The formula has nothing to estimate. Add a term or an intercept.")
    contrasts = find_level_contrasts(specs, frame) if specials else []
    return {**linear, **dict.fromkeys([*aliased, *effect_terms, *specials])}, order, contrasts


def _plan_storage(
    frame: ModelFrame,
    specs: Sequence[ColumnSpec],
    calls: Mapping[SpecialCall, type[SpecialTerm]],
    bases: Sequence[EffectBasis],
    *,
    full_rank: bool,
    absorb: bool,
) -> tuple[ColumnSpec | SpecialCall | None, FixedEffects | None]:
    """Return any other factor to absorb, and the fixed effects. Raise if the model is too large."""
    factors = ([p for p in spec.parts if isinstance(p, FactorIndicators)] for spec in specs)
    sizes = [math.prod(factor.width for factor in parts) for parts in factors]
    level_counts = [len(spec.levels) for spec in specs]
    for call, term_class in calls.items():
        sizes.append(term_class.planned_size(call, frame))
        level_counts.append(sizes[-1] * term_class.random)
    max_levels = max(level_counts, default=0)
    widest = level_counts.index(max_levels) if absorb and max_levels > MAX_REPORTED_LEVELS else None
    rival_levels = max_levels if absorb else frame.size + 2
    effects = FixedEffects(bases, frame, rival_levels, full_rank=full_rank) if bases else None
    runs = [] if effects is None else effects.runs
    if absorbed_size := sum(run.size for run in runs if run.absorbed):
        widest, max_levels = None, absorbed_size
    core_size = sum(sizes) - (0 if widest is None else sizes[widest])
    core_size += sum(run.size for run in runs if not run.absorbed)
    validate_coefficient_count(core_size)
    if max_levels * core_size > MAX_CROSS_PRODUCT_ENTRIES:
        raise FormulaError(
            f"The model has {core_size} coefficients beside a factor of {max_levels:,} levels, and "
            f"the limit on their product is {MAX_CROSS_PRODUCT_ENTRIES:,.0f}. Use fewer or smaller "
            "terms."
        )
    terms: list[ColumnSpec | SpecialCall] = [*specs, *calls]
    return None if widest is None else terms[widest], effects


def _resolve_classes(formula: Formula, frame: ModelFrame) -> dict[SpecialCall, type[SpecialTerm]]:
    """Map each call of a registered term to the class that implements it."""
    calls: Sequence[SpecialCall] = [call for call in formula.specials if call.kind in TERMS]
    for kind in dict.fromkeys(call.kind for call in calls):
        calls = TERMS[kind].merge_calls(calls)
    return {call: TERMS[call.kind].select_class(call, frame) for call in calls}


def _has_explicit_intercept(formula: Formula) -> bool:
    """Whether the formula has an explicit 1, which overrides a leading 0."""
    tokens = tokenize(formula.text)
    right = formula.text[next(token.start for token in tokens if token.text == "~") + 1 :]
    return parse_formula(f"~ 0 + {right}", formula.special_names).intercept
