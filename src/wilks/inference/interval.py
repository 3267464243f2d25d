"""One target's interval and p-value, from the shape of its profile."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.errors import OptionError
from wilks.inference.estimability import compute_checked_covariance, find_unestimable
from wilks.problem import Point, Problem, Target

type Limits = tuple[float, float]

NULL_MARGIN = 1e-9
"""Standard errors between a rejected null value and the limit, to exceed rounding error."""

ZERO_TOLERANCE = 1e-13
"""An exact fit's value below this fraction of its scale is rounding error."""


def compute_critical_value(df: float, alpha: float) -> float:
    """Student's t, or at infinite degrees of freedom the normal, with ``alpha`` in two tails."""
    return float(-(ndtri(alpha / 2) if np.isinf(df) else stdtrit(df, alpha / 2)))


def find_first_rejection(is_rejected: Callable[[float], bool], grid: Array, halvings: int) -> float:
    """Bisect before the first rejected distance in ``grid``; return ±inf if there is none.

    The result is itself rejected, which matters for a step function and SciPy does not ensure.
    """
    inside = 0.0
    for outside in grid:
        if is_rejected(outside):
            for _ in range(halvings):
                middle = (inside + outside) / 2
                inside, outside = (inside, middle) if is_rejected(middle) else (middle, outside)
            return float(outside)
        inside = outside
    return float(np.copysign(np.inf, inside))


class ProfileCurve(Protocol):
    """A profile M(θ), through its root √(2[M(θ̃) − M(θ)])."""

    def compute_root(self, value: float) -> float:
        """The root at θ = value."""

    def find_limit(self, sign: int, root: float) -> float:
        """The first θ on one side of the maximum where the root reaches this; may be infinite."""


@dataclass(frozen=True)
class CubicProfile:
    """A profile known by its expansion −c·x²/2·(1 − asymmetry·x) about the maximum."""

    maximizer: float
    curvature: float
    asymmetry: float = 0.0

    def compute_root(self, value: float) -> float:
        distance = value - self.maximizer
        if (exponent := -self.asymmetry * distance) != 0:
            # The same to third order, and monotone however far away.
            distance *= np.expm1(min(exponent, 500)) / exponent
        return float(abs(distance) * np.sqrt(self.curvature))

    def find_limit(self, sign: int, root: float) -> float:
        radius = sign * root / np.sqrt(self.curvature)
        if self.asymmetry * radius >= 1:
            return sign * np.inf
        if self.asymmetry:
            radius = -np.log1p(-self.asymmetry * radius) / self.asymmetry
        return float(self.maximizer + radius)


@dataclass(frozen=True)
class Interval:
    """The set {θ : 2[M(θ̃) − M(θ)] ≤ κt²}, with t a quantile at ``df`` degrees of freedom.

    Below and above the estimate, t is multiplied by that side's entry of ``side_factors``.
    Without a curve it is a point if ``std_error`` is zero, and unbounded if that is NaN.
    """

    target: Target
    estimate: float
    std_error: float
    df: float
    curve: ProfileCurve | None = None
    kappa: float = 1.0
    design_df: float = np.nan
    notice: str | None = None
    sandwich_error: float = np.nan
    """The maximizer's own error, with each score over √(1 − h), if that came at no cost."""
    conditional_estimate: float | None = None
    """The maximizer of the conditional likelihood, if the interval rests on one."""
    null: float = 0.0
    """The value that `compute_p_value` tests by default."""
    pole_p_value: float = 0.0
    """The p-value of θ = ±∞. If that is not rejected, the set's convex hull is the whole line."""
    side_factors: tuple[float, float] = (1.0, 1.0)
    excess_kurtosis: float = 0.0
    """That of the pooled residuals, if the model has a working variance."""
    _roots: dict[float, float] = field(default_factory=dict, init=False, compare=False)
    _limits: dict[float, Limits] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def make_unbounded(cls, target: Target, estimate: float, notice: str | None = None) -> Interval:
        return cls(target, estimate, np.nan, np.nan, notice=notice)

    @classmethod
    def from_std_error(
        cls, target: Target, estimate: float, std_error: float, df: float
    ) -> Interval:
        curve = CubicProfile(estimate, std_error**-2) if std_error > 0 else None
        return cls(target, estimate, std_error, df, curve)

    def compute_limits(self, alpha: float) -> Limits:
        """The confidence limits, which exclude `null` exactly when its p-value is below alpha."""
        if alpha not in self._limits:
            self._limits[alpha] = self._reconcile_limits(*self.search_limits(alpha), alpha)
        return self._limits[alpha]

    def search_limits(self, alpha: float) -> Limits:
        """Where `compute_root` reaches its critical value, to the search's accuracy."""
        if self.curve is None or self.pole_p_value >= alpha:
            return (self.estimate, self.estimate) if self.std_error == 0 else self.target.bounds
        root = compute_critical_value(self.df, alpha) * self.kappa**0.5
        low, high = self.target.bounds
        lower = self.curve.find_limit(-1, root * self.side_factors[0])
        return max(low, lower), min(high, self.curve.find_limit(1, root * self.side_factors[1]))

    def compute_root(self, null: float) -> float:
        """The statistic |t| for θ = null."""
        if null < self.target.bounds[0] or null > self.target.bounds[1]:
            return np.inf
        if self.curve is None or np.isnan(null):
            return (0.0 if self.estimate == null else np.inf) if self.std_error == 0 else np.nan
        if null not in self._roots:
            root = self.curve.compute_root(null) / np.sqrt(self.kappa)
            root /= self.side_factors[int(null > self.estimate)]
            if self.pole_p_value > 0:
                root = np.minimum(root, compute_critical_value(self.df, self.pole_p_value))
            self._roots[null] = float(root)
        return self._roots[null]

    def compute_p_value(self, null: float | None = None) -> float:
        statistic = self.compute_root(self.null if null is None else null)
        return float(2 * (ndtr(-statistic) if np.isinf(self.df) else stdtr(self.df, -statistic)))

    def _reconcile_limits(self, low: float, high: float, alpha: float) -> Limits:
        """Move a limit to `null` where the search's tolerance left it on the wrong side."""
        null, is_inside = self.null, low <= self.null <= high
        # A fit far beyond a limit is slow, and cannot be in doubt.
        is_far = not 2 * low - high <= null <= 2 * high - low if low < high < np.inf else False
        if not self.std_error > 0 or not np.isfinite(null) or is_far:
            return low, high
        if (p_value := self.compute_p_value()) >= alpha:
            return min(low, null), max(high, null)
        if p_value < alpha and is_inside:
            margin = max(NULL_MARGIN * self.std_error, 4 * np.spacing(abs(null)))
            return (null + margin, high) if self.estimate > null else (low, null - margin)
        return low, high


@dataclass(frozen=True)
class LinearizedTargets:
    """Targets at one point: values, gradients, unscaled errors √(∇θᵀF⁻¹∇θ) and directions.

    The directions are a = F⁻¹∇θ divided by the unscaled standard error, so that aᵀFa = 1.
    """

    values: Array
    gradients: Array
    directions: Array
    unscaled_std_errors: Array
    targets: list[Target]

    @classmethod
    def from_point(cls, point: Point, targets: list[Target]) -> LinearizedTargets:
        evaluations = (target.evaluate(point.coef) for target in targets)
        values, gradients = map(np.array, zip(*evaluations, strict=True))
        if not np.isfinite(values).all() or not np.isfinite(gradients).all():
            name = targets[int(np.isfinite(values + gradients.sum(axis=1)).argmin())].name
            raise OptionError(f"'{name}' is not finite and smooth at the estimate. Change it.")
        directions = np.ascontiguousarray(point.inverse.solve(gradients))
        unscaled_std_errors = np.sqrt((directions * gradients).sum(axis=1))
        directions /= np.maximum(unscaled_std_errors, TINY)[:, None]
        return cls(values, gradients, directions, unscaled_std_errors, targets)

    def find_unestimable(
        self, problem: Problem, point: Point, cov_type: str | None, suspects: Mask | None = None
    ) -> Mask:
        """Which targets have a variance that ``cov_type`` cannot estimate; only suspects can."""
        mask = np.ones(len(self.values), bool) if suspects is None else suspects.copy()
        directions = self._compute_residual_directions(point, np.flatnonzero(mask))
        mask[mask] = find_unestimable(problem, point, directions, cov_type)
        return mask

    def compute_checked_covariance(
        self, problem: Problem, point: Point, cov_type: str | None
    ) -> tuple[Array, Mask]:
        """Return the targets' covariance and `find_unestimable`, at an expected information."""
        directions = self._compute_residual_directions(point, np.arange(len(self.values)))
        return compute_checked_covariance(problem, point, self.gradients, directions, cov_type)

    def _compute_residual_directions(self, point: Point, indices: Indices) -> Array:
        directions = self.directions[indices]
        for row, j in enumerate(indices.tolist()):
            if (part := self.targets[j].residual_gradient) is not None:
                scale = max(self.unscaled_std_errors[j], TINY)
                directions[row] = point.inverse.solve(part(point.coef)) / scale
        return directions

    def round_exact_values(self, point: Point) -> Array:
        """The values of an exact fit, with those that are only rounding error set to zero."""
        size = self.unscaled_std_errors * np.sqrt(point.curvature.dot(point.coef) @ point.coef)
        return np.where(np.abs(self.values) < ZERO_TOLERANCE * size, 0.0, self.values)
