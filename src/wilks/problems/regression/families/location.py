"""What Huber's and the quantile fit share: a scale from the residuals, and smoothing selection.

Both have a bounded score ψ whose expectation falls at some rate as the predictor rises. So the
pseudo-response η + ψ/rate (Cox, 1983) is like a Gaussian one, and least squares on it chooses the
basis sizes and the smoothing parameters.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from wilks.arrays import Array
from wilks.fitting.fit import fit_model
from wilks.fitting.outer_loop import ParameterUpdate, run_outer_loop
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.random.marginal import compute_coef_edf
from wilks.fitting.random.priors import with_precision
from wilks.fitting.random.sampling import apply_level_weights
from wilks.objectives.location import LocationObjective
from wilks.objectives.objective import LEAST_SQUARES
from wilks.problem import PlugInSensitivity, Point, Problem
from wilks.problems.regression.problem import RegressionProblem
from wilks.solvers.quantile.program import compute_order_statistic
from wilks.solvers.quantile.warm_start import winsorize
from wilks.terms.index import SingleIndex

MAX_ITERATIONS = 12
"""The limit on updates of the pseudo-response."""

EDF_TOLERANCE, SLOPE_TOLERANCE = 0.02, 0.25
"""The relative changes in the edf and in the score's slope below which λ has converged."""


@dataclass(eq=False)
class LocationRegression(RegressionProblem):
    """A regression with a `LocationObjective`, whose scale is estimated from the residuals."""

    objective: LocationObjective

    def __post_init__(self) -> None:
        super().__post_init__()
        # The optimism would jump whenever a row crossed a kink of the loss.
        self.needs_adjustment = False

    @abstractmethod
    def solve_with_scale(self, coef: Array) -> tuple[LocationRegression, Point]:
        """The problem with the scale that its own solution gives, and that solution."""

    def compute_row_scores(self, coef: Array) -> Array:
        """Return ψ for every row, at the solution."""
        return self.objective.compute_scores(self.compute_residuals(coef), self.sample.precision)

    def is_exact(self, point: Point) -> bool:
        return self.objective.is_exact

    def refit(self, weights: Array, start: Point) -> Array:
        """One at a time, since the joint iteration needs a smooth loss without a scale."""
        return Problem.refit(self, weights, start)

    def marginalize(self, point: Point) -> tuple[RegressionProblem, Point]:
        """There is no likelihood to integrate, so only sampling weights change the problem."""
        if self.precision is None or self.is_exact(point):
            return self, point
        if (problem := apply_level_weights(self)) is self:
            return self, point
        gaussian = self._build_least_squares(self.compute_pseudo_response(point.coef))
        gaussian, point = gaussian.marginalize(gaussian.evaluate(point.coef))
        parameters, dispersion = gaussian.smoothing_parameters, gaussian.marginal_dispersion
        problem = replace(problem, smoothing_parameters=parameters, marginal_dispersion=dispersion)
        return problem.solve_with_scale(point.coef)

    def leeway(self, point: Point) -> PlugInSensitivity | None:
        """Random effects absorb part of their rows' errors, which biases the fit towards the mean.

        In simulations where they absorbed the fraction s, the bias was up to 2s/(1 − s) of the
        distance to the least-squares fit, so the interval is extended in that direction.
        """
        if self.precision is None or self.is_exact(point):
            return None
        weights, coef_edf, absorbed = self.sample.population_weight, compute_coef_edf(point), 0.0
        for term in self.design.predictor.random_terms:
            span = self.design.predictor.get_coef_slice(term)
            edf, level_weights = coef_edf[span], self.coef_weights[span]
            totals = np.bincount(self.design.inputs[term][0], weights, term.size)
            absorbed += np.average(edf * level_weights / totals, weights=level_weights * edf)
        residuals, absorbed = self.compute_residuals(point.coef), min(absorbed, 0.5)
        low, high = (compute_weighted_quantile(residuals, weights, p) for p in (0.25, 0.75))
        outlier_excess = residuals - residuals.clip(low - 6 * (high - low), high + 6 * (high - low))
        gaussian = self._build_least_squares(self.sample.y - outlier_excess).evaluate(point.coef)
        step = gaussian.inverse.solve(gaussian.score)
        return PlugInSensitivity(point.coef, step[None] * -1.5 * absorbed / (1 - absorbed))

    def compute_pseudo_response(self, coef: Array) -> Array:
        scaled_scores = self.compute_row_scores(coef) / self.objective.score_slope
        return self.design.predict(coef) + scaled_scores

    def compute_model_covariance(self, point: Point, directions: Array, gradients: Array) -> Array:
        inverse = self.with_homoskedastic_information(point).inverse
        return self.estimate_dispersion(point) * inverse.solve(gradients) @ gradients.T

    def with_homoskedastic_information(self, point: Point) -> Point:
        """The point as if every row's error had the same distribution."""
        gram = with_precision(self.evaluate_least_squares(point.coef), None).curvature
        gram = gram.scale_by(self.objective.score_slope / self.objective.divisor)
        gram = gram if self.precision is None else gram.with_diagonal(self.precision)
        return replace(point, curvature=gram)

    def evaluate_least_squares(self, coef: Array) -> Point:
        return self._build_least_squares(self.sample.y).evaluate(coef)

    def compute_residuals(self, coef: Array) -> Array:
        return self.sample.y - self.design.predict(coef)

    def _build_least_squares(self, response: Array) -> RegressionProblem:
        sample, weights = replace(self.sample, y=response), self.level_weights
        return RegressionProblem(
            self.design, sample, LEAST_SQUARES, self.smoothing_parameters, level_weights=weights
        )


class PseudoResponseUpdate(ParameterUpdate[LocationRegression]):
    """The bases and smoothing parameters by least squares on a pseudo-response, then the scale."""

    def __init__(self, problem: LocationRegression) -> None:
        self.edf = np.inf
        response = winsorize(problem.sample.y, problem.sample.count)
        self.gaussian = self._fit_response(problem, response)

    def apply(
        self, problem: LocationRegression, point: Point
    ) -> tuple[LocationRegression, Point, bool]:
        if np.isfinite(self.edf):
            self.gaussian = self._fit_response(problem, problem.compute_pseudo_response(point.coef))
        gaussian, point, _ = self.gaussian
        design, parameters = gaussian.design, gaussian.smoothing_parameters
        objective = replace(problem.objective, divisor=problem.objective.score_slope)
        problem = replace(
            problem, design=design, smoothing_parameters=parameters, objective=objective
        )
        edf_change, self.edf = abs(point.edf - self.edf), point.edf
        problem, point = problem.solve_with_scale(point.coef)
        if not len(parameters) or problem.is_exact(point):
            return problem, point, True
        slope_change = abs(np.log(problem.objective.score_slope / objective.divisor))
        is_edf_stable = edf_change < EDF_TOLERANCE * (self.edf - len(design.predictor.names))
        return problem, point, slope_change < SLOPE_TOLERANCE and is_edf_stable

    @staticmethod
    def _fit_response(problem: LocationRegression, response: Array) -> RegressionSolution:
        sample = replace(problem.sample, y=response)
        return fit_model(RegressionProblem.from_objective(problem.design, sample, LEAST_SQUARES))


def fit_location(problem: LocationRegression) -> RegressionSolution:
    """Fit a problem whose smoothing parameters are still to be chosen."""
    update = PseudoResponseUpdate(problem)
    problem, point = run_outer_loop(problem, update.gaussian.point, [update], MAX_ITERATIONS)
    for term, coef_slice in problem.design.predictor.coef_slices.items():
        if isinstance(term, SingleIndex):
            term.record_estimate(problem.design.inputs[term], point.coef[coef_slice])
    problem = replace(problem, unidentified=update.gaussian.problem.unidentified)
    return RegressionSolution(problem, point, update.gaussian.notices)


def compute_weighted_quantile(values: Array, weights: Array | None, fraction: float) -> float:
    """A quantile that is the same for counted rows as for repeated ones; at a gap, its middle."""
    sides = fraction * (1 - 1e-12), fraction * (1 + 1e-12)
    return float(sum(compute_order_statistic(values, side, weights) for side in sides) / 2)
