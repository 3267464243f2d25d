"""The higher derivatives of a criterion along its profiles, from two Hessians a target."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError
from wilks.problem import HigherOrderTerms
from wilks.problems.custom.base import PointWithUnits

MIN_ONE_SIDED_UNITS = 2000
"""With more units than this for each coefficient, one Hessian for each target suffices."""


def compute_std_errors(point: PointWithUnits, directions: Array) -> Array:
    """The sandwich's standard error along each direction."""
    return np.sqrt((directions @ point.compute_meat() * directions).sum(axis=-1))


def estimate_higher_order(
    maximum: PointWithUnits,
    expand: Callable[[Array], PointWithUnits],
    information: Callable[[Array, Array], Array],
    directions: Array,
) -> HigherOrderTerms | None:
    """Estimate the terms from the Hessians two standard errors to either side.

    With very many units the optimism is linear, and one side needs only the units'
    ``information`` at some coefficients along a direction.
    """
    units = maximum.get_units()
    count = np.ones(len(units.criterion)) if units.count is None else units.count
    columns, has_many_units = [], len(count) > MIN_ONE_SIDED_UNITS * len(maximum.coef)
    radii = 2 * compute_std_errors(maximum, directions)
    for direction, radius in zip(directions, radii, strict=True):
        middle = maximum.curvature.dot(direction)
        gradient, step = middle + maximum.penalty @ direction, radius * direction
        try:
            upper, centre_optimism = expand(maximum.coef + step), _sum_optimism(maximum, gradient)
            high, above = upper.curvature.dot(direction), _sum_optimism(upper, gradient)
            if has_many_units:
                low, below = 2 * middle - high, 2 * centre_optimism - above
                total = information(maximum.coef - step, direction) @ count
                low += gradient * (total - low @ direction)
            else:
                lower = expand(maximum.coef - step)
                low, below = lower.curvature.dot(direction), _sum_optimism(lower, gradient)
        except ConvergenceError, IdentificationError:
            return None
        with np.errstate(all="ignore"):
            third = (high - low) / (2 * radius)
            fourth = (high - 2 * middle + low) @ direction / radius**2
            slope = (below - above) / 4 / radius
            curvature = (below - 2 * centre_optimism + above) / radius**2
        fourth_order = abs(fourth) + 3 * third @ maximum.inverse.solve(third)
        columns.append((slope, curvature / 2, third @ direction, fourth_order))
    if not np.isfinite(columns).all():
        return None
    stats = units.compute_directional_stats(directions, maximum.inverse)
    bound = (stats.information * stats.leverage * count).sum(axis=1)
    slopes, curvatures, thirds, fourths = np.array(columns).T
    zeros = np.zeros(len(columns))
    return HigherOrderTerms(slopes, curvatures, zeros, zeros, thirds, fourths, bound, 1.0, 1.0)


def _sum_optimism(point: PointWithUnits, gradient: Array) -> float:
    """Σg_iᵀF⁻¹g_i on the nuisance."""
    direction = point.inverse.solve(gradient)
    target_part = np.outer(direction, direction) / (direction @ gradient)
    return float(np.vdot(point.inverse.get_inverse_block() - target_part, point.compute_meat()))
