"""A test of restrictions on an instrumented model whose level holds under weak instruments.

It is Moreira's conditional likelihood ratio test in Kleibergen's robust form, which is Anderson and
Rubin's test when there are as many instruments as endogenous columns. The rows P of the reduced
form satisfy Pb = 0 at b = (1, β̂ − β), and a restriction adds a row of the same kind. Any β that
the restriction leaves free is estimated under it, by limited-information maximum likelihood.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, gammaln

from wilks.arrays import TINY, Array
from wilks.inference.reduced_form import combine_responses

RIDGE = 1e-13
"""Relative to the reduced form, this keeps its covariance definite under an exact first stage."""

QUADRATURE_NODES = 40
"""The Gauss-Legendre nodes of the conditional p-value."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(QUADRATURE_NODES)
_ANGLES = np.pi / 4 * (_NODES + 1)


class Calibration(NamedTuple):
    """A calibrated variance over the uncorrected sandwich's, and its degrees of freedom."""

    inflation: float
    df: float


class InstrumentMoments:
    """The instruments' rows P, and their covariance, as all tests on one fit share them.

    The responses are recombined by ``basis`` so that PᵀP + Σ = I, where Σ (``pooled``) is the mean
    covariance of a row. ``calibration`` is that of the endogenous coefficients.
    """

    def __init__(self, rows: Array, covariance: Array, calibration: Calibration) -> None:
        count, self.calibration = len(rows), calibration
        self.original_pooled = pooled = np.einsum("iaib->ab", covariance) / count
        total = rows.T @ rows + pooled
        ridge = RIDGE * np.diag(total.diagonal())
        self.basis = np.linalg.inv(np.linalg.cholesky(total + ridge)).T
        self.rows, self.pooled = rows @ self.basis, self.basis.T @ (pooled + ridge) @ self.basis
        self.pooled_root = np.linalg.cholesky(self.pooled)
        # The covariance of k rows has about k² entries, which few units cannot estimate. It is
        # shrunk toward equal and independent rows wherever it is inverted.
        weight = count**2 / (count**2 + calibration.df) + RIDGE
        kronecker = np.einsum("ij,ab->iajb", np.eye(count), self.pooled)
        self.shrunk = weight * kronecker + (1 - weight) * self.transform_covariance(covariance)

    @cached_property
    def overidentification_p_value(self) -> float:
        """That of the pooled statistic at its minimum, which needs no strong instruments."""
        if not (count := len(self.rows) - len(self.pooled) + 1):
            return 1.0
        minimum = max(1 / np.linalg.eigvalsh(self.pooled)[-1] - 1, 0) / self.calibration.inflation
        return float(fdtrc(count, self.calibration.df * count, minimum / count))

    def transform_covariance(self, covariance: Array) -> Array:
        return np.moveaxis(np.moveaxis(covariance @ self.basis, 1, 3) @ self.basis, 3, 1)


class ConditionalRatioTest:
    """Tests that some targets lie at given distances from their two-stage least squares estimates.

    ``rows`` are the targets' rows of the reduced form, and ``covariance`` is that of the
    instruments' rows and then these. ``calibration`` is the targets' own.
    """

    def __init__(
        self,
        moments: InstrumentMoments,
        rows: Array,
        covariance: Array,
        calibration: Calibration,
    ) -> None:
        self.moments, self.calibration = moments, calibration
        self.rows, self.covariance = rows @ moments.basis, moments.transform_covariance(covariance)
        own = self.covariance[-len(rows) :, :, -len(rows) :]
        self.row_covariance = np.einsum("iajb,ab->ij", own, np.linalg.inv(moments.pooled))
        self.row_covariance /= len(moments.pooled)

    def compute_liml_distances(self) -> Array:
        """Return the distances at which the unrestricted likelihood is greatest."""
        combination = np.linalg.eigh(self.moments.pooled).eigenvectors[:, -1]
        return self.rows @ combination / (self.moments.basis[0] @ combination or TINY)

    def compute_p_values(self, distances: Array) -> tuple[Array, Array]:
        """Return the score statistic and the p-value of each row of ``distances``."""
        moments, count = self.moments, len(self.rows)
        rows = self.rows - distances[:, :, None] * moments.basis[0]
        combination = self._estimate_restricted(rows)
        # The other combinations are uncorrelated with it, and measure the instruments' strength.
        others = np.linalg.svd(combination[:, None] @ moments.pooled).Vh[:, 1:]
        values, jacobian = combination @ moments.rows.T, others @ moments.rows.T
        extra_count = values.shape[1] - others.shape[1]
        if extra_count:
            variance = combine_responses(moments.shrunk, combination, combination)
            weighted = np.linalg.solve(variance, values[:, :, None])
            cross = combine_responses(moments.shrunk, others, combination[:, None])
            jacobian -= (cross @ weighted[:, None])[..., 0]
        gram = jacobian @ jacobian.mT
        # A step of two-stage least squares from the restricted estimate, as weights on all rows.
        step = -rows @ others.mT @ np.linalg.solve(gram + TINY * np.eye(gram.shape[1]), jacobian)
        estimates = np.matvec(rows, combination) + np.matvec(step, values)
        loadings = np.concatenate([step, np.tile(np.eye(count), (len(step), 1, 1))], axis=2)
        sandwich = combine_responses(self.covariance, combination, combination)
        inflation, df = self._interpolate_calibration(combination)
        score = _compute_quadratic_forms(estimates, loadings, sandwich) / inflation
        denominator_df = np.maximum(df, count) - count + 1  # Hotelling's
        p_values = fdtrc(count, denominator_df, score / count / (1 + (count - 1) / denominator_df))
        if not extra_count:
            return score, p_values
        identifying = _compute_quadratic_forms(np.matvec(jacobian, values), jacobian, variance)
        excess = np.maximum(np.vecdot(values, weighted[..., 0]) - identifying, 0)
        whitener = np.linalg.inv(np.linalg.cholesky(others @ moments.pooled @ others.mT))
        strength = np.maximum(np.linalg.eigvalsh(whitener @ gram @ whitener.mT)[:, 0], 0)
        pooled_df = moments.calibration.df * extra_count
        excess, strength = np.array([excess, strength]) / moments.calibration.inflation
        excess_p_values = fdtrc(extra_count, pooled_df, excess / extra_count)
        # The slope that decorrelates ``jacobian`` from ``values`` has the variance 1/residual_df.
        # Each overidentifying row adds that slope's error to the score.
        residual_df = moments.calibration.df / moments.calibration.inflation
        score_variance = 1 + extra_count**2 / (residual_df * (strength + extra_count))
        statistics = (
            _to_chi_square(count, p_values) / score_variance,
            _to_chi_square(extra_count, excess_p_values),
        )
        conditional = compute_conditional_p_values(*statistics, strength, count, extra_count)
        return score, np.where(p_values > TINY, conditional, 0.0)

    def _estimate_restricted(self, rows: Array) -> Array:
        """Return the b that minimizes the pooled statistic of the instruments and of ``rows``."""
        root = self.moments.pooled_root
        # By Woodbury's identity, since the row of an endogenous coefficient has no variance.
        solved = np.linalg.solve(self.row_covariance + rows @ rows.mT, rows)
        mapping = root - rows.mT @ solved @ root
        combination = np.matvec(mapping, np.linalg.eigh(root.T @ mapping).eigenvectors[..., -1])
        return combination / np.linalg.norm(combination, axis=1, keepdims=True)

    def _interpolate_calibration(self, combination: Array) -> tuple[Array, Array]:
        """From the targets' own at the estimate to the endogenous coefficients' at infinity."""
        moments, (inflation, df) = self.moments, self.moments.calibration
        squares = (combination @ moments.basis.T) ** 2 * moments.original_pooled.diagonal()
        weight = squares[:, 0] / np.maximum(squares.sum(axis=1), TINY)
        inflations = inflation + weight * (self.calibration.inflation - inflation)
        return inflations, 1 / (weight / self.calibration.df + (1 - weight) / df)


def _compute_quadratic_forms(values: Array, loadings: Array, covariance: Array) -> Array:
    """vᵀ(LVLᵀ)⁻¹v for stacks of v, L and V."""
    variances, axes = np.linalg.eigh(loadings @ covariance @ loadings.mT)
    with np.errstate(over="ignore"):
        return (np.vecmat(values, axes) ** 2 / np.maximum(variances, TINY)).sum(axis=1)


def _to_chi_square(df: int, p_values: Array) -> Array:
    return chdtri(df, np.maximum(p_values, TINY))


def compute_conditional_p_values(
    score: Array, excess: Array, strength: Array, score_df: int, excess_df: int
) -> Array:
    """Return the p-values of the likelihood ratio x, given the instruments' ``strength`` r.

    ``score`` K and ``excess`` J are independent χ², and x solves K/x + J/(x + r) = 1.
    """
    half = (score + excess - strength) / 2
    radius = np.hypot(half, np.sqrt(score * strength))
    # The second form of the quadratic's root has no cancellation under strong instruments.
    ratio = np.where(half > 0, half + radius, score * strength / (radius + np.abs(half) + TINY))
    x, sines, cosines = np.maximum(ratio, TINY)[:, None], np.sin(_ANGLES), np.cos(_ANGLES)
    # The integral over K = x·sin²φ of the probability that J exceeds what remains.
    log_density = score_df / 2 * np.log(x * sines**2 / 2) - x * sines**2 / 2 - gammaln(score_df / 2)
    tails = chdtrc(excess_df, (x + strength[:, None]) * cosines**2)
    integral = (np.exp(log_density) * tails) @ (np.pi / 2 * _WEIGHTS * cosines / sines)
    return np.minimum(chdtrc(score_df, ratio) + integral, 1)
