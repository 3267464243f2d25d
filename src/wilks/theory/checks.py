"""Validation of the numbers and matrices that the bounds take."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from wilks.arrays import Array
from wilks.errors import IdentificationError, OptionError

POSITIVE_SCALARS = {"curvature", "exponent", "growth", "moment_scale", "n", "noise_ratio"}
POSITIVE_SCALARS |= {"modulus", "noise_scale", "scale", "smoothness", "step"}


def _require_valid(is_valid: bool, name: str, value: object, requirement: str) -> None:
    if not is_valid:
        raise OptionError(f"`{name}` must be {requirement}, not {value!r}.")


def validate_scalars(**arguments: float) -> None:
    """Check each argument against the domain that its name has throughout the package."""
    for name, value in arguments.items():
        number = float(value) if isinstance(value, Real) else np.nan
        if name.partition("(")[0] in POSITIVE_SCALARS:
            _require_valid(0 < number < np.inf, name, value, "a positive number")
        elif name in ("moment_range", "diameter"):
            _require_valid(number > 0, name, value, "a positive number")
        elif name == "alpha":
            _require_valid(0 < number < 1, name, value, "above 0 and below 1")
        elif name == "identifiability":
            _require_valid(0 <= number < 1, name, value, "at least 0 and below 1")
        else:
            _require_valid(0 <= number < np.inf, name, value, "a finite number of zero or more")


def to_finite_array(name: str, values: ArrayLike) -> Array:
    """A finite array of at least one entry."""
    try:
        array = np.array(values, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise OptionError(f"`{name}` must hold numbers: {error}.") from None
    if not array.size or not np.isfinite(array).all():
        raise OptionError(f"`{name}` must hold one or more numbers, all of them finite.")
    return array


def to_vector(name: str, values: ArrayLike, size: int | None = None) -> Array:
    array = to_finite_array(name, values)
    requirement = f"a vector of {size} entries" if size else "a vector"
    _require_valid(array.shape == (size or len(array),), name, array.shape, requirement)
    return array


def to_diagonal(name: str, values: ArrayLike, size: int | None = None) -> Array:
    """The diagonal of a matrix without negative eigenvalues."""
    array = to_vector(name, values, size)
    if array.min() < -1e-10 * array.max():
        raise OptionError(f"`{name}` holds squares, so it cannot have {array.min():g}.")
    return np.maximum(array, 0)


def to_psd_matrix(name: str, values: ArrayLike, size: int | None = None) -> Array:
    """A symmetric matrix without negative eigenvalues, from itself or from its diagonal."""
    array = to_finite_array(name, values)
    if array.ndim == 1:
        return np.diag(to_diagonal(name, array, size))
    size = size or len(array)
    _require_valid(array.shape == (size, size), name, array.shape, f"{size} by {size}")
    scale = np.sqrt(np.abs(array.diagonal()) + (array.diagonal() == 0))
    scaled = array / np.outer(scale, scale)
    if np.abs(scaled - scaled.T).max() > 1e-6 or np.linalg.eigvalsh(scaled)[0] < -1e-6:
        raise OptionError(
            f"`{name}` must be symmetric and have no negative eigenvalue. Give the square of the "
            "paper's matrix, such as D² or G², and minus the Hessian for an information."
        )
    return (array + array.T) / 2


def compute_inverse_root(information: Array) -> Array:
    """R with RᵀR the inverse of a matrix from `to_psd_matrix`."""
    scale = np.sqrt(information.diagonal() + (information.diagonal() == 0))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    if values[0] < 1e-13:
        raise IdentificationError(
            "The information is singular, even with its penalty. Remove the parameters that it "
            "does not determine, or penalize them."
        )
    return vectors.T / np.sqrt(values)[:, None] / scale
