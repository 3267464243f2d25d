"""Keyed digests in place of the labels that identify rows or clusters."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wilks.formula.expression import parse_expression
from wilks.formula.factor import Factor
from wilks.queries.identifiers import Identifiers
from wilks.storage.archive import Record, require_strings
from wilks.terms.linear import MAX_REPORTED_LEVELS

_BOOLEANS = {"False", "True", "0", "1"}
"""These identify nobody, and each has two spellings."""


def digest_levels(predictor: Record, identifiers: Identifiers) -> None:
    """Replace the levels of the identifying factors of a ``predictor`` record, in place."""
    for factor, text in find_factors(predictor):
        is_identifying = identifiers.columns.intersection(parse_expression(text).names)
        if is_identifying and not _BOOLEANS.issuperset(factor["levels"]):
            # A key that depends only on the labels lets the same fit give the same bytes.
            key = hashlib.blake2b(json.dumps(factor["levels"]).encode(), digest_size=16).digest()
            factor |= {"key": key.hex(), "levels": _compute_digests(factor["levels"], key)}


def read_levels(record: Record) -> Callable[[Factor], tuple[str, ...]]:
    """From a factor of new rows to the record's levels, with that factor's labels restored."""
    levels = require_strings(record["levels"])
    if "key" not in record:
        return lambda factor: levels
    key = bytes.fromhex(record["key"])

    def restore_labels(factor: Factor) -> tuple[str, ...]:
        labels = dict(zip(_compute_digests(factor.levels, key), factor.levels, strict=True))
        return tuple(labels.get(digest, digest) for digest in levels)

    return restore_labels


def read_identifiers(predictor: Record | None) -> Identifiers:
    """The labels of random effects and wide factors that a ``predictor`` holds as plain text."""
    identifiers = Identifiers()
    factors = [pair for pair in find_factors(predictor) if "key" not in pair[0]]
    for factor, text in factors:
        levels = [level for each, other in factors if other == text for level in each["levels"]]
        is_wide = len({*levels}) > MAX_REPORTED_LEVELS
        if is_wide or (factor.get("unseen") == "zero" and not _BOOLEANS.issuperset(levels)):
            stem = factor.get("label") or factor.get("name") or text
            identifiers.add_factor([*dict.fromkeys(levels)], parse_expression(text), [stem])
    return identifiers


def find_factors(node: Any) -> Iterator[tuple[Record, str]]:
    """Each record with levels, and the text of its expression."""
    if isinstance(node, dict) and node.get("levels"):
        yield node, node.get("expression") or node["group"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from find_factors(child)


def _compute_digests(labels: Sequence[str], key: bytes) -> list[str]:
    encoded = (label.encode(errors="surrogatepass") for label in labels)
    return [hashlib.blake2b(label, key=key, digest_size=12).hexdigest() for label in encoded]
