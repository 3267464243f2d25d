"""The maximum of a marginal likelihood, by Newton's method with quasi-Newton updates.

θ is unconstrained, since a column of Λ may change its sign. A variance of zero is then a smooth
stationary point, which is a maximum or a saddle.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError
from wilks.fitting.mixed.likelihood import Evaluation, MarginalLikelihood
from wilks.fitting.mixed.quadrature import NODE_COUNTS, QuadratureLikelihood

TOLERANCE = 1e-9
"""Of the Newton decrement, which is the squared distance to the maximum in standard errors."""

STALLED_TOLERANCE = 1e-3
"""The decrement that is accepted once rounding error prevents any increase."""

QUADRATURE_TOLERANCES = {1: 1e-4, 2: 0.06}
"""For each dimension, nodes are added until they change the maximizer by less than this decrement.
That change is the error of the previous count, which is several times that of the last."""

MAX_ITERATIONS, MAX_HALVINGS, MAX_RESCALINGS = 200, 25, 4

DIFFERENCE_STEP = 1e-5
"""The relative step of the gradient's differences."""

MAX_DRIFT, MAX_FINAL_DRIFT = 0.3, 0.03
"""The relative change of θ after which the Hessian is computed anew; and that at the maximum."""

MIN_EIGENVALUE, SADDLE_EIGENVALUE = 1e-9, -1e-4
"""Of the information at a unit diagonal: a direction that is flat, and one that leads uphill."""


class Maximum(NamedTuple):
    evaluation: Evaluation
    information: Array


def compute_information(
    likelihood: MarginalLikelihood, centre: Evaluation, *, is_exact: bool = False
) -> Array:
    """Return minus the Hessian. Without ``is_exact``, the coefficients' block is approximate."""
    if centre.information is not None:
        return centre.information
    parameters, first = centre.parameters, 0 if is_exact else likelihood.coef_count
    information = np.empty((len(parameters), len(parameters)))
    for j in range(first, len(parameters)):
        moved = parameters.copy()
        moved[j] += (step := DIFFERENCE_STEP * np.copysign(max(1.0, abs(moved[j])), moved[j]))
        information[j] = (centre.gradient - likelihood.evaluate(moved).gradient) / step
    if first:
        information[:first, :first] = likelihood.approximate_coef_information(centre)
        information[:first, first:] = information[first:, :first].T
    return (information + information.T) / 2


def decompose_information(information: Array) -> tuple[Array, Array]:
    """Return eigenvalues d at a unit diagonal, and axes A with Aᵀ·information·A = diag(d)."""
    scales = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-12))
    values, vectors = np.linalg.eigh(information / scales / scales[:, None])
    return values, vectors / scales[:, None]


def compute_inverse_root(information: Array) -> Array:
    """Return R with RRᵀ = ``information``⁻¹, without the directions that the data leave open."""
    values, axes = decompose_information(information)
    is_determined = values > -SADDLE_EIGENVALUE
    return axes[:, is_determined] / np.sqrt(values[is_determined])


def maximize_likelihood(likelihood: MarginalLikelihood, start: Array, is_warm: bool) -> Maximum:
    """Return the maximum. ``is_warm`` says that ``start`` is that of a similar likelihood."""
    try:
        if isinstance(likelihood, QuadratureLikelihood):
            if not is_warm:
                start = _rescale(likelihood, likelihood.evaluate(start)).parameters
            return _refine_quadrature(likelihood, start)
        current = likelihood.evaluate(start)
        return _iterate_newton(likelihood, current if is_warm else _rescale(likelihood, current))
    except np.linalg.LinAlgError as error:
        raise _make_convergence_error() from error


def _make_convergence_error() -> ConvergenceError:
    return ConvergenceError(
        "The variances of the random effects did not converge, as when the response is constant "
        "within most groups. Remove a random term, or use `cluster` in its place."
    )


def _refine_quadrature(likelihood: QuadratureLikelihood, parameters: Array) -> Maximum:
    dimension = len(likelihood.pattern.indices[0])
    counts, tolerance = NODE_COUNTS[dimension], QUADRATURE_TOLERANCES[dimension]
    # A warm start first repeats the count before the one that confirmed the last maximum.
    first = max(0, int(np.searchsorted(counts, likelihood.node_count)) - 1)
    for index, likelihood.node_count in enumerate(counts[first:]):
        current = likelihood.evaluate(parameters)
        step = _compute_step(current.gradient, compute_information(likelihood, current))
        likelihood.error = float(step @ current.gradient) ** 0.5
        if likelihood.node_count == counts[-1] or (index and likelihood.error**2 < tolerance):
            break
        with suppress(ConvergenceError):
            rough = tolerance / 20 if index or first else 0.05
            parameters = _iterate_newton(likelihood, current, rough, True).evaluation.parameters
    return _iterate_newton(likelihood, current, min(tolerance**2, 1e-5))


def _rescale(likelihood: MarginalLikelihood, current: Evaluation) -> Evaluation:
    """Apply MacKay's fixed-point steps, which find the order of magnitude of each variance."""
    for _ in range(MAX_RESCALINGS):
        assert current.variance_ratios is not None
        parameters, is_diagonal = current.parameters.copy(), likelihood.pattern.is_diagonal
        factors = np.sqrt(np.clip(np.where(is_diagonal, current.variance_ratios, 1), 0.3, 1e4))
        parameters[likelihood.theta_slice] *= factors
        if (trial := try_parameters(likelihood, parameters)) is None or trial.value < current.value:
            break
        current = trial
        if np.abs(np.log(factors)).max() < 0.15:
            break
    return current


def try_parameters(likelihood: MarginalLikelihood, parameters: Array) -> Evaluation | None:
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        trial = likelihood.evaluate(parameters)
        if np.isfinite(trial.value) and np.isfinite(trial.gradient).all():
            return trial
    return None


def _compute_step(gradient: Array, information: Array) -> Array:
    values, axes = decompose_information(information)
    return axes @ (gradient @ axes / np.maximum(np.abs(values), MIN_EIGENVALUE))


def _search_line(
    likelihood: MarginalLikelihood, current: Evaluation, step: Array, halvings: int
) -> Evaluation | None:
    """Return the first increase along ``step``, which at most doubles θ or adds 1 to it."""
    theta, slope = current.parameters[likelihood.coef_count :], step @ current.gradient
    length = np.abs(step[likelihood.coef_count :]).max(initial=0) / (
        1 + np.abs(theta).max(initial=0)
    )
    step = step / max(1.0, length)
    for halving in range(halvings):
        trial = try_parameters(likelihood, current.parameters + step / 2**halving)
        if trial is None:
            continue
        # Near the maximum the gradient has more digits than the value.
        is_closer = 0 < slope < 0.1 and abs(step @ trial.gradient) < step @ current.gradient / 2
        if trial.value > current.value or (is_closer and trial.value > current.value - 0.05):
            return trial
    return None


def _iterate_newton(
    likelihood: MarginalLikelihood,
    current: Evaluation,
    tolerance: float = TOLERANCE,
    is_preliminary: bool = False,
) -> Maximum:
    """With ``is_preliminary``, the value and the gradient may disagree, so a stall is the end."""
    information, anchor = compute_information(likelihood, current), current
    halvings = 4 if is_preliminary else MAX_HALVINGS

    if not len(current.parameters):
        return Maximum(current, information)

    def measure_drift() -> float:
        old, new = (each.parameters[likelihood.coef_count :] for each in (anchor, current))
        return float((np.abs(new - old) / np.maximum(np.abs(new), 0.3)).max(initial=0))

    for iteration in range(MAX_ITERATIONS):
        step = _compute_step(current.gradient, information)
        decrement, trial = float(step @ current.gradient), None
        if decrement > tolerance:
            trial = _search_line(likelihood, current, step, halvings)
        is_current = anchor is current or (
            decrement <= tolerance and measure_drift() < MAX_FINAL_DRIFT
        )
        if trial is None and is_current:
            values, axes = decompose_information(information)
            if values[0] < SADDLE_EIGENVALUE:
                uphill = axes[:, 0] * np.copysign(1, axes[:, 0] @ current.gradient)
                trial = _search_line(likelihood, current, uphill, min(halvings, 8))
            if trial is None or trial.value < current.value + tolerance:
                if decrement > STALLED_TOLERANCE and not is_preliminary:
                    break
                return Maximum(current, information)
        previous, current = current, trial or current
        move, change = (
            current.parameters - previous.parameters,
            previous.gradient - current.gradient,
        )
        product = information @ move
        can_update = current.information is None and min(move @ change, move @ product) > 0
        if can_update and measure_drift() < MAX_DRIFT and iteration % 10 < 9:
            information = information + np.outer(change, change) / (move @ change)
            information -= np.outer(product, product) / (move @ product)
        else:
            information, anchor = compute_information(likelihood, current), current
    raise _make_convergence_error()
