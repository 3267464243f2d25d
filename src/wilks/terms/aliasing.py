"""Indicator columns that are linear combinations of others, as empty cells make them."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import cho_solve, lapack
lazy from scipy import sparse

from wilks.arrays import Array, Indices, Mask
from wilks.errors import format_names
from wilks.formula.coding import ColumnSpec, FactorIndicators
from wilks.formula.frame import ModelFrame
from wilks.parallel.partitions import sum_over_rows
from wilks.terms.linear import MAX_REPORTED_LEVELS, SparseLinearTerm, make_product
from wilks.terms.redundancy import MIN_NULL_WEIGHT
from wilks.terms.summands import NullVector, Summand, check_estimable
from wilks.terms.term import Inputs

PIVOT_TOLERANCE = 1e-10
"""A column is aliased if less than this fraction of its squared norm is left by the others."""


class AliasedColumns(SparseLinearTerm):
    """A linear term whose coefficients are fixed at zero unless they are ``free``.

    ``null_vector`` holds weights on its columns and other terms' that sum to zero in every fitted
    row. The prediction of a new row is estimable only if they do there too.
    """

    def __init__(self, spec: ColumnSpec, free: Mask, null_vector: dict[ColumnSpec, Array]) -> None:
        super().__init__(spec, absorbed=False)
        count = int(free.sum())
        self.free_indices = np.r_[-1, np.where(free, free.cumsum() - 1, -1)].astype(np.int32)
        self.bands = int(count > 0)
        self.width = max(4 * self.bands, count)
        if self.width > count:
            self.transform = np.eye(self.width, count)
        self.null_vector = null_vector
        self.unidentified = frozenset(
            (other.names if other.parts else ["Intercept"])[j]
            for other, weights in null_vector.items()
            for j in np.flatnonzero(weights)
        )

    def read(self, frame: ModelFrame) -> Inputs:
        addends = []
        for spec, weights in self.null_vector.items():
            column, value = spec.evaluate(frame)
            weight = weights[0] if column is None else np.r_[weights, 0][column]
            addends.append(weight * (np.ones(frame.size) if value is None else value))
        check_estimable(self.label, addends)
        indices, *values = super().read(frame)
        return (self.free_indices[indices + 1], *values)

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        return super().evaluate_parameter(self.free_indices[position + 1], coef)

    def get_component_slices(self) -> dict[str, slice]:
        return super().get_component_slices() if self.size else {}

    def summands(self, coef: Array) -> Iterator[Summand]:
        yield from super().summands(np.r_[coef, 0.0][self.free_indices[1:]])
        products = [make_product(p, weights) for p, weights in self.null_vector.items() if p.parts]
        constant = sum(float(w[0]) for spec, w in self.null_vector.items() if not spec.parts)
        yield NullVector(self.label, products, constant)

    def get_notices(self) -> list[str]:
        return [
            f"{self.label} has empty cells or overlaps a factor, so the data do not determine "
            f"{format_names(sorted(self.unidentified), 5)}, which the table omits. The other "
            "parameters are unaffected."
        ]


def find_aliased_columns(
    frame: ModelFrame, specs: Sequence[ColumnSpec], intercept: bool, absorbed: ColumnSpec | None
) -> list[AliasedColumns]:
    """Return the terms that lose columns, or none if a reported factor would lose all contrasts."""
    groups: dict[frozenset[object], list[ColumnSpec]] = {}
    for spec in [ColumnSpec("Intercept", ())] * intercept + list(specs):
        numeric = frozenset(part for part in spec.parts if not isinstance(part, FactorIndicators))
        groups.setdefault(numeric, []).append(spec)
    aliased = [term for group in groups.values() for term in _drop_aliased(frame, group, absorbed)]
    unidentified = frozenset[str]().union(*(term.unidentified for term in aliased))
    interacted = {part.expression for p in specs if len(p.parts) > 1 for part in p.parts}
    alone = (p for p in specs if p.factor is not None and p.factor not in interacted)
    reported = (spec for spec in alone if spec.max_levels <= MAX_REPORTED_LEVELS)
    return [] if any(unidentified.issuperset(spec.names) for spec in reported) else aliased


def _drop_aliased(
    frame: ModelFrame, specs: list[ColumnSpec], absorbed: ColumnSpec | None
) -> Iterator[AliasedColumns]:
    """Yield the aliased terms among ``specs``, which differ only in their indicators."""
    if not any(spec.max_levels for spec in specs):
        return
    # The absorbed factor and the constant can lose no column, so they are eliminated first.
    specs = sorted(specs, key=lambda spec: (spec is not absorbed, spec.max_levels > 0))
    edges = np.cumsum([0, *(len(spec.names) for spec in specs)])
    split = edges[1] if specs[0] is absorbed else 0

    def read_codes(frame: ModelFrame) -> Inputs:
        codes = [spec.evaluate(frame)[0] for spec in specs]
        return (np.array([np.zeros(frame.size, np.int32) if c is None else c for c in codes]),)

    def count_pairs(columns: Indices) -> sparse.csr_array:
        owner, row = np.nonzero(columns >= 0)
        entries = np.ones(len(row)), (row, edges[owner] + columns[owner, row])
        indicators = sparse.csr_array(entries, shape=(columns.shape[1], edges[-1]))
        return (indicators.T @ indicators).tocsr()

    gram = sum_over_rows(count_pairs, *frame.map_rows(read_codes))
    counts = np.maximum(gram.diagonal(), 1)
    ratio = sparse.diags_array(1 / counts[:split]) @ gram[:split, split:]
    within = (gram[split:, split:] - gram[split:, :split] @ ratio).toarray()
    if not within.size:
        return
    scale = counts[split:] ** -0.5
    if not specs[int(split > 0)].max_levels:
        scale[0] = 2 / np.sqrt(within[0, 0])  # the largest pivot is chosen first
    within *= np.outer(scale, scale)
    factor, order, rank, _ = lapack.dpstrf(within, tol=PIVOT_TOLERANCE)
    rank = rank if within.diagonal().max() > PIVOT_TOLERANCE else 0
    kept, free = order[:rank] - 1, np.ones(edges[-1], bool)
    free[split + order[rank:] - 1] = False
    random = np.random.default_rng(0)
    for spec, indices in zip(specs, np.split(np.arange(edges[-1]), edges[1:-1]), strict=True):
        if len(dropped := indices[~free[indices]] - split):
            # Random weights make one null vector represent the whole null space, almost surely.
            null = np.zeros(len(within))
            null[dropped] = random.uniform(1, 2, len(dropped)) / scale[dropped]
            null[kept] = -cho_solve((factor[:rank, :rank], False), within[kept] @ null)
            null = np.r_[-ratio @ (null * scale), null * scale]
            weights = np.split(np.where(np.abs(null) > MIN_NULL_WEIGHT, null, 0), edges[1:-1])
            vector = {p: w for p, w in zip(specs, weights, strict=True) if w.any()}
            yield AliasedColumns(spec, free[indices], vector)
