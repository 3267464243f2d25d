"""From a formula with ``ml()`` and its options to rows, columns and a `CrossFitter`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import FormulaError, OptionError, UnsupportedError
from wilks.fitting.sample import select_usable_rows
from wilks.formula.coding import ColumnSpec, build_column_specs
from wilks.formula.columns import Column
from wilks.formula.expression import BinaryOp, Call, Expression, Name
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, ParsedTerm, SpecialCall
from wilks.formula.table import InputTable
from wilks.options import validate_count
from wilks.problems.cross_fitting.estimators import Learners, resolve_learners

MAX_MATRIX_ENTRIES = 1e8
"""The limit on rows times columns. The learners hold a few dense copies, of 0.8 GB each."""

DOT = Name(".")


class LearningOptions(NamedTuple):
    """The validated options ``learner``, ``folds`` and ``seed``.

    ``roles`` holds folds that the user gave, as a column for the frame.
    """

    learners: dict[str, Learners]
    fold_count: int | None
    roles: dict[str, Any]
    seed: int

    @classmethod
    def from_formulas(cls, given: Mapping[str, Any], *formulas: Formula) -> LearningOptions | None:
        """Return None if none of the ``formulas`` has ``ml()``."""
        if not any(map(has_learner, formulas)):
            if names := [name for name, value in given.items() if value is not None]:
                raise OptionError(f"`{names[0]}` needs controls in ml(), as in ml(x1, x2).")
            return None
        learner, folds, seed = given["learner"], given["folds"], given["seed"]
        is_column = isinstance(folds, str) or np.ndim(folds) > 0
        count = None if folds is None or is_column else validate_count("folds", folds, 2)
        seed = validate_count("seed", 0 if seed is None else seed, 0)
        return cls(resolve_learners(learner), count, {"folds": folds} if is_column else {}, seed)

    def describe_folds(self, fold_count: int) -> str:
        return f"{fold_count} {'given ' * bool(self.roles)}folds, seed {self.seed}"


def has_learner(formula: Formula) -> bool:
    return any(special.kind == "ml" for special in formula.specials)


def resolve_controls(formula: Formula, data: Any, roles: Mapping[str, Any]) -> Formula:
    """Validate each ``ml()``, and replace its '.' by the columns that nothing else uses."""
    calls = [special.call for special in formula.specials if special.kind == "ml"]
    for call in calls:
        if call.options or not call.arguments or not all(each.names for each in call.arguments):
            raise FormulaError(
                "ml() takes only columns, as in ml(x1, x2). Its options `learner`, `folds` and "
                "`seed` go beside the formula."
            )
        for each in call.arguments:
            if isinstance(each, BinaryOp) and each.operator in ("+", "-", "*"):
                raise FormulaError(
                    f"Separate the controls of ml() by commas. For arithmetic, write I({each})."
                )
    if not any(DOT in call.arguments for call in calls):
        return formula
    used = {name for each in (*formula.expressions, *formula.removed) for name in each.names}
    for value in roles.values():
        is_list = isinstance(value, list | tuple)
        used.update(each for each in (value if is_list else [value]) if isinstance(each, str))
    arguments = [each for call in calls for each in call.arguments if each != DOT]
    arguments += [Name(name) for name in InputTable(data).names if name not in used]
    if not arguments or "(first column)" in used:
        raise FormulaError("'.' must stand once, for at least one column. Name the controls.")
    others = [special for special in formula.specials if special.kind != "ml"]
    specials = (*others, SpecialCall(Call("ml", tuple(arguments))))
    return replace(formula, specials=specials, has_dot=False)


def list_control_terms(formula: Formula) -> tuple[ParsedTerm, ...]:
    """Return the distinct arguments of every ``ml()``."""
    arguments = (each for s in formula.specials if s.kind == "ml" for each in s.arguments)
    return tuple(ParsedTerm((each,)) for each in dict.fromkeys(arguments))


def expand_repeated_rows(frame: ModelFrame) -> ModelFrame:
    """Return the usable rows with frequency weights as repeats, which belong in different folds."""
    frame = select_usable_rows(frame.formula, frame)
    if (counts := frame.get_extra_numeric("freq_weights")) is None or (counts % 1).any():
        return frame  # `read_sample` refuses fractional counts.
    _validate_size(counts.sum(), len(frame.get_named_columns()))
    frame = frame.take(np.repeat(np.arange(frame.size), counts.astype(int)))
    return rebuild_frame(frame, frame.formula, {}, ["freq_weights"])


def rebuild_frame(
    frame: ModelFrame,
    formula: Formula,
    added_columns: Mapping[str, Array],
    removed_roles: Iterable[str] = (),
) -> ModelFrame:
    """Return the frame's rows under another ``formula``."""
    columns, extras, sources = frame.get_contents()
    columns = {**columns, **{name: Column(values) for name, values in added_columns.items()}}
    extras = {role: column for role, column in extras.items() if role not in removed_roles}
    sources = {role: name for role, name in sources.items() if role in extras}
    contents = columns, extras, sources, frame.row_indices
    return ModelFrame(
        formula, frame.index, frame.functions, *contents, design_info=frame.design_info
    )


def code_terms(frame: ModelFrame, terms: Sequence[ParsedTerm]) -> list[ColumnSpec]:
    """Code ``terms`` as beside an intercept, which every learner has."""
    return build_column_specs(replace(frame.formula, linear=tuple(terms), intercept=True), frame)


def code_controls(frame: ModelFrame, terms: Sequence[ParsedTerm]) -> list[ColumnSpec]:
    """As `code_terms`, without factors of one level, which `ml(.)` may include unnoticed."""

    def has_one_level(variable: Expression) -> bool:
        if not isinstance(variable, Name) or isinstance(frame.evaluate(variable), np.ndarray):
            return False
        return len(frame.factor(variable).levels) < 2

    return code_terms(frame, [t for t in terms if not has_one_level(t.variables[0])] or terms)


def evaluate_columns(frame: ModelFrame, specs: Sequence[ColumnSpec]) -> Array:
    """Return the dense columns of ``specs``, one in each row."""
    edges = np.cumsum([0, *(len(spec.names) for spec in specs)])
    _validate_size(frame.size, edges[-1])
    matrix = np.zeros((edges[-1], frame.size))
    for spec, first in zip(specs, edges, strict=False):
        codes, values = spec.evaluate(frame)
        if codes is None:
            matrix[first] = values
        else:
            rows = np.flatnonzero(codes >= 0)
            matrix[first + codes[rows], rows] = 1 if values is None else values[rows]
    return matrix


def _validate_size(row_count: float, column_count: int) -> None:
    if row_count * column_count > MAX_MATRIX_ENTRIES:
        raise UnsupportedError(
            f"The model has {row_count:,.0f} rows, counting repeats, and {column_count:,} columns, "
            f"and the limit on their product is {MAX_MATRIX_ENTRIES:,.0f}. Use fewer of either."
        )
