"""Laplace's approximation to the marginal likelihood of a family, with its exact gradient."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from wilks.arrays import Array
from wilks.fitting.mixed.likelihood import Evaluation, MarginalLikelihood, RootPattern
from wilks.fitting.sample import Sample
from wilks.linalg.effect_matrix import EffectFactorization, EffectMatrix
from wilks.losses.family import Derivatives, Family
from wilks.losses.gamma import Gamma
from wilks.losses.likelihood import LikelihoodRows, compute_log_likelihood
from wilks.losses.negative_binomial import NegativeBinomial

MODE_TOLERANCE = 1e-18
"""Of the Newton decrement for each effect. The log determinant is linear in the mode's error."""

MAX_MODE_ITERATIONS = 100

MIN_INVERSE_SHAPE = 1e-6
"""Bounds the negative binomial's shape, whose constant loses its digits as the shape grows."""

SHAPE_STEP = 1e-3
"""The step of the central differences in the shape parameter."""


class LaplaceLikelihood(MarginalLikelihood):
    """The parameters are β, θ and, if the family leaves one open, a shape parameter.

    That is the log of a gamma response's dispersion, or 1/√shape of a negative binomial, for which
    Poisson's distribution is then an ordinary point.
    """

    method = "Laplace's approximation"
    mode_tolerance = MODE_TOLERANCE

    def __init__(
        self,
        matrix: EffectMatrix,
        pattern: RootPattern,
        columns: Array,
        offset: Array | None,
        sample: Sample,
        family: Family,
    ) -> None:
        self.matrix, self.pattern, self.columns = matrix, pattern, columns
        self.offset, self.sample, self.family = offset, sample, family
        self.coef_count, self.penalty = len(columns), np.zeros((len(columns), len(columns)))
        is_shape_open = isinstance(family, NegativeBinomial) and family.shape is None
        self.has_shape = is_shape_open or isinstance(family, Gamma)
        ones = np.ones(len(sample.y))
        precision, count = (ones if a is None else a for a in (sample.precision, sample.count))
        self._rows = LikelihoodRows(sample.y, precision, count, sample.trials)
        self.weights = ones if sample.total_weight is None else sample.total_weight
        self._constant = 0 if self.has_shape else compute_log_likelihood(family, 0.0, self._rows)
        self._effects = np.zeros(matrix.size)

    def resolve_family(self, parameters: Array) -> tuple[Family, float]:
        """Return the family at the ``parameters``, and its dispersion."""
        if not self.has_shape:
            return self.family, 1.0
        if isinstance(self.family, Gamma):
            return self.family, float(np.exp(parameters[-1]))
        return NegativeBinomial(1 / (float(parameters[-1]) ** 2 + MIN_INVERSE_SHAPE)), 1.0

    def find_shape_start(self, family: Family, dispersion: float) -> list[float]:
        """Return any shape parameter's start, from the fit without random effects."""
        if not self.has_shape:
            return []
        if isinstance(family, NegativeBinomial) and family.shape is not None:
            return [max(family.shape**-0.5 / 2, 0.1)]
        return [float(np.log(dispersion / 2))]

    def evaluate(self, parameters: Array) -> Evaluation:
        centre = self.integrate(parameters)
        if not self.has_shape:
            return centre
        step = SHAPE_STEP * (np.arange(len(parameters)) == len(parameters) - 1)
        above, below = self.integrate(parameters + step), self.integrate(parameters - step)
        gradient = np.append(centre.gradient, (above.value - below.value) / (2 * SHAPE_STEP))
        if (information := centre.information) is not None:
            information = np.pad(information, (0, 1))
            cross = (below.gradient - above.gradient) / (2 * SHAPE_STEP)
            information[-1, :-1] = information[:-1, -1] = cross
            information[-1, -1] = (2 * centre.value - above.value - below.value) / SHAPE_STEP**2
        return replace(centre, gradient=gradient, information=information)

    def integrate(self, parameters: Array) -> Evaluation:
        """`evaluate`, without the derivatives in a shape parameter."""
        matrix, coef = self.matrix, parameters[: self.coef_count]
        effects, _, loss, factorization = self.find_mode(parameters)
        assert loss.slope is not None
        # The weights in the log determinant follow each row's predictor, and so the mode.
        slopes = loss.slope * factorization.compute_row_variances() / 2
        adjoint = factorization.solve(factorization.scale_totals(matrix.transposed @ slopes))
        scores = loss.residual - slopes + loss.weight * factorization.dot(adjoint)
        modes, adjoints = matrix.split_factors(effects), matrix.split_factors(adjoint)
        products = [u @ u.T - u @ v.T - v @ u.T for u, v in zip(modes, adjoints, strict=True)]
        squares = [u @ u.T for u in modes]
        theta_gradient, ratios = self.differentiate_roots(factorization, products, squares)
        gradient = np.r_[self.columns @ scores - self.penalty @ coef, theta_gradient]
        value = loss.criterion.sum() - (effects @ effects + factorization.log_determinant) / 2
        value += self.compute_constant(parameters)
        fields = parameters, float(value), gradient, coef, effects, factorization
        return Evaluation(*fields, 1.0, None, ratios, scores, loss.weight)

    def compute_constant(self, parameters: Array) -> float:
        """Return what the rows' criteria leave out of the penalized log likelihood."""
        family, dispersion = self.resolve_family(parameters)
        coef, rows, constant = parameters[: self.coef_count], self._rows, self._constant
        if isinstance(family, Gamma):
            shapes = rows.precision / dispersion
            constant = (shapes * (np.log(shapes) - 1) - gammaln(shapes)) @ rows.frequency
            constant -= np.log(rows.y) @ rows.frequency
        elif self.has_shape:
            constant = compute_log_likelihood(family, 0.0, rows)
        return float(constant - coef @ self.penalty @ coef / 2)

    @np.errstate(all="ignore")
    def find_mode(self, parameters: Array) -> tuple[Array, Array, Derivatives, EffectFactorization]:
        """Return the effects' conditional mode, with the predictor and the derivatives there."""
        matrix, (family, dispersion) = self.matrix, self.resolve_family(parameters)
        roots = self.pattern.build_roots(parameters[self.theta_slice])
        fixed = parameters[: self.coef_count] @ self.columns
        fixed += 0 if self.offset is None else self.offset
        is_weighted = self.sample.total_weight is not None or dispersion != 1
        weights = self.weights / dispersion if is_weighted else None

        def evaluate_effects(effects: Array) -> tuple[float, Array, Derivatives]:
            eta = fixed + matrix.sparse @ matrix.transform_effects(roots, effects)
            loss = family.derivatives(self.sample.y, eta, slope=True).with_weights(weights)
            return float(loss.criterion.sum() - effects @ effects / 2), eta, loss

        effects, previous = self._effects, np.inf
        value, eta, loss = evaluate_effects(effects)
        if not np.isfinite(value):
            value, eta, loss = evaluate_effects(effects := np.zeros(matrix.size))
        for _ in range(MAX_MODE_ITERATIONS if np.isfinite(value) else 0):
            factorization = EffectFactorization(matrix, roots, loss.weight)
            score = factorization.scale_totals(matrix.transposed @ loss.residual) - effects
            step = factorization.solve(score)
            decrement = float(step @ score) / matrix.size
            # A decrement that no longer falls has reached its rounding error.
            if decrement < self.mode_tolerance or previous / 2 < decrement < 1e-10:
                self._effects = effects
                return effects, eta, loss, factorization
            for _ in range(40):
                trial = evaluate_effects(effects + step)
                if trial[0] >= value - 1e-10 * abs(value):
                    break
                step = step / 2
            effects, (value, eta, loss), previous = effects + step, trial, decrement
        self._effects = np.zeros(matrix.size)
        raise np.linalg.LinAlgError("The conditional mode of the random effects was not found.")

    def compute_working_weights(self, evaluation: Evaluation) -> Array:
        """Return each row's expected information given the effects, with its weights."""
        family, dispersion = self.resolve_family(evaluation.parameters)
        loss = family.derivatives(self.sample.y, self.predict(evaluation), observed=False)
        return loss.weight * self.weights / dispersion

    def predict(self, evaluation: Evaluation) -> Array:
        """Return each row's linear predictor at the mode."""
        eta = evaluation.coef @ self.columns + evaluation.factorization.dot(evaluation.effects)
        return eta if self.offset is None else eta + self.offset

    def approximate_coef_information(self, evaluation: Evaluation) -> Array:
        factorization = evaluation.factorization
        weighted = self.columns * factorization.weights
        totals = factorization.scale_totals(self.matrix.transposed @ weighted.T)
        return weighted @ self.columns.T - totals.T @ factorization.solve(totals) + self.penalty
