"""Coefficients that belong to a single cluster, such as its fixed effect.

A cluster's score for such a coefficient is zero at every fit, so only its rows show how far the
coefficient is overfitted.
"""

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.problem import MAX_LEVERAGE
from wilks.problems.custom.base import CustomProblem


def find_owning_clusters(problem: CustomProblem, coef: Array) -> Indices:
    """For each unpenalized coefficient the only cluster that it affects, and otherwise −1."""
    owning_cluster, cluster = np.full(len(coef), -1), problem.grouping.sample.cluster
    if cluster is None:
        return owning_cluster
    axes = np.diag(np.linalg.norm(problem.steps, axis=0))
    for j, change in enumerate(problem.derivatives.differentiate(coef, axes)):
        touched = cluster[change != 0]
        if len(touched) and touched[0] == touched[-1] and not problem.penalty[j, j]:
            owning_cluster[j] = touched[0]
    return owning_cluster


def compute_nested_optimism(
    problem: CustomProblem, owning_cluster: Indices, row_scores: Array, information: Array
) -> Array:
    """Each cluster's optimism from its own coefficients, its rows' leverages taken as equal."""
    sample, nested = problem.grouping.sample, np.flatnonzero(owning_cluster >= 0)
    assert sample.cluster is not None
    scores = row_scores[nested] * (1.0 if sample.weight is None else sample.weight)
    squares = (scores * np.linalg.solve(information[np.ix_(nested, nested)], scores)).sum(axis=0)
    count = np.ones(len(squares)) if sample.count is None else sample.count
    rows = np.bincount(sample.cluster, count)
    leverage = np.bincount(owning_cluster[nested], minlength=len(rows)) / np.maximum(rows, TINY)
    return np.bincount(sample.cluster, squares * count) / (1 - np.minimum(leverage, MAX_LEVERAGE))
