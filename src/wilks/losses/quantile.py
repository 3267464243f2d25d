"""A quantile of the response."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from wilks.arrays import Array
from wilks.errors import OptionError, UnsupportedError
from wilks.losses.family import Derivatives
from wilks.losses.location import LocationFamily

MIN_LEVEL_SPACING = 1e-9
"""Closer levels would have the same label."""


@dataclass(frozen=True)
class Quantile(LocationFamily):
    """Quantile regression, by the exact minimum of Koenker and Bassett's check loss.

    Parameters
    ----------
    level : float or sequence of float
        The fraction (τ) of responses below the fit. The default is the median. Several levels
        give one fit, whose parameters are named like ``q10[x]`` and ``q90[x]``.

    Examples
    --------
    >>> import wilks
    >>> data = {"y": [1.0, 3, 50, 7, 9], "x": [0, 1, 2, 3, 4]}
    >>> wilks.fit("y ~ x", data, family=wilks.Quantile(0.5)).params.round(6).tolist()
    [1.0, 2.0]
    """

    level: float = 0.5
    name = "quantile"
    needs_full_rank = True

    def __new__(cls, level: Any = 0.5) -> Any:
        if isinstance(level, str) or not np.iterable(level):
            return super().__new__(cls)
        levels = [*level]
        for each in levels:
            _validate_level(each)
        return QuantileLevels(tuple(sorted(map(float, levels))))

    def __post_init__(self) -> None:
        _validate_level(self.level)

    def __str__(self) -> str:
        return f"quantile (level {self.level:g})"

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        residual = y - eta
        score = np.subtract(self.level, residual < 0)
        return Derivatives(-residual * score, score, np.zeros(len(y)))


@dataclass(frozen=True)
class QuantileLevels(LocationFamily):
    """What `Quantile` returns for several levels, in ascending order. Each has its own loss."""

    levels: tuple[float, ...]
    name = "quantile"

    def __post_init__(self) -> None:
        if not self.levels or (np.diff(self.levels) < MIN_LEVEL_SPACING).any():
            raise OptionError(
                f"The quantile's levels must be one or more distinct numbers, as in "
                f"[0.1, 0.5, 0.9], not {list(self.levels)}."
            )

    def __str__(self) -> str:
        return f"quantile (levels {', '.join(f'{level:g}' for level in self.levels)})"

    @property
    def labels(self) -> tuple[str, ...]:
        """The prefix of each level's parameters, and its column of predictions."""
        return tuple(f"q{100 * level:.10g}" for level in self.levels)

    @property
    def extra_predictors(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.labels[1:]

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        raise UnsupportedError("Only `wilks.fit` takes several quantiles. Give one level.")


def _validate_level(level: object) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise OptionError(
            f"The quantile's level must lie strictly between 0 and 1, as in 0.9 for the 90th "
            f"percentile, not {level!r}."
        )
