"""The margins whose product is a stored term: a number, a factor's levels, or a curve's basis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.formula.expression import parse_expression
from wilks.formula.factor import recode
from wilks.formula.frame import ModelFrame
from wilks.formula.transforms import NumericColumn
from wilks.storage.archive import Record, require_floats, require_strings
from wilks.storage.digests import read_levels
from wilks.terms.bases.basis import Basis
from wilks.terms.bases.registry import BASES
from wilks.terms.random import encode_random_levels
from wilks.terms.sieve import MAX_BASIS_SIZE, warn_extrapolation
from wilks.terms.summands import BasisMargin, FactorMargin, Margin


class MarginEvaluator(NamedTuple):
    """``width`` functions of a row. ``evaluate`` gives the non-zero ones and their values."""

    width: int
    evaluate: Callable[[ModelFrame], tuple[Indices, Array]]


def write_margin(margin: Margin) -> Record:
    match margin:
        case NumericColumn():
            return {
                "kind": "number",
                "label": margin.name,
                "expression": margin.expression.text,
                "dates": margin.is_date,
                "recurrence": [list(step) for step in margin.recurrence],
                "degree_zero": margin.constant,
            }
        case FactorMargin():
            return {
                "kind": "levels",
                "label": margin.label,
                "expression": margin.variable.text,
                "levels": list(margin.levels),
                "unseen": margin.on_unknown_level,
            }
        case BasisMargin():
            return {
                "kind": "basis",
                "expressions": [variable.text for variable in margin.variables],
                "centres": margin.centres,
                "weights": margin.weights,
                "fitted_range": [float(end) for end in margin.fitted_range],
                **_write_basis(margin.basis),
            }


def _write_basis(basis: Basis) -> Record:
    """A graded spline has the functions of the natural one that it derives from."""
    names = {basis_class: name for name, basis_class in BASES.items()}
    name = next(names[ancestor] for ancestor in type(basis).__mro__ if ancestor in names)
    size = basis.size if basis.knots is None else len(basis.knots)
    record = {"basis": name, "size": int(size), "range": [basis.low, basis.high]}
    return record | ({} if basis.knots is None else {"knots": basis.knots})


def read_margin(record: Record, term: str) -> MarginEvaluator:
    readers = {"number": _read_number, "levels": _read_factor, "basis": _read_basis}
    return readers[record["kind"]](record, term)


def _read_number(record: Record, term: str) -> MarginEvaluator:
    column = NumericColumn(
        str(record["label"]),
        parse_expression(record["expression"]),
        tuple((float(centre), float(norm)) for centre, norm in record["recurrence"]),
        float(record["degree_zero"]),
        bool(record["dates"]),
    )
    if any(norm <= 0 for _, norm in column.recurrence):
        raise ValueError("a polynomial has an impossible norm")
    return MarginEvaluator(
        1, lambda frame: (np.zeros((frame.size, 1), int), column.evaluate(frame)[:, None])
    )


def _read_factor(record: Record, term: str) -> MarginEvaluator:
    expression, get_levels = parse_expression(record["expression"]), read_levels(record)
    label, strict = str(record["label"]), {"error": True, "zero": False}[record["unseen"]]

    def evaluate(frame: ModelFrame) -> tuple[Indices, Array]:
        factor = frame.factor(expression)
        levels = get_levels(factor)
        encode, name = (recode, label) if strict else (encode_random_levels, term)
        codes = encode(factor, levels, name)
        return np.maximum(codes, 0)[:, None], (codes >= 0).astype(float)[:, None]

    return MarginEvaluator(len(record["levels"]), evaluate)


def _read_basis(record: Record, term: str) -> MarginEvaluator:
    variables = [parse_expression(text) for text in require_strings(record["expressions"])]
    centres, weights = (require_floats(record[k], len(variables)) for k in ("centres", "weights"))
    low, high = map(float, record["fitted_range"])
    name = f"'{variables[0]}'" if len(variables) == 1 else "the index"
    basis = _restore_basis(record)

    def evaluate(frame: ModelFrame) -> tuple[Indices, Array]:
        u = weights @ (np.array([*map(frame.numeric, variables)]) - centres[:, None])
        warn_extrapolation(u, low, high, name, term, basis)
        starts, values = basis.evaluate(u)
        functions = starts.T[:, :, None] + np.arange(4)
        return functions.reshape(len(u), -1), values.transpose(1, 0, 2).reshape(len(u), -1)

    return MarginEvaluator(basis.width, evaluate)


def _restore_basis(record: Record) -> Basis:
    basis_class, size = BASES[record["basis"]], int(record["size"])
    low, high = map(float, record["range"])
    if not (basis_class.min_size <= size <= MAX_BASIS_SIZE and 0 < high - low < np.inf):
        raise ValueError("a basis has an impossible size or range")
    knots = require_floats(record["knots"], size) if "knots" in record else None
    return basis_class.restored(size, low, high, knots)
