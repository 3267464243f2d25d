"""Fourier series with a quadratic trend."""

import numpy as np

from wilks.arrays import Array, Indices
from wilks.terms.bases.basis import UnitBasis


class FourierBasis(UnitBasis):
    """1, t, t², sin 2πt, cos 2πt, sin 4πt, ..., with the Sobolev penalty ∫f″².

    The linear and quadratic terms absorb the differences in value and slope between the ends, so
    a nonperiodic curve has no Gibbs oscillation. The second derivatives are orthogonal, so the
    penalty is already diagonal.
    """

    def __init__(self, u: Array, size: int) -> None:
        super().__init__(u, size)
        self.bands = -(-size // 4)
        self.width = 4 * self.bands
        self.frequencies = 2 * np.pi * (np.arange(self.width - 3) // 2 + 1)

    def local(self, position: Array, order: int) -> tuple[Indices, Array]:
        out, centred = np.empty((len(position), self.width)), position - 0.5
        frequencies = self.frequencies[::2]
        phase = np.exp(2j * np.pi * position)[:, None]
        harmonics = np.cumprod(np.broadcast_to(phase, (len(position), len(frequencies))), axis=1)
        if order:
            harmonics *= 1j * frequencies
            out[:, 0], out[:, 1], out[:, 2] = 0, 1, 2 * centred
        else:
            out[:, 0], out[:, 1], out[:, 2] = 1, centred, centred**2
        out[:, 3::2], out[:, 4::2] = harmonics.imag, harmonics.real[:, :-1]
        return np.zeros(len(position), np.int32), out

    def spectrum(self) -> tuple[Array, Array]:
        roughness = np.r_[0, 4, self.frequencies**4 / 2]
        return np.eye(self.width, self.size - 1, -1), roughness[: self.size - 1]

    def get_constant_weights(self) -> Array:
        return np.eye(1, self.width)[0]
