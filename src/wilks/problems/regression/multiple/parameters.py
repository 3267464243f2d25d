"""The parameters of a family with several predictors, under the names that users know."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from wilks.arrays import Array
from wilks.losses.categorical import Multinomial, Ordinal
from wilks.losses.multiple import DIFFERENCE_STEP, MultiPredictorFamily
from wilks.problem import Target
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.predictor import Predictor
from wilks.terms.term import qualify_name

INTERCEPT = "Intercept"


def name_predictors(family: MultiPredictorFamily, design: ModelMatrix) -> ModelMatrix:
    """Return a newly built ``design`` with the names and pseudo-rows that ``family`` gives it."""
    old = design.predictor
    order, contrasts = old.order, old.contrasts
    if isinstance(family, Multinomial):
        terms = [term for term in old.terms if term.predictor_index == 0]
        names = {name: qualify_name(family.labels[1], name) for t in terms for name in t.names}
        for term in terms:
            term.assign_predictor(0, family.labels[1])
        order = tuple(names.get(name, name) for name in order)
        contrasts = tuple(c._replace(names=[names.get(n, n) for n in c.names]) for c in contrasts)
    predictor = Predictor(old.terms, old.offsets, order, contrasts, family.max_local_predictors)
    return ModelMatrix(predictor, design.inputs, design.offset, design.size)


@dataclass(frozen=True)
class DerivedTargets:
    """A predictor's parameters, without the ``replaced`` ones and with ``derived`` ones."""

    predictor: Predictor
    derived: dict[str, Callable[[], Target]]
    replaced: frozenset[str]

    def list_names(self) -> tuple[str, ...]:
        kept = (name for name in self.predictor.parameters if name not in self.replaced)
        return *kept, *self.derived

    def get_target(self, name: str) -> Target:
        return self.derived[name]() if name in self.derived else self.predictor.get_target(name)


def derive_parameters(
    family: MultiPredictorFamily, predictor: Predictor
) -> tuple[tuple[str, ...], DerivedTargets]:
    """Return the reported parameters, and the targets of all."""
    if isinstance(family, Ordinal):
        sources = [INTERCEPT, *(qualify_name(n, INTERCEPT) for n in family.extra_predictors)]
        names = [qualify_name("threshold", pair) for pair in family.thresholds]
        # Beside absorbed fixed effects, only the distances between thresholds are defined.
        pairs = zip(names, sources, strict=True) if INTERCEPT in predictor.names else ()
        derived = {
            name: partial(_build_threshold, predictor, name, source) for name, source in pairs
        }
        reported, replaced = [*derived], frozenset(sources)
    else:
        derived = {
            name: partial(_build_natural_target, predictor, name, function)
            for name, function in list_natural_parameters(family, predictor)
        }
        reported = [name for name in derived if name in family.constant_predictors]
        replaced = frozenset(qualify_name(name, INTERCEPT) for name in reported)
    kept = (name for name in predictor.names if name not in replaced)
    return (*kept, *reported), DerivedTargets(predictor, dict(derived), replaced)


def list_natural_parameters(
    family: MultiPredictorFamily, predictor: Predictor
) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    """Yield the family's natural parameters whose predictors are constant, by free names."""
    for index, name in enumerate(family.extra_predictors, 1):
        terms = [term for term in predictor.terms if term.predictor_index == index]
        is_constant = [term.names for term in terms] == [(qualify_name(name, INTERCEPT),)]
        if is_constant and name in family.natural_parameters and name not in predictor.order:
            yield name, family.natural_parameters[name]


def _build_threshold(predictor: Predictor, name: str, source: str) -> Target:
    """A threshold is its distance from the first, less the intercept."""
    origin = np.zeros(predictor.size)
    gradient = -predictor.get_target(INTERCEPT).evaluate(origin)[1]
    if source != INTERCEPT:
        gradient += predictor.get_target(source).evaluate(origin)[1]
    return Target(name, lambda coef: (float(gradient @ coef), gradient))


def _build_natural_target(
    predictor: Predictor, name: str, function: Callable[[Array], Array]
) -> Target:
    inner = predictor.get_target(qualify_name(name, INTERCEPT))

    def evaluate(coef: Array) -> tuple[float, Array]:
        value, gradient = inner.evaluate(coef)
        below, centre, above = function(value + DIFFERENCE_STEP * np.array([-1.0, 0.0, 1.0]))
        return float(centre), (above - below) / (2 * DIFFERENCE_STEP) * gradient

    low, high = function(np.array([-np.inf, np.inf]))
    return Target(name, evaluate, False, (float(low), float(high)), (inner, function))
