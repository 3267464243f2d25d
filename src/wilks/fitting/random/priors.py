"""Random effects as part of the criterion.

A random effect is part of the error: an estimate's error is aᵀ(Σx·ε − λb), so the draw b of each
level belongs in the sandwich. Each level therefore counts as one more row, which observes b = 0
with weight λ. It joins the cluster that holds all the level's rows, or else is a unit of its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.multiway import make_absorbing_block
from wilks.parallel.passes import split_rows
from wilks.problem import Point
from wilks.terms.linear import fill_indicators
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import Inputs
from wilks.units.rows import OptimismOffset, RowUnits

MIN_COUNT = 1e-9
"""A level that a resample leaves out keeps this much of its prior, and so an effect of zero."""


@dataclass(frozen=True)
class RandomEffectPriors:
    """The levels of all random effects of a design, given its rows' clusters."""

    design: ModelMatrix
    cluster: Indices | None

    @cached_property
    def coef_indices(self) -> Indices:
        """Each level's coefficient."""
        return np.flatnonzero(self.design.predictor.random_mask)

    @cached_property
    def representative_rows(self) -> Indices:
        """A row of each level that lies within one cluster, and -1 for the other levels."""
        representative_rows = []
        for term in self.design.predictor.random_terms:
            representative, (codes,) = np.full(term.size, -1), self.design.inputs[term]
            if self.cluster is not None:
                representative[codes] = np.arange(len(codes))
                representative[codes[self.cluster[representative[codes]] != self.cluster]] = -1
            representative_rows.append(representative)
        return np.concatenate(representative_rows)

    def find_nested_levels(self, rows: slice) -> Indices:
        """The levels that the clusters of a block hold."""
        indices = self.representative_rows
        return np.flatnonzero((rows.start <= indices) & (indices < rows.stop))

    def split_crossed_levels(self) -> list[Indices]:
        """Blocks of the levels that are units of their own."""
        levels = np.flatnonzero(self.representative_rows < 0)
        return [levels[part] for part in split_rows(len(levels), self.design.block_length)]

    def compute_level_weights(self, weights: Array) -> Array:
        """Each level's weight, from those of the units in their order."""
        is_crossed, counts = self.representative_rows < 0, np.empty(len(self.representative_rows))
        counts[is_crossed] = weights[len(weights) - is_crossed.sum() :]
        if self.cluster is not None:
            counts[~is_crossed] = weights[self.cluster[self.representative_rows[~is_crossed]]]
        return np.maximum(counts, MIN_COUNT)

    def build_units(
        self, levels: Indices, coef: Array, precision: Array, counts: Array | None
    ) -> RowUnits:
        """The rows that stand for some levels' priors."""
        coef_indices = self.coef_indices[levels]
        effect, weight = coef[coef_indices], precision[coef_indices]
        jacobian = self._build_jacobian(coef_indices)
        count = None if counts is None else counts[levels]
        values, zero_slope = -weight * effect**2 / 2, np.zeros(len(coef_indices))
        return RowUnits(jacobian, values, -weight * effect, weight, zero_slope, count)

    def sum_by_row(self, values: Array, rows: slice = slice(None)) -> Array:
        """Each row's sum, over its levels, of a table by coefficient."""
        slices, inputs = self.design.predictor.coef_slices.items(), self.design.inputs
        return np.sum([values[part][inputs[t][0][rows]] for t, part in slices if t.random], axis=0)

    def compute_level_offset(
        self, levels: Indices, information: Array, dispersion: Array
    ) -> OptimismOffset:
        """``information`` is the diagonal of ΣF_i, and ``dispersion`` is by coefficient."""
        indices, is_crossed = self.coef_indices[levels], self.representative_rows[levels] < 0
        value = np.where(is_crossed, dispersion[indices] * np.log(information[indices]), 0.0)
        return OptimismOffset(value, np.zeros(len(levels)), np.ones(len(levels)))

    def compute_row_offset(
        self, rows: slice, information: Array, dispersion: Array
    ) -> OptimismOffset:
        rates, crossed = np.zeros(len(information)), self.coef_indices[self.representative_rows < 0]
        rates[crossed] = dispersion[crossed] / information[crossed]
        rate = self.sum_by_row(rates, rows)
        return OptimismOffset(np.zeros(len(rate)), rate, np.zeros(len(rate)))

    def _build_jacobian(self, coef_indices: Indices) -> JacobianBlock:
        predictor = self.design.predictor
        starts = np.zeros((len(predictor.band_origins), len(coef_indices)), np.int32)
        values, band, levels = np.zeros((*starts.shape, 4)), 0, list[Inputs]()
        for term, coef_slice in predictor.coef_slices.items():
            in_term = (coef_slice.start <= coef_indices) & (coef_indices < coef_slice.stop)
            codes = np.where(in_term, coef_indices - coef_slice.start, -1).astype(np.int32)
            if term.absorbed:
                levels.append((codes,))
            elif term.random:
                fill_indicators(codes, 1.0, term.width, starts[band:], values[band : band + 1])
            band += term.bands
        dense = np.zeros((sum(term.dense for term in predictor.terms), len(coef_indices)))
        starts += predictor.band_origins
        return make_absorbing_block(predictor.layout, dense, starts, values, levels)


def with_precision(point: Point, precision: Array | None) -> Point:
    """The point with its priors exchanged for others, or without any."""
    if precision is None and point.precision is None:
        return point
    old = np.zeros(len(point.coef)) if point.precision is None else point.precision
    change = -old if precision is None else precision - old
    penalty_gradient = change * point.coef
    return replace(
        point,
        criterion=point.criterion - float(penalty_gradient @ point.coef) / 2,
        gradient=point.gradient - penalty_gradient,
        curvature=point.curvature.with_diagonal(change),
        precision=precision,
    )
