"""How much each split of sorted rows lowers the residual sum of squares."""

import numpy as np

from wilks.arrays import Array
from wilks.linalg.jit import make_jit_decorator

SINGULARITY_TOLERANCE = 1e-11
"""A jump is not identified if the other columns explain all but this fraction of its column."""

BLOCK_SIZE = 256
"""Splits are factorized this many at a time, so that the innermost loops are long and vectorize."""


@make_jit_decorator()
def scan_gains(
    changing: Array, basis: Array, resid: Array, first: int, step: int, out: Array
) -> None:
    """Iterate from row ``first`` in steps of ±1, and write the gain of a split after each row.

    With W the changing columns on the rows passed, Q the orthonormal basis of all columns and
    e the residuals without a split, the gain is sᵀM⁻¹s for s = Wᵀe and M = WᵀW − WᵀQQᵀW.
    """
    jump_count, width = len(changing), len(basis)
    # For each changing column, its running products with Q, with W and with e.
    running_sums = np.zeros((jump_count, width + jump_count + 1))
    sums = np.zeros((jump_count, width + jump_count + 1, BLOCK_SIZE))
    gains = np.empty(BLOCK_SIZE)
    for start in range(0, len(out), BLOCK_SIZE):
        count = min(BLOCK_SIZE, len(out) - start)
        for a in range(jump_count):
            for c in range(width + a + 2):
                other = basis[c] if c < width else changing[c - width] if c <= width + a else resid
                sum_index = c if c <= width + a else width + jump_count
                column, block_sums = changing[a], sums[a, sum_index]
                total = running_sums[a, sum_index]
                for k in range(count):
                    row = np.uint64(first + step * (start + k))
                    total += column[row] * other[row]
                    block_sums[k] = total
                running_sums[a, sum_index] = total
        _compute_block_gains(sums, width, gains)
        for k in range(count):
            out[start + k if step > 0 else len(out) - 1 - start - k] = gains[k]


@make_jit_decorator()
def _compute_block_gains(sums: Array, width: int, gains: Array) -> None:
    """Factorize each M as LDLᵀ over its sums, and write sᵀM⁻¹s, or −∞ where M is singular."""
    min_pivot = np.empty(BLOCK_SIZE)
    for k in range(BLOCK_SIZE):
        gains[k] = 0
    for a in range(len(sums)):
        pivot, score = sums[a, width + a], sums[a, -1]
        for k in range(BLOCK_SIZE):
            # The columns have unit length, so the second term is the square of their rounding.
            min_pivot[k] = SINGULARITY_TOLERANCE * pivot[k] + 1e-24
        for b in range(a + 1):
            entry = sums[a, width + b]
            for c in range(width):
                _subtract_product(entry, sums[a, c], sums[b, c])
            for c in range(b):
                _subtract_ratio(entry, sums[a, width + c], sums[b, width + c], sums[c, width + c])
            if b < a:
                _subtract_ratio(score, entry, sums[b, -1], sums[b, width + b])
        for k in range(BLOCK_SIZE):
            usable = (pivot[k] > min_pivot[k]) & (gains[k] > -np.inf)
            gains[k] = gains[k] + score[k] * score[k] / pivot[k] if usable else -np.inf


@make_jit_decorator()
def _subtract_product(out: Array, left: Array, right: Array) -> None:
    for k in range(len(out)):
        out[k] -= left[k] * right[k]


@make_jit_decorator()
def _subtract_ratio(out: Array, left: Array, right: Array, divisor: Array) -> None:
    for k in range(len(out)):
        out[k] -= left[k] * right[k] / divisor[k]


def compute_split_gains(changing: Array, basis: Array, resid: Array) -> Array:
    """The gain of a split after each row but the last."""
    gains = np.empty(len(resid) - 1)
    half = len(gains) // 2
    # Either side gives the same gain, and the sums over the shorter one cancel least.
    scan_gains(changing, basis, resid, 0, 1, gains[:half])
    scan_gains(changing, basis, resid, len(gains), -1, gains[half:])
    return gains
