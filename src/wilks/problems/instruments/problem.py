"""Two-stage least squares as a regression whose residuals are those of the structural equation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.errors import IdentificationError, UnsupportedError, format_names
from wilks.fitting import identification
from wilks.fitting.fit import fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.objectives.objective import LEAST_SQUARES
from wilks.problem import EqualityConstraint, InstrumentedProblem, Point, Problem, ReducedForm
from wilks.problems.instruments.first_stage import EndogenousColumns, FirstStage, StackedScores
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.instruments import replace_block, swap_last_terms
from wilks.terms.linear import DenseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import Inputs, Term


def fit_two_stage(
    exogenous: ModelMatrix,
    instruments: dict[Term, Inputs],
    endogenous: tuple[DenseLinearTerm, Inputs],
    sample: Sample,
) -> RegressionSolution[TwoStageProblem]:
    """Fit ``sample.y`` on ``exogenous`` and ``endogenous`` by two-stage least squares.

    ``exogenous`` may have no terms, as when a learner has residualized every column.
    """
    term, (values,) = endogenous
    if (instrument_count := sum(each.size for each in instruments)) < term.size:
        raise IdentificationError(
            f"The model has {term.size} endogenous columns ({format_names(term.names)}) and only "
            f"{instrument_count} from instruments. Add instruments, at least one for each."
        )
    columns = EndogenousColumns(term, values, sample.y, exogenous.offset, len(instruments))
    design, slopes = swap_last_terms(exogenous, 0, instruments, None), np.zeros(term.size)
    # The smooths are those of y − Xβ, so their smoothing parameters need an estimate of β.
    for _ in range(2 if design.predictor.penalty.parameter_count else 1):
        partial = replace(sample, y=columns.compute_partial_response(slopes))
        regression = RegressionProblem.from_objective(design, partial, LEAST_SQUARES)
        if (first_stage := FirstStage.solve_jointly(columns, regression)) is None:
            regression, point, _ = fit_model(regression)
            first_stage = FirstStage(columns, regression, point, slopes)
        problem = TwoStageProblem.from_first_stage(first_stage)
        problem.check_rank()
        slopes = first_stage.slopes
    return RegressionSolution(problem, problem.solution)


@dataclass(eq=False, kw_only=True)
class TwoStageProblem(RegressionProblem, InstrumentedProblem):
    """The regression of y − (X − X̂)β̂ on the exogenous terms and the first stage's X̂.

    Its residuals at the estimate are y − Xβ̂ less the exogenous terms, so every covariance of a
    regression is that of two-stage least squares. A penalty acts on the reduced form's smooths, so
    that the smooth part of X̂ is no instrument.
    """

    first_stage: FirstStage
    has_row_residuals = True

    def __post_init__(self) -> None:
        super().__post_init__()
        stage = self.first_stage
        self.endogenous_names = stage.columns.term.names
        self.overidentification_count = stage.instruments.stop - self._endogenous.stop
        if self.penalty.any():
            size = len(stage.point.penalty)
            mapping = replace_block(np.eye(size), stage.instruments, stage.coefs[1:, :size].T)
            self.penalty = mapping.T @ stage.point.penalty @ mapping

    @classmethod
    def from_first_stage(cls, stage: FirstStage) -> Self:
        columns, regression, fitted = (
            stage.columns,
            stage.regression,
            stage.compute_fitted_columns(),
        )
        terms: dict[Term, Inputs] = {columns.term: (fitted,)}
        count = columns.instrument_term_count
        design = swap_last_terms(regression.design, count, terms, columns.offset)
        response = columns.response - stage.slopes @ (columns.values - fitted)
        sample, parameters = replace(regression.sample, y=response), regression.smoothing_parameters
        return cls(design, sample, LEAST_SQUARES, parameters, first_stage=stage)

    @cached_property
    def solution(self) -> Point:
        stage = self.first_stage
        exogenous = stage.remove_instruments(stage.coefs[0])
        coef, reuse = replace_block(exogenous, stage.instruments, stage.slopes), None
        if curvature := stage.point.curvature.replace_columns(stage.instruments, stage.coefs[1:]):
            reuse = replace(stage.point, curvature=curvature, penalty=self.penalty)
        if reuse is not None and (squares := stage.structural_squares) is not None:
            return reuse.with_values(coef, -squares / 2, np.zeros(len(coef)), squares)
        point = self._evaluate_criterion(coef, False, reuse)
        return replace(point, gradient=point.penalty_gradient)

    def check_rank(self) -> None:
        """Raise `IdentificationError` if the fitted endogenous columns add no direction each."""
        predictor, gram = self.design.predictor, self.solution.curvature
        if identification.is_well_conditioned(predictor, gram):
            return
        if names := identification.find_aliased(predictor, gram):
            names = [name for name in names if name in self.endogenous_names] or names
            raise IdentificationError(
                f"The instruments do not identify {format_names(names)}: the first stage's fitted "
                "values are collinear with the other terms. Check that each endogenous variable "
                "varies beyond the exogenous terms and fixed effects, and has its own instrument."
            )

    @property
    def _endogenous(self) -> slice:
        return self.design.predictor.coef_slices[self.first_stage.columns.term]

    @property
    def regression(self) -> RegressionProblem:
        """The first stage's regression, under this problem's sampling design."""
        regression = self.first_stage.regression
        return replace(regression, sample=replace(self.sample, y=regression.sample.y))

    def with_regression(self, regression: RegressionProblem, point: Point) -> tuple[Self, Point]:
        """Return the problem and its solution after a refit of `regression`."""
        stage = replace(self.first_stage, regression=regression, point=point)
        problem = self.from_first_stage(stage)
        return problem, problem.solution

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        return self.solution.extrapolate(coef - self.solution.coef)

    def solve(
        self,
        start: Point,
        hold: EqualityConstraint | None = None,
        *,
        is_curvature_current: bool = True,
        approximate: bool = False,
    ) -> Point:
        if hold is not None:
            raise UnsupportedError("Two-stage least squares cannot be solved under a constraint.")
        return self.solution

    def with_smoothing_parameters(
        self, smoothing_parameters: Array, point: Point
    ) -> tuple[Self, Point]:
        regression, start = self.regression.with_smoothing_parameters(
            smoothing_parameters, self.first_stage.point
        )
        return self.with_regression(regression, regression.solve(start))

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        """The bias is the product of the smoothing errors of the response and the instruments."""
        if not self.penalty.any():
            return self, point
        regression, solution = self.regression.undersmoothed(self.first_stage.point)
        assert isinstance(regression, RegressionProblem)
        return self.with_regression(regression, solution)

    def reweighted(self, weights: Array) -> Self:
        regression = self.regression.reweighted(weights)
        point = regression.solve(regression.evaluate(self.first_stage.point.coef))
        return self.with_regression(regression, point)[0]

    def refit(self, weights: Array, start: Point) -> Array:
        return Problem.refit(self, weights, start)

    def build_reduced_form(self, gradients: Array, *, structural: bool = False) -> ReducedForm:
        stage = self.first_stage
        basis, basis_directions = stage.instrument_basis
        exogenous = replace_block(
            gradients, self._endogenous, np.zeros((len(gradients), len(basis)))
        )
        partial_coefs = stage.remove_instruments(stage.coefs)
        rows = exogenous @ partial_coefs.T
        rows[:, 0] = 0
        rows[:, 1:] -= gradients[:, self._endogenous]
        directions = stage.remove_instruments(stage.point.inverse.solve(exogenous))
        response = stage.columns.compute_partial_response(stage.slopes)
        scores = StackedScores(
            stage.regression.design,
            replace(self.sample, y=response),
            LEAST_SQUARES,
            self.smoothing_parameters,
            columns=stage.columns.values,
            coefs=partial_coefs[:1] if structural else stage.coefs,
            directions=np.vstack([basis_directions, directions]),
        )
        return ReducedForm(
            basis @ stage.coefs.T,
            rows,
            stage.endogenous_fit[1],
            (scores, scores.build_point(stage.point.edf)),
        )
