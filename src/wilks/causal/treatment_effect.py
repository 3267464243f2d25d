"""The average effect of a binary treatment, from a formula of confounders to a `CausalModel`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from wilks.arrays import Array, Mask
from wilks.causal import balance
from wilks.causal.doubly_robust import (
    LOG_EFFECT,
    DoublyRobustEstimator,
    EstimandWeights,
    InfluenceProblem,
    InfluenceRegression,
)
from wilks.causal.model import EFFECT, CausalModel, DesignCall
from wilks.causal.nuisance_models import (
    Nuisance,
    ShiftedNuisance,
    count_units,
    fit_regression_nuisance,
)
from wilks.causal.treatment_inputs import (
    choose_family,
    read_confounded_frame,
    read_treatment,
    split_formulas,
)
from wilks.errors import DataError
from wilks.fitting.sample import Sample, read_sample
from wilks.formula.expression import Name
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, MissingCodes, ParsedTerm
from wilks.losses.binomial import Binomial
from wilks.losses.family import Family
from wilks.options import validate_choice
from wilks.problems.cross_fitting import inputs
from wilks.problems.cross_fitting import model as cross_fitted
from wilks.problems.cross_fitting.folds import Folds, assign_folds
from wilks.problems.cross_fitting.inputs import LearningOptions, has_learner
from wilks.problems.cross_fitting.stacking import CrossFitter
from wilks.problems.regression.model import RegressionModel, describe_sample
from wilks.problems.residualized import get_row_weights
from wilks.queries.results import ModelResults
from wilks.report.panels import BalancePanel, TermPanel

ESTIMANDS = {"ate": "all rows", "att": "the treated", "ato": "the overlap population"}
SCALES = ("difference", "ratio")


@dataclass(eq=False, kw_only=True)
class TreatmentEffectModel(CausalModel):
    panels: Sequence[TermPanel]

    def build_panels(self, results: ModelResults, alpha: float) -> Sequence[TermPanel]:
        return self.panels


@dataclass(eq=False)
class NuisanceFitter:
    """Fits each nuisance by regression or, if its formula has ``ml()``, on shared folds."""

    frame: ModelFrame
    sample: Sample
    is_treated: Mask
    options: LearningOptions | None
    folds: Folds | None = None

    @cached_property
    def weight(self) -> Array:
        return get_row_weights(self.sample)

    @cached_property
    def _fitters(self) -> dict[tuple[ParsedTerm, ...], CrossFitter]:
        return {}

    def fit_propensity(self, formula: Formula) -> Nuisance:
        if (known := self.frame.get_extra_numeric("propensity")) is not None:
            return Nuisance(mean=known.copy(), description="given")
        treatment, everywhere = self.is_treated.astype(float), np.ones(self.frame.size, bool)
        if has_learner(formula):
            return self._learn_column(formula, "treatment", "the treatment", treatment, None)
        formula = replace(formula, response=Name(name := "(treatment)"))
        frame, label = (
            inputs.rebuild_frame(self.frame, formula, {name: treatment}),
            "The propensity",
        )
        masks = everywhere, everywhere
        return fit_regression_nuisance(frame, formula, Binomial(), self.weight, masks, label)

    def fit_outcome(self, formula: Formula, family: Family, group: int, needed: Mask) -> Nuisance:
        """Fit the outcome of the controls (``group`` 0) or of the treated (1)."""
        rows, name = (self.is_treated == group) & needed, ("controls", "treated")[group]
        if np.ptp(values := self.sample.y[rows]) == 0:
            notice = (
                f"The outcome is {values[0]:g} in all {len(values):,} rows of the {name}, so the "
                "interval takes their mean as known."
            )
            return Nuisance(mean=np.full(len(rows), values[0]), notices=(notice,))
        if has_learner(formula):
            return self._learn_column(formula, "outcome", f"the {name}", self.sample.y, rows)
        label = f"The outcome model of the {name}"
        masks = rows, needed
        return fit_regression_nuisance(self.frame, formula, family, self.weight, masks, label)

    def _learn_column(
        self, formula: Formula, role: str, label: str, values: Array, rows: Mask | None
    ) -> Nuisance:
        assert self.options is not None
        frame, options = self.frame, self.options
        terms = tuple(dict.fromkeys(inputs.list_control_terms(formula) + formula.linear))
        if terms not in self._fitters:
            controls = inputs.evaluate_columns(frame, inputs.code_controls(frame, terms))
            targets = [self.is_treated.astype(float), self.sample.y]
            self.folds = self.folds or assign_folds(
                frame, self.sample, controls, targets, options.fold_count, options.seed
            )
            self._fitters[terms] = CrossFitter(controls, self.folds, self.weight, options.seed)
        stacked = self._fitters[terms].predict_column(label, values, options.learners[role], rows)
        text = stacked.describe_fit(values, self.weight if rows is None else self.weight * rows)
        return Nuisance(
            mean=stacked.values, description=f"R² {text}", by_learner=stacked.by_learner
        )


def fit_treatment_effect(
    formula: str,
    data: Any,
    roles: Mapping[str, Any],
    missing: MissingCodes,
    *,
    estimand: str,
    scale: str,
    propensity: str | None,
    family: str | Family | None,
    learner: Any,
    folds: int | None,
    seed: int | None,
) -> TreatmentEffectModel:
    """Fit as `wilks.treatment_effect` does. Columns of folds or propensities are in ``roles``."""
    validate_choice("estimand", estimand, ESTIMANDS)
    validate_choice("scale", scale, SCALES)
    learning = {"learner": learner, "folds": folds, "seed": seed}
    complete = read_confounded_frame(formula, propensity, data, roles, missing)
    frame = inputs.expand_repeated_rows(complete)
    formulas, loss = split_formulas(frame), choose_family(family, frame)
    is_treated, contrast = read_treatment(frame)
    given = learning if roles.get("folds") is None else learning | {"folds": roles["folds"]}
    options = LearningOptions.from_formulas(given, *formulas)
    sample = read_sample(formulas[0], frame, loss)
    _validate_group_sizes(is_treated, sample)
    fitter = NuisanceFitter(frame, sample, is_treated, options)
    assignment = fitter.fit_propensity(formulas[1])
    notices = balance.validate_overlap(estimand, is_treated, assignment.mean)
    weights = EstimandWeights.from_propensity(estimand, is_treated, assignment.mean)
    outcomes = _fit_outcomes(fitter, formulas[0], loss, estimand, weights)
    weight, is_ratio = fitter.weight, scale == "ratio"
    estimator = DoublyRobustEstimator(sample.y, is_treated, weight, weights, outcomes, is_ratio)
    regression = _fit_influences(
        frame, estimator.build_regression(assignment, sample.cluster), scale
    )
    table = balance.build_balance_table(
        frame, formulas, is_treated, (weight, weight * weights.residual)
    )
    control_mean, treated_mean = estimator.compute_means()
    nuisances = {
        "Propensity": assignment,
        "Control outcome": outcomes[0],
        "Treated outcome": outcomes[1],
    }
    summary_fields = {
        "Design": f"doubly robust effect of {contrast} on {ESTIMANDS[estimand]}, as a {scale}",
        **describe_sample(complete, frame, sample, loss),
        "Rows": cross_fitted.describe_rows(complete, regression),
        **{name: each.description for name, each in nuisances.items() if each.description},
        **balance.describe_overlap(table, is_treated, assignment.mean, weight * weights.residual),
        "Means": f"{treated_mean:.4g} with treatment, {control_mean:.4g} without",
    }
    findings = []
    if options is not None and fitter.folds is not None:
        summary_fields["Cross-fitting"] = options.describe_folds(len(fitter.folds.sizes))
        findings = _describe_learners(estimator)
    panels: list[TermPanel] = [balance.build_overlap_panel(is_treated, assignment.mean, weight)]
    stored = {"estimand": estimand, "scale": scale, "propensity": propensity, "family": family}
    return TreatmentEffectModel(
        problem=regression.problem,
        point=regression.point,
        title=formula,
        summary_fields=summary_fields,
        notices=(
            *notices,
            *(n for each in nuisances.values() for n in each.notices),
            *regression.notices,
        ),
        findings=tuple(findings),
        call=DesignCall("treatment_effect", complete, stored | learning),
        source=regression,
        panels=[*panels, BalancePanel("balance", table)] if len(table) else panels,
    )


def _validate_group_sizes(is_treated: Mask, sample: Sample) -> None:
    for name, rows in (("treated", is_treated), ("control", ~is_treated)):
        if count_units(rows, sample.cluster) < 2:
            raise DataError(
                f"There is only one {name} {sample.sampling_design.unit_name}, whose variance "
                "nothing can show. Add data, or use wilks.fit, which borrows the others' variance."
            )


def _fit_outcomes(
    fitter: NuisanceFitter,
    formula: Formula,
    family: Family,
    estimand: str,
    weights: EstimandWeights,
) -> list[Nuisance]:
    needed = (weights.residual > 0) | (weights.population > 0)
    controls = fitter.fit_outcome(formula, family, 0, needed)
    if estimand != "att":
        return [controls, fitter.fit_outcome(formula, family, 1, needed)]
    # A model of the treated would cancel from their own mean.
    weight = fitter.weight * fitter.is_treated
    return [controls, ShiftedNuisance.from_source(controls, fitter.sample.y, weight)]


def _fit_influences(frame: ModelFrame, columns: InfluenceRegression, scale: str) -> RegressionModel:
    name = LOG_EFFECT if scale == "ratio" else EFFECT
    formula = replace(Formula.from_expressions([Name(name)]), intercept=False)
    values = {name: columns.regressor, cross_fitted.RESPONSE: columns.response}
    model = cross_fitted.fit_derived_columns(frame, formula, values)
    state = {field.name: getattr(model.problem, field.name) for field in fields(model.problem)}
    problem = InfluenceProblem(**state, calibrated_response=columns.calibrated_response)
    return replace(model, problem=problem)


def _describe_learners(estimator: DoublyRobustEstimator) -> list[str]:
    """Return the findings of `Fit.diagnose`, with the estimate by each learner of the outcome."""
    estimates = {}
    for key in estimator.outcomes[0].by_learner:
        outcomes = [
            Nuisance(mean=each.by_learner.get(key, each.mean)) for each in estimator.outcomes
        ]
        control, treated = replace(estimator, outcomes=outcomes).compute_means()
        estimates[key] = treated / control if estimator.is_ratio else treated - control
    findings = [cross_fitted.describe_unlearned_confounding(len(estimator.y))]
    return findings + [cross_fitted.describe_learner_estimates(EFFECT, estimates)] * (
        len(estimates) > 1
    )
