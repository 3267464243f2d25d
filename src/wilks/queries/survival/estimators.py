"""Survival functions with their linearizations: Breslow's, Kaplan and Meier's, and a family's."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from wilks.arrays import TINY, Array, Indices
from wilks.objectives.cox import CoxEvaluation
from wilks.problems.regression.partial.problem import PartialProblem
from wilks.problems.regression.problem import RegressionProblem
from wilks.queries.survival.variance import Linearization, SurvivalVariance

MAX_BLOCK_VALUES = 2**22
"""Rows times event times that are evaluated at once."""

PREDICTOR_NODE_COUNT = 1024
"""A restricted mean over more rows interpolates in the predictor, with an error near 1e-5."""

QUADRATURE_NODE_COUNT = 48
"""Gauss-Legendre nodes in √time, in which a parametric survival function is smooth."""

MIN_CONDITIONAL_SURVIVAL = 1e-10
"""Below this, every row of a risk set has had the event, and the Kaplan-Meier curve is zero."""


class SurvivalRows(NamedTuple):
    """Rows to predict: the dense model matrix (columns by rows), predictor and stratum codes."""

    columns: Array
    eta: Array
    stratum: Indices


class HazardEstimates(NamedTuple):
    """The log cumulative hazard of some rows at one time, with its variance.

    Before the first event and after the last survivor, the two arrays describe the nearest time
    at which the survival probability is neither 1 nor 0, and ``limits`` holds that 1 or 0.
    """

    log_hazard: Array
    variance: Array
    limits: Array


class SurvivalEstimator(ABC):
    def __init__(self, variance: SurvivalVariance) -> None:
        self.variance = variance

    @abstractmethod
    def estimate_rows(self, rows: SurvivalRows, time: float) -> HazardEstimates: ...

    @abstractmethod
    def average_rows(
        self, rows: SurvivalRows, weights: Array, time: float, *, integrate: bool
    ) -> tuple[Linearization, Array]:
        """Return the weighted mean of S(time), or of its integral from 0, and each row's value."""

    def _compute_variances(self, gradients: Array) -> Array:
        return np.einsum("ji,ji->i", self.variance.coef_covariance @ gradients, gradients)


class CoxEstimator(SurvivalEstimator):
    """exp(−rΛ) with Breslow's or Efron's Λ; without covariates, the product-limit estimator."""

    def __init__(self, problem: PartialProblem, coef: Array, variance: SurvivalVariance) -> None:
        super().__init__(variance)
        evaluation = problem.evaluate_likelihood(coef)
        assert isinstance(evaluation, CoxEvaluation)
        self.evaluation, self.sets, hazards = evaluation, evaluation.sets, evaluation.hazards
        self.increments, self.slopes = hazards, np.ones(len(hazards))
        self.is_exhausted = np.zeros(len(hazards), bool)
        if not len(coef) and problem.design.offset is None:
            self.is_exhausted = hazards > 1 - MIN_CONDITIONAL_SURVIVAL
            remaining = np.where(self.is_exhausted, 1, 1 - hazards)
            self.increments = np.where(self.is_exhausted, hazards, -np.log(remaining))
            self.slopes = 1 / remaining
        self.hazard_errors = np.sqrt(self.slopes * hazards / evaluation.totals)
        self.set_bounds = np.r_[0, np.cumsum(self.sets.group_sizes)]

    def estimate_rows(self, rows: SurvivalRows, time: float) -> HazardEstimates:
        out = HazardEstimates(*np.full((3, len(rows.eta)), np.nan))
        for stratum, members in _split_strata(rows.stratum):
            first, last, end = self._find_groups(stratum, time)
            if first == end:
                out.limits[members] = 1
                continue
            sets = slice(self.set_bounds[first], self.set_bounds[max(last, first + 1)])
            hazard = self.increments[sets].sum()
            mean = self.evaluation.means[:, sets] @ self.increments[sets] / hazard
            gradients = rows.columns[:, members] - mean[:, None]
            variance = self._compute_variances(gradients)
            if self.variance.has_model_hazard:
                variance += self.hazard_errors[sets] @ self.hazard_errors[sets] / hazard**2
            else:
                derivatives = np.zeros(len(self.increments))
                derivatives[sets] = 1 / hazard
                influence = self._compute_influence(derivatives)[None]
                own, cross = self.variance.compute_row_covariance(influence)
                variance += own[0, 0] + 2 * cross[0] @ gradients
            out.log_hazard[members] = rows.eta[members] - self.evaluation.reference + np.log(hazard)
            out.variance[members] = variance
            out.limits[members] = (
                1 if last == first else 0 if self.is_exhausted[sets].any() else np.nan
            )
        return out

    def average_rows(
        self, rows: SurvivalRows, weights: Array, time: float, *, integrate: bool
    ) -> tuple[Linearization, Array]:
        values, slopes = np.empty((2, len(weights)))
        derivatives, log_risk = np.zeros(len(self.increments)), rows.eta - self.evaluation.reference
        for stratum, members in _split_strata(rows.stratum):
            first, last, _ = self._find_groups(stratum, time)
            bounds = self.set_bounds[first : last + 1]
            sets = slice(bounds[0], bounds[-1])
            increments = np.where(self.is_exhausted[sets], -np.log(TINY), self.increments[sets])
            hazards = np.r_[0, np.cumsum(increments)][bounds - bounds[0]]
            widths = np.ones(1)
            if integrate:
                widths = np.diff(np.r_[0, np.maximum(self.sets.group_times[first:last], 0), time])
            steps = hazards[-len(widths) :], widths
            values[members], slopes[members], by_step = _sum_steps(
                log_risk[members], weights[members], *steps
            )
            # An increment raises the hazard of every later step.
            by_group = (
                np.cumsum(by_step[::-1])[::-1][1:] if integrate else by_step.repeat(last - first)
            )
            derivatives[sets] = by_group.repeat(np.diff(bounds))
        evaluation = self.evaluation
        gradient = rows.columns @ (weights * slopes) - evaluation.means @ (
            derivatives * evaluation.hazards
        )
        estimate = Linearization(float(weights @ values), gradient)
        if self.variance.has_model_hazard:
            return estimate._replace(hazard_errors=derivatives * self.hazard_errors), values
        return estimate._replace(row_influence=self._compute_influence(derivatives)), values

    def _find_groups(self, stratum: int, time: float) -> tuple[int, int, int]:
        """Return a stratum's first group of tied events, and its ends up to ``time`` and in all."""
        first, end = np.searchsorted(self.sets.group_strata, [stratum, stratum + 1]).tolist()
        times = self.sets.group_times[first:end]
        return first, first + int(np.searchsorted(times, time, "right")), end

    def _compute_influence(self, derivatives: Array) -> Array:
        """Return each row's influence on a function with these derivatives in the increments."""
        evaluation, scaled = self.evaluation, derivatives * self.slopes / self.evaluation.totals
        influence = -evaluation.risk * self.sets.accumulate(scaled[None], evaluation.hazards)[0]
        influence[self.sets.event_rows] += self.sets.average_by_event(scaled)
        return influence


def _split_strata(stratum: Indices) -> list[tuple[int, Indices | slice]]:
    if (stratum == stratum[0]).all():
        return [(int(stratum[0]), slice(None))]
    order = np.argsort(stratum, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1)
    return [(int(stratum[members[0]]), members) for members in groups]


def _sum_steps(
    log_risk: Array, weights: Array, hazards: Array, widths: Array
) -> tuple[Array, Array, Array]:
    """Return each row's Σ width·exp(−rΛ), its derivative in log r, and the mean's in each Λ."""
    nodes, interpolation = log_risk, None
    if len(log_risk) > PREDICTOR_NODE_COUNT and len(widths) > 1:
        nodes, interpolation = _build_interpolation(log_risk)
        weights = weights @ interpolation
    risk, sums, by_step = np.exp(nodes), np.zeros((2, len(nodes))), np.empty(len(widths))
    block_length = max(1, MAX_BLOCK_VALUES // len(nodes))
    for first in range(0, len(widths), block_length):
        block = slice(first, first + block_length)
        areas = widths[block, None] * np.exp(-hazards[block, None] * risk)
        sums += areas.sum(axis=0), -risk * (hazards[block] @ areas)
        by_step[block] = -areas @ (weights * risk)
    values, slopes = sums if interpolation is None else (interpolation @ sums.T).T
    return values, slopes, by_step


def _build_interpolation(values: Array) -> tuple[Array, csr_array]:
    """Return nodes, and the matrix that interpolates linearly from them to ``values``."""
    nodes = np.unique(values)
    if len(nodes) > PREDICTOR_NODE_COUNT:
        nodes = np.linspace(nodes[0], nodes[-1], PREDICTOR_NODE_COUNT)
    position = np.interp(values, nodes, np.arange(len(nodes)))
    columns = np.c_[np.floor(position), np.ceil(position)].astype(int).ravel()
    entries = np.c_[1 - position % 1, position % 1].ravel()
    pointers = np.arange(0, len(entries) + 1, 2)
    return nodes, csr_array((entries, columns, pointers), shape=(len(values), len(nodes)))


class ParametricEstimator(SurvivalEstimator):
    """The survival function of a family that has ``compute_log_cumulative_hazard``."""

    def __init__(self, problem: RegressionProblem, variance: SurvivalVariance) -> None:
        super().__init__(variance)
        self.compute_log_hazard = problem.family.compute_log_cumulative_hazard
        self.masks = problem.design.predictor.predictor_masks

    def estimate_rows(self, rows: SurvivalRows, time: float) -> HazardEstimates:
        if time <= 0:
            return HazardEstimates(*np.outer([-np.inf, 0, 1], np.ones(len(rows.stratum))))
        log_hazard, derivatives = self.compute_log_hazard(np.array([time]), rows.eta)
        variance = self._compute_variances(rows.columns * (self.masks.T @ derivatives[:, :, 0]))
        return HazardEstimates(log_hazard[:, 0], variance, np.full(len(variance), np.nan))

    def average_rows(
        self, rows: SurvivalRows, weights: Array, time: float, *, integrate: bool
    ) -> tuple[Linearization, Array]:
        times, widths = np.array([time]), np.ones(1)
        if time <= 0:
            return Linearization(1.0, np.zeros(len(rows.columns))), np.ones(len(weights))
        if integrate:
            nodes, widths = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
            times, widths = time * ((1 + nodes) / 2) ** 2, time * widths * (1 + nodes) / 2
        values, slopes = np.zeros(len(weights)), np.zeros(rows.eta.shape)
        for node, width in zip(times[:, None], widths, strict=True):
            log_hazard, derivatives = self.compute_log_hazard(node, rows.eta)
            hazard = np.exp(log_hazard[:, 0])
            values += width * np.exp(-hazard)
            slopes -= width * np.exp(log_hazard[:, 0] - hazard) * derivatives[:, :, 0]
        gradient = ((slopes * weights) @ rows.columns.T * self.masks).sum(axis=0)
        return Linearization(float(weights @ values), gradient), values
