"""What a design with dependent units does to a target's variance and degrees of freedom.

Inference first treats the rows as independent. Each target's variance is then multiplied by its
design effect, the design's variance over the rows', and its degrees of freedom are capped.

The design's estimators are |Ce|², for the units' scores e along a direction a. Under the model,
the fitted scores have the covariance D − BF⁻¹Bᵀ, with D = diag(d_i) and the rows b_i = F_i a in B.
So with A = CDCᵀ and L = F^(−1/2)BᵀCᵀ, the contrasts have the covariance S = A − LᵀL. Dividing by
tr S/tr A makes an estimator unbiased, and (tr S)²/tr S² are its degrees of freedom, as in Bell and
McCaffrey (2002) and Young (2016).
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array, Mask
from wilks.inference.covariance import compute_covariance
from wilks.inference.leverage import MAX_BATCH_VALUES, split_batches
from wilks.problem import Point, Problem, Units
from wilks.sampling.contrasts import (
    MIN_RETAINED_FRACTION,
    ContrastDesign,
    Contrasts,
    VarianceEstimate,
)

MAX_DOMINANT_LEVERAGE = 0.9
"""Above this mean leverage of the contrasts, weighted by their squared variances, a target rests
on one that the fit absorbs, however much of its variance the many small ones retain."""

MAX_PROBE_VALUES, MIN_PROBE_COUNT = 8e6, 4
"""If units times probes times targets exceed the former, fewer random probes estimate L."""

MAX_PROBE_ERROR, MAX_PROBE_COUNT = 0.03, 32
"""If their relative error in the variance may exceed the former, the latter's count is used."""

MAX_EXACT_COEFFICIENTS = 1000
"""Up to this many coefficients, absorbed ones included, the probes can be an exact root of F⁻¹."""


class DesignEffects(NamedTuple):
    """One entry for each direction."""

    variance: Array
    ratio: Array  # of ``variance`` to HC2
    df: Array
    is_unestimable: Mask


class _Probes(NamedTuple):
    """Rows z with Σzzᵀ = F⁻¹, in expectation over the last ``random_count``."""

    rows: Array
    random_count: int


def has_dependent_units(problem: Problem) -> bool:
    return isinstance(problem.sampling_design, ContrastDesign)


def compute_design_effects(
    problem: Problem, point: Point, directions: Array, rows: Array | None = None
) -> DesignEffects:
    """Return the design's variance along directions a with aᵀFa = 1, at an expected information.

    ``rows`` are their HC2 variances, if the caller has those already.
    """
    design = problem.sampling_design
    assert isinstance(design, ContrastDesign)
    if rows is None:
        rows = compute_covariance(
            problem, point, point.information.dot(directions), "HC2"
        ).diagonal()
    independent = VarianceEstimate(rows, np.full(len(rows), np.inf), np.ones(len(rows)))
    grouped = [each for each in design.contrasts if not each.is_identity]
    estimates = iter(estimate_variances(problem, point, directions, grouped))
    parts = [independent if each.is_identity else next(estimates) for each in design.contrasts]
    variance, df, retained = design.combine_estimates(design.adjust_estimates(parts, directions))
    ratio, is_unestimable = variance / np.maximum(rows, TINY), retained <= MIN_RETAINED_FRACTION
    return DesignEffects(variance, ratio, np.maximum(df, 1), is_unestimable)


def find_unestimable_contrasts(
    problem: Problem, point: Point, directions: Array, cov_type: str
) -> Mask:
    """Whether fitting leaves too little of each direction's variance in the design's contrasts."""
    design = problem.sampling_design
    assert isinstance(design, ContrastDesign)
    estimates = estimate_variances(problem, point, directions, design.get_main_contrasts(cov_type))
    return np.min([each.retained for each in estimates], axis=0) <= MIN_RETAINED_FRACTION


def estimate_variances(
    problem: Problem, point: Point, directions: Array, contrasts: Sequence[Contrasts]
) -> list[VarianceEstimate]:
    """Return each of the ``contrasts``' unbiased variances along the ``directions``."""
    if not contrasts:
        return []
    size = contrasts[0].unit_count * len(directions)
    probe_count = max(MIN_PROBE_COUNT, int(MAX_PROBE_VALUES // size))
    probes = _choose_probes(point, probe_count)
    results = _run_probes(problem, point, directions, contrasts, probes)
    is_noisy = results[:, :, -1].max(axis=1) > MAX_PROBE_ERROR
    if probe_count < MAX_PROBE_COUNT and is_noisy.any():
        probes = _choose_probes(point, MAX_PROBE_COUNT)
        results[is_noisy] = _run_probes(problem, point, directions[is_noisy], contrasts, probes)
    return [VarianceEstimate(*each[:-1]) for each in results.transpose(1, 2, 0)]


def _choose_probes(point: Point, count: int) -> _Probes:
    """Return up to ``count`` probes, which are exact as far as that count allows."""
    size, has_absorbed = len(point.coef), len(point.penalty) < len(point.coef)
    if has_absorbed and point.curvature.rank == size <= min(count, MAX_EXACT_COEFFICIENTS):
        eigenvalues, eigenvectors = np.linalg.eigh(point.inverse.solve(np.eye(size)))
        return _Probes((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T, 0)
    random_count, effects = (
        min(count, MAX_PROBE_COUNT) * has_absorbed,
        point.coef[len(point.penalty) :],
    )
    # These keys depend neither on the levels' labels nor on the response's origin and scale.
    keys = np.abs(effects - effects.mean()) if has_absorbed else None
    probes = point.inverse.compute_probes(random_count, keys)
    if len(probes) <= count:
        return _Probes(probes, random_count)
    # The last probes, those of the absorbed levels, are random already.
    core, levels = np.split(probes, [len(probes) - random_count])
    signs = np.random.default_rng(1).choice([-1, 1], (len(levels) or count, len(core)))
    return _Probes(signs @ core / np.sqrt(len(signs)) + (levels if has_absorbed else 0), len(signs))


def _run_probes(
    problem: Problem,
    point: Point,
    directions: Array,
    contrasts: Sequence[Contrasts],
    probes: _Probes,
) -> Array:
    """Return the results of `_estimate_variance`, as directions by contrasts by fields."""
    capacity = max(2 + MIN_PROBE_COUNT, MAX_BATCH_VALUES // contrasts[0].unit_count)
    results = []
    for batch in split_batches(directions, max(1, capacity // (2 + len(probes.rows)))):
        # For each direction and contrast: e, d, and then L in the order of the probes.
        parts: list[list[list[Array]]] = [[[] for _ in contrasts] for _ in batch]
        for first in range(0, max(1, len(probes.rows)), capacity - 2):
            chunk = probes.rows[first : first + capacity - 2]
            # The loss along the target's own direction is d, so no probe need estimate it.
            overlaps = point.information.dot(batch) @ chunk.T
            deflated = [chunk - np.outer(row, a) for a, row in zip(batch, overlaps, strict=True)]
            project = partial(_project_units, point, batch, deflated)
            blocks = problem.map_units(project, point)
            for j, lists in enumerate(parts):
                for each, projected in zip(contrasts, lists, strict=True):
                    projected.append(each.apply_blocks([b[j, 2 if first else 0 :] for b in blocks]))
            informations = np.hstack([block[:, 1] for block in blocks])
            del blocks  # Before the next pass allocates its own.
        for information, lists in zip(informations, parts, strict=True):
            pairs = zip(contrasts, map(np.vstack, lists), strict=True)
            results.append(
                [_estimate_variance(*pair, information, probes.random_count) for pair in pairs]
            )
    return np.array(results)


def _project_units(
    point: Point, directions: Array, probes: list[Array], units: Units
) -> list[Array]:
    """Return e, d and b along each probe, with the counts: directions by 2 + probes by units."""
    scores = units.compute_scores(point.inverse).dot(directions)
    values = np.empty((len(directions), 2 + len(probes[0]), scores.shape[1]))
    values[:, 0], values[:, 1] = scores, units.compute_information(directions, point.inverse)
    for out, direction, deflated in zip(values, directions, probes, strict=True):
        out[2:] = units.apply_information(direction).dot(deflated)
    return [values if units.count is None else values * units.count]


def _estimate_variance(
    contrasts: Contrasts, projected: Array, information: Array, random_count: int
) -> tuple[float, float, float, float]:
    """Return the fields of `VarianceEstimate`, and the error of ``retained`` if it is random."""
    scores, losses = projected[0], projected[1:]
    total, squares, crossed = contrasts.compute_moments(information, losses)
    if not total > 0:
        return 0.0, np.inf, 1.0, 0.0  # Every unit of the population was sampled.
    gram = losses @ losses.T / total
    retained, gram_squares, error = 1 - gram.trace(), np.vdot(gram, gram), 0.0
    if random_count:
        # A random probe's product with itself estimates a squared trace, not the trace of a square.
        block = gram[-random_count:, -random_count:]
        pairs = 2 * np.square(np.triu(block, 1)).sum() * random_count / (random_count - 1)
        gram_squares += pairs - np.vdot(block, block)
        error = np.sqrt(2 * pairs / random_count)
    if retained <= MIN_RETAINED_FRACTION or crossed > MAX_DOMINANT_LEVERAGE * squares:
        return scores @ scores / MIN_RETAINED_FRACTION, 1.0, MIN_RETAINED_FRACTION, error
    df = retained**2 / max((squares - 2 * crossed) / total**2 + gram_squares, TINY)
    if random_count:
        # Noise can cancel the terms of tr S². Fitting seldom raises the df above those of A.
        df = min(df, total**2 / squares)
    return scores @ scores / retained, df, retained, error
