"""A model's fixed effects as terms: which are absorbed, and what they leave undetermined."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import format_names
from wilks.formula.categorical import unwrap_factor
from wilks.formula.coding import ColumnSpec
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.formula.parts import format_variable_label
from wilks.linalg.level_matrix import LevelLayout
from wilks.parallel.partitions import sum_over_rows
from wilks.terms.effect_columns import EffectBasis, EffectColumns, list_runs
from wilks.terms.linear import MAX_REPORTED_LEVELS
from wilks.terms.predictor import validate_coefficient_count
from wilks.terms.redundancy import Redundancy, find_redundancy
from wilks.terms.summands import NullVector, Summand, check_estimable
from wilks.terms.term import Columns, Inputs, Term

MAX_CORE_EFFECTS, MAX_CORE_PRODUCT = 300, 5e6
"""Effects beside the largest factor are core coefficients, whose leverages are exact, up to this
count and this product of it with that factor's levels. The dense matrices then cost little."""

MAX_EXACT_RANK = 1000
"""Up to this many effects beside the largest factor, a dense factorization finds their rank."""


def select_wide_factors(specs: Sequence[ColumnSpec], frame: ModelFrame) -> list[ColumnSpec]:
    """The linear terms that are fixed effects too, since a single factor cannot absorb them all."""
    wide = [spec for spec in specs if len(spec.levels) > MAX_REPORTED_LEVELS]
    # Without an intercept, a narrow factor may span the constant, as the effects would again.
    spans_constant = frame.formula.intercept or not all(spec.reduced for spec in wide)
    return wide if spans_constant and (len(wide) > 1 or frame.formula.fixed_effects) else []


def learn_effect_bases(
    frame: ModelFrame, wide: Sequence[ColumnSpec], counts: Array | None
) -> list[EffectBasis]:
    """The bases in the order of the formula."""
    parsed = (
        EffectBasis.from_effect(effect, frame, counts) for effect in frame.formula.fixed_effects
    )
    return [*map(EffectBasis.from_spec, wide), *parsed]


def format_factor_name(factor: Expression) -> str:
    """The g of C(g)."""
    return format_variable_label(unwrap_factor(factor)[0])


class FixedEffects(Term):
    """The `EffectColumns` of a model as a whole. It has no columns, and rejects inestimable rows.

    ``max_other_levels`` are those of the widest other factor, which is absorbed if it is wider.
    With ``full_rank`` no column is redundant, the constant is left to an intercept, and at most
    one run is absorbed. Otherwise the effects span the constant, and this term names the Intercept.
    """

    label = "the fixed effects"

    def __init__(
        self,
        bases: Sequence[EffectBasis],
        frame: ModelFrame,
        max_other_levels: int,
        *,
        full_rank: bool,
    ) -> None:
        self.bases = tuple(bases)
        primary, *secondary = ordered = _sort_bases(bases, frame)
        can_absorb = primary.level_count > max(MAX_REPORTED_LEVELS, max_other_levels - 1)
        max_core = min(MAX_CORE_EFFECTS, MAX_CORE_PRODUCT / primary.level_count)
        secondary_size = sum(basis.size for basis in secondary)
        other_size = secondary_size + primary.level_count * len(primary.slopes)
        is_multiway = can_absorb and not full_rank and other_size > max_core
        absorbed_count = int(can_absorb and primary.has_intercept)
        if is_multiway:
            absorbed_count = len(list_runs(ordered if secondary_size > max_core else [primary]))
        core_size = sum(basis.level_count for basis, _ in list_runs(ordered)[absorbed_count:])
        validate_coefficient_count(core_size)
        exact = core_size > 0 or secondary_size <= MAX_EXACT_RANK
        self.redundancy = find_redundancy(ordered, frame, exact=exact)
        self.spans_constant = primary.has_intercept and not full_rank
        self.runs = _build_runs(ordered, self.redundancy, absorbed_count, full_rank, is_multiway)
        if is_multiway:
            absorbed_size = sum(run.size for run in self.runs if run.absorbed)
            rank = sum(basis.size for basis in bases) - self.redundancy.nullity
            shape = absorbed_size, primary.level_count, primary.run_count
            self.level_layout = LevelLayout(*shape, sum(run.size for run in self.runs) - rank)
        has_full_coding = any(run.includes_origin for run in self.runs)
        self.names = ("Intercept",) * (self.spans_constant and not has_full_coding)
        self._null_effects = self._sum_original(self._split_runs(self.redundancy.null_vector))
        self.unidentified = frozenset(self._iter_unidentified_names())

    def read(self, frame: ModelFrame) -> Inputs:
        if not frame.fitted_types:
            return ()  # The fitted rows are estimable.
        for connectivity in self.redundancy.connectivities:
            connectivity.validate_rows(frame)
        if self.redundancy.needs_null_vector:
            addends: list[Array] = []
            for basis, effects in self._null_effects.items():
                values = [1.0, *(slope.evaluate(frame) for slope in basis.slopes)]
                weights = effects[:, basis.read_codes(frame)]
                addends += (weight * value for weight, value in zip(weights, values, strict=True))
            check_estimable(self.label, addends)
        return ()

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        return Columns()

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        """The Intercept is the sum of the terms' `origin_columns` alone."""
        return 0.0, np.empty(0)

    def get_component_slices(self) -> dict[str, slice]:
        return {}

    def summands(self, coef: Array) -> Iterator[Summand]:
        yield from self.redundancy.connectivities
        if self.redundancy.needs_null_vector:
            products = [p for b, each in self._null_effects.items() for p in b.list_products(each)]
            yield NullVector(self.label, products, 0.0)

    def get_notices(self) -> list[str]:
        """The summary counts redundant levels. Only C(g) has parameters that they affect."""
        labels = [basis.margin.label for basis in self.bases if basis.spec is not None]
        if not labels or not self._extra_redundant_count:
            return []
        return [
            f"The rows do not connect all levels of {format_names(labels)}, or some are nested, so "
            f"{self._extra_redundant_count:,} more are redundant. The other terms are unaffected."
        ]

    def explain(self, aliased: Sequence[str]) -> str | None:
        labels = [basis.margin.label for basis in self.bases]
        effects = [label for label in labels if label in aliased]
        if not effects or not (names := [name for name in aliased if name not in labels]):
            return None
        subject = f"{'A combination of ' * (len(names) > 1)}{format_names(names)}"
        return (
            f"{subject} is aliased with the fixed effects of {format_names(effects)}: they absorb "
            "it, to the precision of the data. Remove the term, or those effects."
        )

    def describe_levels(self) -> str:
        """The line of the summary."""
        parts = []
        for basis in self.bases:
            slopes = ", ".join(slope.name for slope in basis.slopes)
            slopes = f"[{slopes}]" if basis.has_intercept else f"[[{slopes}]]"
            parts.append(
                f"{basis.margin.label}{slopes * bool(basis.slopes)} ({basis.level_count:,})"
            )
        count = self._extra_redundant_count
        return ", ".join(parts) + f"; {count:,} redundant besides the baselines" * bool(count)

    def tabulate_effects(self, coefs: Sequence[Array], intercept: float) -> dict[str, pd.Series]:
        """The effects for the ``coefs`` of the runs, normalized as in fixest.

        The first factor holds the constant. A later one's first level in each component is zero.
        """
        effects = self._sum_original(
            [*map(EffectColumns.expand_levels, self.runs, coefs, strict=True)]
        )
        factors = [basis for basis in self.bases if basis.has_intercept]
        for run, coef in zip(self.runs, coefs, strict=True):
            intercept -= 0.0 if run.origin_columns is None else float(run.origin_columns @ coef)
        for first in factors[:1]:
            effects[first][0] += intercept
        groups = {}
        for (left, right), components in self.redundancy.connectivities:
            groups[left.label, right.label] = components
            groups[right.label, left.label] = components[::-1]
        for later, earlier in combinations(factors[::-1], 2):
            connected = np.zeros(later.level_count, int), np.zeros(earlier.level_count, int)
            own, other = groups.get((later.margin.label, earlier.margin.label), connected)
            references = effects[later][0, np.unique(own, return_index=True)[1]]
            effects[later][0] -= references[own]
            effects[earlier][0] += references[other]
        tables = {}
        for basis in self.bases:
            label = basis.margin.label
            if basis.spec is not None:
                label = format_factor_name(basis.margin.variable)
            names = [label, *(f"{label}[{slope.name}]" for slope in basis.slopes)]
            index = pd.Index(basis.margin.levels, name=label)
            for name, values in [*zip(names, effects[basis], strict=True)][
                not basis.has_intercept :
            ]:
                tables[name] = pd.Series(values, index, name=name)
        return tables

    @property
    def _extra_redundant_count(self) -> int:
        """The redundant columns besides one baseline for each factor after the first."""
        return self.redundancy.nullity - max(0, sum(b.has_intercept for b in self.bases) - 1)

    def _split_runs(self, vector: Array) -> list[Array]:
        return np.split(vector, np.cumsum([run.basis.level_count for run in self.runs])[:-1])

    def _sum_original(self, effects: Sequence[Array]) -> dict[EffectBasis, Array]:
        """Each basis's `to_original`, for an effect in each level of each run."""
        sums: dict[EffectBasis, Array] = {}
        for run, values in zip(self.runs, effects, strict=True):
            sums[run.basis] = sums.get(run.basis, 0) + run.basis.to_original(run.run, values)
        return sums

    def _iter_unidentified_names(self) -> Iterator[str]:
        """Yield the parameters that change along the null vector."""
        baselines = {basis: effects[0, 0] for basis, effects in self._null_effects.items()}
        origin = sum(baselines.values())
        if not np.isclose(origin, 0, atol=1e-6):
            yield "Intercept"
        for basis, effects in self._null_effects.items():
            if (spec := basis.spec) is not None:
                changes = effects[0] - baselines[basis] + (0 if spec.reduced else origin)
                is_changed = ~np.isclose(changes[int(spec.reduced) :], 0, atol=1e-6)
                yield from (spec.names[j] for j in np.flatnonzero(is_changed))


def _sort_bases(bases: Sequence[EffectBasis], frame: ModelFrame) -> list[EffectBasis]:
    """The largest first, by criteria that the order and spelling of the formula do not affect."""
    has_ties = len({basis.size for basis in bases}) < len(bases)

    def compute_rank(basis: EffectBasis) -> tuple[bool, int, float, str]:
        count = partial(np.bincount, minlength=basis.level_count)
        codes = frame.factor(basis.margin.variable).codes
        imbalance = float(np.square(sum_over_rows(count, codes)).sum()) if has_ties else 0.0
        names = "^".join(sorted(basis.margin.variable.names))
        return not basis.has_intercept, -basis.size, -imbalance, names

    return sorted(bases, key=compute_rank)


def _build_runs(
    bases: Sequence[EffectBasis],
    redundancy: Redundancy,
    absorbed_count: int,
    full_rank: bool,
    is_multiway: bool,
) -> list[EffectColumns]:
    """The first ``absorbed_count`` runs are absorbed. Multiway storage keeps redundant levels."""
    runs, start = [], 0
    for index, (basis, run) in enumerate(list_runs(bases)):
        absorbed, free = index < absorbed_count, None
        if not (absorbed and is_multiway):
            assert redundancy.free is not None
            free = redundancy.free[start : start + basis.level_count].copy()
            free[0] &= not (full_rank and index == 0 and basis.has_intercept)
        runs.append(
            EffectColumns(basis, run, None if free is None or free.all() else free, absorbed)
        )
        start += basis.level_count
    return runs
