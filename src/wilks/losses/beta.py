"""Continuous proportions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, logit

from wilks.arrays import Array
from wilks.errors import DataError
from wilks.losses.family import Derivatives, Response
from wilks.losses.multiple import BoundaryFit, MultiPredictorFamily, stack_start
from wilks.losses.special import compute_expit, compute_trigamma

MAX_LOG_PRECISION = 25
"""Beyond this the precision has diverged: the log likelihood keeps only a few digits."""


@dataclass(frozen=True)
class Beta(MultiPredictorFamily):
    """Beta regression, with predictors for logit(μ) and the log of the precision φ.

    The variance is μ(1 − μ)/(1 + φ).

    Examples
    --------
    >>> print(Beta())
    beta (logit link)
    """

    name = "beta"
    link = "logit"
    extra_predictors = ("precision",)
    natural_parameters = frozendict(precision=np.exp)
    reports_observed_information = False
    mean_range = (0.0, 1.0)

    def derivatives(
        self, y: Array, eta: Array, *, observed: bool = True, slope: bool = False
    ) -> Derivatives:
        precision, mean = np.exp(eta[1]), compute_expit(eta[0])
        shapes = precision * np.array([mean, compute_expit(-eta[0])])
        logs, rate = np.array([np.log(y), np.log1p(-y)]), mean * shapes[1]
        criterion = gammaln(precision) + ((shapes - 1) * logs - gammaln(shapes)).sum(axis=0)
        shape_scores = logs - digamma(shapes) + digamma(precision)
        score = np.array(
            [rate * (shape_scores[0] - shape_scores[1]), (shapes * shape_scores).sum(0)]
        )
        trigamma = compute_trigamma(shapes)
        scaled = shapes * trigamma
        mean_weight, cross = rate**2 * trigamma.sum(axis=0), rate * (scaled[0] - scaled[1])
        precision_weight = (shapes * scaled).sum(0) - precision**2 * compute_trigamma(precision)
        weight = np.array([[mean_weight, cross], [cross, precision_weight]])
        if observed:
            weight -= [[score[0] * (1 - 2 * mean), score[0]], score]
        return Derivatives(criterion, score, weight)

    def mean(self, eta: Array) -> Array:
        return compute_expit(eta[0])

    def start(self, y: Array) -> tuple[Array, Array]:
        mean = y.mean()
        variance = mean * (1 - mean)
        precision = max(variance / y.var() - 1, 0.1)
        location = logit((3 * y + mean) / 4), variance * (1 + precision)
        return stack_start(len(y), location, (np.log(precision), 0.5))

    def find_boundary(self, y: Array, eta: Array) -> BoundaryFit | None:
        if eta[1].max() > MAX_LOG_PRECISION:
            raise DataError(
                "The model fits some rows exactly, so their precision tends to infinity and the "
                "beta likelihood has no maximum. Remove terms, or merge rare levels."
            )
        return None

    def response(
        self, values: Array, levels: tuple[str, ...] | None, trials: Array | None, label: str
    ) -> Response:
        y = super().response(values, levels, trials, label).values
        requirement = "values strictly between 0 and 1 (the binomial family takes 0 and 1 too)"
        self.validate_range((y <= 0) | (y >= 1), y, label, requirement)
        if y.min() == y.max():
            raise DataError(f"The response '{label}' is the same in every row. Check its coding.")
        return Response(y)
