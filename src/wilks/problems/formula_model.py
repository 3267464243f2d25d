"""What the models that were fitted from a formula share: their rows, and how they predict."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError
from wilks.fitting.problem import PenalizedProblem
from wilks.fitting.sample import Sample
from wilks.fitting.separation import DroppedLevels
from wilks.formula.coding import ColumnSpec
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.formula.operations import Functions
from wilks.formula.parser import Formula
from wilks.formula.reading import read_frame
from wilks.losses.family import Family
from wilks.model import CurveModel, Model
from wilks.parallel.partitions import make_all_rows_error
from wilks.problems.covariates import Covariates
from wilks.problems.residualized import ResidualizedLeastSquares
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor
from wilks.terms.summands import Summand
from wilks.terms.term import Term
lazy from wilks.losses.likelihood import LikelihoodRows, compute_log_likelihood


class FitSpecification(NamedTuple):
    """What a formula was fitted from. The frame's arrays may still be the user's own."""

    frame: ModelFrame
    family: Family
    start: Mapping[str, Any]
    bounds: Mapping[str, Any]
    stored_types: Mapping[str, str] | None = None
    """The column types in a saved file, which override those of ``frame``."""


@dataclass(eq=False, kw_only=True)
class FormulaModel(CurveModel):
    """A model with a response and terms.

    Attributes
    ----------
    index, rows
        The user's index, and the position in it of each row used; None if all are, in order.
        Rows in partitions have their labels in place of positions.
    pieces : sequence
        The linear terms.
    covariates : Covariates, optional
        The formula's own columns on the rows used, if they were few enough to keep.
    """

    problem: PenalizedProblem | ResidualizedLeastSquares
    specification: FitSpecification
    covariates: Covariates | None
    index: pd.Index
    rows: Indices | None
    pieces: Sequence[ColumnSpec]
    dropped_levels: tuple[DroppedLevels, ...] = ()

    @property
    def family(self) -> Family:
        return self.problem.family

    @property
    def model_matrix(self) -> ModelMatrix:
        return self.problem.design

    @property
    def sample(self) -> Sample:
        return self.problem.sample

    @property
    def formula(self) -> Formula:
        return self.specification.frame.formula

    @property
    def functions(self) -> Functions:
        return self.specification.frame.functions

    @cached_property
    def column_types(self) -> Mapping[str, str]:
        """What each column held when it was fitted."""
        stored = self.specification.stored_types
        return self.specification.frame.column_types if stored is None else stored

    @property
    def predictor(self) -> Predictor:
        return self.model_matrix.predictor

    def require_rows(self, operation: str) -> None:
        """Refuse an ``operation`` that needs all rows at once, if they are in partitions."""
        if self.model_matrix.partitions is not None:
            raise make_all_rows_error(operation)

    def get_term_coef(self, term: Term) -> Array:
        return self.point.coef[self.predictor.get_coef_slice(term)]

    def get_row_indices(self) -> Indices:
        """The position in the user's table of each row used."""
        return np.arange(len(self.index)) if self.rows is None else self.rows

    def build_model_matrix(self, frame: ModelFrame) -> ModelMatrix:
        """The fitted terms on other rows."""
        return ModelMatrix.from_frame(self.predictor, frame)

    def build_effect_matrix(self, frame: ModelFrame, *, is_sampled: bool) -> ModelMatrix:
        """The rows of an average effect. If ``is_sampled``, their own variance will be added."""
        return self.build_model_matrix(frame)

    @abstractmethod
    def predict_mean(self, frame: ModelFrame) -> Array:
        """The predictions for some `read_prediction_rows`."""

    @abstractmethod
    def rows_on_curve(self, label: str) -> tuple[Array, Indices] | None:
        """As `Term.rows_on_curve`, for one of `get_curve_axes`."""

    @property
    def plotting_model(self) -> FormulaModel:
        """The model on the rows that figures are drawn from. Inference must not use it."""
        return self

    def summands(self) -> Iterator[Summand]:
        """What adds up to the first predictor, besides the formula's offsets."""
        return self.predictor.list_summands(self.point.coef)

    def split_random_summands(self) -> tuple[list[Summand], list[Summand]]:
        """Those of the random effects outside `predictor`: shareable, and a mask of the rest."""
        return [], []

    def qualify_parameter(self, name: str) -> list[str]:
        """The parameters for the column ``name`` of the main formula, one for each predictor."""
        return [name]

    def get_unit_labels(self) -> pd.Index:
        design, count = self.problem.sampling_design, round(self.problem.unit_count)
        return design.get_unit_labels(self._get_row_labels, count)

    def _get_row_labels(self) -> pd.Index:
        if self.model_matrix.partitions is not None:
            return self.rows
        return self.index if self.rows is None else self.index[self.rows]

    def read_prediction_rows(self, data: Any) -> tuple[ModelFrame, Array]:
        """As `exclude_dropped_levels`, for a table and the levels that the fit set aside."""
        frame = read_frame(
            self.formula,
            data,
            functions=self.functions,
            parameters=tuple(self.specification.start),
            predicting=True,
            fitted_types=self.column_types,
        )
        limits = [(dropped.factor, dropped.limits) for dropped in self.dropped_levels]
        return exclude_dropped_levels(frame, limits)

    def predict(self, data: Any) -> pd.Series:
        frame, out = self.read_prediction_rows(data)
        if frame.size:
            out[frame.rows] = self.predict_mean(frame)
        return pd.Series(out, frame.index, copy=False)

    def compute_log_likelihood(self) -> float:
        self.require_rows("The log likelihood")
        sample, ones = self.sample, np.ones(len(self.sample.y))
        if sample.sampling is not None and np.ptp(sample.sampling) > 0:
            raise UnsupportedError(
                "A fit with sampling weights has no likelihood. Compare models with `test`."
            )
        if self.predictor.random_terms:
            raise UnsupportedError(
                "The marginal likelihood of a fit with re() is not available. Test the term with "
                "`test`, or fit it as a factor."
            )
        precision, count = (ones if a is None else a for a in (sample.precision, sample.count))
        rows = LikelihoodRows(sample.y, precision, count, sample.trials)
        return compute_log_likelihood(self.family, self._sum_family_criterion(), rows)

    def _sum_family_criterion(self) -> float:
        """The family's own criterion, which the problem may have rescaled or penalized."""
        sample, problem = self.sample, self.problem
        if self.family.quadratic:
            eta = np.empty(len(sample.y))
            eta[np.argsort(self.get_row_indices(), kind="stable")] = self.compute_fitted_values()
        elif self.family.level is None and isinstance(problem, PenalizedProblem):
            coef, observed = self.point.coef, self.point.observed
            return problem.sum_derivatives(lambda _, loss: loss.criterion.sum(), coef, observed)
        else:
            eta = self.model_matrix.predict(self.point.coef)
        loss = self.family.derivatives(sample.y, eta).with_weights(sample.total_weight)
        return float(loss.criterion.sum())

    def to_ordered_series(self, values: Array) -> pd.Series:
        """A value for each row used, with the user's labels."""
        if self.rows is None:
            return pd.Series(values, self.index, copy=False)
        order = np.argsort(self.rows, kind="stable")
        return pd.Series(values[order], self.index[self.rows[order]], copy=False)


def require_formula_model(model: Model, quantity: str) -> FormulaModel:
    if not isinstance(model, FormulaModel):
        raise model.make_no_formula_error(quantity)
    return model


def exclude_dropped_levels(
    frame: ModelFrame, limits: Iterable[tuple[Expression, Mapping[str, float]]]
) -> tuple[ModelFrame, Array]:
    """The rows outside some factors' levels, and for the whole table those levels' means or NaN."""
    out = np.full(frame.total_rows, np.nan)
    for variable, means in limits:
        factor = frame.factor(variable)
        out[frame.rows] = np.array([means.get(k, np.nan) for k in factor.levels])[factor.codes]
        frame = frame.filter_rows(
            np.array([k not in means for k in factor.levels], bool)[factor.codes]
        )
    return frame, out
