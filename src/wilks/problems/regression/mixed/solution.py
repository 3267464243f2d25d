"""The maximum of a mixed model's likelihood, and the least squares problem that it implies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array
from wilks.fitting.mixed.laplace import LaplaceLikelihood
from wilks.fitting.mixed.likelihood import Evaluation, MarginalLikelihood
from wilks.fitting.mixed.linear import LinearLikelihood
from wilks.fitting.mixed.optimizer import compute_inverse_root
from wilks.linalg.effect_matrix import EffectFactorization, EffectMatrix
from wilks.terms.random_effects import GroupingFactor

ZERO_ROOT = 1e-3
"""A smaller θ, in standard errors of a level, is reported as zero."""

MIN_INFORMATION_RATIO, MAX_INFORMATION_RATIO = 1e-3, 10.0
"""Bounds on the marginal information over that of the working model, which it nearly equals."""

RANK_TOLERANCE = 1e-11
"""A smaller eigenvalue of the working information, at a unit diagonal, is rounding error."""

SLOPE_STEP = 1e-4
"""The step in θ, in standard errors, over which the information is differenced."""


class WorkingRows(NamedTuple):
    """Whitened rows, which are uncorrelated under the model, and least squares on them.

    ``residuals`` are at the coefficients ``origin``. ``weights`` multiply the sample's own.
    """

    columns: Array
    residuals: Array
    weights: Array | None
    origin: Array


@dataclass(frozen=True, eq=False)
class MixedSolution:
    """A likelihood's maximum. ``columns`` are the fixed ones, and REML's residuals."""

    factors: Sequence[GroupingFactor]
    likelihood: MarginalLikelihood
    maximum: Evaluation
    information: Array
    columns: Array

    @property
    def matrix(self) -> EffectMatrix:
        return self.likelihood.matrix

    @property
    def transforms(self) -> list[Array]:
        return [factor.transform for factor in self.factors if factor.transform is not None]

    @cached_property
    def parameters(self) -> Array:
        """The maximizer, with a variance on its boundary at exactly zero."""
        parameters = self.maximum.parameters.copy()
        theta = parameters[self.likelihood.theta_slice]
        theta[np.abs(theta) < ZERO_ROOT] = 0
        return parameters

    def compute_roots(self, parameters: Array) -> list[Array]:
        """Return R for each factor, where φRRᵀ is the covariance of the effects on its columns."""
        likelihood = self.likelihood
        roots = likelihood.pattern.build_roots(parameters[likelihood.theta_slice], 0.0)
        return [transform @ root for transform, root in zip(self.transforms, roots, strict=True)]

    @cached_property
    def mode_slopes(self) -> Array:
        """Minus the derivative of the spherical effects in the fixed coefficients."""
        factorization, size = self.maximum.factorization, len(self.maximum.coef)
        totals = self.matrix.transposed @ (self.columns[:size] * factorization.weights).T
        return factorization.solve(factorization.scale_totals(totals))

    def compute_modes(self, coef: Array) -> Array:
        """Return the spherical effects that go with ``coef``."""
        change = coef - self.maximum.coef
        return (
            self.maximum.effects - self.mode_slopes @ change
            if change.any()
            else self.maximum.effects
        )

    def compute_effects(self, coef: Array) -> list[Array]:
        """Return each factor's effects on its columns, columns by levels."""
        modes = self.matrix.split_factors(self.compute_modes(coef))
        return [
            root @ u for root, u in zip(self.compute_roots(self.parameters), modes, strict=True)
        ]

    def build_working_rows(self) -> WorkingRows:
        """Return rows whose score and information are those of the marginal likelihood."""
        likelihood, maximum = self.likelihood, self.maximum
        if isinstance(likelihood, LinearLikelihood):
            whitened = maximum.factorization.whiten(self.columns)
            residuals = whitened[-1] - (maximum.coef - likelihood.origin) @ whitened[:-1]
            return WorkingRows(whitened[:-1], residuals, None, maximum.coef)
        assert isinstance(likelihood, LaplaceLikelihood) and maximum.row_scores is not None
        weights, scores = self._working_weights, maximum.row_scores
        factorization = EffectFactorization(self.matrix, maximum.factorization.roots, weights)
        # The marginal residuals are V times the scores, whose own covariance is V⁻¹.
        residuals = factorization.dot(factorization.scale_totals(self.matrix.transposed @ scores))
        whitened = factorization.whiten(np.vstack([self.columns, residuals + scores / weights]))
        size = likelihood.coef_count
        cross = self.information[:size, size:] @ compute_inverse_root(
            self.information[size:, size:]
        )
        profiled = self.information[:size, :size] - cross @ cross.T - likelihood.penalty
        columns, residuals = _match_information(whitened[:-1], whitened[-1], weights, profiled)
        return WorkingRows(columns, residuals, weights / likelihood.weights, maximum.coef)

    @cached_property
    def _working_weights(self) -> Array:
        assert isinstance(self.likelihood, LaplaceLikelihood)
        return np.maximum(self.likelihood.compute_working_weights(self.maximum), 1e-100)

    def compute_satterthwaite_df(self, directions: Array) -> Array:
        """Return the degrees of freedom of the model-based variance along each a with aᵀFa = 1."""
        slopes, scale_slopes, inverse_df = self._variance_slopes
        changes = scale_slopes[:, None] - np.einsum("kji,ji->kj", directions @ slopes, directions)
        return 1 / (np.square(changes).sum(axis=0) / 2 + inverse_df + TINY)

    @cached_property
    def _variance_slopes(self) -> tuple[Array, Array, float]:
        """The slopes of F and of log φ along standardized axes of θ, and 1/df of φ given θ."""
        likelihood, size = self.likelihood, len(self.maximum.coef)
        root = compute_inverse_root(self.information)[likelihood.theta_slice]
        axes, lengths, _ = np.linalg.svd(root, full_matrices=False)
        theta = self.maximum.parameters[likelihood.theta_slice]
        if isinstance(likelihood, LinearLikelihood):
            linear, contrast = likelihood, np.append(likelihood.origin - self.maximum.coef, 1.0)
            scale = 1 / (self.maximum.dispersion * likelihood.residual_df)
        else:
            arguments = self.columns, self._working_weights, np.zeros(size - 1), np.inf
            linear = LinearLikelihood(self.matrix, likelihood.pattern, *arguments)
            contrast, scale = np.zeros(size), 0.0
        steps = np.vstack([0 * theta, SLOPE_STEP * (axes * lengths).T])
        grams = np.array([linear.compute_gram(theta + step)[0] for step in steps])
        slopes = (grams[1:] - grams[0]) / SLOPE_STEP
        return slopes[:, :size, :size], scale * slopes @ contrast @ contrast, 1 / linear.residual_df


def _match_information(
    columns: Array, residuals: Array, weights: Array, information: Array
) -> tuple[Array, Array]:
    """Recombine the ``columns`` to have this ``information``, and keep their total score.

    Each unit's score changes alike, so a sandwich keeps its ratio to the model-based variance.
    """
    gram = (columns * weights) @ columns.T
    scales = np.sqrt(np.maximum(gram.diagonal(), TINY))
    values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
    vectors, roots = vectors[:, values > RANK_TOLERANCE], np.sqrt(values[values > RANK_TOLERANCE])
    whitener = vectors / roots / scales[:, None]
    ratios, axes = np.linalg.eigh(whitener.T @ information @ whitener)
    factors = np.sqrt(np.clip(ratios, MIN_INFORMATION_RATIO, MAX_INFORMATION_RATIO))
    orthonormal = (whitener @ axes).T @ columns
    residuals = residuals + (1 / factors - 1) * (orthonormal @ (weights * residuals)) @ orthonormal
    return (vectors * roots * scales[:, None]) @ (axes * factors) @ orthonormal, residuals
