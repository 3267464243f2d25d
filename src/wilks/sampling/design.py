"""The interface of a sampling design. Its defaults are those of independent units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices

WEBB_WEIGHTS = np.sqrt([0.5, 1, 1.5, 0.5, 1, 1.5]) * [1, 1, 1, -1, -1, -1]

MIN_SIGN_UNITS = 12
"""Signs of fewer units give too few distinct replicates, so `WEBB_WEIGHTS` replace them."""


class CovarianceType(NamedTuple):
    """What a value of ``cov_type`` means."""

    unit_name: str  # what it takes as independent, for messages
    power: float = 0  # of (1 − leverage), by which the scores are divided
    df_corrected: bool = False  # scaled for the degrees of freedom used
    clustered: bool = False  # its scores are those of the design's units, and not of the rows
    additive: bool = True  # a sum over units, so that blocks of them can be taken one at a time
    requirement: str = ""  # completes "cov_type=... needs", for a design that lacks it
    centred: bool = False  # scaled by n/(n − 1), for the n units that were sampled


ROW_COV_TYPES = {
    "nonrobust": CovarianceType("row"),
    "HC0": CovarianceType("row"),
    "HC1": CovarianceType("row", df_corrected=True),
    "HC2": CovarianceType("row", 0.5),
    "HC3": CovarianceType("row", 1),
}


SURVEY = CovarianceType(
    "row", centred=True, requirement="a fit with one `cluster` at most, and no `time`."
)


class DesignInfo(NamedTuple):
    """What a design needs beyond the columns of the rows that are fitted."""

    sampled_counts: Mapping[str, float] = {}  # units by stratum, counted before rows were dropped
    replicate_scales: tuple[float, ...] = ()
    excluded_count: int = 0  # rows outside the subpopulation


def list_roles(roles: Iterable[str], option: str) -> list[str]:
    """Return the roles of an ``option`` that takes several columns: option, option[2], ..."""
    return [role for role in roles if role.partition("[")[0] == option]


class DesignFrame(Protocol):
    """The part of a model frame that a design reads. A role is the name of an option of `fit`."""

    @property
    def design_info(self) -> DesignInfo: ...
    @property
    def roles(self) -> Collection[str]: ...
    def get_extra_numeric(self, role: str) -> Array | None: ...
    def get_extra_factor(self, role: str) -> Any: ...
    def format_extra_label(self, role: str) -> str: ...
    def take(self, rows: Indices, /) -> Self: ...
    def sort_by_cluster(self, cluster: Any) -> Self: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class SamplingDesign(ABC):
    """How a sample's rows form units, and how those units depend on each other.

    Every array among the fields has one entry for each row. A problem may have further units
    after those of the rows, such as the levels of a crossed random effect.

    Attributes
    ----------
    cluster : int32 array, optional
        Each row's unit, as ascending codes without gaps. None if each row is a unit.
    nested : int32 array, optional
        The codes of the model's finest factor whose levels lie within the clusters.
    sampled_count : float, optional
        The number of units, with those whose rows were all dropped, if that was counted.
    nested_count : int
        The coefficients of the effects after '|' that lie within clusters, which CR1 leaves out.
    """

    cluster: Indices | None = None
    nested: Indices | None = None
    sampled_count: float | None = None
    nested_count: int = 0

    options: ClassVar[frozenset[str]]
    """The options of `fit` that together select this design."""

    unit_name: ClassVar[str]

    cov_types: ClassVar[Mapping[str, CovarianceType]] = ROW_COV_TYPES

    adapts_to_residuals: ClassVar[bool] = False
    """Whether the fit must call `adapt_to_residuals`, which costs a pass."""

    @classmethod
    def is_selected(cls, roles: Collection[str]) -> bool:
        """Whether the ``roles`` given to `fit` ask for this design."""
        return cls.options.issubset(roles)

    @classmethod
    def sort_rows[Frame: DesignFrame](cls, frame: Frame) -> Frame:
        """Return the frame in the row order that `from_frame` needs."""
        return frame

    @classmethod
    @abstractmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        """Read and validate the design of a frame from `sort_rows`."""

    @abstractmethod
    def unclustered(self) -> SamplingDesign:
        """Return the design with rows as its units."""

    @abstractmethod
    def describe_units(self) -> dict[str, str]:
        """Return the design's lines in the summary, by label."""

    def get_notices(self) -> tuple[str, ...]:
        """Return what the user should know about the design."""
        return ()

    def derive_weights(self, frame: DesignFrame) -> Array | None:
        """Return the rows' sampling weights, if the design implies some."""
        return None

    def adapt_to_residuals(self, residuals: Array) -> Self:
        """Return the design with its units chosen for the rows' weighted ``residuals``."""
        return self

    def get_unit_labels(self, get_row_labels: Callable[[], pd.Index], count: int) -> pd.Index:
        """Return the labels of the ``count`` units."""
        return pd.RangeIndex(count)

    @property
    def is_unclustered(self) -> bool:
        """Whether `unclustered` would change nothing."""
        return self.cluster is None

    @property
    def max_df(self) -> float:
        """A bound on any target's degrees of freedom, beyond what the units' leverages show."""
        return np.inf

    @cached_property
    def cluster_count(self) -> int | None:
        return None if self.cluster is None else int(self.cluster[-1]) + 1

    @property
    def default_sandwich(self) -> str:
        """The nearly unbiased sandwich over the units, on which the calibrated interval builds."""
        return "HC2" if self.cluster is None else "CR2"

    @property
    def default_cov_type(self) -> str:
        return self.default_sandwich

    def get_reference_df(self) -> float | None:
        """Return the degrees of freedom of a Wald statistic, or None for the model's own."""
        return None if self.cluster_count is None else self.cluster_count - 1.0

    def get_named_df(self, cov_type: str | None) -> float | None:
        """Return `get_reference_df` under one ``cov_type``, for a design whose types differ."""
        return self.get_reference_df()

    def compute_total_variance(
        self, cov_type: str, scores: Array, counts: Array | None, reference: Array | None = None
    ) -> Array:
        """Return the covariance of the totals over units of ``scores``, functions by units.

        ``counts`` says how often each unit occurs. If ``cov_type`` is not additive, ``reference``
        holds the scores of the reported parameters, on which any tuning is chosen so that one
        target's variance does not depend on the other targets.
        """
        return scores @ (scores if counts is None else scores * counts).T

    def sum_by_unit(self, values: Array) -> Array:
        """Return each unit's total of the rows' ``values``."""
        return values if self.cluster is None else np.bincount(self.cluster, values).astype(float)

    def draw_weights(self, rng: np.random.Generator, counts: Array, size: int, kind: str) -> Array:
        """Return ``size`` rows of unit weights with mean 1, each a mean over the unit's repeats."""
        if kind in ("pairs", "cluster"):
            return rng.multinomial(round(counts.sum()), counts / counts.sum(), size) / counts
        if (counts == 1).all():
            return rng.standard_exponential((size, len(counts)))
        return rng.standard_gamma(counts, (size, len(counts))) / counts

    def draw_signs(self, rng: np.random.Generator, counts: Array, size: int) -> Array:
        """Return ``size`` rows of wild bootstrap weights, each a sum over the unit's repeats."""
        shape = size, len(counts)
        if len(counts) == counts.sum() < MIN_SIGN_UNITS:
            return rng.choice(WEBB_WEIGHTS, shape)
        if (counts == 1).all():
            return rng.integers(2, size=shape) * 2.0 - 1
        return 2.0 * rng.binomial(counts.astype(int), 0.5, shape) - counts

    def renumber_clusters(self) -> Self:
        """Return the design of consecutive rows, with its clusters numbered from zero."""
        if self.cluster is None:
            return self
        return replace(self, cluster=self.cluster - self.cluster[0])


class DataclassInstance(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


def map_row_arrays[Record: DataclassInstance](
    record: Record, function: Callable[[Any], Any]
) -> Record:
    """Return a dataclass with ``function`` applied to each of its arrays, and its design's."""
    changes = {}
    for field in fields(record):
        if isinstance(value := getattr(record, field.name), SamplingDesign):
            changes[field.name] = map_row_arrays(value, function)
        elif hasattr(value, "shape"):
            changes[field.name] = function(value)
    return replace(record, **changes) if changes else record
