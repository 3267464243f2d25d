"""The bases by the name that ``bs`` gives."""

from wilks.terms.bases.basis import Basis
from wilks.terms.bases.cardinal import CyclicSpline, NaturalSpline
from wilks.terms.bases.fourier import FourierBasis
from wilks.terms.bases.pspline import PSpline
from wilks.terms.bases.thin_plate import ThinPlateSpline
from wilks.terms.bases.wavelet import WaveletBasis

BASES: dict[str, type[Basis]] = {
    "ps": PSpline,
    "cr": NaturalSpline,
    "cc": CyclicSpline,
    "fourier": FourierBasis,
    "tp": ThinPlateSpline,
    "wavelet": WaveletBasis,
}
