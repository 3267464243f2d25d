"""The Fisher and Wilks expansions of a profile estimator: Andresen and Spokoiny (2014).

``dimension`` is p*, that of target and nuisance together, and ``exponent`` is x.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.integrate import quad
lazy from scipy.special import chdtri, ndtr, ndtri

from wilks.errors import OptionError
from wilks.options import validate_count
from wilks.theory import checks
from wilks.theory.deviations import Spectrum, entropy_quantile, norm_quantile
from wilks.theory.penalized import Drift, evaluate_drift


def concentration_radius(
    dimension: int,
    exponent: float,
    *,
    growth: float,
    moment_scale: float = 1.0,
    moment_range: float = np.inf,
    depth: float = 0.0,
) -> float:
    """r₀ = (6ν/b)·√(x + 2p* + bK/(9ν²)) of Andresen and Spokoiny (2014), Theorem 2.3.

    With a probability of at least 1 − e^(−x), every v whose criterion is within K of that
    of v* has |D(v − v*)| ≤ r₀. The paper's (2.10) prints p* for 2p*.

    Parameters
    ----------
    growth : float
        b of condition (Lr): the expected criterion falls by at least b|D(v − v*)|².
    moment_scale, moment_range : float
        ν and g of condition (Er).
    depth : float
        K.

    Examples
    --------
    >>> concentration_radius(6, 4, growth=0.5)
    48.0
    """
    validate_count("dimension", dimension, 1)
    checks.validate_scalars(exponent=exponent, growth=growth, moment_scale=moment_scale)
    checks.validate_scalars(moment_range=moment_range, depth=depth)
    size = exponent + 2 * dimension
    min_range = (1 + size**0.5) * growth / (3 * moment_scale**2)
    if moment_range < min_range:
        raise OptionError(
            f"Theorem 2.3 needs a `moment_range` of {min_range:.3g} or more, not "
            f"{moment_range:.3g}. Use a wider range with a larger `moment_scale`."
        )
    return 6 * moment_scale / growth * (size + growth * depth / (9 * moment_scale**2)) ** 0.5


def _compute_noise_term(
    curvature_noise: float, moment_scale: float, entropy: int, exponent: float, moment_range: float
) -> float:
    checks.validate_scalars(curvature_noise=curvature_noise, moment_scale=moment_scale)
    quantile = entropy_quantile(entropy, exponent, moment_range=moment_range)
    return 6 * moment_scale * curvature_noise * quantile


def parametric_spread(
    radius: float,
    exponent: float,
    *,
    dimension: int,
    curvature_noise: float,
    drift: Drift | None = None,
    moment_scale: float = 1.0,
    moment_range: float = np.inf,
) -> float:
    """◇(r, x) = {δ(r) + 6ν₁𝔷(x, 4p*)ω}·r of Andresen and Spokoiny (2014), (2.11).

    It bounds the error of the score's linear expansion within the radius r, except with a
    probability of e^(−x).

    Parameters
    ----------
    curvature_noise, moment_scale, moment_range : float
        ω, ν₁ and g of condition (ED₁).
    drift : callable, optional
        δ(r) of condition (L₀). By default zero.

    Examples
    --------
    >>> round(parametric_spread(5, 2, dimension=4, curvature_noise=0.001), 3)
    0.18
    """
    validate_count("dimension", dimension, 1)
    entropy = 4 * dimension
    noise = _compute_noise_term(curvature_noise, moment_scale, entropy, exponent, moment_range)
    return (evaluate_drift(drift, radius) + noise) * radius


def semiparametric_spread(
    radius: float,
    exponent: float,
    *,
    dimension: int,
    target_dimension: int,
    identifiability: float,
    curvature_noise: float,
    drift: Drift | None = None,
    moment_scale: float = 1.0,
    moment_range: float = np.inf,
) -> float:
    """◇̆(r, x) = 4{4δ̆(4r)/(1 − ρ²)² + 6ν̆₁ω̆𝔷(x, 2p* + 2p)}·r.

    By Andresen and Spokoiny (2014), Theorem 2.2, at r = r₀ it bounds |D̆(θ̃ − θ*) − ξ̆| with a
    probability of at least 1 − 2e^(−x). The constants are as in `parametric_spread`, but those
    of the efficient score; `projection_factor` converts them.

    Examples
    --------
    >>> spread = semiparametric_spread(
    ...     5, 2, dimension=7, target_dimension=1, identifiability=0.5, curvature_noise=0.001
    ... )
    >>> round(spread, 3)
    0.72
    """
    checks.validate_scalars(radius=radius, identifiability=identifiability)
    validate_count("target_dimension", target_dimension, 1)
    validate_count("dimension", dimension, target_dimension)
    entropy = 2 * (dimension + target_dimension)
    noise = _compute_noise_term(curvature_noise, moment_scale, entropy, exponent, moment_range)
    change = evaluate_drift(drift, 4 * radius)
    return 4 * (4 * change / (1 - identifiability**2) ** 2 + noise) * radius


def projection_factor(identifiability: float) -> float:
    """(1 + ρ)√(1 + ρ²)/√(1 − ρ²), of Andresen and Spokoiny (2014), Lemma 2.1.

    Multiply the full score's ν by it, and divide its g, to get those of the efficient score.

    Examples
    --------
    >>> round(projection_factor(0.5), 3)
    1.936
    """
    checks.validate_scalars(identifiability=identifiability)
    return (1 + identifiability) * ((1 + identifiability**2) / (1 - identifiability**2)) ** 0.5


def refined_radius(
    radius: float,
    exponent: float,
    *,
    sandwich: ArrayLike | Spectrum,
    spread: float,
    moment_range: float = np.inf,
) -> float:
    """r₁ = min{z(B, x) + ◇(r₀, x), r₀} of Andresen and Spokoiny (2014), Proposition 2.4.

    Given r₀ and its `parametric_spread`, Theorem 2.2 holds at r₁ with a probability of at
    least 1 − 5e^(−x).

    Examples
    --------
    >>> round(refined_radius(48, 4, sandwich=np.ones(4), spread=0.5), 3)
    4.972
    """
    checks.validate_scalars(radius=radius, spread=spread)
    return min(norm_quantile(sandwich, exponent, moment_range=moment_range) + spread, radius)


def profile_wilks_error(score_norm: float, spread: float) -> float:
    """4(|ξ̆| + ◇̆)◇̆ + ◇̆², which bounds |2L̆ − |ξ̆|²|: Andresen and Spokoiny (2014), Theorem 2.2.

    Examples
    --------
    >>> profile_wilks_error(2, 0.5)
    5.25
    """
    checks.validate_scalars(score_norm=score_norm, spread=spread)
    return 4 * (score_norm + spread) * spread + spread**2


def sieve_fisher_error(spread: float, bias: float) -> float:
    """◇̆ + α(m), which bounds |D̆(θ̃_m − θ*) − ξ̆_m|: Andresen and Spokoiny (2014), Corollary 2.8.

    ``bias`` is α(m) ≥ |D̆(θ*_m − θ*)|. The bound fails with a probability of at most 2e^(−x).

    Examples
    --------
    >>> sieve_fisher_error(0.5, 0.25)
    0.75
    """
    checks.validate_scalars(spread=spread, bias=bias)
    return spread + bias


def sieve_wilks_error(
    score_norm: float,
    *,
    spread: Callable[[float], float],
    radius: float,
    identifiability: float,
    bias: float,
) -> float:
    """The bound on |2L̆(θ̃_m, θ*) − |ξ̆_m|²| of Andresen and Spokoiny (2014), Theorem 2.9.

    It fails with a probability of at most 2e^(−x).

    Parameters
    ----------
    spread : callable
        The `semiparametric_spread` as a function of the radius. It is needed at r and 2(1 + ρ)r.
    radius : float
        r, which must also hold the fit under θ = θ*.
    identifiability, bias : float
        ρ and α(m).

    Examples
    --------
    >>> sieve_wilks_error(2, spread=lambda r: r / 64, radius=8, identifiability=0, bias=0.5)
    6.765625
    """
    checks.validate_scalars(score_norm=score_norm, radius=radius, bias=bias)
    checks.validate_scalars(identifiability=identifiability)
    if not callable(spread):
        raise OptionError("`spread` must be a function of the radius, since two radii are used.")
    inner_spread, outer_spread = spread(radius), spread(2 * (1 + identifiability) * radius)
    for value in (inner_spread, outer_spread):
        checks.validate_scalars(spread=value)
    bias_term = bias * (2 * score_norm + bias + 2 * outer_spread)
    return 8 * (score_norm + inner_spread) * outer_spread + inner_spread**2 + bias_term


def critical_coverage(n: float, dimension: int, *, alpha: float = 0.05) -> float:
    """The exact coverage of the Wald interval in the example with a critical dimension.

    In Andresen and Spokoiny (2014), Remark 2.20, one sees θ + |η|² and η with N(0, 1/n) errors,
    at θ = 0 and η = 0. The interval fails once p*/√n is not small.

    Examples
    --------
    >>> [round(critical_coverage(10_000, size), 2) for size in (10, 100, 200)]
    [0.95, 0.83, 0.49]
    """
    checks.validate_scalars(n=n, alpha=alpha)
    validate_count("dimension", dimension, 2)
    quantile = -ndtri(alpha / 2)

    def compute_coverage(tail: float) -> float:
        shift = chdtri(dimension - 1, tail) / np.sqrt(n)
        return ndtr(quantile - shift) - ndtr(-quantile - shift)

    return quad(compute_coverage, 0, 1, epsabs=1e-7, epsrel=1e-7)[0]
