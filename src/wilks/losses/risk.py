"""The binomial's log and identity links, whose predictor can leave the range of a probability.

Within a margin of 0 or 1, the variance function p(1 − p) is held at its value on the margin's
edge. That quasi-likelihood is concave and finite for every predictor, and its score is unbiased. As
the margins shrink, its maximizer tends to that of the likelihood under 0 ≤ p ≤ 1.
"""

import numpy as np

from wilks.arrays import Array
from wilks.losses.family import Derivatives

MIN_MARGIN = 1e-9
"""The margin of the likelihood itself. A narrower one leaves the information too few digits."""

MIN_LOG_WEIGHT = 1e-4
"""Under the log link an event has no curvature. This much keeps Newton's steps finite."""

type Margins = tuple[float, float]


def differentiate_identity_link(
    y: Array, eta: Array, margins: Margins, observed: bool, slope: bool
) -> Derivatives:
    mean = np.clip(eta, margins[0], 1 - margins[1])
    complement, is_inside = 1 - mean, mean == eta
    variance, excess = mean * complement, eta - mean
    criterion = y * np.log(mean) + (1 - y) * np.log(complement)
    criterion += excess * (y - mean - excess / 2) / variance
    if observed:
        success, failure = y / mean**2, (1 - y) / complement**2
        weight = np.where(is_inside, success + failure, 1 / variance)
        change = 2 * (failure / complement - success / mean)
    else:
        weight, change = 1 / variance, (mean - complement) / variance**2
    return Derivatives(
        criterion, (y - eta) / variance, weight, change * is_inside if slope else None
    )


def differentiate_log_link(
    y: Array, eta: Array, margins: Margins, observed: bool, slope: bool
) -> Derivatives:
    edge = np.minimum(eta, np.log1p(-margins[1]))
    mean, complement, is_inside = np.exp(eta), -np.expm1(edge), edge == eta
    criterion = y * edge + (1 - y) * np.log(complement)
    criterion += (y * (eta - edge) - (1 - complement) * np.expm1(eta - edge)) / complement
    weight, rate = mean / complement, np.where(is_inside, (1 + observed * mean) / complement, 1)
    if observed:
        weight *= np.where(is_inside, (1 - y) / complement + MIN_LOG_WEIGHT * complement * y, 1)
    residual = (y - 1 - np.expm1(eta)) / complement
    residual = np.where(eta < -1, (y - mean) / complement, residual)
    return Derivatives(criterion, residual, weight, weight * rate if slope else None)
