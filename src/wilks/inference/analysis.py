"""A solved problem's intervals by every method, each computed once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.inference.bootstrap import BootstrapPlan
from wilks.inference.bootstrap_intervals import compute_bootstrap_intervals
from wilks.inference.calibrated import compute_calibrated_intervals
from wilks.inference.classical import compute_profile_intervals, compute_wald_intervals
from wilks.inference.conditional import restrict_target
from wilks.inference.covariance import compute_covariance, resolve_cov_type
from wilks.inference.interval import Interval, LinearizedTargets
from wilks.inference.leverage import BATCH_SIZE, MAX_BATCH_VALUES
from wilks.inference.penalty_variance import add_penalty_variance
from wilks.inference.plug_in import add_plug_in_uncertainty
from wilks.inference.score import apply_null_variances, widen_std_error
from wilks.inference.serial import SerialEstimator, compute_serial_intervals, is_serial
from wilks.inference.transformed import TransformedInterval
from wilks.options import validate_choice
from wilks.problem import (
    Conditionable,
    ConditionalSolution,
    InstrumentedProblem,
    NonsmoothProblem,
    PlugInProblem,
    PlugInSensitivity,
    Point,
    Problem,
    Target,
    TargetSolution,
    Undersmoothable,
)
from wilks.stacked import PartTarget, StackedProblem
lazy from wilks.inference.weak_instruments import compute_instrumented_intervals

METHODS = ("calibrated", "wald", "profile", "bootstrap")
PROFILES = ("calibrated", "profile")


class InferenceMethod(NamedTuple):
    name: str
    cov_type: str | None = None
    plan: BootstrapPlan | None = None

    def __str__(self) -> str:
        if self.plan is not None:
            seed = f", seed {self.plan.seed}" * bool(self.plan.seed)
            return f"{self.plan.kind} bootstrap, {self.plan.reps} replicates{seed}"
        return self.name if self.cov_type is None else f"{self.name}, {self.cov_type}"


class Analysis:
    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point = problem, point
        self._intervals: dict[tuple[InferenceMethod, str], Interval] = {}
        self._solutions: dict[int, TargetSolution] = {}

    def __reduce__(self) -> tuple[type[Analysis], tuple[Problem, Point]]:
        return Analysis, (self.problem, self.point)

    @cached_property
    def expected_point(self) -> Point:
        return self.problem.with_expected_information(self.point)

    @cached_property
    def undersmoothed(self) -> tuple[Problem, Point]:
        if isinstance(self.problem, Undersmoothable):
            return self.problem.undersmoothed(self.point)
        return self.problem, self.point

    @cached_property
    def conditional(self) -> tuple[Analysis, ConditionalSolution] | None:
        """The conditional likelihood, on which the default method rests wherever it can."""
        if not isinstance(self.problem, Conditionable):
            return None
        solution = self.problem.condition_on_levels(self.point)
        return solution and (Analysis(solution.problem, solution.point), solution)

    def condition_targets(
        self, targets: list[Target], method: InferenceMethod
    ) -> tuple[Analysis, list[Target]]:
        """Return the conditional analysis with its form of ``targets`` if it has them all."""
        if method.name != "calibrated" or self.conditional is None:
            return self, targets
        analysis, solution = self.conditional
        restricted = [restrict_target(each, self.point.coef, solution.is_kept) for each in targets]
        return (self, targets) if None in restricted else (analysis, [*filter(None, restricted)])

    @cached_property
    def sensitivity(self) -> PlugInSensitivity | None:
        return _compute_sensitivity(*self.undersmoothed)

    def get_target_solutions(self, targets: list[Target]) -> list[TargetSolution]:
        """Return the fit on which each target's default interval is computed."""
        problem, shared = self.problem, TargetSolution(*self.undersmoothed)
        if not (targets and isinstance(problem, Undersmoothable) and self.point.penalty.any()):
            return [shared] * len(targets)
        gradients = [target.evaluate(self.point.coef)[1] for target in targets]
        keys = [hash(gradient.tobytes()) for gradient in gradients]
        pending = {k: g for k, g in zip(keys, gradients, strict=True) if k not in self._solutions}
        if pending:
            found = problem.limit_undersmoothing(self.point, shared, np.array([*pending.values()]))
            self._solutions.update(zip(pending, found, strict=True))
        return [self._solutions[key] for key in keys]

    def compute_estimate_covariance(self, targets: list[Target], cov_type: str | None) -> Array:
        """Return a covariance of the default table's estimates, for their correlations.

        Each estimate has the row weights of its own solution, and all share one set of residuals.
        """
        problem, shared = self.undersmoothed
        point = problem.with_expected_information(shared)
        gradients = LinearizedTargets.from_point(point, targets).gradients
        for gradient, solution in zip(gradients, self.get_target_solutions(targets), strict=True):
            if solution.point is not shared:
                gradient[:] = shared.information.dot(solution.point.inverse.solve(gradient))
        if cov_type is None and is_serial(problem):
            return SerialEstimator(problem, point).compute_covariance(
                point.inverse.solve(gradients)
            )
        return compute_covariance(problem, point, gradients, cov_type)

    def resolve_method(
        self, name: str | None, cov_type: str | None, plan: BootstrapPlan | None = None
    ) -> InferenceMethod:
        """The method that a user's options mean."""
        if name is None:
            name = "calibrated" if cov_type is None else "wald"
        validate_choice("method", name, METHODS)
        if name in ("wald", "profile"):
            return InferenceMethod(name, resolve_cov_type(self.problem, cov_type)[1])
        if cov_type is not None:
            raise OptionError(
                f"method='{name}' finds its own variance. Leave out cov_type, or use method='wald'."
            )
        plan = (plan or BootstrapPlan()) if name == "bootstrap" else None
        return InferenceMethod(name, None, plan)

    def get_solution(self, method: InferenceMethod) -> tuple[Problem, Point]:
        """The problem and the solution that a method describes."""
        return self.undersmoothed if method.cov_type is None else (self.problem, self.point)

    def get_intervals(self, targets: list[Target], method: InferenceMethod) -> list[Interval]:
        def get_source_target(target: Target) -> Target:
            """A profile is the same in every parametrization, and so is its interval."""
            if target.inner is None:
                return target
            is_bounded = target.linear and np.isfinite(target.inner[0].bounds).any()
            return target.inner[0] if method.name in PROFILES or is_bounded else target

        sources = [get_source_target(target) for target in targets]
        pending = {t.name: t for t in sources if (method, t.name) not in self._intervals}
        for target, interval in self._iter_conditional_intervals([*pending.values()], method):
            self._intervals[method, target.name] = self._complete_interval(interval, method)
            del pending[target.name]
        uncached, batch_size = list(pending.values()), BATCH_SIZE
        if method.name == "calibrated":
            # Its pass batches its own directions, so only their memory limits it.
            batch_size = max(BATCH_SIZE, MAX_BATCH_VALUES // (1 + len(self.point.coef)))
        for first in range(0, len(uncached), batch_size):
            for interval in self.compute_intervals(uncached[first : first + batch_size], method):
                key = method, interval.target.name
                self._intervals[key] = self._complete_interval(interval, method)
        intervals = [self._intervals[method, source.name] for source in sources]
        return [
            interval if source is target else TransformedInterval.from_inner(target, interval)
            for target, source, interval in zip(targets, sources, intervals, strict=True)
        ]

    def _iter_conditional_intervals(
        self, targets: list[Target], method: InferenceMethod
    ) -> Iterator[tuple[Target, Interval]]:
        kept = [each for each in targets if self.condition_targets([each], method)[0] is not self]
        if kept:
            analysis, restricted = self.condition_targets(kept, method)
            for target, interval in zip(
                kept, analysis.get_intervals(restricted, method), strict=True
            ):
                maximizer = interval.target.evaluate(analysis.point.coef)[0]
                yield target, replace(interval, target=target, conditional_estimate=maximizer)

    def _complete_interval(self, interval: Interval, method: InferenceMethod) -> Interval:
        """Add a nonlinear target's null value, or the p-value of its poles."""
        target = interval.target
        if target.inner is not None and not target.linear:
            wald = InferenceMethod("wald", method.cov_type)
            (inner,) = self.get_intervals([target.inner[0]], wald)
            null = TransformedInterval.from_inner(target, inner).null
            return replace(interval, null=null) if np.isfinite(null) else interval
        if method.name not in PROFILES or not target.denominators:
            return interval
        # A profile's confidence set continues through infinity where a denominator may be 0.
        poles = self.get_intervals(list(target.denominators), method)
        p_value = max(interval.pole_p_value, *(pole.compute_p_value(0.0) for pole in poles))
        return replace(interval, pole_p_value=p_value)

    def compute_intervals(self, targets: list[Target], method: InferenceMethod) -> list[Interval]:
        """Return the intervals without the cache of `get_intervals`, which is keyed by name."""
        cov_type = method.cov_type
        if method.name == "wald":
            return compute_wald_intervals(self.problem, self.expected_point, targets, cov_type)
        if method.name == "profile":
            return compute_profile_intervals(self.problem, self.point, targets, cov_type)
        solutions = self.get_target_solutions(targets)
        intervals: dict[int, Interval] = {}
        keys = [(id(each.point), each.smooth_label) for each in solutions]
        for key, solution in dict(zip(keys, solutions, strict=True)).items():
            indices = [j for j, each in enumerate(keys) if each == key]
            group = self._compute_on_solution([targets[j] for j in indices], method, solution)
            intervals.update(zip(indices, group, strict=True))
        return [intervals[j] for j in range(len(targets))]

    def _compute_on_solution(
        self, targets: list[Target], method: InferenceMethod, solution: TargetSolution
    ) -> list[Interval]:
        problem, point = solution.problem, solution.point
        if method.plan is not None:
            intervals = compute_bootstrap_intervals(problem, point, targets, method.plan)
        elif isinstance(problem, InstrumentedProblem):
            calibrate = partial(calibrate_targets, problem, point)
            intervals = compute_instrumented_intervals(problem, point, targets, calibrate)
        else:
            intervals = calibrate_targets(problem, point, targets)
        if solution.smooth_label is None:
            return [add_plug_in_uncertainty(each, point, self.sensitivity) for each in intervals]
        sensitivity = _compute_sensitivity(problem, point)
        dispersion = self.problem.estimate_dispersion(self.point)
        intervals = [add_plug_in_uncertainty(each, point, sensitivity) for each in intervals]
        return [add_penalty_variance(each, solution, dispersion) for each in intervals]


def calibrate_targets(problem: Problem, point: Point, targets: list[Target]) -> list[Interval]:
    """Return the calibrated intervals at ``point``, by the rule of the problem's design."""
    if isinstance(problem, StackedProblem):
        return [_calibrate_stacked(problem, point, target) for target in targets]
    return _calibrate_by_design(problem, point, targets)


def _calibrate_by_design(problem: Problem, point: Point, targets: list[Target]) -> list[Interval]:
    compute = compute_serial_intervals if is_serial(problem) else compute_calibrated_intervals
    intervals = compute(problem, point, targets)
    if isinstance(problem, NonsmoothProblem):
        return [widen_std_error(apply_null_variances(problem, point, each)) for each in intervals]
    return intervals


def _calibrate_stacked(problem: StackedProblem, point: Point, target: Target) -> Interval:
    """A target of one part has that part's own interval."""
    part = problem.find_part(point, target) or PartTarget(problem, point, target)
    return replace(_calibrate_by_design(part.problem, part.point, [part.target])[0], target=target)


def _compute_sensitivity(problem: Problem, point: Point) -> PlugInSensitivity | None:
    return problem.leeway(point) if isinstance(problem, PlugInProblem) else None
