"""Linear terms: numeric columns, factors and their interactions."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from wilks.arrays import Array, Indices
from wilks.formula.coding import ColumnSpec, FactorIndicators
from wilks.formula.frame import ModelFrame
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import find_partitions
from wilks.parallel.passes import sum_large_blocks
from wilks.terms.summands import FactorMargin, Product, Summand
from wilks.terms.term import Columns, Inputs, Term

MAX_DENSE_LEVELS = 8
"""A factor with more columns than this is cheaper to keep as one code a row."""

MAX_REPORTED_LEVELS = 50
"""A factor with more levels is a high-cardinality nuisance: not reported, and absorbable."""

SCALING_SAMPLE_SIZE = 64
"""About how many rows choose a column's centre and scale, which need only be approximate."""

MAX_UNSCALED_EXPONENT = 16
"""A column whose magnitude is within 2 to ± this power is not scaled, which saves a division."""


class DenseLinearTerm(Term):
    """The intercept and the narrow terms, stored centred, scaled and if need be orthogonal."""

    label = "the linear terms"

    def __init__(self, specs: Sequence[ColumnSpec], intercept: bool, centred: bool = False) -> None:
        """Without an intercept the columns can be ``centred`` if other terms span the constant."""
        self.specs = tuple(specs)
        self.intercept, self.is_centred = intercept, intercept or centred
        self.names = ("Intercept",) * intercept + tuple(n for spec in specs for n in spec.names)
        self.dense = len(self.names)
        self.centre = np.zeros(self.dense)
        self.scale = np.ones(self.dense)
        self.r_factor: Array | None = None
        self.r_inverse = np.eye(self.dense)

    @property
    def origin_columns(self) -> Array | None:  # type: ignore[override]
        is_offset = self.is_centred and not self.intercept
        return -(self.centre / self.scale) @ self.r_inverse if is_offset else None

    def learn_scaling(self, frame: ModelFrame) -> Inputs:
        """Choose the centres and scales, and read the rows."""
        if find_partitions(frame) is None:
            return self._read_columns(frame, learn=True)
        for index, raw in self._iter_raw_columns(frame):
            self._learn_column_scaling(index, raw)
        return frame.map_rows(self.read)

    def read(self, frame: ModelFrame) -> Inputs:
        (columns,) = self._read_columns(frame, learn=False)
        return (columns if self.r_factor is None else self.rotate_columns(columns),)

    def orthogonalize(self, r_factor: Array, inputs: Inputs) -> tuple[DenseLinearTerm, Inputs]:
        """The same term in the coordinates that the R of a QR factorization gives."""
        term = copy.copy(self)
        term.r_factor = r_factor
        term.r_inverse = solve_triangular(r_factor, np.eye(self.dense))
        return term, (map_rows(term.rotate_columns, inputs[0], leading=(self.dense,)),)

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        return Columns(inputs[0])

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        gradient = self.r_inverse[position] / self.scale[position]
        if self.intercept and position == 0:
            gradient = gradient - (self.centre / self.scale) @ self.r_inverse
        return float(gradient @ coef), gradient

    def summands(self, coef: Array) -> Iterator[Summand]:
        """Numeric columns stay centred, since one far from zero would lose precision."""
        slopes, index = self.r_inverse @ coef / self.scale, int(self.intercept)
        yield float(slopes[:index].sum())
        for spec in self.specs:
            coef_slice = slice(index, index + len(spec.names))
            if spec.max_levels:
                yield make_product(spec, slopes[coef_slice])
                yield -float(slopes[coef_slice] @ self.centre[coef_slice])
            else:
                yield make_product(spec, slopes[coef_slice], self.centre[index])
            index = coef_slice.stop

    def find_involved_names(
        self, direction: Array, column_norms: Array, threshold: float
    ) -> list[str]:
        if self.r_factor is not None:
            column_norms = np.linalg.norm(self.r_factor * column_norms[:, None], axis=0)
        is_involved = np.abs(self.r_inverse @ direction * column_norms) > threshold
        return [name for name, used in zip(self.names, is_involved, strict=True) if used]

    def rotate_columns(self, columns: Array) -> Array:
        return np.ascontiguousarray(solve_triangular(self.r_factor, columns, trans="T"))

    def _read_columns(self, frame: ModelFrame, learn: bool) -> Inputs:
        out = np.empty((self.dense, frame.size))

        def standardize(index: int, raw: Array, rows: slice) -> None:
            np.subtract(raw[rows], self.centre[index], out=out[index, rows])
            if self.scale[index] != 1:
                out[index, rows] /= self.scale[index]

        sum_large_blocks(lambda rows: out[: int(self.intercept), rows].fill(1), frame.size)
        for index, raw in self._iter_raw_columns(frame):
            if learn:
                self._learn_column_scaling(index, raw)
            sum_large_blocks(partial(standardize, index, raw), frame.size)
        return (out,)

    def _iter_raw_columns(self, frame: ModelFrame) -> Iterator[tuple[int, Array]]:
        """Yield the index and unscaled values of each column but the intercept."""
        index = int(self.intercept)
        for spec in self.specs:
            column, value = spec.evaluate(frame)
            for j in range(len(spec.names)):
                raw = value if column is None else (column == j) * (1.0 if value is None else value)
                assert raw is not None
                yield index, raw
                index += 1

    def _learn_column_scaling(self, index: int, raw: Array) -> None:
        """Choose a data value as centre and a power of two as scale, to limit rounding error."""
        sample = np.sort(raw[:: max(1, len(raw) // SCALING_SAMPLE_SIZE)])
        self.centre[index] = centre = float(sample[len(sample) // 2]) if self.is_centred else 0.0
        max_deviation = max(sample[-1] - centre, centre - sample[0]) or np.abs(raw - centre).max()
        exponent = int(np.frexp(max_deviation)[1])
        self.scale[index] = 2.0**exponent if abs(exponent) > MAX_UNSCALED_EXPONENT else 1.0


def make_product(spec: ColumnSpec, slopes: Array, centre: float = 0) -> Product:
    """A linear term's columns times their slopes, with a weight of zero on each baseline."""
    margins: list[Any] = list(spec.parts)
    shape, baselines = [1] * len(margins), [(0, 0)] * len(margins)
    for j, part in enumerate(spec.parts):
        if isinstance(part, FactorIndicators):
            margins[j] = FactorMargin(part.label, part.expression, part.levels)
            shape[j], baselines[j] = part.width, (int(part.reduced), 0)
    weights = np.pad(slopes.reshape(shape, order="F"), baselines)
    return Product(spec.label, margins, weights, centre)


class SparseLinearTerm(Term):
    """A factor or interaction with many columns, and one nonzero in each row."""

    def __init__(self, spec: ColumnSpec, absorbed: bool) -> None:
        self.spec, self.label, self.names = spec, spec.label, spec.names
        self.absorbed, self.bands = absorbed, int(not absorbed)
        self.width = len(spec.names)
        self.reported = spec.max_levels <= MAX_REPORTED_LEVELS

    def read(self, frame: ModelFrame) -> Inputs:
        column, value = self.spec.evaluate(frame)
        assert column is not None
        column = np.array(column, np.int32)
        return (column,) if value is None else (column, np.array(value))

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        if self.bands:
            value = inputs[1] if len(inputs) > 1 else 1.0
            fill_indicators(inputs[0], value, self.width, starts, values)
        return Columns()

    def summands(self, coef: Array) -> Iterator[Summand]:
        yield make_product(self.spec, coef)


def fill_indicators(
    codes: Indices, value: Array | float, width: int, starts: Indices, values: Array
) -> None:
    """Write one band with ``value`` in each row's column; a code of -1 has none."""
    np.clip(codes, 0, width - 4, out=starts[0])
    band = values.reshape(-1, 4, copy=False)
    # An offset of -1 wraps to the last row, which is zero.
    np.eye(5, 4).take(codes - starts[0], axis=0, out=band, mode="wrap")
    if np.ndim(value) or value != 1:
        band *= np.reshape(value, (-1, 1))


def build_linear_terms(
    specs: Sequence[ColumnSpec],
    intercept: bool,
    frame: ModelFrame,
    absorbed: ColumnSpec | None,
    *,
    centred: bool = False,
) -> list[tuple[Term, Inputs]]:
    """The terms that store these columns, each with its rows."""
    wide_specs = [spec for spec in specs if len(spec.names) > MAX_DENSE_LEVELS]
    dense = DenseLinearTerm(
        [p for p in specs if len(p.names) <= MAX_DENSE_LEVELS], intercept, centred
    )
    sparse = [SparseLinearTerm(spec, spec is absorbed) for spec in wide_specs]
    terms: list[tuple[Term, Inputs]] = [(dense, dense.learn_scaling(frame))] if dense.dense else []
    return terms + [(term, frame.map_rows(term.read)) for term in sparse]
