"""Thin-plate regression splines (Wood 2003), tabulated as cubic splines on a grid.

Evaluating a thin-plate function takes one logarithm for each of up to 2,000 knots. Its interpolant
takes 4 products in each variable, and holds no row's location, so it can be saved.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.linalg import null_space
lazy from scipy.interpolate import CubicSpline
lazy from scipy.sparse.linalg import eigsh
lazy from scipy.spatial.distance import cdist

from wilks.arrays import TINY, Array, Indices
from wilks.parallel.columns import compute_range
from wilks.parallel.partitions import sum_over_rows
from wilks.parallel.passes import split_rows
from wilks.terms.bases.basis import BIN_OFFSET
from wilks.terms.bases.cardinal import NaturalSpline

MAX_KNOTS = 2000
"""Up to this many distinct points are all knots, as in mgcv. Of more, this many are drawn."""

MIN_GRID_SIZES, GRID_POINTS_PER_FUNCTION = {1: 160, 2: 80, 3: 20}, 3
"""By the number of variables. Fits then differ from the exact ones by under 0.02 errors."""

DATA_GRID_FRACTION = 0.25
"""The part of the grid that follows the quantiles. Isolated points need the even rest."""

NODE_BLOCK_SIZE = 64
"""So many grid points by all knots fit in the processor's cache."""

MAX_DENSE_EIGENPROBLEM = 6
"""With at most this many knots for each function, all eigenvectors cost less than Lanczos's."""


class GridSpline(NaturalSpline):
    """Cubic splines that interpolate a grid, part of whose density follows the values ``u``."""

    def __init__(self, u: Array, size: int, low: float, high: float) -> None:
        self.size, self.low, self.high, self.width = size, low, high, 2 * size
        positions = np.unique(np.r_[0, (u - low) / (high - low), 1])
        blend = positions + DATA_GRID_FRACTION * (np.linspace(0, 1, len(positions)) - positions)
        self.knots = np.interp(np.linspace(0, 1, size), blend, positions)

    @property
    def breaks(self) -> Array:
        return self.span_ends

    def assign_bins(self, u: Array, bin_count: int) -> Indices:
        bins = np.interp(u, self.breaks, np.linspace(0, bin_count, len(self.knots)))
        return np.minimum(bins + BIN_OFFSET, bin_count - 1).astype(np.int32)

    def get_constant_weights(self) -> Array:
        return np.tile([1.0, 0.0], len(self.knots))

    def build_interpolator(self) -> Array:
        """Return the matrix that maps values on the grid to the stored weights of their spline."""
        identity = np.eye(len(self.knots))
        curvatures = CubicSpline(self.knots, identity)(self.knots, 2)
        return np.stack([identity, curvatures], axis=1).reshape(self.width, -1)


class ThinPlateSpline(GridSpline):
    """The basis in one variable."""

    min_size = 3

    def __init__(self, u: Array, size: int) -> None:
        (grid,), curves, roughness = build_thin_plate([u], size, use_units=False)
        vars(self).update(vars(grid), size=size)
        self._spectrum = curves, roughness

    @classmethod
    def restored(cls, size: int, low: float, high: float, knots: Array | None) -> Any:
        return NaturalSpline.restored(size, low, high, knots)

    def spectrum(self) -> tuple[Array, Array]:
        return self._spectrum


def count_unpenalized(dimension: int) -> int:
    """Return the number of polynomials without a penalty, the constant among them."""
    return 1 + len(_list_monomials(dimension))


def find_distinct_points(inputs: Sequence[Array], max_count: int) -> Array:
    """Return up to ``max_count`` distinct points, a pseudorandom choice that ignores row order."""

    def select_points(*columns: Array) -> Array:
        keys = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            keys = (keys ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(29)
        return np.array([column[np.unique(keys, True)[1][:max_count]] for column in columns])

    candidates = sum_over_rows(lambda *columns: [select_points(*columns)], *inputs)
    return select_points(*np.hstack(candidates)).T


def build_thin_plate(
    inputs: Sequence[Array], size: int, *, use_units: bool
) -> tuple[list[GridSpline], Array, Array]:
    """Return a grid for each variable, and the spectrum of ``size`` functions on their product.

    In two variables the truncation, although not the spline, depends on the unit of distance.
    That is the data's own with ``use_units``, as in mgcv, and otherwise their largest range.
    """
    knots, dimension = find_distinct_points(inputs, MAX_KNOTS), len(inputs)
    grid_size = int(GRID_POINTS_PER_FUNCTION * size ** (1 / dimension))
    grid_size = min(max(grid_size, MIN_GRID_SIZES[dimension]), MAX_KNOTS)
    ranges = [compute_range(u) for u in inputs]
    grids = [GridSpline(u, grid_size, *ends) for u, ends in zip(knots.T, ranges, strict=True)]
    centre, scale = knots.mean(axis=0), float(np.ptp(ranges, axis=1).max())
    knots, log_unit = (knots - centre) / scale, np.log(scale) * use_units
    radial_weights, roughness = _truncate_kernel(knots, size, log_unit)
    nodes = np.stack(np.meshgrid(*(grid.breaks for grid in grids), indexing="ij"), axis=-1)
    nodes = (nodes.reshape(-1, dimension) - centre) / scale
    blocks = (nodes[rows] for rows in split_rows(len(nodes), NODE_BLOCK_SIZE))
    radial = [radial_weights.T @ _evaluate_kernel(knots, at, log_unit) for at in blocks]
    curves = np.vstack([_evaluate_monomials(nodes).T, np.hstack(radial)])
    curves = curves.reshape(-1, grid_size) @ grids[-1].build_interpolator().T
    for done, grid in enumerate(grids[-2::-1], 1):
        curves = grid.build_interpolator() @ curves.reshape(-1, grid_size, grid.width**done)
    roughness = np.r_[np.zeros(count_unpenalized(dimension) - 1), roughness]
    return grids, curves.reshape(len(roughness), -1).T, roughness


def _list_monomials(dimension: int) -> list[tuple[int, ...]]:
    """The penalty has derivatives of the least order that gives continuous slopes: 2, 2 and 3."""
    degrees = range(1, 3 if dimension == 3 else 2)
    return [
        m for degree in degrees for m in combinations_with_replacement(range(dimension), degree)
    ]


def _evaluate_monomials(points: Array) -> Array:
    return np.transpose([points[:, [*m]].prod(axis=1) for m in _list_monomials(points.shape[1])])


def _evaluate_kernel(points: Array, knots: Array, log_unit: float) -> Array:
    """The fundamental solution of the penalty's operator, up to a positive factor."""
    squares = cdist(points, knots, "sqeuclidean")
    if knots.shape[1] == 2:
        logs = np.log(squares * np.exp(2 * log_unit) + TINY)
        return np.multiply(logs, squares, out=logs)
    return squares * np.sqrt(squares)


def _truncate_kernel(knots: Array, size: int, log_unit: float) -> tuple[Array, Array]:
    """Return the knots' weights in the penalized functions, and those functions' roughness."""
    kernel = _evaluate_kernel(knots, knots, log_unit)
    if len(knots) <= MAX_DENSE_EIGENPROBLEM * size:
        values, vectors = np.linalg.eigh(kernel)
    else:
        values, vectors = eigsh(kernel, size, v0=np.cos(np.arange(len(knots))), tol=1e-9)
    largest = np.argsort(-np.abs(values))[:size]
    values, vectors = values[largest], vectors[:, largest]
    polynomials = np.c_[np.ones(len(knots)), _evaluate_monomials(knots)]
    feasible = null_space(polynomials.T @ vectors, 0)[:, polynomials.shape[1] - size :]
    energies, rotation = np.linalg.eigh(feasible.T * values @ feasible)
    coordinates = feasible @ rotation[:, ::-1]
    # Each function gets a unit mean square over the knots.
    norms = np.linalg.norm(values[:, None] * coordinates, axis=0) / np.sqrt(len(knots))
    roughness = np.abs(energies[::-1]) / norms**2
    return vectors @ coordinates / norms, roughness / roughness.max()
