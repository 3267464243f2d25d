"""The sampling designs, and the choice among them."""

from collections.abc import Collection

from wilks.errors import OptionError
from wilks.options import validate_choice
from wilks.sampling.clusters import Clusters
from wilks.sampling.design import CovarianceType, SamplingDesign
from wilks.sampling.independent import IndependentRows
from wilks.sampling.multiway import MultiwayClusters
from wilks.sampling.panel import Panel
from wilks.sampling.replicates import ReplicateWeights
from wilks.sampling.strata import Strata
from wilks.sampling.time_series import TimeSeries

DESIGNS: list[type[SamplingDesign]] = [
    ReplicateWeights,
    Strata,
    Panel,
    MultiwayClusters,
    TimeSeries,
    Clusters,
    IndependentRows,
]
"""From the most specific to the least. The first whose options are all given is used."""

_SURVEY_CONFLICT = (
    ("cluster[2]", "time"),
    "Give only the primary sampling unit as `cluster`: any dependence within it is allowed.",
)

CONFLICTS = {
    "replicate_weights": (
        ("strata", "fpc", "cluster", "time"),
        "The replicates already describe the design, so leave the other option out.",
    ),
    "strata": _SURVEY_CONFLICT,
    "fpc": _SURVEY_CONFLICT,
}
"""For a role, those that no design combines with it, and the advice."""


def choose_design(roles: Collection[str]) -> type[SamplingDesign]:
    """Return the design that the ``roles`` of a fit's given options select."""
    for role, (others, advice) in CONFLICTS.items():
        if role in roles and (other := next((o for o in others if o in roles), None)):
            second = "several `cluster` columns" if "[" in other else f"`{other}`"
            raise OptionError(f"`{role}` cannot be combined with {second}. {advice}")
    return next(design for design in DESIGNS if design.is_selected(roles))


def list_cov_types() -> dict[str, CovarianceType]:
    """Return the covariance types of all designs, by name."""
    cov_types: dict[str, CovarianceType] = {}
    for design in DESIGNS[::-1]:
        cov_types |= {n: kind for n, kind in design.cov_types.items() if n not in cov_types}
    return cov_types


def get_cov_type(design: SamplingDesign, name: str) -> CovarianceType:
    """Return what ``name`` means, or raise `OptionError` if it is not valid under ``design``."""
    kind = design.cov_types.get(name) if isinstance(name, str) else None
    if kind is None or (kind.clustered and kind.additive and design.cluster is None):
        cov_types = list_cov_types()
        validate_choice("cov_type", name, tuple(cov_types))
        raise OptionError(f"cov_type='{name}' needs {cov_types[name].requirement}")
    return kind
