"""Least squares for y = α(u) + g(x; β) + ε with the curve α removed, as a `Problem`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.fitting.problem import MIN_RESIDUAL_DF
from wilks.nuisance.kernel import KernelResidualizer
from wilks.problem import Point, Problem, Undersmoothable, Units, VarianceModel
from wilks.problems.kernel.units import CurveContext, ProfiledPoint, sum_units
from wilks.problems.residualized import ResidualizedLeastSquares, linearize_model
from wilks.smoothing.variation import MAX_COUNTED_ROWS, DistinctValues

UNDERSMOOTHING_FACTOR = 1.5
"""Inference divides the bandwidth by this, and so a target's bias by its fourth power."""


@dataclass(eq=False)
class ProfileLeastSquares(ResidualizedLeastSquares, Undersmoothable):
    """The profile least squares of Speckman and of Li and Nie, with R = I − S.

    Attributes
    ----------
    is_bandwidth_automatic : bool
        The bandwidth was chosen from the data, so inference may reduce it.
    corrects_leverage : bool
        The units' residuals are always corrected for the curve's leverage, as the calibrated
        interval needs. Otherwise only HC2, CR2 and their like correct them.
    """

    residualizer: KernelResidualizer
    is_bandwidth_automatic: bool = False
    corrects_leverage: bool = False
    # The smoother spreads a unit's leverage over its neighbours, so residuals cannot be pooled.
    variance_model = VarianceModel.NONE

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        jacobian, residuals = self.residualize_model(point.coef, point.expansion_coef)
        return sum_units(statistic, jacobian, residuals, self._make_curve_context(residuals, point))

    def with_expected_information(self, point: Point) -> Point:
        return ProfiledPoint.from_point(point, self.residualizer.edf)

    def estimate_dispersion(self, point: Point) -> float:
        residual_df = self.residualizer.residual_df - len(point.coef)
        return self.compute_rss(point) / residual_df if residual_df > MIN_RESIDUAL_DF else np.nan

    def compute_model_covariance(self, point: Point, directions: Array, gradients: Array) -> Array:
        """σ²F⁻¹ZᵀRRᵀZF⁻¹: R is no projection, so the sandwich does not collapse."""
        instruments = self.compute_instruments(point)
        meat = self._apply_weights(instruments) @ instruments.T
        return self.estimate_dispersion(point) * (directions @ meat @ directions.T)

    def compute_instruments(self, point: Point) -> Array:
        """V = RᵀZ, for which the score at the truth is VᵀWε."""
        jacobian = self.residualize_model(point.coef, point.expansion_coef)[0]
        return self.residualizer.apply_adjoint(jacobian)

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        """Reduce an automatic bandwidth below the smallest that the response or a target needs."""
        if not self.is_bandwidth_automatic or not len(self.names) or self.is_exact(point):
            return self._with_leverage_correction(), point
        bandwidth = min(self.residualizer.bandwidth, self._find_undersmoothed_bandwidth(point))
        smoother = KernelResidualizer(self.residualizer.positions, bandwidth)
        problem = replace(
            self, residualizer=smoother, is_bandwidth_automatic=False, corrects_leverage=True
        )
        return problem, problem.solve(problem.evaluate(point.coef))

    def _find_undersmoothed_bandwidth(self, point: Point) -> float:
        """A target's bias is the product of the smoothing errors of the curve and of its column.

        A column that is a step function of u sets no upper limit, but windows must span its steps.
        """
        smoother, u = self.residualizer, self.residualizer.positions.u
        gradients = np.array([self.target(name).evaluate(point.coef)[1] for name in self.names])
        columns = linearize_model(self.design, self.sample.y, point.coef)[:-1]
        rows = slice(None, None, 1 + len(u) // MAX_COUNTED_ROWS)
        distinct, used = DistinctValues(u[rows]), gradients.any(axis=0)
        required, minimum = smoother.bandwidth, smoother.positions.min_bandwidth
        for j in np.flatnonzero(used):
            if distinct.measure_variation(columns[j, rows]).is_nonsmooth:
                used[j] = False
                minimum = max(minimum, 2 * float(np.median(np.diff(distinct.positions))))
        if used.any():
            required = smoother.find_min_bandwidth(columns if used.all() else columns[used])
        return max(required / UNDERSMOOTHING_FACTOR, minimum)

    def _with_leverage_correction(self) -> Self:
        problem = self._with_sample(self.sample)
        problem.corrects_leverage = True
        return problem

    def _make_curve_context(self, residuals: Array, point: Point) -> CurveContext:
        smoother, positions = self.residualizer, self.residualizer.positions

        @cache
        def correct_residuals(power: float) -> Array:
            return smoother.correct_leverage(residuals, power, self.sample.cluster)

        def build_columns() -> Array:
            jacobian = linearize_model(self.design, self.sample.y, point.coef)[:-1]
            varying = np.vstack([jacobian, positions.u])
            return np.vstack([positions.centre_columns(varying), np.ones(len(residuals))])

        return CurveContext(
            self.sample,
            instruments=lambda: self.compute_instruments(point),
            residuals=lambda power: correct_residuals(0.5 if self.corrects_leverage else power),
            columns=build_columns,
        )
