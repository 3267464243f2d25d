"""A fitted mixed model: its predictions, its random effects and its likelihood."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from wilks.arrays import Array, Indices
from wilks.errors import ConvergenceError, suppress_notices
from wilks.fitting.mixed.laplace import LaplaceLikelihood
from wilks.fitting.mixed.optimizer import maximize_likelihood
from wilks.formula.frame import ModelFrame
from wilks.linalg.effect_matrix import EffectMatrix
from wilks.linalg.jacobian_block import JacobianBlock
from wilks.losses.binomial import Binomial
from wilks.losses.family import Family
from wilks.losses.gamma import Gamma
from wilks.losses.gaussian import Gaussian
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.losses.poisson import Poisson
from wilks.model import Model, TestResult
from wilks.options import remove_spaces
from wilks.problems.regression.mixed.components import VarianceProfiler
from wilks.problems.regression.mixed.fitting import UnsupportedMixedModelError, fit_mixed_design
from wilks.problems.regression.mixed.nonlinear import linearize_rows
from wilks.problems.regression.mixed.problem import MixedProblem
from wilks.problems.regression.mixed.solution import MixedSolution
from wilks.problems.regression.model import RegressionModel, fit_regression
from wilks.problems.regression.sieve_path import fit_basis_sizes
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.random import is_random_intercept
from wilks.terms.random_effects import find_random_parameters
from wilks.terms.summands import Summand


class ConditionalMatrix(ModelMatrix):
    """The fixed terms plus the predicted random effects.

    With ``is_profiled`` the effects follow the coefficients, so that the Jacobian is x − z·∂b/∂β.
    """

    def __init__(
        self, fixed: ModelMatrix, solution: MixedSolution, effects: EffectMatrix, is_profiled: bool
    ) -> None:
        super().__init__(fixed.predictor, fixed.inputs, fixed.offset, fixed.size)
        self.solution, self.effects, self.is_profiled = solution, effects, is_profiled

    def take(self, rows: Indices) -> ConditionalMatrix:
        effects = self.effects.take(rows)
        return ConditionalMatrix(super().take(rows), self.solution, effects, self.is_profiled)

    def evaluate_block(self, rows: slice, coef: Array) -> tuple[JacobianBlock, Array]:
        (jacobian, eta), solution = super().evaluate_block(rows, coef), self.solution
        scale = partial(solution.matrix.transform_effects, solution.maximum.factorization.roots)
        effects = self.effects.sparse if len(eta) == self.size else self.effects.sparse[rows]
        if not self.is_profiled:
            return jacobian, eta + effects @ scale(solution.maximum.effects)
        columns = jacobian.dot(np.eye(len(coef))) - (effects @ scale(solution.mode_slopes)).T
        return JacobianBlock.from_dense(columns), eta + effects @ scale(
            solution.compute_modes(coef)
        )

    def predict(self, coef: Array) -> Array:
        solution, fixed = (
            self.solution,
            ModelMatrix(self.predictor, self.inputs, self.offset, self.size),
        )
        roots, modes = solution.maximum.factorization.roots, solution.compute_modes(coef)
        return fixed.predict(coef) + self.effects.sparse @ solution.matrix.transform_effects(
            roots, modes
        )


@dataclass(eq=False, kw_only=True)
class MixedModel(RegressionModel):
    """A regression with its random effects integrated out of the likelihood."""

    problem: MixedProblem

    @property
    def solution(self) -> MixedSolution:
        return self.problem.solution

    @cached_property
    def profiler(self) -> VarianceProfiler:
        return VarianceProfiler(self.solution, self.sample.count)

    @cached_property
    def model_matrix(self) -> ConditionalMatrix:
        return ConditionalMatrix(self.problem.design, self.solution, self.solution.matrix, True)

    def build_model_matrix(
        self, frame: ModelFrame, *, is_profiled: bool = True
    ) -> ConditionalMatrix:
        effects = EffectMatrix(
            [each.standardize(each.read(frame)) for each in self.solution.factors]
        )
        return ConditionalMatrix(
            super().build_model_matrix(frame), self.solution, effects, is_profiled
        )

    def build_effect_matrix(self, frame: ModelFrame, *, is_sampled: bool) -> ConditionalMatrix:
        return self.build_model_matrix(frame, is_profiled=is_sampled)

    def summands(self) -> Iterator[Summand]:
        yield from super().summands()
        for factor, effects in zip(self.solution.factors, self._effects, strict=True):
            yield from factor.list_summands(effects)

    def split_random_summands(self) -> tuple[list[Summand], list[Summand]]:
        kept, omitted = list[Summand](), list[Summand]()
        parts = zip(self.solution.factors, self.solution.matrix.factors, self._effects, strict=True)
        for factor, rows, effects in parts:
            counts = np.bincount(rows.codes)
            # A level with no more rows than effects can reproduce their responses. The effects sum
            # to zero, so the others would give away a single withheld level.
            count = np.count_nonzero(counts <= len(factor.names))
            is_withheld = np.argsort(np.argsort(counts, kind="stable")) < count + (count == 1)
            kept += factor.list_summands(effects * ~is_withheld)
            if count:
                omitted += factor.list_summands(np.pi * np.broadcast_to(is_withheld, effects.shape))
        return kept, omitted

    @property
    def _effects(self) -> list[Array]:
        return self.solution.compute_effects(self.point.coef)

    def compute_new_variances(self, matrix: ModelMatrix) -> Array:
        """Return each row's residual variance, plus that of its effects in any new levels."""
        assert isinstance(matrix, ConditionalMatrix)
        maximum, variances = self.solution.maximum, np.ones(matrix.size)
        for root, rows in zip(maximum.factorization.roots, matrix.effects.factors, strict=True):
            variances += np.square(root.T @ rows.values).sum(axis=0) * (rows.codes < 0)
        return maximum.dispersion * variances

    def tabulate_random_effects(self) -> dict[str, pd.DataFrame]:
        solution, tables = self.solution, {}
        blocks = solution.maximum.factorization.level_covariances
        roots = solution.compute_roots(solution.parameters)
        for factor, effects, root, block in zip(
            solution.factors, self._effects, roots, blocks, strict=True
        ):
            variances = solution.maximum.dispersion * np.einsum("ja,abg,jb->jg", root, block, root)
            columns = [*factor.names, *(f"std_error[{name}]" for name in factor.names)]
            values, index = (
                np.vstack([effects, np.sqrt(variances)]),
                pd.Index(factor.levels, name=factor.name),
            )
            tables[factor.name] = pd.DataFrame(values.T, index, columns)
        return tables

    def summarize_curves(self) -> dict[str, dict[str, float]]:
        rows, solution = super().summarize_curves(), self.solution
        blocks = solution.maximum.factorization.level_covariances
        roots, slopes = solution.compute_roots(solution.parameters), solution.mode_slopes
        # The fixed coefficients take this much of each effect's degrees of freedom.
        shared = solution.matrix.split_factors(
            (self.point.inverse.solve(slopes) * slopes).sum(axis=1)
        )
        for factor, root, block, taken in zip(solution.factors, roots, blocks, shared, strict=True):
            edf = (1 - np.einsum("jjg->jg", block) - taken).sum(axis=1)
            for term, part in factor.term_slices.items():
                size = len(term.names) * len(factor.levels)
                rows[term.label] = {"k": size, "edf": max(0.0, float(edf[part].sum()))}
                if len(term.names) == 1:
                    variance = solution.maximum.dispersion * root[part.start] @ root[part.start]
                    rows[term.label]["std_dev"] = float(np.sqrt(variance))
        labels = [special.label for special in self.formula.specials if special.kind == "re"]
        return {k: row for k, row in rows.items() if k not in labels} | {k: rows[k] for k in labels}

    def find_small_bases(self) -> tuple[str, ...]:
        """Only Gaussian residuals have mean zero at the effects' modes, as the check assumes."""
        return super().find_small_bases() if self.problem.family.quadratic else ()

    def compute_random_edf(self) -> float:
        rows, factors = self.summarize_curves(), self.solution.factors
        return sum(rows[term.label]["edf"] for factor in factors for term in factor.terms)

    def compute_log_likelihood(self) -> float:
        """REML's criterion for least squares without penalties, as in lme4."""
        maximum, sample, predictor = self.solution.maximum, self.sample, self.predictor
        penalty = maximum.coef @ self.solution.likelihood.penalty @ maximum.coef
        if not self.family.quadratic:
            return float(maximum.value + penalty / 2)
        log_weights = 0.0 if sample.precision is None else np.log(sample.precision)
        constant = float(np.sum(log_weights * (1 if sample.count is None else sample.count))) / 2
        names = list(predictor.parameters)
        if len(names) == predictor.size and not predictor.penalty.parameter_count:
            # REML's determinant depends on the units of the coefficients.
            gradients = [predictor.evaluate_standardized(name, maximum.coef)[1] for name in names]
            return float(maximum.value + constant + np.linalg.slogdet(gradients)[1])
        deviance = sample.nobs * np.log(2 * np.pi * maximum.dispersion)
        deviance += (
            maximum.factorization.log_determinant - 2 * self.point.criterion / maximum.dispersion
        )
        return float(constant - deviance / 2)

    def test_curve(self, term: str, null: str, reps: int, seed: int | None) -> TestResult | None:
        """The likelihood ratio of a random term, against an equal mixture of two χ² laws."""
        solution, likelihood = self.solution, copy.copy(self.solution.likelihood)
        pairs = zip(solution.factors, likelihood.pattern.indices, strict=True)
        entries = [
            indices[part, part]
            for factor, indices in pairs
            for each, part in factor.term_slices.items()
            if remove_spaces(each.label) == remove_spaces(term)
        ]
        if not entries or null != "constant":
            return None
        is_removed = np.isin(np.arange(likelihood.pattern.size), entries[0])
        start = np.delete(
            solution.maximum.parameters, likelihood.coef_count + np.flatnonzero(is_removed)
        )
        likelihood.pattern = likelihood.pattern.remove_parameters(is_removed)
        reduced = maximize_likelihood(likelihood, start, True).evaluation
        statistic, df = (
            max(0.0, 2 * (solution.maximum.value - reduced.value)),
            int(is_removed.sum()),
        )
        is_zero = not solution.parameters[solution.likelihood.theta_slice][is_removed].any()
        p_value = (
            1.0 if is_zero else (chdtrc(df, statistic) + (df > 1 and chdtrc(df - 1, statistic))) / 2
        )
        method = "restricted " * self.family.quadratic + "likelihood ratio"
        return TestResult(f"{term} has no variance", method, statistic, df, float(p_value))

    def refit_basis_sizes(self, term: str, sizes: Sequence[int] | None) -> Mapping[int, Model]:
        fits = fit_basis_sizes(self.problem, term, sizes, self.problem.refit_design)
        return {
            k: replace(self, problem=f.problem, point=f.point, notices=f.notices)
            for k, f in fits.items()
        }


@dataclass(eq=False, kw_only=True)
class NonlinearMixedModel(MixedModel):
    """Its ``nl()`` term holds the predicted effects, about which its matrices are linearized."""

    @cached_property
    def model_matrix(self) -> ConditionalMatrix:
        return self._add_effects(self.problem.design, self.solution.matrix, True)

    def build_model_matrix(
        self, frame: ModelFrame, *, is_profiled: bool = True
    ) -> ConditionalMatrix:
        design, factors = (
            ModelMatrix.from_frame(self.problem.design.predictor, frame),
            self.solution.factors,
        )
        with suppress_notices():
            rows = [factor.read(frame) for factor in factors]
        rows = linearize_rows(design, self.solution.maximum.coef, factors, rows)[2]
        effects = EffectMatrix([f.standardize(each) for f, each in zip(factors, rows, strict=True)])
        return self._add_effects(design, effects, is_profiled)

    def _add_effects(
        self, design: ModelMatrix, effects: EffectMatrix, is_profiled: bool
    ) -> ConditionalMatrix:
        maximum = self.solution.maximum
        included = effects.sparse @ effects.transform_effects(
            maximum.factorization.roots, maximum.effects
        )
        offset = (0 if design.offset is None else design.offset) - included
        design = ModelMatrix(design.predictor, design.inputs, offset, design.size)
        return ConditionalMatrix(design, self.solution, effects, is_profiled)


def fit_mixed_model(
    frame: ModelFrame, family: Family, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> RegressionModel:
    """Fit by the marginal likelihood. Random intercepts that it cannot serve are penalized."""
    try:
        _validate_model(frame, family, start)
        model = fit_regression(
            frame, family, start, bounds, partial(fit_mixed_design, family, start), True
        )
    except (UnsupportedMixedModelError, ConvergenceError) as error:
        # Without noise within groups REML has no maximum, but a bounded penalty has a limit.
        if isinstance(error, ConvergenceError) and not family.quadratic:
            raise
        if not all(is_random_intercept(s) for s in frame.formula.specials if s.kind == "re"):
            raise
        return fit_regression(frame, family, start, bounds)
    model_class = MixedModel if model.predictor.linear else NonlinearMixedModel
    mixed = model_class(**{field.name: getattr(model, field.name) for field in fields(model)})
    likelihood = mixed.solution.likelihood
    method = "REML"
    if isinstance(likelihood, LaplaceLikelihood):
        method = f"maximum likelihood, by {likelihood.method}"
    groups = ", ".join(f"{f.name} ({len(f.levels):,} levels)" for f in mixed.solution.factors)
    mixed.summary_fields |= {"Random effects": f"{groups}; {method}"}
    return mixed


def _validate_model(frame: ModelFrame, family: Family, start: Mapping[str, Any]) -> None:
    """Raise `UnsupportedMixedModelError` for what the marginal likelihood does not cover."""
    formula, weights = frame.formula, frame.get_extra_numeric("sampling_weights")
    kinds = {special.kind for special in formula.specials}
    has_likelihood = isinstance(family, Gaussian | Binomial | Poisson | Gamma | NegativeBinomial)
    has_weights = (
        weights is not None and np.ptp(weights[weights != 0] if weights.any() else weights) > 0
    )
    features = {
        f"family {family}": not has_likelihood or getattr(family, "is_constrained", False),
        "sampling weights": has_weights
        or not {*frame.roles}.isdisjoint(("fpc", "replicate_weights")),
        "index()": "index" in kinds,
        "nl(), unless they are those of its parameters in a gaussian fit": "nl" in kinds
        and not (family.quadratic and find_random_parameters(formula, start)),
        "sp= in re()": any(s.kind == "re" and "sp" in s.options for s in formula.specials),
        "a model without fixed terms": not (formula.intercept or formula.linear or kinds - {"re"}),
    }
    for feature in (name for name, is_used in features.items() if is_used):
        raise UnsupportedMixedModelError(
            f"Random slopes and random smooths are not available with {feature}. Use (1 | g), "
            "whose default intervals allow for slopes that vary."
        )
