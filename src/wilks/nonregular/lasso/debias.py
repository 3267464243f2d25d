"""Debiased intervals, by double selection after Belloni, Chernozhukov and Hansen.

A target's controls are the columns that predict it and those that predict the response. A column
that both selections leave out is weakly related to both, so its bias is second order. Least squares
on the controls has no shrinkage, and gets the package's calibrated interval.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from wilks.arrays import Array, Indices
from wilks.formula.parser import parse_formula
from wilks.formula.reading import read_frame
from wilks.inference.analysis import Analysis, InferenceMethod
from wilks.inference.interval import Interval
from wilks.nonregular.lasso import controls
from wilks.nonregular.lasso.path import LassoProblem
from wilks.problems.regression.model import fit_regression

INTERCEPT_INDEX = -1
MAX_COLUMNS_WITHOUT_SELECTION = 500
"""With at most this many columns, and twice as many rows, every column is a control."""

MIN_ROWS = 20
"""The smallest sample in which controls are selected."""

UNBOUNDED = "has an unbounded interval, since"
ALIASED_MESSAGE = f"{UNBOUNDED} it is constant, or a linear combination of other columns."
SEPARATED_MESSAGE = f"{UNBOUNDED} the response is constant on one of its levels."
TOO_FEW_ROWS_MESSAGE = f"{UNBOUNDED} selecting its controls needs {MIN_ROWS} rows or more."
NO_INTERCEPT_MESSAGE = f"{UNBOUNDED} it is not debiased when controls must be selected."
NOT_SPARSE_MESSAGE = (
    f"{UNBOUNDED} it or the response depends on too many columns for these rows, "
    "and debiasing needs a sparse model."
)


class Debiaser:
    """The interval of each column, computed on demand and cached."""

    def __init__(self, problem: LassoProblem, cluster: Indices | None) -> None:
        self._problem, self._columns, self._cluster = problem, problem.columns, cluster
        self._nonconstant_columns = np.flatnonzero(self._columns.norm)
        self._intervals: dict[int, Interval | str] = {}
        # A binary response has about as much information as its rarer class has rows.
        fraction = 1 if problem.family.quadratic else min(problem.y.mean(), 1 - problem.y.mean())
        max_columns = min(MAX_COLUMNS_WITHOUT_SELECTION, fraction * self._columns.rows / 2)
        self.selects_controls = len(self._nonconstant_columns) > max_columns

    def get_interval(self, column: int) -> Interval | str:
        """The interval of a column or of `INTERCEPT_INDEX`, or the reason why there is none."""
        if self.selects_controls and column == INTERCEPT_INDEX:
            return NO_INTERCEPT_MESSAGE
        if self.selects_controls and self._columns.rows < MIN_ROWS:
            return TOO_FEW_ROWS_MESSAGE
        if column != INTERCEPT_INDEX and not self._columns.norm[column]:
            return ALIASED_MESSAGE
        if column not in self._intervals:
            self._intervals[column] = self._compute_interval(column)
        return self._intervals[column]

    def _compute_interval(self, column: int) -> Interval | str:
        if not self.selects_controls:
            return self._full_fit.compute_interval(column)
        problem, factors = self._problem, self._factors
        selected = controls.select_controls(self._columns, problem.response, column, factors)
        if selected is None:
            return NOT_SPARSE_MESSAGE
        refit = _PostSelectionFit(problem, selected.columns, factors, self._cluster)
        interval = refit.compute_interval(column)
        if isinstance(interval, str):
            return interval
        ratio = selected.inflation
        std_error, kappa = ratio * interval.std_error, ratio**2 * interval.kappa
        return replace(interval, std_error=std_error, kappa=kappa)

    @cached_property
    def _full_fit(self) -> _PostSelectionFit:
        no_factors = np.empty((0, self._columns.rows))
        return _PostSelectionFit(
            self._problem, self._nonconstant_columns, no_factors, self._cluster
        )

    @cached_property
    def _factors(self) -> Array:
        return controls.find_common_factors(self._columns)


class _PostSelectionFit:
    """The regression on some columns and factors, without the linearly dependent ones."""

    def __init__(
        self, problem: LassoProblem, selected: Indices, factors: Array, cluster: Indices | None
    ) -> None:
        columns = problem.columns
        block = np.r_[columns.get_columns(selected), factors]
        norm = np.r_[columns.norm[selected], np.ones(len(factors))]
        centre = np.r_[columns.centre[selected], np.zeros(len(factors))]
        selected = np.r_[selected, columns.count + np.arange(len(factors))]
        r_factor, order = qr(block.T, mode="raw", pivoting=True)[1:]
        rank = np.count_nonzero(np.abs(r_factor.diagonal()) > controls.COLLINEARITY_TOLERANCE)
        independent, dependent = order[:rank], order[rank:]
        relations = solve_triangular(r_factor[:rank, :rank], r_factor[:rank, rank:])
        involved = (np.abs(relations) > math.sqrt(controls.COLLINEARITY_TOLERANCE)).any(axis=1)
        self._aliased = {*selected[dependent], *selected[independent[involved]]}
        if len(dependent) or columns.centre[columns.norm == 0].any():
            self._aliased.add(INTERCEPT_INDEX)
        data = {f"x{selected[k]}": block[k] * norm[k] + centre[k] for k in independent}
        text = " + ".join([f"y ~ {int(problem.intercept)}", *data])
        formula, extras = parse_formula(text, frozenset()), {"cluster": cluster}
        frame = read_frame(formula, data | {"y": problem.y}, extras=extras)
        model = fit_regression(replace(frame, shares_user_memory=False), problem.family, {}, {})
        self._analysis = Analysis(model.problem, model.point)

    def compute_interval(self, column: int) -> Interval | str:
        if column in self._aliased:
            return ALIASED_MESSAGE
        name = "Intercept" if column == INTERCEPT_INDEX else f"x{column}"
        if name not in self._analysis.problem.all_names:
            return SEPARATED_MESSAGE
        target = self._analysis.problem.target(name)
        return self._analysis.get_intervals([target], InferenceMethod("calibrated"))[0]
