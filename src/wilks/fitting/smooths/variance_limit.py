"""The limit on each target's variance under undersmoothing, and the λ that attain it.

A column with noise of its own is undersmoothed fully, whatever that costs. A column that is itself
a rough function of a smooth's variable, or that rests on a few rows, would lose nearly all of its
information, so its target gets smoothing parameters between REML's and the undersmoothed ones.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
lazy from scipy.optimize import brentq

from wilks.arrays import TINY, Array
from wilks.fitting.problem import PenalizedProblem
from wilks.problem import Point
from wilks.sampling.time_series import TimeSeries
from wilks.terms.term import Expandable

MAX_STRUCTURE_TERM = 0.25
"""A rough function of the smooth's variable may multiply its variance by 1 + 1/0.25, which leaves
the interval under 2.5 times as wide as REML's. The term reaches this at a structure of 1/4."""

MIN_EFFECTIVE_ROWS = 3
"""A target that rests on this many rows may double its variance, since its t quantile is large."""

MIN_VARIANCE_LIMIT = 1 + 1 / (MAX_STRUCTURE_TERM + MIN_EFFECTIVE_ROWS**2)
"""The limit for a target that rests on one row. A smaller ratio needs no pass over the rows."""

MIN_NOTED_STRUCTURE, MIN_NOTED_RATIO = 0.7, 1.5
"""Above both, a target is structured, as a step is: only the curve's smoothness identifies it. An
intercept has the structure without the variance ratio."""

FRACTION_TOLERANCE = 1e-4
"""Of the distance in log λ from REML's choice to the undersmoothed one."""


def find_limited_parameters(
    reml_solution: tuple[PenalizedProblem, Point],
    weak_solution: tuple[PenalizedProblem, Point],
    gradients: Array,
) -> Iterator[tuple[int, Array | None, bool]]:
    """Yield the index of each row of ``gradients`` that exceeds its limit or is structured.

    With it come its λ, or None if it is within the limit, and whether it is structured.
    """
    (problem, point), (weak_problem, weak_point) = reml_solution, weak_solution
    reml, weak = problem.smoothing_parameters, weak_problem.smoothing_parameters
    if np.array_equal(reml, weak):
        return
    baselines = np.maximum(_compute_variances(point, gradients), TINY)
    ratios = _compute_variances(weak_point, gradients) / baselines
    flexible_ratios = _compute_flexible_variances(weak_problem, weak_point, gradients) / baselines
    is_sensitive = flexible_ratios > MIN_NOTED_RATIO
    if not (indices := np.flatnonzero((ratios > MIN_VARIANCE_LIMIT) | is_sensitive)).size:
        return
    gradients, baselines = gradients[indices], baselines[indices]
    ratios = ratios[indices]
    limits, structure = _compute_variance_limits(weak_problem, weak_point, gradients)
    is_structured = (structure > MIN_NOTED_STRUCTURE) & is_sensitive[indices]

    def interpolate_parameters(fraction: float) -> Array:
        return reml ** (1 - fraction) * weak**fraction

    @cache
    def compute_excesses(fraction: float) -> Array:
        trial = problem.with_smoothing_parameters(interpolate_parameters(fraction), weak_point)[1]
        return np.log(_compute_variances(trial, gradients) / (baselines * limits))

    def compute_excess(j: int, fraction: float) -> float:
        return float(compute_excesses(fraction)[j])

    for j in range(len(indices)):
        if ratios[j] > limits[j] and compute_excess(j, 1.0) > 0:
            # The weights of the undersmoothed fit can pass the limit by themselves.
            fraction = 0.0
            if compute_excess(j, 0.0) < 0:
                fraction = brentq(partial(compute_excess, j), 0.0, 1.0, xtol=FRACTION_TOLERANCE)
            yield int(indices[j]), interpolate_parameters(fraction), bool(is_structured[j])
        elif is_structured[j]:
            yield int(indices[j]), None, True


def find_dominant_smooth(problem: PenalizedProblem, point: Point, gradient: Array) -> str:
    """Return the label of the term whose penalty holds most of a target's information."""
    direction = point.inverse.solve(gradient)[: len(point.penalty)]
    information, slices = (
        direction * (point.penalty @ direction),
        problem.design.predictor.coef_slices,
    )
    return max(slices, key=lambda term: information[slices[term]].sum()).label


def _compute_variances(point: Point, gradients: Array) -> Array:
    return np.vecdot(point.inverse.solve(gradients), gradients)


def _compute_flexible_variances(problem: PenalizedProblem, point: Point, gradients: Array) -> Array:
    """Return the variances with each λ at most its initial value.

    A curve that REML makes a straight line stays one when its λ is divided by any factor.
    """
    design = problem.sampling_design
    # Among few clusters, even a randomized column is a function of their baseline variable.
    if design.cluster is not None and not isinstance(design, TimeSeries):
        return _compute_variances(point, gradients)
    penalty, parameters = problem.design.predictor.penalty, problem.smoothing_parameters
    initial = problem.compute_initial_smoothing_parameters(point)
    if (is_stiff := penalty.undersmooth & penalty.is_free & (parameters > initial)).any():
        point = problem.with_smoothing_parameters(np.where(is_stiff, initial, parameters), point)[1]
    return _compute_variances(point, gradients)


def _compute_variance_limits(
    problem: PenalizedProblem, point: Point, gradients: Array
) -> tuple[Array, Array]:
    """Return the largest ratio to REML's variance, and the structure, of each gradient.

    The limit is large only if the target's row weights at the undersmoothed ``point`` are noise:
    spread over many rows, and without structure, the fraction of their sum of squares that bins
    twice as fine as a basis explain.
    """
    directions = point.inverse.solve(gradients)
    directions /= np.sqrt(np.vecdot(directions, gradients))[:, None]
    statistic = partial(_sum_weight_moments, point.coef, directions)
    row_count, squares, fourths, *binned = problem.sum_blocks(statistic)
    structure = np.zeros(len(gradients))
    for term, sums in zip(_list_smooths(problem), binned, strict=True):
        used = sums[:, sums[0] > 0]
        unexplained = 1 - (used[1:] ** 2 / used[0]).sum(axis=1) / (squares + TINY)
        df_ratio = (row_count - min(point.edf, term.size)) / max(row_count - used.shape[1], 1)
        structure = np.maximum(structure, 1 - unexplained * df_ratio)
    sparsity = MIN_EFFECTIVE_ROWS * fourths / (squares**2 + TINY)
    # The square ignores the sampling noise of the structure, about 0.05 in 200 rows.
    return 1 + 1 / (
        np.minimum(4 * structure**2, MAX_STRUCTURE_TERM) + sparsity**2 + TINY
    ), structure


def _list_smooths(problem: PenalizedProblem) -> list[Expandable]:
    return [term for term in problem.design.predictor.terms if isinstance(term, Expandable)]


def _sum_weight_moments(
    coef: Array, directions: Array, part: PenalizedProblem, rows: slice
) -> tuple[Array, ...]:
    """Return the row count, Σt² and Σt⁴ of the row weights t, and each smooth's sums by bin."""
    predictor, count = part.design.predictor, part.sample.count
    jacobian, loss = part.evaluate_block(rows, coef, part.sample.weight, False)
    counts = np.ones(len(jacobian)) if count is None else count[rows].repeat(predictor.count)
    columns, weights = jacobian.dot(directions), counts * loss.weight
    squares = columns**2 * loss.weight
    sums = [counts @ (loss.weight > 0) / predictor.count, squares @ counts, squares**2 @ counts]
    for term in _list_smooths(part):
        inputs = tuple(array[..., rows] for array in part.design.inputs[term])
        cells = term.cells(inputs, coef[predictor.coef_slices[term]], 1)
        selected = predictor.get_pseudo_rows(term)
        factor = 1.0 if cells.multiplier is None else cells.multiplier
        scaled = weights[selected] * factor
        values = [scaled * factor, *(columns[:, selected] * scaled)]
        sums.append(np.array([np.bincount(cells.bins, each, cells.size) for each in values]))
    return tuple(sums)
