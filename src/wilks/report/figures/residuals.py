"""Checks of the residuals' mean, variance, shape and order."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from wilks.arrays import Array, Indices
from wilks.report.figures.layout import BLUE, add_legend, create_panels, draw_points
from wilks.report.panels import ResidualDiagnostics, sample_indices, split_into_bins

type BinSummary = tuple[float, float, float]
MAX_BINS, MAX_QQ_POINTS, MIN_TAIL_ROWS, MIN_MODEL_SD = 20, 600, 7, 0.03
"""A bin has `MIN_TAIL_ROWS` beyond its statistic; `MIN_MODEL_SD` bounds a rare outcome's bars."""


def draw_residuals(figure: Figure, rows: ResidualDiagnostics) -> None:
    mean_axes, scale_axes, shape_axes, order_axes = create_panels(figure, 4)
    fitted, scaled, plotted = rows.fitted, rows.pearson, sample_indices(len(rows.fitted))
    squares, ones = scaled**2, np.ones(len(scaled))
    # The standard deviation of a binary response's squared residual; a count's is larger.
    square_sd = np.sqrt(np.maximum(np.maximum(rows.model_sd, MIN_MODEL_SD) ** -2 - 4, 0))

    def summarize_location(indices: Indices) -> BinSummary:
        return _summarize_bin(scaled, rows, indices, rows.quantile_level, ones)

    def summarize_scale(indices: Indices) -> BinSummary:
        summary = _summarize_bin(squares, rows, indices, rows.quantile_level and 0.5, square_sd)
        middle, low, high = np.sqrt(np.maximum(summary, 0))
        return middle, low, high

    handles: dict[str, Any] = {}
    for axes, x, y, statistic in (
        (mean_axes, fitted, scaled, summarize_location),
        (scale_axes, fitted, np.abs(scaled), summarize_scale),
        (order_axes, rows.row_numbers, scaled, summarize_location),
    ):
        if not rows.is_discrete:
            label = "rows" if len(plotted) == len(x) else f"{len(plotted):,} of {len(x):,} rows"
            handles[label] = draw_points(axes, x[plotted], y[plotted])
        handles["bins of rows, ± 2 standard errors"] = _draw_binned(axes, x, statistic, rows)
    references = [(mean_axes, 0), (order_axes, 0)]
    for axes, height in references + [(scale_axes, 1)] * (rows.quantile_level is None):
        axes.axhline(height, color="black", linewidth=0.8, linestyle=":")
    _set_labels(mean_axes, "Residuals and fitted values", "fitted value", "scaled residual")
    _set_labels(scale_axes, "Scale and location", "fitted value", "size of scaled residual")
    _set_labels(order_axes, "Residuals in row order", "row of the table", "scaled residual")
    (_draw_calibration if rows.is_discrete else _draw_qq_plot)(shape_axes, rows)
    add_legend(figure, handles)


def _summarize_bin(
    series: Array, rows: ResidualDiagnostics, indices: Indices, level: float | None, model_sd: Array
) -> BinSummary:
    """A bin's mean or quantile, and two standard errors below and above it."""
    values, weights = series[indices], rows.weights[indices]
    fractions = weights / weights.sum()
    if level is None:
        mean = fractions @ values
        # A bin of a rare outcome may hold no event, and so show no variance of its own.
        min_error = np.linalg.norm(fractions * model_sd[indices]) if rows.is_discrete else 0.0
        error = np.maximum(min_error, np.linalg.norm(fractions * (values - mean)))
        return float(mean), mean - 2 * error, mean + 2 * error
    half_width = 2 * np.sqrt(level * (1 - level)) * np.linalg.norm(fractions)
    levels = np.clip([level, level - half_width, level + half_width], 0, 1)
    middle, low, high = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    return middle, low, high


def _draw_binned(
    axes: Axes, x: Array, statistic: Callable[[Indices], BinSummary], rows: ResidualDiagnostics
) -> Any:
    tail = 0.5 if rows.quantile_level is None else min(rows.quantile_level, 1 - rows.quantile_level)
    groups = split_into_bins(x, int(np.clip(tail * len(x) / MIN_TAIL_ROWS, 1, MAX_BINS)))
    centres = [np.average(x[indices], weights=rows.weights[indices]) for indices in groups]
    middle, low, high = np.transpose([statistic(indices) for indices in groups])
    bars = [middle - low, high - middle]
    return axes.errorbar(centres, middle, bars, fmt="o-", color=BLUE, markersize=3.5, linewidth=1)


def _draw_calibration(axes: Axes, rows: ResidualDiagnostics) -> None:
    """Responses that take few values have no normal shape to check."""

    def summarize_observed(indices: Indices) -> BinSummary:
        return _summarize_bin(rows.observed, rows, indices, None, rows.model_sd)

    _draw_binned(axes, rows.fitted, summarize_observed, rows)
    middle = float(np.median(rows.fitted))
    axes.axline((middle, middle), slope=1, color="black", linewidth=0.8, linestyle=":")
    _set_labels(axes, "Calibration", "fitted value", "observed mean")


def _draw_qq_plot(axes: Axes, rows: ResidualDiagnostics) -> None:
    order = np.argsort(rows.deviance)
    values, weights = rows.deviance[order], rows.weights[order]
    normal = ndtri((np.cumsum(weights) - weights / 2) / weights.sum())
    # Evenly spaced on the normal scale, which keeps the tails of a large sample.
    indices = np.searchsorted(normal, np.linspace(normal[0], normal[-1], MAX_QQ_POINTS))
    indices = np.unique(indices) if len(values) > MAX_QQ_POINTS else np.arange(len(values))
    draw_points(axes, normal[indices], values[indices])
    lower, upper = ((x, float(np.interp(x, normal, values))) for x in ndtri([0.25, 0.75]))
    axes.axline(lower, upper, color="black", linewidth=0.8, linestyle=":")
    _set_labels(axes, "Normal quantile plot", "normal quantile", "scaled deviance residual")


def _set_labels(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=x, ylabel=y)
