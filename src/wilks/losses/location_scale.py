"""Normal responses with a predictor for their scale, and what censored families share with them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import DataError
from wilks.losses.family import Derivatives
from wilks.losses.multiple import BoundaryFit, MultiPredictorFamily, stack_start

LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2

MIN_RELATIVE_SCALE = 1e-9
"""A scale below this fraction of the response's standard deviation has diverged to zero."""


class ErrorTerms(NamedTuple):
    """The log density or log tail probability of a standardized error z, and its derivatives."""

    value: Array
    slope: Array
    weight: Array  # minus the second derivative; never negative


class LocationScaleFamily(MultiPredictorFamily):
    """A response μ + σz, with predictors for μ and log σ."""

    extra_predictors = ("scale",)
    natural_parameters = frozendict(scale=np.exp)

    def transform_response(self, y: Array) -> Array:
        """Return the response on the scale of μ."""
        return y

    def start(self, y: Array) -> tuple[Array, Array]:
        values = self.transform_response(y)
        if not (sd := values.std()) > 0:
            raise DataError(
                f"The response is the same in every row used, so the {self.name} family has no "
                "scale to estimate. Check its coding."
            )
        return stack_start(len(y), (values, sd**-2), (np.log(sd), 2))

    def compute_scales(self, eta: Array) -> Array:
        return np.array([np.exp(eta[1]), np.ones(eta.shape[1])])

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        if np.exp(eta[1].min()) < MIN_RELATIVE_SCALE * self.transform_response(y).std():
            raise DataError(
                "The model fits some rows exactly, so their scale tends to zero and the "
                f"{self.name} likelihood has no maximum. Remove terms, or merge rare levels."
            )
        return None


def differentiate_location_scale(
    z: Array, log_scale: Array, is_exact: Array | float, terms: ErrorTerms, observed: bool
) -> Derivatives:
    """Return the derivatives in (μ, log σ). ``is_exact`` is 1 for a density and 0 for a tail.

    The log likelihood is concave in (μ/σ, 1/σ). Its Hessian there gives the semidefinite weight,
    which differs from the observed one by multiples of the scores.
    """
    value, slope, weight = terms
    inverse_scale = np.exp(-log_scale)
    score = np.array([-slope * inverse_scale, -slope * z - is_exact])
    cross, scale_weight = weight * z * inverse_scale, weight * z * z + is_exact
    if observed:
        cross, scale_weight = cross + score[0], scale_weight + score[1]
    information = np.array([[weight * inverse_scale**2, cross], [cross, scale_weight]])
    return Derivatives(value - is_exact * log_scale, score, information)


@dataclass(frozen=True)
class GaussianLocationScale(LocationScaleFamily):
    """What ``family="gaussian"`` becomes with ``formulas={"scale": ...}``, which models log σ."""

    name = "gaussian_location_scale"
    link = "identity"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        z = (y - eta[0]) * np.exp(-eta[1])
        terms = ErrorTerms(-z * z / 2 - LOG_ROOT_TWO_PI, -z, np.ones(len(z)))
        loss = differentiate_location_scale(z, eta[1], 1.0, terms, observed)
        if not observed:
            loss.weight[0, 1], loss.weight[1] = 0, [[0], [2]]
        return loss

    def mean(self, eta: Array) -> Array:
        return eta[0]
