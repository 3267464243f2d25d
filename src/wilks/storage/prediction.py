"""Predictions from the stored record of a predictor."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import groupby, product
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import UnsupportedError, suppress_notices, warn_user
from wilks.formula.categorical import unwrap_factor
from wilks.formula.expression import Call, Expression, Name, Subscript, parse_expression
from wilks.formula.factor import Factor, recode
from wilks.formula.frame import ModelFrame
from wilks.formula.lags import LagIndex
from wilks.formula.operations import Functions
from wilks.formula.parser import Formula, ParsedTerm
from wilks.formula.reading import read_frame
from wilks.losses.categorical import CategoricalFamily
from wilks.losses.family import Family
from wilks.losses.registry import collect_inverse_links
from wilks.problems.formula_model import exclude_dropped_levels
from wilks.problems.multiple_predictors import label_predictions
from wilks.storage.archive import Record, get_registered, require_floats, require_strings
from wilks.storage.digests import find_factors, read_levels
from wilks.storage.inputs import read_family
from wilks.storage.margins import read_margin
from wilks.storage.tabulation import evaluate_pieces
from wilks.storage.withholding import ADVICE, TOLERANCE
from wilks.terms.summands import FactorConnectivity, FactorMargin, check_estimable

type TermEvaluator = Callable[[ModelFrame], Array]

WITHHELD_MEAN = float(np.finfo(float).max)
"""Marks the rows of a level whose constant response the file does not hold."""


class StoredPredictor:
    """The inverse link of a constant plus a sum of terms. Making one checks its record.

    Attributes
    ----------
    columns : tuple of str
        The columns that it reads.
    text_columns : tuple of str
        Those of them that were fitted as text, where 7 and 007 differ.
    column_types : dict
        What each of them held when it was fitted.
    missing : tuple or None
        The missing-value codes that the fit was given.
    lag_index : LagIndex or None
        How the columns that are lags are computed.
    is_exact : bool
        Whether it has no tabulated curve.
    """

    def __init__(self, record: Record, functions: Functions) -> None:
        self._record, self._functions = record, functions
        self.columns = require_strings(record["columns"])
        self.text_columns = require_strings(record["text_columns"])
        self.column_types = _read_column_types(record)
        self.missing = None if record["missing"] is None else tuple(record["missing"])
        self.lag_index = read_lag_index(record)
        self.is_exact = all(term["kind"] != "table" for term in record["terms"])
        self._family, self._sum = None, _read_sum(record)
        self._inverse_link: Callable[[Array], Array]
        if "extra_predictors" in record:
            self._family = read_family(dict(record["family"]))
            self._inverse_link, self._sum = self._family.mean, _read_sums(record, self._family)
        else:
            self._inverse_link = get_registered(collect_inverse_links(), "link", record["link"])
        self._withheld = record["withheld"] and _read_sum(record["withheld"])
        self._set_aside = [
            (parse_expression(dropped["expression"]), read_levels(dropped), dropped["means"])
            for dropped in record["set_aside"]
        ]

    @property
    def is_categorical(self) -> bool:
        return isinstance(self._family, CategoricalFamily)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record, self._functions)

    def predict(self, data: Any) -> pd.Series | pd.DataFrame:
        parameters = {n for each in self._formula.predictors for n in each.names} - {*self.columns}
        frame = read_frame(
            self._formula,
            data,
            functions=self._functions,
            parameters=parameters,
            predicting=True,
            fitted_types=self.column_types,
        )
        limits = []
        for variable, get_levels, means in self._set_aside:
            pairs = zip(get_levels(frame.factor(variable)), means, strict=True)
            limits.append(
                (variable, {k: WITHHELD_MEAN if v is None else float(v) for k, v in pairs})
            )
        frame, out = exclude_dropped_levels(frame, limits)
        withheld_count = np.count_nonzero(out == WITHHELD_MEAN)
        means = np.empty(0)
        if frame.size:
            with np.errstate(over="ignore"):
                means = self._inverse_link(self._sum(frame))
            if self._withheld:
                with suppress_notices():
                    withheld_count += np.count_nonzero(np.abs(self._withheld(frame)) > TOLERANCE)
        if withheld_count:
            raise UnsupportedError(
                f"The prediction for {withheld_count} of the rows rests on a single fitted row, as "
                f"in a level with one row, so the file does not hold it. {ADVICE}"
            )
        if self._family is not None:
            return label_predictions(self._family, means, frame.rows, frame.index)
        out[frame.rows] = means
        return pd.Series(out, frame.index, copy=False)

    @cached_property
    def _formula(self) -> Formula:
        """One that only names the columns, which spares parsing the user's again."""
        # A level such as 99999 is no missing-value code.
        texts = (text for _, text in find_factors(self._record))
        factors = {unwrap_factor(parse_expression(text))[0] for text in texts}
        names = map(Name, self.columns)
        terms = tuple(ParsedTerm((Call("C", (n,)) if n in factors else n,)) for n in names)
        # These are stored if a term can have a value where one of its columns is missing.
        if expressions := require_strings(self._record.get("expressions", [])):
            terms = tuple(ParsedTerm((parse_expression(text),)) for text in expressions)
        formula = Formula("", None, None, True, terms, (), (), frozenset(), False, self.missing)
        return replace(formula, lag_index=self.lag_index)


def read_lag_index(record: Record | None) -> LagIndex | None:
    """That of a predictor's ``record``, if its formula has lags."""
    if not record or not (index := record.get("lag_index")):
        return None
    time, cluster = (index[role] and str(index[role]) for role in ("time", "cluster"))
    if not (step := float(index["step"])) > 0:
        raise ValueError("the step of a lag is not positive")
    return LagIndex(time, cluster, step, bool(index["is_monthly"]))


def _read_column_types(record: Record) -> dict[str, str]:
    """Version 1 did not distinguish durations from numbers, nor zoned times from dates."""
    zoned, durations = record["zoned_columns"], record.get("duration_columns")
    groups = {
        "numbers or durations" if durations is None else "numbers": record["columns"],
        "text": record["text_columns"],
        "dates or zoned times" if zoned is None else "dates": record["date_columns"],
        "zoned times": zoned or [],
        "durations": durations or [],
    }
    return {name: kind for kind, names in groups.items() for name in require_strings(names)}


def _read_sum(record: Record) -> TermEvaluator:
    constant = float(record["constant"])
    parts = []
    for key, group in groupby(record["terms"], lambda term: term.get("null_vector")):
        terms = list(group)
        if key is None:
            parts += [_READERS[term["kind"]](term) for term in terms]
        else:
            parts.append(_read_null_vector(terms))
    return lambda frame: sum((part(frame) for part in parts), np.full(frame.size, constant))


def _read_sums(record: Record, family: Family) -> TermEvaluator:
    """All the linear predictors of ``family``, one a row."""
    sums = [*map(_read_sum, [record, *record["extra_predictors"]])]
    if len(sums) != 1 + len(family.extra_predictors):
        raise ValueError(f"the {family.name} family cannot have {len(sums)} linear predictors")
    return lambda frame: np.array([evaluate(frame) for evaluate in sums])


def _read_null_vector(records: list[Record]) -> TermEvaluator:
    parts, constant = [*map(_read_product, records)], float(records[0]["null_constant"])

    def evaluate(frame: ModelFrame) -> Array:
        addends = [np.full(frame.size, constant), *(part(frame) for part in parts)]
        check_estimable(str(records[-1]["label"]), addends)
        return np.zeros(frame.size)

    return evaluate


def _read_product(record: Record) -> TermEvaluator:
    margins = [read_margin(margin, str(record["label"])) for margin in record["margins"]]
    weights = require_floats(record["weights"], *(margin.width for margin in margins))
    centre = float(record["centre"])

    def evaluate(frame: ModelFrame) -> Array:
        choices = [zip(*(a.T for a in margin.evaluate(frame)), strict=True) for margin in margins]
        total = np.zeros(frame.size)
        for combination in product(*choices):
            functions, values = zip(*combination, strict=True)
            total += weights[functions] * (np.prod(values, axis=0) - centre)
        return total

    return evaluate


def _read_expression(record: Record) -> TermEvaluator:
    expression = parse_expression(record["expression"])
    single, grouped = {}, {}
    for parameter in record["parameters"]:
        name, levels = str(parameter["name"]), read_levels(parameter)
        values = require_floats(parameter["values"], len(parameter["levels"]) or 1)
        if parameter["group"] is None:
            single[name] = values[0]
        else:
            grouped[Subscript(Name(name), parse_expression(parameter["group"]))] = levels, values
    parameters = {*single, *(node.base.name for node in grouped)}

    def evaluate(frame: ModelFrame) -> Array:
        variables: dict[str, Any] = dict(single)
        for node, (get_levels, values) in grouped.items():
            factor = frame.factor(node.index)
            variables[node.text] = values[recode(factor, get_levels(factor), node.index.text)]
        pending = [expression]
        while pending:
            part = pending.pop()
            if part.names and parameters.isdisjoint(part.names):
                # The frame refuses a part without parameters where it is not finite.
                frame.evaluate(part)
                variables |= {name: _read_column(frame, Name(name)) for name in part.names}
            elif part not in grouped:
                pending.extend(part.children)
        return np.asarray(expression.evaluate(variables, frame.functions), float)

    return evaluate


def _read_column(frame: ModelFrame, name: Expression) -> Array | Factor:
    value = frame.evaluate(name)
    return frame.numeric(name) if isinstance(value, Factor) and value.is_boolean else value


def _read_table(record: Record) -> TermEvaluator:
    variable, label = parse_expression(record["expression"]), str(record["label"])
    breaks = require_floats(record["breaks"], max(4, len(record["breaks"])))
    pieces = require_floats(record["pieces"], len(breaks) - 1, 4)
    is_accurate = record["accurate"].astype(bool).reshape(len(pieces))

    def evaluate(frame: ModelFrame) -> Array:
        u = frame.numeric(variable)
        if count := np.count_nonzero(~is_accurate[np.searchsorted(breaks[1:-1], u, side="right")]):
            raise UnsupportedError(
                f"{label} cannot be predicted accurately at {count} of the values of '{variable}' "
                "without the fitted rows. Save the original fit with keep_data=True (--keep-data "
                "on the command line), or fit s() instead."
            )
        if count := np.count_nonzero((u < breaks[1]) | (u > breaks[-2])):
            warn_user(f"{label} is extended linearly to {count} values beyond its fitted range.")
        return evaluate_pieces(breaks, pieces, u)

    return evaluate


def _read_offset(record: Record) -> TermEvaluator:
    expression = parse_expression(record["expression"])
    return lambda frame: frame.numeric(expression)


def _read_connectivity(record: Record) -> TermEvaluator:
    factors = [
        (str(factor["label"]), parse_expression(factor["expression"]), read_levels(factor))
        for factor in record["factors"]
    ]
    left, right = (require_floats(f["groups"], len(f["levels"])) for f in record["factors"])

    def evaluate(frame: ModelFrame) -> Array:
        first, second = (FactorMargin(label, v, get(frame.factor(v))) for label, v, get in factors)
        FactorConnectivity((first, second), (left, right)).validate_rows(frame)
        return np.zeros(frame.size)

    return evaluate


_READERS = {
    "product": _read_product,
    "expression": _read_expression,
    "table": _read_table,
    "offset": _read_offset,
    "link": _read_connectivity,
}
