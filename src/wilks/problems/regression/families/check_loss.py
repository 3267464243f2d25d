"""The quantile solver on a regression's design: tilted, constrained, bounded or nonlinear."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError, IdentificationError
from wilks.linalg.matrices import Factorization
from wilks.parallel.passes import sum_over_blocks
from wilks.problem import Target
from wilks.problems.regression.families.quantile_jacobian import build_quantile_design
from wilks.solvers.quantile import design as quantile_design
from wilks.solvers.quantile.design import MAX_DENSE_ENTRIES, append_rows
from wilks.solvers.quantile.program import compute_robust_scale
from wilks.solvers.quantile.solver import solve_quantile
from wilks.solvers.quantile.warm_start import find_duplicate_rows
from wilks.terms.model_matrix import ModelMatrix

MAX_ITERATIONS = 200
"""The limit on linearized steps of a nonlinear fit."""

PROBE_ROWS = 4000
"""The size of the subsample that is checked for duplicate rows and for high leverage."""

MIN_PROGRESS = 1e-3
"""A penalized or constrained fit stops once five steps gain less than this much χ²."""


class ConstraintRow(NamedTuple):
    """A pseudo-observation that adds an L1 penalty on the distance from ``target`` to ``value``.

    A large ``multiplier`` enforces equality; a small one with a distant value tilts the criterion.
    Its sign is that of the direction to the value.
    """

    target: Target
    value: float
    multiplier: float


class ScreenedRowsLoss(NamedTuple):
    """The linear loss of the rows whose residuals cannot change sign."""

    centre: Array
    loss: float
    score_sum: Array

    def evaluate(self, coef: Array) -> float:
        return float(self.loss - self.score_sum @ (coef - self.centre))


class CheckLossMinimum(NamedTuple):
    coef: Array
    residuals: Array
    scores: Array
    objective: float


@dataclass(frozen=True)
class CheckLoss:
    """Σ w·ρ(y − η(v)) + Σ d·v²/2, with ``penalty`` (d) over all the coefficients.

    `screen_rows` sets ``screened``, for the rows that it left out, and ``columns``, the others'
    Jacobian.
    """

    design: ModelMatrix
    y: Array
    weights: Array | None
    level: float
    penalty: Array
    screened: ScreenedRowsLoss | None = None
    columns: quantile_design.QuantileDesign | None = None

    def minimize(
        self, start: Array | None, constraint: ConstraintRow | None = None
    ) -> CheckLossMinimum:
        """The minimum; for a nonlinear model or target, the nearest one."""
        linear = self.design.predictor.linear and self.design.predictor.bounds is None
        if linear and (constraint is None or constraint.target.linear):
            return self._solve_linearized(start, constraint, *np.zeros((2, len(self.penalty))))
        assert start is not None
        return self._minimize_nonlinear(start, constraint)

    def screen_rows(self, centre: Array, inverse: Factorization, radius: float) -> CheckLoss:
        """The loss from the rows that can change sides within an ellipsoid.

        That is (v − centre)ᵀF(v − centre) ≤ radius², in which no row's fit moves by more than
        radius·√(xᵀF⁻¹x). For a nonlinear model this holds to first order only.
        """

        def split_block(rows: slice) -> tuple[list[Indices], float, Array]:
            jacobian, eta = self.design.evaluate_block(rows, centre)
            residuals = self.y[rows] - eta
            variances = jacobian.compute_quadratic_forms(inverse.select_inverse())
            far = residuals**2 > radius**2 * variances
            scores = np.subtract(self.level, residuals < 0) * far
            scores *= 1 if self.weights is None else self.weights[rows]
            near = rows.start + np.flatnonzero(~far)
            return [near], scores @ residuals, jacobian.transposed_dot(scores)

        blocks, loss, score_sum = sum_over_blocks(split_block, self.design.split_blocks())
        near = np.concatenate(blocks)
        if not len(centre) <= len(near) < len(self.y) / 2:
            return self
        if self.screened is not None:
            loss += self.screened.evaluate(centre)
            score_sum += self.screened.score_sum
        design, y = self.design.take(near), self.y[near]
        weights = None if self.weights is None else self.weights[near]
        screened = ScreenedRowsLoss(centre, loss, score_sum)
        near_loss = CheckLoss(design, y, weights, self.level, self.penalty, screened)
        return near_loss.precompute_design(centre) if design.predictor.linear else near_loss

    def precompute_design(self, coef: Array) -> CheckLoss:
        """With copies of a row merged and the columns built, for many solves."""
        design, y, weights = self.design, self.y, self.weights
        if duplicates := find_duplicate_rows(build_quantile_design(design, coef), y, PROBE_ROWS):
            first_rows, codes = duplicates
            design, y = design.take(first_rows), y[first_rows]
            weights = np.bincount(codes, weights).astype(float)
        columns = build_quantile_design(design, coef, 20 * MAX_DENSE_ENTRIES)
        return replace(self, design=design, y=y, weights=weights, columns=columns)

    def compute_totals(self, minimum: CheckLossMinimum) -> tuple[float, Array]:
        """The loss at a minimum, and the one of its slopes that the program's duals give."""
        scores = minimum.scores if self.weights is None else minimum.scores * self.weights
        columns = self.columns or build_quantile_design(self.design, minimum.coef)
        loss, score_sum = self._sum_loss(minimum.residuals), columns.transposed_dot(scores)
        if self.screened is None:
            return loss, score_sum
        return loss + self.screened.evaluate(minimum.coef), score_sum + self.screened.score_sum

    @np.errstate(all="ignore")
    def _minimize_nonlinear(
        self, coef: Array, constraint: ConstraintRow | None
    ) -> CheckLossMinimum:
        """Iterate the linearized program, with Levenberg's damping."""
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        rounding = 1e-14 * (weights @ np.abs(self.y))
        residuals = self._compute_residuals(coef)
        values = [self._compute_objective(coef, constraint, residuals, coef)]
        # A tilted criterion is often unbounded, so its first steps must be short.
        damping = 0.0 if constraint is None else 0.1
        may_stop_early = constraint is not None or self.penalty.any()
        for _ in range(MAX_ITERATIONS):
            scale = compute_robust_scale(residuals) + rounding / weights.sum()
            gram = build_quantile_design(self.design, coef).compute_gram(weights)
            metric = gram.diagonal() / scale
            try:
                minimum, expected, objective = self._try_step(coef, constraint, metric, damping)
                predicted_gain = values[-1] - expected
                tolerance = 1e-10 * scale * weights.sum() + rounding
                if np.isfinite(objective) and predicted_gain <= tolerance:
                    return minimum
                if np.isfinite(objective) and values[-1] - objective < 0.3 * predicted_gain:
                    # Interpolated rows form a curved ridge, to which a second step returns.
                    second = self._try_step(minimum.coef, constraint, metric, damping)
                    if second[2] < objective:
                        minimum, _, objective = second
            except ConvergenceError, IdentificationError:
                if damping > 1:
                    raise
                damping = max(100 * damping, 1e-4)
                continue
            gain = (values[-1] - objective) / predicted_gain if predicted_gain > 0 else -np.inf
            if gain > 0.01:
                coef, residuals = minimum.coef, minimum.residuals
                values.append(objective)
                progress = values[-6] - objective if len(values) > 10 else np.inf
                if may_stop_early and progress < MIN_PROGRESS * scale * weights.mean():
                    return minimum
            damping = damping / (10 if gain > 0.7 else 1) if gain > 0.3 else max(5 * damping, 1e-3)
        raise ConvergenceError(
            f"The nonlinear quantile fit did not converge in {MAX_ITERATIONS} steps. Give better "
            "starting values, or bounds."
        )

    def _try_step(
        self, coef: Array, constraint: ConstraintRow | None, metric: Array, damping: float
    ) -> tuple[CheckLossMinimum, float, float]:
        """A step, the objective that the linearized program predicts there, and the actual one."""
        minimum = self._take_bounded_step(coef, constraint, metric, damping)
        expected = self._compute_objective(minimum.coef, constraint, minimum.residuals, coef)
        minimum = minimum._replace(residuals=self._compute_residuals(minimum.coef))
        actual = self._compute_objective(minimum.coef, constraint, minimum.residuals, minimum.coef)
        return minimum, expected, actual

    def _take_bounded_step(
        self, coef: Array, constraint: ConstraintRow | None, metric: Array, damping: float
    ) -> CheckLossMinimum:
        """A step with each coefficient that would cross a bound fixed at that bound."""
        low, high = self.design.predictor.bounds or (-np.inf, np.inf)
        ridge, ridge_centre = damping * metric, coef.copy()
        at_bound = np.zeros(len(coef), bool)
        while True:
            minimum = self._solve_linearized(coef, constraint, ridge, ridge_centre)
            feasible = minimum.coef.clip(low, high)
            violated = (feasible != minimum.coef) & ~at_bound
            if not violated.any():
                return minimum._replace(coef=np.where(at_bound, ridge_centre, feasible))
            # Only the first bound crossed, since fixing it may keep the others feasible.
            steps = np.where(violated, minimum.coef - coef, 1)
            fractions = np.where(violated, (feasible - coef) / steps, 2)
            j = fractions.argmin()
            at_bound[j], ridge_centre[j], ridge[j] = True, feasible[j], 1e12 * metric[j]

    def _solve_linearized(
        self,
        coef: Array | None,
        constraint: ConstraintRow | None,
        ridge: Array,
        ridge_centre: Array,
    ) -> CheckLossMinimum:
        """The minimum of the program linearized at ``coef``, plus Σ ridge·(v − centre)²/2."""
        penalty = self.penalty + ridge
        centre = ridge * ridge_centre / np.where(penalty > 0, penalty, 1)
        at = centre if coef is None else coef
        columns = self.columns or build_quantile_design(self.design, at)
        response, weights = self.y, self.weights
        if not self.design.predictor.linear or centre.any():
            response = self._compute_residuals(at) + columns.dot(at - centre)
        elif self.design.offset is not None:
            response = response - self.design.offset
        # A linear part of the objective is the loss of one more row, which lies above the fit.
        linear_terms = []
        if self.screened is not None:
            linear_terms.append((self.screened.score_sum, self.screened.evaluate(centre)))
        if constraint is not None:
            value, gradient = constraint.target.evaluate(at)
            gap = float(constraint.value - value + gradient @ (at - centre))
            linear_terms.append((constraint.multiplier * gradient, constraint.multiplier * gap))
        if linear_terms:
            mean = 1.0 if weights is None else weights.mean()
            parts = zip(*linear_terms, strict=True)
            extra, extra_response = (np.array(part) / (self.level * mean) for part in parts)
            columns = append_rows(columns, extra.T, len(response))
            response = np.r_[response, extra_response]
            weights = None if weights is None else np.r_[weights, [mean] * len(linear_terms)]
        start = None if coef is None else coef - centre
        central = constraint is None and self.design.predictor.linear
        solve = partial(solve_quantile, weights=weights, penalty=penalty, central=central)
        fit = solve(columns, response, self.level, start=start)
        residuals, scores = fit.residuals[: len(self.y)], fit.scores[: len(self.y)]
        return CheckLossMinimum(fit.coefficients + centre, residuals, scores, fit.objective)

    @np.errstate(all="ignore")
    def _compute_residuals(self, coef: Array) -> Array:
        return self.y - self.design.predict(coef)

    def _sum_loss(self, residuals: Array) -> float:
        losses = residuals * (self.level - (residuals < 0))
        return float(losses.sum() if self.weights is None else losses @ self.weights)

    def _compute_objective(
        self, coef: Array, constraint: ConstraintRow | None, residuals: Array, origin: Array
    ) -> float:
        """The objective from some residuals, with the target linearized at ``origin``."""
        total = self._sum_loss(residuals) + self.penalty @ coef**2 / 2
        total += 0.0 if self.screened is None else self.screened.evaluate(coef)
        if constraint is not None:
            value, gradient = constraint.target.evaluate(origin)
            gap = constraint.value - value - gradient @ (coef - origin)
            gap *= constraint.multiplier
            total += gap * (1 - (gap < 0) / self.level)
        return float(total)
