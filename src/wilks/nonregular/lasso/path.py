"""The standardized lasso problem, and its solutions along a path of penalties."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.losses.family import Family
from wilks.losses.gaussian import Gaussian
from wilks.progress import track_progress
from wilks.solvers.lasso import columns as matrices
from wilks.solvers.lasso.solver import LassoSolver

MIN_TALL_RATIO, MAX_COMPRESSED_COLUMNS = 4, 500
"""A tall matrix of few columns is replaced by a square one with the same inner products."""

MIN_PENALTY_RATIO, MIN_PENALTY_RATIO_WIDE = 1e-4, 1e-2
"""The default path's last penalty over its first, as in glmnet."""


@dataclass(frozen=True, eq=False)
class LassoPath:
    """Solutions at decreasing penalties, which index both tables.

    Attributes
    ----------
    params : pandas.DataFrame
        A column for each parameter.
    table : pandas.DataFrame
        The number of ``nonzero`` coefficients, their ``radius``, the ``mean_square`` of the
        residuals, and the ``objective``, which is half of that plus penalty times radius.
    """

    params: pd.DataFrame
    table: pd.DataFrame

    def __repr__(self) -> str:
        return repr(self.table)


class PathSolver(Protocol):
    """What a fit uses of `LassoSolver`, and so needs of another family's solver."""

    penalty: float
    max_penalty: float

    @property
    def coef(self) -> Array: ...

    @property
    def residual(self) -> Array: ...

    @property
    def radius(self) -> float: ...

    def solve_penalized(self, penalty: float) -> None: ...

    def solve_constrained(self, radius: float) -> None: ...


class LassoProblem:
    """Rows in the solver's units, in which columns have length one and sums are means."""

    family: Family = Gaussian()

    def __init__(
        self,
        matrix: matrices.DenseOrSparse,
        y: Array,
        intercept: bool,
        standardize: bool,
        row_count: int | None = None,
    ) -> None:
        """``row_count`` is the original number of rows, if ``matrix`` is compressed."""
        self.intercept, self.y, self.standardize = intercept, np.array(y), standardize
        self.columns = columns = matrices.standardize_matrix(matrix, intercept)
        # Measured from one of its own values, a constant response becomes exactly zero.
        self.response_mean = y[0] + np.mean(y - y[0]) if intercept else 0.0
        root = np.sqrt(row_count or len(y))
        self.response = (y - self.response_mean) / root
        self._scale = np.where(columns.norm > 0, columns.norm / root, 1.0)
        self._weights = np.ones(columns.count) if standardize else 1 / self._scale

    @property
    def is_tall(self) -> bool:
        return self.columns.count <= min(self.columns.rows / MIN_TALL_RATIO, MAX_COMPRESSED_COLUMNS)

    @cached_property
    def _solver_inputs(self) -> tuple[matrices.LassoMatrix, Array]:
        inputs = self.columns, self.response
        return matrices.compress_rows(*inputs) if self.is_tall else inputs

    def create_solver(self) -> PathSolver:
        return LassoSolver(*self._solver_inputs, self._weights)

    def compute_centred_intercept(self, coef: Array) -> float:
        return self.response_mean

    def compute_losses(self, y: Array, eta: Array) -> Array:
        return (y - eta) ** 2

    def to_original_scale(self, coef: Array) -> tuple[float, Array]:
        """The intercept and the slopes in the user's units."""
        slopes = coef / self._scale
        return float(self.compute_centred_intercept(coef) - self.columns.centre @ slopes), slopes

    def compute_fitted(self, coef: Array) -> Array:
        return self.family.mean(self.compute_centred_intercept(coef) + self._combine_columns(coef))

    def _combine_columns(self, coef: Array) -> Array:
        active = np.flatnonzero(coef)
        return self.columns.combine_columns(active, coef[active]) * np.sqrt(len(self.y))

    def build_penalty_grid(self, steps: int) -> Array:
        """Log-spaced penalties, decreasing from the one at which the first column enters."""
        is_wide = self.columns.rows < self.columns.count
        min_ratio = MIN_PENALTY_RATIO_WIDE if is_wide else MIN_PENALTY_RATIO
        return np.unique(self.create_solver().max_penalty * np.geomspace(1, min_ratio, steps))[::-1]

    def iter_solutions(self, penalties: Array) -> Iterator[tuple[Array, Array]]:
        """The coefficients and residuals at each of these decreasing penalties.

        The path is linear between two solutions with the same signs, so the step size grows
        while the signs are unchanged, and the skipped solutions are interpolated.
        """
        solver, last_step, step_size = self.create_solver(), 0, 1

        def solve_step(step: int) -> tuple[Array, Array]:
            solver.solve_penalized(penalties[step])
            return solver.coef.copy(), solver.residual

        yield (last := solve_step(0))
        while (step := min(last_step + step_size, len(penalties) - 1)) > last_step:
            solution = solve_step(step)
            same_signs = np.array_equal(np.sign(solution[0]), np.sign(last[0]))
            if same_signs or step == last_step + 1:
                start, stop = penalties[last_step], penalties[step]
                for t in (start - penalties[last_step + 1 : step]) / (start - stop):
                    coef, residual = (a + t * (b - a) for a, b in zip(last, solution, strict=True))
                    yield coef, residual
                yield (last := solution)
                last_step = step
            step_size = 3 * step_size if same_signs else max(1, step_size // 3)

    def compute_coefficients(self, penalties: Array) -> tuple[Array, Array]:
        """The intercepts and slopes at these decreasing penalties, one row for each."""
        coefs = np.array([coef for coef, _ in self.iter_solutions(penalties)])
        intercepts, slopes = (
            np.array([*map(self.compute_centred_intercept, coefs)]),
            coefs / self._scale,
        )
        return intercepts - slopes @ self.columns.centre, slopes

    def compute_path(self, penalties: Array, names: pd.Index) -> LassoPath:
        params, records = np.empty((len(penalties), 1 + self.columns.count)), []
        solutions = track_progress(self.iter_solutions(penalties), len(penalties), "Path")
        for step, (coef, residual) in enumerate(solutions):
            params[step, 0], params[step, 1:] = self.to_original_scale(coef)
            square, radius = residual @ residual, self._weights @ np.abs(coef)
            objective = square / 2 + penalties[step] * radius
            records.append((np.sum(coef != 0), radius, square, objective))
        index = pd.Index(penalties, name="penalty")
        return LassoPath(
            pd.DataFrame(params[:, 1 - self.intercept :], index, names, copy=False),
            pd.DataFrame(records, index, ["nonzero", "radius", "mean_square", "objective"]),
        )
