"""What a user's criterion and a user's equations share as a `Problem`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.errors import DataError
from wilks.problem import Point, Problem, Target, Units
from wilks.problems.custom.derivatives import Differentiator, RowFunction
from wilks.problems.custom.grouping import Grouping
from wilks.problems.custom.parameters import ParameterLayout

MAX_HESSIAN_ENTRIES = 4_000_000
"""Each unit's own information matrix is kept if together they have no more entries."""


@dataclass(frozen=True)
class PointWithUnits(Point):
    """A point with the units that were found on the way to its curvature."""

    units: Units | None = None
    grouping: Grouping | None = None

    def get_units(self) -> Units:
        assert self.units is not None
        return self.units

    def compute_meat(self) -> Array:
        """Σg_ig_iᵀ over the units."""
        return self.get_units().compute_scores(self.inverse).compute_gram().to_dense()


@dataclass(eq=False)
class CustomProblem(Problem):
    """A sum over rows of the user's function.

    Attributes
    ----------
    steps : array
        One row for each coefficient: the directions and lengths of the differences.
    fingerprint : tuple of arrays, optional
        Some coefficients and the function's total there, to tell if the function has changed.
    """

    function: RowFunction
    derivatives: Differentiator
    parameters: ParameterLayout
    grouping: Grouping
    penalty: Array
    steps: Array = field(default_factory=lambda: np.empty((0, 0)))
    fingerprint: tuple[Array, Array] | None = None

    def __post_init__(self) -> None:
        parameters = self.parameters
        self.names = parameters.names
        self.nobs = self.grouping.sample.nobs
        self.sampling_design = self.grouping.sample.sampling_design
        self.bounds = (parameters.low, parameters.high) if parameters.bounded else None

    @cached_property
    def inverse_steps(self) -> Array:
        """The inverse of ``steps``, which takes changes along them to a gradient."""
        return np.asarray(np.linalg.inv(self.steps), float)

    @abstractmethod
    def attach_units(self, point: Point) -> PointWithUnits:
        """Recompute a point that has no units, or those of another grouping."""

    def target(self, name: str) -> Target:
        return self.parameters.make_target(name)

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        self.check_unchanged()
        if isinstance(point, PointWithUnits) and point.grouping is self.grouping and point.units:
            return statistic(point.units)
        return statistic(self.attach_units(point).get_units())

    def unclustered(self) -> Self:
        if self.sampling_design.is_unclustered:
            return self
        return replace(self, grouping=self.grouping.unclustered())

    def reweighted(self, weights: Array) -> Self:
        return replace(self, grouping=self.grouping.reweighted(weights))

    def is_exact(self, point: Point) -> bool:
        size = point.curvature.get_core_block().diagonal() @ point.coef**2
        return bool(self.compute_score_variance(point) * self.nobs <= 1e-24 * size)

    def compute_score_variance(self, point: Point) -> float:
        """The mean eigenvalue of F⁻¹Σg_ig_iᵀ."""
        inverse = point.inverse
        meat = self.map_units(lambda units: units.compute_scores(inverse).compute_gram(), point)
        return inverse.compute_trace(meat) / len(point.coef)

    def can_store_matrices(self, equation_count: int) -> bool:
        """Whether each unit can have a matrix of this height."""
        return self.grouping.size * equation_count * len(self.names) <= MAX_HESSIAN_ENTRIES

    def record_fingerprint(self, coef: Array) -> None:
        """Record the values at ``coef``, which `check_unchanged` compares."""
        self.fingerprint = coef, self._compute_fingerprint(coef)

    def check_unchanged(self) -> None:
        if self.fingerprint is None:
            return
        coef, recorded = self.fingerprint
        if not np.allclose(self._compute_fingerprint(coef), recorded, rtol=1e-11, atol=0):
            raise DataError(
                "The function no longer returns what it did in the fit: it is random, or reads "
                "variables that have changed. Pass everything it needs as `data`, and fit again."
            )

    def _compute_fingerprint(self, coef: Array) -> Array:
        values = self.function(coef)
        return np.abs(values) @ np.linspace(1, 2, values.shape[-1])
