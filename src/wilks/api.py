"""The entry points."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from wilks.estimation import fit_formula
from wilks.formula.parser import MissingCodes
from wilks.losses.family import Family
from wilks.report.files import Destination
from wilks.result import Fit
lazy from wilks.storage.archive import read_archive
lazy from wilks.storage.loading import load_document

type ColumnArgument = str | ArrayLike | None


def fit(
    formula: str,
    data: Any,
    *,
    family: str | Family | None = None,
    formulas: Mapping[str, str] | None = None,
    trials: ColumnArgument = None,
    cluster: ColumnArgument | Sequence[ColumnArgument] = None,
    time: ColumnArgument = None,
    freq_weights: ColumnArgument = None,
    var_weights: ColumnArgument = None,
    sampling_weights: ColumnArgument = None,
    strata: ColumnArgument = None,
    fpc: ColumnArgument = None,
    subpopulation: ColumnArgument = None,
    replicate_weights: Sequence[ColumnArgument] | ArrayLike | None = None,
    replicate_scale: ArrayLike | None = None,
    missing: MissingCodes = None,
    start: Mapping[str, Any] | None = None,
    bounds: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    learner: Any = None,
    folds: int | ColumnArgument = None,
    seed: int | None = None,
) -> Fit:
    """Fit a regression model.

    Parameters
    ----------
    formula : str
        In R's notation, such as ``"y ~ x + C(g) + s(u)"``. It sees only the table's columns,
        ``functions`` and a fixed list of mathematical functions.
    data : pandas, polars or Arrow table, dict of arrays, Parquet path, or Dask DataFrame
        Rows with a missing value in any column used are dropped. A large Parquet file or
        directory is streamed, and a Dask DataFrame is fitted on the current client's cluster.
    family : str or family object, optional
        "gaussian", "binomial", "poisson", "gamma", "negative_binomial", "huber" or "quantile"
        (the median), or an object with options, such as ``wilks.Binomial(link="probit")`` or
        ``wilks.Quantile(0.9)``. The default is "gaussian", or "cox" for a ``Surv()`` response.
    formulas : mapping, optional
        For a family with several linear predictors, the formula of each after the first, as in
        ``{"scale": "~ z"}``. Its parameters are named ``scale[z]``. The default is a constant.
    trials : column name or array, optional
        For the binomial family, the trials of which the response counts the successes.
    cluster : column name or array, or a list of up to four, optional
        Labels of groups within which rows may be dependent. ``["firm", "year"]`` gives two-way
        clusters. In a survey, the primary sampling unit.
    time : column name or array, optional
        Numbers or dates that order the rows, if those close in time may be dependent. With
        ``cluster``, the period of a panel.
    freq_weights : column name or array, optional
        How many identical rows each row stands for.
    var_weights : column name or array, optional
        Weights inversely proportional to each row's variance.
    sampling_weights : column name or array, optional
        Inverse probabilities of selection. Their scale does not matter.
    strata : column name or array, optional
        A survey's strata. Labels of ``cluster`` may repeat across them.
    fpc : column name or array, optional
        Each stratum's number of primary sampling units in the population, or its sampling
        fraction. It implies the ``sampling_weights`` if those are not given.
    subpopulation : str or Boolean array, optional
        A condition, such as ``"age >= 20 & sex == 'F'"``. The other rows are not fitted, but
        still count in the sampling design, as rows with missing values do.
    replicate_weights : list of column names, or a rows-by-replicates array, optional
        A survey's replicates of ``sampling_weights``, in place of its strata and clusters.
    replicate_scale : float or one float for each replicate, optional
        The factor on the replicates' sum of squares, such as 4/80. Required with them.
    missing : list of numbers or strings, optional
        Values that count as missing in every column used, also in prediction, such as
        ``[-9999]``. By default a value that looks like such a code is an error. Naming any codes,
        or none with ``[]``, states that all other values are real.
    start : mapping, optional
        A rough starting value for each parameter of an ``nl()`` term.
    bounds : mapping, optional
        From such a parameter to its ``(lower, upper)``; None leaves that side unbounded.
    functions : mapping, optional
        Python functions that the formula may call, by name.
    learner : str, scikit-learn estimator, list or dict, optional
        For ``ml()``: "lasso", "splines", "boosting" or an estimator. A list is stacked, and the
        default stacks those three. A dict gives one for "outcome" and one for "treatment".
    folds : int, column name or array, optional
        For ``ml()``: the number of folds, by default 5, or each row's fold.
    seed : int, optional
        For ``ml()``: seeds the folds and the learners. The default is 0.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit("log(Ozone) ~ Solar.R + Wind + s(Temp)", wilks.datasets.airquality())
    >>> bool(fit.table().loc["Wind", "upper"] < 0)
    True
    """
    extras = {
        "trials": trials,
        "cluster": cluster,
        "time": time,
        "freq_weights": freq_weights,
        "var_weights": var_weights,
        "sampling_weights": sampling_weights,
        "strata": strata,
        "fpc": fpc,
        "subpopulation": subpopulation,
        "replicate_weights": replicate_weights,
        "replicate_scale": replicate_scale,
    }
    learning = {"learner": learner, "folds": folds, "seed": seed}
    options = start, bounds, missing, functions, formulas, learning
    return Fit(fit_formula(formula, data, family, extras, *options))


def load(
    path: Destination,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    *,
    refit: bool = True,
) -> Fit:
    """Open what `Fit.save` wrote, in this release or an earlier one. The file holds no code.

    Parameters
    ----------
    path : str or pathlib.Path
    functions : mapping, optional
        The Python functions that the formula calls, by name, as they were given to `fit`.
    refit : bool
        False gives the stored results, even if the file holds its data.

    Returns
    -------
    Fit
        If the file holds its data, the model fitted again and checked against the stored results.
        Otherwise a fit that predicts and gives its default results.

    Examples
    --------
    >>> import tempfile, wilks
    >>> fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     loaded = wilks.load(fit.save(f"{directory}/ozone.wilks"))
    >>> loaded.table().equals(fit.table())
    True
    """
    return Fit(load_document(read_archive(path), path, functions, refit))
