"""What leverage does to a sandwich: its bias, and Bell and McCaffrey's degrees of freedom."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.inference.residual_moments import sum_residual_moments
from wilks.linalg.kernels import jit_reassociate
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.problem import (
    HIGH_LEVERAGE,
    DirectionalStatistics,
    HigherOrderTerms,
    Point,
    Problem,
    Units,
    VarianceModel,
    compute_leverage_inflation,
)

MAX_CHEAP_OPERATIONS = 5e7
"""Rows times the products that each costs, below which no sum is worth leaving out."""

BATCH_SIZE = 64
"""Directions that a block is projected on at once. Each adds a few arrays as long as the block."""

MAX_BATCH_VALUES = 2**22
"""The float64 values (32 MB) that the directions or matrices of one batch may occupy."""

MAX_CR2_DISCREPANCY, MAX_CR2_SPILLOVER = 0.03, 0.3
"""Within these, √Σe²/(1 − h) over clusters stands for the CR2 standard error."""

MAX_STORED_CLUSTERS = 500
"""Up to this many clusters are kept one by one, since a shift of their slopes shows in Σψ²."""

MAX_TRACE_FRACTION = 0.005
"""On large data, tr((F⁻¹K)²) is approximated if it can add no more than this to 1/df."""

MIN_DIAGONAL_FRACTION = 0.962
"""On large data, τ is taken as 1 if Σwe² alone is this fraction of its numerator."""

MAX_INFLATION = 2.0
"""Caps τ, which takes each squared residual for its row's variance and so is noisy."""


def is_costly(problem: Problem, point: Point) -> bool:
    """Whether passes take long enough to be left out where they would barely move a limit."""
    return problem.nobs * (len(point.penalty) ** 2 + 1e4) > MAX_CHEAP_OPERATIONS


def has_variance_model(problem: Problem) -> bool:
    """Whether the problem has a working variance model, and units independent enough to pool."""
    design = problem.sampling_design
    is_additive = design.cov_types[design.default_cov_type].additive
    return is_additive and problem.variance_model is not VarianceModel.NONE


def has_known_variance(problem: Problem) -> bool:
    """Whether the family gives a variance even to an exact fit, such as a saturated table."""
    is_known = problem.variance_model.is_known and problem.sampling_design.cluster is None
    return is_known and has_variance_model(problem)


class LeverageMoments(NamedTuple):
    """Sums over units for each direction, with w = (1 − 2h)/(1 − h)².

    Each 1/(1 − h) stands for `compute_leverage_inflation`.
    """

    information: Array  # Σd
    diagonal_information: Array  # Σwd²
    scores: Array  # Σe²/(1 − h)
    diagonal_scores: Array  # Σwe²
    spillover: Array  # Σdh/(1 − h), the trace of F⁻¹K
    high_leverage_information: Array  # Σd over units with h above HIGH_LEVERAGE
    squares: Array  # Σψ²
    fourths: Array  # Σψ⁴
    slopes: Array  # ΣM_i′², which is Σψ²(1 − h)
    max_contributions: list[Array]  # each block's largest d/(1 − h), a bound on F⁻¹K

    @classmethod
    def from_statistics(
        cls, statistics: DirectionalStatistics, count: Array | None, slopes: Array | None = None
    ) -> LeverageMoments:
        """``slopes`` are the units' M_i′, up to a factor; by default, their scores."""
        slopes = statistics.adjusted_score if slopes is None else slopes
        arrays = *statistics[:3], statistics.score if slopes is None else slopes
        score, information, leverage, slopes = (
            np.require(np.atleast_2d(a), float, ["C", "W"]) for a in arrays
        )
        count = np.ones(score.shape[1]) if count is None else np.require(count, float, ["C", "W"])
        inflation = compute_leverage_inflation(leverage)
        sums = _sum_moments(score, information, leverage, inflation, slopes, count)
        if leverage.max() > HIGH_LEVERAGE:
            # The units of the highest leverage seldom hold the most information.
            max_contributions = (information * inflation).max(axis=1)
        else:
            max_contributions = information.max(axis=1) * inflation.max(axis=1)
        return cls._make([*sums, [max_contributions]])


@jit_reassociate
def _sum_moments(
    score: Array,
    information: Array,
    leverage: Array,
    inflations: Array,
    slopes: Array,
    count: Array,
) -> Array:
    """The sums in the order of `LeverageMoments`. Rows share one leverage between directions."""
    out = np.empty((9, len(score)))
    for j in range(len(score)):
        hat, hat_inflation = leverage[j % len(leverage)], inflations[j % len(leverage)]
        total = diagonal_total = scores = diagonal_scores = spillover = 0.0
        high_leverage = squares = fourths = unscaled_squares = 0.0
        for i in range(count.size):
            h, inflation = 1.0 if hat[i] > 1 else hat[i], hat_inflation[i]
            inflated = count[i] * inflation
            diagonal_weight = (1 - 2 * h) * inflation * inflated
            d, e2, psi2 = information[j, i], score[j, i] ** 2, slopes[j, i] ** 2
            total += count[i] * d
            diagonal_total += diagonal_weight * d * d
            scores += inflated * e2
            diagonal_scores += diagonal_weight * e2
            spillover += inflated * h * d
            high_leverage += count[i] * d if h > HIGH_LEVERAGE else 0.0
            squares += inflated * psi2
            unscaled_squares += count[i] * psi2
            fourths += inflation * inflated * psi2 * psi2
        out[0, j], out[1, j], out[2, j], out[3, j] = total, diagonal_total, scores, diagonal_scores
        out[4, j], out[5, j] = spillover, high_leverage
        out[6, j], out[7, j], out[8, j] = squares, fourths, unscaled_squares
    return out


class _BatchSummary(NamedTuple):
    moments: LeverageMoments
    higher_order: HigherOrderTerms | None
    clusters: list[DirectionalStatistics]
    residual_sums: Array | None
    signed_block_count: int


class LeverageSummary:
    """The `LeverageMoments` along directions a with aᵀFa = 1, and what follows from them.

    K = Σb bᵀ/(1 − h) and Ω = Σg gᵀ/(1 − h) cost further passes. On large data each is left out
    where a bound shows that it could move no limit by 1% of the width.
    """

    def __init__(
        self, problem: Problem, point: Point, directions: Array, moments: LeverageMoments
    ) -> None:
        self.problem, self.point = problem, point
        self.directions, self.moments = directions, moments
        self.higher_order: HigherOrderTerms | None = None
        self.clusters: DirectionalStatistics | None = None
        """Each cluster along each direction, if there are few."""
        self.residual_sums: Array | None = None
        """Each direction's `sum_residual_moments`, if there is a working variance model."""
        self.is_signed, self.is_clustered = False, problem.sampling_design.cluster is not None
        costly = is_costly(problem, point)
        max_contribution = np.max(moments.max_contributions, axis=0)
        self._trace_bound = moments.spillover * np.minimum(moments.spillover, max_contribution)
        is_trace_small = self._trace_bound < MAX_TRACE_FRACTION * moments.information**2
        is_diagonal = moments.diagonal_scores > MIN_DIAGONAL_FRACTION * moments.scores
        self._needs_information_trace = ~(costly & is_trace_small)
        self._needs_score_trace = ~(costly & is_diagonal)
        self._by_rows = costly and not self.is_clustered
        self._traces: dict[int, tuple[float, float]] = {}

    @classmethod
    def from_problem(
        cls, problem: Problem, point: Point, directions: Array, *, higher_order: bool = False
    ) -> LeverageSummary:
        """Summarize the units in one pass."""
        # The working variance is relative to the expected information.
        has_model = has_variance_model(problem) and not point.observed
        has_few_clusters = (problem.sampling_design.cluster_count or np.inf) <= MAX_STORED_CLUSTERS

        def summarize_batch(units: Units, batch: Array) -> _BatchSummary:
            stats = units.compute_directional_stats(batch, point.inverse, higher_order=higher_order)
            is_stored = has_few_clusters and units.count is None
            is_stored &= stats.leverage.shape == stats.score.shape
            if is_stored and stats.adjusted_score is None:
                stats = stats._replace(adjusted_score=stats.score)
            moments = LeverageMoments.from_statistics(stats, units.count)
            if not has_model:
                return _BatchSummary(moments, stats.higher_order, [stats] * is_stored, None, 0)
            standardized, count = (
                units.standardize(stats, batch),
                units.get_counts(stats.score.shape[1]),
            )
            sums = sum_residual_moments(problem, standardized, count)
            return _BatchSummary(
                moments, stats.higher_order, [stats] * is_stored, sums, int(standardized.is_signed)
            )

        batches = _split_cache_batches(directions)
        sums = problem.map_units(lambda u: tuple(summarize_batch(u, b) for b in batches), point)
        moments, higher_orders, blocks, residual_sums, signed_counts = zip(*sums, strict=True)
        *fields, block_maxima = zip(*moments, strict=True)
        maxima = np.concatenate([np.max(batch, axis=0) for batch in block_maxima])
        joined = LeverageMoments._make([*map(_concatenate_batches, fields), [maxima]])
        summary = cls(problem, point, directions, joined)
        if has_model:
            summary.residual_sums = np.vstack(residual_sums)
            summary.is_signed = signed_counts[0] > 0
        if higher_orders[0] is not None:
            terms = zip(*higher_orders, strict=True)
            summary.higher_order = HigherOrderTerms._make(map(_concatenate_batches, terms))
        if blocks[0]:
            score, information, leverage, adjusted = (
                np.block([[getattr(statistics, name) for statistics in batch] for batch in blocks])
                for name in ("score", "information", "leverage", "adjusted_score")
            )
            summary.clusters = DirectionalStatistics(score, information, leverage, None, adjusted)
        return summary

    def compute_sandwich_errors(self) -> Array:
        """√Σe²/(1 − h), which for rows is HC2. NaN for clusters, unless it is close to CR2."""
        # Both are unbiased. They differ by the spread of a cluster's leverages, which averages out.
        moments = self.moments
        discrepancy = moments.spillover * np.sqrt(np.abs(moments.diagonal_information))
        is_close = (discrepancy < MAX_CR2_DISCREPANCY) & (moments.spillover < MAX_CR2_SPILLOVER)
        return np.where(is_close | (not self.is_clustered), np.sqrt(moments.scores), np.nan)

    def sum_shifted_squares(self, j: int, slope_shift: float, leverages: LeverageSummary) -> float:
        """Return Σψ² once each slope has fallen by ``slope_shift``·d.

        The shift matters only with few clusters. ``leverages`` may be another summary; with many
        units, only its mean leverage is used.
        """
        moments, clusters = self.moments, self.clusters
        if clusters and leverages.clusters and clusters.adjusted_score is not None:
            slopes = clusters.adjusted_score[j] - slope_shift * clusters.information[j]
            return float(slopes**2 @ compute_leverage_inflation(leverages.clusters.leverage[j]))
        if leverages is self:
            return float(moments.squares[j])
        return float(moments.slopes[j] * (1 + leverages.moments.spillover[j]))

    def compute_design_df(self, j: int) -> float:
        """Return Bell and McCaffrey's degrees of freedom for direction ``j``."""
        information, diagonal = self.moments.information[j], self.moments.diagonal_information[j]
        if self._needs_information_trace[j]:
            variance = diagonal + self._compute_traces(j)[0]
        else:
            # The diagonal vanishes at h = 1/2, as in a panel of two periods, so the bound applies.
            odds = self.moments.spillover[j] / information
            bound = min(odds, 1) ** 2 * (diagonal + self._trace_bound[j])
            variance = max(diagonal * (1 + odds), bound)
        # Units of leverage 1 add nothing to the sandwich, and so nothing to its variance.
        if not (variance > -1e-9 and information > 0):
            return 1.0
        return min(
            float(information**2 / max(variance, 1e-12)), self.problem.sampling_design.max_df
        )

    def omit_costly_inflation(self) -> None:
        """Take τ as 1 on large data, for a caller that has its own correction for leverage."""
        self._needs_score_trace &= not is_costly(self.problem, self.point)

    def compute_inflation(self, j: int, limit: float = MAX_INFLATION) -> float:
        """Return τ, the factor by which leverage makes the sandwich too small."""
        if not self._needs_score_trace[j]:
            return 1.0
        row_traces = self._row_score_traces
        trace = self._compute_traces(j)[1] if row_traces is None else row_traces[j]
        expected = self.moments.diagonal_scores[j] + trace
        ratio = float(self.moments.scores[j] / expected) if expected > 0 else 1.0
        return min(limit, max(1.0, ratio))

    @cached_property
    def _row_score_traces(self) -> Array | None:
        """tr(F⁻¹KF⁻¹Ω) for all directions at once, since rows have one Ω for them all."""
        if not self._by_rows:
            return None
        inverse, batches = self.point.inverse, _split_cache_batches(self.directions)

        def compute_meat(units: Units) -> InformationMatrix | None:
            if type(units).compute_spillover is Units.compute_spillover:
                return None  # A row of several predictors has a leverage for each direction.
            inflation = _compute_inflations(units, self.directions[:1], inverse)[0]
            return units.compute_scores(inverse).compute_gram(inflation)

        def sum_spillover(units: Units) -> Array | None:
            parts = [units.compute_spillover(batch, inverse, sandwich) for batch in batches]
            return None if parts[0] is None else _concatenate_batches(parts)

        if (meat := self.problem.map_units(compute_meat, self.point)) is None:
            return None
        sandwich = inverse.compute_sandwich(meat)
        return self.problem.map_units(sum_spillover, self.point)

    def _compute_traces(self, j: int) -> tuple[float, float]:
        """tr((F⁻¹K)²) and tr(F⁻¹KF⁻¹Ω), where needed. Later directions share the pass."""
        if j in self._traces:
            return self._traces[j]
        inverse = self.point.inverse
        needs_own_pass = self._needs_score_trace.any() and self._row_score_traces is None
        needs_score_trace = self._needs_score_trace & needs_own_pass
        matrix_size = 1 + inverse.core_count * len(self.point.coef)
        batch_size = np.clip(MAX_BATCH_VALUES // matrix_size, 1, 16)
        pending = self._needs_information_trace | needs_score_trace
        batch = j + np.flatnonzero(pending[j:])[:batch_size]

        def sum_block(units: Units) -> tuple[tuple[Any, Any], ...]:
            weights = _compute_inflations(units, self.directions[batch], inverse)
            scores = units.compute_scores(inverse)
            return tuple(
                (
                    units.apply_information(self.directions[i]).compute_gram(u),
                    scores.compute_gram(u) if needs_score_trace[i] else None,
                )
                for i, u in zip(batch, weights, strict=True)
            )

        for i, (k, omega) in zip(batch, self.problem.map_units(sum_block, self.point), strict=True):
            self._traces[i] = (
                inverse.compute_product_trace(k, k) if self._needs_information_trace[i] else np.nan,
                np.nan if omega is None else inverse.compute_product_trace(k, omega),
            )
        return self._traces[j]


def split_batches(directions: Array, size: int = BATCH_SIZE) -> list[Array]:
    return [directions[first : first + size] for first in range(0, len(directions), size)]


def _split_cache_batches(directions: Array) -> list[Array]:
    """Few at a time stay in the cache, but wide rows are worth reading less often."""
    return split_batches(directions, min(BATCH_SIZE, 12 + len(directions) // 4))


def _concatenate_batches(parts: Sequence[Any]) -> Any:
    """One array from those of the batches. A number is the same in each."""
    return np.concatenate(parts) if np.ndim(parts[0]) else parts[0]


def _compute_inflations(units: Units, directions: Array, inverse: Factorization) -> Array:
    """1/(1 − h), directions by units."""
    leverage = units.compute_directional_stats(directions, inverse).leverage
    inflation = compute_leverage_inflation(leverage)
    return np.broadcast_to(inflation, (len(directions), inflation.shape[-1]))
