"""A centred curve in a basis whose size may grow: the base of ``s()`` and ``index()``."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, warn_user
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.formula.transforms import count_distinct
from wilks.linalg import kernels
from wilks.parallel.columns import compute_range, sum_column_blocks
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.terms import options
from wilks.terms.bases.basis import Basis
from wilks.terms.bases.registry import BASES
from wilks.terms.period import find_cycle_values
from wilks.terms.term import Columns, Expandable, Inputs, RowBins

INITIAL_BASIS_SIZE = 20
"""The size from which a default basis grows. The penalty removes what the data do not need."""

INITIAL_UNPENALIZED_SIZE = 6
"""The same without a penalty, where each function costs a whole degree of freedom."""

MAX_BASIS_SIZE = 2000
"""The limit on ``k``, since diagonalizing the penalty takes time of order k³."""


class Sieve(Expandable):
    """A curve whose values sum to zero over the rows it was learned from.

    On its own it is a curve in an argument that the caller supplies as its one input.

    Attributes
    ----------
    requested_size : int or None
        The user's ``k``. Without it the basis may grow.
    distinct_count : int
        The number of distinct values of the argument, counted only as far as the basis needs.
    """

    transform: Array
    period: float | None = None
    _binning_basis: Basis | None = None
    known_options: tuple[str, ...] = ("k", "bs", "sp", "fx")

    def __init__(self, special: SpecialCall) -> None:
        options.check_options(special, self.known_options)
        self.special, self.label = special, special.label
        default = "cc" if "period" in special.options else "ps"
        self.basis_class = BASES[options.get_choice(special, "bs", BASES, default)]
        min_size = self.basis_class.min_size
        self.requested_size = options.get_integer(special, "k", min_size, MAX_BASIS_SIZE)
        self.smoothing_parameter = options.number(special, "sp", 0)
        self.penalized = not options.get_flag(special, "fx") and self.smoothing_parameter != 0
        if not self.penalized and self.smoothing_parameter:
            raise FormulaError(f"{self.label} has both fx=True and sp. Keep one of them.")

    @classmethod
    def planned_size(cls, special: SpecialCall, frame: ModelFrame) -> int:
        requested_size = special.options.get("k")
        # The constructor rejects an invalid `k`.
        if isinstance(requested_size, int | float) and requested_size <= MAX_BASIS_SIZE:
            return int(max(requested_size, 1)) - 1
        return INITIAL_BASIS_SIZE // 2 - 1

    @property
    def initial_size(self) -> int:
        default = INITIAL_BASIS_SIZE if self.penalized else INITIAL_UNPENALIZED_SIZE
        return self.requested_size or default

    @property
    def basis_size(self) -> int:
        return self.basis.size

    @property
    def is_full(self) -> bool:
        return self.basis.size >= self.distinct_count

    @property
    def next_size(self) -> int | None:
        # A given `sp` has meaning at one size only.
        can_grow = self.requested_size is None and not self.smoothing_parameter and not self.is_full
        return 2 * self.basis.size if can_grow else None

    def grown(self, inputs: Inputs, count: Array | None) -> Self:
        return self.with_basis_size(inputs, count, 2 * self.basis.size)

    def cells(self, inputs: Inputs, coef: Array, halvings: int) -> RowBins:
        basis, bin_count = self._binning_basis or self.basis, self.basis.size << halvings
        return RowBins(basis.assign_bins(self.compute_argument(inputs, coef), bin_count), bin_count)

    def positions(self, inputs: Inputs, coef: Array) -> list[Array]:
        return [self.compute_argument(inputs, coef)]

    def get_notices(self) -> list[str]:
        if self.basis.size >= (self.requested_size or 0):
            return []
        return [
            f"{self.label} has {self.distinct_count} distinct values, so its basis was reduced "
            f"from k = {self.requested_size} to {self.basis.size}."
        ]

    def explain(self, aliased: Sequence[str]) -> str | None:
        if self.penalized or [*aliased] != [self.label]:
            return None
        return (
            f"The data cannot determine all {self.basis.size} basis functions of the "
            f"unpenalized {self.label}. Give it a smaller k, or a penalty."
        )

    def compute_argument(self, inputs: Inputs, coef: Array) -> Array:
        """Return the curve's argument in each row."""
        return inputs[0]

    def learn_basis(self, u: Array, freq_weights: Array | None, size: int) -> None:
        """Place a basis on the values ``u`` of the argument, and centre it."""
        values = find_cycle_values(u, self.period)
        self.distinct_count = count_distinct(values, size + 1)
        size = max(self.basis_class.min_size, min(size, self.distinct_count))
        self.basis = self._build_basis(values, freq_weights, size)
        self.bands, self.width = self.basis.bands, self.basis.width
        self._means = self._compute_means(u, freq_weights)
        self.centre_basis()

    def _compute_means(self, u: Array, weights: Array | None) -> Array:
        sums = sum_margin(self.basis, u, weights)
        return sums / (len(u) if weights is None else weights.sum())

    def _build_basis(self, u: Array, freq_weights: Array | None, size: int) -> Basis:
        return self.basis_class(u, size)

    def centre_basis(self) -> None:
        """Set `transform` and `penalty_diagonal` from the basis's spectrum."""
        curves, self.penalty_diagonal = self.basis.spectrum()
        self.transform = curves - np.outer(self.basis.get_constant_weights(), self._means @ curves)

    def with_basis_size(self, inputs: Inputs, freq_weights: Array | None, size: int) -> Self:
        term = copy.copy(self)
        term.learn_basis(inputs[0], freq_weights, size)
        return term

    def read(self, frame: ModelFrame) -> Inputs:
        raise NotImplementedError

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        self.basis.fill_bands(inputs[0], starts, values)
        return Columns()

    def penalties(self) -> list[DiagonalPenalty]:
        diagonal = np.concatenate([np.zeros(self.dense), self.penalty_diagonal])
        return [DiagonalPenalty(diagonal, self.smoothing_parameter)] if self.penalized else []

    def curve(self, at: Array, coef: Array) -> tuple[Array, Array]:
        gradients = self.basis.evaluate_curves(at, self.transform)
        return gradients @ coef, gradients


def warn_extrapolation(
    u: Array, low: float, high: float, name: str, label: str, basis: Basis
) -> None:
    minimum, maximum = compute_range(u) if u.size else (low, high)
    if minimum < low or maximum > high:
        warn_user(
            f"{np.count_nonzero((u < low) | (u > high))} values of {name} lie beyond the "
            f"range that {label} was fitted on, where the curve {basis.extrapolation_text}."
        )


def sum_margin(basis: Basis, u: Array, freq_weights: Array | None) -> Array:
    """`sum_basis_functions` for a basis in one variable."""
    return sum_basis_functions(lambda at: basis.evaluate(*at), basis.width, (u,), freq_weights)


def sum_basis_functions(
    evaluate: Callable[[Inputs], tuple[Indices, Array]],
    width: int,
    inputs: Inputs,
    freq_weights: Array | None,
) -> Array:
    """The sum over the rows of each stored function of a basis."""

    def sum_block(*columns: Any) -> Array:
        total, (starts, values) = np.zeros(width), evaluate(columns[:-1])
        weight = np.ones(starts.shape[1]) if columns[-1] is None else np.array(columns[-1])
        kernels.add_banded_transposed_dot(starts, values, weight, total)
        return total

    return sum_column_blocks(sum_block, *inputs, freq_weights)
