"""A logit with many small levels, whose default table rests on the conditional likelihood."""

from dataclasses import replace

import numpy as np

from wilks.errors import ConvergenceError, IdentificationError
from wilks.fitting.fit import fit_from_start, fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.fitting.start import StartingPoint
from wilks.losses.binomial import Binomial
from wilks.losses.partial import has_whole_counts
from wilks.objectives.objective import FamilyObjective
from wilks.problem import Conditionable, ConditionalSolution, Point
from wilks.problems.regression.partial.design import MAX_DENSE_VALUES
from wilks.problems.regression.partial.fitting import (
    MatchedProblem,
    build_matched_likelihood,
    count_members,
)
from wilks.problems.regression.partial.small_levels import find_small_levels
from wilks.problems.regression.problem import RegressionProblem
from wilks.sampling.clusters import Clusters
from wilks.sampling.independent import IndependentRows
from wilks.terms.model_matrix import ModelMatrix

MIN_RESIDUAL_BIAS = 0.75
"""The adjusted profile leaves a bias of about Σ(1/k)/(8√n) standard errors for a unit slope, over
levels of k rows. Below this Σ(1/k)/√n, that is not worth the conditional likelihood's cost."""


class LogitProblem(RegressionProblem, Conditionable):
    def condition_on_levels(self, point: Point) -> ConditionalSolution | None:
        if (levels := find_small_levels(self.design)) is None:
            return None
        sample, (term, stratum, is_kept) = self.sample, levels
        sizes = np.bincount(stratum, count_members(sample))
        if not (1 / sizes).sum() > MIN_RESIDUAL_BIAS * np.sqrt(sizes.sum()):
            return None
        objective = build_matched_likelihood(sample, stratum)
        if objective is None or is_kept.sum() * self.design.size > MAX_DENSE_VALUES:
            return None
        if not has_whole_counts(sample.y, sample.trials).all():
            return None
        design = levels.remove_from(self.design)
        sampling_design = replace(sample.sampling_design, nested=None)
        sample = replace(sample, stratum=stratum, sampling_design=sampling_design)
        if isinstance(sampling_design, IndependentRows):
            if (np.diff(stratum) < 0).any():
                order = objective.layout.order
                design, sample = design.take(order), sample.take(order)
                objective = objective.take(order)
            clusters = Clusters(cluster=sample.stratum, is_implicit=True)
            sample = replace(sample, sampling_design=clusters)
        problem = MatchedProblem(design, sample, objective, self.smoothing_parameters)
        # The unconditional maximizer is too large by about k/(k − 1), or diverges.
        level_fraction = (stratum.max() + 1) / objective.sizes.sum()
        start = problem.evaluate(point.coef[is_kept] * (1 - level_fraction) * (not self.firth))
        try:
            fitted = fit_from_start(StartingPoint(problem, start, start.curvature))
        except ConvergenceError, IdentificationError:
            return None
        return ConditionalSolution(fitted.problem, fitted.point, is_kept, term.label)


def fit_binomial(family: Binomial, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    problem_class = LogitProblem if family.link == "logit" else RegressionProblem
    return fit_model(problem_class.from_objective(design, sample, FamilyObjective(family)))
