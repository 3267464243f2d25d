"""The penalty of a whole predictor, from those of its terms."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import cast

import numpy as np
from scipy.linalg import block_diag
lazy from scipy import sparse

from wilks.arrays import Array
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.penalties.penalty import Penalty

type Blocks = Sequence[tuple[Penalty, int]]
"""Penalties, each with the index of its first coefficient. Only diagonal ones may overlap."""


def combine_penalties(blocks: Blocks, size: int) -> Penalty:
    """The sum of ``blocks`` over ``size`` coefficients, with their parameters in order."""
    if not blocks:
        return DiagonalPenalty(np.zeros((0, size)))
    stacked: list[tuple[Penalty, int]] = []
    for kind, group in groupby(blocks, lambda block: type(block[0])):
        if kind is DiagonalPenalty:
            diagonal_blocks = cast(list[tuple[DiagonalPenalty, int]], list(group))
            stacked.append((DiagonalPenalty.stack(diagonal_blocks, size), 0))
        else:
            stacked += group
    is_single = len(stacked) == 1 and stacked[0][0].size == size
    return stacked[0][0] if is_single else PenaltySum(stacked, size)


class PenaltySum(Penalty):
    """Penalties of several classes, on disjoint coefficients."""

    def __init__(self, blocks: Blocks, size: int) -> None:
        self.blocks = blocks
        fixed_values = np.concatenate([block.fixed_values for block, _ in blocks])
        undersmooth = np.concatenate([block.undersmooth for block, _ in blocks])
        super().__init__(size, fixed_values, undersmooth)

    def build_matrix(self, parameters: Array) -> sparse.csr_array:
        parts = self._split_parameters(parameters)
        return sum(self._embed(block.build_matrix(part), offset) for block, offset, part in parts)

    def build_derivatives(self, parameters: Array) -> list[sparse.csr_array]:
        return [
            self._embed(derivative, offset)
            for block, offset, part in self._split_parameters(parameters)
            for derivative in block.build_derivatives(part)
        ]

    @cached_property
    def rank(self) -> int:
        return sum(block.rank for block, _ in self.blocks)

    def divide_parameters(self, parameters: Array, divisor: float) -> Array:
        parts = self._split_parameters(parameters)
        return np.concatenate([block.divide_parameters(part, divisor) for block, _, part in parts])

    def with_weights(self, weights: Array) -> Penalty:
        blocks = [(b.with_weights(weights[i : i + b.size]), i) for b, i in self.blocks]
        return PenaltySum(blocks, self.size)

    def compute_log_determinant(self, parameters: Array) -> float:
        parts = self._split_parameters(parameters)
        return sum(block.compute_log_determinant(part) for block, _, part in parts)

    def differentiate_log_determinant(self, parameters: Array) -> tuple[Array, Array]:
        parts = self._split_parameters(parameters)
        derivatives = [block.differentiate_log_determinant(part) for block, _, part in parts]
        traces, trace_products = zip(*derivatives, strict=True)
        return np.concatenate(traces), block_diag(*trace_products)

    def compute_initial_parameters(self, information_diagonal: Array) -> Array:
        parts = [b.compute_initial_parameters(information_diagonal[i:]) for b, i in self.blocks]
        return np.concatenate(parts)

    def compute_limits(self, initial: Array) -> tuple[Array, Array]:
        limits = [block.compute_limits(part) for block, _, part in self._split_parameters(initial)]
        lower, upper = np.concatenate(limits, axis=1)
        return lower, upper

    def compute_fractions(self, parameters: Array, index: int) -> Array:
        for block, _, part in self._split_parameters(parameters):
            if index < len(part):
                return block.compute_fractions(part, index)
            index -= len(part)
        raise IndexError(index)

    def _split_parameters(self, parameters: Array) -> Iterator[tuple[Penalty, int, Array]]:
        for block, offset in self.blocks:
            part, parameters = np.split(parameters, [block.parameter_count])
            yield block, offset, part

    def _embed(self, matrix: sparse.csr_array, offset: int) -> sparse.csr_array:
        selector = sparse.eye_array(matrix.shape[0], self.size, k=offset, format="csr")
        return (selector.T @ matrix @ selector).tocsr()
