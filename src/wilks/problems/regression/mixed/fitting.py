"""From a model matrix and its grouping factors to the maximum of the marginal likelihood."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wilks.arrays import Array
from wilks.errors import ConvergenceError, FormulaError, IdentificationError, UnsupportedError
from wilks.fitting.fit import grow_bases
from wilks.fitting.mixed.laplace import LaplaceLikelihood
from wilks.fitting.mixed.likelihood import MarginalLikelihood, RootPattern
from wilks.fitting.mixed.linear import LinearLikelihood
from wilks.fitting.mixed.optimizer import compute_information, maximize_likelihood
from wilks.fitting.mixed.quadrature import NODE_COUNTS, QuadratureLikelihood
from wilks.fitting.problem import PenalizedProblem, RegressionSolution
from wilks.fitting.reml import RestrictedLikelihood
from wilks.fitting.sample import Sample, is_nested
from wilks.formula.coding import ColumnSpec
from wilks.formula.frame import ModelFrame
from wilks.linalg.effect_matrix import EffectMatrix, FactorColumns
from wilks.losses.counts import POISSON_NOTICE
from wilks.losses.family import Family
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.objectives.objective import FamilyObjective
from wilks.problem import Point
from wilks.problems.regression.families.dispatch import fit_family
from wilks.problems.regression.mixed.clustering import (
    CrossedFactors,
    cluster_crossed_factors,
    has_implicit_clusters,
)
from wilks.problems.regression.mixed.nonlinear import fit_random_parameters
from wilks.problems.regression.mixed.problem import MixedProblem
from wilks.problems.regression.mixed.solution import ZERO_ROOT, MixedSolution
from wilks.problems.regression.partial.design import expand_absorbed
from wilks.problems.regression.partial.problem import is_constant_within
from wilks.terms.fixed_effects import find_between_parameters
from wilks.terms.linear import DenseLinearTerm, SparseLinearTerm
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.random import MIN_GROUPS, describe_few_levels, validate_grouping
from wilks.terms.random_effects import (
    GroupingFactor,
    RandomSlopes,
    build_grouping_factors,
    build_root_indices,
)

MAX_DENSE_VALUES, MAX_FIXED_COEFFICIENTS = 1e8, 2000
"""The limits on rows times fixed coefficients and on the latter, since whitened rows are dense."""

MAX_CROSSED_EFFECTS = 6000
"""The limit on connected effects beside the widest factor's, whose matrix is dense."""

MAX_DIFFERENCED_COEFFICIENTS = 100
"""With more, Laplace's information is the working model's, plus its dependence on θ."""

MAX_QUADRATURE_ERROR = 0.25
"""In standard errors. A larger change at the most nodes gets a notice."""

EDF_TOLERANCE, MAX_SMOOTHING_ITERATIONS = 1e-3, 100
"""The change in edf below which the smoothing parameters have converged."""


class UnsupportedMixedModelError(UnsupportedError):
    """The marginal likelihood cannot serve a model, whose random intercepts can be penalized."""


@dataclass(frozen=True)
class MixedFitter:
    """The random terms of a frame, from which each design of the fixed terms is fitted."""

    family: Family
    factors: Sequence[GroupingFactor]
    rows: Sequence[FactorColumns]
    unidentified: frozenset[str]
    needs_plug_in_df: bool

    def fit_design(self, design: ModelMatrix, sample: Sample) -> RegressionSolution[MixedProblem]:
        """Fit the model, doubling each default basis while it is too small."""
        while True:
            size = design.predictor.size
            if not 0 < size <= MAX_FIXED_COEFFICIENTS or size * design.size > MAX_DENSE_VALUES:
                raise UnsupportedMixedModelError(
                    f"A mixed model takes 1 to {MAX_FIXED_COEFFICIENTS:,} fixed coefficients, and "
                    f"{MAX_DENSE_VALUES:,.0f} times the rows, but has {size:,} and "
                    f"{design.size:,} rows. Make a wide factor random."
                )
            fitted = self._fit_at_size(design, sample)
            # In other families the residuals at the effects' modes have a nonzero mean, which looks
            # like lack of fit. Their bases have grown in the fit without random effects.
            changes = self.family.quadratic and grow_bases(fitted.problem, fitted.point)
            if not changes:
                return fitted
            design = fitted.problem.design.replace_terms(changes)

    def _fit_at_size(self, design: ModelMatrix, sample: Sample) -> RegressionSolution[MixedProblem]:
        # The fit without random effects checks the columns, and gives the start.
        fixed, point, _ = fit_family(self.family, expand_absorbed(design), sample)
        if fixed.firth:
            raise UnsupportedMixedModelError(
                "The fixed terms separate the response, so the likelihood has no maximum. Merge "
                "levels, or keep only random intercepts, with which Firth's fit is available."
            )
        if fixed.is_exact(point) and not self.family.known_dispersion:
            raise UnsupportedMixedModelError(
                "The fixed terms fit the response exactly, so nothing varies between groups. "
                "Remove the random terms."
            )
        if not fixed.design.predictor.linear:
            design, solution = fit_random_parameters(fixed, point.coef, self.factors, self.rows)
            problem = self._build_problem(replace(fixed, design=design), solution, np.empty(0))
            point = problem.evaluate(solution.maximum.coef)
            return RegressionSolution(problem, point, tuple(_list_notices(problem)))
        factors, likelihood, columns, parameters = self._build_likelihood(fixed, point)
        penalty, smoothing_parameters = fixed.design.predictor.penalty, fixed.smoothing_parameters
        for iteration in range(MAX_SMOOTHING_ITERATIONS):
            likelihood.penalty = penalty.to_dense(smoothing_parameters)
            maximum, information = maximize_likelihood(likelihood, parameters, iteration > 0)
            size, parameters = likelihood.coef_count, maximum.parameters
            if 0 < size <= MAX_DIFFERENCED_COEFFICIENTS and not penalty.parameter_count:
                information = compute_information(likelihood, maximum, is_exact=True)
            elif size:
                information = compute_information(likelihood, maximum)
            solution = MixedSolution(factors, likelihood, maximum, information, columns)
            problem = self._build_problem(fixed, solution, smoothing_parameters)
            point = problem.evaluate(maximum.coef)
            if (smoothing_parameters := _update_smoothing(problem, point, iteration)) is None:
                return RegressionSolution(problem, point, tuple(_list_notices(problem)))
        raise ConvergenceError(
            "The smoothing parameters did not converge beside the random effects. Fix them with "
            "sp=, or use a smaller k."
        )

    def _build_likelihood(
        self, fixed: PenalizedProblem, point: Point
    ) -> tuple[list[GroupingFactor], MarginalLikelihood, Array, Array]:
        """Return the standardized factors, the likelihood with its columns, and a start."""
        design, sample, coef = fixed.design, fixed.sample, point.coef
        jacobian, eta = design.evaluate_block(slice(0, design.size), coef)
        is_dense = len(jacobian.dense) == len(coef) and not jacobian.layout.segments
        columns = jacobian.dense if is_dense else jacobian.dot(np.eye(len(coef)))
        weights = np.ones(design.size) if sample.total_weight is None else sample.total_weight
        dispersion = 1.0
        if not self.family.quadratic:
            dispersion = fixed.estimate_dispersion(point)
            information = fixed.family.derivatives(sample.y, eta, observed=False).weight
            weights = weights * information / dispersion
        pairs = list(zip(self.factors, self.rows, strict=True))
        factors = [factor.learn_transform(rows.values, weights) for factor, rows in pairs]
        matrix = EffectMatrix([f.standardize(r) for f, r in zip(factors, self.rows, strict=True)])
        if matrix.coupling and matrix.coupling.blocks.entry_count > MAX_CROSSED_EFFECTS**2:
            raise FormulaError(
                f"The model has {matrix.coupling.blocks.max_size:,} crossed random effects beside "
                f"those of '{factors[0].name}', and the limit is {MAX_CROSSED_EFFECTS:,}. Use "
                "fixed effects after '|', or several columns in `cluster`."
            )
        pattern = RootPattern(build_root_indices(factors))
        theta = pattern.is_diagonal.astype(float)
        if self.family.quadratic:
            columns = np.vstack([columns, sample.y - eta])
            df = max(1.0, fixed.nobs - len(coef) + design.predictor.penalty.rank)
            return (
                factors,
                LinearLikelihood(matrix, pattern, columns, weights, coef, df),
                columns,
                theta,
            )
        is_low_dimensional = len(factors) == 1 and len(factors[0].names) in NODE_COUNTS
        likelihood_class = QuadratureLikelihood if is_low_dimensional else LaplaceLikelihood
        likelihood = likelihood_class(matrix, pattern, columns, design.offset, sample, self.family)
        shape = likelihood.find_shape_start(fixed.family, dispersion)
        return factors, likelihood, columns, np.r_[coef, theta, shape]

    def _build_problem(
        self, fixed: PenalizedProblem, solution: MixedSolution, smoothing_parameters: Array
    ) -> MixedProblem:
        family, likelihood = self.family, solution.likelihood
        if isinstance(likelihood, LaplaceLikelihood):
            family = likelihood.resolve_family(solution.parameters)[0]
            is_shape_open = isinstance(family, NegativeBinomial) and likelihood.has_shape
            if is_shape_open and abs(solution.parameters[-1]) < ZERO_ROOT:
                family = NegativeBinomial(np.inf)
        sample, working = fixed.sample, solution.build_working_rows()
        if isinstance(design := sample.sampling_design, CrossedFactors):
            weights = likelihood.weights * (1 if working.weights is None else working.weights)
            design = design.with_grams(solution, working.columns, weights)
            sample = replace(sample, sampling_design=design)
        return MixedProblem(
            fixed.design,
            sample,
            FamilyObjective(family),
            smoothing_parameters,
            unidentified=self.unidentified,
            solution=solution,
            working=working,
            needs_plug_in_df=self.needs_plug_in_df,
            refit_design=self.fit_design,
        )


def _update_smoothing(problem: MixedProblem, point: Point, iteration: int) -> Array | None:
    """Return REML's smoothing parameters at the present variances, or None if they are those."""
    penalty, old = problem.design.predictor.penalty, problem.smoothing_parameters
    if not penalty.is_free.any():
        return None
    restricted = RestrictedLikelihood(point, penalty, problem.nobs, not problem.family.quadratic)
    if iteration < 2:
        new = restricted.search_globally(old, penalty.is_free, approximate=False)
    else:
        new = restricted.minimize(old, penalty.is_free)
    inverse = problem.with_smoothing_parameters(new, point)[1].inverse
    changes = penalty.compute_removed_edf(new, inverse) - penalty.compute_removed_edf(
        old, point.inverse
    )
    if np.abs(changes).max() < EDF_TOLERANCE * (1 + iteration):
        return None
    # Sparse binary data can make the updates cycle.
    return new if iteration < MAX_SMOOTHING_ITERATIONS // 5 else np.sqrt(old * new)


def _list_notices(problem: MixedProblem) -> list[str]:
    coarse = (factor for factor in problem.solution.factors if len(factor.levels) < MIN_GROUPS)
    notices = [describe_few_levels(factor.terms[0].label, len(factor.levels)) for factor in coarse]
    likelihood = problem.solution.likelihood
    if isinstance(likelihood, QuadratureLikelihood) and likelihood.error > MAX_QUADRATURE_ERROR:
        notices.append(
            f"The quadrature is inaccurate: its last refinement moved the estimates by "
            f"{likelihood.error:.2g} standard errors. Most groups have a constant response."
        )
    is_poisson = isinstance(problem.family, NegativeBinomial) and problem.family.shape == np.inf
    return notices + [POISSON_NOTICE.format(name="poisson")] * is_poisson


def fit_mixed_design(
    family: Family,
    parameters: Collection[str],
    frame: ModelFrame,
    design: ModelMatrix,
    sample: Sample,
) -> RegressionSolution[MixedProblem]:
    """Fit the fixed terms of ``design`` beside the random terms of the frame's formula."""
    factors = build_grouping_factors(frame, sample.count, parameters)
    specs, unidentified = list_linear_specs(design), set[str]()
    for factor in factors:
        for term in factor.terms:
            is_intercept = term.names[0] == "Intercept"
            validate_grouping(term.label, factor.variable, frame, specs, is_intercept)
            is_saturated = len(term.names) * len(factor.levels) >= sample.nobs
            has_residual = not family.known_dispersion and sample.precision is None
            if is_saturated and has_residual and isinstance(term, RandomSlopes):
                raise IdentificationError(
                    f"{term.label} has an effect for every row, so its variance is confounded with "
                    "the residual's. Name the column that labels the groups, or remove a slope."
                )
        if len(factor.levels) < MIN_GROUPS:
            unidentified |= {"Intercept", *factor.names}
            unidentified |= find_between_parameters(factor.variable, specs, frame)
    groups = [frame.factor(factor.variable) for factor in factors]
    if len(family.limits) == 2 and sample.is_binary:
        for factor, group in zip(factors, groups, strict=True):
            is_constant = is_constant_within(sample.y, group.codes)
            if is_constant and factor.names[0] == "Intercept":
                raise IdentificationError(
                    f"The response is constant within every level of '{factor.name}', so the "
                    "variance of its effects has no finite estimate. Use one row for each level, "
                    "or `cluster` in place of the random term."
                )
    sample = cluster_crossed_factors(sample, frame, groups)
    cluster, is_implicit = sample.cluster, has_implicit_clusters(sample)
    is_within_units = (is_implicit and len(groups) == 1) or (
        cluster is not None and all(is_nested(each, cluster) for each in groups)
    )
    is_intercepts = all(factor.names == ["Intercept"] for factor in factors)
    is_crossed = "cluster" in frame.roles and cluster is not None and not is_within_units
    if is_crossed and is_intercepts and family.quadratic:
        # Whitened residuals overstate a shock to clusters that cut across the groups. Penalized
        # intercepts have the same REML estimates, and a sandwich without that excess.
        raise UnsupportedMixedModelError("The clusters do not contain the groups.")
    rows = [factor.read(frame) for factor in factors]
    fitter = MixedFitter(family, factors, rows, frozenset(unidentified), not is_within_units)
    return fitter.fit_design(design, sample)


def list_linear_specs(design: ModelMatrix) -> list[ColumnSpec]:
    specs: list[ColumnSpec] = []
    for term in design.predictor.terms:
        if isinstance(term, DenseLinearTerm):
            specs += term.specs
        elif isinstance(term, SparseLinearTerm):
            specs.append(term.spec)
    return specs
