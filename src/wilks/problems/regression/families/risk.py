"""Binomial fits with the log or identity link, whose maximizer may have risks of 0 or 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.fitting.fit import fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.losses.binomial import Binomial
from wilks.losses.family import Derivatives
from wilks.losses.risk import MIN_MARGIN, Margins
from wilks.objectives.objective import FamilyObjective
from wilks.problem import Point, VarianceModel
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.model_matrix import ModelMatrix

RELATIVE_MARGIN = 0.1
"""The margins of the default interval's quasi-likelihood, over the mean risk and its complement."""

MARGIN_FACTOR = 0.03
"""By this the margins shrink in each step towards the constrained maximizer."""

MIN_ADJUSTED_LEVERAGE = 0.05
"""With fewer unpenalized coefficients a row, the profile has little bias and is not adjusted.
A row's optimism has a spike where its risk meets a margin, which can displace a limit."""


@dataclass(frozen=True)
class _QuasiBinomial(Binomial):
    margins: Margins = (MIN_MARGIN, MIN_MARGIN)


class _SkewedQuasiBinomial(_QuasiBinomial):
    """Within a margin, the expected weight's slope is that on the margin's edge.

    The default interval reads a row's skewness from it, and so knows that a group without events
    has residuals near zero whatever its variance. Firth's penalty needs the true slope instead.
    """

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        loss = super().derivatives(y, eta, observed=observed, slope=slope)
        if observed or not slope:
            return loss
        low, high = self.margins
        edges = (low, 1 - high) if self.link == "identity" else (None, np.log1p(-high))
        edge_loss = super().derivatives(y, np.clip(eta, *edges), observed=False, slope=True)
        return loss._replace(slope=edge_loss.slope)


class RiskRegression(RegressionProblem):
    """Its default interval rests on wide margins.

    A row near the boundary has unbounded information, and a constrained maximizer is not normal.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        free_count = self.design.predictor.size - np.count_nonzero(self.penalty.diagonal())
        self.needs_adjustment &= bool(free_count > MIN_ADJUSTED_LEVERAGE * self.nobs)

    @property
    def has_counts(self) -> bool:
        return self.sample.has_integer_totals

    @property
    def variance_model(self) -> VarianceModel:
        if not self.has_counts:
            return VarianceModel.POOLED
        is_binary = (
            self.precision is None and self.sample.precision is None and self.sample.is_binary
        )
        return VarianceModel.FIXED if is_binary else super().variance_model

    def with_smoothing_parameters(
        self, smoothing_parameters: Array, point: Point
    ) -> tuple[Self, Point]:
        """Refits serve inference, and under the narrow margins Newton's steps would stall."""
        problem, point = self._widen_margins(point, _QuasiBinomial)
        return RegressionProblem.with_smoothing_parameters(problem, smoothing_parameters, point)

    def marginalize(self, point: Point) -> tuple[RegressionProblem, Point]:
        kind = _QuasiBinomial if self.firth else _SkewedQuasiBinomial
        return RegressionProblem.marginalize(*self._widen_margins(point, kind))

    def _widen_margins(self, point: Point, kind: type[_QuasiBinomial]) -> tuple[Self, Point]:
        if isinstance(self.family, kind):
            return self, point
        problem = self.with_objective(family=kind(self.family.link, _choose_margins(self.sample)))
        return problem, problem.solve(problem.evaluate(point.coef))


def _choose_margins(sample: Sample) -> Margins:
    risk, floor = np.average(sample.y, weights=sample.total_weight), 1 / sample.nobs
    low, high = (RELATIVE_MARGIN * max(float(each), floor) for each in (risk, 1 - risk))
    return low, high


def fit_risk(family: Binomial, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    """Maximize under wide margins, then shrink them for as long as a row lies within one."""
    quasi = _QuasiBinomial(family.link, _choose_margins(sample))
    problem, point, notices = fit_model(
        RiskRegression.from_objective(design, sample, FamilyObjective(quasi))
    )
    low, high = quasi.margins
    while True:
        risks = family.mean(problem.design.predict(point.coef))
        is_extreme = (risks > 1 - high) | ((risks < low) & (family.link == "identity"))
        is_last = not is_extreme.any() or max(low, high) * MARGIN_FACTOR < MIN_MARGIN
        low, high = (max(MARGIN_FACTOR * margin, MIN_MARGIN) for margin in (low, high))
        quasi = _QuasiBinomial(family.link, (low, high))
        problem = problem.with_objective(family=family if is_last else quasi)
        point = problem.solve(problem.evaluate(point.coef))
        if is_last:
            break
    if count := np.count_nonzero(is_extreme):
        notices += (
            f"The maximum lies on the boundary: {count} of the rows have a fitted risk of 0 or 1. "
            "The default intervals allow for that, and Wald intervals do not.",
        )
    return RegressionSolution(problem, point, notices)
