"""Pointwise and simultaneous bands for a curve, allowing for smoothing bias."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from wilks.arrays import TINY, Array
from wilks.inference.design_effect import compute_design_effects, has_dependent_units
from wilks.problem import Point, Problem, Units, has_gaussian_errors

DRAW_COUNT = 8000
"""The normal draws from which the simultaneous critical value is estimated."""

BIAS_FRACTION = 0.3
"""Of the squared bias that a penalty implies. The caller has weakened that penalty fourfold, so
its prior overstates the curve's roughness severalfold."""

SPARSE_UNIT_COUNT = 8
"""A point has sparsity 1/2 with this many effective units, or a sixth of all if that is fewer."""

PROBE_COUNT = 34
"""The points at which effective units are counted; the rest are interpolated."""

MIN_CONTRIBUTION = 1e-3
"""Units with less than this fraction of every point add under a third of it to any 1/df."""


class CurveMse(NamedTuple):
    """A curve's mean squared error matrix over some points, and each point's degrees of freedom."""

    matrix: Array
    df: Array


class ConfidenceBands(NamedTuple):
    """Standard errors, and the half-widths of the two bands."""

    std_error: Array
    pointwise: Array
    simultaneous: Array


def sum_information_moments(information: Array, count: Array | None) -> Array:
    """Σd and Σd² over a block's units, for each row of their information d on some point."""
    counted = information if count is None else information * count
    return np.array([counted.sum(axis=1), np.einsum("ji,ji->j", counted, information)])


def count_effective_units(sums: Array) -> Array:
    """How many equal units would give these `sum_information_moments`."""
    return sums[0] ** 2 / (sums[1] + TINY)


def compute_sparsity(problem: Problem, effective_units: Array) -> Array:
    """From 0 at a point that many units carry to 1 at one that hardly any do."""
    threshold = min(SPARSE_UNIT_COUNT, problem.unit_count / 6)
    return 1 / (1 + (effective_units / threshold) ** 2)


def compute_allowances(
    problem: Problem, sandwich: Array, model_variance: Array, sparsity: Array
) -> Array:
    """Return the fractions of the model's variance and implied bias to add to the sandwich.

    Where a few units carry the curve, as in a thin tail, their residuals can all be small by
    chance and the bias is at its largest. There the model's variance is a lower bound, and all
    of the implied bias counts.
    """
    deficit = np.maximum(0, 1 - sandwich / (model_variance + TINY))
    if not has_gaussian_errors(problem):
        # A range without events has many rows, and still negligible residuals.
        sparsity = np.maximum(sparsity, deficit**2)
    return np.array([sparsity * deficit, BIAS_FRACTION + (1 - BIAS_FRACTION) * sparsity])


def estimate_curve_mse(problem: Problem, point: Point, gradients: Array) -> CurveMse:
    """Return the sandwich plus `compute_allowances`, reading the penalty as a prior."""
    point = problem.with_expected_information(point)
    if not has_dependent_units(problem):
        return _estimate_unit_mse(problem, point, gradients)
    matrix, df = _estimate_unit_mse(problem.unclustered(), point, gradients)
    probes = np.linspace(0, len(df) - 1, min(len(df), PROBE_COUNT)).astype(int)
    directions = point.inverse.solve(gradients[probes])
    norms = np.sqrt(np.vecdot(directions, gradients[probes]))
    if not (is_free := norms > 0).any():
        return CurveMse(matrix, df)
    effects = compute_design_effects(problem, point, directions[is_free] / norms[is_free, None])
    ratio, inverse_df = (
        np.interp(np.arange(len(df)), probes[is_free], values)
        for values in (effects.ratio, 1 / effects.df)
    )
    return CurveMse(matrix * np.sqrt(np.outer(ratio, ratio)), 1 / np.maximum(1 / df, inverse_df))


def _estimate_unit_mse(problem: Problem, point: Point, gradients: Array) -> CurveMse:
    # A few hundred points lie in the span of a few dozen basis functions.
    _, singular_values, basis = np.linalg.svd(gradients, full_matrices=False)
    basis = basis[singular_values > 1e-12 * singular_values[0]]
    variances, eigenvectors = np.linalg.eigh(point.inverse.solve(basis) @ basis.T)
    retained = variances > 1e-14 * variances[-1]
    whitener = (eigenvectors[:, retained] / np.sqrt(variances[retained])).T
    directions = point.inverse.solve(whitener @ basis)
    mixing = gradients @ directions.T
    probes = np.linspace(0, len(mixing) - 1, min(len(mixing), PROBE_COUNT)).astype(int)
    probed = mixing[probes] / (np.linalg.norm(mixing[probes], axis=1)[:, None] + TINY)
    probed = probed @ directions
    min_contribution = MIN_CONTRIBUTION * problem.estimate_dispersion(point)

    def sum_block(units: Units) -> tuple[Array, Array, Array]:
        scores = units.compute_scores(point.inverse, 0.5).dot(directions)
        contributions = units.compute_information(probed, point.inverse)
        count = units.get_counts(scores.shape[1])
        influential = np.einsum("ji,ji->i", scores, scores) > min_contribution
        influential |= contributions.max(axis=0) > MIN_CONTRIBUTION
        squares = np.square(mixing @ scores[:, influential])
        fourths = np.square(squares, out=squares) @ count[influential]
        meat = scores @ (scores if units.count is None else scores * count).T
        return meat, fourths, sum_information_moments(contributions, units.count)

    meat, fourths, moments = problem.map_units(sum_block, point)
    information = point.curvature.dot(directions) @ directions.T
    dispersion = meat.trace() / information.trace()
    sandwich, model_variance, bias = (
        mixing @ part @ mixing.T
        for part in (meat, dispersion * information, dispersion * (np.eye(len(meat)) - information))
    )
    unit_counts = np.interp(np.arange(len(mixing)), probes, count_effective_units(moments))
    sparsity = compute_sparsity(problem, unit_counts)
    allowances = compute_allowances(
        problem, sandwich.diagonal(), model_variance.diagonal(), sparsity
    )
    model_scale, bias_scale = (np.outer(scale, scale) for scale in np.sqrt(allowances))
    matrix = sandwich + model_scale * model_variance + bias_scale * bias
    # The other terms take their scale from the whole curve, so only the sandwich is noisy.
    df = 3 * matrix.diagonal() ** 2 / np.maximum(fourths, TINY) - 2
    return CurveMse(matrix, np.clip(df, 2, problem.unit_count - 1))


def compute_bands(mse: CurveMse, alpha: float) -> ConfidenceBands:
    """The simultaneous band gives every point the same small tail probability."""
    std_errors = np.sqrt(np.maximum(mse.matrix.diagonal(), 0))
    scale = np.where(std_errors > 0, std_errors, np.inf)
    eigenvalues, eigenvectors = np.linalg.eigh(mse.matrix / np.outer(scale, scale))
    retained = eigenvalues > 1e-9 * eigenvalues[-1]
    root = eigenvectors[:, retained] * np.sqrt(eigenvalues[retained])
    draws = root @ np.random.default_rng(0).standard_normal((DRAW_COUNT, root.shape[1])).T
    tail = min(alpha / 2, ndtr(-np.quantile(np.abs(draws, out=draws).max(axis=0), 1 - alpha)))
    pointwise, simultaneous = (-stdtrit(mse.df, p) * std_errors for p in (alpha / 2, tail))
    return ConfidenceBands(std_errors, pointwise, simultaneous)
