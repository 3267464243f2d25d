"""Row-level statistics along each smooth, which confirm a lack of fit or a smaller λ."""

from functools import cached_property

import numpy as np

from wilks.arrays import Array, Indices
from wilks.fitting.problem import PenalizedProblem
from wilks.problem import Point
from wilks.smoothing.variation import ColumnVariation, DistinctValues
from wilks.terms.term import Expandable, RowBins


class NeighbourSample:
    """A problem's rows in memory, or an evenly spaced sample of at most ``max_rows``."""

    def __init__(self, problem: PenalizedProblem, point: Point, max_rows: int) -> None:
        self.full_problem, self.point, self.max_rows = problem, point, max_rows
        self._distinct_values: dict[Expandable, list[DistinctValues]] = {}

    @cached_property
    def _subsample(self) -> tuple[PenalizedProblem, Indices | None]:
        problem, size = self.full_problem, self.full_problem.design.size
        if size <= self.max_rows and problem.partitions is None:
            return problem, problem.sample.cluster
        rows = np.arange(0, size, -(-size // self.max_rows))
        cluster = problem.sample.cluster
        return problem.take(rows), None if cluster is None else cluster[rows]

    @property
    def problem(self) -> PenalizedProblem:
        return self._subsample[0]

    @property
    def cluster(self) -> Indices | None:
        return self._subsample[1]

    def assign_cells(self, term: Expandable, halvings: int) -> RowBins:
        design = self.problem.design
        coef = self.point.coef[design.predictor.get_coef_slice(term)]
        return term.cells(design.inputs[term], coef, halvings)

    def measure_variation(self, term: Expandable, index: int) -> ColumnVariation:
        """That of `protected_columns[index]`, along whichever variable it varies least."""
        design, coef = self.problem.design, self.point.coef
        if term not in self._distinct_values:
            axes = term.positions(design.inputs[term], coef[design.predictor.coef_slices[term]])
            self._distinct_values[term] = [DistinctValues(u, self.cluster) for u in axes]
        contrast = self.full_problem.design.predictor.protected_columns[index]
        step = contrast.step @ self._steps[[*map(self.full_problem.names.index, contrast.names)]]
        blocks = (design.evaluate_block(rows, coef)[0] for rows in design.split_blocks())
        column = np.concatenate([jacobian.dot(step) for jacobian in blocks])
        variations = (values.measure_variation(column) for values in self._distinct_values[term])
        variation = min(variations, key=lambda v: v.independent_count)
        # A sample shows how many values there are only if it contains most of them twice.
        is_sampled = design.size < self.full_problem.design.size
        is_undersampled = is_sampled and 2 * variation.independent_count > design.size
        return variation._replace(independent_count=np.inf) if is_undersampled else variation

    @cached_property
    def _steps(self) -> Array:
        """The moves of the coefficients that each change one named parameter alone."""
        predictor, coef = self.full_problem.design.predictor, self.point.coef
        gradients = np.array([predictor.evaluate_standardized(n, coef)[1] for n in predictor.names])
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        return np.linalg.pinv(gradients / np.where(lengths > 0, lengths, 1)).T

    def find_local_clusters(self, term: Expandable, halvings: int) -> Indices | None:
        """The clusters, if each lies in a small part of a term's range, as a patient's visits do.

        Their rows are then neighbours for no fault of the basis. Not so if the clusters cut the
        range into stretches, as years do: only a cluster's own rows can show the seasons.
        """
        if self.cluster is None:
            return None
        bins = self.assign_cells(term, halvings).bins
        levels = [bins >> halving for halving in range(halvings)]
        pair_counts = np.array([len(np.unique(encode_pairs(self.cluster, b))) for b in levels])
        bin_counts = np.array([np.count_nonzero(np.bincount(b)) for b in levels])
        count = 1 + np.count_nonzero(np.diff(self.cluster))
        overlap = (pair_counts > count + bin_counts).any()
        narrow = pair_counts[-1] < count * bin_counts[-1] / term.copy_count / 2
        return self.cluster if pair_counts[0] < 2 * count or (overlap and narrow) else None


def encode_pairs(groups: Indices, bins: Indices) -> Indices:
    """One code for each pair of a group and a bin, the bin in its lower 32 bits."""
    return groups.astype(np.int64) << 32 | bins
