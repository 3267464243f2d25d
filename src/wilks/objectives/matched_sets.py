"""The likelihood of binary responses, given the number of cases in each matched set.

Shift a set's predictors so that independent responses with probabilities p have the observed total
m as their mean. The likelihood is theirs divided by P(total = m), which is a Fourier sum over
φ(θ) = Π(1 − p + p·exp(iθ)). At each frequency the responses are independent with the complex
probabilities u = p·exp(iθ)/(1 − p + p·exp(iθ)), so their moments are such sums too. At most 24
frequencies reach double precision, so the cost is linear in the size of a set.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.kernels import jit
from wilks.losses.family import Derivatives
from wilks.objectives.partial import CentredRows, PartialEvaluation, PartialLikelihood
from wilks.sampling.design import map_row_arrays

PERIOD_DEVIATIONS, MIN_PERIOD = 8, 10
"""The Fourier sum adds totals a period apart. So far from m, the probability is below 1e-15."""

MAX_LOG_DECAY, MAX_FREQUENCIES = 38, 24
"""Frequencies at which −log|φ| exceeds the first are omitted, which leaves at most the second."""

MAX_SHIFT_STEPS, SHIFT_TOLERANCE = 100, 1e-9
"""The limits of the search for a set's shift, on which the likelihood does not depend."""


class SetLayout(NamedTuple):
    """The rows in the ``order`` of their sets, and each set's bounds, members and cases."""

    order: Indices
    bounds: Indices
    y: Array
    sizes: Array
    totals: Array
    case_counts: Array


@dataclass(frozen=True, eq=False)
class MatchedLikelihood(PartialLikelihood):
    """Row i stands for ``sizes[i]`` members of set ``stratum[i]``, the fraction ``y[i]`` cases.

    The case weights are ``sizes`` times a weight that is constant within each set.
    """

    y: Array
    sizes: Array
    stratum: Indices

    @cached_property
    def layout(self) -> SetLayout:
        order = np.argsort(self.stratum, kind="stable")
        bounds = np.flatnonzero(np.diff(self.stratum[order], prepend=-1, append=-1))
        y, sizes = self.y[order], self.sizes[order]
        totals, case_counts = np.add.reduceat([sizes, sizes * y], bounds[:-1], axis=1)
        return SetLayout(order, bounds, y, sizes, totals, np.round(case_counts))

    def evaluate(self, columns: Array, eta: Array, weights: Array | None) -> MatchedEvaluation:
        set_weights = np.ones(len(eta)) if weights is None else weights / self.sizes
        return MatchedEvaluation(self, columns, eta, set_weights)

    def take(self, rows: Indices) -> Self:
        return map_row_arrays(self, lambda array: array[rows])


class MatchedEvaluation(PartialEvaluation):
    def __init__(
        self, likelihood: MatchedLikelihood, columns: Array, eta: Array, set_weights: Array
    ) -> None:
        self.likelihood, self.eta, self.set_weights = likelihood, eta, set_weights
        rows, self._centred, self._factors = self._sum_frequencies(columns, False)
        self.loss, self._diagonal = Derivatives(*rows[:4]), rows[4]

    @cached_property
    def information(self) -> Array:
        weights = self._diagonal * self.set_weights
        gram = JacobianBlock.from_dense(self._centred).compute_gram
        real, imaginary = self._factors
        matrix = gram(np.maximum(weights, 0)).to_dense() + real.T @ real - imaginary.T @ imaginary
        return matrix - gram(np.maximum(-weights, 0)).to_dense() if weights.min() < 0 else matrix

    @property
    def centred_rows(self) -> CentredRows:
        return CentredRows(self._centred)

    def compute_log_det_slopes(self, whitener: Array) -> Array:
        return self._sum_frequencies(whitener @ self._centred, True)[0][5] * self.set_weights

    def _sum_frequencies(self, columns: Array, needs_slopes: bool) -> tuple[Array, Array, Array]:
        layout = self.likelihood.layout
        length = np.diff(layout.bounds).max()
        counts = np.minimum(layout.totals // 2 + 1, MAX_FREQUENCIES).astype(int)
        out, centred = np.zeros((6, len(layout.y))), np.zeros(columns.shape)
        factors = np.empty((2, counts.sum(), len(columns)))
        inputs = *layout, self.eta[layout.order], self.set_weights, columns, needs_slopes
        scratch = np.empty((2, length)), np.empty((counts.max(), length, 2), complex)
        return out, centred, factors[:, : _evaluate_sets(*inputs, out, centred, factors, *scratch)]


@jit
def _find_shift(eta: Array, y: Array, sizes: Array, p: Array, q: Array) -> float:
    """Return the shift of ``eta`` at which Σp is the number of cases, and fill p and q = 1 − p."""
    total = cases = centre = 0.0
    low, high = np.inf, -np.inf
    for i in range(eta.size):
        total, cases = total + sizes[i], cases + sizes[i] * y[i]
        centre += sizes[i] * eta[i]
        low, high = min(low, -eta[i]), max(high, -eta[i])
    low, high = low - np.log(total), high + np.log(total)
    shift = np.log(cases / (total - cases)) - centre / total
    for _ in range(MAX_SHIFT_STEPS):
        # In logs, the balance of these two sums is nearly linear even where the set is separated.
        excess = deficit = 1e-300
        excess_slope = deficit_slope = 0.0
        for i in range(eta.size):
            odds = np.exp(-abs(eta[i] + shift))
            major = 1 / (1 + odds)
            p[i], q[i] = (major, odds * major) if eta[i] + shift > 0 else (odds * major, major)
            control_count, case_count = sizes[i] * (1 - y[i]), sizes[i] * y[i]
            excess, deficit = excess + control_count * p[i], deficit + case_count * q[i]
            excess_slope += control_count * p[i] * q[i]
            deficit_slope += case_count * p[i] * q[i]
        imbalance = np.log(excess / deficit)
        if not abs(imbalance) > SHIFT_TOLERANCE:
            break
        low, high = (low, shift) if imbalance > 0 else (shift, high)
        guess = shift - imbalance / (excess_slope / excess + deficit_slope / deficit)
        shift = guess if low < guess < high else (low + high) / 2
    return shift


@jit
def _fill_frequencies(
    p: Array, q: Array, sizes: Array, total: float, cases: float, shares: Array, tilted: Array
) -> tuple[int, float]:
    """Return the number of frequencies and log P(total = m).

    Fills each frequency's share of that probability, and ``tilted`` with u and 1 − u.
    """
    variance = 0.0
    for i in range(sizes.size):
        variance += sizes[i] * p[i] * q[i]
    reach = min(max(cases, total - cases) + 1, PERIOD_DEVIATIONS * np.sqrt(variance) + MIN_PERIOD)
    # An odd period avoids θ = π, where a factor of φ is zero at p = 1/2.
    period, count, probability = int(reach) | 1, 0, 0.0
    while 2 * count < period and count < MAX_FREQUENCIES:
        angle = 2 * np.pi * count / period
        root = complex(np.cos(angle), np.sin(angle))
        if variance * (1 - root.real) > MAX_LOG_DECAY:
            break
        # The frequencies above π are the conjugates of those below.
        share = complex(np.cos(angle * cases), -np.sin(angle * cases)) * (2.0 if count else 1.0)
        for i in range(sizes.size):
            factor = q[i] + p[i] * root
            share *= factor if sizes[i] == 1 else factor ** sizes[i]
            inverse = factor.conjugate() * (1 / (factor.real**2 + factor.imag**2))
            tilted[count, i, 0], tilted[count, i, 1] = p[i] * root * inverse, q[i] * inverse
        shares[count] = share
        count, probability = count + 1, probability + share.real
    for k in range(count):
        shares[k] *= 1 / probability
    return count, np.log(probability / period)


@jit
def _fill_working_weights(
    y: Array,
    p: Array,
    q: Array,
    sizes: Array,
    total: float,
    cases: float,
    rows: Indices,
    out: Array,
) -> None:
    """Fill the weights w and their slopes, from the conditional probabilities ``p`` and ``q``.

    The responses' covariance is diag(w) − wwᵀ/Σw: exactly with one case or one control, and
    otherwise by Hájek's approximation, with the right trace. Only leverages rely on it.
    In the exact cases each row's criterion becomes Cox's, whose derivative is the row's score.
    """
    first = second = 0.0
    for i in range(sizes.size):
        first, second = first + sizes[i] * p[i] * q[i], second + sizes[i] * (p[i] * q[i]) ** 2
    scale = 1 / max(1 - second / (first**2 + 1e-300), 0.5)
    for i in range(sizes.size):
        weight = scale * p[i] * q[i]
        slope = weight * (q[i] - p[i])
        if cases == 1:
            weight = slope = p[i]
            out[0, rows[i]] = y[i] * (np.log(p[i] + 1e-300) + 1) - p[i]
        elif cases == total - 1:
            weight, slope = q[i], -q[i]
            out[0, rows[i]] = (1 - y[i]) * (np.log(q[i] + 1e-300) + 1) - q[i]
        out[2, rows[i]], out[3, rows[i]] = weight, slope


@jit
def _centre_columns(
    columns: Array, rows: Indices, sizes: Array, weights: Array, centred: Array
) -> None:
    for j in range(len(columns)):
        # Differences from one row are exactly zero for a column that is constant in the set.
        origin, centre, total = columns[j, rows[0]], 0.0, 1e-300
        for i in range(sizes.size):
            total += sizes[i] * weights[rows[i]]
            centre += sizes[i] * weights[rows[i]] * (columns[j, rows[i]] - origin)
        for row in rows:
            centred[j, row] = columns[j, row] - origin - centre / total


@jit
def _add_third_moments(
    x: Array,
    rows: Indices,
    sizes: Array,
    share: complex,
    tilted: Array,
    deviations: Array,
    mean: Array,
    out: Array,
) -> None:
    """Add one frequency's part of E[|Xᵀ(y − π)|²(y − π)]. ``mean`` is its E[Xᵀ(y − π)]."""
    second_moment = 0j
    for j in range(mean.size):
        second_moment += mean[j] * mean[j]
    for i, row in enumerate(rows):
        square, cross = 0.0, 0j
        for j in range(mean.size):
            square, cross = square + x[j, row] ** 2, cross + x[j, row] * mean[j]
        u, complement = tilted[i, 0], tilted[i, 1]
        variance = sizes[i] * u * complement
        second_moment += variance * square
        out[row] += (share * variance * ((complement - u) * square + 2 * cross)).real
    for i, row in enumerate(rows):
        out[row] += (share * second_moment * deviations[i]).real


@jit
def _evaluate_sets(
    order: Indices,
    bounds: Indices,
    y: Array,
    sizes: Array,
    totals: Array,
    case_counts: Array,
    eta: Array,
    set_weights: Array,
    columns: Array,
    needs_slopes: bool,
    out: Array,
    centred: Array,
    factors: Array,
    scratch: Array,
    tilted: Array,
) -> int:
    """Fill the last five arrays, and return the number of ``factors`` used.

    ``eta`` is in the order of the `SetLayout` before it. ``out`` has the `Derivatives`, the
    weights of the information's diagonal part, and the derivative of the information's trace.
    ``factors`` has the real and imaginary parts of the vectors whose squares are its other part.
    """
    shares, mean = np.empty(MAX_FREQUENCIES, np.complex128), np.empty(len(columns), np.complex128)
    p, q, deviations, used = scratch[0], scratch[1], np.empty(scratch.shape[1], np.complex128), 0
    for s in range(bounds.size - 1):
        first, last = bounds[s], bounds[s + 1]
        rows, counts, total, cases = order[first:last], sizes[first:last], totals[s], case_counts[s]
        if cases == 0 or cases == total:
            continue
        shift = _find_shift(eta[first:last], y[first:last], counts, p, q)
        count, log_probability = _fill_frequencies(p, q, counts, total, cases, shares, tilted)
        for i, row in enumerate(rows):
            response, linear = y[first + i], eta[first + i] + shift
            own = np.log(max(p[i], q[i])) + response * linear - max(linear, 0.0)
            case = control = diagonal = 0.0
            for k in range(count):
                product, complement = shares[k] * tilted[k, i, 0], tilted[k, i, 1]
                case, control = case + product.real, control + (shares[k] * complement).real
                diagonal += (product * complement).real
            p[i], q[i] = max(case, 0.0), max(control, 0.0)
            out[0, row], out[4, row] = own - log_probability / total, counts[i] * diagonal
            out[1, row] = response * q[i] - (1 - response) * p[i]
        _fill_working_weights(y[first:last], p, q, counts, total, cases, rows, out)
        _centre_columns(columns, rows, counts, out[2], centred)
        for k in range(count):
            for i in range(rows.size):
                deviations[i] = counts[i] * (tilted[k, i, 0] * q[i] - tilted[k, i, 1] * p[i])
            root = np.sqrt(shares[k] * set_weights[rows[0]])
            for j in range(mean.size):
                real = imaginary = 0.0
                for i, row in enumerate(rows):
                    real += deviations[i].real * centred[j, row]
                    imaginary += deviations[i].imag * centred[j, row]
                mean[j] = complex(real, imaginary)
                product = root * mean[j]
                factors[0, used, j], factors[1, used, j] = product.real, product.imag
            used += 1
            if needs_slopes:
                _add_third_moments(
                    centred, rows, counts, shares[k], tilted[k], deviations, mean, out[5]
                )
    return used
