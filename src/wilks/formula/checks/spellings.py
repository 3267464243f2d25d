"""Detects labels that differ only in case, spacing or punctuation."""

import re
import unicodedata
from collections import Counter, defaultdict
from functools import partial

import numpy as np

from wilks.errors import DataError
from wilks.formula.checks.columns import describe_column
from wilks.formula.checks.missing_codes import raise_missing_code_error
from wilks.formula.expression import Constant
from wilks.formula.frame import ModelFrame

_MAX_COMMON_RATIO = 5
"""A spelling is rare, and so a typing error, if another is at least this many times as frequent."""

_MISSING_LABELS = ("", ".", "?")
_DECORATION = re.compile(r"""[\u0300-\u036f?!*"'`‘’“”()\[\]]| (?=[^\W\d])""")
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1 ?)+")
_MIXED_CASE = re.compile(r"[a-z]\d*[A-Z]")


def _count_levels(name: str, frame: ModelFrame) -> dict[str, int]:
    factor = frame.get_named_columns()[name].factor
    counts = np.bincount(factor.codes, minlength=len(factor.levels))
    return dict(zip(factor.levels, counts.tolist(), strict=True))


def _normalize_labels(text: str) -> list[str]:
    """NUL-separated labels without outer spaces, final punctuation or a choice of separator."""
    text = unicodedata.normalize("NFKC", text).replace("\u200b", "").replace("\ufeff", "")
    text = re.sub(r"[-_](?<=[^\W\d_]{2}.)(?=[^\W\d_]{2})", " ", text)
    return [label.lstrip().rstrip(" .,;:") for label in " ".join(text.split()).split("\0")]


def validate_spellings(frame: ModelFrame, name: str) -> None:
    first, *others = frame.map_partitions(lambda part: part.get_named_columns()[name].factor.levels)
    levels = list(set(first).union(*others)) if others else first
    # Beside a single other level, a blank is the "no" of a flag.
    if frame.formula.missing is None and len(levels) > 2:
        for label in set(_MISSING_LABELS).intersection(levels):
            if not any(Constant(label) in each.walk() for each in frame.formula.predictors):
                raise_missing_code_error(frame, name, repr(label), " as a label")
    # One string, since calls for each of many cluster labels would cost more than the fit.
    text = "\0".join(levels)
    has_one_case = text.isascii() and text in (text.lower(), text.upper())
    if has_one_case and not any(mark in text for mark in " \t\r\n.,;:-_?!*\"'`()[]"):
        return
    keys = _normalize_labels(text)
    stems = _DECORATION.sub("", unicodedata.normalize("NFD", "\0".join(keys))).split("\0")
    if len(keys) != len(levels) or len(set(map(str.casefold, stems))) == len(levels):
        return
    counts = Counter[str]()
    for each in frame.map_partitions(partial(_count_levels, name)):
        counts.update(each)
    # Identifiers such as aX3k use case as part of their alphabet.
    is_case_sensitive = sum(bool(_MIXED_CASE.search(key)) for key in keys) > max(2, len(keys) / 10)
    groups = defaultdict[str, dict[str, str]](dict)
    for level, key, stem in zip(levels, keys, stems, strict=True):
        keeps_case = is_case_sensitive or _GENOTYPE.fullmatch(key.casefold())
        # Marks such as * and ! may be the labels themselves.
        stem = stem if len(stem) > 2 else key
        groups[stem if keeps_case else stem.casefold()][level] = key
    for key, spellings in sorted(groups.items()):
        ranked = sorted(spellings, key=lambda level: (-counts[level], level))
        # Short codes such as A and a are distinct, as are Good and Good*, unless one is rare.
        variants = {each if len(key) < 3 else each.casefold() for each in spellings.values()}
        is_common = _MAX_COMMON_RATIO * counts[ranked[-1]] > counts[ranked[0]]
        if len(ranked) < 2 or (len(variants) == len(spellings) and is_common):
            continue
        description = ", ".join(f"{level!r} in {counts[level]:,}" for level in ranked[:6])
        raise DataError(
            f"{describe_column(name)} has labels that differ only in case, spacing or "
            f"punctuation: {description} of the rows. Give them one spelling; if they are "
            "distinct, make the column categorical."
        )
