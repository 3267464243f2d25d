"""The window of a given width with the most values, and the shortest half."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
lazy from matplotlib.figure import Figure

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import MissingCodes, parse_formula
from wilks.formula.reading import read_frame
from wilks.nonregular import subsampling
from wilks.nonregular.linear_matrix import describe_rows, expand_to_all_rows
from wilks.nonregular.result import IntervalOptions, NonregularFit
from wilks.progress import show_progress
from wilks.report.estimates import EstimateRow


class ModalWindow(NamedTuple):
    """The middle one of the best windows, and the range of the centres that are as good."""

    center: float
    halfwidth: float
    value_count: int
    min_center: float
    max_center: float


@show_progress("Fitting")
def modal_interval(
    x: Any, *, halfwidth: float | None = None, missing: MissingCodes = None
) -> ModalInterval:
    """The window that holds the most values, or the shortest that holds more than half.

    The search is exact and takes one sort. The centre converges at the rate n^(-1/3).

    Parameters
    ----------
    x : array, list or series
        Missing values are dropped.
    halfwidth : float, optional
        The window is the centre ± this, endpoints included. Without it the window is the shortest
        that holds ⌊n/2⌋ + 1 values, and its half-width is a second parameter.
    missing : list, optional
        As in `wilks.fit`.

    Returns
    -------
    ModalInterval
        ``params["center"]`` is midway between the window's first and last value. Of several
        best windows it takes the middle one.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.modal_interval([0, 4, 5, 5, 6, 9, 20], halfwidth=1)
    >>> float(fit.params["center"]), fit.count
    (5.0, 4)
    >>> wilks.modal_interval([0, 4, 5, 5, 6, 9, 20]).window
    (4.0, 6.0)
    """
    if halfwidth is not None and not (isinstance(halfwidth, Real) and 0 < halfwidth < np.inf):
        raise OptionError(
            f"halfwidth must be a positive number, not {halfwidth!r}. "
            "Leave it out for the shortest half."
        )
    frame, values = _read_values(x, missing)
    if len(values) < 2:
        raise DataError("A modal interval needs at least two values, and x has one. Add data.")
    return ModalInterval(frame, values, None if halfwidth is None else float(halfwidth))


def find_best_window(sorted_values: Array, halfwidth: float | None) -> ModalWindow:
    """The modal window of sorted values or, without a half-width, their shortest half."""
    if halfwidth is None:
        count = len(sorted_values) // 2 + 1
        lengths = _compute_window_lengths(sorted_values, count)
        shortest = lengths.argmin()
        halfwidth = lengths[shortest] / 2
        starts = np.flatnonzero(lengths <= _pad_window_length(sorted_values[shortest], halfwidth))
    else:
        upper_limits = sorted_values + _pad_window_length(sorted_values, halfwidth)
        counts = sorted_values.searchsorted(upper_limits, "right") - np.arange(len(sorted_values))
        count = int(counts.max())
        starts = np.flatnonzero(counts == count)
    middle = starts[(len(starts) - 1) // 2]
    center = (sorted_values[middle] + sorted_values[middle + count - 1]) / 2
    min_center = sorted_values[starts[0] + count - 1] - halfwidth
    max_center = sorted_values[starts[-1]] + halfwidth
    return ModalWindow(center, halfwidth, count, min_center, max_center)


def _compute_window_lengths(sorted_values: Array, count: int) -> Array:
    """The length of every run of ``count`` consecutive values."""
    return sorted_values[count - 1 :] - sorted_values[: len(sorted_values) - count + 1]


def _pad_window_length(start: Any, halfwidth: float) -> Any:
    """A window's length and its rounding error, so that 0.7 and 0.8 count as 0.1 apart."""
    return 2 * halfwidth * (1 + 4e-16) + 4e-16 * np.abs(start)


def _read_values(
    x: Any, missing: MissingCodes, types: dict[str, str] | None = None
) -> tuple[ModelFrame, Array]:
    if isinstance(x, pd.DataFrame):
        if x.shape[1] != 1:
            raise DataError(f"x is a table of {x.shape[1]} columns. Give one, as in data['x'].")
        x = x.iloc[:, 0]
    formula = parse_formula("~ x", frozenset(), missing)
    is_new = types is not None
    frame = read_frame(formula, {"x": x}, predicting=is_new, fitted_types=types, check=not is_new)
    return frame, frame.numeric(formula.predictors[0])


class ModalInterval(NonregularFit):
    """What `modal_interval` returns.

    Attributes
    ----------
    window : tuple of float
        The window's endpoints.
    count : int
        The number of values that it was chosen to hold.
    """

    methods = ("subsampling",)
    irregularity = "the centre converges at the rate n^(-1/3) to a distribution that is not normal"

    def __init__(self, frame: ModelFrame, values: Array, halfwidth: float | None) -> None:
        self._values = pd.Series(values, frame.index[frame.rows], copy=True)
        self._sorted_values, self._column_types = np.sort(values), frame.column_types
        self._halfwidth, self._missing = halfwidth, frame.formula.missing
        self._best = best = find_best_window(self._sorted_values, halfwidth)
        self.window = (float(best.center - best.halfwidth), float(best.center + best.halfwidth))
        self.count = best.value_count
        params, title = {"center": best.center}, "the fullest window"
        if halfwidth is None:
            params, title = params | {"halfwidth": best.halfwidth}, "the shortest half"
        summary_fields = {
            "Rows": describe_rows(frame.size, frame.total_rows),
            "Window": f"{self.window[0]:.8g} to {self.window[1]:.8g}, with {self.count} values",
        }
        super().__init__(title, pd.Series(params), frame.size, summary_fields)

    def predict(self, data: Any = None) -> pd.Series:
        """1 for each value inside the window and 0 outside; by default, for the values used."""
        if data is None:
            frame, values = _read_values(self._values, None, {})
        else:
            frame, values = _read_values(data, self._missing, self._column_types)
        radius = _pad_window_length(2 * self._best.center, self._best.halfwidth) / 2
        return expand_to_all_rows(frame, 1.0 * (np.abs(values - self._best.center) <= radius))

    def _build_rows(self, names: list[str], options: IntervalOptions) -> list[EstimateRow]:
        def refit(rows: Indices, _: np.random.Generator) -> Array:
            window = find_best_window(np.sort(self._sorted_values[rows]), self._halfwidth)
            return np.array([window.center, window.halfwidth])

        if self.nobs < subsampling.MIN_ROWS:
            self._notices.add(subsampling.TOO_FEW_ROWS_NOTICE)
            limits = {"center": (-np.inf, np.inf), "halfwidth": (0.0, np.inf)}
        else:
            replicates = subsampling.estimate_on_subsamples(refit, self.nobs, options).T
            limits = {"center": self._compute_center_limits(replicates[0], options.alpha)}
            if "halfwidth" in names:
                limits["halfwidth"] = self._compute_halfwidth_limits(replicates, options.alpha)
        values = self._params
        return [EstimateRow(values[n], np.nan, *limits[n], uncorrected=values[n]) for n in names]

    def _compute_center_limits(self, centers: Array, alpha: float) -> tuple[float, float]:
        best = self._best
        radius = float(subsampling.compute_radius(centers - best.center, alpha))
        radius *= subsampling.compute_rescaling(self.nobs, 1 / 3)
        # On rounded data the estimate moves in whole steps, which do not shrink with n.
        steps = np.diff(np.unique(self._sorted_values))
        radius += steps.min() / 2 if len(steps) else 0
        lower, upper = best.center - radius, best.center + radius
        return min(lower, best.min_center), max(upper, best.max_center)

    def _compute_halfwidth_limits(self, replicates: Array, alpha: float) -> tuple[float, float]:
        """The shortest windows that hold the limits of the true half's binomial count.

        The best window holds some n^(1/3) values more than the true one, which moves both
        limits up. The subsamples' windows bound how many, by holding less than half of all.
        """
        size, sorted_values, (centers, halfwidths) = self.nobs, self._sorted_values, replicates
        counts = sorted_values.searchsorted(centers + halfwidths, side="right")
        counts -= sorted_values.searchsorted(centers - halfwidths)
        excess = max(size / 2 - counts.mean(), 0) * subsampling.compute_rescaling(size, 2 / 3)
        margin = -ndtri(alpha / 2) * np.sqrt(size) / 2
        min_count = max(int(size / 2 - margin + excess / 2), 1)
        max_count = int(np.ceil(size / 2 + margin + excess))
        min_length = _compute_window_lengths(sorted_values, min_count).min()
        max_length = np.inf
        if max_count <= size:
            max_length = _compute_window_lengths(sorted_values, max_count).min()
        return min(min_length / 2, self._best.halfwidth), max_length / 2

    def _draw_figure(self, figure: Figure) -> None:
        axes = figure.subplots()
        axes.hist(self._sorted_values, bins=min(100, 5 + int(np.sqrt(self.nobs))), color="0.7")
        axes.axvspan(*self.window, alpha=0.2, label="window")
        axes.axvline(self._best.center, label="center")
        axes.set(xlabel="x", ylabel="count")
        axes.legend()
