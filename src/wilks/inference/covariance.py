"""Model-based and sandwich covariances of the maximizer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wilks.arrays import Array
from wilks.inference.influence import gather_influence
from wilks.problem import Point, Problem, Units
from wilks.sampling.registry import get_cov_type, list_cov_types
from wilks.sampling.replicates import ReplicateWeights

COV_TYPES = tuple(list_cov_types())


def get_default_sandwich(problem: Problem) -> str:
    return problem.sampling_design.default_sandwich


def resolve_cov_type(problem: Problem, cov_type: str | None) -> tuple[Problem, str]:
    """Return the problem with the units that ``cov_type`` sums over, and the type's name."""
    design = problem.sampling_design
    cov_type = design.default_cov_type if cov_type is None else cov_type
    return problem if get_cov_type(design, cov_type).clustered else problem.unclustered(), cov_type


def compute_covariance(
    problem: Problem, point: Point, gradients: Array, cov_type: str | None
) -> Array:
    """The covariance of the functions of the coefficients that have these gradients."""
    return compute_covariance_and_sum(problem, point, gradients, cov_type, lambda _: None)[0]


def compute_covariance_and_sum[Total](
    problem: Problem,
    point: Point,
    gradients: Array,
    cov_type: str | None,
    statistic: Callable[[Units], Total],
) -> tuple[Array, Total | None]:
    """Also sum ``statistic`` in the pass of an additive sandwich; other types give None for it."""
    is_named = cov_type is not None
    problem, cov_type = resolve_cov_type(problem, cov_type)
    point = problem.with_conventional_information(point)
    directions = point.inverse.solve(gradients)
    design = problem.sampling_design
    kind, total = design.cov_types[cov_type], None
    if cov_type == "nonrobust":
        matrix = problem.compute_model_covariance(point, directions, gradients)
    elif kind.additive:
        # Project the scores first if the directions are few, and otherwise last.
        project_first = 2 * len(directions) < len(point.coef)
        inverse = point.inverse.refine(problem.unit_count) if is_named else point.inverse

        def sum_block(units: Units) -> tuple[Any, Total]:
            scores = units.compute_scores(inverse, kind.power)
            if not project_first:
                return scores.compute_gram(), statistic(units)
            meat = design.compute_total_variance(cov_type, scores.dot(directions), units.count)
            return meat, statistic(units)

        meat, total = problem.map_units(sum_block, point)
        matrix = meat if project_first else meat.dot(directions) @ directions.T
    elif isinstance(design, ReplicateWeights) and cov_type != design.default_cov_type:
        # A problem's own `refit` may stop early, which serves only the bootstrap.
        refit = partial(_refit_replicates, problem, point)
        deviations = design.compute_refit_deviations(cov_type, point.coef, refit) @ gradients.T
        matrix = deviations.T @ deviations
    else:
        scores = collect_scores(problem, point, directions, kind.power)
        matrix = design.compute_total_variance(cov_type, *scores)
    if kind.df_corrected:
        matrix *= compute_df_factor(problem, point, cov_type)
    elif kind.centred:
        count = max(design.sampled_count or 0, problem.unit_count)
        matrix *= count / (count - 1)
    matrix = (matrix + matrix.T) / 2
    # A row of leverage 1 leaves a variance of zero, which rounding can push below.
    np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), 0))
    return matrix, total


def _refit_replicates(problem: Problem, point: Point, weights: Array) -> Array:
    """Units after the rows, which are random levels, keep their weight."""
    count = len(gather_influence(problem, point, np.zeros((1, len(point.coef)))).counts)
    weights = np.pad(weights, ((0, 0), (0, count - weights.shape[1])), constant_values=1)
    return Problem.refit(problem, weights, point)


def collect_scores(
    problem: Problem, point: Point, directions: Array, power: float
) -> tuple[Array, Array, Array]:
    """Return the ``scores``, ``counts`` and ``reference`` of `compute_total_variance`."""
    names = problem.names if power else ()  # Only HAC has a power, and a bandwidth to tune.
    gradients = [problem.target(name).evaluate(point.coef)[1] for name in names]
    stacked = (
        np.vstack([directions, point.inverse.solve(np.array(gradients))]) if names else directions
    )
    scores, counts = gather_influence(problem, point, stacked, power)
    return scores[: len(directions)], counts, scores[len(directions) :] if names else scores


def compute_df_factor(problem: Problem, point: Point, cov_type: str | None = None) -> float:
    """The factor of HC1 and CR1. With several dimensions of clusters, that of the smallest."""
    design, rows = problem.sampling_design, problem.nobs
    residual_df = rows - point.edf + (0 if cov_type == "DK" else design.nested_count)
    units = rows if (df := design.get_named_df(cov_type)) is None else df + 1
    return units / (units - 1) * (rows - 1) / residual_df if residual_df > 1e-6 else np.nan
