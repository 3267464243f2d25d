"""The partially linear model y = Dθ + g(X) + ε, fitted to out-of-fold residuals."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError, UnsupportedError, format_names
from wilks.fitting.sample import Sample, read_sample
from wilks.formula.expression import Name
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, ParsedTerm
from wilks.losses.family import Family
from wilks.losses.gaussian import Gaussian
from wilks.model import Model
from wilks.problems.cross_fitting import inputs
from wilks.problems.cross_fitting.estimators import Learners
from wilks.problems.cross_fitting.folds import assign_folds
from wilks.problems.cross_fitting.inputs import LearningOptions
from wilks.problems.cross_fitting.stacking import LASSO_LEARNERS, CrossFitter, StackedPrediction
from wilks.problems.instruments.model import fit_instrumented
from wilks.problems.regression.model import RegressionModel, describe_sample, fit_regression
from wilks.problems.residualized import get_row_weights
from wilks.terms.builder import build_model_matrix
from wilks.terms.term import TermContext

RESPONSE = "(response)"
"""The name of the final regression's response, which no parameter can have."""

MAX_LEARNED_COLUMNS = 50
"""Each column outside ml() costs a cross-fit of its own."""

MIN_RESIDUAL_FRACTION = 1e-6
"""A column with less of its standard deviation left is a function of the controls."""


@dataclass(eq=False, kw_only=True)
class DerivedModel(Model):
    """A model whose inference is that of a ``regression`` on columns derived from the user's."""

    regression: RegressionModel
    syntax: str

    def get_unit_labels(self) -> pd.Index:
        return self.regression.get_unit_labels()

    def get_unit_order(self) -> Indices | slice:
        return self.regression.get_unit_order()

    def predict(self, data: Any) -> pd.Series:
        raise self.make_no_formula_error("predictions")

    def compute_fitted_values(self) -> pd.Series:
        raise self.make_no_formula_error("fitted values")

    def compute_residuals(self) -> pd.Series:
        raise self.make_no_formula_error("residuals")

    def make_no_formula_error(self, quantity: str) -> UnsupportedError:
        return UnsupportedError(
            f"A fit of {self.syntax} keeps its estimates but not its nuisance models, so it has no "
            f"{quantity}. It has table, test, summary, diagnose, influence, plot and report, and "
            "can be saved without keep_data."
        )


@dataclass(eq=False, kw_only=True)
class CrossFittedModel(DerivedModel):
    """Its residuals are those of the final regression, and so are out of fold."""

    def compute_residuals(self) -> pd.Series:
        return self.regression.compute_residuals()


def validate_cross_fitted(formula: Formula, family: Family, is_partitioned: bool) -> None:
    """Raise for a family, a term or a source of data that ``ml()`` cannot have."""
    if not isinstance(family, Gaussian):
        raise UnsupportedError(
            f"ml() is fitted by least squares, so it cannot take the {family.name} family. Leave "
            "out `family`, with a binary response as 0 and 1, or use wilks.treatment_effect."
        )
    if others := [special.label for special in formula.specials if special.kind != "ml"]:
        raise UnsupportedError(
            f"ml() can stand beside linear terms only, and the formula also has "
            f"{format_names(others)}. Move its variables into ml()."
        )
    if is_partitioned:
        raise UnsupportedError("ml() needs all rows in memory. Read the data into one table.")
    if not formula.regressors:
        raise FormulaError("The formula has only controls. Add a term, as in 'y ~ d + ml(x1, x2)'.")
    controls = inputs.list_control_terms(formula)
    names = {each.name for term in controls for each in term.variables if isinstance(each, Name)}
    response = [ParsedTerm((formula.response,))] if formula.response else []
    for term in (*response, *formula.regressors, *formula.instruments):
        if term in controls or all(names.issuperset(each.names) for each in term.variables):
            raise IdentificationError(
                f"'{term.label}' is a function of the controls in ml(), which would remove all of "
                "it. Keep its variable on one side of ml() only."
            )


def fit_cross_fitted(complete: ModelFrame, options: LearningOptions) -> CrossFittedModel:
    """Residualize the response and every column outside ``ml()``, and fit the residuals."""
    formula, frame = complete.formula, inputs.expand_repeated_rows(complete)
    sample = read_sample(formula, frame, Gaussian())
    specs = inputs.code_controls(frame, inputs.list_control_terms(formula))
    controls, parts = inputs.evaluate_columns(frame, specs), _read_parts(frame)
    columns = {name: values for part in parts for name, values in part.items()}
    y = sample.y - sum(frame.numeric(offset) for offset in formula.offsets)
    targets, weight = [*columns.values(), y], get_row_weights(sample)
    folds = assign_folds(frame, sample, controls, targets, options.fold_count, options.seed)
    remove_effects = _build_effect_projection(frame, sample) if formula.fixed_effects else None
    deviations = {name: values.std() for name, values in columns.items()}
    if remove_effects is not None:
        *within, y = remove_effects(np.array(targets))
        columns = dict(zip(columns, within, strict=True))
    _validate_variation(columns, deviations)
    for part in parts[1:]:
        _validate_rank({name: columns[name] for name in (*parts[0], *part)})
    fitter = CrossFitter(controls, folds, weight, options.seed, remove_effects)
    predictions = {
        name: fitter.predict_column(f"'{name}'", values, options.learners["treatment"])
        for name, values in columns.items()
    }
    residuals = {name: columns[name] - predictions[name].values for name in columns}
    _validate_variation(residuals, deviations)
    regressors = {name: (columns[name], predictions[name]) for name in (*parts[0], *parts[1])}
    outcome = _predict_response(fitter, y, regressors, weight, options.learners["outcome"])
    residuals[RESPONSE] = y - outcome.values
    regression = _fit_residuals(frame, parts, residuals)
    fields = regression.summary_fields | describe_sample(complete, frame, sample, Gaussian())
    fields["Rows"] = describe_rows(complete, regression)
    fields["Control columns"] = f"{len(controls):,}"
    fields["Cross-fitting"] = options.describe_folds(len(folds.sizes))
    kind = "Within R²" if formula.fixed_effects else "R²"
    fields[f"{kind} of {formula.response}"] = outcome.describe_fit(y, weight)
    for name, values in columns.items():
        fields[f"{kind} of {name}"] = predictions[name].describe_fit(values, weight)
    findings = [describe_unlearned_confounding(frame.size)]
    if not formula.instruments:
        findings += _compare_learners(y, outcome, regressors, weight)
    return CrossFittedModel(
        problem=regression.problem,
        point=regression.point,
        title=formula.text,
        summary_fields=fields,
        notices=regression.notices,
        findings=tuple(findings),
        regression=regression,
        syntax="ml()",
    )


def describe_rows(complete: ModelFrame, regression: RegressionModel) -> str:
    """Return the summary's count of rows, in which a row that was repeated counts as used."""
    used = complete.filter_rows(np.isin(complete.rows, regression.get_row_indices()))
    return describe_sample(complete, used, regression.sample, Gaussian())["Rows"]


def describe_unlearned_confounding(row_count: int) -> str:
    """A missed component with a fraction s of both variances biases by up to s√n errors."""
    return (
        "The interval assumes that the learners' errors are small or unrelated. A function of the "
        f"controls that they miss, with {row_count**-0.5:.1%} of the residual variance of both the "
        "outcome and the treatment, can move the estimate by one standard error. The residuals "
        "cannot show one, so compare the estimates of several learners and seeds."
    )


def fit_derived_columns(
    frame: ModelFrame, formula: Formula, columns: Mapping[str, Array]
) -> RegressionModel:
    """Fit ``formula`` to ``columns``, which hold `RESPONSE`, under the frame's sampling design."""
    formula = replace(formula, response=Name(RESPONSE), trials=None, offsets=(), specials=())
    fit_frame = fit_instrumented if formula.instruments else fit_regression
    model = fit_frame(inputs.rebuild_frame(frame, formula, columns), Gaussian(), {}, {})
    # The frame is already in the order of its sampling design, which is not the table's.
    return replace(model, rows=frame.row_indices) if model.rows is None else model


def _read_parts(frame: ModelFrame) -> list[dict[str, Array]]:
    """Return the exogenous, the endogenous and the instruments' columns, each by name."""
    formula, parts = frame.formula, []
    for terms in formula.linear, formula.endogenous, formula.instruments:
        # Factors are coded as beside the exogenous terms and the controls' main effects.
        context = () if terms is formula.linear else formula.linear
        context += inputs.list_control_terms(formula) if _has_interaction(terms) else ()
        labels = {term.label for term in terms}
        ordered = sorted((*context, *terms), key=lambda term: len(term.variables))
        specs = [spec for spec in inputs.code_controls(frame, ordered) if spec.label in labels]
        if len(names := [name for spec in specs for name in spec.names]) > MAX_LEARNED_COLUMNS:
            raise UnsupportedError(
                f"{len(names):,} columns stand outside ml(), and the limit is "
                f"{MAX_LEARNED_COLUMNS}. Move controls into ml(), and wide factors after '|'."
            )
        parts.append(dict(zip(names, inputs.evaluate_columns(frame, specs), strict=True)))
    return parts


def _has_interaction(terms: Sequence[ParsedTerm]) -> bool:
    return any(len(term.variables) > 1 for term in terms)


def _build_effect_projection(frame: ModelFrame, sample: Sample) -> Callable[[Array], Array]:
    """Return the function that gives columns' weighted residuals on the fixed effects."""
    formula = replace(frame.formula, linear=(), specials=(), offsets=())
    design = build_model_matrix(replace(frame, formula=formula), [], TermContext(None, {}, {}))
    jacobian = design.evaluate_block(slice(0, frame.size), np.zeros(design.predictor.size))[0]
    inverse = jacobian.compute_gram(weight := get_row_weights(sample)).factorize()

    def remove_effects(columns: Array) -> Array:
        return columns - jacobian.dot(inverse.solve(jacobian.transposed_dot(columns * weight)))

    return remove_effects


def _validate_variation(columns: Mapping[str, Array], deviations: Mapping[str, float]) -> None:
    for name, values in columns.items():
        if not values.std() > MIN_RESIDUAL_FRACTION * deviations[name] or not np.ptp(values):
            raise IdentificationError(
                f"'{name}' does not vary beyond the controls in ml() and any fixed effects. Remove "
                "it, or the controls that determine it."
            )


def _validate_rank(columns: Mapping[str, Array]) -> None:
    """The learners' errors would hide a collinearity from the final regression."""
    if len(columns) < 2:
        return
    values, vectors = np.linalg.eigh(np.corrcoef([*columns.values()]))
    if values[0] < MIN_RESIDUAL_FRACTION**2:
        names = [
            name for name, load in zip(columns, vectors[:, 0], strict=True) if abs(load) > 1e-4
        ]
        raise IdentificationError(f"{format_names(names)} are collinear. Remove one of them.")


type Regressors = Mapping[str, tuple[Array, StackedPrediction]]


def _predict_response(
    fitter: CrossFitter, y: Array, regressors: Regressors, weight: Array, learners: Learners
) -> StackedPrediction:
    """Predict y directly with the user's estimators, and as θE[D|X] + g(X) with built-in ones.

    Separate errors in E[y|X] and E[D|X] attenuate the estimate in proportion to θ. Learning g
    from y − Dθ, at a pilot estimate, removes that bias.
    """
    label = "the response"
    if not all(isinstance(learner, str) for learner in learners.values()):
        return fitter.predict_column(label, y, learners)
    columns = np.array([values for values, _ in regressors.values()])
    predicted = np.array([prediction.values for _, prediction in regressors.values()])
    pilot_learners = {k: v for k, v in learners.items() if v in LASSO_LEARNERS} or learners
    pilot = fitter.predict_column(label, y, pilot_learners)
    slopes = _solve_least_squares(columns - predicted, y - pilot.values, weight)
    curve, explained = fitter.predict_column(label, y - slopes @ columns, learners), {}
    for key, values in curve.by_learner.items():
        own = [each.by_learner.get(key, each.values) for _, each in regressors.values()]
        explained[key] = values + slopes @ own
    return StackedPrediction(curve.values + slopes @ predicted, explained, curve.stack_weights)


def _solve_least_squares(columns: Array, y: Array, weight: Array) -> Array:
    scale, root = np.linalg.norm(columns, axis=1), np.sqrt(weight)
    return np.linalg.lstsq((columns * root).T / scale, y * root)[0] / scale


def _fit_residuals(
    frame: ModelFrame, parts: Sequence[Mapping[str, Array]], residuals: Mapping[str, Array]
) -> RegressionModel:
    linear, endogenous, instruments = (tuple(ParsedTerm((Name(n),)) for n in p) for p in parts)
    formula = replace(frame.formula, linear=linear, endogenous=endogenous, instruments=instruments)
    has_intercept = any(effect.has_intercept for effect in formula.fixed_effects)
    return fit_derived_columns(frame, replace(formula, intercept=has_intercept), residuals)


def _compare_learners(
    y: Array, outcome: StackedPrediction, regressors: Regressors, weight: Array
) -> Iterator[str]:
    """Yield for each regressor its estimate by each learner alone, if there are several."""
    estimates = {}
    for key, values in outcome.by_learner.items():
        own = [d - each.by_learner.get(key, each.values) for d, each in regressors.values()]
        estimates[key] = _solve_least_squares(np.array(own), y - values, weight)
    for j, name in enumerate(regressors if len(estimates) > 1 else ()):
        yield describe_learner_estimates(name, {key: each[j] for key, each in estimates.items()})


def describe_learner_estimates(name: str, estimates: Mapping[str, float]) -> str:
    text = ", ".join(f"{value:.4g} by {key}" for key, value in estimates.items())
    return (
        f"With one learner alone, '{name}' is {text}. Learners of similar R² that differ by over a "
        "standard error are a sign of bias."
    )
