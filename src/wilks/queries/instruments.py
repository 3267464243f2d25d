"""An instrumented model's first-stage table, and its lines in the summary."""

import pandas as pd

from wilks.errors import UnsupportedError
from wilks.inference.reduced_form import (
    FirstStageStatistics,
    compute_first_stage,
    run_overidentification_test,
)
from wilks.model import Model
from wilks.problem import InstrumentedProblem

FIRST_STAGE_COLUMNS = FirstStageStatistics._fields


def build_first_stage_table(model: Model) -> pd.DataFrame | None:
    """Return a row for each endogenous column, or None for a model without instruments."""
    if not isinstance(problem := model.problem, InstrumentedProblem):
        return None
    rows = compute_first_stage(problem, model.point)
    return pd.DataFrame(rows, list(problem.endogenous_names), list(FIRST_STAGE_COLUMNS))


def require_first_stage(table: pd.DataFrame | None) -> pd.DataFrame:
    if table is None:
        raise UnsupportedError(
            "The model has no instruments, so it has no first stage. Name them in the formula, as "
            "in 'y ~ x | price ~ z'."
        )
    return table.copy()


def describe_instruments(model: Model, first_stage: pd.DataFrame | None) -> dict[str, str]:
    """Return the summary's lines on the instruments' strength and on overidentification."""
    if first_stage is None or not isinstance(problem := model.problem, InstrumentedProblem):
        return {}
    fields = {}
    for name, row in first_stage.iterrows():
        text = f"F = {row['f_statistic']:.4g}"
        text += f", effective F = {row['effective_f']:.4g}" * (len(first_stage) == 1)
        text += f", conditional F = {row['conditional_f']:.4g}" * (len(first_stage) > 1)
        fields[f"First stage of {name}"] = text
    if problem.overidentification_count and not problem.is_exact(model.point):
        test = run_overidentification_test(problem, model.point)
        fields["Hansen's J"] = f"{test.statistic:.4g} on {test.df} df, p = {test.p_value:.3g}"
    return fields
