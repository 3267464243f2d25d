"""`Results`: what `Fit`, the figures and the saved file ask of a fit, with or without its data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wilks.arrays import Array
from wilks.errors import WilksError, suppress_notices
from wilks.inference import diagnostics, reported
from wilks.inference.analysis import Analysis, InferenceMethod
from wilks.inference.bootstrap import BootstrapPlan
from wilks.inference.efficient import compute_identifiability
from wilks.inference.interval import LinearizedTargets
from wilks.model import Model
from wilks.options import format_level, validate_alpha
from wilks.problem import Target
from wilks.problems.regression.model import RegressionModel
from wilks.queries import estimates, random_effects, shape
from wilks.queries.curves import build_curve_table, resolve_curve_label
from wilks.queries.instruments import build_first_stage_table, describe_instruments
from wilks.queries.labels import INTERCEPT, Targets, apply_labels, strip_labels
from wilks.report.diagnosis import (
    Diagnosis,
    build_diagnostics_table,
    describe_minor_issues,
    describe_serious_issues,
)
from wilks.report.notices import Notices, format_reasons
from wilks.report.panels import TermPanel
from wilks.report.summary import Summary
from wilks.targets import find_targets
lazy from wilks.problems.regression.mixed.model import MixedModel
lazy from wilks.problems.regression.multiple.extensions import build_shape_model
lazy from wilks.problems.regression.quantile_levels import QuantileLevelsModel
lazy from wilks.queries.identifiers import Identifiers, find_identifiers
lazy from wilks.queries.quantile_levels import build_level_panels
lazy from wilks.queries.residuals import WorkingResiduals
lazy from wilks.queries.survival.description import describe_follow_up
lazy from wilks.queries.term_panels import build_noncurve_panels

DEFAULT_ALPHA = 0.05


class TableOptions(NamedTuple):
    """The options of `Fit.table`."""

    method: str | None = None
    cov_type: str | None = None
    alpha: float = DEFAULT_ALPHA
    kind: str = "multiplier"
    reps: int = 1000
    seed: int | None = None

    def build_plan(self) -> BootstrapPlan:
        """Raises `OptionError` for bootstrap options that ``method`` does not use."""
        plan = BootstrapPlan(self.kind, self.reps, self.seed or 0)
        plan.validate_method(self.method)
        return plan


class Results(ABC):
    """The queries that a fit answers even without its data. All others start at `require_data`.

    A method implements the member of `Fit` with the corresponding name.

    Attributes
    ----------
    names : pandas.Index
        The reported parameters.
    nuisance_names : tuple of str
        Those that a summary omits by default.
    default_cov_type : str
        The covariance of ``method="wald"``.
    source_path : pathlib.Path, optional
        The file with data that the fit was loaded from.
    """

    title: str
    names: pd.Index
    nuisance_names: tuple[str, ...]
    nobs: int
    notices: Notices
    default_cov_type: str
    source_path: Path | None = None

    @property
    @abstractmethod
    def first_stage(self) -> pd.DataFrame | None:
        """None for a model without instruments."""

    @abstractmethod
    def get_variance_components(self, alpha: float) -> pd.DataFrame | None:
        """None for a model without random effects."""

    @abstractmethod
    def require_data(self) -> ModelResults:
        """Return the results with their model, or raise `UnsupportedError`."""

    @abstractmethod
    def get_params(self) -> pd.Series: ...

    @abstractmethod
    def get_maximizer(self) -> pd.Series: ...

    @abstractmethod
    def compute_std_errors(self) -> pd.Series: ...

    @abstractmethod
    def get_edf(self) -> float: ...

    @abstractmethod
    def get_curve_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def get_covariance(self, cov_type: str | None) -> Array: ...

    @abstractmethod
    def build_table(self, targets: Targets, options: TableOptions) -> pd.DataFrame: ...

    @abstractmethod
    def build_summary(self, targets: Targets, options: TableOptions) -> Summary: ...

    @abstractmethod
    def build_diagnosis(self, targets: Targets, alpha: float) -> Diagnosis: ...

    @abstractmethod
    def build_curve(
        self, term: str | None, alpha: float, at: ArrayLike | None = None, derivative: int = 0
    ) -> pd.DataFrame: ...

    @abstractmethod
    def build_panels(self, alpha: float, working: WorkingResiduals | None) -> Sequence[TermPanel]:
        """Return the panels of the terms that are not curves."""

    @abstractmethod
    def predict(self, data: Any) -> pd.Series: ...

    @abstractmethod
    def find_identifiers(self) -> Identifiers:
        """Return the labels that shared output must not show."""

    def build_limits(self, targets: Targets, options: TableOptions) -> pd.DataFrame:
        return self.build_table(targets, options)[["lower", "upper"]]

    def select_summary_targets(self, targets: Targets) -> Targets:
        is_reported = ~self.names.isin(self.nuisance_names)
        return list(self.names[is_reported]) if targets is None else targets

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return the context for computations on these results."""
        return nullcontext()


class ModelResults(Results):
    """Results that are computed from a model on first use, and then cached."""

    def __init__(self, model: Model) -> None:
        self.model, self.analysis = model, Analysis(model.problem, model.point)
        self.title, self.nobs = model.title, round(model.problem.nobs)
        self.names = pd.Index(list(model.problem.names))
        self.nuisance_names = model.nuisance_names
        self.default_cov_type = model.problem.sampling_design.default_cov_type
        self._covariances: dict[str | None, Array] = {}
        self._curves: dict[tuple[str, float], pd.DataFrame] = {}
        self._components: dict[float, pd.DataFrame] = {}
        self.notices = Notices()
        self.notices.add(*model.notices)

    def require_data(self) -> ModelResults:
        return self

    @cached_property
    def first_stage(self) -> pd.DataFrame | None:
        return build_first_stage_table(self.model)

    def get_variance_components(self, alpha: float) -> pd.DataFrame | None:
        if not random_effects.has_random_terms(self.model):
            return None
        if alpha not in self._components:
            self._components[alpha] = random_effects.tabulate_variance_components(self.model, alpha)
        return self._components[alpha].copy()

    @cached_property
    def _small_bases(self) -> tuple[str, ...]:
        """Without those that miss a function of their own variable, as any basis would."""
        if not (labels := self.model.find_small_bases()):
            return ()
        solutions = self.analysis.get_target_solutions(self.resolve_targets(None))
        limiting = {solution.smooth_label for solution in solutions}
        return tuple(label for label in labels if label not in limiting)

    @cached_property
    def _shape_results(self) -> ModelResults:
        return ModelResults(build_shape_model(self.model))

    def _build_level_table(self, targets: Targets, options: TableOptions) -> pd.DataFrame | None:
        is_model_based = options.cov_type == "nonrobust" and options.method in (None, "wald")
        if not (is_model_based and isinstance(targets, str | list | tuple)):
            return None
        names = [targets] if isinstance(targets, str) else targets
        return random_effects.build_level_table(self.model, names, options.alpha)

    def _describe_shape(self, alpha: float) -> dict[str, str]:
        if shape.has_estimated_shape(self.model):
            with suppress(WilksError), suppress_notices():
                limits = self.build_limits([shape.SHAPE], TableOptions(alpha=alpha))
                lower, upper = np.exp(limits.to_numpy()[0])
                return {"Shape": f"{lower:.4g} to {upper:.4g} ({format_level(alpha)}, calibrated)"}
        return {}

    def resolve_method(self, options: TableOptions) -> InferenceMethod:
        validate_alpha(options.alpha)
        return self.analysis.resolve_method(options.method, options.cov_type, options.build_plan())

    def resolve_targets(self, targets: Targets) -> list[Target]:
        return find_targets(self.model.problem, strip_labels(targets))

    def get_params(self) -> pd.Series:
        targets = self.resolve_targets(None)
        values = reported.compute_estimates(self.analysis, targets, reported.CALIBRATED)
        return pd.Series(values, self.names)

    def compute_std_errors(self) -> pd.Series:
        intervals = reported.get_centred_intervals(self.analysis, self.resolve_targets(None))
        return pd.Series([interval.std_error for interval in intervals], self.names, float)

    def get_maximizer(self) -> pd.Series:
        values = [each.evaluate(self.model.point.coef)[0] for each in self.resolve_targets(None)]
        return pd.Series(values, self.names, float)

    def get_edf(self) -> float:
        model, edf = self.model, self.analysis.expected_point.edf
        if random_effects.has_random_terms(model) and isinstance(model, MixedModel):
            return edf + model.compute_random_edf()
        return edf

    def get_curve_names(self) -> tuple[str, ...]:
        return tuple(self.model.get_curve_axes())

    def get_covariance(self, cov_type: str | None) -> Array:
        if cov_type not in self._covariances:
            analysis, targets = self.analysis, self.resolve_targets(None)
            if cov_type is None:
                matrix = reported.compute_calibrated_covariance(analysis, targets)
            else:
                # A named cov_type gives its matrix as defined, without NaN for unestimable entries.
                matrix = estimates.compute_target_covariance(
                    analysis, targets, cov_type, is_masked=False
                )
            self._covariances[cov_type] = matrix
        return self._covariances[cov_type]

    def build_table(self, targets: Targets, options: TableOptions) -> pd.DataFrame:
        if shape.refers_to_shape(self.model, targets):
            return self._shape_results.build_table(targets, options)
        if (levels := self._build_level_table(targets, options)) is not None:
            return levels
        method, coef = self.resolve_method(options), self.model.point.coef
        intervals = self.analysis.get_intervals(self.resolve_targets(targets), method)
        table = estimates.build_interval_table(intervals, coef, options.alpha, self.notices)
        return apply_labels(table, targets)

    def build_limits(self, targets: Targets, options: TableOptions) -> pd.DataFrame:
        if shape.refers_to_shape(self.model, targets):
            return self._shape_results.build_limits(targets, options)
        if (levels := self._build_level_table(targets, options)) is not None:
            return levels[["lower", "upper"]]
        method, coef = self.resolve_method(options), self.model.point.coef
        intervals = self.analysis.get_intervals(self.resolve_targets(targets), method)
        table = estimates.build_limits_table(intervals, coef, options.alpha, self.notices)
        return apply_labels(table, targets)

    def build_summary(self, targets: Targets, options: TableOptions) -> Summary:
        model, alpha, method = self.model, options.alpha, self.resolve_method(options)
        selected = self.resolve_targets(self.select_summary_targets(targets))
        intervals = self.analysis.get_intervals(selected, method)
        table = estimates.build_interval_table(intervals, model.point.coef, alpha, self.notices)
        slopes = [target for target in selected if target.name != INTERCEPT] or selected
        rows = diagnostics.diagnose_targets(self.analysis, slopes, alpha)
        names = [target.name for target in slopes]
        findings = describe_serious_issues(names, rows, self._small_bases, alpha)
        notices = self.notices.list_for_table((i.target.name, i.notice) for i in intervals)
        fields = model.summary_fields | describe_instruments(model, self.first_stage)
        if isinstance(model, RegressionModel) and model.family.censored:
            fields |= describe_follow_up(model, alpha)
        fields |= self._describe_shape(alpha)
        if (components := self.get_variance_components(alpha)) is not None:
            fields |= random_effects.describe_intraclass_correlations(model)
        fields["Intervals"] = f"{format_level(alpha)}, {method}"
        if method.name == "calibrated" and (conditional := self.analysis.conditional):
            fields["Intervals"] += f", conditional on the levels of {conditional[1].factor_label}"
        table = apply_labels(table, targets)
        curves = model.summarize_curves()
        return Summary(self.title, fields, table, curves, (*notices, *findings), components)

    def build_diagnosis(self, targets: Targets, alpha: float) -> Diagnosis:
        model, selected, alpha = self.model, self.resolve_targets(targets), validate_alpha(alpha)
        problem, point = model.problem, self.analysis.expected_point
        unit = problem.sampling_design.unit_name
        names = [target.name for target in selected]
        rows = diagnostics.diagnose_targets(self.analysis, selected, alpha)
        small_bases = self._small_bases
        dimension = diagnostics.compute_effective_dimension(problem, point)
        influential, rho = pd.DataFrame({"unit": [], "move": []}), 0.0
        if selected:
            linearized = LinearizedTargets.from_point(point, selected)
            directions = linearized.directions
            units, shifts = diagnostics.find_most_influential_units(problem, point, directions)
            intervals = self.analysis.get_intervals(selected, reported.CALIBRATED)
            std_errors = np.array([each.std_error or np.nan for each in intervals])
            shifts = shifts * linearized.unscaled_std_errors / std_errors
            labels = list(model.get_unit_labels()[units])
            influential = pd.DataFrame({"unit": labels, "move": shifts}, names)
            if any(is_slope := [name != INTERCEPT for name in names]):
                # With the Intercept held, a column far from zero would count as collinear with it.
                parameters = [t for t in find_targets(problem, None) if t.name != INTERCEPT]
                parameters = parameters or selected
                gradients = np.array([each.evaluate(point.coef)[1] for each in parameters])
                rho = compute_identifiability(point, linearized.gradients[is_slope], gradients)
        return Diagnosis(
            table=build_diagnostics_table(names, rows, bool(small_bases)),
            effective_dimension=dimension,
            critical_ratios={f"p^{power}/n": dimension**power / problem.nobs for power in (2, 3)},
            identifiability=rho,
            influential=influential,
            small_bases=small_bases,
            messages=(
                *format_reasons(zip(names, [row.notice for row in rows], strict=True)),
                *describe_serious_issues(names, rows, small_bases, alpha),
                *describe_minor_issues(influential, rho, unit),
                *model.findings,
            ),
        )

    def build_curve(
        self, term: str | None, alpha: float, at: ArrayLike | None = None, derivative: int = 0
    ) -> pd.DataFrame:
        label, alpha = resolve_curve_label(self.model, term), validate_alpha(alpha)
        if at is not None or derivative != 0:
            return build_curve_table(self.model, label, at, derivative, alpha)
        # The figures, the report and a saved file all show this one.
        if (label, alpha) not in self._curves:
            self._curves[label, alpha] = build_curve_table(self.model, label, None, 0, alpha)
        return self._curves[label, alpha].copy()

    def build_panels(self, alpha: float, working: WorkingResiduals | None) -> Sequence[TermPanel]:
        if isinstance(self.model, QuantileLevelsModel):
            return build_level_panels(self.model, self.analysis, alpha)
        return build_noncurve_panels(self.model, alpha, working)

    def predict(self, data: Any) -> pd.Series:
        return self.model.compute_fitted_values() if data is None else self.model.predict(data)

    def find_identifiers(self) -> Identifiers:
        return find_identifiers(self.model)
