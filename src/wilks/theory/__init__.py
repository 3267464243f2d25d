"""Finite-sample bounds for M-estimators, as plain functions.

Andresen and Spokoiny (2014) is "Critical dimension in profile semiparametric estimation".
Spokoiny (2017) is "Penalized maximum likelihood estimation and effective dimension".
"""

from wilks.theory.deviations import (
    Spectrum,
    chaining_quantile,
    ellipsoid_entropy,
    entropy_quantile,
    norm_quantile,
    norm_tail,
)
from wilks.theory.distances import (
    QuadraticMean,
    hellinger_distance,
    kl_divergence,
    quadratic_mean_check,
)
from wilks.theory.fit_efficiency import Efficiency, efficiency
from wilks.theory.glm import GlmBounds, glm_bounds
from wilks.theory.glm_plug_in import GlmConstants, glm_constants
from wilks.theory.penalized import (
    ExpansionErrors,
    expansion_errors,
    penalized_radius,
    penalized_spread,
    risk_spread,
)
from wilks.theory.penalties import (
    Risk,
    block_dimension,
    effective_dimension,
    inverse_problem_dimension,
    penalty_risk,
    sandwich_eigenvalues,
    sobolev_dimension,
)
from wilks.theory.profile import (
    concentration_radius,
    critical_coverage,
    parametric_spread,
    profile_wilks_error,
    projection_factor,
    refined_radius,
    semiparametric_spread,
    sieve_fisher_error,
    sieve_wilks_error,
)
from wilks.theory.rates import Rate, convergence_rate, persistence_bound
from wilks.theory.sets import WidenedSet, widened_set, widened_threshold

__all__ = [
    "Efficiency",
    "ExpansionErrors",
    "GlmBounds",
    "GlmConstants",
    "QuadraticMean",
    "Rate",
    "Risk",
    "Spectrum",
    "WidenedSet",
    "block_dimension",
    "chaining_quantile",
    "concentration_radius",
    "convergence_rate",
    "critical_coverage",
    "effective_dimension",
    "efficiency",
    "ellipsoid_entropy",
    "entropy_quantile",
    "expansion_errors",
    "glm_bounds",
    "glm_constants",
    "hellinger_distance",
    "inverse_problem_dimension",
    "kl_divergence",
    "norm_quantile",
    "norm_tail",
    "parametric_spread",
    "penalized_radius",
    "penalized_spread",
    "penalty_risk",
    "persistence_bound",
    "profile_wilks_error",
    "projection_factor",
    "quadratic_mean_check",
    "refined_radius",
    "risk_spread",
    "sandwich_eigenvalues",
    "semiparametric_spread",
    "sieve_fisher_error",
    "sieve_wilks_error",
    "sobolev_dimension",
    "widened_set",
    "widened_threshold",
]
