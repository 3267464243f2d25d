"""Stata, SPSS and SAS files, which pyreadstat reads, and their value labels."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyreadstat

from wilks.cli.options import ReadOptions
from wilks.cli.referenced_columns import ReferencedColumns
from wilks.errors import DataError, format_names, warn_user
from wilks.formula.factor import format_level_label

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}

type ValueLabels = Mapping[Any, str]

_NONRESPONSE = re.compile(
    r"\b(missing|refus\w+|unknown|n/?a|dk|iap|niu|(don.?t|do not) know|no (answer|response)"
    r"|(in|not )applicable|not (asked|answered|ascertained|stated|in universe))\b",
    re.IGNORECASE,
)


def read_statistical(
    path: Path, used: ReferencedColumns, settings: ReadOptions
) -> tuple[pd.DataFrame, list[str], Mapping[str, ValueLabels]]:
    """The used and text columns, all names, and the value labels. Missing codes become NaN."""
    read = getattr(pyreadstat, READERS[path.suffix.lower()])
    options = {} if settings.encoding == "utf-8" else {"encoding": settings.encoding}
    try:
        types = read(path, metadataonly=True, **options)[1].readstat_variable_types
        names = list(types)
        columns = [name for name in names if name in used or types[name] == "string"]
        table, metadata = read(path, usecols=columns or names[:1], **options)
    # pyreadstat passes on whatever a damaged file or a date out of range raises.
    except Exception as error:
        raise DataError(
            f"'{path}' cannot be read as a {path.suffix} file ({error}). Save it again if it is "
            "damaged, or name the encoding of its text, as in --encoding cp1252."
        ) from error
    return table.set_axis(range(1, len(table) + 1)), names, metadata.variable_value_labels


def apply_value_labels(codes: pd.Series, labels: ValueLabels) -> pd.Series:
    """A factor in the order of the codes. Codes that share a label stay distinct levels."""
    factor = codes.astype("category")
    names = {c: labels.get(c, "").strip() or format_level_label(c) for c in factor.cat.categories}
    # Counting the unused labels too gives a level one name in every subset of the rows.
    counts = Counter(map(str.strip, {**labels, **names}.values()))
    levels = [
        name + f" ({format_level_label(c)})" * (counts[name] > 1) for c, name in names.items()
    ]
    return factor.cat.rename_categories(levels)


def validate_labelled_numbers(codes: pd.Series, labels: ValueLabels, settings: ReadOptions) -> None:
    """Refuse to compute with a code whose label, or distance from the rest, marks it missing."""
    is_labelled = codes.isin(labels)
    low, high = codes[~is_labelled].min(), codes[~is_labelled].max()
    margin = max(high - low, 2)
    present = {code: labels[code] for code in sorted(codes[is_labelled].unique())}
    suspects = {
        format_level_label(code): label
        for code, label in present.items()
        if _NONRESPONSE.search(label) or code < min(low, 0) <= low or code > high + margin
    }
    if suspects and "NA" not in settings.missing:
        raise DataError(
            f"Column '{codes.name}' is used as numbers, but {format_names(suspects)} stand(s) for "
            f"{format_names(suspects.values())}. Add --missing {' --missing '.join(suspects)}; or "
            f"--missing NA if the values are real; or write C({codes.name}) for categories."
        )
    if present:
        warn_user(f"Column '{codes.name}' was read as numbers, without its value labels.")
