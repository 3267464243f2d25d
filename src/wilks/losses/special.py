"""Special functions whose SciPy versions are too slow for a pass over the rows."""

import numpy as np

from wilks.arrays import Array

TRIGAMMA_SHIFT = 10
"""From this argument on, the asymptotic series of `compute_trigamma` has 14 correct digits."""


@np.errstate(over="ignore")
def compute_expit(eta: Array) -> Array:
    """SciPy's expit, which is not vectorized and takes three times as long."""
    out = np.negative(eta, out=np.empty(np.shape(eta)))
    np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def compute_softplus(eta: Array) -> Array:
    """log(1 + exp(η)), without overflow."""
    return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))


def compute_trigamma(x: Array) -> Array:
    """The second derivative of log Γ(x), for x above zero."""
    inverse = 1 / (x + TRIGAMMA_SHIFT)
    square = inverse * inverse
    series = 1 / 6 - square * (1 / 30 - square * (1 / 42 - square * (1 / 30 - square * 5 / 66)))
    total = inverse + square * (1 / 2 + inverse * series)
    for shift in range(TRIGAMMA_SHIFT):
        total += 1 / np.square(x + shift)
    return total
