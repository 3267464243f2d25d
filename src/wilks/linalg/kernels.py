"""Compiled loops over banded rows.

A band is a run of four adjacent non-zeros in a row: ``values[b, i]`` starts at column
``starts[b, i]``. Numba does not vectorize such short runs by itself, so ``Double4`` makes
four doubles one machine register. The loops check no bounds; `JacobianBlock` sizes every array.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator

jit = make_jit_decorator("contract")
jit_reassociate = make_jit_decorator("contract", "reassoc")
"""For loops that are long sums, which vectorize only if their terms may be regrouped."""

intrinsic: Any = extending.intrinsic
LLVM_DOUBLE4 = ir.VectorType(ir.DoubleType(), 4)

TILE_ROWS = 256
"""Rows of a few columns that stay in the nearest cache."""

RUN_ROWS = 128
"""Rows that are summed at once if they share a group."""

CUBIC_COEFFICIENTS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""The four B-splines over a span, by powers of the position within it."""

LAST_TANGENT = np.array([CUBIC_COEFFICIENTS.sum(axis=0), np.arange(4) @ CUBIC_COEFFICIENTS])

LANE_MASKS = np.eye(4)


class Double4(types.Type):
    """Four doubles in one register."""


DOUBLE4 = Double4("wilks.Double4")


@register_model(Double4)
class _Double4Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, LLVM_DOUBLE4)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), LLVM_DOUBLE4.as_pointer())


@intrinsic
def load4(typing: Any, array: Any, offset: Any) -> Any:
    """Four doubles from a flat position in a C-ordered array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, signature, args)
        return builder.load(pointer, align=8, typ=LLVM_DOUBLE4)

    return DOUBLE4(array, types.intp), generate_code


@intrinsic
def store4(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_vector_pointer(context, builder, signature, args), align=8)

    return types.void(array, types.intp, DOUBLE4), generate_code


@intrinsic
def add_product4(typing: Any, array: Any, offset: Any, left: Any, right: Any) -> Any:
    """Add left·right to four doubles of an array, in place."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, signature, args)
        product = builder.fmul(args[2], args[3], flags=["contract"])
        old = builder.load(pointer, align=8, typ=LLVM_DOUBLE4)
        builder.store(builder.fadd(product, old, flags=["contract"]), pointer, align=8)

    return types.void(array, types.intp, DOUBLE4, DOUBLE4), generate_code


@intrinsic
def broadcast(typing: Any, number: Any) -> Any:
    """One double in all four lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.Constant(LLVM_DOUBLE4, None)
        for lane in range(4):
            vector = builder.insert_element(vector, args[0], ir.IntType(32)(lane))
        return vector

    return DOUBLE4(types.float64), generate_code


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(args[0], args[1], flags=["contract"])
        return builder.fadd(product, args[2], flags=["contract"])

    return DOUBLE4(DOUBLE4, DOUBLE4, DOUBLE4), generate_code


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], ir.IntType(32)(i)) for i in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(DOUBLE4), generate_code


@jit_reassociate
def compute_dense_gram(dense: Array, weight: Array) -> Array:
    """The weighted Gram matrix of dense columns, in blocks of three by three held in registers."""
    size, rows = dense.shape
    out, last = np.zeros((size, size)), size - 1
    for first in range(0, rows, TILE_ROWS):
        tile = slice(first, first + TILE_ROWS)
        w = weight[tile]
        for j in range(0, size, 3):
            a, b, c = dense[j, tile], dense[min(j + 1, last), tile], dense[min(j + 2, last), tile]
            for k in range(0, j + 1, 3):
                x, y = dense[k, tile], dense[min(k + 1, last), tile]
                z = dense[min(k + 2, last), tile]
                ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
                for i in range(w.size):
                    wa, wb, wc = w[i] * a[i], w[i] * b[i], w[i] * c[i]
                    ax, ay, az = ax + wa * x[i], ay + wa * y[i], az + wa * z[i]
                    bx, by, bz = bx + wb * x[i], by + wb * y[i], bz + wb * z[i]
                    cx, cy, cz = cx + wc * x[i], cy + wc * y[i], cz + wc * z[i]
                sums = ax, ay, az, bx, by, bz, cx, cy, cz
                for index in range(9):
                    row, column = j + index // 3, k + index % 3
                    if column <= row <= last:
                        out[row, column] += sums[index]
    for row in range(size):
        for column in range(row):
            out[column, row] = out[row, column]
    return out


@jit
def compute_dense_quadratic(dense: Array, matrix: Array) -> Array:
    """Each row's xᵀMx over dense columns: eight rows by four of M's lower triangle at a time."""
    size, rows = dense.shape
    padded = size + -size % 4
    lower = np.zeros((padded, padded))
    for j in range(size):
        for k in range(j + 1):
            lower[j, k] = matrix[j, k] + (matrix[k, j] if k < j else 0.0)
    out, tile = np.empty(rows + TILE_ROWS), np.zeros((padded, TILE_ROWS + 8))
    stride = tile.shape[1]
    for first in range(0, rows, TILE_ROWS):
        for j in range(size):
            source = dense[j, first : first + TILE_ROWS]
            for i in range(source.size):
                tile[j, i] = source[i]
        for i in range(0, min(TILE_ROWS, rows - first), 8):
            left = right = broadcast(0.0)
            for j in range(0, padded, 4):
                a = b = c = d = e = f = g = h = broadcast(0.0)
                for k in range(j + 4):
                    x, y = load4(tile, k * stride + i), load4(tile, k * stride + i + 4)
                    m = broadcast(lower[j, k])
                    a, e = fma(m, x, a), fma(m, y, e)
                    m = broadcast(lower[j + 1, k])
                    b, f = fma(m, x, b), fma(m, y, f)
                    m = broadcast(lower[j + 2, k])
                    c, g = fma(m, x, c), fma(m, y, g)
                    m = broadcast(lower[j + 3, k])
                    d, h = fma(m, x, d), fma(m, y, h)
                offset = j * stride + i
                for p, q in ((a, e), (b, f), (c, g), (d, h)):
                    left = fma(p, load4(tile, offset), left)
                    right = fma(q, load4(tile, offset + 4), right)
                    offset += stride
            store4(out, first + i, left)
            store4(out, first + i + 4, right)
    return out[:rows]


@jit
def add_half_gram(dense: Array, starts: Indices, values: Array, weight: Array, out: Array) -> None:
    """Add U to ``out``, where U + Uᵀ is the weighted Gram matrix less its dense block."""
    bands, rows = starts.shape
    width = out.shape[1]
    for i in range(rows):
        for b in range(bands):
            column = starts[b, i]
            band = fma(load4(values, 4 * (b * rows + i)), broadcast(weight[i]), broadcast(0.0))
            for j in range(dense.shape[0]):
                add_product4(out, j * width + column, broadcast(dense[j, i]), band)
            for a in range(b + 1):
                if a == b:
                    band = fma(band, broadcast(0.5), broadcast(0.0))
                for r in range(4):
                    offset = (starts[a, i] + r) * width + column
                    add_product4(out, offset, broadcast(values[a, i, r]), band)


@jit
def add_transpose(matrix: Array) -> Array:
    """Add a square matrix's transpose to it, in tiles that stay in the cache."""
    size = len(matrix)
    for tile_row in range(0, size, 16):
        for tile_column in range(0, tile_row + 1, 16):
            for j in range(tile_row, min(tile_row + 16, size)):
                for k in range(tile_column, min(tile_column + 16, j + 1)):
                    matrix[j, k] = matrix[k, j] = matrix[j, k] + matrix[k, j]
    return matrix


@jit
def add_banded_quadratic(
    dense: Array, starts: Indices, values: Array, matrix: Array, out: Array
) -> None:
    """Add each row's xᵀMx, less the dense block's part, to ``out``."""
    bands, rows = starts.shape
    width = matrix.shape[1]
    for i in range(rows):
        result = broadcast(0.0)
        for b in range(bands):
            column = starts[b, i]
            half = broadcast(0.0)
            for j in range(dense.shape[0]):
                half = fma(broadcast(dense[j, i]), load4(matrix, j * width + column), half)
            for a in range(b + 1):
                part = broadcast(0.0)
                for r in range(4):
                    offset = (starts[a, i] + r) * width + column
                    part = fma(broadcast(values[a, i, r]), load4(matrix, offset), part)
                half = fma(part, broadcast(0.5 if a == b else 1.0), half)
            result = fma(half, load4(values, 4 * (b * rows + i)), result)
        out[i] += 2.0 * sum_lanes(result)


@jit
def add_banded_dot(starts: Indices, values: Array, coefs: Array, out: Array) -> None:
    """Add the bands' product with each row of ``coefs`` to that row of ``out``."""
    bands, rows = starts.shape
    count, width = coefs.shape
    # Three at a time share the loading of a band, which is most of the work.
    unrolled_count = count - count % 3
    for t in range(0, unrolled_count, 3):
        for i in range(rows):
            first = second = third = broadcast(0.0)
            for b in range(bands):
                band, offset = load4(values, 4 * (b * rows + i)), t * width + starts[b, i]
                first = fma(band, load4(coefs, offset), first)
                second = fma(band, load4(coefs, offset + width), second)
                third = fma(band, load4(coefs, offset + 2 * width), third)
            out[t, i] += sum_lanes(first)
            out[t + 1, i] += sum_lanes(second)
            out[t + 2, i] += sum_lanes(third)
    for t in range(unrolled_count, count):
        for i in range(rows):
            first = broadcast(0.0)
            for b in range(bands):
                band = load4(values, 4 * (b * rows + i))
                first = fma(band, load4(coefs, t * width + starts[b, i]), first)
            out[t, i] += sum_lanes(first)


@jit
def add_banded_transposed_dot(starts: Indices, values: Array, scale: Array, out: Array) -> None:
    """Add the scaled sum of the bands' rows to ``out``."""
    bands, rows = starts.shape
    # Summed first by starting column: a load that half overlaps the last store must wait for it.
    sums_by_start = np.zeros((out.size, 4))
    for i in range(rows):
        for b in range(bands):
            band, offset = load4(values, 4 * (b * rows + i)), 4 * starts[b, i]
            add_product4(sums_by_start, offset, band, broadcast(scale[i]))
    for start in range(out.size - 3):
        for r in range(4):
            out[start + r] += sums_by_start[start, r]


@jit
def _is_single_group(group: Indices) -> bool:
    """Whether some rows all lie in one group, as they do within a large cluster."""
    mismatch_count = 0
    for i in range(group.size):
        mismatch_count += group[i] != group[0]
    return group[0] >= 0 and not mismatch_count


@jit_reassociate
def scatter_rows(
    dense: Array, starts: Indices, values: Array, scale: Array, group: Indices, out: Array
) -> None:
    """Add each scaled row to its group's row of ``out``; group -1 is skipped."""
    bands, rows = starts.shape
    width = out.shape[1]
    for first in range(0, rows, RUN_ROWS):
        groups, factors = group[first : first + RUN_ROWS], scale[first : first + RUN_ROWS]
        is_single_group = _is_single_group(groups)
        for j in range(dense.shape[0]):
            column, product = dense[j, first : first + RUN_ROWS], 0.0
            if is_single_group:
                for i in range(groups.size):
                    product += factors[i] * column[i]
                out[groups[0], j] += product
                continue
            for i in range(groups.size):
                if groups[i] >= 0:
                    out[np.uint32(groups[i]), j] += factors[i] * column[i]
    for i in range(rows if bands else 0):
        for b in range(bands if group[i] >= 0 else 0):
            band, offset = load4(values, 4 * (b * rows + i)), group[i] * width + starts[b, i]
            add_product4(out, offset, band, broadcast(scale[i]))


@jit
def gather_rows(
    dense: Array, starts: Indices, values: Array, group: Indices, table: Array
) -> Array:
    """Each row's product with its group's row of ``table``; zero for group -1."""
    bands, rows = starts.shape
    width = table.shape[1]
    out = np.zeros(rows)
    for first in range(0, rows, RUN_ROWS):
        groups, sums = group[first : first + RUN_ROWS], out[first : first + RUN_ROWS]
        is_single_group = _is_single_group(groups)
        for j in range(dense.shape[0]):
            column = dense[j, first : first + RUN_ROWS]
            if is_single_group:
                factor = table[groups[0], j]
                for i in range(groups.size):
                    sums[i] += factor * column[i]
                continue
            for i in range(groups.size):
                if groups[i] >= 0:
                    sums[i] += table[np.uint32(groups[i]), j] * column[i]
    for i in range(rows if bands else 0):
        banded = broadcast(0.0)
        for b in range(bands if group[i] >= 0 else 0):
            band = load4(values, 4 * (b * rows + i))
            banded = fma(band, load4(table, group[i] * width + starts[b, i]), banded)
        out[i] += sum_lanes(banded)
    return out


@jit
def add_group_values(table: Array, group: Indices, out: Array) -> None:
    """Add each row's entry in each row of ``table`` to that row of ``out``; none for group -1."""
    for t in range(len(table)):
        for i in range(group.size):
            if group[i] >= 0:
                out[t, i] += table[t, group[i]]


@jit
def _sort_entries(
    starts: Indices, values: Array, scale: Array, group: Indices, groups: int
) -> tuple[Array, Indices, Indices]:
    """Return the bands' scaled non-zeros sorted by group, their columns, and each group's end."""
    bands, rows = starts.shape
    row_ends = np.zeros(groups + 1, np.int32)
    for b in range(bands):
        for i in range(rows):
            for r in range(4):
                row_ends[group[i] + 1] += group[i] >= 0 and values[b, i, r] != 0
    for g in range(groups):
        row_ends[g + 1] += row_ends[g]
    entries, columns = np.empty(row_ends[-1]), np.empty(row_ends[-1], np.int32)
    for b in range(bands):
        for i in range(rows):
            for r in range(4):
                if group[i] >= 0 and values[b, i, r] != 0:
                    offset = row_ends[group[i]]
                    entries[offset], columns[offset] = scale[i] * values[b, i, r], starts[b, i] + r
                    row_ends[group[i]] += 1
    return entries, columns, row_ends


@jit
def scatter_compressed(
    leading: Array, starts: Indices, values: Array, scale: Array, group: Indices, width: int
) -> tuple[Array, Indices, Indices]:
    """`scatter_rows` into CSR arrays. ``leading`` holds the dense columns' sums already."""
    groups, dense_count = leading.shape
    entries, columns, row_ends = _sort_entries(starts, values, scale, group, groups)
    data = np.zeros(leading.size + entries.size)
    indices, pointers = np.empty(data.size, np.int32), np.zeros(groups + 1, np.int32)
    column_slots, size = np.zeros(width, np.int32) - 1, 0
    for g in range(groups):
        for j in range(dense_count):
            data[size], indices[size] = leading[g, j], j
            size += leading[g, j] != 0
        for offset in range(row_ends[g - 1] if g else 0, row_ends[g]):
            if column_slots[columns[offset]] < pointers[g]:
                column_slots[columns[offset]], indices[size] = size, columns[offset]
                size += 1
            data[column_slots[columns[offset]]] += entries[offset]
        pointers[g + 1] = size
    return data[:size], indices[:size], pointers


@jit
def gather_product(
    starts: Indices,
    values: Array,
    group: Indices,
    data: Array,
    indices: Indices,
    pointers: Indices,
    matrix: Array,
    out: Array,
) -> None:
    """Add the bands' part of `gather_rows` from a CSR array times a matrix."""
    bands, rows = starts.shape
    width = matrix.shape[1]
    for i in range(rows):
        g, result = group[i], broadcast(0.0)
        for b in range(bands if g >= 0 else 0):
            part = broadcast(0.0)
            for offset in range(pointers[g], pointers[g + 1]):
                entries = load4(matrix, indices[offset] * width + starts[b, i])
                part = fma(broadcast(data[offset]), entries, part)
            result = fma(part, load4(values, 4 * (b * rows + i)), result)
        out[i] += sum_lanes(result)


@jit
def fill_cubic_bands(
    u: Array, origin: float, spacing: float, spans: int, starts: Indices, values: Array
) -> None:
    """Cubic B-splines on ``spans`` equal spans from ``origin``, linear beyond both ends."""
    rate = 1.0 / spacing
    constant, linear = load4(CUBIC_COEFFICIENTS, 0), load4(CUBIC_COEFFICIENTS, 4)
    square, cube = load4(CUBIC_COEFFICIENTS, 8), load4(CUBIC_COEFFICIENTS, 12)
    for i in range(u.size):
        position = (u[i] - origin) * rate
        if 0.0 <= position < spans:
            starts[i] = int(position)
            t = broadcast(position - starts[i])
            store4(values, 4 * i, fma(fma(fma(cube, t, square), t, linear), t, constant))
        elif position >= spans:
            starts[i] = spans - 1
            overshoot = broadcast(position - spans)
            store4(values, 4 * i, fma(load4(LAST_TANGENT, 4), overshoot, load4(LAST_TANGENT, 0)))
        else:
            starts[i] = 0
            store4(values, 4 * i, fma(linear, broadcast(position), constant))


@jit
def add_bin_moments(bins: Indices, residuals: Array, count: Array, out: Array) -> None:
    """Add the first, second and fourth powers of each row of ``residuals`` by bin."""
    series_count = len(residuals)
    sums = np.zeros((len(out), series_count, 4))
    first, second, fourth = (load4(LANE_MASKS, 0), load4(LANE_MASKS, 4), load4(LANE_MASKS, 8))
    for i in range(bins.size):
        for t in range(series_count):
            r, offset = residuals[t, i], 4 * (bins[i] * series_count + t)
            powers = fma(fma(fourth, broadcast(r * r), second), broadcast(r), first)
            add_product4(sums, offset, powers, broadcast(r * count[i]))
    for offset in range(len(out)):
        for t in range(series_count):
            for power in range(3):
                out[offset, t, power] += sums[offset, t, power]
