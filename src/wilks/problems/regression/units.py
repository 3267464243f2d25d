"""A regression's rows, clusters and random levels, as the units that inference sums over."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from wilks.arrays import Array, Indices
from wilks.fitting.problem import PenalizedProblem
from wilks.linalg.matrices import InformationMatrix
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.passes import add_results
from wilks.problem import Point, Units, concatenate_blocks
from wilks.units.clusters import ClusterUnits
from wilks.units.large_clusters import LargeClusterUnits, has_large_clusters
from wilks.units.rows import RowUnits

type PriorGram = Callable[[], InformationMatrix]


class _PassContext(NamedTuple):
    """What the blocks need to know of all rows, since a partition cannot start a pass."""

    prior_gram: PriorGram
    has_counts: bool
    is_linear_probability: bool


def _make_context(problem: PenalizedProblem, point: Point) -> _PassContext:
    prior_gram = _make_prior_gram(problem, point)
    return _PassContext(prior_gram, problem.has_counts, problem.is_linear_probability)


def map_units[Total](
    problem: PenalizedProblem, statistic: Callable[[Units], Total], point: Point
) -> Total:
    context = _make_context(problem, point)

    def process_levels(levels: Indices) -> Total:
        units = _build_level_units(problem, levels, point)
        if problem.sample.cluster is None:
            return statistic(units)
        prior = None if problem.sample.prior is None else _compute_level_priors(problem, levels)
        singleton_clusters = np.arange(len(levels), dtype=np.int32)
        return statistic(ClusterUnits(units, singleton_clusters, None, prior, context.prior_gram))

    total = _sum_units(problem, statistic, point, context)
    crossed = [] if problem.precision is None else problem.priors.split_crossed_levels()
    return reduce(add_results, map(process_levels, crossed), total)


def map_partition_values(
    problem: PenalizedProblem, values: Callable[[Units], tuple[Array, ...]], point: Point
) -> Any:
    context = _make_context(problem, point)

    def process_partition(partition: PenalizedProblem) -> tuple[Array, ...]:
        blocks = _sum_units(partition, lambda units: [values(units)], point, context)
        return concatenate_blocks(blocks)

    return map_rows(process_partition, problem)


def _sum_units[Total](
    problem: PenalizedProblem,
    statistic: Callable[[Units], Total],
    point: Point,
    context: _PassContext,
) -> Total:
    def process_block(partition: PenalizedProblem, rows: slice) -> Total:
        units = _build_block_units(partition, rows, point, context)
        return statistic(partition.complete_units(units, rows, point))

    return problem.sum_blocks(process_block, whole_clusters=True)


def _make_prior_gram(problem: PenalizedProblem, point: Point) -> PriorGram:
    """The information with each row's prior weight twice, for CR2 on weighted clusters."""

    def compute_block_gram(partition: PenalizedProblem, rows: slice) -> InformationMatrix:
        assert partition.sample.prior is not None
        units = _build_row_units(partition, rows, point)
        prior = partition.sample.prior[rows]
        return units.jacobian.compute_gram(units.weight * units.counts * prior)

    def sum_grams() -> InformationMatrix:
        total = problem.sum_blocks(compute_block_gram)
        if problem.precision is not None:
            precision = problem.precision * problem.coef_weights * problem.sample.mean_prior
            total = total.with_diagonal(precision)
        return point.inverse.transform_matrix(total)

    if problem.partitions is None:
        return cache(sum_grams)
    # A partition cannot start a pass of its own.
    is_needed = problem.sample.cluster is not None and problem.sample.prior is not None
    precomputed = sum_grams() if is_needed else None
    return lambda: cast(InformationMatrix, precomputed)


def _build_block_units(
    problem: PenalizedProblem, rows: slice, point: Point, context: _PassContext
) -> Units:
    """Some rows or their clusters, with the random effects that lie within those."""
    sample, units = problem.sample, _build_row_units(problem, rows, point, context.has_counts)
    units.binary_response = sample.y[rows] if context.is_linear_probability else None
    if problem.precision is not None and not problem.quadratic:
        units.offset = problem.priors.compute_row_offset(rows, *_get_moments(problem, point))
    source: slice | Indices = rows
    if sample.cluster is None:
        return units
    prior = None if sample.prior is None else sample.prior[source]
    if problem.precision is not None and len(levels := problem.priors.find_nested_levels(rows)):
        source = np.r_[rows, problem.priors.representative_rows[levels]]
        order = np.argsort(source, kind="stable")
        units = units.concatenate(_build_level_units(problem, levels, point), order)
        source = source[order]
        if prior is not None:
            prior = np.r_[prior, _compute_level_priors(problem, levels)][order]
    cluster = sample.cluster[source] - sample.cluster[rows.start]
    nested = sample.sampling_design.nested
    nested = None if nested is None else nested[source]
    is_large = nested is None and has_large_clusters(units, cluster)
    kind = LargeClusterUnits if is_large else ClusterUnits
    return kind(units, cluster, nested, prior, context.prior_gram)


def _compute_level_priors(problem: PenalizedProblem, levels: Indices) -> Array:
    return problem.coef_weights[problem.priors.coef_indices[levels]] * problem.sample.mean_prior


def _get_moments(problem: PenalizedProblem, point: Point) -> tuple[Array, Array]:
    """Each coefficient's information, and the variance of its score over that."""
    return point.curvature.get_diagonal(), problem.marginal_dispersion * problem.coef_weights


def _build_level_units(problem: PenalizedProblem, levels: Indices, point: Point) -> RowUnits:
    precision = problem.design.predictor.compute_precision(problem.smoothing_parameters)
    assert precision is not None
    units = problem.priors.build_units(
        levels, point.coef, precision * problem.coef_weights, problem.level_counts
    )
    if not problem.quadratic:
        units.offset = problem.priors.compute_level_offset(levels, *_get_moments(problem, point))
    return units if _has_weight_slope(problem) and not problem.firth else replace(units, slope=None)


def _build_row_units(
    problem: PenalizedProblem, rows: slice, point: Point, has_counts: bool = False
) -> RowUnits:
    sample = problem.sample
    # Leverages of 1 show only under the same weights that the curvature was summed with.
    origin = point.expansion_coef
    origin = point.coef if problem.quadratic or origin is None else origin
    slope = _has_weight_slope(problem) or problem.firth or has_counts
    jacobian, loss = problem.evaluate_block(rows, origin, sample.weight, point.observed, slope)
    if origin is not point.coef:
        change = jacobian.dot(point.coef - origin)
        criterion = loss.criterion + loss.residual * change
        loss = loss._replace(criterion=criterion, residual=loss.residual - loss.weight * change)
    count = None if sample.count is None else sample.count[rows]
    units = RowUnits(jacobian, *loss[:3], count=count, adjusted=problem.needs_adjustment)
    units.count_slope = loss.slope if has_counts else None
    if problem.firth:
        assert loss.slope is not None
        units.residual = loss.residual + loss.slope * jacobian.compute_variances(point.inverse) / 2
    elif _has_weight_slope(problem):
        units.slope = loss.slope
    return units


def _has_weight_slope(problem: PenalizedProblem) -> bool:
    return problem.design.predictor.linear and not problem.quadratic
