"""Least squares."""

from dataclasses import dataclass

import numpy as np

from wilks.arrays import Array
from wilks.losses.family import Derivatives, Family


@dataclass(frozen=True)
class Gaussian(Family):
    """Least squares, for a response on any scale.

    Examples
    --------
    >>> print(Gaussian())
    gaussian (identity link)
    """

    name = "gaussian"
    link = "identity"
    quadratic = True
    known_dispersion = False

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        residual = y - eta
        criterion = residual * residual
        criterion *= -0.5
        weight_slope = np.zeros(len(y)) if slope else None
        return Derivatives(criterion, residual, np.ones(len(y)), weight_slope)

    def compute_residual(self, y: Array, eta: Array) -> Array:
        return y - eta

    def mean(self, eta: Array) -> Array:
        return eta

    def start(self, y: Array) -> tuple[Array, Array]:
        return y, np.ones_like(y)

    def compute_magnitude(self, y: Array) -> Array:
        return y * y
