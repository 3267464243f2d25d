"""The uncertainty of a target that is partly identified by a smooth's penalty."""

from dataclasses import replace

import numpy as np

from wilks.inference.interval import Interval
from wilks.inference.plug_in import AsymmetricScaledProfile
from wilks.problem import TargetSolution

MAX_SILENT_PENALTY_FRACTION = 0.5
"""A target gets a notice if the penalty supplies more than this fraction of its information."""

PENALTY_NOTICE = (
    "is nearly a function of the variables of {label}, so the data cannot separate the two: its "
    "estimate and interval rest on the assumption that {label} is smooth."
)


def add_penalty_variance(
    interval: Interval, solution: TargetSolution, dispersion: float
) -> Interval:
    """Add the squared bias that the penalty implies as a prior, times its `penalty_fraction`."""
    if interval.curve is None:
        return interval
    point, estimate, notice = solution.point, interval.estimate, interval.notice
    gradient = interval.target.evaluate(point.coef)[1]
    direction = point.inverse.solve(gradient)[: len(point.penalty)]
    variance = solution.penalty_fraction * dispersion * (direction @ point.penalty @ direction)
    factor = float(np.sqrt(1 + np.nan_to_num(variance) / interval.std_error**2))
    is_assumed = solution.is_structured or solution.penalty_fraction > MAX_SILENT_PENALTY_FRACTION
    # A feature of a curve, such as its average slope, is no column beside that curve.
    if is_assumed and not (point.penalty @ gradient[: len(point.penalty)]).any():
        notice = notice or PENALTY_NOTICE.format(label=solution.smooth_label)
    return replace(
        interval,
        std_error=interval.std_error * factor,
        # The added variance takes its scale from all rows, so it is not noisy.
        df=interval.df * factor**4,
        curve=AsymmetricScaledProfile(interval.curve, estimate, estimate, (factor, factor)),
        notice=notice,
    )
