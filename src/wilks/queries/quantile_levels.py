"""What a fit of several quantiles adds: a test of equal slopes, and coefficients by level."""

from functools import partial

import pandas as pd

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.inference.analysis import Analysis
from wilks.inference.reported import get_centred_intervals
from wilks.problem import Target
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.queries.labels import INTERCEPT
from wilks.report.panels import CurvePanel, CurveTrace


def build_slope_differences(model: QuantileLevelsModel) -> list[Target]:
    """Return each reported slope at each further level, less that slope at the first level."""
    first, *others = model.models
    names = [name for name in model.first_model.problem.names if name != INTERCEPT]
    if not (names and others):
        raise OptionError("'equal_slopes' needs a covariate in the formula, and two levels.")
    pairs = [
        [model.problem.target(f"{k}[{n}]") for k in (label, first)]
        for label in others
        for n in names
    ]
    return [Target(f"{a.name} - {b.name}", partial(_evaluate_difference, a, b)) for a, b in pairs]


def _list_reported_names(model: QuantileLevelsModel) -> list[str]:
    first = model.first_model
    return [name for name in first.problem.names if name not in first.nuisance_names]


def _evaluate_difference(left: Target, right: Target, coef: Array) -> tuple[float, Array]:
    (value, gradient), (subtrahend, other) = left.evaluate(coef), right.evaluate(coef)
    return value - subtrahend, gradient - other


def build_level_panels(
    model: QuantileLevelsModel, analysis: Analysis, alpha: float
) -> list[CurvePanel]:
    """Return a panel for each coefficient: its estimate and interval at each level."""
    index, panels = pd.Index(model.problem.levels, name="quantile level"), []
    for name in _list_reported_names(model):
        targets = [model.problem.target(f"{label}[{name}]") for label in model.models]
        rows = [
            (i.estimate, *i.compute_limits(alpha)) for i in get_centred_intervals(analysis, targets)
        ]
        curve = pd.DataFrame(rows, index, ["estimate", "lower", "upper"])
        panels.append(CurvePanel(name, [CurveTrace(name, curve)]))
    return panels
