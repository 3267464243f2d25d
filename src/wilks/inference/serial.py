"""The default variance under serial dependence: an AR(1)-prewhitened cosine sandwich.

A target's error is Σt_i·z_i over the rows, with row weights t and Pearson residuals z. By period it
splits into two series: what the period's rows have in common, and what lies within the period.
Each is prewhitened at REML's AR(1) coefficient, and the lowest cosine frequencies of their sum
estimate the variance. The AR(1) model sets only the bias correction and the degrees of freedom.
docs/inference.md gives the steps.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_banded
lazy from scipy.optimize import minimize_scalar

from wilks.arrays import TINY, Array
from wilks.inference.calibrated import BORROWED_NOTICE, compute_calibrated_intervals
from wilks.inference.estimability import MAX_FULL_LEVERAGE_FRACTION, UNESTIMABLE
from wilks.inference.interval import Interval, LinearizedTargets, compute_critical_value
from wilks.inference.leverage import split_batches
from wilks.problem import FULL_LEVERAGE, PeriodSums, Point, Problem, SerialProblem, Target
from wilks.sampling.time_series import MIN_BLOCK_COUNT, TimeSeries

MAX_COSINE_COUNT = 30
"""More cosines would narrow an interval by under 4%."""

MAX_PERIOD_COUNT = 1024
"""Longer series are merged into this many periods, which the lowest cosines hardly notice."""

MAX_ANGLE, MAX_SHIFTED_ANGLE = 1.5, 1.52
"""Bounds on arcsin ρ at its estimate (ρ = 0.9975), and one standard error above that."""

MAX_COLUMN_COUNT, MAX_MATRIX_SIZE = 600, 2e7
"""Beyond either, a constant and the target's own weights stand for the model's columns."""

MIN_SERIES_FRACTION = 1e-9
"""A series with a smaller fraction of the total sum of squares is rounding error."""

MIN_SERIES_DF = 0.5
"""With fewer residual degrees of freedom, the model has an effect for each period."""


class SerialVariance(NamedTuple):
    """The variance of the score along a direction, and each period's prewhitened influence."""

    kappa: float
    df: float
    influence: Array
    unobserved_fraction: float = 0.0  # of the information, in periods of leverage 1


class _WhitenedSeries(NamedTuple):
    rho: float
    basis: Array  # Q, with QQᵀ the hat matrix of the whitened columns
    innovations: Array
    dispersion: float


class _ResidualSeries:
    """Residuals by period, from a fit on ``columns`` that have the further ``precision``."""

    def __init__(self, columns: Array, residuals: Array, precision: Array, df: float) -> None:
        self.columns, self.residuals, self.precision, self.df = columns, residuals, precision, df

    @cached_property
    def whitened(self) -> tuple[_WhitenedSeries, _WhitenedSeries]:
        """At REML's estimate of ρ, and at one standard error above it."""
        angle = self._estimate_angle()
        shifted = min(angle + len(self.residuals) ** -0.5, MAX_SHIFTED_ANGLE)
        return self._whiten(np.sin(angle)), self._whiten(np.sin(shifted))

    def _estimate_angle(self) -> float:
        matrix = np.c_[self.columns, self.residuals / (np.linalg.norm(self.residuals) + TINY)]
        gram = matrix.T @ matrix + np.diag(np.append(self.precision, 0) + MIN_SERIES_FRACTION)
        lagged, inner = matrix[1:].T @ matrix[:-1], matrix[1:-1].T @ matrix[1:-1]
        lagged = lagged + lagged.T

        def compute_deviance(angle: float) -> float:
            rho = np.sin(angle)
            logs = np.log(np.linalg.cholesky(gram - rho * lagged + rho**2 * inner).diagonal())
            return float(self.df * logs[-1] + logs[:-1].sum() - np.log(np.cos(angle)))

        return float(minimize_scalar(compute_deviance, bounds=(-MAX_ANGLE, MAX_ANGLE)).x)

    def _whiten(self, rho: float) -> _WhitenedSeries:
        matrix = np.c_[self.columns, self.residuals]
        matrix = np.vstack([np.sqrt(1 - rho**2) * matrix[0], matrix[1:] - rho * matrix[:-1]])
        columns, residuals = matrix[:, :-1], matrix[:, -1]
        gram = columns.T @ columns + np.diag(self.precision + MIN_SERIES_FRACTION)
        basis = np.linalg.solve(np.linalg.cholesky(gram), columns.T).T
        innovations = residuals - basis @ (residuals @ basis)
        return _WhitenedSeries(rho, basis, innovations, float(innovations @ residuals / self.df))


def is_serial(problem: Problem) -> bool:
    """Whether the rule applies. Otherwise blocks of periods are treated as clusters."""
    design = problem.sampling_design
    is_long = isinstance(design, TimeSeries) and design.period[-1] >= MIN_BLOCK_COUNT
    return bool(is_long) and isinstance(problem, SerialProblem) and problem.has_row_residuals


class SerialEstimator:
    """The variances of targets at one solution of a problem for which `is_serial` holds."""

    def __init__(self, problem: Problem, point: Point) -> None:
        design = problem.sampling_design
        assert isinstance(problem, SerialProblem)
        assert isinstance(design, TimeSeries)
        self.problem, self.point = problem.get_working_solution(point)
        original_count = int(design.period[-1]) + 1
        count = min(original_count, MAX_PERIOD_COUNT)
        self.period = design.period.astype(np.int64) * count // original_count
        cosine_count = min(int(np.ceil(2 * np.cbrt(original_count))), MAX_COSINE_COUNT, count - 1)
        phases = np.outer(np.arange(1, cosine_count + 1), np.arange(count) + 0.5)
        self.cosines = np.cos(np.pi / count * phases)

    def estimate_variances(self, directions: Array) -> list[SerialVariance]:
        batches = map(self._sum_periods, split_batches(directions))
        return [self._estimate(sums, j) for sums in batches for j in range(len(sums.means))]

    def compute_covariance(self, directions: Array) -> Array:
        """Return the variances along ``directions``, with their influences' correlations."""
        variances = self.estimate_variances(directions)
        roots = np.array([each.influence for each in variances])
        scales = np.sqrt([each.kappa for each in variances] / (np.vecdot(roots, roots) + TINY))
        return np.outer(scales, scales) * (roots @ roots.T)

    def compute_lagged_products(self, directions: Array) -> Array:
        """Return the symmetric lag-1 products of the row weights' means by period."""
        means = np.vstack([self._sum_periods(batch).means for batch in split_batches(directions)])
        products = means[:, 1:] @ means[:, :-1].T
        return (products + products.T) / 2

    def _sum_periods(self, directions: Array) -> PeriodSums:
        return self.problem.sum_periods(self.point, directions, self.period)

    @cached_property
    def _common_series(self) -> _ResidualSeries | None:
        """The series of the periods' means on all of the model's columns, unless they are many."""
        size = len(self.point.coef)
        if size > MAX_COLUMN_COUNT or size * len(self.period) > MAX_MATRIX_SIZE:
            return None
        variances, axes = np.linalg.eigh(self.point.inverse.solve(np.eye(size)))
        roots = np.ascontiguousarray((axes * np.sqrt(np.maximum(variances, 0))).T)
        batches = [*map(self._sum_periods, split_batches(roots))]
        means = np.vstack([sums.means for sums in batches]).T
        vectors, singular_values, _ = np.linalg.svd(means, full_matrices=False)
        leverages = np.minimum(singular_values, 1) ** 2
        columns, df = vectors * np.sqrt(leverages), len(means) - leverages.sum()
        return _ResidualSeries(columns, batches[0].residuals, 1 - leverages, df)

    def _estimate(self, sums: PeriodSums, j: int) -> SerialVariance:
        common, total, count = sums.means[j], sums.squares[j].sum() + TINY, len(sums.residuals)
        common_fraction, unobserved, components = common @ common / total, 0.0, []
        if common_fraction > MIN_SERIES_FRACTION:
            series = self._common_series or _reduce_common_series(sums, common)
            if series.df > MIN_SERIES_DF:
                components.append((common, series))
                is_fitted = np.square(series.columns).sum(axis=1) > FULL_LEVERAGE
                unobserved = float(common**2 @ is_fitted / total)
            elif common_fraction > MAX_FULL_LEVERAGE_FRACTION:
                return SerialVariance(np.nan, np.nan, np.zeros(count))
        squares = sums.squares[j] - common**2
        within = np.sqrt(squares * (squares > MIN_SERIES_FRACTION * sums.squares[j]))
        if within @ within > MIN_SERIES_FRACTION * total:
            residuals = (sums.scores[j] - common * sums.residuals) / np.where(
                within, within, np.inf
            )
            # The slowest cosine stands for the effects of units, which this series cannot show.
            columns = (within / np.sqrt(total) * [np.ones(count), self.cosines[0]]).T
            precision = np.full(2, common_fraction)
            components.append((within, _ResidualSeries(columns, residuals, precision, count - 2)))
        if not components:
            return SerialVariance(0.0, np.inf, np.zeros(count))
        estimate, shifted = (self._compute_sandwich(components, k, unobserved) for k in range(2))
        # The error of ρ acts as a further error in the logarithm of the variance.
        change = np.log((shifted.kappa + TINY) / (estimate.kappa + TINY))
        return estimate._replace(df=max(1.0, float(1 / (1 / estimate.df + change**2 / 2))))

    def _compute_sandwich(
        self, components: list[tuple[Array, _ResidualSeries]], index: int, unobserved: float
    ) -> SerialVariance:
        """Return the sandwich at `whitened[index]`, with Bell and McCaffrey's df."""
        count, working_variance = self.cosines.shape[1], 0.0
        influence, expected = np.zeros(count), np.zeros((len(self.cosines),) * 2)
        for weights, series in components:
            rho, basis, innovations, dispersion = series.whitened[index]
            # An innovation acts on its own period, and through ρ on all later ones.
            gains = solve_banded((0, 1), np.outer([-rho, 1], np.ones(count)), weights)
            gains[0] /= np.sqrt(1 - rho**2)
            loadings = self.cosines * gains
            absorbed = loadings @ basis
            influence += gains * innovations
            working_variance += dispersion * float(gains @ gains)
            expected += dispersion * (loadings @ loadings.T - absorbed @ absorbed.T)
        trace = max(expected.trace(), TINY)
        ratio = np.square(self.cosines @ influence).sum() / trace
        # Periods of leverage 1 have no residual, and borrow the working variance.
        inverse_df = (1 - unobserved) ** 2 * np.square(expected / trace).sum()
        inverse_df += unobserved**2 / components[0][1].df
        kappa = working_variance * ((1 - unobserved) * ratio + unobserved)
        return SerialVariance(float(kappa), 1 / max(inverse_df, TINY), influence, unobserved)


def _reduce_common_series(sums: PeriodSums, common: Array) -> _ResidualSeries:
    columns = np.c_[sums.weight_roots, common]
    is_fitted = sums.residuals @ sums.residuals < MIN_SERIES_FRACTION * sums.pearson_statistic
    df = 0 if is_fitted else len(common) - 2
    return _ResidualSeries(
        columns / np.linalg.norm(columns, axis=0), sums.residuals, np.zeros(2), df
    )


def compute_serial_intervals(
    problem: Problem, point: Point, targets: list[Target]
) -> list[Interval]:
    """Return the rows' calibrated profiles, with the serial variance and degrees of freedom."""
    assert isinstance(problem, SerialProblem)
    intervals = compute_calibrated_intervals(problem.with_independent_rows(), point, targets)
    if all(interval.curve is None for interval in intervals):
        return intervals
    linearized = LinearizedTargets.from_point(problem.with_expected_information(point), targets)
    variances = SerialEstimator(problem, point).estimate_variances(linearized.directions)

    def replace_variance(interval: Interval, variance: SerialVariance, unit: float) -> Interval:
        kappa, df, _, unobserved = variance
        if interval.curve is None:
            return interval
        if not kappa > 0:
            notice = UNESTIMABLE.format(unit="period")
            return Interval.make_unbounded(interval.target, interval.estimate, notice)
        if problem.variance_model.is_known:
            # With few events the residuals understate the variance that the family states.
            ratio = compute_critical_value(np.inf, 0.05) / compute_critical_value(df, 0.05)
            kappa = max(kappa, min(interval.kappa, 1.0) * ratio**2)
        is_borrowed = unobserved > MAX_FULL_LEVERAGE_FRACTION
        return replace(
            interval,
            std_error=interval.std_error * float(np.sqrt(kappa / interval.kappa)),
            kappa=kappa,
            df=df,
            design_df=df,
            sandwich_error=float(unit * np.sqrt(kappa)),
            notice=BORROWED_NOTICE.format(unit="period") if is_borrowed else interval.notice,
        )

    return [
        *map(replace_variance, intervals, variances, linearized.unscaled_std_errors, strict=True)
    ]
