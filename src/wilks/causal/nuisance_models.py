"""The outcome and propensity models of a treatment effect, and their part in its error."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.errors import WilksError
from wilks.formula.columns import Column
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import Factorization
from wilks.losses.family import Family
from wilks.problem import MAX_LEVERAGE
from wilks.problems.formula_model import exclude_dropped_levels
from wilks.problems.regression.model import fit_regression

DIFFERENCE_STEP = 1e-6
"""Of the central difference of the inverse link, relative to the predictor if that exceeds 1."""


@dataclass(eq=False, kw_only=True)
class Nuisance:
    """A mean for each row. One that is known or cross-fitted adds no first-order error.

    Attributes
    ----------
    by_learner : dict
        The means of each learner of a stack.
    """

    mean: Array
    description: str = ""
    notices: tuple[str, ...] = ()
    by_learner: dict[str, Array] = field(default_factory=dict)

    def compute_residual_weights(self, derivative: Array) -> Array:
        """Return the m for which Σw·m(y − mean) is the error of Σw·``derivative``·mean."""
        return np.zeros(len(self.mean))

    def compute_inflation(self, residual_weights: Array, cluster: Indices | None) -> Array:
        """Return the factor on each residual that undoes the fit's shrinkage of it."""
        return np.ones(len(self.mean))


@dataclass(eq=False, kw_only=True)
class RegressionNuisance(Nuisance):
    """A regression, whose coefficients' influence functions enter the estimate's.

    Attributes
    ----------
    rows : array
        The rows of the arrays below: those whose mean depends on the coefficients.
    slope, information : array
        The mean's derivative in the predictor, and each row's weighted share of the information
        whose ``inverse`` is given. That is zero for a row that was not fitted.
    """

    rows: Indices
    jacobian: JacobianBlock
    inverse: Factorization
    weight: Array
    slope: Array
    information: Array

    def compute_residual_weights(self, derivative: Array) -> Array:
        gradient = self.jacobian.transposed_dot(self.weight * derivative[self.rows] * self.slope)
        changes, out = self.jacobian.dot(self.inverse.solve(gradient)), np.zeros(len(self.mean))
        divisor = np.where(self.slope == 0, np.inf, self.weight * self.slope)
        out[self.rows] = changes * self.information / divisor
        return out

    def compute_inflation(self, residual_weights: Array, cluster: Indices | None) -> Array:
        """The slopes' mean leverage is left out, since their noise is in the predicted effects."""
        is_fitted, out = self.information > 0, np.ones(len(self.mean))
        if cluster is None:
            unit = np.arange(len(self.rows))
            leverage = self.information * self.jacobian.compute_variances(self.inverse)
        else:
            unit = np.unique(cluster[self.rows], return_inverse=True)[1].astype(np.int32)
            scale = self.weight * residual_weights[self.rows] * self.slope * is_fitted
            totals = np.bincount(unit, scale**2 / np.where(is_fitted, self.information, 1))
            norms = self.jacobian.compute_group_norms(self.inverse, scale[None], unit)[0]
            leverage = norms / np.maximum(totals, TINY)
        leverage, fitted_units = np.minimum(leverage, MAX_LEVERAGE), np.unique(unit[is_fitted])
        mean_leverage = max(0, (leverage[fitted_units].sum() - 1) / len(fitted_units))
        out[self.rows] = np.sqrt((1 - mean_leverage) / (1 - leverage[unit]))
        return out


def fit_regression_nuisance(
    frame: ModelFrame,
    formula: Formula,
    family: Family,
    weight: Array,
    masks: tuple[Mask, Mask],
    label: str,
) -> RegressionNuisance:
    """Fit to the rows of the first of ``masks``, and predict those of the second."""
    training, needed = masks
    extras = {"sampling_weights": Column(weight)} if np.ptp(weight) > 0 else {}
    columns, index = frame.get_contents().columns, pd.RangeIndex(frame.size)
    frame = ModelFrame(formula, index, frame.functions, columns, extras, {})
    try:
        model = fit_regression(frame.filter_rows(training), family, {}, {})
        limits = [(dropped.factor, dropped.limits) for dropped in model.dropped_levels]
        free, mean = exclude_dropped_levels(frame.filter_rows(needed), limits)
        design = model.build_model_matrix(free)
    except WilksError as error:
        raise type(error)(
            f"{label} cannot be fitted or cannot predict the other rows. {error} A confounder that "
            "varies in one group only needs coarser levels, or another `estimand`."
        ) from error
    jacobian, eta = design.evaluate_block(slice(0, free.size), model.point.coef)
    rows, family, step = free.rows, model.family, DIFFERENCE_STEP * np.maximum(1, np.abs(eta))
    mean[rows] = family.mean(eta)
    slope = (family.mean(eta + step) - family.mean(eta - step)) / (2 * step)
    information = family.derivatives(mean[rows], eta, observed=False).weight
    # Where the mean rounds to a limit the difference is zero, and the information is not.
    slope = information if family.canonical else slope
    # The fit scales its weights to a mean of one over its own rows.
    fitted_weight = np.zeros(frame.size)
    fitted_weight[model.get_row_indices()] = 1 if model.sample.prior is None else model.sample.prior
    return RegressionNuisance(
        mean=np.nan_to_num(mean),
        description=f"{family} regression, {model.point.edf:.3g} degrees of freedom",
        notices=tuple(f"{label}: {notice}" for notice in model.notices),
        rows=rows,
        jacobian=jacobian,
        inverse=model.problem.with_expected_information(model.point).inverse,
        weight=weight[rows],
        slope=slope,
        information=information * fitted_weight[rows],
    )


@dataclass(eq=False, kw_only=True)
class ShiftedNuisance(Nuisance):
    """Another group's means, plus the constant that fits this group's rows."""

    @classmethod
    def from_source(cls, source: Nuisance, y: Array, weight: Array) -> ShiftedNuisance:
        return cls(mean=source.mean + np.average(y - source.mean, weights=weight))

    def compute_inflation(self, residual_weights: Array, cluster: Indices | None) -> Array:
        unit_count = count_units(residual_weights != 0, cluster)
        return np.full(len(self.mean), np.sqrt(unit_count / (unit_count - 1)))


def count_units(rows: Mask, cluster: Indices | None) -> int:
    """Return the number of independent rows or clusters among ``rows``."""
    return int(rows.sum()) if cluster is None else len(np.unique(cluster[rows]))
