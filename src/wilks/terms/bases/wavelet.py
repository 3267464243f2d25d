"""Daubechies' wavelets with six vanishing moments, the first that have two derivatives."""

from functools import cache, lru_cache

import numpy as np
lazy import pywt

from wilks.arrays import Array, Indices
from wilks.terms.bases.basis import UnitBasis, diagonalized

SUPPORT = 11
"""The length of the scaling function's support."""

CENTRE = 1.375
"""A dyadic point next to the scaling function's centre of mass."""

REFINEMENT_LEVELS = 8
CELL_COUNT = 2**REFINEMENT_LEVELS
"""The number of cells in a unit span, on each of which φ is interpolated by a cubic."""

LEADING_TRANSLATES = 9
"""Translates centred below the range whose support overlaps it. One above it overlaps too."""


class WaveletBasis(UnitBasis):
    """Translates of the scaling function φ at one resolution, with the Sobolev penalty ∫f″².

    They span the same curves as any coarser translates with all the wavelets in between, and
    are banded. ``size`` of them are centred within the range. Those centred outside barely
    overlap the data, so their coefficients extend the nearest four as a cubic; the space then
    contains every cubic up to both ends.
    """

    bands = 3

    def __init__(self, u: Array, size: int) -> None:
        super().__init__(u, size)
        self.width = size + LEADING_TRANSLATES + 1

    def local(self, position: Array, order: int) -> tuple[Indices, Array]:
        total_cells = (self.size - 1) * CELL_COUNT
        cell_index = np.minimum((position * total_cells).astype(np.int32), total_cells - 1)
        span, cell = np.divmod(cell_index, CELL_COUNT)
        powers = np.vander(position * total_cells - cell_index, 4 - order, increasing=True)
        if order:
            powers *= total_cells * np.arange(1.0, 4)
        return span, np.einsum("ir,irj->ij", powers, _compute_hermite_cubics()[cell, order:])

    def spectrum(self) -> tuple[Array, Array]:
        return _compute_spectrum(self.size)


@cache
def tabulate_scaling_function(order: int) -> Array:
    """φ or φ′ at every multiple of 1/`CELL_COUNT` in its support, exact but for rounding.

    At the integers it is the refinement matrix's eigenvector for 2^(−order). The refinement
    equation φ(x) = Σ h_j φ(2x − j) then halves the step.
    """
    taps = np.sqrt(2) * 2**order * np.array(pywt.Wavelet("db6").rec_lo)
    points = np.arange(SUPPORT + 1)
    refinement = np.pad(taps, SUPPORT)[SUPPORT + 2 * points[:, None] - points]
    values = np.linalg.svd(refinement - np.eye(SUPPORT + 1))[2][-1]
    values = values / (values @ (-points) ** order)
    for level in range(REFINEMENT_LEVELS):
        upsampled_taps = np.zeros(SUPPORT * 2**level + 1)
        upsampled_taps[:: 2**level] = taps
        values = np.convolve(values, upsampled_taps)
    return values


def _tabulate_translates(order: int) -> Array:
    """The twelve translates that are nonzero on a span, at the ends of its cells."""
    offsets = round(CELL_COUNT * CENTRE) + CELL_COUNT * (LEADING_TRANSLATES - np.arange(12))
    indices = np.arange(CELL_COUNT + 1)[:, None] + offsets
    return np.pad(tabulate_scaling_function(order), CELL_COUNT)[indices + CELL_COUNT]


@cache
def _compute_hermite_cubics() -> Array:
    """Hermite's cubic for each translate in each cell, as cells by powers by translates."""
    values, slopes = _tabulate_translates(0), _tabulate_translates(1) / CELL_COUNT
    increment, left, right = np.diff(values, axis=0), slopes[:-1], slopes[1:]
    powers = [values[:-1], left, 3 * increment - 2 * left - right, left + right - 2 * increment]
    return np.stack(powers, axis=1)


@lru_cache(maxsize=16)
def _compute_spectrum(size: int) -> tuple[Array, Array]:
    extension = np.eye(size + LEADING_TRANSLATES + 1, size, -LEADING_TRANSLATES)
    powers = np.vander(-np.arange(1.0, LEADING_TRANSLATES + 1), 4)
    extrapolation = powers @ np.linalg.inv(np.vander(range(4), 4))
    extension[:LEADING_TRANSLATES, :4] = extrapolation[::-1]
    extension[-1, -4:] = extrapolation[0, ::-1]
    # f″ is linear within a cell, so its mean square is midpoint² + increment²/12.
    square, cube = _compute_hermite_cubics()[:, 2], _compute_hermite_cubics()[:, 3]
    cells = np.concatenate([2 * square + 3 * cube, np.sqrt(3) * cube])
    span = np.linalg.qr(cells, mode="r") * ((size - 1) * CELL_COUNT) ** 1.5
    root = np.concatenate([span @ extension[first : first + 12] for first in range(size - 1)])
    curves, roughness = diagonalized(root, np.arange(size, dtype=float))
    return extension @ curves, roughness
