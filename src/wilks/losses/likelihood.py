"""From a family's criterion to its log likelihood, with the conventions of R's ``logLik``."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from wilks.arrays import Array
from wilks.errors import UnsupportedError
from wilks.losses.binomial import Binomial
from wilks.losses.family import Family
from wilks.losses.gamma import Gamma
from wilks.losses.gaussian import Gaussian
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.losses.partial import PartialFamily
from wilks.losses.poisson import Poisson
from wilks.losses.quantile import Quantile


class LikelihoodRows(NamedTuple):
    """Each row's response, variance weight, frequency weight and, if given, trials."""

    y: Array
    precision: Array
    frequency: Array
    trials: Array | None

    def compute_total(self, values: Array) -> float:
        """Return the sum of ``values`` under the variance and frequency weights."""
        return float(values @ (self.precision * self.frequency))


@singledispatch
def compute_log_likelihood(family: Family, criterion: float, rows: LikelihoodRows) -> float:
    """Return the log likelihood from the weighted sum of the rows' criteria.

    A dispersion that is no coefficient is at its maximum likelihood estimate, as in R.
    """
    if isinstance(family, MultiPredictorFamily):
        return criterion
    raise UnsupportedError(
        f"The {family.name} family defines no likelihood. Compare fits with `test`, or by the "
        "errors of `predict`."
    )


@compute_log_likelihood.register
@np.errstate(divide="ignore")
def _complete_gaussian(family: Gaussian, criterion: float, rows: LikelihoodRows) -> float:
    row_count = rows.frequency.sum()
    variance = abs(2 * criterion) / row_count
    log_precision = np.log(rows.precision) @ rows.frequency
    return float(log_precision - row_count * (np.log(2 * np.pi * variance) + 1)) / 2


@compute_log_likelihood.register
def _complete_binomial(family: Binomial, criterion: float, rows: LikelihoodRows) -> float:
    # Without `trials`, the variance weights of proportions are their trials.
    trials, repeats = rows.precision, rows.frequency
    if rows.trials is not None:
        trials, repeats = rows.trials, rows.frequency * rows.precision
    log_choices = -np.log1p(trials) - betaln(trials * rows.y + 1, trials * (1 - rows.y) + 1)
    return criterion + float(log_choices @ repeats)


@compute_log_likelihood.register
def _complete_partial(family: PartialFamily, criterion: float, rows: LikelihoodRows) -> float:
    return criterion


@compute_log_likelihood.register
def _complete_poisson(family: Poisson, criterion: float, rows: LikelihoodRows) -> float:
    y = rows.y
    return criterion + rows.compute_total(xlogy(y, y) - y - gammaln(y + 1))


@compute_log_likelihood.register
def _complete_negative_binomial(
    family: NegativeBinomial, criterion: float, rows: LikelihoodRows
) -> float:
    y, shape = rows.y, family.shape
    if shape is None or np.isinf(shape):
        return _complete_poisson(family, criterion, rows)
    log_choices = -np.log(y + shape) - betaln(y + 1, shape)
    saturated = log_choices + xlogy(y, y / (y + shape)) - xlog1py(shape, y / shape)
    return criterion + rows.compute_total(saturated)


@compute_log_likelihood.register
def _complete_gamma(family: Gamma, criterion: float, rows: LikelihoodRows) -> float:
    if criterion >= 0:
        return np.inf
    shape = float(rows.precision @ rows.frequency) / (-2 * criterion)
    constant = shape * np.log(shape) - shape - gammaln(shape)
    return shape * criterion + rows.compute_total(constant - np.log(rows.y))


@compute_log_likelihood.register
@np.errstate(divide="ignore")
def _complete_quantile(family: Quantile, criterion: float, rows: LikelihoodRows) -> float:
    """That of the asymmetric Laplace distribution, as in quantreg."""
    row_count, level = rows.frequency.sum(), family.level
    return float(row_count * (np.log(level * (1 - level) * row_count / np.abs(criterion)) - 1))
