"""The variance of a function of the coefficients, the baseline hazard and the sampled rows."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from wilks.arrays import Array
from wilks.inference.classical import compute_reference_df
from wilks.inference.covariance import collect_scores, compute_covariance, resolve_cov_type
from wilks.problem import Point
from wilks.problems.regression.partial.problem import is_constant_within
from wilks.problems.regression.problem import RegressionProblem
from wilks.sampling.clusters import Clusters


class Linearization(NamedTuple):
    """An estimate, and the sources of its error.

    Attributes
    ----------
    gradient : array
        Its derivative in the coefficients.
    row_influence : array or float
        Its derivative in each fitted row's weight at fixed coefficients, where that is measured
        by the rows' own residuals.
    hazard_errors : array or float
        Its change for one model-based standard error in each increment of the baseline hazard.
    """

    value: float
    gradient: Array
    row_influence: Array | float = 0.0
    hazard_errors: Array | float = 0.0


class SurvivalVariance:
    """Variances under one ``cov_type``.

    Attributes
    ----------
    is_model_based : bool
        Whether the likelihood's own variance holds: by default, for independent unweighted rows.
    has_model_hazard : bool
        Whether the baseline hazard has its Poisson variance (Greenwood's for Kaplan-Meier). A
        sandwich is too small late in follow-up, and zero for a stratum within one cluster.
    coef_covariance : array
        With a penalty it includes the prior's part, which allows for smoothing bias.
    """

    def __init__(self, problem: RegressionProblem, point: Point, cov_type: str | None) -> None:
        design, sample = problem.sampling_design, problem.sample
        is_implicit = isinstance(design, Clusters) and design.is_implicit
        is_implicit &= not problem.design.predictor.random_terms
        is_simple = (is_implicit or design.default_cov_type == "HC2") and sample.prior is None
        self.is_model_based = is_simple if cov_type is None else cov_type == "nonrobust"
        self.has_model_hazard = self.is_model_based
        if sample.stratum is not None and sample.cluster is not None:
            self.has_model_hazard |= is_constant_within(sample.cluster, sample.stratum)
        units, self.cov_type = resolve_cov_type(problem, cov_type)
        self.problem = cast(RegressionProblem, units)
        self.point, size = problem.with_expected_information(point), len(point.coef)
        self.df = compute_reference_df(self.problem, self.point)
        self.coef_covariance = np.zeros((size, size))
        if size:
            self.coef_covariance = compute_covariance(problem, point, np.eye(size), cov_type)
        if self.cov_type != "nonrobust" and point.penalty.any():
            inverse = self.point.inverse.solve(np.eye(size)[: len(point.penalty)])
            self.coef_covariance += inverse.T @ point.penalty @ inverse
        self._coef_scores: tuple[Array, Array | None, Array | None] | None = None

    def compute_covariance(self, estimates: Sequence[Linearization]) -> Array:
        gradients = np.array([each.gradient for each in estimates])
        matrix = gradients @ self.coef_covariance @ gradients.T
        errors = np.array([np.atleast_1d(each.hazard_errors) for each in estimates])
        matrix += errors @ errors.T
        if np.ndim(estimates[0].row_influence):
            own, cross = self.compute_row_covariance(np.array([e.row_influence for e in estimates]))
            matrix += own + cross @ gradients.T + gradients @ cross.T
        return matrix

    def compute_row_covariance(self, influence: Array) -> tuple[Array, Array]:
        """Return the covariance of the rows' totals, and that with the coefficients.

        ``influence`` is estimates by rows, for unit weight.
        """
        sample, design, count = self.problem.sample, self.problem.sampling_design, len(influence)
        weight = sample.weight if sample.cluster is None else sample.total_weight
        totals = np.array(
            [design.sum_by_unit(row) for row in influence * (1 if weight is None else weight)]
        )
        if sample.cluster is not None and design.cov_types[self.cov_type].power:
            totals /= np.sqrt(1 - 1 / totals.shape[1])
        scores, counts, reference = self._get_coef_scores(totals.shape[1])
        # The levels of a crossed random effect are further units.
        totals = np.pad(totals, ((0, 0), (0, scores.shape[1] - totals.shape[1])))
        stacked = np.vstack([totals, scores])
        matrix = design.compute_total_variance(self.cov_type, stacked, counts, reference)
        return matrix[:count, :count], matrix[:count, count:]

    def _get_coef_scores(self, unit_count: int) -> tuple[Array, Array | None, Array | None]:
        problem, point = self.problem, self.point
        if self._coef_scores is None and len(point.coef):
            power = problem.sampling_design.cov_types[self.cov_type].power
            directions = point.inverse.solve(np.eye(len(point.coef)))
            self._coef_scores = collect_scores(problem, point, directions, power)
        counts = problem.sample.count if problem.sample.cluster is None else None
        return self._coef_scores or (np.empty((0, unit_count)), counts, None)
