"""Discontinuous equations, such as a median's sign, or the slope of an absolute value.

Their sum has no useful derivative, but its expectation has. Differences over a window of a few
standard errors estimate it, as a histogram estimates a density.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wilks.arrays import TINY, Array
from wilks.errors import ConvergenceError, IdentificationError
from wilks.problem import Point
from wilks.problems.custom.derivatives import RowFunction, find_step_size
from wilks.problems.custom.equations import EquationsProblem
from wilks.solvers import dilation
from wilks.solvers.broyden import compute_left_inverse

MAX_ROTATIONS = 8
"""The most rotations of the window over which the slope is averaged."""

JUMP_TOLERANCE = 1e-5
"""The fraction of the window within which a jump counts as being at the root."""

COARSE_TOLERANCE, EXACT_TOLERANCE = 1e-4, 1e-11
"""In windows: the distance from a root that is accepted, and the distance that is sought."""


@dataclass(eq=False)
class DiscontinuousEquations(EquationsProblem):
    """Equations whose ``steps`` are the half-widths of the window.

    Attributes
    ----------
    is_gradient : bool
        They are the slopes of a criterion, so that A is symmetric.
    """

    is_gradient: bool = False
    allows_one_sided = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_gradient:
            self.textbook_cov_type = "nonrobust"

    def compute_model_covariance(self, point: Point, directions: Array, gradients: Array) -> Array:
        """For a criterion, the inverse of its smoothed Hessian."""
        if self.is_gradient:
            return directions @ gradients.T
        return super().compute_model_covariance(point, directions, gradients)

    def solve_from(self, start: Point) -> Point:
        return self.evaluate_with_units(self.find_exact_root(start.coef))

    def find_root(self, coef: Array) -> tuple[EquationsProblem, Point]:
        """Newton's method on the smoothed slope gets close, and space dilation finishes."""
        problem = replace(self, steps=self._choose_initial_window(coef))
        coef = problem.follow_as_gradient(coef)
        problem = replace(self, steps=self._choose_initial_window(coef))
        for _ in range(100):
            problem, jacobian = problem.widen_window(coef)
            coef, distance = problem.take_newton_step(coef, jacobian)
            problem, change = problem.resize_window(coef, jacobian)
            if distance < 0.1 and change < 0.5:
                break
        coef = problem.widen_window(coef)[0].find_exact_root(coef)
        for _ in range(30):
            wider, jacobian = problem.widen_window(coef, past_ties=True)
            if wider is not problem:
                problem = wider
                break
            resized, change = problem.resize_window(coef, jacobian)
            if change < 0.1:
                break
            problem = resized
        problem = problem.widen_window(coef)[0]
        coef = problem.find_exact_root(coef)
        if not problem.has_sign_change(coef):
            raise self.make_no_root_error(coef)
        return problem, problem.evaluate_with_units(problem.centre_root(coef))

    def centre_root(self, coef: Array) -> Array:
        """The middle of any interval of roots along a coefficient, as for an even median."""
        if self.whitener is not None:
            return coef
        inverse = self._compute_inverse_slope(coef)
        for axis in np.diag(np.abs(self.steps).max(axis=0)):
            equations = partial(self._evaluate_shifted, coef, axis)
            if fraction := dilation.find_zero_interval_midpoint(equations, 10 * JUMP_TOLERANCE):
                moved = self.parameters.clip_to_bounds(coef + fraction * axis)
                moved = self._polish_root(moved, inverse)
                coef = moved if self._is_solution(moved, inverse) else coef
        return coef

    def _evaluate_shifted(self, coef: Array, axis: Array, fraction: float) -> Array:
        return self._evaluate_clipped(coef + fraction * axis)

    def _is_solution(self, coef: Array, inverse: Array) -> bool:
        residual = np.abs(inverse @ self.compute_totals(coef))
        return all(residual <= COARSE_TOLERANCE + np.abs(inverse) @ self._measure_jumps(coef))

    def has_sign_change(self, coef: Array) -> bool:
        """Whether each equation changes sign across ``coef``, which fails under separation."""
        inverse = self._compute_inverse_slope(coef)
        for row, step in zip(inverse, 2 * self.steps, strict=True):
            below, above = (row @ self._evaluate_clipped(at) for at in (coef - step, coef + step))
            if min(-below, above) <= 1e-3 * max(-below, above):
                return False
        return True

    def differentiate_rows(self, coef: Array) -> Array:
        return self._average_differences(coef, np.asarray)

    def compute_jacobian(self, coef: Array, values: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            changes = self._average_differences(coef, self.grouping.sum_rows)
            return self.weight_totals(changes.T, self.steps)

    def _average_differences(self, coef: Array, reduce: RowFunction) -> Array:
        """Reduced differences along the steps, averaged over rotations of the window.

        Each direction alone sees other rows jump, and with few rows A is then nearly singular.
        """
        size, first = len(coef), partial(self.derivatives.differentiate, coef)
        unrotated = [(reduce(change), change.any(axis=1)) for change in first(self.steps)]
        total, depends = map(np.array, zip(*unrotated, strict=True))
        rotation_count = min(MAX_ROTATIONS, int(1000 * size * (size - 1) / self.nobs))
        for draw in np.random.default_rng(0).normal(size=(rotation_count, size, size)):
            rotation = np.linalg.qr(draw)[0]
            total += np.tensordot(rotation.T, list(map(reduce, first(rotation @ self.steps))), 1)
        total[~depends] = 0
        return total / (rotation_count + 1)

    def _choose_initial_window(self, coef: Array) -> Array:
        """Steps within which some rows jump, but not all."""

        def measure_width(axis: Array, width: float) -> float:
            below, halfway, above = (
                self.function(self.parameters.clip_to_bounds(coef + fraction * width * axis))
                for fraction in (-1, 0.3, 1)
            )
            change = np.abs(above - below).sum(axis=1)
            is_linear = np.abs(0.35 * below + 0.65 * above - halfway).sum(axis=1) < 1e-6 * change
            fraction = change / ((np.abs(above) + np.abs(below)).sum(axis=1) + TINY)
            # Any width will do for an equation that is linear.
            return (fraction * ~is_linear).max() or 0.5 * is_linear.any()

        def find_width(axis: Array, initial: float) -> float:
            return find_step_size(partial(measure_width, axis), initial, 0.5, 1.4)[0]

        widths = list(map(find_width, np.eye(len(coef)), np.abs(coef) + (coef == 0), strict=True))
        gram = self.grouping.unclustered().compute_gram(self.function(coef))
        if len(gram) > len(coef) or not gram.diagonal().all():
            return np.diag(widths)
        # In a regression, the equations are correlated as the columns are.
        correlation = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
        root = np.linalg.cholesky(np.linalg.inv(correlation + 1e-10 * np.eye(len(coef))))
        axes = root.T / np.sqrt(gram.diagonal())
        axes *= (widths / axes.diagonal())[:, None]
        return np.array([axis * find_width(axis, 1.0) for axis in axes])

    def take_newton_step(self, coef: Array, jacobian: Array) -> tuple[Array, float]:
        """The point along Newton's step where the sign changes, and its distance in windows."""
        inverse = compute_left_inverse(jacobian)[0]
        step = -inverse @ self.compute_totals(coef)
        move = step @ self.steps
        row, equations = -step @ inverse, partial(self._evaluate_shifted, coef, move)
        length = dilation.find_first_crossing(lambda t: float(row @ equations(t)))
        distance = length * float(np.linalg.norm(step))
        return self.parameters.clip_to_bounds(coef + length * move), distance

    def follow_as_gradient(self, coef: Array) -> Array:
        """Where the equations lead if taken as a gradient, unless they are no closer to zero there.

        For a regression this needs no slope, which is too noisy far from the root.
        """
        if self.whitener is not None:
            return coef

        def compute_residual_norm(at: Array) -> float:
            size = self.grouping.sum_rows(np.abs(self.function(at))) + TINY
            return float(np.linalg.norm(self.compute_totals(at) / size))

        flip = not self.is_gradient and np.trace(self.steps @ self.compute_jacobian(coef)) > 0
        sign = -1 if flip else 1
        try:
            root = self._find_sign_change(coef, sign * self.steps, COARSE_TOLERANCE)
        except ConvergenceError:
            return coef
        return root if compute_residual_norm(root) < compute_residual_norm(coef) else coef

    def _find_sign_change(self, coef: Array, matrix: Array, tolerance: float) -> Array:
        def evaluate_field(position: Array) -> Array:
            return matrix @ self._evaluate_clipped(coef + position @ self.steps)

        position = dilation.find_sign_change(evaluate_field, len(coef), tolerance)
        return self.parameters.clip_to_bounds(coef + position @ self.steps)

    def regularize_jacobian(self, jacobian: Array) -> Array:
        if not self.is_gradient:
            return jacobian
        matrix = self.steps @ jacobian
        values, vectors = np.linalg.eigh(matrix + matrix.T)
        return np.linalg.solve(self.steps, -(vectors * np.abs(values) / 2) @ vectors.T)

    def _compute_inverse_slope(self, coef: Array) -> Array:
        return compute_left_inverse(self.regularize_jacobian(self.compute_jacobian(coef)))[0]

    def _evaluate_clipped(self, coef: Array) -> Array:
        return self.compute_totals(self.parameters.clip_to_bounds(coef))

    def widen_window(
        self, coef: Array, past_ties: bool = False
    ) -> tuple[DiscontinuousEquations, Array]:
        """The problem with a window in which every equation changes, and its slopes.

        With ``past_ties``, most of that change must also lie away from the centre: tied rows
        would otherwise shrink the window, and the standard errors, to nothing.
        """
        problem, tied = self, False
        for _ in range(150):
            jacobian = problem.compute_jacobian(coef)
            if not np.isfinite(jacobian).all():
                problem = replace(problem, steps=problem.steps * 0.3)
                continue
            jacobian = problem.regularize_jacobian(jacobian)
            inverse, null_direction = compute_left_inverse(jacobian)
            if null_direction is None:
                if not past_ties:
                    return problem, jacobian
                central = replace(problem, steps=problem.steps * 1e-3).compute_jacobian(coef)
                if np.abs(np.linalg.eigvals(inverse @ central)).max() < 0.5:
                    return problem, jacobian
                tied = True
            problem = replace(problem, steps=problem.steps * 2)
        if tied:
            raise IdentificationError(
                "Nearly all rows jump at the same point, so the equations have no slope to give a "
                "standard error. The data are too heavily tied for this estimator."
            )
        raise self.make_no_root_error(coef)

    def resize_window(self, coef: Array, jacobian: Array) -> tuple[DiscontinuousEquations, float]:
        """The problem with the window that ``jacobian`` implies, and the log of the change.

        The half-width is 1.5·m^(1/6) standard errors, Hall and Sheather's rate. m counts the rows
        that carry the variance, which are few for a quantile in the tail.
        """
        rows = replace(self, grouping=self.grouping.unclustered())
        influence = self.invert_jacobian(jacobian)
        units = rows.grouping.sum_by_unit(self.function(coef))
        root = np.linalg.cholesky(rows.compute_sandwich(influence, units, coef))
        squares = np.linalg.solve(root, influence @ units) ** 2
        count = np.ones(units.shape[1]) if rows.grouping.count is None else rows.grouping.count
        effective_rows = np.maximum((squares @ count) ** 2 / (squares**2 @ count + TINY), 1)
        # Triangular steps keep the zeros in the slope of equations that are stacked in order.
        half_widths = np.minimum(1.5 * effective_rows ** (1 / 6), 0.7 * np.sqrt(effective_rows))
        steps = (root * half_widths).T
        change = np.abs(np.log(np.abs(steps.diagonal() / self.steps.diagonal()))).max()
        return replace(self, steps=steps), float(change)

    def find_exact_root(self, coef: Array) -> Array:
        """A point where each equation is zero or jumps across zero."""
        inverse = self._compute_inverse_slope(coef)
        # A gradient has exact vertices only under a symmetric map, so that is tried first.
        maps = [-inverse]
        if self.whitener is None:
            hessian = -self.steps @ self.compute_jacobian(coef)
            sign = np.sign(hessian.trace())
            if self.is_gradient or np.linalg.eigvalsh(sign * (hessian + hessian.T))[0] > 0:
                maps.insert(0, self.steps * (1 if self.is_gradient else sign))
        for matrix in maps:
            try:
                root = self._find_sign_change(coef, matrix, EXACT_TOLERANCE)
            except ConvergenceError:
                continue
            if self._is_solution(root := self._polish_root(root, inverse), inverse):
                return root
        raise self.make_no_root_error(coef)

    def _measure_jumps(self, coef: Array) -> Array:
        """How much each equation jumps right at a point."""
        changes = np.abs(list(self.derivatives.differentiate(coef, JUMP_TOLERANCE * self.steps)))
        total = 2 * self.grouping.sum_rows(changes.max(axis=0))
        return total if self.whitener is None else np.abs(self.whitener) @ total

    def _polish_root(self, coef: Array, inverse: Array) -> Array:
        """Solve exactly those equations of a stack that are continuous at the root."""
        if self.whitener is not None or self.is_gradient:
            return coef
        slopes = np.abs(self.compute_jacobian(coef)).max(axis=1)
        continuous = self._measure_jumps(coef) < 30 * JUMP_TOLERANCE * slopes
        for _ in range(20 * continuous.any()):
            step = inverse @ (self.compute_totals(coef) * continuous) @ self.steps
            coef = self.parameters.clip_to_bounds(coef - step)
        return coef
