"""Binary responses, and successes out of trials."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr

from wilks.arrays import Array
from wilks.errors import DataError, format_names
from wilks.linalg.kernels import jit
from wilks.losses import risk
from wilks.losses.family import Derivatives, Family, Response
from wilks.losses.special import compute_expit
from wilks.options import validate_choice

EVENT_LABELS = {"true", "yes", "y", "t", "1"}

type LogProbabilityTerms = tuple[Array, Array, Array, Array]
"""The log of one outcome's probability, and its first three derivatives in η."""


def _differentiate_log_ndtr(eta: Array) -> LogProbabilityTerms:
    value = log_ndtr(eta)
    first = np.exp(-eta * eta / 2 - value) / np.sqrt(2 * np.pi)
    second = -first * (first + eta)
    return value, first, second, -second * (2 * first + eta) - first


def _differentiate_probit(eta: Array) -> tuple[LogProbabilityTerms, LogProbabilityTerms]:
    value, first, second, third = _differentiate_log_ndtr(-eta)
    return _differentiate_log_ndtr(eta), (value, -first, second, -third)


def _differentiate_cloglog(eta: Array) -> tuple[LogProbabilityTerms, LogProbabilityTerms]:
    rate = np.exp(np.clip(eta, -600, 600))
    probability = -np.expm1(-rate)
    first = rate * np.exp(-rate) / probability
    factor = np.where(rate < 1e-6, -rate / 2, 1 - rate - first)
    second = first * factor
    event = np.log(probability), first, second, second * factor - first * (rate + second)
    return event, (-rate, -rate, -rate, -rate)


class BinomialLink(NamedTuple):
    """A link, with the predictor and weight that regress the initial fit at y = 0 and y = 1."""

    mean: Callable[[Array], Array]
    log_probabilities: Callable[[Array], tuple[LogProbabilityTerms, LogProbabilityTerms]] | None
    start: tuple[float, float]
    start_weight: float
    differentiate: Callable[[Array, Array, risk.Margins, bool, bool], Derivatives] | None = None
    limits: tuple[float, ...] = (0.0, 1.0)


LINKS = {
    "logit": BinomialLink(compute_expit, None, (-2.4, 2.4), 0.19),
    "probit": BinomialLink(ndtr, _differentiate_probit, (-1.4, 1.4), 0.54),
    "cloglog": BinomialLink(
        lambda eta: -np.expm1(-np.exp(eta)), _differentiate_cloglog, (-2.0, 1.0), 0.45
    ),
    "log": BinomialLink(
        lambda eta: np.exp(np.minimum(eta, 0)),
        None,
        (-2.0, -0.3),
        0.5,
        risk.differentiate_log_link,
        (0.0,),
    ),
    "identity": BinomialLink(
        lambda eta: np.clip(eta, 0, 1), None, (0.0, 1.0), 4.0, risk.differentiate_identity_link, ()
    ),
}


@dataclass(frozen=True)
class Binomial(Family):
    """Regression of a binary response, a proportion, or successes out of ``trials``.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "log", "identity"}
        The last two give log risk ratios and risk differences.

    Examples
    --------
    >>> print(Binomial(link="probit"))
    binomial (probit link)
    """

    link: str = "logit"
    name = "binomial"
    margins = (risk.MIN_MARGIN, risk.MIN_MARGIN)

    def __post_init__(self) -> None:
        validate_choice("link", self.link, LINKS)

    @property
    def canonical(self) -> bool:  # type: ignore[override]
        return self.link == "logit"

    @property
    def limits(self) -> tuple[float, ...]:  # type: ignore[override]
        return LINKS[self.link].limits

    @property
    def is_constrained(self) -> bool:
        """Whether a finite predictor can give a probability of 0 or 1."""
        return LINKS[self.link].differentiate is not None

    @property
    def supports_partitions(self) -> bool:  # type: ignore[override]
        return not self.is_constrained

    @property
    def has_conditional_likelihood(self) -> bool:
        return False

    @property
    def mean_name(self) -> str:
        return f"binomial {self.link}" if self.is_constrained else self.link

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        if (differentiate := LINKS[self.link].differentiate) is not None:
            return differentiate(y, eta, self.margins, observed, slope)
        log_probabilities = LINKS[self.link].log_probabilities
        if log_probabilities is None:
            return _differentiate_logit(y, eta, slope)
        success, failure = log_probabilities(eta)
        value, first, second, third = (
            y * a + (1 - y) * b for a, b in zip(success, failure, strict=True)
        )
        if observed:
            return Derivatives(value, first, np.maximum(-second, 0), -third if slope else None)
        weight_slope = -success[2] * failure[1] - success[1] * failure[2] if slope else None
        return Derivatives(value, first, -success[1] * failure[1], weight_slope)

    def compute_residual(self, y: Array, eta: Array) -> Array:
        if not self.canonical:
            return super().compute_residual(y, eta)
        mean = compute_expit(eta)
        return np.subtract(y, mean, out=mean)

    def mean(self, eta: Array) -> Array:
        return LINKS[self.link].mean(eta)

    @classmethod
    def get_inverse_links(cls) -> dict[str, Callable[[Array], Array]]:
        return {cls(name).mean_name: link.mean for name, link in LINKS.items()}

    def start(self, y: Array) -> tuple[Array, Array]:
        link = LINKS[self.link]
        low, high = link.start
        return low + (high - low) * y, np.full_like(y, link.start_weight, dtype=float)

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        if levels is not None:
            if len(levels) > 2 or trials is not None:
                raise DataError(
                    f"The response '{label}' holds the labels {format_names(levels, 4)}, but the "
                    "binomial family needs two labels, or a count with its trials."
                )
            is_event_label = [level.strip().casefold() in EVENT_LABELS for level in levels]
            event = is_event_label.index(True) if sum(is_event_label) == 1 else len(levels) - 1
            return Response((values == event) * 1.0, event=f"{label} = {levels[event]}")
        if trials is not None:
            invalid = (values < 0) | (values > trials)
            self.validate_range(invalid, values, label, "from zero to `trials` successes")
            if values.max() < 1 and values.any() and trials.min() > 1:
                raise DataError(
                    f"The response '{label}' holds proportions, but with `trials` it must count "
                    "successes. Multiply it by the trials."
                )
            return Response(values / trials, trials)
        low, high = values.min(), values.max()
        if (low, high) == (1, 2) and ((values == 1) | (values == 2)).all():
            return Response(values - 1, event=f"{label} = 2")
        if low < 0 or high > 1:
            requirement = "0 and 1, two labels, proportions, or counts with `trials`"
            self.validate_range((values < 0) | (values > 1), values, label, requirement)
        return Response(values, event=f"{label} = 1")


def _differentiate_logit(y: Array, eta: Array, slope: bool) -> Derivatives:
    """Written in the rarer outcome's probability, which never rounds to 0 or 1 too soon."""
    y, eta = np.broadcast_arrays(y, eta) if np.shape(y) != np.shape(eta) else (y, eta)
    # NumPy vectorizes exp and log, which Numba does not.
    odds = np.exp(np.copysign(eta, -1.0))
    flat = (np.ascontiguousarray(array, float).reshape(-1) for array in (y, eta, odds))
    parts = _compute_logit_rows(*flat).reshape(5, *np.shape(eta))
    major_probability, linear, residual, weight, weight_slope = parts
    criterion = np.log(major_probability, out=major_probability)
    criterion += linear
    return Derivatives(criterion, residual, weight, weight_slope if slope else None)


@jit
def _compute_logit_rows(y: Array, eta: Array, odds: Array) -> Array:
    out = np.empty((5, eta.size))
    for i in range(eta.size):
        major = 1 / (1 + odds[i])
        minor, sign = odds[i] * major, np.copysign(1.0, eta[i])
        class_error = y[i] - (1 + sign) / 2
        out[0, i], out[1, i] = major, class_error * eta[i]
        out[2, i], out[3, i] = class_error + sign * minor, minor * major
        out[4, i] = sign * minor * major * (minor - major)
    return out
