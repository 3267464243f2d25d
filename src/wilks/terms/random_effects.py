"""The random terms of a mixed model, by grouping factor. They have no coefficients in the fit."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError, format_names
from wilks.formula.coding import build_column_specs
from wilks.formula.expression import Expression, Vector
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, SpecialCall, parse_formula
from wilks.formula.random_terms import format_group_name
from wilks.linalg.effect_matrix import FactorColumns
from wilks.terms import options, smooth
from wilks.terms.bases.registry import BASES
from wilks.terms.linear import make_product
from wilks.terms.random import encode_random_levels, get_grouping_variable
from wilks.terms.sieve import warn_extrapolation
from wilks.terms.summands import FactorMargin, Product

MAX_CORRELATED_EFFECTS = 12
"""The limit on the columns of one term, whose covariance has 78 parameters."""

DEFAULT_CURVE_SIZE, MAX_CURVE_SIZE = 10, 40
"""The basis functions of each level's curve."""

ALIASING_TOLERANCE = 1e-10
"""A column is aliased when the term's earlier ones explain all but this fraction of its norm."""


class RandomTerm(ABC):
    """Some columns whose coefficients vary between the levels of a factor.

    Attributes
    ----------
    names : tuple of str
        The name of each column.
    indices : int array
        The term's own parameter at each entry of its lower triangular root Λ, or -1 for zero.
    """

    label: str
    names: tuple[str, ...]
    indices: Indices

    @abstractmethod
    def read(self, frame: ModelFrame) -> Array:
        """Return the values, columns by rows."""

    @abstractmethod
    def learn_transform(self, values: Array, weights: Array) -> Array:
        """Return T, such that the columns Tᵀ·``values`` have about unit weighted norms."""

    @abstractmethod
    def list_summands(self, levels: FactorMargin, effects: Array) -> Iterator[Product]:
        """Yield what the ``effects``, columns by levels, add to the predictor."""

    @abstractmethod
    def list_components(self) -> Iterator[tuple[str, Array]]:
        """Yield the name of each variance, and the matrix M for which it is tr(M·covariance)."""


class RandomSlopes(RandomTerm):
    """An intercept and slopes with an unrestricted covariance."""

    def __init__(self, special: SpecialCall, frame: ModelFrame, freq_weights: Array | None) -> None:
        options.check_options(special, ("label", "variables", "terms"))
        terms = parse_formula(f"~ {special.options.get('terms', 1)}", frozenset()).without_lags()
        if terms.offsets or terms.strata:
            raise FormulaError(f"{special.label} may hold only an intercept and linear terms.")
        self.label, self.intercept = special.label, terms.intercept
        self.specs = build_column_specs(terms, frame, freq_weights)
        self.names = ("Intercept",) * self.intercept + tuple(n for s in self.specs for n in s.names)
        if (size := len(self.names)) > MAX_CORRELATED_EFFECTS:
            raise FormulaError(
                f"{self.label} has {size} correlated effects, and the limit is "
                f"{MAX_CORRELATED_EFFECTS}. Use '||', or (1 | g/f) for a factor f of many levels."
            )
        self.indices = _index_lower_triangle(size)

    def read(self, frame: ModelFrame) -> Array:
        values, index = np.ones((len(self.names), frame.size)), int(self.intercept)
        for spec in self.specs:
            column, value = spec.evaluate(frame)
            for j in range(len(spec.names)):
                values[index] = 1.0 if value is None else value
                values[index] *= 1.0 if column is None else column == j
                index += 1
        return values

    def learn_transform(self, values: Array, weights: Array) -> Array:
        """Gram and Schmidt's, so that the origin and units of a slope's variable do not matter."""
        values, transform = values.copy(), np.eye(len(values))
        norms = np.sqrt(np.square(values) @ weights)
        for j, name in enumerate(self.names):
            norm = np.sqrt((weighted := values[j] * weights) @ values[j])
            if norm <= ALIASING_TOLERANCE * norms[j]:
                raise IdentificationError(
                    f"In {self.label}, '{name}' is constant or a combination of the other columns "
                    "in the rows used. Remove it from that term."
                )
            slopes = values[j + 1 :] @ weighted / norm**2
            values[j + 1 :] -= slopes[:, None] * values[j]
            transform[:, j + 1 :] -= transform[:, j, None] * slopes
            transform[:, j] /= norm
        return transform

    def list_summands(self, levels: FactorMargin, effects: Array) -> Iterator[Product]:
        if self.intercept:
            yield Product(self.label, [levels], effects[0])
        edges = accumulate((len(spec.names) for spec in self.specs), initial=int(self.intercept))
        for spec, (start, stop) in zip(self.specs, pairwise(edges), strict=True):
            products = [make_product(spec, slopes) for slopes in np.eye(stop - start)]
            weights = np.tensordot(effects[start:stop].T, [p.weights for p in products], 1)
            yield Product(self.label, [levels, *products[0].margins], weights)

    def list_components(self) -> Iterator[tuple[str, Array]]:
        return zip(self.names, map(np.diag, np.eye(len(self.names))), strict=True)


class RandomParameters(RandomSlopes):
    """Effects on parameters of ``nl()``, as in ``(a + b | g)``. The fit supplies their columns."""

    def __init__(self, special: SpecialCall, parameters: Collection[str]) -> None:
        terms = parse_formula(f"~ {special.options.get('terms', 1)}", frozenset()).linear
        self.label, self.names = special.label, tuple(term.label for term in terms)
        if not terms or not all(name in parameters for name in self.names):
            raise FormulaError(
                f"Beside random effects on the parameters of nl(), {self.label} must list only "
                "parameters too, as in (a + b | g) or (0 + a + b || g)."
            )
        self.indices = _index_lower_triangle(len(self.names))

    def read(self, frame: ModelFrame) -> Array:
        return np.ones((len(self.names), frame.size))

    def list_summands(self, levels: FactorMargin, effects: Array) -> Iterator[Product]:
        return iter(())


def _index_lower_triangle(size: int) -> Indices:
    indices = np.full((size, size), -1)
    indices[np.tril_indices(size)] = range(size * (size + 1) // 2)
    return indices


def find_random_parameters(formula: Formula, parameters: Collection[str]) -> list[str]:
    """Return the ``parameters`` of ``nl()`` that a random term names."""
    calls = (special.call for special in formula.specials if special.kind == "re")
    return [name for call in calls for name in call.names if name in parameters]


class RandomCurves(RandomTerm):
    """A cubic spline for each level, with variances for its mean, its slope and its curvature.

    The curvature's columns are divided by the root of their roughness, and share one variance.
    """

    def __init__(self, special: SpecialCall, frame: ModelFrame, freq_weights: Array | None) -> None:
        options.check_options(special, ("label", "variables", "k"))
        variables = dict(special.call.options)["variables"]
        assert isinstance(variables, Vector)
        self.label, (self.variable,) = special.label, variables.items
        u, basis_class = smooth.read_variable(self.label, self.variable, frame), BASES["ps"]
        size = options.get_integer(special, "k", basis_class.min_size, MAX_CURVE_SIZE)
        if (distinct_count := len(np.unique(u))) < basis_class.min_size:
            raise IdentificationError(
                f"{self.label} needs {basis_class.min_size} distinct values of '{self.variable}', "
                f"and has {distinct_count}. Use random slopes, as in (1 + {self.variable} | g)."
            )
        self.basis = basis_class(u, min(size or DEFAULT_CURVE_SIZE, distinct_count))
        curves, roughness = self.basis.spectrum()
        curves = curves / np.sqrt(np.where(roughness > 0, roughness, 1))
        self.curves = np.c_[np.ones(len(curves)), curves]
        # Each part is orthogonal to the earlier ones over the rows, and has a mean square of 1.
        weights = np.ones(len(u)) if freq_weights is None else freq_weights
        values = (
            self.basis.evaluate_curves(u, self.curves) * np.sqrt(weights / weights.sum())[:, None]
        )
        for part in (slice(1, 2), slice(2, None)):
            slopes = values[:, : part.start].T @ values[:, part]
            for matrix in (values, self.curves):
                matrix[:, part] -= matrix[:, : part.start] @ slopes
            norm = np.linalg.norm(values[:, part])
            values[:, part] /= norm
            self.curves[:, part] /= norm
        self._parts = np.minimum(np.arange(self.curves.shape[1]), 2)
        self.indices = np.diag(self._parts + 1) - 1
        self.names = tuple(f"{self.label}[{j}]" for j in range(len(self._parts)))

    def read(self, frame: ModelFrame) -> Array:
        u, basis = frame.numeric(self.variable), self.basis
        warn_extrapolation(u, basis.low, basis.high, f"'{self.variable}'", self.label, basis)
        return basis.evaluate_curves(u, self.curves).T

    def learn_transform(self, values: Array, weights: Array) -> Array:
        return np.eye(len(values)) / np.sqrt(weights.sum())

    def list_summands(self, levels: FactorMargin, effects: Array) -> Iterator[Product]:
        margin = smooth.make_margin(self.basis, self.variable, None)
        yield Product(self.label, [levels, margin], effects.T @ self.curves.T)

    def list_components(self) -> Iterator[tuple[str, Array]]:
        for j, name in enumerate(("mean", "slope", "curvature")):
            yield f"{self.label}[{name}]", np.diag(np.arange(len(self.names)) == j).astype(float)


@dataclass
class GroupingFactor:
    """A factor and its terms. Its columns' effects are ``transform`` times the fitted ones."""

    variable: Expression
    levels: tuple[str, ...]
    terms: Sequence[RandomTerm]
    transform: Array | None = None

    @property
    def name(self) -> str:
        return format_group_name(self.variable)

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @property
    def term_slices(self) -> dict[RandomTerm, slice]:
        edges = accumulate((len(term.names) for term in self.terms), initial=0)
        return dict(zip(self.terms, starmap(slice, pairwise(edges)), strict=True))

    def read(self, frame: ModelFrame) -> FactorColumns:
        """Return the rows' levels and values, before the `transform`."""
        codes = encode_random_levels(frame.factor(self.variable), self.levels, self.terms[0].label)
        values = [term.read(frame) for term in self.terms]
        return FactorColumns(codes, np.vstack(values), len(self.levels))

    def learn_transform(self, values: Array, weights: Array) -> Self:
        """Return the factor under which each column has an information of 1 in an average level."""
        parts, factor = self.term_slices.items(), copy.copy(self)
        blocks = [term.learn_transform(values[part], weights) for term, part in parts]
        factor.transform = block_diag(*blocks) * np.sqrt(len(self.levels))
        return factor

    def standardize(self, rows: FactorColumns) -> FactorColumns:
        assert self.transform is not None
        return rows._replace(values=self.transform.T @ rows.values)

    def list_summands(self, effects: Array) -> Iterator[Product]:
        """Yield what the ``effects`` on the columns, by levels, add to the predictor."""
        levels = FactorMargin(self.name, self.variable, self.levels, "zero")
        for term, part in self.term_slices.items():
            yield from term.list_summands(levels, effects[part])


def build_grouping_factors(
    frame: ModelFrame, freq_weights: Array | None, parameters: Collection[str]
) -> list[GroupingFactor]:
    """Return the factors of the formula's random terms, that with the most effects first.

    If there are ``parameters`` of ``nl()``, the terms are effects on those.
    """
    by_variable: dict[Expression, list[RandomTerm]] = {}
    for special in (each for each in frame.formula.specials if each.kind == "re"):
        is_curve = "variables" in special.options and "terms" not in special.options
        term_class = RandomCurves if is_curve else RandomSlopes
        term = (
            RandomParameters(special, parameters)
            if parameters
            else term_class(special, frame, freq_weights)
        )
        by_variable.setdefault(get_grouping_variable(special), []).append(term)
    factors = [GroupingFactor(v, frame.factor(v).levels, terms) for v, terms in by_variable.items()]
    for factor in factors:
        if repeated := [name for name, count in Counter(factor.names).items() if count > 1]:
            raise FormulaError(
                f"{format_names(repeated)} varies by '{factor.name}' in two terms. Keep one; "
                "(0 + x | g) is a slope without an intercept."
            )
    return sorted(
        factors, key=lambda factor: (-len(factor.levels) * len(factor.names), factor.name)
    )


def build_root_indices(factors: Sequence[GroupingFactor]) -> list[Indices]:
    """Return, for each factor's Λ, the index of each entry among all terms' parameters."""
    indices, count = [], 0
    for factor in factors:
        indices.append(np.full((len(factor.names),) * 2, -1))
        for term, part in factor.term_slices.items():
            indices[-1][part, part] = np.where(term.indices < 0, -1, term.indices + count)
            count += int(term.indices.max()) + 1
    return indices
