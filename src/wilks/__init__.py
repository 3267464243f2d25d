"""Semiparametric regression and M-estimation with intervals that cover."""

# Each name loads on first use, since NumPy, pandas and Numba take most of a second.
lazy from wilks import datasets, study, theory
lazy from wilks.api import fit, load
lazy from wilks.causal_api import discontinuity, event_study, treatment_effect
lazy from wilks.comparison import compare
lazy from wilks.custom import maximize, solve
lazy from wilks.errors import (
    ConvergenceError,
    DataError,
    FormulaError,
    IdentificationError,
    OptionError,
    UnsupportedError,
    WilksError,
    WilksWarning,
)
lazy from wilks.inference.region import Region
lazy from wilks.losses.beta import Beta
lazy from wilks.losses.binomial import Binomial
lazy from wilks.losses.categorical import Multinomial, Ordinal
lazy from wilks.losses.censored import LogLogistic, LogNormal, Tobit, Weibull
lazy from wilks.losses.gamma import Gamma
lazy from wilks.losses.gaussian import Gaussian
lazy from wilks.losses.huber import Huber
lazy from wilks.losses.negative_binomial import NegativeBinomial
lazy from wilks.losses.partial import ConditionalLogistic, Cox
lazy from wilks.losses.poisson import Poisson
lazy from wilks.losses.quantile import Quantile
lazy from wilks.losses.tweedie import Tweedie
lazy from wilks.losses.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
lazy from wilks.model import TestResult
lazy from wilks.nonregular.changepoint import ChangePoint, changepoint
lazy from wilks.nonregular.lasso.estimator import lasso
lazy from wilks.nonregular.lasso.result import LassoFit
lazy from wilks.nonregular.max_score import MaxScore, max_score
lazy from wilks.nonregular.modal_interval import ModalInterval, modal_interval
lazy from wilks.nonregular.result import NonregularFit
lazy from wilks.report.comparison import Comparison
lazy from wilks.report.diagnosis import Diagnosis
lazy from wilks.report.summary import Summary
lazy from wilks.report.table import Table
lazy from wilks.result import Fit
lazy from wilks.study.results import Study

__all__ = [
    "Beta",
    "Binomial",
    "ChangePoint",
    "Comparison",
    "ConditionalLogistic",
    "ConvergenceError",
    "Cox",
    "DataError",
    "Diagnosis",
    "Fit",
    "FormulaError",
    "Gamma",
    "Gaussian",
    "Huber",
    "IdentificationError",
    "LassoFit",
    "LogLogistic",
    "LogNormal",
    "MaxScore",
    "ModalInterval",
    "Multinomial",
    "NegativeBinomial",
    "NonregularFit",
    "OptionError",
    "Ordinal",
    "Poisson",
    "Quantile",
    "Region",
    "Study",
    "Summary",
    "Table",
    "TestResult",
    "Tobit",
    "Tweedie",
    "UnsupportedError",
    "Weibull",
    "WilksError",
    "WilksWarning",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
    "changepoint",
    "compare",
    "datasets",
    "discontinuity",
    "event_study",
    "fit",
    "lasso",
    "load",
    "max_score",
    "maximize",
    "modal_interval",
    "solve",
    "study",
    "theory",
    "treatment_effect",
]
