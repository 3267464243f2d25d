"""The interface of likelihoods from which a baseline cancels, so that their rows interact."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.losses.family import Derivatives
from wilks.objectives.objective import Objective, RowBlock

MIN_INFORMATION_FRACTION = 1e-12
"""A column that keeps less of its uncentred information than this has only rounding error."""


class CentredRows(NamedTuple):
    """The rows x̃ as deviations from the rows that they are compared with, columns by rows.

    A row's score is residual·x̃ + ``score_offsets``, and its information is about weight·x̃x̃ᵀ plus
    the outer product of its offset.
    """

    columns: Array
    score_offsets: Array | None = None


class PartialEvaluation(ABC):
    """A partial likelihood at one value of the predictor. Its results are computed on first use."""

    loss: Derivatives
    """Each row's contribution for unit weight. The weighted criteria add up to the likelihood."""

    @property
    @abstractmethod
    def information(self) -> Array:
        """Minus the Hessian in the coefficients of the columns."""

    @property
    @abstractmethod
    def centred_rows(self) -> CentredRows: ...

    @abstractmethod
    def compute_log_det_slopes(self, whitener: Array) -> Array:
        """Return the derivative of tr(WFWᵀ) in each row's predictor, for W = ``whitener``."""


@dataclass(frozen=True, eq=False)
class PartialLikelihood(Objective):
    """An objective evaluated on all rows at once, since its Hessian in η is not diagonal."""

    @abstractmethod
    def evaluate(self, columns: Array, eta: Array, weights: Array | None) -> PartialEvaluation:
        """``columns`` is the dense model matrix, columns by rows."""

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        """``block`` must hold all rows."""
        evaluation = self.evaluate(np.empty((0, len(block.eta))), block.eta, block.weights)
        return evaluation.loss.with_weights(block.weights)
