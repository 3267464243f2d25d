"""From a formula with instruments and a table to a fitted structural equation that predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from wilks.errors import IdentificationError, UnsupportedError, format_names
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula
from wilks.losses.family import Family
from wilks.losses.gaussian import Gaussian
from wilks.model import Model
from wilks.objectives.objective import LEAST_SQUARES
from wilks.problem import Point
from wilks.problems.instruments.problem import TwoStageProblem, fit_two_stage
from wilks.problems.regression.model import RegressionModel, fit_regression
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.instruments import (
    build_dense_term,
    build_independent_instruments,
    build_instrument_terms,
    code_added_terms,
)
from wilks.terms.model_matrix import ModelMatrix
lazy from wilks.problems.regression.sieve_path import fit_basis_sizes

SMOOTH_KINDS = ("s", "te")
"""The special terms that may be controls."""


@dataclass(eq=False, kw_only=True)
class InstrumentedModel(RegressionModel):
    """Its rows are those of the structural equation, with X itself and not the first stage's X̂."""

    problem: TwoStageProblem

    @cached_property
    def model_matrix(self) -> ModelMatrix:
        design, columns = self.problem.design, self.problem.first_stage.columns
        inputs = design.inputs | {columns.term: (columns.values,)}
        return ModelMatrix(design.predictor, inputs, design.offset, design.size)

    @cached_property
    def sample(self) -> Sample:
        return replace(self.problem.sample, y=self.problem.first_stage.columns.response)

    def compute_log_likelihood(self) -> float:
        raise UnsupportedError(
            "Two-stage least squares has no likelihood. Compare fits with `test`."
        )

    def find_small_bases(self) -> tuple[str, ...]:
        regression, point = self.problem.regression, self.problem.first_stage.point
        return self._to_regression_model(regression, point).find_small_bases()

    @cached_property
    def _subsampled_model(self) -> RegressionModel:
        rows = self.model_matrix, self.sample, LEAST_SQUARES, self.problem.smoothing_parameters
        return self._to_regression_model(RegressionProblem(*rows), self.point).plotting_model

    def _to_regression_model(self, problem: RegressionProblem, point: Point) -> RegressionModel:
        return replace(RegressionModel(**_get_fields(self)), problem=problem, point=point)

    def refit_basis_sizes(self, term: str, sizes: Sequence[int] | None) -> Mapping[int, Model]:
        models: dict[int, Model] = {}
        for size, fitted in fit_basis_sizes(self.problem.regression, term, sizes).items():
            problem, point = self.problem.with_regression(fitted.problem, fitted.point)
            models[size] = replace(self, problem=problem, point=point)
        return models


def validate_instrumented(formula: Formula, family: Family) -> None:
    """Raise `UnsupportedError` for a family or a term that two-stage least squares cannot have."""
    unsupported = [
        special.label for special in formula.specials if special.kind not in SMOOTH_KINDS
    ]
    unsupported += [f"the {family.name} family"] * (not isinstance(family, Gaussian))
    if unsupported:
        raise UnsupportedError(
            f"Two-stage least squares does not support {', '.join(unsupported)}. It takes the "
            "gaussian family with linear terms, fixed effects, s() and te(). Write other moment "
            "conditions for wilks.solve."
        )


def fit_instrumented(
    complete: ModelFrame, family: Family, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> InstrumentedModel:
    """Fit the formula of a frame by two-stage least squares."""
    fitted = _get_fields(fit_regression(complete, family, start, bounds, _fit_design))
    fitted["pieces"] += fitted["problem"].first_stage.columns.term.specs
    fitted["notices"] += _describe_endogenous_controls(formula := complete.formula)
    parts = formula.endogenous, formula.instruments
    endogenous, instruments = (", ".join(term.label for term in terms) for terms in parts)
    fitted["summary_fields"] |= {"Two-stage least squares": f"{endogenous} on {instruments}"}
    return InstrumentedModel(**fitted)


def _get_fields(model: RegressionModel) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(model)}


def _fit_design(frame: ModelFrame, exogenous: ModelMatrix, sample: Sample) -> RegressionSolution:
    formula, predictor = frame.formula, exogenous.predictor
    instrument_specs = code_added_terms(frame, formula.instruments, sample.count)
    endogenous_specs = code_added_terms(frame, formula.endogenous, sample.count)
    instruments = build_instrument_terms(instrument_specs, frame, predictor)
    endogenous = build_dense_term(endogenous_specs, frame, predictor)
    try:
        return fit_two_stage(exogenous, instruments, endogenous, sample)
    except IdentificationError:
        if (kept := build_independent_instruments(instrument_specs, frame, exogenous)) is None:
            raise
    count = sum(term.size for term in instruments) - sum(term.size for term in kept)
    notice = f"The other terms span {count} of the instruments' indicators, which are left out."
    return fit_two_stage(exogenous, kept, endogenous, sample)._replace(notices=(notice,))


def _describe_endogenous_controls(formula: Formula) -> tuple[str, ...]:
    """A notice for the exogenous terms and instruments that use all of an endogenous term."""
    endogenous = [{n for v in term.variables for n in v.names} for term in formula.endogenous]
    terms = {t.label: t.variables for t in formula.linear + formula.instruments}
    terms |= {special.label: (special.call,) for special in formula.specials}
    columns = {label: {n for v in variables for n in v.names} for label, variables in terms.items()}
    if not (labels := [key for key in terms if any(names <= columns[key] for names in endogenous)]):
        return ()
    return (
        f"{format_names(labels)} is treated as exogenous, but uses an endogenous variable. If that "
        "is not intended, list it among the endogenous terms, with an instrument of its own.",
    )
