"""A predictor bound to rows, which it turns into blocks of the Jacobian on demand."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices
from wilks.formula.frame import ModelFrame
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import Factorization
from wilks.linalg.multiway import make_absorbing_block
from wilks.parallel.columns import sum_column_blocks
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import PartitionContext, find_partitions, make_all_rows_error
from wilks.parallel.passes import split_rows
from wilks.terms.predictor import Predictor
from wilks.terms.term import Inputs, Term

MAX_CACHED_BYTES = 4e6
"""Blocks are kept between passes only if all of them together are smaller than this."""

BLOCK_VALUES, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 2**19, 2048, 2**18
"""A block's values should fit the cache, yet outweigh the matrices that each block makes."""

ROWS_PER_LEVEL = 2
"""A block makes several arrays over all absorbed levels, which so many rows for each outweigh."""

LONG_BLOCK_FACTOR, LONG_BLOCK_MIN_ROWS = 1.75, 2**21
"""Threads synchronize a few times a block, so on more rows a light pass has longer blocks."""


class ModelMatrix:
    """The terms' inputs for some rows. No basis is held for all rows unless they are few."""

    def __init__(
        self, predictor: Predictor, inputs: Mapping[Term, Inputs], offset: Array | None, size: int
    ) -> None:
        self.predictor = predictor
        self.inputs = dict(inputs)
        self.offset = offset
        self.size = size
        self.partitions = find_partitions(*self.inputs.values())
        layout, self.nonzeros_per_row = predictor.layout, predictor.nonzeros_per_row
        matrix_entries = layout.size * (layout.width + layout.levels)
        row_values = (self.nonzeros_per_row + 8) * predictor.pseudo_row_count
        block_rows = max(
            BLOCK_VALUES / row_values, matrix_entries / 4, ROWS_PER_LEVEL * layout.levels
        )
        self.block_length = int(np.clip(block_rows, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS))
        cached_bytes = 9 * self.nonzeros_per_row * size
        self._caches_blocks = predictor.linear and cached_bytes < MAX_CACHED_BYTES
        self._block_cache: dict[tuple[int, int], JacobianBlock] = {}
        self._variance_cache: dict[tuple[int, int], dict[Factorization, Array]] = {}

    @classmethod
    def from_frame(
        cls,
        predictor: Predictor,
        frame: ModelFrame,
        known_inputs: Mapping[Term, Inputs | None] = frozendict(),
    ) -> ModelMatrix:
        """Bind a predictor to a frame's rows, apart from the terms whose inputs are known."""
        inputs = {t: known_inputs.get(t) or frame.map_rows(t.read) for t in predictor.terms}
        offset = None
        for expression in predictor.offsets:
            offset = frame.numeric(expression) + (0.0 if offset is None else offset)
        return cls(predictor, inputs, offset, frame.size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_block_cache": {}, "_variance_cache": {}}

    def for_partition(self, partition: PartitionContext) -> ModelMatrix:
        """The model matrix of one partition."""
        inputs = {term: partition.get_shard(arrays) for term, arrays in self.inputs.items()}
        offset = partition.get_shard(self.offset)
        return ModelMatrix(self.predictor, inputs, offset, partition.contents.size)

    def replace_terms(self, changes: Mapping[Term, tuple[Term, Inputs]]) -> ModelMatrix:
        """The model matrix with some terms replaced."""
        old = self.predictor
        inputs = dict(changes.get(term, (term, self.inputs[term])) for term in old.terms)
        predictor = Predictor(
            list(inputs), old.offsets, old.order, old.contrasts, old.pseudo_row_count
        )
        return ModelMatrix(predictor, inputs, self.offset, self.size)

    def take(self, rows: Indices) -> ModelMatrix:
        pairs = self.inputs.items()
        inputs = {term: tuple(a.take(rows, axis=-1) for a in arrays) for term, arrays in pairs}
        offset = None if self.offset is None else self.offset[rows]
        return ModelMatrix(self.predictor, inputs, offset, len(rows))

    def split_blocks(
        self, cluster: Indices | None = None, *, low_memory: bool = False
    ) -> list[slice]:
        """A ``low_memory`` pass makes few arrays a block, so longer blocks still fit the cache."""
        if self.partitions is not None:
            raise make_all_rows_error()
        length_factor = LONG_BLOCK_FACTOR if low_memory and self.size > LONG_BLOCK_MIN_ROWS else 1
        return split_rows(self.size, int(length_factor * self.block_length), cluster)

    def evaluate_block(self, rows: slice, coef: Array) -> tuple[JacobianBlock, Array]:
        """Return the Jacobian of ``rows`` and their predictor, or a (K, n) array of K > 1."""
        jacobian, nonlinear_eta = self._block_cache.get((rows.start, rows.stop)), None
        if jacobian is None:
            jacobian, nonlinear_eta = self._build_jacobian(rows, coef)
            if self._caches_blocks:
                self._block_cache[rows.start, rows.stop] = jacobian
            elif self.predictor.linear and self.predictor.layout.levels:
                # Absorbed levels have leverages so large that inference takes several passes.
                cache = self._variance_cache.setdefault((rows.start, rows.stop), {})
                jacobian.share_variances(cache)
        if self.predictor.count > 1:
            eta = jacobian.dot(coef * self.predictor.predictor_masks)
            eta[0] += 0 if self.offset is None else self.offset[rows]
            return jacobian, eta
        if nonlinear_eta is None:
            eta = jacobian.dot(coef) if coef.any() else np.zeros((*coef.shape[:-1], len(jacobian)))
        else:
            eta = jacobian.dot(coef * self.predictor.linear_mask) + nonlinear_eta
        if self.offset is not None:
            eta += self.offset[rows]
        return jacobian, eta

    def predict(self, coef: Array) -> Array:
        """The predictor of every row."""
        if self.partitions is not None:
            return map_rows(ModelMatrix.predict, self, coef)
        blocks = [self.evaluate_block(rows, coef)[1] for rows in self.split_blocks()]
        return np.concatenate(blocks, axis=-1) if blocks else np.empty(0)

    def compute_variances(self, coef: Array, inverse: Factorization) -> Array:
        """xᵀF⁻¹x for every row x of the Jacobian."""
        jacobians = (self.evaluate_block(rows, coef)[0] for rows in self.split_blocks())
        return np.concatenate([jacobian.compute_variances(inverse) for jacobian in jacobians])

    def compute_max_change(self, term: Term, step: Array) -> float:
        """The most that a step in a linear term moves any row, or a coefficient if sparse."""
        if term.bands or not term.dense:
            return float(np.abs(step).max(initial=0))

        def compute_block_max(*inputs: Array) -> list[float]:
            length = inputs[0].shape[-1]
            no_bands = np.empty((0, length), np.int32), np.empty((0, length, 4))
            dense = term.columns(inputs, step, *no_bands).dense
            assert dense is not None
            return [float(np.abs(step @ dense).max())]

        return max(sum_column_blocks(compute_block_max, *self.inputs[term]))

    def _build_jacobian(self, rows: slice, coef: Array) -> tuple[JacobianBlock, Array | None]:
        """The Jacobian, and the sum of the nonlinear terms if there are any."""
        predictor, length = self.predictor, rows.stop - rows.start
        starts = np.empty((len(predictor.band_origins), length), np.int32)
        values = np.empty((*starts.shape, 4))
        dense, addends, levels, band = [], [], [], 0
        for term, coef_slice in predictor.coef_slices.items():
            inputs = tuple(array[..., rows] for array in self.inputs[term])
            bands = slice(band, band + term.bands)
            columns = term.columns(inputs, coef[coef_slice], starts[bands], values[bands])
            band = bands.stop
            if term.absorbed:
                first_level = np.int32(coef_slice.start - predictor.layout.size)
                levels.append((inputs[0] + first_level if first_level else inputs[0], *inputs[1:]))
            if columns.dense is not None:
                dense.append(columns.dense)
            if columns.value is not None:
                addends.append(columns.value)
        nonlinear_eta = reduce(np.add, addends) if addends else None
        starts += predictor.band_origins
        stacked = dense[0] if len(dense) == 1 else np.concatenate([np.empty((0, length)), *dense])
        block = make_absorbing_block(predictor.layout, stacked, starts, values, levels)
        return block, nonlinear_eta
