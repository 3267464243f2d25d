"""Random effects integrated out of a likelihood.

The joint maximizer shrinks such a model's coefficients however many groups there are, and so
does Laplace's approximation if the groups are small. Inference therefore uses the Gaussian
variational approximation: each row's criterion is averaged over a normal distribution about its
effects. That is again a sum over rows, to which all of inference applies.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wilks.arrays import Array, Mask
from wilks.fitting.outer_loop import ParameterUpdate, run_outer_loop
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.random.priors import with_precision
from wilks.fitting.reml import RestrictedLikelihood
from wilks.objectives.averaged import AveragedObjective
from wilks.problem import Point

CONVERGENCE_TOLERANCE = 0.02
"""The last iteration moves no variance or coefficient by more than this many standard errors."""

MAX_ITERATIONS = 300

MIN_STEP_SIZE = 0.1
"""The limit of the damping that is applied when updates oscillate."""

OSCILLATION_THRESHOLD = 0.3
"""An update that reverses more than this fraction of the previous one halves the step size."""


def integrate_random_effects[P: PenalizedProblem](
    problem: P, point: Point, reestimate_scale: Callable[[P, Point], P]
) -> tuple[P, Point]:
    """Return the variational problem and its solution."""
    updates = [VariationalUpdate(problem, reestimate_scale)]
    problem, point = run_outer_loop(problem, point, updates, MAX_ITERATIONS)
    return problem, problem.solve(point)


class VariationalUpdate[P: PenalizedProblem](ParameterUpdate[P]):
    """The scale, the effects' conditional variances, the coefficients, then the effects' λ."""

    def __init__(self, problem: P, reestimate_scale: Callable[[P, Point], P]) -> None:
        predictor, self.reestimate_scale = problem.design.predictor, reestimate_scale
        self.free = predictor.penalty.is_free & [term.random for term in predictor.penalty_terms]
        self.level_counts = np.array([term.size for term in predictor.penalty_terms])
        self.row_variances = np.zeros(problem.design.size)
        self.step_size, self.changes = 1.0, np.zeros(1)

    def apply(self, problem: P, point: Point) -> tuple[P, Point, bool]:
        problem, step_size = self.reestimate_scale(problem, point), self.step_size
        if not problem.family.quadratic:
            variances = problem.priors.sum_by_row(compute_conditional_variances(problem, point))
            self.row_variances += step_size * (variances - self.row_variances)
            objective = AveragedObjective(problem.family, np.sqrt(self.row_variances))
            problem = replace(problem, objective=objective)
        start = problem.evaluate(point.coef)
        point = problem.solve_approximately(start, CONVERGENCE_TOLERANCE, np.inf)
        # In standard errors of the core coefficients, since the levels are too many to test.
        step = (point.coef - start.coef)[: len(point.penalty)]
        changes = step @ point.inverse.get_root() / step_size / np.sqrt(problem.marginal_dispersion)
        if self.free.any():
            old, new = problem.smoothing_parameters, _estimate_precisions(problem, point, self.free)
            # The fraction of a level's information that its rows supply sets the precision of λ.
            initial = problem.compute_initial_smoothing_parameters(point)
            precision = np.sqrt(self.level_counts / 2) * initial / (initial + np.minimum(old, new))
            changes = np.r_[changes, (precision * np.log(new / old))[self.free]]
            damped = old * (new / old) ** step_size
            problem, point = problem.with_smoothing_parameters(damped, point)
        # Rare events make the updates overshoot and cycle.
        previous, self.changes = self.changes, changes
        if previous.any() and changes @ previous < -OSCILLATION_THRESHOLD * (previous @ previous):
            self.step_size = max(step_size / 2, MIN_STEP_SIZE)
        return problem, point, bool(changes @ changes < CONVERGENCE_TOLERANCE**2)

    def explain_failure(self) -> str:
        return (
            "The variance of the random effects did not converge, as when most groups have a "
            "constant response. Fix it with re(g, sp=1/variance), or omit re() and use `cluster`."
        )


def compute_conditional_variances(problem: PenalizedProblem, point: Point) -> Array:
    """The variance of each random effect, given its rows and the other coefficients."""
    return problem.marginal_dispersion * problem.coef_weights / point.curvature.get_diagonal()


def compute_coef_edf(point: Point) -> Array:
    """The degrees of freedom of each coefficient, were it under no penalty but its prior."""
    assert point.precision is not None
    return np.maximum(1 - point.precision * point.inverse.get_inverse_diagonal(), 1e-12)


def estimate_marginal_dispersion(problem: PenalizedProblem, point: Point) -> float:
    """The dispersion from the deviance, with each level's edf multiplied by its weight."""
    family, sample, indices = problem.family, problem.sample, problem.priors.coef_indices
    if family.known_dispersion or problem.precision is None:
        return 1.0
    edf = point.edf + float((problem.coef_weights - 1) @ compute_coef_edf(point))
    if isinstance(problem.objective, AveragedObjective):
        # An averaged deviance has regained what the effects fitted.
        conditional_edf = 1 - problem.precision / point.curvature.get_diagonal()
        edf -= float(problem.coef_weights[indices] @ conditional_edf[indices])
    precision = np.ones(len(sample.y)) if sample.precision is None else sample.precision
    dispersion = point.scale / max(1.0, problem.nobs - edf)
    for _ in range(3):
        counts = family.compute_reml_counts(dispersion, precision)
        mean_count = float(np.average(counts, weights=sample.population_weight))
        dispersion = point.scale / max(1.0, problem.nobs * mean_count - edf)
    return dispersion


def _estimate_precisions(problem: PenalizedProblem, point: Point, free: Mask) -> Array:
    """REML on the expansion about ``point``, with each level counted by its weight.

    It sets λ·Σ weight·b² to φ·Σ weight·edf, as it would without weights under the dispersion
    φ times their mean.
    """
    penalty, parameters = problem.design.predictor.penalty, problem.smoothing_parameters
    weights, edf = problem.coef_weights[: penalty.size], compute_coef_edf(point)[: penalty.size]
    mean_weights = (penalty.support @ (weights * edf)) / (penalty.support @ edf)
    dispersions = problem.marginal_dispersion * mean_weights
    point, penalty = with_precision(point, None), penalty.with_weights(weights)
    for dispersion in np.unique(dispersions[free]):
        fields = {k: getattr(point, k) / dispersion for k in ("criterion", "gradient", "scale")}
        scaled = replace(point, curvature=point.curvature.scale_by(1 / dispersion), **fields)
        restricted = RestrictedLikelihood(scaled, penalty, problem.nobs, known_dispersion=True)
        selected = free & (dispersions == dispersion)
        best = restricted.minimize(penalty.divide_parameters(parameters, dispersion), selected)
        parameters = np.where(selected, dispersion * best, parameters)
    return parameters
