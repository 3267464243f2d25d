"""A row with several linear predictors, as pseudo-rows that have one predictor each.

Let xₖ be the row's Jacobian in local predictor k, r its score and W = LDLᵀ its information in those
predictors. The pseudo-rows zⱼ = Σₖ Lₖⱼxₖ, with weights D and residuals L⁻¹r, have the same
score and information in the coefficients. L is unit lower triangular, so x₀ enters z₀ alone and
unscaled, and the first predictor can keep an absorbed factor.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.kernels import jit
from wilks.losses.family import Derivatives
from wilks.losses.multiple import LocalPredictors
from wilks.terms.predictor import Predictor

MIN_RELATIVE_PIVOT = 1e-10
"""The floor of a semidefinite weight's pivots, which keeps the Pearson residuals finite."""


class PseudoRowBlock(NamedTuple):
    """Each row's R adjacent pseudo-rows, of which the first holds the criterion, and its L."""

    jacobian: JacobianBlock
    loss: Derivatives
    lower: Array  # of shape (R, R, n)


def build_pseudo_rows(
    predictor: Predictor,
    jacobian: JacobianBlock,
    local: LocalPredictors,
    loss: Derivatives,
    *,
    is_semidefinite: bool,
) -> PseudoRowBlock:
    """Return the pseudo-rows of ``loss``, the derivatives in the ``local`` predictors."""
    lower, weight, residual = _decompose_information(loss.weight, loss.residual, is_semidefinite)
    factors = _compute_factors(lower, local.loadings, local.codes)
    criterion = np.zeros(len(weight))
    criterion[:: len(lower)] = loss.criterion
    block = combine_predictors(predictor, jacobian, factors)
    return PseudoRowBlock(block, Derivatives(criterion, residual, weight), lower)


def combine_predictors(
    predictor: Predictor, jacobian: JacobianBlock, factors: Array
) -> JacobianBlock:
    """Return the pseudo-rows Σₖ ``factors[k]``·xₖ. A row has one or several."""
    dense_indices, band_indices = _index_columns(predictor)
    count, bands = factors.shape[1] // len(jacobian), replace(jacobian, dense=jacobian.dense[:0])
    dense = _repeat_columns(np.ascontiguousarray(jacobian.dense), factors, dense_indices)
    return replace(bands.repeat_rows(count, factors[:0], factors[band_indices]), dense=dense)


def _index_columns(predictor: Predictor) -> tuple[Indices, Indices]:
    """The linear predictor of each dense column, and that of each band."""
    indices, dense, bands = np.array(
        [(t.predictor_index, t.dense, t.bands) for t in predictor.terms]
    ).T
    return indices.repeat(dense), indices.repeat(bands)


def _decompose_information(
    information: Array, score: Array, is_semidefinite: bool
) -> tuple[Array, Array, Array]:
    """Return L, D and L⁻¹r, by Gaussian elimination in every row."""
    schur, residual = np.array(information, float), np.array(score, float)
    lower = np.zeros(schur.shape)
    for j in range(len(schur)):
        pivot, later = schur[j, j], slice(j + 1, None)
        if is_semidefinite:
            np.maximum(pivot, MIN_RELATIVE_PIVOT * np.abs(information[j, j]), out=pivot)
        lower[j, j] = 1
        if j + 1 < len(schur):
            column = np.divide(schur[later, j], pivot, out=lower[later, j], where=pivot != 0)
            residual[later] -= column * residual[j]
            schur[later, later] -= column[:, None] * schur[j, later]
    return lower, _interleave_rows(schur.diagonal().T), _interleave_rows(residual)


def _interleave_rows(values: Array) -> Array:
    """``values.T.ravel()``, which takes several times as long with so short an inner axis."""
    out = np.empty(values.size)
    for j, row in enumerate(values):
        out[j :: len(values)] = row
    return out


@jit
def _compute_factors(lower: Array, loadings: Array, codes: Indices) -> Array:
    """The multiple of each predictor's Jacobian in each pseudo-row, predictors by pseudo-rows."""
    count = len(lower)
    out = np.zeros((loadings.shape[2], codes.size * count))
    for k in range(len(out)):
        for local in range(count):
            loading = loadings[:, local, k].copy()
            if not loading.any():
                continue
            for j in range(local + 1):
                target, source = out[k, j::count], lower[local, j]
                for i in range(codes.size):
                    target[i] += loading[codes[i]] * source[i]
    return out


@jit
def _repeat_columns(dense: Array, factors: Array, indices: Indices) -> Array:
    """Each column with its values repeated, times the row of ``factors`` that ``indices`` gives."""
    out, count = np.empty((len(dense), factors.shape[1])), factors.shape[1] // dense.shape[1]
    for column in range(len(dense)):
        target, factor, values = out[column], factors[indices[column]], dense[column]
        # A constant count lets the compiler vectorize the common cases.
        if count == 2:
            for i in range(values.size):
                for j in range(2):
                    target[2 * i + j] = values[i] * factor[2 * i + j]
        elif count == 3:
            for i in range(values.size):
                for j in range(3):
                    target[3 * i + j] = values[i] * factor[3 * i + j]
        else:
            for i in range(values.size):
                for j in range(count):
                    target[count * i + j] = values[i] * factor[count * i + j]
    return out
