"""A joint test from the default intervals of canonical contrasts.

A restricted fit needs one solution and independent units. Targets at their variance limit each have
their own solution, and a time series has few independent blocks. The contrasts diagonalize REML's
covariance together with the undersmoothed one, or with the lag-1 products of their row weights. So
they are the same however the hypothesis is written, and so are their intervals.
"""

from functools import partial

import numpy as np
from scipy.special import ndtri

from wilks.arrays import TINY, Array
from wilks.inference.analysis import Analysis
from wilks.inference.covariance import compute_covariance
from wilks.inference.joint import JointTestResult, QuadraticFormCumulants
from wilks.inference.reported import CALIBRATED, compute_correlation
from wilks.inference.restricted import Restriction, WhitenedRestriction
from wilks.inference.serial import SerialEstimator, is_serial
from wilks.problem import Target
from wilks.stacked import StackedProblem

TIE_BREAKING_WEIGHT = 1e-3
"""Of the rows' sandwich, which orders the contrasts that are equally persistent, as in a panel."""


def run_contrast_test(analysis: Analysis, restriction: Restriction) -> JointTestResult | None:
    """Sum the contrasts' squared normal scores. Return None where a restricted fit serves."""
    if (contrasts := _find_contrasts(analysis, restriction)) is None:
        return None
    intervals = analysis.compute_intervals(contrasts, CALIBRATED)
    p_values = np.array([interval.compute_p_value() for interval in intervals])
    if np.isnan(p_values).any():
        return None
    statistic = float(np.square(ndtri(np.maximum(p_values, TINY) / 2)).sum())
    correlation = compute_correlation(analysis.compute_estimate_covariance(contrasts, None))
    cumulants = QuadraticFormCumulants.from_covariance(correlation)
    return JointTestResult(statistic, len(contrasts), cumulants.compute_tail_probability(statistic))


def _find_contrasts(analysis: Analysis, restriction: Restriction) -> list[Target] | None:
    problem, point = analysis.undersmoothed
    is_undersmoothed = point is not analysis.point and point.penalty.any()
    is_stacked = isinstance(problem, StackedProblem)
    if not (is_undersmoothed or is_stacked or is_serial(problem)):
        return None
    whitened = WhitenedRestriction.from_point(analysis.expected_point, restriction)
    directions = point.inverse.solve(whitened.gradients)

    def diagonalize_matrix(matrix: Array) -> list[Target]:
        rows = np.linalg.eigh(matrix)[1].T @ whitened.whitener
        functions = (partial(_evaluate_contrast, restriction, row) for row in rows)
        return [Target("contrast", function, restriction.linear) for function in functions]

    if is_stacked:
        return diagonalize_matrix(
            compute_covariance(problem, point, whitened.gradients, "nonrobust")
        )
    if is_undersmoothed:
        contrasts = diagonalize_matrix(directions @ whitened.gradients.T)
        if any(each.point is not point for each in analysis.get_target_solutions(contrasts)):
            return contrasts
    if not is_serial(problem):
        return None
    persistence = SerialEstimator(problem, point).compute_lagged_products(directions)
    sandwich = compute_covariance(problem, point, whitened.gradients, "HC0")
    return diagonalize_matrix(
        persistence + TIE_BREAKING_WEIGHT * sandwich / (sandwich.trace() + TINY)
    )


def _evaluate_contrast(
    restriction: Restriction, weights: Array, coef: Array
) -> tuple[float, Array]:
    values, gradients = restriction.evaluate(coef)
    return float(weights @ values), weights @ gradients
