"""A survey whose design is given only by replicate weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import DataError, UnsupportedError
from wilks.sampling.contrasts import ContrastDesign, Contrasts
from wilks.sampling.design import ROW_COV_TYPES, CovarianceType, DesignFrame, list_roles

MAX_MEAN_DISCREPANCY = 0.5
"""A row's replicate weights average near its sampling weight. This bounds the mean relative gap."""

RANK_TOLERANCE = 1e-5
"""The relative singular value below which replicates are dependent, as in R's ``degf``."""

_REPLICATE = CovarianceType(
    "sampling unit", clustered=True, additive=False, requirement="`replicate_weights`."
)


@dataclass(frozen=True, eq=False)
class ReplicateDeviations(Contrasts):
    """``changes`` holds each replicate's weights over the sampling weights, less one."""

    unit_count: int
    changes: Array
    scales: Array

    def _transform(self, totals: Array) -> Array:
        return totals @ self.changes.T * np.sqrt(self.scales)

    def _sum_moments(self, variances: Array, losses: Array) -> Array:
        weighted = self.changes * np.sqrt(np.maximum(variances, 0))
        matrix = weighted @ weighted.T * np.sqrt(np.outer(self.scales, self.scales))
        return np.array([matrix.trace(), np.vdot(matrix, matrix), np.vdot(losses @ matrix, losses)])


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplicateWeights(ContrastDesign):
    """The units are the rows.

    "replicate" is linearized: it needs no refit, takes negative weights, and is consistent for
    quantiles under the jackknife too. "survey" refits each replicate, and centres the estimates
    at their mean, as R's survey does. "survey_mse" centres them at the sample's estimate.
    """

    _refits: dict[bytes, Array] = field(default_factory=dict)

    options = frozenset({"replicate_weights"})
    unit_name = "row"
    cov_types = ROW_COV_TYPES | dict.fromkeys(["replicate", "survey", "survey_mse"], _REPLICATE)
    default_cov_type = "replicate"

    @classmethod
    def from_frame(cls, frame: DesignFrame) -> Self:
        roles = list_roles(frame.roles, "replicate_weights")
        changes = np.array([frame.get_extra_numeric(role) for role in roles])
        weights = frame.get_extra_numeric("sampling_weights")
        weights = np.ones(changes.shape[1]) if weights is None else weights
        if np.abs(changes.mean(axis=0) - weights).sum() > MAX_MEAN_DISCREPANCY * weights.sum():
            raise DataError(
                f"`replicate_weights` average {changes.mean():.4g}, and do not match each row's "
                f"sampling weight, which averages {weights.mean():.4g}. Give `sampling_weights` on "
                "the same scale. If the replicates are factors, multiply them by those weights."
            )
        changes /= weights
        changes -= 1
        if not changes.any():
            raise DataError(
                "`replicate_weights` all equal the sampling weights. Check the columns."
            )
        scales = np.array(frame.design_info.replicate_scales)
        return cls(contrasts=(ReplicateDeviations(len(weights), changes, scales),))

    @property
    def _deviations(self) -> ReplicateDeviations:
        return cast(ReplicateDeviations, self.contrasts[0])

    @cached_property
    def _rank(self) -> int:
        changes = self._deviations.changes
        totals = changes.sum(axis=1)
        gram = changes @ changes.T + totals + totals[:, None] + changes.shape[1]
        return int(np.linalg.matrix_rank(gram, hermitian=True, rtol=RANK_TOLERANCE**2))

    def describe_units(self) -> dict[str, str]:
        count = len(self._deviations.scales)
        return {"Replicate weights": str(count), "Design df": f"{self.get_reference_df():.0f}"}

    def get_unit_labels(self, get_row_labels: Callable[[], pd.Index], count: int) -> pd.Index:
        return get_row_labels()

    def get_reference_df(self) -> float:
        return max(self._rank - 1.0, 1.0)

    def compute_refit_deviations(
        self, cov_type: str, coef: Array, refit: Callable[[Array], Array]
    ) -> Array:
        """Return the replicates' centred and scaled coefficients, one replicate a row."""
        deviations, key = self._deviations, coef.tobytes()
        if deviations.changes.min() < -1:
            raise _make_refit_error(cov_type, "some replicate weights are negative")
        if key not in self._refits:
            self._refits[key] = refit(deviations.changes + 1)
        coefs = self._refits[key]
        if failed := np.count_nonzero(np.isnan(coefs).any(axis=1)):
            raise _make_refit_error(cov_type, f"{failed} of them do not determine the model")
        centre = coef if cov_type == "survey_mse" else coefs[deviations.scales > 0].mean(axis=0)
        return (coefs - centre) * np.sqrt(deviations.scales)[:, None]


def _make_refit_error(cov_type: str, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"cov_type='{cov_type}' fits every replicate, and {cause}. Use the default method, or "
        "cov_type='replicate', which need no such fit."
    )
