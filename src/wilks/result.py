"""`Fit`: what every model returns. It documents each query, and `Results` computes it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.figure import Figure

from wilks.inference.bootstrap import BootstrapPlan
from wilks.inference.region import Region
from wilks.model import Model, TestResult, require_curves
from wilks.options import validate_alpha, validate_flags
from wilks.parallel.partitions import is_partitioned
from wilks.parallel.threads import limit_blas_threads
from wilks.problem import Point, Problem
from wilks.progress import show_progress
from wilks.queries import estimates, random_effects
from wilks.queries.curves import build_difference_table, resolve_curve_label
from wilks.queries.hypotheses import build_region, run_test
from wilks.queries.instruments import require_first_stage
from wilks.queries.labels import Targets
from wilks.queries.results import DEFAULT_ALPHA, ModelResults, Results, TableOptions
from wilks.report.diagnosis import Diagnosis
from wilks.report.files import Destination
from wilks.report.summary import Summary
lazy from wilks.causal.balance import find_balance_table
lazy from wilks.partitions.prediction import predict_partitioned
lazy from wilks.queries.effects.intervals import compute_effect_intervals
lazy from wilks.queries.figures import FigureBuilder
lazy from wilks.queries.fixed_effects import tabulate_fixed_effects
lazy from wilks.queries.predictions import build_prediction_table
lazy from wilks.queries.survival.concordance import compute_concordance
lazy from wilks.queries.survival.curves import SurvivalCurves
lazy from wilks.storage.saving import save_results


def _wrap_computation[**Params, Result](
    method: Callable[Params, Result],
) -> Callable[Params, Result]:
    """Limit BLAS threads and show progress during a method that may take long."""
    return limit_blas_threads()(show_progress("Computing")(method))


class Fit:
    """A fitted model. Inference is computed when it is asked for, and then kept.

    `params`, `bse`, `cov_params`, `pvalues` and `conf_int` describe the estimator of the default
    `table`. `uncorrected_params` is the maximizer, as other tools report it.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit("log(Ozone) ~ Solar.R + Wind + s(Temp)", wilks.datasets.airquality())
    >>> fit.nobs, list(fit.params.index)
    (111, ['Intercept', 'Solar.R', 'Wind'])
    """

    def __init__(self, source: Model | Results) -> None:
        self._results = source if isinstance(source, Results) else ModelResults(source)

    def __repr__(self) -> str:
        suffix = "" if isinstance(self._results, ModelResults) else ", without its data"
        return f"<wilks.Fit of {self._results.title}, {self.nobs} rows{suffix}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    @_wrap_computation
    def params(self) -> pd.Series:
        """The estimates of the default `table`, without the nuisance coefficients.

        Each is the maximizer, unless its bias correction exceeds a quarter of a standard error.
        """
        return self._results.get_params()

    @property
    def uncorrected_params(self) -> pd.Series:
        """The maximizer of the criterion, as other tools report it. Prediction uses it."""
        return self._results.get_maximizer()

    @property
    @_wrap_computation
    def bse(self) -> pd.Series:
        """The standard errors of the default `table`; NaN where the data give none."""
        return self._results.compute_std_errors()

    @property
    def pvalues(self) -> pd.Series:
        """The p-values of the default `table`."""
        return self.table()["p_value"]

    @property
    def nobs(self) -> int:
        """The number of rows used, with their frequency weights."""
        return self._results.nobs

    @property
    @_wrap_computation
    def edf(self) -> float:
        """The model's total effective degrees of freedom."""
        return self._results.get_edf()

    @property
    @_wrap_computation
    def llf(self) -> float:
        """The unpenalized log likelihood at the maximizer; for Cox's model, the partial one.

        With random effects it is the marginal one, and for least squares REML's, as in lme4.
        """
        return self._model.compute_log_likelihood()

    @property
    def curve_names(self) -> tuple[str, ...]:
        """The terms that `curve` takes."""
        return self._results.get_curve_names()

    @property
    @_wrap_computation
    def first_stage(self) -> pd.DataFrame:
        """The strength of the instruments, with a row for each endogenous variable.

        The columns are the robust ``f_statistic``, Montiel Olea and Pflueger's ``effective_f``,
        Sanderson and Windmeijer's ``conditional_f``, and the nonrobust ``classical_f``.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(wage) ~ black | schooling ~ college", wilks.datasets.wages())
        >>> bool(fit.first_stage.loc["schooling", "effective_f"] > 10)
        True
        """
        return require_first_stage(self._results.first_stage)

    @property
    @_wrap_computation
    def balance(self) -> pd.DataFrame:
        """For `treatment_effect`, each confounder's group means and standardized difference.

        The ``weighted_`` columns use the estimand's weights. Both differences are divided by the
        root of the groups' mean variance without those weights.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.treatment_effect("gain ~ age", wilks.datasets.smokers(), treatment="quit")
        >>> fit.balance.loc["age", ["difference", "weighted_difference"]].abs().round(1).tolist()
        [0.3, 0.0]
        """
        return find_balance_table(self._results)

    @property
    @_wrap_computation
    def fixed_effects(self) -> dict[str, pd.Series]:
        """The estimated effects of each factor after ``|``, or in ``C()`` with over 50 levels.

        The keys are the factors' names, and ``"firm[t]"`` for slopes. The effects and the other
        terms add up to the linear predictor at the maximizer. The first factor holds the constant,
        and in each later one the first level of each connected group is zero.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Ozone ~ Wind | Month", wilks.datasets.airquality())
        >>> fit.fixed_effects["Month"].round().tolist()
        [77.0, 86.0, 99.0, 100.0, 78.0]
        """
        return tabulate_fixed_effects(self._model)

    @property
    @_wrap_computation
    def variance_components(self) -> pd.DataFrame:
        """The standard deviations and correlations of the random effects, with 95% profile limits.

        The columns are ``group``, ``term``, ``estimate``, ``lower`` and ``upper``. The last row is
        the residual, if the family has one. `summary` gives the limits at another level.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Temp ~ Wind + (1 | Month)", wilks.datasets.airquality())
        >>> fit.variance_components["group"].tolist()
        ['Month', 'Residual']
        """
        if (table := self._results.get_variance_components(DEFAULT_ALPHA)) is None:
            raise random_effects.make_no_random_terms_error()
        return table

    @property
    @_wrap_computation
    def intraclass_correlation(self) -> pd.DataFrame:
        """Each grouping factor's share of the unexplained variance, with 95% profile limits.

        Random slopes count at their mean over the rows. A binomial fit uses the latent scale.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Temp ~ Wind + (1 | Month)", wilks.datasets.airquality())
        >>> fit.intraclass_correlation.columns.tolist()
        ['estimate', 'lower', 'upper']
        """
        return random_effects.tabulate_intraclass_correlations(self._model, DEFAULT_ALPHA)

    @property
    @_wrap_computation
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """Each grouping factor's conditional modes by level, as lme4's ``ranef``.

        The column ``std_error[x]`` is the conditional standard deviation of the effect ``x``.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Temp ~ Wind + (1 | Month)", wilks.datasets.airquality())
        >>> fit.random_effects["Month"].columns.tolist()
        ['Intercept', 'std_error[Intercept]']
        """
        return random_effects.tabulate_random_effects(self._model)

    @property
    def solution(self) -> tuple[Problem, Point]:
        """The problem that was solved and its maximizer, for methods of inference of your own."""
        return self._model.problem, self._model.point

    @property
    def notices(self) -> tuple[str, ...]:
        """The notices given so far, by the fit and by the tables asked of it."""
        return tuple(self._results.notices)

    @property
    @_wrap_computation
    def fittedvalues(self) -> pd.Series:
        """The fitted mean of each row used."""
        return self._model.compute_fitted_values()

    @property
    @_wrap_computation
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`."""
        return self._model.compute_residuals()

    @_wrap_computation
    def cov_params(self, cov_type: str | None = None) -> pd.DataFrame:
        """The covariance of `params`, with the squares of `bse` on its diagonal.

        Parameters
        ----------
        cov_type : str, optional
            "nonrobust", "HC0" to "HC3", "CR0" to "CR3", or "HAC", for that conventional
            covariance of `uncorrected_params`. For a penalized fit "nonrobust" is the Bayesian
            covariance, mgcv's ``Vp``.
        """
        names = self._results.names
        return pd.DataFrame(self._results.get_covariance(cov_type), names, names, copy=True)

    @_wrap_computation
    def table(
        self,
        targets: Targets = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
        kind: str = "multiplier",
        reps: int = 1000,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Estimates, intervals and p-values.

        Parameters
        ----------
        targets : str, list of str, or dict from a row's label to one, optional
            Parameters' names, or expressions in them such as ``"b1/b2"``. By default, those of
            `params`.
        method : {"calibrated", "wald", "profile", "bootstrap"}, optional
            By default "calibrated", or "wald" if a ``cov_type`` is named.
        cov_type : str, optional
            As in `cov_params`, for "wald" and "profile". Their default is HC2, CR2 with clusters,
            or HAC with ``time``.
        alpha : float
            One minus the confidence level.
        kind, reps, seed
            For "bootstrap", as in `bootstrap`. ``kind="likelihood"`` calibrates the profile
            interval by the multiplier bootstrap of the likelihood ratio.

        Returns
        -------
        pandas.DataFrame
            A row for each target. ``uncorrected`` is the maximizer. ``estimate`` equals it, unless
            the method corrects it for a bias of over a quarter of a standard error.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + Temp", wilks.datasets.airquality())
        >>> fit.table("Wind", cov_type="HC3").columns.tolist()
        ['estimate', 'std_error', 'lower', 'upper', 'p_value', 'df', 'uncorrected']
        """
        options = TableOptions(method, cov_type, alpha, kind, reps, seed)
        return self._results.build_table(targets, options)

    @_wrap_computation
    def conf_int(
        self,
        targets: Targets = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
        kind: str = "multiplier",
        reps: int = 1000,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The columns ``lower`` and ``upper`` of `table`, with the same options."""
        options = TableOptions(method, cov_type, alpha, kind, reps, seed)
        return self._results.build_limits(targets, options)

    @_wrap_computation
    def predict(self, data: Any = None) -> pd.Series:
        """The mean of the response for each row of a table; by default, `fittedvalues`.

        A row with a missing covariate gives NaN. The table may be a Parquet path, or a Dask
        DataFrame, which gives a Dask Series.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("y ~ x", {"y": [1.0, 3.0, 5.0], "x": [0, 1, 2]})
        >>> fit.predict({"x": [3, None]}).round(6).tolist()
        [7.0, nan]
        """
        if is_partitioned(data):
            return predict_partitioned(self._results.predict, data)
        return self._results.predict(data)

    @_wrap_computation
    def summary(
        self,
        targets: Targets = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
        kind: str = "multiplier",
        reps: int = 1000,
        seed: int | None = None,
    ) -> Summary:
        """The model, its `table`, smooths and notices, and the serious findings of `diagnose`.

        Beside a factor of over 50 levels, the Intercept is shown only if ``targets`` names it.
        """
        options = TableOptions(method, cov_type, alpha, kind, reps, seed)
        return self._results.build_summary(targets, options)

    @_wrap_computation
    def test(
        self,
        hypothesis: str,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        null: str = "constant",
        kind: str = "multiplier",
        reps: int = 1000,
        seed: int | None = None,
    ) -> TestResult:
        """Test restrictions on the parameters, or a whole term.

        Parameters
        ----------
        hypothesis : str
            Restrictions such as ``"a = 0, b = c"`` or ``"a/b = 2"``, or a term such as
            ``"s(u)"`` or ``"C(g)"``. A term inside an interaction gets the type II test;
            ``"x = 0"`` tests the coefficient.
        method, cov_type, kind, reps, seed
            As in `table`. For several restrictions "calibrated" is a score test and "profile"
            the likelihood ratio test, each against a weighted χ² corrected for few units.
        null : {"constant", "linear"}
            What a curve is under the hypothesis.

        Returns
        -------
        TestResult
            With ``statistic``, ``df`` and ``p_value``.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Solar.R + Wind + s(Temp)", wilks.datasets.airquality())
        >>> fit.test("Solar.R = 0, Wind = 0").df, fit.test("s(Temp)").p_value < 0.001
        (2, True)
        """
        results, plan = self._results.require_data(), BootstrapPlan(kind, reps, seed or 0)
        resolved = results.analysis.resolve_method(method, cov_type, plan)
        return run_test(results.model, results.analysis, hypothesis, null, resolved, plan)

    @_wrap_computation
    def region(
        self,
        targets: Targets = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
    ) -> Region:
        """The joint confidence region that inverts `test`; an ellipsoid under "wald".

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + Temp", wilks.datasets.airquality())
        >>> fit.region(["Wind", "Temp"], method="profile").contains([0, 0])
        False
        """
        results = self._results.require_data()
        resolved = results.resolve_method(TableOptions(method, cov_type, alpha))
        return build_region(results.analysis, results.resolve_targets(targets), resolved, alpha)

    @_wrap_computation
    def curve(
        self,
        term: str | None = None,
        *,
        at: ArrayLike | None = None,
        derivative: int = 0,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """A smooth term or its derivative, on the predictor's scale, with its bands.

        Parameters
        ----------
        term : str, optional
            Such as ``"s(u)"``. A model's only curve need not be named.
        at : array, optional
            Values of its variable. By default, a grid over the fitted range.
        derivative : {0, 1, 2}

        Returns
        -------
        pandas.DataFrame
            Indexed by the variable, with ``estimate``, ``std_error``, the pointwise ``lower``
            and ``upper``, and ``simultaneous_lower`` and ``simultaneous_upper``, which hold
            the whole curve at once.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
        >>> bool(fit.curve("s(Temp)", at=[80], derivative=1)["lower"].iloc[0] > 0)
        True
        """
        return self._results.build_curve(term, alpha, at, derivative)

    @_wrap_computation
    def effects(
        self,
        variables: str | Iterable[str] | Mapping[str, Any] | None = None,
        data: Any = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
        kind: str = "multiplier",
        reps: int = 1000,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Average marginal effects on the response's scale, as a `table`.

        A number's effect is its average slope. A factor's or a 0/1 column's is the average change
        from its baseline. The intervals allow for the sampling of the covariates.

        Parameters
        ----------
        variables : str, list of str or dict, optional
            Columns of the data; by default, the formula's. ``{"age": (30, 40)}`` asks for the
            change between two values.
        data : table, optional
            Other rows to average over, taken as fixed, and weighted by the fit's trials and weight
            columns if it has them. By default, the rows used.
        method, cov_type, alpha, kind, reps, seed
            As in `table`.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Ozone ~ log(Wind) * Temp", wilks.datasets.airquality(), family="gamma")
        >>> fit.effects().index.tolist()
        ['Wind', 'Temp']
        """
        results, model = self._results.require_data(), self._model
        resolved = results.resolve_method(TableOptions(method, cov_type, alpha, kind, reps, seed))
        intervals = compute_effect_intervals(model, variables, data, resolved)
        return estimates.build_interval_table(intervals, model.point.coef, alpha, results.notices)

    @_wrap_computation
    def predict_interval(
        self,
        data: Any = None,
        *,
        of: str = "mean",
        cov_type: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """`predict`, with each row's ``std_error``, ``lower`` and ``upper``.

        Parameters
        ----------
        data : table, optional
            By default, the rows used.
        of : {"mean", "observation"}
            What the interval is to hold. A new observation needs the Gaussian family.
        cov_type : str, optional
            As in `cov_params`, for a Wald interval. The default allows for heteroskedasticity,
            clusters, leverage and smoothing bias.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
        >>> fit.predict_interval({"Wind": [8], "Temp": [80]}).columns.tolist()
        ['estimate', 'std_error', 'lower', 'upper']
        """
        return build_prediction_table(self._model, data, of, cov_type, validate_alpha(alpha))

    @_wrap_computation
    def survival(
        self,
        data: Any = None,
        times: ArrayLike | None = None,
        *,
        cov_type: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The probability that each row survives beyond each time, with its log-log interval.

        Parameters
        ----------
        data : table, optional
            By default the rows used; for Kaplan-Meier curves, one row for each stratum.
        times : array, optional
            By default the event times, thinned to 500.
        cov_type : str, optional
            As in `cov_params`. "nonrobust" gives the intervals of R's ``survfit``.

        Returns
        -------
        pandas.DataFrame
            With the columns ``row``, ``time``, ``estimate``, ``lower`` and ``upper``.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Surv(t, died) ~ 1", {"t": [1, 2, 3, 4], "died": [1, 0, 1, 0]})
        >>> fit.survival(times=[1, 3])["estimate"].round(3).tolist()
        [0.75, 0.375]
        """
        return SurvivalCurves(self._model, cov_type, alpha).build_row_table(data, times)

    @_wrap_computation
    def standardized_survival(
        self,
        variable: str | Mapping[str, Iterable[Any]] | None = None,
        times: ArrayLike | None = None,
        data: Any = None,
        *,
        cov_type: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """`survival` averaged over the rows, with every row set to each ``level`` of a variable.

        Parameters
        ----------
        variable : str or dict, optional
            A covariate or the strata, or one with its values, as in ``{"age": (50, 70)}``.
        times, cov_type, alpha
            As in `survival`.
        data : table, optional
            As in `effects`.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Surv(time, status) ~ trt + karno", wilks.datasets.veteran())
        >>> fit.standardized_survival("trt", [100])["estimate"].round(2).tolist()
        [0.42, 0.36]
        """
        curves = SurvivalCurves(self._model, cov_type, alpha)
        return curves.build_standardized_table(variable, times, data)

    @_wrap_computation
    def restricted_mean(
        self,
        horizon: float,
        variable: str | Mapping[str, Iterable[Any]] | None = None,
        data: Any = None,
        *,
        cov_type: str | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """The area under `standardized_survival` up to ``horizon``, and the levels' differences.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Surv(time, status) ~ strata(trt)", wilks.datasets.veteran())
        >>> fit.restricted_mean(365).index.tolist()
        ['trt[1]', 'trt[2]', 'trt[2 - 1]']
        """
        curves = SurvivalCurves(self._model, cov_type, alpha)
        return curves.build_restricted_means(horizon, variable, data)

    @_wrap_computation
    def concordance(self, *, alpha: float = 0.05) -> pd.Series:
        """Harrell's C: the fraction of comparable pairs in a stratum that the predictor orders.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("Surv(time, status) ~ karno", wilks.datasets.veteran())
        >>> float(fit.concordance()["estimate"].round(3))
        0.709
        """
        return compute_concordance(self._model, validate_alpha(alpha))

    @_wrap_computation
    def difference(
        self,
        first: str,
        second: str,
        *,
        plus: str | None = None,
        at: ArrayLike | None = None,
        derivative: int = 0,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """One `curve` minus another, with its bands, over the range that they share.

        Parameters
        ----------
        first, second : str
            Such as ``"s(u, by=g)[b]"`` and ``"s(u, by=g)[a]"``.
        plus : str, optional
            A parameter or expression to add, such as ``"g[T.b]"``. Curves are centred, so without
            it two groups are compared in shape and not in level.
        at, derivative, alpha
            As in `curve`.

        Examples
        --------
        >>> import wilks
        >>> air = wilks.datasets.airquality().assign(late=lambda air: air["Month"] > 6)
        >>> fit = wilks.fit("Temp ~ late + s(Wind, by=late)", air)
        >>> curves = "s(Wind, by=late)[True]", "s(Wind, by=late)[False]"
        >>> bool(fit.difference(*curves, plus="late[T.True]", at=[10])["lower"].iloc[0] > 0)
        True
        """
        model, alpha = self._model, validate_alpha(alpha)
        return build_difference_table(model, first, second, plus, at, derivative, alpha)

    @_wrap_computation
    def sieve_path(
        self, term: str, targets: Targets = None, *, sizes: Sequence[int] | None = None
    ) -> pd.DataFrame:
        """The `table` of some targets as one curve's basis grows, indexed by k and target.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
        >>> fit.sieve_path("s(Temp)", "Wind", sizes=[5, 10]).index.tolist()
        [(5, 'Wind'), (10, 'Wind')]
        """
        model = require_curves(self._model)
        models = model.refit_basis_sizes(resolve_curve_label(model, term), sizes)
        tables = {size: Fit(model).table(targets) for size, model in models.items()}
        return pd.concat(tables, names=["k", "target"])

    @_wrap_computation
    def bootstrap(
        self, reps: int = 1000, *, seed: int | None = None, kind: str = "multiplier"
    ) -> pd.DataFrame:
        """Replicates of `uncorrected_params`, one a row, at the fitted smoothing parameters.

        They run on the workers that ``joblib.parallel_config`` sets, and are the same for any
        number of them. What a replicate cannot estimate is NaN, with a notice.

        Parameters
        ----------
        reps : int
        seed : int, optional
            By default 0, so that results repeat.
        kind : {"multiplier", "pairs", "cluster", "wild"}
            Refit under exponential weights on the units; resample them; or flip the signs of
            their residuals. With clusters, each kind takes whole clusters.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + Temp", wilks.datasets.airquality())
        >>> fit.bootstrap(200, seed=1).shape
        (200, 3)
        """
        model, plan = self._model, BootstrapPlan(kind, reps, seed or 0)
        return estimates.build_replicate_table(model, plan, self._results.notices)

    @_wrap_computation
    def influence(self, targets: Targets = None) -> pd.DataFrame:
        """Each unit's influence on each target: the estimate's derivative in the unit's weight.

        The columns' sums of squares are the HC0 or CR0 variances. Times the number of units,
        the values are the empirical influence function.

        Examples
        --------
        >>> import wilks
        >>> wilks.fit("y ~ 1", {"y": [1.0, 2.0, 6.0]}).influence().round(3)["Intercept"].tolist()
        [-0.667, -0.333, 1.0]
        """
        results = self._results.require_data()
        selected = results.resolve_targets(targets)
        return estimates.build_influence_table(results.model, results.analysis, selected)

    @_wrap_computation
    def diagnose(self, targets: Targets = None, *, alpha: float = 0.05) -> Diagnosis:
        """Coverage diagnostics: how far a model-based Wald interval would be off, and why.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + Temp", wilks.datasets.airquality())
        >>> fit.diagnose().table.columns.tolist()
        ['bias', 'se_ratio', 'df', 'asymmetry', 'textbook_coverage', 'fragile']
        """
        return self._results.build_diagnosis(targets, alpha)

    @_wrap_computation
    def plot(
        self,
        kind: str = "terms",
        which: Targets = None,
        *,
        alpha: float = 0.05,
        residuals: bool = True,
        figure: Figure | None = None,
    ) -> Figure:
        """A Matplotlib figure, made without pyplot. Save it with its ``savefig``.

        Parameters
        ----------
        kind : {"terms", "estimates", "intervals", "profile", "residuals", ...}
            The curves with their bands, or "estimates" if there is none; the intervals of `table`;
            Wald against calibrated intervals; each profile against its quadratic approximation;
            or residual diagnostics. A survival model also has "survival", the curves of
            `standardized_survival` by the variable ``which``, and "proportional_hazards".
        which : str, list of str, or dict from a label to one, optional
            The terms, or the targets as in `table`.
        alpha : float
            One minus the confidence level.
        residuals : bool
            Whether "terms" shows partial residuals.
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw in, such as ``plt.figure()`` for a window.

        Examples
        --------
        >>> import wilks
        >>> fit = wilks.fit("log(Ozone) ~ s(Wind) + s(Temp)", wilks.datasets.airquality())
        >>> [axes.get_xlabel() for axes in fit.plot().axes]
        ['Wind', 'Temp']
        """
        builder = FigureBuilder(self._results, validate_alpha(alpha))
        with self._results.translate_errors():
            return builder.plot(kind, which, residuals, figure)

    @_wrap_computation
    def report(self, path: Destination, *, alpha: float = 0.05, identifiers: bool = False) -> Path:
        """Write the summary, the figures and the diagnostics as one self-contained HTML file.

        Parameters
        ----------
        path : str or pathlib.Path
        alpha : float
            One minus the confidence level.
        identifiers : bool
            Also show the labels of rows, clusters, random effects and factors of over 50 levels.

        Examples
        --------
        >>> import tempfile, wilks
        >>> fit = wilks.fit("log(Ozone) ~ Wind + s(Temp)", wilks.datasets.airquality())
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fit.report(f"{directory}/ozone.html").name
        'ozone.html'
        """
        validate_flags(identifiers=identifiers)
        with self._results.translate_errors():
            redacted = None if identifiers else self._results.find_identifiers()
            return FigureBuilder(self._results, validate_alpha(alpha), redacted).write_report(path)

    @_wrap_computation
    def save(
        self, path: Destination, keep_data: bool = False, *, identifiers: bool = False
    ) -> Path:
        """Write the fit to one file of JSON and arrays, which `wilks.load` opens.

        Parameters
        ----------
        path : str or pathlib.Path
        keep_data : bool
            Also store the rows and columns that the model used. Without them a loaded fit
            predicts, and gives its default table, covariance, summary, curves and report.
        identifiers : bool
            Also store the labels of clusters and groups as text, and the estimates that rest on a
            single row and so disclose its response. ``keep_data`` implies it.

        Examples
        --------
        >>> import tempfile, wilks
        >>> fit = wilks.fit("y ~ x", {"y": [1.0, 3.0, 4.0, 8.0], "x": [0, 1, 2, 3]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     loaded = wilks.load(fit.save(f"{directory}/line.wilks"))
        >>> loaded.predict({"x": [4]}).round(6).tolist()
        [9.5]
        """
        return save_results(self._results, path, keep_data, identifiers)

    @property
    def _model(self) -> Model:
        return self._results.require_data().model


def get_model(fit: Fit) -> Model:
    """Return the model of ``fit``, for the layers above. It is not part of the public interface."""
    return fit._model  # noqa: SLF001
