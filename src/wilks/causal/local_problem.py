"""A local linear regression whose default interval is that of the local quadratic."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from wilks.arrays import Array
from wilks.causal.model import EFFECT
from wilks.problem import PlugInSensitivity, Point, Problem, Target
from wilks.problems.instruments.problem import TwoStageProblem
from wilks.problems.regression.model import RegressionModel
from wilks.problems.regression.problem import RegressionProblem


@dataclass(eq=False, kw_only=True)
class SharpProblem(RegressionProblem):
    """Reports the coefficient of ``jump_name`` alone, as the effect.

    Attributes
    ----------
    corrected : tuple, optional
        The local quadratic and its solution, if this is the local linear regression.
    bias : float
        An estimate of the bias that remains, by which the interval grows on one side.
    """

    jump_name: str = ""
    corrected: tuple[RegressionProblem, Point] | None = None
    bias: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names = (EFFECT,)

    @property
    def all_names(self) -> tuple[str, ...]:
        return (EFFECT,)

    def target(self, name: str) -> Target:
        """The effect takes the coefficients of either regression, which differ in number."""
        if name != EFFECT:
            return super().target(name)
        problems = [self] if self.corrected is None else [self, self.corrected[0]]
        predictors = (problem.design.predictor for problem in problems)
        targets = {each.size: each.get_target(self.jump_name) for each in predictors}

        def evaluate(coef: Array) -> tuple[float, Array]:
            return targets[len(coef)].evaluate(coef)

        return Target(EFFECT, evaluate)

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        return self.corrected or (self, point)

    def leeway(self, point: Point) -> PlugInSensitivity | None:
        if not self.bias:
            return None
        gradient = self.target(EFFECT).evaluate(point.coef)[1]
        return PlugInSensitivity(point.coef, np.outer(-self.bias / (gradient @ gradient), gradient))


@dataclass(eq=False, kw_only=True)
class FuzzyProblem(SharpProblem, TwoStageProblem):
    """The same, with the side of the cutoff as the instrument of the treatment."""


def build_local_problem(model: RegressionModel, **options: Any) -> SharpProblem:
    """Return the problem of ``model`` with the fields of `SharpProblem` in ``options``."""
    problem_class = FuzzyProblem if isinstance(model.problem, TwoStageProblem) else SharpProblem
    values = {field.name: getattr(model.problem, field.name) for field in fields(model.problem)}
    return problem_class(**values, **options)
