"""A family's log likelihood, averaged over normal random effects by Gauss-Hermite quadrature."""

from dataclasses import dataclass

import numpy as np

from wilks.arrays import Array, Indices
from wilks.losses.family import Derivatives, Family
from wilks.objectives.objective import Objective, RowBlock

QUADRATURE_NODES, QUADRATURE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
NODE_PROBABILITIES = QUADRATURE_WEIGHTS / QUADRATURE_WEIGHTS.sum()


def average_derivatives(
    family: Family, y: Array, eta: Array, random_effect_sd: Array, *, observed: bool, slope: bool
) -> Derivatives:
    """Return the mean derivatives for a predictor that is Normal(eta, random_effect_sd²)."""
    sums = np.zeros((3 + slope, len(y)))
    for node, probability in zip(QUADRATURE_NODES, NODE_PROBABILITIES, strict=True):
        loss = family.derivatives(y, eta + node * random_effect_sd, observed=observed, slope=slope)
        for total, part in zip(sums, loss, strict=False):
            total += probability * np.asarray(part)
    return Derivatives(*sums)


@dataclass(frozen=True, eq=False)
class AveragedObjective(Objective):
    """The variational objective. ``random_effect_sd`` is that of each row's summed effects."""

    random_effect_sd: Array

    def differentiate(self, block: RowBlock, *, observed: bool, slope: bool) -> Derivatives:
        arguments = self.family, block.y, block.eta, self.random_effect_sd[block.rows]
        loss = average_derivatives(*arguments, observed=observed, slope=slope)
        return loss.with_weights(block.weights)

    def take(self, rows: Indices) -> AveragedObjective:
        return AveragedObjective(self.family, self.random_effect_sd[rows])
