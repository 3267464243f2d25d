"""The quantile regression program, solved by Mehrotra's primal-dual interior point method.

Each residual is split into a positive and a negative part, and each row has a score between τ − 1
and τ. At the optimum the weighted scores balance the penalty's gradient, and a part is non-zero
only where the score is at its bound. Ties and degenerate vertices need no special care, because
the path never visits a vertex.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import lapack

from wilks.arrays import Array
from wilks.errors import ConvergenceError
from wilks.linalg.kernels import jit, jit_reassociate
from wilks.solvers.quantile.design import QuantileDesign

MAX_ITERATIONS = 300
SIGNS = np.array([[1.0], [-1.0]])


@dataclass(frozen=True)
class QuantileProgram:
    """Minimize Σ w_i ρ_τ(y_i − x_iᵀβ) + Σ d_j β_j²/2, with level τ and penalty d."""

    design: QuantileDesign
    response: Array
    weights: Array
    level: float
    penalty: Array

    def compute_residuals(self, coefficients: Array) -> Array:
        fitted = self.design.dot(coefficients)
        return np.subtract(self.response, fitted, out=fitted)

    def compute_dual_residual(self, coefficients: Array, scores: Array) -> Array:
        """The direction of descent that the scores imply; zero at the optimum."""
        return self.design.transposed_dot(self.weights * scores) - self.penalty * coefficients


def compute_order_statistic(values: Array, fraction: float, weights: Array | None = None) -> float:
    """The value that has the given fraction of the values below it. Weights count as repeats."""
    if weights is None:
        rank = min(int(fraction * len(values)), len(values) - 1)
        return np.partition(values, rank)[rank]
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order[np.searchsorted(totals[:-1], fraction * totals[-1], "right")]]


def follow_central_path(
    program: QuantileProgram, start: Array, *, tolerance: float = 1e-12
) -> tuple[Array, Array]:
    """The optimal coefficients and scores of a program whose weights are all positive.

    The path ends when the mean duality gap of a row is `tolerance` times a typical residual.
    """
    weights, tail = program.weights, min(program.level, 1 - program.level)
    gap_weights = weights / (2 * weights.sum())
    # A bound on the loss gradient of each coefficient, and so on its penalty gradient.
    max_gradient = np.sqrt(weights.sum() * program.design.compute_gram(weights).diagonal())
    dual_tolerance = max(tolerance, 1e-9) * np.maximum(max_gradient, weights.sum())
    coefficients = np.where(program.penalty * np.abs(start) > max_gradient, 0.0, start)
    residuals = program.compute_residuals(coefficients)
    # A trace of the response's own size ends the path when most residuals are exactly zero.
    floor = 1e-6 * compute_robust_scale(program.response)
    # Each row's two parts, then its score's distances from its two bounds. Scores of zero are
    # balanced from the outset.
    state, state_step = np.empty((4, len(weights))), np.zeros((4, len(weights)))
    state[:2] = np.maximum(SIGNS * residuals, 0) + (compute_robust_scale(residuals) + floor)
    state[2], state[3] = program.level, 1 - program.level
    gap, gap_tolerance = _compute_duality_gap(state, state_step, gap_weights, 0.0, 0.0), np.inf
    for _ in range(MAX_ITERATIONS):
        if gap <= gap_tolerance:
            sizes = state[0] + state[1]
            typical = min(compute_order_statistic(sizes, 0.5), sizes @ gap_weights)
            gap_tolerance = tolerance * tail * (typical + floor)
        if gap <= gap_tolerance:
            scores = program.level - state[2]
            dual_residual = program.compute_dual_residual(coefficients, scores)
            if (np.abs(dual_residual) <= dual_tolerance).all():
                return coefficients, scores.clip(program.level - 1, program.level)

        system = _NewtonSystem(program, coefficients, state)
        _, primal, dual = system.compute_step(state_step, 0.0, 0.0)
        predicted = _compute_duality_gap(state, state_step, gap_weights, primal, dual)
        # Aiming far below what is needed would only ruin the conditioning.
        target_gap = max(gap * min(predicted / gap, 1.0) ** 3, 0.5 * gap_tolerance)
        step, primal, dual = system.compute_step(state_step, target_gap, primal * dual)
        if system.penalized:
            # The penalty ties the scores to the coefficients, so they must move together.
            primal = dual = min(primal, dual)
        gap = _compute_duality_gap(state, state_step, gap_weights, primal, dual)
        coefficients += primal * step
        _apply_step(state, state_step, primal, dual)
    raise ConvergenceError(
        f"The quantile fit did not reach its optimum in {MAX_ITERATIONS} steps. Look for columns "
        "that are nearly collinear, or weights that differ by many orders of magnitude."
    )


def compute_robust_scale(values: Array, weights: Array | None = None) -> float:
    """A positive mean absolute value that is robust to outliers."""
    magnitudes = np.abs(values)
    cap = 10 * compute_order_statistic(magnitudes, 0.9, weights) or np.inf
    np.minimum(magnitudes, cap, out=magnitudes)
    mean = magnitudes.mean() if weights is None else magnitudes @ weights / weights.sum()
    return float(mean) or 1.0


class _NewtonSystem:
    """The optimality conditions, linearized at one point and factored."""

    def __init__(self, program: QuantileProgram, coefficients: Array, state: Array) -> None:
        self.program, self.state, self.penalized = program, state, program.penalty.any()
        self.penalty_gradient = program.penalty * coefficients
        self.scaling = _compute_scaling(state)
        matrix = program.design.compute_gram(program.weights * self.scaling)
        diagonal = matrix.diagonal() + program.penalty
        diagonal[diagonal == 0] = 1.0
        # The matrix turns singular where the optimum is not unique. A ridge shortens the step in
        # those directions, and does not move the point that the steps lead to.
        for ridge in (1e-15, 1e-13, 1e-11, 1e-9):
            matrix.flat[:: len(matrix) + 1] = diagonal * (1 + ridge)
            self.factor, failed = lapack.dpotrf(matrix)
            if not failed:
                break

    def compute_step(
        self, state_step: Array, target_gap: float, corrector: float
    ) -> tuple[Array, float, float]:
        """Return the step towards ``target_gap``, and the feasible primal and dual step lengths.

        ``state_step`` receives the state's step. The second-order term of the step that it held
        before is corrected for, with weight ``corrector``.
        """
        program, state, scaling = self.program, self.state, self.scaling
        right_side = _compute_right_side(
            state, state_step, scaling, program.weights, float(program.level), target_gap, corrector
        )
        gradient = program.design.transposed_dot(right_side) - self.penalty_gradient
        step = lapack.dpotrs(self.factor, gradient)[0]
        return step, *_complete_step(state, state_step, scaling, program.design.dot(step))


@jit
def _compute_scaling(state: Array) -> Array:
    out = np.empty(state.shape[1])
    for i in range(len(out)):
        above, below, upper, lower = state[0, i], state[1, i], state[2, i], state[3, i]
        out[i] = upper / (above + below * upper / lower)
    return out


@jit
def _compute_right_side(
    state: Array,
    state_step: Array,
    scaling: Array,
    weights: Array,
    level: float,
    target_gap: float,
    corrector_weight: float,
) -> Array:
    """Return the weighted scores at fixed coefficients, and start ``state_step``."""
    for side in range(2):
        for i in range(len(weights)):
            second_order = corrector_weight * state_step[side, i] * state_step[2 + side, i]
            state_step[side, i] = (target_gap - second_order) / state[2 + side, i] - state[side, i]
    out = np.empty(len(weights))
    for i in range(len(out)):
        change = scaling[i] * (state_step[1, i] - state_step[0, i])
        out[i] = weights[i] * (level - state[2, i] + change)
    return out


@jit
def _complete_step(
    state: Array, state_step: Array, scaling: Array, change: Array
) -> tuple[float, float]:
    """Finish ``state_step``, and return the step lengths that keep ``state`` positive."""
    primal = dual = 1 / 0.99
    for i in range(len(change)):
        slack = scaling[i] * (change[i] + state_step[0, i] - state_step[1, i])
        for side in range(2):
            part = state_step[side, i] - state[side, i] / state[2 + side, i] * slack
            state_step[side, i], state_step[2 + side, i] = part, slack
            if state[side, i] + primal * part < 0:
                primal = -state[side, i] / part
            if state[2 + side, i] + dual * slack < 0:
                dual = -state[2 + side, i] / slack
            slack = -slack
    return 0.99 * primal, 0.99 * dual


@jit_reassociate
def _compute_duality_gap(
    state: Array, state_step: Array, gap_weights: Array, primal: float, dual: float
) -> float:
    """The mean product of a part and its slack, after steps of lengths ``primal`` and ``dual``."""
    total = 0.0
    for side in range(2):
        for i in range(len(gap_weights)):
            part = state[side, i] + primal * state_step[side, i]
            total += gap_weights[i] * part * (state[2 + side, i] + dual * state_step[2 + side, i])
    return total


@jit
def _apply_step(state: Array, state_step: Array, primal: float, dual: float) -> None:
    for kind in range(4):
        step_length = primal if kind < 2 else dual
        for i in range(state.shape[1]):
            state[kind, i] += step_length * state_step[kind, i]
