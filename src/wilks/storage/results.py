"""A fit's default results, with its curves and surfaces, to and from their records."""

import numpy as np
import pandas as pd

from wilks.queries.instruments import FIRST_STAGE_COLUMNS
from wilks.queries.results import DEFAULT_ALPHA, Results, TableOptions
from wilks.report.diagnosis import Diagnosis
from wilks.report.panels import (
    BALANCE_COLUMNS,
    BalancePanel,
    CurvePanel,
    CurveTrace,
    SurfacePanel,
    TermPanel,
)
from wilks.report.summary import Summary
from wilks.storage.archive import Record, require_floats, require_strings

_TABLE_COLUMNS = ("estimate", "std_error", "lower", "upper", "p_value", "df", "uncorrected")
_DIAGNOSIS_COLUMNS = ("bias", "se_ratio", "df", "asymmetry", "textbook_coverage", "fragile")

_BAND_COLUMNS = ("lower", "upper", "simultaneous_lower", "simultaneous_upper")
_CURVE_COLUMNS = ("estimate", "std_error", *_BAND_COLUMNS)


def write_results(results: Results) -> Record:
    table = results.build_table(None, TableOptions())
    summary = results.build_summary(None, TableOptions())
    return {
        "title": summary.title,
        "facts": [list(pair) for pair in summary.facts.items()],
        "nobs": results.nobs,
        "edf": float(results.get_edf()),
        "notices": list(results.notices),
        "summary_notices": list(summary.notices),
        "names": list(results.names),
        "nuisance_names": list(results.nuisance_names),
        "params": results.get_maximizer().to_numpy(float),
        "cov_type": results.default_cov_type,
        "covariance": results.get_covariance(results.default_cov_type).copy(),
        "table_covariance": results.get_covariance(None).copy(),
        "table": _write_columns(table, _TABLE_COLUMNS),
        **_write_first_stage(results.first_stage),
        "term_figures": [
            {"label": label, "figures": _write_statistics(dict(statistics))}
            for label, statistics in summary.curves.items()
        ],
        "curves": [
            {"label": label, **_write_curve(results.build_curve(label, DEFAULT_ALPHA))}
            for label in results.get_curve_names()
        ],
        "panels": [_write_panel(panel) for panel in results.build_panels(DEFAULT_ALPHA, None)],
        "diagnosis": _write_diagnosis(results.build_diagnosis(None, DEFAULT_ALPHA).remove_labels()),
    }


def read_summary(record: Record) -> Summary:
    """Return the summary with a row for every parameter."""
    names = pd.Index(list(require_strings(record["names"])))
    if not names.is_unique or not record["facts"]:
        raise ValueError("a parameter is named twice, or the model's description is missing")
    return Summary(
        title=str(record["title"]),
        facts={str(name): str(text) for name, text in record["facts"]},
        table=_read_columns(record["table"], _TABLE_COLUMNS, names),
        curves={str(t["label"]): _read_statistics(t["figures"]) for t in record["term_figures"]},
        notices=require_strings(record["summary_notices"]),
    )


def _write_first_stage(table: pd.DataFrame | None) -> Record:
    if table is None:
        return {}
    return {"first_stage": {"names": [*table.index], **_write_columns(table, FIRST_STAGE_COLUMNS)}}


def read_first_stage(record: Record | None) -> pd.DataFrame | None:
    if record is None:
        return None
    return _read_columns(record, FIRST_STAGE_COLUMNS, pd.Index(require_strings(record["names"])))


def _write_columns(table: pd.DataFrame, columns: tuple[str, ...]) -> Record:
    return {name: table[name].to_numpy(float) for name in columns}


def _read_columns(record: Record, columns: tuple[str, ...], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({name: require_floats(record[name], len(index)) for name in columns}, index)


def _write_statistics(statistics: dict[str, float]) -> Record:
    """As an array, since JSON has no NaN."""
    integers = [name for name, value in statistics.items() if isinstance(value, int | np.integer)]
    values = np.array([*statistics.values()], float)
    return {"names": [*statistics], "values": values, "whole": integers}


def _read_statistics(record: Record) -> dict[str, float]:
    names = require_strings(record["names"])
    pairs = zip(names, require_floats(record["values"], len(names)).tolist(), strict=True)
    return {name: int(value) if name in record["whole"] else value for name, value in pairs}


def _write_diagnosis(diagnosis: Diagnosis) -> Record:
    return {
        "table": _write_columns(diagnosis.table, _DIAGNOSIS_COLUMNS),
        # An exact move would give the residual of its row.
        "largest_moves": diagnosis.influential["move"].to_numpy(float).round(1),
        "effective_dimension": np.array(diagnosis.effective_dimension, float),
        "identifiability": np.array(diagnosis.identifiability, float),
        "critical_ratios": _write_statistics(diagnosis.critical_ratios),
        "small_bases": list(diagnosis.small_bases),
        "messages": list(diagnosis.messages),
    }


def read_diagnosis(record: Record, names: pd.Index) -> Diagnosis:
    shifts = require_floats(record["largest_moves"], len(names))
    return Diagnosis(
        table=_read_columns(record["table"], _DIAGNOSIS_COLUMNS, names).astype({"fragile": bool}),
        effective_dimension=float(require_floats(record["effective_dimension"])),
        critical_ratios=_read_statistics(record["critical_ratios"]),
        identifiability=float(require_floats(record["identifiability"])),
        influential=pd.DataFrame({"unit": None, "move": shifts}, names),
        small_bases=require_strings(record["small_bases"]),
        messages=require_strings(record["messages"]),
    )


def _write_curve(curve: pd.DataFrame) -> Record:
    columns = {name: curve[name].to_numpy(float) for name in _CURVE_COLUMNS if name in curve}
    return {"axis": _write_axis(curve.index), **columns}


def read_curve(record: Record) -> pd.DataFrame:
    axis = _read_axis(record["axis"])
    names = ["estimate", *(name for name in _CURVE_COLUMNS[1:] if name in record)]
    return pd.DataFrame({name: require_floats(record[name], len(axis)) for name in names}, axis)


def _write_panel(panel: TermPanel) -> Record:
    common: Record = {"label": panel.label, "note": panel.note}
    if isinstance(panel, CurvePanel):
        curves = [{"label": trace.name, **_write_curve(trace.curve)} for trace in panel.traces]
        for record, trace in zip(curves, panel.traces, strict=True):
            record |= {"style": trace.style} if trace.style else {}
        common |= {} if panel.reference is None else {"reference": _write_axis(panel.reference)}
        return {"kind": "curves", **common, "curves": curves}
    if isinstance(panel, BalancePanel):
        columns = _write_columns(panel.table, BALANCE_COLUMNS)
        return {"kind": "balance", **common, "names": [*panel.table.index], **columns}
    values = panel.values
    axes = [_write_axis(values.index), _write_axis(values.columns)]
    heights = values.to_numpy(float)
    return {"kind": "surface", **common, "axes": axes, "heights": heights, "map": panel.is_map}


def read_panel(record: Record) -> TermPanel:
    label, note = str(record["label"]), str(record["note"])
    if record["kind"] == "curves":
        traces = [
            CurveTrace(str(curve["label"]), read_curve(curve), style=str(curve.get("style", "")))
            for curve in record["curves"]
        ]
        reference = _read_axis(record["reference"]) if "reference" in record else None
        return CurvePanel(label, traces, note, reference)
    if record["kind"] == "balance":
        names = pd.Index(require_strings(record["names"]))
        return BalancePanel(label, _read_columns(record, BALANCE_COLUMNS, names), note)
    rows, columns = map(_read_axis, record["axes"])
    values = require_floats(record["heights"], len(rows), len(columns))
    is_map = bool(record.get("map"))
    return SurfacePanel(label, pd.DataFrame(values, rows, columns), note, is_map=is_map)


def _write_axis(axis: pd.Index) -> Record:
    dates = isinstance(axis, pd.DatetimeIndex)
    at = axis.as_unit("ms").asi8 if dates else axis.to_numpy()
    return {"variable": axis.name, "dates": dates, "at": at.astype(float)}


def _read_axis(record: Record) -> pd.Index:
    at = require_floats(record["at"], len(record["at"]))
    values = pd.to_datetime(at, unit="ms") if record["dates"] else at
    return pd.Index(values, name=str(record["variable"]))
