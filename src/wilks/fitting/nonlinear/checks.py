"""Identifiability checks, error messages and notices for nonlinear fits."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError, WilksError, format_names
from wilks.fitting.identification import explain_aliasing, find_aliased
from wilks.fitting.nonlinear.starts import StartGenerator
from wilks.problem import Point
from wilks.solvers.tangent import SolverStalledError
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.nonlinear.term import NonlinearTerm
from wilks.terms.smooth import Smooth

MIN_RELATIVE_EFFECT = 1e-13
"""A parameter that moves the fit by less than this fraction is lost in its rounding."""

MIN_COLUMN_NORM = 1e-70
"""Below this length of its column, a parameter has diverged to where its variance overflows."""

CONCURVITY_TOLERANCE = 1e-4
"""A smooth spans a column when a polynomial leaves less than this fraction of its squares."""

MAX_DEGREE = 12
"""The degree of the polynomial that stands in for a smooth in `check_concurvity`."""


def check_concurvity(
    design: ModelMatrix, u: Array, label: str, degree: int = MAX_DEGREE, coef: Array | None = None
) -> None:
    """Refuse an nl() that is itself a smooth curve in the variable ``u`` of the curve ``label``.

    It is judged at its start, unless ``coef`` is given.
    """
    predictor = design.predictor
    rows = np.arange(0, design.size, design.size // 500 + 1)
    # A start of zero can hide the other variables that a parameter multiplies.
    start = np.where(predictor.initial == 0, 0.37, predictor.initial)
    start, stage = (start, "start") if coef is None else (coef, "estimate")
    for term, coef_slice in predictor.coef_slices.items():
        if not isinstance(term, NonlinearTerm) or term.groups or not np.ptp(u[rows]):
            continue
        with np.errstate(all="ignore"):
            jacobian = design.take(rows).evaluate_block(slice(0, len(rows)), start)[0]
            columns = jacobian.dot(np.eye(len(term.names), predictor.size, coef_slice.start)).T
            squares = ((columns - columns.mean(axis=0)) ** 2).sum(axis=0)
        if not np.isfinite(squares).all() or not squares.any():
            continue
        scaled = 2 * (u[rows] - u[rows].min()) / np.ptp(u[rows]) - 1
        basis = np.polynomial.legendre.legvander(scaled, min(degree, len(rows) // 4))
        residual_squares = ((columns - basis @ np.linalg.lstsq(basis, columns)[0]) ** 2).sum(axis=0)
        if (residual_squares <= CONCURVITY_TOLERANCE * squares)[squares > 0].all():
            raise IdentificationError(
                f"At its {stage}, {term.label} is a smooth curve in the variable of {label}, "
                "which holds that curve already, so the data do not determine "
                f"{format_names(term.names)}. Remove one of the two terms."
            )


def check_smooths(design: ModelMatrix, coef: Array | None = None) -> None:
    """`check_concurvity` for each s() whose penalty is not the user's own."""
    for term in design.predictor.terms:
        if type(term) is Smooth and not term.smoothing_parameter:
            degree = min(MAX_DEGREE, term.basis_size - 1)
            check_concurvity(design, design.inputs[term][0], term.label, degree, coef)


@contextmanager
def explain_concurvity_errors(design: ModelMatrix) -> Iterator[None]:
    """Name the collinear terms if a solver fails in a model with nl() and smooths."""
    try:
        yield
    except (SolverStalledError, IdentificationError) as error:
        terms = design.predictor.terms
        nonlinear = [term.label for term in terms if isinstance(term, NonlinearTerm)]
        smooths = [term.label for term in terms if term.penalties()]
        if not nonlinear or not smooths:
            raise
        raise IdentificationError(
            f"{nonlinear[0]} is not identifiable beside {format_names(smooths)}: once the "
            "smoothing parameters are estimated, its parameters diverge or are collinear. Remove "
            "one of the terms, fix the smoothing parameters with sp=, or give bounds."
        ) from error


def find_unidentified(design: ModelMatrix, starts: StartGenerator, point: Point) -> list[str]:
    """The parameters and terms in a null direction of the information at a point."""
    column_norms = np.sqrt(point.curvature.get_diagonal())
    size = np.maximum(np.abs(point.coef), np.where(starts.start == 0, 1, np.abs(starts.start)))
    max_effect = np.max(column_norms * np.abs(point.coef))
    is_negligible = column_norms * size <= MIN_RELATIVE_EFFECT * max_effect
    is_inactive = starts.nonlinear & (is_negligible | (column_norms < MIN_COLUMN_NORM))
    if is_inactive.any():
        return starts.term.select_names(is_inactive[starts.coef_slice])
    if not point.curvature.get_diagonal()[len(point.penalty) :].all():
        return [design.predictor.terms[-1].label]
    return find_aliased(design.predictor, point.curvature)


def make_search_error(
    design: ModelMatrix, starts: StartGenerator, point: Point | None
) -> WilksError:
    """The error for a search whose best point is not an identified maximum."""
    term, coef = starts.term, starts.start if point is None else point.coef
    pairs = zip(term.names[:8], coef[starts.coef_slice][term.coef_indices], strict=False)
    values = ", ".join(f"{name} = {value:.4g}" for name, value in pairs)
    if point is None:
        return ConvergenceError(
            f"{term.label} is not finite in every row at the start ({values}) or at any other "
            "values tried. Look for a logarithm or power of a negative number, a division by "
            "zero or an overflow, and give a start at which the model is defined."
        )
    if not (names := find_unidentified(design, starts, point)):
        return ConvergenceError(
            f"No maximum was found for {term.label}: the best of several starts was still moving "
            f"at {values}. A parameter may be diverging to infinity or to the boundary of the "
            "model's domain. Give a better start, bounds, or a simpler curve."
        )
    if not (nonlinear_names := [name for name in names if name in term.names]):
        return explain_aliasing(design.predictor, names)
    if "Intercept" in names and len(nonlinear_names) == len(names) - 1:
        return IdentificationError(
            f"{format_names(nonlinear_names)} in {term.label} acts as a constant, collinear with "
            "the 'Intercept'. Remove the constant from nl(), or the Intercept by adding '- 1'."
        )
    reason = "has no effect on the fit" if len(names) == 1 else "can offset one another exactly"
    return IdentificationError(
        f"The data do not determine {term.label}: {format_names(names)} {reason} at the best "
        f"values found ({values}). Remove or fix a redundant parameter; if one has diverged, "
        "give bounds, a better start or a simpler curve."
    )


def list_bound_notices(design: ModelMatrix, coef: Array) -> tuple[str, ...]:
    """A notice of the estimates that lie on their bounds, if any do."""
    return tuple(
        f"The estimate of {format_names(names)} lies on a bound. Its default interval ends there, "
        "and standard errors, which take no account of bounds, are only a guide."
        for term, part in design.predictor.coef_slices.items()
        if isinstance(term, NonlinearTerm) and (bounds := term.bounds) is not None
        if (names := term.select_names((coef[part] <= bounds[0]) | (coef[part] >= bounds[1])))
    )
