"""Finite-sample bounds for a fitted GLM: Spokoiny (2017), Theorems 3.4 to 3.10."""

from dataclasses import dataclass

import numpy as np

from wilks.result import Fit
from wilks.theory import checks
from wilks.theory.deviations import RANGE_FRACTION, Spectrum, norm_quantile, norm_tail
from wilks.theory.glm_plug_in import GlmConstants, glm_constants
from wilks.theory.penalized import ExpansionErrors, expansion_errors, find_min_radius

MAX_EXCESS_VARIANCE_Z = 3.0
"""The assumed error variance is rejected if the residuals exceed it by this z-score."""


@dataclass(frozen=True)
class GlmBounds:
    """What `glm_bounds` returns. A bound whose conditions fail is infinite.

    Attributes
    ----------
    probability : float
        The minimum probability with which the bounds hold together.
    score_quantile : float
        ν₀z(B, x), which bounds |ξ|, as in (3.11).
    radius : float
        The least r₀ of Theorems 3.4 and 3.10, which bounds |D(θ̃ − θ*)|.
    errors : ExpansionErrors
        Of the Fisher and Wilks expansions, by Theorems 3.5 and 3.10.
    simple_radius : float
        The larger r₀ = 4ν₀αz(p, x) of Theorem 3.7, infinite unless δ(r₀) < 1/2.
    failures : tuple of str
        The conditions that fail, in words.
    """

    constants: GlmConstants
    probability: float
    score_quantile: float
    radius: float
    errors: ExpansionErrors
    simple_radius: float
    failures: tuple[str, ...]

    @property
    def holds(self) -> bool:
        """Whether the conditions of Theorems 3.4, 3.5 and 3.10 are met."""
        return not self.failures

    def __str__(self) -> str:
        if self.failures:
            return "\n".join(["The theorems give no bound for this fit.", *self.failures])
        return (
            f"With the fit taken for the truth, and a probability of {self.probability:.3f}:\n"
            f"  |D(θ̃ − θ*)| ≤ {self.radius:.3g}\n"
            f"  |D(θ̃ − θ*) − ξ| ≤ {self.errors.fisher:.3g}\n"
            f"  |2L − |ξ|²| ≤ {self.errors.wilks:.3g}\n"
            f"  |√(2L) − |ξ|| ≤ {self.errors.root_wilks:.3g}"
        )


def _compute_score_bound(
    constants: GlmConstants, sandwich: Spectrum, exponent: float
) -> tuple[float, float]:
    """ν₀z(B, x), and the probability beyond it."""
    moment_range = np.inf
    if constants.tilt:
        # The least range for Theorem A.2 at which its second term is 1% of the first.
        min_range = np.sqrt(sandwich.trace / sandwich.largest) / RANGE_FRACTION
        moment_range = max(min_range, 2 * np.sqrt(exponent + np.log(420)))
    quantile = norm_quantile(sandwich, exponent, moment_range=moment_range)
    tail = norm_tail(exponent, moment_range=moment_range)
    return constants.moment_scale(moment_range) * quantile, tail


def _describe_curvature_failure(constants: GlmConstants, quantile: float) -> str:
    radii = np.linspace(0, 2, 401) / constants.design_regularity
    maximum = max(radius * (1 - constants.drift(radius)) for radius in radii)
    return (
        "The information changes too much within the sampling error: r(1 − δ(r)) must reach "
        f"{2 * quantile:.3g} and peaks at {maximum:.3g} (δ_Ψ = {constants.design_regularity:.3g}). "
        "The bound needs more rows, fewer coefficients or less extreme covariates. "
        "`Fit.diagnose` estimates the error that it would bound."
    )


def glm_bounds(fit: Fit, *, exponent: float = 4.0, noise_scale: float = 1.0) -> GlmBounds:
    """Spokoiny (2017), Theorems 3.4, 3.5, 3.7 and 3.10, at the constants of `glm_constants`.

    Under a penalty θ* is the penalized target θ*_G, and the penalty counts as fixed. The paper
    omits α from the radius of Theorem 3.7, and λ_G from the quantile of Theorem 3.10.

    Parameters
    ----------
    exponent : float
        x. The bounds fail with a probability of about 2e^(−x).
    noise_scale : float
        As in `glm_constants`.

    Examples
    --------
    >>> import wilks
    >>> doses = {"dose": [-1, 0, 1], "dead": [27_100, 49_900, 73_200], "n": [100_000] * 3}
    >>> bounds = glm_bounds(wilks.fit("dead ~ dose", doses, family="binomial", trials="n"))
    >>> bounds.holds, round(bounds.probability, 3), round(bounds.errors.fisher, 1)
    (True, 0.963, 0.3)
    """
    checks.validate_scalars(exponent=exponent)
    constants = glm_constants(fit, noise_scale=noise_scale)
    quantile, tail = _compute_score_bound(constants, constants.sandwich, exponent)
    radius = find_min_radius(quantile, constants.drift, 1 - 1e-9)
    failures = [_describe_curvature_failure(constants, quantile)] if np.isinf(radius) else []

    identity = Spectrum(constants.dimension, constants.dimension, 1)
    identity_quantile = _compute_score_bound(constants, identity, exponent)[0]
    simple_radius = 4 * constants.sandwich.largest**0.5 * identity_quantile
    if constants.drift(simple_radius) >= 0.5:
        simple_radius = np.inf
    if constants.excess_noise > MAX_EXCESS_VARIANCE_Z:
        quantile = radius = simple_radius = np.inf
        failures.append(
            f"The residuals exceed the {constants.family} variance that the bounds assume, by "
            f"{constants.excess_noise:.1f} standard errors. Raise `noise_scale` or fix the model."
        )
    errors = ExpansionErrors(np.inf, np.inf, np.inf)
    if not failures:
        errors = expansion_errors(radius, radius * constants.drift(radius))
    probability = 0.0 if failures else 1 - tail
    return GlmBounds(constants, probability, quantile, radius, errors, simple_radius, (*failures,))
