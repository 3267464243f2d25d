"""``s(a, b)``: an isotropic thin-plate spline in two or three variables, as in mgcv."""

import copy
from typing import Self

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.terms import options, smooth
from wilks.terms.bases import thin_plate
from wilks.terms.bases.basis import evaluate_bands
from wilks.terms.sieve import sum_basis_functions
from wilks.terms.surface import Surface, SurfaceVariable, multiply_margins
from wilks.terms.term import Columns, Inputs, SpecialTerm, TermContext

INITIAL_SIZES, MAX_SIZES = {2: 30, 3: 110}, {2: 400, 3: 250}
"""By the number of variables: mgcv's default, and the size at which the grid takes 100 MB."""

MAX_RANGE_RATIO = 20
"""Variables whose ranges differ by more than this factor are unlikely to share a unit."""


def _get_requested_size(special: SpecialCall) -> int | None:
    if (dimension := len(special.arguments)) not in MAX_SIZES:
        raise FormulaError(f"{special.label} must have one to three variables. For four, use te().")
    minimum = thin_plate.count_unpenalized(dimension) + 1
    return options.get_integer(special, "k", minimum, MAX_SIZES[dimension])


class ThinPlateSmooth(Surface):
    """One smoothing parameter for all directions. Without ``k`` or ``sp`` the basis may grow."""

    is_isotropic = True
    max_edf_fraction = 0.5

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        options.check_options(special, ("k", "bs", "sp"))
        options.get_choice(special, "bs", ("tp",), "tp")
        self.label, self.requested_size = special.label, _get_requested_size(special)
        self.smoothing_parameter = options.number(special, "sp", options.MIN_SMOOTHING_PARAMETER)
        self.has_fixed_size = "k" in special.options or "sp" in special.options
        self.variables = [SurfaceVariable(v, frame.is_date(v)) for v in special.arguments]
        inputs = tuple(smooth.read_variable(self.label, v, frame) for v in special.arguments)
        self.distinct_count = len(thin_plate.find_distinct_points(inputs, thin_plate.MAX_KNOTS))
        if self.distinct_count <= (minimum := thin_plate.count_unpenalized(len(inputs))):
            raise IdentificationError(
                f"{self.label} needs more than {minimum} distinct points, and has "
                f"{self.distinct_count}. Enter its variables as linear terms."
            )
        self.learn_basis(inputs, context.freq_weights, self.planned_size(special, frame) + 1)

    @classmethod
    def select_class(cls, special: SpecialCall, frame: ModelFrame) -> type[SpecialTerm]:
        return cls if len(special.arguments) > 1 else smooth.Smooth.select_class(special, frame)

    @classmethod
    def planned_size(cls, special: SpecialCall, frame: ModelFrame) -> int:
        return (_get_requested_size(special) or INITIAL_SIZES[len(special.arguments)]) - 1

    @property
    def stored_weights(self) -> Array:
        return self._weights.T

    @property
    def basis_size(self) -> int:
        return self.dense + 1

    @property
    def bin_counts(self) -> list[int]:
        return [round(self.basis_size ** (1 / len(self.bases)))] * len(self.bases)

    @property
    def is_full(self) -> bool:
        return self.basis_size >= self.distinct_count

    @property
    def next_size(self) -> int | None:
        size = min(2 * self.basis_size, self.distinct_count, MAX_SIZES[len(self.bases)])
        return None if self.has_fixed_size or size <= self.basis_size else size

    def grown(self, inputs: Inputs, count: Array | None) -> Self:
        term = copy.copy(self)
        term.learn_basis(inputs, count, self.next_size or self.basis_size)
        return term

    def learn_basis(self, inputs: Inputs, freq_weights: Array | None, size: int) -> None:
        """Build at most ``size`` functions, and centre them on the rows."""
        self.bases, curves, self.penalty_diagonal = thin_plate.build_thin_plate(
            inputs, min(size, self.distinct_count), use_units=self.has_fixed_size
        )
        sums = sum_basis_functions(self.evaluate_products, len(curves), inputs, freq_weights)
        constant = multiply_margins([basis.get_constant_weights() for basis in self.bases])
        self._weights, is_value = curves.T, constant > 0
        self._weights[:, is_value] -= (sums @ curves / (sums @ constant))[:, None]
        self.dense = len(self._weights)

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        return Columns(evaluate_bands(*self.evaluate_products(inputs), self._weights))

    def penalties(self) -> list[DiagonalPenalty]:
        return [DiagonalPenalty(self.penalty_diagonal, self.smoothing_parameter)]

    def get_notices(self) -> list[str]:
        notices, lengths = [], [basis.high - basis.low for basis in self.bases]
        if self.basis_size < (self.requested_size or 0):
            notices.append(
                f"{self.label} has {self.distinct_count} distinct points, so its basis was reduced "
                f"from k = {self.requested_size} to {self.basis_size}."
            )
        if (ratio := max(lengths) / min(lengths)) > MAX_RANGE_RATIO:
            notices.append(
                f"{self.label} measures its variables in one unit, and their ranges differ by a "
                f"factor of {ratio:.3g}. If their units differ, use te()."
            )
        return notices
