"""Confidence regions for several targets at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import chdtri
lazy from scipy.optimize import brentq

from wilks.arrays import TINY, Array
from wilks.errors import ConvergenceError, IdentificationError, OptionError
from wilks.options import format_level
from wilks.parallel.threads import limit_blas_threads


@dataclass(frozen=True)
class Region:
    """The values of some targets that a joint test does not reject.

    Attributes
    ----------
    center : pandas.Series
        The estimates of the table under "calibrated", and otherwise the maximizer.
    covariance : pandas.DataFrame
        Its covariance, which is the region's shape under "wald". NaN for a target whose variance
        the residuals cannot estimate.
    """

    center: pd.Series
    covariance: pd.DataFrame
    alpha: float
    method: str
    _test: Callable[[Array], float]

    def __repr__(self) -> str:
        names = ", ".join(self.center.index)
        return f"<{format_level(self.alpha)} {self.method} region for {names}>"

    @limit_blas_threads()
    def p_value(self, values: ArrayLike) -> float:
        """The p-value of one value for each target, in their order."""
        values = np.asarray(values, float)
        if values.shape != self.center.shape or not np.isfinite(values).all():
            raise OptionError(f"Give {len(self.center)} finite values, one for each target.")
        return self._test(values)

    def contains(self, values: ArrayLike) -> bool:
        """Whether the region holds one value for each target, in their order."""
        return not self.p_value(values) < self.alpha

    def boundary(self, points: int = 60) -> pd.DataFrame:
        """Points around a region of two targets, in order; NaN where it is unbounded."""
        if len(self.center) != 2:
            raise OptionError("Only a region of two targets has a boundary to draw. Use contains.")
        if self.covariance.isna().any(axis=None):
            return pd.DataFrame(np.nan, range(points), self.center.index)
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        rays = np.c_[np.cos(angles), np.sin(angles)] @ np.linalg.cholesky(self.covariance).T
        rows = [self.center.to_numpy() + self._find_boundary_distance(ray) * ray for ray in rays]
        return pd.DataFrame(rows, columns=self.center.index)

    def _find_boundary_distance(self, ray: Array) -> float:
        critical_value = np.sqrt(chdtri(2, self.alpha))

        def compute_excess(distance: float) -> float:
            # On this scale the p-value is nearly linear in the distance.
            p_value = self.p_value(self.center.to_numpy() + distance * ray) if distance else 1.0
            return float(np.sqrt(chdtri(2, max(p_value, TINY))) - critical_value)

        inside = 0.0
        try:
            for outside in 1.2 * critical_value * 1.5 ** np.arange(12):
                if compute_excess(outside) > 0:
                    return float(brentq(compute_excess, inside, outside, rtol=1e-6))
                inside = outside
        except ConvergenceError, IdentificationError:
            return np.nan
        return np.nan
