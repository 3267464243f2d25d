"""Harrell's concordance, with its infinitesimal jackknife standard error."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from wilks.arrays import Array, Indices
from wilks.errors import DataError
from wilks.inference.interval import compute_critical_value
from wilks.linalg.kernels import jit
from wilks.losses.partial import Cox
from wilks.model import Model
from wilks.objectives.risk_sets import build_risk_sets
from wilks.queries.survival.curves import get_follow_up_times, require_survival_model
from wilks.queries.survival.variance import SurvivalVariance

PREDICTOR_DECIMALS = 10
"""Predictors that agree to so many decimals are tied, since equal rows can differ by rounding."""


def compute_concordance(fitted: Model, alpha: float) -> pd.Series:
    """Implement `Fit.concordance`."""
    model = require_survival_model(fitted, "concordance")
    sample, design = model.sample, model.problem.sampling_design
    assert sample.status is not None
    eta = np.atleast_2d(model.model_matrix.predict(model.point.coef))[0]
    # The other families' predictor is a log time, which falls as the hazard rises.
    risk = np.round(eta if isinstance(model.family, Cox) else -eta, PREDICTOR_DECIMALS)
    follow_up = get_follow_up_times(model), sample.status > 0, sample.entry, sample.stratum
    sets, weights = build_risk_sets(*follow_up, None), sample.total_weight
    weights = np.ones(len(eta)) if weights is None else weights
    ranks = np.unique_inverse(risk).inverse_indices[sets.sources]
    is_event = (sets.signs > 0) & follow_up[1][sets.sources]
    # Tied events are not compared, so they form one batch.
    is_first, item_weights = ~is_event, weights[sets.sources]
    is_first[sets.starts] = True
    batches, segments = np.cumsum(is_first), np.cumsum(np.r_[0, sets.links[:-1] == 0])
    reverse = (a[::-1].copy() for a in (ranks, item_weights * sets.signs, batches, segments))
    as_event = _compare_with_earlier(*reverse)[:, ::-1] * is_event
    at_risk = _compare_with_earlier(ranks, item_weights * is_event, batches, segments) * sets.signs
    excess, pair_weight = as_event @ item_weights
    if not pair_weight > 0:
        raise DataError("No row outlives an event in its stratum, so there is no pair to compare.")
    by_item = as_event[0] - at_risk[0] - excess / pair_weight * (as_event[1] + at_risk[1])
    influence = np.bincount(sets.sources, by_item / (2 * pair_weight), len(eta))
    cov_type = design.default_cov_type
    variance = SurvivalVariance(model.problem, model.point, {"CR2": "CR0"}.get(cov_type, cov_type))
    estimate = (1 + excess / pair_weight) / 2
    error = np.sqrt(variance.compute_row_covariance(influence[None])[0][0, 0])
    limits = np.full(2, np.nan)
    if 0 < estimate < 1:
        half_width = compute_critical_value(variance.df, alpha) * error / estimate / (1 - estimate)
        limits = expit(logit(estimate) + np.array([-half_width, half_width]))
    return pd.Series([estimate, error, *limits], ["estimate", "std_error", "lower", "upper"])


@jit
def _compare_with_earlier(
    ranks: Indices, weights: Array, batches: Indices, segments: Indices
) -> Array:
    """Return the weight of lower less higher ranks, and of all, in a segment's earlier batches."""
    out, tree = np.empty((2, ranks.size)), np.zeros(ranks.size + 2)  # a Fenwick tree
    added = removed = 0
    total = 0.0
    for i in range(ranks.size):
        while batches[added] != batches[i] or segments[removed] != segments[i]:
            is_added = batches[added] != batches[i]
            item = added if is_added else removed
            added, removed = added + is_added, removed + (not is_added)
            weight, node = weights[item] if is_added else -weights[item], ranks[item] + 1
            total += weight
            while node < tree.size:
                tree[node] += weight
                node += node & -node
        balance = -total
        for node in (ranks[i], ranks[i] + 1):
            while node:
                balance += tree[node]
                node -= node & -node
        out[0, i], out[1, i] = balance, total
    return out
