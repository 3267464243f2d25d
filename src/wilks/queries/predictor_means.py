"""Intervals for a mean that depends on several linear predictors, by the delta method."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from wilks.arrays import TINY, Array
from wilks.losses.multiple import MultiPredictorFamily
from wilks.queries.prediction_variance import PredictionVariance
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.pseudo_rows import combine_predictors


class MeanErrors(NamedTuple):
    """Means, their standard errors and degrees of freedom, each of shape (outcomes, rows)."""

    centre: Array
    errors: Array
    df: Array


@np.errstate(all="ignore")
def estimate_mean_errors(
    family: MultiPredictorFamily, variance: PredictionVariance, matrix: ModelMatrix
) -> MeanErrors:
    blocks = []
    for rows in matrix.split_blocks():
        jacobian, eta = matrix.evaluate_block(rows, variance.point.coef)
        eta = np.atleast_2d(eta)
        means, outcomes = np.atleast_2d(family.mean(eta)), []
        slopes = family.differentiate_mean(eta).reshape(len(eta), *means.shape)
        for mean, slope in zip(means, slopes.swapaxes(0, 1), strict=True):
            # The first predictor keeps a factor of 1, which its absorbed columns need.
            scale = np.where(slope[0] == 0, np.sqrt(TINY), slope[0])
            factors = np.r_[np.ones((1, len(scale))), slope[1:] / scale]
            errors, df = variance.compute_errors(
                combine_predictors(matrix.predictor, jacobian, factors)
            )
            outcomes.append((mean, errors * np.abs(scale), df))
        blocks.append(np.swapaxes(outcomes, 0, 1))
    return MeanErrors(*np.concatenate(blocks, axis=-1))


@np.errstate(all="ignore")
def compute_mean_limits(family: MultiPredictorFamily, centre: Array, half_width: Array) -> Array:
    """Return limits that are symmetric on the scale on which the mean's range is the whole line."""
    (low, high), signs = family.mean_range, np.array([-1.0, 1.0])[:, None]
    below, above = centre - low, high - centre
    if np.isfinite(low) and np.isfinite(high):
        offset = signs * half_width * (1 / below + 1 / above)
        limits = low + (high - low) * expit(logit(below / (high - low)) + offset)
    elif np.isfinite(low):
        limits = low + below * np.exp(signs * half_width / below)
    elif np.isfinite(high):
        limits = high - above * np.exp(-signs * half_width / above)
    else:
        limits = centre + signs * half_width
    # A mean that rounds to the end of its range has no error either.
    return np.where(np.isnan(limits), centre, limits)
