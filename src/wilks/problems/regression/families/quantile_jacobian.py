"""A regression's Jacobian as a `QuantileDesign`."""

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.parallel.passes import sum_over_blocks
from wilks.solvers.quantile import design as quantile_design
from wilks.solvers.quantile.design import MAX_DENSE_ENTRIES, DenseQuantileDesign
from wilks.terms.linear import DenseLinearTerm
from wilks.terms.model_matrix import ModelMatrix

MAX_CACHED_ENTRIES = 3_000_000
"""The limit on Jacobian entries that are cached between the solver's passes."""


class BlockedQuantileDesign:
    """A design's Jacobian at one point, evaluated block by block."""

    def __init__(self, design: ModelMatrix, coef: Array) -> None:
        self.design, self.coef, self.width = design, coef, len(coef)
        self.cached_blocks: dict[int, JacobianBlock] = {}

    def get_block(self, rows: slice) -> JacobianBlock:
        """Blocks are kept between passes as far as `MAX_CACHED_ENTRIES` allows."""
        block = self.cached_blocks.get(rows.start) or self.design.evaluate_block(rows, self.coef)[0]
        if rows.stop * self.design.nonzeros_per_row <= MAX_CACHED_ENTRIES:
            self.cached_blocks[rows.start] = block
        return block

    def dot(self, coefficients: Array) -> Array:
        out = np.empty(self.design.size)
        for rows in self.design.split_blocks():
            out[rows] = self.get_block(rows).dot(coefficients)
        return out

    def transposed_dot(self, values: Array) -> Array:
        blocks = self.design.split_blocks()
        return sum_over_blocks(lambda b: self.get_block(b).transposed_dot(values[b]), blocks)

    def compute_gram(self, weights: Array) -> Array:
        blocks = self.design.split_blocks()
        gram = sum_over_blocks(lambda b: self.get_block(b).compute_gram(weights[b]), blocks)
        return gram.to_dense()

    def take(self, selected: Indices) -> quantile_design.QuantileDesign:
        return build_quantile_design(self.design.take(selected), self.coef)


def build_quantile_design(
    design: ModelMatrix, coef: Array, max_entries: int = MAX_DENSE_ENTRIES
) -> quantile_design.QuantileDesign:
    """As one dense array if it is narrow, and has fewer entries than ``max_entries``."""
    first, *others = design.predictor.terms
    if isinstance(first, DenseLinearTerm) and not others:
        return DenseQuantileDesign(design.inputs[first][0])
    if design.size * len(coef) < max_entries and len(coef) < 30:
        jacobian = design.evaluate_block(slice(0, design.size), coef)[0]
        return DenseQuantileDesign(jacobian.dot(np.eye(len(coef))))
    return BlockedQuantileDesign(design, coef)
