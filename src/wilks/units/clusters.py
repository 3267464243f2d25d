"""Units that are clusters of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.linalg.group_totals import GroupTotals
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.kernels import RUN_ROWS
from wilks.linalg.lanczos import apply_matrix_function
from wilks.linalg.lane_kernels import sum_by_sorted_group
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.problem import (
    FULL_LEVERAGE,
    HIGH_LEVERAGE,
    MAX_LEVERAGE,
    ClusterLoadings,
    DirectionalStatistics,
    HigherOrderTerms,
    StandardizedUnits,
    Units,
)
from wilks.units.rows import (
    MAX_APPROXIMATE_LEVERAGE,
    RowUnits,
    compute_leverage_adjustment,
    find_dominant_units,
    invert_capped,
)

SCORE_TOLERANCE = 1e-9
OPTIMISM_TOLERANCE = 1e-7
PROJECTION_TOLERANCE = 1e-6
ADJUSTMENT_TOLERANCE = 1e-3
HIGHER_ORDER_TOLERANCE = 1e-2
"""Lanczos tolerances, from reported standard errors down to corrections of corrections."""

NEGLIGIBLE_LEVERAGE = 0.005
"""The search for leverage 1 skips clusters below this, which bounds what they could add."""

NESTED_TOLERANCE = 1e-8
"""A smaller fraction of a target's information in the nested effects is rounding error."""

MIN_CURVATURE_CHANGE = 0.002
MIN_SLOPE_CHANGE = 0.01
"""A cluster is left out exactly only if the profile's curvature or slope can change so much."""


@dataclass
class ClusterUnits(Units):
    """Sums of adjacent rows.

    Attributes
    ----------
    cluster : int32 array
        Each row's cluster, ascending from zero without gaps.
    nested : int array, optional
        Each row's level of a fixed effect that lies within its cluster, or -1 for none.
    prior : array, optional
        Sampling weights. With them CR2 is estimatr's, whose working model is that the rows
        had equal variance before weighting, and which needs ``prior_gram()``, the sum of
        prior·F_i over all rows.
    """

    rows: RowUnits
    cluster: Indices
    nested: Indices | None = None
    prior: Array | None = None
    prior_gram: Callable[[], InformationMatrix] | None = None

    @property
    def criterion(self) -> Array:
        return self._sum_by_cluster(self.rows.values, self.rows.counts)

    def compute_scores(self, inverse: Factorization, power: float = 0) -> GroupTotals:
        z, sqrt_weight = self._pearson, self._sqrt_weight
        if power == 0.5 and self.prior is not None:
            sqrt_prior = np.sqrt(self.prior)
            z, sqrt_weight = z / sqrt_prior, sqrt_weight * sqrt_prior
            operator = partial(self._apply_residual_covariance, inverse)
        else:
            operator = partial(self._apply_residual_maker, inverse, None)
        if power:
            adjust = partial(compute_leverage_adjustment, power=power)
            z = apply_matrix_function(adjust, operator, z, self.cluster, SCORE_TOLERANCE)
        return self._compute_totals(sqrt_weight * z)

    def apply_information(self, direction: Array) -> GroupTotals:
        return self._compute_totals(self._sqrt_weight**2 * self.rows.jacobian.dot(direction))

    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        t = self._project_rows(directions)
        tau, information, leverage = self._compute_leverages(t, inverse)
        score = self._sum_by_cluster(tau, self._pearson)
        stats = DirectionalStatistics(score, information, leverage)
        terms = self._compute_row_higher_order(directions, t, inverse) if higher_order else None
        if terms is None or not self.rows.adjusted:
            return stats._replace(higher_order=terms)
        deleted, influential = tau.copy(), self._find_influential(stats, inverse)
        for i in np.flatnonzero(influential.any(axis=1)):
            corrected = self._solve_leave_one_out(tau[i], inverse, tau[i], ADJUSTMENT_TOLERANCE)
            deleted[i] = np.where(influential[i][self.cluster], corrected, tau[i])
        deleted += tau * self._nested_leverage_odds
        adjusted = self._sum_by_cluster(deleted, self._pearson)
        slope = terms.optimism_slope + (adjusted - score).sum(axis=1)
        curvature = terms.optimism_curvature + np.einsum("ki,ki->k", deleted - tau, tau)
        terms = terms._replace(optimism_slope=slope, optimism_curvature=curvature)
        return stats._replace(higher_order=terms, adjusted_score=adjusted)

    def standardize(
        self, statistics: DirectionalStatistics, directions: Array
    ) -> StandardizedUnits:
        units, rows = super().standardize(statistics, directions), self.rows
        t = self._project_rows(directions)
        sums = self._sum_by_cluster(t, self._sqrt_weight**2)
        row_z2 = float(self._pearson @ self._pearson)
        units = units._replace(loadings=ClusterLoadings(sums**2, row_z2, float(rows.counts.sum())))
        if (squared_skewness := rows.compute_squared_skewness()) is None:
            return units
        squares = np.square(t)
        weight = rows.counts * rows.weight**2 * squared_skewness
        return units._replace(row_kurtosis=np.einsum("ji,ji,i->j", squares, squares, weight))

    def compute_nested_information(self, directions: Array) -> Array:
        if self.nested is None:
            return super().compute_nested_information(directions)
        return self._sum_mean_information(self._sqrt_weight * self.rows.jacobian.dot(directions))

    def compute_information(self, directions: Array, inverse: Factorization) -> Array:
        return self._sum_by_cluster(self.rows.jacobian.dot(directions) ** 2, self._sqrt_weight**2)

    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        z, tau = self._pearson, self._sqrt_weight * self.rows.jacobian.dot(target_direction)
        excess = self._solve_leave_one_out(z, inverse, tau, OPTIMISM_TOLERANCE) - z
        excess += z * self._nested_leverage_odds
        optimism = self._sum_by_cluster(excess, z)
        if self.rows.offset is None:
            return optimism
        return optimism + self._sum_by_cluster(self.rows.offset.value, np.ones(len(z)))

    def compute_leverage_bound(self, inverse: Factorization) -> float:
        """Return the largest trace of a cluster's hat matrix."""
        traces = self._sum_by_cluster(self.rows.compute_leverage(inverse), self.rows.counts)
        return float(traces.max())

    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        information = np.zeros(len(directions))
        # A nested fixed effect makes the bound at least 1.
        if self.nested is None and self.compute_leverage_bound(inverse) < HIGH_LEVERAGE:
            return information
        _, shares, leverage = self._compute_leverages(self.rows.jacobian.dot(directions), inverse)
        if not inverse.has_exact_leverages:
            # Only an exact leverage can be told from 1.
            dominant = find_dominant_units(shares, leverage)
            leverage = leverage * np.isin(np.arange(leverage.shape[1]), dominant)
            inverse = inverse.refine(len(dominant))
        for i in np.flatnonzero(leverage.max(axis=1) > HIGH_LEVERAGE):
            rows, cluster = self._select_rows((leverage[i] > NEGLIGIBLE_LEVERAGE)[self.cluster])
            jacobian, sqrt_weight = self.rows.jacobian.take(rows), self._sqrt_weight[rows]
            tau = sqrt_weight * jacobian.dot(directions[i])
            operator = partial(_apply_residual_maker, jacobian, sqrt_weight, cluster, inverse)
            information[i] = tau @ _project_full_leverage(operator, tau, cluster)
        return information

    def _project_rows(self, directions: Array) -> Array:
        """Return t = Ja, cached for the last ``directions``."""
        if vars(self).get("_projection", (None,))[0] is not directions:
            self._projection = directions, self.rows.jacobian.dot(directions)
        return self._projection[1]

    def _compute_leverages(self, t: Array, inverse: Factorization) -> tuple[Array, Array, Array]:
        """Return the whitened t = Ja, and each cluster's d and h along the directions a."""
        jacobian, tau = self.rows.jacobian, t * self._sqrt_weight
        information = self._sum_by_cluster(t * tau, self._sqrt_weight)
        norms = jacobian.compute_group_norms(inverse, self._sqrt_weight * tau, self.cluster)
        leverage = norms / np.maximum(information, TINY)
        if inverse.has_exact_leverages:
            return tau, information, leverage
        np.minimum(leverage, MAX_APPROXIMATE_LEVERAGE, out=leverage)
        if len(dominant := find_dominant_units(information, leverage)):
            rows, cluster = self._select_rows(np.isin(self.cluster, dominant))
            scales, exact = self._sqrt_weight[rows] * tau[:, rows], inverse.refine(len(dominant))
            norms = jacobian.take(rows).compute_group_norms(exact, scales, cluster)
            leverage[:, dominant] = norms / np.maximum(information[:, dominant], TINY)
        return tau, information, leverage

    def _select_rows(self, mask: Mask) -> tuple[Indices, Indices]:
        """Return the rows of some whole clusters, and those clusters numbered from zero."""
        rows = np.flatnonzero(mask)
        return rows, np.unique_inverse(self.cluster[rows]).inverse_indices.astype(np.int32)

    def _depends_on_nested_effects(self, tau: Array) -> bool:
        """Whether a target, such as an average effect, depends on effects nested in clusters."""
        if self.nested is None and self.rows.offset is None:
            return False
        return bool(self._sum_mean_information(tau) > NESTED_TOLERANCE * (tau @ tau))

    def _sum_mean_information(self, tau: Array) -> Array:
        """Return the part of Σtau² that lies in the clusters' means."""
        sums = self._sum_by_cluster(tau, self._sqrt_weight)
        return (sums**2 / self._sum_by_cluster(self._sqrt_weight, self._sqrt_weight)).sum(axis=-1)

    @cached_property
    def _sqrt_weight(self) -> Array:
        return np.sqrt(np.maximum(self.rows.weight * self.rows.counts, TINY))

    @cached_property
    def _pearson(self) -> Array:
        return self.rows.residual * self.rows.counts / self._sqrt_weight

    @cached_property
    def _nested_leverage_odds(self) -> Array | float:
        """h/(1 − h) for each row's hat value h in a fixed effect that lies within its cluster.

        A cluster's score for that effect is zero, so only its rows reveal the optimism.
        """
        if self.nested is None:
            return 0.0
        totals = np.bincount(self.nested + 1, self._sqrt_weight**2)
        totals[0] = np.inf
        leverage = self.rows.weight / totals[self.nested + 1]
        return leverage / (1 - np.minimum(leverage, MAX_LEVERAGE))

    @property
    def _sizes(self) -> Indices:
        return np.bincount(self.cluster)

    def _find_influential(self, stats: DirectionalStatistics, inverse: Factorization) -> Mask:
        """Flag the clusters whose deletion could change the profile's curvature or slope.

        Each cluster is tested alone, so that the result does not depend on the row blocks.
        """
        sizes, z = self._sizes, self._pearson
        nuisance = np.maximum(stats.leverage - stats.information, 0)
        min_curvature = MIN_CURVATURE_CHANGE * np.minimum(sizes / 2**15, 1)
        min_squared_slope = MIN_SLOPE_CHANGE**2 * self._sum_by_cluster(z, z) / sizes
        # A shock to the whole cluster makes its score large in other directions than the target's.
        norms = self.compute_scores(inverse).compute_squared_norms(inverse)
        changes_slope = nuisance * norms > min_squared_slope
        return changes_slope | (stats.information * nuisance > min_curvature)

    def _compute_row_higher_order(
        self, directions: Array, t: Array, inverse: Factorization
    ) -> HigherOrderTerms | None:
        """Leave out whole clusters, or single rows if effects are nested in the clusters."""
        rows = self.rows
        by_rows = self.nested is not None or (rows.offset and rows.offset.is_prior.all())
        if by_rows or rows.slope is None or not rows.adjusted:
            return rows.compute_higher_order(t, inverse)
        deleted = self._solve_leave_one_out(self._pearson, inverse, None, HIGHER_ORDER_TOLERANCE)
        scale = self._sqrt_weight * deleted
        optimism = float(self._compute_totals(scale).compute_squared_norms(inverse).sum())
        shifts = rows.jacobian.apply_group_covariance(inverse, scale, self.cluster)
        target_shifts = self._sum_by_cluster(t, scale)
        return compute_constrained_higher_order(
            rows, self.cluster, t, inverse, shifts, target_shifts, optimism
        )

    def _sum_by_cluster(self, values: Array, scale: Array) -> Array:
        """Return each cluster's sum of values·scale, for a vector or for each row of a matrix."""
        vectors, count = np.atleast_2d(values), int(self.cluster[-1]) + 1
        if len(self.cluster) < RUN_ROWS * count:
            sums = sum_by_sorted_group(*map(np.ascontiguousarray, (vectors, scale)), self.cluster)
        else:
            sums = JacobianBlock.from_dense(vectors).sum_by_group(scale, self.cluster, count).T
        return sums.reshape(*values.shape[:-1], -1)

    def _compute_totals(self, scale: Array) -> GroupTotals:
        return self.rows.jacobian.compute_totals(scale, self.cluster)

    def _apply_residual_maker(self, inverse: Factorization, tau: Array | None, z: Array) -> Array:
        """Return (I − H)z, with the whitened target column ``tau`` projected out of H."""
        out = _apply_residual_maker(self.rows.jacobian, self._sqrt_weight, self.cluster, inverse, z)
        return out if tau is None else out + tau * self._sum_by_cluster(tau, z)[self.cluster]

    def _apply_residual_covariance(self, inverse: Factorization, z: Array) -> Array:
        """Multiply ``z`` by the covariance of each cluster's unweighted residuals."""
        assert self.prior is not None and self.prior_gram is not None
        unweighted = self._sqrt_weight / np.sqrt(self.prior)
        weighted = unweighted * self.prior
        apply = partial(self.rows.jacobian.apply_group_covariance, inverse, group=self.cluster)
        squared = apply(unweighted * z, meat=self.prior_gram())
        return z + unweighted * (squared - apply(weighted * z)) - weighted * apply(unweighted * z)

    def _solve_leave_one_out(
        self, z: Array, inverse: Factorization, tau: Array | None, tolerance: float
    ) -> Array:
        """Return (I − H)⁻¹z for the nuisance's hat matrix H, with its eigenvalues capped."""
        nested_part: Array | float = 0.0
        if tau is not None and self._depends_on_nested_effects(tau):
            # Constraining the target gives nested effects a score, but they leave with the cluster.
            operator = partial(self._apply_residual_maker, inverse, None)
            nested_part = _project_full_leverage(operator, z, self.cluster)
            tau = tau - _project_full_leverage(operator, tau, self.cluster)
        operator = partial(self._apply_residual_maker, inverse, tau)
        invert = partial(invert_capped, is_exact=inverse.has_exact_leverages)
        z = apply_matrix_function(invert, operator, z - nested_part, self.cluster, tolerance)
        return nested_part + z


def _apply_residual_maker(
    jacobian: JacobianBlock, sqrt_weight: Array, cluster: Indices, inverse: Factorization, z: Array
) -> Array:
    """Return (I − H)z for the clusters' diagonal blocks H of the hat matrix."""
    return z - sqrt_weight * jacobian.apply_group_covariance(inverse, sqrt_weight * z, cluster)


def _project_full_leverage(operator: Callable[[Array], Array], z: Array, cluster: Indices) -> Array:
    """Project ``z`` on each cluster's directions of leverage 1. ``operator`` applies I − H."""

    def indicate_null(eigenvalues: Array) -> Array:
        return (eigenvalues < 1 - FULL_LEVERAGE).astype(float)

    return apply_matrix_function(indicate_null, operator, z, cluster, PROJECTION_TOLERANCE)


def compute_constrained_higher_order(
    rows: RowUnits,
    cluster: Indices,
    t: Array,
    inverse: Factorization,
    shifts: Array,
    target_shifts: Array,
    optimism: float,
) -> HigherOrderTerms | None:
    """Return the terms of clusters whose deletion moves their rows' predictors by ``shifts``.

    A profile constrains its target, so the part due to ``target_shifts`` is removed. With few
    clusters that can be most of the total.
    """
    terms = rows.compute_higher_order(t, inverse, shifts - t * target_shifts.take(cluster, axis=1))
    return terms and terms._replace(
        optimism=optimism - np.einsum("jg,jg->j", target_shifts, target_shifts),
        hat_trace=terms.hat_trace - np.einsum("ji,ji,i->j", t, t, rows.weight * rows.counts),
    )
