"""A factor whose many small levels bias the maximizer, and the model matrix without it."""

from typing import NamedTuple

import numpy as np

from wilks.arrays import Indices, Mask
from wilks.fitting.sample import are_units
from wilks.problems.regression.partial.design import remove_constant
from wilks.terms.absorbed_effects import FixedEffects
from wilks.terms.effect_columns import EffectColumns
from wilks.terms.linear import DenseLinearTerm, SparseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import Term


class SmallLevels(NamedTuple):
    """A factor's term, each row's level, and the coefficients that conditioning on it keeps."""

    term: Term
    codes: Indices
    is_kept: Mask

    def remove_from(self, design: ModelMatrix) -> ModelMatrix:
        # `FixedEffects` has no columns, and names the Intercept.
        owners = (each for each in design.predictor.terms if isinstance(each, FixedEffects))
        return remove_constant(design, [self.term, *owners])


def find_small_levels(design: ModelMatrix) -> SmallLevels | None:
    """Return the factor with the most levels, if they are at least as many as each has rows."""
    predictor = design.predictor
    factors = [term for term in predictor.terms if _has_level_effects(term)]
    is_supported = predictor.linear and not predictor.random_terms and design.partitions is None
    if not (factors and is_supported) or predictor.layout.level_layout is not None:
        return None
    term = max(factors, key=lambda term: term.size)
    (columns,) = design.inputs[term]
    codes = (columns - columns.min()).astype(np.int32)
    is_kept = np.ones(predictor.size, bool)
    is_kept[predictor.get_coef_slice(term)] = False
    if isinstance(first := predictor.terms[0], DenseLinearTerm) and first.intercept:
        is_kept[0] = False
    is_small = is_kept.any() and are_units(codes.max() + 1, len(codes))
    return SmallLevels(term, codes, is_kept) if is_small else None


def _has_level_effects(term: Term) -> bool:
    """Whether each level of a factor, but for at most one baseline, has an effect of its own."""
    if isinstance(term, EffectColumns):
        return term.run < term.basis.has_intercept and term.size >= term.basis.level_count - 1
    return type(term) is SparseLinearTerm and term.spec.factor is not None
