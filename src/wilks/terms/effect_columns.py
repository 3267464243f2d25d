"""The columns of one fixed effect: an intercept for each level, and a slope for each variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.formula.coding import ColumnSpec
from wilks.formula.factor import recode
from wilks.formula.frame import ModelFrame
from wilks.formula.parts import ParsedEffect, format_variable_label
from wilks.formula.transforms import NumericColumn, freeze_transforms
from wilks.linalg.level_solver import RANK_TOLERANCE
from wilks.parallel.partitions import sum_over_rows
from wilks.terms.linear import fill_indicators
from wilks.terms.summands import FactorMargin, Product
from wilks.terms.term import Columns, Inputs, Term

MIN_RELATIVE_SQUARES = 1e-14
"""Scales a level's deviations by at least this fraction of the squares of its values, so that
rounding error in a constant variable stays below `RANK_TOLERANCE`."""


@dataclass(frozen=True, eq=False)
class EffectBasis:
    """A factor's runs of columns. Within each level the slopes' runs are made orthonormal.

    Attributes
    ----------
    centres : array, slopes by levels
    transform : array, levels by slopes by runs
        From the centred variables to the runs of the slopes.
    is_estimable : array, slopes by levels
        False where a run is zero in all rows of the level, as where its variable is constant.
    spec : ColumnSpec, optional
        The linear term that it stands for, if the formula writes it as C(g).
    """

    margin: FactorMargin
    has_intercept: bool = True
    slopes: tuple[NumericColumn, ...] = ()
    centres: Array | None = None
    transform: Array | None = None
    is_estimable: Mask | None = None
    spec: ColumnSpec | None = None

    @classmethod
    def from_spec(cls, spec: ColumnSpec) -> EffectBasis:
        assert spec.factor is not None
        return cls(FactorMargin(spec.label, spec.factor, spec.levels), spec=spec)

    @classmethod
    def from_effect(
        cls, effect: ParsedEffect, frame: ModelFrame, counts: Array | None
    ) -> EffectBasis:
        factor = freeze_transforms(effect.factor, frame, counts)
        margin = FactorMargin(effect.label, factor, frame.factor(factor).levels)
        frozen = {v: freeze_transforms(v, frame, counts) for v in effect.slopes}
        slopes = tuple(
            NumericColumn(format_variable_label(v), each, is_date=frame.is_date(each))
            for v, each in frozen.items()
        )
        basis = cls(margin, effect.has_intercept, slopes)
        return basis._orthonormalize_slopes(frame) if slopes else basis

    @property
    def level_count(self) -> int:
        return len(self.margin.levels)

    @property
    def run_count(self) -> int:
        return self.has_intercept + len(self.slopes)

    @property
    def size(self) -> int:
        return self.level_count * self.run_count

    def read_codes(self, frame: ModelFrame) -> Indices:
        label, variable, levels, _ = self.margin
        return np.asarray(recode(frame.factor(variable), levels, label), np.int32)

    def read_run(self, run: int, frame: ModelFrame) -> Inputs:
        """Each row's level and, for the run of a slope, its value."""
        codes, slope = self.read_codes(frame), run - self.has_intercept
        if slope < 0:
            return (codes,)
        assert self.centres is not None and self.transform is not None
        assert self.is_estimable is not None
        factors = self.transform[:, :, slope].T * self.is_estimable[slope]
        triples = zip(self.slopes, self.centres, factors, strict=True)
        return codes, np.sum([(t.evaluate(frame) - c[codes]) * f[codes] for t, c, f in triples], 0)

    def to_original(self, run: int, coef: Array) -> Array:
        """A run's effects as those of the constant and of each variable, 1 + slopes by levels."""
        original = np.zeros((1 + len(self.slopes), self.level_count))
        if run < self.has_intercept:
            original[0] = coef
        else:
            assert self.transform is not None and self.centres is not None
            original[1:] = self.transform[:, :, run - self.has_intercept].T * coef
            original[0] = -(original[1:] * self.centres).sum(axis=0)
        return original

    def list_products(self, original: Array) -> list[Product]:
        """The summands of effects in the form of `to_original`."""
        label, pairs = self.margin.label, zip(self.slopes, original[1:], strict=True)
        slopes = [Product(label, [self.margin, t], w[:, None]) for t, w in pairs if w.any()]
        return [Product(label, [self.margin], original[0]), *slopes]

    def _orthonormalize_slopes(self, frame: ModelFrame) -> EffectBasis:
        level_count, slopes = self.level_count, self.slopes

        def read_variables(frame: ModelFrame) -> Inputs:
            return self.read_codes(frame), np.array([slope.evaluate(frame) for slope in slopes])

        def sum_moments(codes: Indices, values: Array, centres: Array) -> Array:
            columns = [np.ones(len(codes)), *(values - centres[:, codes])]
            return np.array(
                [[np.bincount(codes, a * b, level_count) for a in columns] for b in columns]
            )

        inputs, centres = frame.map_rows(read_variables), np.zeros((len(slopes), level_count))
        moments = raw = sum_over_rows(sum_moments, *inputs, centres)
        if self.has_intercept:
            centres = raw[0, 1:] / raw[0, 0]
            moments = sum_over_rows(sum_moments, *inputs, centres)
        norms = np.sqrt((moments + MIN_RELATIVE_SQUARES * raw).diagonal()[:, 1:, None])
        norms[norms == 0] = 1
        values, vectors = np.linalg.eigh(moments[1:, 1:].T / norms / norms.transpose(0, 2, 1))
        is_estimable = values > RANK_TOLERANCE
        lengths = np.sqrt(np.where(is_estimable, values / raw[0, 0][:, None], 1))
        transform = vectors / norms / lengths[:, None]
        return replace(self, centres=centres, transform=transform, is_estimable=is_estimable.T)


class EffectColumns(Term):
    """One run of an `EffectBasis`, absorbed or among the core coefficients.

    Only the ``free`` levels have a coefficient, by default all; the others' effects are zero.
    """

    reported = False

    def __init__(self, basis: EffectBasis, run: int, free: Mask | None, absorbed: bool) -> None:
        self.basis, self.run, self.label, self.free = basis, run, basis.margin.label, free
        count = basis.level_count if free is None else int(free.sum())
        self.absorbed, self.bands = absorbed, int(count > 0 and not absorbed)
        self.width = max(4 * self.bands, count)
        if self.width > count:
            self.transform = np.eye(self.width, count)
        if run < basis.has_intercept:
            self.origin_columns = self._select_free(np.arange(basis.level_count) == 0).astype(float)
        if basis.spec is not None:
            self.names, self.includes_origin = basis.spec.names, not basis.spec.reduced

    def read(self, frame: ModelFrame) -> Inputs:
        codes, *value = self.basis.read_run(self.run, frame)
        return (codes if self.free is None else self._indices[codes], *value)

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        if self.bands:
            fill_indicators(inputs[0], inputs[1] if inputs[1:] else 1.0, self.width, starts, values)
        return Columns()

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        """A level of C(g) less its baseline or, if it has none, the level itself."""
        gradient, has_baseline = np.zeros(self.basis.level_count), not self.includes_origin
        gradient[0] = -1.0 * has_baseline
        gradient[position + has_baseline] = 1
        gradient = self._select_free(gradient)
        return float(gradient @ coef), gradient

    def get_component_slices(self) -> dict[str, slice]:
        return {}

    def find_involved_names(
        self, direction: Array, column_norms: Array, threshold: float
    ) -> list[str]:
        return [self.label] if np.abs(direction * column_norms).max(initial=0) > threshold else []

    def expand_levels(self, coef: Array) -> Array:
        """The effect of every level."""
        return coef if self.free is None else np.r_[coef, 0.0][self._indices]

    def summands(self, coef: Array) -> Iterator[Product]:
        yield from self.basis.list_products(
            self.basis.to_original(self.run, self.expand_levels(coef))
        )

    @cached_property
    def _indices(self) -> Indices:
        """Each level's coefficient, or -1."""
        assert self.free is not None
        return np.where(self.free, self.free.cumsum() - 1, -1).astype(np.int32)

    def _select_free(self, values: np.ndarray) -> np.ndarray:
        return values if self.free is None else values[self.free]


def list_runs(bases: Sequence[EffectBasis]) -> list[tuple[EffectBasis, int]]:
    return [(basis, run) for basis in bases for run in range(basis.run_count)]
