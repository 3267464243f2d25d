"""Grambsch and Therneau's score test for coefficients that change with time, and its figure."""

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import chdtrc, ndtri

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.model import Model, TestResult
from wilks.objectives.cox import CoxEvaluation, CoxLikelihood
from wilks.objectives.risk_sets import build_risk_sets
from wilks.problems.regression.model import RegressionModel
from wilks.problems.regression.partial.problem import PartialProblem
from wilks.queries.survival.variance import SurvivalVariance
from wilks.report.panels import MAX_PLOTTED_POINTS, sample_indices
from wilks.report.survival_panels import SchoenfeldPanel

MIN_EIGENVALUE = 1e-8
"""A direction with a smaller fraction of its information left has no change over time to test."""

EVENTS_PER_KNOT, MAX_KNOTS, GRID_SIZE = 50, 3, 60
"""The figure's quadratic spline: the events for each inner knot, their limit, and its points."""


class ProportionalHazardsCheck:
    """The alternative adds γ·g(t) to each coefficient, with g(t) = 1 − Kaplan-Meier(t−).

    Attributes
    ----------
    names, steps
        The reported parameters and the smooths, each with the change of the coefficients that
        raises it by one: for a smooth, that doubles it.
    transformed : array
        g at each risk set.
    """

    def __init__(self, model: Model) -> None:
        problem = model.problem
        is_cox = isinstance(problem, PartialProblem) and isinstance(
            problem.objective, CoxLikelihood
        )
        if not is_cox or not (problem.names or model.get_curve_axes()):
            raise UnsupportedError(
                "Only a Cox model with covariates has a test of proportional hazards. Fit "
                "'Surv(time, event) ~ x' with the default family."
            )
        assert isinstance(model, RegressionModel)
        assert isinstance(problem, PartialProblem)
        assert isinstance(problem.objective, CoxLikelihood)
        self.problem, self.point, coef = problem, model.point, model.point.coef
        evaluation = problem.evaluate_likelihood(coef)
        assert isinstance(evaluation, CoxEvaluation)
        self.evaluation, sets = evaluation, evaluation.sets
        gradients = np.array([problem.target(name).evaluate(coef)[1] for name in problem.names])
        self.names, steps = (
            list(problem.names),
            [*_invert_gradients(gradients.reshape(-1, len(coef)))],
        )
        for term, coef_slice in model.predictor.coef_slices.items():
            if term.penalties() and not (term.random or term.names):
                self.names.append(term.label)
                steps.append(np.zeros(len(coef)))
                steps[-1][coef_slice] = coef[coef_slice]
        self.steps = np.array(steps)
        self.times, self.levels = _compute_failure_curve(problem.objective, problem.sample.count)
        self.transformed = np.interp(sets.group_times, self.times, self.levels).repeat(
            sets.group_sizes
        )

    def run_test(self, cov_type: str | None) -> TestResult:
        """Model-based as in R's cox.zph; robust by default with clusters or weights."""
        evaluation, steps, factors = self.evaluation, self.steps, self.transformed
        residuals = self._compute_score_residuals(factors)
        cross = steps @ evaluation.integrate_covariances(factors)
        information = steps @ evaluation.integrate_covariances(factors**2) @ steps.T
        regression = self.point.inverse.solve(cross)
        # Under Firth's penalty the likelihood's own score is not zero.
        gradient = self.problem.columns @ (evaluation.weights * evaluation.loss.residual)
        score = residuals @ evaluation.weights - regression @ gradient * self.problem.firth
        covariance = information - regression @ cross.T
        variance = SurvivalVariance(self.problem, self.point, cov_type)
        if not variance.is_model_based:
            own, with_coef = variance.compute_row_covariance(residuals)
            covariance = own - with_coef @ cross.T - cross @ with_coef.T
            covariance += cross @ variance.coef_covariance @ cross.T
        scales = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), np.inf))
        score, covariance = score / scales, covariance / scales / scales[:, None]
        statistic, df = _compute_quadratic_form(score, covariance)
        if not 0 < df <= variance.df:
            raise UnsupportedError(
                "There are too few event times or clusters to test proportional hazards. With "
                "clusters, cov_type='nonrobust' gives the test for independent rows."
            )
        diagonal = covariance.diagonal()
        squares = score**2 / np.where(diagonal > MIN_EIGENVALUE, diagonal, np.nan)
        details = {
            f"p_value[{name}]": float(p)
            for name, p in zip(self.names, chdtrc(1, squares), strict=True)
        }
        name = f"score test, {'nonrobust' if variance.is_model_based else variance.cov_type}"
        p_value = float(chdtrc(df, statistic))
        return TestResult("The hazards are proportional", name, statistic, df, p_value, details)

    def build_panels(self, alpha: float) -> dict[str, SchoenfeldPanel]:
        """Return the scaled Schoenfeld residuals of each parameter, which estimate β(t)."""
        evaluation, sets, problem = self.evaluation, self.evaluation.sets, self.problem
        weights, x = evaluation.weights[sets.event_rows], sets.average_by_event(self.transformed)
        residuals = problem.columns[:, sets.event_rows] - sets.average_by_event(evaluation.means)
        knot_count = min(len(np.unique(x)) // EVENTS_PER_KNOT, MAX_KNOTS)
        knots = np.quantile(np.unique(x), np.linspace(0, 1, knot_count + 2))
        if knots[0] == knots[-1]:
            raise UnsupportedError("All events are at one time, so no change over time can show.")
        grid, knots = np.linspace(knots[0], knots[-1], GRID_SIZE), np.pad(knots, 2, "edge")
        basis, at = (
            BSpline.design_matrix(each, knots, 2).toarray()
            for each in (x.clip(*knots[[0, -1]]), grid)
        )
        smoother = at @ np.linalg.pinv(basis.T * weights @ basis)
        ticks = np.linspace(grid[0], grid[-1], 5)
        tick_times = [float(f"{time:.3g}") for time in np.interp(ticks, self.levels, self.times)]
        plotted, panels = sample_indices(len(x), MAX_PLOTTED_POINTS), {}
        for name in problem.names:
            estimate, gradient = problem.target(name).evaluate(self.point.coef)
            direction = weights.sum() * self.point.inverse.solve(gradient)
            values = estimate + direction @ residuals
            errors = np.sqrt(direction @ gradient * (smoother * at).sum(axis=1))
            band = smoother @ ((weights * values) @ basis) + np.outer(
                [0, 1, -1], ndtri(alpha / 2) * errors
            )
            axis = dict(
                zip(
                    np.interp(tick_times, self.times, self.levels).tolist(), tick_times, strict=True
                )
            )
            panels[name] = SchoenfeldPanel(estimate, x[plotted], values[plotted], grid, band, axis)
        return panels

    def _compute_score_residuals(self, factors: Array) -> Array:
        """Return each row's ∫g(t)(x − x̄)dM along the steps."""
        evaluation, sets = self.evaluation, self.evaluation.sets
        columns, means = self.steps @ evaluation.columns, self.steps @ evaluation.means
        values = np.vstack([np.ones(len(factors)), means]) * factors
        sums = -evaluation.risk * sets.accumulate(values, evaluation.hazards)
        sums[:, sets.event_rows] += sets.average_by_event(values)
        return columns * sums[0] - sums[1:]


def _invert_gradients(gradients: Array) -> Array:
    """Return steps that each change one parameter alone, whatever the parameters' units."""
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    return np.linalg.pinv(gradients / lengths).T / lengths


def _compute_failure_curve(likelihood: CoxLikelihood, counts: Array | None) -> tuple[Array, Array]:
    """Return the event times and 1 − Kaplan-Meier just before each, over all strata."""
    sets = build_risk_sets(likelihood.time, likelihood.status > 0, likelihood.entry, None, None)
    counts = np.ones(sets.row_count) if counts is None else counts
    at_risk = sets.sum_rows(np.ones((1, sets.row_count)), counts)[0]
    survival = np.cumprod(1 - sets.share_event_weights(counts) / at_risk)
    return sets.group_times, 1 - np.r_[1, survival[:-1]]


def _compute_quadratic_form(score: Array, covariance: Array) -> tuple[float, int]:
    values, vectors = np.linalg.eigh(covariance)
    is_positive = values > MIN_EIGENVALUE
    return float((score @ vectors[:, is_positive]) ** 2 @ (1 / values[is_positive])), int(
        is_positive.sum()
    )
