"""The least-squares threshold at which a mean or some coefficients jump."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, solve_triangular
from scipy.special import stdtr, stdtrit
lazy from matplotlib.figure import Figure

from wilks.arrays import Array
from wilks.errors import DataError, FormulaError, OptionError, suggest_name
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import MissingCodes
from wilks.model import TestResult
from wilks.nonregular.linear_matrix import DenseModelMatrix, expand_to_all_rows, read_linear_frame
from wilks.nonregular.result import IntervalOptions, NonregularFit
from wilks.nonregular.threshold import TEST_BLOCKS, SplitFit, ThresholdRegression, select_evenly
from wilks.options import to_list, validate_count, validate_reps
from wilks.progress import show_progress
from wilks.report.estimates import EstimateRow

UNION_ALPHA, MAX_REFITS = 0.2, 12
"""Coefficients' intervals are a union over Hansen's 80% set of thresholds, at 12 of them."""

MAX_NEGLIGIBLE_SHIFT = 1e-3
"""A split that moves less than this fraction of a side's rows reuses the standard errors."""

MAX_PLOTTED_POINTS = 5000


@show_progress("Fitting")
def changepoint(
    formula: str,
    data: Any,
    *,
    along: Any,
    changing: str | Iterable[str] | None = None,
    trim: float = 0.0,
    missing: MissingCodes = None,
) -> ChangePoint:
    """Fit y = xᵀβ + wᵀδ·1{z > threshold} by least squares, exactly and with one sort.

    The threshold converges at the rate 1/n.

    Parameters
    ----------
    formula : str
        Linear terms; "y ~ 1" for a jump in the mean.
    data : pandas, polars or Arrow table, or dict of columns
    along : str or array
        The variable z. Dates count as days since 1970.
    changing : str or list of str, optional
        The coefficients or terms w that jump. By default, all.
    trim : float
        The minimum fraction of the rows on each side of the threshold.
    missing : list, optional
        As in `wilks.fit`.

    Returns
    -------
    ChangePoint
        Its ``params`` are "threshold", the last z before the change; β under the columns'
        names; and δ as "jump[name]".

    Examples
    --------
    >>> import wilks
    >>> data = {"y": [1, 2, 1, 2, 7, 6, 7, 6], "year": range(2001, 2009)}
    >>> wilks.changepoint("y ~ 1", data, along="year").params.round(6).to_dict()
    {'threshold': 2004.0, 'Intercept': 1.5, 'jump[Intercept]': 5.0}
    """
    if along is None:
        raise OptionError("along must name the column that the threshold divides.")
    if not isinstance(trim, Real) or not 0 <= float(trim) < 0.5:
        raise OptionError(f"trim must be at least 0 and below 0.5, not {trim!r}.")
    frame = read_linear_frame(formula, data, "changepoint", missing, along)
    return ChangePoint(frame, along, changing, trim)


class ChangePoint(NonregularFit):
    """What `changepoint` returns.

    Attributes
    ----------
    rss : float
        The minimum residual sum of squares.
    """

    methods = ("likelihood_ratio",)
    irregularity = "the threshold converges at the rate 1/n to a distribution that is not normal"

    def __init__(
        self, frame: ModelFrame, along: Any, changing: str | Iterable[str] | None, trim: float
    ) -> None:
        self._matrix = matrix = DenseModelMatrix(frame)
        self._along = along if isinstance(along, str) else None
        self._changing_indices = _find_changing_columns(matrix, changing)
        names = [*matrix.names, *(f"jump[{matrix.names[j]}]" for j in self._changing_indices)]
        if "threshold" in names:
            raise FormulaError("'threshold' names both a column and the estimate. Rename it.")
        if frame.size <= len(names):
            raise DataError(
                f"The coefficients and their jumps need more than {len(names)} rows, and there "
                f"are {frame.size}. Remove terms or add data."
            )
        z, response = frame.get_extra_numeric("along"), matrix.formula.response
        assert z is not None and response is not None
        self._order = order = np.argsort(z)
        # Nothing else reads the matrix's columns, so they are sorted in place.
        y, columns = frame.numeric(response).take(order), matrix.columns
        for column in columns[int(matrix.formula.intercept) :]:
            column[:] = column.take(order)
        # Centring avoids cancellation in a response far from zero.
        self._response_centre = y[len(y) // 2] if matrix.formula.intercept else 0.0
        y -= self._response_centre
        jump_columns, to_jumps = self._select_changing_columns(columns)
        splits = ThresholdRegression(z.take(order), y, columns, jump_columns, names, trim)
        self._splits = splits
        self._fit = splits.fit(splits.best)
        self.rss = float(self._fit.resid @ self._fit.resid)
        self._to_original = block_diag(matrix.to_original, to_jumps)
        values = np.r_[splits.along[splits.best], self._to_original_scale(self._fit.coef)]
        is_date = matrix.column_types["along="] in ("dates", "zoned times")
        text = pd.Timestamp(values[0], unit="D").round("ms") if is_date else f"{values[0]:.12g}"
        summary_fields = {
            "Rows": matrix.rows_description,
            "Change": f"after {self._along or 'along'} = {text}, with {splits.best + 1} rows "
            f"up to it and {frame.size - splits.best - 1} beyond",
        }
        params = pd.Series(values, ["threshold", *names])
        super().__init__(matrix.formula.text, params, frame.size, summary_fields)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        return self._restore_row_order(self._splits.y - self._fit.resid + self._response_centre)

    @property
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`."""
        return self._restore_row_order(self._fit.resid)

    def test(self, *, reps: int = 999, seed: int = 0) -> TestResult:
        """Test that nothing changes, by the wild bootstrap of the largest F statistic.

        The statistic is that F times its ``df`` jumps. The thresholds tried leave a tenth of the
        rows on each side. The errors may be heteroskedastic, but must be independent.

        Examples
        --------
        >>> import wilks
        >>> data = {"y": [0, 1] * 10 + [3, 4] * 10, "z": range(40)}
        >>> wilks.changepoint("y ~ 1", data, along="z").test().p_value
        0.001
        """
        validate_reps(reps, 19, 4 * TEST_BLOCKS * (len(self._changing_indices) + 1))
        validate_count("seed", seed, 0)
        return self._splits.test_no_change(reps, seed)

    def predict(self, data: Any = None, *, along: Any = None) -> pd.Series:
        """The mean for each row of a table; by default, for the rows used.

        ``along`` is needed only if the fit was given it as an array.
        """
        if data is None:
            return self.fittedvalues
        frame, columns = self._matrix.read_new_data(data, self._along if along is None else along)
        z = frame.get_extra_numeric("along")
        if z is None:
            raise OptionError("The fit was given `along` as an array. Give one to predict too.")
        jump_columns = self._select_changing_columns(columns)[0] * (z > self._params["threshold"])
        mean = self._fit.coef @ np.r_[columns, jump_columns] + self._response_centre
        return expand_to_all_rows(frame, mean)

    def _restore_row_order(self, ordered: Array) -> pd.Series:
        values = np.empty(self.nobs)
        values[self._order] = ordered
        return pd.Series(values, self._matrix.index)

    def _select_changing_columns(self, columns: Array) -> tuple[Array, Array]:
        """The columns that jump, and the map of their coefficients to the original units."""
        indices, term = self._changing_indices, self._matrix.term
        if len(indices) == len(columns):
            return columns, self._matrix.to_original
        to_original = self._matrix.to_original[np.ix_(indices, indices)]
        if term.intercept and 0 not in indices:
            # Without a jump in the intercept, centring a column would change the model.
            return columns[indices] + (term.centre / term.scale)[indices, None], to_original
        return columns[indices], to_original

    def _to_original_scale(self, coef: Array) -> Array:
        values = self._to_original @ coef
        values[0] += self._response_centre
        return values

    @cached_property
    def _default_test(self) -> TestResult:
        return self.test()

    def _get_summary_fields(self) -> Mapping[str, str]:
        test = self._default_test
        text = f"p = {test.p_value:.3g} (sup-F {test.statistic:.4g})"
        return self._summary_fields | {"No change": text}

    def _build_rows(self, names: list[str], options: IntervalOptions) -> list[EstimateRow]:
        rows = self._build_coefficient_rows(options) if set(names) - {"threshold"} else {}
        if "threshold" in names:
            rows["threshold"] = self._build_threshold_row(options)
        return [rows[name] for name in names]

    def _build_threshold_row(self, options: IntervalOptions) -> EstimateRow:
        splits, estimate = self._splits, self._params["threshold"]
        accepted = splits.find_accepted_splits(self._fit, options.alpha)
        # Any threshold short of the next row makes the same split.
        lower, upper = splits.along[accepted[0]], splits.along[accepted[-1] + 1]
        return EstimateRow(estimate, lower=lower, upper=upper, uncorrected=estimate)

    def _build_coefficient_rows(self, options: IntervalOptions) -> dict[str, EstimateRow]:
        """Hansen's union of the Wald intervals at the thresholds of an 80% confidence set."""
        splits = self._splits
        accepted = splits.find_accepted_splits(self._fit, UNION_ALPHA)
        estimates = [best := self._compute_wald_estimates(self._fit)]
        for split in select_evenly(accepted[accepted != splits.best], MAX_REFITS):
            fit = splits.fit(split)
            if abs(split - splits.best) < MAX_NEGLIGIBLE_SHIFT * min(split, self.nobs - split):
                estimates.append((self._to_original_scale(fit.coef), best[1]))
            else:
                estimates.append(self._compute_wald_estimates(fit))
        values, errors = np.transpose(estimates, (1, 2, 0))
        df = self.nobs - len(values)
        half_widths = stdtrit(df, 1 - options.alpha / 2) * errors
        lower, upper = (values - half_widths).min(axis=1), (values + half_widths).max(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            min_t_statistics = np.maximum(values * np.sign(values[:, :1]) / errors, 0).min(axis=1)
        p_values = np.where(errors[:, 0] > 0, 2 * stdtr(df, -min_t_statistics), np.nan)
        # Without a jump there is no threshold, so its statistic has no t distribution; see `test`.
        p_values[len(splits.basis) :] = np.nan
        parts = (values[:, 0], errors[:, 0], lower, upper, p_values, [df] * len(values))
        rows = zip(*parts, values[:, 0], strict=True)
        return dict(zip(splits.names, map(EstimateRow._make, rows), strict=True))

    def _compute_wald_estimates(self, fit: SplitFit) -> tuple[Array, Array]:
        """The coefficients and their HC3 standard errors, with the threshold taken as known."""
        basis = np.r_[self._splits.basis, fit.added_basis]
        one_minus_leverage = 1 - (basis**2).sum(axis=0)
        # A row of leverage 1 has no residual, so it takes the pooled standard deviation.
        pooled = np.sqrt(fit.resid @ fit.resid / one_minus_leverage.sum())
        scaled_resid = fit.resid / np.maximum(one_minus_leverage, 1e-8)
        basis *= np.where(one_minus_leverage > 1e-8, scaled_resid, pooled)
        projection = solve_triangular(fit.r_factor, self._to_original.T, trans="T").T
        variances = (projection @ (basis @ basis.T) * projection).sum(axis=1)
        return self._to_original_scale(fit.coef), np.sqrt(variances)

    def _draw_figure(self, figure: Figure) -> None:
        splits, label = self._splits, self._along or "along"
        data, profile = figure.subplots(1, 2, sharex=True)
        rows = select_evenly(np.arange(self.nobs - 1), MAX_PLOTTED_POINTS)
        rows = np.union1d(rows, [splits.best])
        z, y = splits.along[rows], splits.y[rows] + self._response_centre
        data.plot(z, y, ".", color="0.7")
        data.plot(z, y - self._fit.resid[rows], ".", markersize=3)
        data.set(xlabel=label, ylabel=str(self._matrix.formula.response))
        allowed = select_evenly(np.flatnonzero(splits.gains > -np.inf), MAX_PLOTTED_POINTS)
        allowed = np.union1d(allowed, [splits.best])
        excess = splits.gains[splits.best] - splits.gains[allowed]
        profile.step(splits.along[allowed], self.rss + excess, where="post")
        profile.set(xlabel=label, ylabel="residual sum of squares")
        limits = self.conf_int("threshold").iloc[0]
        for axes in (data, profile):
            axes.axvspan(*limits, alpha=0.15)


def _find_changing_columns(
    matrix: DenseModelMatrix, changing: str | Iterable[str] | None
) -> list[int]:
    """The column indices of the coefficients or terms that ``changing`` names."""
    if changing is None:
        return list(range(len(matrix.names)))
    columns_by_name = {name: [name] for name in matrix.names}
    for spec in matrix.term.specs:
        columns_by_name.setdefault(spec.label, []).extend(spec.names)
    requested = [str(name) for name in to_list(changing)]
    if not requested:
        raise OptionError("changing is empty. Name a coefficient, or leave it out for all.")
    for name in requested:
        if name not in columns_by_name:
            advice = suggest_name(name, columns_by_name)
            raise OptionError(f"There is no term '{name}' to change. {advice}")
    columns = {column for name in requested for column in columns_by_name[name]}
    return sorted(map(matrix.names.index, columns))
