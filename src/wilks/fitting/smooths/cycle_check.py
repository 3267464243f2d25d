"""Whether a cyclic curve without ``period`` spans its cycle, judged by a jump between its ends."""

import numpy as np

from wilks.arrays import TINY, Array
from wilks.errors import DataError
from wilks.fitting.problem import PenalizedProblem
from wilks.problem import Point
from wilks.terms.term import Term

MAX_JUMP_SCORE = 4.0
"""The z-score from which a jump is refused."""


def check_cycles(problem: PenalizedProblem, point: Point) -> None:
    """Refuse a range taken as the period if the response differs between its two ends."""
    for term in problem.design.predictor.terms:
        for margin in term.assumed_cycles:
            score = 0 if problem.is_exact(point) else _score_jump(problem, point, term, margin)
            if score > MAX_JUMP_SCORE:
                raise DataError(
                    f"The response differs between the two ends of {term.label}, which bs='cc' "
                    "equates, so the range of the data is not the period. Give period=, or use a "
                    "basis that is not cyclic."
                )


def _score_jump(problem: PenalizedProblem, point: Point, term: Term, margin: int) -> float:
    """The score test of adding a line in the variable, which is a jump where the cycle ends."""
    origin = problem.design.inputs[term][margin].mean()

    def sum_products(part: PenalizedProblem, rows: slice) -> tuple[Array, Array]:
        weight = part.sample.total_weight
        jacobian, loss = part.evaluate_block(rows, point.coef, weight, point.observed)
        u, pseudo_rows = np.zeros(len(jacobian)), part.design.predictor.get_pseudo_rows(term)
        u[pseudo_rows] = part.design.inputs[term][margin][rows] - origin
        crossed = jacobian.transposed_dot(loss.weight * u)
        return np.array([loss.residual @ u, loss.weight @ u**2]), crossed

    (score, information), crossed = problem.sum_blocks(sum_products)
    direction = point.inverse.solve(crossed)
    dispersion = max(problem.estimate_dispersion(point), point.scale / problem.nobs)
    variance = (information - crossed @ direction) * dispersion
    return float(abs(score - direction @ point.score) / np.sqrt(max(variance, TINY)))
