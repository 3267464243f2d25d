"""What smooths in several variables share: their functions are sums of products of margins."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.model import Axis
from wilks.terms import smooth
from wilks.terms.bases.basis import Basis, evaluate_bands
from wilks.terms.summands import Product
from wilks.terms.term import Expandable, Inputs, RowBins


def multiply_margins(margins: Sequence[Any]) -> Array:
    """Return the Kronecker product of the margins' weights."""
    return np.asarray(reduce(np.kron, margins), float)


class SurfaceVariable(NamedTuple):
    expression: Expression
    is_date: bool
    period: float | None = None


class Surface(Expandable):
    """A centred smooth on the product of ``bases``, in which the last index varies fastest."""

    variables: list[SurfaceVariable]
    bases: Sequence[Basis]
    is_isotropic = False
    """Its variables share one unit of distance."""

    @property
    @abstractmethod
    def stored_weights(self) -> Array:
        """The weights of the margins' products, in a column for each coefficient."""

    @property
    def bin_counts(self) -> list[int]:
        """The resolution of the basis along each variable."""
        return [basis.size for basis in self.bases]

    @property
    def axes(self) -> list[Axis]:
        pairs = zip(self.variables, self.bases, strict=True)
        return [Axis(v.expression.text, b.low, b.high, v.is_date, b.size) for v, b in pairs]

    def read(self, frame: ModelFrame) -> Inputs:
        return tuple(
            smooth.read_argument(self.label, variable.expression, frame, basis, variable.period)
            for variable, basis in zip(self.variables, self.bases, strict=True)
        )

    def evaluate_surface(self, at: Sequence[Array], coef: Array) -> Array:
        """Return the surface at some points, given as one array for each variable."""
        return evaluate_bands(*self.evaluate_products(at), (self.stored_weights @ coef)[None])[0]

    def summands(self, coef: Array) -> Iterator[Product]:
        weights = (self.stored_weights @ coef).reshape([basis.width for basis in self.bases])
        pairs = zip(self.variables, self.bases, strict=True)
        margins = [smooth.make_margin(basis, v.expression, v.period) for v, basis in pairs]
        yield Product(self.label, margins, weights)

    def explain(self, aliased: Sequence[str]) -> str | None:
        advice = "a surface includes its main effects, and ti() does not"
        return smooth.explain_overlap(self, aliased, [v.expression for v in self.variables], advice)

    def cells(self, inputs: Inputs, coef: Array, halvings: int) -> RowBins:
        """A box for each basis function, halved along each margin in turn."""
        bins, fractions = np.zeros(len(inputs[0])), []
        for u, basis, count in zip(inputs, self.bases, self.bin_counts, strict=True):
            fraction, bin_index = np.modf(basis.assign_bins(u, count << halvings) / 2**halvings)
            bins = bins * count + bin_index
            fractions.append(fraction)
        for halving in range(halvings):
            margin = halving % len(fractions)
            fractions[margin], half = np.modf(2 * fractions[margin])
            bins = 2 * bins + half
        return RowBins(bins.astype(np.int32), int(np.prod(self.bin_counts)) << halvings)

    def positions(self, inputs: Inputs, coef: Array) -> list[Array]:
        """Each margin, and an oblique projection in which only identical points are tied."""
        margins = enumerate(zip(inputs, self.bases, strict=True))
        projections = [np.pi**j * (u - b.low) / (b.high - b.low) for j, (u, b) in margins]
        return [*inputs, np.sum(projections, axis=0)]

    def evaluate_products(self, inputs: Sequence[Array]) -> tuple[Indices, Array]:
        """Return the starts and values that `fill_products` writes."""
        starts = np.empty((4 ** (len(inputs) - 1), len(inputs[0])), np.int32)
        values = np.empty((*starts.shape, 4))
        self.fill_products(inputs, starts, values)
        return starts, values

    def fill_products(self, inputs: Sequence[Array], starts: Indices, values: Array) -> None:
        """Write the nonzero products of the margins' stored functions, as bands."""
        *outer, last = (basis.evaluate(u) for basis, u in zip(self.bases, inputs, strict=True))
        row_count = starts.shape[1]
        first, weight = np.zeros((1, row_count), np.int32), np.ones((1, row_count))
        for (start, value), next_basis in zip(outer, self.bases[1:], strict=True):
            indices = start + np.arange(4, dtype=np.int32)[:, None]
            first = (first[:, None] + indices).reshape(-1, row_count) * next_basis.width
            weight = (weight[:, None] * value[0].T).reshape(-1, row_count)
        np.add(first, last[0], out=starts)
        np.multiply(weight[:, :, None], last[1], out=values)
