"""``te(a, b)`` and ``ti(a, b)``: surfaces with a penalty along each variable, as in mgcv."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.formula.transforms import count_distinct
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.terms import options, smooth
from wilks.terms.bases.basis import Basis
from wilks.terms.bases.graded import WinsorizedSpline, is_skewed
from wilks.terms.bases.pspline import PSpline
from wilks.terms.bases.registry import BASES
from wilks.terms.period import find_cycle_values, read_period
from wilks.terms.predictor import MAX_COEFFICIENTS
from wilks.terms.sieve import MAX_BASIS_SIZE, sum_basis_functions, sum_margin
from wilks.terms.surface import Surface, SurfaceVariable, multiply_margins
from wilks.terms.term import Columns, Inputs, SpecialTerm, TermContext

MARGIN_BASES = ("ps", "cr", "cc")
MIN_MARGIN_SIZE = 5
"""The initial size of a default margin, as in mgcv."""

LARGE_MARGIN_SIZE, LARGE_MARGIN_ROWS = 7, 200
"""The initial size with two variables and at least this many rows, about four a coefficient."""

MAX_GRADED_INITIAL_SIZE, MIN_GRADED_ROWS = 200, 3
"""Graded margins are enlarged up to this size of the surface, with so many rows a coefficient."""

GROWTH_FACTOR = 1.45
"""Of each margin, so that a surface in two variables about doubles."""

MAX_KNOT_CONDITION = 1e10
"""Above this condition number, a margin's values at its knots do not determine its curves."""


@dataclass
class _TensorMargin:
    """The settings of one variable of a surface."""

    basis_class: type[Basis]
    requested_size: int
    smoothing_parameter: float | None


def _get_requested_sizes(special: SpecialCall, row_count: int) -> list[int]:
    """The size of each margin: the user's ``k``, or where a default basis starts."""
    margin_count = len(special.arguments)
    if not 2 <= margin_count <= 4:
        raise FormulaError(f"{special.label} must have two to four variables, as in te(a, b, k=6).")
    is_large = margin_count == 2 and row_count >= LARGE_MARGIN_ROWS
    default = LARGE_MARGIN_SIZE if is_large else MIN_MARGIN_SIZE
    calls = options.split_vector_option(special, "k")
    return [options.get_integer(call, "k", 4, MAX_BASIS_SIZE) or default for call in calls]


class TensorSmooth(Surface):
    """The products of the functions of one basis for each variable.

    Each margin's curves are orthonormal over its knots and make its penalty diagonal, so the
    penalties of their products are diagonal too.
    """

    transform: Array
    # With so many bins, the neighbour test misses a bias of a whole standard error in a target.
    max_edf_fraction = 0.35

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        options.check_options(special, ("k", "bs", "sp", "period"))
        self.label, arguments = special.label, special.arguments
        self.variables = [SurfaceVariable(v, frame.is_date(v)) for v in arguments]
        sizes = _get_requested_sizes(special, frame.size)
        bs_calls = options.split_vector_option(special, "bs")
        names = [options.get_choice(call, "bs", MARGIN_BASES, "ps") for call in bs_calls]
        if (math.prod(sizes) << sum(name != "ps" for name in names)) - 1 > MAX_COEFFICIENTS:
            raise FormulaError(
                f"{self.label} exceeds the limit of {MAX_COEFFICIENTS} coefficients, since a "
                "'cr' or 'cc' margin counts twice. Use a smaller k, or bs='ps'."
            )
        sp_calls = options.split_vector_option(special, "sp")
        sps = [options.number(call, "sp", options.MIN_SMOOTHING_PARAMETER) for call in sp_calls]
        self.margins = [
            _TensorMargin(BASES[name], size, sp)
            for name, size, sp in zip(names, sizes, sps, strict=True)
        ]
        self.has_fixed_size = "k" in special.options or "sp" in special.options
        inputs = tuple(smooth.read_variable(self.label, v, frame) for v in arguments)
        self._read_periods(special, frame, [j for j, name in enumerate(names) if name == "cc"])
        if not self.has_fixed_size and "bs" not in special.options:
            self._grade_skewed_margins(inputs, context.freq_weights)
        self.learn_bases(inputs, context.freq_weights, [m.requested_size for m in self.margins])
        for margin, variable in zip(self.margins, arguments, strict=True):
            if margin.basis_class is WinsorizedSpline:
                smooth.validate_no_linear_term(self, variable, frame)

    def _read_periods(self, special: SpecialCall, frame: ModelFrame, cyclic: list[int]) -> None:
        if "period" in special.options and not cyclic:
            raise FormulaError(f"In {self.label}, period needs a cyclic margin: bs=c('cc', 'ps').")
        calls = options.split_vector_option(special, "period")
        for j in cyclic:
            period = read_period(calls[j], special.arguments[j], frame)
            self.variables[j] = self.variables[j]._replace(period=period)
        self.assumed_cycles = [j for j in cyclic if self.variables[j].period is None]

    @classmethod
    def planned_size(cls, special: SpecialCall, frame: ModelFrame) -> int:
        return math.prod(_get_requested_sizes(special, frame.size)) - 1

    @property
    def basis_size(self) -> int:
        return math.prod(basis.size for basis in self.bases)

    @property
    def stored_weights(self) -> Array:
        return self.transform

    @property
    def is_full(self) -> bool:
        return math.prod(self._next_sizes) == self.basis_size

    @property
    def next_size(self) -> int | None:
        return None if self.has_fixed_size or self.is_full else math.prod(self._next_sizes)

    def grown(self, inputs: Inputs, count: Array | None) -> Self:
        term = copy.copy(self)
        term.learn_bases(inputs, count, self._next_sizes)
        return term

    def get_notices(self) -> list[str]:
        margins = zip(self.axes, self.margins, self._distinct, strict=True)
        return [
            f"'{axis.name}' has {distinct} distinct values, so its margin of {self.label} "
            f"was reduced from k = {margin.requested_size} to {axis.size}."
            for axis, margin, distinct in margins
            if self.has_fixed_size and axis.size < margin.requested_size
        ]

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        self.fill_products(inputs, starts, values)
        return Columns()

    def penalties(self) -> list[DiagonalPenalty]:
        pairs = zip(self.penalty_diagonals, self.margins, strict=True)
        return [DiagonalPenalty(diagonal, margin.smoothing_parameter) for diagonal, margin in pairs]

    @property
    def _next_sizes(self) -> list[int]:
        pairs = zip(self.bases, self._distinct, strict=True)
        return [max(b.size, min(round(GROWTH_FACTOR * b.size), distinct)) for b, distinct in pairs]

    def _grade_skewed_margins(self, inputs: Inputs, freq_weights: Array | None) -> None:
        """Give skewed margins graded knots, and up to twice as many, to span their scales."""
        # A graded margin is stored twice as wide, so at most three fit within the size limit.
        skewed = np.flatnonzero([is_skewed(u, freq_weights, PSpline(u, 4)) for u in inputs])[:3]
        row_count = len(inputs[0]) if freq_weights is None else freq_weights.sum()
        size = math.prod(margin.requested_size for margin in self.margins)
        max_growth = min(row_count / MIN_GRADED_ROWS, MAX_GRADED_INITIAL_SIZE) / size
        for j in skewed:
            margin, growth = self.margins[j], np.clip(max_growth ** (1 / len(skewed)), 1, 2)
            margin.basis_class = WinsorizedSpline
            margin.requested_size = int(margin.requested_size * growth)

    def learn_bases(self, inputs: Inputs, freq_weights: Array | None, sizes: Sequence[int]) -> None:
        """Place a basis of at most ``sizes[j]`` functions on margin j, and centre the surface."""
        self.bases = bases = list[Basis]()
        self._distinct: list[int] = []
        for v, margin, u, size in zip(self.variables, self.margins, inputs, sizes, strict=True):
            values, basis_class = find_cycle_values(u, v.period), margin.basis_class
            self._distinct.append(distinct := count_distinct(values, 2 * size))
            bases.append(basis_class(values, max(basis_class.min_size, min(size, distinct))))
        self.bands = 4 ** (len(self.bases) - 1)
        self.width = math.prod(basis.width for basis in self.bases)
        self._build_transform(inputs, freq_weights)

    def _build_transform(self, inputs: Inputs, freq_weights: Array | None) -> None:
        sums = sum_basis_functions(self.evaluate_products, self.width, inputs, freq_weights)
        curves, roughness = zip(*map(_orthonormalize_margin, self.bases), strict=True)
        products = multiply_margins(curves)
        means = sums @ products
        self.transform = products[:, 1:] - np.outer(products[:, 0], means[1:] / means[0])
        grids = np.meshgrid(*roughness, indexing="ij")
        self.penalty_diagonals = [grid.ravel()[1:] for grid in grids]


class TensorInteraction(TensorSmooth):
    """The products of centred margins, which leave the main effects to other terms."""

    @classmethod
    def select_class(cls, special: SpecialCall, frame: ModelFrame) -> type[SpecialTerm]:
        return cls if len(special.arguments) > 1 else smooth.Smooth.select_class(special, frame)

    def explain(self, aliased: Sequence[str]) -> str | None:
        return None

    def _build_transform(self, inputs: Inputs, freq_weights: Array | None) -> None:
        sums = (sum_margin(b, u, freq_weights) for b, u in zip(self.bases, inputs, strict=True))
        margins = map(_orthonormalize_margin, self.bases, sums, strict=True)
        curves, roughness = zip(*margins, strict=True)
        self.transform = multiply_margins(curves)
        self.penalty_diagonals = [grid.ravel() for grid in np.meshgrid(*roughness, indexing="ij")]


def _orthonormalize_margin(basis: Basis, sums: Array | None = None) -> tuple[Array, Array]:
    """A margin's curves, and their roughness relative to the maximum.

    The constant comes first, unless the stored functions' ``sums`` over the rows centre the curves.
    The penalty along one margin is summed over the knots of the others, as mgcv's is.
    """
    curves, roughness = basis.spectrum()
    constant = np.ones(basis.width) * basis.get_constant_weights()
    knot_count = curves.shape[1] + 1
    if sums is None:
        curves, roughness = np.c_[constant, curves], np.r_[0, roughness]
    else:
        curves = curves - np.outer(constant, sums @ curves / (sums @ constant))
    size = curves.shape[1]
    knots = np.linspace(0, 1, size) if basis.knots is None else basis.knots[:knot_count]
    knot_values = basis.evaluate_curves(basis.low + knots * (basis.high - basis.low), curves)
    is_determined = np.linalg.cond(knot_values) < MAX_KNOT_CONDITION
    r_factor = np.linalg.qr(knot_values if is_determined else curves, mode="r")
    rotation, penalized = solve_triangular(r_factor, np.eye(size)), roughness > 0
    penalty_root = np.sqrt(roughness)[:, None] * rotation
    _, singular, right_vectors = np.linalg.svd(penalty_root[penalized][:, penalized])
    rotation[:, penalized] = rotation[:, penalized] @ right_vectors.T
    relative = np.zeros(size)
    relative[penalized] = (singular / singular[0]) ** 2
    return curves @ rotation, relative
