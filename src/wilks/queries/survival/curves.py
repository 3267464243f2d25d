"""Tables of survival probabilities and restricted means, for rows or standardized over them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr

from wilks.arrays import Array, Indices
from wilks.errors import OptionError, UnsupportedError, warn_user
from wilks.formula.columns import read_column
from wilks.inference.interval import compute_critical_value
from wilks.model import Model
from wilks.objectives.cox import CoxLikelihood
from wilks.options import validate_alpha
from wilks.problems.regression.model import RegressionModel
from wilks.problems.regression.partial.problem import PartialProblem
from wilks.queries.survival.estimators import (
    CoxEstimator,
    ParametricEstimator,
    SurvivalEstimator,
    SurvivalRows,
)
from wilks.queries.survival.rows import (
    Groups,
    Populations,
    build_populations,
    get_fitted_strata,
    read_rows,
)
from wilks.queries.survival.variance import Linearization, SurvivalVariance

MAX_DEFAULT_TIMES = 500
"""By default a curve has every event time, or this many of their quantiles."""

ROUNDING_TOLERANCE = 1e-12
"""An average probability this close to 0 or 1 equals it."""

MAX_TABLE_ROWS = 5e7
"""The limit on rows times times, a table of 2 GB."""


def require_survival_model(model: Model, quantity: str) -> RegressionModel:
    if not isinstance(model, RegressionModel) or not model.family.censored:
        raise UnsupportedError(
            f"This model has no {quantity}. Fit a response such as Surv(time, event)."
        )
    return model


def get_follow_up_times(model: RegressionModel) -> Array:
    objective = model.problem.objective
    return objective.time if isinstance(objective, CoxLikelihood) else model.sample.y


class SurvivalCurves:
    """The survival function of one fit, with intervals on the scale of log(−log S)."""

    def __init__(self, fitted: Model, cov_type: str | None, alpha: float) -> None:
        self.model = model = require_survival_model(fitted, "survival function")
        problem, self.alpha = model.problem, validate_alpha(alpha)
        self.variance = SurvivalVariance(problem, model.point, cov_type)
        self.critical_value = compute_critical_value(self.variance.df, self.alpha)
        self.estimator: SurvivalEstimator
        if isinstance(problem, PartialProblem):
            self.estimator = CoxEstimator(problem, model.point.coef, self.variance)
        else:
            self.estimator = ParametricEstimator(problem, self.variance)

    def build_row_table(self, data: Any, times: ArrayLike | None) -> pd.DataFrame:
        """Implement `Fit.survival`."""
        rows, positions, labels, eventless = read_rows(self.model, data)
        grid = self._resolve_times(times, rows.stratum)
        if len(labels) * len(grid) > MAX_TABLE_ROWS:
            raise OptionError(
                f"{len(labels):,} rows at {len(grid):,} times are over {MAX_TABLE_ROWS:,.0f} "
                "estimates. Give fewer rows or times, or use standardized_survival()."
            )
        out = np.full((3, len(labels), len(grid)), np.nan)
        out[::2, eventless] = 1
        for j, time in enumerate(grid if len(positions) else ()):
            out[:, positions, j] = self.compute_row_intervals(rows, time)
        keys = {"row": labels.repeat(len(grid)), "time": np.tile(grid, len(labels))}
        return pd.DataFrame(keys | _name_columns(out))

    def compute_row_intervals(self, rows: SurvivalRows, time: float) -> Array:
        """Return the estimates, the lower limits and the upper limits."""
        log_hazard, variance, limit = self.estimator.estimate_rows(rows, time)
        estimate, lower, upper = self._transform_interval(log_hazard, variance)
        estimate = np.where(np.isnan(limit), estimate, limit)
        return np.array([estimate, np.minimum(lower, estimate), np.fmax(upper, estimate)])

    def build_standardized_table(
        self, groups: Groups, times: ArrayLike | None, data: Any
    ) -> pd.DataFrame:
        """Implement `Fit.standardized_survival`."""
        populations = build_populations(self.model, groups, data)
        return self.tabulate_populations(
            populations, self._resolve_times(times, populations.strata)
        )

    def tabulate_populations(self, populations: Populations, grid: Array) -> pd.DataFrame:
        out = np.empty((3, len(populations.levels), len(grid)))
        for j, time in enumerate(grid):
            values, covariance = self._average(populations, time, integrate=False)
            out[:, :, j] = self._compute_fraction_intervals(values, covariance.diagonal())
        keys = {
            "level": np.repeat([*populations.levels], len(grid)),
            "time": np.tile(grid, len(out[0])),
        }
        return pd.DataFrame(keys | _name_columns(out))

    def build_restricted_means(self, horizon: float, groups: Groups, data: Any) -> pd.DataFrame:
        """Implement `Fit.restricted_mean`."""
        populations = build_populations(self.model, groups, data)
        name, strata, levels = populations.name, populations.strata, list(populations.levels)
        if np.ndim(horizon) or not (time := self._resolve_times([horizon], strata)[0]) > 0:
            raise OptionError(f"horizon must be one positive time, not {horizon!r}.")
        values, covariance = self._average(populations, time, integrate=True)
        identity = np.eye(len(levels))
        contrasts = np.vstack([identity, identity[1:] - identity[0]])
        labels = [*levels, *(f"{level} - {levels[0]}" for level in levels[1:])]
        estimates = contrasts @ values
        errors = np.sqrt(np.maximum((contrasts @ covariance * contrasts).sum(axis=1), 0))
        limits = estimates + self.critical_value * np.outer([-1, 1], errors)
        fractions = self._compute_fraction_intervals(values / time, covariance.diagonal() / time**2)
        limits[:, : len(levels)] = time * fractions[1:]
        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = 2 * stdtr(self.variance.df, -np.abs(estimates) / errors)
        p_values[: len(levels)] = np.nan
        columns = {
            "estimate": estimates,
            "std_error": errors,
            "lower": limits[0],
            "upper": limits[1],
        }
        index = [f"{name}[{label}]" for label in labels] if name else labels
        return pd.DataFrame(columns | {"p_value": p_values}, index)

    def _average(
        self, populations: Populations, time: float, *, integrate: bool
    ) -> tuple[Array, Array]:
        """Return the averages and their covariance, with that of sampling the rows if they were."""
        estimates, weights = list[Linearization](), populations.weights
        for rows in populations.levels.values():
            estimate, values = self.estimator.average_rows(rows, weights, time, integrate=integrate)
            if populations.is_sampled:
                total_weight = self.model.sample.total_weight
                shares = weights if total_weight is None else weights / total_weight
                influence = estimate.row_influence + shares * (values - estimate.value)
                estimate = estimate._replace(row_influence=influence)
            estimates.append(estimate)
        return np.array([e.value for e in estimates]), self.variance.compute_covariance(estimates)

    @np.errstate(all="ignore")
    def _transform_interval(self, log_hazard: Array, variance: Array) -> Array:
        half_width = self.critical_value * np.sqrt(np.maximum(variance, 0))
        return np.exp(-np.exp(log_hazard + np.outer([0, 1, -1], half_width)))

    @np.errstate(all="ignore")
    def _compute_fraction_intervals(self, values: Array, variances: Array) -> Array:
        """At a fraction of 0 or 1 the variance is zero, and the inner limit is unknown."""
        hazard = -np.log(values)
        out = self._transform_interval(np.log(hazard), variances / (values * hazard) ** 2)
        out[:, values > 1 - ROUNDING_TOLERANCE] = [[1.0], [np.nan], [1.0]]
        out[:, values < ROUNDING_TOLERANCE] = [[0.0], [0.0], [np.nan]]
        return out

    def _resolve_times(self, times: ArrayLike | None, strata: Indices) -> Array:
        sample, follow_up = self.model.sample, get_follow_up_times(self.model)
        if times is None:
            grid = np.unique(follow_up[sample.status == 1])
            return grid[
                np.unique(np.linspace(0, len(grid) - 1, MAX_DEFAULT_TIMES).round().astype(int))
            ]
        column = read_column(np.atleast_1d(times), "times") if np.ndim(times) < 2 else None
        is_numeric = column is not None and isinstance(column.values, np.ndarray)
        grid = (
            np.asarray(column.values, float) if column is not None and is_numeric else np.empty(0)
        )
        if not len(grid) or not np.isfinite(grid).all():
            raise OptionError(
                f"times must be finite numbers in the response's units, not {times!r}."
            )
        if isinstance(self.estimator, CoxEstimator) and len(strata):
            ends = np.full(len(sample.stratum_labels) or 1, -np.inf)
            np.maximum.at(ends, get_fitted_strata(self.model), follow_up)
            if grid.max() > (end := ends[strata].min()):
                warn_user(
                    f"Follow-up ends at time {end:g}{' in a stratum' * (len(ends) > 1)}. Later "
                    "estimates repeat the last one, which overstates survival."
                )
        return grid


def _name_columns(values: Array) -> dict[str, Array]:
    return dict(zip(("estimate", "lower", "upper"), values.reshape(3, -1), strict=True))
