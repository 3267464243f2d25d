"""Weak identification: whether the data reject an infinite value of a target."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc, stdtr

from wilks.arrays import TINY, Array
from wilks.inference.interval import Interval, ProfileCurve
from wilks.problem import EstimatingEquations, Point, Units

MAX_INFINITY_P_VALUE = 1e-3
"""Above this a target is weakly identified. With one instrument it is a first-stage F of 10.8."""

MIN_ABSOLUTE_SLOPE = 1.05
"""Slopes that sum to 1, and whose absolute values sum to less than this, hardly cancel."""

NEGATIVE_SLOPE_FACTOR = 8
"""Normal slopes of 15 clusters at an F of 10 have an eighth of their variance below zero."""

INVERTED_TEST_ADVICE = "Report the interval: the estimate and its standard error can mislead."

EQUATIONS_ADVICE = (
    "With nonlinear or overidentified equations even a bounded interval may cover too rarely. For "
    "a linear model, use wilks.fit with a formula such as 'y ~ x | price ~ z'."
)


def mark_weak_identification(interval: Interval, infinity_p_value: float, advice: str) -> Interval:
    """Return ``interval`` with a notice and unbounded where infinity is accepted, if it is weak."""
    if not infinity_p_value > MAX_INFINITY_P_VALUE:
        return interval
    notice = (
        f"is weakly identified, as by weak instruments: the test of no identification has p = "
        f"{infinity_p_value:.2g}, and the interval is unbounded at any smaller alpha. {advice}"
    )
    notice += f" It also {interval.notice}" if interval.notice else ""
    return replace(interval, pole_p_value=infinity_p_value, notice=notice)


@dataclass(frozen=True)
class FiellerProfile:
    """``curve`` with its signed root r divided by √(1 − 2ρτr + τ²r²), as in Fieller's interval.

    τ is the ``noise`` of the slope, and ρ its ``correlation`` with the score. The root is at most
    its value at infinity, 1/τ, so that it describes the convex hull of the confidence set.
    """

    curve: ProfileCurve
    centre: float
    noise: float
    correlation: float

    def compute_root(self, value: float) -> float:
        root = self.curve.compute_root(value)
        scaled = np.copysign(root, value - self.centre) * self.noise
        spread = np.hypot(scaled - self.correlation, np.sqrt(1 - self.correlation**2))
        return float(min(root / max(spread, TINY), 1 / self.noise))

    def find_limit(self, sign: int, root: float) -> float:
        if (scaled := root * self.noise) >= 1:
            return sign * np.inf
        shift = sign * self.correlation * scaled
        return self.curve.find_limit(sign, root / (shift + np.sqrt(1 - scaled**2 + shift**2)))


def add_slope_uncertainty(
    problem: EstimatingEquations, point: Point, direction: Array, interval: Interval
) -> Interval:
    """Test each value of a target with the variance that the equations have at that value.

    Along its ``direction`` a unit's score is e_i − δd_i, and the slopes d_i sum to 1. For one
    instrument 1/Σ(d_i − d̄)² is the robust first-stage F, and the test is Anderson and Rubin's.
    Slopes of one sign, as in least squares, cannot cancel however much they vary. So their variance
    is capped at a multiple of the negative slopes' sum of squares.
    """

    def sum_products(units: Units) -> Array:
        slopes = units.compute_signed_information(direction, point.inverse)
        (scores,) = units.compute_scores(point.inverse).dot(direction[None])
        products = slopes**2, np.minimum(slopes, 0) ** 2, slopes * scores, scores**2
        return np.array([units.compute_total(each) for each in products])

    squares, negative_squares, cross, score_squares = problem.map_units(sum_products, point)
    squares -= 1 / problem.unit_count
    variance = min(squares, NEGATIVE_SLOPE_FACTOR * negative_squares)
    if not (variance > 0 and score_squares > 0) or interval.curve is None:
        return interval
    correlation = float(np.clip(cross / np.sqrt(squares * score_squares), -1, 1))
    noise = float(np.sqrt(variance / interval.kappa))
    curve = FiellerProfile(interval.curve, interval.estimate, noise, correlation)
    # Each further equation adds its own noise to the estimated slope.
    df = 1 + problem.overidentification_count
    p_value = max(
        fdtrc(df, max(problem.unit_count - df, 1), 1 / variance / df),
        2 * stdtr(interval.df, -(variance**-0.5)),
    )
    interval = replace(interval, curve=curve)
    return mark_weak_identification(interval, float(p_value), EQUATIONS_ADVICE)
