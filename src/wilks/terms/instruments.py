"""The instruments and the endogenous regressors, as terms beside a model's exogenous terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from wilks.arrays import TINY, Array, Mask
from wilks.formula.coding import ColumnSpec, build_column_specs
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import ParsedTerm
from wilks.linalg.matrices import InformationMatrix
from wilks.parallel.partitions import sum_over_rows
from wilks.parallel.passes import sum_over_blocks
from wilks.terms.aliasing import PIVOT_TOLERANCE, AliasedColumns
from wilks.terms.linear import MAX_DENSE_LEVELS, DenseLinearTerm, SparseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor
from wilks.terms.term import Inputs, Term


def code_added_terms(
    frame: ModelFrame, terms: Sequence[ParsedTerm], freq_weights: Array | None
) -> list[ColumnSpec]:
    """Code ``terms`` after the formula's linear terms, which decide where a baseline is dropped."""
    formula, labels = frame.formula, {term.label for term in terms}
    # Only terms with a variable in common, or a factor in place of the intercept, can matter.
    variables = {variable for term in terms for variable in term.variables}
    related = [t for t in formula.linear if not formula.intercept or variables & {*t.variables}]
    extended = replace(formula, linear=(*related, *terms), has_dot=False)
    specs = build_column_specs(extended, frame, freq_weights)
    return [spec for spec in specs if spec.label in labels]


def build_dense_term(
    specs: Sequence[ColumnSpec], frame: ModelFrame, exogenous: Predictor
) -> tuple[DenseLinearTerm, Inputs]:
    """Return a term of these columns with its rows, centred if ``exogenous`` has an Intercept."""
    term = DenseLinearTerm(specs, intercept=False, centred="Intercept" in exogenous.order)
    return term, term.learn_scaling(frame)


def build_instrument_terms(
    specs: Sequence[ColumnSpec], frame: ModelFrame, exogenous: Predictor
) -> dict[Term, Inputs]:
    """Return the instruments' terms with their rows. No factor among them is absorbed."""
    narrow = [spec for spec in specs if len(spec.names) <= MAX_DENSE_LEVELS]
    wide = [SparseLinearTerm(spec, absorbed=False) for spec in specs if spec not in narrow]
    terms: dict[Term, Inputs] = dict([build_dense_term(narrow, frame, exogenous)] if narrow else [])
    return terms | {term: frame.map_rows(term.read) for term in wide}


def build_independent_instruments(
    specs: Sequence[ColumnSpec], frame: ModelFrame, exogenous: ModelMatrix
) -> dict[Term, Inputs] | None:
    """Return the instruments' terms without the indicators that the other columns span.

    Judges nested in courts are an example. None if no indicator is redundant, or a whole factor.
    """
    if not (factors := [spec for spec in specs if spec.max_levels]):
        return None
    numeric = [spec for spec in specs if not spec.max_levels]
    terms = build_instrument_terms(numeric, frame, exogenous.predictor)

    def add_factors(masks: Sequence[Mask]) -> dict[Term, Inputs]:
        pairs = zip(factors, masks, strict=True)
        masked = [AliasedColumns(spec, free, {}) for spec, free in pairs if free.any()]
        return terms | {term: frame.map_rows(term.read) for term in masked}

    sizes = [len(spec.names) for spec in factors]
    design = swap_last_terms(exogenous, 0, add_factors([np.ones(n, bool) for n in sizes]), None)
    gram, count = sum_over_rows(compute_gram, design), sum(sizes)
    columns = np.flatnonzero(~design.predictor.smooth_penalty.is_penalized)
    norms = np.sqrt(np.maximum(gram.get_core_block().diagonal()[columns], TINY))
    scaled = gram.eliminate_absorbed().to_dense()[np.ix_(columns, columns)] / norms / norms[:, None]
    cross, others = scaled[-count:, :-count], scaled[:-count, :-count]
    partial = (
        scaled[-count:, -count:] - cross @ np.linalg.lstsq(others, cross.T, PIVOT_TOLERANCE)[0]
    )
    edges, free = np.cumsum(sizes)[:-1], np.zeros(count, bool)
    if min(part.max() for part in np.split(partial.diagonal(), edges)) < PIVOT_TOLERANCE:
        return None
    _, order, rank, _ = lapack.dpstrf(partial, tol=PIVOT_TOLERANCE)
    free[order[:rank] - 1] = True
    return None if free.all() else add_factors(np.split(free, edges))


def compute_gram(design: ModelMatrix, weight: Array | None = None) -> InformationMatrix:
    """Return JᵀWJ for rows in memory."""

    def compute_block_gram(rows: slice) -> InformationMatrix:
        jacobian = design.evaluate_block(rows, np.zeros(design.predictor.size))[0]
        return jacobian.compute_gram(np.ones(len(jacobian)) if weight is None else weight[rows])

    return sum_over_blocks(compute_block_gram, design.split_blocks(low_memory=True))


def swap_last_terms(
    design: ModelMatrix, removed_count: int, added: Mapping[Term, Inputs], offset: Array | None
) -> ModelMatrix:
    """Return ``design`` with ``added`` in place of its last ``removed_count`` core terms.

    The coefficients of the other terms keep their order, before and after the replaced ones.
    """
    old = design.predictor
    core = [term for term in old.terms if not term.absorbed]
    removed = core[len(core) - removed_count :]
    inputs = {term: design.inputs[term] for term in old.terms if term not in removed} | {**added}
    predictor = Predictor(list(inputs), old.offsets, old.order, old.contrasts)
    return ModelMatrix(predictor, inputs, offset, design.size)


def replace_block(vectors: Array, block: slice, values: Array) -> Array:
    """Return ``vectors`` with ``values``, of any length, in place of ``block`` on the last axis."""
    return np.concatenate([vectors[..., : block.start], values, vectors[..., block.stop :]], -1)
