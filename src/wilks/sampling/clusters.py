"""Independent clusters, with any dependence within each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from wilks.errors import DataError
from wilks.sampling.design import ROW_COV_TYPES, SURVEY, DesignFrame, SamplingDesign
from wilks.sampling.independent import IndependentRows

CLUSTER_COV_TYPES = ROW_COV_TYPES | {
    name.replace("HC", "CR"): kind._replace(
        unit_name="cluster",
        clustered=True,
        requirement=f"clusters. Fit with one `cluster` column, or use '{name}'.",
    )
    for name, kind in ROW_COV_TYPES.items()
    if name != "nonrobust"
}


def read_clusters(frame: DesignFrame, role: str) -> Any:
    """Return the factor of a ``role``, or raise `DataError` if it has a single level."""
    factor = frame.get_extra_factor(role)
    if len(factor.levels) < 2:
        raise DataError(
            f"{frame.format_extra_label(role)} has only one cluster, and standard errors "
            "need at least two. Cluster at a finer level, or leave `cluster` out."
        )
    return factor


@dataclass(frozen=True, eq=False, kw_only=True)
class Clusters(SamplingDesign):
    """``is_implicit`` says that the clusters are the model's groups or strata, not the user's."""

    labels: tuple[str, ...] = ()
    is_implicit: bool = False

    options = frozenset({"cluster"})
    unit_name = "cluster"
    cov_types = CLUSTER_COV_TYPES | {"survey": SURVEY._replace(unit_name="cluster", clustered=True)}

    def __getstate__(self) -> dict[str, Any]:
        # Each pass over partitions sends the design to workers, which have no use for the labels.
        return vars(self) | ({} if isinstance(self.cluster, np.ndarray) else {"labels": ()})

    @classmethod
    def sort_rows[Frame: DesignFrame](cls, frame: Frame) -> Frame:
        return frame.sort_by_cluster(frame.get_extra_factor("cluster"))

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        factor, count = read_clusters(frame, "cluster"), frame.design_info.sampled_counts.get("")
        return cls(cluster=factor.codes.astype(np.int32), labels=factor.levels, sampled_count=count)

    def unclustered(self) -> IndependentRows:
        return IndependentRows()

    def describe_units(self) -> dict[str, str]:
        origin = ", the groups of re() or strata()" if self.is_implicit else ""
        return {"Clusters": f"{self.cluster_count}{origin}"}

    def get_unit_labels(self, get_row_labels: Callable[[], pd.Index], count: int) -> pd.Index:
        return pd.Index(self.labels)
