"""The negative binomial fit, whose shape is estimated beside the coefficients."""

from dataclasses import dataclass

import numpy as np

from wilks.fitting.fit import fit_from_start, fit_model
from wilks.fitting.outer_loop import ParameterUpdate, run_outer_loop
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.fitting.start import StartingPoint
from wilks.linalg.matrices import InformationMatrix
from wilks.losses.counts import MIN_OVERDISPERSION, POISSON_NOTICE
from wilks.losses.negative_binomial import NegativeBinomial, compute_shape_score
from wilks.objectives.averaged import NODE_PROBABILITIES, QUADRATURE_NODES, AveragedObjective
from wilks.objectives.objective import FamilyObjective
from wilks.parallel.partitioned_array import map_rows
from wilks.problem import Point, VarianceModel
from wilks.problems.regression.families.root import find_decreasing_root
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.model_matrix import ModelMatrix

SHAPE_TOLERANCE, PENALIZED_SHAPE_TOLERANCE = 1e-8, 1e-3
"""Of log shape. The second applies with penalties, since λ is itself only approximate."""


class NegativeBinomialRegression(RegressionProblem):
    """A negative binomial regression whose shape was estimated."""

    variance_model = VarianceModel.POOLED  # The shape is a dispersion parameter.

    def reestimate_scale(self, point: Point) -> RegressionProblem:
        if not isinstance(self.objective, AveragedObjective):
            return self
        assert isinstance(self.family, NegativeBinomial) and self.family.shape is not None
        shape = _estimate_shape(self, point, self.family.shape)
        return self.with_objective(family=NegativeBinomial(shape))


@dataclass
class ShapeUpdate(ParameterUpdate[RegressionProblem]):
    """The shape at the fitted means. It is orthogonal to them, so few iterations are needed."""

    shape: float = 1.0
    damping: float = 1.0
    last_step: float = 0.0

    def apply(
        self, problem: RegressionProblem, point: Point
    ) -> tuple[RegressionProblem, Point, bool]:
        old, new = self.shape, _estimate_shape(problem, point, self.shape)
        if np.isfinite(step := np.log(new) - np.log(old) if new != old else 0.0):
            # In sparse counts, the shape and the fit can drive each other round a cycle.
            self.damping /= 1 + (step * self.last_step < -(self.last_step**2) / 2)
            new, self.last_step = old * np.exp(self.damping * step), step
        is_penalized = bool(problem.design.predictor.penalty_terms)
        tolerance = PENALIZED_SHAPE_TOLERANCE if is_penalized else SHAPE_TOLERANCE
        tolerance *= 1 + new / problem.sample.y.mean()
        self.shape, has_converged = new, new == old or abs(np.log(new / old)) < tolerance
        return problem.with_objective(family=NegativeBinomial(new)), point, has_converged

    def explain_failure(self) -> str:
        return (
            "The negative binomial's shape did not converge. Fix it, as in "
            f"family=wilks.NegativeBinomial(shape={self.shape:.3g}), or use family='poisson'."
        )


@dataclass
class CheckedRefit(ParameterUpdate[RegressionProblem]):
    """The fit at a new shape, which can be separated although that at the last one was not."""

    gram: InformationMatrix
    notices: tuple[str, ...]

    def apply(
        self, problem: RegressionProblem, point: Point
    ) -> tuple[RegressionProblem, Point, bool]:
        fitted = fit_from_start(StartingPoint(problem, problem.evaluate(point.coef), self.gram))
        self.notices += fitted.notices
        return fitted.problem, fitted.point, True


def fit_negative_binomial(
    family: NegativeBinomial, design: ModelMatrix, sample: Sample
) -> RegressionSolution:
    if family.shape is not None:
        return fit_model(RegressionProblem.from_objective(design, sample, FamilyObjective(family)))
    update = ShapeUpdate()
    objective = FamilyObjective(NegativeBinomial(update.shape))
    unfitted = NegativeBinomialRegression.from_objective(design, sample, objective)
    start, point, notices = fit_model(unfitted)
    refit = CheckedRefit(point.curvature, notices)
    problem, point = run_outer_loop(start, point, [update, refit])
    notices = refit.notices
    if np.isinf(update.shape):
        notices += (POISSON_NOTICE.format(name="poisson"),)
    return RegressionSolution(problem, point, notices)


def _estimate_shape(problem: RegressionProblem, point: Point, guess: float) -> float:
    """The most likely shape at the fitted means; with penalties, by restricted likelihood."""
    design, sample = problem.design, problem.sample
    y, mean = sample.y, np.exp(design.predict(point.coef))
    weight = np.ones_like(y) if sample.total_weight is None else sample.total_weight
    variances, node_means = None, None
    if isinstance(problem.objective, AveragedObjective):
        node_means = mean * np.exp(np.outer(QUADRATURE_NODES, problem.objective.random_effect_sd))
    elif design.predictor.penalty_terms:
        variances = map_rows(ModelMatrix.compute_variances, design, point.coef, point.inverse)
        # As the shape falls to zero, −log|F|/2 rises by half the sum of the leverages for each unit
        # of its log, and the likelihood falls by the number of positive counts, which must prevail.
        leverage_sum = weight @ (variances * mean / (1 + mean / guess))
        variances = variances * min(1.0, float(weight @ (y > 0) / leverage_sum))

    def compute_score(log_shape: float) -> float:
        shape = np.exp(log_shape)
        if node_means is not None:
            node_scores = compute_shape_score(shape, y, node_means)
            return float(shape * (NODE_PROBABILITIES @ node_scores @ weight))
        row_scores = map_rows(compute_shape_score, shape, y, mean)
        if variances is not None:
            # The derivative of −log|F|/2, through each row's expected information.
            row_scores -= variances * (mean / (mean + shape)) ** 2 / 2
        return float(shape * (weight @ row_scores))

    log_upper_bound = np.log(max(1.0, np.average(mean, weights=weight)) / MIN_OVERDISPERSION)
    log_start = min(np.log(guess), log_upper_bound)
    return float(np.exp(find_decreasing_root(compute_score, log_start, log_upper_bound)))
