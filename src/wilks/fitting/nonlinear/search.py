"""The best fit of a model with nl(), from approximate starting values.

Everything here asks only for `Problem.evaluate` and `Problem.solve`, so it serves any problem
whose coefficients are those of a design.
"""

from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError
from wilks.fitting.nonlinear.checks import check_smooths, find_unidentified, make_search_error
from wilks.fitting.nonlinear.starts import StartGenerator
from wilks.problem import Point, Problem
from wilks.solvers.damped import is_finite, maximize_damped, solve_linear_coefficients
from wilks.terms.model_matrix import ModelMatrix

TIE_TOLERANCE = 1e-7
"""Optima are equal when they differ by less than this fraction of the criterion's scale."""

PILOT_TOLERANCE = 0.01
"""The fraction of a pilot's scale within which it cannot be trusted to rank two optima."""

MIN_RELATIVE_MARGIN = 0.15
"""An optimum is in doubt unless it leads arbitrary starts by this fraction of the scale."""

MAX_MULTISTART_COEFFICIENTS = 400
"""Above this, other starts are tried only if the user's fails."""

REFINEMENT_STEPS = 4
"""Under large residuals a Gauss-Newton step gains less than a digit, so few rows get more."""

MAX_ROUNDS = 5
"""Of random starts, while each round improves on the last."""


class LocalOptimum(NamedTuple):
    """The result of maximizing from one start."""

    point: Point
    is_identified: bool  # a maximum at which every parameter is determined
    merit: float  # the criterion, minus a penalty for poles


def find_best_fit(
    problem: Problem,
    design: ModelMatrix,
    *,
    pilot: Problem | None = None,
    least_squares: Problem | None = None,
) -> Point:
    """The solved and checked maximum; of equal ones, that nearest the user's start.

    Parameters
    ----------
    pilot : Problem, optional
        A cheap surrogate, such as a subsample, on which the starts are tried.
    least_squares : Problem, optional
        A least squares surrogate, whose solution starts the coefficients that enter linearly.
    """
    check_smooths(design)
    starts = StartGenerator(design)
    search = _MultistartSearch(problem, design, starts, least_squares)
    with np.errstate(all="ignore"):
        if pilot is None:
            optima = search.explore_starts()
            if optima and (selected := search.choose_optimum(optima)).is_identified:
                nearest = search.find_nearest_equivalent(selected).point
                optima = [search.refine_optimum(nearest, REFINEMENT_STEPS)]
        else:
            optima = search.confirm_pilot(_MultistartSearch(pilot, design, starts, least_squares))
        if not optima:
            raise make_search_error(design, starts, None)
        if not (selected := search.choose_optimum(optima)).is_identified:
            raise make_search_error(design, starts, selected.point)
    return selected.point


@dataclass(frozen=True)
class _MultistartSearch:
    problem: Problem
    design: ModelMatrix
    starts: StartGenerator
    least_squares: Problem | None

    def explore_starts(self) -> list[LocalOptimum]:
        """Maximize from the user's start and a few others; from many if their optima disagree."""
        starts = self.starts
        first = self.evaluate_start(starts.start)
        optima = [] if first is None else [self.maximize(first, 300)]
        is_identified = bool(optima) and optima[0].is_identified
        is_large = len(starts.start) > MAX_MULTISTART_COEFFICIENTS
        if not starts.nonlinear_slices or (is_identified and is_large):
            return optima
        if is_identified:
            others, baseline = self._run_round(optima, 8 + 8 * len(starts.nonlinear_slices), 2)
            user = optima[0]
            optima += others
            has_competitors = any(
                _is_better(c, user) or (c.is_identified and _is_better(user, c)) for c in others
            )
            is_clear_best = user.merit - baseline > MIN_RELATIVE_MARGIN * user.point.scale
            if is_clear_best and not has_competitors:
                return optima
        for count in range(MAX_ROUNDS):
            before = self.choose_optimum(optima) if optima else None
            optima += self._run_round(optima, 150 + 50 * len(starts.nonlinear_slices), 6)[0]
            is_unchanged = before and not _is_better(self.choose_optimum(optima), before)
            if before and is_unchanged and (before.is_identified or count):
                break
        return optima

    def confirm_pilot(self, pilot: _MultistartSearch) -> list[LocalOptimum]:
        """Finish, on the whole problem, those optima of a pilot that could be the best."""
        pilot_optima = pilot.explore_starts()
        best = max((optimum.merit for optimum in pilot_optima), default=0.0)
        identified = (c for c in pilot_optima if c.is_identified)
        candidates = [c for c in identified if best - c.merit < PILOT_TOLERANCE * c.point.scale]
        optima: list[LocalOptimum] = []
        while candidates and len(optima) < 3:
            selected = pilot.choose_optimum(candidates)
            candidates = [optimum for optimum in candidates if _is_better(selected, optimum)]
            point = self.problem.evaluate(pilot.find_nearest_equivalent(selected).point.coef)
            optima += [self.refine_optimum(point)] if is_finite(point) else []
        # A pilot can miss a rare level, or a narrow feature that the user knows of.
        if pilot_optima and not any(optimum.is_identified for optimum in optima):
            entry = self.evaluate_start(pilot.choose_optimum(pilot_optima).point.coef)
            optima += [self._maximize_and_refine(entry)] if entry else []
        if first := pilot.evaluate_start(self.starts.start):
            user = self.problem.evaluate(first.coef)
            if is_finite(user) and all(user.value > c.merit for c in optima if c.is_identified):
                optima.append(self._maximize_and_refine(user))
        # The pilot's optima may be undefined in a row that it left out.
        return optima or self.explore_starts()

    def choose_optimum(self, optima: list[LocalOptimum]) -> LocalOptimum:
        best = max(optima, key=attrgetter("merit"))
        identified = [optimum for optimum in optima if optimum.is_identified]
        if not identified:
            return best
        best_identified = max(identified, key=attrgetter("merit"))
        # A divergent fit overrules an identified optimum if it is the user's own, or far better.
        is_far_better = best.merit - best_identified.merit > self._compute_overfit_bound(best.point)
        if is_far_better or _is_better(optima[0], best_identified):
            return best
        equal = [optimum for optimum in identified if not _is_better(best_identified, optimum)]
        return min(equal, key=lambda optimum: self.starts.measure_distance(optimum.point.coef))

    def find_nearest_equivalent(self, optimum: LocalOptimum) -> LocalOptimum:
        """Follow the curve's symmetries towards the start for as long as they keep the fit."""
        distance = self.starts.measure_distance
        old, max_count = optimum.point.coef, 30 * len(self.starts.nonlinear_slices)
        for coef in self.starts.find_symmetric_starts(old)[:max_count]:
            point = self.evaluate_start(coef)
            if point is not None and point.value > optimum.point.value - 1e-3 * point.scale:
                image = self.maximize(point, 20)
                new = image.point.coef
                is_equal = image.is_identified and not _is_better(optimum, image)
                has_moved = not np.allclose(new, old, rtol=1e-2, atol=0)
                if is_equal and has_moved and distance(new) < distance(old):
                    return self.find_nearest_equivalent(image)
        return optimum

    def evaluate_start(self, coef: Array) -> Point | None:
        """The point with the linear coefficients solved for, if the model is defined there."""
        starts, nonlinear = self.starts, self.starts.nonlinear
        # From zero, so that a start of the wrong size costs no digits.
        coef = np.clip(np.where(nonlinear, coef, 0.0), starts.low, starts.high)
        with suppress(ConvergenceError):
            if self.least_squares is not None:
                point = self.least_squares.evaluate(coef)
                coef = solve_linear_coefficients(self.least_squares, point, nonlinear, 1).coef
            point = self.problem.evaluate(coef)
            if is_finite(point):
                return solve_linear_coefficients(self.problem, point, nonlinear)
        return None

    def maximize(self, point: Point, steps: int) -> LocalOptimum:
        point, converged, _ = maximize_damped(
            self.problem, point, tolerance=1e-9, steps=steps, nonlinear=self.starts.nonlinear
        )
        return self._classify_optimum(point, converged)

    def refine_optimum(self, point: Point, refinement_steps: int = 0) -> LocalOptimum:
        """Solve to full precision, and take some further steps."""
        with suppress(ConvergenceError, IdentificationError):
            point = self.problem.solve(point)
            for _ in range(refinement_steps):
                point = self.problem.solve(self.problem.evaluate(point.coef))
            return self._classify_optimum(point, True)
        return self._classify_optimum(point, False)

    def _maximize_and_refine(self, point: Point) -> LocalOptimum:
        optimum = self.maximize(point, 100)
        if not optimum.is_identified:
            return optimum
        return self.refine_optimum(self.find_nearest_equivalent(optimum).point)

    def _run_round(
        self, optima: list[LocalOptimum], count: int, keep_count: int
    ) -> tuple[list[LocalOptimum], float]:
        """The optima from the best few of many starts, and the lower quartile of their values."""
        centres = [self.starts.start] + [self.choose_optimum(optima).point.coef for _ in optima[:1]]
        best: list[tuple[float, Point]] = []
        values = []
        for coef in self.starts.draw_random_starts(centres, count):
            point = self.evaluate_start(coef)
            if point is not None and point.value not in values:
                values.append(point.value)
                best.append((self._compute_merit(point), point))
                best = sorted(best, key=lambda pair: -pair[0])[:keep_count]
        baseline = sorted(values)[len(values) // 4] if values else np.inf
        return [self.maximize(point, 60) for _, point in best], baseline

    def _classify_optimum(self, point: Point, converged: bool) -> LocalOptimum:
        is_identified = converged and not find_unidentified(self.design, self.starts, point)
        return LocalOptimum(point, is_identified, self._compute_merit(point))

    def _compute_merit(self, point: Point) -> float:
        """The criterion, less what a pole among the rows can gain from noise alone."""
        pole_count = self.starts.count_poles(point.coef)
        return point.value - pole_count * self._compute_overfit_bound(point)

    def _compute_overfit_bound(self, point: Point) -> float:
        """A little more than fitting the largest error exactly would add to the criterion."""
        return float((np.log(self.problem.nobs) + 3) * point.scale / self.problem.nobs)


def _is_better(one: LocalOptimum, other: LocalOptimum) -> bool:
    return one.merit - other.merit > TIE_TOLERANCE * one.point.scale
