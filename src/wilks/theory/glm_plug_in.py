"""The constants of Spokoiny (2017), Section 3.6, with the estimate plugged in for the truth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigs
lazy from scipy.special import hyp1f1

from wilks.arrays import TINY, Array
from wilks.errors import UnsupportedError
from wilks.fitting.sample import Sample
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.parallel.passes import sum_over_blocks
from wilks.parallel.threads import limit_blas_threads
from wilks.problem import MAX_LEVERAGE, Point, Problem
from wilks.problems.regression.problem import RegressionProblem
from wilks.result import Fit
from wilks.theory import checks
from wilks.theory.deviations import Spectrum
from wilks.theory.fit_efficiency import get_solution

CANONICAL_LINKS = {("gaussian", "identity"), ("binomial", "logit"), ("poisson", "log")}

PENALTY_FRACTION = 0.01
"""Lemma 3.9 inverts V². For counts this fraction of G² is added, which keeps it an upper bound."""

MAX_EXPONENT, MAX_DENSE_SIZE = 500, 300
"""The cap that keeps exp() finite, and the largest order of a dense eigenvalue problem."""


@dataclass(frozen=True)
class GlmConstants:
    """What `glm_constants` returns. D² is the penalized information over the dispersion.

    Attributes
    ----------
    dimension : int
        p, with the smooths' coefficients and the absorbed levels.
    sandwich : Spectrum
        Of B = D⁻¹V²D⁻¹. Its trace is p_G, and its largest eigenvalue is α² of (3.19).
    design_regularity : float
        δ_Ψ = max|D⁻¹ψ_i|.
    noise_homogeneity : float
        a_s = max s_i/s_j, of (3.16).
    tilt : float
        max|V⁻¹ψ_i| in Lemma 3.9 for counts, and zero for sub-Gaussian errors.
    largest_predictor : float
        max|η_i|.
    excess_noise : float
        By how many standard errors the residuals' estimate of p_G exceeds the one from V².
    """

    family: str
    dimension: int
    sandwich: Spectrum
    design_regularity: float
    noise_homogeneity: float
    tilt: float
    largest_predictor: float
    excess_noise: float

    def third_derivative(self, radius: float) -> float:
        """a_g(r) of (3.17): a bound on |g‴|/g″ within the radius, g the cumulant function."""
        if self.family == "gaussian":
            return 0.0
        max_shift = self.design_regularity * radius
        skew = np.tanh((self.largest_predictor + max_shift) / 2) if self.family == "binomial" else 1
        # The condition a_g·max_shift < 1 fails long before the cap prevents an overflow.
        return float(skew * np.exp(min(max_shift, MAX_EXPONENT)))

    def drift(self, radius: float) -> float:
        """δ(r) = a_g(r)·δ_Ψ·r of Lemma 3.8."""
        return self.third_derivative(radius) * self.design_regularity * radius

    def moment_scale(self, moment_range: float) -> float:
        """ν₀ of Lemma 3.9 for the range g, from Poisson's cumulants μ(eᵗ − 1 − t)."""
        max_tilt = min(self.tilt * moment_range, MAX_EXPONENT) if self.tilt else 0
        return float(np.sqrt(hyp1f1(1, 3, max_tilt)))


class _GlmRowSums(NamedTuple):
    variance: InformationMatrix
    trace: float
    excess: float
    excess_squares: float
    block_maxima: list[Array]  # of xᵀF⁻¹x, s², −s² and |η| in each block


def _require_glm(problem: Problem) -> RegressionProblem:
    if not isinstance(problem, RegressionProblem) or not problem.design.predictor.linear:
        reason = "this model is not a sum of linear and smooth terms"
    elif (problem.family.name, problem.family.link) not in CANONICAL_LINKS:
        reason = f"this fit's family is {problem.family}"
    elif problem.sample.cluster is not None:
        reason = "this fit's rows depend on each other"
    elif problem.firth:
        reason = "these data are separated, so the likelihood has no maximum"
    else:
        return problem
    raise UnsupportedError(
        "Spokoiny's Theorems 3.4 to 3.10 are for the maximum of a Gaussian, logistic or Poisson "
        f"regression on independent rows, but {reason}. Use `efficiency` or `Fit.diagnose`."
    )


def _compute_variance_proxy(eta: Array) -> Array:
    """Kearns and Saul's s², the least with which a binary response is sub-Gaussian."""
    size = np.maximum(np.abs(eta), 1e-8)
    return np.tanh(size / 2) / (2 * size)


def _compute_weight_inflation(sample: Sample) -> Array:
    """A bound on how far a row's weight overstates its precision, as a sampling weight does."""
    if sample.prior is None:
        return np.broadcast_to(1.0, len(sample.y))
    return np.maximum(sample.prior / np.average(sample.prior, weights=sample.count), 1)


def _sum_rows(
    problem: RegressionProblem, point: Point, variance_ratio: float, weight_inflation: Array
) -> _GlmRowSums:
    """``variance_ratio`` is the variance of an unweighted row's score over its information."""
    sample = problem.sample

    def sum_block(rows: slice) -> _GlmRowSums:
        jacobian, eta = problem.design.evaluate_block(rows, point.coef)
        loss = problem.family.derivatives(sample.y[rows], eta)
        weight = 1.0 if sample.weight is None else sample.weight[rows]
        freq_weights = np.ones(len(eta)) if sample.count is None else sample.count[rows]
        proxy = _compute_variance_proxy(eta) if problem.family.name == "binomial" else loss.weight
        squares = variance_ratio * weight_inflation[rows] * weight * proxy
        variances = jacobian.compute_variances(point.inverse)
        leverage = np.minimum(weight * loss.weight * variances, MAX_LEVERAGE)
        excess = variances * ((weight * loss.residual) ** 2 / (1 - leverage) - squares)
        return _GlmRowSums(
            jacobian.compute_gram(freq_weights * squares),
            float(freq_weights @ (variances * squares)),
            float(freq_weights @ excess),
            float(freq_weights @ excess**2),
            [np.array([variances.max(), squares.max(), -squares.min(), np.abs(eta).max()])],
        )

    return sum_over_blocks(sum_block, problem.design.split_blocks())


def _compute_max_eigenvalue(variance: InformationMatrix, inverse: Factorization) -> float:
    """Of F⁻¹V², by products alone, since absorbed levels make both too large to form."""

    def multiply(vectors: Array) -> Array:
        return inverse.solve(variance.dot(vectors))

    size = inverse.coef_count
    if size <= MAX_DENSE_SIZE:
        return float(np.linalg.eigvals(multiply(np.eye(size))).real.max())
    operator = LinearOperator((size, size), multiply, dtype=float)
    start = np.random.default_rng(0).normal(size=size)
    return float(eigs(operator, 1, v0=start, tol=1e-6, return_eigenvectors=False)[0].real)


@limit_blas_threads()
def glm_constants(fit: Fit, *, noise_scale: float = 1.0) -> GlmConstants:
    """The plug-in constants of Spokoiny (2017), Sections 3.6 and 3.7, for a fitted GLM.

    The scale s_i of a row's error in (3.15) is the family's at the fitted mean: the residual
    standard deviation, √μ_i, or for a binary response the least that makes it sub-Gaussian.
    With weights it is the larger of what variance weights and sampling weights would imply.

    Parameters
    ----------
    noise_scale : float
        The factor on the family's standard deviation, to allow for overdispersion.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit("Ozone ~ Wind + Temp", wilks.datasets.airquality(), family="poisson")
    >>> constants = glm_constants(fit)
    >>> round(constants.sandwich.trace, 6), round(constants.design_regularity, 2)
    (3.0, 0.06)
    """
    checks.validate_scalars(noise_scale=noise_scale)
    fitted_problem, point = get_solution(fit)
    problem = _require_glm(fitted_problem)
    point = problem.evaluate(point.coef)
    dispersion = problem.estimate_dispersion(point)
    if not problem.family.known_dispersion and (not dispersion > 0 or problem.is_exact(point)):
        raise UnsupportedError(
            "The fit leaves no residuals to estimate the dispersion. Use `params`."
        )
    weight_inflation = _compute_weight_inflation(problem.sample)
    sums = _sum_rows(problem, point, dispersion * noise_scale**2, weight_inflation)
    max_variance, max_square, negated_min_square, max_eta = np.max(sums.block_maxima, axis=0)
    variance, trace, tilt = sums.variance.scale_by(1 / dispersion), sums.trace / dispersion, 0.0
    if problem.family.name == "poisson":
        floor = PENALTY_FRACTION * noise_scale**2 * point.penalty
        variance = variance.with_penalty(floor)
        trace += float(np.vdot(point.inverse.get_inverse_block(), floor))
        inverse = variance.factorize()
        tilt = noise_scale * _compute_max_row_norm(problem, point, inverse, weight_inflation)
    min_square = max(-negated_min_square, TINY * max_square)
    return GlmConstants(
        family=problem.family.name,
        dimension=len(point.coef),
        sandwich=Spectrum(
            trace,
            point.inverse.compute_product_trace(variance, variance),
            _compute_max_eigenvalue(variance, point.inverse),
        ),
        design_regularity=float(np.sqrt(dispersion * max_variance)),
        noise_homogeneity=float(np.sqrt(max_square / min_square)),
        tilt=tilt,
        largest_predictor=float(max_eta),
        excess_noise=sums.excess / sums.excess_squares**0.5 if sums.excess_squares else 0.0,
    )


def _compute_max_row_norm(
    problem: RegressionProblem, point: Point, inverse: Factorization, weight_inflation: Array
) -> float:
    def compute_block_max(rows: slice) -> float:
        jacobian, _ = problem.design.evaluate_block(rows, point.coef)
        return float((weight_inflation[rows] * np.sqrt(jacobian.compute_variances(inverse))).max())

    return max(map(compute_block_max, problem.design.split_blocks()))
