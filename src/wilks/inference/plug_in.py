"""Intervals that allow for the error of a plug-in estimate, such as a random effect's variance."""

from dataclasses import dataclass, replace

import numpy as np

from wilks.inference.interval import Interval, ProfileCurve
from wilks.problem import PlugInSensitivity, Point


@dataclass(frozen=True)
class AsymmetricScaledProfile:
    """A profile moved from ``old_centre`` to ``new_centre``, and scaled on each side."""

    curve: ProfileCurve
    old_centre: float
    new_centre: float
    factors: tuple[float, float]

    def compute_root(self, value: float) -> float:
        factor = self.factors[int(value > self.new_centre)]
        return self.curve.compute_root(self.old_centre + (value - self.new_centre) / factor)

    def find_limit(self, sign: int, root: float) -> float:
        distance = self.curve.find_limit(sign, root) - self.old_centre
        return self.new_centre + self.factors[int(sign > 0)] * distance


def add_plug_in_uncertainty(
    interval: Interval, point: Point, sensitivity: PlugInSensitivity | None
) -> Interval:
    """On each side, add the target's shift to the standard error in quadrature.

    An estimate that changes only the variance bounds the degrees of freedom instead.
    """
    if sensitivity is None or interval.curve is None:
        return interval
    evaluate = interval.target.evaluate
    centre, gradient = evaluate(sensitivity.centre)
    if sensitivity.compute_df is not None:
        return replace(interval, df=min(interval.df, max(1.0, sensitivity.compute_df(gradient))))
    shifts = np.r_[0, sensitivity.shifts @ gradient] / interval.std_error
    below, above = np.hypot(1, [shifts.min(), shifts.max()]).tolist()
    estimate = interval.estimate + centre - evaluate(point.coef)[0]
    curve = AsymmetricScaledProfile(interval.curve, interval.estimate, estimate, (below, above))
    std_error = interval.std_error * (below + above) / 2
    return replace(interval, estimate=estimate, std_error=std_error, curve=curve)
