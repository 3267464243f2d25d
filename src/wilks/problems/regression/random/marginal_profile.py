"""How far the variance of a random effect can move the coefficients of a curved likelihood.

With rare events the data fix the mean rate, which is about the Intercept plus σ²/2, and say little
of σ. The variational fit holds σ known, and too low. So the likelihood is profiled over σ, with
the effects integrated out by adaptive Gauss-Hermite quadrature.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.random.marginal import compute_conditional_variances
from wilks.fitting.random.sampling import compute_excess_skewness
from wilks.linalg.matrices import InformationMatrix
from wilks.losses.family import Derivatives
from wilks.objectives.averaged import average_derivatives
from wilks.problem import PlugInSensitivity, Point
from wilks.terms.term import Term

MAX_ROOT = 2.0
"""The profile is followed until the root of its likelihood ratio is this."""

SUFFICIENT_INFORMATION = 12.0
"""With the information I a level, an error in σ moves a coefficient by about 0.7/√I standard errors
or less. From this much on, that moves no end by 1% of the width."""

MIN_SD, MAX_SD = 1e-4, 12.0
"""The range of σ over which the profile is traced."""

MIN_INFORMATION = 1e-12
"""The floor on a level's information, which rounding can make negative."""


class VarianceProfilePoint(NamedTuple):
    """The restricted log likelihood at one σ, and the coefficients that maximize it."""

    sd: float
    value: float
    coef: Array


def compute_variance_sensitivity(
    problem: PenalizedProblem, point: Point
) -> PlugInSensitivity | None:
    """For the random effect with most levels, of which each is least well known."""
    predictor = problem.design.predictor
    free = [term for term in predictor.random_terms if term.penalties()[0].is_free.all()]
    if not free or not predictor.linear:
        return None
    marginal = MarginalLikelihood(problem, point, max(free, key=lambda item: item.size))
    upper_inflation = np.hypot(1, marginal.estimate_sd_bias())
    mean_variance = np.mean(1 / np.maximum(marginal.information, MIN_INFORMATION))
    if upper_inflation**2 * mean_variance < 1 / SUFFICIENT_INFORMATION:
        return None
    sds, values, coefs = map(np.array, zip(*marginal.trace_profile(), strict=True))
    best = int(values.argmax())
    best_sd, max_value = sds[best], values[best]
    if 0 < best < len(values) - 1:
        near = slice(best - 1, best + 2)
        curvature, slope, _ = np.polyfit(sds[near] - best_sd, values[near], 2)
        best_sd -= slope / (2 * curvature)
        max_value -= slope**2 / (4 * curvature)
    roots = np.sign(sds - best_sd) * np.sqrt(2 * np.maximum(max_value - values, 0))
    weights = [np.interp([-MAX_ROOT, 0, MAX_ROOT], roots, item) for item in np.eye(len(roots))]
    low, centre, high = np.transpose(weights) @ coefs
    shifts = np.array([low - centre, upper_inflation * (high - centre)]) / MAX_ROOT
    return PlugInSensitivity(centre, shifts)


@dataclass
class MarginalLikelihood:
    """The likelihood without one term's effects. The others stay as in the variational fit."""

    problem: PenalizedProblem
    point: Point
    term: Term

    def __post_init__(self) -> None:
        problem, point = self.problem, self.point
        assert problem.precision is not None
        self.levels = problem.design.predictor.get_coef_slice(self.term)
        self.codes = problem.design.inputs[self.term][0]
        self.modes, self.precision = (point.coef[self.levels].copy(), problem.precision.copy())
        # A level's part of the criterion is its own log likelihood times this.
        self.scales = problem.marginal_dispersion * problem.coef_weights[self.levels]
        variances = compute_conditional_variances(problem, point)
        prior = self.precision[self.levels] / self.scales
        self.information = 1 / variances[self.levels] - prior
        self.sd = float(np.clip(prior[0] ** -0.5, MIN_SD, MAX_SD))
        marginal = np.maximum(
            self.information / (1 + self.sd**2 * self.information), MIN_INFORMATION
        )
        self.marginal_information = marginal
        # The variance of the criterion's slope in σ, over its curvature.
        self.dispersion = float(np.average(self.scales, weights=self.scales * marginal**2))
        variances[self.levels] = 0
        self.other_effects_sd = np.sqrt(problem.priors.sum_by_row(variances))

    def estimate_sd_bias(self) -> float:
        """The downward bias of σ in standard errors, where weights differ within levels.

        Effective rows match two moments of a level's score, and not the third. That matters in
        levels that are neither well known nor unknown. The factor 1.5 is from simulations.
        """
        data_fraction = self.marginal_information * self.sd**2
        skewness = compute_excess_skewness(self.problem, self.term)
        biases = skewness * data_fraction**2 * (1 - data_fraction)
        std_error = np.linalg.norm(2**0.5 * self.scales * data_fraction)
        return float(1.5 * self.scales @ biases / std_error)

    def trace_profile(self) -> list[VarianceProfilePoint]:
        """From the variational σ, in growing steps to both sides of the maximum."""
        sd, variance = self.sd, 2 * self.dispersion / (self.scales @ self.marginal_information**2)
        error = np.sqrt(sd**2 + np.sqrt(variance)) - sd
        points = [self._maximize_at_sd(sd, self.point.coef)]
        for step, end in (error, MAX_SD), (-error, MIN_SD):
            last = points[0]
            while last.sd != end and last.value > max(s.value for s in points) - MAX_ROOT**2 / 2:
                step *= 1.3
                sd = float(last.sd + step)
                last = self._maximize_at_sd(end if (end - sd) / step < 0.1 else sd, last.coef)
                points.append(last)
        return sorted(points, key=lambda profile_point: profile_point.sd)

    def _maximize_at_sd(self, sd: float, coef: Array) -> VarianceProfilePoint:
        """Newton's method with the joint information, which errs on the side of short steps."""
        self.precision[self.levels] = self.scales / sd**2
        step_size, previous_step = 1.0, np.zeros(len(coef))
        for _ in range(200):
            fixed = coef.copy()
            fixed[self.levels] = 0
            value, gradient, curvature = self._evaluate_likelihood(fixed, sd)
            penalty_gradient = self.precision * fixed
            size = len(self.point.penalty)
            penalty_gradient[:size] += self.point.penalty @ fixed[:size]
            score = gradient - penalty_gradient
            score[self.levels] = 0
            curvature = curvature.with_diagonal(self.precision)
            inverse = curvature.with_penalty(self.point.penalty).factorize()
            step = inverse.solve(score)
            # Few heavy rows, or a rough quadrature at a wide spread, can still make it overshoot.
            step_size /= 2 if previous_step @ score < -0.9 * step_size * (step @ score) else 1
            previous_step = step = step_size * step
            step[self.levels], decrement = 0, step @ score / self.dispersion
            change = self.problem.compute_max_predictor_change(fixed, step) if decrement > 4 else 0
            coef = coef + step / max(1.0, change / 2)
            if decrement < 1e-2:
                level_part = np.log(curvature.get_diagonal()[self.levels]).sum()
                log_determinant = inverse.log_determinant - level_part
                value = (value - float(penalty_gradient @ fixed) / 2) / self.dispersion
                return VarianceProfilePoint(sd, value + (decrement - log_determinant) / 2, coef)
        raise ConvergenceError(
            f"The likelihood has no clear maximum with {self.term.label} integrated out. Fix its "
            "variance with sp=1/variance, or leave it out and use `cluster`."
        )

    def _evaluate_likelihood(
        self, fixed: Array, sd: float
    ) -> tuple[float, Array, InformationMatrix]:
        """The log likelihood, its gradient, and the rows' information, given the other effects."""
        eta = self.problem.design.predict(fixed)
        deviations = self._find_modes(eta, sd)
        # A level with many events has a normal integrand, and needs few nodes.
        count = int(np.clip(2 * np.ceil(6 * deviations.max()) + 1, 3, 21))
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        total, means = np.full(self.term.size, -np.inf), np.zeros((2, len(eta)))
        for node, weight in zip(nodes, weights, strict=True):
            effects = self.modes + node * deviations
            loss = self._compute_derivatives(eta, effects)
            log = self._sum_by_level(loss.criterion) + (node**2 - (effects / sd) ** 2) / 2
            log += np.log(weight)
            total = np.logaddexp(total, log)
            means += np.exp(log - total)[self.codes] * (np.array(loss[1:3]) - means)

        def sum_block(partition: PenalizedProblem, rows: slice) -> tuple[Array, InformationMatrix]:
            jacobian = partition.design.evaluate_block(rows, fixed)[0]
            return jacobian.transposed_dot(means[0, rows]), jacobian.compute_gram(means[1, rows])

        value = self.scales @ (total + np.log(deviations / sd))
        return float(value), *self.problem.sum_blocks(sum_block)

    def _find_modes(self, eta: Array, sd: float) -> Array:
        """Move to each level's most likely effect, and return the deviation about it."""
        for _ in range(50):
            loss = self._compute_derivatives(eta, self.modes)
            curvature = self._sum_by_level(loss.weight) + sd**-2
            step = (self._sum_by_level(loss.residual) - self.modes / sd**2) / curvature
            self.modes += np.clip(step, -1, 1)
            if (step**2 * curvature).max() < 0.1:
                break
        return 1 / np.sqrt(curvature)

    def _compute_derivatives(self, eta: Array, effects: Array) -> Derivatives:
        family, sample, eta = self.problem.family, self.problem.sample, eta + effects[self.codes]
        if len(self.problem.design.predictor.random_terms) == 1:
            loss = family.derivatives(sample.y, eta, observed=False)
        else:
            sd = self.other_effects_sd
            loss = average_derivatives(family, sample.y, eta, sd, observed=False, slope=False)
        return loss.with_weights(sample.total_weight)

    def _sum_by_level(self, values: Array) -> Array:
        return np.bincount(self.codes, values, self.term.size) / self.scales
