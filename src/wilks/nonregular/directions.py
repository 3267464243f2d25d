"""Three maximizers of the score over unit vectors. All expect whitened columns."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from wilks.arrays import Array
from wilks.errors import ConvergenceError
lazy from wilks.nonregular.sweeps import MIN_ARC_WIDTH, anneal_direction, sweep_arcs

ORIGIN_OFFSET = 0.1 * np.e
"""Rotates the branch cut of a full sweep away from the directions where gridded data have ties."""

TEMPERATURE_FACTOR, MAX_ANGLE_FACTOR = 0.3, 4
"""Of n^(1/3), by which the score's local maxima differ, and of n^(-1/3), their distance."""

BANDWIDTH_FACTOR, MIN_BANDWIDTH_SCALE = 0.7, 0.01
"""About half the usual rule's, since subsamples reveal only part of the smoothing bias."""

COARSE_TOLERANCE, FINAL_TOLERANCE, MIN_CURVATURE, MAX_STEP_NORM = 1e-2, 1e-7, 1e-3, 0.3
"""Newton's decrement at intermediate bandwidths and at the last; and the bounds on its steps."""


class CircleSweep(NamedTuple):
    """The outcome of a full sweep.

    Attributes
    ----------
    direction, endpoints
        The middle of the middle best arc, and the two outer endpoints of the best arcs.
    boundary_row : int, optional
        A row such that a direction orthogonal to it scores more than any arc. That requires
        rows which point in opposite directions, since a zero index predicts a non-event.
    """

    direction: Array
    endpoints: Array
    boundary_row: int | None


def compute_ols_direction(columns: Array, signs: Array) -> Array:
    """The direction of the linear probability model, or any if that has none."""
    direction = columns @ signs
    return normalize_rows(direction if direction.any() else np.ones(len(direction)))


def normalize_rows(vectors: Array) -> Array:
    """Each row at unit length."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def sweep_circle(columns: Array, signs: Array) -> CircleSweep:
    """The exact maximum for two columns."""
    origin = ORIGIN_OFFSET + np.arctan2(*compute_ols_direction(columns, signs)[::-1])
    cos, sin = np.cos(origin), np.sin(origin)
    parallel, orthogonal = np.array([[cos, sin], [-sin, cos]]) @ columns
    edges, scores, events = sweep_arcs(parallel, orthogonal, signs, np.pi)
    arcs = np.flatnonzero(edges[1:] - edges[:-1] > MIN_ARC_WIDTH)
    max_score = scores[arcs].max()
    best = arcs[scores[arcs] == max_score]
    middle = best[(len(best) - 1) // 2]
    centre = (edges[middle] + edges[middle + 1]) / 2
    angles = origin + np.array([centre, edges[best[0]], edges[best[-1] + 1]])
    points = np.array([np.cos(angles), np.sin(angles)]).T
    boundary_row = None
    if 1 < len(arcs) < len(scores):
        exit_scores = np.r_[0, np.cumsum(signs[events // 2] * (events % 2))]
        boundary_scores = scores[arcs[:-1]] - np.diff(exit_scores[arcs])
        if boundary_scores.max() > max_score:
            boundary_row = int(events[arcs[boundary_scores.argmax()]] // 2)
    return CircleSweep(points[0], points[1:], boundary_row)


def search_sphere(
    columns: Array, signs: Array, sweeps: int, rng: np.random.Generator, restarts: int = 1
) -> Array:
    """The best direction found by annealing along random great circles."""
    width, size = columns.shape
    start, step_count = TEMPERATURE_FACTOR * size ** (1 / 3), max(1, sweeps // restarts)
    temperatures = np.geomspace(start, TEMPERATURE_FACTOR, step_count)
    max_angle = min(MAX_ANGLE_FACTOR * size ** (-1 / 3), np.pi)
    best, max_score = compute_ols_direction(columns, signs), -np.inf
    for _ in range(restarts):
        tangents, draws = rng.normal(size=(len(temperatures), width)), rng.random(len(temperatures))
        candidate, score = anneal_direction(
            columns, signs, best, tangents, draws, temperatures, max_angle
        )
        if score > max_score:
            best, max_score = normalize_rows(candidate), score
    return best


def choose_bandwidth(columns: Array, signs: Array) -> float:
    median_index = np.median(np.abs(compute_ols_direction(columns, signs) @ columns))
    scale = max(BANDWIDTH_FACTOR * float(median_index), MIN_BANDWIDTH_SCALE)
    return scale * len(signs) ** (-1 / 5)


def maximize_smoothed_score(columns: Array, signs: Array, bandwidth: float) -> Array:
    """A maximum of Horowitz's Σ sign·Φ(index / bandwidth), by continuation in the bandwidth."""
    direction = compute_ols_direction(columns, signs)
    current_bandwidth = max(3 * bandwidth, 0.5)
    while current_bandwidth > 2 * bandwidth:
        direction = _maximize_on_sphere(
            columns / current_bandwidth, signs, direction, COARSE_TOLERANCE
        )
        current_bandwidth /= 3
    return _maximize_on_sphere(columns / bandwidth, signs, direction, FINAL_TOLERANCE)


def _maximize_on_sphere(columns: Array, signs: Array, current: Array, tolerance: float) -> Array:
    """Newton's method on the sphere, with the curvature's signs set to those of a maximum."""
    index = current @ columns
    value = signs @ ndtr(index)
    for _ in range(500):
        slopes = signs * np.exp(-index * index / 2) / np.sqrt(2 * np.pi)
        tangent = np.eye(len(current)) - np.outer(current, current)
        gradient = tangent @ (columns @ slopes)
        curvature = (columns * (slopes * index)) @ columns.T + (slopes @ index) * tangent
        values, vectors = np.linalg.eigh(tangent @ curvature @ tangent)
        step = vectors @ (gradient @ vectors / np.maximum(np.abs(values), MIN_CURVATURE))
        if gradient @ step < tolerance:
            return current
        step *= min(1, MAX_STEP_NORM / np.linalg.norm(step))
        for halving in range(40):
            trial = normalize_rows(current + step / 2**halving)
            index = trial @ columns
            if (trial_value := signs @ ndtr(index)) > value:
                break
        current, value = trial, trial_value
    raise ConvergenceError("The smoothed score did not converge. Give a larger bandwidth.")
