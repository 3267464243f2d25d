"""Fitting Cox's model and conditional logistic regression."""

from dataclasses import replace

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    IdentificationError,
    UnsupportedError,
)
from wilks.fitting.fit import fit_from_start, fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.fitting.start import StartingPoint
from wilks.losses.partial import ConditionalLogistic, Cox
from wilks.objectives.cox import CoxLikelihood
from wilks.objectives.matched_sets import MatchedLikelihood
from wilks.objectives.partial import PartialLikelihood
from wilks.problem import Conditionable, ConditionalSolution, Point
from wilks.problems.regression.partial.design import centre_columns, remove_constant
from wilks.problems.regression.partial.problem import PartialProblem, is_constant_within
from wilks.problems.regression.partial.small_levels import find_small_levels
from wilks.terms.model_matrix import ModelMatrix

MIN_LEVEL_BIAS = 0.5
"""The effects of G levels bias a unit log hazard ratio by about G/√events standard errors. From
this value on, the default table stratifies on the levels instead."""


class CoxProblem(PartialProblem, Conditionable):
    """Levels cancel from the partial likelihood if each has a baseline hazard of its own."""

    objective: CoxLikelihood

    def condition_on_levels(self, point: Point) -> ConditionalSolution | None:
        if (levels := find_small_levels(self.design)) is None:
            return None
        sample, stratum = self.sample, levels.codes
        event_count = sample.y.sum() if sample.count is None else sample.y @ sample.count
        if stratum.max() + 1 < MIN_LEVEL_BIAS * np.sqrt(event_count):
            return None
        if sample.stratum is not None:
            cells = stratum.astype(np.int64) << 32 | sample.stratum
            stratum = np.unique_inverse(cells).inverse_indices.astype(np.int32)
        sampling_design = replace(sample.sampling_design, nested=None)
        problem = PartialProblem(
            levels.remove_from(self.design),
            replace(sample, stratum=stratum, sampling_design=sampling_design),
            replace(self.objective, stratum=stratum),
            self.smoothing_parameters,
        )
        start = problem.evaluate(np.zeros(levels.is_kept.sum()))
        try:
            fitted = fit_from_start(StartingPoint(problem, start, start.curvature))
        except ConvergenceError, IdentificationError:
            return None
        return ConditionalSolution(fitted.problem, fitted.point, levels.is_kept, levels.term.label)


class MatchedProblem(PartialProblem):
    """A conditional likelihood, in which only whole sets can be reweighted."""

    objective: MatchedLikelihood

    def reweighted(self, weights: Array) -> MatchedProblem:
        self._require_whole_sets()
        return super().reweighted(weights)

    def refit(self, weights: Array, start: Point) -> Array:
        self._require_whole_sets()
        return super().refit(weights, start)

    def _require_whole_sets(self) -> None:
        cluster = self.sample.cluster
        if cluster is None or not is_constant_within(cluster, self.objective.stratum):
            raise UnsupportedError(
                "Resampling a conditional likelihood needs clusters that hold whole sets. Use "
                "kind='wild', or name the sets in `cluster`."
            )


def fit_cox(family: Cox, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    assert sample.status is not None
    counts = np.ones(design.size) if sample.count is None else sample.count
    columns = sample.y, sample.status, sample.entry, sample.stratum
    objective = CoxLikelihood(family, *columns, counts if family.ties == "efron" else None)
    # The likelihood is that of the events, and the times only define the risk sets.
    sample = replace(sample, y=sample.status)
    fitted = _fit_partial(CoxProblem, design, sample, objective, "risk set")
    if sample.stratum is None:
        return fitted
    is_empty = np.bincount(sample.stratum, sample.y) == 0
    return _report_empty_strata(fitted, is_empty[sample.stratum], is_empty.sum(), "no event")


def fit_conditional_logistic(
    family: ConditionalLogistic, design: ModelMatrix, sample: Sample
) -> RegressionSolution:
    if (stratum := sample.stratum) is None:
        raise FormulaError(
            "A conditional likelihood needs the matched sets, as in 'case ~ x + strata(set)'."
        )
    objective = build_matched_likelihood(sample, stratum)
    if objective is None:
        raise DataError(
            "The weights differ within a matched set, but a conditional likelihood weights whole "
            "sets. Give each set one weight; for repeated rows use freq_weights."
        )
    fractions = np.bincount(stratum, sample.y) / np.bincount(stratum)
    if (is_empty := (fractions == 0) | (fractions == 1)).all():
        raise DataError(
            "No matched set has both a case and a control. Check strata() and the response."
        )
    fitted = _fit_partial(MatchedProblem, design, sample, objective, "matched set")
    return _report_empty_strata(
        fitted, is_empty[stratum], is_empty.sum(), "only cases or only controls"
    )


def build_matched_likelihood(sample: Sample, stratum: Indices) -> MatchedLikelihood | None:
    """Return None if the weights differ within a set."""
    if sample.prior is not None and not is_constant_within(sample.prior, stratum):
        return None
    return MatchedLikelihood(ConditionalLogistic(), sample.y, count_members(sample), stratum)


def count_members(sample: Sample) -> Array:
    """Return the number of binary responses that each row stands for."""
    sizes = np.ones(len(sample.y))
    for multiplicity in sample.trials, sample.count:
        sizes *= 1 if multiplicity is None else multiplicity
    return sizes


def _fit_partial(
    problem_class: type[PartialProblem],
    design: ModelMatrix,
    sample: Sample,
    objective: PartialLikelihood,
    set_name: str,
) -> RegressionSolution:
    design = remove_constant(design)
    centre_columns(design, sample.total_weight)
    problem = problem_class.from_objective(design, sample, objective)
    if not design.predictor.size:
        return RegressionSolution(problem, problem.evaluate(np.empty(0)))
    try:
        return fit_model(problem)
    except IdentificationError as error:
        raise IdentificationError(
            f"{error} Only differences within a {set_name} count, so a term that is constant in "
            "each, such as a variable of strata(), has no coefficient."
        ) from None


def _report_empty_strata(
    fitted: RegressionSolution, is_empty_row: Array, stratum_count: int, reason: str
) -> RegressionSolution:
    notice = (
        f"{stratum_count:,} of the strata {'has' if stratum_count == 1 else 'have'} {reason}, so "
        f"{is_empty_row.sum():,} rows, which say nothing of the parameters, were set aside."
    )
    return fitted._replace(notices=(notice, *fitted.notices)) if stratum_count else fitted
