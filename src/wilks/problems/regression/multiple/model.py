"""From a formula and a table to a fitted model with several linear predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import DataError, FormulaError, UnsupportedError, format_names
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample, select_usable_rows
from wilks.formula.categorical import unwrap_factor
from wilks.formula.expression import Name
from wilks.formula.factor import Factor, find_level_indices, format_level_label
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, parse_formula
from wilks.losses.categorical import CategoricalFamily, Multinomial, Ordinal
from wilks.losses.family import Family
from wilks.losses.multiple import MultiPredictorFamily
from wilks.model import TermHypothesis
from wilks.problems.formula_model import FitSpecification
from wilks.problems.multiple_predictors import label_predictions
from wilks.problems.regression import whole_terms
from wilks.problems.regression.model import RegressionModel, fit_regression
from wilks.problems.regression.multiple.parameters import list_natural_parameters
from wilks.problems.regression.multiple.problem import (
    BoundaryError,
    MultiPredictorProblem,
    fit_multiple,
)
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import qualify_name


@dataclass(eq=False, kw_only=True)
class MultiPredictorModel(RegressionModel):
    """For a categorical response, each result that is otherwise a series has a column a level."""

    problem: MultiPredictorProblem

    def qualify_parameter(self, name: str) -> list[str]:
        if not isinstance(self.family, Multinomial):
            return [name]
        return [qualify_name(label, name) for label in self.family.labels[1:]]

    def build_term_hypothesis(self, term: str, null: str) -> TermHypothesis | None:
        """A multinomial model's smooth is tested at all levels at once, unless one is named."""
        components = [self._find_component(label) for label in self.qualify_parameter(term)]
        if None in components:
            return super().build_term_hypothesis(term, null)
        problem, point = self.problem.undersmoothed(self.point)
        normals = []
        for component in filter(None, components):
            assert isinstance(problem, RegressionProblem)
            hypothesis = whole_terms.build_term_hypothesis(problem, point, component, null)
            problem, point = hypothesis.problem, hypothesis.point
            normals.append(hypothesis.normals)
        return hypothesis._replace(normals=np.vstack(normals), has_few_groups=self.has_few_groups)

    def predict(self, data: Any) -> pd.Series | pd.DataFrame:
        frame = self.read_prediction_rows(data)[0]
        means = self.predict_mean(frame) if frame.size else np.nan
        return label_predictions(self.family, means, frame.rows, frame.index)

    def to_ordered_series(self, values: Array) -> pd.Series | pd.DataFrame:
        ordered = super().to_ordered_series(np.arange(values.shape[-1], dtype=float))
        values = values[..., ordered.to_numpy(int)]
        return label_predictions(self.family, values, slice(None), ordered.index)

    def compute_residuals(self) -> pd.Series | pd.DataFrame:
        y, family = self.sample.y, self.family
        if isinstance(family, CategoricalFamily):
            y = 1.0 * (y == np.arange(len(family.labels))[:, None])
        return self.to_ordered_series(y - self._compute_mean(self.model_matrix))


def fit_multiple_predictors(
    complete: ModelFrame, family: Family, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> RegressionModel:
    """Fit the formulas of a frame. Where a predictor diverges, fit the family's limit instead."""
    if isinstance(family, CategoricalFamily):
        family = _read_levels(family, select_usable_rows(complete.formula, complete))
    if family.censored:
        _validate_follow_up(complete, family)
    specification, notices = FitSpecification(complete, family, dict(start), dict(bounds)), []
    while True:
        frame = replace(complete, formula=_select_formulas(complete.formula, family))
        try:
            model = _fit_family(frame, family)
        except BoundaryError as error:
            family, notice = error.boundary
            notices.append(notice)
        else:
            return replace(model, specification=specification, notices=(*notices, *model.notices))


def _fit_family(frame: ModelFrame, family: Family) -> RegressionModel:
    if not isinstance(family, MultiPredictorFamily):
        return fit_regression(frame, family, {}, {})

    def fit_design(_: ModelFrame, design: ModelMatrix, sample: Sample) -> RegressionSolution:
        return fit_multiple(family, design, sample)

    model = fit_regression(frame, family, {}, {}, fit_design)
    for name, formula in frame.formula.extra_formulas:
        if formula.predictors and not isinstance(family, CategoricalFamily):
            model.summary_fields[name.capitalize()] = formula.text
    for name, _ in list_natural_parameters(family, model.predictor):
        value = model.problem.target(name).evaluate(model.point.coef)[0]
        model.summary_fields["Family"] += f"; {name} {value:.4g}"
    return MultiPredictorModel(**{each.name: getattr(model, each.name) for each in fields(model)})


def _select_formulas(formula: Formula, family: Family) -> Formula:
    """Return ``formula`` with one for each extra predictor that ``family`` has, and no other."""
    given, default = dict(formula.extra_formulas), parse_formula("~ 1", formula.special_names)
    if isinstance(family, Multinomial):
        if formula.offsets:
            raise FormulaError("The multinomial family takes no offset(). Write it as a term.")
        default = replace(formula, response=None)
    extra = tuple((name, given.get(name, default)) for name in family.extra_predictors)
    # An ordinal model's thresholds are its intercepts, whatever the formula says.
    intercept = formula.intercept or isinstance(family, Ordinal)
    return replace(formula, extra_formulas=extra, intercept=intercept)


def _read_levels(family: CategoricalFamily, frame: ModelFrame) -> CategoricalFamily:
    """Return the family with the levels that the response has in ``frame``, in order."""
    response = frame.formula.response
    assert response is not None
    levels = frame.factor(response).levels
    if family.levels is not None:
        declared = [*map(format_level_label, family.levels)]
        indices = find_level_indices(levels, declared)
        if unknown := [level for level, index in zip(levels, indices, strict=True) if index < 0]:
            raise DataError(
                f"The response '{response}' has {format_names(unknown, 5)}, which the family's "
                f"levels, {format_names(declared, 8)}, do not hold. Add them, or correct the data."
            )
        levels = tuple(levels[index] for index in np.argsort(indices))
    elif isinstance(family, Ordinal) and not _has_order(frame):
        raise DataError(
            f"The response '{response}' holds the labels {format_names(levels, 5)}, whose order is "
            "not known. Give it from lowest to highest, as in family=wilks.Ordinal(levels=[...]) "
            "or --levels on the command line, or make the column an ordered categorical."
        )
    return family.with_levels(levels, response.text)


def _has_order(frame: ModelFrame) -> bool:
    """Whether the response's levels are in an order that was chosen, and not merely sorted."""
    assert frame.formula.response is not None
    variable, baseline = unwrap_factor(frame.formula.response)
    value = frame.evaluate(variable)
    if baseline is not None or not isinstance(value, Factor) or value.is_boolean:
        return baseline is None
    if isinstance(variable, Name):
        column = frame.get_contents()[0][variable.name]
        if column.is_ordered or not column.is_categorical:
            return column.is_ordered
    numbers = pd.to_numeric(pd.Series(value.levels), errors="coerce")
    is_sorted_text = list(value.levels) == sorted(value.levels)
    return numbers.is_monotonic_increasing if numbers.notna().all() else not is_sorted_text


def _validate_follow_up(complete: ModelFrame, family: Family) -> None:
    if complete.formula.entry is not None:
        raise UnsupportedError(
            f"The {family.name} family takes Surv(time, event), without a start time. For late "
            "entry or time-varying covariates use family='cox'."
        )
