"""The `Family` interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Mask
from wilks.errors import DataError, OptionError, UnsupportedError, format_names
from wilks.problem import VarianceModel


class Derivatives(NamedTuple):
    """A row's criterion and its derivatives in the predictor η, for unit weight."""

    criterion: Array  # at most zero: minus half the deviance
    residual: Array  # its first derivative
    weight: Array  # minus its second, observed or expected; never negative
    slope: Array | None = None  # the derivative of the weight

    def with_weights(self, weights: Array | None) -> Derivatives:
        if weights is None:
            return self
        slope = None if self.slope is None else self.slope * weights
        criterion, residual = self.criterion * weights, self.residual * weights
        return Derivatives(criterion, residual, self.weight * weights, slope)


class Response(NamedTuple):
    """A response as numbers, with the weights it implies and the name of a binary event."""

    values: Array
    trials: Array | None = None
    event: str | None = None


class Family(ABC):
    """A loss for one row, as a function of its response y and its predictor η.

    The arguments of its constructor are its options. Each has a default, is a number, text or a
    tuple of text, and is kept as the attribute of the same name.
    """

    name: str
    link: str
    quadratic = False
    canonical = True
    """The observed information is the expected one."""

    known_dispersion = True
    limits: tuple[float, ...] = ()
    """Responses that the mean reaches only as η goes to −∞ and, if there are two, to +∞."""

    level: float | None = None
    """For a loss that fits no mean, the quantile of the response at which η lies."""

    extra_predictors: tuple[str, ...] = ()
    """The names of the linear predictors after the first, in a `MultiPredictorFamily`."""

    censored = False
    """The response is ``Surv()``: `Sample` holds its time as ``y``, ``status`` and ``entry``."""

    stratified = False
    """The formula may have ``strata()``, whose codes `Sample` holds as ``stratum``."""

    needs_full_rank = False
    """The fit needs an intercept and no redundant column, so it absorbs at most one factor."""

    supports_partitions = True
    """Sums over the rows are all that fitting needs, so the rows may lie in partitions."""

    @property
    def variance_model(self) -> VarianceModel:
        """What the calibrated interval may assume of a row's variance, until the data refute it."""
        if self.level is not None:
            return VarianceModel.NONE
        return VarianceModel.NOMINAL if self.known_dispersion else VarianceModel.POOLED

    @property
    def has_conditional_likelihood(self) -> bool:
        """Whether maximizing over a factor's levels causes negligible bias, as for counts.

        Poisson's leaves exactly the multinomial likelihood, given each level's total.
        """
        return self.link == "log" and self.known_dispersion

    @property
    def mean_name(self) -> str:
        """The name of `mean`, by which a saved file finds it."""
        return self.link

    def __str__(self) -> str:
        return f"{self.name} ({self.link} link)"

    @abstractmethod
    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives: ...

    def compute_residual(self, y: Array, eta: Array) -> Array:
        """The first derivative alone. ``eta`` may hold several predictors, one a row."""
        return self.derivatives(y, eta).residual

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The inverse link."""

    def compute_log_cumulative_hazard(self, times: Array, eta: Array) -> tuple[Array, Array]:
        """For a `censored` family, log Λ (rows by times) and its derivative in each predictor."""
        raise UnsupportedError(f"The {self.name} family has no survival function. Use predict().")

    def predict_at_limit(self, limit: float) -> float:
        """The prediction for a level whose response is constant at one of the `limits`."""
        return limit

    @classmethod
    def get_inverse_links(cls) -> dict[str, Callable[[Array], Array]]:
        """`mean` for each `link` that the family can have."""
        return {cls.link: cls().mean}

    @abstractmethod
    def start(self, y: Array) -> tuple[Array, Array]:
        """An initial predictor from the response alone, and the weights to regress it with."""

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        """Check a response. With ``levels``, ``values`` are codes into them."""
        if trials is not None:
            raise OptionError(f"Trials need family='binomial', not '{self.name}'.")
        if levels is None:
            return Response(values)
        if set(levels) <= {"False", "True"}:
            return Response(values + (levels[0] == "True"))
        raise DataError(
            f"The response '{label}' holds the labels {format_names(levels, 4)}, but the "
            f"{self.name} family needs numbers. For two labels use family='binomial'."
        )

    def compute_magnitude(self, y: Array) -> Array:
        """A size for each row, which times the squared machine precision is its rounding error."""
        return np.full(len(y), 100.0)

    def compute_reml_counts(self, dispersion: float, weight: Array) -> Array:
        """What each row counts for in REML's estimate of an unknown dispersion."""
        return np.ones(len(weight))

    def validate_range(self, invalid: Mask, y: Array, label: str, requirement: str) -> None:
        """Raise an error if any response is outside the family's range."""
        if invalid.any():
            raise DataError(
                f"The {self.name} family needs {requirement}, but the response '{label}' has "
                f"{y[invalid][0]:g} ({invalid.sum()} such rows). Correct them or choose another "
                "family."
            )
