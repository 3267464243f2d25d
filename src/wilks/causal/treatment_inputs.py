"""The formulas, the treatment and the family of `wilks.treatment_effect`, read and validated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from wilks.arrays import Mask
from wilks.errors import DataError, FormulaError, OptionError, UnsupportedError, format_names
from wilks.estimation import list_special_names
from wilks.formula.design_options import read_design_frame
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, MissingCodes, ParsedTerm, parse_formula
from wilks.formula.reading import read_frame
from wilks.losses.binomial import Binomial
from wilks.losses.family import Family
from wilks.losses.registry import resolve_family
from wilks.parallel.partitions import is_partitioned
from wilks.problems.cross_fitting.folds import is_binary
from wilks.problems.cross_fitting.inputs import has_learner, resolve_controls

MEAN_FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "negative_binomial")
PENALIZED_KINDS = ("s", "te", "ti", "ridge")


def read_confounded_frame(
    text: str, propensity: str | None, data: Any, roles: Mapping[str, Any], missing: MissingCodes
) -> ModelFrame:
    """Return the rows that are complete for both formulas. The second is an extra formula."""
    if roles.get("treatment") is None:
        raise OptionError("`treatment` must be a column's name or an array, not None.")
    if is_partitioned(data):
        raise UnsupportedError("treatment_effect needs all rows in memory. Read them into a table.")
    names = list_special_names(None)
    formula = resolve_controls(_validate_terms(parse_formula(text, names, missing)), data, roles)
    if propensity is not None:
        extra = _validate_terms(parse_formula(propensity, names))
        sides = [] if extra.response is None else [*extra.response.names]
        if extra.has_dot or extra.offsets or (sides and sides != [str(roles["treatment"])]):
            raise FormulaError(
                "`propensity` must name its terms, as in '~ age + s(income)', without '.', "
                "offset() or a response other than the treatment."
            )
        extra = resolve_controls(replace(extra, response=None), data, roles)
        formula = replace(formula, extra_formulas=(("propensity", extra),))

    def read_rows(source: Formula, extras: Mapping[str, Any]) -> ModelFrame:
        return read_frame(source, data, extras=extras, check=source is formula)

    return read_design_frame(formula, roles, read_rows)


def _validate_terms(formula: Formula) -> Formula:
    kinds = ("ml",) if has_learner(formula) else PENALIZED_KINDS
    others = formula.part_labels + [s.label for s in formula.specials if s.kind not in kinds]
    others += ["cbind()"] * (formula.trials is not None) + ["Surv()"] * (formula.status is not None)
    others += ["strata()"] * bool(formula.strata)
    others += ["offset() beside ml()"] * (has_learner(formula) and bool(formula.offsets))
    if others:
        raise UnsupportedError(
            f"treatment_effect does not take {format_names(others)}. Write the confounders as "
            "linear terms, factors such as C(g), s() and te(), or else as columns inside ml()."
        )
    return formula


def split_formulas(frame: ModelFrame) -> tuple[Formula, Formula]:
    """Return the formulas of the outcome and of the propensity, without the treatment's terms.

    Each group has its own outcome model, which holds every interaction with the treatment.
    """
    formula, treatment = frame.formula, frame.get_contents().sources.get("treatment")
    # A change score may have its baseline as a confounder.
    outcome_names = {name for each in formula.outcomes for name in each.names}
    reserved = {treatment} | (outcome_names if len(outcome_names) == 1 else set())

    def remove_treatment(source: Formula) -> Formula:
        kept = ([v for v in t.variables if {*v.names} != {treatment}] for t in source.linear)
        linear = tuple(dict.fromkeys(ParsedTerm(tuple(each)) for each in kept if each))
        source = replace(source, linear=linear, extra_formulas=())
        if names := reserved & {name for each in source.predictors for name in each.names}:
            raise FormulaError(
                f"{format_names(names)} is the outcome or the treatment, so it is no confounder. "
                "Remove it from the terms: each group has an outcome model of its own."
            )
        return source

    default = replace(formula, offsets=())
    propensity = dict(formula.extra_formulas).get("propensity", default)
    if "propensity" in frame.roles:
        propensity = Formula.from_expressions([])
    return remove_treatment(formula), remove_treatment(propensity)


def read_treatment(frame: ModelFrame) -> tuple[Mask, str]:
    """Return whether each row is treated, and the contrast in words."""
    factor, label = frame.get_extra_factor("treatment"), frame.format_extra_label("treatment")
    assert factor is not None
    if len(factor.levels) != 2:
        raise DataError(
            f"{label} must have two values, and has {len(factor.levels):,} in the rows used. Keep "
            "two groups, or for a continuous treatment use wilks.fit('y ~ d + ml(x1, x2)', data)."
        )
    is_treated = (
        Binomial().response(factor.codes.astype(float), factor.levels, None, label).values == 1
    )
    code, name = factor.codes[is_treated][0], frame.get_contents().sources.get("treatment")
    return is_treated, f"{name or 'treatment'} = {factor.levels[code]}"


def choose_family(family: str | Family | None, frame: ModelFrame) -> Family:
    """Return the outcome model's family: by default binomial for a binary outcome."""
    if family is None:
        assert frame.formula.response is not None
        values = frame.evaluate(frame.formula.response)
        is_event = isinstance(values, Factor) or is_binary(np.asarray(values))
        family = "binomial" if is_event else "gaussian"
    if (resolved := resolve_family(family)).name not in MEAN_FAMILIES:
        raise UnsupportedError(
            f"treatment_effect does not take the {resolved.name} family. Choose one of "
            f"{format_names(MEAN_FAMILIES)}."
        )
    return resolved
