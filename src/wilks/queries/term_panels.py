"""What the figure of terms takes from a model: partial residuals, and terms that are no curves."""

from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
lazy from scipy.ndimage import distance_transform_edt

from wilks.arrays import Array, Indices
from wilks.formula.expression import Expression, Name
from wilks.inference.bands import compute_bands, estimate_curve_mse
from wilks.model import Model
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.mixed.model import MixedModel
from wilks.queries.residuals import WorkingResiduals
from wilks.report.panels import (
    MAX_COLOURS,
    CurvePanel,
    CurveTrace,
    ScatterPoints,
    SurfacePanel,
    TermPanel,
    sample_indices,
    to_axis_index,
)
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.nonlinear.shifted import ShiftedTerm
from wilks.terms.nonlinear.term import NonlinearTerm
from wilks.terms.predictor import Predictor
from wilks.terms.random import RandomIntercept
from wilks.terms.random_effects import RandomCurves
from wilks.terms.surface import Surface
from wilks.terms.term import Inputs, Term

GRID_SIZE, SURFACE_GRID_SIZE = 200, 50
MAX_GROUPS, MAX_PLOTTED_EFFECTS, MAX_SURFACE_POINTS = 40, 500, 1000
MAX_SURFACE_DISTANCE = 0.1
"""A surface is left blank this far from every row, as a fraction of the axes."""

LOG_AXIS_RATIO = 10
"""A positive column that reaches this many times its median gets a logarithmic axis."""


def compute_partial_residuals(
    model: FormulaModel, working: WorkingResiduals, label: str, curve: pd.DataFrame
) -> ScatterPoints | None:
    """A curve's partial residuals, if rows lie on it."""
    if (located := model.plotting_model.rows_on_curve(label)) is None or not len(located[1]):
        return None
    (x, rows), axis = located, model.get_curve_axes()[label]
    grid = axis.make_grid(len(curve))
    points = working.compute_partial(x, np.interp(x, grid, curve["estimate"]), rows)
    return points._replace(x=to_axis_index(points.x, axis.name, axis.is_date))


def build_noncurve_panels(
    model: Model, alpha: float, working: WorkingResiduals | None = None
) -> list[TermPanel]:
    """The terms that `Fit.curve` does not give. Without ``working`` they hold no rows."""
    if not isinstance(model, FormulaModel):
        return []
    panels = (pictures(term, model, alpha, working) for term in model.predictor.terms)
    random_panels = _build_mixed_panels(model) if isinstance(model, MixedModel) else ()
    return [*chain.from_iterable(panels), *random_panels]


@singledispatch
def pictures(
    term: Term, model: FormulaModel, alpha: float, working: WorkingResiduals | None
) -> Sequence[TermPanel]:
    """The panels of a term that is no curve. A kind of term that has any registers them here."""
    return []


@pictures.register
def _build_qq_panel(
    term: RandomIntercept, model: FormulaModel, alpha: float, working: WorkingResiduals | None
) -> list[CurvePanel]:
    return [_build_effects_panel(term.label, {"effects": model.get_term_coef(term)})]


@pictures.register
def _omit_shifted_panel(
    term: ShiftedTerm, model: FormulaModel, alpha: float, working: WorkingResiduals | None
) -> list[CurvePanel]:
    """Each level has a curve of its own, so only the panels of the effects are drawn."""
    return []


def _build_effects_panel(label: str, effects: Mapping[str, Array]) -> CurvePanel:
    """Random effects in order, beside the line of a normal distribution with their variance.

    Several ``effects`` are each divided by their standard deviation.
    """
    count = len(first := next(iter(effects.values())))
    ranks = np.linspace(0, count - 1, min(count, MAX_PLOTTED_EFFECTS)).round().astype(int)
    axis = pd.Index(ndtri((ranks + 0.5) / count), name="normal quantile")
    scale = first.std() if len(effects) == 1 else 1.0
    lines = {k: np.sort(v)[ranks] * (scale / (v.std() or 1.0)) for k, v in effects.items()}
    lines["normal"] = scale * axis.to_numpy()
    traces = [CurveTrace(name, pd.DataFrame({"estimate": y}, axis)) for name, y in lines.items()]
    return CurvePanel(label, traces, f"{count:,} levels" + ", standardized" * (len(effects) > 1))


def _build_mixed_panels(model: MixedModel) -> Iterator[CurvePanel]:
    effects = model.solution.compute_effects(model.point.coef)
    for factor, values in zip(model.solution.factors, effects, strict=True):
        for term, part in factor.term_slices.items():
            if isinstance(term, RandomCurves):
                grid = np.linspace(term.basis.low, term.basis.high, GRID_SIZE)
                shown = values[part][:, sample_indices(len(factor.levels), MAX_GROUPS)]
                curves = term.basis.evaluate_curves(grid, term.curves @ shown).T
                axis = pd.Index(grid, name=term.variable.text)
                # The levels' labels may identify people, so the curves are numbered.
                tables = (pd.DataFrame({"estimate": curve}, axis) for curve in curves)
                traces = [CurveTrace(str(j), table) for j, table in enumerate(tables, 1)]
                yield CurvePanel(
                    term.label, traces, f"{len(traces)} of {len(factor.levels):,} levels"
                )
            else:
                names = term.names if len(term.names) > 1 else ("effects",)
                yield _build_effects_panel(term.label, dict(zip(names, values[part], strict=True)))


@pictures.register
def _build_surface_panel(
    term: Surface, model: FormulaModel, alpha: float, working: WorkingResiduals | None
) -> list[SurfacePanel]:
    """Over its first two variables, with any others at their medians."""
    u, v, *others = model.plotting_model.model_matrix.inputs[term]
    (x_axis, y_axis, *other_axes), size = term.axes, SURFACE_GRID_SIZE

    def to_indices(x: Array, y: Array) -> tuple[pd.Index, pd.Index]:
        x_index = to_axis_index(x, x_axis.name, x_axis.is_date)
        return x_index, to_axis_index(y, y_axis.name, y_axis.is_date)

    x, y = (np.linspace(axis.low, axis.high, size) for axis in (x_axis, y_axis))
    medians = [float(np.median(values)) for values in others]
    at = [*(grid.ravel() for grid in np.meshgrid(x, y)), *(np.full(size**2, m) for m in medians)]
    surface = term.evaluate_surface(at, model.get_term_coef(term)).reshape(size, size)
    distances = distance_transform_edt(np.histogram2d(v, u, size)[0] == 0)
    table = pd.DataFrame(surface, *reversed(to_indices(x, y)))
    fixed = ", ".join(f"{axis.name} = {m:.4g}" for axis, m in zip(other_axes, medians, strict=True))
    plotted = sample_indices(len(u), MAX_SURFACE_POINTS)
    points = None if working is None else to_indices(u[plotted], v[plotted])
    is_blank = distances > MAX_SURFACE_DISTANCE * size
    note = fixed and f"at {fixed}"
    return [SurfacePanel(term.label, table, note, points, is_blank, term.is_isotropic)]


@pictures.register
def _build_nonlinear_panels(
    term: NonlinearTerm, model: FormulaModel, alpha: float, working: WorkingResiduals | None
) -> list[CurvePanel]:
    """The term along each of its columns, with the others at their medians."""
    matrix = model.plotting_model.model_matrix
    inputs, variables = matrix.inputs[term], term.compiled.variables
    # Parts such as x and x^2 move together, along the column itself if that is one of them.
    by_columns: dict[frozenset[str], list[int]] = {}
    for j in sorted(range(len(variables)), key=lambda j: not isinstance(variables[j], Name)):
        by_columns.setdefault(frozenset(variables[j].names), []).append(j)
    columns = [_build_panel_axis(model, variables, inputs, each) for each in by_columns.values()]
    medians = {j: inputs[j][column.median_row] for column in columns for j in column.input_indices}
    groups = _group_rows(term, inputs[len(variables) :], matrix.size)
    band_alpha = alpha if len(groups) <= MAX_COLOURS and not term.bands else None

    def build_trace(column: _PanelAxis, name: str, rows: Indices) -> CurveTrace:
        fixed_inputs = medians | {j: inputs[j][rows[0]] for j in range(len(variables), len(inputs))}
        x, order = column.values, rows[np.argsort(column.values[rows])]
        skewed = x.min() > 0 and x.max() > LOG_AXIS_RATIO * x[column.median_row]
        grid = (np.geomspace if skewed else np.linspace)(x[order[0]], x[order[-1]], GRID_SIZE)
        varying = {j: np.interp(grid, x[order], inputs[j][order]) for j in column.input_indices}
        curve = _compute_curve(model, term, _build_inputs(fixed_inputs, varying), band_alpha)
        curve.index = to_axis_index(grid, column.name, column.is_date)
        if working is None:
            return CurveTrace(name, curve)
        row_inputs = _build_inputs(fixed_inputs, {j: inputs[j][rows] for j in column.input_indices})
        values = _build_single_term_matrix(term, row_inputs).predict(model.get_term_coef(term))
        points = working.compute_partial(x[rows], values, rows)
        points = points._replace(x=to_axis_index(points.x, column.name, column.is_date))
        return CurveTrace(name, curve, points)

    def build_panel(column: _PanelAxis) -> CurvePanel:
        fixed = ", ".join(other.format_median() for other in columns if other is not column)
        is_truncated = sum(map(len, groups.values())) < len(column.values)
        notes = [f"at {fixed}"] * bool(fixed) + [f"the first {MAX_GROUPS} groups"] * is_truncated
        traces = [build_trace(column, *group) for group in groups.items()]
        return CurvePanel(term.label, traces, "; ".join(notes))

    numeric = (c for c in columns if all(inputs[j].dtype.kind == "f" for j in c.input_indices))
    return [build_panel(column) for column in numeric if np.ptp(column.values) > 0]


class _PanelAxis(NamedTuple):
    """An axis, the term's inputs that move along it, and the row of its median."""

    name: str
    values: np.ndarray
    is_date: bool
    input_indices: list[int]
    median_row: int

    def format_median(self) -> str:
        value = self.values[self.median_row]
        if self.is_date:
            return f"{self.name} = {to_axis_index(np.array([value]), self.name, True)[0].date()}"
        return f"{self.name} = {format(value, '.4g' if isinstance(value, float) else '')}"


def _build_panel_axis(
    model: FormulaModel, variables: Sequence[Expression], inputs: Inputs, indices: list[int]
) -> _PanelAxis:
    """The user's own column where the first part only shifts or scales it, as in Temp - 10."""
    first, values = variables[indices[0]], inputs[indices[0]]
    name, is_date, table = first.text, False, model.covariates
    if table is not None and len(first.names) == 1 and values.dtype.kind == "f" and np.ptp(values):
        (column_name,) = first.names
        raw = table.evaluate(Name(column_name))
        if isinstance(raw, np.ndarray) and abs(np.corrcoef(raw, values)[0, 1]) > 1 - 1e-12:
            name, values, is_date = column_name, raw, table.is_date(Name(column_name))
    return _PanelAxis(name, values, is_date, indices, int(np.argsort(values)[len(values) // 2]))


def _group_rows(term: NonlinearTerm, codes: Inputs, size: int) -> dict[str, Indices]:
    """The rows of each combination of the levels that have parameters of their own."""
    if not codes:
        return {"": np.arange(size)}
    indices = pd.DataFrame(np.transpose(codes)).groupby(list(range(len(codes)))).indices
    groups = {}
    for rows in list(indices.values())[:MAX_GROUPS]:
        pairs = zip(term.groups.items(), codes, strict=True)
        groups[", ".join(f"{g} = {levels[code[rows[0]]]}" for (g, levels), code in pairs)] = rows
    return groups


def _build_inputs(fixed_inputs: dict[int, object], varying: dict[int, Array]) -> Inputs:
    length = len(next(iter(varying.values())))
    columns = {j: np.full(length, value) for j, value in fixed_inputs.items()} | varying
    return tuple(columns[j] for j in sorted(fixed_inputs))


def _build_single_term_matrix(term: Term, inputs: Inputs) -> ModelMatrix:
    return ModelMatrix(Predictor([term], ()), {term: inputs}, None, len(inputs[0]))


def _compute_curve(
    model: FormulaModel, term: Term, inputs: Inputs, alpha: float | None
) -> pd.DataFrame:
    """The term's values and, unless ``alpha`` is None, its bands by the delta method."""
    matrix = _build_single_term_matrix(term, inputs)
    jacobian, values = matrix.evaluate_block(slice(0, GRID_SIZE), model.get_term_coef(term))
    curve = pd.DataFrame({"estimate": values})
    if alpha is not None and np.isfinite(jacobian.dense).all():
        gradients = np.zeros((GRID_SIZE, len(model.point.coef)))
        gradients[:, model.predictor.get_coef_slice(term)] = jacobian.dense.T
        mse = estimate_curve_mse(model.problem, model.point, gradients)
        _, pointwise, simultaneous = compute_bands(mse, alpha)
        for prefix, radius in (("", pointwise), ("simultaneous_", simultaneous)):
            curve[prefix + "lower"], curve[prefix + "upper"] = values - radius, values + radius
    return curve
