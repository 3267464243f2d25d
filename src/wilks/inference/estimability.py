"""Which targets have a variance that the residuals can estimate.

Fitting removes the fraction h_i of a unit's error from its residual. Where the units that determine
a target have h_i near 1, a robust variance is near zero whatever the true one is.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from wilks.arrays import Array, Mask
from wilks.errors import UnsupportedError
from wilks.inference.covariance import collect_scores, compute_covariance_and_sum, resolve_cov_type
from wilks.inference.design_effect import find_unestimable_contrasts, has_dependent_units
from wilks.inference.leverage import BATCH_SIZE, split_batches
from wilks.linalg.matrices import Factorization
from wilks.problem import HIGH_LEVERAGE, Point, Problem, Units

MAX_FULL_LEVERAGE_FRACTION = 0.01
"""The fraction of a target's information that may lie in directions of leverage 1."""

MAX_MEAN_LEVERAGE = 0.75
"""Above this, an estimator without a leverage correction gives under half the standard error."""

NEGLIGIBLE_LEVERAGE = 0.1
"""A block whose leverages are all below this is skipped."""

UNESTIMABLE = (
    "rests on a single {unit} of leverage 1 or nearly 1, whose variance no residual can show, so "
    "it has no standard error and its interval is unbounded."
)


def compute_checked_covariance(
    problem: Problem, point: Point, gradients: Array, directions: Array, cov_type: str | None
) -> tuple[Array, Mask]:
    """Return `compute_covariance` and `find_unestimable`, which share the sandwich's pass."""
    units, cov_type = resolve_cov_type(problem, cov_type)
    statistic = partial(_choose_statistic(units, cov_type), directions, point.inverse)
    matrix, sums = compute_covariance_and_sum(problem, point, gradients, cov_type, statistic)
    return matrix, find_unestimable(problem, point, directions, cov_type, sums)


def find_unestimable(
    problem: Problem,
    point: Point,
    directions: Array,
    cov_type: str | None,
    sums: Array | None = None,
) -> Mask:
    """Whether ``cov_type`` fails to estimate the variance along each direction a, with aᵀFa = 1.

    ``sums`` is the result of the first pass, if `compute_checked_covariance` has it already.
    """
    units, cov_type = resolve_cov_type(problem, cov_type)
    if cov_type == "nonrobust" or not len(directions):
        return np.zeros(len(directions), bool)
    kind, inverse = units.sampling_design.cov_types[cov_type], point.inverse
    if not kind.additive and has_dependent_units(units):
        return find_unestimable_contrasts(units, point, directions, cov_type)
    statistic = _choose_statistic(units, cov_type)
    if sums is None:
        # The problem's own units, such as time blocks, are similar and cheaper to examine.
        examined = units if kind.additive else problem
        sums = examined.map_units(partial(statistic, directions, inverse), point)
    if statistic is _sum_full_leverage:
        return sums > MAX_FULL_LEVERAGE_FRACTION
    # Σd_i exceeds 1 only for estimating equations, whose F_i are not symmetric.
    leverage, exposed = sums[1:] / np.maximum(sums[0], 1)
    mask = leverage > MAX_MEAN_LEVERAGE
    if not kind.additive and (high := leverage > MAX_MEAN_LEVERAGE / 3).any():
        missed = _compute_missed_fraction(units, point, directions[high], cov_type)
        mask[high] = missed > MAX_MEAN_LEVERAGE
    if (suspects := exposed > MAX_FULL_LEVERAGE_FRACTION).any():
        measure = partial(_sum_full_leverage, directions[suspects], inverse)
        mask[suspects] |= units.map_units(measure, point) > MAX_FULL_LEVERAGE_FRACTION
    return mask


def find_nested(problem: Problem, point: Point, directions: Array) -> Mask:
    """Which directions rest on a cluster's own fixed effect, whose noise no cluster shows."""
    if problem.sampling_design.nested is None or not len(directions):
        return np.zeros(len(directions), bool)
    information = problem.map_units(lambda u: u.compute_nested_information(directions), point)
    return information > MAX_FULL_LEVERAGE_FRACTION


def describe_unestimable(problem: Problem, cov_type: str | None) -> str:
    """The notice for a target that `find_unestimable` marks, without the target's name."""
    units, cov_type = resolve_cov_type(problem, cov_type)
    return UNESTIMABLE.format(unit=units.sampling_design.cov_types[cov_type].unit_name)


def validate_estimable(
    problem: Problem, point: Point, directions: Array, cov_type: str | None
) -> None:
    """Refuse a joint test that would divide by a variance that cannot be estimated."""
    if find_unestimable(problem, point, directions, cov_type).any():
        raise UnsupportedError(
            "The hypothesis depends on a row, cluster or period of leverage 1 or nearly 1, so its "
            f"{resolve_cov_type(problem, cov_type)[1]} covariance is singular or far too small. "
            "Use fewer restrictions, or cov_type='nonrobust' if the errors are independent."
        )


def _compute_missed_fraction(
    problem: Problem, point: Point, directions: Array, cov_type: str
) -> Array:
    """Return the fraction of each direction's variance that ``cov_type`` misses under the model.

    A total of scores loses bᵀF⁻¹b of its variance to the fit, where b is the total of F_i a.
    """
    design = problem.sampling_design
    power = design.cov_types[cov_type].power
    _, counts, reference = collect_scores(problem, point, directions, power)
    probes = point.inverse.compute_probes(BATCH_SIZE)

    def compute_loss(direction: Array, batch: Array) -> float:
        blocks = problem.map_units(lambda u: [u.apply_information(direction).dot(batch)], point)
        variance = design.compute_total_variance(cov_type, np.hstack(blocks), counts, reference)
        return float(variance.trace())

    batches = split_batches(probes)
    return np.array([sum(compute_loss(a, batch) for batch in batches) for a in directions])


def _choose_statistic(
    problem: Problem, cov_type: str
) -> Callable[[Array, Factorization, Units], Array]:
    """An estimator that corrects for leverage fails only where the leverage is 1."""
    kind = problem.sampling_design.cov_types[cov_type]
    return _sum_full_leverage if kind.additive and kind.power else _sum_leverages


def _sum_full_leverage(directions: Array, inverse: Factorization, units: Units) -> Array:
    batches = split_batches(directions)
    return np.concatenate([units.compute_full_leverage_information(b, inverse) for b in batches])


def _sum_leverages(directions: Array, inverse: Factorization, units: Units) -> Array:
    """For each direction Σd_i, Σd_i·h_i, and Σd_i over the units of high leverage."""
    if units.compute_leverage_bound(inverse) < NEGLIGIBLE_LEVERAGE:
        return np.zeros((3, len(directions)))
    count, sums = 1.0 if units.count is None else units.count, []
    for batch in split_batches(directions):
        _, information, leverage, *_ = units.compute_directional_stats(batch, inverse)
        weights = np.ones_like(leverage), np.minimum(leverage, 1), leverage > HIGH_LEVERAGE
        sums.append([np.vecdot(information, count * weight) for weight in weights])
    return np.hstack(sums)
