"""A model's parameters and targets as labelled tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.inference.analysis import Analysis
from wilks.inference.bootstrap import Bootstrap, BootstrapPlan
from wilks.inference.bootstrap_intervals import format_failure_notice
from wilks.inference.covariance import compute_covariance, get_default_sandwich, resolve_cov_type
from wilks.inference.estimability import describe_unestimable
from wilks.inference.influence import compute_influence
from wilks.inference.interval import Interval, LinearizedTargets
from wilks.inference.reported import centre_interval
from wilks.model import Model
from wilks.problem import Target
from wilks.report.estimates import EstimateRow, build_estimate_table
from wilks.report.notices import Notices
from wilks.targets import find_targets


def compute_target_covariance(
    analysis: Analysis, targets: list[Target], cov_type: str | None, *, is_masked: bool = True
) -> Array:
    """With ``is_masked``, NaN for the targets whose variance the residuals cannot estimate."""
    problem, point = analysis.problem, analysis.expected_point
    cov_type = resolve_cov_type(problem, cov_type)[1]
    if not targets:
        return np.empty((0, 0))
    linearized = LinearizedTargets.from_point(point, targets)
    if not is_masked:
        return compute_covariance(problem, point, linearized.gradients, cov_type)
    matrix, unestimable = linearized.compute_checked_covariance(problem, point, cov_type)
    matrix[unestimable] = matrix[:, unestimable] = np.nan
    return matrix


def build_interval_table(
    intervals: Sequence[Interval], coef: Array, alpha: float, notices: Notices
) -> pd.DataFrame:
    """``coef`` is the maximizer."""
    intervals = [centre_interval(interval, coef) for interval in intervals]
    rows = [EstimateRow.from_interval(i, alpha, i.target.evaluate(coef)[0]) for i in intervals]
    return build_estimate_table(_emit_notices(intervals, notices), rows)


def build_limits_table(
    intervals: Sequence[Interval], coef: Array, alpha: float, notices: Notices
) -> pd.DataFrame:
    """The confidence limits alone, since a p-value may cost a constrained fit."""
    rows = [centre_interval(interval, coef).compute_limits(alpha) for interval in intervals]
    limits = np.reshape(rows, (-1, 2))
    return pd.DataFrame(limits, _emit_notices(intervals, notices), ["lower", "upper"])


def _emit_notices(intervals: Sequence[Interval], notices: Notices) -> list[str]:
    """Emit the intervals' notices, and return the targets' names."""
    notices.add_reasons((interval.target.name, interval.notice) for interval in intervals)
    return [interval.target.name for interval in intervals]


def build_replicate_table(model: Model, plan: BootstrapPlan, notices: Notices) -> pd.DataFrame:
    problem, targets = model.problem, find_targets(model.problem, None)
    replicates = Bootstrap(problem, model.point, targets, plan).draw_estimates()
    table = pd.DataFrame(replicates, columns=list(problem.names))
    table.attrs["failed"] = failed = int(np.isnan(replicates).any(axis=1).sum())
    if failed:
        notices.add(
            f"{format_failure_notice(failed, plan.reps)} for some parameters, which are NaN there."
        )
    if targets:
        # Reweighting a unit of leverage 1 does not move its fitted value.
        point = problem.with_expected_information(model.point)
        cov_type = get_default_sandwich(problem)
        linearized = LinearizedTargets.from_point(point, targets)
        unestimable = linearized.find_unestimable(problem, point, cov_type)
        table.loc[:, unestimable] = np.nan
        reason = describe_unestimable(problem, cov_type)
        notices.add_reasons((name, reason) for name in table.columns[unestimable])
    return table


def build_influence_table(model: Model, analysis: Analysis, targets: list[Target]) -> pd.DataFrame:
    point, units, order = analysis.expected_point, model.get_unit_labels(), model.get_unit_order()
    if not targets:
        return pd.DataFrame(index=units[order])
    linearized = LinearizedTargets.from_point(point, targets)
    directions = linearized.directions * linearized.unscaled_std_errors[:, None]
    values = compute_influence(model.problem, point, directions).values
    names = [target.name for target in targets]
    return pd.DataFrame(values[:, order].T, units[order], names, copy=False)
