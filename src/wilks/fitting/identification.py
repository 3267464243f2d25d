"""Checks that the data determine every unpenalized coefficient, and keep enough digits."""

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from wilks.arrays import Array
from wilks.errors import IdentificationError, format_names
from wilks.fitting.sample import Sample
from wilks.linalg.matrices import InformationMatrix
from wilks.losses.family import Family
from wilks.parallel.partitions import sum_over_rows
from wilks.parallel.passes import split_rows, sum_over_blocks
from wilks.terms.linear import DenseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor

MIN_RECIPROCAL_CONDITION = 1e-5
"""Cross-products keep ten digits or more while their reciprocal condition is above this."""

COLUMN_ALIASING_TOLERANCE = 1e-8
"""A column is aliased when the others explain all but this fraction of its length."""

GRAM_ALIASING_TOLERANCE = 1e-12
"""The same for a pivot of the cross-products at unit length."""


def check_size(design: ModelMatrix) -> None:
    predictor = design.predictor
    unpenalized = predictor.rank - predictor.penalty.rank
    if unpenalized > design.size:
        raise IdentificationError(
            f"The model has {unpenalized} parameters without a penalty and only {design.size} "
            "rows. Remove terms or add data."
        )


def check_groups(design: ModelMatrix, sample: Sample, family: Family) -> None:
    """Refuse a random effect that is confounded with the residual."""
    for term in design.predictor.random_terms:
        has_level_per_row = term.size == sample.nobs and sample.precision is None
        if has_level_per_row and not family.known_dispersion and term.penalties()[0].is_free.all():
            raise IdentificationError(
                f"{term.label} has a level for every row, so its variance is confounded with the "
                "residual's. Name the column that labels the groups; for a curve use s()."
            )


def is_well_conditioned(predictor: Predictor, gram: InformationMatrix) -> bool:
    """Whether no column is aliased, and `orthogonalize_columns` would gain little precision."""
    core = gram.get_core_block()
    if not (gram.get_diagonal()[len(core) :] > 0).all() or not np.isfinite(core).all():
        return False
    unpenalized, first = ~predictor.smooth_penalty.is_penalized, predictor.terms[0]
    # Without penalties the solver goes on to use the same factorization.
    if not unpenalized.all():
        reduced = gram.eliminate_absorbed().to_dense()
        gram = InformationMatrix.from_dense(reduced[np.ix_(unpenalized, unpenalized)])
    condition = gram.estimate_reciprocal_condition(core.diagonal()[unpenalized])
    if not 1000 * GRAM_ALIASING_TOLERANCE < condition <= MIN_RECIPROCAL_CONDITION:
        return condition > MIN_RECIPROCAL_CONDITION
    # A high-cardinality factor with a small first level is ill conditioned through no fault of
    # these columns.
    dense = core[: first.dense, : first.dense]
    condition = InformationMatrix.from_dense(dense).estimate_reciprocal_condition(dense.diagonal())
    return condition > 100 * MIN_RECIPROCAL_CONDITION


def orthogonalize_columns(design: ModelMatrix, weight: Array | None) -> ModelMatrix:
    """The design with its dense linear columns made orthogonal, by a QR over the blocks.

    Cross-products square the condition number; after this they have nothing to lose.
    """
    term = design.predictor.terms[0]
    if not isinstance(term, DenseLinearTerm):
        return design
    (columns,) = design.inputs[term]

    def factor_partition(columns: Array, weight: Array | None) -> list[Array]:
        def factor_block(rows: slice) -> list[Array]:
            block = columns[:, rows] if weight is None else columns[:, rows] * np.sqrt(weight[rows])
            return [qr(block.T, mode="r")[0][: term.dense]]

        return sum_over_blocks(factor_block, split_rows(columns.shape[1], design.block_length))

    stacked = np.concatenate(sum_over_rows(factor_partition, columns, weight))
    r_factor = qr(stacked, mode="r")[0][: term.dense]
    norms = np.linalg.norm(r_factor, axis=0)
    # A column far from zero was rounded before it was centred.
    rounding = 1e-15 * np.abs(term.centre / term.scale) * norms[0]
    aliased = np.abs(r_factor.diagonal()) <= np.maximum(COLUMN_ALIASING_TOLERANCE * norms, rounding)
    if aliased.any():
        j = int(aliased.argmax())
        contributions = np.abs(solve_triangular(r_factor[:j, :j], r_factor[:j, j])) * norms[:j]
        others = [term.names[i] for i in np.flatnonzero(contributions > 1e-4 * norms[j])]
        if set(others) <= {"Intercept"}:
            raise IdentificationError(
                f"The column '{term.names[j]}' is constant in the rows used, so it is collinear "
                "with the Intercept. Remove it."
            )
        raise _make_aliasing_error([*others, term.names[j]])
    return design.replace_terms({term: term.orthogonalize(r_factor, (columns,))})


def find_aliased(predictor: Predictor, gram: InformationMatrix) -> list[str]:
    """The columns and terms in one null direction of ``gram``, if there is any."""
    scaled = _compute_unpenalized_gram(predictor, gram)
    if not scaled.size:
        return []
    factor, order, rank, _ = lapack.dpstrf(scaled, tol=GRAM_ALIASING_TOLERANCE)
    rank = rank if scaled.diagonal().max() > GRAM_ALIASING_TOLERANCE else 0
    if rank == len(scaled):
        return []
    direction = np.zeros(len(scaled))
    weights = solve_triangular(factor[:rank, :rank], factor[:rank, rank])
    direction[order[: rank + 1] - 1] = np.r_[weights, -1]
    column_norms = np.sqrt(gram.get_diagonal())
    column_norms[column_norms == 0] = 1
    core = np.zeros(len(gram.get_core_block()))
    core[~predictor.smooth_penalty.is_penalized] = direction
    core /= column_norms[: len(core)]
    return predictor.find_involved_names(gram.extend_vector(core), column_norms)


def explain_aliasing(predictor: Predictor, names: list[str]) -> IdentificationError:
    """The error for the columns and terms that `find_aliased` found."""
    names = [name for name in names if name != "Intercept"] or names
    for term in predictor.terms:
        if reason := term.explain(names):
            return IdentificationError(reason)
    return _make_aliasing_error(names)


def _make_aliasing_error(names: list[str]) -> IdentificationError:
    if len(names) == 1:
        return IdentificationError(
            f"Some column of '{names[0]}' is zero, constant or a combination of its other "
            "columns in the rows used. Remove the term or merge its levels."
        )
    return IdentificationError(
        f"The columns {format_names(names)} are aliased: one is a linear combination of the "
        "others, to the precision of the data, so they are not identifiable. Remove one of them."
    )


def _compute_unpenalized_gram(predictor: Predictor, gram: InformationMatrix) -> Array:
    """The unpenalized columns' cross-products within the absorbed levels, at unit length."""
    unpenalized = ~predictor.smooth_penalty.is_penalized
    selected = np.s_[:, :] if unpenalized.all() else np.ix_(unpenalized, unpenalized)
    norms = np.sqrt(gram.get_core_block().diagonal()[unpenalized])
    norms[norms == 0] = 1
    scaled = gram.eliminate_absorbed().to_dense()[selected] / norms
    scaled /= norms[:, None]
    return scaled
