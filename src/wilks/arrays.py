"""The array types that the package passes around, and the guard against division by zero."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]

TINY = 1e-300
"""Keeps a denominator or a logarithm's argument positive, without changing a normal value."""
