"""Matrix-free units, whose information is available only through matrix-vector products."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from wilks.arrays import TINY, Array
from wilks.linalg.matrices import Factorization
from wilks.problem import MAX_LEVERAGE, DirectionalStatistics, HigherOrderTerms, Units
from wilks.units import matrices
from wilks.units.matrices import FULL_LEVERAGE_TOLERANCE, UnitVectorMatrix, dot_columns

PROBE_COUNT = 3
"""The number of random directions from which each unit's leverage is estimated."""

MIN_TRACED_LEVERAGE = 0.05
"""If all probed leverages are smaller, they are only rescaled to the known sum of the traces."""


@dataclass
class ProbedUnits(Units):
    """Units with scores in the columns of ``gradients``, and ``information_product(a)`` = F_i a.

    Each has one leverage, |B_iz|²/zᵀB_iz over a few fixed directions z, with B_i = L⁻¹F_iL⁻ᵀ and
    F = LLᵀ. That is exact for a symmetric F_i of rank one, as in any regression.
    ``information_form`` takes a to each aᵀF_i a, if that costs less than the product.
    """

    values: Array
    gradients: Array
    count: Array | None = field()
    information_product: Callable[[Array], Array]
    symmetric: bool = True
    information_form: Callable[[Array], Array] | None = None
    higher_order: Callable[[Array], HigherOrderTerms | None] | None = None
    extra_optimism: Array | float = 0.0
    _leverage_cache: tuple[Factorization, Array] | None = field(default=None, init=False)

    @property
    def criterion(self) -> Array:
        return self.values

    def compute_leverage(self, inverse: Factorization) -> Array:
        if self._leverage_cache is None or self._leverage_cache[0] is not inverse:
            whitener = inverse.compute_whitener()
            squares, products = np.zeros((2, len(self.values)))
            for probe in np.random.default_rng(0).normal(size=(PROBE_COUNT, len(whitener))):
                product = whitener @ self.information_product(probe @ whitener)
                squares += dot_columns(product, product)
                products += np.abs(probe @ product)
            # Where an indefinite B_i makes the ratio unstable, its norm still bounds the leverage.
            hat = np.minimum(squares / np.maximum(products, TINY), 15 * np.sqrt(squares))
            if not self.symmetric:
                hat = self._compute_traces(whitener, hat)
            hat = np.where(hat > 1 + FULL_LEVERAGE_TOLERANCE, MAX_LEVERAGE, hat)
            self._leverage_cache = inverse, hat
        return self._leverage_cache[1]

    def _compute_traces(self, whitener: Array, probed: Array) -> Array:
        """Return tr B_i, since probes overstate a B_i that is not symmetric."""
        if probed.max() < MIN_TRACED_LEVERAGE:
            return probed * min(1, len(whitener) / self.compute_total(probed))
        return np.abs(sum(axis @ self.information_product(axis) for axis in whitener))

    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectorMatrix:
        if not power:
            return UnitVectorMatrix(self.gradients, self.count)
        inflation = matrices.compute_inflation(self.compute_leverage(inverse), power)
        return UnitVectorMatrix(self.gradients * inflation, self.count)

    def apply_information(self, direction: Array) -> UnitVectorMatrix:
        """Under the information that `compute_directional_stats` last saw."""
        assert self._leverage_cache is not None
        inverse, hat = self._leverage_cache
        size = np.abs(self.compute_signed_information(direction, inverse)) * hat
        return matrices.approximate_rank_one_products(self.gradients, size, inverse, self.count)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        information = np.abs([self.compute_signed_information(a, inverse) for a in directions])
        terms = self.higher_order(directions) if higher_order and self.higher_order else None
        leverage = self.compute_leverage(inverse)
        return DirectionalStatistics(directions @ self.gradients, information, leverage, terms)

    def compute_signed_information(self, direction: Array, inverse: Factorization) -> Array:
        if self.information_form is None:
            return direction @ self.information_product(direction)
        return self.information_form(direction)

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        scores = inverse.compute_whitener() @ self.gradients
        nuisance = dot_columns(scores, scores) - (target_direction @ self.gradients) ** 2
        remainder = 1 - np.minimum(self.compute_leverage(inverse), MAX_LEVERAGE)
        return nuisance / remainder + self.extra_optimism

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        full_leverage = self.compute_leverage(inverse) > 1 - FULL_LEVERAGE_TOLERANCE
        if not full_leverage.any():
            return np.zeros(len(directions))
        return self.compute_directional_stats(directions, inverse).information @ full_leverage
