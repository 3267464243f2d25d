"""What the causal designs share: their `Model`, and its `Results`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import ArrayLike

from wilks.arrays import Indices
from wilks.errors import UnsupportedError, suppress_notices
from wilks.formula.frame import ModelFrame
from wilks.inference.reported import CALIBRATED
from wilks.model import Model
from wilks.options import validate_alpha
from wilks.queries.hypotheses import HypothesisModel, run_test
from wilks.queries.instruments import build_first_stage_table
from wilks.queries.labels import Targets, select_curve_label
from wilks.queries.results import ModelResults, TableOptions
from wilks.report.panels import TermPanel
from wilks.report.summary import Summary

EFFECT = "effect"


class DesignCall(NamedTuple):
    """What a design was fitted from: its key in `DESIGNS`, its rows, and its scalar options."""

    name: str
    frame: ModelFrame
    options: Mapping[str, Any]


class DesignCheck(NamedTuple):
    """A named test that the summary shows under ``label``, with a ``warning`` if it rejects."""

    name: str
    label: str
    warning: str


@dataclass(eq=False, kw_only=True)
class CausalModel(HypothesisModel):
    """A design whose parameters are effects, and which predicts nothing.

    Attributes
    ----------
    source : Model, optional
        The regression behind ``problem``, which labels the units.
    curve_names : tuple of str
        The terms of `build_curve`.
    """

    call: DesignCall
    source: Model | None = None
    checks: tuple[DesignCheck, ...] = ()
    curve_names: tuple[str, ...] = ()

    def build_panels(self, results: ModelResults, alpha: float) -> Sequence[TermPanel]:
        """Return the design's figure."""
        return []

    def build_curve(self, results: ModelResults, alpha: float) -> pd.DataFrame:
        """Return the table of `Fit.curve`, if there are ``curve_names``."""
        raise NotImplementedError

    def get_unit_labels(self) -> pd.Index:
        return super().get_unit_labels() if self.source is None else self.source.get_unit_labels()

    def get_unit_order(self) -> Indices | slice:
        return slice(None) if self.source is None else self.source.get_unit_order()

    def make_no_formula_error(self, quantity: str) -> UnsupportedError:
        return UnsupportedError(
            f"wilks.{self.call.name} estimates effects, and gives no {quantity}. Use `table`, "
            "`test` or `plot`, or fit a regression with wilks.fit."
        )

    _make_no_response_error = make_no_formula_error


class CausalResults(ModelResults):
    """Adds a `CausalModel`'s figure, curve and checks, each computed on request."""

    model: CausalModel

    @cached_property
    def first_stage(self) -> pd.DataFrame | None:
        """That of the regression behind the default interval."""
        problem, point = self.analysis.undersmoothed
        return build_first_stage_table(Model(problem=problem, point=point, title=self.title))

    def get_curve_names(self) -> tuple[str, ...]:
        return self.model.curve_names

    def build_curve(
        self, term: str | None, alpha: float, at: ArrayLike | None = None, derivative: int = 0
    ) -> pd.DataFrame:
        if not self.model.curve_names:
            raise self.model.make_no_formula_error("curve")
        select_curve_label(self.model.curve_names, term)
        if at is not None or derivative:
            raise self.model.make_no_formula_error("curve at other points, and no derivative")
        return self.model.build_curve(self, validate_alpha(alpha))

    def build_panels(self, alpha: float, working: object) -> Sequence[TermPanel]:
        return self.model.build_panels(self, alpha)

    def build_summary(self, targets: Targets, options: TableOptions) -> Summary:
        summary = super().build_summary(targets, options)
        facts, notices, plan = dict(summary.facts), [*summary.notices], TableOptions().build_plan()
        for name, label, warning in self.model.checks:
            facts[label] = "the data allow no test"
            with suppress(UnsupportedError), suppress_notices():
                test = run_test(self.model, self.analysis, name, "constant", CALIBRATED, plan)
                facts[label] = f"p = {test.p_value:.3g}, on {test.df} df"
                notices += [warning] * (test.p_value < options.alpha)
        return replace(summary, facts=facts, notices=tuple(notices))
