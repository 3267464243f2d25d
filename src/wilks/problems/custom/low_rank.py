"""Rows' Hessians of low rank, from a few calls for each coefficient.

A row of a regression depends on the coefficients through one predictor, or a few. Its Hessian H is
then HV(VᵀHV)⁺VᵀH for almost any few directions V, as in Nyström's method.
"""

from collections.abc import Iterator

import numpy as np

from wilks.arrays import Array
from wilks.problems.custom.derivatives import ONE_SIDED_STEP_FRACTION, FiniteDifferences

PROBE_COUNT = 4
"""One more than the greatest rank that is found reliably."""

DIFFERENCE_ERROR = 1e-5
"""Of one-sided differences, as a fraction of a row's largest eigenvalue."""

TOLERANCE = 1e-3
"""The relative error along the extra probe up to which the rank counts as low."""


def compute_low_rank_hessians(
    differences: FiniteDifferences, coef: Array, steps: Array
) -> Iterator[Array] | None:
    """As `differentiate_twice`, or None if an extra probe shows that the rank is not low."""
    probes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(coef), PROBE_COUNT + 1)))[0].T
    steps = ONE_SIDED_STEP_FRACTION * steps
    radius = np.abs(steps).max(axis=0) + np.abs(probes @ steps).max(axis=0)
    coef = coef + differences.compute_inward_shift(coef, radius)

    def compute_slopes(at: Array) -> Array:
        return np.array(list(differences.differentiate(at, steps, differences.function(at))))

    base_slopes = compute_slopes(coef)
    # Rows by coefficients by probes.
    products = np.array([compute_slopes(coef + probe @ steps) - base_slopes for probe in probes]).T
    products /= ONE_SIDED_STEP_FRACTION**2
    if not np.isfinite(products).all():
        return None
    right, check = products[..., :-1], products[..., -1]
    core = probes[:-1] @ right
    inverse = np.linalg.pinv(core + core.transpose(0, 2, 1), DIFFERENCE_ERROR, hermitian=True)
    left = right @ inverse * 2
    residual = (left @ (probes[-1] @ right)[..., None])[..., 0] - check
    if not np.linalg.norm(residual) <= TOLERANCE * np.linalg.norm(check):
        return None
    left, right = np.ascontiguousarray(left.T), np.ascontiguousarray(right.T)
    return (np.einsum("rn,rkn->kn", left[:, j], right[:, : j + 1]) for j in range(len(coef)))
