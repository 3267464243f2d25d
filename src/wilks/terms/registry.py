"""The special terms by the name that a formula calls them."""

from wilks.terms.index import SingleIndex
from wilks.terms.nonlinear.term import NonlinearTerm
from wilks.terms.random import RandomIntercept
from wilks.terms.ridge import RidgeTerm
from wilks.terms.tensor import TensorInteraction, TensorSmooth
from wilks.terms.term import SpecialTerm
from wilks.terms.thin_plate import ThinPlateSmooth

TERMS: dict[str, type[SpecialTerm]] = {
    "s": ThinPlateSmooth,
    "te": TensorSmooth,
    "ti": TensorInteraction,
    "re": RandomIntercept,
    "ridge": RidgeTerm,
    "nl": NonlinearTerm,
    "index": SingleIndex,
}
