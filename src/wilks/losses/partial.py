"""The families whose likelihood compares rows with each other, so that the intercept cancels."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from wilks.arrays import Array, Mask
from wilks.errors import UnsupportedError
from wilks.losses.binomial import Binomial
from wilks.losses.family import Derivatives, Family, Response
from wilks.losses.poisson import Poisson
from wilks.options import validate_choice
from wilks.problem import VarianceModel

TIE_METHODS = ("efron", "breslow")

MIN_EXPECTED = 1e-12
"""Stands for zero in a row that is in no risk set or no informative matched set."""


class PartialFamily(Family):
    """Only differences of the predictor are identified, so prediction returns it, centred."""

    link = "identity"
    stratified = True
    needs_full_rank = True
    supports_partitions = False
    variance_model = VarianceModel.FIXED

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        raise UnsupportedError(
            f"The {self.name} family has no likelihood for a single row, which this computation "
            "needs. Use table(), test(), diagnose() or influence()."
        )

    def mean(self, eta: Array) -> Array:
        return eta

    def start(self, y: Array) -> tuple[Array, Array]:
        return np.zeros(len(y)), np.ones(len(y))

    def predict_at_limit(self, limit: float) -> float:
        return np.inf if limit else -np.inf

    @abstractmethod
    def build_working_model(self, expected: Array) -> tuple[Family, Array]:
        """Return a row-wise family and its predictor for these ``expected`` responses."""


@dataclass(frozen=True)
class Cox(PartialFamily):
    """Cox's proportional hazards regression. The parameters are log hazard ratios.

    Parameters
    ----------
    ties : {"efron", "breslow"}
        The approximation for tied event times.

    Examples
    --------
    >>> print(Cox(ties="breslow"))
    cox (Breslow's ties)
    """

    ties: str = "efron"
    name = "cox"
    censored = True
    limits = (0.0,)

    def __post_init__(self) -> None:
        validate_choice("ties", self.ties, TIE_METHODS)

    def __str__(self) -> str:
        return f"{self.name} ({self.ties.title()}'s ties)"

    def build_working_model(self, expected: Array) -> tuple[Family, Array]:
        return Poisson(), np.log(np.maximum(expected, MIN_EXPECTED))


@dataclass(frozen=True)
class ConditionalLogistic(PartialFamily):
    """Logistic regression given the number of cases in each level of ``strata()``.

    Examples
    --------
    >>> print(ConditionalLogistic())
    conditional_logistic (exact likelihood)
    """

    name = "conditional_logistic"
    limits = (0.0, 1.0)

    def __str__(self) -> str:
        return f"{self.name} (exact likelihood)"

    def build_working_model(self, expected: Array) -> tuple[Family, Array]:
        return Binomial(), logit(np.clip(expected, MIN_EXPECTED, 1 - MIN_EXPECTED))

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        response = Binomial().response(values, levels, trials, label)
        is_invalid = ~has_whole_counts(response.values, trials)
        self.validate_range(is_invalid, values, label, "0 and 1, or whole counts with `trials`")
        return response


def has_whole_counts(proportions: Array, trials: Array | None) -> Mask:
    """Return whether each row has a whole number of successes and of trials."""
    successes = proportions if trials is None else proportions * trials
    is_whole = np.abs(successes - np.round(successes)) <= 1e-12 * successes
    return is_whole if trials is None else is_whole & (trials == np.round(trials))
