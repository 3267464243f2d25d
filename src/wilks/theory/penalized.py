"""The Fisher and Wilks expansions of a penalized estimator: Spokoiny (2017), Section 2."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wilks.errors import OptionError
from wilks.theory import checks
from wilks.theory.deviations import Spectrum, chaining_quantile, norm_quantile

type Drift = Callable[[float], float]
"""δ(r): the greatest relative change of the information within the radius r."""


def evaluate_drift(drift: Drift | None, radius: float) -> float:
    """δ(r), which is zero for a quadratic expected criterion."""
    checks.validate_scalars(radius=radius)
    if drift is None:
        return 0.0
    if not callable(drift):
        raise OptionError("`drift` must be a function of the radius, such as lambda r: r / 100.")
    value = drift(radius)
    checks.validate_scalars(**{f"drift({radius:g})": value})
    return float(value)


def find_min_radius(quantile: float, drift: Drift | None, max_drift: float) -> float:
    """The least r with r(1 − δ(r)) ≥ 2z and δ(r) ≤ ``max_drift``, or infinity.

    Since δ grows with r, the iteration converges to that radius from below.
    """
    radius = 2 * quantile
    for _ in range(10_000):
        change = evaluate_drift(drift, radius)
        if change > max_drift:
            break
        if radius * (1 - change) >= 2 * quantile:
            return radius
        radius = 2 * quantile / (1 - change) * (1 + 1e-12)
    return np.inf


def penalized_radius(
    sandwich: ArrayLike | Spectrum,
    exponent: float,
    *,
    drift: Drift | None = None,
    moment_scale: float = 1.0,
    moment_range: float = np.inf,
) -> float:
    """The least r_G with (1 − δ(r_G))·r_G ≥ 2ν₀z(B_G, x): Spokoiny (2017), Theorem 2.1.

    Under the theorem's global condition (LG), |D_G(θ̃_G − θ*_G)| exceeds it with a probability
    of at most 3e^(−x). It is an error if no such radius has δ ≤ 1/2.

    Parameters
    ----------
    sandwich, exponent, moment_range
        B_G, x and g, as in `norm_quantile`.
    drift : callable, optional
        δ(r) of condition (L₀G), which must not decrease. By default zero.
    moment_scale : float
        ν₀ of condition (E₀G).

    Examples
    --------
    >>> round(penalized_radius(np.ones(4), 4, drift=lambda r: r / 100), 2)
    9.93
    """
    checks.validate_scalars(moment_scale=moment_scale, moment_range=moment_range)
    scaled_range = moment_scale * moment_range
    quantile = moment_scale * norm_quantile(sandwich, exponent, moment_range=scaled_range)
    radius = find_min_radius(quantile, drift, 0.5)
    if np.isinf(radius):
        raise OptionError(
            f"Theorem 2.1 does not apply: no radius has r(1 − δ(r)) ≥ {2 * quantile:.3g} with "
            "δ(r) ≤ 1/2. It needs more data, a stronger penalty or a smaller `exponent`."
        )
    return radius


def penalized_spread(
    radius: float,
    exponent: float,
    *,
    entropy: float,
    curvature_noise: float,
    drift: Drift | None = None,
    moment_scale: float = 1.0,
    noise_ratio: float = 1.0,
    moment_range: float = np.inf,
) -> float:
    """◇_G = {δ(r) + √8·ν₀·a·𝔷_H(x)·ω}·r of Spokoiny (2017), Theorem 2.2.

    Parameters
    ----------
    radius, exponent, drift, moment_scale, moment_range
        r, x, δ, ν₀ and g, as in `penalized_radius`.
    entropy : float
        Q₂ of Theorem B.15, which has two ellipsoids: twice the `ellipsoid_entropy` of
        D_G⁻¹V₂²D_G⁻¹.
    curvature_noise : float
        ω of condition (E₂G), the relative random error of the Hessian. It is zero for a GLM.
    noise_ratio : float
        a of condition (IG): a²D_G² is at least V² and V₂².

    Examples
    --------
    >>> round(penalized_spread(10, 2, entropy=12, curvature_noise=0.001), 3)
    0.226
    """
    checks.validate_scalars(noise_ratio=noise_ratio, curvature_noise=curvature_noise)
    checks.validate_scalars(moment_scale=moment_scale)
    noise = curvature_noise * moment_scale * noise_ratio
    quantile = chaining_quantile(entropy, exponent, moment_range=moment_range)
    return (evaluate_drift(drift, radius) + 8**0.5 * noise * quantile) * radius


def risk_spread(
    radius: float,
    *,
    entropy: float,
    curvature_noise: float,
    drift: Drift | None = None,
    moment_scale: float = 1.0,
    noise_ratio: float = 1.0,
    moment_range: float = np.inf,
) -> float:
    """◇* of Spokoiny (2017), Theorem 2.4, with the arguments of `penalized_spread`.

    It takes Q₁ at its upper bound √Q₂.

    Examples
    --------
    >>> round(risk_spread(10, entropy=16, curvature_noise=0.001), 3)
    0.64
    """
    checks.validate_scalars(entropy=entropy, moment_range=moment_range, noise_ratio=noise_ratio)
    checks.validate_scalars(curvature_noise=curvature_noise, moment_scale=moment_scale)
    noise = curvature_noise * moment_scale * noise_ratio
    chained = entropy**0.5 + entropy / moment_range + 4
    return 4 * (evaluate_drift(drift, radius) + 2 * noise * chained) * radius


class ExpansionErrors(NamedTuple):
    """Bounds on the errors of the expansions, with L the excess of the criterion."""

    fisher: float  # |D(θ̃ − θ*) − ξ|
    wilks: float  # |2L − |ξ|²|
    root_wilks: float  # |√(2L) − |ξ||


def expansion_errors(radius: float, spread: float) -> ExpansionErrors:
    """◇, 2r◇ + ◇² and 3◇: Spokoiny (2017), Theorems 2.2 and 2.3.

    The first fails with a probability of at most 4e^(−x), and any of them at most 5e^(−x).

    Examples
    --------
    >>> expansion_errors(10, 0.5)
    ExpansionErrors(fisher=0.5, wilks=10.25, root_wilks=1.5)
    """
    checks.validate_scalars(radius=radius, spread=spread)
    return ExpansionErrors(*map(float, (spread, 2 * radius * spread + spread**2, 3 * spread)))
