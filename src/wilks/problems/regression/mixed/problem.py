"""A mixed model as inference sees it: least squares on whitened rows, at the fitted variances."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.losses.family import Derivatives
from wilks.problem import PlugInSensitivity, Point, Problem, VarianceModel
from wilks.problems.regression.mixed.solution import MixedSolution, WorkingRows
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.model_matrix import ModelMatrix


@dataclass(eq=False, kw_only=True)
class MixedProblem(RegressionProblem):
    """The coefficients are those of the fixed terms. The random effects are integrated out.

    The rows are uncorrelated if the random structure is right, and a sandwich over the groups
    allows for its being wrong. For a family other than the Gaussian, the criterion is the
    quadratic expansion of the likelihood with the variances profiled out.

    Attributes
    ----------
    needs_plug_in_df : bool
        Whether some factor's levels span units, whose residuals then miss its variance's error.
    """

    solution: MixedSolution
    working: WorkingRows
    refit_design: Callable[[ModelMatrix, Sample], RegressionSolution]
    needs_plug_in_df: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.quadratic, self.needs_adjustment = True, False

    @property
    def is_linear_probability(self) -> bool:
        return False

    @property
    def can_separate(self) -> bool:
        return False

    @property
    def variance_model(self) -> VarianceModel:
        # The variances absorb the dispersion of whole groups, so theirs is never known.
        return VarianceModel.POOLED if self.sample.cluster is not None else super().variance_model

    def evaluate_block(
        self, rows: slice, coef: Array, weight: Array | None, observed: bool, slope: bool = False
    ) -> tuple[JacobianBlock, Derivatives]:
        columns, residuals, weights, origin = self.working
        jacobian, residuals = JacobianBlock.from_dense(columns[:, rows]), residuals[rows]
        if (change := coef - origin).any():
            residuals = residuals - jacobian.dot(change)
        ones = np.ones(len(residuals))
        loss = Derivatives(residuals**2 / -2, residuals, ones, 0 * ones if slope else None)
        for factor in weights, weight:
            loss = loss.with_weights(None if factor is None else factor[rows])
        return jacobian, loss

    def _evaluate_criterion(self, coef: Array, observed: bool, reuse: Point | None = None) -> Point:
        return super()._evaluate_criterion(coef, False, reuse)

    def take(self, rows: Indices) -> Self:
        columns, residuals, weights, origin = self.working
        weights = None if weights is None else weights[rows]
        working = WorkingRows(columns[:, rows], residuals[rows], weights, origin)
        return replace(super().take(rows), working=working)

    def refit(self, weights: Array, start: Point) -> Array:
        return Problem.refit(self, weights, start)

    def estimate_dispersion(self, point: Point) -> float:
        return self.solution.maximum.dispersion

    def leeway(self, point: Point) -> PlugInSensitivity | None:
        def compute_df(gradient: Array) -> float:
            direction = point.inverse.solve(gradient)
            direction = direction / np.sqrt(direction @ gradient + TINY)
            return float(self.solution.compute_satterthwaite_df(direction[None])[0])

        shifts = np.empty((0, len(point.coef)))
        return PlugInSensitivity(point.coef, shifts, compute_df) if self.needs_plug_in_df else None
