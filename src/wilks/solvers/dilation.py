"""Roots of discontinuous equations, found from their signs alone."""

from collections.abc import Callable

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError

DILATION_FACTOR = 3.0
"""The factor by which each iteration of `find_sign_change` shrinks one direction."""


def find_first_crossing(slope: Callable[[float], float]) -> float:
    """Roughly, the first t > 0 at which a function that starts out positive no longer is."""
    lower, upper = 0.0, 1.0
    while slope(upper) > 0:
        lower, upper = upper, 4 * upper
        if upper > 1e30:
            raise ConvergenceError("The equations never change sign.")
    for _ in range(8):
        middle = (lower + upper) / 2
        lower, upper = (middle, upper) if slope(middle) > 0 else (lower, middle)
    return (lower + upper) / 2


def find_zero_interval_midpoint(equations: Callable[[float], Array], offset: float) -> float:
    """The middle of the interval beside t = 0 on which an equation is zero, or else 0.

    The equation is the first that is zero there but not at t = ±1. The interval may end at 0.
    """
    tolerance = 0.01 * offset * np.abs(equations(1) - equations(-1))
    for inside in (offset, -offset):
        is_zero = np.maximum(np.abs(equations(inside)), np.abs(equations(2 * inside))) < tolerance
        if is_zero.any():
            break
    else:
        return 0.0
    first, endpoints = is_zero.argmax(), []
    for far in (-4.0, 4.0):
        near = inside
        for _ in range(50):
            middle = (near + far) / 2
            zero = abs(equations(middle)[first]) < tolerance[first]
            near, far = (middle, far) if zero else (near, middle)
        endpoints.append(near)
    return (endpoints[0] + endpoints[1]) / 2


def find_sign_change(field: Callable[[Array], Array], size: int, tolerance: float) -> Array:
    """The point that a field of vectors points to, searched from zero on a scale of one.

    This is Shor's r-algorithm: step along the field until it opposes the step, then shrink
    space along the field's change. For the slope of a concave function it ends at the maximum.
    The caller must check the result.
    """
    position, transform, step_length = np.zeros(size), np.eye(size), 0.1
    value = field(position)
    for _ in range(200 + 150 * size):
        transformed = value @ transform
        if not np.linalg.norm(transformed) > 0:
            break
        direction = transform @ transformed / np.linalg.norm(transformed)
        for count in range(1, 500):
            position = position + step_length * direction
            next_value = field(position)
            if not direction @ next_value > 0:
                break
            step_length *= 1.2 if count > 2 else 1
        else:
            raise ConvergenceError("The equations never change sign.")
        change = (next_value - value) @ transform
        distance = count * step_length * np.linalg.norm(direction)
        if distance < tolerance or not np.linalg.norm(change) > 0:
            break
        change /= np.linalg.norm(change)
        transform = transform + (1 / DILATION_FACTOR - 1) * np.outer(transform @ change, change)
        value = next_value
    return position
