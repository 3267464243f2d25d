"""Designs whose variance is built from sums of squared contrasts of the units' scores.

A variance estimator is |Cu|² for a linear map C and the units' scores u: totals by cluster,
deviations from a stratum's mean, or a replicate's deviation from the sample. Inference needs only
to apply C, and a few moments of CDCᵀ for a diagonal D (see `wilks.inference.design_effect`).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError
from wilks.parallel.partitions import map_shards
from wilks.sampling.design import SamplingDesign
from wilks.sampling.independent import IndependentRows

MIN_RETAINED_FRACTION = 0.25
"""With less of a variance left in the residuals, they cannot estimate it."""


class VarianceEstimate(NamedTuple):
    """One entry for each target."""

    variance: Array
    df: Array
    retained: Array  # the fraction of the variance that fitting leaves in the residuals


class Contrasts(ABC):
    """The map C. Units beyond ``unit_count``, which are random levels, are contrasts themselves."""

    unit_count: int

    @abstractmethod
    def _transform(self, totals: Array) -> Array:
        """Apply C to each row of ``totals``."""

    @abstractmethod
    def _sum_moments(self, variances: Array, losses: Array) -> Array:
        """As `compute_moments`, without the further units."""

    @property
    def is_identity(self) -> bool:
        return False

    def apply(self, totals: Array) -> Array:
        """Return the contrasts of ``totals``, which are functions by units, counts included."""
        contrasts, further = (
            self._transform(totals[:, : self.unit_count]),
            totals[:, self.unit_count :],
        )
        return np.hstack([contrasts, further]) if further.size else contrasts

    def apply_blocks(self, blocks: Sequence[Array]) -> Array:
        """`apply` to ``blocks`` of adjacent units."""
        return self.apply(np.hstack(blocks))

    def compute_moments(self, variances: Array, losses: Array) -> Array:
        """Return tr(A), tr(A²) and tr(LALᵀ), for A = C·diag(variances)·Cᵀ and contrasts L."""
        further = variances[self.unit_count :]
        own, rest = np.split(losses, [losses.shape[1] - len(further)], axis=1)
        moments = self._sum_moments(variances[: self.unit_count], own)
        return moments + _sum_diagonal_moments(further, rest)

    def compute_covariance(self, scores: Array, counts: Array | None) -> Array:
        contrasts = self.apply(scores if counts is None else scores * counts)
        return contrasts @ contrasts.T


@dataclass(frozen=True, eq=False)
class GroupSums(Contrasts):
    """Totals over groups of units. ``codes`` is None if each unit is a group."""

    unit_count: int
    codes: Indices | None
    group_count: int

    @property
    def is_identity(self) -> bool:
        return self.codes is None

    def apply_blocks(self, blocks: Sequence[Array]) -> Array:
        ends = np.cumsum([block.shape[1] for block in blocks])
        if self.codes is None or ends[-1] != self.unit_count or self.group_count > ends[0]:
            return super().apply_blocks(blocks)
        pairs = zip(blocks, np.split(self.codes, ends[:-1]), strict=True)
        return reduce(np.add, (sum_by_code(*pair, self.group_count) for pair in pairs))

    def _transform(self, totals: Array) -> Array:
        return totals if self.codes is None else sum_by_code(totals, self.codes, self.group_count)

    def _sum_moments(self, variances: Array, losses: Array) -> Array:
        return _sum_diagonal_moments(self._transform(variances[None])[0], losses)


def _sum_diagonal_moments(variances: Array, losses: Array) -> Array:
    return np.array([variances.sum(), variances @ variances, (losses**2 @ variances).sum()])


def sum_by_code(values: Array, codes: Indices, count: int) -> Array:
    """Return the totals of each row of ``values`` for each of ``count`` codes."""
    return np.array([np.bincount(codes, row, count) for row in values]).reshape(-1, count)


def gather_rows(values: Any) -> Any:
    """Return a copy of one value a row in memory, even if the rows are in partitions."""
    return np.concatenate(list(map_shards(np.asarray, values)))


@dataclass(frozen=True, eq=False, kw_only=True)
class ContrastDesign(SamplingDesign):
    """Units that are not independent. The default covariance is the design's own.

    Attributes
    ----------
    contrasts : tuple of Contrasts
        The estimators that `combine_estimates` makes one of.
    is_partitioned : bool
        The rows are in partitions, whose workers get the design without its ``contrasts``.
    """

    contrasts: tuple[Contrasts, ...]
    is_partitioned: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"contrasts": ()} if self.is_partitioned else {})

    def unclustered(self) -> IndependentRows:
        return IndependentRows()

    @property
    def is_unclustered(self) -> bool:
        return False

    @property
    def max_df(self) -> float:
        return self.get_reference_df() or np.inf

    @property
    def default_sandwich(self) -> str:
        return self.default_cov_type

    @property
    @abstractmethod
    def default_cov_type(self) -> str: ...

    def get_main_contrasts(self, cov_type: str) -> Sequence[Contrasts]:
        """Return the contrasts that must each show a target's variance, for ``cov_type`` to."""
        return self.contrasts

    def adjust_estimates(
        self, estimates: Sequence[VarianceEstimate], directions: Array
    ) -> Sequence[VarianceEstimate]:
        """Return the ``estimates`` along the ``directions``, less any known excess."""
        return estimates

    def combine_estimates(self, estimates: Sequence[VarianceEstimate]) -> VarianceEstimate:
        """Return the design's variance from the unbiased one of each of its ``contrasts``."""
        return estimates[0]._replace(df=np.minimum(estimates[0].df, self.max_df))

    def compute_total_variance(
        self, cov_type: str, scores: Array, counts: Array | None, reference: Array | None = None
    ) -> Array:
        if self.cov_types[cov_type].additive:
            return super().compute_total_variance(cov_type, scores, counts)
        return self.contrasts[0].compute_covariance(scores, counts)

    def draw_weights(self, rng: np.random.Generator, counts: Array, size: int, kind: str) -> Array:
        raise UnsupportedError(
            "The bootstrap resamples independent units, which this design does not have. Use the "
            f"default method, or cov_type='{self.default_cov_type}'."
        )

    def draw_signs(self, rng: np.random.Generator, counts: Array, size: int) -> Array:
        raise UnsupportedError(
            "The wild bootstrap needs independent units, which this design does not have. Use the "
            f"default method, or cov_type='{self.default_cov_type}'."
        )
