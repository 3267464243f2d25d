"""`LassoFit`: what `lasso` returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.nonregular.lasso.data import LassoData
from wilks.nonregular.lasso.debias import Debiaser
from wilks.nonregular.lasso.path import LassoPath, LassoProblem, PathSolver
from wilks.nonregular.linear_matrix import describe_rows
from wilks.nonregular.result import IntervalOptions, NonregularFit
from wilks.options import validate_count
from wilks.parallel.threads import limit_blas_threads
from wilks.progress import track_progress
from wilks.report.estimates import EstimateRow

MAX_LISTED_TARGETS = 20
"""With more columns than this, the default table lists only the largest coefficients."""
MAX_LABELLED_PATHS = 8
MAX_STEPS = 10_000


def parse_penalties(penalties: Any) -> Array:
    """Validate ``penalties``, and return the unique values in decreasing order."""
    values = np.ravel(np.array(penalties, object))
    numbers = np.array(values.tolist())
    if not numbers.size or numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise OptionError(f"A penalty must be a finite number, not {penalties!r:.60}.")
    if numbers.min() < 0:
        raise OptionError(f"A penalty must be zero or more, not {numbers.min():g}.")
    return np.unique(numbers.astype(float))[::-1]


class LassoFit(NonregularFit):
    """What `lasso` returns. `params` are the shrunken coefficients, and `table` debiases them.

    Attributes
    ----------
    penalty, radius : float
        The two descriptions of this solution. The radius is the norm that it attains.
    cross_validation : pandas.DataFrame or None
        The held-out ``mean_square`` and its ``std_error`` at each penalty, if that chose it.
    """

    methods = ("debiased",)
    irregularity = "the lasso is shrunken, and is exactly zero with positive probability"

    def __init__(
        self,
        source: LassoData,
        problem: LassoProblem,
        solver: PathSolver,
        summary_fields: Mapping[str, str],
        cross_validation: pd.DataFrame | None,
        notices: Iterable[str],
    ) -> None:
        self.penalty, self.radius = float(solver.penalty), solver.radius
        self.cross_validation = cross_validation
        self._problem, self._coef, self._read_new_rows = problem, solver.coef, source.read_new_rows
        self._names, self._index = source.names, source.rows.index[source.rows.row_indices]
        self._debiaser = Debiaser(problem, source.cluster)
        self._intercept, self._slopes = problem.to_original_scale(solver.coef)
        names = source.names.insert(0, "Intercept")
        params = pd.Series(np.r_[self._intercept, self._slopes], names).iloc[1 - source.intercept :]
        controls = "chosen for each target" if self._debiaser.selects_controls else "all columns"
        summary_fields = {
            "Rows": describe_rows(len(self._index), len(source.rows.index)),
            "Lasso": f"{len(self.selected):,} of {len(self._names):,} coefficients are not zero",
            **summary_fields,
            "Controls": controls,
        }
        super().__init__(source.title, params, len(self._index), summary_fields, notices)

    @property
    def selected(self) -> list[str]:
        """The names of the columns whose coefficients are not zero."""
        return list(self._names[self._coef != 0])

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        return pd.Series(self._problem.compute_fitted(self._coef), self._index)

    @property
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`."""
        return self._problem.y - self.fittedvalues

    def predict(self, data: Any = None) -> pd.Series:
        """The mean for each row of a table, or of a matrix if the fit was given one.

        By default, `fittedvalues`. A row with a missing value gives NaN.
        """
        if data is None:
            return self.fittedvalues
        rows = self._read_new_rows(data)
        values = np.full(len(rows.index), np.nan)
        values[rows.row_indices] = self._problem.family.mean(
            self._intercept + rows.matrix @ self._slopes
        )
        return pd.Series(values, rows.index)

    @limit_blas_threads()
    def path(self, penalties: Iterable[float] | None = None, *, steps: int = 100) -> LassoPath:
        """The solutions at these penalties; by default at ``steps`` of them, on glmnet's grid.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.lasso("Ozone ~ Solar.R + Wind + Temp", wilks.datasets.airquality())
        >>> fit.path([30, 10, 1]).table["nonzero"].tolist()
        [0, 2, 3]
        """
        validate_count("steps", steps, 2, MAX_STEPS)
        grid = self._problem.build_penalty_grid(steps) if penalties is None else penalties
        return self._problem.compute_path(parse_penalties(grid), self._params.index)

    def _find_largest_coefficients(self, max_count: int) -> list[str]:
        order = np.argsort(-np.abs(self._coef), kind="stable")[:max_count]
        return list(self._names[np.sort(order[self._coef[order] != 0])])

    def _get_default_targets(self) -> list[str]:
        if len(self._names) <= MAX_LISTED_TARGETS:
            return list(self._names if self._debiaser.selects_controls else self._params.index)
        self._notices.add(
            f"Without named targets, the table lists at most {MAX_LISTED_TARGETS} of the largest "
            "coefficients. To allow for that selection, its intervals and p-values hold for all "
            f"{len(self._names):,} columns at once. Targets named in advance get shorter intervals."
        )
        return self._find_largest_coefficients(MAX_LISTED_TARGETS)

    @limit_blas_threads()
    def _build_rows(self, names: list[str], options: IntervalOptions) -> list[EstimateRow]:
        # Bonferroni's bound over every candidate holds however the targets were selected.
        is_selected = options.default_targets and len(self._names) > MAX_LISTED_TARGETS
        test_count = len(self._names) if is_selected else 1
        rows, reasons = [], []
        for name in track_progress(names, len(names), "Debiasing"):
            # The intercept is not among the columns, and so gets INTERCEPT_INDEX.
            interval = self._debiaser.get_interval(int(self._names.get_indexer([name])[0]))
            shrunken = self._params[name]
            if isinstance(interval, str):
                rows.append(EstimateRow(shrunken, uncorrected=shrunken))
            else:
                row = EstimateRow.from_interval(interval, options.alpha / test_count, shrunken)
                rows.append(row._replace(p_value=np.minimum(test_count * row.p_value, 1.0)))
            reasons.append((name, interval if isinstance(interval, str) else interval.notice))
        self._notices.add_reasons(reasons)
        return rows

    def _draw_figure(self, figure: Figure) -> None:
        errors = self.cross_validation
        panels = figure.subplots(1, 1 + (errors is not None), sharex=True, squeeze=False)[0]
        slopes = self.path(None if errors is None else errors.index).params[self._names]
        labelled = self._find_largest_coefficients(MAX_LABELLED_PATHS)
        others = slopes.loc[:, slopes.any()].drop(columns=labelled, errors="ignore")
        if labelled:
            panels[0].legend(panels[0].plot(slopes[labelled], zorder=3), labelled, fontsize="small")
        if others.size:
            panels[0].plot(others, color="0.8", linewidth=0.6)
        panels[0].set_ylabel("coefficient")
        if errors is not None:
            mean, error = errors["mean_square"], errors["std_error"]
            panels[1].plot(mean)
            panels[1].fill_between(errors.index, mean - error, mean + error, alpha=0.2)
            panels[1].set_ylabel(
                f"held-out {'mean square' if self._problem.family.quadratic else 'deviance'}"
            )
        for panel in panels:
            panel.axvline(self.penalty, color="black", linestyle=":")
            panel.set(xlabel="penalty", xscale="log" if slopes.index.min() > 0 else "linear")
