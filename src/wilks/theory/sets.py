"""Confidence sets that allow for the error of the quadratic expansion."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtri

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.theory import checks
from wilks.theory.deviations import compute_eigenvalues, norm_quantile
from wilks.theory.profile import profile_wilks_error, sieve_fisher_error


@dataclass(frozen=True)
class WidenedSet:
    """The ellipsoid {θ : |D̆(θ − estimate)| ≤ radius}, which `widened_set` returns.

    Attributes
    ----------
    coverage : float
        The minimum probability that it contains θ*.
    inner_radius : float
        The ellipsoid of this radius contains θ* with a probability of at most 1 − α + 2e^(−x).
    half_widths : array
        The ellipsoid's half-width along each axis.
    """

    estimate: Array
    information: Array
    radius: float
    inner_radius: float
    coverage: float
    half_widths: Array

    def contains(self, value: ArrayLike) -> bool:
        """Whether a value of the target lies in the set."""
        difference = checks.to_vector("value", value, len(self.estimate)) - self.estimate
        return bool(difference @ self.information @ difference <= self.radius**2)


def _bound_score_quantile(sandwich: ArrayLike, alpha: float) -> tuple[float, float]:
    """Bounds on the upper α quantile of |N(0, B)|, which meet if B is a multiple of I."""
    checks.validate_scalars(alpha=alpha)
    values = np.sort(compute_eigenvalues(sandwich))[::-1]
    bounds = np.sqrt(values * chdtri(np.arange(1, len(values) + 1), alpha))
    sphere = np.sqrt(values[0] * chdtri(len(values), alpha))
    return float(bounds.max()), float(min(sphere, norm_quantile(values, -np.log(alpha))))


def widened_set(
    estimate: ArrayLike,
    information: ArrayLike,
    *,
    spread: float,
    exponent: float,
    alpha: float = 0.05,
    sandwich: ArrayLike | None = None,
    bias: float = 0.0,
) -> WidenedSet:
    """The elliptic set of radius q + ◇̆ + α(m): Andresen and Spokoiny (2014), Remark 2.13.

    It covers with a probability of at least 1 − α − 2e^(−x) if ξ̆ is N(0, B̆). Here q is the
    quantile of |ξ̆|, or a bound on it if the eigenvalues of B̆ differ. The paper's α is the
    coverage; ``alpha`` is one minus that.

    Parameters
    ----------
    estimate, information
        θ̃ and D̆².
    spread, exponent : float
        ◇̆(r₀, x) and its x.
    sandwich : matrix or eigenvalues, optional
        The misspecification matrix B̆, by default the identity.
    bias : float
        The sieve's bias α(m) (Corollary 2.8).

    Examples
    --------
    >>> region = widened_set([1.0], [100], spread=0.5, exponent=6)
    >>> round(region.radius, 2), round(region.coverage, 3), region.contains([1.22])
    (2.46, 0.945, True)
    """
    estimate = checks.to_vector("estimate", estimate)
    information = checks.to_psd_matrix("information", information, len(estimate))
    checks.validate_scalars(exponent=exponent)
    size = len(estimate)
    matrix = np.ones(size) if sandwich is None else checks.to_psd_matrix("sandwich", sandwich, size)
    low, high = _bound_score_quantile(matrix, alpha)
    coverage = float(1 - alpha - 2 * np.exp(-exponent))
    if coverage <= 0:
        raise OptionError(f"At exponent={exponent:g} the set promises no coverage. Raise it.")
    margin = sieve_fisher_error(spread, bias)
    widths = (high + margin) * np.linalg.norm(checks.compute_inverse_root(information), axis=0)
    return WidenedSet(estimate, information, high + margin, max(low - margin, 0), coverage, widths)


def widened_threshold(sandwich: ArrayLike, *, spread: float, alpha: float = 0.05) -> float:
    """The cutoff for twice the profile's excess: Andresen and Spokoiny (2014), Remark 2.14.

    The set {θ : 2L̆(θ̃, θ) ≤ cutoff} covers as `widened_set` does.

    Examples
    --------
    >>> round(widened_threshold([1], spread=0), 2), round(widened_threshold([1], spread=0.1), 2)
    (3.84, 4.68)
    """
    quantile = _bound_score_quantile(sandwich, alpha)[1]
    return quantile**2 + profile_wilks_error(quantile, spread)
