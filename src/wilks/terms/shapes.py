"""Monotone, convex and concave curves, as linear inequalities in a cubic spline's coefficients."""

import numpy as np

from wilks.arrays import Array
from wilks.errors import FormulaError
from wilks.formula.parser import SpecialCall
from wilks.terms import options
from wilks.terms.bases.basis import Basis
from wilks.terms.bases.registry import BASES

SHAPE_OPTIONS = {"monotone": ("increasing", "decreasing"), "curvature": ("convex", "concave")}
"""By the order of the derivative that they constrain, the positive sign first."""

BEZIER_POINTS = np.array([[6, 0, 0, 0], [-5, 18, -9, 2], [2, -9, 18, -5], [0, 0, 0, 6]]) / 6
"""A cubic's control points, from its values at 0, 1/3, 2/3 and 1."""


def read_shape_signs(special: SpecialCall, basis_class: type[Basis]) -> dict[int, int]:
    """Return the required sign of each constrained derivative, by its order."""
    signs = {
        order: 1 - 2 * choices.index(options.get_choice(special, name, choices, ""))
        for order, (name, choices) in enumerate(SHAPE_OPTIONS.items(), 1)
        if name in special.options
    }
    if signs and basis_class not in (BASES["ps"], BASES["cr"], BASES["tp"]):
        raise FormulaError(
            f"In {special.label}, a shape constraint needs bs='ps', 'cr' or 'tp', and no period."
        )
    return signs


def build_shape_normals(basis: Basis, transform: Array, signs: dict[int, int]) -> Array:
    """Return A such that Av ≥ 0 gives the shape everywhere: each span's control polygon has it."""
    points = np.linspace(basis.span_ends[:-1], basis.span_ends[1:], 4, axis=1)
    values = basis.evaluate_curves(points.ravel(), transform).reshape(len(points), 4, -1)
    controls = BEZIER_POINTS @ values
    differences = [sign * np.diff(controls, order, axis=1) for order, sign in signs.items()]
    normals = np.concatenate(differences, axis=1).reshape(-1, transform.shape[1])
    lengths = np.linalg.norm(normals, axis=1)
    # A natural spline has no curvature at its ends, whatever its coefficients.
    is_constraint = lengths > 1e-10 * lengths.max()
    return normals[is_constraint] / lengths[is_constraint, None]
