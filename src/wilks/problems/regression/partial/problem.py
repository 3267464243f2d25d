"""A regression whose objective is evaluated on all rows at once."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Self

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.random.priors import RandomEffectPriors, with_precision
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import InformationMatrix
from wilks.losses.family import Derivatives
from wilks.objectives.partial import PartialEvaluation, PartialLikelihood
from wilks.problem import Point, Problem, Units
from wilks.problems.regression.problem import RegressionProblem
from wilks.sampling.contrasts import ContrastDesign
from wilks.terms.model_matrix import ModelMatrix
from wilks.units.offset import OffsetUnits

MAX_BASELINE_LEVERAGE = 0.9
"""Caps a row's share of its stratum, since the scale that it gives is fixed along a profile."""

MIN_COSTLY_PRODUCTS = 1e7
"""From this many products in the information, it is reused between Newton steps."""


@dataclass(eq=False)
class _Workspace:
    """The dense columns of ``design`` and the last evaluation, shared by a problem's copies."""

    design: ModelMatrix | None = None
    columns: Array | None = None
    last: tuple[Array, Array | None, PartialEvaluation] | None = None
    lock: Lock = field(default_factory=Lock)
    """The blocks of a pass run on threads, and the first evaluates for all."""

    def __reduce__(self) -> tuple[type[_Workspace], tuple[()]]:
        return _Workspace, ()


class _DensePriors(RandomEffectPriors):
    def _build_jacobian(self, coef_indices: Indices) -> JacobianBlock:
        indicators = np.arange(self.design.predictor.size)[:, None] == coef_indices
        return JacobianBlock.from_dense(indicators.astype(float))


@dataclass(eq=False)
class PartialProblem(RegressionProblem):
    """The terms are linear, without an intercept or an absorbed factor.

    `evaluate_block` gives the `CentredRows`, so that the code for units and bases is shared.
    ``score_scales`` multiply the rows' criteria and scores in the default method's problem.
    """

    objective: PartialLikelihood
    workspace: _Workspace = field(default_factory=_Workspace)
    score_scales: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.priors = _DensePriors(self.design, self.sample.cluster)
        if self.workspace.design is not self.design:
            self.workspace = _Workspace(self.design)

    @property
    def columns(self) -> Array:
        """The dense model matrix, columns by rows."""
        if self.workspace.columns is None:
            design, zeros = self.design, np.zeros(self.design.predictor.size)
            block = design.evaluate_block(slice(0, design.size), zeros)[0]
            columns = block.dot(np.eye(len(zeros))) if len(block.starts) else block.dense
            self.workspace.columns = np.ascontiguousarray(columns)
        return self.workspace.columns

    @np.errstate(all="ignore")
    def evaluate_likelihood(self, coef: Array) -> PartialEvaluation:
        weights, last = self.sample.total_weight, self.workspace.last
        if last is not None and last[1] is weights and np.array_equal(last[0], coef):
            return last[2]
        self.workspace.last = last = None  # Its arrays are freed before the next are allocated.
        eta = coef @ self.columns
        eta += 0 if self.design.offset is None else self.design.offset
        evaluation = self.objective.evaluate(self.columns, eta, weights)
        self.workspace.last = coef.copy(), weights, evaluation
        return evaluation

    @property
    def is_curvature_costly(self) -> bool:
        return self.design.size * len(self.penalty) ** 2 > MIN_COSTLY_PRODUCTS

    def evaluate_block(
        self, rows: slice, coef: Array, weight: Array | None, observed: bool, slope: bool = False
    ) -> tuple[JacobianBlock, Derivatives]:
        with self.workspace.lock, np.errstate(all="ignore"):
            evaluation = self.evaluate_likelihood(coef)
            columns = evaluation.centred_rows.columns
        values = [part[rows] for part in evaluation.loss[: 3 + slope] if part is not None]
        loss = Derivatives(*values).with_weights(None if weight is None else weight[rows])
        if self.score_scales is not None:
            criterion, residual = self.score_scales[rows] * loss[:2]
            loss = loss._replace(criterion=criterion, residual=residual)
        return JacobianBlock.from_dense(columns[:, rows]), loss

    def take(self, rows: Indices) -> Self:
        scales = None if self.score_scales is None else self.score_scales[rows]
        return replace(super().take(rows), score_scales=scales)

    def complete_units(self, units: Units, rows: slice, point: Point) -> Units:
        coef = point.coef if point.expansion_coef is None else point.expansion_coef
        with self.workspace.lock:
            offsets = self.evaluate_likelihood(coef).centred_rows.score_offsets
        if offsets is None:
            return units
        cluster = self.sample.cluster
        weights = self.sample.weight if cluster is None else self.sample.total_weight
        cluster = None if cluster is None else cluster[rows] - cluster[rows.start]
        return OffsetUnits(
            units, offsets[:, rows], weights if weights is None else weights[rows], cluster
        )

    def compute_log_det_gradient(self, point: Point) -> Array:
        evaluation = self.evaluate_likelihood(point.coef)
        return self.columns @ evaluation.compute_log_det_slopes(point.inverse.compute_whitener())

    def is_exact(self, point: Point) -> bool:
        return False

    def marginalize(self, point: Point) -> tuple[Self, Point]:
        """Random effects stay in the penalized partial likelihood, as in R's coxme and mgcv."""
        return replace(self, score_scales=self._compute_score_scales(point)), point

    def _compute_score_scales(self, point: Point) -> Array | None:
        """Return 1/√(1 − h), for the leverage h of each row's unit on its stratum's baseline.

        A stratum's residuals add up to zero, so a sandwich over units that divide it is too small:
        by half for pairs, and by about 1/G for G clusters. One within a cluster loses nothing.
        """
        stratum, cluster, count = self.sample.stratum, self.sample.cluster, self.sample.count
        if stratum is None and cluster is not None and self.precision is None:
            stratum = np.zeros(len(cluster), np.int32)
        if stratum is None or isinstance(self.sampling_design, ContrastDesign):
            return None
        if cluster is not None and is_constant_within(cluster, stratum):
            return None
        coef = point.coef if point.expansion_coef is None else point.expansion_coef
        weight = self.evaluate_likelihood(coef).loss.with_weights(self.sample.weight).weight
        counted = weight if count is None else weight * count
        totals = np.bincount(stratum, counted)[stratum] + TINY
        leverage = weight / totals
        if cluster is not None:
            cells = cluster
            if self.sample.stratum is not None:
                cells = np.unique_inverse(cluster.astype(np.int64) << 32 | stratum).inverse_indices
            shares = np.bincount(cells, counted)[cells] / totals
            leverage = shares * np.clip((1 - shares) / np.maximum(1 - leverage, TINY), 0, 1)
        return (1 - np.minimum(leverage, MAX_BASELINE_LEVERAGE)) ** -0.5

    def refit(self, weights: Array, start: Point) -> Array:
        return Problem.refit(self, weights, start)

    @np.errstate(all="ignore")
    def _evaluate_criterion(self, coef: Array, observed: bool, reuse: Point | None = None) -> Point:
        evaluation, weights = self.evaluate_likelihood(coef), self.sample.total_weight
        criteria, residuals = evaluation.loss[:2]
        if weights is not None:
            criteria, residuals = criteria * weights, residuals * weights
        curvature = (
            InformationMatrix.from_dense(evaluation.information)
            if reuse is None
            else reuse.curvature
        )
        fields = coef, float(criteria.sum()), self.columns @ residuals, curvature, self.penalty
        point = with_precision(Point(*fields, self.deviance_scale), self.precision)
        if reuse is None:
            return point
        return reuse.with_values(coef, point.criterion, point.gradient, point.scale)

    @cached_property
    def deviance_scale(self) -> float:
        """Twice the events. The criterion is no deviance, so it cannot judge convergence."""
        y, weights = self.sample.y, self.sample.total_weight
        return 2 * float(y.sum() if weights is None else y @ weights)


def is_constant_within(values: Array | Indices, stratum: Indices) -> bool:
    representatives = np.zeros(stratum.max() + 1, values.dtype)
    representatives[stratum] = values
    return bool(np.allclose(representatives[stratum], values, rtol=1e-12, atol=0))
