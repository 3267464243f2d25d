"""Whether each smooth's basis is large enough, judged by the residuals of neighbouring rows.

A target is biased when both the response and the target's column vary faster than the basis
can represent. The edf do not show that, since REML then chooses a straight line. Residuals that
are correlated within narrow bins of the smooth's variable do show it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.smooths import undersmoothing
from wilks.fitting.smooths.neighbours import NeighbourSample, encode_pairs
from wilks.linalg import kernels
from wilks.problem import Point
from wilks.smoothing.variation import ColumnVariation
from wilks.terms.term import Expandable, RowBins

HALVING_COUNT = 5
"""Bins are tried from twice to 2⁵ times as many as the basis has functions."""

MAX_CHECKED_ROWS = 2**20
"""The size of the subsample on which a significant statistic is confirmed."""

WEAK_PENALTY_FRACTION = 1e-3
"""At this fraction of its initial λ, a smooth counts as unpenalized."""


def compute_term_edf(point: Point, coef_slice: slice) -> float:
    """The effective degrees of freedom of the coefficients in ``coef_slice``."""
    block, inverse = (coef_slice, coef_slice), point.inverse
    removed = float(np.vdot(point.penalty[block], inverse.get_inverse_block()[block]))
    if point.precision is not None and (precision := point.precision[coef_slice]).any():
        removed += float(precision @ inverse.get_inverse_diagonal()[coef_slice])
    return float(coef_slice.stop - coef_slice.start - removed)


def is_basis_saturated(problem: PenalizedProblem, point: Point, term: Expandable) -> bool:
    """Whether a term's edf exceed its `max_edf_fraction`, for the response or for a column.

    REML may choose a plane for the response where a less noisy column shows curvature.
    """
    if term.max_edf_fraction is None or problem.is_exact(point):
        return False
    coef_slice = problem.design.predictor.coef_slices[term]
    max_edf = term.max_edf_fraction * term.size
    if compute_term_edf(point, coef_slice) <= max_edf:
        minimum = undersmoothing.find_min_smoothing_parameters(problem, point)
        undersmoothed = problem.with_smoothing_parameters(minimum, point)[1]
        if compute_term_edf(undersmoothed, coef_slice) <= max_edf:
            return False
    # REML mistakes the effects of localized clusters for a rough surface.
    neighbours = NeighbourSample(problem, point, MAX_CHECKED_ROWS)
    return neighbours.find_local_clusters(term, HALVING_COUNT) is None


def with_weak_penalty(problem: PenalizedProblem, point: Point) -> Point:
    """The point nearly unpenalized, so that any remaining lack of fit is due to the bases."""
    penalty = problem.design.predictor.smooth_penalty
    initial = penalty.compute_initial_parameters(point.curvature.get_diagonal())
    weak = np.minimum(problem.smoothing_parameters, WEAK_PENALTY_FRACTION * initial)
    return replace(point, penalty=penalty.to_dense(weak))


def find_small_bases[T: Expandable](
    problem: PenalizedProblem, point: Point, smooths: Sequence[T]
) -> list[T]:
    """The smooths that miss structure in the response or in a reported parameter's column."""
    if not smooths or problem.is_exact(point):
        return []
    test = _LackOfFitTest(problem, point, smooths)
    pairs = zip(smooths, problem.sum_blocks(test.sum_moments), strict=True)
    return [term for term, sums in pairs if test.rejects_basis(term, sums)]


class _LackOfFitTest:
    """Zheng's test on several series of residuals: the response's, then each target column's."""

    def __init__(
        self, problem: PenalizedProblem, point: Point, smooths: Sequence[Expandable]
    ) -> None:
        self.problem, self.point, self.smooths = problem, point, smooths
        self.weak = weak = with_weak_penalty(problem, point)
        gradients = undersmoothing.compute_column_gradients(problem, point)
        self.directions = directions = weak.inverse.solve(np.vstack([-weak.score, gradients]))
        self.scales = np.sqrt(np.abs((weak.curvature.dot(directions) * directions).sum(axis=1)))
        self.scales[0] = np.sqrt(point.scale)
        # Undetected structure biases a target by about threshold/√n standard errors, so large
        # data allow a higher threshold, and with it fewer needless refits.
        self.threshold = float(np.clip(0.4 * np.log(problem.nobs) + 0.5, 2.5, 5.5))
        self.neighbours = NeighbourSample(problem, point, MAX_CHECKED_ROWS)

    def __getstate__(self) -> dict[str, object]:
        """What `sum_moments` needs, since it may be sent to the workers of partitions."""
        return {name: vars(self)[name] for name in ("point", "smooths", "directions", "scales")}

    def sum_moments(self, part: PenalizedProblem, rows: slice) -> tuple[Array, ...]:
        residuals, sums = self._compute_residuals(part, rows, slice(None)), []
        for term in self.smooths:
            inputs = tuple(array[..., rows] for array in part.design.inputs[term])
            coef = self.point.coef[part.design.predictor.coef_slices[term]]
            bins = term.cells(inputs, coef, HALVING_COUNT)
            pseudo_rows = part.design.predictor.get_pseudo_rows(term)
            selected = np.ascontiguousarray(residuals[:, pseudo_rows])
            sums.append(_compute_bin_moments(bins, selected, _get_row_counts(part, rows)))
        return tuple(sums)

    def rejects_basis(self, term: Expandable, sums: Array) -> bool:
        edf = compute_term_edf(self.weak, self.problem.design.predictor.coef_slices[term])
        # Only the response tests an unpenalized link: a needless size makes its slope noisy,
        # and that noise would count as information on the direction.
        uses_columns = term.linear or bool(term.penalties())
        columns = undersmoothing.find_confounded_columns(self.problem, term) & uses_columns
        is_significant = _compute_zheng_statistic(_iter_merged_bins(sums), edf) > self.threshold
        if not (candidates := np.flatnonzero(is_significant & np.append(True, columns)).tolist()):
            return False
        clusters = self.neighbours.find_local_clusters(term, HALVING_COUNT)
        return any(self._is_confirmed(term, series, edf, clusters) for series in candidates)

    def _compute_residuals(self, part: PenalizedProblem, rows: slice, series: slice) -> Array:
        """The standardized residuals of ``series``, and a row of ones."""
        point = self.point
        jacobian, loss = part.evaluate_block(rows, point.coef, part.sample.weight, point.observed)
        changes = jacobian.dot(self.directions[series]) * loss.weight
        values = np.vstack([changes, np.ones(len(jacobian))])
        if not series.start:
            values[0] += loss.residual
        values[:-1] /= self.scales[series, None]
        return values

    def _is_confirmed(
        self, term: Expandable, series: int, edf: float, groups: Indices | None
    ) -> bool:
        """Whether the test still rejects once rows that repeat one observation count as one."""
        neighbours, part = self.neighbours, self.neighbours.problem
        variation = neighbours.measure_variation(term, series - 1) if series else ColumnVariation()
        if variation.is_noiseless:
            return variation.is_nonsmooth and groups is None and self._is_basis_limiting(term)
        if variation.independent_count < (part.nobs if groups is None else self.problem.unit_count):
            groups = variation.groups
        if groups is None:
            return True
        selected, blocks = slice(series, series + 1), part.design.split_blocks()
        residuals = np.hstack([self._compute_residuals(part, rows, selected)[0] for rows in blocks])
        residuals = residuals[part.design.predictor.get_pseudo_rows(term)]
        residuals *= _get_row_counts(part, slice(0, part.design.size))
        levels = _iter_grouped_bins(neighbours.assign_cells(term, HALVING_COUNT), residuals, groups)
        return bool(_compute_zheng_statistic(levels, edf)[0] > self.threshold)

    def _is_basis_limiting(self, term: Expandable) -> bool:
        """Whether a default basis constrains a smooth more than one of its penalties does.

        A step in the term's variable would then absorb what the basis misses, undetected.
        """
        predictor, parameters = self.problem.design.predictor, self.problem.smoothing_parameters
        removed = predictor.penalty.compute_removed_edf(parameters, self.point.inverse)
        removed = removed[predictor.penalty.find_parameters(predictor.coef_slices[term])]
        is_weak = 3 * removed * term.copy_count < term.size - removed.sum()
        return bool(term.next_size and is_weak.any())


def _get_row_counts(problem: PenalizedProblem, rows: slice) -> Array:
    count = problem.sample.count
    return np.ones(rows.stop - rows.start) if count is None else count[rows]


def _compute_bin_moments(cells: RowBins, residuals: Array, count: Array) -> Array:
    """Bins by kinds of residual by their first, second and fourth powers."""
    if cells.multiplier is not None:
        residuals = np.vstack([residuals[:-1] * cells.multiplier, residuals[-1]])
    sums = np.zeros((cells.size, len(residuals), 3))
    kernels.add_bin_moments(cells.bins, residuals, count, sums)
    return sums


def _iter_merged_bins(sums: Array) -> Iterator[Array]:
    for _ in range(HALVING_COUNT):
        yield sums
        sums = sums[::2] + sums[1::2]


def _iter_grouped_bins(cells: RowBins, residual: Array, groups: Indices) -> Iterator[Array]:
    """As `_iter_merged_bins`, with a group's rows in one bin added up first."""
    residual = residual if cells.multiplier is None else residual * cells.multiplier
    for halving in range(HALVING_COUNT):
        codes, unit = np.unique(encode_pairs(groups, cells.bins >> halving), return_inverse=True)
        totals, ones = np.bincount(unit, residual), np.ones(len(codes))
        bins = RowBins(codes.astype(np.int32), cells.size)
        yield _compute_bin_moments(bins, np.vstack([totals, ones]), ones)


def _compute_zheng_statistic(levels: Iterable[Array], edf: float) -> Array:
    """Each kind's largest z-score of the products of residuals that share a bin (Zheng's)."""
    scores = []
    for sums in levels:
        used = sums[sums[:, -1, 0] > 1]
        if not len(used):
            scores.append(np.zeros(sums.shape[1] - 1))
            continue
        rows = used[:, -1:, 0]
        first, second, fourth = used[:, :-1].transpose(2, 0, 1)
        products = ((first**2 - second) / rows).sum(axis=0)
        # Fitting the smooth made neighbours disagree by about its degrees of freedom.
        shared = (rows - 1).sum() / sums[:, -1, 0].sum()
        products += 0.8 * shared * min(edf, len(used)) * (second / rows).mean(axis=0)
        variance = 2 * ((second**2 - fourth) / rows**2).sum(axis=0)
        scores.append(products / np.sqrt(np.maximum(variance, TINY)))
    return np.max(scores, axis=0)
