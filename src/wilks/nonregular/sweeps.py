"""Compiled sweeps of Manski's score around a great circle, and a search made of them."""

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jit import make_jit_decorator

MIN_ARC_WIDTH = 1e-12
"""An arc narrower than this lies between rows that are parallel but for rounding."""


@make_jit_decorator()
def sweep_arcs(
    parallel: Array, orthogonal: Array, signs: Array, max_angle: float
) -> tuple[Array, Array, Indices]:
    """The score Σ sign·1{parallel·cos t + orthogonal·sin t > 0} for |t| ≤ ``max_angle``.

    Returns the edges of the arcs on which it is constant, its value on each arc, and for each
    inner edge an event: 2i where row i turns positive, and 2i + 1 where it stops being so.
    """
    size = len(signs)
    angles, events = np.empty(2 * size), np.empty(2 * size, np.int64)
    max_slope = np.tan(max_angle) if max_angle < np.pi / 2 else np.inf
    score, count = 0.0, 0
    for i in range(size):
        is_zero = parallel[i] == 0 and orthogonal[i] == 0
        if is_zero or abs(parallel[i]) > max_slope * abs(orthogonal[i]):
            score += signs[i] * (parallel[i] > 0)
            continue
        row_angle = np.arctan2(orthogonal[i], parallel[i])
        if abs(row_angle) > np.pi / 2:
            score += signs[i]
        for leaving in range(2):
            angle = row_angle + (leaving - 0.5) * np.pi
            if abs(angle) > np.pi:
                angle -= np.copysign(2 * np.pi, angle)
            if angle < -max_angle:
                score += signs[i] * (1 - 2 * leaving)
            elif angle <= max_angle:
                angles[count], events[count] = angle, 2 * i + leaving
                count += 1
    order = np.argsort(angles[:count])
    edges, scores = np.empty(count + 2), np.empty(count + 1)
    edges[0], edges[-1], scores[0] = -max_angle, max_angle, score
    for k in range(count):
        event = events[order[k]]
        edges[k + 1], order[k] = angles[order[k]], event
        scores[k + 1] = scores[k] + signs[event // 2] * (1 - 2 * (event % 2))
    return edges, scores, order


@make_jit_decorator()
def anneal_direction(
    columns: Array,
    signs: Array,
    start: Array,
    tangents: Array,
    draws: Array,
    temperatures: Array,
    max_angle: float,
) -> tuple[Array, float]:
    """The best direction and score of simulated annealing, with a sweep along each tangent.

    Each step samples its sweep with density ∝ exp(score / temperature), which escapes the many
    local maxima while the temperature is high.
    """
    current, best, best_score = start.copy(), start.copy(), -np.inf
    width, size = columns.shape
    parallel, orthogonal = np.empty(size), np.empty(size)
    for step in range(len(tangents)):
        tangent, inner_product, length = tangents[step].copy(), 0.0, 0.0
        for j in range(width):
            inner_product += tangent[j] * current[j]
        for j in range(width):
            tangent[j] -= inner_product * current[j]
            length += tangent[j] ** 2
        parallel[:], orthogonal[:] = 0.0, 0.0
        for j in range(width):
            tangent[j] /= np.sqrt(length)
            for i in range(size):
                parallel[i] += current[j] * columns[j, i]
                orthogonal[i] += tangent[j] * columns[j, i]
        edges, scores, _ = sweep_arcs(parallel, orthogonal, signs, max_angle)
        max_score, best_angle = -np.inf, 0.0
        for k in range(len(scores)):
            if scores[k] > max_score and edges[k + 1] - edges[k] > MIN_ARC_WIDTH:
                max_score, best_angle = scores[k], (edges[k] + edges[k + 1]) / 2
        if max_score > best_score:
            best_score = max_score
            _rotate_direction(current, tangent, best_angle, best)
        angle = _sample_angle(edges, scores, max_score, temperatures[step], draws[step])
        _rotate_direction(current, tangent, angle, current)
    return best, best_score


@make_jit_decorator()
def _rotate_direction(current: Array, tangent: Array, angle: float, out: Array) -> None:
    for j in range(len(current)):
        out[j] = np.cos(angle) * current[j] + np.sin(angle) * tangent[j]


@make_jit_decorator()
def _sample_angle(
    edges: Array, scores: Array, max_score: float, temperature: float, uniform: float
) -> float:
    """Invert the distribution function of the density ∝ exp(score / temperature)."""
    mass, total = np.zeros(len(scores)), 0.0
    for k in range(len(scores)):
        if max_score - 12 * temperature < scores[k] <= max_score:
            mass[k] = (edges[k + 1] - edges[k]) * np.exp((scores[k] - max_score) / temperature)
            total += mass[k]
    remaining = uniform * total
    for k in range(len(scores)):
        if remaining < mass[k]:
            return edges[k] + (edges[k + 1] - edges[k]) * remaining / mass[k]
        remaining -= mass[k]
    return 0.0
