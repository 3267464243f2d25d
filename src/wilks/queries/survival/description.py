"""A survival model's lines in the summary."""

from bisect import bisect_left
from functools import cache

import numpy as np

from wilks.arrays import Array
from wilks.problems.regression.model import RegressionModel
from wilks.queries.survival.curves import ROUNDING_TOLERANCE, SurvivalCurves, get_follow_up_times
from wilks.queries.survival.estimators import SurvivalRows
from wilks.queries.survival.rows import get_fitted_strata

MAX_DESCRIBED_STRATA = 12


def describe_follow_up(model: RegressionModel, alpha: float) -> dict[str, str]:
    """Return the number of events and, for Kaplan-Meier curves, each median with its interval."""
    sample, strata = model.sample, get_fitted_strata(model)
    assert sample.status is not None
    events = sample.status if sample.count is None else sample.status * sample.count
    fields, labels = {"Events": f"{events.sum():.0f}"}, sample.stratum_labels
    if len(model.point.coef) or model.formula.offsets:
        return fields
    estimator = "Kaplan-Meier, with log-log intervals"
    fields["Family"] = model.summary_fields["Family"].replace(str(model.family), estimator)
    if len(labels) > MAX_DESCRIBED_STRATA:
        return fields
    curves, follow_up = SurvivalCurves(model, None, alpha), get_follow_up_times(model)
    for code, label in enumerate(labels or [None]):
        times = np.unique(follow_up[(strata == code) & (events > 0)])
        row = SurvivalRows(np.empty((0, 1)), np.zeros(1), np.array([code]))
        median, lower, upper = _find_medians(curves, row, times)
        fields["Median" if label is None else f"Median[{label}]"] = f"{median} ({lower}, {upper})"
    return fields


def _find_medians(curves: SurvivalCurves, row: SurvivalRows, times: Array) -> list[str]:
    """Return where the curve and its two limits reach 1/2; the midpoint if one rests there."""
    evaluate = cache(lambda time: -curves.compute_row_intervals(row, time)[:, 0])

    def find_median(j: int) -> str:
        levels = -0.5 - ROUNDING_TOLERANCE, -0.5 + ROUNDING_TOLERANCE
        indices = (bisect_left(times, level, key=lambda t: evaluate(t)[j]) for level in levels)
        reached = [times[index] for index in indices if index < len(times)]
        return f"{np.mean(reached):.4g}" if reached else "not reached"

    return [find_median(j) for j in range(3)]
