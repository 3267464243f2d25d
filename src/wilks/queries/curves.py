"""A curve or the difference of two, or its derivative, on a grid and with its bands."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wilks.arrays import Array
from wilks.errors import OptionError, warn_user
from wilks.formula.columns import read_column, validate_column_type
from wilks.inference.bands import CurveMse, compute_bands, estimate_curve_mse
from wilks.model import Axis, CurveEstimate, CurveModel, Model, require_curves
from wilks.problem import Target
from wilks.problems.formula_model import FormulaModel
from wilks.queries.labels import select_curve_label
from wilks.report.panels import to_axis_index
from wilks.targets import find_targets

STENCILS = {0: [1.0], 1: [-0.5, 0.0, 0.5], 2: [1.0, -2.0, 1.0]}
MAX_POINTS = 2000
"""The longest ``at``. Simultaneous bands need a covariance matrix of that order."""

GRID_SIZE_RANGE, STEPS_PER_SPACING = (100, 500), 100
"""The limits on the default grid; and a basis's knot spacing over the finite-difference step."""


class _CurveContrast(NamedTuple):
    """The curve ``labels[0]``; or that minus the curve ``labels[1]``, plus any ``shift``."""

    labels: tuple[str, ...]
    axis: Axis
    shift: Target | None = None

    def evaluate(self, model: CurveModel, at: Array) -> CurveEstimate:
        coef = model.point.coef
        left, *others = (model.evaluate_curve(label, at, coef) for label in self.labels)
        if not others:
            return left
        (right,) = others
        assert left.gradients is not None and right.gradients is not None
        value, gradient = (0.0, 0.0) if self.shift is None else self.shift.evaluate(coef)
        difference = left.values - right.values + value
        return CurveEstimate(difference, left.gradients - right.gradients + gradient)


def build_curve_table(
    model: Model, label: str, at: ArrayLike | None, derivative: int, alpha: float
) -> pd.DataFrame:
    model, label = model.resolve_curve(label)
    contrast = _CurveContrast((label,), model.get_curve_axes()[label])
    return _build_band_table(require_curves(model), contrast, at, derivative, alpha)


def _build_band_table(
    model: CurveModel, contrast: _CurveContrast, at: ArrayLike | None, derivative: int, alpha: float
) -> pd.DataFrame:
    """The estimate of ``model``, with bands centred on that of an undersmoothed refit."""
    axis, undersmoothed = contrast.axis, model
    for label in contrast.labels:
        undersmoothed = undersmoothed.undersmooth_for_bands(label)
    if derivative not in STENCILS:
        raise OptionError(f"derivative must be 0, 1 or 2, not {derivative!r}.")
    kind = model.column_types.get(axis.name) if isinstance(model, FormulaModel) else None
    points = _parse_points(axis, " - ".join(contrast.labels), at, kind)
    curve = _differentiate_curve(undersmoothed, contrast, points, derivative)
    estimate = curve.values
    if undersmoothed is not model:
        estimate = _differentiate_curve(model, contrast, points, derivative).values
    if curve.gradients is not None:
        mse = estimate_curve_mse(undersmoothed.problem, undersmoothed.point, curve.gradients)
    else:
        assert curve.covariance is not None and curve.df is not None
        mse = CurveMse(curve.covariance, curve.df)
    std_errors, pointwise, simultaneous = compute_bands(mse, alpha)
    columns = {
        "estimate": estimate,
        "std_error": std_errors,
        "lower": np.minimum(estimate, curve.values - pointwise),
        "upper": np.maximum(estimate, curve.values + pointwise),
        "simultaneous_lower": np.minimum(estimate, curve.values - simultaneous),
        "simultaneous_upper": np.maximum(estimate, curve.values + simultaneous),
    }
    return pd.DataFrame(columns, to_axis_index(points, axis.name, axis.is_date))


def resolve_curve_label(model: Model, term: str | None) -> str:
    return select_curve_label(model.get_curve_axes(), term)


def _parse_points(axis: Axis, label: str, at: ArrayLike | None, kind: str | None) -> Array:
    if at is None:
        return axis.make_grid(int(np.clip(3 * axis.size, *GRID_SIZE_RANGE)))
    column = read_column(np.atleast_1d(np.asarray(at)), "`at`")
    points = column.values
    usable = isinstance(points, np.ndarray) and column.missing is None and not column.has_infinity
    if not usable or not 0 < len(points) <= MAX_POINTS:
        raise OptionError(f"`at` must be from 1 to {MAX_POINTS} finite values of {axis.name}.")
    if axis.is_date != column.is_date:
        expected = "dates" if axis.is_date else "numbers"
        raise OptionError(f"{axis.name} was fitted as {expected}, so `at` must be {expected} too.")
    validate_column_type(column, "`at`", kind if axis.is_date else None)
    points = np.asarray(points, float)
    if points.min() < axis.low or points.max() > axis.high:
        warn_user(f"Some points lie beyond the range that {label} was fitted on.")
    return points


def _differentiate_curve(
    model: CurveModel, contrast: _CurveContrast, points: Array, derivative: int
) -> CurveEstimate:
    """By central differences, which every kind of curve allows."""
    if not derivative:
        return contrast.evaluate(model, points)
    axis = contrast.axis
    step = axis.compute_spacing(points) / STEPS_PER_SPACING
    inside = (axis.low <= points) & (points <= axis.high)
    centres = np.where(inside, np.clip(points, axis.low + step, axis.high - step), points)
    curve = contrast.evaluate(model, (centres[:, None] + np.outer(step, [-1, 0, 1])).ravel())
    differences = np.kron(np.diag(step**-derivative), STENCILS[derivative])
    return CurveEstimate(
        differences @ curve.values,
        None if curve.gradients is None else differences @ curve.gradients,
        None if curve.covariance is None else differences @ curve.covariance @ differences.T,
        None if curve.df is None else curve.df[1::3],
    )


def build_difference_table(
    model: Model,
    first: str,
    second: str,
    plus: str | None,
    at: ArrayLike | None,
    derivative: int,
    alpha: float,
) -> pd.DataFrame:
    model = require_curves(model)
    first, second = resolve_curve_label(model, first), resolve_curve_label(model, second)
    if first == second:
        raise OptionError(f"Both curves are {first}. Name two, such as two levels of s(u, by=g).")
    if not isinstance(plus, str | None):
        raise OptionError(f"`plus` is one name or expression in a string, not {plus!r}.")
    axis = _intersect_axes(model, first, second)
    shift = None if plus is None else find_targets(model.problem, plus)[0]
    contrast = _CurveContrast((first, second), axis, shift)
    return _build_band_table(model, contrast, at, derivative, alpha)


def _intersect_axes(model: Model, first: str, second: str) -> Axis:
    first_axis, second_axis = model.get_curve_axes()[first], model.get_curve_axes()[second]
    low, high = max(first_axis.low, second_axis.low), min(first_axis.high, second_axis.high)
    if low >= high or first_axis.is_date != second_axis.is_date:
        raise OptionError(
            f"{first} and {second} were fitted on ranges that do not overlap, so there is nowhere "
            "to compare them. Read each with `curve`."
        )
    name = ", ".join(dict.fromkeys([first_axis.name, second_axis.name]))
    return Axis(name, low, high, first_axis.is_date, max(first_axis.size, second_axis.size))
