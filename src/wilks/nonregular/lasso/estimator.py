"""`lasso`: least squares in an l1 ball, or with an l1 penalty."""

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError, format_names
from wilks.formula.design_options import expand_column_lists
from wilks.formula.factor import factorize
from wilks.formula.parser import MissingCodes
from wilks.losses.family import Family
from wilks.nonregular.lasso.cross_validation import cross_validate
from wilks.nonregular.lasso.data import LassoData, read_array_data, read_formula_data
from wilks.nonregular.lasso.logistic import LogisticLassoProblem
from wilks.nonregular.lasso.path import LassoProblem
from wilks.nonregular.lasso.result import LassoFit, parse_penalties
from wilks.options import validate_choice, validate_count
from wilks.parallel.threads import limit_blas_threads
from wilks.problems.cross_fitting.folds import validate_whole_clusters
from wilks.progress import show_progress

PROBLEMS: dict[str, type[LassoProblem]] = {
    "gaussian": LassoProblem,
    "binomial": LogisticLassoProblem,
}
RULES = ("min", "1se")
PATH_STEPS, DEFAULT_FOLD_COUNT = 100, 10
"""The default numbers of penalties and of folds in cross-validation, as in glmnet."""


@show_progress("Fitting")
@limit_blas_threads()
def lasso(
    formula: Any,
    data: Any,
    *,
    family: str = "gaussian",
    cluster: Any = None,
    radius: float | None = None,
    penalty: float | Iterable[float] | None = None,
    standardize: bool | None = None,
    intercept: bool = True,
    folds: Any = None,
    rule: str = "min",
    seed: int = 0,
    missing: MissingCodes = None,
) -> LassoFit:
    """Least squares or logistic regression with the coefficients' l1 norm bounded or penalized.

    With neither ``radius`` nor ``penalty``, cross-validation chooses the penalty. The intercept
    is never penalized, and there may be far more columns than rows.

    Parameters
    ----------
    formula, data
        A formula of linear terms and a table; or a matrix (an array, a SciPy sparse matrix or a
        table of numbers) and the response. An array's columns are named ``x1``, ``x2``, ...
    family : {"gaussian", "binomial"}
        The binomial lasso has half the mean deviance in place of RSS/2n, and takes no ``radius``.
    cluster : column name or array, optional
        Labels of groups of dependent rows, which stay whole in folds and set the intervals' units.
    radius : float, optional
        The bound b on Σ|β_j|.
    penalty : float or list of float, optional
        λ in RSS/2n + λΣ|β_j|, as in glmnet. A list is the candidates for cross-validation.
    standardize : bool, optional
        Whether the norm weighs each coefficient by its column's standard deviation. By default
        it does, except that a ``radius`` bounds the coefficients as they are.
    intercept : bool
        For a matrix. A formula says so itself.
    folds : int or array, optional
        The number of folds (by default 10, or one a row if there are fewer), or a label for
        each row.
    rule : {"min", "1se"}
        The penalty of least held-out error, or the largest within a standard error of it.
    seed : int
        Seeds the assignment of rows to folds.
    missing : list, optional
        For a formula, as in `wilks.fit`.

    Examples
    --------
    >>> import wilks
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 1000))
    >>> fit = wilks.lasso(X, 2 * X[:, 0] - X[:, 1] + 0.1 * rng.normal(size=100), radius=2)
    >>> fit.selected, round(fit.radius, 9)
    (['x1', 'x2'], 2.0)
    >>> fit.table("x1")["estimate"].round(1).item()
    2.0
    """
    _validate_options(radius, penalty, standardize, intercept, folds, rule, seed)
    validate_choice("lasso family", family, PROBLEMS)
    source = _read_data(formula, data, intercept, missing, PROBLEMS[family].family, cluster)
    matrix, y = source.rows.matrix, source.response
    if len(y) < 2:
        raise DataError(f"The lasso needs two complete rows or more, and has {len(y)}. Add data.")
    data_fields = _describe_data(source)
    scaled = radius is None if standardize is None else standardize
    problem = PROBLEMS[family](matrix, y, source.intercept, scaled)
    solver, errors, origin = problem.create_solver(), None, ""
    notices = []
    if radius is not None:
        solver.solve_constrained(radius)
        if solver.radius < (1 - 1e-6) * radius:
            notices.append(f"The radius does not bind: least squares has norm {solver.radius:.6g}.")
    elif _is_fixed_penalty(penalty):
        solver.solve_penalized(parse_penalties(penalty)[0])
    else:
        grid = problem.build_penalty_grid(PATH_STEPS) if penalty is None else penalty
        fold = _assign_folds(folds, source, seed)
        errors = cross_validate(problem, matrix, fold, parse_penalties(grid))
        solver.solve_penalized(_choose_penalty(errors, rule))
        origin = f", by {np.count_nonzero(np.bincount(fold))}-fold cross-validation ({rule})"
    summary_fields = {
        **data_fields,
        "Penalty": f"{solver.penalty:.4g}{origin}",
        "Radius": f"{solver.radius:.4g}, on the {'standardized' if scaled else 'original'} columns",
    }
    notices += _build_column_notices(problem, solver.coef, source.names)
    return LassoFit(source, problem, solver, summary_fields, errors, notices)


def _read_data(
    formula: Any, data: Any, intercept: bool, missing: MissingCodes, family: Family, cluster: Any
) -> LassoData:
    if isinstance(cluster, list | tuple) and len(expand_column_lists({"cluster": cluster})) > 1:
        raise OptionError(
            "The lasso takes one `cluster` column. For several, use ml() in wilks.fit."
        )
    if isinstance(cluster, list | tuple) and len(cluster) == 1:
        cluster = cluster[0]
    if not isinstance(formula, str):
        if missing is not None:
            raise OptionError("missing needs a formula. In a matrix, replace the codes by NaN.")
        return read_array_data(formula, data, intercept, family, cluster)
    if not intercept:
        raise OptionError("Remove a formula's intercept in the formula, as in 'y ~ 0 + x'.")
    return read_formula_data(formula, data, missing, family, cluster)


def _describe_data(source: LassoData) -> dict[str, str]:
    fields = {"Family": f"binomial; the event is {source.event}"} if source.event else {}
    if source.cluster is None:
        return fields
    if not source.cluster.any():
        raise DataError("`cluster` has only one label. Give two clusters or more, or leave it out.")
    return fields | {"Clusters": f"{source.cluster.max() + 1:,}"}


def _is_fixed_penalty(penalty: Any) -> bool:
    return penalty is not None and np.ndim(penalty) == 0


def _validate_options(
    radius: Any, penalty: Any, standardize: Any, intercept: Any, folds: Any, rule: str, seed: int
) -> None:
    if radius is not None and penalty is not None:
        raise OptionError("radius and penalty each fix the solution. Give only one.")
    if radius is not None and not (isinstance(radius, Real) and 0 <= float(radius) <= math.inf):
        raise OptionError(f"radius must be a number, zero or more, not {radius!r}.")
    if standardize not in (None, True, False) or intercept not in (True, False):
        raise OptionError("standardize and intercept must be True or False.")
    validate_choice("rule", rule, RULES)
    if (radius is not None or _is_fixed_penalty(penalty)) and (folds is not None or rule != "min"):
        raise OptionError("folds and rule choose a penalty. Leave them out, or radius and penalty.")
    validate_count("seed", seed, 0)


def _assign_folds(folds: Any, source: LassoData, seed: int) -> Indices:
    """The fold of each complete row."""
    rows, size = source.rows, len(source.response)
    if np.ndim(folds) == 0:
        unit = np.arange(size) if source.cluster is None else source.cluster
        unit_count, name = int(unit.max()) + 1, "rows" if source.cluster is None else "clusters"
        fold_count = min(DEFAULT_FOLD_COUNT, unit_count) if folds is None else folds
        validate_count("folds", fold_count, 2)
        if fold_count > unit_count:
            raise OptionError(
                f"folds={fold_count} exceeds the {unit_count} {name}. Use fewer folds."
            )
        rank = np.random.default_rng(seed).permutation(unit_count)
        if source.event:
            # Stratified, so that no fold holds all of a rare class.
            rank = np.argsort(np.lexsort([rank, np.bincount(unit, source.response) > 0]))
        fold = rank[unit] % fold_count
    else:
        labels = rows.align_column(folds, "folds")
        if labels.missing is not None and labels.missing[rows.row_indices].any():
            raise DataError("folds has missing labels. Give every row a fold.")
        fold = factorize(labels.take(rows.row_indices).values).codes
        validate_whole_clusters(fold, source.cluster)
    if size - np.bincount(fold).max() < 2:
        raise DataError(
            "Cross-validation needs two rows or more outside each fold. Add rows or folds, or "
            "give a radius or a penalty."
        )
    return fold


def _choose_penalty(errors: pd.DataFrame, rule: str) -> float:
    mean, error = errors["mean_square"].to_numpy(), errors["std_error"].to_numpy()
    limit = mean.min() + error[mean.argmin()] * (rule == "1se")
    return errors.index[np.argmax(mean <= limit)]


def _build_column_notices(problem: LassoProblem, coef: Array, names: pd.Index) -> Iterator[str]:
    columns = problem.columns
    if not columns.norm.all():
        constant = format_names(names[columns.norm == 0])
        yield f"Constant columns have the coefficient zero: {constant}."
    # Columns that are multiples of each other have the same product with any vector.
    probe = np.random.default_rng(0).normal(size=(2, columns.rows))
    keys = np.abs(columns.dot_columns(np.arange(columns.count), probe))
    order = np.argsort(keys[:, 0])
    same = np.abs(np.diff(keys[order], axis=0)).max(axis=1, initial=0) < 1e-10
    group = np.empty(columns.count, int)
    group[order] = np.r_[0, np.cumsum(~same)]
    proportional = (np.bincount(group)[group] > 1) & np.isin(group, group[coef != 0])
    if proportional.any():
        yield (
            f"The columns {format_names(names[proportional])} include multiples of each other, so "
            "their coefficients are not identifiable. The fitted values are unique."
        )
