"""The columns that the checks read."""

from collections.abc import Mapping, Sequence
from typing import Any

from wilks.formula.frame import ModelFrame

type Extremes = Mapping[str, tuple[float, float]]

UNCHECKED_OPTIONS = ("cluster", "unit", "strata", "fpc", "replicate_weights")
"""Labels, and the numbers that their sampling design validates."""


def find_measurements(frame: ModelFrame) -> list[str]:
    """The numeric columns, less those that the model uses only as labels."""
    names = set(frame.formula.value_names)
    _, extras, sources = frame.get_contents()
    measured = (role for role in extras if role.partition("[")[0] not in UNCHECKED_OPTIONS)
    names.update(sources.get(role, f"{role}=") for role in measured)
    columns = frame.get_named_columns()
    return [name for name, column in columns.items() if name in names and column.kind == "numbers"]


def get_values(frame: ModelFrame, name: str) -> Any:
    return frame.get_named_columns()[name].values


def get_extremes(names: Sequence[str], frame: ModelFrame) -> Extremes:
    columns = frame.get_named_columns()
    return {name: columns[name].extremes for name in names}


def describe_column(name: str) -> str:
    return f"'{name[:-1]}'" if name.endswith("=") else f"Column '{name}'"
