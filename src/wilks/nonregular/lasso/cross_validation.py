"""A lasso's cross-validation. Each fold learns its own centres and scales, so nothing leaks."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.nonregular.lasso.path import LassoProblem
from wilks.parallel.passes import split_rows, sum_over_blocks
from wilks.progress import track_progress
from wilks.solvers.lasso.columns import DenseOrSparse, compute_gram_root

BLOCK_ENTRIES, MAX_MOMENT_ENTRIES = 2**18, 10_000_000
"""Memory limits: the entries of one block of rows, and of all folds' moment matrices."""


def cross_validate(
    problem: LassoProblem, matrix: DenseOrSparse, fold: Indices, penalties: Array
) -> pd.DataFrame:
    """Each penalty's mean squared error on held-out rows, and its standard error over folds."""
    folds = [rows for rows in np.split(np.argsort(fold), np.bincount(fold).cumsum()) if len(rows)]
    score_folds = _score_folds_by_rows
    moment_entries = len(folds) * matrix.shape[1] ** 2
    if problem.is_tall and isinstance(matrix, np.ndarray) and moment_entries < MAX_MOMENT_ENTRIES:
        score_folds = _score_folds_by_moments
    fold_errors = score_folds(problem, matrix, folds, penalties)
    errors = np.array([*track_progress(fold_errors, len(folds), "Cross-validation")])
    sizes = [*map(len, folds)]
    mean = np.average(errors, axis=0, weights=sizes)
    variance = np.average((errors - mean) ** 2, axis=0, weights=sizes) / (len(folds) - 1)
    index = pd.Index(penalties, name="penalty")
    return pd.DataFrame({"mean_square": mean, "std_error": np.sqrt(variance)}, index)


def _score_folds_by_rows(
    problem: LassoProblem, matrix: DenseOrSparse, folds: Sequence[Indices], penalties: Array
) -> Iterator[Array]:
    for test in folds:
        rows = np.delete(np.arange(len(problem.y)), test)
        train = type(problem)(matrix[rows], problem.y[rows], problem.intercept, problem.standardize)
        intercepts, slopes = train.compute_coefficients(penalties)
        active = np.flatnonzero(slopes.any(axis=0))
        predicted = intercepts + matrix[test][:, active] @ slopes[:, active].T
        yield problem.compute_losses(problem.y[test, None], predicted).mean(axis=0)


def _score_folds_by_moments(
    problem: LassoProblem, matrix: Array, folds: Sequence[Indices], penalties: Array
) -> Iterator[Array]:
    """From one pass, for each fold's cross-products of a constant, the columns and the response."""

    def compute_moments(rows: Indices) -> Array:
        centred = matrix[rows] - problem.columns.centre, problem.y[rows] - problem.response_mean
        block = np.column_stack([np.ones(len(rows)), *centred])
        return block.T @ block

    length = max(1024, BLOCK_ENTRIES // matrix.shape[1])

    def sum_moments(rows: Indices) -> Array:
        blocks = [rows[block] for block in split_rows(len(rows), length)]
        return sum_over_blocks(compute_moments, blocks)

    moments = np.array([sum_moments(np.sort(rows)) for rows in folds])
    for index, test in enumerate(moments):
        train = np.delete(moments, index, axis=0).sum(axis=0)
        means = train[0, 1:] / train[0, 0] * problem.intercept
        scatter = train[1:, 1:] - train[0, 0] * np.outer(means, means)
        # What centring leaves of a column that is constant in these rows is rounding error.
        varies = scatter.diagonal() > 1e-11 * train.diagonal()[1:]
        root = compute_gram_root(scatter * np.outer(varies, varies))
        row_count = int(train[0, 0])
        compressed = LassoProblem(root[:, :-1], root[:, -1], False, problem.standardize, row_count)
        contrasts = np.c_[-compressed.compute_coefficients(penalties)[1], np.ones(len(penalties))]
        contrasts = np.c_[-contrasts @ means, contrasts]
        yield np.maximum((contrasts @ test * contrasts).sum(axis=1), 0) / test[0, 0]
