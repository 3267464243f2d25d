"""The estimators that cancel the curve by comparing neighbours, and never estimate it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.nuisance.differences import DifferenceOperator, PairwiseDifferences
from wilks.nuisance.residualizer import map_column_batches
from wilks.problem import EstimatingEquations, Point, Problem, Units
from wilks.problems.kernel.problem import ProfileLeastSquares
from wilks.problems.kernel.units import sum_units
from wilks.problems.residualized import linearize_model

FULL_LEVERAGE_THRESHOLD = 0.9
"""A row with a leverage above this is taken to determine some direction alone."""


@dataclass(eq=False, kw_only=True)
class DifferenceProblem(ProfileLeastSquares, EstimatingEquations):
    """−rᵀWQr/2 with r = y − g(β), for a form Q of differences between rows.

    The terms of that sum overlap, so it is no criterion over units. The score VᵀWε with V = QJ is
    a sum over them, and the smoother's residuals stand in for ε.

    Attributes
    ----------
    solution : array, optional
        The coefficients of the fit, once it is made.
    """

    form: DifferenceOperator | PairwiseDifferences
    solution: Array | None = None

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        with np.errstate(all="ignore"):
            columns = self._compute_centred_columns(coef)
            sums = map_column_batches(
                lambda batch: self._apply_weights(self.form.apply_form(batch)) @ columns.T, columns
            )
        return self._make_point(coef, sums[-1, -1], sums[-1, :-1], sums[:-1, :-1], reuse)

    def compute_instruments(self, point: Point) -> Array:
        columns = self._compute_centred_columns(point.coef)[:-1]
        return map_column_batches(self.form.apply_form, columns, columns)

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        instruments = self.compute_instruments(point)
        residuals = self._compute_residuals(point.coef)
        context = self._make_curve_context(residuals, point)
        information = self._compute_information_factors(instruments, point)
        return sum_units(statistic, instruments, residuals, context, information)

    def _compute_information_factors(self, instruments: Array, point: Point) -> Array:
        """The factors on the rows' VVᵀ at which their leverages sum to the number of parameters.

        A row that alone determines some direction gets its full leverage, VᵀF⁻¹J, however few its
        neighbours.
        """
        directions = point.inverse.get_inverse_block() @ instruments
        squares = np.einsum("ji,ji->i", directions, instruments)
        factors = np.full(len(squares), len(point.coef) / self._apply_weights(squares).sum())
        jacobian = self._compute_centred_columns(point.coef)[:-1]
        leverages = np.einsum("ji,ji->i", directions, jacobian)
        full_leverage = self._apply_weights(leverages) > FULL_LEVERAGE_THRESHOLD
        factors[full_leverage] = leverages[full_leverage] / squares[full_leverage]
        return factors

    def reweighted(self, weights: Array) -> Self:
        """Multiply each unit's residual by its weight, and so its score, to first order."""
        sample = self.sample
        y = sample.y + (sample.expand_unit_weights(weights) - 1) * self._solution_residuals
        return replace(self, sample=replace(sample, y=y))

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        """Only the residuals change: the nearest neighbours already leave the least bias."""
        return self._with_leverage_correction(), point

    @cached_property
    def _solution_residuals(self) -> Array:
        assert self.solution is not None
        return self._compute_residuals(self.solution)

    def _compute_residuals(self, coef: Array) -> Array:
        return self.residualizer.residualize(self.sample.y - self.design.predict(coef))

    def _compute_centred_columns(self, coef: Array) -> Array:
        columns = linearize_model(self.design, self.sample.y, coef)
        return map_column_batches(self.residualizer.positions.centre_columns, columns, columns)
