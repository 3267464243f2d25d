"""The root of the equation for a shape or a scale."""

from collections.abc import Callable

import numpy as np

from wilks.errors import ConvergenceError

TOLERANCE, MAX_ITERATIONS = 1e-11, 200
"""The accuracy of a root on the log scale, and the limit on function evaluations."""


def find_decreasing_root(
    function: Callable[[float], float],
    log_start: float,
    log_upper_bound: float,
    *,
    slope: float | None = None,
) -> float:
    """Return the root of a decreasing ``function``, or inf if it exceeds ``log_upper_bound``.

    ``slope`` estimates its rate of decrease. Unlike SciPy's solvers, this safeguarded secant method
    needs no bracket and evaluates the root last, which saves refits where each call is a fit.
    """
    low, high, max_step = -np.inf, np.inf, 2.0
    current, value = log_start, function(log_start)
    step = np.copysign(0.1, value) if slope is None else value / slope
    for count in range(MAX_ITERATIONS):
        low, high = (current, high) if value > 0 else (low, current)
        if low >= log_upper_bound:
            return np.inf
        if abs(step) < TOLERANCE or high - low < TOLERANCE:
            return current
        if abs(step) > max_step:
            step, max_step = np.copysign(max_step, step), 2 * max_step
        candidate = min(current + step, log_upper_bound)
        if not low < candidate < high or (count > 20 and count % 2 and np.isfinite(high - low)):
            candidate = (low + high) / 2
        candidate_value = function(candidate)
        rate = (value - candidate_value) / (candidate - current)
        step = candidate_value / rate if rate > 0 else np.copysign(np.inf, candidate_value)
        current, value = candidate, candidate_value
    raise ConvergenceError(
        f"The shape or scale estimate did not converge in {MAX_ITERATIONS} iterations "
        f"(log-scale bracket [{low:g}, {high:g}]). Fit fewer parameters."
    )
