"""A fitted model: its solved `Problem`, and what it can say beyond inference."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import OptionError, UnsupportedError
from wilks.problem import Point, Problem


class Axis(NamedTuple):
    """The variable of a curve, its fitted range, and its approximate degrees of freedom."""

    name: str
    low: float
    high: float
    is_date: bool = False
    size: int = 20
    breaks: tuple[float, ...] = ()
    """Interior points that divide the range into segments with equal degrees of freedom."""

    def make_grid(self, count: int) -> Array:
        """Return ``count`` points over the range, evenly spaced within each segment."""
        edges = self.low, *self.breaks, self.high
        return np.interp(np.linspace(0, len(edges) - 1, count), np.arange(len(edges)), edges)

    def compute_spacing(self, at: Array) -> Array:
        """Return the length for each degree of freedom at the points ``at``."""
        segment_lengths = np.diff([self.low, *self.breaks, self.high])
        return segment_lengths[np.searchsorted(self.breaks, at)] * len(segment_lengths) / self.size


class CurveEstimate(NamedTuple):
    """A curve at some points, with its gradients in the coefficients or else its covariance.

    A covariance comes with each point's degrees of freedom.
    """

    values: Array
    gradients: Array | None = None
    covariance: Array | None = None
    df: Array | None = None


class TermHypothesis(NamedTuple):
    """That ``normals @ coef`` is zero, in a problem whose smoothing ignores the response.

    ``given`` holds the normals of the interactions that contain the term, for a type II test.
    ``has_few_groups`` says that the clusters are a random effect's, and too few for sign flips.
    """

    problem: Problem
    point: Point
    normals: Array
    penalized: bool
    given: Array | None = None
    has_few_groups: bool = False


@dataclass(frozen=True)
class TestResult:
    """The outcome of a test. ``details`` holds further statistics by name."""

    __test__ = False

    hypothesis: str
    method: str
    statistic: float
    df: float
    p_value: float
    details: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        statistics = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        text = ", ".join(
            f"{name} {value:.4g}" for name, value in (statistics | self.details).items()
        )
        return f"{self.hypothesis} ({self.method}): {text}"


@dataclass(eq=False, kw_only=True)
class Model:
    """What a `Fit` wraps. A model with a response overrides the methods that refuse here.

    Attributes
    ----------
    summary_fields : dict
        Labelled lines for the head of the summary.
    nuisance_names : tuple of str
        Reported parameters that the summary omits by default.
    notices : tuple of str
        What the user should know about how the fit was reached.
    findings : tuple of str
        What `Fit.diagnose` adds to its messages.
    tests : dict
        Tests that the model made itself, by name.
    """

    problem: Problem
    point: Point
    title: str
    summary_fields: dict[str, str] = field(default_factory=dict)
    nuisance_names: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    tests: dict[str, TestResult] = field(default_factory=dict)

    def summarize_curves(self) -> dict[str, dict[str, float]]:
        """A few statistics of each smooth term, for the summary."""
        return {}

    def get_curve_axes(self) -> dict[str, Axis]:
        """The terms that are curves, by label."""
        return {}

    def resolve_curve(self, label: str) -> tuple[Model, str]:
        """Return the model that computes one of `get_curve_axes`, and the curve's label there."""
        return self, label

    def find_small_bases(self) -> tuple[str, ...]:
        """The smooths whose basis is too small to remove confounding."""
        return ()

    def get_unit_labels(self) -> pd.Index:
        """The units' labels, in the order of `Problem.map_units`."""
        return pd.RangeIndex(round(self.problem.unit_count))

    def get_unit_order(self) -> Indices | slice:
        """The positions among `get_unit_labels` that put them in the order of the user's table."""
        return slice(None)

    def predict(self, data: Any) -> pd.Series:
        raise self._make_no_response_error("predictions")

    def compute_fitted_values(self) -> pd.Series:
        raise self._make_no_response_error("fitted values")

    def compute_residuals(self) -> pd.Series:
        raise self._make_no_response_error("residuals")

    def compute_log_likelihood(self) -> float:
        """Return the unpenalized log likelihood at the maximizer, as R's ``logLik`` does."""
        raise UnsupportedError(
            "This model's criterion is not known to be a likelihood. Compare fits with `test`."
        )

    def make_no_formula_error(self, quantity: str) -> UnsupportedError:
        return UnsupportedError(
            f"This model has no formula, so it has no {quantity}. Give `table` an expression in "
            "its parameters."
        )

    def _make_no_response_error(self, quantity: str) -> UnsupportedError:
        return UnsupportedError(
            f"This model has no response, so it has no {quantity}. Use `params`."
        )


class CurveModel(Model, ABC):
    """A model whose terms can be curves."""

    @abstractmethod
    def evaluate_curve(self, term: str, at: Array, coef: Array) -> CurveEstimate:
        """Evaluate one of `get_curve_axes`, on the scale of the predictor."""

    @abstractmethod
    def undersmooth_for_bands(self, term: str) -> CurveModel:
        """Return the model with one curve smoothed so little that its bias is negligible."""

    @abstractmethod
    def test_curve(self, term: str, null: str, reps: int, seed: int | None) -> TestResult | None:
        """Run the model's own test of a curve against "constant" or "linear", if it has one."""

    def build_term_hypothesis(self, term: str, null: str) -> TermHypothesis | None:
        """That a term is "constant" or "linear"; None if it has no coefficients to test."""
        return None

    def refit_basis_sizes(self, term: str, sizes: Sequence[int] | None) -> Mapping[int, Model]:
        """Refit the model with other sizes of one curve's basis."""
        raise UnsupportedError(f"{term} has no basis to resize. Refit with another bandwidth.")


def require_curves(model: Model) -> CurveModel:
    if not isinstance(model, CurveModel):
        if model.get_curve_axes():
            raise model.make_no_formula_error("differences or refits of its curves")
        raise OptionError("The model has no curve. Add a term such as s(u).")
    return model
