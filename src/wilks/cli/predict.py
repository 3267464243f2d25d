"""``wilks predict``: from a saved fit and a file to a CSV table of predictions."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo
lazy import pandas as pd

from wilks.cli import options
from wilks.cli.options import ReadOptions, validate_outputs
from wilks.cli.output import collect_notices, print_notices, translate_data_errors
from wilks.cli.referenced_columns import ReferencedColumns, Role, find_referenced_columns
from wilks.errors import OptionError, UnsupportedError, warn_user
from wilks.options import validate_alpha
lazy from wilks.cli.reading import read_table
lazy from wilks.cli.rows import select_rows
lazy from wilks.formula.checks.validation import disable_value_checks
lazy from wilks.formula.lags import iter_source_names
lazy from wilks.report.files import protect_inputs
lazy from wilks.report.table import Table
lazy from wilks.result import Fit
lazy from wilks.storage.archive import FORMAT, read_archive
lazy from wilks.storage.loading import load_document


@options.expand_option_groups
def predict(
    saved: Annotated[Path, Argument(metavar="SAVED", help="A fit that --save or save() wrote.")],
    file: options.File,
    *,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this column to the output. Repeatable."),
    ] = None,
    interval: Annotated[
        str | None,
        Option(metavar="OF", help="mean or observation. Needs a fit saved with --keep-data."),
    ] = None,
    alpha: options.Alpha = 0.05,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    where: options.Where = None,
    settings: ReadOptions,
) -> None:
    """Predict the mean response for each row of FILE, and print CSV."""
    protect_inputs(saved, kind=FORMAT)
    validate_outputs({"--output": output}, file)
    validate_alpha(alpha)
    keep, where = list(dict.fromkeys(keep or ())), where or []
    with collect_notices() as notices:
        fit, model_columns, is_categorical = _load_fit(saved, with_data=interval is not None)
        used = find_referenced_columns(", ".join(where), *model_columns.names, labels=keep)
        source = read_table(file, used, settings)
        source.require_columns("--keep", keep)
        data = source.convert(model_columns).iloc[select_rows(source, where)]
        value_checks = disable_value_checks() if settings.declared_codes else nullcontext()
        with translate_data_errors(source.lines), value_checks:
            if interval is None:
                result = fit.predict(data)
                if not isinstance(result, pd.DataFrame):
                    result = result.to_frame("prediction")
                elif is_categorical:
                    result = result.rename(columns="P({})".format)
            else:
                result = fit.predict_interval(data, of=interval, alpha=alpha)
                result = result.rename(columns={"estimate": "prediction"})
                if "level" in result.index.names:
                    result = result.reset_index("level")
        if clashes := [name for name in keep if name in ("row", *result)]:
            raise OptionError(f"--keep '{clashes[0]}': the output has that column. Rename yours.")
        if count := result.index[result.iloc[:, -1].isna()].nunique():
            warn_user(f"{count} of {len(data)} rows have a missing value, and no prediction.")
        copied = pd.DataFrame({name: source.copy_verbatim(name) for name in keep}, data.index)
        text = Table(copied.join(result).rename_axis("row")).to_csv(output)
    if output is None:
        echo(text.encode(), nl=False)
    print_notices(notices)


def _load_fit(saved: Path, with_data: bool) -> tuple[Any, ReferencedColumns, bool]:
    """The fit, the columns that it reads, and whether it predicts the probabilities of levels.

    Its data are fitted again only if that is needed.
    """
    document = read_archive(saved)
    stored: Any = load_document(document | {"data": None}, saved, None)
    if stored.predictor is None:
        raise UnsupportedError(f"The model in '{saved}' has no response to predict.")
    # Each column is read as it was fitted, although a few new rows may suggest another type.
    formula_roles = find_referenced_columns(stored.title).roles
    columns, labels = stored.predictor.columns, stored.predictor.text_columns
    roles: dict[str, Role] = {}
    for name in columns:
        is_value = formula_roles.get(name, "value") == "value"
        roles[name] = "label" if name in labels else "value" if is_value else "key"
    computed = frozenset(columns).difference(labels)
    if (index := stored.predictor.lag_index) is not None:
        for name in filter(None, (*iter_source_names(columns), index.time, index.cluster)):
            roles.setdefault(name, formula_roles.get(name, "key"))
    needs_refit = with_data or not stored.predictor.is_exact
    fit = Fit(load_document(document, saved, None) if needs_refit else stored)
    return fit, ReferencedColumns(roles, computed), stored.predictor.is_categorical
