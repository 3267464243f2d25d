"""Least squares after a `Residualizer` has removed a nuisance, as a `Problem`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from wilks.arrays import Array
from wilks.fitting.problem import NEGLIGIBLE_CRITERION
from wilks.fitting.sample import Sample
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.linalg.matrices import InformationMatrix
from wilks.losses.gaussian import Gaussian
from wilks.nuisance.residualizer import BATCH_ENTRIES, Residualizer, map_column_batches
from wilks.parallel.passes import add_results, split_rows
from wilks.problem import EqualityConstraint, Point, ResponseProblem, Target, Units, VarianceModel
from wilks.solvers import newton
from wilks.terms.model_matrix import ModelMatrix
from wilks.units.clusters import ClusterUnits
from wilks.units.rows import RowUnits

BLOCK_ENTRIES = 2**19
"""The approximate number of Jacobian entries in a block of units."""


@dataclass(eq=False)
class ResidualizedLeastSquares(ResponseProblem):
    """−Σw(R(y − g(β)))²/2 for any residualizer R, with Gauss-Newton's curvature ZᵀWZ, Z = RJ.

    Attributes
    ----------
    origin : array, optional
        The coefficients about which g is taken to be linear.
    """

    design: ModelMatrix
    sample: Sample
    residualizer: Residualizer
    origin: Array | None = None
    family = Gaussian()
    variance_model = VarianceModel.POOLED

    def __post_init__(self) -> None:
        predictor = self.design.predictor
        self.names, self.nobs, self.bounds = predictor.names, self.sample.nobs, predictor.bounds
        self.sampling_design = self.sample.sampling_design
        if predictor.linear:
            self.origin = np.zeros(predictor.size)
        self.uses_student_t, self.quadratic = True, self.origin is not None
        self.needs_adjustment = not self.quadratic
        self.magnitude = float(self._apply_weights(self.sample.y) @ self.sample.y) + 1e-200
        self._column_cache: tuple[Array, Array] | None = None

    @property
    def weight_imbalance(self) -> float:
        return self.sample.weight_imbalance

    @property
    def all_names(self) -> Sequence[str]:
        return tuple(self.design.predictor.parameters)

    def target(self, name: str) -> Target:
        return self.design.predictor.get_target(name)

    def residualize_model(
        self, coef: Array, expansion_coef: Array | None = None
    ) -> tuple[Array, Array]:
        """Return Z and the residuals at ``coef``, with g linearized at any ``expansion_coef``."""
        origin = expansion_coef if self.origin is None else self.origin
        origin, cached = coef if origin is None else origin, self._column_cache
        if cached is None or not np.array_equal(cached[0], origin):
            cached = self._column_cache = None  # Frees the old columns before the new are made.
            columns = linearize_model(self.design, self.sample.y, origin)
            columns = map_column_batches(self.residualizer.residualize, columns, columns)
            cached = self._column_cache = origin.copy(), columns
        jacobian, residuals = cached[1][:-1], cached[1][-1]
        return jacobian, residuals if origin is coef else residuals - (coef - origin) @ jacobian

    def clear_cache(self) -> None:
        """Release Z and the residuals if they are large. They are recomputed on demand."""
        if self._column_cache is not None and self._column_cache[1].size > 2 * BATCH_ENTRIES:
            self._column_cache = None

    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        with np.errstate(all="ignore"):
            jacobian, residuals = self.residualize_model(coef)
            weighted = self._apply_weights(residuals)
            squares, gradient = float(weighted @ residuals), jacobian @ weighted
            gram = self._apply_weights(jacobian) @ jacobian.T
        return self._make_point(coef, squares, gradient, gram, reuse)

    def solve(self, start: Point, hold: EqualityConstraint | None = None) -> Point:
        if not len(start.coef):
            return start
        return newton.maximize(self, start, hold, exact=self.quadratic)

    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        jacobian, residuals = self.residualize_model(point.coef, point.expansion_coef)

        def process_block(rows: slice, sample: Sample) -> Total:
            return statistic(build_least_squares_units(jacobian[:, rows], residuals[rows], sample))

        return sum_row_blocks(process_block, self.sample, len(jacobian))

    def unclustered(self) -> Self:
        is_unchanged = self.sampling_design.is_unclustered
        return self if is_unchanged else self._with_sample(self.sample.unclustered())

    def reweighted(self, weights: Array) -> Self:
        """The residualizer is a tuning choice, and keeps the original weights."""
        return self._with_sample(self.sample.reweighted(weights))

    def is_exact(self, point: Point) -> bool:
        if -point.criterion > NEGLIGIBLE_CRITERION * self.magnitude:
            return False
        return self.compute_rss(point) <= 1e-27 * self.magnitude

    def compute_rss(self, point: Point) -> float:
        """The residual sum of squares, without the cancellation in a moved point's criterion."""
        residuals = self.residualize_model(point.coef, point.expansion_coef)[1]
        return float(self._apply_weights(residuals) @ residuals)

    def _make_point(
        self, coef: Array, squares: float, gradient: Array, gram: Array, reuse: Point | None
    ) -> Point:
        scale = abs(squares) + 1e-16 * self.magnitude
        if reuse is not None:
            return reuse.with_values(coef, -squares / 2, gradient, scale)
        curvature = InformationMatrix.from_dense((gram + gram.T) / 2)
        return Point(coef, -squares / 2, gradient, curvature, np.zeros(gram.shape), scale)

    def _apply_weights(self, columns: Array) -> Array:
        weight = self.sample.total_weight
        return columns if weight is None else columns * weight

    def _with_sample(self, sample: Sample) -> Self:
        problem = replace(self, sample=sample)
        vars(problem)["_column_cache"] = self._column_cache
        return problem


def linearize_model(design: ModelMatrix, y: Array, coef: Array) -> Array:
    """The columns of the Jacobian J and, after them, y − g(β)."""
    out = np.empty((len(coef) + 1, design.size))
    for rows in design.split_blocks():
        out[:-1, rows], mean = compute_dense_block(design, rows, coef)
        np.subtract(y[rows], mean, out=out[-1, rows])
    return out


def compute_dense_block(design: ModelMatrix, rows: slice, coef: Array) -> tuple[Array, Array]:
    """J and g(β) for some rows."""
    with np.errstate(all="ignore"):
        jacobian, mean = design.evaluate_block(rows, coef)
    is_dense = len(jacobian.dense) == len(coef) and not jacobian.layout.segments
    return jacobian.dense if is_dense else jacobian.dot(np.eye(len(coef))), mean


def sum_row_blocks[Total](
    statistic: Callable[[slice, Sample], Total], sample: Sample, column_count: int
) -> Total:
    """Sum a statistic over blocks of whole units, on one thread since the blocks share caches."""
    block_length = max(2048, BLOCK_ENTRIES // (column_count + 8))
    blocks = split_rows(len(sample.y), block_length, sample.cluster)
    totals = (statistic(rows, sample.take(rows).renumber_clusters()) for rows in blocks)
    return reduce(add_results, totals)


def build_least_squares_units(jacobian: Array, residuals: Array, sample: Sample) -> Units:
    weight = get_row_weights(sample)
    scores, block = weight * residuals, JacobianBlock.from_dense(jacobian)
    rows = RowUnits(block, scores * residuals / -2, scores, weight, None, sample.count)
    return rows if sample.cluster is None else ClusterUnits(rows, sample.cluster)


def get_row_weights(sample: Sample) -> Array:
    return np.ones(len(sample.y)) if sample.weight is None else sample.weight
