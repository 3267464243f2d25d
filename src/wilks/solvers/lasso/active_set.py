"""The columns in use, and exact steps on them through a Cholesky factor that is kept up to date."""

import numpy as np
from scipy.linalg.lapack import dtrtrs

from wilks.arrays import TINY, Array, Indices
from wilks.solvers.lasso.columns import LassoMatrix
from wilks.solvers.lasso.kernels import delete_column

MAX_ENTERING = 32
"""The most columns that enter the active set at once."""

DAMPING = 1e-12
"""Added to the factor's diagonal, never to the criterion. When a column depends on those in use,
the step runs along their null direction until one leaves, as in the simplex method."""


class ActiveSet:
    """Columns with fixed signs, on which the lasso's criterion is a quadratic.

    Attributes
    ----------
    members, signs, gradient : array
        The columns, their coefficients' signs, and their products with the residual.
    """

    def __init__(self, columns: LassoMatrix) -> None:
        self._columns = columns
        self._upper = np.zeros((0, 0))
        self.members: Indices = np.empty(0, np.intp)
        self.signs: Array = np.empty(0)
        self.gradient: Array = np.empty(0)

    def add(self, entering: Indices, gradient: Array) -> None:
        """Add columns whose coefficients are zero, each with the sign of its gradient."""
        old_size, size = len(self.members), len(self.members) + len(entering)
        if size > len(self._upper):
            max_size = min(self._columns.count, self._columns.rows + MAX_ENTERING)
            capacity = max(size, min(2 * size, max_size))
            grown = np.zeros((capacity, capacity))
            grown[:old_size, :old_size] = self._upper[:old_size, :old_size]
            self._upper = grown
        block = self._columns.get_columns(entering)
        remainder = block @ block.T + DAMPING * np.eye(len(entering))
        if old_size:
            cross = self._solve(self._columns.dot_columns(self.members, block), back=False)
            self._upper[:old_size, old_size:size] = cross
            remainder -= cross.T @ cross
        self._upper[old_size:size, old_size:size] = np.linalg.cholesky(remainder).T
        self.members = np.concatenate([self.members, entering])
        self.signs = np.concatenate([self.signs, np.sign(gradient)])
        self.gradient = np.concatenate([self.gradient, gradient])

    def minimize(self, coef: Array, thresholds: Array) -> None:
        """Move ``coef`` to the members' minimum, dropping each that reaches zero on the way."""
        # The forward solve of the gradient's excess is updated through steps and deletions.
        forward = self._solve_forward(self.gradient - self.signs * thresholds[self.members])
        while len(self.members):
            step, current = self._solve(forward, back=True), coef[self.members]
            crossing = np.flatnonzero((current + step) * self.signs <= 0)
            distances = np.abs(current[crossing])
            lengths = np.maximum(np.abs(step[crossing]), np.maximum(distances, TINY))
            crossing_fractions = distances / lengths
            fraction = crossing_fractions.min(initial=1.0)
            coef[self.members] = current + fraction * step
            if not len(crossing):
                break
            leaving = crossing[crossing_fractions <= fraction]
            coef[self.members[leaving]] = 0
            forward = self._drop_columns(leaving, (1 - fraction) * forward)
        self.gradient = self.signs * thresholds[self.members]

    def _drop_columns(self, positions: Indices, forward: Array) -> Array:
        size = len(self.members)
        for dropped_count, position in enumerate(positions[::-1]):
            delete_column(self._upper, size - dropped_count, position, forward)
        retained = np.ones(size, bool)
        retained[positions] = False
        self.members, self.signs = self.members[retained], self.signs[retained]
        return forward[: len(self.members)]

    def _solve_forward(self, excess: Array) -> Array:
        """Often only the columns that have just entered have any excess."""
        old, size = max(0, len(excess) - MAX_ENTERING), len(excess)
        if excess[:old].any():
            return self._solve(excess, back=False)
        if size:
            excess[old:] = dtrtrs(self._upper[old:size, old:size], excess[old:], trans=1)[0]
        return excess

    def _solve(self, right: Array, back: bool) -> Array:
        # Whole rows of the buffer are contiguous, so LAPACK reads the factor where it lies.
        return dtrtrs(self._upper[: len(self.members)].T, right, lower=1, trans=int(back))[0]
