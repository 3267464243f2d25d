"""Fitting the user's function: which solver, GMM's weights, and the summary's fields."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from wilks.arrays import Array
from wilks.errors import ConvergenceError, DataError, IdentificationError, OptionError, suggest_name
from wilks.model import Model, TestResult
from wilks.problem import Point
from wilks.problems.custom import ascent
from wilks.problems.custom.base import CustomProblem
from wilks.problems.custom.criterion import CriterionProblem
from wilks.problems.custom.derivatives import Differentiator, FiniteDifferences, has_jump
from wilks.problems.custom.discontinuous import DiscontinuousEquations
from wilks.problems.custom.equations import EquationsProblem
from wilks.problems.custom.function import CustomFunction, UserCallable
from wilks.problems.custom.grouping import read_grouping
from wilks.problems.custom.parameters import ParameterLayout

DERIVATIVE_METHODS = ("numeric", "jax")

SCALE_TOLERANCE, DISCONTINUOUS_SCALE_TOLERANCE = 1e-6, 0.1
"""Of the change in GMM's first-step log scales. A step function's root moves in jumps."""


@dataclass(eq=False, kw_only=True)
class CustomModel(Model):
    labels: pd.Index

    def get_unit_labels(self) -> pd.Index:
        return self.labels


class CustomFitter:
    """The user's arguments, read and checked. ``extras`` are as in `read_grouping`."""

    def __init__(
        self,
        user_function: UserCallable,
        data: Any,
        parameters: ParameterLayout,
        derivatives: str,
        extras: list[Any],
        *,
        is_system: bool,
    ) -> None:
        if derivatives not in DERIVATIVE_METHODS:
            hint = suggest_name(derivatives, DERIVATIVE_METHODS)
            raise OptionError(f"There are no derivatives '{derivatives}'. {hint}")
        self.function: CustomFunction
        self.source: Differentiator
        if derivatives == "jax":
            try:
                from wilks.problems.custom.autodiff import JaxFunction
            except ImportError as error:
                raise OptionError("derivatives='jax' needs JAX: pip install jax.") from error
            self.function = self.source = JaxFunction(user_function, data, parameters, is_system)
        else:
            self.function = CustomFunction(user_function, data, parameters, is_system)
            self.source = FiniteDifferences(self.function, parameters, self.function.step_factor)
        self.grouping, rows, self.labels = read_grouping(data, self.function.size, extras)
        self.function.set_rows(rows)

    def _build_model(self, problem: CustomProblem, point: Point, kind: str) -> CustomModel:
        dropped = self.function.size - len(self.grouping.weight)
        rows = f"{round(problem.nobs):,}" + f" ({dropped:,} dropped)" * bool(dropped)
        summary_fields = {"Rows": rows} | problem.sampling_design.describe_units()
        if isinstance(problem, DiscontinuousEquations):
            summary_fields["Slope"] = "by smoothing, since the function is not smooth"
        title = f"{kind} {getattr(self.function.user_function, '__name__', 'a function')}"
        at_bound = problem.parameters.is_at_bound(point.coef)
        names = problem.parameters.format_dominant_names(at_bound.astype(float))
        notice = (
            f"The maximum lies on the bound of {names}, where standard errors do not have their "
            "usual meaning. Use the default interval."
        )
        problem.record_fingerprint(point.coef)
        return CustomModel(
            problem=problem,
            point=point,
            title=title,
            summary_fields=summary_fields,
            notices=(notice,) * bool(at_bound.any()),
            labels=self.labels,
        )

    def fit_criterion(self, penalty: Array) -> Model:
        parameters, grouping = self.function.parameters, self.grouping
        if len(parameters.names) > grouping.sample.nobs and not penalty.any():
            raise DataError(
                f"There are {len(parameters.names)} parameters and only {len(grouping.weight)} "
                "rows. Use fewer parameters, or a `penalty`."
            )
        smooth = CriterionProblem(self.function, self.source, parameters, grouping, penalty)
        try:
            problem, point = ascent.find_maximum(smooth)
        except ascent.NonsmoothCriterionError as error:
            if self.function.step_factor > 1:
                raise DataError(
                    "The criterion has kinks and returns float32, which is too coarse to locate "
                    "them. Compute it in float64."
                ) from None
            slopes = ascent.make_gradient_equations(smooth, error.coef)
            fields = slopes, FiniteDifferences(slopes, parameters), parameters, grouping, penalty
            stepped = DiscontinuousEquations(*fields, is_gradient=True)
            return self._build_model(*stepped.find_root(error.coef), "Maximum of")
        return self._build_model(problem, point, "Maximum of")

    def fit_equations(self) -> Model:
        function, grouping = self.function, self.grouping
        parameters = function.parameters
        penalty = parameters.build_penalty({})
        problem = EquationsProblem(function, self.source, parameters, grouping, penalty)
        extra = len(function.labels) - len(parameters.names)
        if not extra:
            return self._build_model(*_solve_equations(problem, parameters.start), "Root of")
        problem, point = _fit_two_step_gmm(problem)
        statistic = float(np.sum(problem.compute_totals(point.coef) ** 2))
        p_value = float(chdtrc(extra, statistic))
        model = self._build_model(problem, point, "Two-step GMM of")
        model.summary_fields["J test"] = f"{statistic:.4g} on {extra} df, p = {p_value:.3g}"
        name = "overidentification"
        model.tests[name] = TestResult(name, "Hansen's J", statistic, extra, p_value)
        return model


def _solve_equations(problem: EquationsProblem, coef: Array) -> tuple[EquationsProblem, Point]:
    """Solve as if smooth, and again as a step function if that fails or meets a jump."""
    function, parameters = problem.function, problem.parameters
    fields = function, FiniteDifferences(function, parameters), parameters, problem.grouping
    stepped = DiscontinuousEquations(*fields, problem.penalty, whitener=problem.whitener)
    if isinstance(problem, DiscontinuousEquations):
        return stepped.find_root(coef)
    try:
        solution = problem.find_root(coef)
    except (ConvergenceError, IdentificationError) as failure:
        try:
            solution = stepped.find_root(coef)
        except ConvergenceError, IdentificationError:
            raise failure from None
        return solution if _has_jump_near(*solution) else problem.find_root(solution[1].coef)
    return stepped.find_root(solution[1].coef) if _has_jump_near(*solution) else solution


def _has_jump_near(problem: EquationsProblem, point: Point) -> bool:
    weights = np.random.default_rng(0).normal(size=len(point.coef))
    direction = np.linalg.solve(point.inverse.get_root().T, weights / np.linalg.norm(weights))
    radius = 3 * np.sqrt(problem.compute_score_variance(point)) * direction
    return has_jump(problem.function, point.coef, radius, problem.parameters)


def _fit_two_step_gmm(problem: EquationsProblem) -> tuple[EquationsProblem, Point]:
    """Hansen's estimator. The first step scales each equation to unit variance.

    That scale is found again at the estimate until it converges, so that neither the equations'
    units nor the start affect the result.
    """
    grouping, coef = problem.grouping, problem.parameters.start

    def compute_moments() -> tuple[Array, Array]:
        gram = grouping.compute_gram(grouping.sum_by_unit(problem.function(coef)))
        return gram, np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))

    gram, scales = compute_moments()
    for _ in range(20):
        problem, point = _solve_equations(replace(problem, whitener=np.diag(1 / scales)), coef)
        coef, previous_scales = point.coef, scales
        gram, scales = compute_moments()
        has_jumps = isinstance(problem, DiscontinuousEquations)
        tolerance = DISCONTINUOUS_SCALE_TOLERANCE if has_jumps else SCALE_TOLERANCE
        if np.ptp(np.log(scales / previous_scales)) < tolerance:
            break
    values, vectors = np.linalg.eigh(gram / np.outer(scales, scales))
    if values[0] < 1e-12:
        raise IdentificationError(
            "The equations' covariance is singular, so GMM cannot weight them. Remove equations "
            "that repeat others or are the same in every row, and have more units than equations."
        )
    whitener = (vectors / np.sqrt(values)).T / scales
    second, point = _solve_equations(replace(problem, whitener=whitener), coef)
    return replace(second, first_step=(problem, coef)), point
