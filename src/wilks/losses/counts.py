"""The Poisson and negative binomial log likelihoods, with the shape as a second predictor."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln

from wilks.arrays import Array
from wilks.errors import DataError
from wilks.losses.family import Derivatives, Response
from wilks.losses.multiple import BoundaryFit, MultiPredictorFamily, stack_start
from wilks.losses.poisson import Poisson
from wilks.losses.special import compute_trigamma

MIN_OVERDISPERSION = 1e-6
"""An excess over Poisson's variance of less than this fraction counts as none."""

MIN_STIRLING_SHAPE = 100
"""From this shape on, Stirling's series replaces gamma functions that cancel to a few digits."""

INFORMATION_TERMS = 10
"""The exact terms of Fisher's series for the shape's information. The rest are approximated."""

POISSON_NOTICE = (
    "The counts vary no more than Poisson's, so the negative binomial's shape is infinite and the "
    "fit is that of family='{name}'."
)


def differentiate_poisson(y: Array, eta: Array, observed: bool) -> Derivatives:
    """The log probability of each count, for ``eta`` of shape (1, n)."""
    mean, (distinct, indices) = np.exp(eta[0]), _index_counts(y)
    criterion = y * eta[0] - mean - gammaln(distinct + 1)[indices]
    return Derivatives(criterion, (y - mean)[None], mean[None, None])


def differentiate_negative_binomial(y: Array, eta: Array, observed: bool) -> Derivatives:
    """The log probability of each count, for the logs of the mean and of the shape."""
    is_constant = eta[1].min() == eta[1].max()
    mean, shape = np.exp(eta[0]), np.exp(eta[1, :1] if is_constant else eta[1])
    distinct, indices = _index_counts(y) if is_constant else (y, slice(None))
    value, first, second = (part[indices] for part in _differentiate_gammas(distinct, shape))
    log_ratio, complement = np.log1p(mean / shape), shape / (shape + mean)
    fraction, total = mean / (shape + mean), y + shape
    excess = shape * (fraction - log_ratio)
    score = np.array([(y - mean) * complement, first + excess + y * fraction])
    weight = np.zeros((2, 2, len(y)))
    if observed:
        weight[0, 0] = total * fraction * complement
        weight[0, 1] = weight[1, 0] = -score[0] * fraction
        weight[1, 1] = fraction * score[0] - second - excess
    else:
        weight[0, 0], weight[1, 1] = mean * complement, _compute_shape_information(fraction, shape)
    return Derivatives(value + y * eta[0] - total * log_ratio, score, weight)


def _index_counts(y: Array) -> tuple[Array, np.ndarray | slice]:
    """Return values at which a function is cheaper to evaluate than at ``y``, and their indices."""
    if y.max() < len(y) and ((codes := y.astype(np.intp)) == y).all():
        return np.arange(y.max() + 1), codes
    return y, slice(None)


def _differentiate_gammas(y: Array, shape: Array) -> Array:
    """log[Γ(y + θ)/(Γ(θ)·θʸ·y!)], and its first two derivatives in log θ."""
    y, shape = np.broadcast_arrays(y, shape)
    out, is_large = np.empty((3, len(y))), shape >= MIN_STIRLING_SHAPE
    for rows, evaluate in (~is_large, _subtract_gammas), (is_large, _subtract_stirling_series):
        if rows.any():
            counts, shapes = y[rows], shape[rows]
            value, first, second = evaluate(counts, shapes)
            first *= shapes
            out[:, rows] = value - gammaln(counts + 1), first - counts, first + shapes**2 * second
    return out


def _subtract_gammas(y: Array, shape: Array) -> tuple[Array, Array, Array]:
    value = gammaln(y + shape) - gammaln(shape) - y * np.log(shape)
    trigamma = compute_trigamma(np.array([y + shape, shape]))
    return value, digamma(y + shape) - digamma(shape), trigamma[0] - trigamma[1]


def _subtract_stirling_series(y: Array, shape: Array) -> tuple[Array, Array, Array]:
    log_ratio, linear = np.log1p(y / shape), y / (shape * (y + shape))
    square, cube, fourth, fifth = (shape**-k - (y + shape) ** -k for k in (2.0, 3.0, 4.0, 5.0))
    value = (y + shape - 0.5) * log_ratio - y - linear / 12 + cube / 360
    first = log_ratio + linear / 2 + square / 12 - fourth / 120
    return value, first, -linear - square / 2 - cube / 6 + fifth / 30


def _compute_shape_information(fraction: Array, shape: Array) -> Array:
    """The expected information in log θ, by Fisher's (1941) series in μ/(μ + θ)."""
    remainder, ratio = shape**2 * compute_trigamma(shape) - shape, shape
    total, power = np.zeros(len(fraction)), fraction
    for j in range(1, INFORMATION_TERMS + 1):
        ratio, power = ratio * j / (shape + j), power * fraction
        total += ratio / (j + 1) * power
        remainder = remainder - ratio / (j + 1)
    return total + np.maximum(remainder, 0) * power * power


def has_infinite_shape(log_mean: Array, log_shape: Array) -> bool:
    return bool(np.exp(log_mean - log_shape).max() < MIN_OVERDISPERSION)


class CountFamily(MultiPredictorFamily):
    """Counts with a log link."""

    link = "log"
    can_separate = True
    mean_range = (0.0, np.inf)

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        self.validate_range(y < 0, y, label, "counts of zero or more")
        if not y.any():
            raise DataError(f"The response '{label}' is zero in every row. Check its coding.")
        return Response(y)


@dataclass(frozen=True)
class NegativeBinomialLocationShape(CountFamily):
    """What the negative binomial becomes with ``formulas={"shape": ...}``, which models log θ."""

    name = "negative_binomial_location_shape"
    extra_predictors = ("shape",)
    natural_parameters = frozendict(shape=np.exp)

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        return differentiate_negative_binomial(y, eta, observed)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta[0])

    def start(self, y: Array) -> tuple[Array, Array]:
        predictor, mean = Poisson().start(y)
        return stack_start(len(y), (predictor, mean / (1 + mean)), (0, 0.1))

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        if has_infinite_shape(*eta):
            return BoundaryFit(Poisson(), POISSON_NOTICE.format(name="poisson"))
        return None
