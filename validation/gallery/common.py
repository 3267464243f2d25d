"""The study runner and the plotting helpers that the figures share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator
from scipy.special import chdtri

import wilks
from validation.harness import derive_seed
from wilks.report.figures.layout import GREY
from wilks.study import Study

MIN_REPS = 5
THEORY = {"color": GREY, "linestyle": "--", "linewidth": 1}


@dataclass(frozen=True)
class Runner:
    """`wilks.study` under the command's options, with a stream and a file for each name."""

    fraction: float
    seed: int
    workers: int
    checkpoints: Path | None

    def __call__(
        self,
        name: str,
        draw: Callable,
        analyse: Callable,
        *,
        reps: int,
        truth: Any = None,
        n: list[int] | None = None,
    ) -> Study:
        return wilks.study(
            draw,
            analyse,
            truth=truth,
            n=n,
            reps=max(MIN_REPS, round(reps * self.fraction)),
            seed=derive_seed(self.seed, name),
            workers=self.workers,
            checkpoint=self.checkpoints and self.checkpoints / f"{name.replace(' ', '_')}.jsonl",
        )


def plot_chi2_quantiles(axes: Axes, statistics: Any, df: float, colour: str, label: str) -> None:
    """A quantile plot from 1% to 99%, on which a χ² distribution is the diagonal."""
    levels = np.arange(1, 100) / 100
    axes.plot(chdtri(df, 1 - levels), np.quantile(statistics, levels), color=colour, label=label)


def plot_diagonal(axes: Axes, df: float) -> None:
    axes.plot(*[[0, chdtri(df, 0.01)]] * 2, **THEORY)
    axes.set_xlabel(f"quantile of χ²({df:.3g})")


def set_log_axes(axes: Axes, sizes: list[int]) -> None:
    axes.set(xscale="log", yscale="log", xlabel="n")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())


def add_legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize=9)
