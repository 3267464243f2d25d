"""Minimize |t − Zθ|²/2 + λ Σ w_j |θ_j| for columns Z of length one, warm from the last λ."""

import numpy as np
lazy from scipy.optimize import brentq

from wilks.arrays import Array, Indices, Mask
from wilks.errors import ConvergenceError
from wilks.solvers.lasso.active_set import MAX_ENTERING, ActiveSet
from wilks.solvers.lasso.columns import LassoMatrix, SparseLassoMatrix
from wilks.solvers.lasso.kernels import run_coordinate_descent

EXACT_TOLERANCE, DESCENT_TOLERANCE, ROUNDING_TOLERANCE = 1e-9, 1e-4, 1e-13
"""A gradient may miss its threshold by this fraction of it, and by rounding error."""

MAX_ITERATIONS = 5000

PENALTY_STEP_RATIO = 0.7
"""A distant penalty is approached by steps of this ratio, which keeps the active set small."""

MIN_RELATIVE_THRESHOLD = 1e-9
"""Below this fraction of the response's norm, a threshold leaves only least squares."""

MAX_SPARSE_ACTIVE_SET = 1500
"""With more active columns, a dense factor of a sparse matrix costs more than descent."""

SWEEP_COUNT = 20
"""The sweeps of coordinate descent between checks of the optimality conditions."""


class LassoSolver:
    """An active-set solver. It returns only when every column meets the optimality conditions.

    Parameters
    ----------
    weights : array
        Each column's positive penalty weight w. Infinity leaves the column out.

    Attributes
    ----------
    max_penalty : float
        The least penalty at which every coefficient is zero.
    penalty, coef, residual
        The last solution. ``coef`` is changed in place.
    """

    def __init__(self, columns: LassoMatrix, response: Array, weights: Array) -> None:
        self._columns, self._response = columns, response
        self._response_norm = float(np.linalg.norm(response))
        self._usable = np.isfinite(weights) & (columns.norm > 0)
        self._weights = np.where(self._usable, weights, 0.0)
        self._active: ActiveSet | None = ActiveSet(columns)
        self.coef, self.residual = np.zeros(columns.count), response
        self._gradient_magnitudes = np.abs(self._compute_gradient(np.arange(columns.count)))
        ratios = self._gradient_magnitudes[self._usable] / weights[self._usable]
        self.penalty = self.max_penalty = float(ratios.max(initial=0))
        max_weight = self._weights.max() or 1
        self._min_penalty = MIN_RELATIVE_THRESHOLD * self._response_norm / max_weight

    @property
    def radius(self) -> float:
        """The solution's norm Σ w_j |θ_j|."""
        return float(self._weights @ np.abs(self.coef))

    def solve_penalized(self, penalty: float) -> None:
        """Move to the solution at this penalty."""
        while PENALTY_STEP_RATIO * self.penalty > max(penalty, self._min_penalty):
            self._solve_at_penalty(PENALTY_STEP_RATIO * self.penalty)
        self._solve_at_penalty(penalty)

    def solve_constrained(self, radius: float) -> None:
        """Go from zero to least squares in the ball of this radius. No move may follow."""
        excesses: dict[float, float] = {}
        latest: dict[bool, tuple[float, Array]] = {}

        def compute_norm_excess(penalty: float) -> float:
            if penalty not in excesses:
                self._solve_at_penalty(penalty)
                excesses[penalty] = self.radius - radius
                latest[excesses[penalty] > 0] = self.radius, self.coef.copy()
            return excesses[penalty]

        high = low = self.penalty
        while compute_norm_excess(low) < 0 < low:
            high, low = low, PENALTY_STEP_RATIO * low * (low > self._min_penalty)
        if compute_norm_excess(low) <= 0:
            return
        # The norm is piecewise linear in the penalty, so the secant soon lands on the root.
        self.penalty = brentq(compute_norm_excess, low, high, xtol=1e-13 * high, disp=False)
        # With nearly equal columns the norm jumps at the root, so interpolate across the jump.
        (inner_norm, inside), (outer_norm, outside) = latest[False], latest[True]
        self.coef = inside + (radius - inner_norm) / (outer_norm - inner_norm) * (outside - inside)
        self._update_residual()

    def _solve_at_penalty(self, penalty: float) -> None:
        thresholds = np.where(self._usable, penalty * self._weights, np.inf)
        # The working set: columns that would enter if their gradients stayed constant.
        guess = min(penalty, self.penalty)
        working_set = self._usable & (self._gradient_magnitudes > guess * self._weights)
        working_set |= self.coef != 0
        for _ in range(MAX_ITERATIONS):
            self._update_coefficients(working_set, thresholds)
            if self._admit_columns(working_set & (self.coef == 0), thresholds):
                continue
            self._gradient_magnitudes, bounds = self._columns.screen_columns(self.residual)
            candidates = (bounds > thresholds) & ~working_set
            if self._admit_columns(candidates, thresholds):
                working_set |= candidates
            elif self._is_stationary(thresholds):
                self.penalty = penalty
                return
        raise ConvergenceError(
            f"The lasso did not meet its optimality conditions at the penalty {penalty:.3g}, since "
            "the columns in use are nearly dependent. Use a larger penalty or a smaller radius."
        )

    def _update_coefficients(self, working_set: Mask, thresholds: Array) -> None:
        columns = self._columns
        if isinstance(columns, SparseLassoMatrix):
            if self._active and len(self._active.members) > MAX_SPARSE_ACTIVE_SET:
                self._active = None
            if not self._active:
                stored, selected = columns.stored, np.flatnonzero(working_set)
                arrays = stored.indptr, stored.indices, stored.data, columns.offsets
                run_coordinate_descent(
                    *arrays, selected, thresholds, self.coef, self.residual.copy(), SWEEP_COUNT
                )
        if self._active:
            self._active.minimize(self.coef, thresholds)
        self._update_residual()

    def _admit_columns(self, candidates: Mask, thresholds: Array) -> bool:
        """Whether any of these columns, all at zero, should enter. The worst of them do."""
        inactive = np.flatnonzero(candidates)
        gradient = self._compute_gradient(inactive)
        limits = thresholds[inactive]
        excess = np.abs(gradient) - limits - self._compute_tolerance(limits)
        violating = np.flatnonzero(excess > 0)
        if self._active and len(violating):
            worst = violating[np.argsort(-excess[violating], kind="stable")[:MAX_ENTERING]]
            self._active.add(inactive[worst], gradient[worst])
        return len(violating) > 0

    def _is_stationary(self, thresholds: Array) -> bool:
        """Check the columns in use against the residual itself, which also corrects any drift."""
        used = self._active.members if self._active else np.flatnonzero(self.coef)
        gradient = self._compute_gradient(used)
        if self._active:
            self._active.gradient = gradient
        signs = self._active.signs if self._active else np.sign(self.coef[used])
        violation = np.abs(gradient - signs * thresholds[used])
        return bool(np.all(violation <= self._compute_tolerance(thresholds[used])))

    def _compute_tolerance(self, thresholds: Array) -> Array:
        rounding = ROUNDING_TOLERANCE * (self._response_norm + np.abs(self.coef).sum())
        return (EXACT_TOLERANCE if self._active else DESCENT_TOLERANCE) * thresholds + rounding

    def _compute_gradient(self, selected: Indices) -> Array:
        return self._columns.dot_columns(selected, self.residual[None])[:, 0]

    def _update_residual(self) -> None:
        used = np.flatnonzero(self.coef != 0)
        self.residual = self._response - self._columns.combine_columns(used, self.coef[used])
