"""Many nearby maximizations at once, so that each pass over the rows is a matrix product."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.matrices import Factorization

MAX_ITERATIONS = 25


def solve_batch(
    score: Callable[[Array, Indices], Array],
    start: Array,
    size: int,
    inverse: Factorization,
    tolerance: float,
) -> Array:
    """Roots of ``size`` scores by BFGS, all starting from one point and one inverse information.

    ``score(coefs, indices)`` gives the scores of those problems; at first ``coefs`` is the
    single start. There is no line search: a problem whose decrement grows, or does not fall
    below ``tolerance``, is left as NaN for a solver with a line search.
    """
    out = np.full((size, len(start)), np.nan)
    indices = np.arange(size)
    coefs, scores = np.tile(start, (size, 1)), score(start[None], indices)
    history: list[tuple[Array, Array, Array]] = []
    first_decrements = None
    for _ in range(MAX_ITERATIONS):
        steps = _compute_bfgs_steps(scores, history, inverse)
        decrements = _dot_rows(steps, scores)[:, 0]
        first_decrements = decrements if first_decrements is None else first_decrements
        converged = (decrements >= 0) & (decrements <= tolerance)
        out[indices[converged]] = (coefs + steps)[converged]
        active = (decrements > tolerance) & (decrements <= 2 * first_decrements)
        if not active.any():
            break
        indices, first_decrements, steps = indices[active], first_decrements[active], steps[active]
        coefs = coefs[active] + steps
        previous_scores, scores = scores[active], score(coefs, indices)
        change = previous_scores - scores
        history = [(a[active], b[active], c[active]) for a, b, c in history]
        curvature = _dot_rows(steps, change)
        history.append((steps, change, 1 / np.where(curvature > 0, curvature, np.inf)))
    return out


def _dot_rows(left: Array, right: Array) -> Array:
    return np.einsum("bj,bj->b", left, right)[:, None]


def _compute_bfgs_steps(
    scores: Array, history: list[tuple[Array, Array, Array]], inverse: Factorization
) -> Array:
    alphas = []
    for move, change, weight in reversed(history):
        alphas.append(weight * _dot_rows(move, scores))
        scores = scores - alphas[-1] * change
    steps = inverse.solve(scores)
    for (move, change, weight), alpha in zip(history, reversed(alphas), strict=True):
        steps = steps + move * (alpha - weight * _dot_rows(change, steps))
    return steps
