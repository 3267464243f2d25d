"""The selection of a target's controls from many columns."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq, orth
from scipy.special import ndtri

from wilks.arrays import Array, Indices
from wilks.solvers.lasso.columns import LassoMatrix
from wilks.solvers.lasso.solver import LassoSolver

TARGET_FALSE_POSITIVES, RESPONSE_FALSE_POSITIVES = 1.0, 0.05
"""The expected numbers of irrelevant columns selected. One selected for the target only widens
the interval; one selected for the response lowers the residual variance, and so the coverage."""

THRESHOLD_MARGIN = 1.5
"""A column whose t statistic is within this of the threshold may be a false positive."""

MAX_CONTROL_FRACTION = 1 / 2
"""The maximum number of controls, as a fraction of the rows."""

COLLINEARITY_TOLERANCE = 1e-6
"""A unit column whose residual on other columns is below this is linearly dependent on them."""

MIN_PENALTY_RATIO, MAX_PENALTY_RATIO = 0.8, 0.99
"""The ratio of successive penalties: smaller is clipped, and larger has converged."""

MAX_COMPONENTS, POWER_STEPS = 12, 4
"""The rank and the number of power iterations of the search for common factors."""


class SelectedControls(NamedTuple):
    """The target and its controls, and the factor that corrects the standard error for them."""

    columns: Indices
    inflation: float = 1.0


def find_common_factors(columns: LassoMatrix) -> Array:
    """The principal components with outlying eigenvalues, one in each row.

    A factor common to all columns confounds each with all, so no sparse set of controls suffices.
    """
    all_columns, count = np.arange(columns.count), min(MAX_COMPONENTS, columns.rows // 4)
    basis = np.random.default_rng(0).normal(size=(count, columns.rows))
    for _ in range(POWER_STEPS):
        loadings = columns.dot_columns(all_columns, basis).T.copy()
        images = [columns.combine_columns(all_columns, row) for row in loadings]
        values, basis = np.linalg.svd(images, full_matrices=False)[1:]
    # Independent columns reach the edge of Marchenko and Pastur's law by chance.
    edge = (1 + math.sqrt(columns.count / columns.rows)) ** 2
    return basis[values > 2 * max(edge, values[-1])]


def select_controls(
    columns: LassoMatrix, response: Array, target: int, factors: Array
) -> SelectedControls | None:
    """The columns that predict the target, then the response. None if they are too many."""
    column = columns.get_columns(np.array([target]))[0]
    direct = _select_by_lasso(columns, column, np.array([target]), factors)
    if direct is None:
        return None
    indirect = _select_indirect_controls(columns, column, target, direct, factors)
    preselected = np.r_[target, direct, indirect]
    block = np.r_[factors, columns.get_columns(preselected)]
    basis = np.ascontiguousarray(orth(block.T, COLLINEARITY_TOLERANCE).T)
    selection = _select_forward(columns, response, basis)
    return selection and selection._replace(columns=np.r_[preselected, selection.columns])


def _compute_threshold(columns: LassoMatrix, false_positives: float) -> float:
    return -ndtri(false_positives / (2 * columns.count))


def _select_indirect_controls(
    columns: LassoMatrix, column: Array, target: int, direct: Indices, factors: Array
) -> Indices:
    """The columns that predict the part of the target that its ``direct`` controls explain.

    A control that depends on the target and on other columns, as a treatment does on its
    confounders, correlates the target with each of them, too weakly for the first lasso to detect.
    """
    if not len(direct):
        return direct
    block = np.r_[columns.get_columns(direct), factors]
    coef = lstsq(block.T, column, lapack_driver="gelsy")[0]
    explained = coef[: len(direct)] @ block[: len(direct)]
    explained /= np.linalg.norm(explained) or 1
    selection = _select_by_lasso(columns, explained, direct, factors)
    if selection is None or len(selection) + len(block) > MAX_CONTROL_FRACTION / 2 * columns.rows:
        return direct[:0]
    return selection[selection != target]


def _select_by_lasso(
    columns: LassoMatrix, column: Array, excluded: Indices, factors: Array
) -> Indices | None:
    """The lasso of a unit vector on the columns, at a penalty scaled to its residual norm."""
    column = column - factors @ column @ factors
    weights = np.ones(columns.count)
    weights[excluded] = np.inf
    solver = LassoSolver(columns, column, weights)
    selected, residual_norm = np.empty(0, np.intp), np.linalg.norm(column)
    threshold = _compute_threshold(columns, TARGET_FALSE_POSITIVES)
    while residual_norm > COLLINEARITY_TOLERANCE:
        residual_df = columns.rows - len(selected) - len(factors) - 1
        penalty = threshold * residual_norm / math.sqrt(residual_df)
        if penalty > MAX_PENALTY_RATIO * solver.penalty:
            break
        solver.solve_penalized(max(penalty, MIN_PENALTY_RATIO * solver.penalty))
        selected = np.flatnonzero(solver.coef)
        if len(selected) + len(factors) > MAX_CONTROL_FRACTION * columns.rows:
            return None
        block = np.r_[factors, columns.get_columns(selected)].T
        coef = lstsq(block, column, lapack_driver="gelsy")[0]
        residual_norm = np.linalg.norm(column - block @ coef)
    return selected


def _select_forward(columns: LassoMatrix, response: Array, basis: Array) -> SelectedControls | None:
    """Forward selection beyond an orthonormal basis.

    A lasso would shrink the target, and then choose columns for resembling what is left of it.
    """
    all_columns = np.arange(columns.count)
    threshold = _compute_threshold(columns, RESPONSE_FALSE_POSITIVES)
    residual = response - basis @ response @ basis
    residual_squares = 1 - np.sum(columns.dot_columns(all_columns, basis) ** 2, axis=1)
    gradient = columns.dot_columns(all_columns, residual[None])[:, 0]
    selected: list[int] = []
    while np.linalg.norm(residual) > 1e-12 * np.linalg.norm(response):
        is_independent = residual_squares > COLLINEARITY_TOLERANCE
        gains = gradient**2 / np.where(is_independent, residual_squares, np.inf)
        variance = residual @ residual / (columns.rows - len(basis) - 1)
        if gains.max() <= threshold**2 * variance:
            inflation = _compute_inflation(columns, response, basis, selected, variance, threshold)
            return SelectedControls(np.array(selected, np.intp), inflation)
        if len(basis) > MAX_CONTROL_FRACTION * columns.rows:
            return None
        selected.append(int(gains.argmax()))
        direction = columns.get_columns(np.array(selected[-1:]))[0]
        direction = direction - basis @ direction @ basis
        direction /= np.linalg.norm(direction)
        products = columns.dot_columns(all_columns, direction[None])[:, 0]
        projection = direction @ residual
        basis, residual = np.r_[basis, direction[None]], residual - projection * direction
        residual_squares -= products**2
        gradient = gradient - projection * products
    return SelectedControls(np.array(selected, np.intp))


def _compute_inflation(
    columns: LassoMatrix,
    response: Array,
    basis: Array,
    selected: list[int],
    variance: float,
    threshold: float,
) -> float:
    """The factor on the residual standard deviation that restores the marginal columns' gains."""
    selected_basis = basis[len(basis) - len(selected) :]
    inverse = np.linalg.inv(columns.dot_columns(np.array(selected, np.intp), selected_basis).T)
    squares = (inverse @ (selected_basis @ response)) ** 2 / np.sum(inverse**2, axis=1) / variance
    marginal = squares[squares < (threshold + THRESHOLD_MARGIN) ** 2]
    return math.sqrt(1 + marginal.sum() / (columns.rows - len(basis) - 1))
