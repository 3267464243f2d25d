"""Least squares that resists outliers in the response."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.losses.family import Derivatives
from wilks.losses.location import LocationFamily


@dataclass(frozen=True)
class Huber(LocationFamily):
    """Huber's M-estimator, with the residuals' median absolute size as their scale.

    Parameters
    ----------
    threshold : float
        How many scales (k) from the fit the loss turns from quadratic to linear. The default
        keeps 95% of the efficiency of least squares under normal errors.

    Examples
    --------
    >>> print(Huber(threshold=2))
    huber (threshold 2)
    """

    threshold: float = 1.345
    name = "huber"
    canonical = False

    def __post_init__(self) -> None:
        if not isinstance(self.threshold, Real) or not 0 < self.threshold < np.inf:
            raise OptionError(
                f"Huber's threshold must be a positive number, as in 1.345, not {self.threshold!r}."
            )

    def __str__(self) -> str:
        return f"huber (threshold {self.threshold:g})"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        """For a response and a predictor in units of the scale."""
        residual = y - eta
        score = residual.clip(-self.threshold, self.threshold)
        weight_slope = np.zeros(len(y)) if slope else None
        criterion = score * (score / 2 - residual)
        return Derivatives(criterion, score, (score == residual) * 1.0, weight_slope)
