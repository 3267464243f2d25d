"""The sampling design that a mixed model's grouping factors imply."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wilks.arrays import TINY, Array, Indices
from wilks.fitting.sample import Sample, is_nested
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.linalg.effect_matrix import EffectFactorization
from wilks.problems.regression.mixed.solution import MixedSolution
from wilks.sampling.clusters import Clusters
from wilks.sampling.contrasts import VarianceEstimate
from wilks.sampling.design import SamplingDesign
from wilks.sampling.multiway import MAX_DIMENSIONS, MultiwayClusters
from wilks.terms.random import MIN_GROUPS


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossedFactors(MultiwayClusters):
    """Whitened rows are uncorrelated under the model, so a bootstrap can resample one factor.

    Attributes
    ----------
    resampled : int array
        The codes of the factor with most levels.
    members : tuple
        For each dimension, whether each of the model's factors is nested in it.
    grams : tuple of array
        The whitened columns' cross-products; then for each dimension, those once they are whitened
        again by the factors outside it.
    """

    resampled: Indices
    members: tuple[tuple[bool, ...], ...]
    grams: tuple[Array, ...] = ()

    def with_grams(self, solution: MixedSolution, columns: Array, weights: Array) -> Self:
        """Return the design for the whitened ``columns``, whose rows have these ``weights``."""
        weighted, roots = columns * weights, solution.maximum.factorization.roots
        grams, totals = [weighted @ columns.T], solution.matrix.transposed @ weighted.T
        for members in self.members:
            outside = [
                root * (not is_member) for root, is_member in zip(roots, members, strict=True)
            ]
            factorization = EffectFactorization(solution.matrix, outside, weights)
            scaled = factorization.scale_totals(totals)
            grams.append(grams[0] - scaled.T @ factorization.solve(scaled))
        return replace(self, grams=tuple(grams))

    def adjust_estimates(
        self, estimates: Sequence[VarianceEstimate], directions: Array
    ) -> Sequence[VarianceEstimate]:
        """Scale each dimension's excess to what reaches the estimate.

        Whitening by another factor spreads a shock to one cluster over the others, with the
        opposite sign. The total score has that cancellation, and the clusters' squares have not.
        """
        whole, *parts = (((directions @ gram) * directions).sum(axis=1) for gram in self.grams)
        adjusted, cells = list(estimates), estimates[-1].variance
        for j, part in enumerate(parts):
            excess = (estimates[j].variance - cells) * np.clip(part / (whole + TINY), 0, 1)
            adjusted[j] = estimates[j]._replace(variance=cells + excess)
        return adjusted

    def describe_units(self) -> dict[str, str]:
        return {"Clusters": f"{super().describe_units()['Clusters']}, the crossed groups"}

    def draw_weights(self, rng: np.random.Generator, counts: Array, size: int, kind: str) -> Array:
        weights = SamplingDesign.draw_weights(self, rng, np.ones(self.sizes[-1]), size, kind)
        return weights[:, self.resampled]

    def draw_signs(self, rng: np.random.Generator, counts: Array, size: int) -> Array:
        signs = SamplingDesign.draw_signs(self, rng, np.ones(self.sizes[-1]), size)
        return signs[:, self.resampled] * counts


def has_implicit_clusters(sample: Sample) -> bool:
    return isinstance(sample.sampling_design, Clusters) and sample.sampling_design.is_implicit


def cluster_crossed_factors(sample: Sample, frame: ModelFrame, groups: list[Factor]) -> Sample:
    """Make each factor that is nested in no other a dimension of the clusters."""
    if not has_implicit_clusters(sample):
        return sample
    outer: list[Factor] = []
    for group in sorted(groups, key=lambda each: len(each.levels)):
        if len(group.levels) >= MIN_GROUPS and not any(is_nested(group, o.codes) for o in outer):
            outer.append(group)
    if len(outer) < 2:
        return sample
    codes = [each.codes for each in outer[-MAX_DIMENSIONS:]]
    members = tuple(tuple(is_nested(group, each) for group in groups) for each in codes)
    design = CrossedFactors.from_dimensions(
        frame, codes, resampled=codes[-1].copy(), members=members
    )
    return replace(sample, sampling_design=design)
