"""The regressions of the response and the endogenous columns on all exogenous columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.fitting.identification import MIN_RECIPROCAL_CONDITION
from wilks.formula.coding import ColumnSpec
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import InformationMatrix
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import PartitionContext, sum_over_rows
from wilks.parallel.passes import sum_over_blocks
from wilks.problem import Point, Units
from wilks.problems.regression.problem import RegressionProblem
from wilks.problems.residualized import get_row_weights
from wilks.terms.instruments import compute_gram, swap_last_terms
from wilks.terms.linear import DenseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import Inputs, Term
from wilks.units.clusters import ClusterUnits
from wilks.units.rows import RowUnits


@dataclass(frozen=True)
class EndogenousColumns:
    """The endogenous ``term`` with its ``values``, columns by rows, and the structural equation.

    ``instrument_term_count`` core terms at the end of the first stage's design are instruments.
    """

    term: DenseLinearTerm
    values: Array
    response: Array
    offset: Array | None
    instrument_term_count: int

    def compute_partial_response(self, slopes: Array) -> Array:
        """Return the response less the offset and the endogenous columns times ``slopes``."""
        partial = self.response if self.offset is None else self.response - self.offset
        return partial - slopes @ self.values if slopes.any() else partial


@dataclass(frozen=True, eq=False)
class FirstStage:
    """A solved ``regression`` of y − X·``assumed_slopes``, and those of X at the same smoothing."""

    columns: EndogenousColumns
    regression: RegressionProblem
    point: Point
    assumed_slopes: Array

    @classmethod
    def solve_jointly(
        cls, columns: EndogenousColumns, regression: RegressionProblem
    ) -> Self | None:
        """Solve all the regressions from the cross-products of the design, X and y together.

        Several absorbed factors then take one iterative solve, and not one for each regression.
        None for other designs, and if those cross-products would lose digits.
        """
        design, layout = regression.design, regression.design.predictor.layout
        if layout.level_layout is None or design.predictor.penalty.parameter_count:
            return None
        response = map_rows(np.atleast_2d, regression.sample.y, leading=(1,))
        added: dict[Term, Inputs] = {
            columns.term: (columns.values,),
            DenseLinearTerm([ColumnSpec("response", ())], intercept=False): (response,),
        }
        joint = swap_last_terms(design, 0, added, None)
        gram = sum_over_rows(compute_gram, joint, regression.sample.total_weight)
        condition = gram.estimate_reciprocal_condition(gram.get_core_block().diagonal())
        if not condition > MIN_RECIPROCAL_CONDITION:
            return None
        block, schur = (
            slice(layout.size, joint.predictor.layout.size),
            gram.eliminate_absorbed().to_dense(),
        )
        core = np.linalg.solve(schur[: block.start, : block.start], schur[: block.start, block]).T
        weights = np.c_[core, -np.eye(len(core))]
        coefs = np.delete([gram.extend_vector(each) for each in weights], block, axis=1)
        products = weights @ schur @ weights.T
        squares = products.diagonal()
        curvature = gram.replace_columns(block, np.empty((0, joint.predictor.size)))
        assert curvature is not None
        point = Point(
            coefs[-1], -squares[-1] / 2, 0 * coefs[-1], curvature, regression.penalty, squares[-1]
        )
        stage = cls(columns, regression, point, np.zeros(columns.term.size))
        vars(stage)["endogenous_fit"] = coefs[:-1], squares[:-1]
        combination, moments = np.r_[-stage.slopes, 1], stage.instrument_basis[0] @ stage.coefs[0]
        vars(stage)["structural_squares"] = combination @ products @ combination + moments @ moments
        return stage

    @cached_property
    def structural_squares(self) -> float | None:
        """The structural equation's residual sum of squares, if it is known without a pass."""
        return None

    @cached_property
    def instruments(self) -> slice:
        """The instruments' coefficients."""
        predictor = self.regression.design.predictor
        core = [term for term in predictor.terms if not term.absorbed]
        first = core[-self.columns.instrument_term_count]
        return slice(predictor.coef_slices[first].start, predictor.coef_slices[core[-1]].stop)

    @cached_property
    def instrument_basis(self) -> tuple[Array, Array]:
        """Gradients E that span the instruments' coefficients, and F⁻¹E, with EF⁻¹Eᵀ = I."""
        block = self.instruments
        gradients = np.eye(block.stop - block.start, len(self.point.coef), block.start)
        directions = self.point.inverse.solve(gradients)
        whitener = np.linalg.inv(np.linalg.cholesky(directions[:, block]))
        return whitener @ gradients, whitener @ directions

    @cached_property
    def endogenous_fit(self) -> tuple[Array, Array]:
        """The coefficients of each endogenous column, and its residual sum of squares."""
        design, weight = self.regression.design, self.regression.sample.total_weight
        totals, squares = sum_over_rows(_sum_products, design, self.columns.values, weight)
        coefs = self.point.inverse.solve(totals)
        core = coefs[:, : len(self.point.penalty)]
        explained = np.vecdot(coefs, totals) + np.vecdot(core @ self.point.penalty, core)
        return coefs, np.maximum(squares - explained, 0)

    @cached_property
    def slopes(self) -> Array:
        """The two-stage least squares estimate, in the units of the stored columns."""
        gradients = self.instrument_basis[0]
        relevance = gradients @ self.endogenous_fit[0].T
        scales = np.sqrt(np.vecdot(relevance.T, relevance.T) + self.endogenous_fit[1])
        scales[scales == 0] = 1
        step = np.linalg.lstsq(relevance / scales, gradients @ self.point.coef)[0] / scales
        return self.assumed_slopes + step

    @cached_property
    def coefs(self) -> Array:
        """The coefficients of y − X·`slopes`, and then of each endogenous column."""
        coefs = self.endogenous_fit[0]
        return np.vstack([self.point.coef - (self.slopes - self.assumed_slopes) @ coefs, coefs])

    def remove_instruments(self, coefs: Array) -> Array:
        """Return the coefficients of the same regressions on the exogenous terms alone."""
        gradients, directions = self.instrument_basis
        return coefs - coefs @ gradients.T @ directions

    def compute_fitted_columns(self) -> Array:
        coefs = self.endogenous_fit[0]
        return map_rows(ModelMatrix.predict, self.regression.design, coefs, leading=(len(coefs),))


def _sum_products(design: ModelMatrix, columns: Array, weight: Array | None) -> tuple[Array, Array]:
    """JᵀWx and xᵀWx for each of ``columns``."""
    origin = np.zeros(design.predictor.size)

    def sum_block(rows: slice) -> tuple[Array, Array]:
        block = columns[:, rows]
        weighted = block if weight is None else block * weight[rows]
        jacobian = design.evaluate_block(rows, origin)[0]
        return jacobian.transposed_dot(weighted), np.vecdot(weighted, block)

    return sum_over_blocks(sum_block, design.split_blocks(low_memory=True))


@dataclass(frozen=True, kw_only=True)
class _StackedPoint(Point):
    regression_edf: float

    @property
    def edf(self) -> float:
        return self.regression_edf


@dataclass(eq=False, kw_only=True)
class StackedScores(RegressionProblem):
    """The scores of several regressions on one design along ``directions``, as one problem.

    Its information is the identity, so that any design's sandwich is their joint covariance. The
    responses are ``sample.y`` and ``columns``, and they vary fastest in a unit's score.
    """

    columns: Array
    coefs: Array
    directions: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self.names = ()

    def build_point(self, edf: float) -> Point:
        """``edf`` is that of one regression, for the factors of HC1 and CR1."""
        size = len(self.directions) * len(self.coefs)
        identity, zeros = InformationMatrix.from_dense(np.eye(size)), np.zeros(size)
        return _StackedPoint(
            zeros, 0.0, zeros, identity, np.zeros((size, size)), 1.0, regression_edf=edf
        )

    def for_partition(self, partition: PartitionContext) -> Self:
        return replace(super().for_partition(partition), columns=partition.get_shard(self.columns))

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        nonzero = np.flatnonzero(self.directions.any(axis=1))
        directions = self.directions[nonzero]

        def process_block(partition: StackedScores, rows: slice) -> Total:
            jacobian, fitted = partition.design.evaluate_block(rows, partition.coefs)
            sample = partition.sample.take(rows).renumber_clusters()
            residuals = np.vstack([sample.y, partition.columns[:, rows]])[: len(fitted)] - fitted
            # The direction of an endogenous coefficient is zero.
            scores = np.zeros((len(partition.directions), *residuals.shape))
            for j, projection in zip(nonzero, jacobian.dot(directions), strict=True):
                np.multiply(projection, residuals, out=scores[j])
            block = JacobianBlock.from_dense(scores.reshape(-1, len(jacobian)))
            # Without information of their own, the units have no leverage to be corrected for.
            zeros = np.zeros(len(jacobian))
            units = RowUnits(block, zeros, get_row_weights(sample), zeros, None, sample.count)
            cluster = sample.cluster
            return statistic(units if cluster is None else ClusterUnits(units, cluster))

        return self.sum_blocks(process_block, whole_clusters=True)
