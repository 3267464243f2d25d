"""From `Results` to figures and the report."""

from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
lazy from importlib.metadata import version

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import stdtrit

from wilks.errors import OptionError, UnsupportedError, suggest_name
from wilks.inference.analysis import Analysis
from wilks.inference.interval import Interval
from wilks.options import remove_spaces, validate_choice
from wilks.problem import Target
from wilks.problems.formula_model import FormulaModel
from wilks.queries.identifiers import Identifiers
from wilks.queries.labels import INTERCEPT, Targets, to_label_map
from wilks.queries.residuals import compute_working_residuals
from wilks.queries.results import ModelResults, Results, TableOptions
from wilks.queries.term_panels import compute_partial_residuals
from wilks.report.diagnosis import Diagnosis
from wilks.report.figures.intervals import draw_intervals, draw_profiles
from wilks.report.figures.layout import GREY, NotebookFigure
from wilks.report.figures.residuals import draw_residuals
from wilks.report.figures.terms import draw_terms
from wilks.report.files import Destination, validate_output_path, write_atomically
from wilks.report.html import render_template
from wilks.report.panels import BalancePanel, CurvePanel, CurveTrace, ProfilePanel, TermPanel
from wilks.report.summary import Summary
lazy from wilks.queries.survival.figures import (
    choose_residual_figure,
    plot_proportional_hazards,
    plot_survival,
)

type Labels = dict[str, str]

MAX_INTERVALS, MAX_PROFILES, MAX_PANELS, MAX_REQUESTED_NAMES = 20, 6, 24, 60
"""How many items a figure shows by default, and how many ``which`` may name."""

PROFILE_METHODS = {"Wald": "wald", "profile": "profile", "calibrated": "calibrated"}
STEPS_PER_SIDE, PROFILE_MARGIN, MAX_PROFILE_RANGE = 14, 1.4, 4
"""The constrained fits on each side of an estimate; the plotted range over that of the limits; and
the cap on that, in Wald half-widths, since an infinite limit would shrink the rest to a spike."""

PIXELS_PER_INCH = 90


@dataclass(frozen=True)
class FigureBuilder:
    """Draws one fit. The labels of ``identifiers`` are shown as pseudonyms."""

    results: Results
    alpha: float
    identifiers: Identifiers | None = None

    def plot(self, kind: str, which: Targets, residuals: bool, figure: Figure | None) -> Figure:
        drawers: dict[str, Callable[[Figure, Labels | None], None]] = {
            "terms": partial(self._draw_terms, residuals=residuals),
            "estimates": self._draw_estimates,
            "intervals": self._draw_intervals,
            "profile": self._draw_profiles,
            "residuals": self._draw_residuals,
            "survival": self._draw_survival,
            "proportional_hazards": self._draw_proportional_hazards,
        }
        validate_choice("figure of kind", kind, drawers)
        if figure is not None and (not isinstance(figure, Figure) or figure.axes):
            raise OptionError("figure must be an empty Matplotlib figure, such as plt.figure().")
        requested = None if which is None else to_label_map(which)
        if requested and len(requested) > MAX_REQUESTED_NAMES:
            raise OptionError(f"A figure holds at most {MAX_REQUESTED_NAMES} names. Draw several.")
        figure = NotebookFigure() if figure is None else figure
        drawers[kind](figure, requested)
        return figure

    def write_report(self, path: Destination) -> Path:
        validate_output_path(path)
        summary = self.results.build_summary(None, TableOptions(alpha=self.alpha))
        diagnosis = self.results.build_diagnosis(None, self.alpha)
        figures: dict[str, NotebookFigure] = {}
        if panels := self._build_panels(None, True, figure := NotebookFigure()):
            draw_terms(figure, panels, self.alpha)
            is_styled = isinstance(panels[0], CurvePanel) and panels[0].traces[0].style
            is_design = is_styled or isinstance(panels[-1], BalancePanel)
            figures["design" if is_design else "terms"] = figure
        if summary.table["estimate"].notna().any():
            try:
                self._draw_intervals(figure := NotebookFigure(), None, diagnosis)
                figures["intervals"] = figure
            except UnsupportedError:
                self._draw_estimates(figure := NotebookFigure(), None)
                figures["estimates"] = figure
        with suppress(UnsupportedError):
            self._draw_residuals(figure := NotebookFigure(), None)
            model = self.results.require_data().model
            figures[choose_residual_figure(model) or "residuals"] = figure
        content = self._render_report(summary, diagnosis, figures)
        return write_atomically(path, content.encode(errors="replace"))

    def _render_report(
        self, summary: Summary, diagnosis: Diagnosis, figures: dict[str, NotebookFigure]
    ) -> str:
        """A self-contained page. ``figures`` are keyed by kind."""
        redact, embedded = self._redact_text, []
        for kind, figure in figures.items():
            png = b64encode(figure.to_png(2 * PIXELS_PER_INCH)).decode()
            width = round(figure.get_figwidth() * PIXELS_PER_INCH)
            embedded.append({"kind": kind, "width": width, "png": png})
        curves = {redact(label): statistics for label, statistics in summary.curves.items()}
        table, notices = summary.table.rename(index=redact), [*map(redact, summary.notices)]
        summary = replace(summary, table=table, curves=curves, notices=notices)
        diagnosis = diagnosis if self.identifiers is None else diagnosis.remove_labels()
        table, messages = diagnosis.table.rename(index=redact), (*map(redact, diagnosis.messages),)
        diagnosis = replace(diagnosis, table=table, messages=messages)
        values = {"summary": summary, "diagnosis": diagnosis, "figures": embedded}
        return render_template("report.html", **values, version=version("wilks"))

    def _redact_text(self, text: str) -> str:
        return text if self.identifiers is None else self.identifiers.redact_text(text)

    def _redact_panel(self, panel: TermPanel) -> TermPanel:
        if not isinstance(panel, CurvePanel):
            return panel
        traces = [trace._replace(name=self._redact_text(trace.name)) for trace in panel.traces]
        label, note = map(self._redact_text, (panel.label, panel.note))
        return panel._replace(label=label, traces=traces, note=note)

    def _build_panels(
        self, requested: Labels | None, residuals: bool, figure: Figure
    ) -> list[TermPanel]:
        results = self.results
        model = results.model if residuals and isinstance(results, ModelResults) else None
        working = None
        with suppress(UnsupportedError):
            working = None if model is None else compute_working_residuals(model)
        others, curves = results.build_panels(self.alpha, working), results.get_curve_names()
        labels = list(dict.fromkeys([*(panel.label for panel in others), *curves]))
        selected = _truncate_labels(labels, MAX_PANELS, figure) if requested is None else {}
        for title, text in (requested or {}).items():
            # One name may stand for the curves of several levels, which keep their suffixes.
            for label in (matches := _match_term_labels(text, labels)):
                suffix = label[label.rindex(")[") + 1 :] if len(matches) > 1 else ""
                selected[title + suffix] = label
        panels: list[TermPanel] = []
        for title, label in selected.items():
            if any(each.label == label for each in others):
                panels += [each._replace(label=title) for each in others if each.label == label]
                continue
            curve, points = results.build_curve(label, self.alpha), None
            if isinstance(model, FormulaModel) and working is not None:
                points = compute_partial_residuals(model, working, label, curve)
            panels.append(CurvePanel(title, [CurveTrace(label, curve, points)]))
        return [*map(self._redact_panel, panels)]

    def _draw_terms(self, figure: Figure, requested: Labels | None, residuals: bool) -> None:
        if panels := self._build_panels(requested, residuals, figure):
            draw_terms(figure, panels, self.alpha)
        elif self.results.names.empty and isinstance(self.results, ModelResults):
            self._draw_survival(figure, None)
        else:
            self._draw_estimates(figure, None)

    def _draw_survival(self, figure: Figure, requested: Labels | None) -> None:
        model, variables = self.results.require_data().model, [*(requested or {}).values()]
        plot_survival(figure, model, variables, self.alpha, self._redact_text)

    def _draw_proportional_hazards(self, figure: Figure, requested: Labels | None) -> None:
        model, names = self.results.require_data().model, [*(requested or {}).values()]
        plot_proportional_hazards(figure, model, names, self.alpha)

    def _draw_residuals(self, figure: Figure, requested: Labels | None) -> None:
        if requested is not None:
            raise OptionError("The residuals belong to the whole fit. Leave out `which`.")
        model = self.results.require_data().model
        if kind := choose_residual_figure(model):
            self.plot(kind, None, True, figure)
            return
        draw_residuals(figure, checks := compute_working_residuals(model).diagnostics)
        if isinstance(model, FormulaModel) and model.plotting_model is not model:
            figure.suptitle(f"A sample of {len(checks.fitted):,} rows", fontsize=9, color=GREY)

    def _draw_estimates(self, figure: Figure, requested: Labels | None) -> None:
        requested = requested or self._select_default_targets(MAX_INTERVALS, figure)
        tables = {"calibrated": self._build_table(requested)}
        draw_intervals(figure, [*map(self._redact_text, requested)], tables, {}, self.alpha)

    def _draw_intervals(
        self, figure: Figure, requested: Labels | None, diagnosis: Diagnosis | None = None
    ) -> None:
        results, tables = self.results.require_data(), {}
        requested = requested or self._select_default_targets(MAX_INTERVALS, figure)
        # Estimating equations have no model-based variance.
        with suppress(UnsupportedError):
            tables["model-based"] = self._build_table(requested, cov_type="nonrobust")
        tables["robust Wald"] = self._build_table(requested, method="wald")
        tables["calibrated"] = self._build_table(requested)
        diagnosis = diagnosis or results.build_diagnosis([*requested.values()], self.alpha)
        notes = {
            target: f"model-based covers\nabout {coverage:.0%}"
            for target, coverage in diagnosis.table["textbook_coverage"].items()
            if "model-based" in tables and np.isfinite(coverage)
        }
        draw_intervals(figure, [*map(self._redact_text, requested)], tables, notes, self.alpha)

    def _draw_profiles(self, figure: Figure, requested: Labels | None) -> None:
        results = self.results.require_data()
        if not results.model.problem.has_criterion:
            raise UnsupportedError("Estimating equations have no profile. Use kind='intervals'.")
        requested = requested or self._select_default_targets(MAX_PROFILES, figure)
        targets = zip(requested, results.resolve_targets(requested), strict=True)
        profiles = {k: _compute_profiles(results.analysis, t, self.alpha) for k, t in targets}
        draw_profiles(figure, profiles, self.alpha)

    def _build_table(
        self, requested: Labels, method: str | None = None, cov_type: str | None = None
    ) -> pd.DataFrame:
        options = TableOptions(method, cov_type, self.alpha)
        return self.results.build_table([*requested.values()], options)

    def _select_default_targets(self, max_count: int, figure: Figure) -> Labels:
        names = list(self.results.get_maximizer().dropna().index)
        if not names:
            raise UnsupportedError(
                "The model reports no parameters. Name some in `which`, or use kind='terms'."
            )
        return _truncate_labels([n for n in names if n != INTERCEPT] or names, max_count, figure)


def _truncate_labels(names: list[str], max_count: int, figure: Figure) -> Labels:
    """The first ``max_count`` names. The figure's title says if there are more."""
    if len(names) > max_count:
        figure.suptitle(f"The first {max_count} of {len(names)}", fontsize=9, color=GREY)
    return {name: name for name in names[:max_count]}


def _match_term_labels(text: str, labels: list[str]) -> list[str]:
    """The curve with this label, whatever spaces were typed, or each level's curve of it."""
    prefix = remove_spaces(text) + "["
    if matches := [label for label in labels if (remove_spaces(label) + "[").startswith(prefix)]:
        return matches
    advice = suggest_name(text, labels) if labels else "For parameters use kind='estimates'."
    raise OptionError(f"The model has no curve '{text}'. {advice}")


def _compute_profiles(analysis: Analysis, target: Target, alpha: float) -> dict[str, ProfilePanel]:
    """The profiles of a target that has a standard error, over one range."""
    intervals = {
        name: analysis.get_intervals([target], analysis.resolve_method(method, None))[0]
        for name, method in PROFILE_METHODS.items()
    }
    intervals = {name: interval for name, interval in intervals.items() if interval.std_error > 0}
    if not intervals:
        return {}
    limits = {name: interval.compute_limits(alpha) for name, interval in intervals.items()}
    first = next(iter(intervals.values()))
    distances = np.array(list(limits.values())) - first.estimate
    max_distance = MAX_PROFILE_RANGE * np.abs(distances[0]).max()
    offsets = np.clip([distances.min(), distances.max()], -max_distance, max_distance)
    low, high = np.clip(first.estimate + PROFILE_MARGIN * offsets, *target.bounds)
    return {key: _evaluate_profile(intervals[key], limits[key], low, high, alpha) for key in limits}


def _evaluate_profile(
    interval: Interval, limits: tuple[float, float], low: float, high: float, alpha: float
) -> ProfilePanel:
    estimate = float(np.clip(interval.estimate, low, high))
    # Outward from the estimate, so that each constrained fit starts from its neighbour.
    grid = np.concatenate([np.linspace(estimate, edge, STEPS_PER_SIDE + 1) for edge in (low, high)])
    visible_limits = [end for end in limits if low < end < high]
    roots = {value: interval.compute_root(value) for value in (*grid.tolist(), *visible_limits)}
    knots, root_values = np.transpose(sorted(roots.items()))
    # The root is nearly straight on each side, so it is the one to interpolate.
    values = np.union1d(np.linspace(low, high, 200), knots)
    cutoff = float(stdtrit(interval.df, alpha / 2) ** 2)
    return ProfilePanel(values, np.interp(values, knots, root_values) ** 2, cutoff, visible_limits)
