"""The default intervals and joint tests of an instrumented model, from `ConditionalRatioTest`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import stdtr, stdtrit
lazy from scipy.optimize import brentq

from wilks.arrays import TINY, Array, Indices
from wilks.errors import UnsupportedError
from wilks.inference.conditional_ratio import Calibration, ConditionalRatioTest, InstrumentMoments
from wilks.inference.covariance import compute_covariance
from wilks.inference.identification import INVERTED_TEST_ADVICE, mark_weak_identification
from wilks.inference.interval import Interval, compute_critical_value
from wilks.inference.joint import JointTestResult
from wilks.inference.reduced_form import compute_joint_covariance, get_uncorrected_type
from wilks.inference.restricted import Restriction, WhitenedRestriction
from wilks.problem import InstrumentedProblem, Point, ReducedForm, Target

DISTANCE_GRID = np.r_[0, np.geomspace(0.5, 64, 15), np.geomspace(256, 1e6, 6)]
"""Where each side of an interval is searched, in standard errors. The last stands for infinity."""

CHEBYSHEV_DEGREE, ROOT_TOLERANCE = 9, 1e-7
"""The statistic is interpolated between two points of the grid, to this error in t."""

MIN_RESIDUAL_FRACTION = 0.1
"""Of the sandwich variance, what the reduced form's residuals must retain to test anything."""

DISAGREEMENT_P_VALUES = np.array([1e-2, 1e-4])
"""Between these p-values of overidentification, the interval grows to hold the Wald interval.
Instruments that disagree have no common coefficient, and the target is the estimate's own limit."""

BIAS_ALPHA = 0.05
"""The level at which a rejected estimate gets a notice."""

DISAGREEMENT_NOTICE = (
    "has instruments that disagree: the test of overidentification rejects. An instrument is "
    "invalid, or the effect varies. The interval is widened to hold the Wald interval."
)
BIAS_NOTICE = (
    "has a two-stage least squares estimate that the test behind its interval rejects, as under "
    "the bias of many instruments. The interval is extended to hold it. Try fewer instruments."
)
SATURATED_NOTICE = (
    "has instruments that fit nearly all the variation between {unit}s, as indicators of them do. "
    "No residual can then show the instruments' strength, so its interval is unbounded. Use fewer "
    "instruments, such as one leave-out mean, or name a cov_type if they are known to be strong."
)

type Calibrator = Callable[[list[Target]], list[Interval]]


class _TestBuilder:
    """Builds the tests of some ``targets``, in units of their calibrated standard errors.

    ``calibrate`` gives the second stage's own intervals, as if the instruments were strong.
    """

    def __init__(
        self,
        problem: InstrumentedProblem,
        point: Point,
        targets: list[Target],
        calibrate: Calibrator,
    ) -> None:
        self.problem, self.point, self.cov_type = problem, point, get_uncorrected_type(problem)
        targets, gradients = [*targets], [target.evaluate(point.coef)[1] for target in targets]
        endogenous = []
        for target in map(problem.target, problem.endogenous_names):
            gradient = target.evaluate(point.coef)[1]
            matches = (j for j, each in enumerate(gradients) if np.array_equal(each, gradient))
            endogenous.append(next(matches, len(targets)))
            if endogenous[-1] == len(targets):
                targets.append(target)
                gradients.append(gradient)
        self.intervals, self.endogenous = calibrate(targets), np.array(endogenous)
        errors = np.array([interval.std_error for interval in self.intervals])
        self.is_testable = errors > 0
        self.gradients = gradients / np.where(self.is_testable, errors, 1)[:, None]

    @cached_property
    def _joint_form(self) -> tuple[ReducedForm, Array]:
        return self._measure_form(self.gradients)

    def _measure_form(self, gradients: Array) -> tuple[ReducedForm, Array]:
        form = self.problem.build_reduced_form(gradients)
        return form, compute_joint_covariance(form, self.cov_type)

    def _select_targets(self, indices: Indices) -> tuple[ReducedForm, Array, Calibration]:
        if self.problem.sampling_design.cov_types[self.cov_type].additive:
            form, covariance = self._joint_form
            rows = np.r_[: len(form.instruments), len(form.instruments) + indices]
            form, covariance = (
                form._replace(targets=form.targets[indices]),
                covariance[rows][:, :, rows],
            )
        else:
            # Such a covariance is tuned on all its rows, and no target may depend on another.
            form, covariance = self._measure_form(self.gradients[indices])
        relevance = form.instruments[:, 1:]
        scales = np.linalg.norm(relevance, axis=0)
        steps = -(form.targets[:, 1:] / scales) @ np.linalg.pinv(relevance / scales)
        loadings = np.c_[steps, np.eye(len(indices))]
        variances = np.maximum(np.vecdot(loadings @ covariance[:, 0, :, 0], loadings), TINY)
        dfs = np.minimum([self.intervals[j].df for j in indices], self.problem.nobs)
        # One factor serves all, since weak instruments make the estimates nearly collinear.
        return form, covariance, Calibration(np.mean(1 / variances), 1 / np.mean(1 / dfs))

    @cached_property
    def moments(self) -> InstrumentMoments | None:
        """None if the reduced form's residuals cannot show the variance."""
        problem, indices = self.problem, self.endogenous
        if not self.is_testable[indices].all():
            return None
        form, covariance, calibration = self._select_targets(indices)
        if problem.overidentification_count and calibration.inflation > 1 / MIN_RESIDUAL_FRACTION:
            structural = compute_covariance(
                problem, self.point, self.gradients[indices], self.cov_type
            )
            if calibration.inflation * structural.diagonal().mean() > 1 / MIN_RESIDUAL_FRACTION:
                return None
        count = len(form.instruments)
        return InstrumentMoments(form.instruments, covariance[:count, :, :count], calibration)

    def build_test(self, indices: Indices) -> ConditionalRatioTest:
        assert self.moments is not None
        form, covariance, calibration = self._select_targets(indices)
        return ConditionalRatioTest(self.moments, form.targets, covariance, calibration)


def compute_instrumented_intervals(
    problem: InstrumentedProblem, point: Point, targets: list[Target], calibrate: Calibrator
) -> list[Interval]:
    """Return the intervals of ``calibrate``, with limits that allow for weak instruments."""
    builder = _TestBuilder(problem, point, targets, calibrate)

    @cache
    def invert_test(j: int) -> InvertedTest:
        return InvertedTest(builder.build_test(np.array([j])), builder.intervals[j])

    def compute_interval(j: int, wald: Interval) -> Interval:
        if not builder.is_testable[j]:
            return wald
        if builder.moments is None:
            reason = SATURATED_NOTICE.format(unit=problem.sampling_design.unit_name)
            return Interval.make_unbounded(wald.target, wald.estimate, reason)
        curve = invert_test(j)
        notice = curve.describe_caveat() or wald.notice
        interval = replace(wald, curve=curve, kappa=1.0, notice=notice, side_factors=(1.0, 1.0))
        if notice == DISAGREEMENT_NOTICE:
            return (
                interval  # Infinity then fits nearly as badly as any value, whatever the strength.
            )
        p_value = invert_test(int(builder.endogenous[0])).infinity_p_value
        return mark_weak_identification(interval, p_value, INVERTED_TEST_ADVICE)

    return [compute_interval(j, wald) for j, wald in enumerate(builder.intervals[: len(targets)])]


class InvertedTest:
    """A `ProfileCurve` for the smallest interval that holds the estimate and all accepted values.

    The accepted values can be two rays, or miss the estimate. So the root at a value is the least
    of the test's from there outward, as a quantile of t at the degrees of freedom of ``wald``.
    Distances are the t statistics of ``wald``, which carries any curvature of the target.
    """

    def __init__(self, test: ConditionalRatioTest, wald: Interval) -> None:
        self.test, self.wald = test, wald
        liml = np.clip(test.compute_liml_distances(), -DISTANCE_GRID[-1], DISTANCE_GRID[-1])
        self.distances = np.unique(np.r_[-DISTANCE_GRID, DISTANCE_GRID, liml])
        evidence = -np.log(max(test.moments.overidentification_p_value, TINY))
        self.wald_fraction = float(np.interp(evidence, -np.log(DISAGREEMENT_P_VALUES), [0, 1]))
        self.roots = self._test_distances(self.distances)
        self.roots[[0, -1]] = self.roots[[0, -1]].min()
        self.infinity_p_value = float(2 * stdtr(wald.df, -self.roots[0]))

    def _test_distances(self, distances: Array | float) -> Array:
        scores, p_values = self.test.compute_p_values(np.reshape(distances, (-1, 1)))
        roots = -stdtrit(self.wald.df, np.maximum(p_values, TINY) / 2)
        roots = np.where(p_values > TINY, roots, np.sqrt(scores))
        return (
            np.fmin(roots, np.abs(distances) / self.wald_fraction) if self.wald_fraction else roots
        )

    def describe_caveat(self) -> str | None:
        if self.wald_fraction == 1:
            return DISAGREEMENT_NOTICE
        is_biased = self.roots[self.distances == 0][0] > compute_critical_value(
            self.wald.df, BIAS_ALPHA
        )
        return BIAS_NOTICE if is_biased else None

    def compute_root(self, value: float) -> float:
        distance = np.copysign(self.wald.compute_root(value), value - self.wald.estimate)
        if not distance:
            return 0.0
        distance = float(np.clip(distance, self.distances[0], self.distances[-1]))
        outward = self.roots[np.sign(distance) * self.distances >= abs(distance)]
        return float(min(self._test_distances(distance)[0], outward.min()))

    def find_limit(self, sign: int, root: float) -> float:
        is_on_side = sign * self.distances >= 0
        distances, roots = self.distances[is_on_side][::sign], self.roots[is_on_side][::sign]
        if not (accepted := np.flatnonzero(roots <= root)).size:
            return self.wald.estimate
        if accepted[-1] == len(roots) - 1:
            return sign * np.inf
        inside, outside = distances[accepted[-1] : accepted[-1] + 2]
        distance = _find_crossing(lambda t: self._test_distances(t) - root, inside, outside)
        assert self.wald.curve is not None
        factor = self.wald.kappa**0.5 * self.wald.side_factors[sign > 0]
        return self.wald.curve.find_limit(sign, abs(distance) * factor)


def _find_crossing(function: Callable[[Array], Array], below: float, above: float) -> float:
    """Find a sign change, on an interpolant if it is accurate: many points cost as much as one."""
    centre, radius = (above + below) / 2, (above - below) / 2
    nodes = chebyshev.chebpts1(CHEBYSHEV_DEGREE + 1)
    series = chebyshev.chebfit(nodes, function(centre + radius * nodes), CHEBYSHEV_DEGREE)
    low, high = chebyshev.chebval([-1, 1], series)
    if np.abs(series[-2:]).sum() < ROOT_TOLERANCE and low < 0 < high:
        return float(centre + radius * brentq(chebyshev.chebval, -1, 1, args=(series,)))
    return float(brentq(lambda x: function(x)[0], below, above, rtol=ROOT_TOLERANCE))


def run_instrumented_test(
    problem: InstrumentedProblem, point: Point, restriction: Restriction, calibrate: Calibrator
) -> JointTestResult:
    """Test several restrictions. Nonlinear ones are linearized at the estimate."""
    whitened = WhitenedRestriction.from_point(point, restriction)
    targets = [Target("", partial(_evaluate_linear, each)) for each in whitened.gradients]
    builder, count = _TestBuilder(problem, point, targets, calibrate), len(targets)
    if not builder.is_testable.all() or count >= problem.unit_count or builder.moments is None:
        raise UnsupportedError(
            f"The units cannot estimate the covariance of these {count} restrictions. Test fewer, "
            "or use cov_type='nonrobust' if the errors are independent and the instruments strong."
        )
    distances = -whitened.values / [interval.std_error for interval in builder.intervals[:count]]
    (score,), (p_value,) = builder.build_test(np.arange(count)).compute_p_values(distances[None])
    return JointTestResult(float(score), count, float(p_value))


def _evaluate_linear(gradient: Array, coef: Array) -> tuple[float, Array]:
    return float(gradient @ coef), gradient
