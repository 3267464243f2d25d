"""The terms of a model's linear predictors, and the slice of each in the coefficient vector."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise, starmap

import numpy as np

from wilks.arrays import Array, Mask
from wilks.errors import FormulaError, IdentificationError, UnsupportedError
from wilks.formula.expression import Expression
from wilks.linalg.jacobian_block import ColumnLayout, ColumnSegment
from wilks.penalties.combined import combine_penalties
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.penalties.penalty import Penalty
from wilks.problem import Target
from wilks.terms.fixed_effects import Contrast
from wilks.terms.summands import Summand
from wilks.terms.term import Term

MAX_COEFFICIENTS = 6000
"""The limit on coefficients besides the absorbed factor's, whose matrices are dense."""

MIN_INVOLVED_FRACTION = 1e-3
"""A message names the columns that a direction changes by over this fraction of the maximum."""


def validate_coefficient_count(count: int) -> None:
    if count > MAX_COEFFICIENTS:
        raise FormulaError(
            f"The model has {count} coefficients besides its largest factor, and the limit is "
            f"{MAX_COEFFICIENTS}. Merge levels, or use fewer or smaller terms."
        )


class Predictor:
    """What was learned from a formula and its data, without the rows.

    ``order`` lists parameter names as the formula gives them, for the table.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        offsets: Sequence[Expression],
        order: Sequence[str] = (),
        contrasts: Sequence[Contrast] = (),
        max_pseudo_rows: int | None = None,
    ) -> None:
        self.terms = tuple(sorted(terms, key=lambda term: term.absorbed))
        self.offsets = tuple(offsets)
        self.order = tuple(order)
        self.contrasts = tuple(contrasts)
        self._sizes = [term.size for term in self.terms]
        slices = starmap(slice, pairwise(accumulate(self._sizes, initial=0)))
        self.coef_slices = dict(zip(self.terms, slices, strict=True))
        self.size = int(sum(self._sizes))
        self.nonzeros_per_row = sum(term.dense + 4 * term.bands for term in self.terms)
        self.count = 1 + max((term.predictor_index for term in self.terms), default=0)
        """The number of linear predictors."""
        self.pseudo_row_count = min(self.count, max_pseudo_rows or self.count)
        """The pseudo-rows of each row: the number of predictors that its likelihood depends on."""
        self.has_absorbed_factor = any(term.absorbed for term in self.terms)
        self.linear = all(term.linear for term in self.terms)
        self.unidentified = frozenset[str]().union(*(term.unidentified for term in self.terms))
        self.layout, self.band_origins = self._build_layout()
        level_layout = self.layout.level_layout
        self.rank = self.size - (0 if level_layout is None else level_layout.redundant_count)
        """The coefficients, less any redundant absorbed levels."""
        validate_coefficient_count(self.layout.size)

    def get_coef_slice(self, term: Term) -> slice:
        return self.coef_slices[term]

    @cached_property
    def random_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.random)

    @cached_property
    def parameters(self) -> dict[str, tuple[Term, int]]:
        """Each named parameter's term, and its position among that term's names."""
        return self._index_parameters(self.terms)

    @cached_property
    def _reported_parameters(self) -> dict[str, tuple[Term, int]]:
        """Those of the reported terms, which avoids indexing a large factor's levels."""
        return self._index_parameters([term for term in self.terms if term.reported])

    def _index_parameters(self, terms: Sequence[Term]) -> dict[str, tuple[Term, int]]:
        parameters = {name: (term, j) for term in terms for j, name in enumerate(term.names)}
        return {name: parameters[name] for name in self.order if name in parameters} | parameters

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The reported parameters."""
        pairs = self._reported_parameters.items()
        visible = (name for name, (term, _) in pairs if name not in term.hidden_names)
        return tuple(name for name in visible if name not in self.unidentified)

    @cached_property
    def protected_columns(self) -> list[Contrast]:
        """What smoothing must not bias: the reported slopes, and the contrasts of levels."""
        shrunk = {name for t in self.terms if t.has_penalized_parameters for name in t.names}
        reported = set(self.names)
        contrasts = [each for each in self.contrasts if reported.issuperset(each.names)]
        intercepts = (name for name in reported if name.endswith("[Intercept]"))
        excluded = {"Intercept", *intercepts, *shrunk}.union(*(each.names for each in contrasts))
        one = np.ones(1)
        slopes = [Contrast([name], one, one) for name in self.names if name not in excluded]
        return slopes + contrasts

    @cached_property
    def _penalties(self) -> list[tuple[Term, Penalty]]:
        pairs = [(term, penalty) for term in self.terms for penalty in term.penalties()]
        if any(term.random and not penalty.is_diagonal for term, penalty in pairs):
            raise UnsupportedError("A term with random=True must have a diagonal penalty.")
        return pairs

    @cached_property
    def penalty_terms(self) -> list[Term]:
        """The term of each smoothing parameter."""
        return [term for term, penalty in self._penalties for _ in range(penalty.parameter_count)]

    @cached_property
    def penalty(self) -> Penalty:
        """The terms' penalties, over the core coefficients and any absorbed random effect."""
        blocks = [(penalty, self.coef_slices[term].start) for term, penalty in self._penalties]
        keeps_levels = self.has_absorbed_factor and self.terms[-1].random
        return combine_penalties(blocks, self.size if keeps_levels else self.layout.size)

    @cached_property
    def smooth_penalty(self) -> Penalty:
        """`penalty` as it enters G²: over the core, and zero for random effects."""
        if not self.random_terms:
            return self.penalty
        blocks = [
            (DiagonalPenalty(np.zeros((penalty.parameter_count, 0))), 0)
            if term.random
            else (penalty, self.coef_slices[term].start)
            for term, penalty in self._penalties
        ]
        return combine_penalties(blocks, self.layout.size)

    @cached_property
    def random_mask(self) -> Mask:
        """Whether each coefficient is a random effect."""
        return np.repeat([t.random for t in self.terms], self._sizes)

    def compute_precision(self, smoothing_parameters: Array) -> Array | None:
        """λ for each random effect, and zero for the other coefficients."""
        if not self.random_terms:
            return None
        precision, size = np.zeros(self.size), self.penalty.size
        is_random = self.random_mask[:size].astype(float)
        precision[:size] = self.penalty.multiply(smoothing_parameters, is_random)
        return precision

    @cached_property
    def linear_mask(self) -> Array:
        """One for each coefficient of a linear term, and zero for the others."""
        return np.repeat([float(t.linear) for t in self.terms], self._sizes)

    @cached_property
    def predictor_masks(self) -> Mask:
        """Whether each coefficient belongs to each linear predictor, predictors by coefficients."""
        indices = np.repeat([t.predictor_index for t in self.terms], self._sizes)
        return indices == np.arange(self.count)[:, None]

    def get_pseudo_rows(self, term: Term) -> slice:
        """Return the rows of a block's derivatives that correspond to the predictor of ``term``."""
        return slice(term.predictor_index, None, self.pseudo_row_count)

    @cached_property
    def bounds(self) -> tuple[Array, Array] | None:
        if all(term.bounds is None for term in self.terms):
            return None
        low, high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        for term, coef_slice in self.coef_slices.items():
            if term.bounds is not None:
                low[coef_slice], high[coef_slice] = term.bounds
        return low, high

    @property
    def initial(self) -> Array:
        """The user's starting values, and zero for every other coefficient."""
        parts = [np.zeros(t.size) if t.initial is None else t.initial for t in self.terms]
        return np.concatenate(parts)

    def get_target(self, name: str) -> Target:
        if name in self.unidentified:
            raise IdentificationError(
                f"The data do not determine '{name}', since no rows connect the levels that it "
                "compares; see the notices. Fit one connected group of levels, choose another "
                "baseline, or drop one of two nested factors."
            )
        term, position = self._reported_parameters.get(name) or self.parameters[name]
        evaluate = partial(self._evaluate_parameter, term, position)
        bounds = term.get_parameter_bounds(position)
        return Target(name, evaluate, term.has_linear_parameters, bounds)

    def evaluate_standardized(self, name: str, coef: Array) -> tuple[float, Array]:
        """A parameter and its gradient, for choices that no change of units may alter."""
        term, position = self._reported_parameters.get(name) or self.parameters[name]
        return self._evaluate_parameter(term, position, coef, standardized=True)

    def list_summands(self, coef: Array, index: int = 0) -> Iterator[Summand]:
        """What the terms of one linear predictor add to it."""
        for term, coef_slice in self.coef_slices.items():
            if term.predictor_index == index:
                yield from term.summands(coef[coef_slice])

    def find_involved_names(self, direction: Array, column_norms: Array) -> list[str]:
        """The columns and terms that a direction moves, given each column's length."""
        threshold, names = MIN_INVOLVED_FRACTION * np.abs(direction * column_norms).max(), []
        for term, span in self.coef_slices.items():
            names += term.find_involved_names(direction[span], column_norms[span], threshold)
        return list(dict.fromkeys(names))

    def _evaluate_parameter(
        self, term: Term, position: int, coef: Array, *, standardized: bool = False
    ) -> tuple[float, Array]:
        coef_slice, gradient = self.coef_slices[term], np.zeros(self.size)
        evaluate = term.evaluate_standardized if standardized else term.evaluate_parameter
        value, gradient[coef_slice] = evaluate(position, coef[coef_slice])
        if term.names[position] == "Intercept" or term.includes_origin:
            for other, other_slice in self.coef_slices.items():
                if other.origin_columns is not None and other is not term:
                    value += float(other.origin_columns @ coef[other_slice])
                    gradient[other_slice] = other.origin_columns
        return value, gradient

    def _build_layout(self) -> tuple[ColumnLayout, np.ndarray]:
        """The layout, and the first stored column of each band's term."""
        levels = sum(term.size for term in self.terms if term.absorbed)
        segments, origins = [], []
        dense_offset, band_offset = 0, sum(term.dense for term in self.terms)
        for term, coef_slice in self.coef_slices.items():
            split = coef_slice.start + term.dense
            if term.dense:
                stored = slice(dense_offset, dense_offset + term.dense)
                segments.append(ColumnSegment(stored, slice(coef_slice.start, split)))
                dense_offset = stored.stop
            if term.bands:
                origins += [band_offset] * term.bands
                copy_size = (coef_slice.stop - split) // term.copy_count
                for first in range(split, coef_slice.stop, copy_size):
                    stored = slice(band_offset, band_offset + term.width)
                    coefs = slice(first, first + copy_size)
                    segments.append(ColumnSegment(stored, coefs, term.transform))
                    band_offset = stored.stop
        is_identity = all(part.transform is None and part.stored == part.coefs for part in segments)
        mapping = () if is_identity else tuple(segments)
        level_layout = next(filter(None, (term.level_layout for term in self.terms)), None)
        layout = ColumnLayout(self.size - levels, band_offset, levels, mapping, level_layout)
        return layout, np.array(origins, np.int32).reshape(-1, 1)
