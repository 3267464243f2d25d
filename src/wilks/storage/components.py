"""A fit's variance components, to and from their record."""

import pandas as pd

from wilks.report.summary import COMPONENT_COLUMNS
from wilks.storage.archive import Record, require_floats, require_strings

_LABEL_COLUMNS, _NUMBER_COLUMNS = COMPONENT_COLUMNS[:2], COMPONENT_COLUMNS[2:]


def write_components(table: pd.DataFrame | None) -> Record:
    """Return the entry of the results' record, which a model without random effects lacks."""
    if table is None:
        return {}
    labels = {f"{name}s": [*table[name]] for name in _LABEL_COLUMNS}
    numbers = {name: table[name].to_numpy(float) for name in _NUMBER_COLUMNS}
    return {"variance_components": labels | numbers}


def read_components(results: Record) -> pd.DataFrame | None:
    if (record := results.get("variance_components")) is None:
        return None
    labels = {name: [*require_strings(record[f"{name}s"])] for name in _LABEL_COLUMNS}
    numbers = {name: require_floats(record[name], len(labels["group"])) for name in _NUMBER_COLUMNS}
    return pd.DataFrame(labels | numbers)
