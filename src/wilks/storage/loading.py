"""From a document to its results, refitted and verified if it holds its data."""

from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import OptionError, WilksError, format_names, suppress_notices, warn_user
from wilks.estimation import fit_formula
from wilks.fitting.separation import ALLOWED_FACTORS, DROPS_SEPARATED_ROWS
from wilks.formula.checks.validation import disable_value_checks
from wilks.formula.expression import parse_expression
from wilks.formula.operations import Functions, validate_functions
from wilks.options import to_path, validate_flags
from wilks.parallel.threads import limit_blas_threads
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.queries.results import ModelResults, Results
from wilks.report.files import Destination
from wilks.storage.archive import VERSION, Record, get_release, translate_decode_errors
from wilks.storage.inputs import read_inputs
from wilks.storage.migration import migrate_document
from wilks.storage.prediction import StoredPredictor
from wilks.storage.stored_results import StoredResults
lazy from wilks.storage.designs import refit_design

REFIT_TOLERANCE = 1e-4
"""How far a refit may lie from the stored results, in standard errors or standard deviations."""

MAX_ESTIMATOR_DISTANCE = 1.0
"""In standard errors of the fitted values. Two estimators of one model differ by less on the same
rows, so a refit that is further from the stored predictions has other rows or functions."""

MAX_PROBE_ROWS = 2000
"""The number of rows at which the predictions of a refit are compared with the stored ones."""


class RefitMismatchError(Exception):
    """The stored rows no longer give the stored results."""


@limit_blas_threads()
def load_document(
    document: Record, path: Destination, functions: Functions | None, refit: bool = True
) -> Results:
    """Return the results in a document that was read from ``path``."""
    functions = validate_functions(functions)
    validate_flags(refit=refit)
    with translate_decode_errors(path):
        is_current = (document["version"], document["written_by"]) == (VERSION, get_release())
        document = migrate_document(document)
        has_data = document["data"] is not None and refit
        required = [str(f["name"]) for f in document["functions"] if has_data or f["predicts"]]
    if missing := [name for name in required if name not in functions]:
        raise OptionError(
            f"The formula calls your own {format_names(missing)}, and a saved file holds no code. "
            f"In Python, use wilks.load(path, functions={{'{missing[0]}': ...}})."
        )
    functions = {name: functions[name] for name in required}
    with translate_decode_errors(path):
        stored = StoredResults(document, functions)
        results = _restore_model(stored, path, functions, is_current) if has_data else stored
    if document["data"] is not None:
        results.source_path = to_path(path).resolve()
    return results


def _restore_model(
    stored: StoredResults, path: Destination, functions: Functions, is_current: bool
) -> Results:
    """Return the refit, or ``stored`` if the data do not fit it. Any difference gives a notice."""
    try:
        results, difference = refit_and_verify(stored, functions)
    except RefitMismatchError as mismatch:
        cause = "`functions` differ" if functions else "they were changed"
        warn_user(
            f"The data in '{path}' do not give its stored results, perhaps because {cause}: "
            f"{mismatch} The stored results were loaded, as if saved without keep_data."
        )
        return stored
    # The release that wrote a file computes the same table from the same maximizer.
    if difference := difference or find_difference(results, stored, with_table=not is_current):
        warn_user(
            f"The model in '{path}' was fitted again, and this release reports it differently: "
            f"{difference} For the stored numbers, use wilks.load(path, refit=False)."
        )
    return results


def refit_and_verify(
    stored: StoredResults, functions: Functions
) -> tuple[ModelResults, str | None]:
    """Fit a document's data, and describe how its predictions differ from the stored ones, if so.

    Raises `RefitMismatchError` if they differ by more than a change of estimator explains.
    """
    if "causal" in stored.document["data"]:
        return _refit_design(stored), None
    arguments, record = read_inputs(stored.document["data"]), stored.document["predictor"]
    terms = [
        t | {"accurate": t["accurate"] | True} if "accurate" in t else t for t in record["terms"]
    ]
    predictor = StoredPredictor(record | {"terms": terms}, functions)
    dropped = frozenset(parse_expression(factor["expression"]) for factor in record["set_aside"])
    separation = DROPS_SEPARATED_ROWS.set(bool(record.get("drops_separated_rows")))
    with separation, suppress_notices(), disable_value_checks(), ALLOWED_FACTORS.set(dropped):
        try:
            model = fit_formula(**arguments, missing=predictor.missing, functions=functions)
            assert isinstance(model, FormulaModel | QuantileLevelsModel)
            # Unused rows, such as those without weight, may have unknown levels.
            rows = model.get_row_indices()
            probes = arguments["data"].iloc[rows[:: 1 + len(rows) // MAX_PROBE_ROWS]]
            predicted, expected = (
                pd.Series(each.predict(probes).to_numpy().ravel()) for each in (model, predictor)
            )
        except WilksError as error:
            raise RefitMismatchError(error) from error
        # The rows dropped for missing values are not stored, but the summary counts them.
        fields = model.summary_fields | {"Rows": stored.summary.facts["Rows"]}
        # An older file holds durations as numbers, and must take both.
        source = model.specification._replace(stored_types=predictor.column_types)
        # The stored rows hold their lags as columns, which new rows do not.
        formula = replace(source.frame.formula, lag_index=predictor.lag_index)
        source = source._replace(frame=replace(source.frame, formula=formula))
        model = replace(model, title=stored.title, summary_fields=fields, specification=source)
        results = ModelResults(model)
    if results.nobs != stored.nobs:
        raise RefitMismatchError(f"they have {results.nobs} rows instead of {stored.nobs}.")
    tabulation_error = sum(term.get("largest_error", 0) for term in terms)
    tolerance = REFIT_TOLERANCE * expected.std(ddof=0) + 2 * tabulation_error
    if np.allclose(predicted, expected, 1e-9, tolerance, equal_nan=True):
        return results, None
    changes = predicted - expected
    difference = f"the predictions differ by up to {changes.abs().max():.3g}."
    # The variance of a fitted value is on average that of a residual times edf/n.
    fitted_variance = (
        model.compute_residuals().pow(2).mean(axis=None) * stored.get_edf() / len(rows)
    )
    is_close = changes.pow(2).mean() <= MAX_ESTIMATOR_DISTANCE**2 * fitted_variance
    if not (is_close and predicted.isna().equals(expected.isna())):
        raise RefitMismatchError(difference)
    return results, difference


def _refit_design(stored: StoredResults) -> ModelResults:
    """A causal design predicts nothing, so its estimates are compared."""
    try:
        results = refit_design(stored.document["data"])
    except WilksError as error:
        raise RefitMismatchError(error) from error
    if difference := find_difference(results, stored):
        raise RefitMismatchError(difference)
    results.model.summary_fields["Rows"] = stored.summary.facts["Rows"]
    return results


def find_difference(refit: Results, stored: Results, *, with_table: bool = False) -> str | None:
    """Describe how the parameters of ``refit`` differ from the stored ones, if they do."""
    if not refit.names.equals(stored.names):
        return "the parameters have other names."

    def compute_sandwich_errors(results: Results) -> Array:
        return np.sqrt(results.get_covariance(results.default_cov_type).diagonal())

    sizes, errors = np.abs(stored.get_maximizer().to_numpy()), compute_sandwich_errors(stored)
    tolerance = REFIT_TOLERANCE * np.where(np.isfinite(errors), errors, sizes) + 1e-9 * sizes
    quantities: dict[str, Callable[[Results], Any]] = {
        "uncorrected estimates": methodcaller("get_maximizer"),
        f"{stored.default_cov_type} standard errors": compute_sandwich_errors,
    }
    if with_table:
        quantities["estimates"] = methodcaller("get_params")
        quantities["standard errors"] = methodcaller("compute_std_errors")
    for quantity, get_values in quantities.items():
        changes = np.abs(get_values(refit) - get_values(stored))
        if (changes > tolerance).any():
            return f"the {quantity} differ by up to {np.nanmax(changes):.3g}."
    return None
