"""Several quantiles of one formula, each fitted by itself and stacked for joint inference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError, format_names
from wilks.formula.frame import ModelFrame
from wilks.losses.quantile import Quantile, QuantileLevels
from wilks.model import Axis, Model
from wilks.problem import EqualityConstraint, NonsmoothProblem, Point, Target
from wilks.problems.formula_model import FitSpecification
from wilks.problems.regression.families.location import LocationRegression
from wilks.problems.regression.model import RegressionModel, fit_regression
from wilks.stacked import StackedPoint, StackedProblem
from wilks.terms.predictor import MAX_COEFFICIENTS
from wilks.terms.term import qualify_name

MULTIPLIER_TOLERANCE, MAX_BISECTIONS = 1e-3, 20
"""The relative error of a score statistic, and the limit on the tilted fits that find it."""

SUPPORTED_SPECIALS = ("s", "te", "ridge")

SINGLE_LEVEL_ADVICE = "Fit one level at a time, as in wilks.Quantile(0.9)."


@dataclass(eq=False)
class StackedQuantiles(StackedProblem, NonsmoothProblem):
    """A tilt separates by level, so a contrast of levels has a score test that needs no density."""

    levels: Array

    def solve_tilted(self, start: Point, target: Target, multiplier: float) -> Point | None:
        points = []
        for problem, point, part in self._split_target(start, target):
            tilted = point if part is None else problem.solve_tilted(point, part, multiplier)
            if tilted is None:
                return None
            points.append(tilted)
        return StackedPoint.from_parts(points)

    def solve(self, start: Point, hold: EqualityConstraint | None = None) -> Point:
        """Under ``hold``, return the last vertex before the value, which has the score there."""
        if hold is None:
            return super().solve(start)
        value, gradient = hold.target.evaluate(start.coef)
        multiplier = (hold.value - value) / float(start.inverse.solve(gradient) @ gradient)
        inside, outside, result = 0.0, np.inf, start
        for _ in range(MAX_BISECTIONS):
            fraction = (inside + outside) / 2 if outside < np.inf else max(1.0, 2 * inside)
            tilted = self.solve_tilted(start, hold.target, fraction * multiplier)
            if tilted and (hold.value - hold.target.evaluate(tilted.coef)[0]) * multiplier > 0:
                inside, result = fraction, tilted
            else:
                outside = fraction
            if outside - inside < MULTIPLIER_TOLERANCE * inside:
                break
        return result

    def compute_null_variances(self, point: Point, target: Target, root: float) -> Array | None:
        """Combine the levels' own, with the correlations under the model."""
        gradient, errors, pieces = target.evaluate(point.coef)[1], [], []
        for (problem, at, part), coefs in zip(
            self._split_target(point, target), self.slices, strict=True
        ):
            if part is None:
                continue
            if (variances := problem.compute_null_variances(at, part, root)) is None:
                return None
            errors.append(
                np.sqrt(variances * (at.inverse.solve(gradient[coefs]) @ gradient[coefs]))
            )
            pieces.append(np.pad(gradient[coefs], (coefs.start, len(gradient) - coefs.stop)))
        if not np.isfinite(errors).all():
            return None
        gradients = np.array(pieces)
        covariance = self.compute_model_covariance(point, point.inverse.solve(gradients), gradients)
        scaled = np.transpose(errors) / np.sqrt(covariance.diagonal())
        return np.vecdot(scaled @ covariance, scaled) / (point.inverse.solve(gradient) @ gradient)

    def _split_target(
        self, point: Point, target: Target
    ) -> Iterator[tuple[NonsmoothProblem, Point, Target | None]]:
        """Yield each level with its part of the linearized ``target``, if it has one."""
        gradient = target.evaluate(point.coef)[1]
        for (problem, at), coefs in zip(self.pair_parts(point), self.slices, strict=True):
            assert isinstance(problem, NonsmoothProblem)
            part = Target(target.name, partial(_evaluate_linear, gradient[coefs]))
            yield problem, at, part if gradient[coefs].any() else None

    def compute_model_covariance(self, point: Point, directions: Array, gradients: Array) -> Array:
        """Between levels, the scores are the indicators that one error lies below each quantile."""
        covariance, loadings = np.zeros((len(gradients),) * 2), []
        for (problem, at), coefs in zip(self.pair_parts(point), self.slices, strict=True):
            assert isinstance(problem, LocationRegression)
            design, weights = problem.design, problem.sample.total_weight
            own = np.ascontiguousarray(gradients[:, coefs])
            solved = problem.with_homoskedastic_information(at).inverse.solve(own)
            dispersion, loss = problem.estimate_dispersion(at), problem.objective
            covariance += dispersion * solved @ own.T
            score_sd = np.sqrt(dispersion * loss.score_slope / loss.divisor)
            loadings.append((design, at.coef, score_sd * solved))
        correlations = np.minimum.outer(self.levels, self.levels) - np.outer(*[self.levels] * 2)
        correlations /= np.sqrt(np.outer(correlations.diagonal(), correlations.diagonal()))
        np.fill_diagonal(correlations, 0)
        for rows in design.split_blocks():
            values = np.array([x.evaluate_block(rows, coef)[0].dot(d) for x, coef, d in loadings])
            weighted = values if weights is None else values * weights[rows]
            covariance += np.einsum("kl,kin,ljn->ij", correlations, weighted, values, optimize=True)
        return covariance


def _evaluate_linear(gradient: Array, coef: Array) -> tuple[float, Array]:
    return float(gradient @ coef), gradient


@dataclass(eq=False, kw_only=True)
class QuantileLevelsModel(Model):
    """``models`` holds each level's own fit, by the prefix of its parameters' names."""

    problem: StackedQuantiles
    models: dict[str, RegressionModel]
    specification: FitSpecification

    def __post_init__(self) -> None:
        # A loaded fit replaces the specification, from which each level reads new rows.
        self.models = {
            label: replace(each, specification=self.specification._replace(family=each.family))
            for label, each in self.models.items()
        }

    @property
    def first_model(self) -> RegressionModel:
        return next(iter(self.models.values()))

    def summarize_curves(self) -> dict[str, dict[str, float]]:
        return self._merge_by_term(RegressionModel.summarize_curves)

    def get_curve_axes(self) -> dict[str, Axis]:
        return self._merge_by_term(RegressionModel.get_curve_axes)

    def resolve_curve(self, label: str) -> tuple[Model, str]:
        level, _, term = label.removesuffix("]").partition("[")
        return self.models[level], term

    def find_small_bases(self) -> tuple[str, ...]:
        return tuple(self._merge_by_term(lambda each: dict.fromkeys(each.find_small_bases())))

    def get_row_indices(self) -> Indices:
        return self.first_model.get_row_indices()

    def get_unit_labels(self) -> pd.Index:
        return self.first_model.get_unit_labels()

    def get_unit_order(self) -> Indices | slice:
        return self.first_model.get_unit_order()

    def predict(self, data: Any) -> pd.DataFrame:
        return self._collect_columns(lambda model: model.predict(data))

    def compute_fitted_values(self) -> pd.DataFrame:
        return self._collect_columns(RegressionModel.compute_fitted_values)

    def compute_residuals(self) -> pd.DataFrame:
        return self._collect_columns(RegressionModel.compute_residuals)

    def make_no_formula_error(self, quantity: str) -> UnsupportedError:
        return UnsupportedError(
            f"A fit of several quantiles has no {quantity}. {SINGLE_LEVEL_ADVICE}"
        )

    def _merge_by_term[Value](
        self, compute: Callable[[RegressionModel], dict[str, Value]]
    ) -> dict[str, Value]:
        results = {label: compute(model) for label, model in self.models.items()}
        terms = dict.fromkeys(term for each in results.values() for term in each)
        return {
            qualify_name(label, term): each[term]
            for term in terms
            for label, each in results.items()
            if term in each
        }

    def _collect_columns(self, compute: Callable[[RegressionModel], pd.Series]) -> pd.DataFrame:
        columns = {label: compute(model) for label, model in self.models.items()}
        index = next(iter(columns.values())).index
        return pd.DataFrame({label: each.to_numpy() for label, each in columns.items()}, index)


def fit_quantile_levels(frame: ModelFrame, family: QuantileLevels) -> QuantileLevelsModel:
    if others := [s.label for s in frame.formula.specials if s.kind not in SUPPORTED_SPECIALS]:
        raise UnsupportedError(
            f"A fit of several quantiles does not take {format_names(others)}. "
            f"{SINGLE_LEVEL_ADVICE}"
        )
    models = {}
    for label, level in zip(family.labels, family.levels, strict=True):
        models[label] = model = fit_regression(frame, Quantile(level), {}, {})
        if (count := len(model.point.coef) * len(family.levels)) > MAX_COEFFICIENTS:
            raise UnsupportedError(
                f"The {count:,} coefficients of these quantiles pass the limit of "
                f"{MAX_COEFFICIENTS:,}. {SINGLE_LEVEL_ADVICE}"
            )
    # The design may have adapted to each level's residuals, and the stack needs one set of units.
    sample = model.problem.sample
    parts = {label: replace(each.problem, sample=sample) for label, each in models.items()}
    sizes = tuple(len(each.point.coef) for each in models.values())
    return QuantileLevelsModel(
        problem=StackedQuantiles({**parts}, sizes, np.array(family.levels)),
        point=StackedPoint.from_parts([each.point for each in models.values()]),
        title=model.title,
        summary_fields=model.summary_fields | {"Family": str(family)},
        nuisance_names=tuple(f"{k}[{name}]" for k in models for name in model.nuisance_names),
        notices=tuple(dict.fromkeys(notice for each in models.values() for notice in each.notices)),
        models=models,
        specification=model.specification._replace(family=family),
    )
