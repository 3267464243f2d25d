"""The one loop for what Newton's method holds fixed: λ, variances, and shapes or scales."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from wilks.errors import ConvergenceError
from wilks.problem import Point

MAX_ITERATIONS = 200


class ParameterUpdate[P](ABC):
    """One step for some outer parameters of a problem. It keeps its state between iterations."""

    @abstractmethod
    def apply(self, problem: P, point: Point) -> tuple[P, Point, bool]:
        """Return the problem under new parameters, a point of it, and whether they converged."""

    def explain_failure(self) -> str | None:
        """The error's message if they never converge; None to accept the last iterate."""
        return None


def run_outer_loop[P](
    problem: P,
    point: Point,
    updates: Sequence[ParameterUpdate[P]],
    max_iterations: int = MAX_ITERATIONS,
) -> tuple[P, Point]:
    """Apply ``updates`` in turn until all converge in the same iteration."""
    unconverged: list[ParameterUpdate[P]] = []
    for _ in range(max_iterations):
        unconverged = []
        for update in updates:
            problem, point, has_converged = update.apply(problem, point)
            unconverged += [] if has_converged else [update]
        if not unconverged:
            break
    for update in unconverged:
        if message := update.explain_failure():
            raise ConvergenceError(message)
    return problem, point
