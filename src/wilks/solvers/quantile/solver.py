"""Exact weighted quantile regression, with an optional diagonal quadratic penalty.

Only the signs of most residuals matter. So a large problem is first solved approximately, and the
rows clearly above and below the fit are merged into one, much as Portnoy and Koenker do. If no
merged row has changed sides at the solution of the small program, that is the optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError, DataError, IdentificationError, OptionError
from wilks.parallel.columns import sum_column_blocks
from wilks.solvers.quantile.centre import find_central_optimum
from wilks.solvers.quantile.design import DenseQuantileDesign, QuantileDesign, append_rows
from wilks.solvers.quantile.program import (
    QuantileProgram,
    compute_order_statistic,
    follow_central_path,
)
from wilks.solvers.quantile.warm_start import (
    compute_band_width,
    compute_inverse_root,
    find_duplicate_rows,
    fit_least_squares,
    restrict_rows,
    run_smoothed_newton,
)

type ProgramSolver = Callable[[QuantileProgram, Array], tuple[Array, Array]]

GAP_TOLERANCE = 1e-10
"""The duality gap, as a fraction of the objective, up to which a solution is verified."""

MIN_SCREENING_ROWS = 2000
"""Up to this many rows, the program is always solved without screening."""


@dataclass(frozen=True)
class QuantileSolution:
    """A verified optimum.

    Attributes
    ----------
    coefficients : array of shape (p,)
    residuals : array of shape (n,)
    scores : array of shape (n,)
        The dual solution (a): τ above the fit, τ − 1 below it, and between them on it, such that
        XᵀWa is the penalty's gradient.
    objective : float
        The weighted check loss plus the penalty.
    """

    coefficients: Array
    residuals: Array
    scores: Array
    objective: float


def solve_quantile(
    design: QuantileDesign | Array,
    response: Array,
    level: float,
    *,
    weights: Array | None = None,
    penalty: Array | None = None,
    start: Array | None = None,
    central: bool = False,
) -> QuantileSolution:
    """Minimize Σ w_i ρ_τ(y_i − x_iᵀβ) + Σ d_j β_j²/2, and verify the answer by its duality gap.

    Where many coefficients are optimal, as for the median of an even number of values, the answer
    lies inside that set and not at a vertex.

    Parameters
    ----------
    design : QuantileDesign, or array of shape (p, n)
        Finite, standardized columns (X).
    response : array of shape (n,)
    level : float
        The quantile (τ), strictly between 0 and 1.
    weights : array of shape (n,), optional
        Non-negative row weights (w).
    penalty : array of shape (p,), optional
        The non-negative diagonal (d) of the penalty.
    start : array of shape (p,), optional
        Coefficients near the answer.
    central : bool
        Return the centre of the optimal set, such as the mean of the two middle values.

    Examples
    --------
    >>> columns = np.array([np.ones(5), np.arange(5.0)])
    >>> solution = solve_quantile(columns, np.array([1.0, 3, 50, 7, 9]), 0.5)
    >>> solution.coefficients.round(9), round(solution.objective, 9)
    (array([1., 2.]), 22.5)
    """
    if isinstance(design, np.ndarray):
        design = DenseQuantileDesign(design)
    if not 0 < level < 1:
        raise OptionError(f"The quantile's level must lie strictly between 0 and 1, not {level}.")
    response = np.asarray(response, float)
    weights = np.broadcast_to(np.asarray(1.0 if weights is None else weights, float), len(response))
    if not np.isfinite(response).all():
        raise DataError("The response holds values that are not finite. Remove those rows.")
    if not (0 < weights.sum() < np.inf and weights.min() >= 0):
        raise DataError("The weights must be finite and non-negative, and some must be positive.")
    penalty = np.zeros(design.width) if penalty is None else penalty
    if not (np.isfinite(penalty) & (penalty >= 0)).all():
        raise OptionError("The penalty must be finite and non-negative.")
    program = QuantileProgram(design, response, weights, level, penalty)
    solver = find_central_optimum if central else follow_central_path
    return _ScreeningSolver(program, solver).solve(start)


class _ScreeningSolver:
    """Reduces a program to few rows, which ``solver`` then solves."""

    def __init__(self, program: QuantileProgram, solver: ProgramSolver) -> None:
        self.program, self.solver = program, solver
        rows = np.arange(len(program.weights), dtype=np.uint32)
        self.weighted_rows = rows if program.weights.all() else rows[program.weights > 0]

    def solve(self, start: Array | None) -> QuantileSolution:
        program, weighted_rows = self.program, self.weighted_rows
        size = program.design.width
        # The number of residuals with an uncertain sign is of order √(np).
        rows = int(2 * np.sqrt(len(weighted_rows) * size)) + 10 * size
        if len(weighted_rows) <= max(8 * rows, MIN_SCREENING_ROWS):
            _check_identified(program)
            return self._solve_all_rows(start)

        if duplicates := find_duplicate_rows(program.design, program.response, 2 * rows):
            return self._solve_unique(*duplicates, start)
        # A seeded random sample, because a stride could alias with the order of the rows.
        sampled = np.random.default_rng(0).integers(len(weighted_rows), size=2 * rows)
        sample = restrict_rows(program, weighted_rows[np.sort(sampled)])
        if not _is_identified(sample):
            _check_identified(program)
        if start is None:
            start = follow_central_path(sample, fit_least_squares(sample), tolerance=1e-3)[0]
        start, residuals = run_smoothed_newton(program, start, rows)
        return self._solve_screened(start, residuals, rows)

    def _solve_unique(self, rows: Indices, codes: Indices, start: Array | None) -> QuantileSolution:
        """Solve with one row for all its copies, which no band about the fit can separate."""
        program, weights = self.program, np.bincount(codes, self.program.weights).astype(float)
        design, response = program.design.take(rows), program.response[rows]
        distinct = replace(program, design=design, response=response, weights=weights)
        solution = _ScreeningSolver(distinct, self.solver).solve(start)
        residuals = program.compute_residuals(solution.coefficients)
        return _verify_solution(program, solution.coefficients, residuals, solution.scores[codes])

    def _solve_all_rows(self, start: Array | None) -> QuantileSolution:
        """Solve the program of all the rows that have weight."""
        program, weighted_rows = self.program, self.weighted_rows
        subset = replace(program, weights=program.weights.copy())
        if len(weighted_rows) < len(program.weights):
            subset = restrict_rows(subset, weighted_rows)
        start = fit_least_squares(subset) if start is None else start
        coefficients, weighted_scores = self.solver(subset, start)
        residuals = program.compute_residuals(coefficients)
        scores: Array = np.subtract(program.level, residuals < 0)
        scores[weighted_rows] = weighted_scores
        return _verify_solution(program, coefficients, residuals, scores)

    def _solve_screened(self, start: Array, initial: Array, rows: int) -> QuantileSolution:
        """Solve on the rows with ``initial`` residuals near zero, adding those that change sign."""
        program, weighted = self.program, self.program.weights > 0
        # A residual this small is zero, and lies on both sides.
        rounding = 1e-14 * compute_band_width(program.response, 0.5)
        tail = min(program.level, 1 - program.level)
        rounding += 1e-11 * tail * compute_band_width(initial, 0.5)
        width = compute_band_width(initial, rows / len(initial)) + rounding
        far, below = (np.abs(initial) > width) & weighted, initial < 0
        while len(near := np.flatnonzero(weighted & ~far)) < len(self.weighted_rows) / 2:
            scores: Array = np.subtract(program.level, below)
            scores[near] = 0
            coefficients, near_scores = self.solver(_merge_far_rows(program, near, scores), start)
            residuals = program.compute_residuals(coefficients)
            sign_changed = np.flatnonzero(far & (below != (residuals < 0)))
            crossed = sign_changed[np.abs(residuals[sign_changed]) > rounding]
            if len(crossed) == 0:
                if near_scores[-1] < program.level - 1e-9:
                    break  # The far rows lie on the fit, so their signs do not give their scores.
                scores[near] = near_scores[:-1]
                return _verify_solution(program, coefficients, residuals, scores)
            if len(crossed) > rows:
                # The near rows constrained the fit too little. Add those that it crossed first.
                lengths = initial[crossed] / (initial[crossed] - residuals[crossed])
                crossed = crossed[lengths <= compute_order_statistic(lengths, rows / len(crossed))]
                rows *= 2
            far[crossed] = False
        return self._solve_all_rows(start)


def _is_identified(program: QuantileProgram) -> bool:
    free = program.penalty == 0
    gram = program.design.compute_gram(program.weights)[free][:, free]
    return not free.any() or compute_inverse_root(gram).shape == gram.shape


def _check_identified(program: QuantileProgram) -> None:
    if not _is_identified(program):
        raise IdentificationError(
            "The unpenalized columns of the quantile fit are collinear on the rows that have "
            "weight. Remove a column that the others determine."
        )


def _merge_far_rows(program: QuantileProgram, near: Indices, scores: Array) -> QuantileProgram:
    """The program of the near rows, and of one above the fit whose loss is that of the others.

    ``scores`` are those of the others' sides, and zero for the near rows.
    """
    weights, mean_weight = program.weights, program.weights.mean()
    weighted_scores = scores * weights
    scale = program.level * mean_weight
    row = program.design.transposed_dot(weighted_scores)[:, None] / scale
    return replace(
        program,
        design=append_rows(program.design.take(near), row, len(near)),
        response=np.append(program.response[near], weighted_scores @ program.response / scale),
        weights=np.append(weights[near], mean_weight),
    )


def _verify_solution(
    program: QuantileProgram, coefficients: Array, residuals: Array, scores: Array
) -> QuantileSolution:
    """The solution, once balanced scores have bounded its distance from the optimum."""

    def sum_block(weights: Array, residuals: Array, scores: Array) -> Array:
        weighted = weights * residuals
        loss = program.level * weighted.sum() - np.minimum(weighted, 0).sum()
        return np.array([weighted @ scores, loss])

    bound, loss = sum_column_blocks(sum_block, program.weights, residuals, scores)
    objective = float(loss + program.penalty @ coefficients**2 / 2)
    excess, weights = loss - bound - GAP_TOLERANCE * objective, program.weights
    if not (excess <= 0 or excess <= 1e-13 * (weights @ np.abs(program.response) or weights.sum())):
        raise ConvergenceError(
            f"The quantile fit stopped up to {loss - bound:.3g} above the least loss. Look for "
            "columns that are nearly collinear."
        )
    return QuantileSolution(coefficients, residuals, scores, objective)
