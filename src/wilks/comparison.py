"""`compare`: the tables of several fits, joined."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from wilks.errors import FormulaError, OptionError, UnsupportedError, WilksError
from wilks.options import validate_choice, validate_count
from wilks.queries.labels import to_label_map
from wilks.report.comparison import UNCERTAINTY_FORMATS, Comparison
from wilks.report.summary import Summary
from wilks.report.text import format_cell
lazy from wilks.nonregular.result import NonregularFit
lazy from wilks.result import Fit

type AnyFit = Fit | NonregularFit


def compare(
    fits: Mapping[str, AnyFit] | Iterable[AnyFit],
    targets: str | Iterable[str] | Mapping[str, str] | None = None,
    *,
    show: str = "interval",
    decimals: int | None = None,
    method: str | None = None,
    cov_type: str | None = None,
    alpha: float = 0.05,
) -> Comparison:
    """Several fits side by side, a column each.

    Parameters
    ----------
    fits : list of fits, or dict from a column's heading to a fit
    targets : str, list of str, or dict from a row's label to one, optional
        Names or expressions, as in `Fit.table`. A fit that lacks one leaves its cell empty.
        By default, every reported parameter.
    show : {"interval", "std_error", "p_value"}
        What stands beneath each estimate.
    decimals : int, optional
        As in `Table`.
    method, cov_type, alpha
        As in `Fit.table`.

    Examples
    --------
    >>> import wilks
    >>> air = wilks.datasets.airquality()
    >>> fits = [wilks.fit(f"log(Ozone) ~ Wind + {t}", air) for t in ("Temp", "s(Temp)")]
    >>> wilks.compare(fits).table.xs("estimate", axis=1, level=1).notna().sum().tolist()
    [3, 2]
    """
    named = _name_fits(fits)
    validate_choice("show", show, UNCERTAINTY_FORMATS)
    if decimals is not None:
        validate_count("decimals", decimals, 0)

    def build_table(fit: AnyFit, target: str | None = None) -> pd.DataFrame:
        return fit.table(target, method=method, cov_type=cov_type, alpha=alpha)

    tables = {name: build_table(fit) for name, fit in named.items()}
    all_targets = {target: target for table in tables.values() for target in table.index}
    requested = all_targets if targets is None else to_label_map(targets)
    for target in requested.values() if targets is not None else ():
        errors: list[WilksError] = []
        for name, fit in named.items():
            try:
                if target not in tables[name].index:
                    tables[name].loc[target] = build_table(fit, target).iloc[0]
            except (FormulaError, OptionError) as error:
                errors.append(error)
            except UnsupportedError as error:
                # A fit stored without its data refuses alike what it lacks and what it cannot do.
                parameters = fit.uncorrected_params.index
                if any(_contains_name(target, parameter) for parameter in parameters):
                    raise
                errors.append(error)
        if len(errors) == len(named):
            raise errors[-1]
    rows = {name: fit_table.reindex(list(requested.values())) for name, fit_table in tables.items()}
    joined = pd.concat(rows, axis=1).set_axis(list(requested))
    summaries = {name: fit.summary() for name, fit in named.items()}
    titles = {name: " ".join(summary.title.split()) for name, summary in summaries.items()}
    footers = {name: _build_footer_fields(summaries[name], fit.nobs) for name, fit in named.items()}
    method_text = ", ".join(filter(None, [method, cov_type]))
    return Comparison(joined, titles, footers, show, alpha, method_text, decimals)


def _name_fits(fits: Mapping[str, AnyFit] | Iterable[AnyFit]) -> dict[str, AnyFit]:
    named = {}
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    elif isinstance(fits, Iterable):
        named = {f"({number})": fit for number, fit in enumerate(fits, 1)}
    if not named or not all(hasattr(f, "table") and hasattr(f, "nobs") for f in named.values()):
        raise OptionError("compare takes a list or a dict of fits, as in compare([first, second]).")
    return named


def _contains_name(expression: str, name: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", expression) is not None


def _build_footer_fields(summary: Summary, nobs: int) -> dict[str, str]:
    counts = {
        k: summary.facts[k] for k in ("Clusters", "Periods", "Time blocks") if k in summary.facts
    }
    curves = {f"edf of {term}": format_cell("edf", row) for term, row in summary.curves.items()}
    return {"Rows": str(nobs), **counts, **curves}
