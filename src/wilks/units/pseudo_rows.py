"""Units whose rows have R local predictors, and are stored as R adjacent pseudo-rows.

For a row, D and r are its pseudo-rows' weights and residuals, Q = ZF⁻¹Zᵀ is their covariance, and
G = Q(I − DQ)⁻¹ is that covariance once the row is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.kernels import jit_reassociate
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.problem import (
    MAX_LEVERAGE,
    DirectionalStatistics,
    HigherOrderTerms,
    StandardizedUnits,
    Units,
    UnitVectors,
)
from wilks.units.clusters import ClusterUnits
from wilks.units.rows import RowUnits

MIN_SAMPLED_ROWS, SAMPLED_ROWS_PER_COEFFICIENT = 2000, 60
"""On large data the higher-order terms are sums over this many rows, drawn in proportion to their
leverage. The sampling then moves a limit by under 0.02 standard errors."""


class LocalCurvature(NamedTuple):
    """Some rows' weight in their local predictors, its derivative in each, and their scales.

    ``tilt`` is the part of the score that the optimism's offset takes back.
    """

    weight: Array
    slope: Array
    scales: Array
    tilt: Array


class RowCovariances(NamedTuple):
    """Q and G, of shape (R, R, n), and each row's leverage tr(DQ)."""

    fitted: Array
    deleted: Array
    leverage: Array


class _RowSample(NamedTuple):
    """The rows over which the higher-order terms are summed, and how often each counts."""

    rows: Indices
    multiplier: Array
    to_local: Array  # L⁻¹
    curvature: LocalCurvature
    shifts: Array  # Gr, the change of each pseudo-row's predictor when its row is left out
    log_det_slope: Array  # in the local predictors
    hat_trace: float  # over all rows


@dataclass(kw_only=True)
class PseudoRows(RowUnits):
    """Pseudo-rows with semidefinite weights, and what is known of their rows' third derivatives.

    Attributes
    ----------
    lower : array of shape (R, R, n)
        The factor L of each row's weight.
    differentiate : callable
        Gives the `LocalCurvature` of the rows with some indices.
    is_large : bool
        Whether a sample of the rows serves for the higher-order terms.
    """

    lower: Array
    differentiate: Callable[[Indices], LocalCurvature]
    is_large: bool = False
    _covariances: dict[Factorization, RowCovariances] = field(default_factory=dict)
    _samples: dict[Factorization, _RowSample] = field(default_factory=dict)

    @cached_property
    def row_indices(self) -> Indices:
        """The row of each pseudo-row."""
        return np.arange(self.lower.shape[2], dtype=np.int32).repeat(len(self.lower))

    def split_rows(self, values: Array) -> Array:
        """Return a view of ``values``, whose last axis is the pseudo-rows, with axes (…, R, n)."""
        return values.reshape(*values.shape[:-1], -1, len(self.lower)).swapaxes(-1, -2)

    def _select_rows(self, values: Array, rows: Indices) -> Array:
        """`split_rows` on some rows. They stay the fastest axis, which einsum needs for speed."""
        count = len(self.lower)
        return values.take(count * rows + np.arange(count)[:, None], axis=-1)

    def compute_covariances(self, inverse: Factorization) -> RowCovariances:
        if inverse not in self._covariances:
            weight = np.ascontiguousarray(self.split_rows(self.weight))
            fitted = self._compute_fitted_covariances(inverse)
            deleted = fitted.copy()
            # The pseudo-rows are left out in turn, by Sherman and Morrison's formula.
            for j, row_weight in enumerate(weight):
                remainder = np.maximum(1 - row_weight * deleted[j, j], 1 - MAX_LEVERAGE)
                deleted += (deleted[j] * (row_weight / remainder))[:, None] * deleted[j]
            leverage = np.einsum("aai,ai->i", fitted, weight)
            self._covariances[inverse] = RowCovariances(fitted, deleted, leverage)
        return self._covariances[inverse]

    def _compute_fitted_covariances(self, inverse: Factorization) -> Array:
        jacobian, count = self.jacobian, len(self.lower)
        if inverse.coef_count == len(jacobian.dense):
            solved = inverse.get_inverse_block() @ jacobian.dense
            return _sum_row_products(np.ascontiguousarray(jacobian.dense), solved, count)
        indicators, group = np.tile(np.eye(count), self.lower.shape[2]), self.row_indices
        columns = [jacobian.apply_group_covariance(inverse, each, group) for each in indicators]
        return np.ascontiguousarray(self.split_rows(np.array(columns)))

    def compute_log_det_residual(self, inverse: Factorization) -> Array:
        """Return the residuals whose score is each row's part of the gradient of log|F|."""
        to_local = _invert_lower(self.lower)
        covariance = _transform(to_local, self.compute_covariances(inverse).fitted)
        slope = self.differentiate(np.arange(to_local.shape[2])).slope
        local = np.einsum("cabi,abi->ci", slope, covariance)
        return np.einsum("jci,ci->ij", to_local, local).ravel()

    def compute_higher_order(
        self, t: Array, inverse: Factorization, deletion_shifts: Array | None = None
    ) -> HigherOrderTerms | None:
        if self.slope is None:
            return None
        sample = self._get_sample(inverse)
        rows, multiplier, to_local, local = sample[:4]
        weight, residual = (self._select_rows(a, rows) for a in (self.weight, self.residual))
        t, shifts = self._select_rows(t, rows), sample.shifts
        optimism = float(np.einsum("ai,ai,i", shifts, residual + weight * shifts, multiplier))
        if deletion_shifts is None:
            shifts = shifts - t * (t * residual).sum(axis=1, keepdims=True)
        else:
            shifts = self._select_rows(deletion_shifts, rows)
        # The semidefinite weights gave the scores' part of the optimism's slope, and are replaced.
        information, optimism_slope = (
            (t * t * weight).sum(axis=1),
            -(shifts * t * weight).sum(axis=1),
        )
        t, shifts = (_multiply(to_local.swapaxes(0, 1), a) for a in (t, shifts))
        change = np.einsum("cabi,kci->kabi", local.slope, t)
        response = _multiply(local.weight, t) - np.einsum("kabi,kbi->kai", change, shifts) / 2
        optimism_slope += (shifts * response - t * local.tilt).sum(axis=1)
        third = (np.einsum("kabi,kbi->kai", change, t) * t).sum(axis=1)
        log_det = (t * sample.log_det_slope).sum(axis=1)
        # No family gives fourth derivatives. They are of the size of the lower ones, per scale.
        length = np.sqrt(np.square(t / local.scales).sum(axis=1))
        fourth = np.maximum(information * length, 2 * np.abs(third)) * length
        sums = optimism_slope, log_det - third, third, fourth, np.abs(log_det) * length / 6
        own, slope, *others = (values @ multiplier for values in sums)
        zeros = np.zeros(len(t))
        return HigherOrderTerms._make(
            [own, zeros, slope, zeros, *others, optimism, sample.hat_trace]
        )

    def _get_sample(self, inverse: Factorization) -> _RowSample:
        """Return what all batches of directions share."""
        if inverse not in self._samples:
            fitted, deleted, leverage = self.compute_covariances(inverse)
            count = self.counts[:: len(fitted)]
            rows, multiplier = self._sample_rows(count * leverage, inverse.coef_count)
            to_local, local = (
                _invert_lower(self.lower.take(rows, axis=-1)),
                self.differentiate(rows),
            )
            slope = np.einsum(
                "cabi,abi->ci", local.slope, _transform(to_local, fitted.take(rows, axis=-1))
            )
            shifts = _multiply(deleted.take(rows, axis=-1), self._select_rows(self.residual, rows))
            self._samples[inverse] = _RowSample(
                rows,
                multiplier * count[rows],
                to_local,
                local,
                shifts,
                slope,
                float(count @ leverage),
            )
        return self._samples[inverse]

    def _sample_rows(self, leverage: Array, coef_count: int) -> tuple[Indices, Array]:
        """Return a systematic sample of the rows, and the inverses of their probabilities."""
        if not self.is_large:
            return np.arange(len(leverage)), np.ones(len(leverage))
        rate = max(SAMPLED_ROWS_PER_COEFFICIENT, MIN_SAMPLED_ROWS / coef_count)
        probability = np.minimum(1, rate * leverage)
        probability[0] = 1  # so that no block's sample is empty
        rows = np.flatnonzero(np.diff(np.rint(probability.cumsum()), prepend=0))
        return rows, 1 / probability[rows]


def _multiply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("abi,...bi->...ai", matrices, vectors)


def _transform(to_local: Array, covariance: Array) -> Array:
    """Return L⁻ᵀQL⁻¹, the covariance of the local predictors."""
    return np.einsum("jai,jbi->abi", to_local, np.einsum("jli,lbi->jbi", covariance, to_local))


def _invert_lower(lower: Array) -> Array:
    inverse = np.eye(len(lower))[:, :, None] * np.ones(lower.shape[2])
    for j in range(1, len(lower)):
        inverse[j] -= np.einsum("ai,abi->bi", lower[j, :j], inverse[:j])
    return inverse


class _CountedVectors(NamedTuple):
    vectors: UnitVectors
    frequency: Array

    def dot(self, directions: Array) -> Array:
        return self.vectors.dot(directions)

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        return self.vectors.compute_gram(weight * self.frequency)


class MultiPredictorRowUnits(Units):
    """Independent rows. They are clusters of their pseudo-rows, small enough for closed forms."""

    def __init__(self, rows: PseudoRows) -> None:
        self.rows = rows
        self.count = None if rows.count is None else rows.count[:: len(rows.lower)].copy()

    @cached_property
    def _clusters(self) -> ClusterUnits:
        return ClusterUnits(replace(self.rows, count=None), self.rows.row_indices)

    @property
    def criterion(self) -> Array:
        return self.rows.values[:: len(self.rows.lower)]

    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectors:
        return self._attach_counts(self._clusters.compute_scores(inverse, power))

    def apply_information(self, direction: Array) -> UnitVectors:
        return self._attach_counts(self._clusters.apply_information(direction))

    def _attach_counts(self, vectors: UnitVectors) -> UnitVectors:
        return vectors if self.count is None else _CountedVectors(vectors, self.count)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        rows, t = self.rows, self.rows.jacobian.dot(directions)
        terms = rows.compute_higher_order(t, inverse) if higher_order else None
        (score, information, leverage, adjusted), sums = self._project_rows(t, inverse)
        if terms is None or not rows.adjusted:
            return DirectionalStatistics(score, information, leverage, terms)
        slope, curvature = terms.optimism_slope + sums[0], terms.optimism_curvature + sums[1]
        terms = terms._replace(optimism_slope=slope, optimism_curvature=curvature)
        return DirectionalStatistics(score, information, leverage, terms, adjusted)

    def standardize(
        self, statistics: DirectionalStatistics, directions: Array
    ) -> StandardizedUnits:
        """No family states its scores' kurtosis, so it is estimated. Few events make it large."""
        squares, information = np.square(statistics.score), statistics.information
        count = self.get_counts(squares.shape[1])
        scale = (information @ count) / (squares @ count + 1e-100)
        excess = scale**2 * (np.square(squares) @ count) - 3 * (np.square(information) @ count)
        units = super().standardize(statistics, directions)
        return units._replace(row_kurtosis=np.maximum(excess, 0))

    def _project_rows(self, t: Array, inverse: Factorization) -> tuple[Array, Array]:
        fitted, deleted, _ = self.rows.compute_covariances(inverse)
        counts = np.ascontiguousarray(self.get_counts(fitted.shape[2]))
        return _project_rows(t, *self._row_arrays, fitted, deleted, counts)

    @cached_property
    def _row_arrays(self) -> tuple[Array, ...]:
        """r and D, of shape (R, n)."""
        rows = self.rows
        return tuple(rows.split_rows(a).copy() for a in (rows.residual, rows.weight))

    def compute_leverage_bound(self, inverse: Factorization) -> float:
        return float(self.rows.compute_covariances(inverse).leverage.max())

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        rows, (residual, weight) = self.rows, self._row_arrays
        deleted = rows.compute_covariances(inverse).deleted
        t = rows.split_rows(rows.jacobian.dot(target_direction))
        amplified = t + _multiply(deleted, weight * t)
        score, information = np.einsum("kai,ai->ki", [residual, weight * t], amplified)
        optimism = np.einsum("ai,ai->i", residual, _multiply(deleted, residual))
        optimism -= score**2 / (1 + information)
        return optimism if rows.offset is None else optimism + rows.offset.value[:: len(residual)]

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        if self.compute_leverage_bound(inverse) < MAX_LEVERAGE:
            return np.zeros(len(directions))
        return self._clusters.compute_full_leverage_information(directions, inverse)


TILE_ROWS = 256
"""The rows whose values along one direction stay in the first-level cache."""


@jit_reassociate
def _project_rows(
    t: Array, residual: Array, weight: Array, fitted: Array, deleted: Array, count: Array
) -> tuple[Array, Array]:
    """Return e, d, h and the adjusted score, and what deletion adds to the slope and curvature."""
    size, row_count = residual.shape
    out, sums = np.empty((4, len(t), row_count)), np.zeros((2, len(t)))
    scaled, work = np.empty((size, TILE_ROWS)), np.empty((5, TILE_ROWS))
    score, information, norm, excess_score, excess = work[0], work[1], work[2], work[3], work[4]
    for first in range(0, row_count, TILE_ROWS):
        tile, length = slice(first, first + TILE_ROWS), min(TILE_ROWS, row_count - first)
        for k in range(len(t)):
            work[:] = 0.0
            for a in range(size):
                values, u = t[k, size * first + a :: size], scaled[a]
                r, w = residual[a, tile], weight[a, tile]
                for i in range(length):
                    u[i] = w[i] * values[i]
                    score[i] += r[i] * values[i]
                    information[i] += u[i] * values[i]
            for a in range(size):
                for b in range(size):
                    q, g, r = fitted[a, b, tile], deleted[a, b, tile], residual[a, tile]
                    u, v = scaled[a], scaled[b]
                    for i in range(length):
                        norm[i] += u[i] * q[i] * v[i]
                        excess_score[i] += r[i] * g[i] * v[i]
                        excess[i] += u[i] * g[i] * v[i]
            e, d, h, adjusted = out[0, k, tile], out[1, k, tile], out[2, k, tile], out[3, k, tile]
            slope, curvature, counts = 0.0, 0.0, count[tile]
            for i in range(length):
                e[i], d[i], h[i] = score[i], information[i], norm[i] / (information[i] + 1e-300)
                shrinkage = 1 / (1 + information[i] + excess[i])
                adjusted[i] = (score[i] + excess_score[i]) * shrinkage
                slope += counts[i] * (adjusted[i] - score[i])
                curvature += counts[i] * ((information[i] + excess[i]) * shrinkage - information[i])
            sums[0, k] += slope
            sums[1, k] += curvature
    return out, sums


@jit_reassociate
def _sum_row_products(dense: Array, solved: Array, size: int) -> Array:
    """Return Q from the pseudo-rows Z and F⁻¹Z, each with a row for every coefficient."""
    pseudo_row_count = dense.shape[1]
    out = np.empty((size, size, pseudo_row_count // size))
    for first in range(0, pseudo_row_count, size * TILE_ROWS):
        length = min(size * TILE_ROWS, pseudo_row_count - first)
        # Products at every lag vectorize, unlike those within rows alone.
        for lag in range(size):
            products = np.zeros(length - lag)
            for column in range(len(dense)):
                left, right = dense[column, first:], solved[column, first + lag :]
                for i in range(products.size):
                    products[i] += left[i] * right[i]
            for a in range(size - lag):
                for i in range(length // size):
                    row, value = first // size + i, products[size * i + a]
                    out[a, a + lag, row], out[a + lag, a, row] = value, value
    return out
