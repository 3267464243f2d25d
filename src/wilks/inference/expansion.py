"""The expansion of a profile about the maximizer, and whether it is accurate enough."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import IdentificationError
from wilks.inference.interval import compute_critical_value
from wilks.inference.leverage import is_costly
from wilks.problem import HigherOrderTerms, Point, Problem, Subsampleable, Target

PROBE_ROW_COUNT = 100_000
"""The size of the subsample that `ExpansionProbe` tries first."""

MIN_PROBE_UNITS = 500
"""The units for each effective parameter below which `ExpansionProbe` is not tried."""

MAX_SUBSAMPLE_ERROR, MAX_LOG_DET_CHANGE = 0.2, 0.1
"""The relative error of a subsample's information; the change of log|F| that is negligible."""

MAX_SCORE_DEPARTURE, MAX_ODD_EXCESS, MAX_EVEN_EXCESS = 0.12, 0.1, 0.015
"""The relative departures of a probed score and criterion from the quadratic expansion."""

MAX_GRADIENT_TURN, MAX_TURN_RESIDUAL = 0.15, 0.02
"""A target gradient's relative change in two standard errors, and the part that is not cubic."""

MAX_PROFILE_REMAINDER = 4.5e-4
"""Below this, refits would move no limit by a thousandth of a standard error."""

MIN_DF = 5
"""With fewer, a small error in the degrees of freedom is a large one in the quantile."""


class ExpansionLimits(NamedTuple):
    """The limits within which a `ProfileExpansion` is used."""

    max_remainder: float
    max_mean_leverage: float


STRICT_LIMITS = ExpansionLimits(0.003, 0.01)
"""For small data, on which refits cost little."""


def choose_limits(problem: Problem, point: Point, df: float) -> ExpansionLimits:
    """Limits that keep a limit within 1% of the width, as validation/shortcuts.py measures."""
    if df < MIN_DF or not is_costly(problem, point):
        return STRICT_LIMITS
    if not point.observed:
        return ExpansionLimits(0.04, 0.09)
    # The expansion approximates these links' higher derivatives, and misses Huber's kinks.
    return ExpansionLimits(0.02 if problem.needs_adjustment else STRICT_LIMITS.max_remainder, 0.05)


class ProfileExpansion(NamedTuple):
    """A profile to third order. Distances are in units of √(aᵀFa), with a = F⁻¹∇θ.

    Attributes
    ----------
    shift : float
        From the maximizer to the maximum of the adjusted profile.
    curvature_ratio : float
        The adjusted profile's curvature over the unadjusted one's.
    asymmetry : float
        As in `CubicProfile`.
    remainder : float
        A bound on a limit's relative error at unit distance; it grows with the distance squared.
    mean_leverage : float
        The mean hat value or, with rare events, the like in terms of events. The errors of
        ``shift`` and ``curvature_ratio`` are proportional to it.
    model_based_shift : float
        The part of ``shift`` that is estimated from the model rather than computed.
    """

    shift: float = 0.0
    curvature_ratio: float = 1.0
    asymmetry: float = 0.0
    remainder: float = 0.0
    mean_leverage: float = 0.0
    model_based_shift: float = 0.0

    @classmethod
    def from_higher_order(
        cls, terms: HigherOrderTerms, j: int, concentration: float = 0.0, weight: float = 1.0
    ) -> ProfileExpansion:
        """Expand along direction ``j``. ``concentration`` is Σd_i², large if units are few.

        The optimism is multiplied by ``weight``.
        """
        dispersions = terms.optimism / np.maximum(terms.hat_trace, 1e-6)
        dispersion = np.broadcast_to(dispersions, len(terms.optimism_slope))[j]
        curvature = terms.optimism_curvature[j] + dispersion * terms.information_curvature[j]
        ratio = 1 + weight * curvature
        model_based_shift = weight * dispersion * terms.information_slope[j] / 2
        leverage = max(abs(terms.optimism_curvature[j]), dispersion * terms.remainder_bound[j])
        remainder = terms.fourth_order_bound[j] / 24
        if not ratio > 0:
            # The expansion has no maximum, so the profile must be found numerically.
            return cls(remainder=remainder, mean_leverage=max(leverage, 1.0))
        shift = (weight * terms.optimism_slope[j] + model_based_shift) / ratio
        asymmetry, leverage = -terms.third_order[j] / 3, leverage * (1 + 10 * concentration)
        return cls(shift, ratio, asymmetry, remainder, leverage, model_based_shift)

    def is_shape_accurate(self, kappa: float, df: float, limits: ExpansionLimits) -> bool:
        """Whether the profile is a `CubicProfile` about its maximum; √κ is the standard error."""
        # The adjustment has a third derivative too, which the asymmetry leaves out.
        remainder_error = 4 * kappa * self.remainder * (1 + (self.mean_leverage / 0.07) ** 2)
        return remainder_error * (compute_critical_value(df, 0.05) / 2) ** 3 < limits.max_remainder

    def is_maximum_accurate(self, kappa: float, limits: ExpansionLimits) -> bool:
        """Whether ``shift`` and ``curvature_ratio`` tell the maximum and its curvature."""
        shift, model_based_shift = np.abs([self.shift, self.model_based_shift]) / np.sqrt(kappa)
        error = self.mean_leverage * np.hypot(1, 3 * shift) / limits.max_mean_leverage
        return bool(error + model_based_shift / 0.3 < 1)

    def compute_step_tolerance(self, kappa: float) -> float:
        """How far from a point the profile's curvature stays within half a percent."""
        rates = 1000 * abs(self.asymmetry), np.sqrt(4000 * self.remainder), 1 / np.sqrt(kappa)
        return float(1 / max(rates))

    def is_profile_accurate(self, kappa: float) -> bool:
        """Whether the unadjusted profile needs no refits."""
        return 4 * kappa * self.remainder < MAX_PROFILE_REMAINDER


def compute_target_asymmetry(point: Point, target: Target, step: Array) -> float | None:
    """Return what a target's curvature adds to the asymmetry; None if it has other effects.

    Its gradient is compared two standard errors to either side, each a ``step``. A turn by τ moves
    a limit by τ²/2 of its distance, beyond the scaling along the step that the asymmetry covers.
    """
    if target.linear:
        return 0.0
    gradient, signs = target.evaluate(point.coef)[1], np.array([-1, 1])
    gradients = [target.evaluate(point.coef + 2 * sign * step)[1] for sign in signs]
    gradient_changes = np.array(gradients) - gradient
    squared_norms = (gradient_changes * point.inverse.solve(gradient_changes)).sum(axis=1)
    if not squared_norms.max() < MAX_GRADIENT_TURN**2 * (gradient @ point.inverse.solve(gradient)):
        return None
    relative_changes = gradient_changes @ step / (gradient @ step)
    curvature = relative_changes @ signs / 2
    residual = np.abs(1 + relative_changes - 1 / (1 - signs * curvature)).max()
    return float(curvature / (2 * gradient @ step)) if residual < MAX_TURN_RESIDUAL else None


class ExpansionProbe:
    """Expansions from two standard errors to either side, in the absence of `HigherOrderTerms`.

    A subsample shows the same departure from a parabola, less precisely, so it is tried first.
    """

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point = problem, point

    def estimate_expansion(self, direction: Array, kappa: float) -> ProfileExpansion | None:
        """Return None unless refits would add nothing."""
        problem, point, radius = self.problem, self.point, 2 * np.sqrt(kappa)
        sides = point.coef + radius * np.outer([-1, 1], direction)
        bounded = problem.bounds is not None and (np.clip(sides, *problem.bounds) != sides).any()
        if bounded or problem.unit_count < MIN_PROBE_UNITS * point.edf:
            return None
        for probed_problem, centre in [*self._subsamples, (problem, point)]:
            gradient = centre.information.dot(direction)
            if abs(gradient @ direction - 1) > MAX_SUBSAMPLE_ERROR:
                continue  # The subsample misses rows that carry the target.
            with suppress(IdentificationError):
                trials = [probed_problem.evaluate(coef) for coef in sides]
                if (odd := _measure_asymmetry(centre, trials)) is None:
                    continue
                # The optimism is constant where the information is.
                log_det = centre.inverse.log_determinant
                change = np.abs([trial.inverse.log_determinant - log_det for trial in trials]).max()
                if change < MAX_LOG_DET_CHANGE or not problem.needs_adjustment:
                    return ProfileExpansion(asymmetry=odd / radius)
                if probed_problem is problem:
                    below, above = (sum_optimism(problem, trial, gradient) for trial in trials)
                    if abs(shift := (below - above) / (4 * radius)) < radius / 10:
                        return ProfileExpansion(shift=shift, asymmetry=odd / radius)
        return None

    @cached_property
    def _subsamples(self) -> list[tuple[Problem, Point]]:
        if not isinstance(self.problem, Subsampleable):
            return []
        subsample = self.problem.draw_subsample(PROBE_ROW_COUNT)
        return [] if subsample is None else [(subsample, subsample.evaluate(self.point.coef))]


def _measure_asymmetry(centre: Point, trials: list[Point]) -> float | None:
    """Return the odd fraction of the profile's decrease; None if anything else matters.

    A score that leaves the line by the fraction δ raises the profile by the fraction δ².
    """
    excess = []
    for trial in trials:
        step = trial.coef - centre.coef
        predicted_change = centre.information.dot(step)
        size, departure = step @ predicted_change, trial.score - centre.score + predicted_change
        if not np.isfinite(departure).all():
            return None
        along = departure @ step / size
        orthogonal = departure @ centre.inverse.solve(departure) / size - along**2
        if orthogonal > MAX_SCORE_DEPARTURE**2:
            return None
        decrease = centre.value + centre.score @ step - trial.value
        excess.append(2 * decrease / size - 1 - orthogonal)
    odd, even = (excess[0] - excess[1]) / 2, (excess[0] + excess[1]) / 2
    return float(odd) if abs(odd) < MAX_ODD_EXCESS and abs(even) < MAX_EVEN_EXCESS else None


def sum_optimism(problem: Problem, point: Point, gradient: Array) -> float:
    """Return Σp_i, over the nuisance of the target that has this ``gradient``."""
    direction = point.inverse.solve(gradient)
    direction = direction / np.sqrt(direction @ gradient)
    return problem.map_units(
        lambda units: units.compute_total(units.compute_optimism(point.inverse, direction)), point
    )
