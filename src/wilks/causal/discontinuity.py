"""Regression discontinuity: the jump at a cutoff, by kernel-weighted regression on each side."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from wilks.arrays import Array
from wilks.causal.bandwidth import (
    KERNELS,
    LOCAL_SIZE,
    BandwidthChoice,
    Kernel,
    Side,
    estimate_jump,
    estimate_jump_variance,
    select_bandwidth,
)
from wilks.causal.frames import (
    add_columns,
    describe_regression,
    get_role_name,
    list_covariates,
    make_terms,
    read_design_rows,
)
from wilks.causal.local_problem import build_local_problem
from wilks.causal.model import CausalModel, DesignCall, DesignCheck
from wilks.errors import DataError, IdentificationError, OptionError, UnsupportedError
from wilks.fitting.sample import read_sample, select_usable_rows
from wilks.formula.columns import Column, read_column
from wilks.formula.expression import Name
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, MissingCodes
from wilks.losses.gaussian import Gaussian
from wilks.options import validate_choice
from wilks.problems.instruments.model import fit_instrumented
from wilks.problems.regression.model import RegressionModel, fit_regression
from wilks.queries.hypotheses import NamedHypothesis
from wilks.queries.results import ModelResults
from wilks.report.panels import CurvePanel, CurveTrace, TermPanel, split_into_bins, to_axis_index

ABOVE = "(above the cutoff)"

BIAS_FACTOR = 2.0
"""The interval allows for this multiple of the pilot's estimate of the remaining bias. That matters
where a coarse running variable forces a wide window, and the pilot then understates it."""

MAX_BINS, MIN_BIN_ROWS, PLOTTED_BANDWIDTHS = 20, 3, 3
"""The figure's bins on each side; the rows below which a mean would disclose them; its range."""

FOLDING_DIGITS = 9
"""Distances on the two sides that agree to this many digits of their range are equal."""

SORTING = DesignCheck(
    "sorting",
    "Sorting at the cutoff",
    "The density of the running variable jumps at the cutoff. If units chose their side, those "
    "on the two sides differ in more than the treatment, and the effect is biased.",
)


@dataclass(frozen=True)
class RunningRows:
    """The rows of ``frame``, with their signed ``distance`` from the cutoff."""

    frame: ModelFrame
    distance: Array
    weight: Array
    kernel: Kernel

    def build_sides(self) -> list[Side]:
        """Return the rows at or above the cutoff, and then any below."""
        factor, is_above = self.frame.get_extra_factor("cluster"), self.distance >= 0
        arguments = np.abs(self.distance), self.weight, None if factor is None else factor.codes
        masks = (mask for mask in (is_above, ~is_above) if mask.any())
        return [Side(np.flatnonzero(mask), *arguments) for mask in masks]

    def select_window(self, bandwidth: float) -> RunningRows:
        """Return the rows that the kernel weights, with the weights multiplied by it."""
        weight = self.weight * self.kernel(np.abs(self.distance) / bandwidth)
        rows = np.flatnonzero(weight > 0)
        return RunningRows(self.frame.take(rows), self.distance[rows], weight[rows], self.kernel)

    def build_polynomial_frame(self, formula: Formula, degree: int) -> ModelFrame:
        """Add a weighted polynomial on each side to ``formula``, whose columns may use `ABOVE`."""
        columns = {ABOVE: (is_above := self.distance >= 0).astype(float)}
        for side, mask in {"above": is_above, "below": ~is_above}.items():
            if mask.any():
                scaled = np.where(mask, self.distance / np.abs(self.distance[mask]).max(), 0)
                columns |= {f"(distance^{p} {side})": scaled**p for p in range(1, degree + 1)}
        formula = replace(formula, linear=make_terms(*[*columns][1:]) + formula.linear)
        return add_columns(self.frame, formula, columns, {"sampling_weights": Column(self.weight)})


@dataclass(eq=False, kw_only=True)
class DiscontinuityModel(CausalModel):
    """``outcomes`` holds the response and any treatment, by name, on all ``rows``."""

    rows: RunningRows
    outcomes: Mapping[str, Array]
    cutoff: float
    bandwidth: float

    def build_named_hypothesis(self, name: str) -> NamedHypothesis | None:
        return self._sorting_hypothesis if name == SORTING.name else None

    @cached_property
    def _sorting_hypothesis(self) -> NamedHypothesis:
        """Fold the rows at the cutoff. A continuous density puts half of the nearest on each side.

        The fold is midway between the nearest values, so that those of a discrete variable pair up.
        """
        distance, is_above = self.rows.distance, self.rows.distance >= 0
        folded = np.abs(distance - (distance[is_above].min() + distance[~is_above].max()) / 2)
        extent = min(folded[is_above].max(), folded[~is_above].max())
        folded = np.round(folded / extent, FOLDING_DIGITS)
        kept, response = np.flatnonzero(folded <= 1), Name("(side of the cutoff)")
        formula = replace(Formula.from_expressions([]), response=response)
        side = np.where(is_above[kept], 0.5, -0.5)
        frame = add_columns(self.rows.frame.take(kept), formula, {response.name: side})
        rows = RunningRows(frame, folded[kept], self.rows.weight[kept], KERNELS["triangular"])
        with suppress(DataError, IdentificationError):
            if (sides := rows.build_sides())[0].distinct_count >= LOCAL_SIZE:
                window = rows.select_window(select_bandwidth(sides, side, rows.kernel).bandwidth)
                model = _fit_frame(window.build_polynomial_frame(formula, LOCAL_SIZE - 1))
                targets = [model.problem.target("Intercept")]
                text = "the density of the running variable is continuous at the cutoff"
                return NamedHypothesis(text, model.problem, model.point, targets)
        raise UnsupportedError(
            f"The test of sorting needs {LOCAL_SIZE} distances from the cutoff that both sides "
            "reach, in several clusters. Inspect a histogram of the running variable instead."
        )

    def build_panels(self, results: ModelResults, alpha: float) -> Sequence[TermPanel]:
        formula = self.rows.frame.formula
        is_adjusted = list_covariates(self.rows.frame, ["running", "treatment"])
        note = "Not adjusted for covariates" * bool(is_adjusted or formula.fixed_effects)
        return [
            CurvePanel(name, self._build_traces(values), note, self._to_axis(np.zeros(1)))
            for name, values in self.outcomes.items()
        ]

    def _build_traces(self, values: Array) -> list[CurveTrace]:
        """Return the means in bins of equal size, and each side's local quadratic."""
        distance, weight, traces, bins = self.rows.distance, self.rows.weight, [], []
        scaled = np.abs(distance) / self.bandwidth
        for sign, mask in ((-1, distance < 0), (1, distance >= 0)):
            rows = np.flatnonzero(mask & (scaled <= PLOTTED_BANDWIDTHS))
            bins += [rows[each] for each in split_into_bins(distance[rows], MAX_BINS)]
            rows = rows[self.rows.kernel(scaled[rows]) > 0]
            root = np.sqrt(weight[rows] * self.rows.kernel(scaled[rows]))
            curve = Polynomial.fit(distance[rows], values[rows], LOCAL_SIZE - 1, w=root)
            grid = np.sort(sign * np.linspace(0, np.abs(distance[rows]).max()))
            table = pd.DataFrame({"estimate": curve(grid)}, self._to_axis(grid))
            traces.append(CurveTrace("local quadratic", table, style="line"))
        bins = [rows for rows in bins if len(rows) >= MIN_BIN_ROWS]
        centres, means = (
            np.array([np.average(column[rows], weights=weight[rows]) for rows in bins])
            for column in (distance, values)
        )
        table = pd.DataFrame({"estimate": means}, self._to_axis(centres))
        return [*traces, CurveTrace("binned means", table, style="points")]

    def _to_axis(self, distance: Array) -> pd.Index:
        frame = self.rows.frame
        is_date = frame.get_contents().extras["running"].is_date
        return to_axis_index(distance + self.cutoff, get_role_name(frame, "running"), is_date)


def fit_discontinuity(
    formula: str,
    data: Any,
    roles: Mapping[str, Any],
    missing: MissingCodes,
    *,
    cutoff: Any,
    bandwidth: float | None,
    kernel: str,
) -> DiscontinuityModel:
    """Fit as `wilks.discontinuity` does. ``roles`` holds its options that are columns."""
    validate_choice("kernel", kernel, KERNELS)
    if bandwidth is not None and not (_is_number(bandwidth) and bandwidth > 0):
        raise OptionError(f"bandwidth must be a positive number or None, not {bandwidth!r}.")
    complete = read_design_rows("discontinuity", formula, data, roles, missing, ["running"])
    frame = select_usable_rows(complete.formula, complete)
    position, name = _read_cutoff(cutoff, frame), get_role_name(frame, "running")
    options = {"cutoff": position, "bandwidth": bandwidth and float(bandwidth), "kernel": kernel}
    sample = read_sample(frame.formula, frame, Gaussian())
    running, treatment = map(frame.get_extra_numeric, ["running", "treatment"])
    assert running is not None
    outcomes = {str(frame.formula.response): sample.y}
    design = replace(frame.formula, linear=list_covariates(frame, ["running", "treatment"]))
    frame, jump_name = add_columns(frame, design, {}), ABOVE
    if treatment is not None:
        outcomes[jump_name := get_role_name(frame, "treatment")] = treatment = treatment.copy()
        if len(outcomes) == 1 or not np.ptp(treatment):
            raise DataError(f"The treatment '{jump_name}' must vary, and differ from the response.")
        frame = add_columns(frame, frame.formula, {jump_name: treatment})
    weight = np.ones(frame.size) if sample.prior is None else sample.prior
    rows = RunningRows(frame, running - position, weight, KERNELS[kernel])
    bias, method = 0.0, "as given"
    if bandwidth is None:
        _validate_support(rows, name, f"Check that cutoff={cutoff} lies inside its range.")
        (bandwidth, bias), method = _select_bandwidth(rows, sample.y, treatment), "automatic"
    window = rows.select_window(bandwidth)
    _validate_support(window, name, f"Check cutoff={cutoff}, or raise bandwidth={bandwidth:g}.")
    if treatment is None:
        design = replace(design, linear=make_terms(ABOVE) + design.linear)
    else:
        design = replace(design, endogenous=make_terms(jump_name), instruments=make_terms(ABOVE))
    linear, quadratic = (_fit_frame(window.build_polynomial_frame(design, p)) for p in (1, 2))
    corrected = (
        build_local_problem(quadratic, jump_name=jump_name, bias=BIAS_FACTOR * bias),
        quadratic.point,
    )
    above_count = int(np.count_nonzero(window.distance >= 0))
    kind, location = "sharp" if treatment is None else "fuzzy", _format_cutoff(position, frame)
    outside = {"outside the bandwidth": frame.size - window.frame.size}
    fields = {
        "Design": f"{kind} regression discontinuity at {name} = {location}",
        "Bandwidth": f"{bandwidth:.5g} ({method}), {kernel} kernel; "
        f"{window.frame.size - above_count} rows below and {above_count} above",
        **describe_regression(linear, complete, outside),
    }
    return DiscontinuityModel(
        problem=build_local_problem(linear, jump_name=jump_name, corrected=corrected),
        point=linear.point,
        title=formula,
        summary_fields=fields,
        notices=linear.notices,
        call=DesignCall("discontinuity", complete, options),
        source=linear,
        checks=(SORTING,),
        rows=rows,
        outcomes=outcomes,
        cutoff=position,
        bandwidth=float(bandwidth),
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(value))  # type: ignore[call-overload]


def _read_cutoff(cutoff: Any, frame: ModelFrame) -> float:
    """Return ``cutoff`` on the scale of the running variable, on which dates count days."""
    if _is_number(cutoff):
        return float(cutoff)
    with suppress(TypeError, ValueError):
        if frame.get_contents().extras["running"].is_date and pd.notna(
            date := pd.Timestamp(cutoff)
        ):
            return float(np.asarray(read_column(pd.Series([date]), "cutoff").values)[0])
    raise OptionError(
        f"cutoff must be a finite number, or a date if `running` holds dates, not {cutoff!r}."
    )


def _format_cutoff(position: float, frame: ModelFrame) -> str:
    if not frame.get_contents().extras["running"].is_date:
        return f"{position:.12g}"
    return str(to_axis_index(np.array([position]), "", True).astype(str)[0])


def _validate_support(rows: RunningRows, name: str, advice: str) -> None:
    for side, mask in {"below": rows.distance < 0, "at or above": rows.distance >= 0}.items():
        values = rows.distance[mask]
        if not len(values) or not ((values.min() < values) & (values < values.max())).any():
            raise DataError(
                f"A discontinuity needs {LOCAL_SIZE} distinct values of '{name}' on each side of "
                f"the cutoff, and has {len(np.unique(values))} {side} it. {advice}"
            )


def _fit_frame(frame: ModelFrame) -> RegressionModel:
    fit = fit_instrumented if frame.formula.instruments else fit_regression
    return fit(frame, Gaussian(), {}, {})


def _select_bandwidth(
    rows: RunningRows, response: Array, treatment: Array | None
) -> BandwidthChoice:
    """Choose for the response less its covariates and the effect times any treatment."""
    sides, response = rows.build_sides(), _remove_covariates(rows, response)
    choice = select_bandwidth(sides, response, rows.kernel)
    if treatment is None:
        return choice
    reduced_form, first_stage = (
        estimate_jump(sides, values, choice.bandwidth, rows.kernel)
        for values in (response, treatment)
    )
    if not first_stage:
        return choice._replace(bias=0.0)
    variance = estimate_jump_variance(sides, treatment, choice.bandwidth, rows.kernel)
    response = response - reduced_form / first_stage * treatment
    choice = select_bandwidth(sides, response, rows.kernel, first_stage**2 / variance)
    return choice._replace(bias=choice.bias / first_stage)


def _remove_covariates(rows: RunningRows, response: Array) -> Array:
    """Subtract the covariates' part in one regression on all rows, with a quadratic a side."""
    formula = rows.frame.formula
    if not (formula.linear or formula.fixed_effects or formula.offsets):
        return response
    formula = replace(formula, linear=make_terms(ABOVE) + formula.linear)
    model = _fit_frame(frame := rows.build_polynomial_frame(formula, LOCAL_SIZE - 1))
    # A singleton of a fixed effect has no residual.
    residuals = np.zeros(frame.total_rows)
    residuals[np.sort(model.get_row_indices())] = model.compute_residuals()
    adjusted = residuals[frame.rows]
    for (variable,) in (t.variables for t in frame.formula.linear[: 2 * LOCAL_SIZE - 1]):
        slope = model.problem.target(variable.names[0]).evaluate(model.point.coef)[0]
        adjusted += slope * frame.numeric(variable)
    return adjusted
