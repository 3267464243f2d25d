"""Units that are single rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.kernels import jit, jit_reassociate
from wilks.linalg.matrices import MAX_SOLVED_UNITS, Factorization, InformationMatrix
from wilks.problem import (
    FULL_LEVERAGE,
    HIGH_LEVERAGE,
    MAX_LEVERAGE,
    DirectionalStatistics,
    HigherOrderTerms,
    StandardizedUnits,
    Units,
    compute_leverage_inflation,
)

MIN_WEIGHT = 1e-60
"""A row of smaller weight has no standardized residual, whose fourth power could overflow."""

MAX_APPROXIMATE_LEVERAGE = 0.9
"""An approximate leverage can pass 1, and its error would dominate 1/(1 − h) near there."""

MIN_REFINED_INFORMATION = 0.01
"""A unit of high approximate leverage gets its exact one from this share of a target."""


def find_dominant_units(information: Array, leverage: Array) -> Indices:
    """The few units, in ascending order, whose approximate leverages could mislead for a target."""
    shares = np.atleast_2d(information * (leverage > HIGH_LEVERAGE)).max(axis=0)
    units = np.flatnonzero(shares > MIN_REFINED_INFORMATION)
    return np.sort(units[np.argsort(-shares[units])[:MAX_SOLVED_UNITS]])


def invert_capped(remainder: Array, *, is_exact: bool = True) -> Array:
    """1/(1 − h) from 1 − h, with the leverage h capped, and lower if it is approximate."""
    return 1 / np.maximum(remainder, 1 - (MAX_LEVERAGE if is_exact else MAX_APPROXIMATE_LEVERAGE))


def compute_leverage_adjustment(remainder: Array, power: float) -> Array:
    """(1 − h)^(−power) from 1 − h, and zero where the leverage is 1."""
    return (1 / np.where(remainder > 1 - FULL_LEVERAGE, remainder, np.inf)) ** power


@dataclass(frozen=True)
class ScaledRows:
    """The vectors scale_i·x_i."""

    rows: JacobianBlock
    scale: Array
    count: Array | None = None

    def dot(self, directions: Array) -> Array:
        return self.rows.dot(directions) * self.scale

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        weights = weight * self.scale**2
        return self.rows.compute_gram(weights if self.count is None else weights * self.count)


class OptimismOffset(NamedTuple):
    """The correction of the units' optimism for a random level that spans several units.

    They count it as a fixed effect, whose optimism varies as −log H for its information H.
    It has been integrated out, so log H is added.
    """

    value: Array  # on the row of the level's prior
    rate: Array  # its derivative in the weight of each row of the data
    is_prior: Array  # one on the rows that stand for priors, and zero on those of the data


@dataclass
class RowUnits(Units):
    """Rows x_i with score g_i = residual_i·x_i and information F_i = weight_i·x_i x_iᵀ.

    ``slope`` is the derivative of ``weight`` in the predictor. A model gives it only if its
    predictor is linear, since only then does it determine the higher derivatives. ``adjusted``
    is whether those include the optimism. ``count_slope`` is the same derivative for any predictor
    if the response is a count, and gives its skewness. ``binary_response`` is that of least
    squares, if it is all 0 or 1.
    """

    jacobian: JacobianBlock
    values: Array
    residual: Array
    weight: Array
    slope: Array | None = None
    count: Array | None = None
    offset: OptimismOffset | None = None
    adjusted: bool = True
    count_slope: Array | None = None
    binary_response: Array | None = None

    @property
    def criterion(self) -> Array:
        return self.values

    @cached_property
    def counts(self) -> Array:
        return self.get_counts(len(self.weight))

    def concatenate(self, other: RowUnits, order: Indices) -> RowUnits:
        """Return these rows followed by those of ``other``, permuted by ``order``."""

        def merge_arrays(first: Array, second: Array | None) -> Array:
            assert second is not None
            return np.concatenate([first, second])[order]

        offset = None
        if self.offset and other.offset:
            offset = OptimismOffset(*map(merge_arrays, self.offset, other.offset, strict=True))
        return RowUnits(
            self.jacobian.concatenate(other.jacobian, order),
            merge_arrays(self.values, other.values),
            merge_arrays(self.residual, other.residual),
            merge_arrays(self.weight, other.weight),
            None if self.slope is None else merge_arrays(self.slope, other.slope),
            merge_arrays(self.counts, other.counts),
            offset,
            self.adjusted,
            None if self.count_slope is None else merge_arrays(self.count_slope, 0 * other.weight),
        )

    def compute_leverage(self, inverse: Factorization) -> Array:
        if self.weight[:32].all() or 4 * np.count_nonzero(self.weight > 0) > len(self.weight):
            return self.weight * self._compute_variances(inverse)
        # A quantile's curvature lies in the few rows near the fit.
        hat, rows = np.zeros(len(self.weight)), np.flatnonzero(self.weight > 0)
        hat[rows] = self.weight[rows] * self.jacobian.take(rows).compute_variances(inverse)
        return hat

    def _compute_variances(self, inverse: Factorization) -> Array:
        variances = self.jacobian.compute_variances(inverse)
        if inverse.has_exact_leverages:
            return variances
        return np.minimum(variances, MAX_APPROXIMATE_LEVERAGE / np.maximum(self.weight, MIN_WEIGHT))

    def _refine_leverage(self, inverse: Factorization, information: Array) -> Array:
        """`compute_leverage`, exact in the rows that dominate some direction's ``information``."""
        leverage = self.compute_leverage(inverse)
        if not inverse.has_exact_leverages and len(
            rows := find_dominant_units(information, leverage)
        ):
            variances = self.jacobian.take(rows).compute_variances(inverse.refine(len(rows)))
            leverage[rows] = self.weight[rows] * variances
        return leverage

    def compute_scores(self, inverse: Factorization, power: float = 0) -> ScaledRows:
        scale = self.residual
        if power:
            scale = scale * compute_leverage_adjustment(1 - self.compute_leverage(inverse), power)
        return ScaledRows(self.jacobian, scale, self.count)

    def apply_information(self, direction: Array) -> ScaledRows:
        return ScaledRows(self.jacobian, self.weight * self.jacobian.dot(direction), self.count)

    def compute_information(self, directions: Array, inverse: Factorization) -> Array:
        return np.square(self.jacobian.dot(directions) * self._sqrt_weight)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        t, adjusted = self.jacobian.dot(directions), None
        terms = self.compute_higher_order(t, inverse) if higher_order else None
        if terms and self.adjusted:
            q, r = self._compute_variances(inverse), self.residual
            adjusted, slope, curvature = _compute_leave_one_out(t, q, r, self.weight, self.counts)
            slope, curvature = terms.optimism_slope + slope, terms.optimism_curvature + curvature
            terms = terms._replace(optimism_slope=slope, optimism_curvature=curvature)
        score, information = _project_rows(t, self.residual, self._sqrt_weight)
        leverage = self._refine_leverage(inverse, information)
        return DirectionalStatistics(score, information, leverage, terms, adjusted, t)

    def standardize(
        self, statistics: DirectionalStatistics, directions: Array
    ) -> StandardizedUnits:
        assert statistics.signed_root is not None
        root, response = self._sqrt_weight, self.binary_response
        is_positive = self.weight > MIN_WEIGHT
        z = self.residual / (root if is_positive.all() else np.where(is_positive, root, np.inf))
        skewness, binary = self.compute_squared_skewness(), None
        if response is not None:
            binary = response, root
        t, leverage = statistics.signed_root, statistics.leverage
        return StandardizedUnits(t, z, leverage, True, skewness, binary_rows=binary)

    def compute_squared_skewness(self) -> Array | None:
        """Return w′²/w³, which is exact for a canonical link and holds in the tails of others."""
        if self.count_slope is None:
            return None
        weight = np.maximum(self.weight, MIN_WEIGHT)
        return (self.count_slope / weight) ** 2 / weight

    @cached_property
    def _sqrt_weight(self) -> Array:
        return np.sqrt(np.abs(self.weight))

    def compute_higher_order(
        self, t: Array, inverse: Factorization, deletion_shifts: Array | None = None
    ) -> HigherOrderTerms | None:
        """Return the terms from t = Ja, without those that act through the units' scores.

        ``deletion_shifts`` is the change in each row's predictor when its cluster is left out,
        with each target constrained.
        """
        if self.slope is None:
            return None
        q = self._compute_variances(inverse)
        sums = _sum_higher_order_terms(t, q, self.residual, self.weight, self.slope, self.counts)
        zeros = np.zeros(len(t))
        if not self.adjusted:
            bound = t**2 @ (self.counts * self.weight**2 * q)
            return HigherOrderTerms(zeros, zeros, zeros, zeros, sums[3], sums[4], bound, 1.0, 1.0)
        if (shifts := deletion_shifts) is not None:
            sums[0] = np.einsum("ji,ji,ji,i->j", t, shifts, shifts, self.counts * self.slope)
        terms = HigherOrderTerms._make([-sums[0] / 2, zeros, *sums[1:6], *sums[6:, 0].tolist()])
        if self.offset is None:
            return terms
        rate, slope = self.offset.rate * self.counts, self.slope
        weight_curvature = (self.weight - slope**2 / (self.weight + 1e-300)) * (slope != 0)
        # A prior's weight is constant, so its leverage says nothing about the weights' slope.
        hat = self.offset.is_prior * self.weight * q
        optimism = q * hat * (self.residual / (1 - np.minimum(hat, MAX_LEVERAGE))) ** 2
        return terms._replace(
            optimism_slope=terms.optimism_slope - t @ (rate * slope) / 2,
            optimism_curvature=t**2 @ (rate * weight_curvature) / -4,
            optimism=terms.optimism - float(optimism @ self.counts),
            hat_trace=terms.hat_trace - float(hat @ self.counts),
        )

    def compute_leverage_bound(self, inverse: Factorization) -> float:
        return float(self.compute_leverage(inverse).max())

    def compute_spillover(
        self, directions: Array, inverse: Factorization, matrix: InformationMatrix
    ) -> Array:
        inflation = compute_leverage_inflation(self.compute_leverage(inverse))
        weight = self.counts * self.weight**2 * inflation
        weight *= self.jacobian.compute_quadratic_forms(matrix)
        return np.dot(self.jacobian.dot(directions) ** 2, weight)

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        q = self._compute_variances(inverse) - self.jacobian.dot(target_direction) ** 2
        optimism = self.residual**2 * q / (1 - np.minimum(self.weight * q, MAX_LEVERAGE))
        return optimism if self.offset is None else optimism + self.offset.value

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        if not self.compute_leverage_bound(inverse) > HIGH_LEVERAGE:
            return np.zeros(len(directions))
        information = self.jacobian.dot(directions) ** 2 * self.weight
        return information @ (self._refine_leverage(inverse, information) > FULL_LEVERAGE)


@jit
def _project_rows(t: Array, residual: Array, sqrt_weight: Array) -> tuple[Array, Array]:
    """Return residual·t and weight·t², while ``t`` becomes √weight·t."""
    score, information = np.empty_like(t), np.empty_like(t)
    for j in range(len(t)):
        for i in range(residual.size):
            score[j, i] = t[j, i] * residual[i]
        for i in range(residual.size):
            t[j, i] *= sqrt_weight[i]
            information[j, i] = t[j, i] ** 2
    return score, information


@jit_reassociate
def _compute_leave_one_out(
    t: Array, q: Array, residual: Array, weight: Array, count: Array
) -> tuple[Array, Array, Array]:
    """Each score over 1 − h on the nuisance, and what that adds to the slope and curvature."""
    adjusted, slopes, curvatures = np.empty_like(t), np.empty(len(t)), np.empty(len(t))
    for j in range(len(t)):
        slope = curvature = 0.0
        for i in range(count.size):
            hat = weight[i] * (q[i] - t[j, i] ** 2)
            hat = MAX_LEVERAGE if hat > MAX_LEVERAGE else hat
            excess = t[j, i] * hat / (1 - hat)
            adjusted[j, i] = residual[i] * (t[j, i] + excess)
            slope += count[i] * residual[i] * excess
            curvature += count[i] * weight[i] * t[j, i] * excess
        slopes[j], curvatures[j] = slope, curvature
    return adjusted, slopes, curvatures


@jit_reassociate
def _sum_higher_order_terms(
    t: Array, q: Array, residual: Array, weight: Array, weight_slope: Array, count: Array
) -> Array:
    """Return the sums of `HigherOrderTerms` for each direction, from q = xᵀF⁻¹x.

    The first is each row's own contribution to the information's slope, which deletion removes.
    The logit, Poisson, gamma and negative binomial weights all have (log w)″ = ((w′/w)² − 1)/2,
    and that approximates the other links'.
    """
    out, squared, slope_ratio = np.empty((8, len(t))), np.empty(q.size), np.empty(q.size)
    optimism = hat = 0.0
    for i in range(count.size):
        leverage = weight[i] * q[i]
        remainder = 1 - (leverage if leverage < MAX_LEVERAGE else MAX_LEVERAGE)
        squared[i] = (residual[i] / remainder) ** 2
        slope_ratio[i] = weight_slope[i] ** 2 / (weight[i] + 1e-300)
        optimism += count[i] * q[i] * squared[i]
        hat += count[i] * q[i] * weight[i]
    for j in range(len(t)):
        own = slope = curvature = third = fourth = bound = 0.0
        for i in range(count.size):
            square, change = t[j, i] ** 2, count[i] * weight_slope[i] * t[j, i]
            nuisance, larger = q[i] - square, 2 * slope_ratio[i]
            own += change * squared[i] * nuisance * nuisance
            slope += change * nuisance
            weight_curvature = count[i] * (weight[i] - slope_ratio[i]) * (change != 0)
            curvature += weight_curvature * square * nuisance / 4
            third += change * square
            fourth += count[i] * (larger if larger > weight[i] else weight[i]) * square * square
            bound += count[i] * slope_ratio[i] * q[i] * square / 6
        sums = own, slope, curvature, third, fourth, bound, optimism, hat
        for index in range(8):
            out[index, j] = sums[index]
    return out
