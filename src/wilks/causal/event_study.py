"""Event studies under staggered adoption, by Sun and Abraham's interaction-weighted estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.causal.frames import (
    add_columns,
    describe_regression,
    get_role_name,
    list_covariates,
    read_design_rows,
)
from wilks.causal.model import EFFECT, CausalModel, DesignCall, DesignCheck
from wilks.causal.panel import Panel, add_adoption, read_panel
from wilks.causal.working_covariance import PanelRows, PeriodCovariance
from wilks.errors import UnsupportedError
from wilks.fitting.fit import fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample, is_nested, select_usable_rows
from wilks.formula.coding import ColumnSpec, FactorIndicators
from wilks.formula.expression import Name
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import MissingCodes
from wilks.formula.parts import ParsedEffect
from wilks.inference.bands import CurveMse, compute_bands
from wilks.losses.gaussian import Gaussian
from wilks.objectives.objective import LEAST_SQUARES
from wilks.problem import PanelProblem, Target
from wilks.problems.regression.model import fit_regression
from wilks.problems.regression.problem import RegressionProblem
from wilks.problems.residualized import get_row_weights
from wilks.queries.hypotheses import NamedHypothesis
from wilks.queries.results import ModelResults, TableOptions
from wilks.report.panels import CurvePanel, CurveTrace, TermPanel
from wilks.terms.instruments import swap_last_terms
from wilks.terms.linear import build_linear_terms
from wilks.terms.model_matrix import ModelMatrix

UNIT, PERIOD, COHORT, CELL = map(Name, ["(unit)", "(period)", "(cohort)", "(cohort and period)"])

AXIS_NAME = "periods since adoption"

PRE_TRENDS = DesignCheck(
    "pre_trends",
    "Pre-trends",
    "The effects before adoption are not all zero. The treated units were on another trend, or "
    "anticipated the treatment, so the later effects are in doubt.",
)


@dataclass(eq=False, kw_only=True)
class EventStudyProblem(RegressionProblem, PanelProblem):
    """A regression with an indicator for each cohort and period, which reports their averages.

    Attributes
    ----------
    averages : mapping
        From an effect's name to the weight of each indicator.
    unit, period, cohort
        Those of each row, as in `Panel`.
    """

    unit: Factor
    period: Indices
    cohort: Indices
    averages: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.covariate_names = [name for name in self.names if not name.startswith(CELL.name)]
        self.names = tuple(self.averages) or self.names

    @property
    def all_names(self) -> Sequence[str]:
        return (*self.averages, *self.covariate_names)

    def with_design(self, design: ModelMatrix) -> EventStudyProblem:
        return replace(self, design=design)

    def target(self, name: str) -> Target:
        if name not in self.averages:
            return super().target(name)
        predictor, weights = self.design.predictor, self.averages[name].items()
        origin = np.zeros(predictor.size)
        parts = (w * predictor.get_target(cell).evaluate(origin)[1] for cell, w in weights)
        gradient = sum(parts, origin)
        return Target(name, lambda coef: (float(gradient @ coef), gradient))

    @cached_property
    def _covariance(self) -> PeriodCovariance | None:
        """From the residuals of the unrestricted fit, whichever point inference is at."""
        sample, predictor = self.sample, self.design.predictor
        if sample.cluster is None or not is_nested(self.unit, sample.cluster):
            return None
        coef = self.solve(self.evaluate(np.zeros(predictor.size))).coef
        cells = [term for term in predictor.terms if not term.absorbed][-1]
        cell_coef = np.zeros(predictor.size)
        cell_coef[predictor.coef_slices[cells]] = coef[predictor.coef_slices[cells]]
        rows = PanelRows(sample.cluster, self.period, self.cohort, get_row_weights(sample))
        residuals = sample.y - self.design.predict(coef)
        return PeriodCovariance.estimate(rows, residuals, self._apply_columns(cell_coef))

    def _apply_columns(self, coef: Array) -> Array:
        return self.design.predict(coef) - (0 if self.design.offset is None else self.design.offset)

    def compute_working_variances(self, direction: Array) -> Array | None:
        if self._covariance is None:
            return None
        loadings = self._apply_columns(direction) * get_row_weights(self.sample)
        return self._covariance.compute_variances(loadings)


@dataclass(eq=False, kw_only=True)
class EventStudyModel(CausalModel):
    """``event_times`` holds the k of each effect[k], ascending."""

    event_times: tuple[int, ...]

    def build_named_hypothesis(self, name: str) -> NamedHypothesis | None:
        if name != PRE_TRENDS.name:
            return None
        targets = [self.problem.target(format_effect_name(k)) for k in self.event_times if k < 0]
        if not targets:
            raise UnsupportedError(
                "No cohort has two periods before its adoption, so there is no pre-trend to test."
            )
        return NamedHypothesis("no effect before adoption", self.problem, self.point, targets)

    def build_curve(self, results: ModelResults, alpha: float) -> pd.DataFrame:
        """The simultaneous band holds all periods at once. The reference period is zero."""
        table = results.build_table(None, TableOptions(alpha=alpha)).iloc[1:]
        matrix, df = np.nan_to_num(results.get_covariance(None)[1:, 1:]), table["df"].to_numpy()
        curve = table[["estimate", "std_error", "lower", "upper"]]
        half_widths = compute_bands(CurveMse(matrix, df), alpha).simultaneous if matrix.any() else 0
        curve["simultaneous_lower"] = np.fmin(curve["lower"], curve["estimate"] - half_widths)
        curve["simultaneous_upper"] = np.fmax(curve["upper"], curve["estimate"] + half_widths)
        curve.index = pd.Index(self.event_times, dtype=float, name=AXIS_NAME)
        return curve.reindex(curve.index.union([-1.0]).rename(AXIS_NAME), fill_value=0.0)

    def build_panels(self, results: ModelResults, alpha: float) -> Sequence[TermPanel]:
        trace = CurveTrace(EFFECT, self.build_curve(results, alpha), style="intervals")
        return [CurvePanel(EFFECT, [trace], reference=pd.Index([-0.5], name=AXIS_NAME))]


def format_effect_name(event_time: int) -> str:
    return f"{EFFECT}[{event_time}]"


def fit_event_study(
    formula: str, data: Any, roles: Mapping[str, Any], missing: MissingCodes
) -> EventStudyModel:
    """Fit as `wilks.event_study` does. In ``roles`` its option `time` is named "period"."""
    read_roles = {role: column for role, column in roles.items() if role != "adoption"}
    if roles.get("cluster") is None:
        read_roles["cluster"] = roles.get("unit")
    complete = read_design_rows(
        "event_study", formula, data, read_roles, missing, ["unit", "period"]
    )
    complete = add_adoption(complete, data, roles.get("adoption"))
    usable = select_usable_rows(complete.formula, complete)
    unit = usable.get_extra_factor("unit")
    assert unit is not None
    panel, notices = read_panel(usable, unit)
    frame, event_times = _build_cell_frame(usable, unit, panel)
    model = fit_regression(frame, Gaussian(), {}, {}, partial(_fit_cells, event_times))
    assert isinstance(model.problem, EventStudyProblem)
    treated, controls = panel.filter_rows(~panel.is_control), panel.filter_rows(panel.is_control)
    fields = {
        "Design": "event study by Sun and Abraham's estimator, against the period before adoption",
        "Units": f"{treated.count_units()} treated, {controls.count_units()} for comparison",
        "Cohorts": str(len(np.unique(treated.cohort))),
        **describe_regression(model, complete, {}),
    }
    for role, variable in {"unit": UNIT, "period": PERIOD}.items():
        name = get_role_name(frame, role)
        fields["Fixed effects"] = fields["Fixed effects"].replace(variable.name, name, 1)
    reported = [
        k for k in np.unique(event_times).tolist() if format_effect_name(k) in model.problem.names
    ]
    return EventStudyModel(
        problem=model.problem,
        point=model.point,
        title=formula,
        summary_fields=fields,
        notices=(*notices, *model.notices),
        call=DesignCall("event_study", complete, {}),
        source=model,
        checks=(PRE_TRENDS,),
        curve_names=(EFFECT,),
        event_times=tuple(reported),
    )


def _build_cell_frame(usable: ModelFrame, unit: Factor, panel: Panel) -> tuple[ModelFrame, Indices]:
    """Return the rows with their fixed effects and cells, and the event time of each cell.

    The cell "0" holds the controls and the reference periods. Cell j has the event time j − 1 of
    the result.
    """
    frame, is_baseline = usable.take(panel.rows), panel.is_control | panel.find_reference_rows()
    _, firsts, cell, _ = np.unique_all(np.where(is_baseline, -1, panel.cell))
    own = [Name(get_role_name(frame, role)) for role in ("unit", "period")]
    effects = [e for e in frame.formula.fixed_effects if e not in (ParsedEffect((v,)) for v in own)]
    formula = replace(
        frame.formula,
        linear=list_covariates(frame, ["unit", "period", "adoption"]),
        fixed_effects=(ParsedEffect((UNIT,)), ParsedEffect((PERIOD,)), *effects),
    )
    columns = {UNIT.name: unit.take(panel.rows)}
    for variable, codes in {PERIOD: panel.period, COHORT: panel.cohort, CELL: cell}.items():
        labels = tuple(map(str, range(codes.max() + 1)))
        columns[variable.name] = Factor(codes.astype(np.int32), labels).take(slice(None))
    return add_columns(frame, formula, columns), (panel.period - panel.cohort)[firsts[1:]]


def _decode_integers(factor: Factor) -> Indices:
    return np.array(factor.levels, int)[factor.codes]


def _fit_cells(
    event_times: Indices, frame: ModelFrame, design: ModelMatrix, sample: Sample
) -> RegressionSolution:
    """Add the cells' indicators, and average them by their rows' total weight."""
    cell = frame.factor(CELL)
    spec = ColumnSpec(CELL.name, (FactorIndicators(CELL.name, CELL, cell.levels, reduced=True),))
    terms = dict(build_linear_terms([spec], False, frame, None))
    event_times = event_times[np.array(cell.levels[1:], int) - 1]
    totals, names = np.bincount(cell.codes, sample.prior)[1:], np.array(spec.names)
    masks = {EFFECT: event_times >= 0}
    masks |= {format_effect_name(k): event_times == k for k in np.unique(event_times).tolist()}
    problem = EventStudyProblem(
        swap_last_terms(design, 0, terms, design.offset),
        sample,
        LEAST_SQUARES,
        np.zeros(0),
        unit=frame.factor(UNIT),
        period=_decode_integers(frame.factor(PERIOD)),
        cohort=_decode_integers(frame.factor(COHORT)),
        averages={
            name: dict(zip(names[mask].tolist(), totals[mask] / totals[mask].sum(), strict=True))
            for name, mask in masks.items()
        },
    )
    return fit_model(problem)
