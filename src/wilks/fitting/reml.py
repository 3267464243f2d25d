"""Restricted maximum likelihood (REML) for the parameters λ of a `Penalty`.

It works on the quadratic expansion of a criterion about one point, so it makes no pass over the
rows. For least squares that expansion is exact.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from wilks.arrays import Array, Indices, Mask
from wilks.errors import IdentificationError
from wilks.linalg.matrices import Factorization
from wilks.penalties.penalty import Penalty
from wilks.problem import Point

LOG_FACTORS = np.arange(-30, 30.25, 0.5)
"""The grid of log λ, relative to its current value, for a global search in one parameter."""

TOLERANCE, APPROXIMATE_TOLERANCE = 1e-6, 0.3
"""Of the Newton decrement, in units of log likelihood."""

MIN_RESTART_GAIN = 2.0
"""The gain in log likelihood from which a distant optimum is tried."""

MAX_LOG_STEP = 5.0
"""The largest change of any log λ in one Newton step."""


class RemlEvaluation(NamedTuple):
    """The expansion's penalized fit at some λ."""

    parameters: Array
    score: float  # minus the log restricted likelihood
    coef: Array
    inverse: Factorization
    deviance: float  # with the penalty


class RestrictedLikelihood:
    """The restricted likelihood of the expansion about ``point``.

    Parameters
    ----------
    penalty : Penalty
        Absorbed levels beyond its size are eliminated.
    known_dispersion : bool
        Whether the dispersion is 1. Otherwise it is profiled out, over ``row_count`` rows.
    log_det_gradient : array, optional
        The gradient of log|F| in the coefficients. It makes the optimum that of Laplace's
        approximation, as in mgcv, rather than that of the working linear model.
    """

    def __init__(
        self,
        point: Point,
        penalty: Penalty,
        row_count: float,
        known_dispersion: bool = False,
        log_det_gradient: Array | None = None,
    ) -> None:
        curvature, size = point.curvature, penalty.size
        self.penalty, self.known_dispersion = penalty, known_dispersion
        self.coef = point.coef[:size]
        self.information, self.gradient = curvature, point.gradient
        self.deviance, self.min_deviance = -2 * point.criterion, 1e-12 * point.scale
        if size < len(point.coef):
            self.information = curvature.eliminate_absorbed()
            self.gradient = curvature.reduce_vector(point.gradient)
            self.deviance -= curvature.compute_absorbed_norm(point.gradient)
            if log_det_gradient is not None:
                log_det_gradient = curvature.reduce_vector(log_det_gradient)
        self.log_det_gradient = np.zeros(size) if log_det_gradient is None else log_det_gradient
        self.residual_df = max(1.0, row_count - curvature.rank + penalty.rank)
        self.initial = penalty.compute_initial_parameters(curvature.get_diagonal())
        self.lower, self.upper = penalty.compute_limits(self.initial)

    def evaluate(self, parameters: Array) -> RemlEvaluation:
        penalty = self.penalty
        inverse = penalty.add_to(self.information, parameters).factorize()
        step = inverse.solve(self.gradient - penalty.multiply(parameters, self.coef))
        coef = self.coef + step
        deviance = self.deviance + float(step @ (self.information.dot(step) - 2 * self.gradient))
        deviance += penalty.compute_quadratic_form(parameters, coef)
        deviance = max(deviance, self.min_deviance)
        determinants = inverse.log_determinant - penalty.compute_log_determinant(parameters)
        score = self._scale_deviance(deviance) + determinants + self.log_det_gradient @ step
        return RemlEvaluation(parameters, float(score / 2), coef, inverse, deviance)

    def minimize(self, parameters: Array, free: Mask) -> Array:
        """The nearest optimum, by Newton's method in log λ."""
        return self._iterate_newton(parameters, free).parameters

    def search_globally(self, parameters: Array, free: Mask, *, approximate: bool) -> Array:
        """The nearest optimum, or a distant one that is more likely by `MIN_RESTART_GAIN`.

        ``approximate`` is for an expansion that will be recomputed about the result.
        """
        best = self._iterate_newton(parameters, free, approximate)
        # Absorbed levels are alike enough that their variance has one optimum.
        in_core = self.penalty.find_parameters(slice(len(self.information.get_core_block())))
        for j in np.flatnonzero(free & in_core).tolist():
            support, root, shrinkage, determinants = self._scan_parameter(best, j)
            deviance = best.deviance + shrinkage @ (best.coef[support] @ root) ** 2
            scores = self._scale_deviance(np.maximum(deviance, self.min_deviance)) + determinants
            if (self._scale_deviance(best.deviance) - scores.min()) / 2 > MIN_RESTART_GAIN:
                restart = best.parameters.copy()
                restart[j] *= np.exp(LOG_FACTORS[scores.argmin()])
                best = min(best, self._iterate_newton(restart, free), key=lambda fit: fit.score)
        return best.parameters

    def minimize_for_columns(
        self, parameters: Array, free: Mask, gradients: Array, independent_counts: Array
    ) -> Array:
        """The minimum of ``parameters`` and of REML's choice for each target's column.

        Regressing a target's column on the others leaves the penalized sum of squares 1/aᵀFa,
        and dropping that column multiplies |F| by aᵀFa. So one factorization scores every
        target at every value of one λ. ``independent_counts`` holds, parameters by targets, how
        many independent values each column has beyond a line, and zero to ignore it.
        """
        is_counted, rows = independent_counts > 0, np.minimum(independent_counts, self.residual_df)
        minimum = parameters.copy()
        base = np.where(free, np.minimum(parameters, self.initial), parameters)
        for _ in range(3):
            try:
                trial = self.evaluate(base)
            except IdentificationError:
                break
            directions = trial.inverse.solve(gradients)
            variances = (directions * gradients).sum(axis=1)
            for j in np.flatnonzero(free & is_counted.any(axis=1)).tolist():
                support, root, shrinkage, determinants = self._scan_parameter(trial, j)
                explained = shrinkage @ ((directions[:, support] @ root) ** 2).T
                fraction = np.maximum(1 - explained / variances, 1e-12)
                scores = determinants[:, None] - (rows[j] * np.log(fraction))[:, is_counted[j]]
                factor = np.exp(LOG_FACTORS[scores.argmin(axis=0).min()])
                minimum[j] = min(minimum[j], base[j] * factor)
            if free.sum() == 1 or (minimum >= base).all():
                break
            base = np.minimum(base, minimum)
        return minimum

    def compute_variances(self, parameters: Array, gradients: Array) -> Array:
        """∇θᵀF⁻¹∇θ for each target; infinite if F is singular at ``parameters``."""
        try:
            return (self.evaluate(parameters).inverse.solve(gradients) * gradients).sum(axis=1)
        except IdentificationError:
            return np.full(len(gradients), np.inf)

    def _scale_deviance(self, deviance: Array | float) -> Array | float:
        """The deviance's part of minus twice the log likelihood."""
        return deviance if self.known_dispersion else self.residual_df * np.log(deviance)

    def _scan_parameter(self, trial: RemlEvaluation, j: int) -> tuple[Indices, Array, Array, Array]:
        """How a fit changes as λ_j alone runs over `LOG_FACTORS`, which is a low-rank update.

        F⁻¹ loses F⁻¹R·diag(shrinkage)·RᵀF⁻¹, where R is ``root`` on the penalty's support.
        """
        parameters, factors = trial.parameters, np.exp(LOG_FACTORS)[:, None]
        covariance = trial.inverse.get_inverse_block()
        support, eigenvalues, root = self.penalty.diagonalize(parameters, np.array([j]), covariance)
        growth = np.maximum(1 - eigenvalues, 1e-14) + factors * np.maximum(eigenvalues, 0)
        fractions = self.penalty.compute_fractions(parameters, j)
        determinants = np.log(growth / (1 - fractions + factors * fractions)).sum(axis=1)
        low, high = min(self.lower[j] / parameters[j], 1), max(self.upper[j] / parameters[j], 1)
        determinants[(factors[:, 0] < low) | (factors[:, 0] > high)] = np.inf
        return support, root, (factors - 1) / growth, determinants

    def _compute_derivatives(self, trial: RemlEvaluation, free: Mask) -> tuple[Array, Array, Array]:
        """The score's gradient and Hessian in log λ, and the edf left under each parameter.

        The Hessian is exact for a penalty that is linear in λ.
        """
        products, edf, penalty_traces, information_traces = self.penalty.compute_derivatives(
            trial.parameters, free, self.information, trial.inverse, trial.coef
        )
        coef_derivatives = trial.inverse.solve(products)
        slope, curvature = products @ trial.coef, -2 * coef_derivatives @ products.T
        if not self.known_dispersion:
            curvature -= slope[:, None] * slope / trial.deviance
        weight = 1 if self.known_dispersion else self.residual_df / trial.deviance
        gradient = weight * slope - edf - coef_derivatives @ self.log_det_gradient
        hessian = weight * curvature + penalty_traces - information_traces
        hessian.flat[:: len(hessian) + 1] += gradient
        return gradient / 2, hessian / 2, edf

    def _iterate_newton(
        self, start: Array, free: Mask, approximate: bool = False
    ) -> RemlEvaluation:
        current, low, high = self.evaluate(start), self.lower[free], self.upper[free]
        tolerance = APPROXIMATE_TOLERANCE if approximate else TOLERANCE
        for _ in range(200):
            gradient, hessian, edf = self._compute_derivatives(current, free)
            parameters = current.parameters[free]
            ratio_to_bound = np.where(gradient > 0, parameters / low, high / parameters)
            active = (ratio_to_bound > 1.001) & (np.abs(gradient) > 10 * TOLERANCE)
            if not active.any():
                break
            values, vectors, _ = lapack.dsyevd(hessian[active][:, active])
            step = np.zeros(len(gradient))
            step[active] = -vectors @ (gradient[active] @ vectors / np.maximum(abs(values), 1e-9))
            step *= min(1, MAX_LOG_STEP / np.abs(step).max())
            # Towards λ = ∞ the score flattens like 1/λ, where Newton's steps stay at 1.
            step[(edf < 0.2) & (step > 0.8) & (step < 1.25)] *= MAX_LOG_STEP
            if (candidate := self._search_line(current, free, step)) is None:
                break
            current, decrement = candidate, -gradient @ step
            if decrement < tolerance or (decrement < 1e-4 and np.abs(step).max() < 0.05):
                break
        return current

    def _search_line(self, start: RemlEvaluation, free: Mask, step: Array) -> RemlEvaluation | None:
        for halvings in range(12):
            parameters = start.parameters.copy()
            moved = parameters[free] * np.exp(step / 2**halvings)
            parameters[free] = np.clip(moved, self.lower[free], self.upper[free])
            with suppress(IdentificationError):
                if (trial := self.evaluate(parameters)).score < start.score:
                    return trial
        return None
