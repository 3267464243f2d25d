"""Adaptive Gauss-Hermite quadrature over the effects of one grouping factor.

The derivatives are the posterior moments of the complete-data score (Louis, 1982).
"""

from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.mixed.laplace import LaplaceLikelihood
from wilks.fitting.mixed.likelihood import Evaluation
from wilks.parallel.passes import split_rows

NODE_COUNTS = {1: (5, 9, 15, 25, 45, 85), 2: (3, 5, 7, 10, 15, 21)}
"""For each number of effects in a level, the nodes for each effect that are tried in turn."""

BLOCK_ROWS = 2048
"""Times the number of nodes, this many values stay in the cache."""

MIN_RELATIVE_NODE_WEIGHT = 1e-24
"""Nodes further out add nothing, and may overflow."""


@cache
def _build_nodes(node_count: int, dimension: int) -> tuple[Array, Array]:
    """Return the nodes, dimensions by nodes, and their log weights for a function without φ(ξ)."""
    points, weights = np.polynomial.hermite_e.hermegauss(node_count)
    grid = np.array([*product(range(node_count), repeat=dimension)]).T
    nodes, weights = points[grid], (weights / weights.sum())[grid].prod(axis=0)
    is_kept = weights > MIN_RELATIVE_NODE_WEIGHT
    return nodes[:, is_kept], (np.log(weights) + (nodes**2).sum(axis=0) / 2)[is_kept]


def _normalize_rows(logs: Array) -> tuple[Array, float]:
    """Return exp(``logs``) scaled to row sums of 1, and the sum of the logs of those sums."""
    peaks = logs.max(axis=1, keepdims=True)
    values = np.exp(logs - peaks)
    masses = values.sum(axis=1, keepdims=True)
    return values / masses, float((peaks + np.log(masses)).sum())


class _Block(NamedTuple):
    """Whole levels, with the operators that sum their rows' values."""

    rows: Indices
    levels: slice
    codes: Indices  # from zero within the block
    columns: Array  # the fixed columns, then those of the effects
    sum_levels: sparse.csr_array  # with the rows' weights
    sum_columns: sparse.csr_array  # likewise, times each of the columns


class QuadratureLikelihood(LaplaceLikelihood):
    """The likelihood on ``node_count`` nodes for each effect, centred and scaled at the mode.

    Until that count is set, it is Laplace's approximation.
    """

    method = "adaptive quadrature"
    mode_tolerance = 1e-10
    node_count = 0
    error = 0.0
    """By how many standard errors the last increase of the nodes moved the maximizer."""

    @cached_property
    def _blocks(self) -> list[_Block]:
        codes, values, _ = self.matrix.factors[0]
        order, blocks = np.argsort(codes, kind="stable"), []
        for part in split_rows(len(order), BLOCK_ROWS, codes[order]):
            rows = order[part]
            first, length = int(codes[rows[0]]), len(rows)
            local, weights = codes[rows] - first, self.weights[rows]
            columns, count = np.vstack([self.columns[:, rows], values[:, rows]]), int(local[-1]) + 1
            starts = np.searchsorted(local, np.arange(count + 1))
            sum_levels = sparse.csr_array((weights, np.arange(length), starts), (count, length))
            starts = np.r_[0, (starts[1:] + length * np.arange(len(columns))[:, None]).ravel()]
            arrays = (columns * weights).ravel(), np.tile(np.arange(length), len(columns)), starts
            sum_columns = sparse.csr_array(arrays, (len(columns) * count, length))
            levels = slice(first, first + count)
            blocks.append(_Block(rows, levels, local, columns, sum_levels, sum_columns))
        return blocks

    @np.errstate(over="ignore", invalid="ignore")
    def integrate(self, parameters: Array, *, observed: bool = True) -> Evaluation:
        """Without ``observed``, the rows' weights are their expected information."""
        if not self.node_count:
            return super().integrate(parameters)
        effects, eta, _, factorization = self.find_mode(parameters)
        family, dispersion = self.resolve_family(parameters)
        size, (root,), (indices,) = self.coef_count, factorization.roots, self.pattern.indices
        nodes, log_weights = _build_nodes(self.node_count, len(root))
        modes, (left, right) = self.matrix.split_factors(effects)[0], np.nonzero(indices >= 0)
        total = size + len(left)
        value, gradient, information = 0.0, np.zeros(total), np.zeros((total, total))
        row_scores, row_weights = np.empty((2, len(eta)))
        for rows, levels, codes, columns, sum_levels, sum_columns in self._blocks:
            scales, z = factorization.inverse_roots[:, :, levels], columns[size:]
            row_scales, weights = scales.take(codes, axis=2), self.weights[rows] / dispersion
            node_effects = modes[:, levels, None] + scales.transpose(1, 2, 0) @ nodes
            grid = eta[rows, None] + np.einsum("jkn,kn->nj", row_scales, root.T @ z) @ nodes
            y, clipped = self.sample.y[rows].repeat(len(log_weights)), np.minimum(grid, 300)
            loss = family.derivatives(y, clipped.ravel(), observed=observed)
            criteria, residuals, curvatures = (each.reshape(grid.shape) for each in loss[:3])

            logs = sum_levels @ criteria / dispersion + log_weights - (node_effects**2).sum(0) / 2
            posterior, log_mass = _normalize_rows(logs)
            value += log_mass

            sums = (sum_columns @ residuals).reshape(len(columns), *logs.shape) / dispersion
            scores = np.concatenate([sums[:size], sums[size + left] * node_effects[right]])
            means = np.einsum("jgk,gk->jg", scores, posterior)
            deviations = ((scores - means[:, :, None]) * np.sqrt(posterior)).reshape(total, -1)
            gradient += means.sum(axis=1)
            information -= deviations @ deviations.T

            row_posterior = posterior[codes]
            row_scores[rows] = np.einsum("nk,nk->n", row_posterior, residuals) * weights
            node_weights = row_posterior * curvatures * weights[:, None]
            row_weights[rows] = node_weights.sum(axis=1)
            row_modes = modes[:, levels][:, codes]
            information += self._average_information(columns, row_modes, row_scales, node_weights)

        coef, positions = parameters[:size], np.r_[:size, size + indices[left, right]]
        selection = np.eye(size + self.pattern.size)[positions]
        gradient[:size] -= self.penalty @ coef
        information[:size, :size] += self.penalty
        value += self.compute_constant(parameters) - factorization.log_determinant / 2
        fields = parameters, value, gradient @ selection, coef, effects, factorization
        information = selection.T @ information @ selection
        return Evaluation(*fields, 1.0, information, None, row_scores, row_weights)

    def _average_information(
        self, columns: Array, modes: Array, scales: Array, node_weights: Array
    ) -> Array:
        """Return the posterior mean of some rows' information in β and the free entries of Λ."""
        size, (left, right) = self.coef_count, np.nonzero(self.pattern.indices[0] >= 0)
        nodes, z = _build_nodes(self.node_count, len(modes))[0], columns[size:][left]
        monomials = np.vstack([nodes[:1] ** 0, nodes, *(row * nodes for row in nodes)])
        (weights,), firsts, seconds = np.split(monomials @ node_weights.T, [1, 1 + len(modes)])
        shifts = firsts / (weights + TINY)
        spreads = seconds.reshape(scales.shape) - weights * shifts[:, None] * shifts
        spreads = np.einsum("akn,kbn->abn", np.einsum("jan,jkn->akn", scales, spreads), scales)
        centres = modes + np.einsum("jan,jn->an", scales, shifts)
        jacobian = np.vstack([columns[:size], z * centres[right]])
        information = (jacobian * weights) @ jacobian.T
        information[size:, size:] += np.einsum(
            "an,bn,abn->ab", z, z, spreads[right[:, None], right]
        )
        return information

    def compute_working_weights(self, evaluation: Evaluation) -> Array:
        """The posterior mean of the weights gives nearly the marginal information."""
        if not self.family.canonical:
            evaluation = self.integrate(evaluation.parameters, observed=False)
        assert evaluation.row_weights is not None
        return evaluation.row_weights
