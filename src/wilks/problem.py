"""The interface between models and inference.

Every model maximizes a sum over units, less a quadratic penalty |Gv|²/2. A unit is a row or
a cluster; it has a criterion m_i, a score g_i and an information F_i, and F = ΣF_i + G².
A model describes itself as a `Problem`, and inference sees nothing else. What only some problems
can do is a subclass at the end of this module, which inference tests for with ``isinstance``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from wilks.arrays import TINY, Array, Indices, Mask
from wilks.errors import WilksError
from wilks.linalg.matrices import Factorization, InformationMatrix
from wilks.parallel.partitions import Partitions, make_all_rows_error
from wilks.sampling.design import SamplingDesign

MAX_LEVERAGE = 0.99
"""Leverages are capped here wherever the calibrated interval divides by 1 − h."""

HIGH_LEVERAGE = 0.5
"""Only units above this are searched for a direction of leverage 1."""

FULL_LEVERAGE = 1 - 1e-8
"""Above this, a unit alone determines some direction and its residual there is zero."""


class VarianceModel(Enum):
    """A working model Var(g_i) = φF_i, on which the calibrated interval leans while it fits."""

    NONE = auto()
    """The information says nothing of the variance, so the sandwich stands alone."""

    POOLED = auto()
    """φ is unknown, and is pooled over the units."""

    NOMINAL = auto()
    """φ = 1 under the likelihood, but the units may be overdispersed, as counts are."""

    FIXED = auto()
    """φ = 1 if the mean is right, as for a single trial, a category or an event."""

    @property
    def is_known(self) -> bool:
        return self in (VarianceModel.NOMINAL, VarianceModel.FIXED)


@dataclass(frozen=True)
class Point:
    """A problem evaluated at one coefficient vector v.

    Attributes
    ----------
    criterion, gradient, curvature
        Σm_i, Σg_i and ΣF_i, without the penalty.
    penalty : array
        G², over the core coefficients.
    scale : float
        The size of the criterion, such as the deviance. Convergence is judged against it.
    observed : bool
        Whether ``curvature`` is an observed information that differs from the expected one.
    expansion_coef : array, optional
        The coefficients at which ``curvature`` was computed, if a last step moved on from them.
    precision : array, optional
        λ for each coefficient that is a random effect b, and zero for the others. Their −λb²/2
        is part of the criterion and of its units, not of the penalty.
    """

    coef: Array
    criterion: float
    gradient: Array
    curvature: InformationMatrix
    penalty: Array
    scale: float
    observed: bool = False
    expansion_coef: Array | None = None
    precision: Array | None = None

    @cached_property
    def penalty_gradient(self) -> Array:
        """G²v."""
        penalty_gradient = np.zeros(len(self.coef))
        penalty_gradient[: len(self.penalty)] = self.penalty @ self.coef[: len(self.penalty)]
        return penalty_gradient

    @property
    def value(self) -> float:
        """The penalized criterion."""
        return self.criterion - float(self.penalty_gradient @ self.coef) / 2

    @property
    def score(self) -> Array:
        """The gradient of `value`."""
        return self.gradient - self.penalty_gradient

    @property
    def information(self) -> InformationMatrix:
        """F, the curvature with the penalty."""
        return self.curvature.with_penalty(self.penalty)

    @cached_property
    def inverse(self) -> Factorization:
        """F⁻¹. Raises `IdentificationError` if F is singular."""
        return self.information.factorize()

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, tr(F⁻¹ΣF_i) over the rows of the data."""
        edf = self.curvature.rank - float(np.vdot(self.inverse.get_inverse_block(), self.penalty))
        if self.precision is None:
            return edf
        return edf - float(self.precision @ self.inverse.get_inverse_diagonal())

    def extrapolate(self, step: Array) -> Point:
        """The point a step away, by the quadratic expansion about this one."""
        change = self.curvature.dot(step)
        criterion = self.criterion + float((self.gradient - change / 2) @ step)
        expansion_coef = self.coef if self.expansion_coef is None else self.expansion_coef
        return self.with_values(
            self.coef + step, criterion, self.gradient - change, self.scale, expansion_coef
        )

    def with_values(
        self,
        coef: Array,
        criterion: float,
        gradient: Array,
        scale: float,
        expansion_coef: Array | None = None,
    ) -> Point:
        """Another point with this one's curvature, and its factorization if that is made."""
        fields = coef, criterion, gradient, self.curvature, self.penalty, scale
        point = Point(*fields, self.observed, expansion_coef, self.precision)
        if "inverse" in vars(self):
            vars(point)["inverse"] = self.inverse
        return point


@dataclass(frozen=True)
class Target:
    """A scalar function θ(v) of the coefficients. ``evaluate`` gives its value and gradient.

    If θ depends on one parameter alone, ``inner`` is that parameter and the function of it.
    If the caller itself measures some of θ's variance, ``residual_gradient`` gives the part of
    the gradient that only the residuals can estimate. θ is infinite where one of its
    ``denominators`` is zero.
    """

    name: str
    evaluate: Callable[[Array], tuple[float, Array]]
    linear: bool = True
    bounds: tuple[float, float] = (-np.inf, np.inf)
    inner: tuple[Target, Callable[[Array], Array]] | None = None
    residual_gradient: Callable[[Array], Array] | None = None
    denominators: tuple[Target, ...] = ()


class EqualityConstraint(NamedTuple):
    """The constraint θ(v) = value."""

    target: Target
    value: float


class PlugInSensitivity(NamedTuple):
    """How the coefficients depend on a plug-in estimate, treated as fixed."""

    centre: Array  # the coefficients at its best estimate
    shifts: Array  # their change when it moves by a standard error, one row a direction
    compute_df: Callable[[Array], float] | None = None  # bounds the df of a target's gradient


class UnitVectors(Protocol):
    """One vector in coefficient space for each unit of a block."""

    def dot(self, directions: Array) -> Array:
        """Each vector's product with each direction, directions by units."""

    def compute_gram(self, weight: Array | float = 1.0) -> InformationMatrix:
        """The weighted sum of their outer products, with each unit's count."""


class HigherOrderTerms(NamedTuple):
    """How far a block's criterion is from quadratic along directions a, one entry each.

    Here t = Ja, w′ is the slope of a row's weight w, and q = xᵀF⁻¹x on the nuisance alone.
    """

    optimism_slope: Array  # the optimism's slope through the scores, times −1/2
    optimism_curvature: Array  # its second derivative, times 1/2
    information_slope: Array  # Σw′tq, its slope through the information
    information_curvature: Array  # −Σwt²q·(log w)″/2, half its second derivative there
    third_order: Array  # Σw′t³
    fourth_order_bound: Array  # Σt⁴·max(w, 2w′²/w), which bounds the next order
    remainder_bound: Array  # Σt²q·w′²/6w, which with `optimism_curvature` bounds the remainder
    optimism: Array | float  # Σδ_iᵀFδ_i, with δ_i = (F − F_i)⁻¹g_i; of clusters, on the nuisance
    hat_trace: Array | float  # Σtr(F⁻¹F_i), likewise


class DirectionalStatistics(NamedTuple):
    """Units projected on directions a = F⁻¹∇θ. Arrays broadcast to directions by units."""

    score: Array  # e_i = aᵀg_i
    information: Array  # d_i = aᵀF_i a
    leverage: Array  # h_i = b_iᵀF⁻¹b_i / d_i, with b_i = F_i a
    higher_order: HigherOrderTerms | None = None
    adjusted_score: Array | None = None  # e_i with the optimism's part, unless that is negligible
    signed_root: Array | None = None  # √d_i with the sign of x_iᵀa, if F_i has rank one


class ClusterLoadings(NamedTuple):
    """A cluster's loading L = (Σweight·xᵀa)²/d is how strongly a shared shock enters its z."""

    squared_sums: Array  # L·d, directions by clusters
    row_z2: float  # Σz² over the rows
    row_count: float


class StandardizedUnits(NamedTuple):
    """Units along directions a, as in a linear model: d_i = t² and e_i = tz."""

    t: Array
    z: Array
    leverage: Array
    is_signed: bool = False  # whether z is a row's own residual, the same along every direction
    squared_skewness: Array | None = None  # s², that of a signed z under the family
    row_kurtosis: Array | float = 0.0  # Σt⁴s² over the rows of units that are not signed
    binary_rows: tuple[Array, Array] | None = None  # y and √weight, of least squares on 0/1 rows
    loadings: ClusterLoadings | None = None


class Units(ABC):
    """A block of whole units at one `Point`."""

    count: Array | None = None
    """How many times each unit occurs, under frequency weights."""

    def get_counts(self, unit_count: int) -> Array:
        return np.ones(unit_count) if self.count is None else self.count

    def compute_total(self, values: Array) -> float:
        """Return the sum of one value for each unit, with the units' counts."""
        return float(values.sum() if self.count is None else values @ self.count)

    @property
    @abstractmethod
    def criterion(self) -> Array:
        """m_i."""

    @abstractmethod
    def compute_scores(self, inverse: Factorization, power: float = 0) -> UnitVectors:
        """(I − F_iF⁻¹)^(−power) g_i, with directions of leverage 1 left out."""

    @abstractmethod
    def apply_information(self, direction: Array) -> UnitVectors:
        """b_i = F_i a."""

    @abstractmethod
    def compute_directional_stats(
        self, directions: Array, inverse: Factorization, *, higher_order: bool = False
    ) -> DirectionalStatistics:
        """The units along directions with aᵀFa = 1, and on request any `HigherOrderTerms`."""

    def compute_information(self, directions: Array, inverse: Factorization) -> Array:
        """d_i alone, as in `compute_directional_stats`."""
        return self.compute_directional_stats(directions, inverse).information

    def compute_signed_information(self, direction: Array, inverse: Factorization) -> Array:
        """aᵀF_i a for one direction, which unlike d_i is negative where F_i is indefinite."""
        return self.compute_information(direction[None], inverse)[0]

    def standardize(
        self, statistics: DirectionalStatistics, directions: Array
    ) -> StandardizedUnits:
        """Return the units from their ``statistics`` along the ``directions``."""
        t = np.sqrt(np.maximum(statistics.information, TINY))
        z = np.where(statistics.information > 1e-30, statistics.score, 0.0) / t
        return StandardizedUnits(t, z, statistics.leverage)

    def compute_nested_information(self, directions: Array) -> Array:
        """The part of Σd_i that lies in fixed effects within the units."""
        return np.zeros(len(directions))

    def compute_leverage_bound(self, inverse: Factorization) -> float:
        """An upper bound on every h_i along every direction, if a cheap one is known."""
        return np.inf

    def compute_spillover(
        self, directions: Array, inverse: Factorization, matrix: InformationMatrix
    ) -> Array | None:
        """Σb_iᵀMb_i/(1 − h_i) for each direction, if h_i is the same along all of them."""
        return None

    @abstractmethod
    def compute_optimism(self, inverse: Factorization, target_direction: Array) -> Array:
        """p_i = g_iᵀ(F − F_i)⁻¹g_i on the nuisance, whose inverse is F⁻¹ − aaᵀ for this a."""

    @abstractmethod
    def compute_full_leverage_information(self, directions: Array, inverse: Factorization) -> Array:
        """The part of Σd_i that has leverage 1, so that no residual can reveal its variance."""


def compute_leverage_inflation(leverage: Array) -> Array:
    """u = 1/(1 − h) up to `MAX_LEVERAGE`, from where it falls linearly to 0 at h = 1."""
    if leverage.max(initial=0) <= MAX_LEVERAGE:
        return 1 / (1 - leverage)
    # Only an information that is not symmetric has a leverage above 1.
    remainder = np.where(leverage > 1 + 1e-6, 1 - MAX_LEVERAGE, np.maximum(1 - leverage, 0))
    return remainder / np.maximum(remainder, 1 - MAX_LEVERAGE) ** 2


def concatenate_blocks(blocks: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Concatenate the blocks' arrays, field by field."""
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


class Problem(ABC):
    """What inference may ask of every model."""

    names: Sequence[str]
    """The parameters that a table reports by default."""

    nobs: float
    """The number of rows, with their counts."""

    sampling_design: SamplingDesign
    """Which rows are independent."""

    bounds: tuple[Array, Array] | None = None
    """The minimum and maximum of each coefficient, if any is bounded."""

    quadratic = False
    """The criterion is exactly quadratic in the coefficients."""

    needs_adjustment = True
    """The profile needs its optimism removed. False if it is quadratic or bias-reduced."""

    @property
    def variance_model(self) -> VarianceModel:
        """What the model says of the variance of a unit's score, relative to its information."""
        return VarianceModel.NONE

    @property
    def weight_imbalance(self) -> float:
        """Kish's nΣw²/(Σw)² for any sampling weights w, which `variance_model` ignores."""
        return 1.0

    @property
    def has_criterion(self) -> bool:
        return not isinstance(self, EstimatingEquations)

    @property
    def kinked(self) -> bool:
        return isinstance(self, NonsmoothProblem)

    @property
    def all_names(self) -> Sequence[str]:
        """`names`, and the nuisance parameters that can be asked for."""
        return self.names

    @property
    def unit_count(self) -> float:
        """The number of clusters or else of rows, with their counts."""
        return self.sampling_design.cluster_count or self.nobs

    @abstractmethod
    def target(self, name: str) -> Target:
        """The parameter with a name from `all_names`."""

    @abstractmethod
    def evaluate(self, coef: Array, reuse: Point | None = None) -> Point:
        """The problem at ``coef``; with ``reuse``, that point's curvature is kept."""

    @abstractmethod
    def solve(self, start: Point, hold: EqualityConstraint | None = None) -> Point:
        """The checked maximizer or root from a warm start, under a constraint if one is given."""

    @abstractmethod
    def map_units[Total](self, statistic: Callable[[Units], Total], point: Point) -> Total:
        """Return the sum of a statistic over blocks of whole units, as by `add_results`."""

    @abstractmethod
    def unclustered(self) -> Problem:
        """The same problem with rows as its units."""

    @abstractmethod
    def reweighted(self, weights: Array) -> Problem:
        """The problem with each unit's criterion multiplied by a weight of zero or more.

        Units come in the order of `map_units`. Penalties and other tuning stay as they are.
        """

    @abstractmethod
    def is_exact(self, point: Point) -> bool:
        """Whether the residuals are only rounding error."""

    def unit_values(self, values: Callable[[Units], tuple[Array, ...]], point: Point) -> Any:
        """A function's arrays, such as one number a unit, joined over the blocks.

        For rows in partitions this is lazy, so use it through `map_rows` and `sum_over_rows`.
        """
        return concatenate_blocks(self.map_units(lambda units: [values(units)], point))

    def with_expected_information(self, point: Point) -> Point:
        """The point with Fisher's information as curvature."""
        return point

    def with_conventional_information(self, point: Point) -> Point:
        """The point with the curvature that the named covariances invert."""
        return self.with_expected_information(point)

    def estimate_dispersion(self, point: Point) -> float:
        """φ in the model-based covariance φF⁻¹."""
        return 1.0

    def compute_model_covariance(self, point: Point, directions: Array, gradients: Array) -> Array:
        """The covariance under the model of functions with gradients ∇θ and directions F⁻¹∇θ."""
        return self.estimate_dispersion(point) * (directions @ gradients.T)

    def refit(self, weights: Array, start: Point) -> Array:
        """The solution under each row of unit weights, one a row; NaN where there is none."""
        coefs = np.full((len(weights), len(start.coef)), np.nan)
        for coef, unit_weights in zip(coefs, weights, strict=True):
            with suppress(WilksError):
                problem = self.reweighted(unit_weights)
                coef[:] = problem.solve(problem.evaluate(start.coef)).coef
        return coefs


class ResponseProblem(Problem):
    """A model of a response, whose distribution says something about the variance."""

    uses_student_t = False
    """The errors are Gaussian, so that Wald intervals use Student's t even without clusters."""

    magnitude: float
    """Roughly the criterion's rounding error over the squared machine precision."""

    unidentified: frozenset[str] = frozenset()
    """Parameters that the data cannot be shown to determine, whose intervals are unbounded."""

    partitions: Partitions | None = None
    """Where the rows are, if they are not in memory."""

    def require_rows(self, operation: str) -> None:
        """Refuse an ``operation`` that needs all rows at once, if they are not in memory."""
        if self.partitions is not None:
            raise make_all_rows_error(operation)


class EstimatingEquations(Problem):
    """Scores that are the gradient of no criterion, so that there is no profile."""

    textbook_cov_type = "nonrobust"
    """The covariance type that other tools report by default."""

    overidentification_count = 0
    """How many more equations there are than parameters."""


class ReducedForm(NamedTuple):
    """Coefficients in the regressions of y − Xβ̂ and of each endogenous column, rows by responses.

    At the true β, the weights b = (1, β̂ − β) on the responses give ``instruments`` @ b a mean of
    zero, and ``targets`` @ b the mean θ − θ̂.
    """

    instruments: Array  # recombined so that the model-based covariance of the rows is φI
    targets: Array  # uncorrelated with those under the model
    residual_squares: Array  # of each endogenous column
    scores: tuple[Problem, Point]  # its sandwich is the covariance of all rows, flattened


class InstrumentedProblem(EstimatingEquations):
    """A linear model with endogenous columns X, whose default inference uses the reduced form."""

    endogenous_names: Sequence[str]

    @abstractmethod
    def build_reduced_form(self, gradients: Array, *, structural: bool = False) -> ReducedForm:
        """Return the reduced form for the targets with these ``gradients``.

        With ``structural``, its scores are those of the structural residuals alone.
        """


class NonsmoothProblem(Problem):
    """A criterion with nondifferentiable points, whose intervals invert a score test."""

    @abstractmethod
    def solve_tilted(self, start: Point, target: Target, multiplier: float) -> Point | None:
        """Return the maximizer of the criterion plus ``multiplier``·θ, if there is one."""

    @abstractmethod
    def compute_null_variances(self, point: Point, target: Target, root: float) -> Array | None:
        """Return the score's variance where it is ``root`` nominal errors below and above zero.

        Each is at least the nominal variance, on the scale of κ. None unless the rows are
        independent and the model is linear.
        """


class TargetSolution(NamedTuple):
    """The fit on which a target's default interval is computed."""

    problem: Problem
    point: Point
    smooth_label: str | None = None  # the smooth of whose variables the target is nearly a function
    penalty_fraction: float = 0.0  # of its information, which full undersmoothing would remove
    is_structured: bool = False  # a finer curve would remove most of the rest


class Undersmoothable(Problem):
    """A problem whose smoothing can bias a target."""

    @abstractmethod
    def undersmoothed(self, point: Point) -> tuple[Problem, Point]:
        """Return the problem and its solution with so little smoothing that no target is biased."""

    def limit_undersmoothing(
        self, point: Point, undersmoothed: TargetSolution, gradients: Array
    ) -> list[TargetSolution]:
        """Return each gradient's solution: ``undersmoothed``, unless its variance is too large."""
        return [undersmoothed] * len(gradients)


class ConditionalSolution(NamedTuple):
    """A conditional likelihood's maximum over the coefficients that ``is_kept`` marks."""

    problem: Problem
    point: Point
    is_kept: Mask
    factor_label: str


class Conditionable(Problem):
    """A problem from which a factor's levels may cancel, given a statistic of each."""

    @abstractmethod
    def condition_on_levels(self, point: Point) -> ConditionalSolution | None:
        """Return the conditional fit, or None if there is none or it would change little."""


class PlugInProblem(Problem):
    """A problem that may hold an estimate fixed, such as a random effect's variance."""

    @abstractmethod
    def leeway(self, point: Point) -> PlugInSensitivity | None:
        """Return how the solution depends on that estimate, or None if there is none."""


class PeriodSums(NamedTuple):
    """Sums over each period's rows, with weights w, residuals r and t = xᵀa for directions a."""

    weight_roots: Array  # √Σw
    residuals: Array  # Σr/√Σw
    means: Array  # Σwt/√Σw, directions by periods
    squares: Array  # Σwt²
    scores: Array  # Σrt
    pearson_statistic: float  # Σr²/w over all rows


class SerialProblem(Problem):
    """A problem whose rows can be summed by period, for the variance under serial dependence."""

    @property
    @abstractmethod
    def has_row_residuals(self) -> bool:
        """Whether the score is a sum over the rows of x times one residual."""

    @abstractmethod
    def with_independent_rows(self) -> Problem:
        """Return the problem without its sampling design."""

    @abstractmethod
    def sum_periods(self, point: Point, directions: Array, period: Indices) -> PeriodSums:
        """Sum the rows by their ascending ``period``, at a `get_working_solution`."""

    def get_working_solution(self, point: Point) -> tuple[SerialProblem, Point]:
        """Return the problem and point with weights proportional to the residuals' variances."""
        return self, self.with_expected_information(point)


class PanelProblem(Problem):
    """A problem whose clusters share a working covariance of their errors over the periods."""

    @abstractmethod
    def compute_working_variances(self, direction: Array) -> Array | None:
        """Return each cluster's Var(aᵀg_i) under that covariance, if there is one."""


class Subsampleable(Problem):
    """A problem that can be evaluated on some of its rows."""

    @abstractmethod
    def draw_subsample(self, row_count: int) -> Problem | None:
        """Return the problem on about ``row_count`` reweighted rows, if that is much cheaper."""


def has_gaussian_errors(problem: Problem) -> bool:
    return isinstance(problem, ResponseProblem) and problem.uses_student_t
