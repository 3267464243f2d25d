"""The results of a fit that was saved without its data."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from typing import Any, NoReturn

import pandas as pd
from numpy.typing import ArrayLike

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.formula.operations import Functions
from wilks.options import to_list
from wilks.queries.identifiers import Identifiers
from wilks.queries.labels import Targets, apply_labels, select_curve_label, strip_labels
from wilks.queries.results import DEFAULT_ALPHA, Results, TableOptions
from wilks.report.diagnosis import Diagnosis
from wilks.report.notices import Notices
from wilks.report.panels import TermPanel
from wilks.report.summary import Summary
from wilks.storage.archive import (
    Record,
    require_floats,
    require_strings,
    translate_corruption_errors,
)
from wilks.storage.components import read_components
from wilks.storage.digests import read_identifiers
from wilks.storage.prediction import StoredPredictor
from wilks.storage.results import (
    read_curve,
    read_diagnosis,
    read_first_stage,
    read_panel,
    read_summary,
)


class StoredResults(Results):
    """The default results in a document. The constructor validates its records.

    Attributes
    ----------
    document : dict
        The file's contents, so that saving again loses nothing.
    predictor : StoredPredictor or None
        None if the model has no response.
    """

    def __init__(self, document: Record, functions: Functions) -> None:
        self.document, record, predictor = document, document["results"], document["predictor"]
        self.predictor = None if predictor is None else StoredPredictor(predictor, functions)
        self.summary = replace(read_summary(record), variance_components=read_components(record))
        self.title, self.names = self.summary.title, self.summary.table.index
        self.nuisance_names = require_strings(record.get("nuisance_names", []))
        self.nobs, self._edf, size = int(record["nobs"]), float(record["edf"]), len(self.names)
        self.notices = Notices(require_strings(record["notices"]))
        self._maximizer = require_floats(record["params"], size)
        self.default_cov_type = str(record["cov_type"])
        self._covariances = {
            None: require_floats(record["table_covariance"], size, size),
            self.default_cov_type: require_floats(record["covariance"], size, size),
        }
        if any((matrix.diagonal() < 0).any() for matrix in self._covariances.values()):
            raise ValueError("a variance is negative")
        self._diagnosis = read_diagnosis(record["diagnosis"], self.names)
        self._curves = {str(curve["label"]): read_curve(curve) for curve in record["curves"]}
        self._panels = [read_panel(panel) for panel in record["panels"]]
        self._first_stage = read_first_stage(record.get("first_stage"))

    @property
    def first_stage(self) -> pd.DataFrame | None:
        return self._first_stage

    def get_variance_components(self, alpha: float) -> pd.DataFrame | None:
        self._require_defaults(alpha)
        if (
            any(label.startswith("re(") for label in self.summary.curves)
            and self.summary.variance_components is None
        ):
            self.require_data("A file of an earlier release has no variance components, so that")
        return deepcopy(self.summary.variance_components)

    def require_data(self, subject: str = "That") -> NoReturn:
        advice = (
            "Fit it again: keep_data=True cannot store a model that is a Python function."
            if self.predictor is None and "Design" not in self.summary.facts
            else "Save the original fit with keep_data=True (--keep-data on the command line)."
        )
        raise UnsupportedError(
            f"{subject} needs the data, and this fit was loaded without. {advice}"
        )

    def get_params(self) -> pd.Series:
        return self.summary.table["estimate"].rename(None)

    def get_maximizer(self) -> pd.Series:
        return pd.Series(self._maximizer, self.names, copy=True)

    def compute_std_errors(self) -> pd.Series:
        return self.summary.table["std_error"].rename(None)

    def get_edf(self) -> float:
        return self._edf

    def get_curve_names(self) -> tuple[str, ...]:
        return tuple(self._curves)

    def get_covariance(self, cov_type: str | None) -> Array:
        if cov_type != self.default_cov_type:
            self._require_defaults(DEFAULT_ALPHA, None, cov_type)
        return self._covariances[cov_type]

    def build_table(self, targets: Targets, options: TableOptions) -> pd.DataFrame:
        self._require_defaults(options.alpha, options.method, options.cov_type)
        options.build_plan()
        names = [*map(str, self.names if targets is None else to_list(strip_labels(targets)))]
        if unknown := [name for name in names if name not in self.names]:
            self.require_data(f"'{unknown[0]}' is not in the stored table, so it")
        return apply_labels(self.summary.table.loc[names].copy(), targets)

    def build_summary(self, targets: Targets, options: TableOptions) -> Summary:
        table = self.build_table(self.select_summary_targets(targets), options)
        return replace(deepcopy(self.summary), table=table)

    def build_diagnosis(self, targets: Targets, alpha: float) -> Diagnosis:
        self._require_defaults(alpha)
        if targets is not None:
            self.require_data("A diagnosis of chosen targets")
        return deepcopy(self._diagnosis)

    def build_curve(
        self, term: str | None, alpha: float, at: ArrayLike | None = None, derivative: int = 0
    ) -> pd.DataFrame:
        self._require_defaults(alpha)
        if at is not None or derivative:
            self.require_data("A curve at other points, or its derivative,")
        return self._curves[select_curve_label(self._curves, term)].copy()

    def build_panels(self, alpha: float, working: object) -> Sequence[TermPanel]:
        self._require_defaults(alpha)
        return self._panels

    def predict(self, data: Any) -> pd.Series:
        if self.predictor is None:
            raise UnsupportedError("This model has no response to predict. Use `params`.")
        if data is None:
            self.require_data("predict() without a table")
        with self.translate_errors():
            return self.predictor.predict(data)

    def find_identifiers(self) -> Identifiers:
        return read_identifiers(self.document["predictor"])

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_corruption_errors("The file of this fit")

    def _require_defaults(
        self, alpha: float, method: str | None = None, cov_type: str | None = None
    ) -> None:
        if cov_type is not None:
            self.require_data(f"cov_type={cov_type!r}")
        if method not in (None, "calibrated"):
            self.require_data(f"method={method!r}")
        if alpha != DEFAULT_ALPHA:
            self.require_data(f"alpha={alpha!r}")
