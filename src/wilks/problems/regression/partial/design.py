"""The model matrix of a likelihood from which the intercept cancels."""

import copy
from collections.abc import Collection

import numpy as np

from wilks.arrays import Array
from wilks.errors import FormulaError, UnsupportedError
from wilks.terms.linear import DenseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor
from wilks.terms.term import Inputs, Term

MAX_DENSE_VALUES = 2.5e8
"""The limit on rows times coefficients, since the model matrix is held whole: 2 GB."""

INDICATOR_SAMPLE_SIZE = 64
"""The first rows of a column, which usually show that it is no indicator."""


def remove_constant(design: ModelMatrix, eliminated: Collection[Term] = ()) -> ModelMatrix:
    """Return the design without its intercept and the ``eliminated`` terms, and none absorbed."""
    old, inputs = design.predictor, dict[Term, Inputs]()
    for term in (term for term in old.terms if term not in eliminated):
        arrays = design.inputs[term]
        if not term.linear:
            raise UnsupportedError(
                f"A partial likelihood does not support {term.label}. Use linear terms, factors, "
                "s(), te(), ridge() and re()."
            )
        if isinstance(term, DenseLinearTerm) and term.intercept:
            inputs[_remove_intercept(term)] = (arrays[0][1:],)
        elif term.absorbed:
            inputs[_make_banded(term)] = arrays
        else:
            inputs[term] = arrays
    predictor = Predictor(list(inputs), old.offsets, old.order, old.contrasts)
    if predictor.size * design.size > MAX_DENSE_VALUES:
        raise FormulaError(
            f"The model has {predictor.size:,} coefficients and {design.size:,} rows, and the "
            f"limit on their product is {MAX_DENSE_VALUES:,.0f}. Put a wide factor in strata()."
        )
    return ModelMatrix(predictor, inputs, design.offset, design.size)


def expand_absorbed(design: ModelMatrix) -> ModelMatrix:
    """Return the design with a column for each level of an absorbed factor."""
    changes = {t: (_make_banded(t), inputs) for t, inputs in design.inputs.items() if t.absorbed}
    return design.replace_terms(changes) if changes else design


def _make_banded(term: Term) -> Term:
    banded = copy.copy(term)
    banded.absorbed, banded.bands = False, 1
    return banded


def _remove_intercept(term: DenseLinearTerm) -> DenseLinearTerm:
    reduced = DenseLinearTerm(term.specs, intercept=False, centred=True)
    reduced.centre, reduced.scale = term.centre[1:].copy(), term.scale[1:]
    if term.r_factor is not None:
        reduced.r_factor, reduced.r_inverse = term.r_factor[1:, 1:], term.r_inverse[1:, 1:]
    return reduced


def centre_columns(design: ModelMatrix, weights: Array | None) -> None:
    """Make the predictor zero at the means, with indicators at zero, as in R's survival.

    This changes the columns of a new design from `remove_constant` in place.
    """
    term = design.predictor.terms[0]
    if not isinstance(term, DenseLinearTerm):
        return
    for j, column in enumerate(design.inputs[term][0]):
        shift = -term.centre[j] / term.scale[j]
        codes = shift + np.array([-1, 0, 1]) / term.scale[j]
        if not all(np.isin(part, codes).all() for part in (column[:INDICATOR_SAMPLE_SIZE], column)):
            shift = np.average(column, weights=weights)
        centre = term.centre[j] + shift * term.scale[j]
        column -= (centre - term.centre[j]) / term.scale[j]
        term.centre[j] = centre
