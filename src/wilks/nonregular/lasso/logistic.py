"""The lasso of the binomial family, behind the interface of least squares."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit
lazy from scipy.optimize import brentq

from wilks.arrays import Array
from wilks.errors import ConvergenceError, DataError, UnsupportedError
from wilks.losses.binomial import Binomial
from wilks.nonregular.lasso.path import LassoProblem
from wilks.solvers.lasso.columns import DenseOrSparse
from wilks.solvers.lasso.proximal import RowLasso, compute_row_losses
from wilks.solvers.lasso.solver import PENALTY_STEP_RATIO

RELATIVE_TOLERANCE, MIN_RELATIVE_PENALTY = 1e-6, 1e-4
"""A gradient may miss its threshold by this fraction of the penalty, which counts as at least
that fraction of the largest."""

MAX_DENSE_ENTRIES = 1e8
"""Reweighting needs the matrix in dense form."""


class LogisticLassoSolver:
    """As `LassoSolver`, for ``columns`` of variance one after a first that is constant."""

    def __init__(self, columns: Array, y: Array, weights: Array) -> None:
        self._solver, self._weights = (
            RowLasso(columns, y, np.full(len(y), 1 / len(y)), True),
            weights,
        )
        self._y = y
        self.penalty = self.max_penalty = float(np.abs(self._solver.gradient[1:] / weights).max())

    @property
    def coef(self) -> Array:
        return self._solver.coef[1:]

    @property
    def radius(self) -> float:
        return float(self._weights @ np.abs(self.coef))

    @property
    def residual(self) -> Array:
        """The rows' roots of the deviance, whose sum of squares is its mean."""
        return np.sqrt(compute_row_losses(self._y, self._solver.eta, True) / len(self._y))

    def solve_constrained(self, radius: float) -> None:
        raise UnsupportedError(
            "The binomial lasso takes no `radius`. Give a `penalty`, or neither."
        )

    def solve_penalized(self, penalty: float) -> None:
        floor = MIN_RELATIVE_PENALTY * self.max_penalty
        while self.penalty != penalty:
            step = PENALTY_STEP_RATIO * self.penalty
            self.penalty = step if step > max(penalty, floor) else penalty
            tolerance = RELATIVE_TOLERANCE * max(self.penalty, floor) * self._weights.min() + 1e-14
            if not self._solver.solve_penalized(self.penalty * self._weights, tolerance):
                raise ConvergenceError(
                    f"The binomial lasso did not converge at the penalty {self.penalty:.3g}, since "
                    "the columns nearly separate the response. Use larger penalties."
                )


class LogisticLassoProblem(LassoProblem):
    """Minimizes half the mean deviance plus the penalty, as glmnet does."""

    family = Binomial()

    def __init__(self, matrix: DenseOrSparse, y: Array, intercept: bool, standardize: bool) -> None:
        if not intercept or np.prod(matrix.shape, dtype=float) > MAX_DENSE_ENTRIES:
            raise UnsupportedError(
                "The binomial lasso needs an intercept, and at most "
                f"{MAX_DENSE_ENTRIES:,.0f} rows times columns. Change the model."
            )
        if not 0 < y.mean() < 1:
            raise DataError(
                "The response has only one value in the rows used, or in those outside one fold. "
                "Check its coding, or give a `penalty`."
            )
        super().__init__(matrix, y, intercept, standardize)

    @property
    def is_tall(self) -> bool:
        """Moments do not determine the deviance, so the rows are never compressed."""
        return False

    def create_solver(self) -> LogisticLassoSolver:
        columns = self.columns.get_columns(np.arange(self.columns.count)) * np.sqrt(len(self.y))
        return LogisticLassoSolver(
            np.vstack([np.ones(len(self.y)), columns]), self.y, self._weights
        )

    def compute_centred_intercept(self, coef: Array) -> float:
        """Return the root of the intercept's score, which has no penalty."""
        eta, mean = self._combine_columns(coef), self.y.mean()
        limits = logit(mean) - eta.max() - 1, logit(mean) - eta.min() + 1
        return brentq(lambda shift: expit(eta + shift).mean() - mean, *limits)

    def compute_losses(self, y: Array, eta: Array) -> Array:
        return compute_row_losses(y, eta, True)

    def iter_solutions(self, penalties: Array) -> Iterator[tuple[Array, Array]]:
        solver = self.create_solver()
        for penalty in penalties:
            solver.solve_penalized(penalty)
            yield solver.coef.copy(), solver.residual
