"""From a design and its positions to each of the four estimators."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError, IdentificationError, WilksError
from wilks.fitting.nonlinear.checks import check_concurvity
from wilks.fitting.nonlinear.search import find_best_fit
from wilks.fitting.sample import Sample
from wilks.nuisance.differences import DifferenceOperator, PairwiseDifferences
from wilks.nuisance.kernel import KernelResidualizer
from wilks.nuisance.positions import KernelPositions, find_run_starts
from wilks.problem import Point
from wilks.problems.kernel.contrasts import DifferenceProblem
from wilks.problems.kernel.identification import (
    check_identified,
    check_pairs,
    check_residual_df,
    precondition_problem,
)
from wilks.problems.kernel.problem import ProfileLeastSquares
from wilks.problems.kernel.term import KernelTerm
from wilks.problems.residualized import ResidualizedLeastSquares, linearize_model
from wilks.sampling.independent import IndependentRows
from wilks.terms.model_matrix import ModelMatrix

PILOT_ROWS = 5000
"""The size of the subsample on which the starting values of nl() are compared."""

START_ROWS, MAX_START_PARAMETERS = 60_000, 8
"""The size of the subsample that starts a large nonlinear fit, and its limit on parameters."""

MAX_VARIANCE_INFLATION = 1e6
"""From this variance inflation factor on, a nonlinear solution is checked for aliasing."""


def fit_estimator(
    kernel: KernelTerm, design: ModelMatrix, sample: Sample, u: Array, rows: Indices
) -> tuple[ProfileLeastSquares, Point]:
    """Fit by the kernel's estimator. ``rows`` are indices in the table, which order tied rows."""
    positions, label, estimator = KernelPositions(u, sample), kernel.label, kernel.estimator
    if design.predictor.size + 2 >= sample.nobs:
        raise IdentificationError(
            f"The model has {design.predictor.size} parameters beside {label}, which takes two or "
            f"more itself, and only {sample.nobs:.0f} rows. Remove terms or add data."
        )
    if not design.predictor.size:
        estimator = "profile"
    automatic = kernel.bandwidth is None
    if estimator == "profile" and not automatic:
        smoother = _build_smoother(kernel, design, positions, None)
        initial = ResidualizedLeastSquares(design, sample, smoother)
        design, coef = _fit_initial(initial, positions, label)
        del initial
    else:
        start = _start_from_subsample(design, sample, u, label) if estimator == "profile" else None
        if start is None:
            differences = _build_differences(sample.y, positions, rows)
            initial = ResidualizedLeastSquares(design, sample, differences)
            start = _fit_initial(initial, positions, label)
            del initial, differences  # They hold a residualized copy of every column.
        design, coef = start
        residuals = sample.y - design.predict(coef) if automatic else None
        smoother = _build_smoother(kernel, design, positions, residuals)
        del residuals
    origin = coef if estimator == "linear" else None
    problem = ProfileLeastSquares(design, sample, smoother, origin, automatic)
    if estimator == "difference":
        differences = _build_differences(sample.y, positions, rows)
        problem = DifferenceProblem(design, sample, smoother, form=differences)
    elif estimator == "pairwise":
        # Pairs cancel the curve to first order only, so by default they are near neighbours.
        bandwidth = kernel.bandwidth or min(smoother.bandwidth, positions.min_bandwidth)
        pairs = PairwiseDifferences(positions, bandwidth)
        problem = DifferenceProblem(design, sample, smoother, form=pairs)
        check_pairs(problem, problem.evaluate(coef), positions, pairs.bandwidth)
    point = problem.solve(problem.evaluate(coef))
    if isinstance(problem, DifferenceProblem):
        problem.solution = point.coef
    elif not design.predictor.linear and not _compute_max_inflation(point) < MAX_VARIANCE_INFLATION:
        # The profile's optimum can lie where the start's parameters have merged.
        check_identified(problem, positions, point.coef, label, np.ones(len(coef), bool))
    return problem, point


def _compute_max_inflation(point: Point) -> float:
    variances = point.inverse.get_inverse_block().diagonal()
    return float((variances * point.curvature.get_core_block().diagonal()).max())


@np.errstate(all="ignore")
def _fit_initial(
    problem: ResidualizedLeastSquares, positions: KernelPositions, label: str
) -> tuple[ModelMatrix, Array]:
    """The conditioned design, and its checked solution from the user's start, however rough."""
    problem = precondition_problem(problem, positions, label)
    design, size = problem.design, problem.design.predictor.size
    if design.predictor.linear:
        return design, problem.solve(problem.evaluate(np.zeros(size))).coef
    check_concurvity(design, positions.u, label)
    pilot = None
    if design.size > 3 * PILOT_ROWS:
        pilot = _draw_subsample(design, problem.sample, positions.u, PILOT_ROWS)[0]
    try:
        point = find_best_fit(problem, design, pilot=pilot)
    except ConvergenceError:
        # A parameter that the curve absorbs leaves a column of rounding error, and diverges.
        start = design.predictor.initial
        varying = np.ptp(linearize_model(design, problem.sample.y, start)[:-1], axis=1) > 0
        if varying.any():
            check_identified(problem, positions, start, label, varying)
        raise
    expansion_coef = point.coef if point.expansion_coef is None else point.expansion_coef
    check_identified(problem, positions, expansion_coef, label, np.ones(size, bool))
    return design, point.coef


def _start_from_subsample(
    design: ModelMatrix, sample: Sample, u: Array, label: str
) -> tuple[ModelMatrix, Array] | None:
    """A start for a few nonlinear parameters on very many rows, from some of them."""
    predictor = design.predictor
    if design.size < 4 * START_ROWS or predictor.linear or predictor.size > MAX_START_PARAMETERS:
        return None
    subsample, positions = _draw_subsample(design, sample, u, START_ROWS)
    # A subsample can miss a rare level; all rows then decide.
    with suppress(WilksError):
        checked, coef = _fit_initial(subsample, positions, label)
        if checked is subsample.design:
            return design, coef
    return None


def _draw_subsample(
    design: ModelMatrix, sample: Sample, u: Array, size: int
) -> tuple[ResidualizedLeastSquares, KernelPositions]:
    """The difference-based criterion on some random rows, and their positions."""
    rows = np.random.default_rng(0).choice(design.size, size, replace=False)
    rows = rows[np.argsort(u[rows])]
    sample = replace(sample.take(rows), sampling_design=IndependentRows())
    positions = KernelPositions(u[rows], sample)
    differences = DifferenceOperator(positions, slice(None))
    return ResidualizedLeastSquares(design.take(rows), sample, differences), positions


def _build_smoother(
    kernel: KernelTerm, design: ModelMatrix, positions: KernelPositions, residuals: Array | None
) -> KernelResidualizer:
    """Use the kernel's bandwidth, or else choose one for the partial ``residuals``."""
    bandwidth = kernel.bandwidth
    if residuals is not None:
        bandwidth = positions.choose_bandwidths(residuals[None])[0]
    assert bandwidth is not None
    smoother = KernelResidualizer(positions, bandwidth)
    check_residual_df(smoother, design.predictor.size, kernel.label)
    return smoother


def _argsort_with_ties(u: Array, ranks: Indices) -> Indices:
    """The order by u and then by ranks, several times faster than `np.lexsort`."""
    order = np.argsort(u)
    keys = find_run_starts(u[order]).cumsum() * (int(ranks.max()) + 1) + ranks[order]
    return order[np.argsort(keys)].astype(np.uint32)


def _build_differences(y: Array, positions: KernelPositions, rows: Indices) -> DifferenceOperator:
    """Between rows in ascending u, with tied rows as the table has them, or else shuffled.

    In a table that is sorted by the response, tied neighbours have similar errors, and differences
    between them would shrink every slope.
    """
    u = positions.u
    if positions.order is None and (u[1:] > u[:-1]).all():
        return DifferenceOperator(positions, slice(None))
    order = _argsort_with_ties(u, rows)
    tie_signs = np.sign(np.diff(y[order]))[np.diff(u[order]) == 0]
    if abs(tie_signs.sum()) > 2 * np.sqrt(np.count_nonzero(tie_signs)):
        order = _argsort_with_ties(u, np.random.default_rng(0).permutation(len(u)))
    return DifferenceOperator(positions, order)
