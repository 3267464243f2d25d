"""`NonregularFit`: the part of `Fit`'s interface that is valid for a nonregular estimator."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import pandas as pd
lazy from matplotlib.figure import Figure

from wilks.errors import OptionError, UnsupportedError, format_names, suggest_name
from wilks.inference.analysis import METHODS
from wilks.options import format_level, to_list, validate_alpha, validate_count, validate_reps
from wilks.report.estimates import EstimateRow, build_estimate_table
from wilks.report.notices import Notices
from wilks.report.summary import Summary
lazy from wilks.report.figures.layout import NotebookFigure, format_label

type TargetNames = str | Iterable[str] | None


class IntervalOptions(NamedTuple):
    """The validated options of a table. Without ``reps`` a method chooses its own number."""

    method: str
    alpha: float
    reps: int | None
    seed: int
    default_targets: bool


class NonregularFit(ABC):
    """An estimate to which no Fisher expansion applies.

    Attributes
    ----------
    methods : tuple of str
        The valid methods of `table`, the default first.
    irregularity : str
        A clause that says why the usual methods fail, to follow "because".
    nobs : int
        The number of rows used.
    """

    methods: tuple[str, ...]
    irregularity: str

    def __init__(
        self,
        title: str,
        params: pd.Series,
        nobs: int,
        summary_fields: Mapping[str, str],
        notices: Iterable[str] = (),
    ) -> None:
        self._title, self._params, self.nobs = title, params, nobs
        self._summary_fields = dict(summary_fields)
        self._notices = Notices()
        self._notices.add(*notices)

    def __repr__(self) -> str:
        return f"<wilks.{type(self).__name__} of {self._title}, {self.nobs} rows>"

    @property
    def params(self) -> pd.Series:
        """The optimizer of the criterion."""
        return self._params.copy()

    @property
    def uncorrected_params(self) -> pd.Series:
        """The same as `params`. Prediction uses it."""
        return self.params

    @property
    def pvalues(self) -> pd.Series:
        """The p-values of the default `table`."""
        return self.table()["p_value"]

    @property
    def notices(self) -> tuple[str, ...]:
        """The notices issued so far, by the fit and by its tables."""
        return tuple(self._notices)

    @property
    def bse(self) -> pd.Series:
        """Raises `UnsupportedError`: the estimator has no normal limit."""
        self._raise_unsupported("A standard error")

    def cov_params(self, cov_type: str | None = None) -> pd.DataFrame:
        """Raises `UnsupportedError`: the estimator has no normal limit."""
        self._raise_unsupported("A covariance matrix")

    def bootstrap(self, reps: int = 0, *, seed: int = 0, kind: str = "multiplier") -> NoReturn:
        """Raises `UnsupportedError`: the ordinary bootstrap is inconsistent here."""
        self._raise_unsupported("The ordinary bootstrap")

    def table(
        self,
        targets: TargetNames = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
        reps: int | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Estimates, intervals and p-values, in the columns of `wilks.Fit.table`.

        Parameters
        ----------
        targets : str or list of str, optional
            Names in `params`.
        method : str, optional
            One of `methods`; by default the first.
        cov_type : None
            Any other value raises, since it requests a Wald interval.
        alpha : float
            One minus the confidence level.
        reps, seed : int
            The number of draws and their seed, for a method that simulates.
        """
        method = self._resolve_method(method, cov_type)
        if reps is not None:
            validate_reps(reps, 20)
        validate_count("seed", seed, 0)
        options = IntervalOptions(method, validate_alpha(alpha), reps, seed, targets is None)
        names = self._resolve_targets(targets)
        return build_estimate_table(names, self._build_rows(names, options))

    def conf_int(
        self,
        targets: TargetNames = None,
        *,
        method: str | None = None,
        cov_type: str | None = None,
        alpha: float = 0.05,
        reps: int | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The columns ``lower`` and ``upper`` of `table`, with the same options."""
        table = self.table(
            targets, method=method, cov_type=cov_type, alpha=alpha, reps=reps, seed=seed
        )
        return table[["lower", "upper"]]

    def summary(
        self,
        targets: TargetNames = None,
        *,
        method: str | None = None,
        alpha: float = 0.05,
        reps: int | None = None,
        seed: int = 0,
    ) -> Summary:
        """The model, its `table` and its notices, ready to print."""
        table = self.table(targets, method=method, alpha=alpha, reps=reps, seed=seed)
        empty = [c for c in ("p_value", "df") if table[c].isna().all()]
        intervals = f"{format_level(alpha)}, {method or self.methods[0]}"
        summary_fields = {**self._get_summary_fields(), "Intervals": intervals}
        return Summary(self._title, summary_fields, table.drop(columns=empty), {}, self.notices)

    def plot(self) -> Figure:
        """A Matplotlib figure of the fit."""
        figure = NotebookFigure(figsize=(9, 3.8), layout="constrained")
        figure.suptitle(format_label(self._title, 90))
        self._draw_figure(figure)
        for axes in figure.axes:
            legend = axes.get_legend()
            for text in (axes.xaxis.label, axes.yaxis.label, *(legend.texts if legend else ())):
                text.set_text(format_label(text.get_text()))
        return figure

    @abstractmethod
    def predict(self, data: Any = None) -> pd.Series:
        """A prediction for each row of a table; by default, for the rows used."""

    @abstractmethod
    def _build_rows(self, names: list[str], options: IntervalOptions) -> list[EstimateRow]:
        """The table's row for each of these parameters."""

    @abstractmethod
    def _draw_figure(self, figure: Figure) -> None:
        """Add the axes of `plot`."""

    def _get_summary_fields(self) -> Mapping[str, str]:
        """The fields of the summary's header."""
        return self._summary_fields

    def _get_default_targets(self) -> list[str]:
        return list(self._params.index)

    def _raise_unsupported(self, subject: str) -> NoReturn:
        raise UnsupportedError(
            f"{subject} is not valid here, because {self.irregularity}. "
            f"Use table(method='{self.methods[0]}'), which is the default."
        )

    def _resolve_method(self, method: str | None, cov_type: str | None) -> str:
        if cov_type is not None:
            self._raise_unsupported(f"The interval of cov_type={cov_type!r}")
        if method is not None and method not in self.methods:
            if method in METHODS:
                self._raise_unsupported(f"The method '{method}'")
            raise OptionError(f"There is no method '{method}'. Use {format_names(self.methods)}.")
        return method or self.methods[0]

    def _resolve_targets(self, targets: TargetNames) -> list[str]:
        if targets is None:
            return self._get_default_targets()
        names = to_list(targets)
        for name in names:
            if not isinstance(name, str) or name not in self._params.index:
                advice = suggest_name(name, self._params.index)
                raise OptionError(f"There is no parameter {name!r}. {advice}")
        return names
