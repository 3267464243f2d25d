"""From a formula and a table to a fitted regression that predicts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError, UnsupportedError
from wilks.fitting.nonlinear.checks import list_bound_notices
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.random.sampling import is_weighted
from wilks.fitting.sample import WEIGHT_ROLES, Sample, read_sample, select_usable_rows
from wilks.fitting.smooths.basis_check import compute_term_edf, find_small_bases
from wilks.fitting.smooths.shape_constraints import impose_shapes
from wilks.fitting.smooths.undersmoothing import compute_column_gradients
from wilks.formula.coding import ColumnSpec
from wilks.formula.frame import ModelFrame
from wilks.losses.family import Family
from wilks.model import Axis, CurveEstimate, Model, TermHypothesis, TestResult
from wilks.options import remove_spaces
from wilks.parallel.passes import sum_over_blocks
from wilks.problem import Point
from wilks.problems.covariates import Covariates
from wilks.problems.formula_model import FitSpecification, FormulaModel
from wilks.problems.regression import whole_terms
from wilks.problems.regression.families.dispatch import fit_family
from wilks.problems.regression.nested_effects import count_nested_effects
from wilks.problems.regression.partial.problem import PartialProblem
from wilks.problems.regression.problem import RegressionProblem
from wilks.problems.regression.random.variance_test import run_variance_test
from wilks.problems.regression.row_selection import code_without, fit_informative_rows
from wilks.sampling.clusters import Clusters
from wilks.terms.absorbed_effects import FixedEffects
from wilks.terms.aliasing import AliasedColumns
from wilks.terms.builder import build_model_matrix
from wilks.terms.effect_columns import EffectColumns
from wilks.terms.fixed_effects import find_fixed_effects
from wilks.terms.linear import MAX_REPORTED_LEVELS
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import Expandable, TermContext
lazy from wilks.problems.regression.sieve_path import fit_basis_sizes

MAX_PLOTTED_ROWS = 100_000
"""Figures take a sample of this size from rows in partitions."""

MIN_TEST_GROUPS = 12
"""Signs of fewer groups can hardly reject anything, so a whole term is then tested on rows."""

type DesignFitter = Callable[[ModelFrame, ModelMatrix, Sample], RegressionSolution]


@dataclass(eq=False, kw_only=True)
class RegressionModel(FormulaModel):
    """A loss over terms."""

    problem: RegressionProblem
    has_few_groups: bool = False

    def summarize_curves(self) -> dict[str, dict[str, float]]:
        point = self.problem.with_expected_information(self.point)
        rows: dict[str, dict[str, float]] = {}
        for label, (term, coef_slice) in self._components.items():
            if isinstance(term, Expandable) or term.penalties():
                size = term.basis_size if isinstance(term, Expandable) else term.size
                rows[label] = {"k": size, "edf": compute_term_edf(point, coef_slice)}
            if term.random:
                rows[label]["std_dev"] = float(np.sqrt(self._variances[coef_slice.start]))
        return rows

    @cached_property
    def _variances(self) -> Array:
        """σ² for each random effect. The maximizer's takes sampling weights for information."""
        problem, dispersion = self.problem, self.problem.estimate_dispersion(self.point)
        if is_weighted(problem):
            with suppress(UnsupportedError):
                problem = problem.marginalize(self.point)[0]
                dispersion = dispersion if problem is self.problem else problem.marginal_dispersion
        assert problem.precision is not None
        precision = np.where(problem.precision > 0, problem.precision, np.inf)
        return dispersion * problem.coef_weights / precision

    def get_curve_axes(self) -> dict[str, Axis]:
        components = self._components.items()
        return {label: axis for label, (term, _) in components if (axis := term.curve_axis())}

    def evaluate_curve(self, term: str, at: Array, coef: Array) -> CurveEstimate:
        owner, coef_slice = self._components[term]
        gradients = np.zeros((len(at), len(coef)))
        values, gradients[:, coef_slice] = owner.curve(at, coef[coef_slice])
        return CurveEstimate(values, gradients)

    def rows_on_curve(self, label: str) -> tuple[Array, Indices] | None:
        term = self._components[label].term
        part = list(term.get_component_slices()).index(label)
        return term.rows_on_curve(self.model_matrix.inputs[term], self.get_term_coef(term), part)

    @property
    def plotting_model(self) -> RegressionModel:
        return self if self.problem.partitions is None else self._subsampled_model

    @cached_property
    def _subsampled_model(self) -> RegressionModel:
        design, rng = self.problem.design, np.random.default_rng(0)
        rows = np.sort(rng.choice(design.size, min(design.size, MAX_PLOTTED_ROWS), replace=False))
        problem = self.problem.take(rows)
        if self.problem.sample.cluster is not None and self.rows is not None:
            # After the shuffle only their labels tell the rows' order in the table.
            rows = rows[np.argsort(np.argsort(self.rows[rows], kind="stable"))]
        return replace(self, problem=problem, rows=rows, index=pd.RangeIndex(design.size))

    def undersmooth_for_bands(self, term: str) -> RegressionModel:
        component = self._components[term]
        problem, point = whole_terms.undersmooth_for_bands(self.problem, self.point, *component)
        return replace(self, problem=problem, point=point)

    def test_curve(self, term: str, null: str, reps: int, seed: int | None) -> TestResult | None:
        component = self._find_component(term)
        if component is None or not component.term.random or null != "constant":
            return None
        return run_variance_test(self.problem, self.point, component.term, reps, seed)

    def build_term_hypothesis(self, term: str, null: str) -> TermHypothesis | None:
        if (component := self._find_component(term)) is None:
            return None
        problem, point = self.problem.undersmoothed(self.point)
        assert isinstance(problem, RegressionProblem)
        whole = whole_terms.build_term_hypothesis(problem, point, component, null)
        return whole._replace(has_few_groups=self.has_few_groups)

    def refit_basis_sizes(self, term: str, sizes: Sequence[int] | None) -> Mapping[int, Model]:
        return {
            size: replace(self, problem=fitted.problem, point=fitted.point, notices=fitted.notices)
            for size, fitted in fit_basis_sizes(self.problem, term, sizes).items()
        }

    def find_small_bases(self) -> tuple[str, ...]:
        if self.problem.firth or not len(compute_column_gradients(self.problem, self.point)):
            return ()
        terms = self.predictor.terms
        smooths = [term for term in terms if isinstance(term, Expandable) and not term.is_full]
        return tuple(term.label for term in find_small_bases(self.problem, self.point, smooths))

    @property
    def _components(self) -> dict[str, whole_terms.TermComponent]:
        return whole_terms.list_components(self.predictor)

    def _find_component(self, text: str) -> whole_terms.TermComponent | None:
        """A whole term or one of its curves, whatever spaces were typed."""
        predictor = self.predictor
        terms = {t.label: whole_terms.TermComponent(t, s) for t, s in predictor.coef_slices.items()}
        unspaced = {remove_spaces(key): value for key, value in (terms | self._components).items()}
        component = self._components.get(text) or unspaced.get(remove_spaces(text))
        if component is not None and isinstance(component.term, EffectColumns):
            raise UnsupportedError(
                f"The fixed effects of '{text}' have no test. Write the factor as C({text}) before "
                "the '|' to test its levels, or as re() to test its variance."
            )
        return component

    def get_unit_labels(self) -> pd.Index:
        problem = self.problem
        if problem.precision is None:
            return super().get_unit_labels()
        names = np.array([n for term in problem.design.predictor.random_terms for n in term.names])
        crossed = pd.Index(names[problem.priors.representative_rows < 0])
        return super().get_unit_labels().append(crossed)

    def predict_mean(self, frame: ModelFrame) -> Array:
        return self._compute_mean(self.build_model_matrix(frame))

    def compute_fitted_values(self) -> pd.Series:
        self.problem.require_rows("A fitted value for every row, unlike predict(table),")
        return self.to_ordered_series(self._compute_mean(self.model_matrix))

    def compute_residuals(self) -> pd.Series:
        self.problem.require_rows("A residual for every row")
        if isinstance(self.problem, PartialProblem):
            evaluation = self.problem.evaluate_likelihood(self.point.coef)
            return self.to_ordered_series(evaluation.loss.residual.copy())
        return self.to_ordered_series(self.sample.y - self._compute_mean(self.model_matrix))

    def _compute_mean(self, design: ModelMatrix) -> Array:
        with np.errstate(over="ignore"):
            return self.problem.family.mean(design.predict(self.point.coef))


def fit_regression(
    complete: ModelFrame,
    family: Family,
    start: Mapping[str, Any],
    bounds: Mapping[str, Any],
    fit_design: DesignFitter | None = None,
    is_marginal: bool = False,
) -> RegressionModel:
    """Fit the formula of a frame, by ``fit_design`` in place of the family's own fit if given.

    With ``is_marginal``, the design has no random terms, and ``fit_design`` integrates them out.
    """
    formula = complete.formula
    fit_design = fit_design or (lambda _, design, sample: fit_family(family, design, sample))
    usable = select_usable_rows(formula, complete)
    context = TermContext(None, start, bounds, family.needs_full_rank or is_marginal)
    context = context._replace(is_marginal=is_marginal)
    fit_rows = partial(_fit_rows, family=family, context=context, fit_design=fit_design)
    selection, (pieces, (problem, point, notices)) = fit_informative_rows(usable, family, fit_rows)
    frame = selection.frame
    units = problem.sampling_design
    is_implicit = isinstance(units, Clusters) and units.is_implicit
    if units.adapts_to_residuals:
        problem = _adapt_sampling_design(problem, point)
    uses_all_rows = frame is complete and frame.size == frame.total_rows
    rows = None if uses_all_rows and problem.partitions is None else frame.rows
    nuisance_fields, nuisance_names = _describe_nuisance_factors(pieces, problem.names)
    summary_fields = describe_sample(complete, frame, problem.sample, problem.family)
    if formula.fixed_effects:
        effects = next(t for t in problem.design.predictor.terms if isinstance(t, FixedEffects))
        summary_fields["Fixed effects"] = effects.describe_levels()
        summary_fields |= selection.describe_dropped_rows()
    return RegressionModel(
        problem=problem,
        point=point,
        title=formula.text,
        summary_fields=summary_fields | nuisance_fields,
        notices=(
            *units.get_notices(),
            *selection.list_notices(),
            *(notice for term in problem.design.predictor.terms for notice in term.get_notices()),
            *list_bound_notices(problem.design, point.coef),
            *notices,
        ),
        nuisance_names=nuisance_names,
        specification=FitSpecification(complete, family, dict(start), dict(bounds)),
        covariates=Covariates.copy_if_small(complete, rows),
        pieces=tuple(pieces),
        has_few_groups=is_implicit and (units.cluster_count or 0) < MIN_TEST_GROUPS,
        dropped_levels=selection.dropped_levels,
        index=frame.index.copy(deep=not isinstance(frame.index, pd.RangeIndex)),
        rows=rows,
    )


def _adapt_sampling_design(problem: RegressionProblem, point: Point) -> RegressionProblem:
    def compute_residuals(rows: slice) -> list[Array]:
        loss = problem.evaluate_block(rows, point.coef, problem.sample.total_weight, False)[1]
        return [loss.residual[:: problem.design.predictor.pseudo_row_count]]

    residuals = np.concatenate(sum_over_blocks(compute_residuals, problem.design.split_blocks()))
    return replace(problem, sample=problem.sample.adapt_to_residuals(residuals))


def describe_sample(
    complete: ModelFrame, used: ModelFrame, sample: Sample, family: Family
) -> dict[str, str]:
    """The lines of the summary that tell what was fitted to which rows."""
    missing, others = complete.total_rows - complete.size, complete.size - used.size
    missing -= (excluded := complete.design_info.excluded_count)
    rows = f"{sample.nobs:.0f} used" + f", {excluded} outside the subpopulation" * bool(excluded)
    rows += f", {missing} dropped for missing values" * bool(missing)
    rows += f", {others} set aside or without weight" * bool(others)
    event = f"; the event is {sample.event}" if sample.event else ""
    summary_fields = {"Family": f"{family}{event}", "Rows": rows}
    summary_fields |= sample.sampling_design.describe_units()
    roles = [role for role in WEIGHT_ROLES if used.get_extra_numeric(role) is not None]
    if weights := [used.format_extra_label(role) for role in roles]:
        summary_fields["Weights"] = ", ".join(weights).replace("'", "")
    return summary_fields


def _describe_nuisance_factors(
    pieces: Sequence[ColumnSpec], reported: Sequence[str]
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The summary field on high-cardinality factors, and the parameter that is their baseline."""
    factors = [piece for piece in pieces if len(piece.levels) > MAX_REPORTED_LEVELS]
    text = ", ".join(f"{len(piece.levels):,} levels of {piece.label}" for piece in factors)
    if factors and "Intercept" in reported and len(reported) > 1:
        return {"Not shown": f"{text}, and their baseline, the Intercept"}, ("Intercept",)
    return {"Not shown": text} if factors else {}, ()


def _fit_rows(
    frame: ModelFrame,
    dropped: frozenset[str],
    family: Family,
    context: TermContext,
    fit_design: DesignFitter,
) -> tuple[list[ColumnSpec], RegressionSolution]:
    """Fit the frame's formula without the terms labelled ``dropped``."""
    sample = read_sample(frame.formula, frame, family)
    pieces = code_without(frame, dropped, sample.count)
    if sample.cluster is not None:
        factors = [frame.factor(effect.factor) for effect in find_fixed_effects(pieces, frame)]
        factors += [frame.factor(e.factor) for e in frame.formula.fixed_effects if e.has_intercept]
        # Only a likelihood that needs the adjustment has a bias from each nested level.
        is_adjusted = not (family.quadratic or family.has_conditional_likelihood)
        sample = sample.with_nested_factor(factors, by_level=is_adjusted)
    context = context._replace(freq_weights=sample.count)
    design = build_model_matrix(frame, pieces, context)
    sample = count_nested_effects(sample, frame, design)
    try:
        return pieces, impose_shapes(fit_design(frame, design, sample))
    except IdentificationError as error:
        try:
            design = build_model_matrix(frame, pieces, context, drop_aliased=True)
        except FormulaError:
            raise error from None  # The wide factors pass a limit unless they are absorbed.
        if not any(isinstance(term, AliasedColumns) for term in design.predictor.terms):
            raise
    return pieces, impose_shapes(fit_design(frame, design, sample))
