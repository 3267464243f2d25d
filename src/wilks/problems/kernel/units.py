"""Units and points that account for the degrees of freedom of a curve without coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial

import numpy as np

from wilks.arrays import Array
from wilks.fitting.sample import Sample
from wilks.linalg.group_totals import GroupTotals
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.lanczos import apply_matrix_function
from wilks.linalg.matrices import Factorization
from wilks.problem import Point, Units
from wilks.problems.residualized import build_least_squares_units, get_row_weights, sum_row_blocks
from wilks.units.clusters import ClusterUnits
from wilks.units.rows import RowUnits, ScaledRows, compute_leverage_adjustment

HIGH_LEVERAGE = 0.2
"""Below this leverage no unit is checked for a leverage of 1 in the unsmoothed columns."""


@dataclass(frozen=True)
class ProfiledPoint(Point):
    curve_edf: float = 0.0

    @classmethod
    def from_point(cls, point: Point, curve_edf: float) -> ProfiledPoint:
        return cls(**{f.name: getattr(point, f.name) for f in fields(Point)}, curve_edf=curve_edf)

    @property
    def edf(self) -> float:
        return len(self.coef) + self.curve_edf


class CurveContext:
    """Quantities of the kernel curve that units need, for all rows, computed on first use.

    Parameters
    ----------
    instruments : callable
        Gives V = RᵀZ. A row's error enters the score through it, where the criterion has Z.
    residuals : callable
        From a power to the residuals, divided by that power of one less the curve's leverage.
    columns : callable
        Gives the Jacobian before smoothing, then a line in u and a constant.
    """

    def __init__(
        self,
        sample: Sample,
        instruments: Callable[[], Array],
        residuals: Callable[[float], Array],
        columns: Callable[[], Array],
    ) -> None:
        self.sample = sample
        self.instruments, self.residuals = cache(instruments), residuals
        self.columns = cache(columns)

    @cached_property
    def unsmoothed(self) -> Factorization:
        weight = self.sample.total_weight
        weight = np.ones(len(self.sample.y)) if weight is None else weight
        return JacobianBlock.from_dense(self.columns()).compute_gram(weight).factorize()


@dataclass
class _KernelBlock:
    """Some rows of a sample, and the curve beside them."""

    context: CurveContext
    sample: Sample
    rows: slice

    @property
    def instruments(self) -> JacobianBlock:
        return JacobianBlock.from_dense(self.context.instruments()[:, self.rows])

    def compute_weighted_residuals(self, power: float) -> Array:
        return get_row_weights(self.sample) * self.context.residuals(power)[self.rows]

    def compute_full_leverage_information(
        self, units: Units, directions: Array, inverse: Factorization
    ) -> Array:
        """Use the unsmoothed columns, since smoothing spreads a leverage of 1 over neighbours."""
        if units.compute_directional_stats(directions, inverse).leverage.max() < HIGH_LEVERAGE:
            return np.zeros(len(directions))
        columns, unsmoothed = self.context.columns()[:, self.rows], self.context.unsmoothed
        gradients = np.pad(directions @ inverse.get_root() @ inverse.get_root().T, [(0, 0), (0, 2)])
        scaled_directions = unsmoothed.solve(gradients)
        scaled_directions /= np.sqrt((scaled_directions * gradients).sum(axis=1))[:, None]
        units = build_least_squares_units(columns, np.zeros(columns.shape[1]), self.sample)
        return units.compute_full_leverage_information(scaled_directions, unsmoothed)


@dataclass(kw_only=True)
class _KernelRowUnits(RowUnits):
    block: _KernelBlock

    def compute_scores(self, inverse: Factorization, power: float = 0) -> ScaledRows:
        rows = replace(self, residual=self.block.compute_weighted_residuals(power))
        return replace(RowUnits.compute_scores(rows, inverse, power), rows=self.block.instruments)

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        return self.block.compute_full_leverage_information(self, directions, inverse)


@dataclass(kw_only=True)
class _KernelClusterUnits(ClusterUnits):
    block: _KernelBlock

    def compute_scores(self, inverse: Factorization, power: float = 0) -> GroupTotals:
        pearson = self.block.compute_weighted_residuals(power) * self.rows.counts
        pearson /= self._sqrt_weight
        if power:
            function = partial(compute_leverage_adjustment, power=power)
            operator = partial(self._apply_residual_maker, inverse, None)
            pearson = apply_matrix_function(function, operator, pearson, self.cluster, 1e-9)
        return self.block.instruments.compute_totals(self._sqrt_weight * pearson, self.cluster)

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        return self.block.compute_full_leverage_information(self, directions, inverse)


def sum_units[Total](
    statistic: Callable[[Units], Total],
    jacobian: Array,
    residuals: Array,
    context: CurveContext,
    information: Array | float = 1.0,
) -> Total:
    """Sum a statistic over blocks of units. ``information`` multiplies each row's own."""
    factors = np.broadcast_to(information, len(residuals))

    def process_block(rows: slice, sample: Sample) -> Total:
        block, weight = _KernelBlock(context, sample, rows), get_row_weights(sample) * factors[rows]
        scores = block.compute_weighted_residuals(0)
        columns = JacobianBlock.from_dense(jacobian[:, rows])
        parts = columns, scores * residuals[rows] / -2, scores, weight, None, sample.count
        if sample.cluster is None:
            return statistic(_KernelRowUnits(*parts, block=block))
        return statistic(_KernelClusterUnits(RowUnits(*parts), sample.cluster, block=block))

    return sum_row_blocks(process_block, context.sample, len(jacobian))
