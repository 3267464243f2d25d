"""From a formula and a table to a fitted model: `wilks.fit` without the `Fit` around it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from wilks.errors import FormulaError, OptionError, format_names
from wilks.formula.design_options import read_design_frame
from wilks.formula.frame import ModelFrame
from wilks.formula.operations import Functions
from wilks.formula.parser import Formula, MissingCodes, parse_formula
from wilks.formula.reading import read_frame
from wilks.losses.family import Family
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.partial import PartialFamily
from wilks.losses.quantile import QuantileLevels
from wilks.losses.registry import FAMILIES, resolve_family
from wilks.model import Model
from wilks.parallel.partitions import is_partitioned
from wilks.parallel.threads import limit_blas_threads
from wilks.problems.multiple_predictors import attach_formulas, extend_family, validate_features
from wilks.problems.regression.model import fit_regression
from wilks.progress import show_progress
from wilks.terms.nonlinear.parameters import validate_start
from wilks.terms.registry import TERMS
lazy from wilks.partitions.reading import read_partitioned
lazy from wilks.problems.cross_fitting.inputs import LearningOptions, resolve_controls
lazy from wilks.problems.cross_fitting.model import fit_cross_fitted, validate_cross_fitted
lazy from wilks.problems.instruments.model import fit_instrumented, validate_instrumented
lazy from wilks.problems.kernel.model import fit_kernel
lazy from wilks.problems.regression.mixed.model import fit_mixed_model
lazy from wilks.problems.regression.multiple.model import fit_multiple_predictors
lazy from wilks.problems.regression.quantile_levels import fit_quantile_levels


@show_progress("Fitting")
def fit_formula(
    formula: str,
    data: Any,
    family: str | Family | None,
    extras: Mapping[str, Any],
    start: Mapping[str, Any] | None,
    bounds: Mapping[str, Any] | None,
    missing: MissingCodes,
    functions: Functions | None,
    formulas: Mapping[str, str] | None = None,
    learning: Mapping[str, Any] = frozendict(),
) -> Model:
    """Fit as `wilks.fit` does.

    ``extras`` holds its options that are columns, by role, and ``learning`` those of ``ml()``.
    """
    start = start.to_dict() if isinstance(start, pd.Series) else start
    start, bounds = ({} if mapping is None else mapping for mapping in (start, bounds))
    if not isinstance(start, Mapping) or not isinstance(bounds, Mapping):
        raise OptionError("start and bounds must be dicts by name, as in start={'b1': 30}.")
    parsed = parse_formula(formula, list_special_names(functions), missing)
    default_family = "gaussian" if parsed.status is None else "cox"
    loss = resolve_family(default_family if family is None else family)
    _validate_survival_syntax(parsed, loss)
    loss = extend_family(loss, formulas)
    parsed = attach_formulas(parsed, formulas, loss)
    validate_features(parsed, loss, data, extras)
    if (options := _read_learning_options(parsed, learning)) is not None:
        extras = {**extras, **options.roles}
        validate_cross_fitted(parsed, loss, is_partitioned(data))
        parsed = resolve_controls(parsed, data, extras)
    elif parsed.instruments:
        validate_instrumented(parsed, loss)
    validate_start(parsed, start, bounds)

    def read_rows(formula: Formula, roles: Mapping[str, Any]) -> ModelFrame:
        names, check = (tuple(start), True) if formula is parsed else ((), False)
        if is_partitioned(data):
            return read_partitioned(formula, data, loss, roles, functions, names)
        return read_frame(
            formula, data, extras=roles, functions=functions, parameters=names, check=check
        )

    frame = read_design_frame(parsed, extras, read_rows)
    if isinstance(loss, PartialFamily):
        # As in R, factors are coded against an intercept, which then cancels.
        frame = replace(frame, formula=replace(frame.formula, intercept=True))
    with limit_blas_threads():
        if options is not None:
            return fit_cross_fitted(frame, options)
        return _fit_frame(frame, loss, start, bounds)


def _fit_frame(
    frame: ModelFrame, loss: Family, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> Model:
    has_kernel = any(special.kind == "kernel" for special in frame.formula.specials)
    if isinstance(loss, QuantileLevels):
        return fit_quantile_levels(frame, loss)
    if frame.formula.instruments:
        return fit_instrumented(frame, loss, start, bounds)
    if isinstance(loss, MultiPredictorFamily):
        return fit_multiple_predictors(frame, loss, start, bounds)
    if not has_kernel and any(special.kind == "re" for special in frame.formula.specials):
        return fit_mixed_model(frame, loss, start, bounds)
    return (fit_kernel if has_kernel else fit_regression)(frame, loss, start, bounds)


def list_special_names(functions: Functions | None) -> frozenset[str]:
    """Return the calls that are terms of their own. A user's function may be named ``ml``."""
    is_shadowed = isinstance(functions, Mapping) and "ml" in functions
    return frozenset([*TERMS, "kernel", *["ml"] * (not is_shadowed)])


def _read_learning_options(formula: Formula, given: Mapping[str, Any]) -> LearningOptions | None:
    """Other fits return at once, without importing the learners."""
    is_unused = all(value is None for value in given.values())
    if is_unused and all(special.kind != "ml" for special in formula.specials):
        return None
    return LearningOptions.from_formulas(given, formula)


def _validate_survival_syntax(formula: Formula, family: Family) -> None:
    """Raise `FormulaError` unless ``Surv()`` and ``strata()`` agree with the family."""
    if family.censored and formula.status is None:
        raise FormulaError(f"The {family.name} family needs the response Surv(time, event).")
    parts = [each.label for each in formula.specials if each.kind == "kernel"]
    parts += ["instruments"] * bool(formula.instruments)
    if isinstance(family, PartialFamily) and parts:
        raise FormulaError(
            f"The {family.name} family does not take {format_names(parts)}. It takes linear "
            "terms, factors, strata(g) and curves as s(u)."
        )
    if formula.status is not None and not family.censored:
        syntax, names = "Surv()", [name for name, each in FAMILIES.items() if each.censored]
    elif formula.strata and not family.stratified:
        syntax, names = "strata()", [name for name, each in FAMILIES.items() if each.stratified]
    else:
        return
    raise FormulaError(
        f"The {family.name} family does not take {syntax}. Remove it, or choose a family from "
        f"{format_names(names)}."
    )
