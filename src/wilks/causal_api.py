"""The entry points of the causal designs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wilks.causal.registry import fit_design
from wilks.errors import OptionError
from wilks.formula.parser import MissingCodes
from wilks.losses.family import Family
from wilks.result import Fit

type ColumnArgument = str | ArrayLike


def treatment_effect(
    formula: str,
    data: Any,
    *,
    treatment: ColumnArgument,
    estimand: str = "ate",
    scale: str = "difference",
    propensity: ColumnArgument | None = None,
    family: str | Family | None = None,
    learner: Any = None,
    folds: int | ColumnArgument | None = None,
    seed: int | None = None,
    cluster: ColumnArgument | Sequence[ColumnArgument] | None = None,
    strata: ColumnArgument | None = None,
    sampling_weights: ColumnArgument | None = None,
    freq_weights: ColumnArgument | None = None,
    missing: MissingCodes = None,
) -> Fit:
    """Estimate the average effect of a binary treatment, doubly robustly (AIPW).

    Parameters
    ----------
    formula : str
        The outcome and confounders, as in ``"y ~ age + s(income)"`` or ``"y ~ ml(age, income)"``.
        Each group has an outcome model of its own.
    data : pandas, polars or Arrow table, or dict of arrays
    treatment : column name or array
        Two values, coded as a binomial response is. The summary names the treated one.
    estimand : {"ate", "att", "ato"}
        The effect on all rows, on the treated, or on the overlap population, in which a row of
        propensity e has the weight e(1 − e).
    scale : {"difference", "ratio"}
        How the means with and without treatment are compared. A binary outcome's are risks.
    propensity : str or array, optional
        A formula such as ``"~ age + s(income)"``, or known probabilities as a column. By default a
        logistic model, or a learner, with the terms of ``formula``.
    family : str or family object, optional
        That of the outcome models. The default is "binomial" for a binary outcome, else "gaussian".
    learner, folds, seed, cluster, strata, sampling_weights, freq_weights, missing
        As in `fit`.

    Returns
    -------
    Fit
        With the parameter ``effect``, and for a ratio ``log_effect`` on request. ``balance`` is the
        table of covariate balance, and ``plot()`` draws it beside the propensities.

    Examples
    --------
    >>> import wilks
    >>> smokers = wilks.datasets.smokers()
    >>> fit = wilks.treatment_effect("gain ~ female + age + weight", smokers, treatment="quit")
    >>> fit.params.round().to_dict()
    {'effect': 3.0}
    """
    is_formula = isinstance(propensity, str) and "~" in propensity
    is_column = isinstance(folds, str) or np.ndim(folds) > 0  # type: ignore[arg-type]
    roles = {
        "treatment": treatment,
        "propensity": None if is_formula else propensity,
        "folds": folds if is_column else None,
        "cluster": cluster,
        "strata": strata,
        "sampling_weights": sampling_weights,
        "freq_weights": freq_weights,
    }
    options = {
        "estimand": estimand,
        "scale": scale,
        "propensity": propensity if is_formula else None,
        "family": family,
        "learner": learner,
        "folds": None if is_column else folds,
        "seed": seed,
    }
    return Fit(fit_design("treatment_effect", formula, data, roles, missing, options))


def discontinuity(
    formula: str,
    data: Any,
    *,
    running: ColumnArgument,
    cutoff: Any,
    treatment: ColumnArgument | None = None,
    bandwidth: float | None = None,
    kernel: str = "triangular",
    cluster: ColumnArgument | Sequence[ColumnArgument] | None = None,
    sampling_weights: ColumnArgument | None = None,
    missing: MissingCodes = None,
) -> Fit:
    """Estimate the effect of a treatment that is assigned by a cutoff (regression discontinuity).

    Parameters
    ----------
    formula : str
        The response and any covariates or fixed effects, as in ``"y ~ 1"`` or ``"y ~ age | site"``.
    data : pandas, polars or Arrow table, or dict of arrays
    running : column name or array
        Numbers or dates, continuous or discrete.
    cutoff : float or date
        The effect is that of being at or above it.
    treatment : column name or array, optional
        The treatment received, for a fuzzy design. The effect is then that on the compliers.
    bandwidth : float, optional
        The window's half-width, in days for dates. By default it is chosen for the interval.
    kernel : {"triangular", "epanechnikov", "uniform"}
    cluster, sampling_weights, missing
        As in `fit`.

    Returns
    -------
    Fit
        With the parameter ``effect``. Its ``uncorrected_params`` is the local linear estimate, and
        its default interval that of the local quadratic, which removes the smoothing bias.
        ``test("sorting")`` tests the running variable's density, and ``plot()`` draws binned means.

    Examples
    --------
    >>> import wilks
    >>> senate = wilks.datasets.senate()
    >>> fit = wilks.discontinuity("vote ~ 1", senate, running="margin", cutoff=0, bandwidth=20)
    >>> fit.uncorrected_params.round(2).to_dict()
    {'effect': 7.27}
    """
    roles = {
        "running": running,
        "treatment": treatment,
        "cluster": cluster,
        "sampling_weights": sampling_weights,
    }
    options = {"cutoff": cutoff, "bandwidth": bandwidth, "kernel": kernel}
    return Fit(fit_design("discontinuity", formula, data, roles, missing, options))


def event_study(
    formula: str,
    data: Any,
    *,
    unit: ColumnArgument,
    time: ColumnArgument,
    adoption: ColumnArgument,
    cluster: ColumnArgument | Sequence[ColumnArgument] | None = None,
    sampling_weights: ColumnArgument | None = None,
    missing: MissingCodes = None,
) -> Fit:
    """Estimate the effects of a treatment that units adopt at different times, and then keep.

    This is Sun and Abraham's difference in differences: each cohort is compared with the units
    that are never treated, so the effects may vary with the cohort and the period.

    Parameters
    ----------
    formula : str
        The response and any covariates or further fixed effects, as in ``"y ~ 1"``.
    data : pandas, polars or Arrow table, or dict of arrays
        The panel may be unbalanced, and may have several rows for a unit and period.
    unit, time : column name or array
        Each has fixed effects. The times are numbers or dates.
    adoption : column name or array
        The unit's first treated time. If it is missing or after the last time, the unit is never
        treated. If no unit is, the last cohort is the comparison until it adopts.
    cluster : column name or array, optional
        By default ``unit``.
    sampling_weights, missing
        As in `fit`.

    Returns
    -------
    Fit
        With ``effect``, the average over the treated rows, and ``effect[k]`` for k periods since
        adoption, against k = −1. ``test("pre_trends")`` tests all earlier periods, ``curve()``
        adds a simultaneous band, and ``plot()`` draws it.

    Examples
    --------
    >>> import wilks
    >>> castle = wilks.datasets.castle()
    >>> columns = {"unit": "state", "time": "year", "adoption": "law"}
    >>> fit = wilks.event_study("log(homicide) ~ 1", castle, **columns)
    >>> fit.params[["effect", "effect[0]"]].round(2).tolist()
    [0.11, 0.1]
    """
    if time is None or adoption is None:
        raise OptionError("wilks.event_study needs `time` and `adoption`. Name a column for each.")
    roles = {
        "unit": unit,
        "period": time,
        "adoption": adoption,
        "cluster": cluster,
        "sampling_weights": sampling_weights,
    }
    return Fit(fit_design("event_study", formula, data, roles, missing, {}))
