"""The generalized likelihood ratio test of Fan, Zhang and Zhang, calibrated by bootstrap."""

import numpy as np
from scipy.special import chdtrc

from wilks.arrays import TINY, Array
from wilks.errors import OptionError, UnsupportedError, suggest_name
from wilks.model import TestResult
from wilks.nuisance.kernel import KernelResidualizer
from wilks.nuisance.polynomial import PolynomialResidualizer
from wilks.nuisance.positions import KernelPositions
from wilks.parallel.passes import split_rows
from wilks.problem import Point
from wilks.problems.kernel.problem import ProfileLeastSquares
from wilks.problems.residualized import ResidualizedLeastSquares, linearize_model
from wilks.solvers.tangent import SolverStalledError

NULL_DEGREES = {"constant": 0, "linear": 1}

LIMIT_SCALE, DF_PER_WINDOW = 2.1152736, 0.9518731
"""For the Epanechnikov kernel, LIMIT_SCALE·T tends to χ² with DF_PER_WINDOW·range/h df."""

REPLICATE_BATCH_ENTRIES = 2_000_000
"""Replicates are drawn in batches of about this many entries, which bounds memory."""

WIDTHS_PER_DOUBLING = 4
"""The resolution of the grid on which replicates choose their bandwidths."""


def run_ratio_test(
    problem: ProfileLeastSquares, point: Point, label: str, null: str, reps: int, seed: int | None
) -> TestResult:
    """T = (n/2)(RSS₀ − RSS₁)/RSS₁ for a curve that is constant, or a line."""
    if null not in NULL_DEGREES:
        raise OptionError(f"There is no null '{null}'. {suggest_name(null, NULL_DEGREES)}")
    smoother = problem.residualizer
    polynomial = PolynomialResidualizer(smoother.positions, NULL_DEGREES[null])
    null_problem = ResidualizedLeastSquares(problem.design, problem.sample, polynomial)
    try:
        restricted = null_problem.solve(null_problem.evaluate(point.coef))
    except SolverStalledError as error:
        # Without the curve the best fit may lie at infinity. The solver stops close to its value.
        if error.point is None:
            raise
        restricted = error.point
    if null_problem.is_exact(restricted):
        raise UnsupportedError(
            f"The fit is exact with {label} {null}, so there is no residual variance for the test."
        )
    rss = null_problem.compute_rss(restricted), problem.compute_rss(point)
    statistic = float(_compute_ratio_statistic(problem.nobs, *rss))
    rng = np.random.default_rng(seed)
    replicates = _draw_replicates(problem, null_problem, restricted, reps, rng)
    # With few clusters some replicates are the data again, and must not fall short by rounding.
    tail_count = np.count_nonzero(replicates >= statistic - 1e-9 * abs(statistic))
    df = DF_PER_WINDOW * float(smoother.local.high - smoother.local.low) / smoother.bandwidth
    details = {
        "chi2_statistic": LIMIT_SCALE * statistic,
        "chi2_p_value": float(chdtrc(df, max(0.0, LIMIT_SCALE * statistic))),
        "h": smoother.bandwidth,
        "reps": reps,
    }
    method = "likelihood ratio, wild bootstrap"
    method += " by cluster" * (problem.sample.cluster is not None)
    p_value = float((1 + tail_count) / (1 + reps))
    return TestResult(f"{label} is {null}", method, statistic, df, p_value, details)


def _compute_ratio_statistic(
    nobs: float, restricted: Array | float, unrestricted: Array | float
) -> Array:
    denominator = np.maximum(unrestricted, 1e-30 * restricted + TINY)
    return nobs / 2 * (restricted - unrestricted) / denominator


def _draw_replicates(
    problem: ProfileLeastSquares,
    null_problem: ResidualizedLeastSquares,
    restricted: Point,
    reps: int,
    rng: np.random.Generator,
) -> Array:
    """T for the null's residuals under random signs, with g linearized about the null's fit.

    An automatic bandwidth shrinks under the same errors that raise T, so each replicate chooses its
    own, to the nearest of a fine grid.
    """
    positions = problem.residualizer.positions
    jacobian = linearize_model(problem.design, problem.sample.y, restricted.coef)[:-1]
    columns, residuals = null_problem.residualize_model(restricted.coef, restricted.expansion_coef)
    out = np.empty(reps)
    for batch in split_rows(reps, max(16, REPLICATE_BATCH_ENTRIES // len(residuals))):
        signs = _draw_signs(positions, batch.stop - batch.start, rng)
        errors = signs * residuals
        # What the copies of a repeated row leave about their mean, no fit explains.
        within = (1 - signs**2) @ positions.apply_weights(residuals**2)
        errors = _regress_out(positions, columns, null_problem.residualizer.residualize(errors))
        grid_indices = np.zeros(len(errors))
        if problem.is_bandwidth_automatic:
            ratios = positions.choose_bandwidths(errors) / problem.residualizer.bandwidth
            grid_indices = np.round(WIDTHS_PER_DOUBLING * np.log2(ratios))
        unrestricted = np.empty(len(errors))
        for grid_index in np.unique(grid_indices):
            width = problem.residualizer.bandwidth * 2 ** (grid_index / WIDTHS_PER_DOUBLING)
            smoother = KernelResidualizer(positions, width) if grid_index else problem.residualizer
            selected = grid_indices == grid_index
            smoothed = smoother.residualize(errors[selected])
            smoothed = _regress_out(positions, smoother.residualize(jacobian), smoothed)
            unrestricted[selected] = smoothed**2 @ positions.weights
        null_rss = errors**2 @ positions.weights + within
        out[batch] = _compute_ratio_statistic(problem.nobs, null_rss, unrestricted + within)
    return out


def _draw_signs(positions: KernelPositions, reps: int, rng: np.random.Generator) -> Array:
    """A sign for each cluster or row. A repeated row has the mean of its copies' signs."""
    cluster, count = positions.sample.cluster, positions.sample.count
    if cluster is not None:
        return (2.0 * rng.integers(2, size=(reps, cluster[-1] + 1)) - 1)[:, cluster]
    if count is None:
        return 2.0 * rng.integers(2, size=(reps, len(positions.u)), dtype=np.int8) - 1
    return 2 * rng.binomial(count.astype(np.int64), 0.5, (reps, len(count))) / count - 1


def _regress_out(positions: KernelPositions, columns: Array, values: Array) -> Array:
    """The residuals of each row of ``values``, regressed on the columns."""
    root = np.sqrt(positions.weights)
    basis = np.linalg.qr((columns * root).T)[0]
    return values - (values @ (basis * root[:, None])) @ (basis.T / root)
