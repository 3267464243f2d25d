"""The fixed effects that lie within clusters, which CR1 does not count as parameters."""

from dataclasses import replace

from wilks.fitting.sample import Sample, is_nested
from wilks.formula.frame import ModelFrame
from wilks.sampling.design import list_roles
from wilks.terms.absorbed_effects import FixedEffects
from wilks.terms.effect_columns import EffectBasis
from wilks.terms.model_matrix import ModelMatrix


def count_nested_effects(sample: Sample, frame: ModelFrame, matrix: ModelMatrix) -> Sample:
    """Return ``sample`` with its design's ``nested_count``, as fixest and reghdfe count it."""
    roles, sources = list_roles(frame.roles, "cluster"), frame.get_contents().sources
    if not roles or not frame.formula.fixed_effects:
        return sample
    effects = next(term for term in matrix.predictor.terms if isinstance(term, FixedEffects))

    def is_within(basis: EffectBasis, role: str) -> bool:
        clusters, variable = frame.get_extra_factor(role), basis.margin.variable
        if clusters is None or basis.level_count < len(clusters.levels):
            return False
        is_same_column = sources.get(role) == basis.margin.label and "strata" not in frame.roles
        codes = clusters.codes if sample.cluster is None else sample.cluster
        return is_same_column or is_nested(frame.factor(variable), codes)

    factors = [basis for basis in effects.bases if basis.has_intercept]
    nested = [b for b in factors if b.spec is None and any(is_within(b, role) for role in roles)]
    if not nested:
        return sample
    # Each factor but the first has one redundant baseline. Any further redundancy is not counted.
    extra_redundancy = effects.redundancy.nullity - len(factors) + 1
    count = sum(basis.level_count - 1 for basis in nested) - extra_redundancy
    return replace(sample, sampling_design=replace(sample.sampling_design, nested_count=count))
