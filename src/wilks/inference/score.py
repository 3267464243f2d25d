"""The profile of a nonsmooth criterion, by inversion of a score test.

Such a profile has no curvature, and its value is scaled by a density that is hard to estimate.
Its slope is a sum of bounded scores whatever that density, and under ties too. For quantile
regression this is Koenker's inversion of a rank test.
"""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from wilks.inference.continuation import FIT_ERRORS
from wilks.inference.interval import (
    Interval,
    LinearizedTargets,
    compute_critical_value,
    find_first_rejection,
)
from wilks.problem import EqualityConstraint, NonsmoothProblem, Point, Target

TIE_OFFSET = 1e-6
"""In standard errors. Ties put kinks on round values, which rounding must not exclude."""

STD_ERROR_TOLERANCE, MAX_TILTED_FITS = 0.01, 8
"""A limit is refitted until its unscaled error changes by less than this, or so many times."""

PROBE_DISTANCES = np.array([2.0, 3, 5, 8, 16])
"""Where a nonlinear profile is probed, in standard errors."""

DECISIVE_P_VALUE = 1e-20
"""Past the value that has this p-value, the root is continued as a line and costs no wider fit."""


NULL_VARIANCE_DF = 15
"""The degrees of freedom of a score's variance under the null value. That variance needs no
estimate if the model is right; this margin kept the bootstrap's coverage where it is wrong."""

NULL_VARIANCE_ROOT = 2.0
"""The variance is taken at the limit of the rank test with this critical value."""

MAX_ROBUST_DISTANCE = 5.0
"""In standard errors. Beyond it only the rank test with the model's variance can extend a limit,
since a score of a few rows levels off below its own robust critical value."""


def apply_null_variances(problem: NonsmoothProblem, point: Point, interval: Interval) -> Interval:
    """Shorten each side of ``interval`` to the limit of the score test with its null variance.

    The sandwich at the estimate has few degrees of freedom where a few rows have high leverage, and
    its critical value can then exceed the largest score that one side can reach.
    """
    target, df = interval.target, interval.df
    # With twice the degrees of freedom, the sandwich's own test is the sharper one.
    if interval.curve is None or df >= 2 * NULL_VARIANCE_DF or not target.linear:
        return interval
    if (variances := problem.compute_null_variances(point, target, NULL_VARIANCE_ROOT)) is None:
        return interval
    new_df = max(df, NULL_VARIANCE_DF)
    old, null, new = (compute_critical_value(each, 0.05) for each in (df, NULL_VARIANCE_DF, new_df))
    scale, factors = np.sqrt(interval.kappa), []
    *roots, nominal_root = np.minimum(old * scale, null * np.sqrt(variances))
    for sign, root in zip((-1, 1), roots, strict=True):
        if root > nominal_root:
            value = interval.estimate + sign * MAX_ROBUST_DISTANCE * interval.std_error
            # The score is a step function, so the root must lie just below that step.
            reached = interval.curve.compute_root(value) * (1 - TIE_OFFSET)
            root = max(nominal_root, np.fmin(root, reached))
        factors.append(float(root / (new * scale)))
    return replace(interval, df=new_df, side_factors=(factors[0], factors[1]))


def widen_std_error(interval: Interval) -> Interval:
    """Raise the standard error to that which the 95% limits imply, as in Koenker's rank method.

    The sandwich's own rests on a kernel density, and is too small under strong heteroskedasticity.
    """
    if interval.curve is None:
        return interval
    distances = np.abs(np.subtract(interval.compute_limits(0.05), interval.estimate))
    if not (is_finite := np.isfinite(distances)).any():
        return interval
    implied = distances[is_finite].mean() / compute_critical_value(interval.df, 0.05)
    return replace(interval, std_error=max(interval.std_error, float(implied)))


class ScoreProfile:
    """A `ProfileCurve` whose root is |M′(θ)|·√(∇θᵀF⁻¹∇θ), as it is for a parabola.

    ``kappa`` and ``df`` are those of its `Interval`.
    """

    def __init__(
        self,
        problem: NonsmoothProblem,
        point: Point,
        target: Target,
        unscaled_std_error: float,
        kappa: float,
        df: float,
    ) -> None:
        self.problem, self.point, self.target = problem, point, target
        self.unscaled_std_error = unscaled_std_error
        self.decisive_root = -stdtrit(df, DECISIVE_P_VALUE / 2) * np.sqrt(kappa)
        self.maximizer = target.evaluate(point.coef)[0]
        self.std_error = unscaled_std_error * np.sqrt(problem.estimate_dispersion(point))
        self._limits: dict[tuple[int, float], float] = {}

    def compute_root(self, value: float) -> float:
        """In a nonlinear model the slope can fall again, so it is the largest on the way."""
        distance = float(np.clip(value, *self.target.bounds)) - self.maximizer
        if abs(distance) <= TIE_OFFSET * self.std_error:
            return 0.0
        # Only where the rows are many can the slope of their bounded scores grow so far.
        decisive_distance = 1.25 * self.decisive_root * self.unscaled_std_error
        if decisive_distance < min(abs(distance), self.std_error * np.sqrt(self.problem.nobs) / 4):
            root = self._evaluate_constrained(np.copysign(decisive_distance, distance))[0]
            if root > self.decisive_root:
                return float(root * abs(distance) / decisive_distance)
        offset = np.copysign(TIE_OFFSET * self.std_error, distance)
        root, unscaled_std_error = self._evaluate_constrained(distance - offset)
        if abs(unscaled_std_error / self.unscaled_std_error - 1) < STD_ERROR_TOLERANCE:
            return root
        for radius in self.std_error * PROBE_DISTANCES:
            if radius < abs(distance):
                root = np.fmax(root, self._evaluate_constrained(np.copysign(radius, distance))[0])
        return float(root)

    def find_limit(self, sign: int, root: float) -> float:
        if (sign, root) not in self._limits:
            self._limits[sign, root] = self._search_limit(sign, root)
        return self._limits[sign, root]

    def _search_limit(self, sign: int, root: float) -> float:
        """The profile has a given slope where the criterion, tilted by that slope, is greatest."""
        if not self.target.linear:
            # The tilted criterion is then not concave, and may disagree with `compute_root`.
            return self._bisect_limit(sign, root)
        unscaled_std_error, point = self.unscaled_std_error, self.point
        for _ in range(MAX_TILTED_FITS):
            multiplier = sign * root / unscaled_std_error
            try:
                tilted = self.problem.solve_tilted(point, self.target, multiplier)
                if tilted is None:
                    return self._bisect_limit(sign, root)
                linearized = LinearizedTargets.from_point(tilted, [self.target])
            except FIT_ERRORS:
                return self._bisect_limit(sign, root)
            # The unscaled error changes along the profile only if the model is nonlinear.
            change = float(linearized.unscaled_std_errors[0]) / unscaled_std_error
            if abs(change - 1) < STD_ERROR_TOLERANCE:
                break
            unscaled_std_error, point = unscaled_std_error * change, tilted
        return float(linearized.values[0] + sign * TIE_OFFSET * self.std_error)

    def _bisect_limit(self, sign: int, root: float) -> float:
        """Where the unscaled error grows, a tilted fit diverges although the root rises."""
        grid = sign * self.std_error * PROBE_DISTANCES
        distance = find_first_rejection(lambda x: self._evaluate_constrained(x)[0] > root, grid, 7)
        return float(self.maximizer + distance)

    def _evaluate_constrained(self, distance: float) -> tuple[float, float]:
        """Return the root and unscaled error at ``distance``; NaN where no fit is possible."""
        try:
            constraint = EqualityConstraint(self.target, self.maximizer + distance)
            constrained = self.problem.solve(self.point, constraint)
            linearized = LinearizedTargets.from_point(constrained, [self.target])
        except FIT_ERRORS:
            return np.nan, np.nan
        root = abs(float(linearized.directions[0] @ constrained.score))
        return root, float(linearized.unscaled_std_errors[0])
