"""Survival curves, and the scaled Schoenfeld residuals of a Cox model."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from wilks.options import format_level
from wilks.report.figures import layout
from wilks.report.survival_panels import SchoenfeldPanel

OUTLIER_FRACTION = 0.01
"""Residuals beyond this quantile at either end may lie off the scale."""


def draw_survival_curves(
    figure: Figure,
    curves: Mapping[str, pd.DataFrame],
    labels: tuple[str, str],
    alpha: float,
    *,
    is_step: bool,
) -> None:
    """``curves`` have the columns of `Fit.survival`, and ``labels`` name the two axes."""
    (axes,), handles = layout.create_panels(figure, 1), dict[str, Any]()
    has_bands = len(curves) <= len(layout.COLOURS)
    for (name, curve), colour in zip(curves.items(), cycle(layout.COLOURS)):
        style = "steps-post" if is_step else "default"
        (line,) = axes.plot(curve["time"], curve["estimate"], color=colour, drawstyle=style)
        handles[layout.format_label(name, 24)] = line
        if has_bands:
            limits = curve["time"], curve["lower"], curve["upper"]
            axes.fill_between(
                *limits, step="post" if is_step else None, color=colour, alpha=0.16, lw=0
            )
    if len(curves) > 1 and has_bands:
        axes.legend(handles.values(), handles, fontsize=9, frameon=False)
    if has_bands:
        axes.set_title(
            f"{format_level(alpha)} pointwise intervals", size=8, color=layout.GREY, loc="right"
        )
    axes.set(xlabel=layout.format_label(labels[0]), ylabel=labels[1], ylim=(0, 1.02))
    axes.margins(x=0)


def draw_schoenfeld_residuals(
    figure: Figure, panels: Mapping[str, SchoenfeldPanel], time_label: str, alpha: float
) -> None:
    handles: dict[str, Any] = {}
    for axes, (name, panel) in zip(
        layout.create_panels(figure, len(panels)), panels.items(), strict=True
    ):
        handles["scaled Schoenfeld residuals"] = layout.draw_points(axes, panel.x, panel.residuals)
        handles["constant estimate"] = axes.axhline(panel.estimate, color=layout.RED, ls="--", lw=1)
        (handles["change over time"],) = axes.plot(panel.grid, panel.band[0], color=layout.BLUE)
        band = axes.fill_between(panel.grid, *panel.band[1:], color=layout.BLUE, alpha=0.24, lw=0)
        handles[f"{format_level(alpha)} pointwise"] = band
        visible = np.r_[
            np.quantile(panel.residuals, [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]),
            panel.band.ravel(),
        ]
        axes.set_ylim(visible.min() - np.ptp(visible) / 10, visible.max() + np.ptp(visible) / 10)
        axes.set_xticks([*panel.ticks], [f"{time:g}" for time in panel.ticks.values()])
        axes.set(xlabel=layout.format_label(time_label), ylabel=layout.format_label(name, 30))
    layout.add_legend(figure, handles)
