"""``s(u)``: a centred, penalized curve in one variable, alone or with ``by``."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError, format_names
from wilks.formula.columns import MAX_MAGNITUDE
from wilks.formula.expression import Expression
from wilks.formula.factor import Factor, recode
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.formula.transforms import count_distinct
from wilks.model import Axis
from wilks.parallel.partitions import sum_over_rows
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.terms import options
from wilks.terms.bases import graded
from wilks.terms.bases.basis import Basis
from wilks.terms.bases.cardinal import CyclicSpline, NaturalSpline
from wilks.terms.fixed_effects import find_between_parameters
from wilks.terms.period import read_period
from wilks.terms.shapes import SHAPE_OPTIONS, build_shape_normals, read_shape_signs
from wilks.terms.sieve import Sieve, warn_extrapolation
from wilks.terms.summands import BasisMargin, FactorMargin, Product, number
from wilks.terms.term import Columns, Inputs, RowBins, Term, TermContext

MAX_FULL_CURVES = 10
"""With more levels than this, a default basis starts at half its size."""

MIN_COMMON_FRACTION = 0.9
"""With fewer of the rows in every level's range, the curves are centred on those rows alone."""

MAX_GAP_FRACTION = 0.05
"""Two levels share a boundary if the gap between them is at most this fraction of the range."""

MAX_GAP_STEPS = 1.5
"""Or this many mean steps, since a discrete variable leaves one step between adjacent levels."""


def read_variable(label: str, variable: Expression, frame: ModelFrame) -> Array:
    """Return the values on which a basis is placed. Raise if fewer than three are distinct."""
    u = frame.numeric(variable)
    if (distinct := count_distinct(u, 3)) < 3:
        raise IdentificationError(
            f"{label} needs three or more distinct values, and '{variable.text}' "
            f"has {distinct}. Enter it as a linear term."
        )
    return u


def read_argument(
    label: str, variable: Expression, frame: ModelFrame, basis: Basis, period: float | None
) -> Array:
    """The values that a curve is evaluated at, with a notice of any that it extrapolates to."""
    u = frame.copy_numeric(variable)
    if period is not None:
        return basis.low + (u - basis.low) % period
    warn_extrapolation(u, basis.low, basis.high, f"'{variable.text}'", label, basis)
    return u


def make_margin(basis: Basis, variable: Expression, period: float | None) -> BasisMargin:
    """The saved form of a basis. With a ``period`` no value lies beyond its fitted range."""
    fitted_range = (basis.low, basis.high) if period is None else (-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return BasisMargin(basis, [variable], np.zeros(1), np.ones(1), fitted_range)


def explain_overlap(
    term: Term, aliased: Sequence[str], variables: Sequence[Expression], advice: str
) -> str | None:
    """Return a message if ``term`` is aliased with linear or smooth terms in its ``variables``."""
    others = [name for name in aliased if name not in term.get_component_slices()]
    contained = {form.format(variable.text) for variable in variables for form in ("{}", "s({})")}
    if 0 < len(others) < len(aliased) and contained.issuperset(others):
        return f"{term.label} contains {format_names(others)} already. Remove that: {advice}."
    return None


def validate_no_linear_term(term: Term, variable: Expression, frame: ModelFrame) -> None:
    """Raise if ``variable`` is also a linear term, which a graded penalty hides from the fit."""
    texts = ([v.text for v in linear.variables] for linear in frame.formula.linear)
    has_linear_term = [variable.text] in texts
    if has_linear_term and (reason := term.explain([*term.get_component_slices(), variable.text])):
        raise IdentificationError(reason)


def _get_by_variable(special: SpecialCall) -> Expression:
    by = dict(special.call.options)["by"]
    if not by.names:
        raise FormulaError(f"In {special.label}, by must be a column, written without quotes.")
    return by


class Smooth(Sieve):
    """A `Sieve` in one variable of the data.

    Unless ``k``, ``bs`` or ``sp`` asks for mgcv's basis, a skewed variable gets a graded one.
    """

    known_options = (*Sieve.known_options, "period", *SHAPE_OPTIONS)
    grade_weights = graded.DEFAULT_GRADE_WEIGHTS

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        super().__init__(special)
        self.variable = options.variable(special, "one variable, as in s(u, k=20)")
        self.shape_signs = read_shape_signs(special, self.basis_class)
        self.is_date = frame.is_date(self.variable)
        u = read_variable(self.label, self.variable, frame)
        if self.basis_class is CyclicSpline:
            self.period = read_period(special, self.variable, frame)
            self.assumed_cycles = [0] * (self.period is None)
        elif "period" in special.options:
            raise FormulaError(f"In {self.label}, period needs the cyclic basis, bs='cc'.")
        self.learn_basis(u, context.freq_weights, self.initial_size)
        if isinstance(self.basis, graded.GradedSpline):
            validate_no_linear_term(self, self.variable, frame)

    @classmethod
    def select_class(cls, special: SpecialCall, frame: ModelFrame) -> type[Smooth]:
        if "by" not in special.options:
            return cls
        is_factor = isinstance(frame.evaluate(_get_by_variable(special)), Factor)
        return FactorSmooth if is_factor else VaryingCoefficient

    def with_grade_weights(self, grade_weights: Array) -> Self:
        """The term with another penalty on its graded basis, which it keeps as it grows."""
        assert isinstance(self.basis, graded.GradedSpline)
        term = copy.copy(self)
        term.basis = basis = copy.copy(self.basis)
        term.grade_weights = basis.grade_weights = grade_weights
        term.centre_basis()
        return term

    def _build_basis(self, u: Array, freq_weights: Array | None, size: int) -> Basis:
        basis, call_options = self.basis_class(u, size), self.special.options
        if self.period or not graded.is_skewed(u, freq_weights, basis):
            return basis
        if "k" in call_options or "sp" in call_options:
            # Nearly all rows could share one even bin, which would hide the lack of fit.
            sample = np.r_[basis.low, graded.subsample_column(u), basis.high]
            self._binning_basis = graded.GradedSpline(sample, size)
        if call_options.keys() & {"k", "bs", "sp"}:
            return basis
        if not self.penalized:
            # Without a penalty, every function needs rows in its support.
            return NaturalSpline(u, size)
        basis_class = graded.GradedSpline if self.copy_count == 1 else graded.WinsorizedSpline
        return basis_class(u, size, self.grade_weights)

    def read(self, frame: ModelFrame) -> Inputs:
        return (read_argument(self.label, self.variable, frame, self.basis, self.period),)

    def build_inequalities(self) -> Array:
        """Return A such that the coefficients v give each curve its required shape if Av ≥ 0."""
        normals = build_shape_normals(self.basis, self.transform, self.shape_signs)
        return np.kron(np.eye(self.copy_count), normals).astype(float)

    def curve_axis(self) -> Axis:
        low, *breaks, high = self.basis.breaks.tolist()
        return Axis(self.variable.text, low, high, self.is_date, self.basis.size, tuple(breaks))

    def rows_on_curve(self, inputs: Inputs, coef: Array, part: int) -> tuple[Array, Indices] | None:
        return inputs[0], np.arange(len(inputs[0]))

    def summands(self, coef: Array) -> Iterator[Product]:
        yield Product(self.label, [self._margin], self.transform @ coef)

    @property
    def _margin(self) -> BasisMargin:
        return make_margin(self.basis, self.variable, self.period)

    def explain(self, aliased: Sequence[str]) -> str | None:
        if {*aliased} != {self.label, self.variable.text}:
            return super().explain(aliased)
        return (
            f"'{self.variable.text}' is both a linear term and the variable of {self.label}, "
            "which contains that line already. Remove the linear term."
        )


class VaryingCoefficient(Smooth):
    """z·f(u). The curve is not centred, since its level is the mean effect of z."""

    known_options = (*Smooth.known_options, "by")

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        self.by = _get_by_variable(special)
        super().__init__(special, frame, context)

    def centre_basis(self) -> None:
        super().centre_basis()
        constant = np.ones(self.width) * self.basis.get_constant_weights()
        self.transform = np.c_[constant, self.transform]
        self.penalty_diagonal = np.r_[0, self.penalty_diagonal]

    def read(self, frame: ModelFrame) -> Inputs:
        return (*super().read(frame), frame.copy_numeric(self.by))

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        self.basis.fill_bands(inputs[0], starts, values)
        values *= inputs[1][:, None]
        return Columns()

    def cells(self, inputs: Inputs, coef: Array, halvings: int) -> RowBins:
        return super().cells(inputs, coef, halvings)._replace(multiplier=inputs[1])

    def rows_on_curve(self, inputs: Inputs, coef: Array, part: int) -> None:
        """The curve is a slope, which no single residual estimates."""

    def summands(self, coef: Array) -> Iterator[Product]:
        margins = number(self.by.text, self.by), self._margin
        yield Product(self.label, margins, (self.transform @ coef)[None])

    def explain(self, aliased: Sequence[str]) -> str | None:
        advice = "a varying coefficient is not centred"
        return explain_overlap(self, aliased, [self.by], advice) or Sieve.explain(self, aliased)


class FactorSmooth(Smooth):
    """A curve and a smoothing parameter for each level, on one basis.

    The coefficients of ``by`` compare the levels over the rows on which the curves are centred.
    Those are all rows, as in mgcv, unless many lie outside the levels' common support.

    The levels' stored columns are adjacent, so a row has only its own level's bands.
    """

    known_options = VaryingCoefficient.known_options

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        self.by = by = _get_by_variable(special)
        self.levels = frame.factor(by).levels
        self.copy_count = len(self.levels)
        self.centring_dependents = find_between_parameters(by, context.linear_specs, frame)
        groups = (g for each in frame.formula.specials if each.kind == "re" for g in each.arguments)
        has_random_means = any(set(group.names) <= set(by.names) for group in groups)
        self.has_means = bool(self.centring_dependents) or has_random_means
        self.support: tuple[float, float] | None = None
        super().__init__(special, frame, context)
        if self.centring_dependents:
            u, codes = frame.map_rows(self.read)
            self._find_support(u, codes, context.freq_weights)
            if self.support is not None:
                self.learn_basis(u, context.freq_weights, self.initial_size)

    def _find_support(self, u: Array, codes: Indices, weights: Array | None) -> None:
        """Set `support` to the range that all levels share, or to the boundary between two."""

        def find_ranges(u: Array, codes: Indices) -> list[Array]:
            minima = np.full((2, self.copy_count), np.inf)
            np.minimum.at(minima[0], codes, u)
            np.minimum.at(minima[1], codes, -u)
            return [minima]

        lows, negated_highs = np.min(sum_over_rows(find_ranges, u, codes), axis=0)
        low, high = float(lows.max()), float(-negated_highs.max())
        if low <= high:
            if np.average(1.0 * ((u >= low) & (u <= high)), weights=weights) < MIN_COMMON_FRACTION:
                self.support = low, high
            return
        max_gap = max(MAX_GAP_FRACTION, MAX_GAP_STEPS / self.distinct_count)
        if self.copy_count == 2 and low - high <= (self.basis.high - self.basis.low) * max_gap:
            self.support = ((low + high) / 2,) * 2
        else:
            self.unidentified = self.centring_dependents | {"Intercept"}

    def _compute_means(self, u: Array, weights: Array | None) -> Array:
        if self.support is None:
            return super()._compute_means(u, weights)
        low, high = self.support
        if low == high:
            return super()._compute_means(np.array([low]), None)
        inside = ((u >= low) & (u <= high)).astype(float)
        return super()._compute_means(u, inside if weights is None else inside * weights)

    @classmethod
    def planned_size(cls, special: SpecialCall, frame: ModelFrame) -> int:
        level_count = len(frame.factor(_get_by_variable(special)).levels)
        return level_count * super().planned_size(special, frame)

    @property
    def initial_size(self) -> int:
        if self.requested_size is None and self.penalized and self.copy_count > MAX_FULL_CURVES:
            return super().initial_size // 2
        return super().initial_size

    def read(self, frame: ModelFrame) -> Inputs:
        codes = recode(frame.factor(self.by), self.levels, self.by.text)
        return (*super().read(frame), np.array(codes))

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        self.basis.fill_bands(inputs[0], starts, values)
        starts += self.width * inputs[1]
        return Columns()

    def get_notices(self) -> list[str]:
        notice = (
            f"The curves of {self.label} are centred, so all levels have the same mean. To let "
            f"the means differ, add {self.by.text} to the formula."
        )
        notices = super().get_notices() + [notice] * (not self.has_means)
        if self.unidentified:
            notices.append(
                f"The levels of {self.by} do not overlap in '{self.variable}', so the table omits "
                "their differences, which would be extrapolations. Fit two adjacent levels."
            )
        elif self.support is not None:
            low, high = (
                np.datetime64(round(end), "D") if self.is_date else f"{end:.4g}"
                for end in self.support
            )
            meaning = f"the mean difference where the levels overlap, from {low} to {high}"
            meaning = f"the jump at {low}" if low == high else meaning
            notices.append(f"A coefficient of {self.by} is {meaning} in '{self.variable}'.")
        return notices

    def get_component_slices(self) -> dict[str, slice]:
        curve_size = self.transform.shape[1]
        return {
            f"{self.label}[{level}]": slice(j * curve_size, (j + 1) * curve_size)
            for j, level in enumerate(self.levels)
        }

    def penalties(self) -> list[DiagonalPenalty]:
        diagonals = np.kron(np.eye(self.copy_count), self.penalty_diagonal).astype(float)
        return [DiagonalPenalty(diagonals, self.smoothing_parameter)] if self.penalized else []

    def cells(self, inputs: Inputs, coef: Array, halvings: int) -> RowBins:
        bins, bin_count, _ = super().cells(inputs, coef, halvings)
        return RowBins(bins + bin_count * inputs[1], bin_count * self.copy_count)

    def positions(self, inputs: Inputs, coef: Array) -> list[Array]:
        """Return the argument, shifted so that the levels' ranges are disjoint."""
        low, high = self.basis.low, self.basis.high
        return [inputs[0] - low + 2 * (high - low) * inputs[1]]

    def rows_on_curve(self, inputs: Inputs, coef: Array, part: int) -> tuple[Array, Indices]:
        rows = np.flatnonzero(inputs[1] == part)
        return inputs[0][rows], rows

    def summands(self, coef: Array) -> Iterator[Product]:
        levels = FactorMargin(self.by.text, self.by, self.levels)
        weights = coef.reshape(self.copy_count, -1) @ self.transform.T
        yield Product(self.label, [levels, self._margin], weights)

    def explain(self, aliased: Sequence[str]) -> str | None:
        advice = "each level has a whole curve"
        if explanation := explain_overlap(self, aliased, [self.variable], advice):
            return explanation
        aliased_parts = [name for name in aliased if name in self.get_component_slices()]
        if len(aliased_parts) != 1 or not self.penalized:
            return None
        return (
            f"{aliased_parts[0]} needs two or more distinct values of '{self.variable.text}' in "
            "its level. Merge that level with another, or remove its rows."
        )
