"""The interface of a family with several linear predictors."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.losses.family import Family

DIFFERENCE_STEP = 1e-4
"""The step of central differences in a predictor, as a fraction of its scale."""


class LocalPredictors(NamedTuple):
    """The R combinations of the K predictors on which each row's likelihood depends.

    Row i has ``loadings[codes[i]] @ eta[:, i]``. Only the first combination may hold the first
    predictor, and it holds it with a loading of 1.
    """

    values: Array
    loadings: Array
    codes: Indices


class BoundaryFit(NamedTuple):
    """The simpler family that a fit tends to as one predictor diverges, and the notice of it."""

    family: Family
    notice: str


class MultiPredictorFamily(Family):
    """A distribution with K linear predictors, of which `extra_predictors` names all but the first.

    ``eta``, the residual and both results of `start` have the shape (K, n), and the weight
    (K, K, n). The criterion is the whole log likelihood. With ``observed=False`` the weight is
    positive semidefinite, and has the expectation of the observed one. No slope is needed. If the
    family is `censored`, ``y`` in `derivatives` has two rows: the times and the statuses.
    """

    canonical = False
    supports_partitions = False
    needs_full_rank = True

    can_separate = False
    """The likelihood can keep rising as some rows' predictors diverge."""

    is_mixture = False
    """A few rows' observed information can be far from their expected one, even at the maximum."""

    reports_observed_information = True
    """The named covariances invert the observed information, as the family's R package does."""

    constant_predictors: tuple[str, ...] = ()
    """The `extra_predictors` that take no formula."""

    mean_predictors: tuple[str, ...] = ()
    """The `extra_predictors` with formulas of their own on which `mean` depends."""

    natural_parameters: Mapping[str, Callable[[Array], Array]] = frozendict()
    """For a predictor without covariates, the inverse link that gives the parameter of its name."""

    max_local_predictors: int | None = None
    """The most predictors that `select_local_predictors` returns, if it has a limit."""

    mean_range = (-np.inf, np.inf)
    """The open interval that holds `mean`."""

    @property
    def has_conditional_likelihood(self) -> bool:
        return False

    @property
    def mean_name(self) -> str:
        return self.name

    @classmethod
    def get_inverse_links(cls) -> dict[str, Callable[[Array], Array]]:
        """None, since a saved file holds the family's name and options."""
        return {}

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """The prediction of each row, or one row of probabilities for each category."""

    def select_local_predictors(self, y: Array, eta: Array) -> LocalPredictors:
        """Return what `derivatives` takes as ``eta``. By default that is all predictors."""
        return LocalPredictors(eta, np.eye(len(eta))[None], np.zeros(eta.shape[1], np.int32))

    def compute_scales(self, eta: Array) -> Array:
        """Return the change of each predictor that is large, such as a location's scale."""
        return np.ones_like(eta)

    def compute_local_scales(self, eta: Array) -> Array:
        """Return `compute_scales` for the local predictors."""
        return self.compute_scales(eta)

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        """Return the limiting fit if a predictor has diverged in all rows; raise if it has none."""
        return None

    def differentiate_mean(self, eta: Array) -> Array:
        """Return the derivative of `mean` in each predictor, along a new first axis."""
        return _differentiate_centrally(self.mean, eta, self.compute_scales(eta))

    def differentiate_weight(self, y: Array, eta: Array, *, observed: bool) -> Array:
        """Return the derivative of the weight in each local predictor, along a new first axis."""

        def compute_weight(shifted: Array) -> Array:
            return self.derivatives(y, shifted, observed=observed).weight

        return _differentiate_centrally(compute_weight, eta, self.compute_local_scales(eta))


def _differentiate_centrally(
    function: Callable[[Array], Array], eta: Array, scales: Array
) -> Array:
    slopes = []
    for index, step in enumerate(DIFFERENCE_STEP * scales):
        below, above = eta.copy(), eta.copy()
        below[index] -= step
        above[index] += step
        slopes.append((function(above) - function(below)) / (above[index] - below[index]))
    return np.array(slopes)


def stack_start(row_count: int, *pairs: tuple[Array | float, Array | float]) -> tuple[Array, Array]:
    """Return the result of `start` from each predictor's initial value and weight."""
    values, weights = (
        [np.broadcast_to(v, row_count) for v in part] for part in zip(*pairs, strict=True)
    )
    return np.array(values, float), np.array(weights, float)
