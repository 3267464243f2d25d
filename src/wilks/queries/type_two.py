"""What a type II test of a term restricts, whatever the coding of the formula.

The test compares two models without the interactions that contain the term: one with the term,
and one without it. Neither depends on a baseline, on the origin of a variable or on term order.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.formula.coding import ColumnSpec, FactorIndicators
from wilks.formula.parser import ParsedTerm
from wilks.formula.parts import format_variable_label
from wilks.model import TermHypothesis
from wilks.options import remove_spaces
from wilks.problems.formula_model import FormulaModel
from wilks.terms.smooth import FactorSmooth, Smooth, VaryingCoefficient

MAX_TESTED_PARAMETERS = 2000


def find_linear_term(model: FormulaModel, text: str) -> ParsedTerm | None:
    """The term with these variables, in any order."""
    requested = sorted(remove_spaces(text).split(":"))
    terms = model.formula.regressors
    return next((t for t in terms if sorted(remove_spaces(t.label).split(":")) == requested), None)


def build_linear_hypothesis(model: FormulaModel, term: ParsedTerm) -> TermHypothesis:
    linear = model.formula.regressors
    variables = {each.label: set(map(format_variable_label, each.variables)) for each in linear}
    own = variables[term.label]
    involved = [piece for piece in model.pieces if own <= variables[piece.label]]
    if (count := sum(len(piece.names) for piece in involved)) > MAX_TESTED_PARAMETERS:
        raise UnsupportedError(
            f"{term.label} has {count} parameters with its interactions, and a test takes at most "
            f"{MAX_TESTED_PARAMETERS}."
        )
    parts = (part for piece in model.pieces for part in piece.parts)
    factors = {part.label for part in parts if isinstance(part, FactorIndicators)}
    others = [each for each in variables.values() if not own <= each]
    others += [set()] * model.formula.intercept

    def is_spanned(margin: set[str], terms: list[set[str]]) -> bool:
        return any(margin <= each and each - margin <= factors for each in terms)

    tested: list[Array] = []
    given: list[Array] = []
    for piece, normals in _list_normals(model, involved):
        for margin, contrasts in _split_margins(piece):
            margin |= variables[piece.label] - factors
            if not is_spanned(margin, others):
                (tested if is_spanned(margin, [own]) else given).append(contrasts @ normals)
    if not tested:
        raise UnsupportedError(f"The other terms span {term.label}. Test one of those instead.")
    names = {name for variable in term.variables for name in variable.names}
    given += _find_smooth_interactions(model, names)
    stacked = np.vstack(given) if given else None
    return TermHypothesis(model.problem, model.point, np.vstack(tested), False, stacked)


def _list_normals(
    model: FormulaModel, pieces: list[ColumnSpec]
) -> Iterator[tuple[ColumnSpec, Array]]:
    """Each piece with its parameters' gradients, once for each predictor that holds it."""
    for piece in pieces:
        for names in zip(*map(model.qualify_parameter, piece.names), strict=True):
            targets = map(model.problem.target, names)
            yield piece, np.array([target.evaluate(model.point.coef)[1] for target in targets])


def add_smooth_interactions(
    model: FormulaModel, label: str, whole: TermHypothesis
) -> TermHypothesis:
    """The hypothesis on ``s(u)``, given any ``s(u, by=z)``."""
    terms = model.predictor.terms
    term = next((each for each in terms if remove_spaces(each.label) == remove_spaces(label)), None)
    if not isinstance(term, Smooth) or "by" in term.special.options:
        return whole
    given = list(_find_smooth_interactions(model, set(term.variable.names)))
    return whole._replace(given=np.vstack(given)) if given else whole


def _split_margins(piece: ColumnSpec) -> Iterator[tuple[set[str], Array]]:
    """Each set of factors whose interaction a piece spans, with its contrasts of the columns.

    A factor that has a column for every level spans both a constant and its own contrasts.
    """
    choices = []
    for part in reversed(piece.parts):  # The first factor's level changes fastest.
        if isinstance(part, FactorIndicators):
            identity = np.eye(part.width)
            split = [(set(), identity[:1]), ({part.label}, identity[1:] - identity[0])]
            choices.append([({part.label}, identity)] if part.reduced else split)
    for choice in product(*choices):
        contrasts: Array = np.eye(1)
        for _, matrix in choice:
            contrasts = np.kron(contrasts, matrix).astype(float)
        yield {label for labels, _ in choice for label in labels}, contrasts


def _find_smooth_interactions(model: FormulaModel, columns: set[str]) -> Iterator[Array]:
    """The normals of each ``by`` smooth's interaction with a term in these columns."""
    predictor = model.predictor
    for term, coefficients in predictor.coef_slices.items():
        if not isinstance(term, FactorSmooth | VaryingCoefficient):
            continue
        if columns < {*term.by.names, *term.variable.names}:
            normals = np.eye(term.size, predictor.size, coefficients.start)
            # The levels share one curve, or the coefficient is constant.
            width = term.size // term.copy_count
            yield normals[width:] - normals[:-width] if term.copy_count > 1 else normals[1:]
