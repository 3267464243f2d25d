"""Figures of targets: their intervals by one method or several, and their profiles."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from wilks.arrays import Array
from wilks.options import format_level
from wilks.report.figures import layout
from wilks.report.figures.layout import BLUE, GREY, RED
from wilks.report.panels import ProfilePanel
from wilks.report.text import is_corrected

STYLES = {"model-based": (RED, "s"), "robust Wald": (GREY, "D"), "calibrated": (BLUE, "o")}
INTERVAL_COLUMNS = ["lower", "estimate", "upper"]
MAX_ROWS = 10

PROFILE_STYLES = {"Wald": (GREY, "--"), "profile": (RED, "-"), "calibrated": (BLUE, "-")}


def draw_intervals(
    figure: Figure,
    labels: Sequence[str],
    tables: Mapping[str, pd.DataFrame],
    annotations: Mapping[str, str],
    alpha: float,
) -> None:
    """``tables`` are by a name in `STYLES`. One method alone is shown beside no effect."""
    targets = tables["calibrated"].index
    both_signs = tables["calibrated"]["lower"].min() < 0 < tables["calibrated"]["upper"].max()
    columns = math.ceil(len(targets) / MAX_ROWS)
    rows = math.ceil(len(targets) / columns)
    height = rows * (0.4 + 0.13 * len(tables)) + 0.6
    layout.resize_figure(figure, 7.2 if columns == 1 else 5.4 * columns, height)
    markers = {}
    for index, target in enumerate(targets):
        cell = index % rows * columns + index // rows + 1
        axes = layout.style_axes(figure.add_subplot(rows, columns, cell))
        by_method = {name: table.iloc[index] for name, table in tables.items()}
        span = np.array([row[INTERVAL_COLUMNS] for row in by_method.values()], float)
        null = 1.0 if re.fullmatch(r"exp\([^()]*(\([^()]*\)[^()]*)*\)", target) else 0.0
        if len(tables) == 1:
            # Zeros line up, and the levels of one factor share a scale.
            is_same = [_strip_levels(other) == _strip_levels(target) for other in targets]
            same_factor = tables["calibrated"].loc[is_same, INTERVAL_COLUMNS]
            span = np.append(same_factor, -same_factor if both_signs and not null else null)
        if len(tables) == 1 and is_corrected(row := by_method["calibrated"]):
            span = np.append(span, row["uncorrected"])
            markers["uncorrected"] = axes.plot(row["uncorrected"], 0, "x", color=GREY, zorder=3)[0]
        _draw_target(axes, by_method, span)
        axes.axvline(null, color="black", linewidth=0.8, linestyle=":")
        axes.set_ylabel(layout.format_label(labels[index], 28), rotation=0, ha="right", va="center")
        if note := annotations.get(target):
            axes.text(1.02, 0.5, note, transform=axes.transAxes, va="center", fontsize=8.5)
    handles = {
        f"{format_level(alpha)} {name}": Line2D([], [], color=colour, marker=marker, markersize=5)
        for name, (colour, marker) in STYLES.items()
        if name in tables
    }
    layout.add_legend(figure, handles | markers)


def _strip_levels(name: str) -> str:
    """A name without its levels. An array's entries, as in eta[0], may differ in their units."""
    return re.sub(r"\[(?!\d+\])[^]]*\]", "[]", name)


def _draw_target(axes: Axes, rows: Mapping[str, pd.Series], x_values: Array) -> None:
    values = np.array([row[INTERVAL_COLUMNS] for row in rows.values()], float)
    finite = x_values[np.isfinite(x_values)]
    span = np.ptp(finite) or abs(finite[0]) or 1.0
    margin = span * (0.06 if np.isfinite(x_values).all() else 0.3)
    left, right = finite.min() - margin, finite.max() + margin
    for y, (name, (low, estimate, high)) in enumerate(zip(rows, values, strict=True)):
        colour, marker = STYLES[name]
        axes.plot([max(low, left), min(high, right)], [y] * 2, color=colour, linewidth=2)
        axes.plot(estimate, y, marker, color=colour, markersize=5)
        for end, edge, arrow in ((low, left, "<"), (high, right, ">")):
            if np.isinf(end):
                axes.plot(edge, y, arrow, color=colour, clip_on=False)
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.3, -0.7), yticks=[])
    axes.spines["left"].set_visible(False)
    # A shared offset or power of ten would stand under the strip, and be read as the next one's.
    digits = min(15, 3 + max(0, math.ceil(math.log10(max(abs(left), abs(right)) / span))))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:.{max(digits, 6)}g}".replace("-", "−"))


def draw_profiles(
    figure: Figure, targets: Mapping[str, Mapping[str, ProfilePanel]], alpha: float
) -> None:
    """Each target's profiles, by a name in `PROFILE_STYLES`."""
    handles: dict[str, Any] = {}
    panels = layout.create_panels(figure, len(targets))
    for axes, (target, profiles) in zip(panels, targets.items(), strict=True):
        for name, profile in profiles.items():
            colour, dashes = PROFILE_STYLES[name]
            style: dict[str, Any] = {"color": colour, "zorder": 3 + (dashes != "-")}
            (handles[name],) = axes.plot(profile.values, profile.statistics, dashes, **style)
            cutoffs = [profile.cutoff] * len(profile.limits)
            axes.plot(profile.limits, cutoffs, "o", color=colour, markersize=5, zorder=5)
            axes.axhline(profile.cutoff, color=colour, linewidth=0.6, linestyle=":")
        if profiles:
            axes.set_ylim(0, 2 * max(profile.cutoff for profile in profiles.values()))
        else:
            axes.text(0.5, 0.5, "no profile", transform=axes.transAxes, ha="center", color=GREY)
        axes.set(xlabel=layout.format_label(target), ylabel="test statistic, t²")
    (marker,) = axes.plot([], [], "o", color="black", markersize=5)
    handles[f"{format_level(alpha)} limits"] = marker
    layout.add_legend(figure, handles)
