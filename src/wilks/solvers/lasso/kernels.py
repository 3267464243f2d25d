"""The lasso's compiled loops. A design is stored with one of its columns in each row."""

import numpy as np
from numpy.typing import NDArray

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator

jit = make_jit_decorator("contract", "reassoc")


@jit
def standardize_rows(
    stored: Array, centred: bool, centre: Array, norm: Array, max_abs: Array
) -> None:
    """Centre each row and give it length one, in place. ``max_abs`` gets its largest size."""
    for j in range(len(stored)):
        row = stored[j]
        # Measured from one of its own values, a constant column becomes exactly zero.
        first = row[0] if centred else 0.0
        total = 0.0
        for i in range(len(row)):
            row[i] -= first
            total += row[i]
        shift = total / len(row) if centred else 0.0
        square = 0.0
        for i in range(len(row)):
            row[i] -= shift
            square += row[i] * row[i]
        centre[j], norm[j] = first + shift, np.sqrt(square)
        inverse = 1 / norm[j] if square > 0 else 0.0
        # Sizes are ordered as their bits are, and a maximum of integers is vectorized.
        bits, largest = row.view(np.int64), 0
        for i in range(len(row)):
            largest = max(largest, bits[i] & 0x7FFF_FFFF_FFFF_FFFF)
        max_abs[j] = np.int64(largest).view(np.float64) * inverse
        for i in range(len(row)):
            row[i] *= inverse


@jit
def quantize_rows(stored: Array, step: Array, quantized: NDArray[np.int8], error: Array) -> None:
    """Round each row to whole multiples of its unit, and measure the length of what is lost."""
    for j in range(len(stored)):
        inverse, square = 1 / step[j] if step[j] > 0 else 0.0, 0.0
        for i in range(stored.shape[1]):
            exact = stored[j, i] * inverse
            rounded = np.rint(exact)
            quantized[j, i] = np.int8(rounded)
            square += (exact - rounded) * (exact - rounded)
        error[j] = np.sqrt(square) * step[j]


@jit
def dot_quantized(quantized: NDArray[np.int8], vector: NDArray[np.int16], out: Array) -> None:
    """Exact in 32-bit integers, if the sizes of the vector's entries add up to 2²⁴ at most."""
    for j in range(len(quantized)):
        total = np.int32(0)
        for i in range(len(vector)):
            total = np.int32(total + np.int32(quantized[j, i]) * np.int32(vector[i]))
        out[j] = total


@jit
def dot_columns(stored: Array, selected: Indices, vectors: Array, out: Array) -> None:
    """``stored[chosen] @ vectors.T`` without the copy."""
    # Four rows go together, which shares loads; the last is repeated to fill up.
    last = len(selected) - 1
    for j in range(0, len(selected), 4):
        k, m, n = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        w, x, y, z = (
            stored[selected[j]],
            stored[selected[k]],
            stored[selected[m]],
            stored[selected[n]],
        )
        for v in range(0, len(vectors), 2):
            u = min(v + 1, len(vectors) - 1)
            a = b = c = d = e = f = g = h = 0.0
            for i in range(len(w)):
                one, two = vectors[v, i], vectors[u, i]
                a, b, c, d = a + w[i] * one, b + x[i] * one, c + y[i] * one, d + z[i] * one
                e, f, g, h = e + w[i] * two, f + x[i] * two, g + y[i] * two, h + z[i] * two
            out[j, v], out[k, v], out[m, v], out[n, v] = a, b, c, d
            out[j, u], out[k, u], out[m, u], out[n, u] = e, f, g, h


@jit
def combine_columns(stored: Array, selected: Indices, coef: Array, out: Array) -> None:
    unrolled_count = len(selected) - len(selected) % 4
    for j in range(0, unrolled_count, 4):
        w, x = stored[selected[j]], stored[selected[j + 1]]
        y, z = stored[selected[j + 2]], stored[selected[j + 3]]
        a, b, c, d = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
        for i in range(len(out)):
            out[i] += a * w[i] + b * x[i] + c * y[i] + d * z[i]
    for j in range(unrolled_count, len(selected)):
        w, a = stored[selected[j]], coef[j]
        for i in range(len(out)):
            out[i] += a * w[i]


@jit
def delete_column(upper: Array, size: int, position: int, vector: Array) -> None:
    """Remove a column from a Cholesky factor, and rotate it back to a triangle, with a vector."""
    for k in range(position + 1):
        row = upper[k, position:size]
        for i in range(len(row) - 1):
            row[i] = row[i + 1]
    for k in range(position, size - 1):
        above, below = upper[k, k : size - 1], upper[k + 1, k + 1 : size]
        length = np.sqrt(above[0] * above[0] + below[0] * below[0])
        cosine, sine = above[0] / length, below[0] / length
        above[0] = length
        first, second = vector[k], vector[k + 1]
        vector[k], vector[k + 1] = cosine * first + sine * second, cosine * second - sine * first
        # The lower row moves one place left as it turns.
        for i in range(len(above) - 1):
            first, second = above[i + 1], below[i + 1]
            above[i + 1] = cosine * first + sine * second
            below[i] = cosine * second - sine * first


@jit
def run_coordinate_descent(
    starts: Indices,
    rows: Indices,
    values: Array,
    offsets: Array,
    selected: Indices,
    thresholds: Array,
    coef: Array,
    residual: Array,
    sweeps: int,
) -> None:
    """Coordinate descent on sparse columns, each less its offset. ``residual`` is overwritten."""
    # The part of the residual that all rows share stays out of the array, so a step is sparse.
    shared = 0.0
    for _ in range(sweeps):
        for j in selected:
            target = coef[j] + shared * offsets[j] * len(residual)
            for k in range(starts[j], starts[j + 1]):
                target += values[k] * residual[rows[k]]
            step = target - min(max(target, -thresholds[j]), thresholds[j]) - coef[j]
            if step != 0:
                coef[j] += step
                shared += step * offsets[j]
                for k in range(starts[j], starts[j + 1]):
                    residual[rows[k]] -= step * values[k]
