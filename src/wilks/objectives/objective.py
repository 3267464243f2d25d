"""The `Objective` interface, and the objective that sums a family over the rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

from wilks.arrays import Array, Indices
from wilks.losses.family import Derivatives, Family
from wilks.losses.gaussian import Gaussian


class RowBlock(NamedTuple):
    """The response, linear predictors, case weights and variance weights of some ``rows``."""

    rows: slice
    y: Array
    eta: Array
    weights: Array | None
    precision: Array | None


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    """The unpenalized objective function, for one ``family``.

    A row's contribution is the derivative of the objective by that row's case weight. For a sum
    over rows it is the row's own term; it is also defined where rows interact, as in risk sets.
    """

    family: Family

    @abstractmethod
    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        """Return each row's weighted contribution, and its derivatives in ``block.eta``.

        ``observed`` and ``slope`` are as in `Family.derivatives`.
        """

    def take(self, rows: Indices) -> Self:
        """Return the objective of the ascending ``rows``. Override it to subset per-row state."""
        return self


class FamilyObjective(Objective):
    """The weighted sum of a family's log likelihood over the rows."""

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        loss = self.family.derivatives(block.y, block.eta, observed=observed, slope=slope)
        return loss.with_weights(block.weights)


LEAST_SQUARES = FamilyObjective(Gaussian())
