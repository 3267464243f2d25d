"""Counts."""

from dataclasses import dataclass

import numpy as np

from wilks.arrays import TINY, Array
from wilks.losses.family import Derivatives, Family, Response


@dataclass(frozen=True)
class Poisson(Family):
    """Poisson regression with the log link. The response need not be an integer.

    Examples
    --------
    >>> print(Poisson())
    poisson (log link)
    """

    name = "poisson"
    link = "log"
    limits = (0.0,)

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        mean = np.exp(eta)
        zero = y == 0
        # Written in mean/y, the deviance of a large count suffers no cancellation.
        ratio = mean / (y + zero)
        is_normal = ratio.min(initial=1) > TINY
        log_ratio = np.log(ratio) if is_normal else eta - np.log(y + zero)
        criterion = y * (log_ratio - (ratio - 1)) - mean * zero
        return Derivatives(criterion, y - mean, mean, mean if slope else None)

    def compute_residual(self, y: Array, eta: Array) -> Array:
        return y - np.exp(eta)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def start(self, y: Array) -> tuple[Array, Array]:
        mean = y + y.mean() / 4
        return np.log(mean) + y / mean - 1, mean

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        self.validate_range(y < 0, y, label, "counts of zero or more")
        return Response(y)

    def compute_magnitude(self, y: Array) -> Array:
        return 100 * y
