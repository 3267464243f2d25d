"""Broyden's method for a root, with Levenberg and Marquardt's where that fails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wilks.arrays import TINY, Array

type VectorFunction = Callable[[Array], Array]

TOLERANCE = 3e-3
"""Of Newton's step, in units of the differences' steps, which are a millionth of the scale."""

RANK_TOLERANCE = 1e-9
"""Singular values below this fraction of the largest count as zero."""


def compute_left_inverse(jacobian: Array) -> tuple[Array, Array | None]:
    """The least-squares inverse, and a direction that it leaves out if there is one."""
    if not np.isfinite(jacobian).all():
        return np.zeros(jacobian.shape[::-1]), np.ones(jacobian.shape[1])
    row_scales = _compute_row_scales(jacobian)
    left, values, right = np.linalg.svd(jacobian / row_scales[:, None], full_matrices=False)
    nonzero = values > RANK_TOLERANCE * values[0]
    inverse = (right[nonzero].T / values[nonzero]) @ (left[:, nonzero].T / row_scales)
    return inverse, None if nonzero.all() else right[-1]


def _compute_row_scales(jacobian: Array) -> Array:
    """Rescaling the equations changes no root, but would change a least-squares solution."""
    if len(jacobian) != jacobian.shape[1]:
        return np.ones(len(jacobian))
    scales = np.abs(jacobian).max(axis=1)
    return np.where(scales > 0, scales, 1)


@dataclass(frozen=True)
class BroydenSolver:
    """``compute_jacobian`` gives the change of ``totals`` along each row of ``steps``."""

    totals: VectorFunction
    compute_jacobian: VectorFunction
    steps: Array
    bounds: tuple[Array, Array]

    @np.errstate(all="ignore")
    def find_root(self, coef: Array, jacobian: Array | None) -> tuple[Array, Array]:
        """Return the point where ``totals`` is closest to zero, and an approximate Jacobian there.

        The caller must check that it is a root. ``jacobian`` is that at ``coef``, if known.
        """
        jacobian = self.compute_jacobian(coef) if jacobian is None else jacobian
        if len(jacobian) == len(coef) and (solution := self._iterate_broyden(coef, jacobian)):
            return solution
        coef = self._minimize_residual_norm(coef, jacobian)
        return coef, self.compute_jacobian(coef)

    def _iterate_broyden(self, coef: Array, jacobian: Array) -> tuple[Array, Array] | None:
        """Progress is the shrinking of Newton's step, which no scaling of the equations affects."""
        residual, update_count = self.totals(coef), 0
        for _ in range(200):
            inverse, null_direction = compute_left_inverse(jacobian)
            step = -inverse @ residual
            size = np.linalg.norm(step)
            if size < TOLERANCE and (null_direction is None or not update_count):
                return coef, jacobian
            for length in 0.5 ** np.arange(2 if update_count else 30):
                trial = np.clip(coef + length * step @ self.steps, *self.bounds)
                trial_residual = self.totals(trial)
                if np.linalg.norm(inverse @ trial_residual) < (1 - length / 10) * size:
                    move = np.linalg.solve(self.steps.T, trial - coef)
                    secant_error = trial_residual - residual - jacobian @ move
                    jacobian = jacobian + np.outer(secant_error, move / (move @ move))
                    coef, residual, update_count = trial, trial_residual, update_count + 1
                    break
            else:
                if not update_count:
                    return (coef, jacobian) if size < 1 else None
                jacobian, update_count = self.compute_jacobian(coef), 0
            if length < 0.2 or update_count > 10 + len(coef):
                jacobian, update_count = self.compute_jacobian(coef), 0
        return None

    def _minimize_residual_norm(self, coef: Array, jacobian: Array) -> Array:
        row_scales = _compute_row_scales(jacobian)
        residual, damping = self.totals(coef) / row_scales, 0.0
        for _ in range(200):
            if not np.isfinite(jacobian).all():
                break
            left, values, right = np.linalg.svd(jacobian / row_scales[:, None], full_matrices=False)
            for _ in range(25):
                floor = (damping + 1e-20) * values[0] ** 2 + TINY
                step = -(values / (values**2 + floor) * (residual @ left)) @ right
                trial = np.clip(coef + step @ self.steps, *self.bounds)
                trial_residual = self.totals(trial) / row_scales
                if trial_residual @ trial_residual <= residual @ residual:
                    break
                damping = max(10 * damping, 1e-10)
            else:
                break
            coef, residual, damping = trial, trial_residual, damping / 10
            if np.linalg.norm(step) < TOLERANCE:
                break
            jacobian = self.compute_jacobian(coef)
        return coef
