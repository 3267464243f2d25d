"""The search for a criterion's maximum from a cold start, when nothing of its scale is known."""

from dataclasses import replace
from functools import partial

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, IdentificationError
from wilks.problem import Point
from wilks.problems.custom.criterion import (
    CENTRAL_STEP_FRACTION,
    MAX_NEWTON_COEFFICIENTS,
    MIN_EIGENVALUE,
    RELATIVE_SECOND_DIFFERENCE,
    CriterionProblem,
)
from wilks.problems.custom.derivatives import RowFunction, find_step_size, has_jump, round_steps
from wilks.solvers import newton
from wilks.solvers.tangent import SolverStalledError, TangentSpace

MAX_HESSIAN_ROWS = 10_000
"""With more, calls are costly and the criterion is smooth, so secant steps replace Hessians."""

WELL_SCALED_RANGE = 0.01, 30
"""Steps are adapted until all eigenvalues of `compute_spectrum` lie in this range."""

KINK_STEP_FRACTION = 1e-4
"""The fraction of a step over which the slopes of a nonsmooth criterion are differenced."""


class NonsmoothCriterionError(ConvergenceError):
    """The criterion's slope jumps near ``coef``, so it has no Hessian."""

    def __init__(self, coef: Array) -> None:
        super().__init__("The criterion is not smooth.")
        self.coef = coef


def choose_coordinate_steps(problem: CriterionProblem, coef: Array) -> Array:
    """A step along each coefficient that changes the rows or their slopes by a set fraction."""
    centre, total = problem.function(coef), problem.grouping.sum_rows
    size = total(np.abs(centre)) or problem.nobs
    low, high = problem.parameters.low, problem.parameters.high

    def measure_step(j: int, step: float) -> float:
        move = np.zeros(len(coef))
        move[j] = step if high[j] - coef[j] > coef[j] - low[j] else -step
        if not low[j] < coef[j] + 4 * move[j] < high[j]:
            return np.nan
        near, far = problem.function(coef + move), problem.function(coef + 2 * move)
        with np.errstate(all="ignore"):
            second = total(np.abs(far - 2 * near + centre)) + problem.penalty[j, j] * step**2
            return np.maximum(np.sqrt(second / size), total(np.abs(near - centre)) / size)

    target = RELATIVE_SECOND_DIFFERENCE**0.5
    lengths = [
        find_step_size(partial(measure_step, j), 1e-3 * (abs(value) or 1), target, 5)[0]
        for j, value in enumerate(coef)
    ]
    return np.diag(lengths)


def find_maximum(problem: CriterionProblem) -> tuple[CriterionProblem, Point]:
    """Search from the start, in rounds that each suit the steps to the curvature."""
    coef = problem.parameters.start
    problem, converged = replace(problem, steps=choose_coordinate_steps(problem, coef)), False
    unbounded = 1e20 * (problem.grouping.sum_rows(np.abs(problem.function(coef))) + problem.nobs)
    has_many_rows = len(problem.grouping.weight) > MAX_HESSIAN_ROWS
    tolerance = 1e-12 * problem.derivatives.step_factor**2
    for attempt in range(25):
        point = problem.evaluate_with_units(coef, precise=converged)
        values = np.abs(problem.compute_spectrum(point)[0])
        is_well_scaled = values.min() > WELL_SCALED_RANGE[0] and values.max() < WELL_SCALED_RANGE[1]
        if converged and is_well_scaled:
            point = problem.regularize_constrained(point)
            tangent = TangentSpace.from_point(point, None, problem.bounds)
            if tangent.solve(tangent.score) @ tangent.score < tolerance * point.scale:
                _validate_strict_maximum(problem, point)
                if problem.derivatives.step_factor > 1:
                    _validate_smoothness(problem, coef)
                return problem, problem.register_maximum(point)
        point = replace(point, units=None)
        start, problem = problem.make_definite(point), _adapt_steps(problem, point)
        search, is_approximate = problem, has_many_rows and not attempt
        if has_many_rows or len(coef) > MAX_NEWTON_COEFFICIENTS:
            search = replace(problem, curvature_point=start, use_approximation=is_approximate)
        try:
            first = start if is_approximate else search.evaluate(coef, start)
            solution = newton.maximize(search, first, exact=False)
            converged = True
        except SolverStalledError as error:
            solution, converged = error.point or start, False
        coef = solution.coef
        # Until the steps suit the curvature, the rounding of float32 looks like a kink.
        if problem.derivatives.step_factor == 1 or (is_well_scaled and attempt > 1):
            _validate_smoothness(problem, coef)
        if solution.value > unbounded:
            break
        if not converged:
            problem = replace(problem, steps=choose_coordinate_steps(problem, coef))
    raise problem.make_no_maximum_error(coef)


def make_gradient_equations(problem: CriterionProblem, coef: Array) -> RowFunction:
    """Each row's gradient as a function, by differences so short that they hardly round a kink.

    They follow whitened directions, or a row on its kink would get a huge gradient wherever
    columns are correlated.
    """
    base_steps = choose_coordinate_steps(problem, coef)
    perturbed = coef + np.sqrt(np.arange(2, len(coef) + 2)) @ base_steps
    perturbed, short = problem.parameters.clip_to_bounds(perturbed), KINK_STEP_FRACTION * base_steps
    rows = np.array(list(problem.derivatives.differentiate(perturbed, short)))
    gram = problem.grouping.unclustered().compute_gram(rows)
    norms = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
    correlation = gram / np.outer(norms, norms)
    np.fill_diagonal(correlation, 1 + 1e-8)
    steps = np.linalg.inv(np.linalg.cholesky(correlation)) / norms * norms[:, None] @ base_steps
    steps = round_steps(coef, KINK_STEP_FRACTION * steps)
    return partial(_compute_row_gradients, replace(problem, steps=steps))


def _compute_row_gradients(problem: CriterionProblem, coef: Array) -> Array:
    changes = problem.derivatives.differentiate(coef, problem.steps)
    return problem.inverse_steps @ np.array(list(changes))


def _adapt_steps(problem: CriterionProblem, point: Point) -> CriterionProblem:
    """The problem with steps along which the curvature at a point is a multiple of I."""
    values, vectors = problem.compute_spectrum(point)
    steps = (vectors / np.sqrt(np.maximum(np.abs(values), MIN_EIGENVALUE))).T @ problem.steps
    norms = np.linalg.norm(steps, axis=0)
    _, lengths, axes = np.linalg.svd(steps / norms)
    if lengths[-1] < 3e-7 * lengths[0]:
        names = problem.parameters.format_dominant_names(axes[0])
        raise IdentificationError(
            f"The criterion is flat along a combination of {names}, "
            "so the data do not determine them. Remove one, or penalize them."
        )
    max_step = (problem.parameters.high - problem.parameters.low) / 8
    steps /= np.maximum(1, (np.abs(steps) / max_step).max(axis=1))[:, None]
    steps = round_steps(point.coef, CENTRAL_STEP_FRACTION * steps) / CENTRAL_STEP_FRACTION
    return replace(problem, steps=steps)


def _validate_strict_maximum(problem: CriterionProblem, point: Point) -> None:
    """A criterion that only levels off, as under separation, falls on one side alone."""
    coef, parameters = point.coef, problem.parameters
    for step in 2 * problem.derivatives.step_factor**0.5 * problem.steps:
        sides = coef + step, coef - step
        if all(((parameters.low < at) & (at < parameters.high)).all() for at in sides):
            totals = np.array([problem.grouping.sum_rows(problem.function(at)) for at in sides])
            decreases = point.value - (totals - [at @ problem.penalty @ at / 2 for at in sides])
            if decreases.min() < 0.01 * decreases.max():
                raise problem.make_no_maximum_error(coef)


def _validate_smoothness(problem: CriterionProblem, coef: Array) -> None:
    weights = np.random.default_rng(0).normal(size=len(coef)) / np.sqrt(len(coef))
    radius = 3 * (weights @ problem.steps) / np.sqrt(RELATIVE_SECOND_DIFFERENCE * problem.nobs)
    # float32 slopes need wider differences, which round a kink off after fewer bisections.
    factor = problem.derivatives.step_factor

    def compute_slope(at: Array) -> Array:
        return next(problem.derivatives.differentiate(at, 1e-6 * factor * radius[None]))

    if has_jump(compute_slope, coef, radius, problem.parameters, 15 if factor == 1 else 5):
        raise NonsmoothCriterionError(coef)
