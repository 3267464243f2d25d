"""A regression's rows as the figures need them."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.partial import PartialFamily
from wilks.model import Model
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.queries.effects.average import differentiate_inverse_link
from wilks.report.panels import (
    MAX_PLOTTED_POINTS,
    ResidualDiagnostics,
    ScatterPoints,
    sample_indices,
    split_into_bins,
)

MAX_PARTIAL_BINS, DISCRETE_FRACTION = 40, 0.25
"""Residuals are averaged in bins if over this fraction of responses lie at the family's limits."""


class WorkingResiduals(NamedTuple):
    """Residuals on the predictor's scale, in the order of the model matrix."""

    values: Array
    weights: Array
    diagnostics: ResidualDiagnostics

    def compute_partial(self, x: Array, term: Array, rows: Indices) -> ScatterPoints:
        """A term's values at some rows, plus their residuals; thinned or averaged if need be."""
        y, weights = term + self.values[rows], self.weights[rows]
        if self.diagnostics.is_discrete:
            groups = split_into_bins(x, MAX_PARTIAL_BINS)
            x, y = np.array([[np.average(v[g], None, weights[g]) for g in groups] for v in (x, y)])
            return ScatterPoints("partial residuals, averaged in bins", x, y)
        total = len(self.values)
        plotted = sample_indices(len(x), max(20, MAX_PLOTTED_POINTS * len(x) // total))
        name = "a sample of " * (total > MAX_PLOTTED_POINTS) + "partial residuals"
        return ScatterPoints(name, x[plotted], y[plotted])


def compute_working_residuals(model: Model) -> WorkingResiduals:
    if isinstance(model, QuantileLevelsModel):
        raise model.make_no_formula_error("residual plots")
    if not isinstance(model, FormulaModel):
        raise UnsupportedError("This model has no response, so no residuals. Use kind='intervals'.")
    if isinstance(model.family, MultiPredictorFamily):
        raise UnsupportedError(
            f"The {model.family.name} family has no residual plots. Use `resid`, `influence` or "
            "`diagnose`."
        )
    model = model.plotting_model
    sample, family = model.sample, model.family
    positions = np.arange(len(sample.y)) if model.rows is None else model.rows
    fitted, ones = np.empty(len(positions)), np.ones(len(positions))
    fitted[np.argsort(positions, kind="stable")] = model.compute_fitted_values()
    eta = None
    if isinstance(family, PartialFamily):
        # Each response is shown against its expectation given its risk sets or its matched set.
        fitted[np.argsort(positions, kind="stable")] = model.compute_residuals()
        fitted = sample.y - fitted
        family, eta = family.build_working_model(fitted)
    values = deviance = sample.y - fitted
    information = model_sd = ones
    level, is_discrete, known_dispersion = family.level, False, False
    if level is None and not family.quadratic:
        eta = model.model_matrix.predict(model.point.coef) if eta is None else eta
        row = family.derivatives(sample.y, eta, observed=False)
        information = np.maximum(row.weight, 1e-100)
        values, known_dispersion = row.residual / information, family.known_dispersion
        deviance = np.copysign(np.sqrt(2 * np.abs(row.criterion)), values)
        model_sd = np.abs(differentiate_inverse_link(family, eta)[1]) / np.sqrt(information)
        is_discrete = bool(np.isin(sample.y, family.limits).mean() > DISCRETE_FRACTION)
    # Trials and variance weights describe a row's variance; the other weights, how much it counts.
    precision = ones * (1 if sample.trials is None else sample.trials)
    precision *= 1 if sample.precision is None else sample.precision
    total = ones if sample.total_weight is None else sample.total_weight
    counts, pearson = total / precision, values * np.sqrt(information * precision)
    scale = 1.0 if known_dispersion else _estimate_scale(pearson, counts, robust=level is not None)
    diagnostics = ResidualDiagnostics(
        observed=sample.y,
        fitted=fitted,
        pearson=pearson / scale,
        deviance=deviance * np.sqrt(precision) / scale,
        model_sd=scale * model_sd / np.sqrt(precision),
        weights=counts,
        row_numbers=np.asarray(positions + 1, float),
        quantile_level=level,
        is_discrete=bool(is_discrete),
    )
    return WorkingResiduals(values, information * total, diagnostics)


def _estimate_scale(residuals: Array, counts: Array, *, robust: bool) -> float:
    if robust:
        return float(np.median(np.abs(residuals - np.median(residuals))) / ndtri(0.75)) or 1.0
    return float(np.sqrt(np.average(residuals**2, weights=counts))) or 1.0
