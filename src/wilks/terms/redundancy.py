"""The redundant levels of fixed effects that overlap, are nested or are disconnected."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from wilks.arrays import Array, Indices, Mask
from wilks.formula.frame import ModelFrame
from wilks.linalg import group_matrices as gm
from wilks.linalg.kernels import jit
from wilks.linalg.level_matrix import LevelLayout, LevelMatrix
from wilks.linalg.level_solver import RANK_TOLERANCE, LevelSolver
from wilks.parallel.partitions import sum_over_rows
from wilks.terms.effect_columns import EffectBasis, list_runs
from wilks.terms.summands import FactorConnectivity

MAX_DENSE_COMPONENTS = 2000
"""Up to this many components of pairs of factors, the rank of all their null vectors is found."""

MIN_NULL_WEIGHT = 1e-7
"""Smaller entries of a null vector, whose redundant entries are about 1, are rounding errors."""

type _Links = dict[tuple[int, int], tuple[Indices, Indices]]


class Redundancy(NamedTuple):
    """What the rows leave undetermined. Arrays run over the runs of all bases, in order.

    Attributes
    ----------
    nullity : int
        A lower bound unless ``free`` is known or there are just two factors.
    connectivities : list
        The pairs of factors that have several connected components.
    null_vector : array
        Random effects that sum to zero in every row, and so stand for the whole null space.
    free : array, optional
        A basis of the columns, which has every estimable column of the first factor.
    needs_null_vector : bool
        Whether the ``connectivities`` alone may accept a row that is not estimable.
    """

    nullity: int
    connectivities: list[FactorConnectivity]
    null_vector: Array
    free: Mask | None
    needs_null_vector: bool = False


def find_redundancy(bases: Sequence[EffectBasis], frame: ModelFrame, *, exact: bool) -> Redundancy:
    """With ``exact``, find a basis, at a cost cubic in the levels after the first factor."""
    starts = np.cumsum([0, *(basis.size for basis in bases)])
    with_intercepts = [j for j, basis in enumerate(bases) if basis.has_intercept]
    links = {
        (j, k): _find_components(bases[j], bases[k], frame)
        for j, k in combinations(with_intercepts, 2)
    }
    connectivities = [
        FactorConnectivity((bases[j].margin, bases[k].margin), components)
        for (j, k), components in links.items()
        if components[0].any()
    ]
    random, null = np.random.default_rng(0), np.zeros(starts[-1])
    for (j, k), (left, right) in links.items():
        weights = random.uniform(1, 2, int(left.max()) + 1)
        null[starts[j] :][: len(left)] += weights[left]
        null[starts[k] :][: len(right)] -= weights[right]
    count, has_slopes = _count_component_nullity(links, starts), any(b.slopes for b in bases)
    if not has_slopes and len(bases) <= 2:
        free = np.ones(starts[-1], bool)
        for _, right in links.values():
            free[starts[1] + np.unique(right, return_index=True)[1]] = False
        return Redundancy(count, connectivities, null, free)
    if not (exact or has_slopes):
        return Redundancy(count, connectivities, null, None)
    solver, free = _build_solver(bases, frame), _mask_estimable_columns(bases)
    if exact:
        free[starts[1] :] = False
        free[starts[1] + solver.find_basis_levels()] = True
    nullity = np.count_nonzero(~free) + (0 if exact else count)
    if exact and nullity == count:
        return Redundancy(count, connectivities, null, free)
    probe = random.uniform(1, 2, (len(null), 1))
    null += (probe - solver.solve(solver.matrix.dot(probe))[0])[:, 0]
    null[np.abs(null) < MIN_NULL_WEIGHT] = 0
    return Redundancy(int(nullity), connectivities, null, free if exact else None, bool(null.any()))


def _mask_estimable_columns(bases: Sequence[EffectBasis]) -> Mask:
    parts = []
    for basis in bases:
        parts.append(np.ones(basis.level_count * basis.has_intercept, bool))
        parts += [] if basis.is_estimable is None else list(basis.is_estimable)
    return np.concatenate(parts)


def _build_solver(bases: Sequence[EffectBasis], frame: ModelFrame) -> LevelSolver:
    """The solver of the unweighted cross-products of all columns."""
    runs = list_runs(bases)
    starts = np.cumsum([0, *(basis.level_count for basis, _ in runs)], dtype=np.int32)
    layout = LevelLayout(int(starts[-1]), bases[0].level_count, bases[0].run_count)

    def compute_gram(*inputs: tuple[np.ndarray, ...]) -> LevelMatrix:
        level, ones = np.array([each[0] for each in inputs]), np.ones(len(inputs[0][0]))
        has_values = any(each[1:] for each in inputs)
        value = np.array([(*each, ones)[1] for each in inputs]) if has_values else None
        return LevelMatrix.from_rows(layout, level + starts[:-1, None], value, ones)

    inputs = (frame.map_rows(partial(basis.read_run, run)) for basis, run in runs)
    return LevelSolver(sum_over_rows(compute_gram, *inputs))


def _count_component_nullity(links: _Links, starts: Indices) -> int:
    """The rank of the null vectors that each move a constant within a component of a pair."""
    counts = {pair: int(left.max()) + 1 for pair, (left, _) in links.items()}
    if (
        sum(count > 1 for count in counts.values()) < 2
        or sum(counts.values()) > MAX_DENSE_COMPONENTS
    ):
        factors = {k for _, k in counts}
        return sum(max(count for (_, k), count in counts.items() if k == last) for last in factors)

    def build_indicators(components: Indices, start: int) -> gm.GroupMatrix:
        pointers = np.clip(np.arange(starts[-1] + 1) - start, 0, len(components))
        return gm.make_csr(np.ones(len(components)), components, pointers, components.max() + 1).T

    vectors = gm.stack_rows(
        [
            build_indicators(left, starts[j]) - build_indicators(right, starts[k])
            for (j, k), (left, right) in links.items()
        ]
    )
    gram = (vectors @ vectors.T).toarray()
    scale = gram.diagonal() ** -0.5
    return int(lapack.dpstrf(gram * np.outer(scale, scale), tol=RANK_TOLERANCE)[2])


def _find_components(
    first: EffectBasis, second: EffectBasis, frame: ModelFrame
) -> tuple[Indices, Indices]:
    """Return the connected component of each level of two factors, counted from zero."""
    offset, size = first.level_count, first.level_count + second.level_count

    def find_roots(left: Indices, right: Indices) -> list[Indices]:
        return [_find_component_roots(np.asarray(left, np.int32), right + np.int32(offset), size)]

    codes = (frame.factor(basis.margin.variable).codes for basis in (first, second))
    roots, *others = sum_over_rows(find_roots, *codes)
    nodes = np.arange(size, dtype=np.int32)
    if others:
        roots = _find_component_roots(
            np.tile(nodes, 1 + len(others)), np.hstack([roots, *others]), size
        )
    components = (np.cumsum(roots == nodes) - 1)[roots]
    return components[:offset], components[offset:]


@jit
def _find_component_roots(left: Indices, right: Indices, node_count: int) -> Indices:
    """Return the smallest node in each node's component, by union-find over these edges."""
    parent, component_count = np.arange(node_count, dtype=np.int32), node_count
    for i in range(left.size):
        a, b = parent[np.uint32(left[i])], parent[np.uint32(right[i])]
        if a == b:
            continue
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        parent[left[i]] = parent[right[i]] = min(a, b)
        if a != b:
            parent[max(a, b)] = min(a, b)
            component_count -= 1
            if component_count == 1:
                break
    for node in range(node_count):
        parent[node] = parent[parent[node]]
    return parent
