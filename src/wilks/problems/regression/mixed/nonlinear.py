"""Random effects on the parameters of ``nl()``, by the method of Lindstrom and Bates (1990).

The model is linearized about the current coefficients and effects, and fitted as a linear mixed
model, until those reproduce themselves. An effect's column is its parameter's derivative.
"""

from collections.abc import Sequence

import numpy as np

from wilks.arrays import TINY, Array
from wilks.errors import ConvergenceError, UnsupportedError
from wilks.fitting.mixed.likelihood import RootPattern
from wilks.fitting.mixed.linear import LinearLikelihood
from wilks.fitting.mixed.optimizer import maximize_likelihood
from wilks.fitting.problem import PenalizedProblem
from wilks.linalg.effect_matrix import EffectMatrix, FactorColumns
from wilks.problems.regression.mixed.solution import MixedSolution
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.nonlinear.shifted import ShiftedTerm
from wilks.terms.nonlinear.term import NonlinearTerm
from wilks.terms.random_effects import GroupingFactor, build_root_indices

TOLERANCE, MAX_ITERATIONS = 1e-8, 300
"""Of the last step's squared change in the fitted values, over the residual variance."""

MIN_STEP_SIZE = 0.05
"""The limit of the damping, which halves the step whenever a change exceeds the last."""


def linearize_rows(
    design: ModelMatrix,
    coef: Array,
    factors: Sequence[GroupingFactor],
    rows: Sequence[FactorColumns],
) -> tuple[Array, Array, list[FactorColumns]]:
    """Return the Jacobian, the predictor, and the ``rows`` with their parameters' derivatives."""
    with np.errstate(all="ignore"):
        jacobian, eta = design.evaluate_block(slice(0, design.size), coef)
    columns, derivatives = jacobian.dot(np.eye(len(coef))), []
    for factor, each in zip(factors, rows, strict=True):
        gradients = [design.predictor.get_target(name).evaluate(coef)[1] for name in factor.names]
        derivatives.append(each._replace(values=np.array(gradients) @ columns))
    return columns, eta, derivatives


def fit_random_parameters(
    fixed: PenalizedProblem,
    coef: Array,
    factors: Sequence[GroupingFactor],
    rows: Sequence[FactorColumns],
) -> tuple[ModelMatrix, MixedSolution]:
    """Return the design at the predicted effects and the solution, from the pooled ``coef``."""
    base, sample = fixed.design, fixed.sample
    term = next(each for each in base.predictor.terms if isinstance(each, NonlinearTerm))
    is_scalar = all(name in term.names for factor in factors for name in factor.names)
    if base.predictor.penalty.parameter_count or term.bounds is not None or not is_scalar:
        raise UnsupportedError(
            "Random effects on the parameters of nl() take no smooth, no `bounds`, and no "
            "parameter with a value for each level. Remove those, or use `cluster`."
        )
    weights = np.ones(base.size) if sample.total_weight is None else sample.total_weight
    pairs = zip(factors, linearize_rows(base, coef, factors, rows)[2], strict=True)
    factors = [factor.learn_transform(each.values, weights) for factor, each in pairs]
    pattern, df = RootPattern(build_root_indices(factors)), max(1.0, fixed.nobs - len(coef))
    effects = [np.zeros((len(factor.names), len(factor.levels))) for factor in factors]
    theta, step_size, previous = pattern.is_diagonal.astype(float), 1.0, np.inf
    for iteration in range(MAX_ITERATIONS):
        shifted = ShiftedTerm(term, factors, effects)
        inputs = (*base.inputs[term], shifted.compute_shifts([each.codes for each in rows]))
        design = base.replace_terms({term: (shifted, inputs)})
        columns, eta, derivatives = linearize_rows(design, coef, factors, rows)
        if not (np.isfinite(columns).all() and np.isfinite(eta).all()):
            break
        parts = zip(derivatives, effects, strict=True)
        fitted = sum((each.values * values[:, each.codes]).sum(axis=0) for each, values in parts)
        matrix = EffectMatrix([f.standardize(d) for f, d in zip(factors, derivatives, strict=True)])
        stacked = np.vstack([columns, sample.y - eta + fitted])
        likelihood = LinearLikelihood(matrix, pattern, stacked, weights, coef, df)
        # A variance that reached zero under an early linearization must be able to leave it.
        start = np.where(pattern.is_diagonal & (np.abs(theta) < 0.01), 0.01, theta)
        maximum, information = maximize_likelihood(likelihood, start, iteration > 0)
        solution, theta = (
            MixedSolution(factors, likelihood, maximum, information, stacked),
            maximum.parameters,
        )
        move = (maximum.coef - coef) @ columns + maximum.factorization.dot(maximum.effects) - fitted
        if (change := float(weights @ move**2) / (maximum.dispersion + TINY)) < TOLERANCE:
            return design, solution
        step_size = (
            max(step_size / 2, MIN_STEP_SIZE) if change >= previous else min(1.0, 1.2 * step_size)
        )
        coef, previous = coef + step_size * (maximum.coef - coef), change
        updates = zip(effects, solution.compute_effects(maximum.coef), strict=True)
        effects = [old + step_size * (new - old) for old, new in updates]
    raise ConvergenceError(
        "The random effects on the parameters of nl() did not converge. Give fewer parameters a "
        "random effect, or make them uncorrelated, as in (0 + a + b || g)."
    )
