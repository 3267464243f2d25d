"""The efficient information and scores of any fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.inference.efficient import compute_efficient_scores, compute_identifiability
from wilks.parallel.threads import limit_blas_threads
from wilks.problem import Point, Problem, Target
from wilks.queries.labels import Targets
from wilks.result import Fit, get_model
from wilks.targets import find_targets


@dataclass(frozen=True)
class Efficiency:
    """What `efficiency` returns. The criterion is divided by the model's dispersion.

    Attributes
    ----------
    estimate : Series
        The targets at the maximizer.
    information : DataFrame
        D̆² = D² − AH⁻²Aᵀ, with the penalty.
    scores : DataFrame
        Each row's or cluster's efficient score ∇_θ − AH⁻²∇_η.
    variance : DataFrame
        V̆², from the centred scores, with no correction for leverage.
    misspecification : DataFrame
        B̆ = D̆⁻¹V̆²D̆⁻¹, which is near the identity for a correct model.
    identifiability : float
        ρ = |H⁻¹AᵀD⁻¹|, from 0 for targets orthogonal to the nuisance to 1 for aliased ones.
    """

    estimate: pd.Series
    information: pd.DataFrame
    scores: pd.DataFrame
    variance: pd.DataFrame
    misspecification: pd.DataFrame
    identifiability: float


def get_solution(fit: Fit) -> tuple[Problem, Point]:
    """The problem and maximizer of what must be a `Fit`."""
    if not isinstance(fit, Fit):
        raise OptionError(f"`fit` must be a Fit, as from wilks.fit, not a {type(fit).__name__}.")
    return fit.solution


def _stack_gradients(targets: list[Target], coef: Array) -> Array:
    return np.reshape([target.evaluate(coef)[1] for target in targets], (len(targets), len(coef)))


@limit_blas_threads()
def efficiency(fit: Fit, targets: Targets = None) -> Efficiency:
    """The objects of Andresen and Spokoiny (2014), Sections 2.1 and 2.2, at the maximizer.

    Parameters
    ----------
    targets : str or list of str, optional
        As in `Fit.table`, and taken together as the vector θ. All else is nuisance.

    Examples
    --------
    >>> import wilks
    >>> fit = wilks.fit("log(Ozone) ~ Solar.R + Wind + s(Temp)", wilks.datasets.airquality())
    >>> result = efficiency(fit, ["Solar.R", "Wind"])
    >>> result.scores.shape, round(result.identifiability, 1)
    ((111, 2), 1.0)
    """
    problem, point = get_solution(fit)
    selected = find_targets(problem, targets)
    names = pd.Index([target.name for target in selected])
    gradients = _stack_gradients(selected, point.coef)
    point = problem.with_expected_information(point)
    parts = compute_efficient_scores(problem, point, gradients)
    parameter_gradients = _stack_gradients(find_targets(problem, None), point.coef)
    return Efficiency(
        estimate=pd.Series([target.evaluate(point.coef)[0] for target in selected], names),
        information=pd.DataFrame(parts.information, names, names),
        scores=pd.DataFrame(parts.scores, get_model(fit).get_unit_labels(), names),
        variance=pd.DataFrame(parts.variance, names, names),
        misspecification=pd.DataFrame(parts.misspecification, names, names),
        identifiability=compute_identifiability(point, gradients, parameter_gradients),
    )
