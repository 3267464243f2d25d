"""What a quadratic penalty does to the dimension and the risk: Spokoiny (2017), Section 2.

Matrices are the squares D², V² and G². A vector stands for a diagonal matrix.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import betainc

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.options import validate_count
from wilks.theory import checks


def _to_matrices(
    information: ArrayLike, variance: ArrayLike | None, penalty: ArrayLike | None
) -> tuple[Array, Array, Array]:
    matrix = checks.to_psd_matrix("information", information)
    return (
        matrix,
        matrix if variance is None else checks.to_psd_matrix("variance", variance, len(matrix)),
        0 * matrix if penalty is None else checks.to_psd_matrix("penalty", penalty, len(matrix)),
    )


def sandwich_eigenvalues(
    information: ArrayLike, *, variance: ArrayLike | None = None, penalty: ArrayLike | None = None
) -> Array:
    """The eigenvalues of B_G = D_G⁻¹V²D_G⁻¹, largest first, with D_G² = D² + G².

    Twice the excess of the penalized criterion is about Σλ_j·χ²₁ (Spokoiny 2017, Theorem 2.3).

    Parameters
    ----------
    information, variance, penalty : matrix or diagonal
        D², V² and G². By default V² = D², as in a correct model, and G² = 0.

    Examples
    --------
    >>> sandwich_eigenvalues([100, 100], penalty=[0, 300])
    array([1.  , 0.25])
    """
    information, variance, penalty = _to_matrices(information, variance, penalty)
    root = checks.compute_inverse_root(information + penalty)
    return np.maximum(np.linalg.eigvalsh(root @ variance @ root.T)[::-1], 0)


def effective_dimension(
    information: ArrayLike, *, variance: ArrayLike | None = None, penalty: ArrayLike | None = None
) -> float:
    """p_G = tr B_G of Spokoiny (2017), (2.2), with the arguments of `sandwich_eigenvalues`.

    Examples
    --------
    >>> round(effective_dimension([[2, 1], [1, 2]], penalty=np.eye(2)), 3)
    1.25
    """
    return float(sandwich_eigenvalues(information, variance=variance, penalty=penalty).sum())


def block_dimension(n: float, *, free: int, penalized: int, penalty: float) -> float:
    """p_G = p₀ + p₁/(1 + g²/n) when p₁ coefficients share the ``penalty`` g².

    Here D² = V² = nI (Spokoiny 2017, Section 2.1).

    Examples
    --------
    >>> block_dimension(100, free=3, penalized=50, penalty=900)
    8.0
    """
    checks.validate_scalars(n=n, penalty=penalty)
    validate_count("free", free, 0)
    validate_count("penalized", penalized, 0)
    return float(free + penalized / (1 + penalty / n))


def sobolev_dimension(
    n: float, *, smoothness: float, scale: float = 1.0, size: int | None = None
) -> float:
    """p_G = Σ1/(1 + L²j^(2β)/n), for D² = V² = nI and g_j = Lj^β (Spokoiny 2017, Section 2.1).

    Parameters
    ----------
    smoothness, scale : float
        β and L.
    size : int, optional
        The number of coefficients. By default infinite, which needs β > 1/2.

    Examples
    --------
    >>> round(sobolev_dimension(10_000, smoothness=2), 2)
    10.61
    """
    checks.validate_scalars(n=n, smoothness=smoothness, scale=scale)
    if size is not None:
        validate_count("size", size, 1)
    elif smoothness <= 0.5:
        raise OptionError("The sum diverges unless `smoothness` is above 1/2. Give a `size`.")
    indices = np.arange(1.0, (size or 100_000) + 1)
    indices = np.append(indices, indices[-1] + 0.5)
    with np.errstate(over="ignore"):
        summands = 1 / (1 + scale**2 / n * indices ** (2 * smoothness))
    total = summands[:-1].sum()
    if size is None:
        # The remaining terms vary so slowly that they sum to their integral.
        power = 1 / (2 * smoothness)
        integral = (n / scale**2) ** power / np.sinc(power)
        total += integral * betainc(1 - power, power, summands[-1])
    return float(total)


def inverse_problem_dimension(n: float, *, variance: ArrayLike, penalty: ArrayLike) -> float:
    """p_G = Σv_j²/(n + g_j²), for D² = nI and diagonal V² and G² (Spokoiny 2017, Section 2.1).

    Examples
    --------
    >>> inverse_problem_dimension(10, variance=[10, 40], penalty=[0, 70])
    1.5
    """
    checks.validate_scalars(n=n)
    variance = checks.to_diagonal("variance", variance)
    return float((variance / (n + checks.to_diagonal("penalty", penalty, len(variance)))).sum())


class Risk(NamedTuple):
    """What `penalty_risk` returns."""

    squared_bias: float  # |W(θ*_G − θ*)|²
    variance: float  # tr(W D_G⁻²V²D_G⁻² W)
    total: float  # their sum, R_G
    bound: float  # (√R_G + ◇*)²
    roughness: float  # |Gθ*|², which bounds the squared bias if W = D


def penalty_risk(
    information: ArrayLike,
    *,
    penalty: ArrayLike,
    truth: ArrayLike,
    variance: ArrayLike | None = None,
    loss: ArrayLike | None = None,
    spread: float = 0.0,
) -> Risk:
    """The bias and variance in E|W(θ̃_G − θ*)|²: Spokoiny (2017), Theorem 2.4 and Remark 2.5.

    The bias θ*_G − θ* = −D_G⁻²G²θ* is that of a quadratic expected criterion.

    Parameters
    ----------
    information, penalty, variance : matrix or diagonal
        D², G² and V², as in `sandwich_eigenvalues`.
    truth : vector
        θ*.
    loss : matrix or diagonal, optional
        W², by default D².
    spread : float
        ◇* from `risk_spread`. It is zero for least squares on a fixed design.

    Examples
    --------
    >>> risk = penalty_risk([100], penalty=[100], truth=[0.2])
    >>> round(risk.squared_bias, 3), round(risk.variance, 3)
    (1.0, 0.25)
    """
    information, variance, penalty = _to_matrices(information, variance, penalty)
    truth = checks.to_vector("truth", truth, len(information))
    loss = information if loss is None else checks.to_psd_matrix("loss", loss, len(information))
    checks.validate_scalars(spread=spread)
    root = checks.compute_inverse_root(information + penalty)
    weight, penalty_gradient = root @ loss @ root.T, root @ penalty @ truth
    if spread and (excess := np.linalg.eigvalsh(weight)[-1]) > 1 + 1e-8:
        raise OptionError(
            f"Theorem 2.4 needs W² ≤ D² + G². Divide `loss` by {excess:.4g}, and multiply the "
            "risk by the same."
        )
    bias = float(penalty_gradient @ weight @ penalty_gradient)
    variance_part = float(np.vdot(weight, root @ variance @ root.T))
    bound = ((bias + variance_part) ** 0.5 + spread) ** 2
    return Risk(bias, variance_part, bias + variance_part, bound, float(truth @ penalty @ truth))
