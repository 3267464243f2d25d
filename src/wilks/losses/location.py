"""What the robust losses of a residual share."""

import numpy as np

from wilks.arrays import Array
from wilks.losses.family import Family


class LocationFamily(Family):
    """A loss of y − η whose score is bounded."""

    link = "identity"
    known_dispersion = False
    level: float = 0.5
    supports_partitions = False

    def mean(self, eta: Array) -> Array:
        return eta

    def start(self, y: Array) -> tuple[Array, Array]:
        return y, np.ones(len(y))

    def compute_magnitude(self, y: Array) -> Array:
        return np.abs(y)
