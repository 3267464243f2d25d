"""Each unit's influence on some functions of the coefficients."""

from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.problem import Point, Problem, ResponseProblem, Units


class Influence(NamedTuple):
    values: Array  # functions by units
    counts: Array  # how many times each unit occurs


def compute_influence(
    problem: Problem, point: Point, directions: Array, power: float = 0
) -> Influence:
    """aᵀ(I − F_iF⁻¹)^(−power)g_i for directions a = F⁻¹∇θ.

    At power 0 it is the derivative of θ in the unit's weight; at power 1, to first order, what
    leaving the unit out would take from θ.
    """
    if isinstance(problem, ResponseProblem):
        problem.require_rows("A bootstrap, or the influence of every unit,")
    return gather_influence(problem, point, directions, power)


def gather_influence(
    problem: Problem, point: Point, directions: Array, power: float = 0
) -> Influence:
    """`compute_influence`, even from partitions: for a design that holds every unit anyway."""

    def project_scores(units: Units) -> tuple[list[Array], list[Array]]:
        values = units.compute_scores(point.inverse, power).dot(directions)
        return [values], [units.get_counts(values.shape[1])]

    values, count = problem.map_units(project_scores, point)
    return Influence(np.concatenate(values, axis=1), np.concatenate(count))
