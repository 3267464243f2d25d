"""Positive responses whose standard deviation is proportional to their mean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma

from wilks.arrays import Array
from wilks.losses.family import Derivatives, Family, Response


@dataclass(frozen=True)
class Gamma(Family):
    """Gamma regression with the log link.

    Examples
    --------
    >>> print(Gamma())
    gamma (log link)
    """

    name = "gamma"
    link = "log"
    canonical = False
    known_dispersion = False

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        log_ratio = np.log(y) - eta
        residual = np.expm1(log_ratio)
        weight = np.exp(log_ratio) if observed else np.ones(len(y))
        weight_slope = -weight * observed if slope else None
        return Derivatives(log_ratio - residual, residual, weight, weight_slope)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def start(self, y: Array) -> tuple[Array, Array]:
        return np.log(y + y.mean() / 1000), np.ones_like(y)

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        self.validate_range(y <= 0, y, label, "values above zero")
        return Response(y)

    def compute_reml_counts(self, dispersion: float, weight: Array) -> Array:
        shape = np.minimum(weight / dispersion, 1e6)
        return 2 * shape * (np.log(shape) - digamma(shape))
