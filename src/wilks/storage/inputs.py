"""What a formula was fitted from, to and from its record: the columns, family and options."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from wilks.errors import UnsupportedError
from wilks.formula.columns import Column
from wilks.formula.factor import Factor, format_level_label
from wilks.losses.family import Family
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.quantile import QuantileLevels
from wilks.losses.registry import FAMILIES, collect_inverse_links
from wilks.problems.formula_model import FitSpecification
from wilks.sampling.design import DesignInfo
from wilks.storage.archive import Record, get_registered, require_floats, require_strings

_MICROSECONDS_PER_DAY = 86_400e6


def write_inputs(specification: FitSpecification) -> Record:
    frame = specification.frame
    columns, extras, sources = frame.get_contents()
    named = {**columns, **{name: extras[role] for role, name in sources.items()}}
    return {
        "formula": frame.formula.text,
        "family": write_family(specification.family),
        "formulas": [[name, formula.text] for name, formula in frame.formula.extra_formulas],
        "start": [_write_start(name, value) for name, value in specification.start.items()],
        "bounds": [_write_bounds(name, limits) for name, limits in specification.bounds.items()],
        "index": _write_index(frame.index[frame.rows]),
        "columns": [{"name": name, **_write_column(column)} for name, column in named.items()],
        "roles": {
            role: sources[role] if role in sources else _write_column(column)
            for role, column in extras.items()
        },
        "design": _write_design_info(frame.design_info),
    }


def read_inputs(record: Record) -> dict[str, Any]:
    """The arguments of `fit_formula`."""
    columns = {str(column["name"]): _read_column(column) for column in record["columns"]}
    roles = {
        str(r): _read_column(v) if isinstance(v, dict) else v for r, v in record["roles"].items()
    }
    return {
        "formula": str(record["formula"]),
        "data": pd.DataFrame(columns, copy=False).set_axis(_read_index(record["index"])),
        "family": read_family(record["family"]),
        "formulas": dict(map(require_strings, record.get("formulas", []))),  # type: ignore[arg-type]
        "start": {str(entry["name"]): _read_start(entry) for entry in record["start"]},
        "bounds": {str(b["name"]): tuple(require_floats(b["ends"], 2)) for b in record["bounds"]},
        "extras": roles | {"design_info": _read_design_info(record.get("design"))},
    }


def _write_design_info(info: DesignInfo) -> Record:
    return {
        "strata": [*info.sampled_counts],
        "sampled_counts": np.array([*info.sampled_counts.values()], float),
        "replicate_scales": np.array(info.replicate_scales, float),
    }


def _read_design_info(record: Record | None) -> DesignInfo:
    if record is None:
        return DesignInfo()
    strata, scales = require_strings(record["strata"]), record["replicate_scales"]
    counts = require_floats(record["sampled_counts"], len(strata)).tolist()
    scales = require_floats(scales, len(scales)).tolist()
    return DesignInfo(dict(zip(strata, counts, strict=True)), tuple(scales))


def _write_start(name: str, start: Any) -> Record:
    if not isinstance(start, Mapping | pd.Series):
        return {"name": name, "levels": [], "values": np.array([start], float)}
    levels, values = zip(*start.items(), strict=True)
    labels = [*map(format_level_label, levels)]
    return {"name": name, "levels": labels, "values": np.array(values, float)}


def _read_start(record: Record) -> float | dict[str, float]:
    levels = require_strings(record["levels"])
    values = require_floats(record["values"], len(levels) or 1).tolist()
    return dict(zip(levels, values, strict=True)) if levels else values[0]


def _write_bounds(name: str, limits: Any) -> Record:
    low, high = (None, None) if limits is None else limits
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    return {"name": name, "ends": np.array([low, high], float)}


def _write_column(column: Column) -> Record:
    if column.missing is not None:
        values = column.get_operand()
        if isinstance(values, Factor):
            column = Column(values)
        elif values.dtype == object:
            column = Column(values.astype(float), exact_values=values)
        else:
            column = replace(column, values=values, exact_values=None)
    if isinstance(column.values, Factor):
        return {"type": "labels", "values": column.values.codes, "levels": [*column.values.levels]}
    kind = "dates" if column.is_date else "durations" if column.is_duration else "numbers"
    record: Record = {"type": kind, "values": column.values, "zoned": column.is_zoned}
    if (exact := column.exact_values) is None:
        return record
    if column.is_date:
        return record | {"ticks": exact.view(np.int64), "unit": np.datetime_data(exact.dtype)[0]}
    return record | {"digits": [*map(str, exact)]}


def _read_column(record: Record) -> Any:
    values = record["values"]
    match record["type"]:
        case "labels":
            return pd.Categorical.from_codes(values, require_strings(record["levels"]))
        case "dates":
            times = np.round(values * _MICROSECONDS_PER_DAY).astype("datetime64[us]")
            if "ticks" in record:
                times = record["ticks"].view(f"M8[{record['unit']}]")
            return pd.DatetimeIndex(times, tz="UTC").array if record.get("zoned") else times
        case "durations":
            return np.round(values * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        case "numbers" if "digits" in record:
            return np.array([*map(Decimal, require_strings(record["digits"]))], object)
        case "numbers":
            return np.asarray(values)
    raise ValueError("a column has an unknown type")


def _write_index(index: pd.Index) -> list[Record]:
    """One record for each of its levels. Labels that are not numbers or plain dates become text."""
    records = []
    for level in range(index.nlevels):
        labels = index.get_level_values(level)
        kind = labels.dtype.kind if isinstance(labels.dtype, np.dtype) else "O"
        record: Record = {"name": None if labels.name is None else str(labels.name)}
        if kind in "iufb":
            record |= {"type": "numbers", "values": labels.to_numpy()}
        elif kind == "M":
            record |= {"type": "times", "unit": labels.unit, "values": labels.asi8}
        else:
            record |= {"type": "text", "values": [str(label) for label in labels]}
        records.append(record)
    return records


def _read_index(records: list[Record]) -> pd.Index:
    levels = []
    for entry in records:
        values, is_time = entry["values"], entry["type"] == "times"
        values = values.view(f"M8[{entry['unit']}]") if is_time else values
        levels.append(pd.Index(values, name=entry["name"]))
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def validate_family(family: Family) -> None:
    """Raise `UnsupportedError` unless the registry restores ``family`` from its stored names."""
    if FAMILIES.get(family.name) is not type(family):
        raise UnsupportedError(
            f"The family {type(family).__name__} is your own code, and a saved file holds no code. "
            "Pickle the fit instead, or add the class to wilks.losses.registry.FAMILIES."
        )
    if isinstance(family, MultiPredictorFamily):
        return
    inverse_link, eta = collect_inverse_links().get(family.mean_name), np.linspace(0.1, 2, 7)
    if inverse_link is None or not np.allclose(inverse_link(eta), family.mean(eta), 1e-12, 0):
        raise UnsupportedError(
            f"The mean of {type(family).__name__} is not the one that '{family.link}' stands for "
            "in a saved file. Give its `link` a name of its own, or pickle the fit."
        )


def write_family(family: Family) -> Record:
    if isinstance(family, QuantileLevels):
        return {"name": family.name, "level": np.array(family.levels)}
    record: Record = {"name": family.name}
    for option in signature(type(family)).parameters:
        value = getattr(family, option)
        if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
            value = list(value)
        elif not isinstance(value, str | bool | None):
            value = np.array(value, float)  # since JSON has no infinity
        record[option] = value
    return record


def read_family(record: Record) -> Family:
    family_class: Any = get_registered(FAMILIES, "family", record["name"])
    options = {option: record[option] for option in signature(family_class).parameters}
    arrays = {k: v for k, v in options.items() if isinstance(v, np.ndarray)}
    numbers = {k: require_floats(v, *v.shape[:1]).tolist() for k, v in arrays.items()}
    return family_class(**options | numbers)
