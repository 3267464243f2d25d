"""The entry points for an estimator of the user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wilks.parallel.threads import limit_blas_threads
from wilks.problems.custom.function import UserCallable
from wilks.problems.custom.model import CustomFitter
from wilks.problems.custom.parameters import ParameterLayout
from wilks.progress import show_progress
from wilks.result import Fit

type ColumnArgument = str | ArrayLike | None


def maximize(
    criterion: UserCallable,
    data: Any,
    start: Mapping[str, Any],
    *,
    penalty: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    derivatives: str = "numeric",
    cluster: ColumnArgument | Sequence[ColumnArgument] = None,
    freq_weights: ColumnArgument = None,
    var_weights: ColumnArgument = None,
    sampling_weights: ColumnArgument = None,
) -> Fit:
    """Maximize the sum over rows of a criterion, less a penalty |Gv|²/2.

    Parameters
    ----------
    criterion : callable
        ``criterion(params, data)`` returns one value a row, such as its log likelihood. It may
        have kinks, as an absolute value has.
    data : anything
        A copy is passed to the criterion.
    start : mapping
        From each parameter's name to a number or an array. ``params`` has the same form, and an
        array ``eta`` is reported as ``eta[0]``, ``eta[1]``, ...
    penalty : mapping, optional
        From a parameter to its block of G²: a matrix, its diagonal, or a multiple of the identity.
    bounds : mapping, optional
        From a parameter, or one entry of it, to ``(lower, upper)``; None leaves a side unbounded.
    derivatives : {"numeric", "jax"}
        Finite differences, or exact derivatives of a function written with ``jax.numpy``.
    cluster, freq_weights, var_weights, sampling_weights : column name or array, optional
        As in `fit`, with a list for several clusters. A weight multiplies its row's criterion.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import numpy as np, wilks
    >>> def exponential(params, waits):
    ...     return np.log(params["rate"]) - params["rate"] * waits
    >>> fit = wilks.maximize(exponential, np.array([1.0, 2, 4, 9]), {"rate": 1.0})
    >>> fit.params.round(6).to_dict()
    {'rate': 0.25}
    """
    columns = [cluster, freq_weights, var_weights, sampling_weights]
    parameters = ParameterLayout(start, bounds)
    with limit_blas_threads(), show_progress("Fitting"), np.errstate(all="ignore"):
        fitter = CustomFitter(criterion, data, parameters, derivatives, columns, is_system=False)
        return Fit(fitter.fit_criterion(parameters.build_penalty(penalty)))


def solve(
    equations: UserCallable,
    data: Any,
    start: Mapping[str, Any],
    *,
    bounds: Mapping[str, Any] | None = None,
    derivatives: str = "numeric",
    cluster: ColumnArgument | Sequence[ColumnArgument] = None,
    freq_weights: ColumnArgument = None,
    var_weights: ColumnArgument = None,
    sampling_weights: ColumnArgument = None,
) -> Fit:
    """Find the parameters at which estimating equations sum to zero over the rows.

    With more equations than parameters this is two-step GMM, and
    ``fit.test("overidentification")`` is Hansen's J test.

    Parameters
    ----------
    equations : callable
        ``equations(params, data)`` returns an array of rows by equations, or a dict of named
        blocks of them, in which a single number stands for every row. They may jump, as a sign
        does.
    data, start, bounds, derivatives, cluster, freq_weights, var_weights, sampling_weights
        As in `maximize`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import numpy as np, wilks
    >>> def moments(params, x):
    ...     gap = x - params["mean"]
    ...     return {"mean": gap, "variance": gap**2 - params["variance"]}
    >>> fit = wilks.solve(moments, np.array([1.0, 2, 4, 9]), {"mean": 0, "variance": 1})
    >>> fit.params.round(6).to_dict()
    {'mean': 4.0, 'variance': 9.5}
    """
    columns = [cluster, freq_weights, var_weights, sampling_weights]
    parameters = ParameterLayout(start, bounds)
    with limit_blas_threads(), show_progress("Fitting"), np.errstate(all="ignore"):
        fitter = CustomFitter(equations, data, parameters, derivatives, columns, is_system=True)
        return Fit(fitter.fit_equations())
