"""The names that a user asks for, each with the label to show it under."""

from collections.abc import Collection, Iterable, Mapping

import pandas as pd

from wilks.errors import OptionError, suggest_name
from wilks.options import remove_spaces, to_list

type Targets = str | Iterable[str] | None

INTERCEPT = "Intercept"
"""Seldom of interest, so default figures and findings omit it if there are other targets."""


def to_label_map(requested: str | Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    """From each label to its name. Outside a dict, a name is its own label."""
    labels = to_list(requested)
    names = requested.values() if isinstance(requested, Mapping) else labels
    pairs = list(zip(labels, names, strict=True))
    if not pairs or not all(isinstance(text, str) for pair in pairs for text in pair):
        raise OptionError("Give a name, a list of names, or a dict from a label to a name.")
    return dict(pairs)


def strip_labels(requested: Targets) -> Targets:
    """The names alone, if they came in a dict."""
    return list(requested.values()) if isinstance(requested, Mapping) else requested


def apply_labels(table: pd.DataFrame, requested: object) -> pd.DataFrame:
    """A table of the names in a dict, under their labels."""
    return table.set_axis(list(requested)) if isinstance(requested, Mapping) else table


def match_label(labels: Iterable[str], text: object) -> str | None:
    """Return the label that equals ``text`` except for spaces."""
    return next((label for label in labels if remove_spaces(label) == remove_spaces(text)), None)


def select_curve_label(labels: Collection[str], term: str | None) -> str:
    """Return the label that ``term`` names. A model's only curve need not be named."""
    if not labels:
        raise OptionError("The model has no curve. Add a term such as s(u).")
    label = next(iter(labels)) if term is None and len(labels) == 1 else match_label(labels, term)
    if label is None:
        raise OptionError(f"Name one of the model's curves. {suggest_name(term, labels)}")
    return label
