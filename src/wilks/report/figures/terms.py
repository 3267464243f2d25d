"""Curves with their bands and partial residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from wilks.options import format_level
from wilks.report.figures import layout
from wilks.report.figures.balance import draw_balance
from wilks.report.panels import (
    MAX_COLOURS,
    BalancePanel,
    CurvePanel,
    CurveTrace,
    SurfacePanel,
    TermPanel,
)

MAX_MARKED_POINTS = 30
"""So few points are estimates at chosen values, such as quantile levels, and not a grid."""


def draw_terms(figure: Figure, terms: Sequence[TermPanel], alpha: float) -> None:
    handles: dict[str, Any] = {}
    levels: dict[str, list[Axes]] = {}
    for axes, panel in zip(layout.create_panels(figure, len(terms)), terms, strict=True):
        if isinstance(panel, SurfacePanel):
            _draw_surface(figure, axes, panel)
        elif isinstance(panel, BalancePanel):
            draw_balance(axes, panel)
        elif panel.traces[0].style:
            handles |= _draw_design(axes, panel, alpha)
        else:
            handles |= _draw_panel(axes, panel, alpha)
            if panel.label.endswith("]"):
                levels.setdefault(panel.label.rpartition("[")[0], []).append(axes)
        if panel.note:
            axes.set_title(
                layout.format_label(panel.note, 40), fontsize=8, color=layout.GREY, loc="left"
            )
    # The levels of one term are drawn to be compared, so they share a scale.
    for level_axes in levels.values():
        limits = [axes.get_ylim() for axes in level_axes]
        for axes in level_axes:
            axes.set_ylim(np.min(limits), np.max(limits))
    if handles:
        layout.add_legend(figure, handles)


def _draw_surface(figure: Figure, axes: Axes, surface: SurfacePanel) -> None:
    values = surface.values if surface.is_blank is None else surface.values.mask(surface.is_blank)
    max_abs = float(values.abs().max().max()) or 1.0
    filled = axes.contourf(
        values.columns, values.index, values, 14, cmap="RdBu_r", vmin=-max_abs, vmax=max_abs
    )
    colour_bar = figure.colorbar(filled, ax=axes, label=layout.format_label(surface.label, 30))
    colour_bar.ax.tick_params(labelsize=9)
    if surface.data_points is not None:
        axes.scatter(*surface.data_points, s=3, color="black", alpha=0.35, linewidths=0)
    if surface.is_map:
        axes.set_aspect("equal", "datalim")
    _label_axis(axes.xaxis, values.columns)
    _label_axis(axes.yaxis, values.index)


def _label_axis(axis: Axis, values: pd.Index) -> None:
    axis.set_label_text(layout.format_label(values.name))
    if isinstance(values, pd.DatetimeIndex):
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))


def _draw_design(axes: Axes, panel: CurvePanel, alpha: float) -> dict[str, Any]:
    """Draw a causal design's traces, each in its own style."""
    handles: dict[str, Any] = {}
    for name, curve, _, style in panel.traces:
        x, y = curve.index, curve["estimate"]
        if style == "line":
            (handles[name],) = axes.plot(x, y, color=layout.BLUE, linewidth=1.8, zorder=3)
        elif style == "points":
            handles[name] = axes.scatter(x, y, 18, color=layout.GREY, linewidths=0)
        else:
            bands = {"": ("pointwise", 1.6, 1.0), "simultaneous_": ("simultaneous", 7, 0.22)}
            for prefix, (band, width, opacity) in bands.items():
                if prefix + "lower" in curve:
                    limits = curve[prefix + "lower"], curve[prefix + "upper"]
                    lines = axes.vlines(x, *limits, layout.BLUE, linewidth=width, alpha=opacity)
                    handles[f"{format_level(alpha)} {band}"] = lines
            axes.scatter(x, y, 24, color=layout.BLUE, zorder=3)
            axes.axhline(0, color=layout.GREY, linewidth=0.8, zorder=1)
            axes.locator_params("x", integer=True, nbins=12)
            _set_y_limits(axes, panel.traces)
    for position in () if panel.reference is None else panel.reference:
        axes.axvline(position, color=layout.GREY, linewidth=0.8, linestyle="--", zorder=1)
    _label_axis(axes.xaxis, panel.traces[0].curve.index)
    axes.set_ylabel(layout.format_label(panel.label, 30))
    return handles


def _draw_panel(axes: Axes, panel: CurvePanel, alpha: float) -> dict[str, Any]:
    handles: dict[str, Any] = {}
    traces, lines = panel.traces, []
    use_colours = len(traces) <= MAX_COLOURS
    for index, trace in enumerate(traces):
        colour, curve = layout.COLOURS[index if use_colours else 0], trace.curve
        width = 1.8 if use_colours else 0.7
        lines += axes.plot(curve.index, curve["estimate"], color=colour, linewidth=width, zorder=3)
        bands = {"": "pointwise"} | ({"simultaneous_": "simultaneous"} if len(traces) == 1 else {})
        for prefix, name in bands.items() if use_colours else ():
            if prefix + "lower" not in curve:
                continue
            low, high = curve[prefix + "lower"], curve[prefix + "upper"]
            opacity = 0.11 if prefix else 0.24
            band = axes.fill_between(curve.index, low, high, color=colour, alpha=opacity, lw=0)
            handles.setdefault(f"{format_level(alpha)} {name}", band)
    if use_colours and len(traces) > 1:
        names = [layout.format_label(trace.name, 24) for trace in traces]
        axes.legend(lines, names, fontsize=8, frameon=False, loc="best")
    _set_y_limits(axes, traces)
    for index, trace in enumerate(traces):
        if (points := trace.residuals) is not None:
            colour = layout.COLOURS[index] if use_colours and len(traces) > 1 else layout.GREY
            handles.setdefault(points.name, layout.draw_points(axes, points.x, points.y, colour))
    grid = traces[0].curve.index
    if len(grid) <= MAX_MARKED_POINTS:
        lines[0].set_marker("o")
    elif grid.dtype.kind == "f" and grid[-1] - grid[-2] > 1.5 * (grid[1] - grid[0]) > 0:
        axes.set_xscale("log")  # as the curve's points were spaced
    _label_axis(axes.xaxis, grid)
    axes.set_ylabel(layout.format_label(panel.label, 30))
    return handles


def _set_y_limits(axes: Axes, traces: Sequence[CurveTrace]) -> None:
    """Show all but far outliers and the flared ends of bands, which would flatten the curve."""
    tables = [trace.curve.drop(columns="std_error", errors="ignore") for trace in traces]
    lines = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    lines = {name: line[np.isfinite(line)] for name, line in lines.items()}
    drawn = np.concatenate(list(lines.values()))
    points = [trace.residuals.y for trace in traces if trace.residuals is not None]
    values = np.concatenate([np.empty(0), *points])
    trims = [(lines["estimate"], 0.0), (values, 0.05), *((line, 0.15) for line in lines.values())]
    quantiles = [end for y, trim in trims if len(y) for end in np.quantile(y, [trim, 1 - trim])]
    low, high = min(quantiles, default=0), max(quantiles, default=0)
    span = high - low
    if not span > 0:
        return
    visible = values[(low - span <= values) & (values <= high + span)]
    low = visible.min(initial=max(low - span / 2, drawn.min(initial=low)))
    high = visible.max(initial=min(high + span / 2, drawn.max(initial=high)))
    axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    if hidden_count := len(values) - len(visible):
        axes.set_title(f"{hidden_count} off the scale", size=8, color=layout.GREY, loc="right")
