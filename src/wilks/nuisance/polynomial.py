"""Removal of a constant or a line, the null models of the test of a kernel curve."""

from wilks.arrays import Array
from wilks.nuisance.positions import KernelPositions


class PolynomialResidualizer:
    """The residual from a constant (degree 0) or from a line in u (degree 1)."""

    def __init__(self, positions: KernelPositions, degree: int) -> None:
        self.positions = positions
        self.line = positions.centre_columns(positions.u) if degree else None

    def residualize(self, columns: Array) -> Array:
        residuals = self.positions.centre_columns(columns)
        if self.line is not None:
            weighted = self.positions.apply_weights(self.line)
            residuals -= (residuals @ weighted / (self.line @ weighted))[..., None] * self.line
        return residuals
