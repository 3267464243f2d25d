"""Compiled sums by level or group, for four vectors at a time as the lanes of a register.

They inline the vector intrinsics of `kernels`, so a change to those must touch this file too.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from wilks.arrays import Array, Indices
from wilks.linalg import kernels
from wilks.linalg.group_matrices import CsrArrays
from wilks.linalg.kernels import add_product4, broadcast, fma, jit, load4, store4

LANES = 4
"""The vectors that one pass serves."""

NESTED_TOLERANCE = 1e-10
"""A smaller fraction of the size of a group's rows is rounding error."""


@kernels.intrinsic
def _pack4(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(kernels.LLVM_DOUBLE4, None)
        for lane, value in enumerate(args):
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        return vector

    return kernels.DOUBLE4(*[types.float64] * LANES), generate_code


@jit
def _get_lanes(vectors: Array, start: int) -> tuple[Array, Array, Array, Array]:
    """The `LANES` rows from ``start``. The last row of ``vectors`` fills any spare lanes."""
    last = len(vectors) - 1
    a, b, c = min(start + 1, last), min(start + 2, last), min(start + 3, last)
    return vectors[start], vectors[a], vectors[b], vectors[c]


@jit
def sum_by_level(level: Indices, dense: Array, scale: Array, level_count: int) -> Array:
    """Sum ``scale``, and then its product with each row of ``dense``, over all runs of ``level``.

    The result is levels by sums.
    """
    out = np.empty((level_count, 1 + len(dense)))
    for start in range(0, 1 + len(dense), LANES):
        sums = np.zeros((level_count, LANES))
        a, b, c, d = (
            _get_lanes(dense, max(start - 1, 0)) if len(dense) else (scale, scale, scale, scale)
        )
        for i in range(scale.size):
            row = _pack4(a[i], b[i], c[i], d[i]) if start else _pack4(1.0, a[i], b[i], c[i])
            for run in range(len(level)):
                add_product4(sums, LANES * level[run, i], row, broadcast(scale[i]))
        if out.shape[1] <= LANES:
            return sums[:, : out.shape[1]]
        for index in range(level_count):
            for lane in range(min(LANES, out.shape[1] - start)):
                out[index, start + lane] = sums[index, lane]
    return out[:, : out.shape[1]]


@jit
def sum_by_sorted_group(vectors: Array, scale: Array, group: Indices) -> Array:
    """Each group's sum of ``scale`` times each row of ``vectors``, vectors by groups."""
    out, buffer = np.zeros((len(vectors), group[-1] + 1)), np.empty(LANES)
    for start in range(0, len(vectors), LANES):
        (a, b, c, d), total = _get_lanes(vectors, start), broadcast(0.0)
        for i in range(group.size):
            total = fma(_pack4(a[i], b[i], c[i], d[i]), broadcast(scale[i]), total)
            if i + 1 == group.size or group[i + 1] != group[i]:
                store4(buffer, 0, total)
                total = broadcast(0.0)
                for lane in range(min(LANES, len(vectors) - start)):
                    out[start + lane, group[i]] = buffer[lane]
    return out


@jit
def add_level_effects(effects: Array, level: Indices, out: Array) -> None:
    """Add each row of ``effects``, at all runs of ``level``, to that row of ``out``."""
    for start in range(0, level.shape[1], kernels.TILE_ROWS):
        for t in range(len(effects)):
            table, sums = effects[t], out[t, start : start + kernels.TILE_ROWS]
            for run in range(len(level)):
                codes = level[run, start : start + kernels.TILE_ROWS]
                for i in range(codes.size):
                    sums[i] += table[np.uint32(codes[i])]


@jit
def multiply_lanes(matrix: CsrArrays, vectors: Array, out: Array, is_transposed: bool) -> None:
    """Subtract a CSR array, or its transpose, times `LANES` columns from ``out``."""
    data, indices, pointers = matrix
    for row in range(pointers.size - 1):
        entries = range(np.uint32(pointers[row]), np.uint32(pointers[row + 1]))
        if is_transposed:
            vector = fma(load4(vectors, LANES * row), broadcast(-1.0), broadcast(0.0))
            for entry in entries:
                add_product4(out, LANES * indices[entry], vector, broadcast(data[entry]))
        else:
            total = broadcast(0.0)
            for entry in entries:
                total = fma(broadcast(data[entry]), load4(vectors, LANES * indices[entry]), total)
            add_product4(out, LANES * row, total, broadcast(-1.0))


@jit
def compute_core_norms(dense: Array, scales: Array, group: Indices, matrix: Array) -> Array:
    """uᵀMu for the groups' totals u of the rows under each of ``scales``, scales by groups."""
    size, out = len(dense), np.empty((len(scales), group[-1] + 1))
    totals, norms = np.zeros((size, LANES)), np.empty(LANES)
    for start in range(0, len(scales), LANES):
        a, b, c, d = _get_lanes(scales, start)
        for i in range(group.size):
            scale = _pack4(a[i], b[i], c[i], d[i])
            for j in range(size):
                add_product4(totals, LANES * j, scale, broadcast(dense[j, i]))
            if i + 1 < group.size and group[i + 1] == group[i]:
                continue
            norm = broadcast(0.0)
            for j in range(size):
                total, half = load4(totals, LANES * j), broadcast(0.0)
                store4(totals, LANES * j, half)
                for k in range(j + 1, size):
                    half = fma(broadcast(2 * matrix[j, k]), load4(totals, LANES * k), half)
                norm = fma(fma(broadcast(matrix[j, j]), total, half), total, norm)
            store4(norms, 0, norm)
            for lane in range(min(LANES, len(scales) - start)):
                out[start + lane, group[i]] = norms[lane]
    return out


@jit
def compute_level_norms(  # noqa: C901
    level: Indices,
    scales: Array,
    group: Indices,
    whitened: CsrArrays,
    root: Array,
    weights: Array,
    row_norms: Array,
    is_approximate: bool,
) -> Array:
    """`apply_decoupled_metric`'s norms for the groups' totals of rows of ones, without slopes.

    ``row_norms`` is M + BMBᵀ for each primary level. The result, scales by groups, is exact for a
    group in which at most one primary level has a nonzero total. In another it is NaN or, if
    ``is_approximate``, omits the products of distinct terms.
    """
    cross, indices, pointers = whitened
    out, totals = np.empty((len(scales), group[-1] + 1)), np.zeros((weights.size, LANES))
    buffer, zero, one = np.empty(LANES), broadcast(0.0), broadcast(1.0)
    primaries = np.empty(group.size, np.uint32)
    for start in range(0, len(scales), LANES):
        (a, b, c, d), last = _get_lanes(scales, start), 0
        lane_count = min(LANES, len(scales) - start)
        for g in range(out.shape[1]):
            first, squares, total, primary_count = last, zero, zero, 0
            while last < group.size and group[last] == g:
                i, last = np.uint32(last), last + 1
                scale = _pack4(a[i], b[i], c[i], d[i])
                squares, total = fma(scale, scale, squares), fma(scale, one, total)
                for run in range(1, len(level)):
                    add_product4(totals, LANES * level[run, i], scale, one)
                if last == group.size or group[last] != g or level[0, last] != level[0, i]:
                    add_product4(totals, LANES * level[0, i], total, one)
                    primaries[primary_count] = level[0, i]
                    total, primary_count = zero, primary_count + 1
            store4(buffer, 0, squares)
            for lane in range(lane_count):
                # The total of a level that is nested in the group is rounding error.
                threshold = NESTED_TOLERANCE**2 * (last - first) * buffer[lane]
                norm, count, row, value = 0.0, 0, np.uint32(0), 0.0
                for position in range(primary_count):
                    index = primaries[position]
                    if totals[index, lane] ** 2 > threshold:
                        row, value, count = index, totals[index, lane] * root[index], count + 1
                        norm += value * value * row_norms[index]
                    totals[index, lane] = 0.0
                for entry in range(pointers[row], pointers[row + 1] if count == 1 else 0):
                    index = np.uint32(root.size + indices[entry])
                    norm -= 2 * value * cross[entry] * totals[index, lane] * weights[index]
                out[start + lane, g] = norm if count < 2 or is_approximate else np.nan
            norms = zero
            for run in range(1, len(level)):
                for member in range(np.uint32(first), np.uint32(last)):
                    index = np.uint32(level[run, member])
                    total = load4(totals, LANES * index)
                    norms = fma(fma(total, broadcast(weights[index]), zero), total, norms)
                    store4(totals, LANES * index, zero)
            store4(buffer, 0, norms)
            for lane in range(lane_count):
                out[start + lane, g] += buffer[lane]
    return out


@jit
def compute_row_norms(
    level: Indices, whitened: CsrArrays, root: Array, weights: Array, row_norms: Array
) -> Array:
    """`compute_level_norms` if each row is a group of scale 1."""
    cross, indices, pointers = whitened
    out, positions, previous = np.empty(level.shape[1]), np.full(weights.size, -1, np.int32), -1
    for i in range(out.size):
        row = np.uint32(level[0, i])
        first, last = pointers[row], pointers[row + 1]
        if row != previous:
            for entry in range(np.uint32(first), np.uint32(last)):
                positions[np.uint32(root.size + indices[entry])] = entry
        norm, previous = root[row] ** 2 * row_norms[row], int(row)
        for run in range(1, len(level)):
            index = np.uint32(level[run, i])
            link = cross[np.uint32(positions[index])] if first <= positions[index] < last else 0.0
            norm += weights[index] * (1 - 2 * root[row] * link)
        out[i] = norm
    return out
