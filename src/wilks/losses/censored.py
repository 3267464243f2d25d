"""Censored responses: Tobit regression, and accelerated failure time models."""

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.special import log_ndtr, ndtr

from wilks.arrays import Array
from wilks.errors import DataError, OptionError
from wilks.losses.family import Derivatives, Response
from wilks.losses.location_scale import (
    LOG_ROOT_TWO_PI,
    ErrorTerms,
    LocationScaleFamily,
    differentiate_location_scale,
)
from wilks.losses.special import compute_expit, compute_softplus


def _differentiate_normal(z: Array, is_exact: Array) -> ErrorTerms:
    """The log density where ``is_exact`` is 1, and otherwise the log of the upper tail."""
    terms = ErrorTerms(-z * z / 2 - LOG_ROOT_TWO_PI, -z, np.ones(z.shape))
    rows = np.nonzero(is_exact == 0)
    log_tail = log_ndtr(-z[rows])
    hazard = np.exp(terms.value[rows] - log_tail)
    terms.value[rows], terms.slope[rows] = log_tail, -hazard
    terms.weight[rows] = np.clip(hazard * (hazard - z[rows]), 0, 1)
    return terms


@dataclass(frozen=True)
class Tobit(LocationScaleFamily):
    """Normal regression of a response that is censored at known limits.

    The coefficients are those of the latent response. Predictions and effects are those of the
    mean of the censored one.

    Parameters
    ----------
    left, right : float or None
        A response at or beyond a limit is censored there. None leaves that side uncensored.

    Examples
    --------
    >>> print(Tobit(left=0, right=4))
    tobit (censored at 0 and 4)
    """

    left: float | None = 0.0
    right: float | None = None
    name = "tobit"
    link = "censored"
    mean_predictors = ("scale",)
    can_separate = True

    def __post_init__(self) -> None:
        is_numeric = all(isinstance(limit, Real | None) for limit in (self.left, self.right))
        if not (is_numeric and self.mean_range[0] < self.mean_range[1]):
            raise OptionError(
                f"Tobit's left must be a number below right, not left={self.left!r} and "
                f"right={self.right!r}. Give left=None for a response censored only on the right."
            )

    @property
    def mean_range(self) -> tuple[float, float]:  # type: ignore[override]
        left, right = self.left, self.right
        return -np.inf if left is None else left, np.inf if right is None else right

    def __str__(self) -> str:
        limits = " and ".join(f"{limit:g}" for limit in self.mean_range if np.isfinite(limit))
        return f"tobit (censored at {limits or 'no limit'})"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        left, right = self.mean_range
        z, sign = (y - eta[0]) * np.exp(-eta[1]), np.where(y <= left, -1.0, 1.0)
        is_exact = ((left < y) & (y < right)).astype(float)
        terms = _differentiate_normal(sign * z, is_exact)
        terms = terms._replace(slope=sign * terms.slope)
        return differentiate_location_scale(z, eta[1], is_exact, terms, observed)

    def mean(self, eta: Array) -> Array:
        (left, right), scale = self.mean_range, np.exp(eta[1])
        mean = np.clip(eta[0], left, right)
        for sign, limit in (1, left), (-1, right):
            if np.isfinite(limit):
                # The normal loss function, at the distance that leaves it no cancellation.
                distance = np.abs(eta[0] - limit) / scale
                density = np.exp(-distance * distance / 2 - LOG_ROOT_TWO_PI)
                mean += sign * scale * (density - distance * ndtr(-distance))
        return mean

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = np.clip(super().response(values, levels, trials, label).values, *self.mean_range)
        if np.isin(y, self.mean_range).all():
            raise DataError(
                f"Every value of '{label}' is at or beyond a limit of {self}, so the scale is not "
                "identified. Check `left` and `right`, or use family='binomial'."
            )
        return Response(y)


class AcceleratedFailureTime(LocationScaleFamily):
    """log T = μ + σz for a right-censored time T. The prediction is exp(μ), as in survreg."""

    link = "log"
    censored = True
    can_separate = True
    mean_range = (0.0, np.inf)

    def __str__(self) -> str:
        return f"{self.name} (accelerated failure time)"

    @abstractmethod
    def differentiate_error(self, z: Array, status: Array) -> ErrorTerms:
        """Return the log density where ``status`` is 1, and otherwise the log survival."""

    def transform_response(self, y: Array) -> Array:
        return np.log(y)

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        log_time, status = np.log(y[0]), y[1]
        z = (log_time - eta[0]) * np.exp(-eta[1])
        terms = self.differentiate_error(z, status)
        terms = terms._replace(value=terms.value - status * log_time)
        return differentiate_location_scale(z, eta[1], status, terms, observed)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta[0])

    @np.errstate(all="ignore")
    def compute_log_cumulative_hazard(self, times: Array, eta: Array) -> tuple[Array, Array]:
        """Return it as rows by ``times``, and its derivative in each predictor."""
        inverse_scale = np.exp(-eta[1])[:, None]
        z = (np.log(times) - eta[0][:, None]) * inverse_scale
        log_survival, slope, _ = self.differentiate_error(z, np.zeros(z.shape))
        rate = slope / log_survival
        slopes = np.where(log_survival < 0, [-rate * inverse_scale, -rate * z], 0)
        return np.where(times > 0, np.log(-log_survival), -np.inf), slopes

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        self.validate_range(y <= 0, y, label, "times above zero")
        return Response(y)


@dataclass(frozen=True)
class Weibull(AcceleratedFailureTime):
    """Weibull regression. A hazard ratio is exp(−coefficient/scale).

    Examples
    --------
    >>> print(Weibull())
    weibull (accelerated failure time)
    """

    name = "weibull"

    def differentiate_error(self, z: Array, status: Array) -> ErrorTerms:
        cumulative_hazard = np.exp(z)
        value = status * z - cumulative_hazard
        return ErrorTerms(value, status - cumulative_hazard, cumulative_hazard)


@dataclass(frozen=True)
class LogNormal(AcceleratedFailureTime):
    """Log-normal regression of a censored time.

    Examples
    --------
    >>> print(LogNormal())
    lognormal (accelerated failure time)
    """

    name = "lognormal"

    def differentiate_error(self, z: Array, status: Array) -> ErrorTerms:
        return _differentiate_normal(z, status)


@dataclass(frozen=True)
class LogLogistic(AcceleratedFailureTime):
    """Log-logistic regression of a censored time.

    Examples
    --------
    >>> print(LogLogistic())
    loglogistic (accelerated failure time)
    """

    name = "loglogistic"

    def differentiate_error(self, z: Array, status: Array) -> ErrorTerms:
        rate = (1 + status) * compute_expit(z)
        value = status * z - (1 + status) * compute_softplus(z)
        return ErrorTerms(value, status - rate, rate * compute_expit(-z))
