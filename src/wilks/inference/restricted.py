"""A problem under several restrictions at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from wilks.arrays import Array
from wilks.errors import OptionError, UnsupportedError
from wilks.problem import Point, Problem, Target
from wilks.solvers.newton import maximize
from wilks.solvers.tangent import SolverStalledError

CONSTRAINT_PENALTY = 1e8
"""The weight of the penalty on a restricted direction, relative to that direction's information."""

MAX_PROJECTION_STEPS = 2000
"""In all the projections of one fit together."""

DEPENDENCE_TOLERANCE, PROJECTION_TOLERANCE = 1e-13, 1e-20
"""Rounding error in the restrictions' correlation matrix, and in their squared violation."""

MAX_HALVINGS = 60
"""In one projection. More mean that it approaches a jump or the edge of a domain."""


class Restriction(NamedTuple):
    """The hypothesis c(v) = 0. ``evaluate`` gives c and its gradients, one a row."""

    evaluate: Callable[[Array], tuple[Array, Array]]
    linear: bool = True

    @classmethod
    def from_targets(cls, targets: list[Target], values: Array | float = 0.0) -> Restriction:
        def evaluate(coef: Array) -> tuple[Array, Array]:
            estimates, gradients = zip(*(target.evaluate(coef) for target in targets), strict=True)
            return np.array(estimates) - values, np.array(gradients)

        return cls(evaluate, all(target.linear for target in targets))

    @classmethod
    def from_normals(cls, normals: Array) -> Restriction:
        """The hypothesis ``normals @ coef = 0``."""
        return cls(lambda coef: (normals @ coef, normals))


class WhitenedRestriction(NamedTuple):
    """A restriction at a point, recombined so that its directions A have AFAᵀ = I."""

    values: Array
    gradients: Array
    directions: Array
    whitener: Array

    @classmethod
    def from_point(
        cls, point: Point, restriction: Restriction, coef: Array | None = None
    ) -> WhitenedRestriction:
        values, gradients = restriction.evaluate(point.coef if coef is None else coef)
        directions = point.inverse.solve(gradients)
        covariance = directions @ gradients.T
        std_errors = np.sqrt(covariance.diagonal())
        usable = np.isfinite(values).all() and np.isfinite(covariance).all() and std_errors.all()
        eigenvalues, eigenvectors = (
            np.linalg.eigh(covariance / np.outer(std_errors, std_errors)) if usable else ([0], 0)
        )
        if eigenvalues[0] < DEPENDENCE_TOLERANCE:
            raise OptionError(
                "The restrictions are not independent at the estimate: one is empty, or follows "
                "from the others or contradicts them. Leave it out."
            )
        root = (eigenvectors / np.sqrt(eigenvalues)).T / std_errors
        return cls(root @ values, root @ gradients, root @ directions, root)


@dataclass
class _RestrictedProblem:
    """A problem for Newton's method that projects each trial point onto the restriction."""

    problem: Problem
    restriction: Restriction
    last_point: Point
    steps: Iterator[int] = field(default_factory=lambda: iter(range(MAX_PROJECTION_STEPS)))
    quadratic = False

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        return self.problem.bounds

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        coef = self._project_coefficients(coef)
        point = self.problem.evaluate(coef, self.last_point if self.problem.quadratic else None)
        if not np.isfinite(point.value):
            raise SolverStalledError("The model cannot be evaluated under the hypothesis.")
        return restrict_point(point, self.restriction)

    @np.errstate(over="ignore", invalid="ignore")
    def _project_coefficients(self, coef: Array) -> Array:
        """Newton's steps onto the restriction, halved until they bring it nearer."""
        remaining_halvings = MAX_HALVINGS
        for _ in islice(self.steps, 100):
            whitened = WhitenedRestriction.from_point(self.last_point, self.restriction, coef)
            values = whitened.values
            step, violation = values @ whitened.directions, values @ values
            if self.restriction.linear or violation < PROJECTION_TOLERANCE * self.last_point.scale:
                return coef - step
            while remaining_halvings:
                residual = whitened.whitener @ self.restriction.evaluate(coef - step)[0]
                # A step that changes the sign of c by far may have crossed a pole.
                if np.square(residual).sum() < violation and residual @ values > -violation / 4:
                    break
                step, remaining_halvings = step / 2, remaining_halvings - 1
            else:
                break
            coef = coef - step
        raise SolverStalledError(
            "No parameters were found that satisfy the hypothesis. Try method='wald'."
        )


def restrict_point(point: Point, restriction: Restriction) -> Point:
    """The point with a score and an inverse information that lie in the restriction."""
    whitened, size = WhitenedRestriction.from_point(point, restriction), len(point.penalty)
    if whitened.gradients[:, size:].any():
        raise UnsupportedError(
            "A hypothesis on the levels of an absorbed factor needs method='wald'."
        )
    normals = whitened.gradients[:, :size]
    return replace(
        point,
        gradient=point.gradient - (whitened.directions @ point.score) @ whitened.gradients,
        curvature=point.curvature.with_penalty(CONSTRAINT_PENALTY * normals.T @ normals),
    )


def fit_restricted(problem: Problem, point: Point, restriction: Restriction) -> Point:
    """The maximizer under a restriction, as a point of the unrestricted problem."""
    restricted = _RestrictedProblem(problem, restriction, point)
    exact = problem.quadratic and restriction.linear
    best = maximize(cast(Problem, restricted), restricted.evaluate(point.coef), exact=exact)
    return problem.evaluate(best.coef, point if problem.quadratic else None)
