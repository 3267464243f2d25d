"""The restricted likelihood of a linear mixed model, which makes no pass over the rows."""

import numpy as np
from scipy.linalg import lapack

from wilks.arrays import TINY, Array
from wilks.fitting.mixed.likelihood import Evaluation, MarginalLikelihood, RootPattern
from wilks.linalg.effect_matrix import EffectFactorization, EffectMatrix

MIN_RELATIVE_SQUARES = 1e-14
"""A smaller fraction of the sum of squares is the rounding error of its elimination."""


class LinearLikelihood(MarginalLikelihood):
    """REML in θ, with the residual variance profiled out unless log σ follows θ.

    Parameters
    ----------
    columns : array
        The fixed columns, and last the residuals at the coefficients ``origin``.
    residual_df : float
        The rows less the unpenalized coefficients.
    """

    def __init__(
        self,
        matrix: EffectMatrix,
        pattern: RootPattern,
        columns: Array,
        weights: Array,
        origin: Array,
        residual_df: float,
    ) -> None:
        self.matrix, self.pattern, self.weights = matrix, pattern, weights
        self.origin, self.residual_df = origin, residual_df
        self.penalty = np.zeros((len(origin), len(origin)))
        weighted = columns * weights
        self._gram, self._totals = weighted @ columns.T, matrix.transposed @ weighted.T
        self._level_grams = matrix.compute_level_grams(weights)

    def compute_gram(self, theta: Array) -> tuple[Array, Array, EffectFactorization]:
        """Return the columns' cross-products under V⁻¹, and the effects that each predicts."""
        roots = self.pattern.build_roots(theta)
        factorization = EffectFactorization(self.matrix, roots, self.weights, self._level_grams)
        totals = factorization.scale_totals(self._totals)
        effects = factorization.solve(totals)
        return self._gram - totals.T @ effects, effects, factorization

    def evaluate(self, parameters: Array) -> Evaluation:
        gram, effects, factorization = self.compute_gram(parameters[self.theta_slice])
        root = np.linalg.cholesky(gram[:-1, :-1] + self.penalty)
        whitener = lapack.dtrtri(root, lower=1)[0]
        step = whitener @ (gram[-1, :-1] - self.penalty @ self.origin) @ whitener
        coef, contrast = self.origin + step, np.append(-step, 1.0)
        squares = float(contrast @ gram @ contrast + coef @ self.penalty @ coef)
        squares = max(squares, MIN_RELATIVE_SQUARES * self._gram[-1, -1], TINY)
        has_scale = len(parameters) > self.pattern.size
        dispersion = float(np.exp(2 * parameters[-1])) if has_scale else squares / self.residual_df
        modes = effects @ contrast
        # Estimating the coefficients shrinks the effects, which REML adds back to their squares.
        scaled = np.c_[effects[:, :-1] @ whitener.T, modes / np.sqrt(dispersion)]
        parts = (part.reshape(len(part), -1) for part in self.matrix.split_factors(scaled))
        products = [part @ part.T for part in parts]
        gradient, ratios = self.differentiate_roots(factorization, products, products)
        deviance = factorization.log_determinant + 2 * np.log(root.diagonal()).sum()
        deviance += squares / dispersion + self.residual_df * np.log(2 * np.pi * dispersion)
        if has_scale:
            gradient = np.append(gradient, squares / dispersion - self.residual_df)
        fields = parameters, float(-deviance / 2), gradient, coef, modes, factorization
        return Evaluation(*fields, dispersion, variance_ratios=ratios)
