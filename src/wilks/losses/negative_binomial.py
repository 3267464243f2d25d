"""Counts that vary more than Poisson's."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import digamma

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.losses.family import Derivatives
from wilks.losses.poisson import Poisson


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Negative binomial regression with the log link. The variance is μ + μ²/shape.

    Parameters
    ----------
    shape : float, optional
        R's ``theta``. By default it is estimated. Infinity gives Poisson regression.

    Examples
    --------
    >>> print(NegativeBinomial(shape=2))
    negative_binomial (log link, shape 2)
    """

    shape: float | None = None
    name = "negative_binomial"
    canonical = False

    def __post_init__(self) -> None:
        if self.shape is not None and not (isinstance(self.shape, Real) and self.shape > 0):
            raise OptionError(
                f"The negative binomial's shape must be above zero, not {self.shape!r}. Leave it "
                "out to have it estimated."
            )

    def __str__(self) -> str:
        shape = "estimated" if self.shape is None else f"{self.shape:.5g}"
        return f"{self.name} (log link, shape {shape})"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        shape = self.shape
        assert shape is not None
        if np.isinf(shape):
            return super().derivatives(y, eta, observed=observed, slope=slope)
        mean = np.exp(eta)
        probability = shape / (shape + mean)
        # Written so that neither large counts nor a large shape cancel the deviance's digits.
        zero = y == 0
        log_ratio = (eta - np.log(y + zero)) * ~zero
        criterion = -y * np.log1p(shape * np.expm1(-log_ratio) / (y + shape))
        criterion -= shape * np.log1p((y * np.expm1(log_ratio) + mean * zero) / (y + shape))
        weight = mean * probability
        if observed:
            weight *= (y + shape) / (mean + shape)
        weight_slope = weight * ((1 + observed) * probability - observed) if slope else None
        return Derivatives(criterion, (y - mean) * probability, weight, weight_slope)

    def compute_residual(self, y: Array, eta: Array) -> Array:
        assert self.shape is not None
        mean = np.exp(eta)
        return (y - mean) / (1 + mean / self.shape)


def compute_shape_score(shape: float, y: Array, mean: Array) -> Array:
    """Each row's derivative of the log likelihood in the shape."""
    excess = (y - mean) / (mean + shape)
    if shape < 100:
        gammas = digamma(y + shape) - digamma(shape) - np.log1p(y / shape)
    else:
        # Stirling's series, since the digammas cancel to a few digits when the shape is large.
        low, high = 1 / shape, 1 / (y + shape)
        gammas = y * low * high * (1 / 2 + (low + high) * (1 / 12 - (low**2 + high**2) / 120))
    return gammas + np.log1p(excess) - excess
