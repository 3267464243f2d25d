"""Compiled loops over the sparse matrix of several absorbed factors.

They inline the vector intrinsics of `kernels`, so a change to those must touch this file too.
"""

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.linalg.group_matrices import CsrArrays
from wilks.linalg.kernels import add_product4, broadcast, fma, jit, load4
from wilks.linalg.lane_kernels import LANES

NULL_CURVATURE = 1e-14
"""A residual with a smaller Rayleigh quotient lies in the null space, and no step reduces it."""


@jit
def add_dense_entries(
    rows: Indices, columns: Indices, values: Array, first_row: int, out: Array
) -> None:
    """Add the entries to ``out``, which holds the rows from ``first_row``."""
    for i in range(rows.size):
        out[np.uint32(rows[i] - first_row), np.uint32(columns[i])] += values[i]


@jit
def count_entries(rows: Indices, out: Indices) -> None:
    for row in rows:
        out[np.uint32(row)] += 1


@jit
def scatter_entries(
    rows: Indices, columns: Indices, values: Array, cursors: Indices, out: tuple[Array, Indices]
) -> None:
    """Append each entry to its row of a CSR array, whose next free positions are ``cursors``."""
    data, indices = out
    for i in range(rows.size):
        row = np.uint32(rows[i])
        position = cursors[row]
        data[position], indices[position], cursors[row] = values[i], columns[i], position + 1


@jit
def merge_duplicates(data: Array, indices: Indices, pointers: Indices, column_count: int) -> int:
    """Sum the duplicate entries of each row in place, without sorting. Return the entries left."""
    positions, count, start = np.full(column_count, -1, np.int32), 0, 0
    for row in range(pointers.size - 1):
        first = count
        for entry in range(start, pointers[row + 1]):
            column = np.uint32(indices[entry])
            if positions[column] >= first:
                data[positions[column]] += data[entry]
            else:
                positions[column], data[count], indices[count] = count, data[entry], column
                count += 1
        start, pointers[row + 1] = pointers[row + 1], count
    return count


@jit
def _multiply_schur(
    square: CsrArrays, whitened: CsrArrays, scale: Array, vectors: Array, out: Array
) -> None:
    """Set ``out`` to s(A − BᵀB)s·vectors, with A = ``square`` and B = ``whitened``."""
    scaled = np.empty_like(vectors)
    for j in range(scale.size):
        for lane in range(LANES):
            scaled[j, lane], out[j, lane] = scale[j] * vectors[j, lane], 0.0
    data, indices, pointers = whitened
    for row in range(pointers.size - 1):
        total = broadcast(0.0)
        for entry in range(np.uint32(pointers[row]), np.uint32(pointers[row + 1])):
            total = fma(broadcast(-data[entry]), load4(scaled, LANES * indices[entry]), total)
        for entry in range(np.uint32(pointers[row]), np.uint32(pointers[row + 1])):
            add_product4(out, LANES * indices[entry], total, broadcast(data[entry]))
    data, indices, pointers = square
    for j in range(scale.size):
        total = broadcast(0.0)
        for entry in range(np.uint32(pointers[j]), np.uint32(pointers[j + 1])):
            total = fma(broadcast(data[entry]), load4(scaled, LANES * indices[entry]), total)
        add_product4(out, LANES * j, total, broadcast(1.0))
        for lane in range(LANES):
            out[j, lane] *= scale[j]


@jit
def iterate_conjugate_residuals(
    square: CsrArrays,
    whitened: CsrArrays,
    scale: Array,
    solution: Array,
    residual: Array,
    thresholds: Array,
    max_iterations: int,
) -> bool:
    """Improve ``solution`` in place until each lane's squared residual is below its threshold.

    Unlike conjugate gradients, this method is stable on a singular system whose right-hand side
    rounding error has made inconsistent. Return whether all lanes have converged.
    """
    image, direction = np.empty_like(residual), np.zeros_like(residual)
    direction_image, previous = np.zeros_like(residual), np.full(LANES, np.inf)
    is_active = np.ones(LANES, np.bool_)
    for _ in range(max_iterations):
        _multiply_schur(square, whitened, scale, residual, image)
        for lane in range(LANES):
            if not is_active[lane]:
                continue
            curvature = squares = image_squares = remaining = 0.0
            for j in range(scale.size):
                curvature += residual[j, lane] * image[j, lane]
                squares += residual[j, lane] * residual[j, lane]
            if not (squares > thresholds[lane] and curvature > NULL_CURVATURE * squares):
                is_active[lane] = False
                continue
            ratio, previous[lane] = curvature / previous[lane], curvature
            for j in range(scale.size):
                direction[j, lane] = residual[j, lane] + ratio * direction[j, lane]
                direction_image[j, lane] = image[j, lane] + ratio * direction_image[j, lane]
                image_squares += direction_image[j, lane] * direction_image[j, lane]
            step = curvature / image_squares
            for j in range(scale.size):
                solution[j, lane] += step * direction[j, lane]
                residual[j, lane] -= step * direction_image[j, lane]
                remaining += residual[j, lane] * residual[j, lane]
            is_active[lane] = remaining > thresholds[lane]
        if not is_active.any():
            return True
    return False


# One function, since a call for each vector would cost more than the vector's arithmetic.
@jit
def apply_decoupled_metric(  # noqa: C901, PLR0912, PLR0915
    vectors: CsrArrays,
    whitener: CsrArrays,
    whitened: CsrArrays,
    weights: Array,
    dense: Array,
    products: Array,
    squares: Array,
) -> Array:
    """Return uᵀMu for each sparse vector t, whose decoupled form is u = (Rt₁, t₂ − BᵀRt₁).

    ``whitener`` is Rᵀ and ``whitened`` is B. M is diag(``weights``), but ``dense`` over the
    secondary levels unless that is empty. ``products`` receives the gradient of uᵀMu/2 at the
    nonzeros of t, unless it is empty, and u² is added to ``squares``.
    """
    (data, indices, pointers), (root, root_indices, root_pointers) = vectors, whitener
    cross, cross_indices, cross_pointers = whitened
    split, norms = root_pointers.size - 1, np.empty(pointers.size - 1)
    u, y = np.zeros(weights.size), np.zeros(weights.size if products.size else 0)
    is_touched: Mask = np.zeros(weights.size, np.bool_)
    primary, secondary = np.empty(split + 1, np.uint32), np.empty(u.size - split + 1, np.uint32)
    for group in range(norms.size):
        primary_count = secondary_count = 0
        for cell in range(pointers[group], pointers[group + 1]):
            level = np.uint32(indices[cell])
            if level >= split:
                secondary[secondary_count] = level
                secondary_count += not is_touched[level]
                u[level], is_touched[level] = u[level] + data[cell], True
                continue
            for entry in range(root_pointers[level], root_pointers[level + 1]):
                primary[primary_count] = column = np.uint32(root_indices[entry])
                primary_count += not is_touched[column]
                u[column], is_touched[column] = u[column] + data[cell] * root[entry], True
        norm = 0.0
        for a in range(primary_count):
            row = primary[a]
            value = u[row]
            norm += weights[row] * value * value
            squares[row] += value * value
            for entry in range(np.uint32(cross_pointers[row]), np.uint32(cross_pointers[row + 1])):
                secondary[secondary_count] = column = np.uint32(split + cross_indices[entry])
                secondary_count += not is_touched[column]
                u[column], is_touched[column] = u[column] - value * cross[entry], True
        for a in range(secondary_count):
            column = secondary[a]
            product = 0.0 if dense.size else weights[column] * u[column]
            for b in range(secondary_count if dense.size else 0):
                product += dense[column - split, secondary[b] - split] * u[secondary[b]]
            norm += product * u[column]
            squares[column] += u[column] * u[column]
            if products.size:
                y[column] = product
        norms[group] = norm
        for a in range(primary_count if products.size else 0):
            row = primary[a]
            y[row] = weights[row] * u[row]
            for entry in range(cross_pointers[row], cross_pointers[row + 1]):
                y[row] -= cross[entry] * y[split + cross_indices[entry]]
        for cell in range(pointers[group], pointers[group + 1] if products.size else 0):
            level = np.uint32(indices[cell])
            products[cell] = y[level] if level >= split else 0.0
            if level < split:
                for entry in range(root_pointers[level], root_pointers[level + 1]):
                    products[cell] += root[entry] * y[root_indices[entry]]
        for a in range(primary_count):
            u[primary[a]], is_touched[primary[a]] = 0.0, False
        for a in range(secondary_count):
            u[secondary[a]], is_touched[secondary[a]] = 0.0, False
    return norms


@jit
def whiten_cross_block(cross: CsrArrays, root: Array, column_count: int, whitened: Array) -> Array:
    """Set ``whitened`` to each row times its ``root``. Return each column's squares and count."""
    data, indices, pointers = cross
    sums = np.zeros((column_count, 2))
    for row in range(root.size):
        for entry in range(np.uint32(pointers[row]), np.uint32(pointers[row + 1])):
            whitened[entry] = value = root[row] * data[entry]
            sums[np.uint32(indices[entry]), 0] += value * value
            sums[np.uint32(indices[entry]), 1] += 1
    return sums


@jit
def multiply_cross_block(cross: CsrArrays, vector: Array, out: Array) -> None:
    """Add [[0, X], [Xᵀ, 0]] times ``vector`` to ``out``, in one pass over X = ``cross``."""
    data, indices, pointers = cross
    split = pointers.size - 1
    second, sums = vector[split:], out[split:]
    for row in range(split):
        total, value = 0.0, vector[row]
        for entry in range(np.uint32(pointers[row]), np.uint32(pointers[row + 1])):
            column = np.uint32(indices[entry])
            total += data[entry] * second[column]
            sums[column] += data[entry] * value
        out[row] += total


@jit
def sum_weighted_squares(matrix: CsrArrays, weights: Array) -> Array:
    """Return each row's sum of squares, with ``weights`` for the columns."""
    data, indices, pointers = matrix
    out = np.empty(pointers.size - 1)
    for row in range(out.size):
        total = 0.0
        for entry in range(np.uint32(pointers[row]), np.uint32(pointers[row + 1])):
            total += data[entry] ** 2 * weights[np.uint32(indices[entry])]
        out[row] = total
    return out
