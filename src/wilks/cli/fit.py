"""``wilks fit``: from a file and a formula to a table of estimates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, echo

import wilks
from wilks.cli import options
from wilks.cli.model_options import IntervalMethodOptions, ModelOptions
from wilks.cli.options import ReadOptions, define_option, validate_outputs
from wilks.cli.output import collect_notices, print_json, print_notices, translate_data_errors
from wilks.cli.referenced_columns import find_referenced_columns
from wilks.errors import OptionError
from wilks.options import validate_alpha
lazy from wilks.cli.reading import open_streamed_source, read_table
lazy from wilks.cli.rows import filter_parquet, select_rows
lazy from wilks.report.table import Table
lazy from wilks.report.text import is_corrected

TABLE_WRITERS = {".csv": "to_csv", ".md": "to_markdown", ".tex": "to_latex"}


@dataclass(kw_only=True)
class OutputOptions:
    """What to report, and the files to write."""

    target: list[str] = define_option("EXPRESSION", "Report this, as in b1/b2. Repeatable.", ())
    table: Path | None = define_option("FILE", "Write the table: .csv, .md or .tex.")
    report: Path | None = define_option("FILE", "Write a report as one HTML file.")
    save: Path | None = define_option("FILE", "Store the fit, for wilks predict.")
    keep_data: bool = define_option(None, "Store the rows with it.", False)
    identifiers: bool = define_option(None, "Name rows and clusters in --report and --save.", False)


@options.expand_option_groups
def fit(
    file: options.File,
    formula: Annotated[
        str, Argument(metavar="FORMULA", help='The model, in quotes: "log(y) ~ x + s(u)".')
    ],
    *,
    model: ModelOptions,
    intervals: IntervalMethodOptions,
    alpha: options.Alpha = 0.05,
    json: options.Json = False,
    output: OutputOptions,
    where: options.Where = None,
    settings: ReadOptions,
) -> None:
    """Fit a regression to the table in FILE, and print estimates with intervals."""
    fit_file = partial(_fit_file, file, formula, model, where or [], settings)
    run_model(fit_file, file, formula, intervals, alpha, json, output)


def run_model(
    fit_file: Callable[[], Any],
    file: Path,
    formula: str,
    intervals: IntervalMethodOptions,
    alpha: float,
    json: bool,
    output: OutputOptions,
) -> None:
    """Check the ``output`` options, call ``fit_file``, and print and write its `Fit`."""
    paths = {"--table": output.table, "--report": output.report, "--save": output.save}
    validate_outputs(paths, file)
    writer = output.table and TABLE_WRITERS.get(output.table.suffix.lower())
    if output.table and not writer:
        raise OptionError(
            f"--table writes .csv, .md or .tex files, and '{output.table}' is none of them."
        )
    if output.keep_data and output.save is None:
        raise OptionError("--keep-data says what --save stores. Add --save FILE.")
    validate_alpha(alpha)
    inference = intervals.build_arguments() | {"alpha": alpha}
    with collect_notices() as notices:
        result = fit_file()
        if output.save is not None:
            result.save(output.save, output.keep_data, identifiers=output.identifiers)
        if output.report is not None:
            result.report(output.report, alpha=alpha, identifiers=output.identifiers)
        if json or output.target or writer:
            table = result.table(output.target or None, **inference)
        summary = "" if json else str(result.summary(**inference))
        if writer:
            getattr(Table(table), writer)(output.table)
    if json:
        rows = table.to_dict(orient="index")
        document = {
            "formula": formula,
            "nobs": int(result.nobs),
            "edf": float(result.edf),
            "alpha": alpha,
            "params": (result.table(**inference) if output.target else table)["estimate"].to_dict(),
            "uncorrected_params": result.uncorrected_params.to_dict(),
            "corrected": [name for name, row in rows.items() if is_corrected(row)],
            "table": rows,
            "notices": list(dict.fromkeys([*notices, *result.notices])),
        }
        print_json(document)
    else:
        echo(f"{summary}\n\nTargets\n{Table(table)}" if output.target else summary)
    # The summary has the fit's own notices already.
    print_notices(notice for notice in notices if json or notice not in result.notices)


def _fit_file(
    file: Path, formula: str, model: ModelOptions, where: list[str], settings: ReadOptions
) -> Any:
    """The `Fit` of the rows of ``file`` that meet every condition in ``where``."""
    arguments, numeric, labels = model.build_arguments(), model.numeric_columns, model.label_columns
    expressions = ", ".join(
        filter(None, [formula, *model.parse_formulas().values(), model.subpopulation])
    )
    used = find_referenced_columns(", ".join([expressions, *where]), *numeric, labels=labels)
    data: Any
    if files := open_streamed_source(file, used, settings):
        data, lines = filter_parquet(files, where, settings.missing), None
        arguments["missing"] = settings.missing or None
    else:
        source = read_table(file, used, settings)
        rows, lines = select_rows(source, where), source.lines
        model_columns = find_referenced_columns(expressions, *numeric, labels=labels)
        data = source.convert(model_columns).iloc[rows]
        arguments["missing"] = settings.declared_codes
        columns: list[Any] = list(labels)
        for j, name in enumerate(labels):
            if name in source.names and model_columns.roles[name] != "label":
                # The formula's numbers may merge labels, such as 1.1 and 1.10.
                verbatim = source.convert(find_referenced_columns("", labels=[name]))[name].iloc[
                    rows
                ]
                columns[j] = verbatim if verbatim.nunique() > data[name].nunique() else name
        arguments["strata"] = columns.pop() if model.strata else None
        arguments["cluster"] = columns or None
        del source  # The file's text is larger than the columns.
    with translate_data_errors(lines):
        return wilks.fit(formula, data, **arguments)
