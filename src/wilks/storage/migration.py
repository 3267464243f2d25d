"""From the document of an earlier format version to one with today's meanings."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from wilks.formula.expression import Call, Constant, Vector, parse_expression
from wilks.formula.parser import SpecialCall
from wilks.formula.tokens import Token, scan_tokens
from wilks.inference.reported import rescale_covariance, select_estimate
from wilks.storage.archive import Record
from wilks.storage.tabulation import TOLERANCE

_BRACKETS = {"(": 1, "[": 1, ")": -1, "]": -1}
_DELIMITERS = {",", "=", "&", "|", "!", "~"}


def migrate_document(document: Record) -> Record:
    """The document in the newest version. ``document`` itself is not changed."""
    if document["version"] < 2 and document["predictor"] is not None:
        document = _migrate_version_1(document)
    if document["version"] < 3:
        document = document | {"version": 3, "results": _unify_estimator(document["results"])}
    return document


def _unify_estimator(results: Record) -> Record:
    """Up to version 2 the table held every correction, and only the maximizer had a covariance."""
    table, covariance, facts = results["table"], results["covariance"], dict(results["facts"])
    columns = table["estimate"], table["uncorrected"], table["std_error"]
    estimates = np.array([select_estimate(*row) for row in zip(*columns, strict=True)], float)
    return results | {
        "cov_type": "HAC" if "Time blocks" in facts else "CR2" if "Clusters" in facts else "HC2",
        "table": table | {"estimate": estimates},
        "table_covariance": rescale_covariance(covariance, table["std_error"], covariance),
    }


def _migrate_version_1(document: Record) -> Record:
    own_functions = {function["name"] for function in document["functions"]}

    def migrate_text(text: str) -> str:
        return _enclose_membership(text if "round" in own_functions else _qualify_round(text))

    document = _map_expressions(document, migrate_text) | {"version": 2, "identifiers": True}
    predictor, results = document["predictor"], document["results"]
    # Version 1 implied by this summary field that the Intercept is a nuisance level.
    if "Not shown" in dict(results["facts"]) and len(results["names"]) > 1:
        results["nuisance_names"] = ["Intercept"]
    # Version 1 checked no values, and did not tell zoned times from naive ones.
    predictor |= {"missing": [], "zoned_columns": None, "withheld": None}
    for term in predictor["terms"]:
        if term["kind"] == "table":
            is_accurate = term["largest_error"] <= TOLERANCE * np.ptp(term["pieces"][1:-1, 0])
            term["accurate"] = np.full(len(term["pieces"]), is_accurate)
    if data := document["data"]:
        data["formula"] = _add_periods(data["formula"], predictor["terms"], migrate_text)
    return document


def _map_expressions(node: Any, convert: Callable[[str], str], key: str = "") -> Any:
    if isinstance(node, dict):
        return {name: _map_expressions(value, convert, name) for name, value in node.items()}
    if isinstance(node, list):
        return [_map_expressions(item, convert, key) for item in node]
    is_expression = key in ("expression", "expressions", "group", "formula")
    return convert(node) if is_expression and isinstance(node, str) else node


def _qualify_round(text: str) -> str:
    """In version 1, round() broke ties as np.round() does, and not as R does."""
    for token, following in reversed([*pairwise(scan_tokens(text))]):
        if (token.text, following.text) == ("round", "("):
            text = f"{text[: token.start]}np.{text[token.start :]}"
    return text


def _enclose_membership(text: str) -> str:
    """Version 1 bound %in% as it binds ==, so that a*b %in% v was (a*b) %in% v."""
    for count in range(sum(token.text == "%in%" for token in scan_tokens(text))):
        for step in (1, -1):
            tokens = scan_tokens(text)
            index = [i for i, token in enumerate(tokens) if token.text == "%in%"][count]
            operand, depth, has_operator = list[Token](), 0, False
            for token in tokens[index + step :: step]:
                depth += step * _BRACKETS.get(token.text, 0)
                if depth < 0 or (not depth and token.text in _DELIMITERS):
                    break
                has_operator |= not depth and token.text in {"+", "-", "*", "/"}
                operand.append(token)
            if has_operator:
                first, last = operand[::step][0], operand[::step][-1]
                end = last.start + len(last.text)
                text = f"{text[: first.start]}({text[first.start : end]}){text[end:]}"
    return text


def _add_periods(formula: str, terms: list[Record], migrate_text: Callable[[str], str]) -> str:
    """In version 1, the period of bs="cc" was the range of its variable."""
    periods = {}
    for term in terms:
        margins = [margin for margin in term.get("margins", []) if margin["kind"] == "basis"]
        spans = [(m["range"][1] - m["range"][0]) * (m["basis"] == "cc") for m in margins]
        if any(spans):
            periods[parse_expression(migrate_text(term["label"])).text] = spans
    tokens, starts = scan_tokens(formula), []
    edits = []
    for index, token in enumerate(tokens):
        if token.text == "(":
            starts.append(tokens[index - 1])
        elif token.text == ")" and (function := starts.pop()).text in ("s", "te"):
            call = parse_expression(formula[function.start : token.start + 1])
            assert isinstance(call, Call)
            if (label := SpecialCall(call).label) in periods:
                values = tuple(map(Constant, periods[label]))
                period = Vector(values) if function.text == "te" else values[0]
                migrated = Call(call.function, call.arguments, (*call.options, ("period", period)))
                edits.append((function.start, token.start + 1, migrated.text))
    for start, end, replacement in reversed(edits):
        formula = formula[:start] + replacement + formula[end:]
    return formula
