"""The `Term` interfaces."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError
from wilks.formula.coding import ColumnSpec
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.linalg.level_matrix import LevelLayout
from wilks.model import Axis
from wilks.penalties.penalty import Penalty
from wilks.terms.summands import Summand

type Inputs = tuple[np.ndarray, ...]
"""What a term keeps of the data: arrays of its own whose last axis runs over the rows."""


class Columns(NamedTuple):
    """A block's dense Jacobian columns and, for a nonlinear term, the term's value."""

    dense: Array | None = None
    value: Array | None = None


class TermContext(NamedTuple):
    """What a special term may need besides its call and the rows."""

    freq_weights: Array | None
    start: Mapping[str, Any]
    bounds: Mapping[str, Any]
    needs_full_rank: bool = False
    """The fit needs an intercept, no redundant column, and at most one absorbed factor."""
    linear_specs: Sequence[ColumnSpec] = ()
    absorbed: SpecialCall | None = None
    """The random effect whose levels are absorbed."""
    is_marginal: bool = False
    """The random terms are integrated out of the likelihood, so they get no columns."""


class RowBins(NamedTuple):
    """Each row's bin among ``size``, of which 2j and 2j + 1 are neighbours."""

    bins: Indices
    size: int
    multiplier: Array | None = None
    """What the term's curve is multiplied by in each row."""


def qualify_name(predictor_name: str, name: str) -> str:
    """Return the name of a parameter or term of an extra predictor."""
    return f"{predictor_name}[{name}]"


class Term(ABC):
    """A part of the predictor. It learns its state when made, and only evaluates it afterwards.

    Its coefficients are one for each dense column, then those of its banded columns.

    Attributes
    ----------
    dense : int
        The number of dense columns.
    bands, width : int
        Each row has ``bands`` runs of four non-zeros among ``width`` further stored columns.
    transform : array, optional
        Maps the banded coefficients onto those stored columns.
    copy_count : int
        How many times those columns and coefficients repeat, side by side.
    names : tuple of str
        Its named parameters, which a table shows by default if ``reported``.
    """

    label: str
    dense = 0
    bands = 0
    width = 0
    transform: Array | None = None
    copy_count = 1
    linear = True
    names: tuple[str, ...] = ()
    reported = True
    has_linear_parameters = True
    """Whether the named parameters are linear in the coefficients."""

    bounds: tuple[Array, Array] | None = None
    """The least and greatest value of each coefficient, if any is bounded."""

    initial: Array | None = None
    """The user's starting coefficients, if the term takes any."""

    hidden_names: frozenset[str] = frozenset()
    """Names that a table leaves out although the term is reported."""

    unidentified: frozenset[str] = frozenset()
    """Parameters, its own or others', that only its choice of reference levels determines."""

    undetermined: frozenset[str] = frozenset()
    """Parameters that have an estimate, but for which it leaves no valid interval."""

    assumed_cycles: Sequence[int] = ()
    """The indices of the inputs whose range it takes as their period."""

    absorbed = False
    """Its inputs are each row's level and optionally a value. Every solve eliminates the levels."""

    level_layout: LevelLayout | None = None
    """How the absorbed terms are stored, if they are more than the intercepts of one factor."""

    random = False
    """Its coefficients are random effects, whose penalty is their prior."""

    has_penalized_parameters = False
    """Its named parameters are themselves penalized."""

    centring_dependents: frozenset[str] = frozenset()
    """Parameters of other terms that its centring defines, as it does the Intercept."""

    origin_columns: Array | None = None
    """Its columns where its variables are zero, if the Intercept is to be reported there."""

    includes_origin = False
    """Its parameters include the other terms' `origin_columns`, as the Intercept does."""

    predictor_index = 0
    """Which of a family's linear predictors it belongs to."""

    def assign_predictor(self, index: int, name: str) -> None:
        """Make a new term part of an extra predictor, with names such as ``name[z]``."""
        qualify = partial(qualify_name, name)
        self.predictor_index, self.label = index, qualify(self.label)
        self.names = tuple(map(qualify, self.names))
        self.hidden_names = frozenset(map(qualify, self.hidden_names))
        self.unidentified = frozenset(map(qualify, self.unidentified))
        self.centring_dependents = frozenset(map(qualify, self.centring_dependents))

    @property
    def size(self) -> int:
        """The number of coefficients."""
        banded_size = self.width if self.transform is None else self.transform.shape[1]
        return self.dense + self.copy_count * banded_size

    @abstractmethod
    def read(self, frame: ModelFrame) -> Inputs:
        """Copy what the term needs of each row."""

    @abstractmethod
    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        """The Jacobian of a block. Bands are written into ``starts`` and ``values``."""

    def penalties(self) -> Sequence[Penalty]:
        return []

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        """The value of one named parameter, and its gradient in the term's coefficients."""
        gradient = np.zeros(self.size)
        gradient[position] = 1
        return float(coef[position]), gradient

    def evaluate_standardized(self, position: int, coef: Array) -> tuple[float, Array]:
        """`evaluate_parameter`, or a proxy of equal sign that is free of other variables' units."""
        return self.evaluate_parameter(position, coef)

    def get_parameter_bounds(self, position: int) -> tuple[float, float]:
        """The least and greatest value of one named parameter."""
        return -np.inf, np.inf

    def get_component_slices(self) -> dict[str, slice]:
        """The coefficients of each of its curves, by label."""
        return {self.label: slice(0, self.size)}

    def curve_axis(self) -> Axis | None:
        """What the term is a curve in, if it is one."""
        return None

    def curve(self, at: Array, coef: Array) -> tuple[Array, Array]:
        """The curve at some points, and its gradient at each, for one part's coefficients."""
        raise NotImplementedError

    def rows_on_curve(self, inputs: Inputs, coef: Array, part: int) -> tuple[Array, Indices] | None:
        """The positions on one part's axis of the rows whose residuals show it, and those rows."""
        return None

    def summands(self, coef: Array) -> Iterable[Summand]:
        """What the term adds to the predictor, in the forms that can be saved."""
        raise UnsupportedError(f"The file format has no form for {self.label}. Pickle the fit.")

    def get_notices(self) -> list[str]:
        """What the user should know, such as a ``k`` above the number of distinct values."""
        return []

    def explain(self, aliased: Sequence[str]) -> str | None:
        """Why the ``aliased`` columns and curves are collinear, if this term is the cause."""
        return None

    def find_involved_names(
        self, direction: Array, column_norms: Array, threshold: float
    ) -> list[str]:
        """The labels whose columns, of ``column_norms``, change by more than ``threshold``."""
        changes = np.abs(direction * column_norms)
        components = self.get_component_slices().items()
        return [label for label, part in components if changes[part].max() > threshold]


class SpecialTerm(Term):
    """A term that a formula calls by name, such as ``s(u)``."""

    needs_intercept = True
    """Whether a formula of nothing but such terms has an intercept without writing one."""

    @abstractmethod
    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None: ...

    @classmethod
    def merge_calls(cls, specials: Sequence[SpecialCall]) -> Sequence[SpecialCall]:
        """All of a formula's calls, with any that are one term of this kind joined."""
        return specials

    @classmethod
    def select_class(cls, special: SpecialCall, frame: ModelFrame) -> type[SpecialTerm]:
        """The class that serves a call."""
        return cls

    @classmethod
    def planned_size(cls, special: SpecialCall, frame: ModelFrame) -> int:
        """About how many coefficients it will start with, so that too many are never built."""
        return len(special.arguments)


class Expandable(SpecialTerm):
    """A term in a basis, which can be too small for the data."""

    max_edf_fraction: float | None = None
    """The edf, as a fraction of its size, above which a default basis grows."""

    @property
    @abstractmethod
    def basis_size(self) -> int:
        """The number of basis functions in each part."""

    @property
    @abstractmethod
    def is_full(self) -> bool:
        """Whether the basis is as large as its variables' distinct values allow."""

    @property
    @abstractmethod
    def next_size(self) -> int | None:
        """The `basis_size` of `grown`, or None if the basis may not grow."""

    @abstractmethod
    def grown(self, inputs: Inputs, count: Array | None) -> Self:
        """The term in a basis about twice as large."""

    @abstractmethod
    def cells(self, inputs: Inputs, coef: Array, halvings: int) -> RowBins:
        """Bins of neighbouring rows, 2^halvings for each basis function."""

    @abstractmethod
    def positions(self, inputs: Inputs, coef: Array) -> list[Array]:
        """Each row's position along the term, in every order in which a column could follow it."""
