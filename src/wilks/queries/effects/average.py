"""An average marginal effect as a function of the coefficients, and its sampling variance."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from wilks.arrays import Array
from wilks.errors import DataError, suppress_notices
from wilks.fitting.sample import Sample
from wilks.formula.frame import ModelFrame
from wilks.inference.analysis import Analysis, InferenceMethod
from wilks.inference.covariance import collect_scores, resolve_cov_type
from wilks.inference.influence import compute_influence
from wilks.inference.interval import Interval, LinearizedTargets
from wilks.inference.plug_in import AsymmetricScaledProfile
from wilks.losses.categorical import CategoricalFamily
from wilks.losses.family import Family
from wilks.losses.multiple import MultiPredictorFamily
from wilks.parallel.passes import split_rows
from wilks.problem import Point, Problem, Target
from wilks.problems.covariates import Covariates
from wilks.queries.effects.changes import CovariateChange
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor

BLOCK_ENTRIES, MIN_BLOCK_ROWS = 2**20, 2048
"""The model matrix entries in a block bound its memory; the minimum rows, its overhead."""

MAX_CACHED_ENTRIES = 250_000
"""An effect caches its two model matrices if each has fewer entries than this."""

MAX_CACHED_POINTS = 8
"""The coefficient vectors at which an effect caches its value and gradient."""

LINK_STEP = 1e-4
"""The step of the central differences of the inverse link."""

UNIFORM_EFFECT_TOLERANCE = 1e-8
"""Row effects within this relative range differ by rounding, and add no sampling variance."""


def differentiate_inverse_link(family: Family, eta: Array) -> tuple[Array, Array, Array]:
    """The inverse link and its first two derivatives, by differences, which any family allows."""
    if family.link == "identity":
        return eta, np.ones(len(eta)), np.zeros(len(eta))
    below, mean, above = (family.mean(eta + step) for step in (-LINK_STEP, 0, LINK_STEP))
    return mean, (above - below) / (2 * LINK_STEP), (above - 2 * mean + below) / LINK_STEP**2


@dataclass(frozen=True)
class _CounterfactualPair:
    """Some rows before and after a change."""

    rows: slice
    before: ModelMatrix
    after: ModelMatrix
    distance: Array | None


@dataclass(frozen=True)
class AverageEffect:
    """Σ fraction_i·e_i(v), where e_i is what a change does to the mean of row i."""

    change: CovariateChange
    frame: Covariates
    row_fractions: Array
    predictor: Predictor
    build_matrix: Callable[[ModelFrame], ModelMatrix]
    family: Family
    omitted_squares: float = 0.0
    """The sum of the squared fractions of the units that were set aside, whose effects are zero."""
    outcome: int | None = None
    """For a categorical response, the index of the level whose probability is the mean."""
    _average_cache: dict[bytes, tuple[float, Array]] = field(default_factory=dict)
    _row_effect_cache: dict[bytes, Array] = field(default_factory=dict)

    def to_target(self, *, sampled: bool) -> Target:
        """``sampled`` says that the variance of the rows' effects will be added to its own."""
        if not self.predictor.linear or self.family.link != "identity":
            contrast = self._compute_contrast_gradient if sampled else None
            label = self.change.label
            if isinstance(self.family, CategoricalFamily) and self.outcome is not None:
                label += f": P({self.family.labels[self.outcome]})"
            return Target(label, self._compute_average, linear=False, residual_gradient=contrast)
        # Taken at zero, where no large intercept rounds the differences.
        constant, gradient = self._compute_average(np.zeros(self.predictor.size))
        return Target(self.change.label, partial(_evaluate_affine, constant, gradient))

    def compute_row_effects(self, coef: Array) -> Array:
        """e_i."""
        if (cached := self._row_effect_cache.get(coef.tobytes())) is not None:
            return cached
        return np.concatenate([self._evaluate_block(pair, coef)[0] for pair in self._iter_pairs()])

    def _compute_average(self, coef: Array) -> tuple[float, Array]:
        """Inference asks at the maximizer many times, with a few other points between."""
        key = coef.tobytes()
        if key not in self._average_cache:
            value, gradient = 0.0, np.zeros(len(coef))
            for pair in self._iter_pairs():
                effects, block_gradient = self._evaluate_block(pair, coef)
                value += float(effects @ self.row_fractions[pair.rows])
                gradient += block_gradient
                if len(effects) == self.frame.size and not self._average_cache:
                    self._row_effect_cache[key] = effects
            if len(self._average_cache) == MAX_CACHED_POINTS:
                del self._average_cache[next(iter(self._average_cache))]
            self._average_cache[key] = value, gradient
        return self._average_cache[key]

    def _compute_contrast_gradient(self, coef: Array) -> Array:
        """The gradient, minus what acts by moving a row's predictor before and after alike.

        A cluster's own fixed effect acts so. No residual shows its error, but the variance of the
        clusters' effects holds it.
        """
        blocks = [self._evaluate_block(pair, coef, contrast=True)[1] for pair in self._iter_pairs()]
        return np.sum(blocks, axis=0)

    @np.errstate(all="ignore")
    def _evaluate_block(
        self, pair: _CounterfactualPair, coef: Array, *, contrast: bool = False
    ) -> tuple[Array, Array]:
        """Each row's effect, and the gradient of their contribution to the average."""
        all_rows, family = slice(0, pair.before.size), self.family
        before, eta_before = pair.before.evaluate_block(all_rows, coef)
        after, eta_after = pair.after.evaluate_block(all_rows, coef)
        if isinstance(family, MultiPredictorFamily):
            start, weight_before = self._differentiate_mean(family, eta_before, pair.distance)
            end, weight_after = self._differentiate_mean(family, eta_after, pair.distance)
            effects, weight_before = end - start, -weight_before
        elif pair.distance is None:
            start, slope_before, _ = differentiate_inverse_link(family, eta_before)
            end, weight_after, _ = differentiate_inverse_link(family, eta_after)
            effects, weight_before = end - start, -slope_before
        else:
            # By the chain rule, so that one difference is never taken of another.
            slope = (eta_after - eta_before) / pair.distance
            _, first, second = differentiate_inverse_link(family, (eta_before + eta_after) / 2)
            effects = first * slope
            curvature_term, slope_term = second * slope / 2, first / pair.distance
            weight_before, weight_after = curvature_term - slope_term, curvature_term + slope_term
        if contrast:
            weight_after = (weight_after - weight_before) / 2
            weight_before = -weight_after
        fractions = self.row_fractions[pair.rows]
        gradient = after.transposed_dot(weight_after * fractions)
        gradient += before.transposed_dot(weight_before * fractions)
        if gradient.ndim > 1:
            gradient = (gradient * self.predictor.predictor_masks).sum(axis=0)
        return effects, gradient

    def _differentiate_mean(
        self, family: MultiPredictorFamily, eta: Array, distance: Array | None
    ) -> tuple[Array, Array]:
        """The mean and its derivative in each predictor, both over any ``distance``."""
        eta, divisor = np.atleast_2d(eta), 1.0 if distance is None else distance
        mean, slopes = family.mean(eta), family.differentiate_mean(eta)
        if self.outcome is not None:
            mean, slopes = mean[self.outcome], slopes[:, self.outcome]
        return mean / divisor, slopes / divisor

    def _iter_pairs(self) -> Iterator[_CounterfactualPair]:
        if self.frame.size * self._entries_per_row < MAX_CACHED_ENTRIES:
            return iter([self._full_pair])
        block_size = max(MIN_BLOCK_ROWS, BLOCK_ENTRIES // self._entries_per_row)
        return map(self._build_pair, split_rows(self.frame.size, block_size))

    @property
    def _entries_per_row(self) -> int:
        return 4 + self.predictor.nonzeros_per_row

    @cached_property
    def _full_pair(self) -> _CounterfactualPair:
        return self._build_pair(slice(0, self.frame.size))

    def _build_pair(self, rows: slice) -> _CounterfactualPair:
        frame, variable = self.frame, self.change.variable
        if rows != slice(0, frame.size):
            frame = Covariates.from_frame(frame.take(np.arange(rows.start, rows.stop)))
        *columns, distance = self.change.build_counterfactuals(frame.columns[variable])
        frames = [frame.with_column(variable, column) for column in columns]
        try:
            with suppress_notices():
                before, after = map(self.build_matrix, frames)
        except DataError as error:
            raise DataError(
                f"The effect '{self.change.label}' needs the model where it is not defined: {error}"
            ) from error
        return _CounterfactualPair(rows, before, after, distance)


def _evaluate_affine(constant: float, gradient: Array, coef: Array) -> tuple[float, Array]:
    return constant + float(gradient @ coef), gradient


def get_sampling_weights(sample: Sample) -> Array:
    """The sampling weights, without counts or trials."""
    weights = sample.sampling
    return np.ones(len(sample.y)) if weights is None else weights


def compute_population_weights(sample: Sample) -> Array:
    """How many individuals each row represents. Precisions do not say how common a row is."""
    counts = [each for each in (sample.count, sample.trials) if each is not None]
    return np.prod([get_sampling_weights(sample), *counts], axis=0)


def add_sampling_variance(
    interval: Interval,
    effect: AverageEffect,
    sample: Sample,
    analysis: Analysis,
    method: InferenceMethod,
) -> Interval:
    """Widen the interval of the sample's average effect to that of the population's.

    A unit moves the average through the coefficients, and by its own rows' effects. The interval
    has the first part. The two are correlated where the model is wrong.
    """
    if np.isnan(interval.std_error):
        return interval
    problem, point = analysis.problem, analysis.expected_point
    if method.cov_type is not None:
        problem = resolve_cov_type(problem, method.cov_type)[0]
    effects = effect.compute_row_effects(point.coef)
    average = effects @ effect.row_fractions
    if np.ptp(effects) <= UNIFORM_EFFECT_TOLERANCE * abs(average) and not effect.omitted_squares:
        return interval
    direct = effect.row_fractions * (effects - average)
    directions = LinearizedTargets.from_point(point, [interval.target]).directions
    moments, count = _compute_moments(problem, point, directions, direct, sample, method.cov_type)
    moments[0, 0] += effect.omitted_squares * average**2
    sampling_sd, sd = np.sqrt(moments[0, 0] * count / (count - 1)), interval.std_error
    estimate = interval.estimate
    if interval.curve is None:
        return Interval.from_std_error(interval.target, estimate, float(sampling_sd), count - 1)
    correlation = 0.0
    if method.cov_type != "nonrobust" and moments[0, 0] > 0:
        correlation = moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1])
    total = float(np.sqrt(sd**2 + 2 * correlation * sd * sampling_sd + sampling_sd**2))
    curve = AsymmetricScaledProfile(interval.curve, estimate, estimate, (total / sd,) * 2)
    # Satterthwaite's rule, since a known variance leaves only the averaging to estimate.
    df = min(interval.df, (count - 1) * (total / max(sampling_sd, 1e-6 * total)) ** 4)
    return replace(
        interval, std_error=total, curve=curve, df=df if method.cov_type is None else interval.df
    )


def _compute_moments(
    problem: Problem,
    point: Point,
    directions: Array,
    own: Array,
    sample: Sample,
    cov_type: str | None,
) -> tuple[Array, float]:
    """The covariance of the sum of ``own`` and of the score, and the number of units."""
    if cov_type == "nonrobust":
        # The model takes each trial as independent, however the trials are grouped into rows.
        counts = compute_population_weights(sample) / get_sampling_weights(sample)
        return np.diag([own**2 @ (1 / counts), 1.0]), float(counts.sum())
    design, reference = problem.sampling_design, None
    cov_type = cov_type or design.default_sandwich
    if (kind := design.cov_types[cov_type]).additive:
        (scores,), repeats = compute_influence(problem, point, directions)
    else:
        (scores,), repeats, reference = collect_scores(problem, point, directions, kind.power)
    totals = design.sum_by_unit(own)
    # The draws of random effects come last among the units, and have no rows.
    values = np.array([np.pad(totals, (0, len(repeats) - len(totals))) / repeats, scores])
    return design.compute_total_variance(cov_type, values, repeats, reference), problem.unit_count
