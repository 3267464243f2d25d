"""Loops over the nonzero cross-products B of the widest random factor with the others.

The entries of level g are ``starts[g]`` to ``starts[g + 1]``, in the ``columns`` of the other
effects. A block-diagonal matrix over those is stored flat, with (j, k) at ``row_starts[j] + k``.
"""

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator

jit = make_jit_decorator()


@jit
def subtract_gram(
    starts: Indices, columns: Indices, values: Array, row_starts: Indices, flat: Array
) -> None:
    """Subtract BᵀB from the lower triangle. ``columns`` ascend within each level."""
    for k in range(len(values)):
        for level in range(len(starts) - 1):
            for a in range(starts[level], starts[level + 1]):
                row_start, value = row_starts[columns[a]], values[k, a]
                for b in range(starts[level], a + 1):
                    flat[row_start + columns[b]] -= value * values[k, b]


@jit
def multiply_on_pattern(
    starts: Indices, columns: Indices, values: Array, row_starts: Indices, flat: Array, out: Array
) -> None:
    """Add BM to ``out`` on the pattern of B, for the symmetric M with this lower triangle."""
    for k in range(len(values)):
        for level in range(len(starts) - 1):
            for a in range(starts[level], starts[level + 1]):
                row_start, value = row_starts[columns[a]], values[k, a]
                total = flat[row_start + columns[a]] * value
                for b in range(starts[level], a):
                    entry = flat[row_start + columns[b]]
                    total += entry * values[k, b]
                    out[k, b] += entry * value
                out[k, a] += total
