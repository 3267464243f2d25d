"""Warm starts for the quantile solver. They affect its speed, but not its accuracy."""

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.solvers.quantile.design import QuantileDesign
from wilks.solvers.quantile.program import (
    QuantileProgram,
    compute_order_statistic,
    compute_robust_scale,
    follow_central_path,
)

MAX_ITERATIONS = 8
TIED_BAND_RATIO = 0.1
"""A band this much narrower than expected may contain rows that are tied on the fit."""

MAX_DISTINCT_FRACTION = 0.8
"""If more of the probed rows are distinct, a full pass to find duplicates is skipped."""

SAMPLE_SIZE = 20_000
"""The number of residuals from which a band's width is estimated."""


def compute_inverse_root(matrix: Array) -> Array:
    """Columns B that span what a Gram matrix determines, with BBᵀ its inverse there."""
    scale = np.sqrt(matrix.diagonal())
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None])
    nonzero = values > 1e-14 * values[-1]
    return vectors[:, nonzero] / np.sqrt(values[nonzero]) / scale[:, None]


def restrict_rows(program: QuantileProgram, rows: Indices) -> QuantileProgram:
    """The program of some rows, weighted up to stand for all."""
    weights = program.weights[rows]
    weights *= program.weights.sum() / weights.sum()
    design = program.design.take(rows)
    return QuantileProgram(design, program.response[rows], weights, program.level, program.penalty)


def find_duplicate_rows(
    design: QuantileDesign, response: Array, probes: int
) -> tuple[Indices, Indices] | None:
    """If most rows are duplicates: the first index of each distinct row, and each row's code.

    Equal rows have equal residuals from a random fit, and in all likelihood no others do.
    """
    probe_rows = np.arange(0, len(response), len(response) // probes | 1)
    probed, max_distinct = response[probe_rows], MAX_DISTINCT_FRACTION * len(probe_rows)
    if len(pd.unique(probed)) > max_distinct:
        return None
    fit = np.random.default_rng(0).normal(size=design.width) * compute_robust_scale(probed)
    if len(pd.unique(probed - design.take(probe_rows).dot(fit))) > max_distinct:
        return None
    codes, distinct = pd.factorize(response - design.dot(fit))
    if len(distinct) > len(response) / 2:
        return None
    return np.searchsorted(np.maximum.accumulate(codes), np.arange(len(distinct))), codes


def winsorize(response: Array, weights: Array | None = None) -> Array:
    """The response with its extreme values clipped."""
    low, high = (compute_order_statistic(response, fraction, weights) for fraction in (0.1, 0.9))
    margin = 10 * (high - low) or np.inf
    return response.clip(low - margin, high + margin)


def fit_least_squares(program: QuantileProgram) -> Array:
    """The penalized least-squares fit to the winsorized response."""
    low, high = (compute_order_statistic(program.response, fraction) for fraction in (0.1, 0.9))
    # The check loss has a curvature of about one over the response's spread.
    penalty = np.diag(program.penalty * (high - low or 1.0))
    basis = compute_inverse_root(program.design.compute_gram(program.weights) + penalty)
    moments = program.design.transposed_dot(program.weights * winsorize(program.response))
    return basis @ (moments @ basis)


def compute_band_width(residuals: Array, fraction: float) -> float:
    """The distance from zero within which about ``fraction`` of the residuals lie."""
    sample = np.abs(residuals[:: len(residuals) // SAMPLE_SIZE | 1])
    return compute_order_statistic(sample, fraction)


def run_smoothed_newton(program: QuantileProgram, start: Array, rows: int) -> tuple[Array, Array]:
    """Coefficients and residuals so near the optimum that about ``rows`` signs are uncertain.

    The check loss is smoothed over a band about zero, which narrows as the steps shorten.
    """
    coefficients, residuals = start, program.compute_residuals(start)
    band, typical = 4 * rows, compute_robust_scale(residuals[:: len(residuals) // 1000 | 1])
    rounding = 1e-9 * max(typical, compute_band_width(program.response, 0.5))
    for _ in range(MAX_ITERATIONS):
        fraction = band / len(residuals)
        width = compute_band_width(residuals, fraction)
        inside = np.flatnonzero(np.abs(residuals) <= width)
        if width <= rounding:
            break  # so many rows lie on the fit that they determine it
        if width < TIED_BAND_RATIO * typical * fraction and program.weights[inside].any():
            # Steps only approach such a fit, and the rows inside the band give it at once.
            tied = restrict_rows(program, inside[program.weights[inside] > 0])
            interpolating = follow_central_path(tied, coefficients)[0]
            new_residuals = program.compute_residuals(interpolating)
            if compute_band_width(new_residuals, fraction) <= rounding:
                return interpolating, new_residuals
        curvature = program.design.take(inside).compute_gram(program.weights[inside])
        basis = compute_inverse_root(curvature / (2 * width) + np.diag(program.penalty))
        scores = _compute_smoothed_scores(residuals, width, program.level)
        descent = program.compute_dual_residual(coefficients, scores)
        step = basis @ (descent @ basis)
        fitted_change = program.design.dot(step)
        length, residuals = _search_line(
            program, coefficients, residuals, step, fitted_change, width, float(descent @ step)
        )
        coefficients = coefficients + length * step
        # A step leaves an error of a small part of its length, unless it exceeds the band's width.
        if length == 1 and compute_band_width(fitted_change, 0.9) < 2 * width:
            if band == rows or len(fitted_change) > 100 * rows:
                break
            band = rows
    return coefficients, residuals


def _compute_smoothed_scores(residuals: Array, width: float, level: float) -> Array:
    """The derivative of the check loss, smoothed within `width` of zero."""
    scores = residuals * (0.5 / width)
    scores += level - 0.5
    return scores.clip(level - 1, level, out=scores)


def _search_line(
    program: QuantileProgram,
    coefficients: Array,
    residuals: Array,
    step: Array,
    fitted_change: Array,
    width: float,
    first_rate: float,
) -> tuple[float, Array]:
    """A step length that does not overshoot by much, and the residuals there."""
    length, trial = 1.0, residuals - fitted_change
    while length > 1e-6:
        scores = _compute_smoothed_scores(trial, width, program.level)
        scores *= program.weights
        rate = scores @ fitted_change - (program.penalty * step) @ (coefficients + length * step)
        if rate >= -0.5 * first_rate:
            return length, trial
        length *= max(0.1, first_rate / (first_rate - float(rate)))
        trial = residuals - length * fitted_change
    return 0.0, residuals
