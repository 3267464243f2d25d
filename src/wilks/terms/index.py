"""``index(x1, x2, ...)``: an unknown curve in a linear combination of unit length."""

import copy
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError, format_names
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.model import Axis
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import sum_over_rows
from wilks.terms.bases.basis import evaluate_bands
from wilks.terms.sieve import Sieve, warn_extrapolation
from wilks.terms.summands import BasisMargin, Product, Summand
from wilks.terms.term import Columns, Inputs, TermContext

ALIASING_TOLERANCE = 1e-12
"""A combination of the standardized variables is constant if its variance is below this."""

MIN_ALIASED_LOADING = 1e-4
"""The error message names the variables with a larger weight in that combination."""

RANGE_TOLERANCE = 1e-9
"""Widens the fitted range, so that rounding does not make a fitted row an extrapolation."""


class SingleIndex(Sieve):
    """g(θᵀx), with θ on the half sphere.

    The variables are stored whitened, as z, and the link is a curve in t = wᵀz with |w| = 1. So
    t has unit variance in every direction, and the penalty depends on neither the direction nor
    the variables' units. The dense coefficients γ are a chart about one direction:
    w ∝ chart_origin + tangentsᵀγ. It is equally well scaled everywhere, since only the reported
    θ is restricted to the half sphere.

    Attributes
    ----------
    chart_origin : array or None
        None until a search has chosen a direction.
    mean_gradient : array
        The gradient in γ of the link's mean over the rows. It is subtracted, so that the term
        stays centred as the direction moves.
    estimate : array or None
        The fitted w, which fixes the axis of the reported curve.
    """

    linear = False
    has_linear_parameters = False
    tangents: Array
    mean_gradient: Array

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        super().__init__(special)
        self.variables = special.arguments
        if len(self.variables) < 2:
            raise FormulaError(
                f"{self.label} needs two or more variables, as in index(x1, x2). For a curve in "
                "one variable use s()."
            )
        _validate_disjoint_variables(special, frame)
        self.names = tuple(f"index[{variable.text}]" for variable in self.variables)
        self.dense = len(self.variables) - 1
        self.chart_origin: Array | None = None
        self.estimate: Array | None = None
        self.sign = 1.0
        self._whiten(self._read_variables(frame), context.freq_weights)
        # A placeholder basis, so that the term has a size before it has a direction.
        self.link_size = self.initial_size
        self.learn_basis(np.linspace(-1, 1, self.link_size), None, self.link_size)

    def read(self, frame: ModelFrame) -> Inputs:
        matrix = self._read_variables(frame)
        matrix -= self.centre[:, None]
        z = self.whitening @ matrix
        if self.estimate is not None:
            warn_extrapolation(self.estimate @ z, *self._range, "the index", self.label, self.basis)
        return (z,)

    def with_direction(self, direction: Array, inputs: Inputs, freq_weights: Array | None) -> Self:
        """The term with its chart about a unit direction, and its basis on that index."""
        term = copy.copy(self)
        term.chart_origin, term.estimate, term.mean_gradient = direction, None, np.zeros(self.dense)
        term.tangents = np.linalg.svd(direction[None])[2][1:]
        term.learn_basis(direction @ inputs[0], freq_weights, self.link_size)
        return term

    def with_basis_size(self, inputs: Inputs, freq_weights: Array | None, size: int) -> SingleIndex:
        assert self.estimate is not None
        term = copy.copy(self)
        term.link_size = size
        return term.with_direction(self.estimate, inputs, freq_weights)

    def fix_direction(self, inputs: Inputs) -> tuple[Sieve, Inputs]:
        """Return the link alone, at `chart_origin`. It is linear in its coefficients."""
        link = Sieve(self.special)
        for name in ("basis", "bands", "width", "transform", "penalty_diagonal"):
            setattr(link, name, getattr(self, name))
        return link, (self.compute_argument(inputs, np.zeros(self.size)),)

    def recentre(self, inputs: Inputs, freq_weights: Array | None, link: Array) -> SingleIndex:
        """The term with the `mean_gradient` of the link that has these coefficients."""
        t = self.compute_argument(inputs, np.zeros(self.size))
        slope = map_rows(self.basis.evaluate_derivative, t, self.transform @ link)
        weighted = slope if freq_weights is None else slope * freq_weights
        total_weight = len(slope) if freq_weights is None else freq_weights.sum()
        term = copy.copy(self)
        term.mean_gradient = self.tangents @ (inputs[0] @ (weighted / total_weight))
        return term

    def record_estimate(self, inputs: Inputs, coef: Array) -> None:
        """Record the estimate, and the sign that makes its first entry positive."""
        self.estimate = self.compute_direction(coef)
        self.sign = float(np.copysign(1, self.estimate @ self.whitening[:, 0]))
        t = self.estimate @ inputs[0]
        self._range = float(t.min()) - RANGE_TOLERANCE, float(t.max()) + RANGE_TOLERANCE

    def compute_direction(self, coef: Array) -> Array:
        """Return the unit vector w."""
        point = self._compute_raw_direction(coef)
        return point / math.hypot(*point)

    def compute_argument(self, inputs: Inputs, coef: Array) -> Array:
        return self.compute_direction(coef) @ inputs[0]

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        chart, weights = coef[: self.dense], self.transform @ coef[self.dense :]
        direction = self.compute_direction(coef)
        projected = np.vstack([direction, self._differentiate_direction(coef)]) @ inputs[0]
        # A nonfinite trial step must fail by its objective, not index outside the basis.
        t = projected[0] if np.isfinite(direction).all() else np.zeros(projected.shape[1])
        self.basis.fill_bands(t, starts, values)
        dense = projected[1:]
        dense *= self.basis.evaluate_derivative(t, weights)
        dense -= self.mean_gradient[:, None]
        value = evaluate_bands(starts, values, weights[None])[0]
        return Columns(dense, value - self.mean_gradient @ chart)

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        combination = self._compute_raw_direction(coef) @ self.whitening
        length = math.hypot(*combination)
        theta = combination / length
        projection = -theta[position] * theta
        # 1 − θ², without the cancellation where one entry is nearly the whole length.
        projection[position] = (np.delete(theta, position) ** 2).sum()
        gradient, factor = np.zeros(self.size), self.sign / length
        gradient[: self.dense] = self.tangents @ (self.whitening @ projection) * factor
        return self.sign * float(theta[position]), gradient

    def evaluate_standardized(self, position: int, coef: Array) -> tuple[float, Array]:
        """The entry of the index that has unit variance, in place of unit length."""
        direction, loading = self.compute_direction(coef), self.sign * self.whitening[:, position]
        gradient = np.zeros(self.size)
        gradient[: self.dense] = self._differentiate_direction(coef) @ loading
        return float(direction @ loading), gradient

    def get_parameter_bounds(self, position: int) -> tuple[float, float]:
        return -1.0, 1.0

    def curve_axis(self) -> Axis:
        mean, deviation = self._compute_axis_scale()
        low, high = sorted(mean + deviation * end for end in self._range)
        return Axis("index", low, high, False, self.basis.size)

    def curve(self, at: Array, coef: Array) -> tuple[Array, Array]:
        mean, deviation = self._compute_axis_scale()
        link = self.basis.evaluate_curves((at - mean) / deviation, self.transform)
        gradients = np.c_[np.tile(-self.mean_gradient, (len(at), 1)), link]
        return gradients @ coef, gradients

    def rows_on_curve(self, inputs: Inputs, coef: Array, part: int) -> tuple[Array, Indices]:
        (mean, deviation), t = self._compute_axis_scale(), self.compute_argument(inputs, coef)
        return mean + deviation * t, np.arange(len(t))

    def summands(self, coef: Array) -> Iterator[Summand]:
        weights = self.compute_direction(coef) @ self.whitening
        link = BasisMargin(self.basis, self.variables, self.centre, weights, self._range)
        yield Product(self.label, [link], self.transform @ coef[self.dense :])
        yield -float(self.mean_gradient @ coef[: self.dense])

    def _compute_raw_direction(self, coef: Array) -> Array:
        assert self.chart_origin is not None
        return self.chart_origin + coef[: self.dense] @ self.tangents

    def _differentiate_direction(self, coef: Array) -> Array:
        """The derivatives of w in γ."""
        chart, direction = coef[: self.dense], self.compute_direction(coef)
        jacobian = self.tangents - np.outer(self.tangents @ direction, direction)
        return jacobian / np.sqrt(1 + chart @ chart)

    def _compute_axis_scale(self) -> tuple[float, float]:
        """The fitted θᵀx as mean + deviation·t; the deviation has the sign."""
        assert self.estimate is not None
        combination = self.estimate @ self.whitening
        deviation = self.sign / float(np.linalg.norm(combination))
        return deviation * float(combination @ self.centre), deviation

    def _read_variables(self, frame: ModelFrame) -> Array:
        return np.stack([frame.numeric(variable) for variable in self.variables])

    def _whiten(self, matrix: Array, freq_weights: Array | None) -> None:
        constant = matrix.min(axis=1) == matrix.max(axis=1)
        if constant.any():
            raise IdentificationError(
                f"'{self.variables[constant.argmax()].text}' is constant in the rows used, so it "
                f"has no identifiable weight in {self.label}. Remove it."
            )
        self.centre = np.average(matrix, axis=1, weights=freq_weights)
        matrix -= self.centre[:, None]
        weighted = matrix if freq_weights is None else matrix * freq_weights
        total_weight = matrix.shape[1] if freq_weights is None else freq_weights.sum()
        covariance = sum_over_rows(lambda a, b: a @ b.T, matrix, weighted) / total_weight
        deviations = np.sqrt(covariance.diagonal())
        variances, axes = np.linalg.eigh(covariance / np.outer(deviations, deviations))
        if variances[0] < ALIASING_TOLERANCE:
            loaded = np.flatnonzero(np.abs(axes[:, 0]) > MIN_ALIASED_LOADING)
            names = format_names(self.variables[j] for j in loaded)
            raise IdentificationError(
                f"In {self.label}, {names} are aliased: one is a linear combination "
                "of the others, so their weights are not identifiable. Remove one of them."
            )
        # The symmetric root keeps each whitened axis close to its variable.
        self.whitening = (axes / np.sqrt(variances)) @ axes.T / deviations


def _validate_disjoint_variables(special: SpecialCall, frame: ModelFrame) -> None:
    names = {variable.text for variable in special.arguments}
    for other in frame.formula.specials:
        shared = names & {variable.text for variable in other.arguments}
        if other.kind == special.kind and other.label != special.label and shared:
            raise FormulaError(
                f"{special.label} and {other.label} both have {format_names(sorted(shared))}. "
                "A variable may enter one index only."
            )
