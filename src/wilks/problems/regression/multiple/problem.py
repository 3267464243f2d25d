"""The problem of a family with several linear predictors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self, cast

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError, IdentificationError, WilksError
from wilks.fitting.fit import fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import InformationMatrix
from wilks.losses.family import Derivatives
from wilks.losses.multiple import BoundaryFit, LocalPredictors, MultiPredictorFamily
from wilks.objectives.multiple import MultiPredictorObjective
from wilks.objectives.objective import RowBlock
from wilks.parallel.partitioned_array import map_rows
from wilks.problem import EqualityConstraint, Point, Problem, Target, Units
from wilks.problems.regression.multiple.parameters import derive_parameters, name_predictors
from wilks.problems.regression.problem import RegressionProblem
from wilks.solvers import newton
from wilks.solvers.tangent import SolverStalledError
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.pseudo_rows import PseudoRowBlock, build_pseudo_rows
from wilks.terms.term import qualify_name
from wilks.units.clusters import ClusterUnits
from wilks.units.large_clusters import LargeClusterUnits, has_large_clusters
from wilks.units.pseudo_rows import LocalCurvature, MultiPredictorRowUnits, PseudoRows
from wilks.units.rows import OptimismOffset

MIN_LARGE_ROW_COUNT = 20_000
"""From this many rows on, a sample of them gives the higher-order terms."""

MIN_TILTED_LEVERAGE = 0.002
"""Below this mean leverage, a dispersion's bias changes no interval's width by a part in 500."""

MAX_OBSERVED_LEVERAGE = 0.005
"""Above this mean leverage, a mixture's Hessian is too unlike the sum of its rows' weights."""

MAX_TILTED_VARIANCE_RATIO = 3
"""A tilt that multiplies the coefficients' mean variance by more has met a boundary."""

TILT_STEP = 0.05
"""The step in a log dispersion over which the optimism is differentiated."""


class BoundaryError(WilksError):
    """A whole predictor diverges, so that the likelihood is highest in a simpler family."""

    def __init__(self, boundary: BoundaryFit) -> None:
        super().__init__(boundary.notice)
        self.boundary = boundary


@dataclass(eq=False)
class MultiPredictorProblem(RegressionProblem):
    """Its curvature is the observed information wherever that is positive definite.

    A single row's observed information can be indefinite, so the blocks and units that other code
    sees always have the family's semidefinite weights.

    Attributes
    ----------
    is_locally_concave : bool
        The observed information at the maximizer is positive definite without the penalty. Until
        that is known, a penalized problem uses the semidefinite weights, which serve every λ.
    returns_expected : bool
        `solve` ends with the semidefinite weights' curvature, which keeps leverages below 1.
    tilt : array, optional
        Each row's criterion also has the product of this and its predictors: see `tilt_dispersion`.
    """

    objective: MultiPredictorObjective
    is_locally_concave: bool = False
    returns_expected: bool = False
    tilt: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names, self._derived_targets = derive_parameters(self.family, self.design.predictor)

    @property
    def family(self) -> MultiPredictorFamily:
        return self.objective.family

    @property
    def can_separate(self) -> bool:
        return self.family.can_separate

    @property
    def all_names(self) -> Sequence[str]:
        return self._derived_targets.list_names()

    def target(self, name: str) -> Target:
        return self._derived_targets.get_target(name)

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        if self.firth:
            return super().evaluate(coef)
        if not self._uses_hessian:
            return self._evaluate_criterion(coef, False, reuse)
        return self._evaluate_observed(coef, reuse)

    @property
    def _uses_hessian(self) -> bool:
        return self.is_locally_concave or not self.design.predictor.penalty.parameter_count

    def _evaluate_observed(self, coef: Array, reuse: Point | None = None) -> Point:
        point = self._evaluate_criterion(coef, not self.family.canonical, reuse)
        is_usable = reuse is not None or not point.observed or not np.isfinite(point.criterion)
        if is_usable or _is_positive_definite(point):
            return point
        return self._evaluate_criterion(coef, False)

    def marginalize(self, point: Point) -> tuple[RegressionProblem, Point]:
        problem, point = self._observe_information(point)
        if self.family.is_mixture and point.edf > MAX_OBSERVED_LEVERAGE * self.nobs:
            problem = replace(problem, returns_expected=True)
            point = problem.with_expected_information(point)
        return problem.tilt_dispersion(point)

    def tilt_dispersion(self, point: Point) -> tuple[Self, Point]:
        """Return the problem whose scale or shape is at the maximum of the adjusted profile.

        That profile maximizes the nuisance before it subtracts the optimism. A dispersion would
        then stay biased by the order of the mean leverage, and rescale the optimism away. So the
        criterion gets the optimism's slope in it, as in REML, and the optimism gets it back.
        """
        family, parameters = self.family, self.design.predictor.parameters
        names = [n for n in family.natural_parameters if n not in family.constant_predictors]
        name = next((n for n in names if qualify_name(n, "Intercept") in parameters), None)
        is_negligible = point.edf < MIN_TILTED_LEVERAGE * self.nobs
        if name is None or self.firth or self.tilt is not None or is_negligible:
            return self, point
        tilt, index = np.zeros(self.design.predictor.count), 1 + family.extra_predictors.index(name)
        with suppress(ConvergenceError, IdentificationError):
            tilt[index] = self._compute_optimism_slope(point, index) / point.scale
        for fraction in 1, 0.5, 0.25:
            with suppress(ConvergenceError, IdentificationError):
                problem = replace(self, tilt=fraction * tilt)
                tilted = problem.solve(problem.evaluate(point.coef))
                ratio = tilted.inverse.compute_trace(point.curvature) / point.edf
                if ratio < MAX_TILTED_VARIANCE_RATIO:
                    return problem, tilted
        return self, point

    def _compute_optimism_slope(self, point: Point, index: int) -> float:
        """Return that of minus half the optimism in a predictor's level, at their joint maximum."""
        predictor, step = self.design.predictor, np.zeros(len(point.coef))
        term = next(term for term in predictor.terms if term.predictor_index == index)
        # The first column of a predictor with an intercept is a constant 1.
        step[predictor.coef_slices[term].start] = 1

        def sum_optimism(distance: float) -> float:
            moved = self._evaluate_criterion(point.coef + distance * step, False)
            return self.map_units(
                lambda u: u.compute_total(u.compute_optimism(moved.inverse, 0 * step)), moved
            )

        below, centre, above = map(sum_optimism, (-TILT_STEP, 0, TILT_STEP))
        curvature = max(0.0, below + above - 2 * centre) / (2 * TILT_STEP**2)
        level = self._column_sums * predictor.predictor_masks[index] / point.scale
        variance = float(point.inverse.solve(level) @ level)
        return (below - above) / (4 * TILT_STEP) / (1 + curvature * variance)

    def _observe_information(self, point: Point) -> tuple[Self, Point]:
        if self.firth or self.family.canonical or not self.design.predictor.penalty.parameter_count:
            return self, point
        observed = self._evaluate_criterion(point.coef, True)
        if not _is_positive_definite(replace(observed, penalty=0 * self.penalty)):
            return self, point
        problem = replace(self, is_locally_concave=True)
        return problem, problem.solve(observed)

    def solve(
        self,
        start: Point,
        hold: EqualityConstraint | None = None,
        *,
        is_curvature_current: bool = True,
        approximate: bool = False,
    ) -> Point:
        options = {"is_curvature_current": is_curvature_current, "approximate": approximate}
        point = self._maximize(start, hold, options)
        return self.with_expected_information(point) if self.returns_expected else point

    def _maximize(self, start: Point, hold: EqualityConstraint | None, options: Any) -> Point:
        has_hessian = start.observed or (self.returns_expected and self._uses_hessian)
        if not self.firth and (has_hessian or self.family.canonical):
            try:
                return newton.maximize(self, start, hold, **options)
            except SolverStalledError as error:
                if self.family.canonical:
                    raise
                # Where the Hessian is indefinite, its substitute needs secant updates.
                start = self.evaluate((error.point or start).coef)
        return newton.maximize(self, start, hold, exact=False, **options)

    def with_expected_information(self, point: Point) -> Point:
        return self._evaluate_criterion(point.coef, False) if point.observed else point

    def with_conventional_information(self, point: Point) -> Point:
        if point.observed and self.family.reports_observed_information:
            return point
        if self.firth or self.family.canonical or not self.family.reports_observed_information:
            return self.with_expected_information(point)
        return self._evaluate_observed(point.coef)

    def is_exact(self, point: Point) -> bool:
        return False

    def refit(self, weights: Array, start: Point) -> Array:
        return Problem.refit(self, weights, start)

    def check_boundary(self, point: Point) -> None:
        with np.errstate(all="ignore"):
            boundary = self.family.find_boundary(self.sample.y, self.design.predict(point.coef))
        if boundary is not None:
            raise BoundaryError(boundary)

    def compute_max_predictor_change(self, coef: Array, step: Array) -> float:
        eta = np.atleast_2d(self.design.predict(coef))
        change = self.design.predict(coef + step) - eta
        return float(np.abs(change / self.family.compute_scales(eta)).max())

    def evaluate_block(
        self, rows: slice, coef: Array, weight: Array | None, observed: bool, slope: bool = False
    ) -> tuple[JacobianBlock, Derivatives]:
        return self.evaluate_pseudo_rows(rows, coef, weight, False)[0][:2]

    @np.errstate(all="ignore")
    def evaluate_pseudo_rows(
        self, rows: slice, coef: Array, weight: Array | None, observed: bool
    ) -> tuple[PseudoRowBlock, LocalPredictors]:
        (jacobian, eta), y = self.design.evaluate_block(rows, coef), self.sample.y[rows]
        local = self.family.select_local_predictors(y, np.atleast_2d(eta))
        block = RowBlock(rows, y, local.values, None if weight is None else weight[rows], None)
        loss = self.objective.differentiate(block, observed=observed, slope=False)
        predictor = self.design.predictor
        return build_pseudo_rows(
            predictor, jacobian, local, loss, is_semidefinite=not observed
        ), local

    def _evaluate_criterion(self, coef: Array, observed: bool, reuse: Point | None = None) -> Point:
        def sum_block(partition: Self, rows: slice) -> tuple[float, Array, Any]:
            weight = partition.sample.total_weight
            jacobian, loss, _ = partition.evaluate_pseudo_rows(rows, coef, weight, observed)[0]
            gram = _compute_signed_gram(jacobian, loss.weight) if reuse is None else None
            return float(loss.criterion.sum()), jacobian.transposed_dot(loss.residual), gram

        with np.errstate(all="ignore"):
            criterion, gradient, curvature = self.sum_blocks(sum_block)
        if self.tilt is not None:
            slope = self._column_sums * (self.tilt @ self.design.predictor.predictor_masks)
            criterion, gradient = criterion + float(slope @ coef), gradient + slope
        # The criterion is no deviance, and can have either sign.
        scale = self.nobs if (total := self.sample.total_weight) is None else float(total.sum())
        if reuse is not None:
            return reuse.with_values(coef, criterion, gradient, scale)
        return Point(coef, criterion, gradient, curvature, self.penalty, scale, observed)

    @cached_property
    def _column_sums(self) -> Array:
        def sum_columns(partition: Self, rows: slice) -> Array:
            design, weight = partition.design, partition.sample.total_weight
            jacobian = design.evaluate_block(rows, design.predictor.initial)[0]
            return jacobian.transposed_dot(
                np.ones(len(jacobian)) if weight is None else weight[rows]
            )

        return self.sum_blocks(sum_columns)

    def compute_log_det_gradient(self, point: Point) -> Array:
        def sum_block(partition: Self, rows: slice) -> Array:
            units = partition.build_rows(rows, point.coef, point.observed)
            residual = units.compute_log_det_residual(point.inverse)
            return units.jacobian.transposed_dot(residual * units.counts)

        with np.errstate(all="ignore"):
            return self.sum_blocks(sum_block)

    def build_rows(self, rows: slice, coef: Array, observed: bool) -> PseudoRows:
        """The pseudo-rows, with the third derivatives of the ``observed`` or expected weights."""
        sample, family, tilt = self.sample, self.family, self.tilt
        (jacobian, loss, lower), local = self.evaluate_pseudo_rows(rows, coef, sample.weight, False)

        @np.errstate(all="ignore")
        def differentiate(selected: Indices) -> LocalCurvature:
            source, eta = rows.start + selected, local.values.take(selected, axis=1)
            y = self.objective.stack_response(sample.y[source], source)
            multiplier = 1.0 if sample.weight is None else sample.weight[source]
            weight = multiplier * family.derivatives(y, eta, observed=observed).weight
            slope = multiplier * family.differentiate_weight(y, eta, observed=observed)
            tilts = np.zeros((len(eta), 1)) if tilt is None else multiplier * tilt[:, None]
            return LocalCurvature(weight, slope, family.compute_local_scales(eta), tilts)

        return PseudoRows(
            jacobian,
            *loss[:3],
            # Its presence says that the higher-order terms are known.
            slope=None if self.firth else np.zeros(len(jacobian)),
            count=None if sample.count is None else sample.count[rows].repeat(len(lower)),
            adjusted=self.needs_adjustment,
            lower=lower,
            differentiate=differentiate,
            is_large=self.design.size >= MIN_LARGE_ROW_COUNT,
        )

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        prior_gram: Callable[[], Any] = cache(partial(self._sum_prior_gram, point))
        if self.partitions is not None:
            # A partition cannot start a pass of its own.
            is_needed = self.sample.cluster is not None and self.sample.prior is not None
            prior_gram = partial(cast, InformationMatrix, prior_gram() if is_needed else None)

        def process_block(partition: Self, rows: slice) -> Total:
            units, sample = partition.build_units(rows, point), partition.sample
            design = sample.sampling_design
            if design.cluster is None:
                return statistic(MultiPredictorRowUnits(units))
            source = rows.start + units.row_indices
            cluster = design.cluster[source] - design.cluster[rows.start]
            nested, prior = (a if a is None else a[source] for a in (design.nested, sample.prior))
            is_large = nested is None and has_large_clusters(units, cluster)
            kind = LargeClusterUnits if is_large else ClusterUnits
            return statistic(kind(units, cluster, nested, prior, prior_gram))

        return self.sum_blocks(process_block, whole_clusters=True)

    def unit_values(self, values: Callable[[Units], tuple[Array, ...]], point: Point) -> Any:
        return map_rows(Problem.unit_values, self, values, point)

    def build_units(self, rows: slice, point: Point) -> PseudoRows:
        # Leverages of 1 show only under the same weights that the curvature was summed with.
        origin = point.coef if point.expansion_coef is None else point.expansion_coef
        units = self.build_rows(rows, origin, not self.firth)
        if origin is not point.coef:
            change = units.jacobian.dot(point.coef - origin)
            gain = units.split_rows(units.residual * change).sum(axis=0)
            units.values[:: len(units.lower)] += gain
            units.residual -= units.weight * change
        if (tilt := self.tilt) is not None:
            weight = 1 if self.sample.weight is None else self.sample.weight[rows]
            eta = self.design.evaluate_block(rows, point.coef)[1]
            units.offset = OptimismOffset(*np.zeros((3, len(units.weight))))
            units.offset.value[:: len(eta)] = 2 * weight * (tilt @ eta)
            units.values += units.offset.value / 2
        if self.firth:
            units.residual += units.compute_log_det_residual(point.inverse) / 2
        return units

    def _sum_prior_gram(self, point: Point) -> InformationMatrix:
        """The information with each row's prior weight twice, for CR2 on weighted clusters."""

        def sum_block(partition: Self, rows: slice) -> InformationMatrix:
            sample = partition.sample
            assert sample.prior is not None
            jacobian, loss = partition.evaluate_block(rows, point.coef, sample.total_weight, False)
            prior = sample.prior[rows].repeat(partition.design.predictor.pseudo_row_count)
            return jacobian.compute_gram(loss.weight * prior)

        return point.inverse.transform_matrix(self.sum_blocks(sum_block))


def _is_positive_definite(point: Point) -> bool:
    try:
        return point.inverse is not None
    except IdentificationError:
        return False


def _compute_signed_gram(jacobian: JacobianBlock, weight: Array) -> InformationMatrix:
    """The cross-products under weights of either sign."""
    if not (weight < 0).any():
        return jacobian.compute_gram(weight)
    negative = jacobian.compute_gram(np.maximum(-weight, 0)).scale_by(-1)
    return jacobian.compute_gram(np.maximum(weight, 0)) + negative


def fit_multiple(
    family: MultiPredictorFamily, design: ModelMatrix, sample: Sample
) -> RegressionSolution:
    """Raises `BoundaryError` if the maximum lies in a simpler family."""
    objective = MultiPredictorObjective(family, sample.status)
    design = name_predictors(family, design)
    return fit_model(MultiPredictorProblem.from_objective(design, sample, objective))
