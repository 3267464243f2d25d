"""A `PanelProblem`'s working variance, which allows for dependence between the periods."""

from typing import NamedTuple

import numpy as np

from wilks.arrays import TINY, Array
from wilks.inference.leverage import LeverageSummary
from wilks.problem import PanelProblem, Units, compute_leverage_inflation


class PanelVariance(NamedTuple):
    """One direction's working variance, and the clusters whose variance no residual shows."""

    variance: float  # P times Σd
    unobserved: float  # b, as their share of that variance
    unobserved_count: float  # how many equal clusters would have their shares


def measure_panel_variance(leverages: LeverageSummary, j: int) -> PanelVariance | None:
    """Return None unless the problem has a working covariance."""
    problem, point, direction = leverages.problem, leverages.point, leverages.directions[j]
    if not isinstance(problem, PanelProblem):
        return None
    if (variances := problem.compute_working_variances(direction)) is None or not variances.any():
        return None

    def get_leverages(units: Units) -> tuple[Array]:
        return (units.compute_directional_stats(direction[None], point.inverse).leverage[0],)

    stored = leverages.clusters
    leverage = (
        problem.unit_values(get_leverages, point)[0] if stored is None else stored.leverage[j]
    )
    observed = np.clip((1 - leverage) * compute_leverage_inflation(leverage), 0, 1)
    shares = (1 - observed) * variances / variances.sum()
    count = max(1.0, shares.sum() ** 2 / (shares @ shares + TINY))
    return PanelVariance(float(variances.sum()), float(shares.sum()), float(count))
