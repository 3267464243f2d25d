"""The figure that is returned, and the look that all figures share.

Everything is set on the figure itself: pyplot and its settings are never touched.
"""

import io
import math
import textwrap
from collections.abc import Mapping
from typing import Any, Final

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from wilks.arrays import Array
from wilks.report.grid import escape_control_characters

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
BLUE, RED = COLOURS[:2]
GREY = "#666666"


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def to_png(self, dpi: int) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.to_png(100)


def create_panels(figure: Figure, count: int) -> list[Axes]:
    """Size a figure for ``count`` panels, in balanced rows of at most three."""
    rows = math.ceil(count / 3)
    columns = math.ceil(count / rows)
    width, height = (6.4, 4.0) if count == 1 else (4.6, 3.3) if columns < 3 else (3.6, 2.9)
    resize_figure(figure, columns * width, rows * height + 0.4)
    return [style_axes(figure.add_subplot(rows, columns, index + 1)) for index in range(count)]


def resize_figure(figure: Figure, width: float, height: float) -> None:
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")


def style_axes(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.locator_params(nbins=6, min_n_ticks=3)
    return axes


def format_label(text: object, width: int = 40) -> str:
    """A name on at most two lines, which Matplotlib will not read as mathematics."""
    lines = textwrap.wrap(escape_control_characters(text), width, break_on_hyphens=False)
    if len(lines) > 2:
        # Levels differ at the end of a name, so the middle is what goes.
        lines = [lines[0], "…" + escape_control_characters(text)[1 - width :]]
    return "\n".join(lines).replace("$", r"\$")


def add_legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    """One legend under all the panels."""
    columns = len(handles) if figure.get_figwidth() > 7 or len(handles) < 4 else 2
    location: Final = "outside lower center"
    figure.legend(handles.values(), handles, loc=location, ncols=columns, frameon=False, fontsize=9)


def draw_points(axes: Axes, x: ArrayLike, y: Array, colour: str = GREY) -> Line2D:
    """Points that grow smaller and fainter as they grow many, and a legible mark for the key."""
    density = max(1.0, len(y) / 100)
    size, opacity = max(5, 16 / density**0.4), max(0.25, 0.65 / density**0.3)
    axes.scatter(x, y, size, color=colour, alpha=opacity, linewidths=0, zorder=1)
    return Line2D([], [], color=GREY, alpha=0.65, marker="o", markersize=3.5, linestyle="")
