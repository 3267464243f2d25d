"""Several problems over the same units as one, so that their estimates can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from wilks.arrays import TINY, Array
from wilks.errors import UnsupportedError
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.parallel.passes import add_results
from wilks.problem import (
    DirectionalStatistics,
    EqualityConstraint,
    EstimatingEquations,
    Point,
    Problem,
    Target,
    TargetSolution,
    Undersmoothable,
    Units,
    UnitVectors,
)


@dataclass(frozen=True, kw_only=True)
class StackedPoint(Point):
    """The concatenated coefficients of ``parts``, with a block-diagonal curvature."""

    parts: tuple[Point, ...]

    @classmethod
    def from_parts(cls, parts: Sequence[Point]) -> StackedPoint:
        # A penalty covers only the leading coefficients, before those of an absorbed factor.
        penalties = (np.pad(p.penalty, (0, len(p.coef) - len(p.penalty))) for p in parts)
        return cls(
            np.concatenate([part.coef for part in parts]),
            sum(part.criterion for part in parts),
            np.concatenate([part.gradient for part in parts]),
            InformationMatrix.from_dense(block_diag(*(p.curvature.to_dense() for p in parts))),
            block_diag(*penalties),
            sum(part.scale for part in parts),
            parts=tuple(parts),
        )


class PartTarget(NamedTuple):
    """A target of one part alone, with that part's problem and solution."""

    problem: Problem
    point: Point
    target: Target


@dataclass(eq=False)
class StackedProblem(EstimatingEquations, Undersmoothable):
    """``parts`` by label, with ``part_sizes`` coefficients. Parameters are named label[name]."""

    parts: dict[str, Problem]
    part_sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        first = next(iter(self.parts.values()))
        self.nobs, self.sampling_design = first.nobs, first.sampling_design
        self.names = [f"{label}[{name}]" for label in self.parts for name in first.names]
        self.needs_adjustment = False
        self.slices = [slice(*pair) for pair in pairwise([0, *accumulate(self.part_sizes)])]

    @property
    def all_names(self) -> Sequence[str]:
        return [f"{label}[{name}]" for label, part in self.parts.items() for name in part.all_names]

    def target(self, name: str) -> Target:
        label, _, inner = name.removesuffix("]").partition("[")
        return self.embed_target(label, self.parts[label].target(inner))

    def embed_target(self, label: str, target: Target) -> Target:
        """Return a target of the part ``label`` as a function of all coefficients."""
        evaluate = partial(_evaluate_on_stack, target, self.slices[[*self.parts].index(label)])
        return replace(target, name=f"{label}[{target.name}]", evaluate=evaluate)

    def find_part(self, point: Point, target: Target) -> PartTarget | None:
        """Return ``target`` in the coefficients of its part, or None if it spans several."""
        gradient = target.evaluate(point.coef)[1]
        indices = [k for k, part in enumerate(self.slices) if gradient[part].any()]
        if len(indices) != 1:
            return None
        evaluate = partial(_evaluate_on_part, target, point.coef, self.slices[indices[0]])
        part_target = Target(target.name, evaluate, target.linear, target.bounds)
        return PartTarget(*self.pair_parts(point)[indices[0]], part_target)

    def with_parts(self, pairs: Sequence[tuple[Problem, Point]]) -> tuple[Self, StackedPoint]:
        """Return the stack of other problems under the same labels, and its point."""
        problems, points = zip(*pairs, strict=True)
        parts, sizes = dict(zip(self.parts, problems, strict=True)), [len(p.coef) for p in points]
        return replace(self, parts=parts, part_sizes=tuple(sizes)), StackedPoint.from_parts(points)

    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        if not point.penalty.any():
            return self, point
        return self.with_parts(
            [
                each.undersmoothed(at) if isinstance(each, Undersmoothable) else (each, at)
                for each, at in self.pair_parts(point)
            ]
        )

    def limit_undersmoothing(
        self, point: Point, undersmoothed: TargetSolution, gradients: Array
    ) -> list[TargetSolution]:
        """Each part limits its own smoothing, for its part of each gradient."""
        assert isinstance(undersmoothed.problem, StackedProblem)
        pairs = undersmoothed.problem.pair_parts(undersmoothed.point)
        shared = [TargetSolution(*pair) for pair in pairs]
        table = [[*shared] for _ in gradients]
        for k, (problem, at) in enumerate(self.pair_parts(point)):
            own = gradients[:, self.slices[k]]
            if isinstance(problem, Undersmoothable) and len(used := np.flatnonzero(own.any(1))):
                limited = problem.limit_undersmoothing(at, shared[k], own[used])
                for j, solution in zip(used, limited, strict=True):
                    table[j][k] = solution

        def stack_solutions(row: list[TargetSolution]) -> TargetSolution:
            if not (limited := [each for each in row if each.smooth_label is not None]):
                return undersmoothed
            problem, at = self.with_parts([each[:2] for each in row])
            largest = max(limited, key=lambda each: each.penalty_fraction)
            return largest._replace(problem=problem, point=at)

        return [*map(stack_solutions, table)]

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        pairs = zip(self.parts.values(), self.slices, strict=True)
        return StackedPoint.from_parts([problem.evaluate(coef[part]) for problem, part in pairs])

    def solve(self, start: Point, hold: EqualityConstraint | None = None) -> Point:
        if hold is not None:
            raise UnsupportedError("Stacked fits have no constrained fit. Use the default method.")
        return StackedPoint.from_parts([each.solve(at) for each, at in self.pair_parts(start)])

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        pairs = self.pair_parts(point)
        blocks = [problem.map_units(lambda units: [units], at) for problem, at in pairs]
        inverses = [at.inverse for _, at in pairs]
        stacks = (_StackedUnits(each, inverses, self.slices) for each in zip(*blocks, strict=True))
        return reduce(add_results, map(statistic, stacks))

    def unclustered(self) -> Self:
        return replace(
            self, parts={label: each.unclustered() for label, each in self.parts.items()}
        )

    def reweighted(self, weights: Array) -> Self:
        return replace(self, parts={k: each.reweighted(weights) for k, each in self.parts.items()})

    def is_exact(self, point: Point) -> bool:
        return all(problem.is_exact(at) for problem, at in self.pair_parts(point))

    def estimate_dispersion(self, point: Point) -> float:
        return float(np.mean([each.estimate_dispersion(at) for each, at in self.pair_parts(point)]))

    def pair_parts(self, point: Point) -> list[tuple[Problem, Point]]:
        stacked = point if isinstance(point, StackedPoint) else self.evaluate(point.coef)
        assert isinstance(stacked, StackedPoint)
        return [*zip(self.parts.values(), stacked.parts, strict=True)]


def _evaluate_on_stack(target: Target, part: slice, coef: Array) -> tuple[float, Array]:
    gradient = np.zeros(len(coef))
    value, gradient[part] = target.evaluate(coef[part])
    return value, gradient


def _evaluate_on_part(target: Target, rest: Array, part: slice, coef: Array) -> tuple[float, Array]:
    value, gradient = target.evaluate(np.r_[rest[: part.start], coef, rest[part.stop :]])
    return value, gradient[part]


class _StackedVectors(NamedTuple):
    parts: list[UnitVectors]
    slices: list[slice]
    counts: Array | None

    def dot(self, directions: Array) -> Array:
        pairs = zip(self.parts, self.slices, strict=True)
        return np.sum([each.dot(_take_part(directions, part)) for each, part in pairs], axis=0)

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        pairs = zip(self.parts, self.slices, strict=True)
        vectors = np.vstack([each.dot(np.eye(part.stop - part.start)) for each, part in pairs])
        weighted = vectors * (weight if self.counts is None else weight * self.counts)
        return InformationMatrix.from_dense(weighted @ vectors.T)


class _StackedUnits(Units):
    """The information is block-diagonal, so each part's own inverse replaces ``inverse``."""

    def __init__(
        self, parts: Sequence[Units], inverses: list[Factorization], slices: list[slice]
    ) -> None:
        self.parts, self.slices = [*zip(parts, inverses, slices, strict=True)], slices
        self.count = parts[0].count

    @property
    def criterion(self) -> Array:
        return np.sum([units.criterion for units, _, _ in self.parts], axis=0)

    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectors:
        scores = [units.compute_scores(own, power) for units, own, _ in self.parts]
        return _StackedVectors(scores, self.slices, self.count)

    def apply_information(self, direction: Array) -> UnitVectors:
        vectors = [units.apply_information(direction[part]) for units, _, part in self.parts]
        return _StackedVectors(vectors, self.slices, self.count)

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        stats = [
            u.compute_directional_stats(_take_part(directions, s), f) for u, f, s in self.parts
        ]
        terms = [(each.score, each.information, each.information * each.leverage) for each in stats]
        score, information, weighted = np.sum(terms, axis=0)
        return DirectionalStatistics(score, information, weighted / np.maximum(information, TINY))

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        return np.sum(
            [u.compute_optimism(f, target_direction[s]) for u, f, s in self.parts], axis=0
        )

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        return np.sum(
            [
                u.compute_full_leverage_information(_take_part(directions, s), f)
                for u, f, s in self.parts
            ],
            axis=0,
        )


def _take_part(directions: Array, part: slice) -> Array:
    return np.ascontiguousarray(directions[..., part])
