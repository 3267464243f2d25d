"""Sums over the standardized residuals, which test and fit a problem's working variance model.

The symbols t, z, h and s² are those of `StandardizedUnits`. Also m = 1 − h, u is the
`compute_leverage_inflation`, and w is a unit's weight in the pooled variance.
"""

from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array
from wilks.linalg.kernels import jit_reassociate
from wilks.problem import MAX_LEVERAGE, Problem, StandardizedUnits, compute_leverage_inflation

MIN_CLUSTER_INFORMATION = 1e-12
"""A cluster with a smaller share of a target's information has a z of pure rounding error."""

MIN_RELATIVE_INFORMATION = 0.1
"""An observation with a matrix for its information has half its weight at this fraction of the
mean share, since its z = e/√d is unstable for a small d."""


class ResidualMoments(NamedTuple):
    """One direction's sums, with the units' counts."""

    residual_df: float  # Σwm
    z2: float  # Σwz²
    z3: float  # Σwz³
    z3_norm: float  # Σwm^1.5
    z4: float  # Σw²z⁴
    z4_norm: float  # Σw²m²
    w: float
    w_m2: float
    w_t: float
    w_m_t: float
    w_z2_t: float
    w_m2_t: float
    w_t2: float
    w_m2_t2: float
    t3: float
    m_t3: float
    t4: float
    unobserved: float  # Σt²(1 − mu), the information whose variance no residual shows
    family_kurtosis: float  # Σt⁴s², over the rows
    w_m_loading: float  # ΣwmL, for a cluster's `ClusterLoadings`
    t2_loading: float  # Σt²L
    row_z2: float  # Σz² over the clusters' rows
    row_count: float

    def rescale(self, factor: float) -> ResidualMoments:
        """Return the sums with every t multiplied by ``factor``."""
        return ResidualMoments._make((np.array(self) * factor**_POWERS_OF_T).tolist())


_POWERS_OF_T = np.array([0] * 8 + [1] * 4 + [2, 2, 3, 3, 4, 2, 4, 0, 2, 0, 0])


class BinaryMoments(NamedTuple):
    """One direction's sums for least squares on 0/1 rows, over the rows with l < 0 and l > 0.

    A row adds l·r to the target's error, for its residual r = y − μ.
    """

    squares: Array  # Σl²
    fourths: Array  # Σl⁴
    variance: Array  # Σul²r²
    variance_slope: Array  # Σl³(1 − 2μ)
    model_variance: Array  # Σl²μ(1 − μ)
    raw_variance: Array  # Σl²r²


def sum_residual_moments(problem: Problem, units: StandardizedUnits, count: Array) -> Array:
    """Return each direction's `ResidualMoments`, followed by any flattened `BinaryMoments`."""
    t, z, leverage = (np.require(np.atleast_2d(a), float, ["C", "W"]) for a in units[:3])
    count, weight = np.require(count, float, ["C", "W"]), None
    if units.is_signed:
        if units.squared_skewness is not None:
            # The inverse of Var(z²)/2 under the family.
            weight = (1 / (1 + units.squared_skewness / 2))[None]
    elif problem.sampling_design.cluster is None:
        weight = t**2 / (t**2 + MIN_RELATIVE_INFORMATION / problem.unit_count)
    else:
        weight = t**2 / (t**2 + MIN_CLUSTER_INFORMATION)
    sums = _sum_moments(t, z, leverage, weight, units.squared_skewness, count)
    sums[:, 18] += units.row_kurtosis
    if leverage.max(initial=0) > MAX_LEVERAGE:
        observed = np.maximum(1 - leverage, 0) * compute_leverage_inflation(leverage)
        sums[:, 17] = np.vecdot(t * t, count * (1 - observed))
    if units.loadings is not None:
        loading = count * units.loadings.squared_sums / t**2
        sums[:, 19] = np.vecdot(loading, np.maximum(1 - leverage, 0) * weight)
        sums[:, 20] = np.vecdot(loading, t**2)
        sums[:, 21:] = units.loadings[1:]
    if units.binary_rows is None:
        return sums
    y, sqrt_weight = units.binary_rows
    residual = z[0] / np.maximum(sqrt_weight, TINY)
    mean = np.clip(y - residual, 0, 1)
    inflation = compute_leverage_inflation(leverage[0])
    binary = _sum_binary_moments(t, sqrt_weight, residual, mean, inflation, count)
    return np.hstack([sums, binary.reshape(len(t), -1)])


def split_moments(sums: Array) -> tuple[ResidualMoments, BinaryMoments | None]:
    """Name one direction's row of `sum_residual_moments`."""
    size = len(ResidualMoments._fields)
    binary = BinaryMoments._make(sums[size:].reshape(-1, 2)) if len(sums) > size else None
    return ResidualMoments._make(sums[:size].tolist()), binary


@jit_reassociate
def _sum_moments(
    t: Array,
    z: Array,
    leverage: Array,
    weight: Array | None,
    squared_skewness: Array | None,
    count: Array,
) -> Array:
    """An array with a single row is shared by all directions. No ``weight`` stands for ones."""
    out = np.zeros((len(t), 23))
    for j in range(len(t)):
        zs, hats = z[j % len(z)], leverage[j % len(leverage)]
        ws = count if weight is None else weight[j % len(weight)]
        if j < len(z):
            df = z2 = z3 = z3_norm = z4 = z4_norm = total = m2 = 0.0
            for i in range(count.size):
                unit_weight, m = 1.0 if weight is None else ws[i], max(1 - hats[i], 0.0)
                w, square = count[i] * unit_weight, zs[i] * zs[i]
                df += w * m
                z2 += w * square
                z3 += w * square * zs[i]
                z3_norm += w * m * np.sqrt(m)
                z4 += w * unit_weight * square * square
                z4_norm += w * unit_weight * m * m
                total += w
                m2 += w * m * m
            for index, value in enumerate((df, z2, z3, z3_norm, z4, z4_norm, total, m2)):
                out[j, index] = value
        else:
            for index in range(8):
                out[j, index] = out[0, index]
        t1 = m_t = z2_t = m2_t = t2 = m2_t2 = t3 = m_t3 = t4 = kurtosis = 0.0
        for i in range(count.size):
            x, m = t[j, i], max(1 - hats[i], 0.0)
            weighted, d = count[i] * (1.0 if weight is None else ws[i]) * x, count[i] * x * x
            t1 += weighted
            m_t += weighted * m
            z2_t += weighted * zs[i] * zs[i]
            m2_t += weighted * m * m
            t2 += weighted * x
            m2_t2 += weighted * x * m * m
            t3 += d * x
            m_t3 += d * x * m
            t4 += d * x * x
            if squared_skewness is not None:
                kurtosis += d * x * x * squared_skewness[i]
        sums = t1, m_t, z2_t, m2_t, t2, m2_t2, t3, m_t3, t4, 0.0, kurtosis
        for index, value in enumerate(sums):
            out[j, 8 + index] = value
    return out


@jit_reassociate
def _sum_binary_moments(
    t: Array, sqrt_weight: Array, residual: Array, mean: Array, inflation: Array, count: Array
) -> Array:
    out = np.empty((len(t), 6, 2))
    for j in range(len(t)):
        for side in range(2):
            squares = fourths = variance = slope = model_variance = raw_variance = 0.0
            for i in range(count.size):
                load = t[j, i] * sqrt_weight[i]
                d = count[i] * load * load * (load * (2 * side - 1) > 0)
                squares += d
                fourths += d * load * load
                variance += d * residual[i] * residual[i] * inflation[i]
                slope += d * load * (1 - 2 * mean[i])
                model_variance += d * mean[i] * (1 - mean[i])
                raw_variance += d * residual[i] * residual[i]
            sums = squares, fourths, variance, slope, model_variance, raw_variance
            for index, value in enumerate(sums):
                out[j, index, side] = value
    return out
