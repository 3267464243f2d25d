"""Derivatives by differences, for a user's function and for rows where the exact ones overflow."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array

MAX_STEP_ADJUSTMENTS = 8
"""The limit on trial steps, each of which evaluates the function twice."""

ROUNDING_ERROR_FACTOR = 45
"""The rounding error allowed in a second difference, in units of epsilon times the values."""

MAX_CURVATURE_RATIO, MIN_CHANGE_RATIO = 16, 1 / 60
"""A step shrinks if the second difference over the first exceeds the former, and grows if the
first difference over the values is below the latter; both are in units of epsilon^(1/3)."""

MIN_RELATIVE_STEP = 1e-12
"""A step below this fraction of the parameter does not shrink further."""

TARGET_CURVATURE_RATIO, MIN_SHRINK_FACTOR, MIN_CHANGE_FRACTION = 1.6, 1e-3, 1e-4
"""A step shrinks to this curvature ratio, by at most 1,000 a trial; it grows by at most 10,000."""


def estimate_derivative(
    function: Callable[[Array], Array],
    point: Array,
    value: Array,
    low: float,
    high: float,
    epsilon: float,
) -> Array:
    """The derivative of each row's ``value`` in a parameter, which is a number or one a row.

    The step starts in proportion to the parameter. It shrinks if the curvature is large within it,
    as for a location far from zero, and grows if rounding hides the change, as near zero.
    ``epsilon`` is the values' relative precision, whose cube root balances truncation and rounding.
    """
    ideal = epsilon ** (1 / 3)
    step = ideal * np.where(point == 0, 1.0, np.abs(point))[()]
    magnitude, shrunk = _compute_finite_max(value), False
    for _ in range(MAX_STEP_ADJUSTMENTS):
        above, below = np.minimum(point + step, high), np.maximum(point - step, low)
        forward_change, backward_change = function(above) - value, value - function(below)
        forward, backward = forward_change / (above - point), backward_change / (point - below)
        change = _compute_finite_max(forward_change) + _compute_finite_max(backward_change)
        curvature = _compute_finite_max((forward - backward) * step)
        curvature -= ROUNDING_ERROR_FACTOR * epsilon * magnitude
        min_change = MIN_CHANGE_RATIO * ideal * magnitude
        can_shrink = change > min_change / 10 and (step > MIN_RELATIVE_STEP * np.abs(point)).all()
        if can_shrink and curvature > MAX_CURVATURE_RATIO * ideal * change:
            factor = max(TARGET_CURVATURE_RATIO * ideal * change / curvature, MIN_SHRINK_FACTOR)
            step, shrunk = step * factor, True
        elif change < min_change and not shrunk:
            step = step * (ideal * magnitude / max(change, MIN_CHANGE_FRACTION * ideal * magnitude))
        else:
            break
    central = (forward_change + backward_change) / (above - below)
    one_sided = np.where(np.isfinite(forward), forward, backward)
    return np.where(np.isfinite(central), central, one_sided)


def _compute_finite_max(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0, where=np.isfinite(values)))
