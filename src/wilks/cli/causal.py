"""The subcommands of the causal designs. Their output is that of ``wilks fit``."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wilks
from wilks.cli import options
from wilks.cli.fit import OutputOptions, run_model
from wilks.cli.model_options import IntervalMethodOptions
from wilks.cli.options import ReadOptions, define_option
from wilks.cli.output import translate_data_errors
from wilks.cli.referenced_columns import find_referenced_columns
lazy from wilks.cli.reading import read_table
lazy from wilks.cli.rows import select_rows

Formula = Annotated[
    str, Argument(metavar="FORMULA", help='The response and any covariates, in quotes: "y ~ 1".')
]


@dataclass(kw_only=True)
class SamplingOptions:
    """The options that every design takes."""

    cluster: list[str] = define_option("COLUMN", "Labels of independent groups. Repeatable.", ())
    sampling_weights: str | None = define_option("COLUMN", "Survey or population weights.")


@dataclass(kw_only=True)
class EffectOptions:
    """The options of `wilks.treatment_effect` that name no column, or need not."""

    estimand: str = define_option("NAME", "ate (the default), att or ato.", "ate")
    scale: str = define_option("NAME", "difference (the default) or ratio.", "difference")
    propensity: str | None = define_option("FORMULA|COLUMN", 'As in "~ age", or known values.')
    family: str | None = define_option("NAME", "That of the outcome models.")
    learner: list[str] = define_option(
        "NAME", "For ml(): lasso, splines, boosting. Repeatable.", ()
    )
    folds: str | None = define_option("COUNT|COLUMN", "For ml(): 5, or each row's fold.")
    fold_seed: int | None = define_option("NUMBER", "For ml(): the seed of folds and learners; 0.")


@options.expand_option_groups
def treatment_effect(
    file: options.File,
    formula: Formula,
    *,
    treatment: Annotated[str, Option(metavar="COLUMN", help="The binary treatment.")],
    effect: EffectOptions,
    strata: Annotated[str | None, Option(metavar="COLUMN", help="A survey's strata.")] = None,
    freq_weights: Annotated[str | None, Option(metavar="COLUMN", help="Counts of rows.")] = None,
    sampling: SamplingOptions,
    intervals: IntervalMethodOptions,
    alpha: options.Alpha = 0.05,
    json: options.Json = False,
    output: OutputOptions,
    where: options.Where = None,
    settings: ReadOptions,
) -> None:
    """Estimate the average effect of a binary treatment, doubly robustly."""
    arguments: dict[str, Any] = vars(effect) | {"learner": [*effect.learner] or None}
    arguments["seed"] = arguments.pop("fold_seed")
    values = {"treatment": treatment, "freq_weights": freq_weights}
    if (effect.folds or "").isdecimal():
        arguments["folds"] = int(arguments["folds"])
    else:
        values["folds"] = arguments.pop("folds")
    if "~" not in (effect.propensity or ""):
        values["propensity"] = arguments.pop("propensity")
    design, labels = (
        partial(wilks.treatment_effect, **arguments),
        {"strata": strata} if strata else {},
    )
    source = file, formula, sampling, where, settings, arguments.get("propensity", "")
    fit = partial(fit_design_file, design, values, labels, *source)
    run_model(fit, file, formula, intervals, alpha, json, output)


@options.expand_option_groups
def discontinuity(
    file: options.File,
    formula: Formula,
    *,
    running: Annotated[str, Option(metavar="COLUMN", help="The running variable.")],
    cutoff: Annotated[str, Option(metavar="VALUE", help="A number, or a date as 2020-01-31.")],
    treatment: Annotated[str | None, Option(metavar="COLUMN", help="For a fuzzy design.")] = None,
    bandwidth: Annotated[float | None, Option(metavar="NUMBER", help="Or automatic.")] = None,
    kernel: Annotated[str, Option(metavar="NAME", help="Or epanechnikov, uniform.")] = "triangular",
    sampling: SamplingOptions,
    intervals: IntervalMethodOptions,
    alpha: options.Alpha = 0.05,
    json: options.Json = False,
    output: OutputOptions,
    where: options.Where = None,
    settings: ReadOptions,
) -> None:
    """Estimate the effect at a cutoff of a running variable (regression discontinuity)."""
    position: str | float = cutoff
    with suppress(ValueError):
        position = float(cutoff)
    columns = {"running": running, "treatment": treatment}
    design = partial(wilks.discontinuity, cutoff=position, bandwidth=bandwidth, kernel=kernel)
    fit = partial(fit_design_file, design, columns, {}, file, formula, sampling, where, settings)
    run_model(fit, file, formula, intervals, alpha, json, output)


@options.expand_option_groups
def event_study(
    file: options.File,
    formula: Formula,
    *,
    unit: Annotated[str, Option(metavar="COLUMN", help="Labels of the units.")],
    time: Annotated[str, Option(metavar="COLUMN", help="Each row's period.")],
    adoption: Annotated[str, Option(metavar="COLUMN", help="First treated time; empty if never.")],
    sampling: SamplingOptions,
    intervals: IntervalMethodOptions,
    alpha: options.Alpha = 0.05,
    json: options.Json = False,
    output: OutputOptions,
    where: options.Where = None,
    settings: ReadOptions,
) -> None:
    """Estimate the effects of a treatment that units adopt at different times."""
    columns = {"time": time, "adoption": adoption}, {"unit": unit}
    fit = partial(
        fit_design_file, wilks.event_study, *columns, file, formula, sampling, where, settings
    )
    run_model(fit, file, formula, intervals, alpha, json, output)


def fit_design_file(
    design: Callable[..., Any],
    value_columns: Mapping[str, str | None],
    label_columns: Mapping[str, str],
    file: Path,
    formula: str,
    sampling: SamplingOptions,
    where: Sequence[str] | None,
    settings: ReadOptions,
    second_formula: str = "",
) -> Any:
    """Call ``design`` on the rows of ``file``. The mappings are from its options to columns."""
    values = {**value_columns, "sampling_weights": sampling.sampling_weights}
    labels, conditions = [*label_columns.values(), *sampling.cluster], [*(where or ())]

    def find_columns(*expressions: str) -> Any:
        text = ", ".join(filter(None, [*expressions, second_formula]))
        return find_referenced_columns(text, *values.values(), labels=labels)

    source = read_table(file, find_columns(formula, *conditions), settings)
    data = source.convert(find_columns(formula)).iloc[select_rows(source, conditions)]
    cluster, missing = [*sampling.cluster] or None, settings.declared_codes
    with translate_data_errors(source.lines):
        return design(formula, data, **values, **label_columns, cluster=cluster, missing=missing)
