"""Multiplier, pairs, cluster and wild bootstraps, in seeded batches."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from joblib import Parallel, delayed

from wilks.arrays import Array
from wilks.errors import OptionError, UnsupportedError, WilksError
from wilks.inference.influence import compute_influence
from wilks.inference.interval import LinearizedTargets
from wilks.options import validate_choice, validate_count, validate_reps
from wilks.parallel.threads import limit_blas_threads
from wilks.problem import EqualityConstraint, Point, Problem, Target
from wilks.progress import track_progress
from wilks.sampling.contrasts import ContrastDesign

KINDS = ("multiplier", "likelihood", "pairs", "cluster", "wild")

MAX_BATCH_REPS, MAX_BATCH_WEIGHTS = 50, 2**21
"""Limits on a batch. They determine the random streams, so changing them changes the results."""

MAX_WILD_VALUES = 1e8
"""The float64 values (800 MB) that the studentized wild bootstrap may store."""

MIN_WEIGHT = 1e-6
"""The weight of a unit that a resample omits, where some parameter depends on it alone."""


@dataclass(frozen=True)
class BootstrapPlan:
    """Which replicates to draw. Each batch has its own stream, on any worker."""

    kind: str = "multiplier"
    reps: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        validate_choice("bootstrap", self.kind, KINDS)
        validate_reps(self.reps)
        validate_count("seed", self.seed, 0)

    def validate_method(self, method: str | None) -> None:
        """Refuse a ``kind`` or ``reps`` that ``method`` would ignore."""
        if method != "bootstrap" and self != BootstrapPlan(seed=self.seed):
            raise OptionError("`kind` and `reps` apply to the bootstrap. Add method='bootstrap'.")

    def run_batches(self, batch: Callable[[np.random.Generator, int], Array], units: int) -> Array:
        """The rows that ``batch`` makes, on the workers that joblib is configured with."""
        size = int(np.clip(MAX_BATCH_WEIGHTS // units, 1, MAX_BATCH_REPS))
        calls = [
            delayed(_run_seeded_batch)(batch, self.seed, first, min(size, self.reps - first))
            for first in range(0, self.reps, size)
        ]
        results = Parallel(return_as="generator")(calls)
        return np.concatenate(list(track_progress(results, len(calls), "Bootstrap")))


@limit_blas_threads()
def _run_seeded_batch(
    batch: Callable[[np.random.Generator, int], Array], seed: int, first: int, size: int
) -> Array:
    return batch(np.random.default_rng([seed, first]), size)


@dataclass(frozen=True)
class Bootstrap:
    """Replicates of some targets. One that a replicate does not determine is NaN there."""

    problem: Problem
    point: Point
    targets: list[Target]
    plan: BootstrapPlan

    def __post_init__(self) -> None:
        # A wild replicate stores five values per target; see `draw_pivots`.
        width = len(self.targets) * (5 if self.plan.kind == "wild" else 1)
        validate_reps(self.plan.reps, values_per_replicate=width)
        if self.plan.kind == "cluster" and self.problem.sampling_design.cluster is None:
            raise OptionError("kind='cluster' needs clusters. Fit with `cluster`, or use 'pairs'.")
        has_likelihood = self.problem.has_criterion and not self.problem.kinked
        if self.plan.kind == "likelihood" and not has_likelihood:
            raise UnsupportedError("This model has no likelihood ratio. Use kind='multiplier'.")

    def draw_estimates(self) -> Array:
        """Replicates by targets."""
        if not self.targets:
            return np.empty((self.plan.reps, 0))
        if self.plan.kind != "wild":
            return self.plan.run_batches(self._refit_batch, len(self.count))
        values = [target.evaluate(self.point.coef)[0] for target in self.targets]
        return values + self.plan.run_batches(self._draw_wild_batch, len(self.count))

    def draw_ratio_roots(self) -> Array:
        """Replicates of the root of the likelihood ratio, by targets."""
        return self.plan.run_batches(self._draw_ratio_batch, len(self.count))

    def draw_pivots(self) -> Array:
        """Wild replicates of t under the hypothesis that a target lies δ from its estimate.

        For each replicate and target, the five numbers in t = (a − bδ)/√(c − 2dδ + eδ²).
        """
        return self.plan.run_batches(self._draw_studentized_batch, len(self.count))

    @cached_property
    def count(self) -> Array:
        """How often each unit occurs, which takes no leverages."""
        direction = np.zeros((1, len(self.point.coef)))
        return compute_influence(self.problem, self.point, direction).counts

    @cached_property
    def _expected_point(self) -> Point:
        return self.problem.with_expected_information(self.point)

    @cached_property
    def _directions(self) -> Array:
        gradients = np.array([target.evaluate(self.point.coef)[1] for target in self.targets])
        return self._expected_point.inverse.solve(gradients)

    @cached_property
    def _influence(self) -> Array:
        return compute_influence(self.problem, self._expected_point, self._directions, 0.5).values

    def _draw_weights(self, rng: np.random.Generator, size: int) -> Array:
        return self.problem.sampling_design.draw_weights(rng, self.count, size, self.plan.kind)

    def _draw_signs(self, rng: np.random.Generator, size: int) -> Array:
        return self.problem.sampling_design.draw_signs(rng, self.count, size)

    def _refit_batch(self, rng: np.random.Generator, size: int) -> Array:
        weights = self._draw_weights(rng, size)
        coefs = self.problem.refit(weights, self.point)
        out = np.full((size, len(self.targets)), np.nan)
        solved = np.isfinite(coefs).all(axis=1)
        for j, target in enumerate(self.targets):
            if target.linear:
                value, gradient = target.evaluate(self.point.coef)
                out[solved, j] = value + (coefs[solved] - self.point.coef) @ gradient
            else:
                out[solved, j] = [target.evaluate(coef)[0] for coef in coefs[solved]]
        for i in np.flatnonzero(~solved & (weights == 0).any(axis=1)):
            with suppress(WilksError):
                out[i] = self._refit_identified_targets(weights[i])
        return out

    def _refit_identified_targets(self, weights: Array) -> Array:
        """The targets in a resample that lost a level; NaN for those that were lost with it.

        Nearly every resample of clusters loses some cluster's fixed effect. `MIN_WEIGHT`
        on the omitted units keeps such parameters identified, and moves no other.
        """
        problem = self.problem.reweighted(np.maximum(weights, MIN_WEIGHT))
        point = problem.solve(problem.evaluate(self.point.coef))
        resampled = LinearizedTargets.from_point(point, self.targets)
        original = LinearizedTargets.from_point(self.point, self.targets)
        max_errors = MIN_WEIGHT**-0.25 * original.unscaled_std_errors
        return np.where(resampled.unscaled_std_errors < max_errors, resampled.values, np.nan)

    def _draw_wild_batch(self, rng: np.random.Generator, size: int) -> Array:
        return self._draw_signs(rng, size) @ self._influence.T

    def _draw_studentized_batch(self, rng: np.random.Generator, size: int) -> Array:
        """The scores change sign, and one step refits them: exact for least squares."""
        signs, inverse = self._draw_signs(rng, size), self._expected_point.inverse
        scores, products = self._factors
        steps = inverse.solve(signs @ scores)
        is_single = (self.count == 1).all()
        squared_signs = signs**2 if is_single else np.broadcast_to(self.count, signs.shape)
        out = np.empty((size, len(self.targets), 5))
        for j, (direction, product) in enumerate(zip(self._directions, products, strict=True)):
            # Under the hypothesis each unit's score falls by δ times this.
            score_slope = product / (self.count @ product @ direction)
            projections = np.array([scores @ direction, score_slope @ direction])
            refit_changes = np.array([steps, inverse.solve(signs @ score_slope)]) @ product.T
            crossed = np.einsum("ri,ai,bri->rab", signs, projections, refit_changes)
            squares = np.einsum("ari,bri->rab", refit_changes * self.count, refit_changes)
            squares += np.einsum("ri,ai,bi->rab", squared_signs, projections, projections)
            squares -= crossed + crossed.transpose(0, 2, 1)
            out[:, j] = np.c_[signs @ projections.T, squares[:, 0], squares[:, 1, 1]]
        return out

    @cached_property
    def _factors(self) -> tuple[Array, list[Array]]:
        """Every unit's score, and its b_i for each target, units by coefficients."""
        point = self._expected_point
        identity = np.eye(len(point.coef))
        if len(self.count) * len(identity) * (1 + len(self.targets)) > MAX_WILD_VALUES:
            raise UnsupportedError(
                "The wild bootstrap's intervals would need over 800 MB for this model. Ask for "
                "fewer targets, or use kind='multiplier'."
            )

        def collect_products(direction: Array) -> Array:
            blocks = self.problem.map_units(
                lambda units: [units.apply_information(direction).dot(identity)], point
            )
            return np.concatenate(blocks, axis=1).T

        scores = compute_influence(self.problem, point, identity).values.T
        return scores, [collect_products(direction) for direction in self._directions]

    def compute_unadjusted_errors(self) -> Array:
        """The HC0 or CR0 errors, which are what the wild replicates are studentized by."""
        values, count = compute_influence(self.problem, self._expected_point, self._directions)
        if isinstance(design := self.problem.sampling_design, ContrastDesign):
            # Its weights reproduce its own covariance.
            covariance = design.compute_total_variance(design.default_cov_type, values, count)
            return np.sqrt(covariance.diagonal())
        return np.sqrt(values**2 @ count)

    def _draw_ratio_batch(self, rng: np.random.Generator, size: int) -> Array:
        """The ratio's root at the original estimate, which is the replicates' truth."""
        out = np.full((size, len(self.targets)), np.nan)
        constraints = [EqualityConstraint(t, t.evaluate(self.point.coef)[0]) for t in self.targets]
        for row, weights in zip(out, self._draw_weights(rng, size), strict=True):
            with suppress(WilksError):
                problem = self.problem.reweighted(weights)
                maximum = problem.solve(problem.evaluate(self.point.coef))
                drops = [maximum.value - problem.solve(maximum, c).value for c in constraints]
                row[:] = np.sqrt(2 * np.maximum(drops, 0))
        return out
