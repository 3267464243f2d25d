"""From `Results` to a file, without what would identify a row or disclose its values."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wilks.causal.model import CausalModel
from wilks.errors import DataError, OptionError, UnsupportedError, format_names, warn_user
from wilks.formula.expression import Call
from wilks.formula.operations import Functions
from wilks.model import Model
from wilks.options import validate_flags
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.queries.identifiers import Identifiers, find_identifiers
from wilks.queries.results import DEFAULT_ALPHA, Results
from wilks.report.files import Destination, validate_output_path
from wilks.storage.archive import FORMAT, Record, get_release, write_archive
from wilks.storage.components import write_components
from wilks.storage.digests import digest_levels, read_identifiers
from wilks.storage.inputs import validate_family, write_inputs
from wilks.storage.loading import RefitMismatchError, find_difference, refit_and_verify
from wilks.storage.results import write_results
from wilks.storage.stored_results import StoredResults
from wilks.storage.tabulation import smooth_columns
from wilks.storage.terms import merge_predictors, write_predictor
from wilks.storage.withholding import ADVICE, Withheld, find_withheld
from wilks.terms.term import qualify_name
lazy from wilks.problems.cross_fitting.model import DerivedModel
lazy from wilks.storage.designs import write_design


def save_results(results: Results, path: Destination, keep_data: bool, identifiers: bool) -> Path:
    """Write ``results`` in the newest version of the format."""
    validate_flags(keep_data=keep_data, identifiers=identifiers)
    if validate_output_path(path, replaceable_kind=FORMAT) == results.source_path and not keep_data:
        raise OptionError(
            f"'{path}' is the input of this fit, and its data would be lost. Choose another name, "
            "or pass keep_data=True."
        )
    if isinstance(results, StoredResults) and not keep_data:
        if not identifiers:
            _check_anonymous(results.document)
        return write_archive(path, results.document | {"data": None})
    model = results.require_data().model
    if keep_data and not isinstance(model, CausalModel | QuantileLevelsModel):
        if isinstance(model, DerivedModel):
            raise model.make_no_formula_error("saved form with data")
        if not isinstance(model, FormulaModel):
            raise UnsupportedError(
                "keep_data=True is for formulas. This model is a Python function, and a saved file "
                "holds no code. Leave keep_data out to store the results, or pickle the fit."
            )
        model.require_rows("keep_data=True")
    document: Record = {
        "written_by": get_release(),
        "identifiers": bool(keep_data or identifiers),
        "functions": [],
        "predictor": None,
        "results": write_results(results)
        | write_components(results.get_variance_components(DEFAULT_ALPHA)),
        "data": None,
    }
    if isinstance(model, FormulaModel | QuantileLevelsModel):
        _add_model(document, model, keep_data)
    elif keep_data:
        _add_data(document, model)
    return write_archive(path, document)


def _add_model(
    document: Record, model: FormulaModel | QuantileLevelsModel, keep_data: bool
) -> None:
    """Add the predictor and either the data or the notices of what the file omits."""
    parts = [*model.models.values()] if isinstance(model, QuantileLevelsModel) else [model]
    validate_family(parts[0].family)
    omitted = [None if document["identifiers"] else find_withheld(part) for part in parts]
    records, withheld = [*map(write_predictor, parts, omitted, strict=True)], omitted[0]
    document["functions"], document["predictor"] = _list_called_functions(parts[0]), records[0]
    if isinstance(model, QuantileLevelsModel):
        document["predictor"] = merge_predictors(model.specification.family, records)
        if withheld is not None:
            # The levels share their rows, so the same parameters rest on a single one.
            names = [qualify_name(level, name) for level in model.models for name in withheld.names]
            withheld = withheld._replace(names=names)
    if keep_data:
        _add_data(document, model)
        return
    if withheld is not None:
        _redact_document(document, find_identifiers(model), withheld)
    for notice in _describe_omissions(document, model.problem.names):
        warn_user(notice)
        for key in ("notices", "summary_notices"):
            document["results"][key].append(notice)


def _add_data(document: Record, model: Model) -> None:
    functions: Functions = {}
    if isinstance(model, FormulaModel | QuantileLevelsModel):
        document["data"] = write_inputs(model.specification)
        functions = model.specification.frame.functions
    elif isinstance(model, CausalModel):
        document["data"] = write_design(model)
    stored = StoredResults(document, functions)
    try:
        refit, difference = refit_and_verify(stored, functions)
        difference = difference or find_difference(refit, stored)
    except RefitMismatchError as mismatch:
        difference = str(mismatch)
    if difference:
        raise DataError(
            f"The table has changed since the model was fitted: {difference} Fit it again, or "
            "save without keep_data."
        )


def _check_anonymous(document: Record) -> None:
    """Refuse to pass on what a file disclosed, which cannot be removed without the data."""
    predictor = document["predictor"]
    if predictor is None or not document["identifiers"]:
        return
    if read_identifiers(predictor).columns or any("accurate" in t for t in predictor["terms"]):
        raise UnsupportedError(
            "The file of this fit holds the labels of groups or the details of a kernel() curve. "
            "Pass identifiers=True to copy them, or fit the model again and save that."
        )


def _list_called_functions(model: FormulaModel) -> list[Record]:
    """The user's functions that the formula calls, and whether predicting needs them."""
    formula = model.formula
    functions: dict[str, bool] = {}
    for side, predicts in ((formula.outcomes, False), (formula.predictors, True)):
        calls = (node for each in side for node in each.walk() if isinstance(node, Call))
        functions |= {call.function: predicts for call in calls if call.function in model.functions}
    return [{"name": name, "predicts": predicts} for name, predicts in functions.items()]


def _redact_document(document: Record, identifiers: Identifiers, withheld: Withheld) -> None:
    """Redact in place a document whose predictor was written with ``withheld``."""
    predictor, results = document["predictor"], document["results"]
    _clear_estimates(results, withheld.names)
    # The panel of a random effect shows the effects that were withheld.
    changed = {term.get("label") for term in (predictor["withheld"] or {}).get("terms", [])}
    results["panels"] = [panel for panel in results["panels"] if panel["label"] not in changed]
    tables = {term["label"]: term for term in predictor["terms"] if term["kind"] == "table"}
    for table in tables.values():
        table["pieces"][~table["accurate"]] = 0
    for curve in (curve for curve in results["curves"] if curve["label"] in tables):
        names = [name for name in curve if name not in ("label", "axis")]
        columns = np.column_stack([curve[name] for name in names])
        smoothed = smooth_columns(curve["axis"]["at"], columns, results["nobs"])
        curve |= zip(names, smoothed.T, strict=True)
    # The notice of a level that was set aside tells its response.
    identifiers.add_factor(sorted(set().union(*withheld.levels)))
    document["results"] = _redact_strings(results, identifiers)
    digest_levels(predictor, identifiers)


def _describe_omissions(document: Record, names: Sequence[str]) -> Iterator[str]:
    """A notice for each way in which the loaded fit falls short of the one with these ``names``."""
    predictor = document["predictor"]
    if predictor["withheld"] or any(None in each["means"] for each in predictor["set_aside"]):
        yield (
            "Some estimates rest on a single row, as in a level with one row, and would disclose "
            f"its response. The file omits them and cannot predict from them. {ADVICE}"
        )
    stored_names = document["results"]["names"]
    if renamed := [new for new, old in zip(stored_names, names, strict=True) if new != old]:
        yield (
            f"The file numbers the groups in {format_names(renamed, 2)}, whose labels are "
            "identifiers. Save the original fit with identifiers=True to keep them."
        )
    for term in predictor["terms"]:
        if "accurate" in term and not term["accurate"].all():
            yield (
                f"Without its rows {term['label']} is stored as a smooth approximation, which is "
                f"too inaccurate to predict from in {1 - term['accurate'].mean():.0%} of its "
                "pieces. Save the original fit with keep_data=True to predict everywhere."
            )


def _clear_estimates(results: Record, names: Sequence[str]) -> None:
    is_withheld, diagnosis = np.isin(results["names"], names), results["diagnosis"]
    for record, keys in (
        (results, ["params", "covariance", "table_covariance"]),
        (results["table"], results["table"]),
        (diagnosis, ["largest_moves"]),
        (diagnosis["table"], diagnosis["table"]),
    ):
        record |= {key: np.where(is_withheld, np.nan, record[key]) for key in keys}
    results["covariance"][is_withheld] = results["table_covariance"][is_withheld] = np.nan


def _redact_strings(node: Any, identifiers: Identifiers) -> Any:
    if isinstance(node, dict):
        return {k: v if k == "title" else _redact_strings(v, identifiers) for k, v in node.items()}
    if isinstance(node, list):
        return [_redact_strings(item, identifiers) for item in node]
    return identifiers.redact_text(node) if isinstance(node, str) else node
