"""Checks that the parameters are identifiable in the presence of the kernel curve."""

from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from wilks.arrays import Array
from wilks.errors import DataError, IdentificationError, format_names
from wilks.fitting.identification import (
    COLUMN_ALIASING_TOLERANCE,
    GRAM_ALIASING_TOLERANCE,
    MIN_RECIPROCAL_CONDITION,
)
from wilks.nuisance.kernel import KernelResidualizer
from wilks.nuisance.positions import KernelPositions
from wilks.parallel.passes import sum_over_blocks
from wilks.problem import Point
from wilks.problems.residualized import (
    ResidualizedLeastSquares,
    compute_dense_block,
    linearize_model,
)
from wilks.terms.linear import DenseLinearTerm


def check_residual_df(smoother: KernelResidualizer, parameters: int, label: str) -> None:
    # tr RᵀR ≥ n − 2 tr S, which decides all but the narrowest windows without another pass.
    min_df = parameters + 0.5
    if smoother.positions.sample.nobs - 2 * smoother.edf < min_df and smoother.residual_df < min_df:
        raise DataError(
            f"At h = {smoother.bandwidth:.3g}, {label} and the {parameters} parameters beside it "
            "pass through nearly every row and leave no residuals. Give a larger h, or more rows."
        )


def check_pairs(
    problem: ResidualizedLeastSquares, point: Point, positions: KernelPositions, bandwidth: float
) -> None:
    """Refuse a combination of columns that never differs within a pair of neighbours."""
    norms = _compute_column_norms(problem, positions, point.coef)
    correlations = point.curvature.get_core_block() / np.outer(norms, norms)
    eigenvalues, directions = np.linalg.eigh(correlations)
    if eigenvalues[0] < GRAM_ALIASING_TOLERANCE:
        names = problem.design.predictor.find_involved_names(directions[:, 0] / norms, norms)
        raise IdentificationError(
            f"Rows within h = {bandwidth:.3g} of each other do not differ in "
            f"{format_names(names)}, so pairs cannot show its effect. Give a larger h, or use the "
            "default estimator."
        )


def precondition_problem(
    problem: ResidualizedLeastSquares, positions: KernelPositions, label: str
) -> ResidualizedLeastSquares:
    """The problem with its linear columns checked and, if ill-conditioned, made orthogonal.

    Only linear columns are judged in full, since a rough start can make others look aliased.
    """
    design, predictor = problem.design, problem.design.predictor
    if not predictor.linear_mask.any():
        return problem
    is_linear = predictor.linear_mask > 0
    r_factor = check_identified(problem, positions, predictor.initial, label, is_linear)
    term = predictor.terms[0]
    if r_factor is None or not isinstance(term, DenseLinearTerm):
        return problem
    orthogonal = term.orthogonalize(r_factor[: term.dense, : term.dense], design.inputs[term])
    return replace(problem, design=design.replace_terms({term: orthogonal}))


def check_identified(
    problem: ResidualizedLeastSquares,
    positions: KernelPositions,
    coef: Array,
    label: str,
    selected: np.ndarray,
) -> Array | None:
    """Refuse chosen columns that the curve or each other explain.

    Returns the R of their QR factorization if their cross-products would lose digits.
    """
    norms = _compute_column_norms(problem, positions, coef)[selected]
    columns = problem.residualize_model(coef)[0]
    columns = columns if selected.all() else columns[selected]
    gram = positions.apply_weights(columns) @ columns.T / np.outer(norms, norms)
    if not np.isfinite(gram).all() or np.linalg.eigvalsh(gram)[0] > MIN_RECIPROCAL_CONDITION:
        return None
    r_factor = qr((columns * np.sqrt(positions.weights)).T, mode="r")[0][: len(columns)]
    _, singular, directions = np.linalg.svd(r_factor / norms)
    if singular[-1] > COLUMN_ALIASING_TOLERANCE:
        return r_factor
    direction, column_norms = np.zeros(len(coef)), np.ones(len(coef))
    direction[selected], column_norms[selected] = directions[-1] / norms, norms
    names = problem.design.predictor.find_involved_names(direction, column_norms)
    subject = "The effect of" if len(names) == 1 else "Some combination of"
    raise IdentificationError(
        f"{subject} {format_names(names)} is aliased: in the rows used it is zero, a constant, or "
        f"a curve that {label} holds already. Remove {'it' if len(names) == 1 else 'one of them'}."
    )


def _compute_column_norms(
    problem: ResidualizedLeastSquares, positions: KernelPositions, coef: Array
) -> Array:
    """Each column's centred length, with a floor since one far from zero was rounded before."""
    design, weights = problem.design, positions.weights
    origin = linearize_model(design.take(np.arange(1)), np.zeros(1), coef)[:-1]

    def sum_moments(rows: slice) -> Array:
        columns = compute_dense_block(design, rows, coef)[0] - origin
        return np.array([columns @ weights[rows], columns**2 @ weights[rows]])

    total = weights.sum()
    first, second = sum_over_blocks(sum_moments, design.split_blocks())
    squares = np.maximum(second - first**2 / total, 0)
    norms = np.sqrt(squares + 1e-13 * total * (origin[:, 0] + first / total) ** 2)
    return np.where(norms > 0, norms, 1.0)
