"""The standardized differences of the confounders, before and after weighting (a Love plot)."""

from matplotlib.axes import Axes

from wilks.report.figures import layout
from wilks.report.panels import BalancePanel

MAX_ROWS = 18
"""A panel has room for this many labels. It shows the largest differences."""

CONVENTIONAL_LIMIT = 0.1
"""The standardized difference that is commonly taken as balanced."""


def draw_balance(axes: Axes, panel: BalancePanel) -> None:
    differences = panel.table[["difference", "weighted_difference"]].abs()
    shown = differences.loc[differences.max(axis=1).nlargest(MAX_ROWS).index[::-1]]
    positions = range(len(shown))
    axes.hlines(positions, *shown.to_numpy().T, color="0.85", linewidth=0.8, zorder=1)
    before, after = shown.to_numpy().T
    axes.scatter(before, positions, 22, "white", edgecolors=layout.GREY, label="unweighted")
    axes.scatter(after, positions, 22, layout.COLOURS[2], label="weighted", clip_on=False, zorder=3)
    axes.axvline(CONVENTIONAL_LIMIT, color=layout.GREY, linewidth=0.8, linestyle=":", zorder=0)
    axes.set_yticks(positions, [layout.format_label(name, 30) for name in shown.index], fontsize=8)
    axes.set(xlabel="absolute standardized difference", xlim=(0, None))
    axes.legend(fontsize=8, frameon=False, loc="lower right")
    if len(differences) > MAX_ROWS:
        title = f"The largest {MAX_ROWS} of {len(differences)}"
        axes.set_title(title, fontsize=8, color=layout.GREY, loc="right")
