"""Losses of the residual with a bounded score ψ: Huber's loss and the check loss."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.losses.family import Derivatives
from wilks.losses.huber import Huber
from wilks.losses.quantile import Quantile
from wilks.objectives.objective import Objective, RowBlock

MIN_HUBER_CURVATURE = 1e-4
"""The curvature left to an outlier, so that a level with only outliers stays nonsingular."""


@dataclass(frozen=True, eq=False)
class LocationObjective(Objective):
    """Minus a loss of the residual, over ``divisor``.

    Attributes
    ----------
    score_slope : float
        The mean slope of the expected score: Huber's Eψ′, or the density at the quantile.
    divisor : float
        An earlier estimate of ``score_slope``, so that a smoothing parameter has the same scale
        as in least squares.
    """

    score_slope: float = 1.0
    divisor: float = 1.0

    @property
    @abstractmethod
    def is_exact(self) -> bool:
        """Whether every residual was zero when the scale was estimated."""

    @abstractmethod
    def compute_scores(self, residuals: Array, precision: Array | None) -> Array:
        """Return ψ for the residuals of all rows at the solution."""


@dataclass(frozen=True, eq=False)
class HuberObjective(LocationObjective):
    """Huber's loss at a fixed ``scale``, in the squared units of the response.

    Attributes
    ----------
    pooling : float
        The fraction of a row's expected slope that is ``score_slope`` and not its own 0 or 1.
    winsorized : array, optional
        The response with extreme values clipped. That removes a constant from the objective,
        which would cost the differences of a profile their precision.
    """

    family: Huber
    scale: float = 1.0
    pooling: float = 0.0
    is_exact: bool = False
    winsorized: Array | None = None

    def compute_row_scales(self, precision: Array | None) -> Array:
        return self.scale / np.sqrt(1.0 if precision is None else precision)

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        scale = self.compute_row_scales(block.precision)
        y = block.y if self.winsorized is None else self.winsorized[block.rows]
        z = (y - block.eta) / scale
        criterion, score, weight, weight_slope = self.family.derivatives(z, 0 * z, slope=slope)
        if observed:
            weight = np.maximum(weight, MIN_HUBER_CURVATURE / np.maximum(np.abs(z), 1))
        else:
            weight = weight + self.pooling * (self.score_slope - weight)
        loss = Derivatives(criterion * scale**2, score * scale, weight, weight_slope)
        weights = np.ones(1) if block.weights is None else block.weights
        return loss.with_weights(weights / self.divisor)

    def compute_scores(self, residuals: Array, precision: Array | None) -> Array:
        threshold = self.family.threshold * self.compute_row_scales(precision)
        return residuals.clip(-threshold, threshold)

    def take(self, rows: Indices) -> Self:
        return self if self.winsorized is None else replace(self, winsorized=self.winsorized[rows])


class LocalDensity(NamedTuple):
    """Estimates from the residuals of a quantile fit.

    Attributes
    ----------
    densities : array
        Each row's density of the response at its fitted value, over ``mean``.
    mean : float
        Infinite if every residual is zero.
    interpolated_rows, scores : array
        The rows whose residual is zero and so has no sign, and their scores for the sandwich.
    """

    densities: Array
    mean: float
    interpolated_rows: Indices
    scores: Array


@dataclass(frozen=True, eq=False)
class QuantileObjective(LocationObjective):
    """The check loss. Its curvature is that of its expectation, estimated once at the solution."""

    family: Quantile
    density: LocalDensity | None = None

    @property
    def is_exact(self) -> bool:
        return self.density is not None and bool(np.isinf(self.density.mean))

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        density, rows = self.density, block.rows
        assert density is not None
        criterion, score = self.family.derivatives(block.y, block.eta)[:2]
        within = slice(*np.searchsorted(density.interpolated_rows, [rows.start, rows.stop]))
        score[density.interpolated_rows[within] - rows.start] = density.scores[within]
        curvature = density.densities[rows] * (self.score_slope / self.divisor)
        criterion /= self.divisor
        score /= self.divisor
        return Derivatives(criterion, score, curvature).with_weights(block.weights)

    def compute_scores(self, residuals: Array, precision: Array | None) -> Array:
        assert self.density is not None
        scores = np.subtract(self.family.level, residuals < 0)
        scores[self.density.interpolated_rows] = self.density.scores
        return scores

    def take(self, rows: Indices) -> Self:
        assert self.density is not None
        densities, mean, interpolated, scores = self.density
        _, new_rows, kept = np.intersect1d(rows, interpolated, return_indices=True)
        return replace(self, density=LocalDensity(densities[rows], mean, new_rows, scores[kept]))
