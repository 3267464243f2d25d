"""Rates of convergence of M-estimators, and the persistence of the lasso."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import brentq

from wilks.errors import OptionError
from wilks.options import validate_count
from wilks.theory import checks


@dataclass(frozen=True)
class Rate:
    """What `convergence_rate` returns.

    Attributes
    ----------
    rate : float
        δ_n, the least solution of φ(δ) ≤ √n·δ².
    growth : float
        α, the least power with φ(2ʲδ_n) ≤ 2^(jα)·φ(δ_n) for every j.
    """

    rate: float
    growth: float

    def tail(self, doublings: int, *, curvature: float = 1.0) -> float:
        """A bound on the probability that d(θ̂, θ₀) > 2^M·δ_n, for M ``doublings``.

        It is (4/c)·Σ_(j>M) 2^(j(α − 2)): Markov's inequality on each shell, if the expected
        criterion falls by at least c·d², c the ``curvature``.
        """
        validate_count("doublings", doublings, 0)
        checks.validate_scalars(curvature=curvature)
        ratio = 2 ** (self.growth - 2)
        return min(1.0, 4 / curvature * ratio ** (doublings + 1) / (1 - ratio))


def convergence_rate(
    modulus: Callable[[float], float], n: float, *, diameter: float = np.inf
) -> Rate:
    """The rate of van der Vaart and Wellner (1996), Theorem 3.2.5, for a modulus of continuity.

    Parameters
    ----------
    modulus : callable
        φ(δ), a bound on E sup √n·{(M_n − M)(θ) − (M_n − M)(θ₀)} over d(θ, θ₀) ≤ δ. It must grow
        more slowly than δ^α for some α < 2.
    diameter : float
        The largest distance from θ₀, beyond which the modulus is not called.

    Examples
    --------
    A Lipschitz criterion has the root-n rate, and the modal interval the cube root:

    >>> [round(convergence_rate(phi, 10**6).rate, 6) for phi in (lambda d: d, np.sqrt)]
    [0.001, 0.01]
    """
    checks.validate_scalars(n=n, diameter=diameter)

    def compute_log_modulus(level: float) -> float:
        distance = min(2.0**level, diameter)
        value = modulus(distance)
        checks.validate_scalars(**{f"modulus({distance:g})": value})
        return float(np.log2(value))

    def compute_excess(level: float) -> float:
        return compute_log_modulus(level) - np.log2(n) / 2 - 2 * level

    upper_level = next((level for level in range(-200, 201) if compute_excess(level) <= 0), -200)
    if upper_level > -200:
        level = brentq(compute_excess, upper_level - 1, upper_level, xtol=1e-13)
        base = compute_log_modulus(level)
        growth = max((compute_log_modulus(level + j) - base) / j for j in range(1, 61))
        if growth < 2 - 1e-6:
            return Rate(2.0**level, growth)
    raise OptionError(
        "The theorem gives no rate, since the modulus does not grow more slowly than δ². "
        "Choose a distance in which the expected criterion falls quadratically."
    )


def persistence_bound(n: int, predictors: int, *, l1_radius: float, envelope: float) -> float:
    """A bound on the expected excess risk of least squares over the ball |β|₁ ≤ b.

    This is Greenshtein and Ritov (2004), Theorem 3, which assumes no linear model, with the
    constant that symmetrization gives: 4(b + 1)²·√(2M·log((p + 1)(p + 2))/n). It vanishes if
    b is of smaller order than (n/log p)^¼. Divided by ε it bounds the probability of an excess
    above ε.

    Parameters
    ----------
    l1_radius : float
        b.
    envelope : float
        M ≥ E max(X_jX_k − E X_jX_k)², over the pairs of predictors and the response X₀.

    Examples
    --------
    >>> round(persistence_bound(10**6, 1000, l1_radius=2, envelope=1), 3)
    0.189
    """
    validate_count("n", n, 1)
    validate_count("predictors", predictors, 1)
    checks.validate_scalars(l1_radius=l1_radius, envelope=envelope)
    entropy = np.log(predictors + 1.0) + np.log(predictors + 2.0)
    return float(4 * (l1_radius + 1) ** 2 * np.sqrt(2 * envelope * entropy / n))
