"""The weighted least-squares and logistic lasso, by proximal Newton steps on a working set.

The first column is the constant, which has no penalty. Weights sum to one, and a row of weight
zero is held out, so that all folds share one matrix.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator

MAX_ITERATIONS, MAX_SWEEPS, MAX_HALVINGS = 200, 2000, 30

RELATIVE_RIDGE = 1e-8
"""Keeps the information of the selected columns invertible if some are collinear."""


@make_jit_decorator("contract")
def _descend_coordinates(
    gram: Array, gradient: Array, thresholds: Array, coef: Array, tolerance: float
) -> None:
    """Minimize a penalized quadratic. ``coef`` and ``gradient`` are updated in place."""
    for _ in range(MAX_SWEEPS):
        max_change = 0.0
        for j in range(len(coef)):
            row = gram[j]
            if row[j] <= 0:
                continue
            target = gradient[j] + row[j] * coef[j]
            updated = (target - min(max(target, -thresholds[j]), thresholds[j])) / row[j]
            step = updated - coef[j]
            if step != 0:
                coef[j] = updated
                max_change = max(max_change, abs(step) * row[j])
                for k in range(len(coef)):
                    gradient[k] -= step * row[k]
        if max_change <= tolerance:
            return


class ProximalLasso(ABC):
    """A solver that starts each penalty from the last solution.

    Attributes
    ----------
    coef, gradient
        The last solution, and the gradient of the mean log likelihood there.
    """

    coef: Array
    gradient: Array

    @abstractmethod
    def compute_gram(self, selected: Indices) -> Array:
        """Return the information of the ``selected`` columns at `coef`."""

    @abstractmethod
    def apply_step(self, selected: Indices, step: Array, thresholds: Array) -> None:
        """Add ``step``, or as much of it as lowers the objective, and update `gradient`."""

    def solve_penalized(self, penalty: float | Array, tolerance: float) -> bool:
        """Return whether every gradient came within ``tolerance`` of its optimality condition."""
        thresholds = np.r_[0, np.broadcast_to(penalty, len(self.coef) - 1)]
        for _ in range(MAX_ITERATIONS):
            is_active = self.coef != 0
            violation = np.abs(self.gradient - np.sign(self.coef) * thresholds)
            violation -= thresholds * ~is_active
            if violation.max() <= tolerance:
                return True
            selected = np.flatnonzero(is_active | (violation > 0) | (thresholds == 0))
            coef, gram = self.coef[selected], self.compute_gram(selected)
            limits = thresholds[selected]
            _descend_coordinates(gram, self.gradient[selected], limits, coef, tolerance / 10)
            self.apply_step(selected, coef - self.coef[selected], limits)
        return False

    def compute_relaxed_coef(self) -> Array:
        """Return `coef` after one unpenalized Newton step in the selected columns."""
        selected, relaxed = np.union1d(0, np.flatnonzero(self.coef)), self.coef.copy()
        gram = self.compute_gram(selected)
        gram.flat[:: len(gram) + 1] += RELATIVE_RIDGE * (gram.diagonal().max() or 1)
        relaxed[selected] += np.linalg.solve(gram, self.gradient[selected])
        return relaxed


class GramLasso(ProximalLasso):
    """Least squares from the columns' weighted products with each other and with the response."""

    def __init__(self, gram: Array, products: Array) -> None:
        self._gram, self.coef = gram, np.r_[products[0], np.zeros(len(gram) - 1)]
        self.gradient = products - products[0] * gram[0]

    def compute_gram(self, selected: Indices) -> Array:
        return self._gram.take(selected, 0).take(selected, 1)

    def apply_step(self, selected: Indices, step: Array, thresholds: Array) -> None:
        self.coef[selected] += step
        self.gradient -= step @ self._gram[selected]


class RowLasso(ProximalLasso):
    """Least squares or logistic regression from the ``columns``, stored one in each row."""

    def __init__(self, columns: Array, y: Array, weight: Array, is_logistic: bool) -> None:
        self._columns, self._y, self._weight, self._is_logistic = columns, y, weight, is_logistic
        mean = float(weight @ y)
        intercept = np.log(mean / (1 - mean)) if is_logistic else mean
        self.coef = np.r_[intercept, np.zeros(len(columns) - 1)]
        self._set_predictor(np.full(len(y), intercept))

    def compute_gram(self, selected: Indices) -> Array:
        block = self._columns[selected]
        block *= self._weight_root
        return block @ block.T

    def apply_step(self, selected: Indices, step: Array, thresholds: Array) -> None:
        change, coef = step @ self._columns[selected], self.coef[selected]

        def compute_objective(fraction: float) -> float:
            loss = compute_row_losses(self._y, self.eta + fraction * change, self._is_logistic)
            return float(self._weight @ loss / 2 + thresholds @ np.abs(coef + fraction * step))

        # The margin lets the last steps pass, whose gain is below the objective's rounding error.
        limit = compute_objective(0) * (1 + 1e-13)
        fractions = (0.5**count for count in range(MAX_HALVINGS))
        fraction = next((each for each in fractions if compute_objective(each) <= limit), 0.0)
        self.coef[selected] += fraction * step
        self._set_predictor(self.eta + fraction * change)

    def _set_predictor(self, eta: Array) -> None:
        mean = expit(eta) if self._is_logistic else eta
        variance = mean * (1 - mean) if self._is_logistic else 1
        self.eta, self._weight_root = eta, np.sqrt(self._weight * variance)
        self.gradient = self._columns @ (self._weight * (self._y - mean))


def compute_row_losses(y: Array, eta: Array, is_logistic: bool) -> Array:
    """Return each row's squared error, or its binomial deviance."""
    if not is_logistic:
        return (y - eta) ** 2
    return 2 * (np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta)
