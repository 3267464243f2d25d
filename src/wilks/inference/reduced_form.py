"""The reduced form's joint covariance, the first-stage statistics and overidentification."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.inference.covariance import compute_covariance, resolve_cov_type
from wilks.inference.joint import MIN_EIGENVALUE_RATIO
from wilks.model import TestResult
from wilks.problem import InstrumentedProblem, Point, Problem, ReducedForm


class FirstStageStatistics(NamedTuple):
    """The strength of the instruments for one endogenous column."""

    f_statistic: float  # the robust Wald statistic over the number of instruments
    effective_f: float  # Montiel Olea and Pflueger's
    conditional_f: float  # Sanderson and Windmeijer's, robust: given the other endogenous columns
    classical_f: float  # under independent errors of equal variance


def get_uncorrected_type(problem: Problem, version: str = "0") -> str:
    """Return the design's default covariance, with HC2 or CR2 replaced by another ``version``."""
    return problem.sampling_design.default_cov_type.replace("2", version)


def compute_joint_covariance(form: ReducedForm, cov_type: str) -> Array:
    """Return the covariance of the rows of ``form``, as rows by responses by rows by responses.

    It has no correction for leverage, whatever ``cov_type`` is.
    """
    problem, point = form.scores
    size, row_count = len(point.coef), len(form.instruments) + len(form.targets)
    matrix = compute_covariance(problem, point, np.eye(size), cov_type)
    return matrix.reshape(2 * (row_count, size // row_count))


def combine_responses(covariance: Array, left: Array, right: Array) -> Array:
    """Return the rows' cross-covariance under two stacks of weights on the responses."""
    weights = left[..., :, None] * right[..., None, :]
    return np.tensordot(weights, covariance, ([-2, -1], [1, 3]))


@np.errstate(divide="ignore", invalid="ignore")
def compute_first_stage(problem: InstrumentedProblem, point: Point) -> list[FirstStageStatistics]:
    """The robust statistics use HC1 or CR1, as the published critical values' software does."""
    form = problem.build_reduced_form(np.empty((0, len(point.coef))))
    covariance = compute_joint_covariance(form, get_uncorrected_type(problem, "1"))[:, 1:, :, 1:]
    relevance, statistics = form.instruments[:, 1:], []
    count, residual_df = len(relevance), problem.nobs - form.scores[1].edf
    for j, column in enumerate(relevance.T):
        own = covariance[:, j, :, j]
        others = np.delete(relevance, j, axis=1)
        scales = np.linalg.norm(others, axis=0)
        weights = np.insert(-np.linalg.lstsq(others / scales, column)[0] / scales, j, 1.0)
        conditional = _compute_wald_statistic(
            column, combine_responses(covariance, weights, weights), others
        )
        row = (
            _compute_wald_statistic(column, own, others[:, :0]) / count,
            column @ column / own.trace(),
            conditional / (count - others.shape[1]),
            column @ column / count / (form.residual_squares[j] / residual_df),
        )
        statistics.append(FirstStageStatistics._make(map(float, row)))
    return statistics


def _compute_wald_statistic(values: Array, covariance: Array, free: Array) -> float:
    """Return its minimum over ``values`` plus any combination of the ``free`` columns.

    That is NaN if the covariance is singular, as with no more clusters than instruments.
    """
    basis = np.linalg.qr(free, mode="complete").Q[:, free.shape[1] :]
    variances, axes = np.linalg.eigh(basis.T @ covariance @ basis)
    if not variances[0] > MIN_EIGENVALUE_RATIO * variances[-1]:
        return np.nan if variances[-1] else np.inf
    return float((values @ basis @ axes) ** 2 @ (1 / variances))


def run_overidentification_test(
    problem: InstrumentedProblem, point: Point, cov_type: str | None = None
) -> TestResult:
    """Hansen's J of two-step GMM from the structural residuals, or Sargan's if "nonrobust"."""
    if not (df := problem.overidentification_count):
        raise UnsupportedError(
            "The model has as many instruments as endogenous variables, so it has no "
            "overidentifying restriction to test. That test needs more instruments."
        )
    if problem.is_exact(point):
        raise UnsupportedError("The fit leaves no residuals to test against. Read `params`.")
    form = problem.build_reduced_form(np.empty((0, len(point.coef))), structural=True)
    moments, relevance = form.instruments[:, 0], form.instruments[:, 1:]
    sargan = float(problem.nobs * (moments @ moments) / (-2 * point.criterion))
    if cov_type == "nonrobust":
        return TestResult("overidentification", "Sargan", sargan, df, float(chdtrc(df, sargan)))
    if (cov_type := cov_type or get_uncorrected_type(problem)).endswith(("2", "3")):
        raise UnsupportedError(
            f"Hansen's J has no correction for leverage, so it has no cov_type='{cov_type}'. Leave "
            "out `method` and `cov_type`, or use cov_type='nonrobust' for Sargan's test."
        )
    covariance = compute_joint_covariance(form, cov_type)[:, 0, :, 0]
    hansen = _compute_wald_statistic(moments, covariance, relevance)
    if resolve_cov_type(problem, cov_type)[0].unit_count <= len(moments):
        hansen = np.nan
    details = {"sargan": sargan, "sargan_p_value": float(chdtrc(df, sargan))}
    p_value = float(chdtrc(df, hansen))
    return TestResult("overidentification", "Hansen's J", hansen, df, p_value, details)
