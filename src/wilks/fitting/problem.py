"""A penalized objective over the rows of a model matrix: its evaluation and its maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.random.priors import RandomEffectPriors, with_precision
from wilks.fitting.sample import Sample
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.losses.family import Derivatives, Family
from wilks.objectives.objective import Objective, RowBlock
from wilks.parallel.columns import sum_column_blocks
from wilks.parallel.partitions import PartitionContext, sum_over_rows
from wilks.parallel.passes import sum_over_blocks
from wilks.problem import EqualityConstraint, Point, ResponseProblem, Target, Units, VarianceModel
from wilks.solvers import newton
from wilks.terms.model_matrix import ModelMatrix

LARGE_SAMPLE_SIZE = 20_000
"""With rows and a deviance above this, a row's weight barely changes within a standard error."""

MIN_RESIDUAL_DF = 1e-6
"""With fewer residual degrees of freedom the fit is saturated, and has no dispersion estimate."""

NEGLIGIBLE_CRITERION = 1e-12
"""Below this fraction of ``magnitude`` a criterion may be rounding error, and is recomputed."""

MAX_CANCELLATION = 1e-4
"""An expansion that shrinks the sum of squares below this fraction has lost too many digits."""

type BlockStatistic[Total] = Callable[[JacobianBlock, Derivatives], Total]


@dataclass(eq=False)
class PenalizedProblem(ResponseProblem):
    """Σ weight·m(y, η(v)) − |Gv|²/2, with G² the sum of the terms' penalties.

    Attributes
    ----------
    smoothing_parameters : array
        The λ of each of the predictor's penalties.
    firth : bool
        Add Firth's penalty, log|F|/2, which keeps the maximum finite under separation.
    level_counts : array, optional
        The weight of each random level's prior in a resample.
    level_weights : array, optional
        Each random level's sampling weight. Its rows' weights and its prior's include it.
    marginal_dispersion : float
        The dispersion under which the random effects are integrated out.
    shape_penalty : array, optional
        Holds the active shape constraints at zero. A change of λ releases them.
    """

    design: ModelMatrix
    sample: Sample
    objective: Objective
    smoothing_parameters: Array
    firth: bool = False
    unidentified: frozenset[str] = frozenset()
    level_counts: Array | None = None
    level_weights: Array | None = None
    marginal_dispersion: float = 1.0
    shape_penalty: Array | None = None

    def __post_init__(self) -> None:
        predictor, cluster = self.design.predictor, self.sample.cluster
        self.names = predictor.names
        self.unidentified = self.unidentified.union(*(t.undetermined for t in predictor.terms))
        self.nobs = self.sample.nobs
        self.sampling_design = self.sample.sampling_design
        self.bounds = predictor.bounds
        self.partitions = self.design.partitions
        self.uses_student_t = self.family.quadratic
        self.quadratic = self.family.quadratic and predictor.linear
        # Adjusting for levels that cancel would itself bias a target, by √n·h² errors. Any columns
        # may span such levels, so the rule cannot depend on how they are stored.
        is_fixed_linear = predictor.linear and not predictor.random_terms
        cancels = self.family.has_conditional_likelihood and is_fixed_linear
        self.needs_adjustment = not (self.quadratic or self.firth or cancels)
        self.penalty = predictor.smooth_penalty.to_dense(self.smoothing_parameters)
        if self.shape_penalty is not None:
            self.penalty = self.penalty + self.shape_penalty
        self.priors = RandomEffectPriors(self.design, cluster)
        self.precision = predictor.compute_precision(self.smoothing_parameters)
        for weights in self.level_counts, self.level_weights:
            if self.precision is not None and weights is not None:
                self.precision[self.priors.coef_indices] *= weights

    @classmethod
    def from_objective(cls, design: ModelMatrix, sample: Sample, objective: Objective) -> Self:
        """The unfitted problem, whose smoothing parameters are still zero."""
        return cls(design, sample, objective, np.zeros(design.predictor.penalty.parameter_count))

    def with_design(self, design: ModelMatrix) -> Self:
        """The unfitted problem over other terms."""
        return self.from_objective(design, self.sample, self.objective)

    def take(self, rows: Indices) -> Self:
        """The unclustered problem of the ascending ``rows``, in memory."""
        sample, objective = self.sample.take(rows).unclustered(), self.objective.take(rows)
        return replace(self, design=self.design.take(rows), sample=sample, objective=objective)

    def thin_rows(self, thinning_factor: int) -> Self:
        """One row in every ``thinning_factor``, counted that many times."""
        # Random rows within equal intervals, since a fixed stride can alias a periodic column.
        rows = np.arange(0, self.design.size - thinning_factor, thinning_factor)
        rows += np.random.default_rng(0).integers(thinning_factor, size=len(rows))
        subset, counts = self.take(rows), np.full(len(rows), float(thinning_factor))
        return replace(subset, sample=subset.sample.reweighted(counts))

    @property
    def family(self) -> Family:
        return self.objective.family

    def with_objective(self, **changes: Any) -> Self:
        """Return the problem with some fields of its objective replaced."""
        return replace(self, objective=replace(self.objective, **changes))

    @property
    def all_names(self) -> Sequence[str]:
        return tuple(self.design.predictor.parameters)

    @cached_property
    def coef_weights(self) -> Array:
        """`level_weights` by coefficient, and one for the others."""
        weights = np.ones(self.design.predictor.size)
        if self.level_weights is not None:
            weights[self.priors.coef_indices] = self.level_weights
        return weights

    @property
    def is_curvature_costly(self) -> bool:
        """Whether a pass for the curvature costs several passes for the gradient."""
        rows, entries, size = self.design.size, self.design.nonzeros_per_row, self.penalty.shape[0]
        return (entries > 24 and rows * entries**2 > 2e7) or size**3 > 500 * rows + 1e7

    @property
    def has_counts(self) -> bool:
        """Whether the response counts events, so that the family's variance has the right scale."""
        return self._has_count_family and self.sample.has_integer_totals

    @property
    def _has_count_family(self) -> bool:
        family = self.family
        if family.limits:
            return family.known_dispersion
        # A user's family for counts need not declare its limit.
        is_nominal = family.variance_model is VarianceModel.NOMINAL and not family.extra_predictors
        return is_nominal and family.link == "log"

    @property
    def is_linear_probability(self) -> bool:
        return self.family.quadratic and self.precision is None and self.sample.is_binary

    @property
    def variance_model(self) -> VarianceModel:
        model, limits = self.family.variance_model, self.family.limits
        # A random effect's variance is estimated, and absorbs the dispersion.
        has_other_scale = self._has_count_family and not self.has_counts
        if model.is_known and (self.precision is not None or has_other_scale):
            return VarianceModel.POOLED
        is_single_trial = len(limits) == 2 and self.sample.precision is None
        is_fixed = model.is_known and is_single_trial and self.sample.is_binary
        return VarianceModel.FIXED if is_fixed else model

    @property
    def can_separate(self) -> bool:
        """Whether the criterion can keep rising as some rows' predictors diverge."""
        return bool(self.family.limits)

    def check_boundary(self, point: Point) -> None:
        """Raise an error if a whole predictor of the family has diverged at ``point``."""

    def for_partition(self, partition: PartitionContext) -> Self:
        design, sample = partition.get_shard(self.design), partition.get_shard(self.sample)
        return replace(self, design=design, sample=sample)

    def sum_blocks[Total](
        self, statistic: Callable[[Self, slice], Total], *, whole_clusters: bool = False
    ) -> Total:
        """A pass: the sum of a statistic of a problem in memory and a block of its rows."""

        def process_partition(partition: Self) -> Total:
            cluster = partition.sample.cluster if whole_clusters else None
            blocks = partition.design.split_blocks(cluster, low_memory=not whole_clusters)
            return sum_over_blocks(partial(statistic, partition), blocks)

        if self.partitions is None:
            return process_partition(self)
        return sum_over_rows(process_partition, self)

    def sum_derivatives[Total](
        self, statistic: BlockStatistic[Total], coef: Array, observed: bool, slope: bool = False
    ) -> Total:
        """A pass: the sum of a statistic of `evaluate_block`, under the rows' total weights."""

        def sum_block(partition: Self, rows: slice) -> Total:
            weight = partition.sample.total_weight
            return statistic(*partition.evaluate_block(rows, coef, weight, observed, slope))

        return self.sum_blocks(sum_block)

    def target(self, name: str) -> Target:
        return self.design.predictor.get_target(name)

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        if self.quadratic and reuse is not None and self.design.size > self.design.block_length:
            # The expansion is exact, unless it must cancel most of the sum of squares.
            point = reuse.extrapolate(coef - reuse.coef)
            if point.criterion < MAX_CANCELLATION * reuse.criterion:
                scale = -2 * point.criterion
                return point.with_values(coef, point.criterion, point.gradient, scale)
        if not self.firth:
            return self._evaluate_criterion(coef, not self.family.canonical, reuse)
        point = self._evaluate_criterion(coef, False)
        criterion = point.criterion + point.inverse.log_determinant / 2
        gradient = point.gradient + self.compute_log_det_gradient(point) / 2
        return point.with_values(coef, criterion, gradient, point.scale + 1)

    def solve(
        self,
        start: Point,
        hold: EqualityConstraint | None = None,
        *,
        is_curvature_current: bool = True,
        approximate: bool = False,
    ) -> Point:
        exact = self.design.predictor.linear and not self.firth
        reuse = exact and self.is_curvature_costly and not approximate
        options = {"is_curvature_current": is_curvature_current, "approximate": approximate}
        return newton.maximize(self, start, hold, exact=exact, reuse_curvature=reuse, **options)

    def solve_approximately(self, point: Point, error: float, max_change: float = 0.02) -> Point:
        """The maximizer to within ``error`` standard errors, from a freshly evaluated point.

        On large data the quadratic expansion reaches that far without another pass: a step of
        decrement δ errs by about δ/(4√deviance) standard errors. The curvature stays as it is, so
        the named parameters may move no row's predictor by more than ``max_change``, as a rare
        column's would.
        """
        size = min(point.scale, self.nobs)
        is_curved_linear = self.design.predictor.linear and not (self.quadratic or self.firth)
        for _ in range(3 if size > LARGE_SAMPLE_SIZE and is_curved_linear else 0):
            step = point.inverse.solve(point.score)
            is_near = step @ point.score < 4 * error * np.sqrt(size)
            if is_near and (np.isinf(max_change) or self._measure_named_change(step) < max_change):
                return point.extrapolate(step)
            point = self.solve(point, approximate=True)
        return self.solve(point)

    def _measure_named_change(self, step: Array) -> float:
        slices = self.design.predictor.coef_slices.items()
        changes = (self.design.compute_max_change(t, step[part]) for t, part in slices if t.names)
        return max(changes, default=0.0)

    def compute_max_predictor_change(self, coef: Array, step: Array) -> float:
        """The most that a step changes any row's predictor."""

        def find_block_maximum(partition: PenalizedProblem, rows: slice) -> list[float]:
            return [np.abs(partition.design.evaluate_block(rows, coef)[0].dot(step)).max()]

        return max(self.sum_blocks(find_block_maximum))

    def unclustered(self) -> Self:
        is_unchanged = self.sampling_design.is_unclustered
        return self if is_unchanged else replace(self, sample=self.sample.unclustered())

    def reweighted(self, weights: Array) -> Self:
        levels = None if self.precision is None else self.priors.compute_level_weights(weights)
        return replace(self, sample=self.sample.reweighted(weights), level_counts=levels)

    def with_expected_information(self, point: Point) -> Point:
        return self._evaluate_criterion(point.coef, False) if point.observed else point

    def estimate_dispersion(self, point: Point) -> float:
        if self.family.known_dispersion:
            return 1.0
        df = self.nobs - self.with_expected_information(point).edf
        return self._compute_pearson_statistic(point) / df if df > MIN_RESIDUAL_DF else np.nan

    def is_exact(self, point: Point) -> bool:
        small = -point.criterion < NEGLIGIBLE_CRITERION * self.magnitude and not self.firth
        return small and self._compute_pearson_statistic(point) <= 1e-28 * self.magnitude

    def with_smoothing_parameters(
        self, smoothing_parameters: Array, point: Point
    ) -> tuple[Self, Point]:
        """The problem under other λ, and the same coefficients as a point of it."""
        problem = replace(self, smoothing_parameters=smoothing_parameters, shape_penalty=None)
        vars(problem)["magnitude"] = self.magnitude
        if self.firth:
            return problem, problem.evaluate(point.coef)
        return problem, with_precision(replace(point, penalty=problem.penalty), problem.precision)

    def compute_initial_smoothing_parameters(self, point: Point) -> Array:
        """The λ at which each penalty is as large as the rows' information under it."""
        diagonal = with_precision(point, None).curvature.get_diagonal()
        return self.design.predictor.penalty.compute_initial_parameters(diagonal)

    def compute_log_det_gradient(self, point: Point) -> Array:
        """The gradient of log|F| in the coefficients."""

        def sum_block(jacobian: JacobianBlock, loss: Derivatives) -> Array:
            assert loss.slope is not None
            return jacobian.transposed_dot(loss.slope * jacobian.compute_variances(point.inverse))

        total = self.sum_derivatives(sum_block, point.coef, point.observed, slope=True)
        # Nonlinear terms change the Jacobian too.
        for j in np.flatnonzero(self.design.predictor.linear_mask[: len(self.penalty)] == 0):
            step = np.zeros(len(total))
            step[j] = 1e-4 / np.sqrt(point.curvature.get_core_block()[j, j] + self.penalty[j, j])
            ends = (self._evaluate_criterion(point.coef + s, point.observed) for s in (step, -step))
            above, below = (end.inverse.log_determinant for end in ends)
            total[j] = (above - below) / (2 * step[j])
        return total

    def evaluate_block(
        self, rows: slice, coef: Array, weight: Array | None, observed: bool, slope: bool = False
    ) -> tuple[JacobianBlock, Derivatives]:
        """Some rows' Jacobian and weighted derivatives. Overflow shows as a value not finite."""
        weight, precision = (a if a is None else a[rows] for a in (weight, self.sample.precision))
        with np.errstate(all="ignore"):
            jacobian, eta = self.design.evaluate_block(rows, coef)
            block = RowBlock(rows, self.sample.y[rows], eta, weight, precision)
            return jacobian, self.objective.differentiate(block, observed=observed, slope=slope)

    def complete_units(self, units: Units, rows: slice, point: Point) -> Units:
        """Return the ``units`` of ``rows`` with any score that `evaluate_block` leaves out."""
        return units

    @cached_property
    def magnitude(self) -> float:  # type: ignore[override]
        measure = self.family.compute_magnitude

        def sum_magnitudes(y: Array, weight: Array | None) -> float:
            return float(measure(y).sum() if weight is None else measure(y) @ weight)

        return sum_column_blocks(sum_magnitudes, self.sample.y, self.sample.total_weight) + 1e-200

    def _evaluate_criterion(self, coef: Array, observed: bool, reuse: Point | None = None) -> Point:
        def sum_block(jacobian: JacobianBlock, loss: Derivatives) -> tuple[float, Array, Any]:
            gram = jacobian.compute_gram(loss.weight) if reuse is None else None
            return float(loss.criterion.sum()), jacobian.transposed_dot(loss.residual), gram

        with np.errstate(all="ignore"):
            criterion, gradient, curvature = self.sum_derivatives(sum_block, coef, observed)
        # Under separation the deviance goes to zero, and is then no measure of progress.
        scale = -2 * criterion + (1e-6 if len(self.family.limits) == 2 else 1e-16) * self.magnitude
        if self.precision is not None:
            penalty_gradient = self.precision * coef
            criterion -= float(penalty_gradient @ coef) / 2
            gradient = gradient - penalty_gradient
            curvature = curvature and curvature.with_diagonal(self.precision)
        if reuse is not None:
            return reuse.with_values(coef, criterion, gradient, scale)
        curvature = curvature.with_expected_step(gradient, scale)
        fields = coef, criterion, gradient, curvature, self.penalty, scale
        return Point(*fields, observed, precision=self.precision)

    def _compute_pearson_statistic(self, point: Point) -> float:
        def sum_block(_: JacobianBlock, loss: Derivatives) -> float:
            return float(loss.residual**2 @ (1 / np.maximum(loss.weight, TINY)))

        prior_penalty = 0.0 if point.precision is None else float(point.precision @ point.coef**2)
        squares = -2 * point.criterion - prior_penalty
        if self.quadratic and squares / 2 > NEGLIGIBLE_CRITERION * self.magnitude:
            return squares
        return self.sum_derivatives(sum_block, point.coef, False)


class RegressionSolution[P: PenalizedProblem = Any](NamedTuple):
    problem: P
    point: Point
    notices: tuple[str, ...] = ()
