"""The rows of a design, and the columns that it adds to the user's formula."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from wilks.arrays import Array
from wilks.errors import FormulaError, OptionError, UnsupportedError, format_names
from wilks.formula.columns import Column
from wilks.formula.design_options import read_design_frame
from wilks.formula.expression import Name
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, MissingCodes, ParsedTerm, parse_formula
from wilks.formula.reading import read_frame
from wilks.model import Model
from wilks.parallel.partitions import is_partitioned
from wilks.terms.registry import TERMS


def read_design_rows(
    design_name: str,
    formula: str,
    data: Any,
    roles: Mapping[str, Any],
    missing: MissingCodes,
    required_roles: Collection[str],
) -> ModelFrame:
    """Read a response with linear covariates and fixed effects, and the columns of ``roles``."""
    parsed = parse_formula(formula, frozenset([*TERMS, "kernel", "ml"]), missing)
    if parsed.response is None:
        raise FormulaError(f"The formula '{formula}' has no response. Write it as 'y ~ 1'.")
    unsupported = [special.label for special in parsed.specials]
    features = {
        "instruments": parsed.instruments,
        "Surv()": parsed.status,
        "strata()": parsed.strata,
        "cbind()": parsed.trials,
        "lag()": parsed.has_lags,
    }
    if unsupported := unsupported + [name for name, value in features.items() if value]:
        raise UnsupportedError(
            f"wilks.{design_name} does not take {format_names(unsupported)}. Its formula has a "
            "numeric response, linear covariates and fixed effects, as in 'y ~ x | region'."
        )
    if is_partitioned(data):
        raise UnsupportedError(
            f"wilks.{design_name} needs its rows in memory. Read the columns into a table first."
        )
    if absent := [role for role in required_roles if roles.get(role) is None]:
        raise OptionError(f"wilks.{design_name} needs `{absent[0]}`. Give the name of a column.")

    def read_rows(source: Formula, extras: Mapping[str, Any]) -> ModelFrame:
        return read_frame(source, data, extras=extras, check=source is parsed)

    return read_design_frame(parsed, roles, read_rows)


def make_terms(*names: str) -> tuple[ParsedTerm, ...]:
    return tuple(ParsedTerm((Name(name),)) for name in names)


def list_covariates(frame: ModelFrame, roles: Collection[str]) -> tuple[ParsedTerm, ...]:
    """Return the linear terms, without the columns of ``roles``, which the design itself holds."""
    sources = frame.get_contents().sources
    own_terms = make_terms(*(sources[role] for role in roles if role in sources))
    return tuple(term for term in frame.formula.linear if term not in own_terms)


def get_role_name(frame: ModelFrame, role: str) -> str:
    """Return the name of the column in ``role``, or the role if an array was given."""
    return frame.get_contents().sources.get(role, role)


def add_columns(
    frame: ModelFrame,
    formula: Formula,
    columns: Mapping[str, Array | Factor],
    extras: Mapping[str, Column] = frozendict(),
) -> ModelFrame:
    """Return ``frame`` under another ``formula``, with further ``columns`` and ``extras``."""
    contents = frame.get_contents()
    added = {name: Column(values, is_categorical=True) for name, values in columns.items()}
    return replace(
        frame,
        formula=replace(formula, intercept=True),
        _columns={**contents.columns, **added},
        _extras={**contents.extras, **extras},
        _factors={},
    )


def describe_regression(
    model: Model, complete: ModelFrame, excluded_counts: Mapping[str, int]
) -> dict[str, str]:
    """Return the summary's lines on the rows of ``model``, with others counted by their reason."""
    used_count = round(model.problem.nobs)
    counts = {
        **excluded_counts,
        "set aside": complete.size - used_count - sum(excluded_counts.values()),
        "dropped for missing values": complete.total_rows - complete.size,
    }
    rows = f"{used_count} used" + "".join(f", {n} {reason}" for reason, n in counts.items() if n)
    hidden = {"Family", "Two-stage least squares"}
    if "sampling_weights" not in complete.roles:
        hidden.add("Weights")  # They are the design's own.
    return {k: v for k, v in model.summary_fields.items() if k not in hidden} | {"Rows": rows}
