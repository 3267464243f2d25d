"""The causal designs by name, through which a saved file with its data is fitted again."""

from collections.abc import Callable, Mapping
from typing import Any

from wilks.causal.discontinuity import fit_discontinuity
from wilks.causal.event_study import fit_event_study
from wilks.causal.model import CausalModel, CausalResults
from wilks.causal.treatment_effect import fit_treatment_effect
from wilks.formula.parser import MissingCodes
from wilks.parallel.threads import limit_blas_threads
from wilks.progress import show_progress

DESIGNS: dict[str, Callable[..., CausalModel]] = {
    "discontinuity": fit_discontinuity,
    "event_study": fit_event_study,
    "treatment_effect": fit_treatment_effect,
}
"""Each takes the arguments of `fit_design` after the name, with the options as keywords."""


@show_progress("Fitting")
def fit_design(
    name: str,
    formula: str,
    data: Any,
    roles: Mapping[str, Any],
    missing: MissingCodes,
    options: Mapping[str, Any],
) -> CausalResults:
    """Fit a design whose ``roles`` are columns, and whose ``options`` are scalars."""
    with limit_blas_threads():
        return CausalResults(DESIGNS[name](formula, data, roles, missing, **options))
