"""The figures of kind "survival" and "proportional_hazards"."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from wilks.errors import OptionError, UnsupportedError, suggest_name
from wilks.losses.partial import Cox
from wilks.model import Model
from wilks.problems.regression.model import RegressionModel
from wilks.queries.survival.curves import (
    SurvivalCurves,
    get_follow_up_times,
    require_survival_model,
)
from wilks.queries.survival.estimators import CoxEstimator
from wilks.queries.survival.proportional_hazards import ProportionalHazardsCheck
from wilks.queries.survival.rows import build_populations, get_fitted_strata
from wilks.report.figures.survival import draw_schoenfeld_residuals, draw_survival_curves

MAX_PLOTTED_TIMES, MAX_PANELS = 200, 12


def plot_survival(
    figure: Figure, model: Model, variables: list[str], alpha: float, redact: Callable[[str], str]
) -> None:
    """Draw the curves standardized to each level of one variable, each over its follow-up."""
    if len(variables) > 1:
        raise OptionError("The survival figure compares the levels of one variable. Name one.")
    curves = SurvivalCurves(model, None, alpha)
    fitted, is_step = curves.model, isinstance(curves.estimator, CoxEstimator)
    populations = build_populations(fitted, next(iter(variables), None), None)
    follow_up, strata, tables = get_follow_up_times(fitted), get_fitted_strata(fitted), {}
    for level, rows in populations.levels.items():
        is_followed = np.isin(strata, rows.stratum)
        start, end = min(0, follow_up.min()), follow_up[is_followed].max()
        times = np.unique(follow_up[is_followed & (fitted.sample.status == 1)])
        if not is_step or len(times) > MAX_PLOTTED_TIMES:
            times = np.linspace(start, end, MAX_PLOTTED_TIMES)
        single, grid = populations._replace(levels={level: rows}), np.union1d([start, end], times)
        label = f"{populations.name} = {level}" if populations.name else level
        tables[redact(label)] = curves.tabulate_populations(single, grid)
    title = "standardized survival" if fitted.formula.predictors else "survival"
    draw_survival_curves(
        figure, tables, (str(fitted.formula.response), title), alpha, is_step=is_step
    )


def choose_residual_figure(model: Model) -> str | None:
    """Return the kind of figure that replaces a Cox model's residual diagnostics.

    Its fitted counts depend on the response, so residuals against them would always show a trend.
    """
    if not (isinstance(model, RegressionModel) and isinstance(model.family, Cox)):
        return None
    return "proportional_hazards" if len(model.point.coef) else "survival"


def plot_proportional_hazards(figure: Figure, model: Model, names: list[str], alpha: float) -> None:
    panels = ProportionalHazardsCheck(model).build_panels(alpha)
    if unknown := [name for name in names if name not in panels]:
        raise OptionError(
            f"The model has no parameter '{unknown[0]}'. {suggest_name(unknown[0], panels)}"
        )
    if not panels:
        raise UnsupportedError("The figure shows linear terms. Use test('proportional_hazards').")
    time_label = str(require_survival_model(model, "event times").formula.response)
    selected = {name: panels[name] for name in names or [*panels][:MAX_PANELS]}
    draw_schoenfeld_residuals(figure, selected, time_label, alpha)
