"""From a formula with ``kernel(u)`` to a fitted model that predicts and draws its curve."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import DataError, warn_user
from wilks.fitting.nonlinear.checks import list_bound_notices
from wilks.fitting.sample import read_sample, select_usable_rows
from wilks.formula.frame import ModelFrame
from wilks.losses.family import Family
from wilks.model import Axis, CurveEstimate, TestResult
from wilks.nuisance.kernel import KernelResidualizer
from wilks.problems.covariates import Covariates
from wilks.problems.formula_model import FitSpecification, FormulaModel
from wilks.problems.kernel.fitting import fit_estimator
from wilks.problems.kernel.problem import ProfileLeastSquares
from wilks.problems.kernel.ratio_test import run_ratio_test
from wilks.problems.kernel.std_errors import estimate_curve_errors
from wilks.problems.kernel.term import KernelTerm, build_parametric_part, read_kernel
from wilks.problems.regression.model import describe_sample
from wilks.terms.summands import EmpiricalCurve, Summand

BAND_NARROWING = 1.3
"""Bands are centred on a fit with the bandwidth divided by this, and the bias by its square."""

MAX_BAND_WINDOW = 0.35
"""The maximum bandwidth of that fit as a fraction of the range, even for a straight curve."""


@dataclass(eq=False, kw_only=True)
class KernelModel(FormulaModel):
    """y = α(u) + g(x; β) + ε, with α̂ = S(y − g(β̂)). The curve holds the intercept."""

    problem: ProfileLeastSquares
    kernel: KernelTerm
    rows: Indices

    def summarize_curves(self) -> dict[str, dict[str, float]]:
        smoother = self.problem.residualizer
        return {self.kernel.label: {"h": smoother.bandwidth, "edf": smoother.edf}}

    def get_curve_axes(self) -> dict[str, Axis]:
        kernel, smoother = self.kernel, self.problem.residualizer
        low, high = float(smoother.local.low), float(smoother.local.high)
        size = 2 * round(smoother.edf)
        return {kernel.label: Axis(kernel.variable.text, low, high, kernel.is_date, size)}

    def evaluate_curve(self, term: str, at: Array, coef: Array) -> CurveEstimate:
        point = self.point if coef is self.point.coef else self.problem.evaluate(coef)
        return estimate_curve_errors(self.problem, point, at)

    def rows_on_curve(self, label: str) -> tuple[Array, Indices]:
        return self.problem.residualizer.positions.u, np.arange(len(self.rows))

    def undersmooth_for_bands(self, term: str) -> KernelModel:
        """Reduce an automatic bandwidth; a given one is kept."""
        if self.kernel.bandwidth is not None or self.problem.is_exact(self.point):
            return self
        smoother = self.problem.residualizer
        span, positions = smoother.local.high - smoother.local.low, smoother.positions
        reduced_bandwidth = min(smoother.bandwidth / BAND_NARROWING, span * MAX_BAND_WINDOW)
        bandwidth = min(smoother.bandwidth, max(reduced_bandwidth, positions.min_bandwidth))
        problem = replace(self.problem, residualizer=KernelResidualizer(positions, bandwidth))
        point = problem.solve(problem.evaluate(self.point.coef))
        return replace(self, problem=problem, point=point)

    def test_curve(self, term: str, null: str, reps: int, seed: int | None) -> TestResult | None:
        """The test compares least squares fits, whichever estimator gave the parameters."""
        if term != self.kernel.label:
            return None
        problem, point = self.problem, self.point
        if self.kernel.estimator != "profile":
            parts = problem.design, problem.sample, problem.residualizer
            problem = ProfileLeastSquares(*parts, None, self.kernel.bandwidth is None)
            point = problem.solve(problem.evaluate(point.coef))
        return run_ratio_test(problem, point, term, null, reps, seed)

    def get_unit_order(self) -> Indices | slice:
        return np.argsort(self.rows) if self.problem.sample.cluster is None else slice(None)

    def predict_mean(self, frame: ModelFrame) -> Array:
        u, local = frame.numeric(self.kernel.variable), self.problem.residualizer.local
        if outside_count := np.count_nonzero((u < local.low) | (u > local.high)):
            warn_user(
                f"{outside_count} values of '{self.kernel.variable.text}' lie beyond the range "
                f"that {self.kernel.label} was fitted on, where the curve is extended linearly."
            )
        design = self.build_model_matrix(frame)
        return design.predict(self.point.coef) + self._predict_curve(u)

    def summands(self) -> Iterator[Summand]:
        yield from super().summands()
        kernel, local = self.kernel, self.problem.residualizer.local
        # A window is widened differently at a row and just beside it.
        yield EmpiricalCurve(
            kernel.label, kernel.variable, self._predict_curve, local.u, local.widened_count > 0
        )

    def compute_fitted_values(self) -> pd.Series:
        return self.to_ordered_series(self.problem.sample.y - self._residuals)

    def compute_residuals(self) -> pd.Series:
        return self.to_ordered_series(self._residuals)

    def _predict_curve(self, u: Array) -> Array:
        return self.problem.residualizer.evaluate_curve(u, self._partial_residuals)

    @cached_property
    def _partial_residuals(self) -> Array:
        return self.problem.sample.y - self.problem.design.predict(self.point.coef)

    @cached_property
    def _residuals(self) -> Array:
        return self.problem.residualizer.residualize(self._partial_residuals)


def fit_kernel(
    complete: ModelFrame, family: Family, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> KernelModel:
    """Fit the formula of a frame, which has a kernel term."""
    formula, kernel = complete.formula, read_kernel(complete, family)
    frame = _sort_by_variable(select_usable_rows(formula, complete), kernel)
    sample = read_sample(formula, frame, family)
    u = np.array(frame.numeric(kernel.variable))
    design, pieces = build_parametric_part(frame, sample, start, bounds)
    summary_fields = describe_sample(complete, frame, sample, family)
    rows = frame.rows.astype(np.int32)
    del frame  # It holds a sorted copy of every column.
    problem, point = fit_estimator(kernel, design, sample, u, rows)
    if sample.sampling_design.adapts_to_residuals:
        residuals = problem.residualize_model(point.coef)[1]
        sample = sample.adapt_to_residuals(problem.residualizer.positions.apply_weights(residuals))
        problem, point = fit_estimator(kernel, design, sample, u, rows)
        summary_fields |= sample.sampling_design.describe_units()
    problem.clear_cache()
    notices = [
        *sample.sampling_design.get_notices(),
        *list_bound_notices(problem.design, point.coef),
    ]
    if kernel.bandwidth is not None and (widened := problem.residualizer.local.widened_count):
        notices.append(
            f"At h = {kernel.bandwidth:g}, the windows of {widened} rows held too few values of "
            f"'{kernel.variable.text}' for a line, and were widened. A larger h avoids that."
        )
    return KernelModel(
        problem=problem,
        point=point,
        title=formula.text,
        summary_fields=summary_fields | {"Estimator": kernel.estimator},
        notices=tuple(notices),
        kernel=kernel,
        specification=FitSpecification(complete, family, dict(start), dict(bounds)),
        covariates=Covariates.copy_if_small(complete, rows),
        index=complete.index.copy(deep=True),
        rows=rows,
        pieces=tuple(pieces),
    )


def _sort_by_variable(frame: ModelFrame, kernel: KernelTerm) -> ModelFrame:
    """The rows in ascending u, unless they must stay in the order of their clusters or times."""
    u = frame.numeric(kernel.variable)
    if u.min() == u.max():
        raise DataError(
            f"'{kernel.variable.text}' is constant in the rows used, so {kernel.label} has no "
            "curve to fit. Remove the term."
        )
    can_reorder = {"cluster", "time"}.isdisjoint(frame.roles)
    return frame.take(np.argsort(u)) if can_reorder else frame
