"""Upper quantiles of the norm of a score, and of the maximum of a random process."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.theory import checks

RANGE_FRACTION = 0.3
"""Spokoiny's Theorem A.2 needs this fraction of g to reach √(p/λ)."""


class Spectrum(NamedTuple):
    """All that a deviation bound needs of a matrix B.

    Examples
    --------
    >>> Spectrum.of([2, 1, 1])
    Spectrum(trace=4.0, square_trace=6.0, largest=2.0)
    """

    trace: float
    square_trace: float
    largest: float

    @classmethod
    def of(cls, sandwich: ArrayLike | Spectrum) -> Spectrum:
        """From a matrix or its eigenvalues."""
        if isinstance(sandwich, Spectrum):
            return sandwich
        values = compute_eigenvalues(sandwich)
        return cls(float(values.sum()), float(values @ values), float(values.max()))


def compute_eigenvalues(sandwich: ArrayLike) -> Array:
    """The eigenvalues of B, given itself or them."""
    values = checks.to_finite_array("sandwich", sandwich)
    if values.ndim == 1:
        return checks.to_diagonal("sandwich", values)
    return np.maximum(np.linalg.eigvalsh(checks.to_psd_matrix("sandwich", values)), 0)


def norm_quantile(
    sandwich: ArrayLike | Spectrum, exponent: float, *, moment_range: float = np.inf
) -> float:
    """z(B, x), which |B^½ξ| exceeds with a probability of at most `norm_tail`.

    This is Spokoiny (2017), Theorem A.2, for log E exp(γᵀξ) ≤ |γ|²/2 on |γ| ≤ g. Up to
    x = g²/4, z² = tr B + 2√(x tr B²) + 2λx; beyond, z grows at the slope 2√λ/g_c, where the
    paper prints 2λ. It replaces (A.2) of Andresen and Spokoiny (2014), which fails for large p.

    Parameters
    ----------
    sandwich : matrix, vector of eigenvalues, or Spectrum
        B. For z(p, x) give p ones.
    exponent : float
        x.
    moment_range : float
        g, which is infinite for a sub-Gaussian ξ.

    Examples
    --------
    >>> round(norm_quantile(np.ones(4), 4), 3)
    4.472
    """
    trace, square_trace, largest = Spectrum.of(sandwich)
    checks.validate_scalars(exponent=exponent, moment_range=moment_range)
    if largest == 0:
        return 0.0
    min_range = np.sqrt(trace / largest) / RANGE_FRACTION
    if moment_range < min_range:
        raise OptionError(
            f"Theorem A.2 needs exponential moments up to {min_range:.3g} for this matrix, but "
            f"`moment_range` is {moment_range:.3g}. Use a wider range with a larger ν₀."
        )
    capped = min(exponent, moment_range**2 / 4)
    quantile = np.sqrt(trace + 2 * np.sqrt(capped * square_trace) + 2 * largest * capped)
    rate = quantile / np.sqrt(largest) / (1 + np.sqrt(square_trace) / (largest * moment_range))
    return float(quantile + 2 * np.sqrt(largest) * (exponent - capped) / rate)


def norm_tail(exponent: float, *, moment_range: float = np.inf) -> float:
    """The probability allowed beyond `norm_quantile`, by Spokoiny (2017), Theorem A.2.

    It is 2e^(−x), plus 8.4e^(−g²/4) if x < g²/4. For a Gaussian ξ, e^(−x) is enough.

    Examples
    --------
    >>> round(norm_tail(4), 4)
    0.0366
    """
    checks.validate_scalars(exponent=exponent, moment_range=moment_range)
    critical = moment_range**2 / 4
    return float(min(1, 2 * np.exp(-exponent) + 8.4 * np.exp(-critical) * (exponent < critical)))


def entropy_quantile(entropy: float, exponent: float, *, moment_range: float = np.inf) -> float:
    """𝔷(x, Q) of Andresen and Spokoiny (2014), (2.5): √(2(x + Q)) up to g, and then linear.

    Examples
    --------
    >>> entropy_quantile(6, 2), entropy_quantile(6, 2, moment_range=2)
    (4.0, 5.0)
    """
    checks.validate_scalars(entropy=entropy, exponent=exponent, moment_range=moment_range)
    total = exponent + entropy
    if 2 * total <= moment_range**2:
        return float(np.sqrt(2 * total))
    return float(total / moment_range + moment_range / 2)


def chaining_quantile(entropy: float, exponent: float, *, moment_range: float = np.inf) -> float:
    """𝔷_H(x) of Spokoiny (2017), Theorem B.1, by the second rule of (B.3).

    A process whose increments have the exponential moments of ν₀ times a distance exceeds
    ν₀·r·𝔷_H(x) on a set of radius r and entropy Q₂ with a probability of at most e^(−x).

    Examples
    --------
    >>> chaining_quantile(12, 2)
    8.0
    """
    checks.validate_scalars(entropy=entropy, exponent=exponent)
    if exponent < 0.5:
        raise OptionError(f"Theorem B.1 needs an `exponent` of 1/2 or more, not {exponent:g}.")
    return 2 * entropy_quantile(entropy / 2, exponent, moment_range=moment_range)


def ellipsoid_entropy(sandwich: ArrayLike) -> float:
    """Q₂ of the ellipsoid B^½·(unit ball), relative to its longest half-axis.

    This is (B.1) of Spokoiny (2017) with the covering numbers of his Lemma B.9.

    Examples
    --------
    >>> round(ellipsoid_entropy(np.ones(50))), round(ellipsoid_entropy(np.arange(1, 51) ** -4.0))
    (285, 12)
    """
    values = compute_eigenvalues(sandwich)
    axes = np.sqrt(values[values > 0] / values.max())
    total = 0.0
    for level in range(1, 64):
        lengths = axes * 2 ** (level + 0.5)
        total += 2.0 ** (1 - level) * (np.log(2) + np.log(3 * lengths[lengths > 1]).sum())
    return float(total)
