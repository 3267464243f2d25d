"""Distances between univariate distributions, and a check of quadratic mean differentiability.

A distribution is given by its log density, a scalar function that is −inf outside its support.
For a discrete one give ``atoms``, the values that it can take, and its log probabilities.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.integrate import quad_vec

from wilks.arrays import TINY, Array
from wilks.errors import ConvergenceError, OptionError
from wilks.theory import checks

type LogDensity = Callable[[float], float]
type Support = tuple[float, float]
REAL_LINE = (-np.inf, np.inf)

MASS_TOLERANCE, INTEGRAL_TOLERANCE, NEGLIGIBLE_MASS = 1e-7, 1e-6, 1e-14
"""The error allowed in a total mass, and relatively in an integral; and the mass that is ignored
where a log density, taken from a density, has underflowed."""

MIN_VANISHING_ORDER = 0.25
"""Remainders that fall at a higher power of the step count as vanishing."""


def _integrate(
    log_densities: Sequence[LogDensity],
    compute_integrand: Callable[[Array], Array],
    support: Support,
    breaks: ArrayLike | None,
    atoms: ArrayLike | None,
) -> Array:
    """Integrate a function of the log densities, and verify that no mass was missed."""

    def evaluate_with_masses(x: float) -> Array:
        with np.errstate(all="ignore"):
            logs = np.array([function(x) for function in log_densities], float)
            logs = logs.reshape(len(log_densities))
            if not (logs < np.inf).all():
                raise OptionError(
                    f"A log density is {logs.max():g} at {x:g}. Return -inf outside the "
                    "support, or narrow `support`."
                )
            return np.concatenate([np.exp(logs), compute_integrand(logs)])

    if atoms is not None:
        summands = [evaluate_with_masses(x) for x in checks.to_vector("atoms", atoms)]
        total, error = np.sum(summands, axis=0), 0
    elif np.shape(support) == (2,) and support[0] < support[1]:
        points = None if breaks is None else checks.to_vector("breaks", breaks)
        total, error = quad_vec(
            evaluate_with_masses, *support, epsabs=1e-11, epsrel=1e-9, limit=500, points=points
        )
    else:
        raise OptionError(f"`support` must be a pair (low, high), not {support!r}.")
    masses = total[: len(log_densities)]
    worst_mass = masses[np.argmax(np.abs(masses - 1))]
    if not abs(worst_mass - 1) < MASS_TOLERANCE:
        raise OptionError(
            f"A density's mass came to {worst_mass:.8g}, not 1. Give normalized log densities, a "
            "`support` or `atoms` that holds them, and `breaks` at their jumps and around peaks."
        )
    if error > INTEGRAL_TOLERANCE * np.abs(total).max():
        raise ConvergenceError(
            "The integral did not converge, and may be infinite. Give `breaks` at jumps and poles."
        )
    return total[len(log_densities) :]


def kl_divergence(
    first: LogDensity,
    second: LogDensity,
    *,
    support: Support = REAL_LINE,
    breaks: ArrayLike | None = None,
    atoms: ArrayLike | None = None,
) -> float:
    """Kullback and Leibler's ∫p·log(p/q), which is infinite if P has mass where Q has none.

    Parameters
    ----------
    first, second : callable
        log p and log q.
    support : pair of float
        An interval that contains both distributions.
    breaks : vector, optional
        Where the densities jump or peak, to guide the integration.
    atoms : vector, optional
        The values of discrete distributions, to sum over instead.

    Examples
    --------
    >>> slow, fast = (lambda x: -x), (lambda x: np.log(2) - 2 * x)
    >>> round(kl_divergence(slow, fast, support=(0, np.inf)), 4)
    0.3069
    """

    def compute_integrand(logs: Array) -> Array:
        # Adding q − p, whose integral is zero, leaves nothing negative to cancel.
        p, q = np.exp(logs)
        log_ratio = logs[1] - logs[0]
        if np.isneginf(logs[1]):
            return np.array([0, p])
        if p == 0:
            return np.array([q, 0])
        return np.array([(p * np.expm1(log_ratio) if log_ratio < 1 else q - p) - p * log_ratio, 0])

    divergence, unmatched = _integrate([first, second], compute_integrand, support, breaks, atoms)
    return np.inf if unmatched > NEGLIGIBLE_MASS else float(divergence)


def hellinger_distance(
    first: LogDensity,
    second: LogDensity,
    *,
    support: Support = REAL_LINE,
    breaks: ArrayLike | None = None,
    atoms: ArrayLike | None = None,
) -> float:
    """The root of ∫(√p − √q)², from 0 to √2, with the arguments of `kl_divergence`.

    Its square is at most the divergence.

    Examples
    --------
    >>> slow, fast = (lambda x: -x), (lambda x: np.log(2) - 2 * x)
    >>> round(hellinger_distance(slow, fast, support=(0, np.inf)), 4)
    0.3382
    """

    def compute_integrand(logs: Array) -> Array:
        return np.diff(np.exp(logs / 2)) ** 2

    square = _integrate([first, second], compute_integrand, support, breaks, atoms)
    return float(np.sqrt(square[0]))


@dataclass(frozen=True)
class QuadraticMean:
    """What `quadratic_mean_check` returns.

    Attributes
    ----------
    differentiable : bool
        Whether the remainders vanish as the step shrinks.
    steps, remainders : array
        At each step h, the largest ∫(√p_(θ+h) − √p_θ − hᵀℓ̇√p_θ/2)²/|h|² over the directions.
    order : float
        The power of h at which the remainders last fell: 2 if smooth, 1 at a kink, −1 at a jump.
    mean_score, information : array
        Pℓ̇, which is zero if the model is differentiable, and Pℓ̇ℓ̇ᵀ.
    """

    differentiable: bool
    steps: Array
    remainders: Array
    order: float
    mean_score: Array
    information: Array


def quadratic_mean_check(
    log_density: Callable[[float, Array], float],
    theta: ArrayLike,
    *,
    step: float = 0.1,
    support: Support = REAL_LINE,
    breaks: Callable[[Array], ArrayLike] | None = None,
    atoms: ArrayLike | None = None,
) -> QuadraticMean:
    """Check numerically that θ ↦ √p_θ is differentiable in quadratic mean.

    This is the condition of van der Vaart (1998), Theorem 7.2, under which the score has mean
    zero and the information exists. It is tried along each axis and each pair's diagonal, both
    ways, at three steps: evidence, not proof.

    Parameters
    ----------
    log_density : callable
        log p_θ(x), as ``log_density(x, theta)`` with ``theta`` a vector.
    step : float
        The largest step, which should be small beside the scale of θ.
    breaks : callable, optional
        Gives, for a θ, the points at which its density jumps or peaks.
    support, atoms
        As in `kl_divergence`.

    Examples
    --------
    >>> laplace = lambda x, theta: -abs(x - theta[0]) - np.log(2)
    >>> quadratic_mean_check(laplace, [0], breaks=lambda theta: theta).differentiable
    True
    >>> uniform = lambda x, theta: -np.log(theta[0]) if x < theta[0] else -np.inf
    >>> result = quadratic_mean_check(uniform, [1], support=(0, 2), breaks=lambda theta: theta)
    >>> result.differentiable, round(result.order)
    (False, -1)
    """
    centre = checks.to_vector("theta", theta)
    checks.validate_scalars(step=step)
    if breaks is not None and not callable(breaks):
        raise OptionError("`breaks` must be a function of theta, since they may move with it.")
    size, steps = len(centre), step / 5.0 ** np.arange(3)
    axes, score_step = np.eye(size), steps[-1] / 1000
    directions = np.array([*axes, *((a + b) / np.sqrt(2) for a, b in combinations(axes, 2))])
    offsets = np.concatenate([length * sign * directions for length in steps for sign in (1, -1)])
    lengths = np.linalg.norm(offsets, axis=1)
    values = centre + np.r_[np.zeros((1, size)), score_step * axes, -score_step * axes, offsets]

    def compute_integrand(logs: Array) -> Array:
        score = (logs[1 : size + 1] - logs[size + 1 : 2 * size + 1]) / (2 * score_step)
        root = np.exp(logs[0] / 2)
        slope = np.where(np.isfinite(score), score, 0) * root
        change = np.exp(logs[2 * size + 1 :] / 2) - root
        remainder = ((change - offsets @ slope / 2) / lengths) ** 2
        return np.concatenate([slope * root, np.outer(slope, slope).ravel(), remainder])

    def bind_density(value: Array) -> LogDensity:
        return lambda x: log_density(x, value)

    points = None if breaks is None else np.ravel([breaks(value) for value in values])
    log_densities = [bind_density(value) for value in values]
    total = _integrate(log_densities, compute_integrand, support, points, atoms)
    mean, products, remainders = np.split(total, [size, size + size**2])
    information = products.reshape(size, size)
    remainders = np.maximum(remainders.reshape(len(steps), -1).max(axis=1), TINY)
    order = float(np.log(remainders[-2] / remainders[-1]) / np.log(steps[-2] / steps[-1]))
    vanishes = order > MIN_VANISHING_ORDER or remainders[-1] <= 1e-12 * information.trace() + TINY
    return QuadraticMean(bool(vanishes), steps, remainders, order, mean, information)
