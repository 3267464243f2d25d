"""Targets as functions of the coefficients that a conditional likelihood keeps."""

from dataclasses import replace

from wilks.arrays import Array, Mask
from wilks.problem import Target


def restrict_target(target: Target, coef: Array, is_kept: Mask) -> Target | None:
    """Return None if ``target`` depends on the other coefficients of the maximizer ``coef``."""
    if target.evaluate(coef)[1][~is_kept].any():
        return None

    def evaluate(kept: Array) -> tuple[float, Array]:
        full = coef.copy()
        full[is_kept] = kept
        value, gradient = target.evaluate(full)
        return value, gradient[is_kept]

    return replace(target, evaluate=evaluate, inner=None, denominators=())
