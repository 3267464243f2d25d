"""The analytic centre of the optimal set, where the check loss has no unique minimizer."""

import numpy as np

from wilks.arrays import Array
from wilks.solvers.quantile.program import (
    QuantileProgram,
    compute_robust_scale,
    follow_central_path,
)


def find_central_optimum(program: QuantileProgram, start: Array) -> tuple[Array, Array]:
    """`follow_central_path`, moved to the analytic centre of the optimal set.

    In that set the rows on the fit stay on it and the others keep their sides. Of parallel facets
    only the nearest counts, so a median is the mean of the middle values, in each group too.
    """
    coefficients, scores = follow_central_path(program, start)
    if program.penalty.any():
        return coefficients, scores
    residuals, design = program.compute_residuals(coefficients), program.design
    rounding = 1e-9 * compute_robust_scale(residuals)
    rounding += 1e-13 * compute_robust_scale(program.response)
    interpolated = np.abs(residuals) <= rounding
    values, vectors = np.linalg.eigh(design.compute_gram(interpolated.astype(float)))
    null_basis = vectors.T[values <= 1e-13 * values[-1]]
    if not len(null_basis):
        return coefficients, scores
    # Rows that are parallel within the set share their product with a random direction in it.
    keys = design.dot(np.random.default_rng(0).normal(size=len(null_basis)) @ null_basis)
    keys = (keys * np.sign(residuals) / np.abs(keys).max()).round(9)
    order = np.flatnonzero(~interpolated & (keys != 0))
    order = order[np.argsort(np.abs(residuals[order]))]
    nearest = np.sort(order[np.unique(keys[order], return_index=True)[1]])
    constraints = np.array(list(map(design.take(nearest).dot, null_basis))) / residuals[nearest]
    position = np.zeros(len(null_basis))
    for _ in range(100):
        scaled = constraints / (1 - position @ constraints)
        step = -np.linalg.lstsq(scaled.T, np.ones(len(nearest)))[0]
        length = np.linalg.norm(step @ scaled)
        position += step / (1 + length)
        if length < 1e-9:
            break
    centred = coefficients + position @ null_basis
    # A row that was only nearly on the fit would make the set seem wider than it is.
    new_residuals = program.compute_residuals(centred)
    excess = program.weights @ (new_residuals * (program.level - (new_residuals < 0) - scores))
    tail = min(program.level, 1 - program.level)
    optimal = excess <= 1e-11 * program.weights @ np.abs(residuals) * tail
    return centred if optimal else coefficients, scores
