"""The fits of the families that need more than Newton's method on their loss."""

from functools import singledispatch

from wilks.fitting.fit import fit_model
from wilks.fitting.problem import RegressionSolution
from wilks.fitting.sample import Sample
from wilks.losses.binomial import Binomial
from wilks.losses.family import Family
from wilks.losses.huber import Huber
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.losses.partial import ConditionalLogistic, Cox
from wilks.losses.quantile import Quantile
from wilks.objectives.objective import FamilyObjective
from wilks.problems.regression.families.huber import fit_huber
from wilks.problems.regression.families.negative_binomial import fit_negative_binomial
from wilks.problems.regression.families.quantile import fit_quantile
from wilks.problems.regression.families.risk import fit_risk
from wilks.problems.regression.partial.conditioning import fit_binomial
from wilks.problems.regression.partial.fitting import fit_conditional_logistic, fit_cox
from wilks.problems.regression.problem import RegressionProblem
from wilks.terms.model_matrix import ModelMatrix


@singledispatch
def fit_family(family: Family, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    return fit_model(RegressionProblem.from_objective(design, sample, FamilyObjective(family)))


@fit_family.register
def _fit_binomial(family: Binomial, design: ModelMatrix, sample: Sample) -> RegressionSolution:
    fit = fit_risk if family.is_constrained else fit_binomial
    return fit(family, design, sample)


fit_family.register(ConditionalLogistic, fit_conditional_logistic)
fit_family.register(Cox, fit_cox)
fit_family.register(Huber, fit_huber)
fit_family.register(NegativeBinomial, fit_negative_binomial)
fit_family.register(Quantile, fit_quantile)
